//! The exact records of a recording, from which it is replayed. All numbers are little-endian.
//!
//! Each is a [`Header`], a body and a CRC-32 of both, stored in base64 as the message `{"record":"..."}`. From format 2
//! on, a tick's floats are stored once: a port that its own topic gives exactly is zeroed in the message, but not for
//! the CRC.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytemuck::{Pod, Zeroable};

/// The format of the records and topics.
pub const VERSION: &str = "2";
/// Its ticks have no pace, and its snapshots are of their own format 1.
pub const FIRST_VERSION: &str = "1";
/// The MCAP metadata record that describes a file.
pub const METADATA: &str = "spinal";
/// The one that describes a channel of the caller's, before its first message.
pub const CHANNEL_METADATA: &str = "spinal.channel";
/// The one that ends a whole file. Its `next_sequence` shows whether the last records were lost.
pub const END_METADATA: &str = "spinal.end";
pub const TOPIC: &str = "/spinal/replay";
/// As an input's age.
pub const UNKNOWN_AGE: i64 = i64::MIN;

const OPENING: &str = r#"{"record":""#;
const CLOSING: &str = r#""}"#;

/// What a record is about.
///
/// A tick's body is a [`Tick`], its packed inputs and outputs, and from format 2 on its pace, its [`Overruns`] and each
/// input's age as an `i64`. A fault's or a skip's is a [`Note`] and its texts. Every other body is a [`Change`], the
/// guard settings as JSON, and a snapshot: the state after the change.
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
    Fault,
    Skip,
}

impl Kind {
    const ALL: [(Self, &str); 15] = [
        (Self::Tick, "tick"),
        (Self::Start, "start"),
        (Self::Snapshot, "snapshot"),
        (Self::Guards, "guards"),
        (Self::Reset, "reset"),
        (Self::Restore, "restore"),
        (Self::Clear, "clear"),
        (Self::Trip, "trip"),
        (Self::Swap, "swap"),
        (Self::Pause, "pause"),
        (Self::Resume, "resume"),
        (Self::Stale, "stale"),
        (Self::Mode, "mode"),
        (Self::Fault, "fault"),
        (Self::Skip, "skip"),
    ];

    pub fn from_code(code: u32) -> Option<Self> {
        Self::ALL.get(code as usize).map(|kind| kind.0)
    }

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    /// Whether a replay can start from such a record.
    pub fn has_state(self) -> bool {
        !matches!(self, Self::Tick | Self::Fault | Self::Skip)
    }

    /// Whether its guard settings are news.
    pub fn shows_guards(self) -> bool {
        matches!(self, Self::Start | Self::Guards | Self::Swap)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    pub kind: u32,
    /// A robot's mode, counted from 1; else 0.
    pub mode: u32,
    /// Counts dropped records too, so that a gap shows.
    pub sequence: u64,
    pub time_ns: i64,
    pub body_bytes: u64,
}

impl Header {
    pub fn mode(&self) -> Option<usize> {
        (self.mode as usize).checked_sub(1)
    }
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

/// What a loop has counted since its last tick.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Overruns {
    pub missed_deadlines: u32,
    pub skipped_periods: u32,
}

/// The name of the cause follows, and then the message.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Note {
    pub tick: u64,
    pub cause: i32,
    pub name_bytes: u32,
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

pub fn checksum(record: &[u8]) -> [u8; 4] {
    crc32fast::hash(record).to_le_bytes()
}

/// A header, body and checksum, as a message.
pub fn encode(stored: &[u8]) -> String {
    [OPENING, &BASE64_STANDARD.encode(stored), CLOSING].concat()
}

/// A message's header and body, and the checksum that they should have.
pub fn decode(message: &[u8]) -> Option<(Vec<u8>, [u8; 4])> {
    let mut record =
        BASE64_STANDARD.decode(message.strip_prefix(OPENING.as_bytes())?.strip_suffix(CLOSING.as_bytes())?).ok()?;
    let checksum = *record.last_chunk()?;
    record.truncate(record.len() - size_of_val(&checksum));
    Some((record, checksum))
}
