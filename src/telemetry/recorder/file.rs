//! Writes one MCAP file: the exact records, for replay, and JSON topics that viewers can plot.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, BufWriter};
use std::sync::Arc;
use std::time::SystemTime;

use mcap::records::{MessageHeader, Metadata};
use mcap::write::NoSeek;
use mcap::{McapError, WriteOptions, Writer};
use serde_json::{Map, Value, json};

use super::channel::Sample;
use super::writer::{Item, Record};
use crate::telemetry::record::{self, Change, Header, Kind, Note, Overruns, Tick};
use crate::telemetry::signal::Signal;

/// What MCAP adds to a message: its header, and its entry in the chunk's index.
const MESSAGE_OVERHEAD: u64 = 31 + 16;

/// What every file of a recording says of itself.
pub(crate) struct Contents {
    pub metadata: Vec<(&'static str, String)>,
    pub inputs: Vec<Signal>,
    pub outputs: Vec<Signal>,
    pub modes: Vec<String>,
}

/// Chunks end only where the writer is flushed, and so never inside a record. Nothing seeks, so a pipe will do.
pub(crate) fn mcap_options() -> WriteOptions {
    let options = WriteOptions::new().chunk_size(None).compression_threads(0).disable_seeking(true);
    // The fastest level suits digits: those up to 5 make larger files.
    options.compression_level(1).library(concat!("spinal ", env!("CARGO_PKG_VERSION")))
}

pub(super) struct McapFile {
    mcap: Writer<NoSeek<BufWriter<File>>>,
    disk: File,
    contents: Arc<Contents>,
    topics: HashMap<String, u16>,
    next_sequence: u64,
    time_ns: i64,
    items: u64,
    /// The bytes on the disk, those of the open chunk before compression, and those that the summary will take.
    file_bytes: u64,
    chunk_bytes: u64,
    summary_bytes: u64,
}

fn io_error(cause: McapError) -> io::Error {
    io::Error::other(std::error::Error::source(&cause).unwrap_or(&cause).to_string())
}

fn properties(fields: &[(&str, &str)]) -> Value {
    fields.iter().map(|&(name, kind)| (name.to_owned(), json!({ "type": kind }))).collect::<Map<_, _>>().into()
}

impl McapFile {
    pub fn new(disk: File, contents: Arc<Contents>, first_sequence: u64, wall_time: SystemTime) -> io::Result<Self> {
        let mcap = mcap_options().create(NoSeek::new(BufWriter::new(disk.try_clone()?))).map_err(io_error)?;
        let mut file = Self {
            mcap,
            disk,
            contents: Arc::clone(&contents),
            topics: HashMap::new(),
            next_sequence: first_sequence,
            time_ns: 0,
            items: 0,
            file_bytes: 0,
            chunk_bytes: 0,
            summary_bytes: 1024,
        };
        let own = [
            ("format", record::VERSION.into()),
            ("first_sequence", first_sequence.to_string()),
            ("wall_time", humantime::format_rfc3339_millis(wall_time.max(SystemTime::UNIX_EPOCH)).to_string()),
        ];
        file.describe(record::METADATA, &[&contents.metadata[..], &own].concat())?;

        file.add_topic(record::TOPIC, json!({ "record": { "type": "string", "contentEncoding": "base64" } }))?;
        let timing = ["tick", "status", "wake_delay_us", "compute_us", "release_error_us"];
        let timing = timing.into_iter().chain(["missed_deadlines", "skipped_periods"]).map(|name| (name, "number"));
        file.add_topic("/timing", properties(&Vec::from_iter(timing)))?;
        let texts = ["event", "guards", "mode", "cause", "message"].map(|name| (name, "string"));
        file.add_topic("/events", properties(&[&texts[..], &[("tick", "number"), ("records", "number")]].concat()))?;
        for signal in contents.inputs.iter().chain(&contents.outputs).filter(|signal| signal.is_plotted()) {
            file.add_topic(&signal.topic, signal.properties())?;
        }
        file.flush(false)?;
        Ok(file)
    }

