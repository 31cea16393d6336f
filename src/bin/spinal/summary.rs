//! `spinal inspect` of a recording.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use serde_json::{Map, Value, json};
use spinal::{Entry, Port, RecordedEvent, RecordedTick, Recording, Role};

use crate::Result;
use crate::output::{Output, Table, show};
use crate::recordings::{add_notes, element_name, read_all, rounded, status_name};

/// Of each kind of event, so many are listed. All are counted.
const LISTED_EVENTS: u64 = 20;
/// A larger port has only one range in the JSON.
const MOST_LISTED_ELEMENTS: usize = 256;

#[derive(Clone, Copy)]
struct Range {
    min: f64,
    max: f64,
    non_finite: u64,
}

impl Range {
    const EMPTY: Self = Self { min: f64::INFINITY, max: f64::NEG_INFINITY, non_finite: 0 };

    fn add(&mut self, value: f64) {
        match value.is_finite() {
            true => (self.min, self.max) = (self.min.min(value), self.max.max(value)),
            false => self.non_finite += 1,
        }
    }

    fn join(self, other: &Self) -> Self {
        Self {
            min: self.min.min(other.min),
            max: self.max.max(other.max),
            non_finite: self.non_finite + other.non_finite,
        }
    }
}

struct PortSummary {
    side: &'static str,
    port: Port,
    elements: Vec<Range>,
    max_age_ns: Option<i64>,
}

#[derive(Default)]
struct Summary {
    ports: Vec<PortSummary>,
    ticks: u64,
    /// The number and the time of the first tick, and of the last.
    ends: Option<[(u64, i64); 2]>,
    /// Of stepped ticks: the time that they stood for.
    stepped_ns: i64,
    statuses: BTreeMap<String, u64>,
    missed_deadlines: u64,
    skipped_periods: u64,
    compute_ns: i64,
    /// The longest wake-up delay, compute time and release error.
    longest_ns: [i64; 3],
    mode_ticks: Vec<u64>,
    event_counts: BTreeMap<&'static str, u64>,
    events: Vec<RecordedEvent>,
}

impl Summary {
    fn new(recording: &Recording) -> Self {
        let sides =
            [("inputs", recording.inputs()), ("outputs", recording.outputs()), ("channels", recording.channels())];
        let ports = sides.into_iter().flat_map(|(side, ports)| {
            ports.iter().map(move |port| PortSummary {
                side,
                port: port.clone(),
                elements: Vec::new(),
                max_age_ns: None,
            })
        });
        Self { ports: ports.collect(), mode_ticks: vec![0; recording.modes().len()], ..Self::default() }
    }

    fn add_tick(&mut self, tick: &RecordedTick) {
        let now = (tick.number, tick.time_ns);
        self.ends.get_or_insert([now; 2])[1] = now;
        self.ticks += 1;
        self.stepped_ns = self.stepped_ns.saturating_add(if tick.is_stepped { tick.period_ns } else { 0 });
        *self.statuses.entry(status_name(tick.status)).or_default() += 1;
        self.missed_deadlines += u64::from(tick.missed_deadlines);
        self.skipped_periods += u64::from(tick.skipped_periods);
        self.compute_ns = self.compute_ns.saturating_add(tick.compute_ns);
        for (longest, time) in
            self.longest_ns.iter_mut().zip([tick.wake_delay_ns, tick.compute_ns, tick.release_error_ns])
        {
            *longest = time.max(*longest);
        }
        if let Some(mode) = tick.mode {
            self.mode_ticks[mode] += 1;
        }
        for (port, values) in self.ports.iter_mut().zip(tick.inputs.iter().chain(&tick.outputs).chain(&tick.channels)) {
            port.elements.resize(values.len().max(port.elements.len()), Range::EMPTY);
            port.elements.iter_mut().zip(values).for_each(|(range, &value)| range.add(value));
        }
        for (port, measured) in self.ports.iter_mut().zip(&tick.measured_ns) {
            port.max_age_ns = port.max_age_ns.max(measured.map(|time| tick.time_ns.saturating_sub(time)));
        }
    }

