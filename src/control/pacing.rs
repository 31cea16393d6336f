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
            self.instance.warm();
            let took = monotonic_ns() - now;
            // One repeat that was interrupted says nothing about the next.
            least = least.min(took);
            (now, cost) = (now + took, took.min(2 * least));
        }
        self.shared.meters.warming_ns.add((until - start) as u64);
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
