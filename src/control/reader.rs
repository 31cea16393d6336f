//! Takes a loop's outputs on another thread, whole or as samples of a chunk.

use std::fmt;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::Shared;
use super::callbacks::{output_bytes, read_mapped, read_output};
use super::frame::{Frame, Judgement, Notice, Reading};
use super::mailbox::{Receiver, Sender, mailbox};
use super::sampling::{Row, Sampling};
use crate::backend::{DeviceError, Output};
use crate::error::{Message, Result, Status, require};
use crate::instance::{MappedPort, Mapping, Packing, Side};
use crate::tensor::{Element, Memory, Sink, Tensor};

/// One thread's view of a loop's outputs. Reading never waits, and never delays the loop or another reader.
///
/// ```
/// # use std::time::Duration;
/// # use spinal::*;
/// # let pipeline = Pipeline::load("tests/data/tiny")?;
/// # let mut robot = Instance::new(&pipeline)?;
/// # robot.write(0, &[0f32; 4])?;
/// # let control = Loop::new(robot, &LoopOptions::new().period(Duration::from_millis(10)).clock(Clock::Manual))?;
/// let (mut reader, mut action) = (control.reader()?, [f32::NAN]);
/// assert_eq!(reader.read().status, Err(Status::NotReady));
///
/// control.advance(Duration::from_millis(10))?;
/// reader.read().status?;
/// reader.get(0, &mut action)?;
/// assert!(action[0].is_finite());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Reader {
    shared: Arc<Shared>,
    receiver: Receiver<Frame>,
    packing: Packing,
    sinks: Vec<Option<Output>>,
    rows: Vec<Option<Row>>,
    /// When it last received a frame.
    read_time: i64,
    /// What it last handed on, and what it last told the loop.
    judgement: Judgement,
    told: Notice,
    _lease: Arc<()>,
    pub(crate) message: Message,
}

/// The loop's end.
pub(super) struct Outbox {
    sender: Sender<Frame>,
    lease: Weak<()>,
}

impl Outbox {
    pub fn send(&mut self, frame: &Frame) {
        if self.lease.strong_count() > 0 {
            self.sender.send(|slot| slot.copy_from(frame));
        }
    }
}

impl Reader {
    /// `latest` is the loop's last frame, which serves until the loop has taken the outbox.
    pub(super) fn new(shared: &Arc<Shared>, latest: &Frame, lease: Arc<()>) -> (Self, Outbox) {
        let (sender, receiver) = mailbox(|| latest.clone());
        let outputs = shared.pipeline.outputs();
        let outbox = Outbox { sender, lease: Arc::downgrade(&lease) };
        let reader = Self {
            shared: Arc::clone(shared),
            receiver,
            packing: Packing::of(outputs),
            sinks: outputs.iter().map(|_| None).collect(),
            rows: outputs.iter().map(Row::of).collect(),
            read_time: 0,
            judgement: Judgement::NONE,
            told: Notice::default(),
            _lease: lease,
            message: Message::default(),
        };
        (reader, outbox)
    }

    /// Explains the last real-time call that failed, or the last reading that was not `Ok`.
    pub fn message(&self) -> &str {
        self.message.as_str()
    }

    /// Has every read write an output to a tensor.
    ///
    /// # Safety
    /// The tensor's data stays valid until it is replaced or the reader is dropped, and is not used during a read.
    pub unsafe fn bind(&mut self, output: usize, tensor: &Tensor<'_>, mapping: &Mapping) -> Result<()> {
        let port = Side::Output.find(&self.shared.pipeline, output)?;
        // SAFETY: passed on from the caller.
        self.sinks[output] = Some(unsafe { mapping.sink(&self.shared.pipeline, port, tensor) }?);
        Ok(())
    }

    /// [`Reader::bind`], for the output that is called `node/port`, or `port` if only one node has it.
    ///
    /// # Safety
    /// As for [`Reader::bind`].
    pub unsafe fn bind_named(&mut self, name: &str, tensor: &Tensor<'_>, mapping: &Mapping) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.bind(self.shared.pipeline.find_output(name)?, tensor, mapping) }
    }

