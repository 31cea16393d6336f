//! An instance's state and guards on the device, and their pinned image on the host.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::ring::Ring;
use crate::backend::cuda::records::{
    self as record, Backup, ElementGuards, Kind, PortGuards, Progress, Side, Slot, Tick,
};
use crate::backend::cuda::{Call, DeviceMemory, Machine, PinnedMemory, Queue, Work};
use crate::bundle::Port;
use crate::instance::guards::{Action, Guard, Real, Settings};
use crate::instance::ports::{Packing, Rows};
use crate::instance::state::State;
use crate::pipeline::Pipeline;

pub(super) struct DeviceState {
    record: record::DeviceState,
    memory: DeviceMemory,
    /// The segments' memory, while a tick that must leave no trace uses the original.
    spare: DeviceMemory,
    /// The start of `memory`, up to the end of `latched`.
    image: PinnedMemory,
    places: Places,
    pub inputs: Packing,
    pub outputs: Packing,
    /// How many elements each output has.
    output_lens: Vec<usize>,
}

/// Where each part lies in the memory. All that comes before `latched` is sent to the device together.
struct Places {
    progress: Range<usize>,
    port_guards: Range<usize>,
    element_guards: Range<usize>,
    outputs: Range<usize>,
    origin: Range<usize>,
    accepted: Range<usize>,
    latched: Range<usize>,
}

/// Lists a side's slots, numbering their elements, and returns how many of those there are.
fn list(slots: &mut Vec<Slot>, side: impl Iterator<Item = (Slot, usize)>) -> u32 {
    side.fold(0, |first, (slot, len)| {
        slots.push(Slot { first, ..slot });
        first + len as u32
    })
}

impl DeviceState {
    pub fn new(pipeline: &Pipeline, machine: &Machine, ring: &Ring) -> Call<Self> {
        let (layout, context) = (pipeline.layout(), &machine.program.gpu.context);
        let (inputs, outputs) = (Packing::of(pipeline.inputs()), Packing::of(pipeline.outputs()));
        let in_arena = |range: &Range<usize>| machine.arena.at(range.start).into();
        let port_slot = |((port, memory), packed): ((&Port, &Range<usize>), &Range<usize>)| {
            let rows = Rows::of(port);
            let slot = Slot {
                memory: in_arena(memory),
                row_period: rows.and_then(|rows| rows.period).unwrap_or(0.0),
                packed: packed.start as u32,
                dtype: port.dtype as u32,
                rows: rows.map_or(0, |rows| rows.count as u32),
                row_stride: rows.map_or(0, |rows| rows.stride as u32),
                ..Slot::zeroed()
            };
            (slot, port.element_count())
        };
        let feedback_slots = layout.feedback.iter().map(|it| {
            let slot = Slot {
                memory: in_arena(&it.next),
                state: in_arena(&it.state),
                dtype: it.dtype as u32,
                ..Slot::zeroed()
            };
            (slot, it.state.len() / it.dtype.size())
        });
        let mut slots = Vec::new();
        let elements = [
            list(&mut slots, pipeline.inputs().iter().zip(&layout.inputs).zip(&inputs.ranges).map(port_slot)),
            list(&mut slots, pipeline.outputs().iter().zip(&layout.outputs).zip(&outputs.ranges).map(port_slot)),
            list(&mut slots, feedback_slots),
        ];
        let counts = [layout.inputs.len(), layout.outputs.len(), layout.feedback.len()];

        let mut bytes = 0usize;
        let mut place = |size: usize| {
            let start = bytes.next_multiple_of(16);
            bytes = start + size;
            start..bytes
        };
        let places = Places {
            progress: place(size_of::<Progress>()),
            port_guards: place((counts[0] + counts[1]) * size_of::<PortGuards>()),
            element_guards: place(elements[1] as usize * size_of::<ElementGuards>()),
            outputs: place(outputs.bytes),
            origin: place(outputs.bytes),
            accepted: place(inputs.bytes),
            latched: place(inputs.bytes),
        };
        let [staged, request, tick, table] =
            [outputs.bytes, ring.request_bytes, size_of::<Tick>(), size_of_val(&slots[..])].map(place);
        let (mut contents, spare_bytes) =
            (vec![0; bytes], layout.segments.iter().map(|it| it.len().next_multiple_of(8)).sum());
        contents[table.clone()].copy_from_slice(bytemuck::cast_slice(&slots));
        contents[tick.clone()]
            .copy_from_slice(bytemuck::bytes_of(&Tick { has_segments: (spare_bytes > 0).into(), ..Tick::zeroed() }));
        let memory = machine.stream.enter()?.stored(&contents)?;

        let at = |range: &Range<usize>| memory.at(range.start);
        let side = |nth: usize| Side {
            slots: memory.at(table.start + counts[..nth].iter().sum::<usize>() * size_of::<Slot>()).into(),
            count: counts[nth] as u32,
            elements: elements[nth],
        };
        let record = record::DeviceState {
            ring: ring.requests().into(),
            request: at(&request).into(),
            tick: at(&tick).into(),
            progress: at(&places.progress).into(),
            port_guards: at(&places.port_guards).into(),
            element_guards: at(&places.element_guards).into(),
            latched: at(&places.latched).into(),
            accepted: at(&places.accepted).into(),
            staged: at(&staged).into(),
            outputs: at(&places.outputs).into(),
            origin: at(&places.origin).into(),
            inputs_side: side(0),
            outputs_side: side(1),
            feedback_side: side(2),
            depth: ring.depth() as u32,
            request_words: (ring.request_bytes / size_of::<u64>()) as u32,
        };
        let (spare, image) =
            (DeviceMemory::new(context, spare_bytes)?, PinnedMemory::new(context, places.latched.end)?);
        let output_lens = pipeline.outputs().iter().map(Port::element_count).collect();
        Ok(Self { record, memory, spare, image, places, inputs, outputs, output_lens })
    }

