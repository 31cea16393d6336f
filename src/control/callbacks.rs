//! Moving data in the loop's own thread.

use std::fmt;
use std::sync::atomic::Ordering;

use super::Shared;
use super::ages::InputAges;
use super::frame::{Frame, Judgement, Reading};
use crate::error::{Message, Status};
use crate::instance::{Instance, MappedPort, Packing, Side};
use crate::pipeline::Pipeline;
use crate::tensor::{Element, Sink};

/// Code that a loop runs on its own thread, around each tick. It must be as real-time as the loop is meant to be.
///
/// ```
/// # use std::sync::mpsc;
/// # use std::time::Duration;
/// # use spinal::*;
/// struct Driver(mpsc::SyncSender<f32>);
///
/// impl Callbacks for Driver {
///     fn latch(&mut self, inputs: &mut Inputs<'_>) -> bool {
///         inputs.write(0, &[0.1f32, 0.2, 0.3, 0.4]).is_ok()
///     }
///
///     fn release(&mut self, outputs: &mut Outputs<'_>) {
///         let mut action = [0f32];
///         if outputs.read(0, &mut action).is_ok() {
///             let _ = self.0.try_send(action[0]);
///         }
///     }
/// }
///
/// # let pipeline = Pipeline::load("tests/data/tiny")?;
/// # let mut robot = Instance::new(&pipeline)?;
/// let (motors, actions) = mpsc::sync_channel(8);
/// let options = LoopOptions::new().period(Duration::from_millis(10)).clock(Clock::Manual);
/// let control = Loop::with_callbacks(robot, &options, Driver(motors))?;
/// control.advance(Duration::from_millis(30))?;
/// assert_eq!(actions.try_iter().count(), 3);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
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
///
/// ```
/// # use std::time::Duration;
/// # use spinal::*;
/// struct TenTicks;
///
/// impl Callbacks for TenTicks {
///     fn latch(&mut self, inputs: &mut Inputs<'_>) -> bool {
///         if inputs.tick() == 9 {
///             inputs.stop();
///         }
///         inputs.write(0, &[0f32; 4]).is_ok()
///     }
/// }
///
/// # let pipeline = Pipeline::load("tests/data/tiny")?;
/// # let mut robot = Instance::new(&pipeline)?;
/// let control = Loop::with_callbacks(robot, &LoopOptions::new().period(Duration::from_millis(1)), TenTicks)?;
/// control.run()?;
/// assert_eq!(control.statistics().ticks, 10);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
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
        self.instance.write(input, values).map(|()| self.note_arrival(input))
    }

    /// As [`Instance::write_mapped`], for a port of [the loop's pipeline](super::Loop::pipeline).
    pub fn write_mapped<T: Element>(&mut self, input: &MappedPort, values: &[T]) -> Result<(), Status> {
        // After a swap the instance has another pipeline, with the same ports.
        let positions = input.fit((&self.shared.pipeline, Side::Input), values, &mut self.instance.message)?;
        positions.load(values, self.instance.bytes_to_write(input.index()));
        self.note_arrival(input.index());
        Ok(())
    }

    fn note_arrival(&mut self, input: usize) {
        self.ages.note(input, self.time);
        self.shared.has_value[input].store(true, Ordering::Relaxed);
    }

    /// Makes this the last tick, as [`Loop::stop`](super::Loop::stop) does.
    pub fn stop(&mut self) {
        self.shared.lifecycle.ask_to_stop();
    }
}

impl fmt::Debug for Inputs<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inputs").field("tick", &self.tick()).field("time", &self.time).finish_non_exhaustive()
    }
}

/// The outputs that are being released.
///
/// ```
/// # use std::sync::mpsc;
/// # use std::time::Duration;
/// # use spinal::*;
/// struct Watch(mpsc::SyncSender<Result<(), Status>>);
///
/// impl Callbacks for Watch {
///     fn release(&mut self, outputs: &mut Outputs<'_>) {
///         let _ = self.0.try_send(outputs.reading().status);
///     }
/// }
///
/// # let pipeline = Pipeline::load("tests/data/tiny")?;
/// # let mut robot = Instance::new(&pipeline)?;
/// # robot.write(0, &[0f32; 4])?;
/// # let options = LoopOptions::new().period(Duration::from_millis(10)).clock(Clock::Manual);
/// let (sender, statuses) = mpsc::sync_channel(8);
/// let control = Loop::with_callbacks(robot, &options, Watch(sender))?;
/// control.advance(Duration::from_millis(10))?;
/// assert_eq!(statuses.try_recv()?, Ok(()));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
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

    /// As [`Instance::read_mapped`], for a port of [the loop's pipeline](super::Loop::pipeline).
    pub fn read_mapped<T: Element>(&mut self, output: &MappedPort, values: &mut [T]) -> Result<(), Status> {
        self.was_read = true;
        read_mapped(self.pipeline, self.packing, (self.frame, self.judgement), output, values, &mut Message::default())
    }
}

impl fmt::Debug for Outputs<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outputs").field("reading", &self.judgement.reading).finish_non_exhaustive()
    }
}

pub(super) fn read_output<T: Element>(
    pipeline: &Pipeline,
    packing: &Packing,
    judged: (&Frame, &Judgement),
    output: usize,
    values: &mut [T],
    message: &mut Message,
) -> Result<(), Status> {
    let port = Side::Output.port(pipeline, output, message)?;
    let sink = Sink::of_slice(values, Side::Output.target(port), message)?;
    output_bytes(packing, judged, output, message).map(|bytes| sink.store(bytes))
}

pub(super) fn read_mapped<T: Element>(
    pipeline: &Pipeline,
    packing: &Packing,
    judged: (&Frame, &Judgement),
    output: &MappedPort,
    values: &mut [T],
    message: &mut Message,
) -> Result<(), Status> {
    let positions = output.fit((pipeline, Side::Output), values, message)?;
    output_bytes(packing, judged, output.index(), message).map(|bytes| positions.store(bytes, values))
}

pub(super) fn output_bytes<'a>(
    packing: &Packing,
    (frame, judgement): (&'a Frame, &Judgement),
    output: usize,
    message: &mut Message,
) -> Result<&'a [u8], Status> {
    let none = || message.fail(Status::NotReady, format_args!("there are no outputs until a tick has succeeded"));
    frame.output(judgement, output, packing.range(output)).ok_or_else(none)
}
