//! The parts of a tick, and a step that runs them all: sample, compute, conclude, release.

use std::time::Duration;

use log::Level;

use super::bindings::Bindings;
use super::guards::nanoseconds;
use super::{Access, Breach, Event, Instance, Pace, Playback};
use crate::cache::{prefetch, prefetch_code};
use crate::error::{Status, catch_panic};
use crate::float_mode::StandardMode;
use crate::telemetry::monotonic_ns;
use crate::telemetry::record::{Overruns, Timing};

/// How a tick stands between its computation and its commit.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Verdict {
    Computed,
    Refused(Breach),
    /// An earlier fault stands, so nothing was computed.
    Faulted,
}

impl Instance {
    /// Runs one tick on binding set 0: samples the inputs, computes, and commits feedback and outputs. Real-time.
    ///
    /// A tick that fails commits nothing, and all outputs hold or take their safe values.
    pub fn step(&mut self) -> Result<(), Status> {
        self.step_set(0)
    }

    /// [`Instance::step`] on another set of bindings. Real-time.
    pub fn step_set(&mut self, set: usize) -> Result<(), Status> {
        self.guarded_step(set, &self.usual_pace())
    }

    /// [`Instance::step_set`] for a host whose period varies. Rates and blends go by the time since the last step,
    /// but by no more than [the guards' period](super::Guards::period), so that a gap lets nothing jump. Real-time.
    pub fn step_elapsed(&mut self, set: usize, elapsed: Duration) -> Result<(), Status> {
        let elapsed_ns = nanoseconds(elapsed);
        self.guarded_step(set, &Pace::stepped(elapsed_ns.min(self.usual_pace().period_ns), elapsed_ns))
    }

    /// Repeats the tick on scratch state, so that the next real one finds its code and weights in the caches.
    /// Call it over and over in the last moments before a tick that follows a sleep. On a GPU it repeats nothing.
    /// Real-time.
    pub fn warm(&mut self) {
        let _mode = StandardMode::enter();
        self.synchronize(Access::Submit);
        self.executor.warm(&self.guards, &mut self.state, false);
        prefetch_code(&[Self::guarded_step as _, Self::sample as _, Self::compute as _, Self::conclude as _]);
        prefetch(&*self.guards);
        self.bindings.prefetch();
    }

    /// [`Instance::warm`], for every mode of a robot.
    pub(crate) fn warm_all(&mut self) {
        if self.pipeline.robot().is_none() {
            return self.warm();
        }
        let _mode = StandardMode::enter();
        self.executor.warm(&self.guards, &mut self.state, true);
    }

    #[inline]
    pub(super) fn usual_pace(&self) -> Pace {
        let period_ns = self.guards.settings.period_ns.unwrap_or(0);
        Pace::stepped(period_ns, period_ns)
    }

    #[inline(never)]
    fn guarded_step(&mut self, set: usize, pace: &Pace) -> Result<(), Status> {
        Bindings::check(set, &mut self.message)?;
        let _mode = StandardMode::enter();
        catch_panic(|| self.run_step(set, pace)).unwrap_or_else(|panic| {
            let status = Err(self.latch_panic(&panic));
            catch_panic(|| self.deliver(set, status)).unwrap_or(status)
        })
    }

    #[inline]
    fn run_step(&mut self, set: usize, pace: &Pace) -> Result<(), Status> {
        if self.is_on_gpu() && self.recording.is_none() {
            return self.step_on_gpu(set, pace);
        }
        let latch_ns = self.recording.is_some().then(monotonic_ns);
        let sampled = self.sample(set, false);
        let verdict = self.compute(sampled);
        let mut result = self.conclude(verdict, pace);
        let was_tripped_meanwhile = self.has_unnoticed_trip();
        if result.is_ok() {
            if was_tripped_meanwhile { self.withhold() } else { self.release() }
        }
        if let Some(latch_ns) = latch_ns {
            let timing = Timing { compute_ns: monotonic_ns() - latch_ns, ..Timing::default() };
            self.record_tick(latch_ns, timing, Overruns::default());
        }
        if was_tripped_meanwhile {
            self.notice_trip();
            result = Err(self.refuse(None));
        }
        self.deliver(set, result)
    }

    /// Takes the bound inputs. With `on_host`, [`Instance::breach_of`] can then judge them even on a GPU.
    #[inline(never)]
    pub(crate) fn sample(&mut self, set: usize, on_host: bool) -> Result<(), Breach> {
        self.synchronize(Access::Submit);
        let sampled = self.executor.sample(self.bindings.set(set), on_host || self.recording.is_some());
        if self.recording.is_some() {
            self.record_inputs();
        }
        sampled.or_else(|breach| self.among_needed_inputs(set, breach))
    }

