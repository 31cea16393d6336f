//! The tensors that an instance reads and writes at each tick.

use std::sync::Arc;

use crate::backend::{Accelerator, DeviceError, Input, Output};
use crate::cache::prefetch;
use crate::error::{Message, Status, require};
use crate::pipeline::Pipeline;

/// How many sets of bindings an instance has.
pub const BINDING_SETS: usize = 8;

/// The tensors that one tick uses, by port.
pub(crate) struct BindingSet {
    pub inputs: Vec<Option<Box<Input>>>,
    pub outputs: Vec<Option<Box<Output>>>,
    /// Receives each tick's status, as an `int32`.
    pub status: Option<Box<Output>>,
}

/// What an input's memory holds.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Held {
    /// Nothing that a tick may use again.
    #[default]
    Nothing,
    /// A value written since the last tick. It takes the place of a binding, once.
    Fresh,
    /// A written value. It serves as long as nothing is bound.
    Kept,
}

/// Where a tick takes an input from.
pub(super) enum Sample<'a> {
    Written,
    Bound(&'a Input),
    Unbound,
}

impl Held {
    pub fn is_written(self) -> bool {
        self != Self::Nothing
    }

    #[inline]
    pub fn sample<'a>(&mut self, binding: Option<&'a Input>) -> Sample<'a> {
        let sample;
        (*self, sample) = match (*self, binding) {
            (Self::Fresh, _) | (Self::Kept, None) => (Self::Kept, Sample::Written),
            (_, Some(source)) => (Self::Nothing, Sample::Bound(source)),
            (Self::Nothing, None) => (Self::Nothing, Sample::Unbound),
        };
        sample
    }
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

    /// Asks for the descriptors, but not for their data, which another core may be writing.
    pub fn prefetch(&self) {
        for set in &self.0 {
            set.inputs.iter().flatten().for_each(|source| prefetch(&**source));
            set.outputs.iter().flatten().for_each(|sink| prefetch(&**sink));
        }
    }

    pub fn set(&self, set: usize) -> &BindingSet {
        &self.0[set]
    }

    pub fn set_mut(&mut self, set: usize) -> &mut BindingSet {
        &mut self.0[set]
    }
}

impl BindingSet {
    /// Writes those outputs that have values, and the status, to the tensors that are `wanted`.
    #[inline]
    pub fn deliver<'a>(
        &self,
        outputs: impl Fn(usize) -> Option<&'a [u8]>,
        result: Result<(), Status>,
        wanted: impl Fn(&Output) -> bool,
    ) -> Result<(), DeviceError> {
        // One tensor's failure must not keep safe values from the others.
        let mut delivered = Ok(());
        for (output, sink) in self.outputs.iter().enumerate() {
            if let Some(sink) = sink.as_deref().filter(|sink| wanted(sink))
                && let Some(bytes) = outputs(output)
            {
                delivered = delivered.and(sink.store(bytes));
            }
        }
        if let Some(sink) = self.status.as_deref().filter(|sink| wanted(sink)) {
            delivered = delivered.and(sink.store(&Status::code(result).to_ne_bytes()));
        }
        delivered
    }

    /// The GPU of its first tensor that has one.
    pub fn accelerator(&self) -> Option<Arc<dyn Accelerator>> {
        let outputs = self.outputs.iter().chain([&self.status]).flatten().map(|sink| sink.accelerator());
        self.inputs.iter().flatten().map(|source| source.accelerator()).chain(outputs).flatten().next()
    }

    pub fn is_empty(&self) -> bool {
        self.inputs.iter().all(Option::is_none) && self.outputs.iter().all(Option::is_none) && self.status.is_none()
    }
}
