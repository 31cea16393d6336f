//! A model with no description, as a pipeline of one node whose ports are its tensors.

use std::collections::HashSet;
use std::path::Path;

use super::checks;
use super::load::{Loader, Wired};
use super::report::{NodeOutline, Outline};
use crate::bundle::{Format, Metadata, Port, same_elements};
use crate::error::{Context, Result, bail, ensure};
use crate::graph::{State, Value};
use crate::import::{DeclaredInput, Length, Model};
use crate::recipe;
use crate::tensor::DType;

pub(super) fn wire(loader: &mut Loader, name: &str, format: &Format) -> Result<Wired> {
    loader.done_reading();
    let model = loader.open_model(name, format, |_, _| Ok(()))?;
    let node = Path::new(name).file_stem().unwrap_or_default().to_string_lossy().into_owned();
    loader.importer.graph.begin_node(&node);
    let mut wired = import(loader, &*model).at(loader.files.describe(name))?;
    let outline = NodeOutline::new(&node, name, format, &*model);
    use_metadata(&mut wired, &outline.metadata);
    wired.outline.nodes.push(outline);
    Ok(wired)
}

/// A model's inputs, with the shapes that the options give, and else those that the model states or implies.
pub(super) fn shaped_inputs(loader: &Loader, model: &dyn Model) -> Result<Vec<DeclaredInput>> {
    let (declared, mut inputs) = (model.inputs()?, model.inferred_inputs(loader.importer.graph)?);
    for (name, shape) in &loader.options.shapes {
        let names: Vec<&str> = declared.iter().map(|input| input.name.as_str()).collect();
        let Some(position) = names.iter().position(|own| own == name) else {
            bail!(NotFound, "the option `shapes` names no input: '{name}' is not among {}", names.join(", "));
        };
        let own = declared[position].shape.as_deref();
        let fits = |(length, len): (&Length, &usize)| !matches!(length, Length::Fixed(fixed) if fixed != len);
        ensure!(
            own.is_none_or(|own| own.len() == shape.len() && own.iter().zip(shape).all(fits)),
            InvalidArgument,
            "the option `shapes` gives '{name}' the shape {shape:?}, but the model has [{}]; keep its fixed lengths",
            own.unwrap_or_default().iter().map(Length::to_string).collect::<Vec<_>>().join(", ")
        );
        // A symbol has one length, in whichever inputs it stands.
        for (symbol, &len) in own.unwrap_or_default().iter().zip(shape).filter(|(length, _)| length.is_named()) {
            let alike =
                inputs.iter_mut().flat_map(|input| input.shape.iter_mut().flatten()).filter(|length| *length == symbol);
            alike.for_each(|length| *length = Length::Fixed(len));
        }
        inputs[position].shape = Some(shape.iter().copied().map(Length::Fixed).collect());
    }
    Ok(inputs)
}

/// Names the joints of the ports that have one element for each, and points out what else the metadata has.
fn use_metadata(wired: &mut Wired, metadata: &Metadata) {
    let names = recipe::joint_names(metadata);
    let is_of_joints =
        |port: &Port| ["action", "joint", "dof", "target"].iter().any(|word| port.name.to_lowercase().contains(word));
    let is_lone = wired.outputs.len() == 1;
    let outputs = wired.outputs.iter_mut().filter(|(port, _)| is_lone || is_of_joints(port));
    for (port, _) in wired.inputs.iter_mut().filter(|(port, _)| is_of_joints(port)).chain(outputs) {
        if let Some(axis) = port.axes.last_mut().filter(|_| port.shape.last() == Some(&names.len())) {
            axis.names.clone_from(&names);
        }
    }
    for (name, gains) in ["kp", "kd"].into_iter().zip(recipe::joint_gains(metadata)) {
        wired.warnings.extend(
            gains.and_then(|gains| checks::weak_gains(&format!("metadata/{name}"), &names, &gains.0, |_| false)),
        );
    }
    if recipe::has_recipe(metadata) {
        let advice = "to feed it joints and get their targets, pass --recipe (the option `recipe`)";
        wired.warnings.push(format!("it is loaded bare, though its metadata holds a recipe; {advice}"));
    }
}

fn import(loader: &Loader, model: &dyn Model) -> Result<Wired> {
    let (declared, batch) = (shaped_inputs(loader, model)?, loader.options.batch.unwrap_or(1));
    ensure!(batch > 0, InvalidArgument, "the option `batch` is 0; give at least 1");
    let is_symbolic = |length: &Length| matches!(length, Length::Symbolic(_));
    ensure!(
        batch == 1 || declared.iter().flat_map(|input| input.shape.iter().flatten()).any(is_symbolic),
        InvalidArgument,
        "the option `batch` is {batch}, but the model's shapes are fixed; export it with a symbolic batch axis"
    );
    let values = declared.iter().map(|input| {
        loader.importer.graph.input(input.dtype.unwrap_or(DType::F32), &fixed_shape(input, &declared, batch)?)
    });
    let values = values.collect::<Result<Vec<_>>>()?;
    let results = model.import(&loader.importer, &values, &|names| Ok((0..names.len()).collect()))?;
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
    let name = &input.name;
    let remedy = format!("pass --shape {name}=1,... (the option `shapes`), or export the model with fixed shapes");
    let Some(lengths) = &input.shape else { bail!(Unsupported, "the input '{name}' has no shape; {remedy}") };
    let leads_an_input =
        |length| all.iter().any(|other| other.shape.as_ref().and_then(|shape| shape.first()) == Some(length));
    let resolve = |(axis, length)| match length {
        &Length::Fixed(len) => Ok(len),
        Length::Symbolic(symbol) => {
            ensure!(
                axis == 0 || symbol.to_lowercase().contains("batch") || !symbol.is_empty() && leads_an_input(length),
                Unsupported,
                "axis {axis} of the input '{name}' has the varying length '{symbol}'; {remedy}"
            );
            Ok(batch)
        }
    };
    lengths.iter().enumerate().map(resolve).collect()
}
