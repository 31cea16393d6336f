//! The tensors that an instance reads and writes at each tick.

use crate::error::{Message, Status, require};
use crate::pipeline::Pipeline;
use crate::tensor::{Sink, Source};

/// How many sets of bindings an instance has.
pub const BINDING_SETS: usize = 8;

/// The tensors that one tick uses, by port.
pub(crate) struct BindingSet {
    pub inputs: Vec<Option<Box<Source<'static>>>>,
    pub outputs: Vec<Option<Box<Sink<'static>>>>,
    /// Receives each tick's status, as an `int32`.
    pub status: Option<Box<Sink<'static>>>,
}

pub(crate) struct Bindings(Vec<BindingSet>);

impl Bindings {
    pub fn new(pipeline: &Pipeline) -> Self {
        let empty = |_| BindingSet {
            inputs: pipeline.inputs().iter().map(|_| None).collect(),
            outputs: pipeline.outputs().iter().map(|_| None).collect(),
            status: None,
        };
        Self((0..BINDING_SETS).map(empty).collect())
    }

    /// Checks a caller's number for a set.
    pub fn check(set: usize, message: &mut Message) -> Result<usize, Status> {
        require!(set < BINDING_SETS, message, InvalidArgument, "binding set {set} is not 0 to {}", BINDING_SETS - 1);
        Ok(set)
    }

    pub fn set(&self, set: usize) -> &BindingSet {
        &self.0[set]
    }

    pub fn set_mut(&mut self, set: usize) -> &mut BindingSet {
        &mut self.0[set]
    }
}

impl BindingSet {
    pub fn is_empty(&self) -> bool {
        self.inputs.iter().all(Option::is_none) && self.outputs.iter().all(Option::is_none) && self.status.is_none()
    }
}
