//! Imports a description's models into one graph, wired as it says.

use std::collections::HashMap;

use super::load::{Loader, Wired};
use super::report::Outline;
use crate::bundle::{Description, Feed, Node, Port, PortId, same_elements};
use crate::error::{Context, Result, bail, ensure};
use crate::graph::{State, Value};
use crate::import::{DeclaredInput, Length};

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
    for &position in &description.wiring.order {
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
        let results = import_node(loader, node, &values).at(format_args!("node '{}'", node.name))?;
        outputs.extend(results.into_iter().enumerate().map(|(port, value)| (PortId { node: position, port }, value)));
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
        states,
        frequency: description.frequency,
        outline: Outline::of(&description),
        warnings: description.warnings,
    })
}

/// The node's outputs, in the description's order.
fn import_node(loader: &mut Loader, node: &Node, inputs: &[Value]) -> Result<Vec<Value>> {
    let Some(file) = &node.model else {
        bail!(InvalidFile, "it has no model_path; export it with export_with=\"onnx\"");
    };
    let model = loader.open_model(file, &node.format, |data, sha256| node.check_hash(data, sha256))?;
    let import = || {
        let declared = model.inputs()?;
        let input_names: Vec<&str> = declared.iter().map(|input| input.name.as_str()).collect();
        let port_names: Vec<&str> = node.inputs.iter().map(|port| port.short_name.as_str()).collect();
        let sources = pair_up(&input_names, &port_names, "inputs")?;
        let arguments =
            declared.iter().zip(sources).map(|(declared, port)| fit_input(declared, &node.inputs[port], &inputs[port]));
        let results = model.import(&loader.importer, &arguments.collect::<Result<Vec<_>>>()?)?;

        let result_names: Vec<&str> = results.iter().map(|(name, _)| name.as_str()).collect();
        let port_names: Vec<&str> = node.outputs.iter().map(|port| port.short_name.as_str()).collect();
        let sources = match model.names_its_outputs() || results.len() != port_names.len() {
            true => pair_up(&port_names, &result_names, "outputs")?,
            false => (0..results.len()).collect(),
        };
        node.outputs
            .iter()
            .zip(sources)
            .map(|(port, result)| fit_output(port, &results[result].1))
            .collect::<Result<_>>()
    };
    import().at(loader.files.describe(file))
}

/// For each wanted name, its position among those offered: by name if all are there, else in order, as LEAPP does.
fn pair_up(wanted: &[&str], offered: &[&str], side: &str) -> Result<Vec<usize>> {
    let positions: HashMap<&str, usize> = offered.iter().copied().zip(0..).collect();
    match wanted.iter().map(|name| positions.get(name).copied()).collect() {
        Some(by_name) => Ok(by_name),
        None if wanted.len() == offered.len() => Ok((0..wanted.len()).collect()),
        None => bail!(
            InvalidFile,
            "the model and the description disagree on the {side}: {wanted:?} and {offered:?}; {REMEDY}"
        ),
    }
}

fn fit_input(declared: &DeclaredInput, port: &Port, value: &Value) -> Result<Value> {
    let lengths = declared.shape.clone().unwrap_or_else(|| port.shape.iter().map(|&len| Length::Fixed(len)).collect());
    let resolve = |(axis, length): (usize, &Length)| match length {
        Length::Fixed(len) => *len,
        Length::Symbolic(_) if lengths.len() == port.shape.len() => port.shape[axis],
        Length::Symbolic(_) => 1,
    };
    let shape: Vec<usize> = lengths.iter().enumerate().map(resolve).collect();
    ensure!(
        declared.dtype == port.dtype && same_elements(&shape, &port.shape),
        InvalidFile,
        "the model takes {} {shape:?} as '{}', but the description says {value}; {REMEDY}",
        declared.dtype,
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
