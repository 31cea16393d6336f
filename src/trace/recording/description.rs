//! What a recording says of itself: its metadata, ports and channels.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use mcap::records::Record;
use serde_json::Value;

use super::container::{Container, MOST_RECORD_BYTES};
use crate::bundle::Port;
use crate::error::{Result, ensure, error};
use crate::telemetry::{Signal, record};
use crate::tensor::DType;

#[derive(Default)]
pub(super) struct Description {
    pub metadata: BTreeMap<String, String>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub channels: Vec<Port>,
    pub modes: Vec<String>,
    pub frequency: Option<f64>,
    /// Whether the ports are the pipeline's own. In format 1 they are only what the topics show: float64 along one axis.
    pub has_labels: bool,
    pub first_sequence: u64,
    /// The one after the last record that was meant for the file, if the file was closed.
    pub end_sequence: Option<u64>,
}

impl Description {
    /// A channel may begin anywhere, so this looks through the whole file; but not into its chunks, if it has labels.
    pub fn read(path: &Path) -> Result<Self> {
        let (mut file, mut it) = (Container::open(path)?, Self::default());
        let mut topics = Topics::default();
        while let Some(entry) = file.next()? {
            match entry {
                Record::Metadata(entry) if entry.name == record::METADATA => {
                    it.take_metadata(entry.metadata)?;
                    file.skips_chunks = it.has_labels;
                }
                Record::Metadata(entry) if entry.name == record::CHANNEL_METADATA => {
                    it.channels.extend(channel(&entry.metadata));
                }
                Record::Metadata(entry) if entry.name == record::END_METADATA => {
                    it.end_sequence = entry.metadata.get("next_sequence").and_then(|number| number.parse().ok());
                }
                _ if it.has_labels => {}
                entry => {
                    topics.take(entry);
                    if topics.are_known && !it.metadata.is_empty() && !file.has_chunks {
                        break;
                    }
                }
            }
        }
        ensure!(
            !it.metadata.is_empty(),
            InvalidFile,
            "this MCAP file was not written by Spinal's recorder, or ends in its header"
        );
        if !it.has_labels {
            (it.inputs, it.outputs) = (topics.ports("/inputs/"), topics.ports("/outputs/"));
        }
        Ok(it)
    }

    fn take_metadata(&mut self, mut metadata: BTreeMap<String, String>) -> Result<()> {
        let (format, known) = (metadata.get("format").map_or("", String::as_str), record::VERSION);
        ensure!(
            [record::FIRST_VERSION, known].contains(&format),
            Unsupported,
            "the recording has format {format:?}, and this Spinal reads 1 to {known}; upgrade it"
        );
        self.has_labels = metadata.contains_key("inputs");
        let mut take =
            |key| metadata.remove(key).and_then(|text| serde_json::from_str(&text).ok()).unwrap_or(Value::Null);
        let [inputs, outputs, modes, frequency, first] =
            ["inputs", "outputs", "modes", "frequency_hz", "first_sequence"].map(&mut take);
        if self.has_labels {
            let ports = |list: &Value| list.as_array()?.iter().map(Port::from_json).collect::<Option<Vec<_>>>();
            let bytes = |ports: &[Port]| ports.iter().map(Port::byte_count).sum::<usize>();
            let both =
                ports(&inputs).zip(ports(&outputs)).filter(|it| bytes(&it.0) + bytes(&it.1) <= MOST_RECORD_BYTES);
            (self.inputs, self.outputs) =
                both.ok_or_else(|| error!(InvalidFile, "the recording's list of ports is damaged"))?;
        }
        self.modes = modes.as_array().into_iter().flatten().filter_map(Value::as_str).map(String::from).collect();
        self.frequency = frequency.as_f64().filter(|&hertz| hertz > 0.0);
        (self.first_sequence, self.metadata) = (first.as_u64().unwrap_or(0), metadata);
        Ok(())
    }

    /// Those of the inputs, the outputs and the channels.
    pub fn signals(&self) -> Vec<Signal> {
        let groups = [("inputs", &self.inputs), ("outputs", &self.outputs), ("channels", &self.channels)];
        groups.into_iter().flat_map(|(folder, ports)| ports.iter().map(move |port| port.signal(folder))).collect()
    }
}

fn vector(name: &str, count: usize, names: Vec<String>) -> Port {
    let mut port = Port::unlabelled(name, DType::F64, &[count]);
    (port.short_name, port.axes[0].names) = (name.rsplit('/').next().unwrap_or(name).into(), names);
    port
}

fn channel(labels: &BTreeMap<String, String>) -> Option<Port> {
    let names: Vec<String> = serde_json::from_str(labels.get("elements")?).ok()?;
    Some(vector(labels.get("topic")?.strip_prefix("/channels/")?, names.len(), names))
}

/// Works out the ports of format 1 from its schemas, and the length of a list from its first message.
#[derive(Default)]
struct Topics {
    names_by_schema: HashMap<u16, Vec<String>>,
    by_channel: BTreeMap<u16, Signal>,
    are_known: bool,
}

impl Topics {
    fn take(&mut self, entry: Record<'_>) {
        match entry {
            Record::Schema { header, data } => {
                let schema: Value = serde_json::from_slice(&data).unwrap_or_default();
                let fields = schema["properties"].as_object().into_iter().flatten();
                let names = fields.filter(|(_, field)| field["type"] != "array").map(|(name, _)| name.clone());
                self.names_by_schema.insert(header.id, names.collect());
            }
            Record::Channel(channel) => {
                let names = self.names_by_schema.get(&channel.schema_id).cloned().unwrap_or_default();
                let signal = Signal::new(channel.topic, DType::F64, names.len(), names);
                self.by_channel.entry(channel.id).or_insert(signal);
            }
            Record::Message { header, data } if !self.are_known => {
                if let Some(signal) = self.by_channel.get_mut(&header.channel_id).filter(|signal| signal.count == 0) {
                    signal.count = signal.values(&data).map_or(0, |values| values.len());
                }
                self.are_known = self.by_channel.values().all(|signal| signal.count > 0);
            }
            _ => {}
        }
    }

    fn ports(&self, folder: &str) -> Vec<Port> {
        let port =
            |signal: &Signal| Some(vector(signal.topic.strip_prefix(folder)?, signal.count, signal.names.clone()));
        self.by_channel.values().filter_map(port).collect()
    }
}
