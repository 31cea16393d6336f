//! Puts a file's messages back together into the records that the tick made.

use std::collections::HashMap;
use std::path::Path;

use bytemuck::Pod;
use mcap::records::Record as McapRecord;

use super::container::Container;
use super::description::Description;
use crate::error::{Error, Result, error};
use crate::float_mode::StandardMode;
use crate::instance::{Pace, Packing};
use crate::telemetry::Signal;
use crate::telemetry::record::{self, Change, Header, Kind, Overruns, Tick};

pub(super) fn damaged(cause: impl std::fmt::Display) -> Error {
    error!(InvalidFile, "the recording is damaged: {cause}")
}

pub(super) struct Record {
    pub header: Header,
    pub kind: Kind,
    /// How many are missing just before it.
    pub lost: u64,
    bytes: Vec<u8>,
    /// For a tick, what the topics show of each input, output and channel. It is empty where they show nothing.
    pub plotted: Vec<Vec<f64>>,
}

/// A tick's body.
pub(super) struct TickParts<'a> {
    pub tick: Tick,
    pub inputs: &'a [u8],
    pub outputs: &'a [u8],
    /// Format 1 has none of these.
    pub pace: Option<Pace>,
    pub overruns: Overruns,
    pub ages: &'a [u8],
}

impl TickParts<'_> {
    /// All that can be told without knowing the ports.
    pub fn bare(tick: Tick) -> Self {
        Self { tick, inputs: &[], outputs: &[], pace: None, overruns: Overruns::default(), ages: &[] }
    }

    pub fn age_ns(&self, input: usize) -> Option<i64> {
        let (age, _) = record::split::<i64>(self.ages.get(input * size_of::<i64>()..)?)?;
        Some(age).filter(|&age| age != record::UNKNOWN_AGE)
    }
}

impl Record {
    pub fn split<T: Pod>(&self) -> Result<(T, &[u8])> {
        record::split(&self.bytes[size_of::<Header>()..]).ok_or_else(too_short)
    }

    /// With the guards' settings and the snapshot.
    pub fn change(&self) -> Result<(Change, &[u8], &[u8])> {
        let (change, rest) = self.split::<Change>()?;
        let (guards, snapshot) = rest.split_at_checked(change.guards_bytes as usize).ok_or_else(too_short)?;
        Ok((change, guards, snapshot))
    }

    pub fn tick(&self, inputs: &Packing, outputs: &Packing) -> Result<TickParts<'_>> {
        let (tick, rest) = self.split::<Tick>()?;
        let (inputs, rest) = rest.split_at_checked(inputs.bytes).ok_or_else(too_short)?;
        let (outputs, rest) = rest.split_at_checked(outputs.bytes).ok_or_else(too_short)?;
        let (pace, rest) = record::split::<Pace>(rest).unzip();
        let (overruns, ages) = rest.and_then(record::split::<Overruns>).unwrap_or_default();
        Ok(TickParts { tick, inputs, outputs, pace, overruns, ages })
    }
}

fn too_short() -> Error {
    damaged("a record is too short")
}

pub(super) struct Records {
    pub file: Container,
    pub description: Description,
    signals: Vec<Signal>,
    /// For each MCAP channel that matters, its signal; or none, for the records' own.
    topics: HashMap<u16, Option<usize>>,
    /// The messages that share a sequence number, so far. A channel's wait for the next tick.
    sequence: Option<u32>,
    encoded: Option<Vec<u8>>,
    plotted: Vec<Vec<f64>>,
    next_sequence: u64,
    lost: u64,
    /// Whether a wrong checksum is an error, and not a gap.
    pub is_strict: bool,
    has_ended: bool,
}

impl Records {
    pub fn open(path: &Path) -> Result<Self> {
        let description = Description::read(path)?;
        let signals = description.signals();
        Ok(Self {
            file: Container::open(path)?,
            topics: HashMap::new(),
            sequence: None,
            encoded: None,
            plotted: vec![Vec::new(); signals.len()],
            next_sequence: description.first_sequence,
            lost: 0,
            is_strict: false,
            has_ended: false,
            description,
            signals,
        })
    }

