//! A tick on a GPU.
//!
//! The device screens, commits and keeps its own copy of the instance's progress, so that queued ticks obey the
//! guards with no help from the host. Each launch takes a request from pinned memory and leaves a report there, from
//! which the host later moves its own [`State`] on in the same way. Anything else that changes the state first waits
//! for the device ([`super::Instance::synchronize`]), and is sent with the next launch.

mod device_state;
mod profile;
mod queue;
mod ring;
mod ticks;
mod transfers;

use std::sync::Arc;
use std::time::Instant;

use bytemuck::Zeroable;

use self::device_state::DeviceState;
use self::profile::StepTimer;
use self::ring::{Job, Ring, RingSlot};
pub(super) use self::transfers::Staging;
use super::bindings::Held;
use super::fault::{Breach, Cause};
use super::guards::{Action, ActiveGuards};
use super::state::State;
use crate::backend::StreamOrder;
use crate::backend::cuda::records::{Kind, Request, Transfer};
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
    /// A whole tick; and its second half alone, for a loop, which decides between the halves whether it is too late.
    tick: Sequence,
    second_half: Sequence,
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
    outputs_are_stale: bool,
    history_is_stale: bool,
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
        let second_half = device.steps(&machine, &[Kind::Begin, Kind::Stage, Kind::Commit, Kind::Finish]);
        let lasting_bytes = machine.lasting().map(|range| range.len()).max().unwrap_or(0);
        let mut executor = Self {
            tick: Sequence::capture(&machine, before.iter().chain(program.work.iter().flatten()).chain(&after))?,
            second_half: Sequence::capture(&machine, &second_half)?,
            timer: None,
            transit: PinnedMemory::new(&program.gpu.context, lasting_bytes.min(TRANSIT_BYTES))?,
            marker: Event::new(&program.gpu.context, false)?,
            held: vec![Held::default(); pipeline.inputs().len()],
            inputs: pipeline.inputs().iter().map(|port| (port.dtype, Latest::Both)).collect(),
            transfers: vec![Transfer::zeroed(); pipeline.inputs().len() + pipeline.outputs().len() + 1],
            host_is_ahead: true,
            outputs_are_stale: false,
            history_is_stale: false,
            loss: None,
            segments_changed: false,
            failure: Message::default(),
            machine,
            device,
            ring,
        };
        // A graph's first launch uploads it. The instance's warm-up does that for the other.
        executor.run_part(Host { guards, state }, Request::zeroed(), Self::launch_second_half);
        executor.loss.map_or(Ok(executor), |loss| Err(loss.into()))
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
                // SAFETY: the host only gets ahead in `hand_back`, which waits for all earlier work.
                unsafe { this.device.push(queue, host.guards, host.state) }?;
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

    /// Makes the host's state the whole truth, which it may then change. Nothing is in flight.
    fn hand_back(&mut self, state: &mut State) {
        self.fetch_outputs(state);
        if std::mem::take(&mut self.history_is_stale) {
            self.with_queue(|this, queue| this.device.fetch_history(queue, state));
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
        self.segments_changed = false;
    }

    pub fn saved_bytes(&self) -> usize {
        self.machine.lasting().map(|range| range.len()).sum()
    }

    /// Calls `visit` with the address and size of each piece of the memory that lasts from tick to tick.
    fn for_each_piece(&mut self, mut visit: impl FnMut(&mut Self, u64, usize)) {
        for nth in 0.. {
            let Some(range) = self.machine.lasting().nth(nth) else { return };
            for start in range.clone().step_by(TRANSIT_BYTES) {
                visit(self, self.machine.arena.at(start), TRANSIT_BYTES.min(range.end - start));
            }
        }
    }

    pub fn save(&mut self, put: &mut impl FnMut(&[u8])) {
        self.for_each_piece(|this, address, bytes| {
            this.with_queue(|this, queue| {
                // SAFETY: the executor owns both ends, and the copy is waited for, after a failure too.
                unsafe { queue.download(this.transit.part_mut(0..bytes), address) }.and_then(|()| queue.synchronize())
            });
            put(this.transit.part(0..bytes));
        });
    }

    pub fn restore(&mut self, fill: &mut impl FnMut(&mut [u8])) {
        self.for_each_piece(|this, address, bytes| {
            fill(this.transit.part_mut(0..bytes));
            this.with_queue(|this, queue| {
                // SAFETY: as in `save`.
                unsafe { queue.upload(address, this.transit.part(0..bytes)) }.and_then(|()| queue.synchronize())
            });
        });
        (self.segments_changed, self.failure) = (false, Message::default());
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        self.machine.stream.quiesce();
    }
}
