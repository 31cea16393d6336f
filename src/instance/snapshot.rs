//! An instance's whole state as bytes: a header, the buffers, and a CRC-32 of both.
//!
//! The buffers are the outputs, the blends' origin, the last good inputs, and the machine's memory. Format 2 adds,
//! before that memory, how far the chunk has played, each output's state, and the carry.

use bytemuck::{Pod, Zeroable};

use super::fault::{Cause, Fault};
use super::interlock::{Event, Freshness, Interlock, Origin, Safety};
use super::state::{OutputState, State};
use super::{Access, Instance, Rows};
use crate::error::{Status, require};
use crate::float_mode::StandardMode;
use crate::graph::ops::COUNTER;
use crate::telemetry::record::Kind;

const MAGIC: [u8; 8] = *b"SPINALSS";
const VERSION: u32 = 2;
const CHECKSUM_BYTES: usize = size_of::<u32>();

/// Little-endian, as every processor that Spinal runs on is.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    magic: [u8; 8],
    version: u32,
    /// 0 when no fault stands.
    fault_cause: i32,
    fingerprint: [u8; 32],
    ticks: u64,
    blended_ns: i64,
    fault_tick: u64,
    /// -1 for none, like `fault_element`.
    fault_port: i64,
    fault_element: i64,
    fault_value: f64,
    /// Format 1 only: whether there are outputs, whether any have left, and whether the origin holds anything.
    old_flags: [u8; 3],
    has_accepted: u8,
    needs_reset: u8,
    /// From format 2 on. An `Origin` or 0, and a `Safety`.
    next_blend: u8,
    safety: u8,
    is_playing: u8,
}

impl Header {
    fn new(fingerprint: [u8; 32], state: &State) -> Self {
        let Interlock { fault, blended_ns, next_blend, safety, is_playing, .. } = state.interlock;
        let header = Self {
            magic: MAGIC,
            version: VERSION,
            fingerprint,
            ticks: state.ticks,
            blended_ns,
            has_accepted: state.has_accepted.into(),
            next_blend: next_blend.map_or(0, |origin| origin as u8),
            safety: safety as u8,
            is_playing: is_playing.into(),
            ..Self::zeroed()
        };
        let index = |index: Option<usize>| index.map_or(-1, |index| index as i64);
        fault.map_or(header, |fault| Self {
            fault_cause: fault.cause as i32,
            fault_tick: fault.tick,
            fault_port: index(fault.port),
            fault_element: index(fault.element),
            fault_value: fault.value,
            needs_reset: fault.needs_reset.into(),
            ..header
        })
    }

    fn interlock(&self) -> Interlock {
        let fault = Cause::from_code(self.fault_cause).map(|cause| Fault {
            cause,
            tick: self.fault_tick,
            port: self.fault_port.try_into().ok(),
            element: self.fault_element.try_into().ok(),
            value: self.fault_value,
            needs_reset: self.needs_reset != 0,
        });
        let origins = [Origin::LastLeft, Origin::Measured, Origin::Pose];
        let next_blend = origins.into_iter().find(|&origin| origin as u8 == self.next_blend);
        Interlock {
            fault,
            freshness: if next_blend.is_some() { Freshness::Awaited } else { Freshness::Fresh },
            is_followed: next_blend.is_none(),
            // The safe values that are now in force may be others.
            safety: if self.safety == Safety::Normal as u8 { Safety::Normal } else { Safety::Returning },
            next_blend,
            blended_ns: self.blended_ns,
            is_playing: self.is_playing != 0,
            ..Interlock::NEW
        }
    }
}

impl Instance {
    /// The bytes that [`Instance::save`] writes. They are the same for every instance of a pipeline.
    pub fn snapshot_size(&self) -> usize {
        self.size_of_format(VERSION)
    }

    fn size_of_format(&self, version: u32) -> usize {
        let State { outputs, origin, accepted, ports, carry, .. } = &self.state;
        let added = if version > 1 { size_of::<i64>() + size_of_val(&**ports) + size_of_val(&**carry) } else { 0 };
        let buffers = outputs.len() + origin.len() + accepted.len() + added + self.executor.saved_bytes();
        size_of::<Header>() + buffers + CHECKSUM_BYTES - if version > 1 { 0 } else { self.counter_bytes() }
    }

    /// Format 1 has no counter of random numbers: ONNX Runtime drew them then.
    fn counter_bytes(&self) -> usize {
        let first = self.pipeline.layout().feedback.first();
        first.filter(|feedback| feedback.name == COUNTER).map_or(0, |counter| counter.state.len())
    }

    /// Saves the whole state: feedback, the segments' memory, the last outputs, the blends' progress and any fault.
    /// Bindings, written inputs and guard settings are no part of it. Real-time.
    pub fn save(&mut self, snapshot: &mut [u8]) -> Result<(), Status> {
        let (needed, given) = (self.snapshot_size(), snapshot.len());
        require!(given >= needed, self.message, InvalidArgument, "a snapshot takes {needed} bytes, not {given}");
        let mut start = 0;
        self.save_in_parts(|part| {
            snapshot[start..][..part.len()].copy_from_slice(part);
            start += part.len();
        });
        self.require_device()
    }

