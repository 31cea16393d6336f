//! One pass over a recording, which keeps all that the page shows of it.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::path::Path;

use serde::Serialize;
use spinal::{Entry, RecordedEvent, RecordedTick, Recording};

use super::axis::{Axis, Time};
use super::plots::{Plot, Plots};
use super::rows::{Row, Rows};
use super::text;
use crate::Result;
use crate::recordings::progress_of;

/// Of the events that have one name, this many are kept from the start, and as many from the end.
const EVENTS: usize = 100;
/// A robot with no guard on its tilt falls without a fault. So it is an incident when the tilt passes the first of
/// these angles, in degrees, and again once it has been below the second.
const FALLEN: f32 = 45.0;
const UPRIGHT: f32 = 20.0;

#[derive(Serialize)]
pub struct Run {
    file: String,
    metadata: BTreeMap<String, String>,
    modes: Vec<String>,
    /// The name of each status that a tick had, by its code.
    statuses: BTreeMap<i32, String>,
    pub time: Time,
    period_ns: i64,
    pub totals: Totals,
    pub notes: Vec<String>,
    pub plots: Vec<Plot>,
    events: Vec<Event>,
    #[serde(skip)]
    pub rows: Vec<Row>,
}

#[derive(Default, Serialize)]
pub struct Totals {
    pub ticks: u64,
    pub failed_ticks: u64,
    pub missed_deadlines: u64,
    pub skipped_periods: u64,
    pub faults: u64,
}

#[derive(Serialize)]
struct Event {
    /// Keeps the order of those that have the same time.
    #[serde(skip)]
    number: u64,
    name: &'static str,
    tick: u64,
    time_ns: i64,
    text: String,
}

/// The first and the last events of each name, so that a flood of skipped ticks pushes no fault out.
#[derive(Default)]
struct Events {
    /// With the count of those that were left out.
    by_name: BTreeMap<&'static str, (VecDeque<Event>, u64)>,
    count: u64,
}

impl Events {
    fn push(&mut self, name: &'static str, tick: u64, time_ns: i64, message: &str) {
        let (kept, left_out) = self.by_name.entry(name).or_default();
        kept.push_back(Event { number: self.count, name, tick, time_ns, text: text(message) });
        self.count += 1;
        if kept.len() > 2 * EVENTS {
            kept.remove(EVENTS);
            *left_out += 1;
        }
    }

    fn finish(self, notes: &mut Vec<String>) -> Vec<Event> {
        let mut events = Vec::new();
        for (name, (kept, left_out)) in self.by_name {
            events.extend(kept);
            if left_out > 0 {
                notes.push(format!(
                    "only the first and the last {EVENTS} '{name}' events are listed; --from and --to show the \
                     {left_out} between them"
                ));
            }
        }
        events.sort_by_key(|event| (event.time_ns, event.number));
        events
    }
}

struct Pass {
    window_ns: RangeInclusive<i64>,
    axis: Axis,
    plots: Plots,
    rows: Rows,
    events: Events,
    /// The events since the last tick, with their places, which the next tick may yet move.
    pending: Vec<(RecordedEvent, Option<i64>)>,
    statuses: BTreeMap<i32, String>,
    totals: Totals,
    has_fallen: bool,
}

impl Pass {
    fn add_event(&mut self, event: RecordedEvent) {
        let place = self.axis.place(&event);
        self.pending.push((event, place));
        if self.pending.len() > 100 * EVENTS {
            self.settle_events(None);
        }
    }

    /// No event lies after the tick that follows it, whichever clock timed it.
    fn settle_events(&mut self, next_tick_ns: Option<i64>) {
        for (event, place) in self.pending.drain(..) {
            let time_ns = place.into_iter().chain(next_tick_ns).min().unwrap_or(0);
            if self.window_ns.contains(&time_ns) {
                // The guards' settings are JSON for programs to read.
                let message = if event.text.starts_with('{') && event.name != "mode" { "" } else { &event.text };
                self.events.push(event.name, event.tick, time_ns, message);
                if event.name == "fault" {
                    self.totals.faults += 1;
                    self.rows.mark_incident();
                }
            }
        }
    }

    fn add_tick(&mut self, tick: &RecordedTick) {
        let (time_ns, follows_gap) = self.axis.advance(tick);
        self.settle_events(Some(time_ns));
        if !self.window_ns.contains(&time_ns) {
            return;
        }
        self.totals.ticks += 1;
        self.totals.missed_deadlines += u64::from(tick.missed_deadlines);
        self.totals.skipped_periods += u64::from(tick.skipped_periods);
        if let Err(status) = tick.status {
            self.totals.failed_ticks += 1;
            self.statuses.entry(status as i32).or_insert_with(|| status.to_string());
        }

        let ranges = self.plots.sample(tick);
        let tilt = self.plots.tilt.map(|series| ranges[series].high).filter(|tilt| tilt.is_finite());
        self.rows.push(Row::new(tick.number, time_ns, follows_gap, ranges));
        match tilt {
            Some(tilt) if tilt > FALLEN && !self.has_fallen => {
                self.has_fallen = true;
                self.events.push("tilt", tick.number, time_ns, &format!("the base leans by more than {FALLEN}°"));
                self.rows.mark_incident();
            }
            Some(..UPRIGHT) => self.has_fallen = false,
            _ => {}
        }
    }
}

impl Run {
    /// Reads the part of a recording that lies within a window, into rows of `budget` values at most.
    pub fn read(path: &Path, time: Option<Time>, window_ns: RangeInclusive<i64>, budget: usize) -> Result<Self> {
        let time = match time {
            Some(time) => time,
            None => Time::suiting(Recording::open(path)?),
        };
        let mut recording = Recording::open(path)?;
        let mut pass = Pass {
            window_ns,
            axis: Axis::new(time, &recording),
            plots: Plots::new(&recording),
            rows: Rows::new(budget),
            events: Events::default(),
            pending: Vec::new(),
            statuses: BTreeMap::new(),
            totals: Totals::default(),
            has_fallen: false,
        };
        let show = progress_of("reading");
        let mut notes = Vec::new();
        while let Some(entry) = recording.next() {
            show(recording.progress());
            match entry {
                Ok(Entry::Tick(tick)) => pass.add_tick(&tick),
                Ok(Entry::Event(event)) => pass.add_event(event),
                Ok(_) => {}
                // What came before the damage may still show why the robot fell.
                Err(error) => {
                    notes.push(format!("the rest of the file cannot be read: {error}"));
                    break;
                }
            }
        }
        pass.settle_events(None);

        notes.extend(recording.notes());
        notes.append(&mut pass.plots.notes);
        let events = pass.events.finish(&mut notes);
        Ok(Self {
            file: text(&path.file_name().unwrap_or_default().to_string_lossy()),
            metadata: recording.metadata().iter().map(|(key, value)| (text(key), text(value))).collect(),
            modes: recording.modes().iter().map(|mode| text(mode)).collect(),
            statuses: pass.statuses,
            time,
            period_ns: pass.axis.period_ns(),
            totals: pass.totals,
            notes: notes.iter().map(|note| text(note)).collect(),
            plots: pass.plots.finish(),
            events,
            rows: pass.rows.finish(),
        })
    }
}
