//! What warming costs, so that it never makes a tick late. A repeat may take far longer than the tick, since it also
//! copies the segments' memory aside and back.

use crate::instance::Instance;

/// A cost that no longer fits in the lead is measured again after this many ticks.
const RETRY_TICKS: u32 = 64;
/// How late the thread may wake for that.
const WAKE_MARGIN_NS: i64 = 100_000;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct WarmingCost {
    /// The first repeat after a sleep, which is the slowest.
    first_ns: i64,
    /// The last good tick. On its inputs, a repeat takes at least as long.
    pub compute_ns: i64,
    ticks_unwarmed: u32,
    /// The robot's mode that those times are of, and what warming all its modes took.
    mode: Option<usize>,
    all_modes_ns: i64,
}

/// The repeats before one tick.
pub(super) struct Repeats {
    next_ns: i64,
    least_ns: Option<i64>,
}

fn with_margin(cost_ns: i64) -> i64 {
    cost_ns + cost_ns / 4 + 500
}

impl WarmingCost {
    pub fn measure(instance: &mut Instance) -> Self {
        let first_ns = instance.time_warming().min(instance.time_warming());
        Self { first_ns, all_modes_ns: first_ns, ..Self::default() }
    }

    fn expected_ns(&self) -> i64 {
        self.first_ns.max(self.compute_ns)
    }

    /// How early to wake for the next tick. An interrupted repeat can inflate the cost until none fits, so now and
    /// then the thread wakes early enough for one.
    pub fn lead_ns(&self, usual_ns: i64, period_ns: i64) -> i64 {
        let needed_ns = with_margin(self.expected_ns()) + WAKE_MARGIN_NS;
        let retries = usual_ns > 0 && self.ticks_unwarmed >= RETRY_TICKS && needed_ns < period_ns / 2;
        if retries { needed_ns.max(usual_ns) } else { usual_ns }
    }

    pub fn begin(&mut self, mode: Option<usize>) -> Repeats {
        if std::mem::replace(&mut self.mode, mode) != mode {
            self.first_ns = self.first_ns.max(self.all_modes_ns);
        }
        self.ticks_unwarmed = self.ticks_unwarmed.saturating_add(1);
        Repeats { next_ns: self.expected_ns(), least_ns: None }
    }

    /// One repeat that was interrupted says little about the next, so no estimate follows it all the way.
    pub fn learn(&mut self, repeats: &mut Repeats, took_ns: i64) {
        if repeats.least_ns.is_none() {
            (self.first_ns, self.ticks_unwarmed) = (took_ns.min(4 * self.expected_ns().max(1)), 0);
        }
        let least_ns = repeats.least_ns.map_or(took_ns, |least| least.min(took_ns));
        *repeats = Repeats { next_ns: took_ns.min(2 * least_ns), least_ns: Some(least_ns) };
    }
}

impl Repeats {
    pub fn another_fits(&self, time_left_ns: i64) -> bool {
        with_margin(self.next_ns) < time_left_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEAD: i64 = 100_000;
    const PERIOD: i64 = 1_000_000;

    /// Warms before one tick, and returns the time that was left and the number of repeats.
    fn warm(cost: &mut WarmingCost, took: i64) -> (i64, u32) {
        let (mut left, mut repeats, mut count) = (cost.lead_ns(LEAD, PERIOD), cost.begin(None), 0);
        while repeats.another_fits(left) {
            cost.learn(&mut repeats, took);
            (left, count) = (left - took, count + 1);
        }
        (left, count)
    }

    #[test]
    fn a_repeat_that_costs_more_than_its_tick_never_overruns() {
        for took in [30_000, 79_000, 90_000, 250_000, 3_000_000] {
            let mut cost = WarmingCost { first_ns: took, compute_ns: 1_000, ..Default::default() };
            assert!((0..500).all(|_| warm(&mut cost, took).0 > 0), "{took}");
        }
    }

    #[test]
    fn warming_comes_back_after_an_interrupted_repeat() {
        let mut cost = WarmingCost { first_ns: 40_000, ..Default::default() };
        warm(&mut cost, 9_000_000);
        assert_eq!(warm(&mut cost, 40_000).1, 0);
        (0..RETRY_TICKS).for_each(|_| _ = warm(&mut cost, 40_000));
        assert_eq!(warm(&mut cost, 40_000), (20_000, 2));
    }
}
