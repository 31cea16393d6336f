//! The operations that are in flight on a GPU, and the pinned memory through which each talks to the host.

use std::collections::VecDeque;
use std::ops::Range;

use crate::backend::cuda::records::{Report, Request, Transfer};
use crate::backend::cuda::{Call, Event, Gpu, PinnedMemory};
use crate::instance::fault::Breach;
use crate::instance::operations::{KEPT, Operation};
use crate::instance::pace::Pace;
use crate::instance::ports::Packing;
use crate::pipeline::Pipeline;
use crate::tensor::Sink;
use crate::tensor::dlpack::Managed;

/// Pinned memory is scarce, so large ports get a shorter ring.
const STAGING_BYTES: usize = 16 << 20;
const LEAST_DEPTH: usize = 4;

/// What the host has left to do when an operation is complete.
#[allow(clippy::large_enum_variant, reason = "a read must not allocate")]
pub(super) enum Job {
    /// `imposed` is a breach that the host found.
    Tick { set: usize, pace: Pace, imposed: Option<Breach>, reports_outputs: bool },
    /// The tensor that was given, if one was.
    Write(Option<Managed>),
    /// The sink, if it is in host memory.
    Read { output: usize, sink: Option<Sink<'static>> },
    /// A computation that the device does not commit.
    Part,
}

pub(super) struct PendingOperation {
    pub job: Job,
    /// The id that the caller has, if any.
    pub operation: Option<Operation>,
    pub slot: RingSlot,
}

/// One operation's share of the ring: an event, a report, and room for every port.
#[derive(Clone, Copy)]
pub(super) struct RingSlot(usize);

pub(super) struct Ring {
    pub pending: VecDeque<PendingOperation>,
    /// The requests, and then the slots.
    memory: PinnedMemory,
    events: Vec<Event>,
    pub request_bytes: usize,
    input_bytes: usize,
    slot_bytes: usize,
    /// The device counts requests in the same way. Writes and reads make none.
    next_request: usize,
    next_slot: usize,
}

impl Ring {
    pub fn new(pipeline: &Pipeline, gpu: &Gpu) -> Call<Self> {
        let (inputs, outputs) = (pipeline.inputs(), pipeline.outputs());
        let request_bytes = size_of::<Request>() + (inputs.len() + outputs.len() + 1) * size_of::<Transfer>();
        let [input_bytes, output_bytes] = [inputs, outputs].map(|ports| Packing::of(ports).bytes.next_multiple_of(8));
        let slot_bytes = size_of::<Report>() + input_bytes + output_bytes;
        let depth = (STAGING_BYTES / slot_bytes).clamp(LEAST_DEPTH, KEPT);
        Ok(Self {
            pending: VecDeque::with_capacity(depth),
            memory: PinnedMemory::new(&gpu.context, depth * (request_bytes + slot_bytes))?,
            events: (0..depth).map(|_| Event::new(&gpu.context, false)).collect::<Call<_>>()?,
            request_bytes,
            input_bytes,
            slot_bytes,
            next_request: 0,
            next_slot: 0,
        })
    }

    pub fn depth(&self) -> usize {
        self.events.len()
    }

    pub fn is_full(&self) -> bool {
        self.pending.len() == self.depth()
    }

    pub fn requests(&self) -> u64 {
        self.memory.at(0)
    }

    /// The slot of the next operation.
    pub fn next_slot(&self) -> RingSlot {
        assert!(!self.is_full());
        RingSlot(self.next_slot)
    }

    pub fn push(&mut self, job: Job) {
        self.pending.push_back(PendingOperation { job, operation: None, slot: self.next_slot() });
        self.next_slot = (self.next_slot + 1) % self.depth();
    }

    /// Writes the request that the next launch will take, with as many transfers as there are.
    pub fn request(&mut self, request: &Request, transfers: &[Transfer]) {
        let start = self.next_request * self.request_bytes;
        self.memory.put(start, request);
        self.memory
            .part_mut(start + size_of::<Request>()..start + self.request_bytes)
            .copy_from_slice(bytemuck::cast_slice(transfers));
        self.next_request = (self.next_request + 1) % self.depth();
    }

    pub fn event(&self, slot: RingSlot) -> &Event {
        &self.events[slot.0]
    }

    fn start(&self, slot: RingSlot) -> usize {
        self.depth() * self.request_bytes + slot.0 * self.slot_bytes
    }

    fn port(&self, slot: RingSlot, skip: usize, packed: Range<usize>) -> Range<usize> {
        let start = self.start(slot) + size_of::<Report>() + skip;
        start + packed.start..start + packed.end
    }

    pub fn report(&self, slot: RingSlot) -> Report {
        self.memory.get(self.start(slot))
    }

    pub fn report_address(&self, slot: RingSlot) -> u64 {
        self.memory.at(self.start(slot))
    }

    /// Copies an input to its place among the packed ones, and returns its address.
    pub fn stage(&mut self, slot: RingSlot, packed: Range<usize>, bytes: &[u8]) -> u64 {
        let place = self.port(slot, 0, packed);
        self.memory.part_mut(place.clone()).copy_from_slice(bytes);
        self.memory.at(place.start)
    }

    pub fn outputs(&self, slot: RingSlot, packed: Range<usize>) -> &[u8] {
        self.memory.part(self.port(slot, self.input_bytes, packed))
    }

    /// The inputs and then the outputs of a slot.
    pub fn ports(&self, slot: RingSlot) -> &[u8] {
        self.memory.part(self.port(slot, 0, 0..self.slot_bytes - size_of::<Report>()))
    }

    /// Where each output lies among those.
    pub fn output_places(&self, outputs: &Packing) -> Vec<Range<usize>> {
        outputs.ranges.iter().map(|range| self.input_bytes + range.start..self.input_bytes + range.end).collect()
    }

    pub fn input_address(&self, slot: RingSlot) -> u64 {
        self.memory.at(self.port(slot, 0, 0..0).start)
    }

    pub fn output_address(&self, slot: RingSlot, packed: usize) -> u64 {
        self.memory.at(self.port(slot, self.input_bytes, packed..packed).start)
    }
}
