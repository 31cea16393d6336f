//! The caller's own signals in a recording. Each has a queue of its own, so any thread may write it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use rtrb::{Consumer, Producer};

use super::{Shared, lock, ring};
use crate::error::{Message, Result, Status, bail, ensure, require};
use crate::telemetry::record;
use crate::telemetry::signal::Signal;
use crate::tensor::DType;

const MOST_CHANNELS: usize = 1024;
/// A queue holds this many samples, or as many as fit in its most bytes.
const QUEUE_SAMPLES: usize = 1 << 15;
const MOST_QUEUE_BYTES: usize = 8 << 20;

/// What precedes a sample's values.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Prefix {
    /// That of the record which the sample comes before.
    sequence: u64,
    /// `NO_TIME` takes that record's.
    time_ns: i64,
}

const NO_TIME: i64 = i64::MAX;

/// Values of the caller's own in a recording, such as torques or a battery's voltage.
///
/// ```
/// # use spinal::{Instance, Pipeline, RecordOptions, Recording};
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("run.mcap");
/// let mut robot = Instance::new(&Pipeline::load("tests/data/tiny")?)?;
/// robot.record(&path, &RecordOptions::new())?;
/// let mut battery = robot.channel("battery", &["volts", "amperes"])?;
/// battery.write(&[47.9, 3.2], None)?;
/// robot.stop_recording()?;
/// assert_eq!(Recording::open(&path)?.channels()[0].name, "battery");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Channel {
    queue: Producer<u8>,
    count: usize,
    shared: Arc<Shared>,
    pub(crate) message: Message,
}

/// Those that the callers have made.
#[derive(Default)]
pub(super) struct Channels {
    topics: Vec<String>,
    /// The writer's thread takes these over.
    pub new: Vec<Source>,
}

/// The writer's end of a channel.
pub(super) struct Source {
    signal: Arc<Signal>,
    queue: Consumer<u8>,
}

pub(super) struct Sample {
    pub signal: Arc<Signal>,
    pub sequence: u64,
    pub time_ns: i64,
    pub values: Vec<u8>,
}

impl Channel {
    pub(super) fn new(shared: &Arc<Shared>, name: &str, names: Vec<String>) -> Result<Self> {
        let (topic, count) = (format!("/channels/{name}"), names.len());
        let signal = Signal::new(topic, DType::F64, count, names);
        ensure!(!name.is_empty(), InvalidArgument, "a channel needs a name");
        ensure!(count > 0 && signal.is_plotted(), InvalidArgument, "a channel has 1 to 4096 elements, not {count}");
        if let Some(name) = (1..count).find_map(|at| signal.names[..at].iter().find(|&it| *it == signal.names[at])) {
            bail!(InvalidArgument, "'{name}' is repeated; each element needs a name of its own");
        }
        let mut channels = lock(&shared.channels);
        ensure!(!channels.topics.contains(&signal.topic), Busy, "the recording has a channel '{name}' already");
        ensure!(
            channels.topics.len() < MOST_CHANNELS,
            LimitExceeded,
            "a recording has {MOST_CHANNELS} channels at most"
        );
        let (queue, samples) =
            ring((QUEUE_SAMPLES * (size_of::<Prefix>() + signal.byte_count())).min(MOST_QUEUE_BYTES));
        channels.topics.push(signal.topic.clone());
        channels.new.push(Source { signal: Arc::new(signal), queue: samples });
        Ok(Self { queue, count, shared: Arc::clone(shared), message: Message::default() })
    }

    /// Records one value for each element. They go with the next tick, and have its time unless one is given on the
    /// ticks' clock. Real-time.
    ///
    /// [`Status::Busy`] means that the queue was full, and [`Status::Expired`] that the recording has ended.
    pub fn write(&mut self, values: &[f64], time_ns: Option<i64>) -> Result<(), Status> {
        let (count, given) = (self.count, values.len());
        require!(given == count, self.message, TensorMismatch, "the channel has {count} elements, not {given}");
        let is_open = !self.shared.is_closed.load(Ordering::Relaxed);
        require!(is_open, self.message, Expired, "the recording has ended; make a channel for the next");
        let prefix = Prefix { sequence: self.shared.sequence.get(), time_ns: time_ns.unwrap_or(NO_TIME) };
        let parts = [bytemuck::bytes_of(&prefix), bytemuck::cast_slice(values)];
        let needed = parts[0].len() + parts[1].len();
        while self.queue.slots() < needed {
            let waits = self.shared.is_blocking && self.shared.is_in_own_process() && !self.queue.is_abandoned();
            require!(waits, self.message, Busy, "the channel's queue is full, so these values were dropped");
            std::thread::sleep(super::WAIT);
        }
        parts.iter().for_each(|part| self.queue.push_entire_slice(part).expect("the room was checked"));
        Ok(())
    }

    /// Explains the last write that failed.
    pub fn message(&self) -> &str {
        self.message.as_str()
    }
}

impl fmt::Debug for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Channel").field("elements", &self.count).finish_non_exhaustive()
    }
}

impl Source {
    pub fn is_half_full(&self) -> bool {
        2 * self.queue.slots() > self.queue.buffer().capacity()
    }

    /// Takes the next sample, if it comes before the record that has this sequence number and time.
    pub fn pop(&mut self, sequence: u64, time_ns: i64) -> Option<Sample> {
        let whole = self.queue.read_chunk(size_of::<Prefix>() + self.signal.byte_count()).ok()?;
        let bytes = <[_; 2]>::from(whole.as_slices()).concat();
        let (prefix, values) = record::split::<Prefix>(&bytes).filter(|it| it.0.sequence <= sequence)?;
        whole.commit_all();
        let time_ns = if prefix.time_ns == NO_TIME { time_ns } else { prefix.time_ns };
        Some(Sample { signal: Arc::clone(&self.signal), sequence, time_ns, values: values.into() })
    }
}
