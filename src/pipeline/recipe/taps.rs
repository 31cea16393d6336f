//! The values inside a recipe that a replay can show: each term, and the network's input and action.

use super::network::NODE;
use super::observation::Observation;
use super::vector_port;
use crate::bundle::Port;
use crate::error::Result;
use crate::graph::Value;
use crate::recipe::{Recipe, Source};

/// A network may have its own order of joints, so a tap's element says which joint it is even if that has no name.
pub(in crate::pipeline) fn unnamed_joint(place: usize) -> String {
    format!("joint {place}")
}

/// The action comes with the place of each of its joints.
pub(super) fn taps(
    recipe: &Recipe,
    observation: &Observation,
    (action, driven): (&Value, &[usize]),
) -> Result<Vec<(Port, Value)>> {
    let name = |&joint: &usize| recipe.joints.names().get(joint).cloned().unwrap_or_else(|| unnamed_joint(joint));
    let joints = |places: &[usize]| places.iter().map(name).collect();
    let mut taps: Vec<(Port, Value)> = Vec::new();
    let mut add = |name: String, value: &Value, elements: Vec<String>| {
        let repeats = taps.iter().filter(|(port, _)| port.name.split('#').next() == Some(&name)).count();
        let name = if repeats == 0 { name } else { format!("{name}#{}", repeats + 1) };
        taps.push((vector_port(&name, None, value.len(), &elements), value.clone()));
    };
    for (term, value) in recipe.observations.iter().zip(&observation.terms) {
        let elements = match term.source()? {
            Source::JointPos | Source::JointPosRel | Source::JointVel => {
                joints(&recipe.positions(term.joints.as_deref())?)
            }
            Source::LastAction => joints(driven),
            Source::BaseAngularVelocity | Source::BaseLinearVelocity | Source::ProjectedGravity => {
                ["x", "y", "z"].map(String::from).into()
            }
            _ => Vec::new(),
        };
        add(format!("observation/{}", term.name), value, elements);
    }
    for (into, value) in &observation.inputs {
        add(format!("{NODE}/{}", into.as_deref().unwrap_or("obs")), value, Vec::new());
    }
    add(format!("{NODE}/actions"), action, joints(driven));
    Ok(taps)
}
