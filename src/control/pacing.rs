//! Drives a ticker through time: by sleeping, warming and spinning on the real clock, or by jumping on the caller's.

use super::ticker::{Phase, Ticker};
use super::warming::WarmingCost;
use crate::telemetry::monotonic_ns;

/// The thread wakes at most this long before a release and spins, so that its wake-up delay does not show.
const RELEASE_MARGIN_NS: i64 = 200_000;
/// A shorter sleep would overshoot by more than it lasts.
const SHORTEST_SLEEP_NS: i64 = 10_000;

impl Ticker {
    /// Runs on the monotonic clock until it is told to stop. A tick that has begun is released first, and so is a trip.
    pub fn run(&mut self) {
        self.is_driven = true;
        self.guarded(|this| {
            this.warming = WarmingCost::measure(&mut this.instance);
            this.begin(monotonic_ns() + this.shared.schedule.lead);
        });
        loop {
            match self.phase {
                Phase::Idle => {
                    if !self.wait_for_latch() {
                        break;
                    }
                }
                Phase::Computing { .. } => {}
                Phase::Holding { until, .. } => self.wait_for_release(until),
            }
            self.act();
        }
        self.is_warm = false;
        self.serve_requests();
        self.is_driven = false;
        self.end();
    }

    /// Lets the outputs go stale, those of a paused loop too.
    pub fn end(&mut self) {
        self.announce();
        self.is_started = false;
        self.announce();
    }

    fn lead(&self) -> i64 {
        let schedule = self.shared.schedule;
        schedule.beat().map_or(0, |period| self.warming.lead_ns(schedule.lead, period))
    }

    /// Returns false if the loop is to stop instead.
    fn wait_for_latch(&mut self) -> bool {
        let (lead, mut has_slept) = (self.lead(), false);
        loop {
            let wakes = self.shared.wakeup.count();
            if self.shared.lifecycle.is_stopping() {
                return false;
            }
            let (due, now) = (self.due(), monotonic_ns());
            self.serve_requests();
            match due {
                Some(due) if due - lead - now < SHORTEST_SLEEP_NS => {
                    self.wake_delay = self.wake_delay.or(has_slept.then_some(now - (due - lead)));
                    if self.stay_busy(due, true) {
                        return true;
                    }
                }
                _ => self.shared.sleep(wakes, due.map(|due| due - lead), due),
            }
            has_slept = true;
        }
    }

    /// Returns early for a trip.
    fn wait_for_release(&mut self, due: i64) {
        // With a latency near the period, warming for the next tick begins before this one's release.
        let warming = self.next_latch.map(|next| next - self.lead()).filter(|&warming| warming < due);
        let wake = warming.unwrap_or(due).min(due - self.shared.schedule.lead.min(RELEASE_MARGIN_NS));
        loop {
            let wakes = self.shared.wakeup.count();
            if wake - monotonic_ns() < SHORTEST_SLEEP_NS || self.has_new_trip() {
                break;
            }
            self.shared.sleep(wakes, Some(wake), Some(due));
            self.wake_delay = warming.map(|_| monotonic_ns() - wake).filter(|&delay| delay >= 0);
        }
        self.stay_busy(due, warming.is_some());
    }

    /// Keeps the processor until a time, repeating the tick on scratch state for as long as a repeat fits.
    /// Returns false if a trip cuts that short.
    fn stay_busy(&mut self, until: i64, warms: bool) -> bool {
        let start = monotonic_ns();
        let mut now = start;
        let interlock = self.instance.interlock();
        if now < until && warms && !interlock.is_paused && interlock.fault.is_none() {
            let mut repeats = self.warming.begin(self.instance.mode());
            while repeats.another_fits(until - now) && !self.has_new_trip() && self.guarded(Self::warm).is_some() {
                let before = std::mem::replace(&mut now, monotonic_ns());
                self.warming.learn(&mut repeats, now - before);
            }
        }
        while now < until && !self.has_new_trip() {
            now = monotonic_ns();
        }
        self.shared.counters.warming_ns.add((now.min(until) - start).max(0) as u64);
        now >= until
    }

    /// Moves the caller's clock to `target`, stopping at each moment that something is due. After a stop, no new tick
    /// starts on the way.
    ///
    /// A latch at `target` itself waits for the next call, so that the caller can first write that moment's inputs.
    pub fn advance_to(&mut self, target: i64, was_stopped: bool, before_latch: &dyn Fn(i64)) {
        let start = self.shared.time.now();
        self.is_driven = true;
        let mut must_begin = was_stopped || !self.is_started;
        loop {
            let is_idle = matches!(self.phase, Phase::Idle);
            if is_idle && std::mem::take(&mut must_begin) {
                self.guarded(|this| this.begin(this.shared.time.now().max(this.next_latch.unwrap_or(start))));
            }
            if is_idle {
                self.serve_requests();
            }
            match self.due() {
                _ if is_idle && self.shared.lifecycle.is_stopping() => break,
                Some(due) if due < target || (due == target && (!is_idle || due == start)) => {
                    self.shared.time.advance_to(due);
                    if is_idle {
                        before_latch(self.shared.time.now());
                    }
                    self.act();
                }
                _ => break,
            }
        }
        self.is_driven = false;
        self.is_started &= !must_begin && !self.shared.lifecycle.is_stopping();
        self.shared.time.advance_to(target);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use crate::{Action, Cause, Clock, Guards, Instance, Loop, LoopOptions, Pipeline, Reader, Status};

    const MS: i64 = 1_000_000;

    /// At 50 Hz with a latency of 5 ms, with outputs that latch a fault at 100 ms of age.
    fn rig() -> (Loop, Reader) {
        let pipeline = Pipeline::load(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/tiny")).unwrap();
        let mut instance = Instance::new(&pipeline).unwrap();
        instance.write(0, &[0f32; 4]).unwrap();
        instance.set_guards(Guards::new(&pipeline).max_output_age(Duration::from_millis(100), Action::Latch)).unwrap();
        let options = LoopOptions::new().period(Duration::from_millis(20)).latency(Duration::from_millis(5));
        let control = Loop::new(instance, &options.clock(Clock::Manual)).unwrap();
        let reader = control.reader().unwrap();
        (control, reader)
    }

    /// Runs up to `from`, is kept from running until `to`, and then runs for 3 ms.
    fn stall(control: &Loop, from: u64, to: i64) {
        control.advance(Duration::from_millis(from)).unwrap();
        control.shared.time.advance_to(to * MS);
        control.advance(Duration::from_millis(3)).unwrap();
    }

    #[test]
    fn waking_periods_late_gives_one_tick_in_the_present_period() {
        let (control, mut reader) = rig();
        stall(&control, 10, 62);
        let (reading, it) = (reader.read(), control.statistics());
        assert_eq!((reading.status, reading.latch_time, reading.release_time), (Ok(()), 62 * MS, 65 * MS));
        assert_eq!((it.ticks, it.missed_deadlines, it.skipped_periods), (2, 1, 2));
    }

    #[test]
    fn outputs_that_expire_between_their_commit_and_their_release_latch_a_fault() {
        let (control, mut reader) = rig();
        stall(&control, 22, 501);
        let reading = reader.read();
        assert_eq!(reading.status, Err(Status::Faulted));
        assert_eq!(reading.fault.map(|fault| fault.cause), Some(Cause::StaleOutput));
    }
}