    fn add_event(&mut self, event: RecordedEvent) {
        let count = self.event_counts.entry(event.name).or_default();
        *count += 1;
        if *count <= LISTED_EVENTS {
            self.events.push(event);
        }
    }

    /// Since the first tick.
    fn seconds(&self, time_ns: i64) -> f64 {
        self.ends.map_or(0.0, |[first, _]| time_ns.saturating_sub(first.1) as f64 / 1e9)
    }

    fn length(&self) -> f64 {
        self.ends.map_or(0.0, |[_, last]| self.seconds(last.1))
    }

    fn count(&self, event: &str) -> u64 {
        self.event_counts.get(event).copied().unwrap_or(0)
    }

    fn failed_ticks(&self) -> u64 {
        self.ticks - self.statuses.get("ok").unwrap_or(&0)
    }

    fn json(&self, recording: &Recording) -> Value {
        let event = |it: &RecordedEvent| {
            let (seconds, cause) = (self.seconds(it.time_ns), it.cause.map(|cause| cause.name()));
            json!({ "event": it.name, "tick": it.tick, "seconds": seconds, "cause": cause, "text": it.text })
        };
        let ports = |side| Value::from_iter(self.ports.iter().filter(|it| it.side == side).map(PortSummary::json));
        let [wake_delay, compute, release_error] = self.longest_ns.map(|time| time as f64 / 1e3);
        json!({
            "metadata": recording.metadata(),
            "frequency_hz": recording.frequency(),
            "ticks": self.ticks,
            "first_tick": self.ends.map(|ends| ends[0].0),
            "last_tick": self.ends.map(|ends| ends[1].0),
            "seconds": self.length(),
            "stepped_seconds": self.stepped_ns as f64 / 1e9,
            "failed_ticks": self.failed_ticks(),
            "statuses": self.statuses,
            "faults": self.count("fault"),
            "missed_deadlines": self.missed_deadlines,
            "skipped_periods": self.skipped_periods,
            "mean_compute_us": self.compute_ns as f64 / 1e3 / self.ticks as f64,
            "max_compute_us": compute,
            "max_wake_delay_us": wake_delay,
            "max_release_error_us": release_error,
            "mode_ticks": recording.modes().iter().cloned().zip(self.mode_ticks.iter().map(|&it| it.into())).collect::<Map<_, _>>(),
            "event_counts": self.event_counts,
            "events": Value::from_iter(self.events.iter().map(event)),
            "inputs": ports("inputs"),
            "outputs": ports("outputs"),
            "channels": ports("channels"),
            "notes": recording.notes(),
        })
    }

    fn overview(&self, recording: &Recording) -> String {
        let (mut table, fact) =
            (Table::default(), |key: &str| recording.metadata().get(key).filter(|it| !it.is_empty()).cloned());
        let time = |nanoseconds: i64| show(Duration::from_nanos(nanoseconds.max(0) as u64));
        for (label, key) in [("pipeline", "pipeline"), ("began", "wall_time")] {
            fact(key).map(|fact| table.row([label, &fact]));
        }
        let machine: Vec<_> = ["processor", "device", "simd"].into_iter().filter_map(fact).collect();
        let [spinal, format] = ["spinal", "format"].map(|key| fact(key).unwrap_or_default());
        table.row(["made by", &format!("Spinal {spinal} on {}, in format {format}", machine.join(", "))]);
        let numbers = self.ends.map(|[first, last]| format!(" ({} to {})", first.0, last.0)).unwrap_or_default();
        let stepped = (self.stepped_ns > 0).then(|| format!(", stepped through {:.2} s", self.stepped_ns as f64 / 1e9));
        table.row([
            "length",
            &format!("{} ticks{numbers} in {:.2} s{}", self.ticks, self.length(), stepped.unwrap_or_default()),
        ]);
        let failures =
            self.statuses.iter().filter(|it| it.0 != "ok").map(|(status, count)| format!(", {count} {status}"));
        table.row([
            "failed ticks",
            &format!("{}{}", self.failed_ticks(), String::from_iter(failures).replacen(',', ":", 1)),
        ]);
        table.row(["faults", &self.count("fault").to_string()]);
        table.row([
            "missed deadlines",
            &format!("{}, and {} periods skipped", self.missed_deadlines, self.skipped_periods),
        ]);
        let ([wake_delay, compute, release_error], mean) =
            (self.longest_ns.map(time), self.compute_ns / self.ticks.max(1) as i64);
        table.row(["compute", &format!("{} in the mean, {compute} at most", time(mean))]);
        if self.longest_ns[0] > 0 || self.longest_ns[2] > 0 {
            table.row(["lateness", &format!("{wake_delay} at most in waking, {release_error} in releasing")]);
        }
        let modes = recording.modes().iter().zip(&self.mode_ticks).filter(|it| *it.1 > 0);
        let modes: Vec<_> = modes.map(|(mode, ticks)| format!("{mode} for {ticks} ticks")).collect();
        if !modes.is_empty() {
            table.row(["modes", &modes.join(", ")]);
        }
        add_notes(&mut table, &recording.notes());
        table.render()
    }

