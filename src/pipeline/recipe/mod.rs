//! Lowers a recipe into the graph, around its network. History, the last action and time become feedback.

mod action;
mod network;
mod observation;
mod rotation;
mod sources;
mod taps;

pub(super) use observation::Share;
pub(super) use taps::unnamed_joint;

use super::load::{Loader, Wired};
use super::report::{NodeOutline, Outline};
use crate::bundle::{Format, Port};
use crate::error::{Context, Result, bail};
use crate::graph::{Graph, Value};
use crate::recipe::{Limits, Numbers, Sourced};
use crate::tensor::DType;

pub(super) fn wire(loader: &mut Loader, sourced: &Sourced) -> Result<Wired> {
    let (mut recipe, place) = (sourced.recipe.clone(), loader.files.describe(&sourced.file));
    let Some(format) = Format::of_file(&recipe.model) else {
        bail!(InvalidFile, "{place}: the model '{}' is no .onnx, .pt or .pt2 file; name one", recipe.model);
    };
    recipe.name_joints(&loader.options.joint_names).and_then(|()| recipe.check()).at(&place)?;
    loader.done_reading();
    let model = loader.open_model(&recipe.model, &format, |_, _| Ok(()))?;

    let lower = || {
        let (graph, (frequency, assumption)) = (loader.importer.graph, recipe.rate()?);
        graph.begin_node("observation");
        let network = network::Network::new(loader, &*model, &recipe)?;
        let action = action::Action::new(graph, &recipe).at("action")?;
        let mut sources = sources::Sources::new(&loader.importer, &recipe, &network, frequency, &action.last)?;
        let observation = observation::Observation::new(&loader.importer, &recipe, &mut sources)?;
        let raw = network.act(&observation, sources.time.as_ref())?;
        graph.begin_node("action");
        let (outputs, warnings) = action.outputs(&loader.importer, &raw).at("action")?;

        let taps = taps::taps(&recipe, &observation, (&raw, &action.joints))?;
        let node = NodeOutline::new(network::NODE, &recipe.model, &format, &*model);
        let outline = Outline {
            nodes: vec![node],
            feedback: network.feedback(),
            observation: observation.shares,
            motion_frames: sources.motion_frames(),
            recipe: Some(sourced.file.clone()),
            ..Outline::default()
        };
        let warnings = assumption.into_iter().chain(warnings).collect();
        Ok(Wired {
            inputs: sources.ports(),
            outputs,
            taps,
            frequency: Some(frequency),
            warnings,
            outline,
            ..Wired::default()
        })
    };
    lower().at(place)
}

/// A port of float32 along one axis.
fn vector_port(name: &str, kind: Option<&str>, len: usize, names: &[impl AsRef<str>]) -> Port {
    let mut port = Port { kind: kind.map(String::from), ..Port::unlabelled(name, DType::F32, &[len]) };
    port.axes[0].names = names.iter().map(|name| name.as_ref().into()).collect();
    port
}

fn vector(graph: &Graph, numbers: &[f64]) -> Result<Value> {
    graph.literal(DType::F32, &[numbers.len()], numbers)
}

/// Elementwise steps on a vector. One that would change nothing is left out.
trait Steps: Sized {
    fn scaled(self, factors: &[f64]) -> Result<Self>;
    fn shifted(self, terms: &[f64]) -> Result<Self>;
    fn clipped(self, limits: &[[f64; 2]]) -> Result<Self>;
}

impl Steps for Value {
    fn scaled(self, factors: &[f64]) -> Result<Self> {
        if factors.iter().all(|&factor| factor == 1.0) { Ok(self) } else { self.mul(&vector(&self.graph, factors)?) }
    }

    fn shifted(self, terms: &[f64]) -> Result<Self> {
        if terms.iter().all(|&term| term == 0.0) { Ok(self) } else { self.add(&vector(&self.graph, terms)?) }
    }

    fn clipped(self, limits: &[[f64; 2]]) -> Result<Self> {
        if limits.iter().all(|&pair| pair == Limits::NONE) {
            return Ok(self);
        }
        let [low, high] =
            [0, 1].map(|side| vector(&self.graph, &limits.iter().map(|pair| pair[side]).collect::<Vec<_>>()));
        self.max(&low?)?.min(&high?)
    }
}

fn numbers(key: &str, given: &Option<Numbers>, default: f64, len: usize) -> Result<Vec<f64>> {
    Numbers::spread(given.as_ref(), default, len).at(key)
}

fn limits(key: &str, given: &Option<Limits>, len: usize) -> Result<Vec<[f64; 2]>> {
    Limits::spread(given.as_ref(), len).at(key)
}
