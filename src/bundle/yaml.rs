//! A description as it is written, in any dialect. Nothing here is checked against anything else.

use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::error::{Result, error};

#[derive(Deserialize)]
pub(super) struct Document {
    pub models: Option<IndexMap<String, Node>>,
    pub pipeline: Option<Pipeline>,
    /// The older dialect gives its period here, as `scene.dt`.
    #[serde(default)]
    pub semantic: Value,
}

#[derive(Deserialize)]
pub(super) struct Node {
    pub inputs: Option<Vec<Port>>,
    pub outputs: Option<Vec<Port>>,
    pub parameters: Option<Parameters>,
}

#[derive(Default, Deserialize)]
pub(super) struct Parameters {
    pub model_path: Option<String>,
    pub backend: Option<String>,
    pub md5sum: Option<String>,
    pub sha256sum: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Port {
    pub name: String,
    pub dtype: Option<String>,
    pub shape: Value,
    pub r#type: Option<String>,
    pub kind: Option<String>,
    #[serde(default)]
    pub is_setpoint: Value,
    #[serde(default)]
    pub element_names: Value,
    pub temporal_period_ms: Option<Value>,
    pub axes: Option<Vec<Option<Axis>>>,
}

#[derive(Deserialize)]
pub(super) struct Axis {
    pub kind: Option<String>,
    #[serde(default)]
    pub names: Value,
    pub period_ms: Option<Value>,
    #[serde(default)]
    pub variable: Value,
}

/// Ports by node, or targets by source.
pub(super) type Lists = Option<IndexMap<String, Option<Vec<String>>>>;

/// An unknown key here may be wiring, and dropped wiring makes a robot fall.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Pipeline {
    pub inputs: Lists,
    pub outputs: Lists,
    pub data_flow: Lists,
    pub feedback_flow: Lists,
    /// The older dialect's name for `feedback_flow`.
    pub feedback_connections: Lists,
    pub initial_values: Option<String>,
    pub configs: Option<Configs>,
}

#[derive(Deserialize)]
pub(super) struct Configs {
    pub frequency: Option<Value>,
}

pub(super) fn parse<T: for<'de> Deserialize<'de>>(data: &[u8]) -> Result<T> {
    let text = decode(data).ok_or_else(|| error!(InvalidFile, "it is not text; save it as UTF-8"))?;
    // Strict, because a quaternion's `y` is a name and not a boolean. One list of joints may serve every port.
    let budget = serde_saphyr::budget! { enforce_alias_anchor_ratio: false };
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false, budget: budget };
    serde_saphyr::from_str_with_options(&text, options)
        .map_err(|cause| error!(InvalidFile, "{cause}; correct the YAML there, or export the pipeline again"))
}

/// A rate or a period, quoted or not.
pub(super) fn positive(written: &Value, what: &str) -> Result<f64> {
    let number = written.as_f64().or_else(|| written.as_str()?.trim().parse().ok());
    let number = number.filter(|number| number.is_normal() && *number > 0.0);
    number.ok_or_else(|| error!(InvalidFile, "{what} is {written}; give a positive number"))
}

/// How many of `models` and `pipeline` a file has at its top level, even if it is damaged.
pub(super) fn count_main_keys(data: &[u8]) -> usize {
    let text = decode(data).unwrap_or_else(|| String::from_utf8_lossy(data).into_owned());
    let keys = ["models", "pipeline"];
    let count = keys.iter().filter(|key| text.lines().any(|line| line.starts_with(&format!("{key}:")))).count();
    if count > 0 {
        return count;
    }
    // They may also be quoted, indented, or written as JSON.
    parse::<IndexMap<String, IgnoredAny>>(data)
        .map_or(0, |top| keys.iter().filter(|key| top.contains_key(**key)).count())
}

/// UTF-8, or the UTF-16 that Windows tools save; either with a byte-order mark.
fn decode(data: &[u8]) -> Option<String> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&rest.as_chunks().0.iter().map(|&pair| unit(pair)).collect::<Vec<_>>()).ok()
    };
    match data {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    }
}
