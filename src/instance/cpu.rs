//! A tick on the CPU: sample, screen, compute, shape, commit.

use std::fmt;
use std::hint::black_box;
use std::ops::Range;

use super::bindings::{BindingSet, Held, Sample};
use super::fault::{Breach, Cause};
use super::guards::{Action, ActiveGuards, Settings};
use super::outputs::{Outputs, Slot};
use super::pace::Pace;
use super::screening::{first_non_finite, screen};
use super::shaping::Shaped;
use super::state::State;
use crate::backend::cpu::Machine;
use crate::error::{Message, Result};
use crate::pipeline::Pipeline;
use crate::telemetry::touched;
use crate::tensor::DType;

/// A feedback value: where the machine reads it, and where it leaves the next one.
struct Feedback {
    dtype: DType,
    state: Range<usize>,
    next: Range<usize>,
}

/// The machine, and the copies and checks around it.
pub(super) struct Executor {
    machine: Machine,
    inputs: Vec<Slot>,
    pub held: Vec<Held>,
    outputs: Outputs,
    feedback: Vec<Feedback>,
    segments: Vec<Range<usize>>,
    /// The segments' memory, while a dry run uses the original.
    spare: Box<[u8]>,
    /// Whether the tick in progress has changed the segments' memory, which cannot be undone.
    pub segments_changed: bool,
    /// The message of the last computation that failed.
    pub failure: Message,
}

impl Executor {
    pub fn new(pipeline: &Pipeline, machine: Machine) -> Self {
        let layout = pipeline.layout();
        let feedback =
            layout.feedback.iter().map(|f| Feedback { dtype: f.dtype, state: f.state.clone(), next: f.next.clone() });
        Self {
            machine,
            inputs: Slot::list(pipeline.inputs(), &layout.inputs),
            held: vec![Held::Nothing; layout.inputs.len()],
            outputs: Outputs::new(pipeline, &layout.inputs, &layout.outputs),
            feedback: feedback.collect(),
            segments: layout.segments.clone(),
            spare: touched(layout.segments.iter().map(Range::len).sum()),
            segments_changed: false,
            failure: Message::default(),
        }
    }

    /// An input's memory, for the caller to fill.
    pub fn write(&mut self, input: usize) -> &mut [u8] {
        self.held[input] = Held::Fresh;
        &mut self.machine.memory_mut()[self.inputs[input].memory.clone()]
    }

    pub fn input(&self, input: usize) -> &[u8] {
        &self.machine.memory()[self.inputs[input].memory.clone()]
    }

    /// An output as it was computed, before any guard.
    pub fn output(&self, output: usize) -> &[u8] {
        &self.machine.memory()[self.outputs.place(output)]
    }

    /// The plan has the taps as further outputs.
    pub fn tap(&self, pipeline: &Pipeline, tap: usize) -> &[u8] {
        &self.machine.memory()[pipeline.layout().outputs[pipeline.outputs().len() + tap].clone()]
    }

    pub fn output_mut(&mut self, output: usize) -> &mut [u8] {
        &mut self.machine.memory_mut()[self.outputs.place(output)]
    }

    /// Copies the bound inputs in.
    #[inline]
    pub fn sample(&mut self, bindings: &BindingSet) -> Result<(), Breach> {
        let memory = self.machine.memory_mut();
        let mut unbound = None;
        for (input, ((slot, held), binding)) in self.inputs.iter().zip(&mut self.held).zip(&bindings.inputs).enumerate()
        {
            match held.sample(binding.as_deref()) {
                Sample::Written => {}
                Sample::Unbound => unbound = unbound.or(Some(input)),
                Sample::Bound(source) => source.load(&mut memory[slot.memory.clone()]).map_err(|cause| {
                    cause.explain(&mut self.failure);
                    Breach::new(Cause::DeviceFault, Action::Latch)
                })?,
            }
        }
        unbound.map_or(Ok(()), |input| Err(Breach::unbound(input)))
    }

