//! Where ticks and events lie on the time axis.

use spinal::{Entry, RecordedEvent, RecordedTick, Recording};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Time {
    /// The recorded times
    Clock,
    /// Ticks times their period, which is a simulation's own time
    Ticks,
}

impl Time {
    /// A simulation that steps an instance is recorded by the machine's clock, which says nothing about the robot.
    pub fn suiting(recording: Recording) -> Self {
        let usual_period_ns = usual_period_ns(&recording);
        let ticks = recording.map_while(Result::ok).filter_map(|entry| match entry {
            Entry::Tick(tick) => Some(Mark::of(&tick, usual_period_ns)),
            _ => None,
        });
        let ticks: Vec<_> = ticks.take(100).collect();
        let is_hurried = |pair: &&[Mark]| {
            pair[1].is_stepped && pair[1].clock_ns.saturating_sub(pair[0].clock_ns) < pair[1].period_ns / 2
        };
        if 2 * ticks.windows(2).filter(is_hurried).count() >= ticks.len().max(1) { Self::Ticks } else { Self::Clock }
    }
}

fn usual_period_ns(recording: &Recording) -> i64 {
    recording.frequency().map_or(0, |frequency| (1e9 / frequency).round() as i64)
}

/// When a tick ran.
#[derive(Clone, Copy)]
struct Mark {
    number: u64,
    clock_ns: i64,
    /// 0 if it is not known.
    period_ns: i64,
    is_stepped: bool,
}

impl Mark {
    fn of(tick: &RecordedTick, usual_period_ns: i64) -> Self {
        let period_ns = if tick.period_ns > 0 { tick.period_ns } else { usual_period_ns.max(0) };
        Self { number: tick.number, clock_ns: tick.time_ns, period_ns, is_stepped: tick.is_stepped }
    }

    fn periods(self, count: u64) -> i64 {
        self.period_ns.saturating_mul(count.try_into().unwrap_or(i64::MAX))
    }
}

/// It never runs backwards. It starts at the first tick's number times the period, so that a black box, or a later
/// file of a run, lines up with a whole recording.
pub struct Axis {
    time: Time,
    usual_period_ns: i64,
    last: Option<Mark>,
    now_ns: i64,
}

impl Axis {
    pub fn new(time: Time, recording: &Recording) -> Self {
        Self { time, usual_period_ns: usual_period_ns(recording), last: None, now_ns: 0 }
    }

    /// The last tick's period, or 0.
    pub fn period_ns(&self) -> i64 {
        self.last.map_or(0, |last| last.period_ns)
    }

    /// Moves on to a tick. Returns its place, and whether a gap comes before it.
    pub fn advance(&mut self, tick: &RecordedTick) -> (i64, bool) {
        let mark = Mark::of(tick, self.usual_period_ns);
        let Some(last) = self.last.replace(mark) else {
            self.now_ns = mark.periods(mark.number);
            return (self.now_ns, false);
        };
        let ticks = mark.number.saturating_sub(last.number).max(1);
        let elapsed_ns = mark.clock_ns.saturating_sub(last.clock_ns);
        // A loop may have another clock than the steps before or after it.
        let is_one_clock = mark.is_stepped == last.is_stepped && elapsed_ns > 0;
        let step_ns = if is_one_clock && !self.counts_ticks(mark) { elapsed_ns } else { mark.periods(ticks).max(1) };
        self.now_ns = self.now_ns.saturating_add(step_ns);
        (self.now_ns, ticks > 1 || (mark.period_ns > 0 && step_ns > mark.periods(5)))
    }

    /// The place of an event that was recorded after the last tick, if there has been one.
    pub fn place(&self, event: &RecordedEvent) -> Option<i64> {
        let last = self.last?;
        let since_ns = match self.counts_ticks(last) {
            true => last.periods(event.tick.saturating_sub(last.number)),
            false => event.time_ns.saturating_sub(last.clock_ns).max(0),
        };
        Some(self.now_ns.saturating_add(since_ns))
    }

    fn counts_ticks(&self, mark: Mark) -> bool {
        self.time == Time::Ticks && mark.period_ns > 0
    }
}
