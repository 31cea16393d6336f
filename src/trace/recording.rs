//! Replays what the recorder wrote.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use mcap::McapError;
use mcap::records::Record;
use mcap::sans_io::linear_reader::{LinearReadEvent, LinearReader, LinearReaderOptions};

use super::compare::{Tolerance, Verification};
use crate::error::{Context, Error, Result, Status, bail, ensure, error};
use crate::instance::{Action, ActiveGuards, Breach, Cause, Instance, Pace, Packing, Verdict};
use crate::pipeline::Pipeline;
use crate::telemetry::record::{self, Change, Header, Kind, Tick};

const MOST_RECORD_BYTES: usize = 256 << 20;

pub(super) fn is_mcap(path: &Path) -> bool {
    let mut magic = [0; 8];
    path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok() && magic == mcap::MAGIC
}

/// Reads the file as a stream, so that its length does not matter.
pub(super) fn replay(pipeline: &Pipeline, path: &Path, tolerance: Option<Tolerance>) -> Result<Verification> {
    let unreadable = |cause| error!(Io, "cannot read the recording: {cause}");
    let mut file = std::io::BufReader::new(File::open(path).map_err(unreadable)?);
    let options = LinearReaderOptions::default().with_record_length_limit(MOST_RECORD_BYTES);
    let mut reader = LinearReader::new_with_options(options);
    let mut replay = Replay::new(pipeline, tolerance)?;
    while replay.report.passed() {
        match reader.next_event() {
            Some(Ok(LinearReadEvent::ReadRequest(wanted))) => {
                let count = file.read(reader.insert(wanted.min(1 << 20))).map_err(unreadable)?;
                reader.notify_read(count);
            }
            Some(Ok(LinearReadEvent::Record { data, opcode })) => {
                replay.take(mcap::parse_record(opcode, data).map_err(damaged)?)?;
            }
            Some(Err(McapError::UnexpectedEof)) => {
                replay.report.notes.push("the file is cut short; it was replayed as far as it goes".into());
                break;
            }
            Some(Err(cause)) => return Err(damaged(cause)),
            None => break,
        }
    }
    replay.finish()
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    error!(InvalidFile, "the recording is damaged: {cause}")
}

struct Replay {
    instance: Instance,
    inputs: Packing,
    outputs: Packing,
    tolerance: Option<Tolerance>,
    report: Verification,
    has_format: bool,
    has_pace: bool,
    channel: Option<u16>,
    next_sequence: u64,
    /// Whether the instance is in the state that the next recorded tick started from.
    is_in_step: bool,
    lost_records: u64,
    skipped_ticks: u64,
    has_other_pipeline: bool,
}

impl Replay {
    fn new(pipeline: &Pipeline, tolerance: Option<Tolerance>) -> Result<Self> {
        Ok(Self {
            instance: Instance::new(pipeline)?,
            inputs: Packing::of(pipeline.inputs()),
            outputs: Packing::of(pipeline.outputs()),
            tolerance,
            report: Verification::default(),
            has_format: false,
            has_pace: true,
            channel: None,
            next_sequence: 0,
            is_in_step: false,
            lost_records: 0,
            skipped_ticks: 0,
            has_other_pipeline: false,
        })
    }

