//! A model with no description, as a pipeline of one node whose ports are its tensors.

use std::collections::HashSet;
use std::path::Path;

use super::load::{Loader, Wired};
use super::report::{NodeOutline, Outline};
use crate::bundle::{Format, Port, same_elements};
use crate::error::{Context, Result, bail, ensure};
use crate::graph::{State, Value};
use crate::import::{DeclaredInput, Length, Model};

pub(super) fn wire(loader: &mut Loader, name: &str, format: &Format) -> Result<Wired> {
    loader.done_reading();
    let model = loader.open_model(name, format, |_, _| Ok(()))?;
    let node = Path::new(name).file_stem().unwrap_or_default().to_string_lossy().into_owned();
    loader.importer.graph.begin_node(&node);
    let mut wired = import(loader, &*model).at(loader.files.describe(name))?;
    wired.outline.nodes.push(NodeOutline { name: node, model: Some(name.into()), format: format.name().into() });
    Ok(wired)
}

fn import(loader: &Loader, model: &dyn Model) -> Result<Wired> {
    let (declared, batch) = (model.inputs()?, loader.options.batch.unwrap_or(1));
    ensure!(batch > 0, InvalidArgument, "the option `batch` is 0; give at least 1");
    let is_symbolic = |length: &Length| matches!(length, Length::Symbolic(_));
    ensure!(
        batch == 1 || declared.iter().flat_map(|input| input.shape.iter().flatten()).any(is_symbolic),
        InvalidArgument,
        "the option `batch` is {batch}, but the model's shapes are fixed; export it with a symbolic batch axis"
    );
    let values =
        declared.iter().map(|input| loader.importer.graph.input(input.dtype, &fixed_shape(input, &declared, batch)?));
    let values = values.collect::<Result<Vec<_>>>()?;
    let results = model.import(&loader.importer, &values)?;
    ensure!(!results.is_empty(), InvalidFile, "the model has no outputs; export it again");

    let port = |name: &str, value: Value| (Port::unlabelled(name, value.dtype, value.shape()), value);
    let mut inputs: Vec<_> = declared.iter().zip(values).map(|(input, value)| port(&input.name, value)).collect();
    let mut outputs: Vec<_> = results.into_iter().map(|(name, value)| port(&name, value)).collect();
    let mut seen = HashSet::new();
    outputs.retain(|(port, _)| seen.insert(port.name.clone()));

    let (mut states, mut outline) = (Vec::new(), Outline::default());
    for (output, input) in &loader.options.feedback {
        let next = &outputs[find(&outputs, "output", output)?].1;
        let current = inputs.remove(find(&inputs, "unwired input", input)?).1;
        ensure!(
            next.dtype == current.dtype && same_elements(next.shape(), current.shape()),
            InvalidArgument,
            "'{output}' is {next} and cannot be fed back to '{input}', which is {current}; check the option `feedback`"
        );
        states.push(State { name: input.clone(), current: current.node(), next: next.span()?, initial: None });
        outline.feedback.push((output.clone(), input.clone()));
    }
    Ok(Wired { inputs, outputs, states, outline, ..Wired::default() })
}

fn find(ports: &[(Port, Value)], side: &str, name: &str) -> Result<usize> {
    let names: Vec<&str> = ports.iter().map(|(port, _)| port.name.as_str()).collect();
    match names.iter().position(|&own| own == name) {
        Some(position) => Ok(position),
        None => bail!(NotFound, "the option `feedback` names no {side}: '{name}' is not among {}", names.join(", ")),
    }
}

/// A symbolic length is the batch if it comes first, is called so, or is the symbol of another input's first axis.
fn fixed_shape(input: &DeclaredInput, all: &[DeclaredInput], batch: usize) -> Result<Vec<usize>> {
    let remedy = "export the model with fixed shapes, or give them in a description";
    let Some(lengths) = &input.shape else { bail!(Unsupported, "the input '{}' has no shape; {remedy}", input.name) };
    let leads_an_input =
        |length| all.iter().any(|other| other.shape.as_ref().and_then(|shape| shape.first()) == Some(length));
    let resolve = |(axis, length)| match length {
        &Length::Fixed(len) => Ok(len),
        Length::Symbolic(symbol) => {
            ensure!(
                axis == 0 || symbol.to_lowercase().contains("batch") || !symbol.is_empty() && leads_an_input(length),
                Unsupported,
                "axis {axis} of the input '{}' has the varying length '{symbol}'; {remedy}",
                input.name
            );
            Ok(batch)
        }
    };
    lengths.iter().enumerate().map(resolve).collect()
}
