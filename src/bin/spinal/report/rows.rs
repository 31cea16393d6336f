//! A run of any length, in a bounded number of rows.
//!
//! A row is one tick, or the range of each series over several. The last ticks keep a row each, and so do those around
//! the first incident and the latest ones. The others are merged, ever more coarsely as the run goes on.

use std::collections::VecDeque;

/// How many incidents keep their ticks.
const INCIDENTS: usize = 4;
/// What a row's times and numbers take on the page, counted in values.
const ROW_OVERHEAD: usize = 8;

/// What one series did within a row. With no finite value, `low` is above `high`.
#[derive(Clone, Copy)]
pub struct Range {
    pub low: f32,
    pub high: f32,
    pub has_non_finite: bool,
}

impl Range {
    pub const EMPTY: Self = Self { low: f32::INFINITY, high: f32::NEG_INFINITY, has_non_finite: false };

    pub fn of(value: Option<f64>) -> Self {
        match value {
            Some(value) if value.is_finite() => {
                // A huge double must stay finite, here and once it is rounded for the page.
                let value = value.clamp(-3e38, 3e38) as f32;
                Self { low: value, high: value, has_non_finite: false }
            }
            _ => Self { has_non_finite: value.is_some(), ..Self::EMPTY },
        }
    }
}

pub struct Row {
    pub start_ns: i64,
    pub end_ns: i64,
    pub first_tick: u64,
    pub last_tick: u64,
    pub count: u64,
    /// Whether ticks were lost before it, or none ran for a while.
    pub follows_gap: bool,
    /// One for each series that was known by then.
    pub ranges: Vec<Range>,
    incident: Option<usize>,
}

impl Row {
    pub fn new(tick: u64, time_ns: i64, follows_gap: bool, ranges: Vec<Range>) -> Self {
        let (start_ns, end_ns) = (time_ns, time_ns);
        Self { start_ns, end_ns, first_tick: tick, last_tick: tick, count: 1, follows_gap, ranges, incident: None }
    }

    /// The values that it takes for each series.
    fn cost(&self) -> usize {
        if self.count == 1 { 1 } else { 2 }
    }

    fn absorb(&mut self, next: &Self) {
        (self.end_ns, self.last_tick) = (next.end_ns, next.last_tick);
        self.count += next.count;
        self.ranges.resize(next.ranges.len(), Range::EMPTY);
        for (ours, theirs) in self.ranges.iter_mut().zip(&next.ranges) {
            ours.low = ours.low.min(theirs.low);
            ours.high = ours.high.max(theirs.high);
            ours.has_non_finite |= theirs.has_non_finite;
        }
    }
}

#[derive(Default)]
pub struct Rows {
    /// The values that all series together may take.
    budget: usize,
    /// Those that one series may take: a quarter for `recent`, and up to a quarter for incidents.
    allowance: usize,
    recent: VecDeque<Row>,
    older: Vec<Row>,
    /// The cost of the older rows that belong to an incident, and of the others.
    incident_cost: usize,
    other_cost: usize,
    /// A merged row is shorter than this.
    width_ns: i64,
    incidents: usize,
    /// How many of the ticks to come belong to the latest incident.
    aftermath: usize,
}

impl Rows {
    pub fn new(budget: usize) -> Self {
        Self { budget, ..Self::default() }
    }

    /// Adds a tick. It is no earlier than the last, and has no fewer series.
    pub fn push(&mut self, mut row: Row) {
        // A browser draws the larger number at once, and the smaller leaves room between the incidents.
        self.allowance = (self.budget / (row.ranges.len() + ROW_OVERHEAD)).clamp(32, 50_000);
        if self.aftermath > 0 {
            self.aftermath -= 1;
            row.incident = Some(self.incidents - 1);
        }
        self.recent.push_back(row);
        let quarter = self.allowance / 4;
        while self.recent.len() > quarter
            && let Some(row) = self.recent.pop_front()
        {
            self.retire(row);
        }
        while self.other_cost + self.incident_cost.min(quarter) > 3 * quarter && self.width_ns < i64::MAX {
            self.width_ns = self.width_ns.saturating_mul(2).max(1000);
            self.regroup();
        }
    }

