//! What runs an instance's ticks: this processor, or a GPU.

use std::fmt;
use std::time::Instant;

use super::bindings::BindingSet;
use super::fault::Breach;
use super::guards::ActiveGuards;
use super::pace::Pace;
use super::state::State;
use super::{cpu, cuda};
use crate::backend::{DeviceError, Machine};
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
    pub fn new(pipeline: &Pipeline, guards: &ActiveGuards, state: &State) -> Result<Self> {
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

    /// An input as it was last written, or sampled on the host.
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

    /// Takes the bound inputs for the next computation. With `on_host`, [`Executor::input`] then has them all.
    #[inline]
    pub fn sample(&mut self, bindings: &BindingSet, on_host: bool) -> Result<(), Breach> {
        match self {
            Self::Cpu(cpu) => cpu.sample(bindings),
            Self::Cuda(cuda) => cuda.sample(bindings, on_host),
        }
    }

    /// Screens the sampled inputs, and runs the plan on them.
    #[inline]
    pub fn compute(
        &mut self,
        guards: &ActiveGuards,
        state: &mut State,
        log: &mut dyn FnMut(fmt::Arguments<'_>),
    ) -> Result<(), Breach> {
        match self {
            Self::Cpu(cpu) => cpu.compute(guards, state, log),
            Self::Cuda(cuda) => cuda.compute(guards, state),
        }
    }

    /// Checks and shapes what was computed. If all of it passes, it becomes the feedback and the pending outputs.
    #[inline]
    pub fn commit(&mut self, guards: &ActiveGuards, state: &mut State, pace: &Pace) -> Result<(), Breach> {
        either!(self, it => it.commit(guards, state, pace))
    }

    /// Lowers the loop budget of kernels on the CPU.
    pub fn limit_loops(&mut self, most_turns: u64) {
        if let Self::Cpu(cpu) = self {
            cpu.limit_loops(most_turns);
        }
    }

    /// A GPU's caches are not the host's to keep, and its kernels must not run on inputs that nobody gave.
    pub fn warm(&mut self, guards: &ActiveGuards, state: &mut State) {
        if let Self::Cpu(cpu) = self {
            cpu.warm(&guards.settings, state);
        }
    }

    /// In a loop, [`Executor::compute`] on a GPU only starts the work, and [`Executor::await_computation`] ends it.
    pub fn set_in_loop(&mut self, is_in_loop: bool) {
        if let Self::Cuda(cuda) = self {
            cuda.is_in_loop = is_in_loop;
        }
    }

    /// `None` if the deadline came first.
    #[inline]
    pub fn await_computation(&mut self, state: &mut State, deadline: Option<Instant>) -> Option<Result<(), Breach>> {
        match self {
            Self::Cpu(_) => Some(Ok(())),
            Self::Cuda(cuda) => cuda.await_computation(state, deadline),
        }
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

    /// Gives up on the GPU, if there is one, and keeps the driver's message.
    pub fn abandon(&mut self, cause: DeviceError) {
        if let Self::Cuda(cuda) = self {
            cuda.abandon(cause.into());
        }
        cause.explain(self.failure());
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
