//! Takes a loop's outputs on another thread, whole or as samples of a chunk.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::Shared;
use super::frame::{Frame, Reading};
use super::mailbox::{Receiver, Sender, mailbox};
use crate::backend::{DeviceError, Output};
use crate::bundle::Port;
use crate::error::{Message, Result, Status, require};
use crate::instance::{Mapping, Packing, Rows, Side, nanoseconds};
use crate::telemetry::touched;
use crate::tensor::{Element, Sink, Tensor};

/// How to sample an output with a temporal axis. Row `k` applies at its latch time + `offset` + `k` row periods.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sampling {
    offset_ns: i64,
    interpolates: bool,
    cross_fade_ns: i64,
}

impl Sampling {
    /// No offset. Each row holds until the next, and a new chunk takes over at once.
    pub fn new() -> Self {
        Self::default()
    }

    /// Shifts every row's time, in nanoseconds. It may be negative.
    pub fn offset(self, offset_ns: i64) -> Self {
        Self { offset_ns, ..self }
    }

    /// Moves linearly from row to row.
    pub fn interpolate(self, interpolates: bool) -> Self {
        Self { interpolates, ..self }
    }

    /// Moves linearly from the last chunk to a new one, over this time. Keep it within the loop's period.
    pub fn cross_fade(self, duration: Duration) -> Self {
        Self { cross_fade_ns: nanoseconds(duration), ..self }
    }
}

/// One row of an output that holds a chunk.
struct Row {
    rows: Rows,
    period_ns: f64,
    /// The output without its temporal axis.
    port: Port,
    /// The last sample, if there has been one.
    bytes: Box<[u8]>,
    is_sampled: bool,
    sink: Option<Output>,
}

/// One thread's view of a loop's outputs. Reading never waits, and never disturbs the loop or another reader.
pub struct Reader {
    shared: Arc<Shared>,
    receiver: Receiver<Frame>,
    packing: Packing,
    sinks: Vec<Option<Output>>,
    rows: Vec<Option<Row>>,
    /// When the frame was last judged.
    read_time: i64,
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
    pub(super) fn new(shared: &Arc<Shared>, lease: Arc<()>) -> (Self, Outbox) {
        let (sender, receiver) = mailbox(|| Frame::new(&shared.pipeline));
        let outputs = shared.pipeline.outputs();
        let outbox = Outbox { sender, lease: Arc::downgrade(&lease) };
        let reader = Self {
            shared: Arc::clone(shared),
            receiver,
            packing: Packing::of(outputs),
            sinks: outputs.iter().map(|_| None).collect(),
            rows: outputs.iter().map(Row::of).collect(),
            read_time: 0,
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
        self.receive();
        let mut stored = Ok(());
        let reading = self.receiver.with(|frame| {
            let (reading, outputs) = frame.judge(self.read_time);
            for (sink, range) in self.sinks.iter().zip(&self.packing.ranges) {
                if let (Some(sink), Some(outputs)) = (sink, outputs) {
                    stored = stored.and(sink.store(&outputs[range.clone()]));
                }
            }
            reading
        });
        self.explain(reading, stored)
    }

    /// Copies out one output of the last [`Reader::read`], packed and in the port's order. Real-time.
    pub fn get<T: Element>(&mut self, output: usize, values: &mut [T]) -> Result<(), Status> {
        let Self { shared, packing, message, read_time, .. } = self;
        self.receiver.with(|frame| {
            let (reading, bytes) = frame.judge(*read_time);
            super::Outputs { pipeline: &shared.pipeline, packing, bytes, reading, message }.read(output, values)
        })
    }

    /// Takes the latest outputs as [`Reader::read`] does, and works out the row of one that applies at `time`, or
    /// now. It goes to the tensor of [`Reader::bind_row`], and no other tensor is written. Real-time.
    pub fn sample(&mut self, output: usize, time: Option<i64>, sampling: &Sampling) -> Result<Reading, Status> {
        self.receive();
        let time = time.unwrap_or_else(|| self.shared.time.now());
        let row = find_row(&mut self.rows, &self.shared, output, &mut self.message)?;
        let mut stored = Ok(());
        let reading = self.receiver.with(|frame| {
            let (reading, outputs) = frame.judge(self.read_time);
            let Some(outputs) = outputs else { return reading };
            let range = self.packing.range(output);
            let since = |start: i64| time.saturating_sub(start) as f64;
            let since_first_row = |latch_time: i64| since(latch_time.saturating_add(sampling.offset_ns));
            let chunk = (&outputs[range.clone()], since_first_row(reading.latch_time));
            // A new chunk takes over once it is both released and due. Safe values take over at once.
            let taken_over = chunk.1.min(since(reading.release_time));
            let is_fading = taken_over < sampling.cross_fade_ns as f64
                && !matches!(reading.status, Err(Status::Faulted | Status::Stale));
            let fade = frame.label.previous_latch_time.filter(|_| is_fading).map(|latch_time| {
                let weight = taken_over.max(0.0) / sampling.cross_fade_ns.max(1) as f64;
                ((&frame.previous[range.clone()], since_first_row(latch_time)), weight)
            });
            let is_past_end = row.sample(chunk, fade, sampling.interpolates);
            stored = row.sink.iter().try_for_each(|sink| sink.store(&row.bytes));
            Reading { is_past_end, ..reading }
        });
        Ok(self.explain(reading, stored))
    }

    /// Copies out the row of an output's last [`Reader::sample`]. Real-time.
    pub fn get_row<T: Element>(&mut self, output: usize, values: &mut [T]) -> Result<(), Status> {
        let row = find_row(&mut self.rows, &self.shared, output, &mut self.message)?;
        require!(row.is_sampled, self.message, NotReady, "output '{}' has given no sample yet", row.port.name);
        Sink::of_slice(values, Side::Output.target(&row.port), &mut self.message)?.store(&row.bytes);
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

    fn receive(&mut self) {
        // The time comes first: being preempted here must not make fresh outputs look old.
        self.read_time = self.shared.time.now();
        self.receiver.receive();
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
                message.fail(status, format_args!("no outputs until every input has arrived and a tick has succeeded"))
            }
            _ => message.fail(status, format_args!("{status}: the outputs hold")),
        };
        reading
    }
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

/// A chunk's bytes, and the nanoseconds since its first row applied.
type Chunk<'a> = (&'a [u8], f64);

