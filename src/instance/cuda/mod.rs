//! A tick on a GPU.
//!
//! The device screens, commits and keeps its own copy of the instance's progress, so that queued ticks obey the
//! guards with no help from the host. Each launch takes a request from pinned memory and leaves a report there, from
//! which the host later moves its own [`State`] on in the same way. Anything else that changes the state first waits
//! for the device ([`super::Instance::synchronize`]), and is sent with the next launch.
//!
//! A loop decides between computing and committing whether a tick is too late, and must act on a GPU that does not
//! answer. So there the device only computes, the host commits the outputs, and the next launch takes over the feedback.

mod device_state;
mod profile;
mod queue;
mod ring;
mod split;
mod ticks;
mod transfers;

use std::sync::Arc;
use std::time::Instant;

use bytemuck::Zeroable;

use self::device_state::DeviceState;
use self::profile::StepTimer;
use self::ring::{Job, Ring, RingSlot};
use self::split::Computation;
pub(super) use self::transfers::Staging;
use super::bindings::Held;
use super::fault::{Breach, Cause};
use super::guards::{Action, ActiveGuards};
use super::outputs::Outputs;
use super::state::State;
use crate::backend::StreamOrder;
use crate::backend::cuda::records::{Kind, Transfer};
use crate::backend::cuda::{Call, DriverError, Event, Gpu, Machine, PinnedMemory, Queue, Sequence};
use crate::error::{Message, Result, Status};
use crate::pipeline::Pipeline;
use crate::tensor::DType;

/// Snapshots cross the bus in pieces of this size.
const TRANSIT_BYTES: usize = 1 << 20;

/// Which side has an input's latest value.
#[derive(Clone, Copy, PartialEq)]
enum Latest {
    Both,
    Host,
    Device,
}

pub(super) struct Executor {
    tick: Sequence,
    /// Only takes over the feedback.
    feed: Sequence,
    timer: Option<StepTimer>,
    machine: Machine,
    device: DeviceState,
    ring: Ring,
    transit: PinnedMemory,
    /// Marks a producer's stream.
    marker: Event,
    pub held: Vec<Held>,
    inputs: Vec<(DType, Latest)>,
    /// Those of the next request: for each input, each output and the status word.
    transfers: Vec<Transfer>,
    /// Whether the host's state or guards may have changed since the device last had them.
    host_is_ahead: bool,
    /// The same after a commit on the host, which a computation need not know of.
    host_has_committed: bool,
    /// What the device has changed since the host last fetched it.
    outputs_are_stale: bool,
    history_is_stale: bool,
    accepted_are_stale: bool,
    /// For commits on the host.
    outputs: Outputs,
    computation: Option<Computation>,
    /// The guard on the feedback of the last such commit, until a launch takes that over.
    feedback_due: Option<Action>,
    pub is_in_loop: bool,
    /// The driver call that failed. There is no more work on the device after it.
    loss: Option<DriverError>,
    pub segments_changed: bool,
    pub failure: Message,
}

/// What the device is sent if the host is ahead.
#[derive(Clone, Copy)]
pub(super) struct Host<'a> {
    pub guards: &'a ActiveGuards,
    pub state: &'a State,
}

/// The work that an operation follows, and the work that follows it.
type Orderings = [StreamOrder; 2];
const UNORDERED: Orderings = [StreamOrder { stream: None, event: None }; 2];

/// Why an operation was not accepted.
enum Refusal {
    /// The device has failed, now or earlier.
    Lost,
    Producer(DriverError),
    /// The work is complete all the same.
    Consumer(DriverError),
}

