//! What a loop releases, and how its age is judged.

use crate::error::Status;
use crate::instance::{Action, Fault, Guard, Packing, Rows};
use crate::pipeline::Pipeline;
use crate::telemetry::touched;

/// What comes with a tick's outputs.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Reading {
    /// `Ok` for fresh outputs of a good tick. [`Status::NotReady`] means that there are none yet. With any other
    /// status they hold, or are the safe values.
    pub status: Result<(), Status>,
    /// How many good ticks have been released.
    pub sequence: u64,
    /// The number of the last good tick.
    pub tick: u64,
    /// When its inputs were latched.
    pub latch_time: i64,
    /// When its outputs were released.
    pub release_time: i64,
    /// The fault that stands, if any.
    pub fault: Option<Fault>,
    /// For a sample, whether its time is after the chunk's last row, which then holds.
    pub is_past_end: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Label {
    pub reading: Reading,
    /// When the loop last gave a sign of life.
    pub published: i64,
    pub max_age: Option<Guard<i64>>,
    /// When the inputs of `previous` were latched, if it holds anything.
    pub previous_latch_time: Option<i64>,
}

pub(super) struct Frame {
    pub label: Label,
    pub outputs: Box<[u8]>,
    /// The outputs with the safe values laid over them, for a reader that finds them stale.
    pub safe: Box<[u8]>,
    /// The outputs before the last good tick, to fade from. Empty if no output has a temporal axis.
    pub previous: Box<[u8]>,
}

impl Frame {
    pub fn new(pipeline: &Pipeline) -> Self {
        let bytes = Packing::of(pipeline.outputs()).bytes;
        let has_chunks = pipeline.outputs().iter().any(|port| Rows::of(port).is_some());
        let status = Err(Status::NotReady);
        let reading =
            Reading { status, sequence: 0, tick: 0, latch_time: 0, release_time: 0, fault: None, is_past_end: false };
        Self {
            label: Label { reading, published: 0, max_age: None, previous_latch_time: None },
            outputs: touched(bytes),
            safe: touched(bytes),
            previous: touched(if has_chunks { bytes } else { 0 }),
        }
    }

    pub fn copy_from(&mut self, other: &Self) {
        self.label = other.label;
        self.outputs.copy_from_slice(&other.outputs);
        self.safe.copy_from_slice(&other.safe);
        self.previous.copy_from_slice(&other.previous);
    }

    /// The reading at a time, and the outputs that go with it.
    pub fn judge(&self, now: i64) -> (Reading, Option<&[u8]>) {
        let Label { reading, published, max_age, .. } = self.label;
        if reading.sequence == 0 {
            return (Reading { status: Err(Status::NotReady), ..reading }, None);
        }
        // Outputs that hold on purpose do not age, as long as the loop lives.
        let is_held = matches!(reading.status, Err(Status::Paused | Status::Faulted));
        let age = now - if is_held { published } else { reading.latch_time };
        match max_age.filter(|guard| guard.action != Action::Off && age > guard.bound) {
            Some(guard) => {
                let outputs = if guard.action == Action::Clamp { &self.outputs } else { &self.safe };
                (Reading { status: Err(Status::Stale), ..reading }, Some(outputs))
            }
            None => (reading, Some(&self.outputs)),
        }
    }
}
