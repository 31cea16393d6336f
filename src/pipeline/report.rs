//! What `spinal inspect` shows. The JSON's fields are kept for good.

use serde::Serialize;
use serde_json::{Value, json};

use super::recipe::Share;
use super::{Pipeline, checks};
use crate::bundle::{Description, Feed, Format, Metadata, Port};
use crate::error::Result;
use crate::import::Model;
use crate::locate::{Entry, Found};
use crate::plan::Plan;

/// A pipeline's structure, which compiling flattens away.
#[derive(Default)]
pub(super) struct Outline {
    /// In the order in which they run.
    pub nodes: Vec<NodeOutline>,
    /// Each connection's output and input.
    pub forward: Vec<(String, String)>,
    pub feedback: Vec<(String, String)>,
    /// What looks like feedback, and is not wired.
    pub unwired: Vec<(String, String)>,
    /// The file that its recipe came from, and where that puts each term.
    pub recipe: Option<String>,
    pub observation: Vec<Share>,
    /// The length of the motion that its model holds.
    pub motion_frames: Option<usize>,
    /// Those of a description's files that it has no hash of.
    pub unhashed_files: Vec<String>,
    pub segments: Vec<Value>,
    /// The names of all values that could be tapped.
    pub tap_names: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct NodeOutline {
    pub name: String,
    pub model: Option<String>,
    pub format: String,
    pub metadata: Metadata,
}

impl NodeOutline {
    pub fn new(name: &str, file: &str, format: &Format, model: &dyn Model) -> Self {
        Self { name: name.into(), model: Some(file.into()), format: format.name().into(), metadata: model.metadata() }
    }
}

impl Outline {
    pub fn of(description: &Description) -> Self {
        let nodes = description.wiring.order.iter().map(|&position| &description.nodes[position]);
        let nodes = nodes.map(|node| NodeOutline {
            name: node.name.clone(),
            model: node.model.clone(),
            format: node.format.name().into(),
            metadata: Metadata::default(),
        });
        let mut outline = Self { nodes: nodes.collect(), ..Self::default() };
        for (target, feed) in description.feeds() {
            let (list, source) = match feed {
                Feed::Forward(source) => (&mut outline.forward, source),
                Feed::Feedback(source) => (&mut outline.feedback, source),
                Feed::Nothing | Feed::External => continue,
            };
            list.push((description.output(source).name.clone(), description.input(target).name.clone()));
        }
        outline
    }

    pub fn add_segments(&mut self, plan: &Plan, warnings: &mut Vec<String>) {
        for (origin, segment) in &plan.segments {
            warnings.extend(segment.warnings.iter().map(|warning| format!("node '{}': {warning}", origin.node)));
            let kernels = segment.kernels().into_iter().map(|kernel| {
                json!({"name": kernel.name, "module": kernel.module, "threads": kernel.threads, "block_dim": kernel.block_dim})
            });
            self.segments.push(json!({
                "node": origin.node,
                "capture_format": segment.format,
                "warp_version": segment.warp_version,
                "memory_bytes": segment.memory_bytes,
                "operations": segment.operations.len(),
                "kernels": kernels.collect::<Vec<_>>(),
            }));
        }
    }
}

pub(super) fn incomplete(found: Found) -> Result<Option<String>> {
    if let (Entry::Description(name), files) = (&found.entry, &found.files) {
        let description = Description::read(files, name)?;
        let models = description
            .nodes
            .iter()
            .map(|node| node.model.clone().unwrap_or_else(|| format!("a model for '{}'", node.name)));
        let missing: Vec<String> =
            models.chain(description.initial_values.clone()).filter(|name| !files.exists(name)).collect();
        if !missing.is_empty() {
            let inputs: Vec<Port> = description.wiring.inputs.iter().map(|&id| description.input(id).clone()).collect();
            let outputs: Vec<Port> =
                description.wiring.outputs.iter().map(|&id| description.output(id).clone()).collect();
            let outline = Outline { unwired: checks::state_by_name(&inputs, &outputs), ..Outline::of(&description) };
            let mut report = structure(&outline, &inputs, &outputs, description.frequency, &description.warnings);
            description.warnings.iter().for_each(|warning| log::warn!("{}: {warning}", files.describe(name)));
            report["missing_files"] = missing.into();
            return Ok(Some(report.to_string()));
        }
    }
    Ok(None)
}

/// All that a description alone tells. What only loading can tell is null.
fn structure(
    outline: &Outline,
    inputs: &[Port],
    outputs: &[Port],
    frequency: Option<f64>,
    warnings: &[String],
) -> Value {
    let connections =
        |pairs: &[(String, String)]| Value::from_iter(pairs.iter().map(|(from, to)| json!({"from": from, "to": to})));
    json!({
        "frequency_hz": frequency,
        "inputs": Value::from_iter(inputs.iter().map(Port::to_json)),
        "outputs": Value::from_iter(outputs.iter().map(Port::to_json)),
        "nodes": outline.nodes,
        "data_flow": connections(&outline.forward),
        "feedback": connections(&outline.feedback),
        "unwired_state": connections(&outline.unwired),
        "recipe": outline.recipe,
        "robot": null,
        "observation": outline.observation,
        "segments": outline.segments,
        "missing_files": [],
        "unhashed_files": outline.unhashed_files,
        "fingerprint": null,
        "real_time": null,
        "fallback_operators": [],
        "fallback_device": null,
        "device": null,
        "simd": null,
        "steps": null,
        "memory": null,
        "warnings": warnings,
    })
}

impl Pipeline {
    pub(crate) fn describe(&self) -> String {
        self.report().to_string()
    }

    /// What a recording says of it.
    pub(crate) fn recorded_facts(&self) -> Vec<(&'static str, String)> {
        let report = self.report();
        let text = |key: &str| report[key].as_str().unwrap_or_default().to_owned();
        vec![
            ("spinal", env!("CARGO_PKG_VERSION").into()),
            ("processor", std::env::consts::ARCH.into()),
            ("device", text("device")),
            ("simd", text("simd")),
            ("weights", format!("{:?}", self.0.weights).to_lowercase()),
            ("pipeline", self.0.name.clone()),
            ("fingerprint", self.fingerprint_text()),
            ("frequency_hz", report["frequency_hz"].to_string()),
            ("inputs", report["inputs"].to_string()),
            ("outputs", report["outputs"].to_string()),
            ("modes", json!(self.modes()).to_string()),
        ]
    }

    fn report(&self) -> Value {
        let loaded = &self.0;
        let mut report =
            structure(&loaded.outline, &loaded.inputs, &loaded.outputs, loaded.frequency, &loaded.warnings);
        report["fingerprint"] = self.fingerprint_text().into();
        report["real_time"] = self.is_real_time().into();
        loaded.compiled.describe(&mut report);
        let Some(robot) = self.robot() else { return report };
        report["robot"] = robot.describe(&loaded.inputs);
        // Its memory is that of all its policies, and its tick the longest of theirs.
        let number = |value: &Value| value.as_u64().unwrap_or(0);
        for policy in robot.policies().map(|policy| policy.part.pipeline.report()) {
            for key in ["weights_bytes", "arena_bytes", "feedback_bytes"] {
                report["memory"][key] = (number(&report["memory"][key]) + number(&policy["memory"][key])).into();
            }
            if number(&policy["steps"]) > number(&report["steps"]) {
                ["steps", "simd", "threads"].into_iter().for_each(|key| report[key] = policy[key].clone());
            }
            if policy["real_time"] == false {
                ["fallback_operators", "fallback_device"].into_iter().for_each(|key| report[key] = policy[key].clone());
            }
        }
        report
    }
}
