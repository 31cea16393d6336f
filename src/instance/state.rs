//! What an instance remembers between ticks, apart from the machine's own memory.

use bytemuck::{Pod, Zeroable};

use super::guards::{ActiveGuards, Settings};
use super::interlock::{Event, Interlock, Safety};
use super::ports::Packing;
use crate::bundle::Port;
use crate::pipeline::Pipeline;
use crate::telemetry::touched;

/// What is known of one output. Snapshots and the GPU hold it as it is, so its flags are 0 or 1.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct OutputState {
    /// The duration of its last blend, or 0. A blend keeps the settings that it started with.
    pub blend_ns: i64,
    /// Whether it has values to read.
    pub is_ready: u32,
    /// Whether values have ever left. A reset does not move the robot, so rates remember them across it.
    pub has_left: u16,
    /// Whether its pose was given since the robot last followed the outputs.
    pub has_new_pose: u16,
}

/// A good tick between its commit and its release.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Committed {
    pub period_ns: i64,
    pub is_behind: bool,
}

pub(super) struct State {
    pub interlock: Interlock,
    /// The ticks attempted so far, which is also the number of the next.
    pub ticks: u64,
    pub ports: Box<[OutputState]>,
    /// The outputs as they last left, packed: new, held or safe.
    pub outputs: Box<[u8]>,
    /// Those of the last commit, until they are released.
    pub pending: Box<[u8]>,
    pub committed: Committed,
    /// Where the last blend started, packed as the outputs are.
    pub origin: Box<[u8]>,
    /// For each element of an output with a rate, what rounding to its type left over.
    pub carry: Box<[f32]>,
    /// What that was before the last commit, in case its outputs are withheld.
    pub earlier_carry: Box<[f32]>,
    /// The last inputs that passed their guards, while some guard falls back on them.
    pub accepted: Box<[u8]>,
    pub has_accepted: bool,
    /// Where inputs are screened, so that a refused tick leaves them as they were.
    pub screened: Box<[u8]>,
    /// How many values have been clamped. A statistic, and so no part of a snapshot.
    pub clamps: u64,
}

impl State {
    pub fn new(pipeline: &Pipeline) -> Self {
        let (inputs, outputs) = (Packing::of(pipeline.inputs()), Packing::of(pipeline.outputs()));
        let elements = pipeline.outputs().iter().map(Port::element_count).sum();
        Self {
            interlock: Interlock::NEW,
            ticks: 0,
            ports: touched(pipeline.outputs().len()),
            outputs: touched(outputs.bytes),
            pending: touched(outputs.bytes),
            committed: Committed::default(),
            origin: touched(outputs.bytes),
            carry: touched(elements),
            earlier_carry: touched(elements),
            accepted: touched(inputs.bytes),
            has_accepted: false,
            screened: touched(inputs.bytes),
            clamps: 0,
        }
    }

    /// Lets the outputs of the last commit leave.
    #[inline]
    pub fn release(&mut self, guards: &Settings) {
        std::mem::swap(&mut self.outputs, &mut self.pending);
        if self.interlock.next_blend.is_some() {
            for (port, guards) in self.ports.iter_mut().zip(&guards.outputs) {
                let blend_ns = guards.blend_ns(port.has_left != 0);
                *port = OutputState { blend_ns, is_ready: 1, has_left: 1, has_new_pose: 0 };
            }
        }
        let Committed { period_ns, is_behind } = self.committed;
        self.interlock.apply(Event::Good { period_ns, is_behind });
    }

    /// Whether [`State::take_safe_values`] would change anything.
    pub fn lacks_safe_values(&self, guards: &ActiveGuards) -> bool {
        self.interlock.safety != Safety::Safe && guards.has_safe_values.contains(&true)
    }

    /// Makes the safe values what last left. An output that has none keeps what it holds.
    pub fn take_safe_values(&mut self, guards: &ActiveGuards, packing: &Packing) {
        if !self.lacks_safe_values(guards) {
            return;
        }
        for output in (0..self.ports.len()).filter(|&output| guards.has_safe_values[output]) {
            self.outputs[packing.range(output)].copy_from_slice(&guards.safe_values[packing.range(output)]);
            self.carry[packing.elements(output)].fill(0.0);
            (self.ports[output].is_ready, self.ports[output].has_left) = (1, 1);
        }
        self.interlock.apply(Event::SafeValuesLeft);
    }

    /// Takes over all that describes the robot.
    pub fn copy_from(&mut self, other: &Self) {
        (self.interlock, self.ticks, self.has_accepted) = (other.interlock, other.ticks, other.has_accepted);
        self.ports.copy_from_slice(&other.ports);
        self.outputs.copy_from_slice(&other.outputs);
        self.carry.copy_from_slice(&other.carry);
        self.accepted.copy_from_slice(&other.accepted);
    }
}
