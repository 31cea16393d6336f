//! What `spinal inspect` shows. The JSON's fields are kept for good.

use std::path::Path;

use serde::Serialize;
use serde_json::{Value, json};

use super::{LoadOptions, Pipeline, load};
use crate::bundle::{self, Description, Entry, Feed, Port, same_elements};
use crate::error::Result;
use crate::plan::Plan;

/// A pipeline's structure, which compiling flattens away.
#[derive(Default)]
pub(super) struct Outline {
    /// In the order in which they run.
    pub nodes: Vec<NodeOutline>,
    /// Each connection's output and input.
    pub forward: Vec<(String, String)>,
    pub feedback: Vec<(String, String)>,
    segments: Vec<Value>,
}

#[derive(Serialize)]
pub(super) struct NodeOutline {
    pub name: String,
    pub model: Option<String>,
    pub format: String,
}

impl Outline {
    pub fn of(description: &Description) -> Self {
        let nodes = description.wiring.order.iter().map(|&position| &description.nodes[position]);
        let nodes = nodes.map(|node| NodeOutline {
            name: node.name.clone(),
            model: node.model.clone(),
            format: node.format.name().into(),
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

pub(super) fn inspect(options: &LoadOptions, path: &Path) -> Result<String> {
    let (files, entry) = bundle::locate(path, options.allow_outside_paths)?;
    if let Entry::Description(name) = &entry {
        let description = Description::read(&files, name)?;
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
            let mut report =
                structure(&Outline::of(&description), &inputs, &outputs, description.frequency, &description.warnings);
            description.warnings.iter().for_each(|warning| log::warn!("{}: {warning}", files.describe(name)));
            report["missing_files"] = missing.into();
            return Ok(report.to_string());
        }
    }
    Ok(compiled(&load::load(options, || Ok((files, entry)))?).to_string())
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
        "inputs": Value::from_iter(inputs.iter().map(port)),
        "outputs": Value::from_iter(outputs.iter().map(port)),
        "nodes": outline.nodes,
        "data_flow": connections(&outline.forward),
        "feedback": connections(&outline.feedback),
        "unwired_state": connections(&unwired_state(inputs, outputs)),
        "segments": outline.segments,
        "missing_files": [],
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

fn compiled(pipeline: &Pipeline) -> Value {
    let loaded = &pipeline.0;
    let mut report = structure(&loaded.outline, &loaded.inputs, &loaded.outputs, loaded.frequency, &loaded.warnings);
    report["real_time"] = pipeline.is_real_time().into();
    loaded.compiled.describe(&mut report);
    report
}

fn port(port: &Port) -> Value {
    let axes = port.axes.iter().map(|axis| {
        json!({"kind": axis.kind, "names": axis.names, "temporal": axis.is_temporal, "period_ms": axis.period.map(|seconds| seconds * 1e3)})
    });
    json!({
        "name": port.name,
        "short_name": port.short_name,
        "dtype": port.dtype.name(),
        "shape": port.shape,
        "kind": port.kind,
        "is_setpoint": port.is_setpoint,
        "axes": Value::from_iter(axes),
    })
}

/// Outputs and inputs that look like the two ends of a state: unlabelled, alike in type and shape, and either
/// alike in name or, for an input that is named like a memory, the only such pair.
fn unwired_state(inputs: &[Port], outputs: &[Port]) -> Vec<(String, String)> {
    const DIRECTIONS: [&str; 12] =
        ["in", "out", "input", "output", "prev", "previous", "last", "next", "new", "old", "n", "init"];
    const MEMORIES: [&str; 10] = ["h", "c", "hx", "cx", "hidden", "cell", "memory", "history", "buffer", "carry"];
    let words =
        |port: &Port| -> Vec<String> {
            let words = port.short_name.split(|letter: char| !letter.is_alphabetic()).map(str::to_lowercase);
            let words = words.filter(|word| !word.is_empty() && !DIRECTIONS.contains(&word.as_str()));
            words
                .map(|word| {
                    if matches!(&word[..], "hn" | "cn") { word[..1].into() } else { word.trim_end_matches('s').into() }
                })
                .collect()
        };
    let (mut pairs, mut free): (_, Vec<&Port>) =
        (Vec::new(), outputs.iter().filter(|port| port.kind.is_none()).collect());
    for input in inputs.iter().filter(|port| port.kind.is_none()) {
        let fits = |output: &Port| output.dtype == input.dtype && same_elements(&output.shape, &input.shape);
        let (stem, fitting) = (words(input), (0..free.len()).filter(|&nth| fits(free[nth])).collect::<Vec<_>>());
        let is_memory = stem.iter().any(|word| MEMORIES.contains(&word.as_str()));
        let by_name = fitting.iter().find(|&&nth| !stem.is_empty() && words(free[nth]) == stem);
        if let Some(&nth) = by_name.or(fitting.first().filter(|_| is_memory && fitting.len() == 1)) {
            pairs.push((free.remove(nth).name.clone(), input.name.clone()));
        }
    }
    pairs
}
