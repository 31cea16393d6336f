//! An instance's state and guards on the device, and their pinned image on the host.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

use super::ring::Ring;
use crate::backend::cuda::records::{
    self as record, Backup, ElementGuards, Kind, Limits, OutputState, Progress, Side, Slot, Tick,
};
use crate::backend::cuda::{Call, DeviceMemory, Machine, PinnedMemory, Queue, Work};
use crate::bundle::Port;
use crate::instance::guards::{Action, ActiveGuards, Guard, MOST_INPUT_LIMITS, Real, Settings};
use crate::instance::interlock::Safety;
use crate::instance::ports::{Packing, Rows};
use crate::instance::state::State;
use crate::pipeline::Pipeline;

pub(super) struct DeviceState {
    record: record::DeviceState,
    memory: DeviceMemory,
    /// The segments' memory, while a tick that must leave no trace uses the original.
    spare: DeviceMemory,
    /// The start of `memory`, up to the end of `sampled`.
    image: PinnedMemory,
    places: Places,
    pub inputs: Packing,
    pub outputs: Packing,
    /// Each input's first pair among the limits.
    first_limits: Vec<usize>,
}

/// Where each part lies in the memory. All that comes before `sampled` is sent to the device together.
struct Places {
    progress: Range<usize>,
    ports: Range<usize>,
    input_guards: Range<usize>,
    input_limits: Range<usize>,
    output_guards: Range<usize>,
    element_guards: Range<usize>,
    outputs: Range<usize>,
    origin: Range<usize>,
    carry: Range<usize>,
    accepted: Range<usize>,
    sampled: Range<usize>,
}

/// Lists a side's slots, numbering their elements, and returns how many of those there are.
fn list(slots: &mut Vec<Slot>, side: impl Iterator<Item = (Slot, usize)>) -> u32 {
    side.fold(0, |first, (slot, len)| {
        slots.push(Slot { first, ..slot });
        first + len as u32
    })
}

