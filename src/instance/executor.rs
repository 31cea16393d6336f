//! What runs an instance's ticks: this processor, or a GPU.

use std::fmt;

use super::bindings::BindingSet;
use super::fault::Breach;
use super::guards::Settings;
use super::state::State;
use super::{cpu, cuda};
use crate::backend::Machine;
use crate::error::{Message, Result};
use crate::pipeline::Pipeline;

#[allow(clippy::large_enum_variant, reason = "a CPU tick should not chase a pointer")]
pub(super) enum Executor {
    Cpu(cpu::Executor),
    Cuda(Box<cuda::Executor>),
}

macro_rules! either {
    ($executor:expr, $it:ident => $body:expr) => {
        match $executor {
            Executor::Cpu($it) => $body,
            Executor::Cuda($it) => $body,
        }
    };
}

impl Executor {
    pub fn new(pipeline: &Pipeline, guards: &Settings, state: &State) -> Result<Self> {
        Ok(match pipeline.machine()? {
            Machine::Cpu(machine) => Self::Cpu(cpu::Executor::new(pipeline, machine)),
            Machine::Cuda(machine) => Self::Cuda(Box::new(cuda::Executor::new(pipeline, machine, guards, state)?)),
        })
    }

    /// An input's memory, for the caller to fill.
    #[inline]
    pub fn write(&mut self, input: usize) -> &mut [u8] {
        either!(self, it => it.write(input))
    }

    /// An input as it was last written, or latched for a recording.
    pub fn input(&self, input: usize) -> &[u8] {
        either!(self, it => it.input(input))
    }

    pub fn is_written(&self, input: usize) -> bool {
        either!(self, it => it.held[input].is_written())
    }

    /// Takes over the inputs that another executor with the same ports holds.
    pub fn copy_inputs(&mut self, other: &Self) {
        for (input, &held) in either!(other, it => &it.held).iter().enumerate() {
            self.write(input).copy_from_slice(other.input(input));
            either!(&mut *self, it => it.held[input] = held);
        }
    }

    /// Takes the bound inputs for the next computation.
    #[inline]
    pub fn latch(&mut self, bindings: &BindingSet, is_recorded: bool) -> Result<(), Breach> {
        match self {
            Self::Cpu(cpu) => cpu.latch(bindings),
            Self::Cuda(cuda) => cuda.latch(bindings, is_recorded),
        }
    }

    /// Screens the latched inputs, and runs the plan on them.
    #[inline]
    pub fn compute(
        &mut self,
        guards: &Settings,
        state: &mut State,
        log: &mut dyn FnMut(fmt::Arguments<'_>),
    ) -> Result<(), Breach> {
        match self {
            Self::Cpu(cpu) => cpu.compute(guards, state, log),
            Self::Cuda(cuda) => cuda.compute(guards, state),
        }
    }

    /// Checks and shapes what was computed. If all of it passes, it becomes the feedback and the outputs.
    #[inline]
    pub fn commit(&mut self, guards: &Settings, state: &mut State, period_ns: i64) -> Result<(), Breach> {
        either!(self, it => it.commit(guards, state, period_ns))
    }

    pub fn warm(&mut self, guards: &Settings, state: &State) {
        either!(self, it => it.warm(guards, state));
    }

    pub fn reset(&mut self) {
        either!(self, it => it.reset());
    }

    /// Whether the tick in progress has changed the segments' memory, which cannot be undone.
    pub fn segments_changed(&self) -> bool {
        either!(self, it => it.segments_changed)
    }

    /// The message of the last computation, or driver call, that failed.
    pub fn failure(&mut self) -> &mut Message {
        either!(self, it => &mut it.failure)
    }

    pub fn saved_bytes(&self) -> usize {
        either!(self, it => it.saved_bytes())
    }

    pub fn save(&mut self, put: &mut impl FnMut(&[u8])) {
        either!(self, it => it.save(put));
    }

    pub fn restore(&mut self, fill: &mut impl FnMut(&mut [u8])) {
        either!(self, it => it.restore(fill));
    }
}
