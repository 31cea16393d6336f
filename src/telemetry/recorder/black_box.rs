//! Keeps the recent past in memory, and writes it at a fault.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant, SystemTime};

use super::Shared;
use super::series::Series;
use super::writer::{Item, Record};
use crate::telemetry::record::{self, Kind, Tick};

const MOST_BYTES: usize = 256 << 20;
/// How long a file goes on after a fault.
const AFTERMATH: Duration = Duration::from_secs(1);
/// The past is dropped in stretches, of which there are about this many.
const STRETCHES: u32 = 8;

/// A snapshot and what follows it, so that whatever is kept can be replayed.
struct Stretch {
    start: Duration,
    wall_time: SystemTime,
    sequence: u64,
    items: Vec<Item>,
    bytes: usize,
    has_asked_for_snapshot: bool,
}

pub(super) struct BlackBox {
    past: Duration,
    stretches: VecDeque<Stretch>,
    /// The time that all ticks stand for. It stands still in a pause, and is simulated time in a simulation.
    now: Duration,
    last_tick_ns: Option<i64>,
    /// While a file is open: when it is to end.
    writes_until: Option<Duration>,
    /// When the last record came, and the sequence number that follows it.
    last_record: (Instant, u64),
    shared: Arc<Shared>,
}

impl BlackBox {
    pub fn new(past: Duration, shared: Arc<Shared>) -> Self {
        let (stretches, now, last_record) = (VecDeque::new(), Duration::ZERO, (Instant::now(), 0));
        Self { past, stretches, now, last_tick_ns: None, writes_until: None, last_record, shared }
    }

    pub fn take(&mut self, item: Item, series: &mut Series) {
        let mut is_fault = false;
        if let Item::Record(record) = &item {
            is_fault = record.kind == Kind::Fault;
            self.advance(record);
        }
        if self.writes_until.is_some() {
            series.write(&item);
        }
        self.keep(item);
        if is_fault && self.writes_until.replace(self.now + AFTERMATH).is_none() {
            series.begin(self.stretches[0].sequence, self.stretches[0].wall_time);
            self.stretches.iter().flat_map(|stretch| &stretch.items).for_each(|item| series.write(item));
        }
        if self.writes_until.is_some_and(|end| self.now >= end) {
            self.end_file(series);
        }
    }

    /// Ends a file that no more ticks come for.
    pub fn rest(&mut self, series: &mut Series) {
        if self.writes_until.is_some() && self.last_record.0.elapsed() > 2 * AFTERMATH {
            self.end_file(series);
        }
    }

    fn end_file(&mut self, series: &mut Series) {
        self.writes_until = None;
        series.end(self.last_record.1);
    }

    fn advance(&mut self, record: &Record) {
        self.last_record = (Instant::now(), record.header.sequence + 1);
        if let (Kind::Tick, Some((tick, _))) = (record.kind, record::split::<Tick>(record.body())) {
            let time_ns = record.header.time_ns;
            let interval = time_ns.saturating_sub(self.last_tick_ns.replace(time_ns).unwrap_or(time_ns));
            let step = if tick.period_ns > 0 { tick.period_ns } else { interval.max(0) };
            self.now = self.now.saturating_add(Duration::from_nanos(step as u64));
        }
    }

    fn keep(&mut self, item: Item) {
        let (bytes, sequence, has_state) = (item.bytes(), item.sequence(), item.has_state());
        // With no snapshots to cut at, the past must still be dropped.
        if has_state || self.stretches.back().is_none_or(|last| last.bytes > MOST_BYTES / 2) {
            let (start, wall_time, items) = (self.now, SystemTime::now(), Vec::new());
            self.stretches.push_back(Stretch {
                start,
                wall_time,
                sequence,
                items,
                bytes: 0,
                has_asked_for_snapshot: false,
            });
            self.forget();
        }
        let last = self.stretches.back_mut().expect("there is one by now");
        last.items.push(item);
        last.bytes += bytes + size_of::<Item>();
        let is_long = self.now - last.start >= self.past / STRETCHES || last.bytes > MOST_BYTES / STRETCHES as usize;
        if is_long && !std::mem::replace(&mut last.has_asked_for_snapshot, true) {
            self.shared.wants_snapshot.store(true, Ordering::Relaxed);
        }
    }

    fn forget(&mut self) {
        let mut bytes: usize = self.stretches.iter().map(|stretch| stretch.bytes).sum();
        while self.stretches.get(1).is_some_and(|second| self.now - second.start >= self.past || bytes > MOST_BYTES) {
            bytes -= self.stretches.pop_front().map_or(0, |first| first.bytes);
        }
    }
}