impl Executor {
    pub fn new(pipeline: &Pipeline, machine: Machine, guards: &ActiveGuards, state: &State) -> Result<Self> {
        let program = machine.program.clone();
        let ring = Ring::new(pipeline, &program.gpu)?;
        let device = DeviceState::new(pipeline, &machine, &ring)?;
        let [before, after] = ticks::edges(&device, &machine);
        let feed = device.steps(&machine, &[Kind::Begin, Kind::Feed]);
        let lasting_bytes = machine.lasting().map(|range| range.len()).max().unwrap_or(0);
        let mut executor = Self {
            tick: Sequence::new(&machine, before.iter().chain(program.work.iter().flatten()).chain(&after))?,
            feed: Sequence::new(&machine, &feed)?,
            timer: None,
            transit: PinnedMemory::new(&program.gpu.context, lasting_bytes.min(TRANSIT_BYTES))?,
            marker: Event::new(&program.gpu.context, false)?,
            held: vec![Held::default(); pipeline.inputs().len()],
            inputs: pipeline.inputs().iter().map(|port| (port.dtype, Latest::Both)).collect(),
            transfers: vec![Transfer::zeroed(); pipeline.inputs().len() + pipeline.outputs().len() + 1],
            host_is_ahead: false,
            host_has_committed: false,
            outputs_are_stale: false,
            history_is_stale: false,
            accepted_are_stale: false,
            outputs: Outputs::new(pipeline, &device.inputs.ranges, &ring.output_places(&device.outputs)),
            computation: None,
            feedback_due: None,
            is_in_loop: false,
            loss: None,
            segments_changed: false,
            failure: Message::default(),
            machine,
            device,
            ring,
        };
        let stream = executor.machine.stream.clone();
        let queue = stream.enter()?;
        // SAFETY: it is the first.
        unsafe { executor.device.push(&queue, guards, state, true) }.and(queue.synchronize())?;
        Ok(executor)
    }

    pub fn gpu(&self) -> &Arc<Gpu> {
        &self.machine.program.gpu
    }

    pub fn write(&mut self, input: usize) -> &mut [u8] {
        (self.held[input], self.inputs[input].1) = (Held::Fresh, Latest::Host);
        self.device.input_mut(input)
    }

    pub fn input(&self, input: usize) -> &[u8] {
        self.device.input(input)
    }

    /// What refuses every tick once the device has failed.
    fn lost(&mut self) -> Option<Breach> {
        self.failure.fail(Status::DeviceFault, format_args!("{}", self.loss?));
        self.segments_changed = true;
        Some(Breach::new(Cause::DeviceFault, Action::Latch))
    }

