//! An instance's whole state as bytes: a header, the buffers, and a CRC-32 of both.

use bytemuck::{Pod, Zeroable};

use super::Instance;
use super::fault::{Cause, Fault};
use super::state::Progress;
use crate::error::{Status, require};
use crate::telemetry::record::Kind;

const MAGIC: [u8; 8] = *b"SPINALSS";
const VERSION: u32 = 1;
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
    flags: [u8; 8],
}

impl Header {
    fn new(fingerprint: [u8; 32], progress: &Progress) -> Self {
        let &Progress { ticks, blended_ns, is_ready, has_left, has_origin, has_accepted, fault } = progress;
        let needs_reset = fault.is_some_and(|fault| fault.needs_reset);
        let flags = [is_ready, has_left, has_origin, has_accepted, needs_reset, false, false, false].map(u8::from);
        let header = Self { magic: MAGIC, version: VERSION, fingerprint, ticks, blended_ns, flags, ..Self::zeroed() };
        let index = |index: Option<usize>| index.map_or(-1, |index| index as i64);
        fault.map_or(header, |fault| Self {
            fault_cause: fault.cause as i32,
            fault_tick: fault.tick,
            fault_port: index(fault.port),
            fault_element: index(fault.element),
            fault_value: fault.value,
            ..header
        })
    }

    fn progress(&self) -> Progress {
        let [is_ready, has_left, has_origin, has_accepted, needs_reset, ..] = self.flags.map(|flag| flag != 0);
        let fault = Cause::from_code(self.fault_cause).map(|cause| Fault {
            cause,
            tick: self.fault_tick,
            port: self.fault_port.try_into().ok(),
            element: self.fault_element.try_into().ok(),
            value: self.fault_value,
            needs_reset,
        });
        Progress { ticks: self.ticks, blended_ns: self.blended_ns, is_ready, has_left, has_origin, has_accepted, fault }
    }
}

impl Instance {
    /// The bytes that [`Instance::save`] writes. They are the same for every instance of a pipeline.
    pub fn snapshot_size(&self) -> usize {
        let buffers = self.state.outputs.len() + self.state.origin.len() + self.state.accepted.len();
        size_of::<Header>() + buffers + self.executor.saved_bytes() + CHECKSUM_BYTES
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
        self.settle();
        let mut checksum = crc32fast::Hasher::new();
        let mut put_checked = |part: &[u8]| {
            checksum.update(part);
            put(part);
        };
        put_checked(bytemuck::bytes_of(&Header::new(self.pipeline.fingerprint(), &self.state.progress)));
        [&self.state.outputs, &self.state.origin, &self.state.accepted].into_iter().for_each(|part| put_checked(part));
        self.executor.save(&mut put_checked);
        put(&checksum.finalize().to_le_bytes());
    }

    /// Returns to a saved state. A snapshot that is damaged, or from another pipeline, changes nothing. Real-time.
    pub fn restore(&mut self, snapshot: &[u8]) -> Result<(), Status> {
        let (size, message) = (self.snapshot_size(), &mut self.message);
        let is_snapshot = snapshot.len() >= size_of::<Header>() && snapshot.starts_with(&MAGIC);
        require!(is_snapshot, message, InvalidFile, "these bytes are not a snapshot");
        let header: Header = bytemuck::pod_read_unaligned(&snapshot[..size_of::<Header>()]);
        let version = header.version;
        require!(
            version == VERSION,
            message,
            Unsupported,
            "the snapshot has format {version}; this Spinal reads {VERSION}"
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

        self.settle();
        let mut start = size_of::<Header>();
        let mut fill = |part: &mut [u8]| {
            part.copy_from_slice(&checked[start..][..part.len()]);
            start += part.len();
        };
        [&mut self.state.outputs, &mut self.state.origin, &mut self.state.accepted]
            .into_iter()
            .for_each(|part| fill(part));
        self.executor.restore(&mut fill);
        self.state.progress = header.progress();
        self.record_change(Kind::Restore);
        self.require_device()
    }
}
