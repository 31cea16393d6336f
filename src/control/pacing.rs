//! Drives a ticker through time: by sleeping, warming and spinning on the real clock, or by jumping on the caller's.

use std::sync::atomic::Ordering;

use super::ticker::{Phase, Ticker};
use crate::telemetry::monotonic_ns;

/// The thread wakes at most this long before a release and spins, so that its wake-up delay does not show.
const RELEASE_MARGIN_NS: i64 = 200_000;
/// A shorter sleep would overshoot by more than it lasts.
const SHORTEST_SLEEP_NS: i64 = 10_000;

impl Ticker {
    /// Runs on the monotonic clock until it is told to stop. A tick that has begun is released first.
    pub fn run(&mut self) {
        self.last_compute = self.instance.time_warming();
        self.begin(monotonic_ns() + self.shared.schedule.lead);
        loop {
            match self.phase {
                Phase::Idle => {
                    if !self.wait_for_latch() {
                        return;
                    }
                }
                Phase::Computing { .. } => {}
                Phase::Holding { until, .. } => self.wait_for_release(until),
            }
            self.act();
        }
    }

    /// Returns false if the loop is to stop instead.
    fn wait_for_latch(&mut self) -> bool {
        let lead = if self.shared.schedule.is_triggered { 0 } else { self.shared.schedule.lead };
        let mut has_slept = false;
        loop {
            let rings = self.shared.bell.rings();
            if self.shared.stops.load(Ordering::Relaxed) {
                return false;
            }
            let (due, now) = (self.due(), monotonic_ns());
            self.serve_requests();
            match due {
                Some(due) if due - lead - now < SHORTEST_SLEEP_NS => {
                    self.wake_delay = has_slept.then_some(now - (due - lead)).or(self.wake_delay);
                    self.stay_busy(due, true);
                    return true;
                }
                _ => self.shared.bell.sleep(rings, due.map(|due| due - lead)),
            }
            has_slept = true;
        }
    }

    fn wait_for_release(&mut self, due: i64) {
        let lead = self.shared.schedule.lead;
        // With a latency near the period, warming for the next tick begins before this one's release.
        let warming = self.next_latch.map(|next| next - lead).filter(|&warming| warming < due);
        let wake = warming.unwrap_or(due).min(due - lead.min(RELEASE_MARGIN_NS));
        while wake - monotonic_ns() >= SHORTEST_SLEEP_NS {
            self.shared.bell.sleep(self.shared.bell.rings(), Some(wake));
            self.wake_delay = warming.map(|_| monotonic_ns() - wake);
        }
        self.stay_busy(due, warming.is_some());
    }

    /// Keeps the processor until a time, repeating the tick on scratch state for as long as a repeat fits.
    fn stay_busy(&mut self, until: i64, warms: bool) {
        let start = monotonic_ns();
        if start >= until {
            return;
        }
        let warms = warms && !self.is_paused && self.instance.fault().is_none();
        let (mut now, mut cost, mut least) = (start, self.last_compute, i64::MAX);
        while warms && now + cost + cost / 4 + 500 < until {
            self.warm();
            let took = monotonic_ns() - now;
            // One repeat that was interrupted says nothing about the next.
            least = least.min(took);
            (now, cost) = (now + took, took.min(2 * least));
        }
        self.shared.counters.warming_ns.add((until - start) as u64);
        while monotonic_ns() < until {}
    }

    /// Moves the caller's clock to `target`, stopping at each moment that something is due.
    ///
    /// A latch at `target` itself waits for the next call, so that the caller can first write that moment's inputs.
    pub fn advance_to(&mut self, target: i64) {
        let start = self.shared.time.now();
        if !self.has_begun {
            self.begin(start);
        }
        loop {
            let is_idle = matches!(self.phase, Phase::Idle);
            if is_idle {
                self.serve_requests();
            }
            match self.due() {
                Some(due) if due < target || (due == target && (!is_idle || due == start)) => {
                    self.shared.time.advance_to(due);
                    self.act();
                }
                _ => return self.shared.time.advance_to(target),
            }
        }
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
