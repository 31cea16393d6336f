//! A recording's ticks and events, as its readers see them.

use super::description::Description;
use super::records::Record;
use crate::bundle::Port;
use crate::error::{Result, Status};
use crate::instance::{Cause, Packing, Playback};
use crate::telemetry::record::{Kind, Note, Tick};

/// One thing that happened in a run.
///
/// ```
/// # use spinal::{Entry, Recording};
/// let first = Recording::open("tests/released/8bcf414/files/quadruped.mcap")?.next().unwrap()?;
/// assert!(matches!(first, Entry::Event(event) if event.name == "start"));
/// # Ok::<(), spinal::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Entry {
    /// A tick, whether it succeeded or not.
    Tick(RecordedTick),
    /// Anything else.
    Event(RecordedEvent),
}

/// A tick of a recording. Times are on the loop's clock, or else the monotonic one.
///
/// ```
/// # use spinal::{Entry, Recording};
/// for entry in Recording::open("tests/released/8bcf414/files/quadruped.mcap")? {
///     if let Entry::Tick(tick) = entry? {
///         assert!(tick.status.is_ok() && tick.inputs[0].len() == 12);
///     }
/// }
/// # Ok::<(), spinal::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RecordedTick {
    /// Counted from the instance's first.
    pub number: u64,
    /// When its inputs were sampled.
    pub time_ns: i64,
    /// The time that it stood for, or 0 if nothing gave one.
    pub period_ns: i64,
    /// Whether the caller stepped it. In a simulation, such ticks may lie much closer together than their period.
    pub is_stepped: bool,
    /// How it ended.
    pub status: Result<(), Status>,
    /// A robot's mode, as its place among [the recording's](super::Recording::modes).
    pub mode: Option<usize>,
    /// The deadlines that the loop missed since the tick before.
    pub missed_deadlines: u32,
    /// The periods that got no tick since then.
    pub skipped_periods: u32,
    /// How late the loop's thread woke.
    pub wake_delay_ns: i64,
    /// From the sampling to the commit.
    pub compute_ns: i64,
    /// How late the outputs left.
    pub release_error_ns: i64,
    /// Each input as it was sampled, before any guard.
    pub inputs: Vec<Vec<f64>>,
    /// When each input was measured, if a loop was told.
    pub measured_ns: Vec<Option<i64>>,
    /// Each output as it left: new, held or safe. They are empty if none did.
    pub outputs: Vec<Vec<f64>>,
    /// Each channel's last values since the tick before. It is empty if there were none.
    pub channels: Vec<Vec<f64>>,
}

/// An event of a recording.
///
/// ```
/// # use spinal::{Entry, Recording};
/// let entries = Recording::open("tests/released/8bcf414/files/probe.mcap")?.collect::<Result<Vec<_>, _>>()?;
/// assert!(entries.iter().any(|entry| matches!(entry, Entry::Event(event) if event.name == "swap")));
/// # Ok::<(), spinal::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RecordedEvent {
    /// `start`, `guards`, `reset`, `restore`, `clear`, `trip`, `swap`, `mode`, `pause`, `resume` or `stale`; `fault`;
    /// `skip`, for the first of a run of skipped ticks; or `lost`, for records that are missing.
    pub name: &'static str,
    /// The number of the tick that it belongs to, or of the next.
    pub tick: u64,
    /// When it happened.
    pub time_ns: i64,
    /// That of a fault or a skip.
    pub cause: Option<Cause>,
    /// The message of a fault, a skip or a loss; a new mode's name; or new guard settings, as JSON.
    pub text: String,
}

pub(super) fn values(port: &Port, bytes: &[u8]) -> Vec<f64> {
    (0..port.element_count()).map(|element| port.dtype.get(bytes, element)).collect()
}

impl RecordedTick {
    /// `packings` are those of the description's inputs and outputs.
    pub(super) fn new(record: &Record, description: &Description, packings: &[Packing; 2]) -> Result<Self> {
        let (tick, _) = record.split::<Tick>()?;
        let (inputs, rest) = record.plotted.split_at(description.inputs.len());
        let (outputs, channels) = rest.split_at(description.outputs.len());
        let mut it = Self {
            number: tick.number,
            time_ns: record.header.time_ns,
            period_ns: tick.period_ns,
            is_stepped: tick.timing.wake_delay_ns == 0 && tick.timing.release_error_ns == 0,
            status: Status::of_tick(tick.status),
            mode: record.header.mode().filter(|&mode| mode < description.modes.len()),
            missed_deadlines: 0,
            skipped_periods: 0,
            wake_delay_ns: tick.timing.wake_delay_ns,
            compute_ns: tick.timing.compute_ns,
            release_error_ns: tick.timing.release_error_ns,
            inputs: inputs.into(),
            measured_ns: vec![None; inputs.len()],
            outputs: outputs.into(),
            channels: channels.into(),
        };
        if description.has_labels {
            let parts = record.tick(&packings[0], &packings[1])?;
            let exact = |ports: &[Port], packing: &Packing, bytes: &[u8]| {
                ports.iter().zip(&packing.ranges).map(|(port, range)| values(port, &bytes[range.clone()])).collect()
            };
            it.inputs = exact(&description.inputs, &packings[0], parts.inputs);
            if tick.has_outputs != 0 {
                it.outputs = exact(&description.outputs, &packings[1], parts.outputs);
            }
            it.is_stepped = parts.pace.is_some_and(|pace| pace.playback() == Playback::Stepped);
            (it.missed_deadlines, it.skipped_periods) =
                (parts.overruns.missed_deadlines, parts.overruns.skipped_periods);
            it.measured_ns =
                (0..inputs.len()).map(|input| Some(it.time_ns.saturating_sub(parts.age_ns(input)?))).collect();
        }
        Ok(it)
    }
}

impl RecordedEvent {
    pub(super) fn new(record: &Record, description: &Description) -> Result<Self> {
        let (name, time_ns) = (record.kind.name(), record.header.time_ns);
        if !record.kind.has_state() {
            let (note, texts) = record.split::<Note>()?;
            let text = String::from_utf8_lossy(texts.get(note.name_bytes as usize..).unwrap_or_default()).into();
            return Ok(Self { name, tick: note.tick, time_ns, cause: Cause::from_code(note.cause), text });
        }
        let (change, guards, _) = record.change()?;
        let text = match record.kind {
            Kind::Mode => {
                record.header.mode().and_then(|mode| description.modes.get(mode)).cloned().unwrap_or_default()
            }
            kind if kind.shows_guards() => String::from_utf8_lossy(guards).into(),
            _ => String::new(),
        };
        Ok(Self { name, tick: change.tick, time_ns, cause: None, text })
    }

    pub(super) fn lost(records: u64, tick: u64, time_ns: i64) -> Self {
        Self { name: "lost", tick, time_ns, cause: None, text: format!("{records} records are missing") }
    }
}