fn action<T>(guard: &Option<Guard<T>>) -> u32 {
    guard.as_ref().map_or(Action::Off, |guard| guard.action) as u32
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
                row_ns: rows.and_then(|rows| rows.period_ns).unwrap_or(0.0),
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
        let (mut first_limits, mut limit_count) = (Vec::new(), 0);
        for (slot, port) in slots.iter_mut().zip(pipeline.inputs()) {
            slot.first_limit = limit_count as u32;
            first_limits.push(limit_count);
            limit_count += port.element_count().min(MOST_INPUT_LIMITS);
        }
        let carry_bytes = elements[1] as usize * size_of::<f32>();
        let counts = [layout.inputs.len(), layout.outputs.len(), layout.feedback.len()];

        let mut bytes = 0usize;
        let mut place = |size: usize| {
            let start = bytes.next_multiple_of(16);
            bytes = start + size;
            start..bytes
        };
        let places = Places {
            progress: place(size_of::<Progress>()),
            ports: place(counts[1] * size_of::<OutputState>()),
            input_guards: place(counts[0] * size_of::<record::InputGuards>()),
            input_limits: place(limit_count * size_of::<Limits>()),
            output_guards: place(counts[1] * size_of::<record::OutputGuards>()),
            element_guards: place(elements[1] as usize * size_of::<ElementGuards>()),
            outputs: place(outputs.bytes),
            origin: place(outputs.bytes),
            carry: place(carry_bytes),
            accepted: place(inputs.bytes),
            sampled: place(inputs.bytes),
        };
        let [staged, staged_carry, request, tick, table] =
            [outputs.bytes, carry_bytes, ring.request_bytes, size_of::<Tick>(), size_of_val(&slots[..])].map(place);
        let (mut contents, spare_bytes) =
            (vec![0; bytes], layout.segments.iter().map(|it| it.len().next_multiple_of(8)).sum());
        contents[table.clone()].copy_from_slice(cast_slice(&slots));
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
            ports: at(&places.ports).into(),
            input_guards: at(&places.input_guards).into(),
            input_limits: at(&places.input_limits).into(),
            output_guards: at(&places.output_guards).into(),
            element_guards: at(&places.element_guards).into(),
            sampled: at(&places.sampled).into(),
            accepted: at(&places.accepted).into(),
            staged: at(&staged).into(),
            outputs: at(&places.outputs).into(),
            origin: at(&places.origin).into(),
            staged_carry: at(&staged_carry).into(),
            carry: at(&places.carry).into(),
            inputs_side: side(0),
            outputs_side: side(1),
            feedback_side: side(2),
            depth: ring.depth() as u32,
            request_words: (ring.request_bytes / size_of::<u64>()) as u32,
        };
        let (spare, image) =
            (DeviceMemory::new(context, spare_bytes)?, PinnedMemory::new(context, places.sampled.end)?);
        Ok(Self { record, memory, spare, image, places, inputs, outputs, first_limits })
    }

    /// The steps for these parts of a tick.
    pub fn steps(&self, machine: &Machine, kinds: &[Kind]) -> Vec<Work> {
        let record::DeviceState { inputs_side, outputs_side, feedback_side, .. } = self.record;
        let items = |kind| match kind {
            Kind::Sample | Kind::Admit => inputs_side.elements,
            Kind::Stage | Kind::Commit => outputs_side.elements + feedback_side.elements,
            Kind::Feed => feedback_side.elements,
            _ => 0,
        };
        kinds
            .iter()
            .filter(|&&kind| kind != Kind::Feed || feedback_side.elements > 0)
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

    fn sampled(&self, input: usize) -> Range<usize> {
        let (start, range) = (self.places.sampled.start, self.inputs.range(input));
        start + range.start..start + range.end
    }

    /// The host's copy of an input. No queued work uses it.
    pub fn input(&self, input: usize) -> &[u8] {
        self.image.part(self.sampled(input))
    }

    pub fn input_mut(&mut self, input: usize) -> &mut [u8] {
        self.image.part_mut(self.sampled(input))
    }

    pub fn input_address(&self, input: usize) -> u64 {
        self.memory.at(self.sampled(input).start)
    }

    pub fn output_address(&self, output: usize) -> u64 {
        self.memory.at(self.places.outputs.start + self.outputs.range(output).start)
    }

    /// Where the device notes whether an output has values.
    pub fn readiness_address(&self, output: usize) -> u64 {
        let port = self.places.ports.start + output * size_of::<OutputState>();
        self.memory.at(port + std::mem::offset_of!(OutputState, is_ready))
    }

    fn records<T: Pod>(&mut self, place: Range<usize>) -> &mut [T] {
        cast_slice_mut(self.image.part_mut(place))
    }

    /// Queues a copy of the host's state and guards to the device, with the last good inputs or without.
    ///
    /// # Safety
    /// The copy that the last call queued is complete.
    pub unsafe fn push(
        &mut self,
        queue: &Queue<'_>,
        guards: &ActiveGuards,
        state: &State,
        with_accepted: bool,
    ) -> Call<()> {
        let interlock = &state.interlock;
        let progress = Progress {
            blended_ns: interlock.blended_ns.min(record::LONGEST_NS),
            played_ns: interlock.played_ns.min(record::LONGEST_NS),
            next_blend: interlock.next_blend.map_or(0, |origin| origin as u32),
            is_playing: interlock.is_playing.into(),
            is_returning: (interlock.safety != Safety::Normal).into(),
            has_accepted: state.has_accepted.into(),
            is_faulted: interlock.fault.is_some().into(),
            remembers_inputs: guards.falls_back.into(),
            non_finite_state: guards.settings.non_finite_state as u32,
            failed_tick: guards.settings.failed_tick as u32,
        };
        self.image.put(self.places.progress.start, &progress);
        self.put_input_guards(&guards.settings);
        self.put_output_guards(&guards.settings);
        let Places { ports, outputs, origin, carry, accepted, .. } = &self.places;
        let parts =
            [cast_slice(&state.ports), &state.outputs, &state.origin, cast_slice(&state.carry), &state.accepted];
        for (place, bytes) in [ports, outputs, origin, carry, accepted].into_iter().zip(parts) {
            self.image.part_mut(place.clone()).copy_from_slice(bytes);
        }
        // SAFETY: this struct owns both ends. The host next writes these bytes here, or in `fetch`, after the copy.
        unsafe {
            queue.upload(self.memory.at(0), self.image.part(0..if with_accepted { accepted.end } else { carry.end }))
        }
    }

    fn put_input_guards(&mut self, all: &Settings) {
        for (input, guards) in all.inputs.iter().enumerate() {
            let bound = |guard: Option<Guard<Real>>| guard.map_or(0.0, |guard| guard.bound.0);
            let limits = guards.limits.as_ref().map_or(&[][..], |limits| &limits.bound);
            let mut it = record::InputGuards {
                tolerance: bound(guards.unit_length),
                least_cosine: bound(guards.tilt),
                non_finite: guards.non_finite as u32,
                limits: action(&guards.limits),
                is_measured: all.outputs.iter().any(|it| it.measured().is_some_and(|it| it.input == input)).into(),
                limit_count: limits.len() as u32,
                ..Zeroable::zeroed()
            };
            if let Some(rotation) = &guards.rotation {
                (it.unit_length, it.tilt) = (action(&guards.unit_length), action(&guards.tilt));
                (it.length, it.stride) = (rotation.length as u32, rotation.stride as u32);
                it.component_count = rotation.components.len() as u32;
                it.components.iter_mut().zip(&rotation.components).for_each(|(to, &place)| *to = place as u32);
            }
            self.records(self.places.input_guards.clone())[input] = it;
            let first = self.first_limits[input];
            let places = &mut self.records(self.places.input_limits.clone())[first..];
            places.iter_mut().zip(limits).for_each(|(place, &[Real(low), Real(high)])| *place = Limits { low, high });
        }
    }

    fn put_output_guards(&mut self, guards: &Settings) {
        for (output, guards) in guards.outputs.iter().enumerate() {
            self.records(self.places.output_guards.clone())[output] = record::OutputGuards {
                blend_ns: guards.blend.as_ref().map_or(0, |blend| blend.duration_ns),
                non_finite: guards.non_finite as u32,
                limits: action(&guards.limits),
                rate: action(&guards.change_per_second),
                has_pose: guards.pose().is_some().into(),
                has_safe_values: guards.safe_values.is_some().into(),
                measured: guards.measured().map_or(0, |measured| measured.input as u32 + 1),
            };
            let elements = self.outputs.elements(output);
            for (element, place) in self.records(self.places.element_guards.clone())[elements].iter_mut().enumerate() {
                let pick = |list: Option<&[Real]>| list.map_or(0.0, |list| list[element].0);
                let [Real(low), Real(high)] = guards.limits.as_ref().map_or([Real(0.0); 2], |it| it.bound[element]);
                *place = ElementGuards {
                    limits: Limits { low, high },
                    per_second: pick(guards.change_per_second.as_ref().map(|rate| &rate.bound[..])),
                    pose: pick(guards.pose()),
                    safe: pick(guards.safe_values.as_deref()),
                    measured: guards.measured().map_or(0, |measured| measured.elements[element] as u64),
                    evidence: 0.0,
                };
            }
        }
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

    /// Fetches what else commits change, and the host cannot work out from their reports.
    pub fn fetch_history(&mut self, queue: &Queue<'_>, state: &mut State) -> Call<()> {
        self.fetch(queue, self.places.origin.start..self.places.carry.end)?;
        state.origin.copy_from_slice(self.image.part(self.places.origin.clone()));
        cast_slice_mut(&mut state.carry).copy_from_slice(self.image.part(self.places.carry.clone()));
        Ok(())
    }

    pub fn fetch_accepted(&mut self, queue: &Queue<'_>, state: &mut State) -> Call<()> {
        self.fetch(queue, self.places.accepted.clone()).map(|bytes| state.accepted.copy_from_slice(bytes))
    }

    pub fn fetch_input(&mut self, queue: &Queue<'_>, input: usize) -> Call<()> {
        self.fetch(queue, self.sampled(input)).map(drop)
    }
}
