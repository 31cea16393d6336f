//! What runs an instance's ticks: this processor, a GPU, or a robot's modes.

use std::fmt;
use std::time::Instant;

use super::bindings::BindingSet;
use super::fault::Breach;
use super::guards::ActiveGuards;
use super::pace::Pace;
use super::state::State;
use super::{cpu, cuda, robot};
use crate::backend::{DeviceError, Machine};
use crate::error::{Message, Result};
use crate::pipeline::Pipeline;

#[allow(clippy::large_enum_variant, reason = "a CPU tick should not chase a pointer")]
pub(super) enum Executor {
    Cpu(cpu::Executor),
    Cuda(Box<cuda::Executor>),
    Robot(Box<robot::Executor>),
}

macro_rules! any {
    ($executor:expr, $it:ident => $body:expr) => {
        match $executor {
            Executor::Cpu($it) => $body,
            Executor::Cuda($it) => $body,
            Executor::Robot($it) => $body,
        }
    };
}

/// Likewise, but a robot leaves it to the executor that holds its ports.
macro_rules! with_ports {
    ($executor:expr, $it:ident $(: $borrow:ident)? => $body:expr) => {
        match $executor {
            Executor::Cpu($it) => $body,
            Executor::Cuda($it) => $body,
            Executor::Robot(robot) => {
                let $it = &$($borrow)? robot.ports;
                $body
            }
        }
    };
}

impl Executor {
    pub fn new(pipeline: &Pipeline, guards: &ActiveGuards, state: &State) -> Result<Self> {
        Ok(match pipeline.machine()? {
            Machine::Cpu(machine) => match (cpu::Executor::new(pipeline, machine), pipeline.robot()) {
                (ports, Some(robot)) => Self::Robot(Box::new(robot::Executor::new(robot, ports)?)),
                (whole, None) => Self::Cpu(whole),
            },
            Machine::Cuda(machine) => Self::Cuda(Box::new(cuda::Executor::new(pipeline, machine, guards, state)?)),
        })
    }

    /// An input's memory, for the caller to fill.
    #[inline]
    pub fn write(&mut self, input: usize) -> &mut [u8] {
        with_ports!(self, it: mut => it.write(input))
    }

    /// An input as it was last written, or sampled on the host.
    pub fn input(&self, input: usize) -> &[u8] {
        with_ports!(self, it => it.input(input))
    }

    pub fn is_written(&self, input: usize) -> bool {
        with_ports!(self, it => it.held[input].is_written())
    }

    /// Takes over the inputs that another executor with the same ports holds.
    pub fn copy_inputs(&mut self, other: &Self) {
        for (input, &held) in with_ports!(other, it => &it.held).iter().enumerate() {
            self.write(input).copy_from_slice(other.input(input));
            with_ports!(&mut *self, it: mut => it.held[input] = held);
        }
    }

    /// Takes the bound inputs for the next computation. With `on_host`, [`Executor::input`] then has them all.
    #[inline]
    pub fn sample(&mut self, bindings: &BindingSet, on_host: bool) -> Result<(), Breach> {
        match self {
            Self::Cpu(cpu) => cpu.sample(bindings),
            Self::Cuda(cuda) => cuda.sample(bindings, on_host),
            Self::Robot(robot) => robot.ports.sample(bindings),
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
            Self::Robot(robot) => robot.compute(guards, state, log),
        }
    }

    /// Checks and shapes what was computed. If all of it passes, it becomes the feedback and the pending outputs.
    #[inline]
    pub fn commit(&mut self, guards: &ActiveGuards, state: &mut State, pace: &Pace) -> Result<(), Breach> {
        any!(self, it => it.commit(guards, state, pace))
    }

    /// Lowers the loop budget of kernels on the CPU.
    pub fn limit_loops(&mut self, most_turns: u64) {
        match self {
            Self::Cpu(cpu) => cpu.limit_loops(most_turns),
            Self::Cuda(_) => {}
            Self::Robot(robot) => robot.limit_loops(most_turns),
        }
    }

    /// A GPU's caches are not the host's to keep, and its kernels must not run on inputs that nobody gave.
    pub fn warm(&mut self, guards: &ActiveGuards, state: &mut State, all_modes: bool) {
        match self {
            Self::Cpu(cpu) => cpu.warm(&guards.settings, state),
            Self::Cuda(_) => {}
            Self::Robot(robot) => robot.warm(&guards.settings, state, all_modes),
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
            Self::Cpu(_) | Self::Robot(_) => Some(Ok(())),
            Self::Cuda(cuda) => cuda.await_computation(state, deadline),
        }
    }

    pub fn reset(&mut self) {
        any!(self, it => it.reset());
    }

    /// Whether the tick in progress has changed the segments' memory, which cannot be undone.
    pub fn segments_changed(&self) -> bool {
        with_ports!(self, it => it.segments_changed)
    }

    /// The message of the last computation, or driver call, that failed.
    pub fn failure(&mut self) -> &mut Message {
        with_ports!(self, it: mut => &mut it.failure)
    }

    /// Gives up on the GPU, if there is one, and keeps the driver's message.
    pub fn abandon(&mut self, cause: DeviceError) {
        if let Self::Cuda(cuda) = self {
            cuda.abandon(cause.into());
        }
        cause.explain(self.failure());
    }

    pub fn saved_bytes(&self) -> usize {
        any!(self, it => it.saved_bytes())
    }

    pub fn save(&mut self, put: &mut impl FnMut(&[u8])) {
        any!(self, it => it.save(put));
    }

    pub fn restore(&mut self, fill: &mut impl FnMut(&mut [u8])) {
        any!(self, it => it.restore(fill));
    }
}
