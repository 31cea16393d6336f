//! What an instance remembers between ticks, apart from the machine's own memory.

use super::fault::Fault;
use super::ports::Packing;
use crate::pipeline::Pipeline;
use crate::telemetry::touched;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Progress {
    /// The ticks attempted so far, which is also the number of the next.
    pub ticks: u64,
    /// How far the blends have come.
    pub blended_ns: i64,
    /// Whether there are outputs to read.
    pub is_ready: bool,
    /// Whether outputs have ever left. A reset does not move the robot, so rate limits remember them across it.
    pub has_left: bool,
    pub has_origin: bool,
    pub has_accepted: bool,
    pub fault: Option<Fault>,
}

pub(super) struct State {
    pub progress: Progress,
    /// The outputs as they last left, packed: new, held or safe.
    pub outputs: Box<[u8]>,
    /// The outputs as they were when the blends began.
    pub origin: Box<[u8]>,
    /// The last inputs that passed their guards, while some guard clamps to them.
    pub accepted: Box<[u8]>,
    /// How many values have been clamped. A statistic, and so no part of a snapshot.
    pub clamps: u64,
}

impl State {
    pub fn new(pipeline: &Pipeline) -> Self {
        let output_bytes = Packing::of(pipeline.outputs()).bytes;
        Self {
            progress: Progress::default(),
            outputs: touched(output_bytes),
            origin: touched(output_bytes),
            accepted: touched(Packing::of(pipeline.inputs()).bytes),
            clamps: 0,
        }
    }

    pub fn restart_blends(&mut self) {
        self.origin.copy_from_slice(&self.outputs);
        self.progress.has_origin = self.progress.has_left;
        self.progress.blended_ns = 0;
    }
}
