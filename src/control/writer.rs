//! Hands a set of inputs to a loop from another thread.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::Shared;
use super::ages::InputAges;
use super::mailbox::{Receiver, Sender, mailbox};
use crate::backend::{Input, any_accelerator};
use crate::bundle::Port;
use crate::error::{Message, Result, Status};
use crate::instance::{CudaSync, Instance, MappedPort, Mapping, Packing, Side};
use crate::telemetry::{Counter, touched};
use crate::tensor::{Element, Source, Tensor};

struct Commit {
    bytes: Box<[u8]>,
    time: i64,
    sequence: u64,
    /// The latest stamp that lay in the future, if any has.
    future_stamp: Option<i64>,
}

/// A stamp that lay in the future, and the time that it counted as.
#[derive(Clone, Copy)]
struct FutureStamp {
    stamp: i64,
    time: i64,
}

/// What both ends know. Inputs belong to a writer for as long as it keeps its lease.
struct Layout {
    inputs: Vec<usize>,
    packing: Packing,
    latched: Counter,
}

/// Where an input's next values come from.
enum Origin {
    Nowhere,
    Written,
    Bound(Box<Input>),
}

/// The only writer of some of a loop's inputs. Each commit replaces all of them at once, and never waits.
///
/// ```
/// # use std::time::Duration;
/// # use spinal::*;
/// # let pipeline = Pipeline::load("tests/data/tiny")?;
/// # let mut robot = Instance::new(&pipeline)?;
/// # let control = Loop::new(robot, &LoopOptions::new().period(Duration::from_millis(10)).clock(Clock::Manual))?;
/// let mut writer = control.writer(&[0])?;
/// writer.write(0, &[0.1f32, 0.2, 0.3, 0.4])?;
/// let sequence = writer.commit(Some(control.now()))?;
///
/// control.advance(Duration::from_millis(10))?;
/// assert_eq!(writer.latched(), sequence);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Writer {
    shared: Arc<Shared>,
    layout: Arc<Layout>,
    sender: Sender<Commit>,
    origins: Vec<Origin>,
    written: Box<[u8]>,
    sequence: u64,
    /// The last such stamp, and the greatest. To remember all below that would let one wild stamp outdate the rest.
    future: Option<[FutureStamp; 2]>,
    _lease: Arc<()>,
    pub(crate) message: Message,
}

/// The loop's end.
pub(super) struct Inbox {
    layout: Arc<Layout>,
    receiver: Receiver<Commit>,
    has_warned: bool,
}

impl Writer {
    pub(super) fn new(shared: &Arc<Shared>, inputs: &[usize], lease: Arc<()>) -> (Self, Inbox) {
        let packing = Packing::of(inputs.iter().map(|&input| &shared.pipeline.inputs()[input]));
        let (sender, receiver) =
            mailbox(|| Commit { bytes: touched(packing.bytes), time: 0, sequence: 0, future_stamp: None });
        let written = touched(packing.bytes);
        let layout = Arc::new(Layout { inputs: inputs.to_vec(), packing, latched: Counter::default() });
        let writer = Self {
            shared: Arc::clone(shared),
            layout: Arc::clone(&layout),
            sender,
            origins: inputs.iter().map(|_| Origin::Nowhere).collect(),
            written,
            sequence: 0,
            future: None,
            _lease: lease,
            message: Message::default(),
        };
        (writer, Inbox { layout, receiver, has_warned: false })
    }

    /// Explains the last real-time call that failed.
    pub fn message(&self) -> &str {
        self.message.as_str()
    }

    /// Has every commit read an input from a tensor.
    ///
    /// # Safety
    /// The tensor's data stays valid until it is replaced or the writer is dropped, and is not written during a commit.
    pub unsafe fn bind(&mut self, input: usize, tensor: &Tensor<'_>, mapping: &Mapping) -> Result<()> {
        let (place, port) = Message::capture(|message| self.layout.find(&self.shared, input, message))?;
        // SAFETY: passed on from the caller.
        self.origins[place] = Origin::Bound(unsafe { mapping.source(&self.shared.pipeline, port, tensor) }?.into());
        Ok(())
    }

    /// [`Writer::bind`], for the input that is called `node/port`, or `port` if only one node has it.
    ///
    /// # Safety
    /// As for [`Writer::bind`].
    pub unsafe fn bind_named(&mut self, name: &str, tensor: &Tensor<'_>, mapping: &Mapping) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.bind(self.shared.pipeline.find_input(name)?, tensor, mapping) }
    }

    /// Sets the values that commits take for an input that is not bound, packed and in the port's order. Real-time.
    pub fn write<T: Element>(&mut self, input: usize, values: &[T]) -> Result<(), Status> {
        let port = Side::Input.port(&self.shared.pipeline, input, &mut self.message)?;
        let source = Source::of_slice(values, Side::Input.target(port), &mut self.message)?;
        self.bytes_to_write(input).map(|bytes| source.load(bytes))
    }

    /// [`Writer::write`] from values in the caller's own order and type. Real-time.
    pub fn write_mapped<T: Element>(&mut self, input: &MappedPort, values: &[T]) -> Result<(), Status> {
        let positions = input.fit((&self.shared.pipeline, Side::Input), values, &mut self.message)?;
        self.bytes_to_write(input.index()).map(|bytes| positions.load(values, bytes))
    }