    /// Has every sample of an output go to a tensor, whose shape is the output's without its temporal axis.
    ///
    /// # Safety
    /// As for [`Reader::bind`].
    pub unsafe fn bind_row(&mut self, output: usize, tensor: &Tensor<'_>, mapping: &Mapping) -> Result<()> {
        let row = Message::capture(|message| find_row(&mut self.rows, &self.shared, output, message))?;
        // SAFETY: passed on from the caller.
        row.sink = Some(unsafe { mapping.sink(&self.shared.pipeline, &row.port, tensor) }?);
        Ok(())
    }

    /// Takes the latest outputs, all from one tick, checks their age, and writes the bound tensors. Real-time.
    pub fn read(&mut self) -> Reading {
        self.take();
        let stored = self.receiver.with(|frame| {
            let mut stored = Ok(());
            for (output, sink) in self.sinks.iter().enumerate() {
                if let (Some(sink), Some(bytes)) =
                    (sink, frame.output(&self.judgement, output, self.packing.range(output)))
                {
                    stored = stored.and(sink.store(bytes));
                }
            }
            stored
        });
        self.explain(self.judgement.reading, stored)
    }

    /// Waits until there is a new good tick or another status since the last read or sample, and then reads.
    /// [`Status::Timeout`] leaves the tensors untouched. The timeout is in real time, whatever the loop's clock.
    pub fn wait(&mut self, timeout: Duration) -> Result<Reading, Status> {
        let Self { shared, receiver, told, judgement: Judgement { reading: last, .. }, .. } = self;
        let changed = shared.wait(timeout, || {
            let now = shared.time.now();
            receiver.receive();
            receiver.with(|frame| {
                let Reading { sequence, status, .. } = frame.judge(shared, now, *told).reading;
                let expiry = frame.header.expires.filter(|&expiry| expiry >= now).unwrap_or(i64::MAX);
                if (sequence, status) != (last.sequence, last.status) { Ok(()) } else { Err(expiry) }
            })
        });
        require!(changed.is_some(), self.message, Timeout, "the loop released nothing new in {timeout:?}");
        Ok(self.read())
    }

    /// Copies out one output of the last [`Reader::read`], packed and in the port's order. Real-time.
    pub fn get<T: Element>(&mut self, output: usize, values: &mut [T]) -> Result<(), Status> {
        let Self { shared, packing, message, judgement, .. } = self;
        self.receiver.with(|frame| read_output(&shared.pipeline, packing, (frame, judgement), output, values, message))
    }

    /// [`Reader::get`] into values in the caller's own order and type. Those that the port lacks stay. Real-time.
    pub fn get_mapped<T: Element>(&mut self, output: &MappedPort, values: &mut [T]) -> Result<(), Status> {
        let Self { shared, packing, message, judgement, .. } = self;
        self.receiver.with(|frame| read_mapped(&shared.pipeline, packing, (frame, judgement), output, values, message))
    }

    /// [`Reader::get`] into any tensor in host memory. With `convert`, its type may differ from the port's. Real-time.
    pub fn get_tensor(&mut self, output: usize, tensor: &mut Tensor<'_>, convert: bool) -> Result<(), Status> {
        let Self { shared, packing, message, judgement, .. } = self;
        let port = Side::Output.port(&shared.pipeline, output, message)?;
        require!(tensor.memory() == Memory::Host, message, TensorMismatch, "the tensor is not the host's; bind it");
        let sink = Sink::new(tensor, Side::Output.target(port), convert, message)?;
        self.receiver.with(|frame| output_bytes(packing, (frame, judgement), output, message).map(|it| sink.store(it)))
    }

    /// Takes the latest outputs as [`Reader::read`] does, and works out the row of one that applies at `time`, or
    /// now. It goes to the tensor of [`Reader::bind_row`], and no other tensor is written. Real-time.
    pub fn sample(&mut self, output: usize, time: Option<i64>, sampling: &Sampling) -> Result<Reading, Status> {
        find_row(&mut self.rows, &self.shared, output, &mut self.message)?;
        self.take();
        if self.shared.sampling_offset_ns.load(Ordering::Relaxed) != sampling.offset_ns {
            self.shared.sampling_offset_ns.store(sampling.offset_ns, Ordering::Relaxed);
        }
        let (time, place) = (time.unwrap_or_else(|| self.shared.time.now()), (output, self.packing.range(output)));
        let row = find_row(&mut self.rows, &self.shared, output, &mut self.message)?;
        let is_past_end = self.receiver.with(|frame| row.sample((frame, &self.judgement), place, time, sampling));
        let stored = match (&row.sink, is_past_end) {
            (Some(sink), Some(_)) => sink.store(&row.bytes),
            _ => Ok(()),
        };
        Ok(self.explain(Reading { is_past_end: is_past_end == Some(true), ..self.judgement.reading }, stored))
    }

