//! Reads what the recorder wrote. Every reader streams, so a file's length does not matter.

mod container;
mod description;
mod entry;
mod feeding;
mod records;
mod repair;
mod replay;
mod verify;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

pub use self::entry::{Entry, RecordedEvent, RecordedTick};
use self::records::{Record, Records};
pub use self::replay::{Replay, ReplayedTick};
pub(super) use self::verify::verify;
use crate::bundle::Port;
use crate::error::{Context, Result};
use crate::instance::Packing;
use crate::telemetry::record::Kind;

/// A recording that is being read: an iterator over its ticks and events. It needs no pipeline, and reads a file that a
/// crash cut short as far as that goes.
///
/// ```
/// use spinal::{Entry, Recording};
///
/// let mut run = Recording::open("tests/released/8bcf414/files/quadruped.mcap")?;
/// assert_eq!(run.inputs()[0].name, "observe/joint_pos");
/// let ticks = run.by_ref().filter(|entry| matches!(entry, Ok(Entry::Tick(_)))).count();
/// assert!(ticks > 0 && run.notes().is_empty());
/// # Ok::<(), spinal::Error>(())
/// ```
pub struct Recording {
    path: PathBuf,
    records: Records,
    packings: [Packing; 2],
    /// A record that waits behind the news of those that are missing before it.
    waiting: Option<Record>,
    /// The number of the next tick, and the time of the last record.
    position: (u64, i64),
    has_ended: bool,
}

impl Recording {
    /// Opens a recording of any format.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let records = Records::open(path).at(path.display())?;
        let packings = [&records.description.inputs, &records.description.outputs].map(Packing::of);
        Ok(Self { path: path.into(), records, packings, waiting: None, position: (0, 0), has_ended: false })
    }

    /// The pipeline's inputs. Format 1 has only their names and their elements', and leaves out those that are large.
    pub fn inputs(&self) -> &[Port] {
        &self.records.description.inputs
    }

    /// The pipeline's outputs, likewise.
    pub fn outputs(&self) -> &[Port] {
        &self.records.description.outputs
    }

    /// The caller's own [channels](crate::Channel).
    pub fn channels(&self) -> &[Port] {
        &self.records.description.channels
    }

    /// The names of a robot's modes.
    pub fn modes(&self) -> &[String] {
        &self.records.description.modes
    }

    /// The ticks per second that the pipeline was exported for, if it said.
    pub fn frequency(&self) -> Option<f64> {
        self.records.description.frequency
    }

    /// `format`, `spinal` and `processor`; and from format 2 on `pipeline`, `fingerprint`, `device`, `simd`, `weights`
    /// and `wall_time`, which is when the file begins.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.records.description.metadata
    }

    /// How much of the file has been read, from 0 to 1.
    pub fn progress(&self) -> f64 {
        self.records.file.progress()
    }

    /// What is lost or damaged in the part that has been read.
    pub fn notes(&self) -> Vec<String> {
        self.records.notes()
    }

    fn read_entry(&mut self) -> Result<Option<Entry>> {
        loop {
            let Some(mut record) = self.waiting.take().map_or_else(|| self.records.next(), |it| Ok(Some(it)))? else {
                self.has_ended = true;
                let lost = Some(self.records.lost_at_end()).filter(|&lost| lost > 0);
                return Ok(lost.map(|lost| Entry::Event(RecordedEvent::lost(lost, self.position.0, self.position.1))));
            };
            if record.lost > 0 {
                let event =
                    RecordedEvent::lost(std::mem::take(&mut record.lost), self.position.0, record.header.time_ns);
                self.waiting = Some(record);
                return Ok(Some(Entry::Event(event)));
            }
            self.position.1 = record.header.time_ns;
            match record.kind {
                Kind::Snapshot => {}
                Kind::Tick => {
                    let tick = RecordedTick::new(&record, &self.records.description, &self.packings)?;
                    self.position.0 = tick.number.wrapping_add(1);
                    return Ok(Some(Entry::Tick(tick)));
                }
                _ => return Ok(Some(Entry::Event(RecordedEvent::new(&record, &self.records.description)?))),
            }
        }
    }
}

impl Iterator for Recording {
    type Item = Result<Entry>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.has_ended {
            return None;
        }
        self.read_entry().at(self.path.display()).inspect_err(|_| self.has_ended = true).transpose()
    }
}

impl fmt::Debug for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recording").field("path", &self.path).finish_non_exhaustive()
    }
}
