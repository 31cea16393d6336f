//! Moving data in the loop's own thread.

use std::sync::atomic::Ordering;

use super::Shared;
use super::ages::InputAges;
use super::frame::{Frame, Judgement, Reading};
use crate::error::{Message, Status};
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

    /// Runs at each release, once there are outputs or a fault and the bound tensors hold them. A request that
    /// changes the status, such as a trip or a pause, releases at once.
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
    pub(super) ages: &'a mut InputAges,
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
        self.ages.note(input, self.time);
        self.shared.has_value[input].store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Makes this the last tick, as [`Loop::stop`](super::Loop::stop) does.
    pub fn stop(&mut self) {
        self.shared.lifecycle.ask_to_stop();
    }
}

/// The outputs that are being released.
pub struct Outputs<'a> {
    pub(super) pipeline: &'a Pipeline,
    pub(super) packing: &'a Packing,
    pub(super) frame: &'a Frame,
    pub(super) judgement: &'a Judgement,
    pub(super) was_read: bool,
}

impl Outputs<'_> {
    /// Their status and times.
    pub fn reading(&self) -> &Reading {
        &self.judgement.reading
    }

    /// Copies one of them out, packed and in the port's order.
    pub fn read<T: Element>(&mut self, output: usize, values: &mut [T]) -> Result<(), Status> {
        self.was_read = true;
        read_output(self.pipeline, self.packing, (self.frame, self.judgement), output, values, &mut Message::default())
    }
}

pub(super) fn read_output<T: Element>(
    pipeline: &Pipeline,
    packing: &Packing,
    (frame, judgement): (&Frame, &Judgement),
    output: usize,
    values: &mut [T],
    message: &mut Message,
) -> Result<(), Status> {
    let port = Side::Output.port(pipeline, output, message)?;
    let sink = Sink::of_slice(values, Side::Output.target(port), message)?;
    let Some(bytes) = frame.output(judgement, output, packing.range(output)) else {
        return Err(message.fail(Status::NotReady, format_args!("there are no outputs until a tick has succeeded")));
    };
    sink.store(bytes);
    Ok(())
}