    fn take(&mut self, entry: Record<'_>) -> Result<()> {
        match entry {
            Record::Metadata(entry) if entry.name == record::METADATA => {
                let value = |key| entry.metadata.get(key).map_or("", String::as_str);
                let (format, known) = (value("format"), record::VERSION);
                ensure!(
                    [record::FIRST_VERSION, known].contains(&format),
                    Unsupported,
                    "the recording has format {format:?}, and this Spinal reads 1 to {known}"
                );
                self.has_format = true;
                self.has_pace = format != record::FIRST_VERSION;
                for (key, ours) in record::origin().into_iter().filter(|(key, ours)| value(key) != ours) {
                    let note = format!("recorded with {key} {:?}, not {ours:?}: a tolerance may be needed", value(key));
                    self.report.notes.push(note);
                }
            }
            Record::Channel(channel) if channel.topic == record::TOPIC => self.channel = Some(channel.id),
            Record::Message { header, data } if Some(header.channel_id) == self.channel => {
                let place = format!("record {}", header.sequence);
                let bytes = record::decode(&data).ok_or_else(|| damaged("its checksum is wrong")).at(&place)?;
                self.play(&bytes).at(&place)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn play(&mut self, bytes: &[u8]) -> Result<()> {
        let short = || damaged("a record is too short");
        let (header, body) = record::split::<Header>(bytes).ok_or_else(short)?;
        if header.sequence != self.next_sequence {
            self.lost_records = self.lost_records.saturating_add(header.sequence.abs_diff(self.next_sequence));
            self.is_in_step = false;
        }
        self.next_sequence = header.sequence.wrapping_add(1);

        if header.kind != Kind::Tick as u64 {
            let (change, rest) = record::split::<Change>(body).ok_or_else(short)?;
            let (guards, snapshot) = rest.split_at_checked(change.guards_bytes as usize).ok_or_else(short)?;
            self.is_in_step = change.fingerprint == self.instance.pipeline().fingerprint();
            self.has_other_pipeline |= !self.is_in_step;
            if self.is_in_step {
                self.instance.exchange_guards(&mut ActiveGuards::from_json(guards, self.instance.pipeline())?, true);
                if !self.has_pace && self.instance.guards().needs_past && self.tolerance.is_none() {
                    self.tolerance = Some(Tolerance::default());
                    let note = "rates and blends rounded differently in format 1, so the usual tolerance was applied";
                    self.report.notes.push(note.into());
                }
                self.instance.restore(snapshot).map_err(|status| Error::new(status, self.instance.message()))?;
            }
        } else if self.is_in_step {
            let (tick, ports) = record::split::<Tick>(body).ok_or_else(short)?;
            let size = self.inputs.bytes + self.outputs.bytes + if self.has_pace { size_of::<Pace>() } else { 0 };
            ensure!(ports.len() == size, InvalidFile, "a tick has other ports");
            let (inputs, rest) = ports.split_at(self.inputs.bytes);
            let (outputs, pace) = rest.split_at(self.outputs.bytes);
            let pace = record::split::<Pace>(pace).map(|(pace, _)| pace).unwrap_or_else(|| {
                self.instance.forget_what_format_1_lacks();
                Pace::stepped(tick.period_ns, tick.period_ns)
            });
            self.tick(&tick, &pace, inputs, outputs);
        } else {
            self.skipped_ticks += 1;
        }
        Ok(())
    }

    fn tick(&mut self, tick: &Tick, pace: &Pace, inputs: &[u8], outputs: &[u8]) {
        for (input, range) in self.inputs.ranges.iter().enumerate() {
            self.instance.write_bytes(input, &inputs[range.clone()]);
        }
        let action = if tick.imposed_latches != 0 { Action::Latch } else { Action::Skip };
        let port = tick.imposed_port.try_into().ok();
        let imposed = Cause::from_code(tick.imposed_cause).map(|cause| Breach { port, ..Breach::new(cause, action) });
        // Lateness is found only after the computation.
        let early = imposed.filter(|breach| !matches!(breach.cause, Cause::Deadline | Cause::StaleOutput));
        let sampled = self.instance.sample(0, false);
        let verdict = self.instance.compute(early.map_or(sampled, Err));
        let result = self.instance.conclude(imposed.map_or(verdict, Verdict::Refused), pace);
        if result.is_ok() {
            if tick.has_outputs != 0 { self.instance.release() } else { self.instance.withhold() }
        }

        if Status::code(result) != tick.status {
            let ours = if result.is_ok() { "success" } else { self.instance.message() };
            self.report.failure =
                Some(format!("tick {} had status {}, but its replay gave: {ours}", tick.number, tick.status));
            return;
        }
        let expected = |output| (tick.has_outputs != 0).then(|| &outputs[self.outputs.range(output)]);
        self.report.compare(&mut self.instance, tick.number, self.tolerance, expected);
    }

    fn finish(mut self) -> Result<Verification> {
        ensure!(
            self.has_format,
            InvalidFile,
            "this MCAP file was not written by Spinal's recorder, or ends in its header"
        );
        if self.report.ticks == 0 && self.report.passed() {
            ensure!(
                !self.has_other_pipeline,
                InvalidFile,
                "it records another pipeline; load the same files, with the same options"
            );
            bail!(InvalidFile, "the recording holds no tick that can be replayed");
        }
        if self.lost_records > 0 {
            self.report
                .notes
                .push(format!("{} records are missing; the replay went on from snapshots", self.lost_records));
        }
        if self.skipped_ticks > 0 {
            let cause =
                if self.has_other_pipeline { "ran on another pipeline, or follow a gap" } else { "follow a gap" };
            self.report.notes.push(format!("{} ticks were not checked: they {cause}", self.skipped_ticks));
        }
        Ok(self.report)
    }
}
