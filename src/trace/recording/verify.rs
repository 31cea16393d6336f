//! Checks that a pipeline gives again what it recorded.

use std::path::Path;

use super::description::Description;
use super::records::{Record, Records};
use crate::bundle::Port;
use crate::error::{Context, Result, Status, bail, ensure};
use crate::instance::{Action, ActiveGuards, Breach, Cause, Instance, Pace, Packing, Verdict};
use crate::pipeline::Pipeline;
use crate::telemetry::record::{FIRST_VERSION, Kind, Tick};
use crate::trace::compare::{Tolerance, Verification};

pub(in crate::trace) fn verify(pipeline: &Pipeline, path: &Path, tolerance: Option<Tolerance>) -> Result<Verification> {
    let mut records = Records::open(path)?;
    records.is_strict = true;
    let mut check = Check {
        instance: Instance::new(pipeline)?,
        inputs: Packing::of(pipeline.inputs()),
        outputs: Packing::of(pipeline.outputs()),
        tolerance,
        report: Verification { notes: differences(pipeline, &records.description), ..Verification::default() },
        is_format_1: records.description.metadata["format"] == FIRST_VERSION,
        is_in_step: false,
        skipped_ticks: 0,
        has_other_pipeline: false,
    };
    while check.report.passed()
        && let Some(record) = records.next()?
    {
        check.take(&record).at(format_args!("record {}", record.header.sequence))?;
    }
    check.report.notes.extend(records.notes());
    check.finish()
}

/// Whatever differs between how a pipeline runs here and how it was recorded.
pub(super) fn differences(pipeline: &Pipeline, recorded: &Description) -> Vec<String> {
    let mut notes = Vec::new();
    let decides_bits = |key| ["spinal", "processor", "device", "simd", "weights"].contains(&key);
    for (key, ours) in pipeline.recorded_facts().into_iter().filter(|fact| decides_bits(fact.0)) {
        if let Some(theirs) = recorded.metadata.get(key).filter(|&theirs| *theirs != ours) {
            let remedy = if key == "simd" { ", or the same level by way of SPINAL_SIMD" } else { "" };
            notes.push(format!("recorded with {key} {theirs:?}, not {ours:?}: a tolerance may be needed{remedy}"));
        }
    }
    if recorded.has_labels && recorded.frequency.map(|it| it as f32) != pipeline.frequency().map(|it| it as f32) {
        let rate = |hertz: Option<f64>| hertz.map_or("no rate".into(), |hertz| format!("{hertz} Hz"));
        notes.push(format!(
            "recorded with a pipeline for {}, not {}",
            rate(recorded.frequency),
            rate(pipeline.frequency())
        ));
    }
    for (ours, theirs) in [(pipeline.inputs(), &recorded.inputs), (pipeline.outputs(), &recorded.outputs)] {
        for port in ours {
            let Some(then) = theirs.iter().find(|then| then.name == port.name) else { continue };
            // Format 1 has only the names of elements.
            let compared = if recorded.has_labels { usize::MAX } else { 1 };
            let pairs =
                labels(then, recorded.has_labels).into_iter().zip(labels(port, recorded.has_labels)).take(compared);
            for ((what, then), (_, now)) in pairs.filter(|(then, now)| then != now) {
                notes.push(format!("'{}' was recorded with {what} {then}, not {now}", port.name));
            }
        }
    }
    notes
}