    fn describe(&mut self, name: &str, fields: &[(&str, String)]) -> io::Result<()> {
        let mut metadata = BTreeMap::new();
        metadata.extend(fields.iter().map(|(key, value)| (key.to_string(), value.clone())));
        self.mcap.write_metadata(&Metadata { name: name.into(), metadata }).map_err(io_error)?;
        self.flush(false)
    }

    fn add_topic(&mut self, topic: &str, properties: Value) -> io::Result<()> {
        let schema = json!({ "type": "object", "properties": properties }).to_string();
        let name = format!("spinal{}", topic.replace('/', "."));
        self.summary_bytes += (schema.len() + 2 * name.len() + 128) as u64;
        let schema = self.mcap.add_schema(&name, "jsonschema", schema.as_bytes()).map_err(io_error)?;
        let channel = self.mcap.add_channel(schema, topic, "json", &BTreeMap::new()).map_err(io_error)?;
        self.topics.insert(topic.into(), channel);
        Ok(())
    }

    /// The most that the file would take, were it finished now.
    pub fn size(&self) -> u64 {
        self.file_bytes + self.chunk_bytes + self.summary_bytes
    }

    pub fn chunk_bytes(&self) -> u64 {
        self.chunk_bytes
    }

    pub fn items(&self) -> u64 {
        self.items
    }

    /// All messages of a record have its sequence number and its time. `measured_ns` is their publish time.
    fn publish(&mut self, topic: &str, sequence: u64, measured_ns: i64, message: &[u8]) -> io::Result<()> {
        let [log_time, publish_time] = [self.time_ns, measured_ns].map(|time| time.max(0) as u64);
        let header =
            MessageHeader { channel_id: self.topics[topic], sequence: sequence as u32, log_time, publish_time };
        self.chunk_bytes += message.len() as u64 + MESSAGE_OVERHEAD;
        self.mcap.write_to_known_channel(&header, message).map_err(io_error)
    }

    fn publish_json(&mut self, topic: &str, sequence: u64, message: &Value) -> io::Result<()> {
        self.publish(topic, sequence, self.time_ns, message.to_string().as_bytes())
    }

    pub fn write(&mut self, item: &Item) -> io::Result<()> {
        self.items += 1;
        match item {
            Item::Record(record) => self.write_record(record),
            Item::Sample(sample) => self.write_sample(sample),
        }
    }

    fn write_sample(&mut self, Sample { signal, sequence, time_ns, values }: &Sample) -> io::Result<()> {
        if !self.topics.contains_key(&signal.topic) {
            let labels = [("topic", signal.topic.clone()), ("elements", json!(signal.names).to_string())];
            self.describe(record::CHANNEL_METADATA, &labels)?;
            self.add_topic(&signal.topic, signal.properties())?;
        }
        self.time_ns = *time_ns;
        self.publish(&signal.topic, *sequence, *time_ns, &signal.message(values)?)
    }

    fn write_record(&mut self, record: &Record) -> io::Result<()> {
        let Header { sequence, time_ns, .. } = record.header;
        self.time_ns = time_ns;
        self.note_losses(sequence)?;
        self.next_sequence = sequence + 1;

        let mut stored = [&record.bytes[..], &record::checksum(&record.bytes)].concat();
        if record.kind == Kind::Tick {
            self.write_tick(sequence, &mut stored[size_of::<Header>()..record.bytes.len()])?;
        } else {
            self.publish_json("/events", sequence, &self.event(record))?;
        }
        self.publish(record::TOPIC, sequence, time_ns, record::encode(&stored).as_bytes())
    }

    fn note_losses(&mut self, sequence: u64) -> io::Result<()> {
        match sequence.saturating_sub(self.next_sequence) {
            0 => Ok(()),
            lost => self.publish_json("/events", sequence, &json!({ "event": "lost", "records": lost })),
        }
    }

