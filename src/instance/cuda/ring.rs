//! The operations that are in flight on a GPU, and the pinned memory through which each talks to the host.

use std::collections::VecDeque;
use std::ops::Range;

use crate::backend::cuda::records::{Report, Request, Transfer};
use crate::backend::cuda::{Call, Event, Gpu, PinnedMemory};
use crate::instance::fault::Breach;
use crate::instance::operations::{KEPT, Operation};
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
    /// `objection` is the host's own.
    Tick { set: usize, period_ns: i64, objection: Option<Breach>, reports_outputs: bool },
    /// The tensor that was given, if one was.
    Write(Option<Managed>),
    /// The sink, if it is in host memory.
    Read { output: usize, sink: Option<Sink<'static>> },
    /// A part of a tick, whose caller is waiting.
    Part,
}

pub(super) struct Flight {
    pub job: Job,
    /// The id that the caller has, if any.
    pub operation: Option<Operation>,
    pub berth: Berth,
}

/// One operation's share of the ring: an event, a report, and room for every port.
#[derive(Clone, Copy)]
pub(super) struct Berth(usize);

pub(super) struct Ring {
    pub flights: VecDeque<Flight>,
    /// The requests, and then the berths.
    memory: PinnedMemory,
    events: Vec<Event>,
    pub request_bytes: usize,
    input_bytes: usize,
    berth_bytes: usize,
    /// The device counts requests in the same way. Writes and reads make none.
    next_request: usize,
    next_berth: usize,
}

impl Ring {
    pub fn new(pipeline: &Pipeline, gpu: &Gpu) -> Call<Self> {
        let (inputs, outputs) = (pipeline.inputs(), pipeline.outputs());
        let request_bytes = size_of::<Request>() + (inputs.len() + outputs.len() + 1) * size_of::<Transfer>();
        let [input_bytes, output_bytes] = [inputs, outputs].map(|ports| Packing::of(ports).bytes.next_multiple_of(8));
        let berth_bytes = size_of::<Report>() + input_bytes + output_bytes;
        let depth = (STAGING_BYTES / berth_bytes).clamp(LEAST_DEPTH, KEPT);
        Ok(Self {
            flights: VecDeque::with_capacity(depth),
            memory: PinnedMemory::new(&gpu.context, depth * (request_bytes + berth_bytes))?,
            events: (0..depth).map(|_| Event::new(&gpu.context, false)).collect::<Call<_>>()?,
            request_bytes,
            input_bytes,
            berth_bytes,
            next_request: 0,
            next_berth: 0,
        })
    }

    pub fn depth(&self) -> usize {
        self.events.len()
    }

    pub fn is_full(&self) -> bool {
        self.flights.len() == self.depth()
    }

    pub fn requests(&self) -> u64 {
        self.memory.at(0)
    }

    /// The berth of the next flight.
    pub fn vacancy(&self) -> Berth {
        assert!(!self.is_full());
        Berth(self.next_berth)
    }

    pub fn take_off(&mut self, job: Job) {
        self.flights.push_back(Flight { job, operation: None, berth: self.vacancy() });
        self.next_berth = (self.next_berth + 1) % self.depth();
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

    pub fn event(&self, berth: Berth) -> &Event {
        &self.events[berth.0]
    }

    fn start(&self, berth: Berth) -> usize {
        self.depth() * self.request_bytes + berth.0 * self.berth_bytes
    }

    fn port(&self, berth: Berth, skip: usize, packed: Range<usize>) -> Range<usize> {
        let start = self.start(berth) + size_of::<Report>() + skip;
        start + packed.start..start + packed.end
    }

    pub fn report(&self, berth: Berth) -> Report {
        self.memory.get(self.start(berth))
    }

    pub fn report_address(&self, berth: Berth) -> u64 {
        self.memory.at(self.start(berth))
    }

    /// Copies an input to its place among the packed ones, and returns its address.
    pub fn stage(&mut self, berth: Berth, packed: Range<usize>, bytes: &[u8]) -> u64 {
        let place = self.port(berth, 0, packed);
        self.memory.part_mut(place.clone()).copy_from_slice(bytes);
        self.memory.at(place.start)
    }

    pub fn outputs(&self, berth: Berth, packed: Range<usize>) -> &[u8] {
        self.memory.part(self.port(berth, self.input_bytes, packed))
    }

    pub fn output_address(&self, berth: Berth, packed: usize) -> u64 {
        self.memory.at(self.port(berth, self.input_bytes, packed..packed).start)
    }
}