    /// Uses the device, unless it has failed.
    fn with_queue<T>(&mut self, work: impl FnOnce(&mut Self, &Queue<'_>) -> Call<T>) -> Option<T> {
        if self.loss.is_some() {
            return None;
        }
        let stream = self.machine.stream.clone();
        let result = stream.enter().and_then(|queue| work(self, &queue));
        result.map_err(|cause| self.abandon(cause)).ok()
    }

    /// Gives up on the device. Its work is waited for, so that no tensor is in use.
    pub fn abandon(&mut self, cause: DriverError) {
        self.machine.stream.quiesce();
        self.loss.get_or_insert(cause);
    }

    /// Queues an operation between its producer and its consumer. The ring has room for it.
    fn enqueue(
        &mut self,
        host: Host<'_>,
        orderings: Orderings,
        work: impl FnOnce(&mut Self, &Queue<'_>, RingSlot) -> Call<Job>,
    ) -> Result<(), Refusal> {
        self.host_is_ahead |= std::mem::take(&mut self.host_has_committed);
        self.enqueue_computation(host, orderings, work)
    }

    /// The same for work that needs nothing of the outputs that the host has committed.
    fn enqueue_computation(
        &mut self,
        host: Host<'_>,
        [producer, consumer]: Orderings,
        work: impl FnOnce(&mut Self, &Queue<'_>, RingSlot) -> Call<Job>,
    ) -> Result<(), Refusal> {
        let classify = |cause: DriverError, refusal: fn(DriverError) -> Refusal| match cause.is_about_handle() {
            true => Ok(Err(refusal(cause))),
            false => Err(cause),
        };
        let queued = self.with_queue(|this, queue| {
            if let Err(cause) = queue.follow(producer, &this.marker) {
                return classify(cause, Refusal::Producer);
            }
            if std::mem::take(&mut this.host_is_ahead) {
                // SAFETY: the first operation since the host got ahead follows none that is unfinished.
                unsafe { this.device.push(queue, host.guards, host.state, !this.accepted_are_stale) }?;
            }
            let slot = this.ring.next_slot();
            let job = work(this, queue, slot)?;
            queue.record(this.ring.event(slot))?;
            this.ring.push(job);
            match queue.lead(consumer, this.ring.event(slot)) {
                Err(cause) => queue.synchronize().and_then(|()| classify(cause, Refusal::Consumer)),
                Ok(()) => Ok(Ok(())),
            }
        });
        queued.unwrap_or(Err(Refusal::Lost))
    }

    /// Whether the first `count` pending operations, at least one, are complete by the deadline. On a failed device all
    /// are.
    fn is_complete(&mut self, count: usize, deadline: Option<Instant>) -> bool {
        let last = self.ring.pending[count - 1].slot;
        self.with_queue(|this, queue| queue.reaches(this.ring.event(last), deadline)).unwrap_or(true)
    }

    /// Brings the host's outputs up to date. Nothing is in flight.
    fn fetch_outputs(&mut self, state: &mut State) {
        if std::mem::take(&mut self.outputs_are_stale) {
            self.with_queue(|this, queue| this.device.fetch_outputs(queue, state));
        }
    }

    /// Brings the host's copy of an input up to date. Nothing is in flight.
    fn fetch_input(&mut self, input: usize) {
        if self.inputs[input].1 == Latest::Device {
            self.with_queue(|this, queue| this.device.fetch_input(queue, input));
            self.inputs[input].1 = Latest::Both;
        }
    }

    /// Brings all that a commit on the host needs up to date. Nothing is in flight.
    fn fetch_history(&mut self, state: &mut State) {
        self.fetch_outputs(state);
        if std::mem::take(&mut self.history_is_stale) {
            self.with_queue(|this, queue| this.device.fetch_history(queue, state));
        }
    }

    /// Makes the host's state the whole truth, which it may then change. Nothing is in flight.
    fn hand_back(&mut self, state: &mut State) {
        self.fetch_history(state);
        if std::mem::take(&mut self.accepted_are_stale) {
            self.with_queue(|this, queue| this.device.fetch_accepted(queue, state));
        }
        for input in 0..self.inputs.len() {
            if self.held[input].is_written() {
                self.fetch_input(input);
            }
        }
        self.host_is_ahead = true;
    }

    pub fn reset(&mut self) {
        self.with_queue(|this, _| this.machine.reset());
        (self.segments_changed, self.feedback_due) = (false, None);
    }

    pub fn saved_bytes(&self) -> usize {
        self.machine.lasting().map(|range| range.len()).sum()
    }

    /// Calls `visit` with the place in the arena and the size of each piece of the memory that lasts from tick to tick.
    fn for_each_piece(&mut self, mut visit: impl FnMut(&mut Self, usize, usize)) {
        for nth in 0.. {
            let Some(range) = self.machine.lasting().nth(nth) else { return };
            for start in range.clone().step_by(TRANSIT_BYTES) {
                visit(self, start, TRANSIT_BYTES.min(range.end - start));
            }
        }
    }

    pub fn save(&mut self, put: &mut impl FnMut(&[u8])) {
        self.take_over_feedback();
        self.for_each_piece(|this, start, bytes| {
            let address = this.machine.arena.at(start);
            this.with_queue(|this, queue| {
                // SAFETY: the executor owns both ends, and the copy is waited for, after a failure too.
                unsafe { queue.download(this.transit.part_mut(0..bytes), address) }.and_then(|()| queue.synchronize())
            });
            this.machine.export_ids(start, this.transit.part_mut(0..bytes));
            put(this.transit.part(0..bytes));
        });
    }

    pub fn restore(&mut self, fill: &mut impl FnMut(&mut [u8])) {
        self.for_each_piece(|this, start, bytes| {
            fill(this.transit.part_mut(0..bytes));
            this.machine.import_ids(start, this.transit.part_mut(0..bytes));
            let address = this.machine.arena.at(start);
            this.with_queue(|this, queue| {
                // SAFETY: as in `save`.
                unsafe { queue.upload(address, this.transit.part(0..bytes)) }.and_then(|()| queue.synchronize())
            });
        });
        (self.segments_changed, self.feedback_due, self.failure) = (false, None, Message::default());
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        self.machine.stream.quiesce();
    }
}