    /// Screens the sampled inputs, and runs the machine on them.
    #[inline]
    pub fn compute(
        &mut self,
        guards: &ActiveGuards,
        state: &mut State,
        log: &mut dyn FnMut(fmt::Arguments<'_>),
    ) -> Result<(), Breach> {
        let clamps = self.screen(&guards.settings, state)?;
        if clamps > 0 {
            state.clamps += clamps;
            self.admit_screened(&guards.settings, state);
        }
        state.has_accepted = guards.falls_back;
        if state.has_accepted {
            for slot in &self.inputs {
                state.accepted[slot.packed.clone()].copy_from_slice(&self.machine.memory()[slot.memory.clone()]);
            }
        }

        self.run(&guards.settings, log)
    }

    /// Runs the machine on inputs that have been screened.
    #[inline]
    pub fn run(&mut self, guards: &Settings, log: &mut dyn FnMut(fmt::Arguments<'_>)) -> Result<(), Breach> {
        let result = self.machine.run(log, &mut self.failure);
        self.segments_changed =
            result.as_ref().map_or_else(|failure| failure.segments_changed, |()| !self.spare.is_empty());
        result.map_err(|_| Breach::new(Cause::FailedTick, guards.failed_tick))
    }

    /// Returns how many values the guards would clamp. The inputs that need a closer look are left in `screened`.
    // Not inlined, here and in `stage`, so that warming runs the very code that a tick does.
    #[inline(never)]
    fn screen(&self, guards: &Settings, state: &mut State) -> Result<u64, Breach> {
        let memory = self.machine.memory();
        let mut inputs = self.inputs.iter().zip(&guards.inputs);
        match inputs.any(|(slot, guards)| guards.needs_screening(slot.dtype, &memory[slot.memory.clone()])) {
            true => self.screen_closely(guards, state),
            false => Ok(0),
        }
    }

    // Apart, so that a tick with no such guards runs a small loop that stays in registers.
    #[inline(never)]
    fn screen_closely(&self, guards: &Settings, state: &mut State) -> Result<u64, Breach> {
        let (mut clamps, mut gravest) = (0, None);
        for (input, (slot, guards)) in self.inputs.iter().zip(&guards.inputs).enumerate() {
            let values = &self.machine.memory()[slot.memory.clone()];
            if guards.needs_screening(slot.dtype, values) {
                let last = state.has_accepted.then(|| &state.accepted[slot.packed.clone()]);
                let screened = &mut state.screened[slot.packed.clone()];
                screened.copy_from_slice(values);
                match screen(guards, slot.dtype, screened, last) {
                    Ok(count) => clamps += count,
                    Err(breach) => breach.port(input).keep_gravest(&mut gravest),
                }
            }
        }
        gravest.map_or(Ok(clamps), Err)
    }

    #[cold]
    fn admit_screened(&mut self, guards: &Settings, state: &State) {
        for (slot, guards) in self.inputs.iter().zip(&guards.inputs) {
            let values = &mut self.machine.memory_mut()[slot.memory.clone()];
            if guards.needs_screening(slot.dtype, values) {
                values.copy_from_slice(&state.screened[slot.packed.clone()]);
            }
        }
    }

    /// Checks and shapes what was computed. If all of it passes, it becomes the feedback and the pending outputs.
    #[inline]
    pub fn commit(&mut self, guards: &ActiveGuards, state: &mut State, pace: &Pace) -> Result<(), Breach> {
        let (shaped, state_is_finite) = self.stage(&guards.settings, state, pace)?;
        self.commit_feedback(state_is_finite, state);
        self.outputs.commit(guards, state, pace, shaped);
        Ok(())
    }

    #[inline(always)]
    pub fn commit_feedback(&mut self, is_finite: bool, state: &mut State) {
        let memory = self.machine.memory_mut();
        for feedback in &self.feedback {
            if is_finite {
                memory.copy_within(feedback.next.clone(), feedback.state.start);
            } else {
                state.clamps += feedback.copy_finite(memory);
            }
        }
        self.segments_changed = false;
    }

    /// Shapes the outputs. Also returns whether the feedback can be taken as it is.
    #[inline(never)]
    fn stage(&mut self, guards: &Settings, state: &mut State, pace: &Pace) -> Result<(Shaped, bool), Breach> {
        Ok((self.outputs.stage(self.machine.memory(), guards, state, pace)?, self.check_feedback(guards)?))
    }

    /// Whether the feedback can be taken as it is.
    #[inline(always)]
    pub fn check_feedback(&self, guards: &Settings) -> Result<bool, Breach> {
        let memory = self.machine.memory();
        let is_bad = |feedback: &Feedback| !feedback.dtype.all_finite(&memory[feedback.next.clone()]);
        let action = guards.non_finite_state;
        match (action != Action::Off).then(|| self.feedback.iter().position(is_bad)).flatten() {
            Some(index) if action != Action::Clamp => {
                let Feedback { dtype, next, .. } = &self.feedback[index];
                Err(first_non_finite(*dtype, &memory[next.clone()], Cause::NonFiniteState, action).port(index))
            }
            bad => Ok(bad.is_none()),
        }
    }

    /// Runs the machine on the inputs that it holds, and leaves no trace in the state.
    pub fn dry_run<T>(&mut self, run: impl FnOnce(&mut Machine) -> T) -> T {
        let mut start = 0;
        for segment in &self.segments {
            self.spare[start..][..segment.len()].copy_from_slice(&self.machine.memory()[segment.clone()]);
            start += segment.len();
        }
        let result = run(&mut self.machine);
        for segment in self.segments.iter().rev() {
            start -= segment.len();
            self.machine.memory_mut()[segment.clone()].copy_from_slice(&self.spare[start..][..segment.len()]);
        }
        result
    }

    /// Returns whether the computation succeeded.
    pub fn run_dry(&mut self) -> bool {
        self.dry_run(|machine| machine.run(&mut |_| {}, &mut Message::default())).is_ok()
    }

    pub fn limit_loops(&mut self, most_turns: u64) {
        self.machine.most_turns = most_turns;
    }

    /// Brings the code and data of a tick into the caches, those of the guards included.
    pub fn warm(&mut self, guards: &Settings, state: &mut State) {
        let _ = black_box(self.screen(guards, state));
        black_box((self.held.first().copied(), state.outputs.first().copied(), state.pending.first().copied()));
        if self.run_dry() {
            // A blend's first tick would write its origin, and a dry run must leave no trace.
            let next_blend = state.interlock.next_blend.take();
            let _ = black_box(self.stage(guards, state, &Pace::stepped(1, 1)));
            state.interlock.next_blend = next_blend;
        }
    }

    pub fn reset(&mut self) {
        self.machine.reset();
        self.segments_changed = false;
    }

    /// The parts of the machine's memory that last from tick to tick.
    fn lasting<'a>(feedback: &'a [Feedback], segments: &'a [Range<usize>]) -> impl Iterator<Item = Range<usize>> + 'a {
        feedback.iter().map(|feedback| &feedback.state).chain(segments).cloned()
    }

    pub fn saved_bytes(&self) -> usize {
        Self::lasting(&self.feedback, &self.segments).map(|range| range.len()).sum()
    }

    pub fn save(&self, put: &mut impl FnMut(&[u8])) {
        Self::lasting(&self.feedback, &self.segments).for_each(|range| put(&self.machine.memory()[range]));
    }

    pub fn restore(&mut self, fill: &mut impl FnMut(&mut [u8])) {
        let memory = self.machine.memory_mut();
        Self::lasting(&self.feedback, &self.segments).for_each(|range| fill(&mut memory[range]));
        self.segments_changed = false;
        self.failure = Message::default();
    }
}

impl Feedback {
    /// Commits the finite elements, and returns how many others kept their values.
    #[cold]
    fn copy_finite(&self, memory: &mut [u8]) -> u64 {
        let size = self.dtype.size();
        let mut kept = 0;
        for (from, to) in self.next.clone().step_by(size).zip(self.state.clone().step_by(size)) {
            if self.dtype.all_finite(&memory[from..from + size]) {
                memory.copy_within(from..from + size, to);
            } else {
                kept += 1;
            }
        }
        kept
    }
}
