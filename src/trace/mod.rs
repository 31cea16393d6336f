//! Known inputs and outputs, and replaying them.

mod compare;
mod file;
mod recording;

use std::path::Path;

pub use self::compare::{Mismatch, Tolerance, Verification};
pub use self::file::Trace;
pub use self::recording::{Entry, RecordedEvent, RecordedTick, Recording, Replay, ReplayedTick};
use crate::error::{Context, Result, ensure};
use crate::instance::{Action, Guards, Instance};
use crate::pipeline::{Pipeline, Robot};
use crate::telemetry::is_mcap;

impl Pipeline {
    /// Replays a trace or a recording on a new instance, up to the first difference. `None` is the trace beside the
    /// pipeline.
    ///
    /// A difference or a failed tick is reported in the [`Verification`]; an error means that the file is unusable.
    pub fn verify(&self, trace: Option<&Path>, tolerance: Tolerance) -> Result<Verification> {
        tolerance.check()?;
        let path = trace.map_or_else(|| Trace::default_path(self), |path| Ok(path.to_owned()))?;
        if let Some(robot) = self.robot().filter(|_| trace.is_none() && !path.exists()) {
            return verify_parts(robot, tolerance);
        }
        if is_mcap(&path) {
            // A recording is held to every bit, unless the caller asks for less.
            let tolerance = Some(tolerance).filter(|&tolerance| tolerance != Tolerance::default());
            return recording::verify(self, &path, tolerance).at(path.display());
        }
        Trace::load(self, &path)?.replay(self, tolerance)
    }
}

/// A robot that has no trace of its own is as good as its pipelines are.
fn verify_parts(robot: &Robot, tolerance: Tolerance) -> Result<Verification> {
    let mut all = Verification::default();
    for part in robot.parts() {
        if !(part.is_as_exported && Trace::default_path(&part.pipeline)?.exists()) {
            all.notes.push(format!("{} has no trace, and was not checked", part.place));
            continue;
        }
        let report = part.pipeline.verify(None, tolerance).at(&part.place)?;
        (all.ticks, all.values) = (all.ticks + report.ticks, all.values + report.values);
        all.max_error = all.max_error.max(report.max_error);
        all.notes.extend(report.notes.iter().map(|note| format!("{}: {note}", part.place)));
        if !report.passed() {
            all.notes.push(format!("the difference is in {}", part.place));
            return Ok(Verification { mismatch: report.mismatch, failure: report.failure, ..all });
        }
    }
    ensure!(all.ticks > 0, InvalidFile, "none of the robot's pipelines has a trace; name a recording of it");
    Ok(all)
}

impl Trace {
    pub(crate) fn replay(&self, pipeline: &Pipeline, tolerance: Tolerance) -> Result<Verification> {
        self.ensure_outputs()?;
        // The trace says what the pipeline computes, infinities included.
        let mut guards = Guards::plain(pipeline);
        (0..pipeline.inputs().len()).try_for_each(|input| guards.non_finite_input(input, Action::Off).map(drop))?;
        (0..pipeline.outputs().len()).try_for_each(|output| guards.non_finite_output(output, Action::Off).map(drop))?;
        let mut instance = Instance::new(pipeline)?;
        instance.set_guards(guards.non_finite_state(Action::Off))?;

        let mut report = Verification { notes: self.notes().to_vec(), ..Verification::default() };
        for tick in 0..self.ticks() {
            if self.feed(tick, &mut instance).and_then(|()| instance.step()).is_err() {
                report.failure = Some(instance.message().to_owned());
                break;
            }
            instance.collect();
            report.compare(&mut instance, tick as u64, tolerance, |output| self.output(output, tick));
            if !report.passed() {
                break;
            }
        }
        Ok(report)
    }
}
