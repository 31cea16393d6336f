//! Checks and shapes a tick's outputs on the host, and commits them.

use std::ops::Range;

use super::fault::{Breach, Cause};
use super::guards::{Action, ActiveGuards, OutputGuards, Settings};
use super::pace::Pace;
use super::ports::{Packing, Rows};
use super::screening::replace_non_finite;
use super::shaping::{Shaped, Shaping};
use super::state::{Committed, State};
use crate::bundle::Port;
use crate::pipeline::Pipeline;
use crate::telemetry::touched;
use crate::tensor::DType;

/// A port's place in the memory that holds a computation's inputs and outputs, and among the packed ports.
pub(super) struct Slot {
    pub dtype: DType,
    pub memory: Range<usize>,
    pub packed: Range<usize>,
    elements: Range<usize>,
    rows: Option<Rows>,
}

impl Slot {
    pub fn list(ports: &[Port], places: &[Range<usize>]) -> Vec<Self> {
        let packing = Packing::of(ports);
        let slot = |(index, port): (usize, &Port)| Self {
            dtype: port.dtype,
            memory: places[index].clone(),
            packed: packing.range(index),
            elements: packing.elements(index),
            rows: Rows::of(port),
        };
        ports.iter().enumerate().map(slot).collect()
    }
}

pub(super) struct Outputs {
    /// A blend may start from one.
    inputs: Vec<Slot>,
    outputs: Vec<Slot>,
    /// The outputs of the tick in progress. A commit exchanges them with those of the [`State`].
    staged: Box<[u8]>,
    staged_carry: Box<[f32]>,
    /// One output with its non-finite values replaced.
    repaired: Box<[u8]>,
}

/// A blend that is under way goes on under guards that have none.
#[inline]
fn needs_shaping(guards: &OutputGuards, state: &State, output: usize) -> bool {
    guards.shapes() || state.ports[output].blend_ns > state.interlock.blended_ns
}

impl Outputs {
    pub fn new(pipeline: &Pipeline, inputs: &[Range<usize>], outputs: &[Range<usize>]) -> Self {
        Self {
            inputs: Slot::list(pipeline.inputs(), inputs),
            outputs: Slot::list(pipeline.outputs(), outputs),
            staged: touched(Packing::of(pipeline.outputs()).bytes),
            staged_carry: touched(pipeline.outputs().iter().map(Port::element_count).sum()),
            repaired: touched(pipeline.outputs().iter().map(Port::byte_count).max().unwrap_or(0)),
        }
    }

    pub fn place(&self, output: usize) -> Range<usize> {
        self.outputs[output].memory.clone()
    }

    /// Leaves the shaped outputs in `staged`.
    #[inline(always)]
    pub fn stage(
        &mut self,
        memory: &[u8],
        guards: &Settings,
        state: &mut State,
        pace: &Pace,
    ) -> Result<Shaped, Breach> {
        let mut all = Shaped::default();
        for (output, guards) in guards.outputs.iter().enumerate() {
            let slot = &self.outputs[output];
            let computed = &memory[slot.memory.clone()];
            let needs_repair = guards.non_finite != Action::Off && !slot.dtype.all_finite(computed);
            if needs_repair || needs_shaping(guards, state, output) {
                let shaped =
                    self.shape(memory, output, guards, needs_repair, state, pace).map_err(|it| it.port(output))?;
                all = Shaped { clamps: all.clamps + shaped.clamps, is_behind: all.is_behind || shaped.is_behind };
            } else {
                self.staged[slot.packed.clone()].copy_from_slice(computed);
            }
        }
        Ok(all)
    }

    // Apart, so that a tick with no such guards runs a small loop that stays in registers.
    #[inline(never)]
    fn shape(
        &mut self,
        memory: &[u8],
        output: usize,
        guards: &OutputGuards,
        needs_repair: bool,
        state: &mut State,
        pace: &Pace,
    ) -> Result<Shaped, Breach> {
        let (slot, port) = (&self.outputs[output], state.ports[output]);
        let (mut computed, mut repairs) = (&memory[slot.memory.clone()], 0);
        if needs_repair {
            let repaired = &mut self.repaired[..computed.len()];
            repaired.copy_from_slice(computed);
            let last = (port.has_left != 0).then(|| &state.outputs[slot.packed.clone()]);
            repairs = replace_non_finite(slot.dtype, repaired, last, Cause::NonFiniteOutput, guards.non_finite)?;
            computed = repaired;
        }
        let values = &mut self.staged[slot.packed.clone()];
        if !needs_shaping(guards, state, output) {
            values.copy_from_slice(computed);
            return Ok(Shaped { clamps: repairs, is_behind: false });
        }
        let measured = guards.measured().map(|measured| &self.inputs[measured.input]);
        let shaping = Shaping {
            guards,
            dtype: slot.dtype,
            rows: slot.rows,
            interlock: &state.interlock,
            port,
            pace: *pace,
            computed,
            last: (&state.outputs[slot.packed.clone()], &state.carry[slot.elements.clone()]),
            measured: measured.map(|input| (input.dtype, &memory[input.memory.clone()])),
        };
        let carry = &mut self.staged_carry[slot.elements.clone()];
        let shaped = shaping.apply(values, carry, &mut state.origin[slot.packed.clone()])?;
        Ok(Shaped { clamps: repairs + shaped.clamps, ..shaped })
    }

    /// Makes what was staged the pending outputs.
    #[inline(always)]
    pub fn commit(&mut self, guards: &ActiveGuards, state: &mut State, pace: &Pace, shaped: Shaped) {
        state.clamps += shaped.clamps;
        if guards.needs_past {
            state.earlier_carry.copy_from_slice(&state.carry);
            for (slot, guards) in self.outputs.iter().zip(&guards.settings.outputs) {
                if guards.change_per_second.is_some() {
                    state.carry[slot.elements.clone()].copy_from_slice(&self.staged_carry[slot.elements.clone()]);
                }
            }
        }
        std::mem::swap(&mut self.staged, &mut state.pending);
        state.committed = Committed { period_ns: pace.period_ns, is_behind: shaped.is_behind };
    }
}
