//! Moving data in the loop's own thread.

use std::sync::atomic::Ordering;

use super::Shared;
use super::frame::Reading;
use crate::error::{Message, Status, require};
use crate::instance::{Instance, Packing, Side};
use crate::pipeline::Pipeline;
use crate::tensor::{Element, Sink};

/// Code that a loop runs on its own thread, around each tick. It must be as real-time as the loop is meant to be.
pub trait Callbacks: Send {
    /// Runs just before the latch, to write inputs or fill the tensors that are bound to them.
    /// Returns whether those tensors hold new data: until they first do the loop waits, and they age from then on.
    fn latch(&mut self, inputs: &mut Inputs<'_>) -> bool {
        let _ = inputs;
        true
    }

    /// Runs at each release, once there are outputs and the bound tensors hold them. A trip releases at once.
    fn release(&mut self, outputs: &mut Outputs<'_>) {
        let _ = outputs;
    }
}

/// No callbacks.
impl Callbacks for () {}

/// The inputs of the tick that is about to be latched.
pub struct Inputs<'a> {
    pub(super) shared: &'a Shared,
    pub(super) instance: &'a mut Instance,
    pub(super) arrivals: &'a mut [Option<i64>],
    pub(super) time: i64,
}

impl Inputs<'_> {
    /// The number of the tick.
    pub fn tick(&self) -> u64 {
        self.instance.ticks()
    }

    /// The time on the loop's clock.
    pub fn time(&self) -> i64 {
        self.time
    }

    /// As [`Instance::write`].
    pub fn write<T: Element>(&mut self, input: usize, values: &[T]) -> Result<(), Status> {
        self.instance.write(input, values)?;
        self.arrivals[input] = Some(self.time);
        Ok(())
    }

    /// Makes this the last tick, as [`Loop::stop`](super::Loop::stop) does.
    pub fn stop(&mut self) {
        self.shared.stops.store(true, Ordering::Relaxed);
    }
}

/// The outputs that are being released.
pub struct Outputs<'a> {
    pub(super) pipeline: &'a Pipeline,
    pub(super) packing: &'a Packing,
    pub(super) bytes: Option<&'a [u8]>,
    pub(super) reading: Reading,
    pub(super) message: &'a mut Message,
}

impl Outputs<'_> {
    /// Their status and times.
    pub fn reading(&self) -> &Reading {
        &self.reading
    }

    /// Copies one of them out, packed and in the port's order.
    pub fn read<T: Element>(&mut self, output: usize, values: &mut [T]) -> Result<(), Status> {
        let port = Side::Output.port(self.pipeline, output, self.message)?;
        let sink = Sink::of_slice(values, Side::Output.target(port), self.message)?;
        require!(self.bytes.is_some(), self.message, NotReady, "there are no outputs until a tick has succeeded");
        sink.store(&self.bytes.unwrap_or_default()[self.packing.range(output)]);
        Ok(())
    }
}