impl Row {
    fn of(output: &Port) -> Option<Self> {
        let rows = Rows::of(output).filter(|rows| rows.count > 0)?;
        let period_ns = rows.period.map(|seconds| (seconds * 1e9).round()).filter(|&period| period > 0.0)?;
        let mut port = output.clone();
        port.shape.remove(rows.axis);
        port.axes.remove(rows.axis);
        Some(Self { rows, period_ns, bytes: touched(port.byte_count()), port, is_sampled: false, sink: None })
    }

    /// `fade` is the chunk before, and the new one's weight. Returns whether the time is past the last row.
    fn sample(&mut self, chunk: Chunk<'_>, fade: Option<(Chunk<'_>, f64)>, interpolates: bool) -> bool {
        let (Rows { count, stride, .. }, dtype, last) = (self.rows, self.port.dtype, (self.rows.count - 1) as f64);
        let mix = |from: f64, to: f64, weight: f64| if weight > 0.0 { from + weight * (to - from) } else { from };
        let value = |(bytes, elapsed): Chunk<'_>, element: usize| {
            let position = (elapsed / self.period_ns).clamp(0.0, last);
            let at = |row: usize| {
                dtype.get(bytes, (element / stride * count + row.min(count - 1)) * stride + element % stride)
            };
            mix(at(position as usize), at(position as usize + 1), if interpolates { position.fract() } else { 0.0 })
        };
        for element in 0..self.port.element_count() {
            let new = value(chunk, element);
            dtype.put(
                &mut self.bytes,
                element,
                fade.map_or(new, |(old, weight)| mix(value(old, element), new, weight)),
            );
        }
        self.is_sampled = true;
        chunk.1 / self.period_ns > last
    }
}
