//! Imports a description's models into one graph, wired as it says.

use std::cell::RefCell;
use std::collections::HashMap;

use super::load::{Loader, Wired};
use super::report::Outline;
use crate::bundle::{Description, Feed, Node, Port, PortId, same_elements};
use crate::error::{Context, Result, bail, ensure};
use crate::graph::{State, Value};
use crate::import::{DeclaredInput, Length, Model};

const REMEDY: &str = "use the description that was exported with this model";

pub(super) fn wire(loader: &mut Loader, name: &str) -> Result<Wired> {
    let (files, graph) = (loader.files, loader.importer.graph);
    let description = Description::read(files, name)?;
    ensure!(
        loader.options.feedback.is_empty(),
        InvalidArgument,
        "the option `feedback` is for bare models; add the connection to feedback_flow in {}",
        files.describe(name)
    );
    let initial_values = description.read_initial_values(files)?;
    loader.done_reading();

    let mut inputs: HashMap<PortId, Value> = HashMap::new();
    let mut outputs: HashMap<PortId, Value> = HashMap::new();
    let mut taps = Vec::new();
    let (mut outline, mut warnings) = (Outline::of(&description), description.warnings.clone());
    for (turn, &position) in description.wiring.order.iter().enumerate() {
        let node = &description.nodes[position];
        graph.begin_node(&node.name);
        let mut values = Vec::new();
        for (index, port) in node.inputs.iter().enumerate() {
            let id = PortId { node: position, port: index };
            let value = match (description.wiring.feeds[position][index], initial_values.get(&id)) {
                (Feed::Forward(source), _) => outputs[&source].reshape(&port.shape)?,
                (Feed::External | Feed::Feedback(_), _) => graph.input(port.dtype, &port.shape)?,
                (Feed::Nothing, Some(initial)) => graph.constant(port.dtype, &port.shape, initial.clone())?,
                (Feed::Nothing, None) => graph.filled(port.dtype, &port.shape, 0)?,
            };
            inputs.insert(id, value.clone());
            values.push(value);
        }
        let used = (0..node.outputs.len()).map(|port| PortId { node: position, port });
        let is_wanted = |id: &PortId| {
            description.wiring.used.contains(id) || loader.options.is_tapped(&description.output(*id).name)
        };
        let (used, unused): (Vec<PortId>, Vec<PortId>) = used.partition(is_wanted);
        outline.tap_names.extend(unused.iter().map(|&id| description.output(id).name.clone()));
        let place = format!("node '{}'", node.name);
        let (file, model) = open_node(loader, node).at(&place)?;
        let pairing = Pairing { node, warnings: RefCell::default() };
        let results = pairing.import(loader, &*model, &values, &used).at(files.describe(file)).at(&place)?;
        // Where an input and an output share a name, the tap is the output.
        let is_named_once = |port: &Port| node.outputs.iter().all(|output| output.name != port.name);
        taps.extend(node.inputs.iter().cloned().zip(values).filter(|(port, _)| is_named_once(port)));
        taps.extend(used.iter().map(|&id| description.output(id).clone()).zip(results.iter().cloned()));
        outputs.extend(used.into_iter().zip(results));

        warnings.extend(pairing.warnings.take().iter().map(|warning| format!("{place}: {warning}")));
        outline.nodes[turn].metadata = model.metadata();
        outline.unhashed_files.extend((!node.has_hash()).then(|| file.clone()));
        outline.unhashed_files.extend(model.companions().iter().map(|(name, _)| name.clone()));
    }

    let mut states = Vec::new();
    for (id, feed) in description.feeds() {
        if let Feed::Feedback(source) = feed {
            let (name, initial) = (description.input(id).name.clone(), initial_values.get(&id).cloned());
            states.push(State { name, current: inputs[&id].node(), next: outputs[&source].span()?, initial });
        }
    }
    Ok(Wired {
        inputs: description
            .wiring
            .inputs
            .iter()
            .map(|id| (description.input(*id).clone(), inputs[id].clone()))
            .collect(),
        outputs: description
            .wiring
            .outputs
            .iter()
            .map(|id| (description.output(*id).clone(), outputs[id].clone()))
            .collect(),
        taps,
        states,
        frequency: description.frequency,
        outline,
        warnings,
    })
}

