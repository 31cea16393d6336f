//! Writes records as an MCAP file: exactly, for replay, and as JSON topics that viewers can plot.

use std::collections::BTreeMap;
use std::io::Write;

use mcap::records::{MessageHeader, Metadata};
use mcap::write::NoSeek;
use mcap::{McapResult, WriteOptions, Writer};
use serde_json::{Map, Value, json};

use super::record::{self, Change, Header, Kind, Tick};
use crate::tensor::DType;

/// A larger port, such as an image, is recorded but gets no topic.
const MOST_PLOTTED_VALUES: usize = 4096;

/// A port, as far as a plot needs it.
pub(crate) struct Signal {
    pub topic: String,
    pub dtype: DType,
    pub count: usize,
    /// One for each element, or none.
    pub names: Vec<String>,
}

impl Signal {
    fn schema(&self) -> Value {
        if self.names.is_empty() {
            return json!({ "values": { "type": "array", "items": { "type": "number" } } });
        }
        numbers(self.names.iter().map(String::as_str))
    }

    /// NaN and infinity become null.
    fn message(&self, bytes: &[u8]) -> Value {
        let values = (0..self.count).map(|index| Value::from(self.dtype.get(bytes, index)));
        match self.names.is_empty() {
            true => json!({ "values": values.collect::<Value>() }),
            false => self.names.iter().cloned().zip(values).collect::<Map<_, _>>().into(),
        }
    }
}

fn numbers<'a>(names: impl IntoIterator<Item = &'a str>) -> Value {
    names.into_iter().map(|name| (name.to_owned(), json!({ "type": "number" }))).collect::<Map<_, _>>().into()
}

pub(super) struct Plots {
    file: Writer<NoSeek<Box<dyn Write + Send>>>,
    /// The inputs and then the outputs, each with its channel if it has one.
    signals: Vec<(Signal, Option<u16>)>,
    input_count: usize,
    replay: u16,
    timing: u16,
    events: u16,
}

impl Plots {
    pub fn new(file: Box<dyn Write + Send>, inputs: Vec<Signal>, outputs: Vec<Signal>) -> McapResult<Self> {
        // Without chunks, all that was written survives a crash, and no index grows in memory.
        let options = WriteOptions::new().use_chunks(false).disable_seeking(true);
        let mut file = options.library(concat!("spinal ", env!("CARGO_PKG_VERSION"))).create(NoSeek::new(file))?;
        let keys = record::origin().into_iter().chain([("format", record::VERSION.into())]);
        let metadata = keys.map(|(key, value)| (key.to_owned(), value)).collect();
        file.write_metadata(&Metadata { name: record::METADATA.into(), metadata })?;

        let mut channel = |topic: &str, properties: Value| {
            let schema = json!({ "type": "object", "properties": properties }).to_string();
            let name = format!("spinal{}", topic.replace('/', "."));
            let schema = file.add_schema(&name, "jsonschema", schema.as_bytes())?;
            file.add_channel(schema, topic, "json", &BTreeMap::new())
        };
        let replay = channel(record::TOPIC, json!({ "record": { "type": "string", "contentEncoding": "base64" } }))?;
        let timing =
            channel("/timing", numbers(["tick", "status", "wake_delay_us", "compute_us", "release_error_us"]))?;
        let event =
            json!({ "event": { "type": "string" }, "tick": { "type": "number" }, "guards": { "type": "string" } });
        let events = channel("/events", event)?;
        let input_count = inputs.len();
        let with_channel = |signal: Signal| {
            let id =
                (signal.count <= MOST_PLOTTED_VALUES).then(|| channel(&signal.topic, signal.schema())).transpose()?;
            Ok((signal, id))
        };
        let signals = inputs.into_iter().chain(outputs).map(with_channel).collect::<McapResult<_>>()?;
        file.flush()?;
        Ok(Self { file, signals, input_count, replay, timing, events })
    }

    /// Writes a header and body that this process made.
    pub fn write(&mut self, bytes: &[u8]) -> McapResult<()> {
        let (header, body) = record::split::<Header>(bytes).expect("a whole record");
        let time = header.time_ns.max(0) as u64;
        let mut publish = |channel_id, message: String| {
            let header =
                MessageHeader { channel_id, sequence: header.sequence as u32, log_time: time, publish_time: time };
            self.file.write_to_known_channel(&header, message.as_bytes())
        };
        publish(self.replay, record::encode(bytes))?;

        if header.kind != Kind::Tick as u64 {
            let (change, rest) = record::split::<Change>(body).expect("a whole change");
            let mut event = json!({ "event": Kind::name(header.kind), "tick": change.tick });
            if [Kind::Start, Kind::Guards, Kind::Swap].map(|kind| kind as u64).contains(&header.kind) {
                event["guards"] = String::from_utf8_lossy(&rest[..change.guards_bytes as usize]).into();
            }
            return publish(self.events, event.to_string());
        }
        let (tick, mut ports) = record::split::<Tick>(body).expect("a whole tick");
        let microseconds = |nanoseconds: i64| nanoseconds as f64 / 1e3;
        let timing = json!({
            "tick": tick.number,
            "status": tick.status,
            "wake_delay_us": microseconds(tick.timing.wake_delay_ns),
            "compute_us": microseconds(tick.timing.compute_ns),
            "release_error_us": microseconds(tick.timing.release_error_ns),
        });
        publish(self.timing, timing.to_string())?;
        let present = if tick.has_outputs != 0 { self.signals.len() } else { self.input_count };
        for (signal, channel) in &self.signals[..present] {
            let bytes;
            (bytes, ports) = ports.split_at(signal.count * signal.dtype.size());
            channel.map_or(Ok(()), |channel| publish(channel, signal.message(bytes).to_string()))?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> McapResult<()> {
        self.file.flush()
    }

    pub fn finish(mut self) -> McapResult<()> {
        self.file.finish()?;
        Ok(self.file.into_inner().flush()?)
    }
}