    fn event_table(&self) -> String {
        let mut table = Table::default();
        table.row(["TICK", "SECONDS", "EVENT"]);
        for event in &self.events {
            let text = event.text.strip_prefix(&format!("tick {}: ", event.tick)).unwrap_or(&event.text);
            let has_text = event.cause.is_some() || ["mode", "lost"].contains(&event.name);
            let what = if has_text { format!("{}: {text}", event.name) } else { event.name.into() };
            table.row([event.tick.to_string(), format!("{:.3}", self.seconds(event.time_ns).max(0.0)), what]);
        }
        let unlisted = self.event_counts.iter().filter(|it| *it.1 > LISTED_EVENTS);
        table.render()
            + &String::from_iter(
                unlisted.map(|(name, count)| format!("and {} more of '{name}'\n", count - LISTED_EVENTS)),
            )
    }

    fn range_table(&self) -> String {
        let mut table = Table::default();
        table.row(["PORT", "LOWEST", "AT", "HIGHEST", "AT", "NOT FINITE", "OLDEST"]);
        for it in self.ports.iter().filter(|it| !it.elements.is_empty() && it.port.role() != Role::Mode) {
            let all = it.whole();
            let extreme =
                |value: f64, of: fn(&Range) -> f64| match it.elements.iter().position(|range| of(range) == value) {
                    Some(element) if value.is_finite() => [rounded(value), element_name(&it.port, element)],
                    _ => ["-".into(), String::new()],
                };
            let ([min, lowest], [max, highest]) = (extreme(all.min, |it| it.min), extreme(all.max, |it| it.max));
            let age = it.max_age_ns.map_or("-".into(), |age| show(Duration::from_nanos(age.max(0) as u64)));
            table.row([
                format!("{}/{}", it.side, it.port.name),
                min,
                lowest,
                max,
                highest,
                all.non_finite.to_string(),
                age,
            ]);
        }
        table.render()
    }
}

impl PortSummary {
    fn whole(&self) -> Range {
        self.elements.iter().fold(Range::EMPTY, Range::join)
    }

    fn json(&self) -> Value {
        let range =
            |name: &str, it: &Range| json!({ "name": name, "min": it.min, "max": it.max, "non_finite": it.non_finite });
        let elements = self.elements.iter().enumerate().filter(|_| self.elements.len() <= MOST_LISTED_ELEMENTS);
        let mut json = range(&self.port.name, &self.whole());
        json["kind"] = json!(self.port.kind);
        json["max_age_ms"] = json!(self.max_age_ns.map(|age| age as f64 / 1e6));
        json["elements"] = elements.map(|(element, it)| range(&element_name(&self.port, element), it)).collect();
        json
    }
}

pub fn main(path: &Path, output: Output) -> Result {
    let mut recording = Recording::open(path)?;
    let mut summary = Summary::new(&recording);
    read_all(&mut recording, "reading", |entry| {
        match entry {
            Entry::Tick(tick) => summary.add_tick(&tick),
            Entry::Event(event) => summary.add_event(event),
            _ => {}
        }
        Ok(())
    })?;
    output.print(&summary.json(&recording), || {
        [summary.overview(&recording), summary.event_table(), summary.range_table()].join("\n")
    })
}