    fn event(&self, record: &Record) -> Value {
        let (mut event, text) = (json!({ "event": record.kind.name() }), |bytes| String::from_utf8_lossy(bytes).into());
        if record.kind.has_state() {
            let (change, rest) = record::split::<Change>(record.body()).expect("a whole change");
            event["tick"] = change.tick.into();
            if record.kind.shows_guards() {
                event["guards"] = text(&rest[..change.guards_bytes as usize]);
            }
        } else {
            let (note, rest) = record::split::<Note>(record.body()).expect("a whole note");
            let (cause, message) = rest.split_at(note.name_bytes as usize);
            (event["tick"], event["cause"], event["message"]) = (note.tick.into(), text(cause), text(message));
        }
        if let Some(mode) = record.header.mode().and_then(|mode| self.contents.modes.get(mode)) {
            event["mode"] = mode.as_str().into();
        }
        event
    }

    /// Publishes a tick's topics, and zeroes in its body what they give exactly.
    fn write_tick(&mut self, sequence: u64, body: &mut [u8]) -> io::Result<()> {
        let contents = Arc::clone(&self.contents);
        let (ports, ages) = body.split_at_mut(body.len() - size_of::<i64>() * contents.inputs.len());
        let (tick, _) = record::split::<Tick>(ports).expect("a whole tick");
        let overruns: Overruns = bytemuck::pod_read_unaligned(&ports[ports.len() - size_of::<Overruns>()..]);
        let microseconds = |nanoseconds: i64| nanoseconds as f64 / 1e3;
        let timing = json!({
            "tick": tick.number,
            "status": tick.status,
            "wake_delay_us": microseconds(tick.timing.wake_delay_ns),
            "compute_us": microseconds(tick.timing.compute_ns),
            "release_error_us": microseconds(tick.timing.release_error_ns),
            "missed_deadlines": overruns.missed_deadlines,
            "skipped_periods": overruns.skipped_periods,
        });
        self.publish_json("/timing", sequence, &timing)?;

        let mut ages = ages.chunks_exact(size_of::<i64>()).map(bytemuck::pod_read_unaligned::<i64>);
        let mut rest = &mut ports[size_of::<Tick>()..];
        for signal in contents.inputs.iter().chain(contents.outputs.iter().filter(|_| tick.has_outputs != 0)) {
            let bytes = rest.split_off_mut(..signal.byte_count()).expect("a whole tick");
            let age = ages.next().filter(|&age| age != record::UNKNOWN_AGE).unwrap_or(0);
            if signal.is_plotted() {
                self.publish(&signal.topic, sequence, self.time_ns.saturating_sub(age), &signal.message(bytes)?)?;
            }
            if signal.is_exact(bytes) {
                bytes.fill(0);
            }
        }
        Ok(())
    }

    /// Ends the chunk. With `syncs` it then survives a loss of power too.
    pub fn flush(&mut self, syncs: bool) -> io::Result<()> {
        self.mcap.flush().map_err(io_error)?;
        (self.file_bytes, self.chunk_bytes) = (self.disk.metadata()?.len(), 0);
        self.summary_bytes += 128 + 10 * self.topics.len() as u64;
        if syncs { self.sync() } else { Ok(()) }
    }

    fn sync(&self) -> io::Result<()> {
        match self.disk.sync_data() {
            // A pipe has nothing to sync, and some file systems cannot.
            Err(cause) if matches!(cause.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported) => Ok(()),
            result => result,
        }
    }

    pub fn finish(mut self, next_sequence: u64) -> io::Result<()> {
        self.note_losses(next_sequence)?;
        let next_sequence = next_sequence.max(self.next_sequence).to_string();
        self.describe(record::END_METADATA, &[("next_sequence", next_sequence)])?;
        self.mcap.finish().map_err(io_error)?;
        self.sync()
    }

    /// Leaves the file as it is, since a summary would make it look whole.
    pub fn abandon(self) {
        drop(self.mcap.into_inner());
    }
}