    pub(super) fn save_in_parts(&mut self, mut put: impl FnMut(&[u8])) {
        let mut checksum = crc32fast::Hasher::new();
        let mut put_checked = |part: &[u8]| {
            checksum.update(part);
            put(part);
        };
        let fingerprint = self.pipeline.fingerprint();
        let state = self.synchronize(Access::Write);
        put_checked(bytemuck::bytes_of(&Header::new(fingerprint, state)));
        [&state.outputs, &state.origin, &state.accepted].into_iter().for_each(|part| put_checked(part));
        put_checked(bytemuck::bytes_of(&state.interlock.played_ns));
        put_checked(bytemuck::cast_slice(&state.ports));
        put_checked(bytemuck::cast_slice(&state.carry));
        self.executor.save(&mut put_checked);
        put(&checksum.finalize().to_le_bytes());
    }

    /// Returns to a saved state, its fault included. Like a reset, it ends an earlier trip. A snapshot that is damaged,
    /// or from another pipeline, changes nothing. Real-time.
    pub fn restore(&mut self, snapshot: &[u8]) -> Result<(), Status> {
        let is_snapshot = snapshot.len() >= size_of::<Header>() && snapshot.starts_with(&MAGIC);
        require!(is_snapshot, self.message, InvalidFile, "these bytes are not a snapshot");
        let header: Header = bytemuck::pod_read_unaligned(&snapshot[..size_of::<Header>()]);
        let (version, size, message) = (header.version, self.size_of_format(header.version), &mut self.message);
        require!(
            (1..=VERSION).contains(&version),
            message,
            Unsupported,
            "the snapshot has format {version}; this Spinal reads 1 to {VERSION}"
        );
        require!(
            header.fingerprint == self.pipeline.fingerprint(),
            message,
            InvalidArgument,
            "the snapshot is from another pipeline; load the same files, with the same options"
        );
        require!(
            snapshot.len() >= size,
            message,
            InvalidFile,
            "the snapshot is cut off: {} of {size} bytes",
            snapshot.len()
        );
        let (checked, checksum) = snapshot[..size].split_at(size - CHECKSUM_BYTES);
        require!(crc32fast::hash(checked).to_le_bytes() == checksum, message, InvalidFile, "the snapshot is damaged");

        let mut start = size_of::<Header>();
        let mut fill = |part: &mut [u8]| {
            part.copy_from_slice(&checked[start..][..part.len()]);
            start += part.len();
        };
        self.take_trip();
        let state = self.synchronize(Access::Write);
        (state.interlock, state.ticks, state.has_accepted) =
            (header.interlock(), header.ticks, header.has_accepted != 0);
        [&mut state.outputs, &mut state.origin, &mut state.accepted].into_iter().for_each(|part| fill(part));
        if version > 1 {
            fill(bytemuck::bytes_of_mut(&mut state.interlock.played_ns));
            fill(bytemuck::cast_slice_mut(&mut state.ports));
            fill(bytemuck::cast_slice_mut(&mut state.carry));
        } else {
            self.migrate_format_1(header.old_flags.map(|flag| flag != 0));
        }
        // The counter is the first part of the machine's memory.
        let mut lacks_counter = version == 1 && self.counter_bytes() > 0;
        self.executor
            .restore(&mut |part: &mut [u8]| if std::mem::take(&mut lacks_counter) { part.fill(0) } else { fill(part) });
        self.record_change(Kind::Restore);
        self.notice_trip();
        self.require_device()
    }

    /// In format 1 a blend went by the guards in force: it started from their pose, or else from the row of the origin
    /// that one period reaches.
    fn migrate_format_1(&mut self, [is_ready, has_left, has_origin]: [bool; 3]) {
        let (period_ns, _mode) = (self.usual_pace().period_ns as f64, StandardMode::enter());
        let State { interlock, ports, origin, .. } = &mut self.state;
        if interlock.fault.is_some() {
            interlock.safety = Safety::Returning;
        }
        if interlock.blended_ns == 0 {
            interlock.apply(Event::Start);
        }
        for (output, (port, guards)) in self.pipeline.outputs().iter().zip(&self.guards.settings.outputs).enumerate() {
            let (blend_ns, origin) = (guards.blend_ns(has_origin), &mut origin[self.output_packing.range(output)]);
            ports[output] =
                OutputState { blend_ns, is_ready: is_ready.into(), has_left: has_left.into(), has_new_pose: 0 };
            for element in 0..port.element_count() {
                let in_force = Rows::of(port).map_or(element, |rows| {
                    let row = ((period_ns / rows.period_ns.unwrap_or(period_ns) - 1e-6) as usize).min(rows.count - 1);
                    element - element / rows.stride % rows.count * rows.stride + row * rows.stride
                });
                let start = guards.pose().map_or_else(|| port.dtype.get(origin, in_force), |pose| pose[element].0);
                port.dtype.put(origin, element, start);
            }
        }
        self.forget_what_format_1_lacks();
    }

    /// Its rates carried no rounding over, and its chunks played for one period from tick to tick.
    pub(crate) fn forget_what_format_1_lacks(&mut self) {
        let state = self.synchronize(Access::Write);
        state.carry.fill(0.0);
        (state.interlock.played_ns, state.interlock.is_playing) = (0, true);
    }
}
