//! YAML files, and a description as it is written in any dialect. Nothing here is checked against anything else.

use std::borrow::Cow;
use std::collections::HashSet;

use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::error::{Result, error};

/// In YAML, either ends a line by itself.
const LINE_BREAKS: [char; 2] = ['\n', '\r'];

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
    #[serde(default)]
    pub spatial: Value,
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

pub(crate) fn parse<T: for<'de> Deserialize<'de>>(data: &[u8]) -> Result<T> {
    // Strict, because a quaternion's `y` is a name and not a boolean. One list of joints may serve every port.
    let budget = serde_saphyr::budget! { enforce_alias_anchor_ratio: false };
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false, budget: budget, non_finite_float_policy: serde_saphyr::options::NonFiniteFloatPolicy::PassThrough };
    serde_saphyr::from_str_with_options(&text(data), options)
        .map_err(|cause| error!(InvalidFile, "{cause}; correct the YAML there, or copy or export it again"))
}

/// A rate or a period, quoted or not.
pub(super) fn positive(written: &Value, what: &str) -> Result<f64> {
    let number = written.as_f64().or_else(|| written.as_str()?.trim().parse().ok());
    let number = number.filter(|number| number.is_normal() && *number > 0.0);
    number.ok_or_else(|| error!(InvalidFile, "{what} is {written}; give a positive number"))
}

/// How many of `models` and `pipeline` a file has at its top level, even if it is damaged.
pub(crate) fn count_main_keys(data: &[u8]) -> usize {
    let text = text(data);
    let keys = ["models", "pipeline"];
    let count =
        keys.iter().filter(|key| text.split(LINE_BREAKS).any(|line| line.starts_with(&format!("{key}:")))).count();
    if count > 0 || !keys.iter().any(|key| text.contains(key)) {
        return count;
    }
    // They may also be quoted, indented, or written as JSON.
    parse::<IndexMap<String, IgnoredAny>>(data)
        .map_or(0, |top| keys.iter().filter(|key| top.contains_key(**key)).count())
}

/// The words that stand before a colon, outside comments: a file's keys at any depth, even if it is damaged.
pub(crate) fn all_keys(data: &[u8]) -> HashSet<String> {
    let text = text(data);
    let before_colons =
        text.split(LINE_BREAKS).flat_map(|line| line.split('#').next().unwrap_or(line).rsplit(':').skip(1));
    let words = before_colons
        .filter_map(|before| before.trim_end_matches(['"', '\'', ' ']).rsplit([' ', '\t', '"', '\'', '{', ',']).next());
    words.map(String::from).collect()
}

/// Whether a flag is on, or a key holds anything but a way of writing "no".
pub(crate) fn is_set(flag: &Value) -> bool {
    match flag {
        Value::Null | Value::Bool(false) => false,
        Value::String(word) => !["no", "off", "n", "false"].contains(&word.to_lowercase().as_str()),
        other => other != 0,
    }
}

/// UTF-8, or the UTF-16 that Windows tools save with a byte-order mark.
pub(crate) fn text(data: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(data).0
}