    /// Screens the inputs and computes, unless something is already known to be wrong with them.
    #[inline(never)]
    pub(crate) fn compute(&mut self, sampled: Result<(), Breach>) -> Verdict {
        if self.fault().is_some() {
            return Verdict::Faulted;
        }
        let events = &mut self.events;
        let computed = sampled.and_then(|()| {
            self.executor.compute(&self.guards, &mut self.state, &mut |line| events.log(Level::Info, line))
        });
        computed.map_or_else(Verdict::Refused, |()| Verdict::Computed)
    }

    /// Commits all of the tick, or none of it. After success, its outputs must be released or withheld.
    #[inline(never)]
    pub(crate) fn conclude(&mut self, verdict: Verdict, pace: &Pace) -> Result<(), Status> {
        let committed = match verdict {
            Verdict::Computed => self.executor.commit(&self.guards, &mut self.state, pace).map_err(Some),
            Verdict::Refused(breach) => Err(Some(breach)),
            Verdict::Faulted => Err(None),
        };
        if committed.is_err() {
            self.synchronize(Access::Write);
        }
        let result = self.count_tick(committed, pace);
        if self.recording.is_some() {
            self.record_verdict(verdict, pace, result);
        }
        result
    }

    /// Ends a tick that was committed, or else met a breach or a fault that stands.
    #[inline]
    pub(super) fn count_tick(&mut self, committed: Result<(), Option<Breach>>, pace: &Pace) -> Result<(), Status> {
        let result = committed.map_err(|breach| {
            let status = self.refuse(breach);
            let elapsed_ns = if pace.playback() == Playback::Stepped { pace.elapsed_ns } else { 0 };
            self.state.interlock.apply(Event::Skipped { status, elapsed_ns });
            status
        });
        self.state.ticks = self.state.ticks.wrapping_add(1);
        self.last_result = result;
        result
    }

    /// Makes the outputs of the last commit what last left.
    #[inline]
    pub(crate) fn release(&mut self) {
        if self.state.interlock.next_blend.is_some() {
            self.warn_of_jumps();
        }
        self.state.release(&self.guards.settings);
    }

    /// Drops the outputs of the last commit, which something has overtaken. Its feedback stays.
    #[cold]
    pub(crate) fn withhold(&mut self) {
        let needs_past = self.guards.needs_past;
        let state = self.synchronize(Access::Write);
        if needs_past {
            state.carry.copy_from_slice(&state.earlier_carry);
        }
        self.record_withheld();
    }

    #[cold]
    fn warn_of_jumps(&mut self) {
        let outputs = self.guards.settings.outputs.iter().zip(&self.state.ports).zip(self.pipeline.outputs());
        for ((guards, state), port) in outputs {
            if guards.needs_past() && !guards.has_start(state.has_left != 0) {
                let guard = if guards.blend.is_some() { "blend" } else { "rate limit" };
                let remedy = "give it a blend from a pose or from a measured input";
                let name = &port.name;
                self.events.log(
                    Level::Warn,
                    format_args!("the {guard} of output '{name}' has nothing to start from, so it jumps; {remedy}"),
                );
            }
        }
    }

    /// Writes the outputs that there are, and the status, to the bound tensors. Returns that status, unless a tensor
    /// on a GPU could not be written.
    #[inline]
    pub(super) fn deliver(&mut self, set: usize, result: Result<(), Status>) -> Result<(), Status> {
        if result.is_err() {
            self.give_safe_values_if_faulted();
        }
        let delivered = self.bindings.set(set).deliver(|output| self.output(output), result, |_| true);
        delivered.map_err(|cause| self.fail_on(cause)).and(result)
    }
}

#[cfg(test)]
mod tests {
    use crate::{Cause, Guards, Instance, Pipeline, Status, Values};

    #[test]
    fn a_panic_in_a_step_latches_a_fault() {
        let pipeline = Pipeline::load(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/tiny")).unwrap();
        let (mut instance, mut action) = (Instance::new(&pipeline).unwrap(), [0f32]);
        instance.set_guards(Guards::new(&pipeline).safe_values(0, Some(Values::All(7.0))).unwrap()).unwrap();
        // Screening an input that is not finite indexes it.
        instance.state.screened = Box::default();
        instance.write(0, &[f32::NAN; 4]).unwrap();
        assert_eq!(instance.step(), Err(Status::Internal));
        assert_eq!(instance.fault().map(|fault| fault.cause), Some(Cause::Panic));
        assert_eq!((instance.step(), instance.clear()), (Err(Status::Faulted), Err(Status::Faulted)));
        instance.read(0, &mut action).unwrap();
        assert_eq!(action, [7.0]);
    }
}