    /// The steps for these parts of a tick.
    pub fn steps(&self, machine: &Machine, kinds: &[Kind]) -> Vec<Work> {
        let record::DeviceState { inputs_side, outputs_side, feedback_side, .. } = self.record;
        let items = |kind| match kind {
            Kind::Latch | Kind::Admit => inputs_side.elements,
            Kind::Stage | Kind::Commit => outputs_side.elements + feedback_side.elements,
            _ => 0,
        };
        kinds
            .iter()
            .map(|&kind| Work::step(kind, &self.record, machine.program.gpu.blocks_for(items(kind) as usize)))
            .collect()
    }

    /// The steps that put the segments' memory aside, or else back. They seldom copy, so one block will do.
    pub fn backups(&self, machine: &Machine, is_aside: bool) -> Vec<Work> {
        let backup = |start: &mut usize, segment: &Range<usize>| {
            let (spare, memory, words) =
                (self.spare.at(*start), machine.arena.at(segment.start), segment.len().div_ceil(8));
            let (to, from) = if is_aside { (spare, memory) } else { (memory, spare) };
            *start += 8 * words;
            let record::DeviceState { request, tick, .. } = self.record;
            Some(Work::step(
                Kind::Backup,
                &Backup { request, tick, to: to.into(), from: from.into(), words: words as u64 },
                1,
            ))
        };
        machine.program.layout.segments.iter().scan(0, backup).collect()
    }

    fn latched(&self, input: usize) -> Range<usize> {
        let (start, range) = (self.places.latched.start, self.inputs.range(input));
        start + range.start..start + range.end
    }

    /// The host's copy of an input. No queued work uses it.
    pub fn input(&self, input: usize) -> &[u8] {
        self.image.part(self.latched(input))
    }

    pub fn input_mut(&mut self, input: usize) -> &mut [u8] {
        self.image.part_mut(self.latched(input))
    }

    pub fn input_address(&self, input: usize) -> u64 {
        self.memory.at(self.latched(input).start)
    }

    pub fn output_address(&self, output: usize) -> u64 {
        self.memory.at(self.places.outputs.start + self.outputs.range(output).start)
    }

    /// Where the device notes whether there are outputs.
    pub fn readiness_address(&self) -> u64 {
        self.memory.at(self.places.progress.start + std::mem::offset_of!(Progress, is_ready))
    }

    fn records<T: Pod>(&mut self, place: Range<usize>) -> &mut [T] {
        bytemuck::cast_slice_mut(self.image.part_mut(place))
    }

