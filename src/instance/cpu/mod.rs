//! A tick on the CPU: latch, screen, compute, shape, commit.

mod shaping;

use std::fmt;
use std::hint::black_box;
use std::ops::Range;

use self::shaping::Shaping;
use super::bindings::{BindingSet, Held, Latch};
use super::fault::{Breach, Cause};
use super::guards::{Action, Settings};
use super::ports::{Packing, Rows};
use super::state::State;
use crate::backend::cpu::Machine;
use crate::bundle::Port;
use crate::error::{Message, Result};
use crate::pipeline::Pipeline;
use crate::telemetry::touched;
use crate::tensor::DType;

/// A port's place in the machine's memory, and among the packed ports.
struct Slot {
    dtype: DType,
    memory: Range<usize>,
    packed: Range<usize>,
    rows: Option<Rows>,
}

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
    outputs: Vec<Slot>,
    feedback: Vec<Feedback>,
    segments: Vec<Range<usize>>,
    /// The outputs of the tick in progress. A commit exchanges them with those of the [`State`].
    staged: Box<[u8]>,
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
        let slots = |ports: &[Port], ranges: &[Range<usize>]| -> Vec<Slot> {
            let places = ports.iter().zip(ranges.iter().cloned()).zip(Packing::of(ports).ranges);
            places
                .map(|((port, memory), packed)| Slot { dtype: port.dtype, memory, packed, rows: Rows::of(port) })
                .collect()
        };
        let feedback =
            layout.feedback.iter().map(|f| Feedback { dtype: f.dtype, state: f.state.clone(), next: f.next.clone() });
        Self {
            machine,
            inputs: slots(pipeline.inputs(), &layout.inputs),
            held: vec![Held::Nothing; layout.inputs.len()],
            outputs: slots(pipeline.outputs(), &layout.outputs),
            feedback: feedback.collect(),
            segments: layout.segments.clone(),
            staged: touched(Packing::of(pipeline.outputs()).bytes),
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

    /// Copies the bound inputs in.
    #[inline]
    pub fn latch(&mut self, bindings: &BindingSet) -> Result<(), Breach> {
        let memory = self.machine.memory_mut();
        let mut unbound = None;
        for (input, ((slot, held), binding)) in self.inputs.iter().zip(&mut self.held).zip(&bindings.inputs).enumerate()
        {
            match held.latch(binding.as_deref()) {
                Latch::Written => {}
                Latch::Unbound => unbound = unbound.or(Some(input)),
                Latch::Bound(source) => source.load(&mut memory[slot.memory.clone()]).map_err(|cause| {
                    cause.explain(&mut self.failure);
                    Breach::new(Cause::DeviceFault, Action::Latch)
                })?,
            }
        }
        unbound.map_or(Ok(()), |input| Err(Breach::unbound(input)))
    }

    /// Screens the latched inputs, and runs the machine on them.
    #[inline]
    pub fn compute(
        &mut self,
        guards: &Settings,
        state: &mut State,
        log: &mut dyn FnMut(fmt::Arguments<'_>),
    ) -> Result<(), Breach> {
        if !self.inputs_pass(guards) {
            self.repair_inputs(guards, state)?;
        }
        state.progress.has_accepted = guards.inputs.iter().any(|guard| guard.non_finite == Action::Clamp);
        if state.progress.has_accepted {
            for slot in &self.inputs {
                state.accepted[slot.packed.clone()].copy_from_slice(&self.machine.memory()[slot.memory.clone()]);
            }
        }

        let result = self.machine.run(log, &mut self.failure);
        self.segments_changed =
            result.as_ref().map_or_else(|failure| failure.segments_changed, |()| !self.spare.is_empty());
        result.map_err(|_| Breach::new(Cause::FailedTick, guards.failed_tick))
    }

    // Not inlined, here and in `stage`, so that warming runs the very code that a tick does.
    #[inline(never)]
    fn inputs_pass(&self, guards: &Settings) -> bool {
        let memory = self.machine.memory();
        let mut inputs = self.inputs.iter().zip(&guards.inputs);
        inputs
            .all(|(slot, guard)| guard.non_finite == Action::Off || slot.dtype.all_finite(&memory[slot.memory.clone()]))
    }

    #[cold]
    fn repair_inputs(&mut self, guards: &Settings, state: &mut State) -> Result<(), Breach> {
        for (input, (slot, guard)) in self.inputs.iter().zip(&guards.inputs).enumerate() {
            let values = &mut self.machine.memory_mut()[slot.memory.clone()];
            if guard.non_finite != Action::Off && !slot.dtype.all_finite(values) {
                let last = state.progress.has_accepted.then(|| &state.accepted[slot.packed.clone()]);
                let repaired = repair(slot.dtype, values, last, Cause::NonFiniteInput, guard.non_finite);
                state.clamps += repaired.map_err(|breach| breach.port(input))?;
            }
        }
        Ok(())
    }

    /// Checks and shapes what was computed. If all of it passes, it becomes the feedback and the outputs.
    #[inline]
    pub fn commit(&mut self, guards: &Settings, state: &mut State, period_ns: i64) -> Result<(), Breach> {
        let (clamps, state_is_finite) = self.stage(guards, state, period_ns)?;
        state.clamps += clamps;
        let memory = self.machine.memory_mut();
        for feedback in &self.feedback {
            if state_is_finite {
                memory.copy_within(feedback.next.clone(), feedback.state.start);
            } else {
                state.clamps += feedback.copy_finite(memory);
            }
        }
        std::mem::swap(&mut self.staged, &mut state.outputs);
        self.segments_changed = false;
        Ok(())
    }

    /// Leaves the shaped outputs in `staged`. Returns how many values were clamped, and whether the feedback can be
    /// taken as it is.
    #[inline(never)]
    fn stage(&mut self, guards: &Settings, state: &State, period_ns: i64) -> Result<(u64, bool), Breach> {
        let memory = self.machine.memory();
        let mut clamps = 0;
        for (output, (slot, guards)) in self.outputs.iter().zip(&guards.outputs).enumerate() {
            let (computed, values) = (&memory[slot.memory.clone()], &mut self.staged[slot.packed.clone()]);
            values.copy_from_slice(computed);
            let last = || state.progress.has_left.then(|| &state.outputs[slot.packed.clone()]);
            if guards.non_finite != Action::Off && !slot.dtype.all_finite(computed) {
                let repaired = repair(slot.dtype, values, last(), Cause::NonFiniteOutput, guards.non_finite);
                clamps += repaired.map_err(|breach| breach.port(output))?;
            }
            if guards.shapes() {
                let origin = state.progress.has_origin.then(|| &state.origin[slot.packed.clone()]);
                let elapsed_ns = state.progress.blended_ns.saturating_add(period_ns);
                let shaping =
                    Shaping { guards, dtype: slot.dtype, rows: slot.rows, last: last(), origin, period_ns, elapsed_ns };
                clamps += shaping.apply(values).map_err(|breach| breach.port(output))?;
            }
        }

        let is_bad = |feedback: &Feedback| !feedback.dtype.all_finite(&memory[feedback.next.clone()]);
        let action = guards.non_finite_state;
        match (action != Action::Off).then(|| self.feedback.iter().position(is_bad)).flatten() {
            Some(index) if action != Action::Clamp => {
                let Feedback { dtype, next, .. } = &self.feedback[index];
                Err(first_non_finite(*dtype, &memory[next.clone()], Cause::NonFiniteState, action).port(index))
            }
            bad => Ok((clamps, bad.is_none())),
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

    /// Brings the code and data of a tick into the caches, those of the guards included.
    pub fn warm(&mut self, guards: &Settings, state: &State) {
        black_box(self.inputs_pass(guards));
        black_box((self.held.first().copied(), state.outputs.first().copied()));
        if self.dry_run(|machine| machine.run(&mut |_| {}, &mut Message::default())).is_ok() {
            let _ = black_box(self.stage(guards, state, 1));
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

#[cold]
fn first_non_finite(dtype: DType, values: &[u8], cause: Cause, action: Action) -> Breach {
    let element = dtype.non_finite(values).next().unwrap_or_default();
    Breach::new(cause, action).element(element, dtype.get(values, element))
}

/// Replaces non-finite values with the last good ones and counts them, if the action and the past allow it.
#[cold]
fn repair(dtype: DType, values: &mut [u8], last: Option<&[u8]>, cause: Cause, action: Action) -> Result<u64, Breach> {
    let Some(last) = last.filter(|last| action == Action::Clamp && dtype.all_finite(last)) else {
        return Err(first_non_finite(dtype, values, cause, action));
    };
    let pairs = values.chunks_exact_mut(dtype.size()).zip(last.chunks_exact(dtype.size()));
    Ok(pairs.filter(|(value, _)| !dtype.all_finite(value)).map(|(value, last)| value.copy_from_slice(last)).count()
        as u64)
}