    /// Copies out the row of an output's last [`Reader::sample`]. Real-time.
    pub fn get_row<T: Element>(&mut self, output: usize, values: &mut [T]) -> Result<(), Status> {
        let row = sampled_row(&mut self.rows, &self.shared, output, &mut self.message)?;
        Sink::of_slice(values, Side::Output.target(&row.port), &mut self.message)?.store(&row.bytes);
        Ok(())
    }

    /// [`Reader::get_row`] into values in the caller's own order and type. Real-time.
    pub fn get_row_mapped<T: Element>(&mut self, output: &MappedPort, values: &mut [T]) -> Result<(), Status> {
        let positions = output.fit_row(&self.shared.pipeline, values, &mut self.message)?;
        let row = sampled_row(&mut self.rows, &self.shared, output.index(), &mut self.message)?;
        positions.store(&row.bytes, values);
        Ok(())
    }

    /// For callers that have no other way to get a sample.
    pub(crate) fn require_bound_row(&mut self, output: usize) -> Result<(), Status> {
        let row = find_row(&mut self.rows, &self.shared, output, &mut self.message)?;
        require!(
            row.sink.is_some(),
            self.message,
            Unbound,
            "output '{}' has no tensor bound to its row",
            row.port.name
        );
        Ok(())
    }

    /// Takes the latest frame to hand it on.
    fn take(&mut self) {
        // The time comes first: being preempted here must not make fresh outputs look old.
        self.read_time = self.shared.time.now();
        self.receiver.receive();
        self.judgement = self.receiver.with(|frame| frame.judge(&self.shared, self.read_time, self.told));
        if let Some(notice) = self.judgement.notice.filter(|&notice| notice > self.told) {
            self.told = notice;
            self.shared.tell(notice);
        }
    }

    fn explain(&mut self, reading: Reading, stored: Result<(), DeviceError>) -> Reading {
        if let Err(cause) = stored {
            return Reading { status: Err(cause.explain(&mut self.message)), ..reading };
        }
        let Err(status) = reading.status else { return reading };
        let age = Duration::from_nanos((self.read_time - reading.latch_time).max(0) as u64);
        let message = &mut self.message;
        match (status, reading.fault) {
            (Status::Stale, None) => {
                message.fail(status, format_args!("stale: the last good outputs were latched {age:?} ago"))
            }
            (_, Some(fault)) => {
                message.fail(status, format_args!("{} ({})", fault.describe(&self.shared.pipeline, ""), fault.remedy()))
            }
            (Status::NotReady, _) => {
                message.fail(status, format_args!("no new outputs until every input has arrived and a tick succeeds"))
            }
            _ => message.fail(status, format_args!("{status}: the outputs hold")),
        };
        reading
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("reading", &self.judgement.reading).finish_non_exhaustive()
    }
}

fn sampled_row<'a>(
    rows: &'a mut [Option<Row>],
    shared: &Shared,
    output: usize,
    message: &mut Message,
) -> Result<&'a Row, Status> {
    let row = find_row(rows, shared, output, message)?;
    require!(row.is_sampled, message, NotReady, "output '{}' has given no sample yet", row.port.name);
    Ok(row)
}

fn find_row<'a>(
    rows: &'a mut [Option<Row>],
    shared: &Shared,
    output: usize,
    message: &mut Message,
) -> Result<&'a mut Row, Status> {
    let name = &Side::Output.port(&shared.pipeline, output, message)?.name;
    rows[output].as_mut().ok_or_else(|| {
        message.fail(
            Status::InvalidArgument,
            format_args!("output '{name}' has no temporal axis with a period, so it cannot be sampled"),
        )
    })
}