    /// Queues a copy of the host's state and guards to the device.
    ///
    /// # Safety
    /// The copy that the last call queued is complete.
    pub unsafe fn push(&mut self, queue: &Queue<'_>, guards: &Settings, state: &State) -> Call<()> {
        let progress = &state.progress;
        let progress = Progress {
            blended_ns: progress.blended_ns.min(record::LONGEST_NS),
            is_ready: progress.is_ready.into(),
            has_left: progress.has_left.into(),
            has_origin: progress.has_origin.into(),
            has_accepted: progress.has_accepted.into(),
            is_faulted: progress.fault.is_some().into(),
            remembers_inputs: guards.inputs.iter().any(|input| input.non_finite == Action::Clamp).into(),
            non_finite_state: guards.non_finite_state as u32,
            failed_tick: guards.failed_tick as u32,
        };
        self.image.put(self.places.progress.start, &progress);
        self.put_guards(guards);
        let Places { outputs, origin, accepted, .. } = &self.places;
        for (place, bytes) in [(outputs, &state.outputs), (origin, &state.origin), (accepted, &state.accepted)] {
            self.image.part_mut(place.clone()).copy_from_slice(bytes);
        }
        // SAFETY: the device state owns both ends. The host next writes these bytes here, or in `fetch`, after the copy.
        unsafe { queue.upload(self.memory.at(0), self.image.part(0..accepted.end)) }
    }

    fn put_guards(&mut self, guards: &Settings) {
        fn action<T>(guard: &Option<Guard<T>>) -> u32 {
            guard.as_ref().map_or(Action::Off, |guard| guard.action) as u32
        }
        let inputs =
            guards.inputs.iter().map(|input| PortGuards { non_finite: input.non_finite as u32, ..Zeroable::zeroed() });
        let outputs = guards.outputs.iter().map(|output| PortGuards {
            blend_ns: output.blend.as_ref().map_or(0, |blend| blend.duration_ns),
            non_finite: output.non_finite as u32,
            limits: action(&output.limits),
            rate: action(&output.change_per_second),
            has_pose: output.blend.as_ref().is_some_and(|blend| blend.pose.is_some()).into(),
            has_safe_values: output.safe_values.is_some().into(),
            padding: 0,
        });
        self.records(self.places.port_guards.clone())
            .iter_mut()
            .zip(inputs.chain(outputs))
            .for_each(|(place, port)| *place = port);

        let elements = guards.outputs.iter().zip(&self.output_lens).flat_map(|(output, &len)| {
            (0..len).map(|element| {
                let pick = |list: Option<&Vec<Real>>| list.map_or(0.0, |list| list[element].0);
                let [Real(low), Real(high)] =
                    output.limits.as_ref().map_or([Real(0.0); 2], |limits| limits.bound[element]);
                let per_second = pick(output.change_per_second.as_ref().map(|rate| &rate.bound));
                let pose = pick(output.blend.as_ref().and_then(|blend| blend.pose.as_ref()));
                ElementGuards { low, high, per_second, pose, safe: pick(output.safe_values.as_ref()), evidence: 0.0 }
            })
        });
        let places: &mut [ElementGuards] =
            bytemuck::cast_slice_mut(self.image.part_mut(self.places.element_guards.clone()));
        places.iter_mut().zip(elements).for_each(|(place, element)| *place = element);
    }

    /// Waits for the stream, and copies a part of the memory to the image.
    fn fetch(&mut self, queue: &Queue<'_>, place: Range<usize>) -> Call<&[u8]> {
        // SAFETY: the device state owns both ends, and the copy is waited for here.
        let queued = unsafe { queue.download(self.image.part_mut(place.clone()), self.memory.at(place.start)) };
        queue.synchronize().and(queued).map(|()| self.image.part(place))
    }

    pub fn fetch_outputs(&mut self, queue: &Queue<'_>, state: &mut State) -> Call<()> {
        self.fetch(queue, self.places.outputs.clone()).map(|bytes| state.outputs.copy_from_slice(bytes))
    }

    pub fn fetch_accepted(&mut self, queue: &Queue<'_>, state: &mut State) -> Call<()> {
        self.fetch(queue, self.places.accepted.clone()).map(|bytes| state.accepted.copy_from_slice(bytes))
    }

    pub fn fetch_input(&mut self, queue: &Queue<'_>, input: usize) -> Call<()> {
        self.fetch(queue, self.latched(input)).map(drop)
    }
}