fn labels(port: &Port, by_axis: bool) -> [(&'static str, String); 6] {
    let names =
        if by_axis { port.axes.iter().flat_map(|axis| axis.names.clone()).collect() } else { port.signal("").names };
    let text = |text: &Option<String>| text.as_ref().map_or("none".into(), |text| format!("'{text}'"));
    let row_period =
        port.axes.iter().find_map(|axis| axis.period).map(|seconds| format!("{} ms", (seconds * 1e3) as f32));
    [
        ("the elements", format!("[{}]", names.join(", "))),
        ("the kind", text(&port.kind)),
        ("the frame", text(&port.frame)),
        ("the reference frame", text(&port.reference_frame)),
        ("the rows' period", text(&row_period)),
        ("the setpoint mark", port.is_setpoint.to_string()),
    ]
}

/// Runs a tick on the inputs that the instance holds, with what the clock did to it when it was recorded.
/// Also returns whether the pipeline computed.
pub(super) fn repeat(instance: &mut Instance, tick: &Tick, pace: &Pace) -> (Result<(), Status>, bool) {
    let action = if tick.imposed_latches != 0 { Action::Latch } else { Action::Skip };
    let port = tick.imposed_port.try_into().ok();
    let imposed = Cause::from_code(tick.imposed_cause).map(|cause| Breach { port, ..Breach::new(cause, action) });
    // Lateness is found only after the computation.
    let early = imposed.filter(|breach| !matches!(breach.cause, Cause::Deadline | Cause::StaleOutput));
    let sampled = instance.sample(0, false);
    let verdict = instance.compute(early.map_or(sampled, Err));
    let result = instance.conclude(imposed.map_or(verdict, Verdict::Refused), pace);
    if result.is_ok() {
        if tick.has_outputs != 0 { instance.release() } else { instance.withhold() }
    }
    (result, matches!(verdict, Verdict::Computed))
}

struct Check {
    instance: Instance,
    inputs: Packing,
    outputs: Packing,
    tolerance: Option<Tolerance>,
    report: Verification,
    is_format_1: bool,
    /// Whether the instance is in the state that the next recorded tick started from.
    is_in_step: bool,
    skipped_ticks: u64,
    has_other_pipeline: bool,
}

impl Check {
    fn take(&mut self, record: &Record) -> Result<()> {
        self.is_in_step &= record.lost == 0;
        match record.kind {
            Kind::Tick if self.is_in_step => self.tick(record)?,
            Kind::Tick => self.skipped_ticks += 1,
            kind if kind.has_state() => self.change(record)?,
            _ => {}
        }
        Ok(())
    }

    fn change(&mut self, record: &Record) -> Result<()> {
        let (change, guards, snapshot) = record.change()?;
        self.is_in_step = change.fingerprint == self.instance.pipeline().fingerprint();
        self.has_other_pipeline |= !self.is_in_step;
        if self.is_in_step {
            let guards = ActiveGuards::from_json(guards, self.instance.pipeline())?;
            if self.is_format_1 && guards.needs_past && self.tolerance.is_none() {
                self.tolerance = Some(Tolerance::default());
                let note = "rates and blends rounded differently in format 1, so the usual tolerance was applied";
                self.report.notes.push(note.into());
            }
            self.instance.replay_change(record.kind, Some(guards), Some(snapshot))?;
        }
        Ok(())
    }

    fn tick(&mut self, record: &Record) -> Result<()> {
        let parts = record.tick(&self.inputs, &self.outputs)?;
        let tick = &parts.tick;
        let pace = parts.pace.unwrap_or_else(|| {
            self.instance.forget_what_format_1_lacks();
            Pace::stepped(tick.period_ns, tick.period_ns)
        });
        for (input, range) in self.inputs.ranges.iter().enumerate() {
            self.instance.write_bytes(input, &parts.inputs[range.clone()]);
        }
        let (result, _) = repeat(&mut self.instance, tick, &pace);
        if Status::code(result) == tick.status {
            let expected = |output| (tick.has_outputs != 0).then(|| &parts.outputs[self.outputs.range(output)]);
            self.report.compare(&mut self.instance, tick.number, self.tolerance, expected);
        } else {
            let ours = if result.is_ok() { "success" } else { self.instance.message() };
            self.report.failure =
                Some(format!("tick {} had status {}, but its replay gave: {ours}", tick.number, tick.status));
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Verification> {
        if self.report.ticks == 0 && self.report.passed() {
            ensure!(
                !self.has_other_pipeline,
                InvalidFile,
                "it records another pipeline; load the same files with the same options, or use `spinal replay`"
            );
            bail!(InvalidFile, "the recording holds no tick that can be replayed");
        }
        if self.skipped_ticks > 0 {
            let cause =
                if self.has_other_pipeline { "ran on another pipeline, or follow a gap" } else { "follow a gap" };
            self.report.notes.push(format!("{} ticks were not checked: they {cause}", self.skipped_ticks));
        }
        Ok(self.report)
    }
}
