//! The exact records of a recording, from which it is replayed. All numbers are little-endian.
//!
//! Each is a [`Header`], a body and a CRC-32 of both, stored in base64 as the message `{"record":"..."}`.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytemuck::{Pod, Zeroable};

/// The format of the records and topics.
pub const VERSION: &str = "2";
/// Its ticks have no pace, and its snapshots are of their own format 1.
pub const FIRST_VERSION: &str = "1";
/// The name of the MCAP metadata record that holds `format`, `spinal` and `processor`.
pub const METADATA: &str = "spinal";
pub const TOPIC: &str = "/spinal/replay";

const OPENING: &str = r#"{"record":""#;
const CLOSING: &str = r#""}"#;

/// What a record is about. A tick's body is a [`Tick`], its packed inputs and outputs, and its pace. Every other body
/// is a [`Change`], the guard settings as JSON, and a snapshot: the state after the change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Tick,
    Start,
    Snapshot,
    Guards,
    Reset,
    Restore,
    Clear,
    Trip,
    Swap,
    Pause,
    Resume,
    Stale,
    Mode,
}

impl Kind {
    pub fn name(code: u64) -> &'static str {
        let names = [
            "tick", "start", "snapshot", "guards", "reset", "restore", "clear", "trip", "swap", "pause", "resume",
            "stale", "mode",
        ];
        names.get(code as usize).unwrap_or(&"unknown")
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    pub kind: u64,
    /// Counts dropped records too, so that a gap shows.
    pub sequence: u64,
    pub time_ns: i64,
    pub body_bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Timing {
    pub wake_delay_ns: i64,
    pub compute_ns: i64,
    pub release_error_ns: i64,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Tick {
    pub number: u64,
    pub period_ns: i64,
    pub timing: Timing,
    pub status: i32,
    /// The cause of a refusal that the inputs' values do not explain, such as their age; else 0.
    pub imposed_cause: i32,
    pub imposed_port: i32,
    pub imposed_latches: u16,
    /// 0 before there are outputs, and for a good tick whose outputs were withheld.
    pub has_outputs: u16,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Change {
    /// The number of the next tick.
    pub tick: u64,
    pub fingerprint: [u8; 32],
    pub guards_bytes: u64,
}

/// Takes a struct off the front of some bytes.
pub fn split<T: Pod>(bytes: &[u8]) -> Option<(T, &[u8])> {
    let (front, rest) = bytes.split_at_checked(size_of::<T>())?;
    Some((bytemuck::pod_read_unaligned(front), rest))
}

/// A header and body, as a message.
pub fn encode(record: &[u8]) -> String {
    let checked = [record, &crc32fast::hash(record).to_le_bytes()].concat();
    [OPENING, &BASE64_STANDARD.encode(checked), CLOSING].concat()
}

/// A message's header and body, if it is whole.
pub fn decode(message: &[u8]) -> Option<Vec<u8>> {
    let mut record =
        BASE64_STANDARD.decode(message.strip_prefix(OPENING.as_bytes())?.strip_suffix(CLOSING.as_bytes())?).ok()?;
    let checksum = record.split_off(record.len().checked_sub(size_of::<u32>())?);
    (checksum == crc32fast::hash(&record).to_le_bytes()).then_some(record)
}

/// What, beside the pipeline and the inputs, decides the bits of a result.
pub fn origin() -> [(&'static str, String); 2] {
    [("spinal", env!("CARGO_PKG_VERSION").into()), ("processor", std::env::consts::ARCH.into())]
}
