//! What loads and runs, but would make a robot fall.

use super::load::Wired;
use crate::bundle::{Port, same_elements};
use crate::error::Result;
use crate::graph::Graph;

/// A warning for each constant kp or kd among the outputs that cannot hold a joint.
pub(super) fn constant_gains(wired: &Wired) -> Result<Vec<String>> {
    let is_gain = |port: &Port| {
        let mut words = port.kind.as_deref().unwrap_or(&port.short_name).split(['/', '_']);
        words.any(|word| ["kp", "kd", "stiffness", "damping"].iter().any(|gain| word.eq_ignore_ascii_case(gain)))
    };
    let mut warnings = Vec::new();
    for (port, value) in wired.outputs.iter().filter(|(port, _)| is_gain(port)) {
        let names = port.axes.last().map_or(&[][..], |axis| &axis.names);
        warnings.extend(value.constant::<f64>()?.and_then(|gains| weak_gains(&port.name, names, &gains, |_| false)));
    }
    Ok(warnings)
}

pub(super) fn weak_gains(
    name: &str,
    joints: &[String],
    gains: &[f64],
    may_be_zero: impl Fn(usize) -> bool,
) -> Option<String> {
    let is_sound = |&joint: &usize| gains[joint] > 0.0 || gains[joint] == 0.0 && may_be_zero(joint);
    let weak: Vec<usize> = (0..gains.len()).filter(|joint| !is_sound(joint)).collect();
    let label = |&joint: &usize| {
        format!(
            "{} ({})",
            joints.get(joint).cloned().unwrap_or_else(|| format!("element {joint}")),
            gains[joint] as f32
        )
    };
    let which = match weak.len() {
        0 => return None,
        _ if gains.iter().all(|&gain| gain == 0.0) => "all zero".into(),
        1..=8 => format!("zero or negative for {}", weak.iter().map(label).collect::<Vec<_>>().join(", ")),
        count => format!("zero or negative for {} and {} more", label(&weak[0]), count - 1),
    };
    Some(format!(
        "the gains in '{name}' are {which}, so those joints will go limp or swing; correct them, or export them again"
    ))
}

/// Outputs and inputs that are the two ends of a state: by the recurrent layer between them, or else by their names.
pub(super) fn unwired_state(graph: &Graph, wired: &Wired) -> Vec<(String, String)> {
    let mut pairs = Vec::new();
    for (input, current) in &wired.inputs {
        let mut fitting = wired
            .outputs
            .iter()
            .filter(|(output, _)| output.dtype == input.dtype && same_elements(&output.shape, &input.shape));
        // A layer's one step is often returned as its sequence too, and then comes first.
        if let Some((output, _)) = fitting.rfind(|(_, next)| graph.carries_state(current, next)) {
            pairs.push((output.name.clone(), input.name.clone()));
        }
    }
    let unpaired = |ports: &[(Port, _)], end: fn(&(String, String)) -> &String| -> Vec<Port> {
        ports
            .iter()
            .map(|(port, _)| port)
            .filter(|port| pairs.iter().all(|pair| *end(pair) != port.name))
            .cloned()
            .collect()
    };
    let by_name = state_by_name(&unpaired(&wired.inputs, |pair| &pair.1), &unpaired(&wired.outputs, |pair| &pair.0));
    [pairs, by_name].concat()
}

/// Outputs and inputs that look like the two ends of a state: unlabelled, alike in type and shape, and either
/// alike in name or, for an input that is named like a memory, the only such pair.
pub(super) fn state_by_name(inputs: &[Port], outputs: &[Port]) -> Vec<(String, String)> {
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