fn open_node<'a>(loader: &mut Loader, node: &'a Node) -> Result<(&'a String, Box<dyn Model>)> {
    let Some(file) = &node.model else {
        bail!(InvalidFile, "it has no model_path; export it with export_with=\"onnx\"");
    };
    Ok((file, loader.open_model(file, &node.format, |data, sha256| node.check_hash(data, sha256))?))
}

/// Pairs a node's ports with its model's tensors.
struct Pairing<'a> {
    node: &'a Node,
    warnings: RefCell<Vec<String>>,
}

impl Pairing<'_> {
    /// The values of the node's outputs that are `used`.
    fn import(&self, loader: &Loader, model: &dyn Model, inputs: &[Value], used: &[PortId]) -> Result<Vec<Value>> {
        let (node, declared) = (self.node, model.inputs()?);
        let input_names: Vec<&str> = declared.iter().map(|input| input.name.as_str()).collect();
        let sources = self.pair_up(&input_names, &short_names(&node.inputs), "inputs")?;
        let arguments =
            declared.iter().zip(sources).map(|(declared, port)| fit_input(declared, &node.inputs[port], &inputs[port]));
        let choose = |names: &[&str]| {
            let sources = match model.names_its_outputs() || names.len() != node.outputs.len() {
                true => self.pair_up(&short_names(&node.outputs), names, "outputs")?,
                false => (0..names.len()).collect(),
            };
            Ok(used.iter().map(|id| sources[id.port]).collect())
        };
        let results = model.import(&loader.importer, &arguments.collect::<Result<Vec<_>>>()?, &choose)?;
        used.iter().zip(results).map(|(id, (_, result))| fit_output(&node.outputs[id.port], &result)).collect()
    }

    /// For each wanted name, its position among those offered: by name if all are there, else in order, as LEAPP does.
    fn pair_up(&self, wanted: &[&str], offered: &[&str], side: &str) -> Result<Vec<usize>> {
        let positions: HashMap<&str, usize> = offered.iter().copied().zip(0..).collect();
        if let Some(by_name) = wanted.iter().map(|name| positions.get(name).copied()).collect() {
            return Ok(by_name);
        }
        let disagreement = format!("the model and the description disagree on the {side}: {wanted:?} and {offered:?}");
        ensure!(wanted.len() == offered.len(), InvalidFile, "{disagreement}; {REMEDY}");
        if let Some((name, _)) =
            wanted.iter().zip(0..).find(|(name, place)| positions.get(**name).is_some_and(|other| other != place))
        {
            let warning =
                format!("{disagreement}. They are paired in order, though '{name}' is at different places; {REMEDY}");
            self.warnings.borrow_mut().push(warning);
        }
        Ok((0..wanted.len()).collect())
    }
}

fn short_names(ports: &[Port]) -> Vec<&str> {
    ports.iter().map(|port| port.short_name.as_str()).collect()
}

fn fit_input(declared: &DeclaredInput, port: &Port, value: &Value) -> Result<Value> {
    let lengths = declared.shape.clone().unwrap_or_else(|| port.shape.iter().map(|&len| Length::Fixed(len)).collect());
    let resolve = |(axis, length): (usize, &Length)| match length {
        Length::Fixed(len) => *len,
        Length::Symbolic(_) if lengths.len() == port.shape.len() => port.shape[axis],
        Length::Symbolic(_) => 1,
    };
    let shape: Vec<usize> = lengths.iter().enumerate().map(resolve).collect();
    let dtype = declared.dtype.unwrap_or(port.dtype);
    ensure!(
        dtype == port.dtype && same_elements(&shape, &port.shape),
        InvalidFile,
        "the model takes {dtype} {shape:?} as '{}', but the description says {value}; {REMEDY}",
        declared.name
    );
    value.reshape(&shape)
}

fn fit_output(port: &Port, value: &Value) -> Result<Value> {
    ensure!(
        value.dtype == port.dtype && same_elements(value.shape(), &port.shape),
        InvalidFile,
        "the model gives {value} as '{}', but the description says {} {:?}; {REMEDY}",
        port.short_name,
        port.dtype,
        port.shape
    );
    value.reshape(&port.shape)
}