    /// The bytes of an input that is not bound. It counts as written from now on.
    fn bytes_to_write(&mut self, input: usize) -> Result<&mut [u8], Status> {
        let (place, port) = self.layout.find(&self.shared, input, &mut self.message)?;
        if let Origin::Bound(_) = self.origins[place] {
            return Err(self.message.fail(Status::InvalidArgument, format_args!("input '{}' is bound", port.name)));
        }
        self.origins[place] = Origin::Written;
        Ok(&mut self.written[self.layout.packing.range(place)])
    }

    /// [`Writer::write`] from the bytes of an input that is its own.
    pub(super) fn write_bytes(&mut self, input: usize, bytes: &[u8]) {
        if let Some(place) = self.layout.inputs.iter().position(|&own| own == input) {
            self.written[self.layout.packing.range(place)].copy_from_slice(bytes);
            self.origins[place] = Origin::Written;
        }
    }

    /// Hands all of its inputs to the loop as one set, and returns the set's sequence number, from 1. Real-time.
    ///
    /// `time` is when they were measured, on the loop's clock. `None` means now. So does a time in the future, but
    /// only the first time: a stamp that stands still lets the inputs age.
    pub fn commit(&mut self, time: Option<i64>) -> Result<u64, Status> {
        if let Some(place) = self.origins.iter().position(|origin| matches!(origin, Origin::Nowhere)) {
            let name = &self.shared.pipeline.inputs()[self.layout.inputs[place]].name;
            return Err(self
                .message
                .fail(Status::Unbound, format_args!("input '{name}' has no value; bind a tensor to it")));
        }
        // A copy from a GPU can fail, so it is made before the mailbox is touched.
        for (origin, range) in self.origins.iter().zip(&self.layout.packing.ranges) {
            if let Origin::Bound(source) = origin {
                let loaded = source.load(&mut self.written[range.clone()]);
                loaded.map_err(|cause| cause.explain(&mut self.message))?;
            }
        }
        self.sequence += 1;
        let time = self.time_of(time);
        self.sender.send(|commit| {
            commit.bytes.copy_from_slice(&self.written);
            (commit.time, commit.sequence) = (time, self.sequence);
            commit.future_stamp = self.future.map(|[last, _]| last.stamp);
        });
        if self.sequence == 1 {
            self.layout.inputs.iter().for_each(|&input| self.shared.has_value[input].store(true, Ordering::Relaxed));
        }
        Ok(self.sequence)
    }

    /// The time that a stamp counts as.
    fn time_of(&mut self, stamp: Option<i64>) -> i64 {
        let now = self.shared.time.now();
        let Some(stamp) = stamp.filter(|&stamp| stamp != i64::MAX) else { return now };
        if let Some(seen) = self.future.iter().flatten().find(|seen| seen.stamp == stamp) {
            return seen.time;
        }
        if stamp > now {
            let last = FutureStamp { stamp, time: now };
            let greatest = self.future.map(|[_, greatest]| greatest).filter(|greatest| greatest.stamp > stamp);
            self.future = Some([last, greatest.unwrap_or(last)]);
        }
        stamp.min(now)
    }

    /// [`Writer::commit`], once the work that fills its CUDA tensors is complete. It blocks until then.
    pub fn commit_after(&mut self, producer: CudaSync, time: Option<i64>) -> Result<u64, Status> {
        if producer != CudaSync::NONE {
            let bound = self
                .origins
                .iter()
                .find_map(|origin| if let Origin::Bound(source) = origin { source.accelerator() } else { None });
            let gpu = bound.map_or_else(any_accelerator, Ok);
            let gpu = gpu.map_err(|error| self.message.fail(error.status(), format_args!("{error}")))?;
            gpu.wait_for(producer.0, &mut self.message)?;
        }
        self.commit(time)
    }

    /// The sequence number of the last set that the loop has taken, or 0. Real-time.
    pub fn latched(&self) -> u64 {
        self.layout.latched.get()
    }
}

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer")
            .field("inputs", &self.layout.inputs)
            .field("sequence", &self.sequence)
            .finish_non_exhaustive()
    }
}

impl Layout {
    fn find<'a>(&self, shared: &'a Shared, input: usize, message: &mut Message) -> Result<(usize, &'a Port), Status> {
        let port = Side::Input.port(&shared.pipeline, input, message)?;
        match self.inputs.iter().position(|&own| own == input) {
            Some(place) => Ok((place, port)),
            None => {
                Err(message.fail(Status::InvalidArgument, format_args!("input '{}' is not this writer's", port.name)))
            }
        }
    }
}

impl Inbox {
    pub fn inputs(&self) -> &[usize] {
        &self.layout.inputs
    }

    /// Writes the latest set to the instance, if it is new.
    pub fn empty_into(&mut self, instance: &mut Instance, ages: &mut InputAges) {
        if self.receiver.receive() {
            self.receiver.with(|commit| {
                for (&input, range) in self.layout.inputs.iter().zip(&self.layout.packing.ranges) {
                    instance.write_bytes(input, &commit.bytes[range.clone()]);
                    ages.note(input, commit.time);
                }
                self.layout.latched.set(commit.sequence);
                if let Some(stamp) = commit.future_stamp.filter(|_| !self.has_warned) {
                    self.has_warned = true;
                    let pipeline = instance.pipeline().clone();
                    instance.warn(format_args!(
                        "input '{}' has the time stamp {stamp} ns, which is in the future and counts as now only once; \
                         stamp it with the loop's clock",
                        pipeline.inputs()[self.layout.inputs[0]].name
                    ));
                }
            });
        }
    }
}