    pub fn next(&mut self) -> Result<Option<Record>> {
        let _mode = StandardMode::enter();
        while let Some(entry) = self.file.next()? {
            match entry {
                McapRecord::Channel(channel) if channel.topic == record::TOPIC => {
                    self.topics.insert(channel.id, None);
                }
                McapRecord::Channel(channel) => {
                    let signal = self.signals.iter().position(|signal| signal.topic == channel.topic);
                    self.topics.extend(signal.map(|signal| (channel.id, Some(signal))));
                }
                McapRecord::Message { header, data } => {
                    let Some(&topic) = self.topics.get(&header.channel_id) else { continue };
                    let is_next = self.sequence.replace(header.sequence) != Some(header.sequence);
                    let record = if is_next { self.assemble()? } else { None };
                    match topic.map(|at| (at, &self.signals[at])) {
                        Some((at, signal)) => {
                            self.plotted[at] =
                                signal.values(&data).filter(|it| it.len() == signal.count).unwrap_or_default();
                        }
                        None => self.encoded = Some(data.into_owned()),
                    }
                    if record.is_some() {
                        return Ok(record);
                    }
                }
                _ => {}
            }
        }
        self.has_ended = true;
        self.assemble()
    }

    fn assemble(&mut self) -> Result<Option<Record>> {
        let ports = self.description.inputs.len() + self.description.outputs.len();
        let mut plotted: Vec<_> = self.plotted[..ports].iter_mut().map(std::mem::take).collect();
        let Some(encoded) = self.encoded.take() else { return Ok(None) };
        let Some((header, kind, bytes)) = self.decode(&encoded, &plotted) else {
            let wrong = || damaged(format_args!("the checksum of record {} is wrong", self.next_sequence));
            return if self.is_strict { Err(wrong()) } else { Ok(None) };
        };
        if kind == Kind::Tick {
            plotted.extend(self.plotted[ports..].iter_mut().map(std::mem::take));
        }
        let lost = header.sequence.abs_diff(self.next_sequence);
        (self.next_sequence, self.lost) = (header.sequence.wrapping_add(1), self.lost.saturating_add(lost));
        Ok(Some(Record { header, kind, lost, bytes, plotted }))
    }

    fn decode(&self, encoded: &[u8], plotted: &[Vec<f64>]) -> Option<(Header, Kind, Vec<u8>)> {
        let (mut bytes, checksum) = record::decode(encoded)?;
        let (header, _) = record::split::<Header>(&bytes)?;
        let kind = Kind::from_code(header.kind)?;
        if kind == Kind::Tick && self.description.has_labels {
            let mut rest = bytes.get_mut(size_of::<Header>() + size_of::<Tick>()..)?;
            for (signal, values) in self.signals.iter().zip(plotted) {
                let port = rest.split_off_mut(..signal.byte_count())?;
                if signal.dtype.is_float() && values.iter().all(|value| value.is_finite()) {
                    values.iter().enumerate().for_each(|(element, &value)| signal.dtype.put(port, element, value));
                }
            }
        }
        (record::checksum(&bytes) == checksum).then_some((header, kind, bytes))
    }

    /// The records that were dropped after the last one in the file.
    pub fn lost_at_end(&self) -> u64 {
        self.description.end_sequence.filter(|_| self.has_ended).map_or(0, |end| end.saturating_sub(self.next_sequence))
    }

    /// What is known to be wrong with the file.
    pub fn notes(&self) -> Vec<String> {
        let (Description { has_labels, end_sequence, .. }, file) = (&self.description, &self.file);
        let lacks_index = file.has_ended() && !file.has_footer;
        let mut notes = Vec::new();
        if lacks_index || (*has_labels && end_sequence.is_none()) {
            let remedy = if lacks_index { ", and `spinal repair` makes it whole for other programs" } else { "" };
            notes.push(format!("the file is cut short, as by a crash; it was read as far as it goes{remedy}"));
        }
        let counts = [
            (file.damaged_chunks, "of the file's chunks are damaged, and were left out"),
            (self.lost, "records are missing"),
            (self.lost_at_end(), "records were lost at the end, so the run went on for longer than the file shows"),
        ];
        notes.extend(counts.iter().filter(|it| it.0 > 0).map(|(count, what)| format!("{count} {what}")));
        notes
    }
}