    /// Keeps the ticks around this moment: more of those before it, where the cause is.
    pub fn mark_incident(&mut self) {
        if self.aftermath > 0 {
            return;
        }
        let length = self.allowance / 4 / INCIDENTS;
        self.aftermath = length / 4;
        for row in self.recent.iter_mut().rev().take(length - self.aftermath).filter(|row| row.incident != Some(0)) {
            row.incident = Some(self.incidents);
        }
        self.incidents += 1;
        self.regroup();
    }

    pub fn finish(mut self) -> Vec<Row> {
        self.older.extend(self.recent);
        self.older
    }

    fn retire(&mut self, mut row: Row) {
        row.incident = row.incident.filter(|&incident| incident == 0 || incident + INCIDENTS > self.incidents);
        if row.incident.is_some() {
            self.incident_cost += 1;
        } else if let Some(last) = self.older.last_mut()
            && last.incident.is_none()
            && row.end_ns - last.start_ns < self.width_ns
        {
            self.other_cost += 2 - last.cost();
            return last.absorb(&row);
        } else {
            self.other_cost += row.cost();
        }
        self.older.push(row);
    }

    fn regroup(&mut self) {
        (self.incident_cost, self.other_cost) = (0, 0);
        std::mem::take(&mut self.older).into_iter().for_each(|row| self.retire(row));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALLOWANCE: usize = 1600;

    /// One series, at 1 kHz.
    fn run(ticks: u64, value: impl Fn(u64) -> f64, is_incident: impl Fn(u64) -> bool) -> Vec<Row> {
        let mut rows = Rows::new(ALLOWANCE * (1 + ROW_OVERHEAD));
        for tick in 0..ticks {
            rows.push(Row::new(tick, tick as i64 * 1_000_000, false, vec![Range::of(Some(value(tick)))]));
            if is_incident(tick) {
                rows.mark_incident();
            }
        }
        let rows = rows.finish();
        assert!(rows.iter().map(Row::cost).sum::<usize>() <= ALLOWANCE);
        assert!(rows.windows(2).all(|pair| pair[0].last_tick + 1 == pair[1].first_tick));
        assert_eq!(rows.iter().map(|row| row.count).sum::<u64>(), ticks);
        rows
    }

    fn row_of(rows: &[Row], tick: u64) -> &Row {
        &rows[rows.partition_point(|row| row.last_tick < tick)]
    }

    #[test]
    fn a_run_that_fits_keeps_every_tick() {
        assert_eq!(run(ALLOWANCE as u64, |_| 0.0, |tick| tick == 500).len(), ALLOWANCE);
    }

    #[test]
    fn a_spike_and_a_nan_outlive_the_merging() {
        let odd = [(1234, 1e300), (56_789, -7.0), (77_777, f64::NAN)];
        let rows = run(100_000, |tick| odd.iter().find(|it| it.0 == tick).map_or(1.0, |it| it.1), |_| false);
        let found = odd.map(|it| row_of(&rows, it.0).ranges[0]).map(|it| (it.low, it.high, it.has_non_finite));
        assert_eq!(found, [(1.0, 3e38, false), (-7.0, 1.0, false), (1.0, 1.0, true)]);
        assert_eq!(rows.iter().filter(|row| row.ranges[0].has_non_finite).count(), 1);
    }

    #[test]
    fn the_first_incident_the_latest_ones_and_the_end_keep_their_ticks() {
        let rows = run(100_000, |_| 0.0, |tick| tick % 10_000 == 5000);
        let is_whole = |ticks: std::ops::Range<u64>| ticks.into_iter().all(|tick| row_of(&rows, tick).count == 1);
        let kept = (5000..100_000).step_by(10_000).filter(|tick| is_whole(tick - 74..tick + 26));
        assert_eq!(kept.collect::<Vec<_>>(), [5000, 75_000, 85_000, 95_000]);
        assert!(is_whole(99_600..100_000));
    }

    #[test]
    fn incidents_without_end_stay_within_the_budget() {
        assert_eq!(row_of(&run(20_000, |_| 0.0, |_| true), 0).count, 1);
    }
}
