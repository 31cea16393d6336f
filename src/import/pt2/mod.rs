//! PT2 archives, which `torch.export` saves: a graph of ATen operators in JSON, and raw weights.

mod archive;
mod schema;
mod scope;

use std::collections::HashMap;

use archive::Stored;
use schema::{Argument, ExportedProgram, InputSpec, OutputSpec, Size, TensorMeta};
use scope::Scope;

use super::archive::Archive;
use super::aten::Tensor;
use super::{Choice, DeclaredInput, Importer, Length, Model};
use crate::error::{Context, Result, bail, ensure, error};
use crate::graph::{Graph, Value};
use crate::limits;

pub(super) struct Pt2Model {
    program: ExportedProgram,
    stored: HashMap<String, Stored>,
}

/// A stored tensor that the program reads.
struct Weight<'a> {
    /// As the module has it, such as `actor.0.bias`.
    name: &'a str,
    /// As the graph has it.
    argument: &'a str,
    stored: &'a Stored,
    value: Result<Value>,
}

impl Pt2Model {
    pub fn parse(archive: Archive) -> Result<Self> {
        let (program, stored) = archive::read(archive)?;
        let module = &program.graph_module;
        ensure!(
            module.graph.nodes.len() <= limits::OPERATIONS,
            LimitExceeded,
            "it has over {} operators; shorten its sequences",
            limits::OPERATIONS
        );
        ensure!(
            !module.signature.input_specs.iter().any(|input| matches!(input, InputSpec::CustomObj(_)))
                && !module.signature.output_specs.iter().any(|output| matches!(output, OutputSpec::LossOutput(_))),
            Unsupported,
            "it holds a custom object, a side effect or a backward pass; export only the computation on tensors"
        );
        Ok(Self { program, stored })
    }

    fn user_inputs(&self) -> Result<Vec<(&str, &TensorMeta)>> {
        let (module, mut inputs) = (&self.program.graph_module, Vec::new());
        for input in &module.signature.input_specs {
            let InputSpec::UserInput { arg } = input else { continue };
            let Some(name) = arg.name() else { continue };
            match (arg, module.graph.tensor_values.get(name)) {
                (Argument::Tensor(_), Some(meta)) => inputs.push((name, meta)),
                _ => bail!(Unsupported, "the input '{name}' is not a tensor; export the model with tensors as inputs"),
            }
        }
        Ok(inputs)
    }

    /// The program only holds for the lengths that it was traced for.
    fn check_symbolic_lengths(&self, name: &str, meta: &TensorMeta, value: &Value) -> Result<()> {
        for (size, &len) in meta.sizes.iter().zip(value.shape()) {
            let Some(range) = size.symbol().and_then(|symbol| self.program.range_constraints.get(symbol)) else {
                continue;
            };
            // Torch traces as if lengths were at least 2, and then accepts 0 and 1.
            let least = range.min_val.filter(|&least| least > 2).unwrap_or(0);
            ensure!(
                (least..=range.max_val.unwrap_or(i128::MAX)).contains(&(len as i128)),
                InvalidArgument,
                "the input '{name}' is {value}, but a length of {len} is outside the range that it was exported for; \
                 export it with that length"
            );
        }
        Ok(())
    }

    fn weights(&self, graph: &Graph) -> Result<Vec<Weight<'_>>> {
        // One constant for each file, so that tied weights are packed once.
        let mut files = HashMap::new();
        let mut load = |stored: &Stored| {
            let (meta, dtype) = (&stored.meta, stored.meta.dtype()?);
            let len = stored.data.len() / dtype.size();
            let whole = || graph.constant(dtype, &[len], stored.data.slice(..len * dtype.size()));
            let file: Value = files.entry((stored.file.clone(), dtype)).or_insert_with(whole).clone()?;
            let fixed = |sizes: &[Size]| sizes.iter().map(Size::fixed).collect::<Option<Vec<_>>>();
            match (fixed(&meta.sizes), fixed(&meta.strides), meta.storage_offset.fixed()) {
                (Some(shape), Some(strides), Some(offset)) => file.as_strided(&shape, &strides, offset),
                _ => bail!(InvalidFile, "its shape is symbolic; export the model again"),
            }
        };
        let mut weights = Vec::new();
        for input in &self.program.graph_module.signature.input_specs {
            let InputSpec::Parameter { arg, parameter_name: name } = input else { continue };
            let missing = || error!(InvalidFile, "the weights '{name}' are missing; export the model again");
            let stored = self.stored.get(name).ok_or_else(missing)?;
            let value = load(stored).at(format_args!("the weights '{name}'"));
            weights.push(Weight { name, argument: &arg.name, stored, value });
        }
        Ok(weights)
    }

    /// Lowers one call of the program. Afterwards the scope holds each weight as that call leaves it.
    fn run<'a>(&'a self, graph: &'a Graph, weights: &[Weight<'a>], inputs: &[Value]) -> Result<Scope<'a>> {
        let module = &self.program.graph_module;
        let mut scope = Scope::new(graph, &module.graph);
        weights.iter().for_each(|weight| scope.define(weight.argument, weight.value.clone().map(Tensor::new)));
        for ((name, meta), value) in self.user_inputs()?.into_iter().zip(inputs) {
            self.check_symbolic_lengths(name, meta, value)?;
            scope.define(name, Ok(Tensor::new(value.clone())));
        }
        scope.run()?;
        Ok(scope)
    }

    /// What a call has left in a weight, if it wrote it: in place, or by returning it as a decomposed program does.
    fn written(&self, scope: &Scope, weight: &Weight) -> Result<Option<Value>> {
        let returned = self.program.graph_module.signature.output_specs.iter().find_map(|output| match output {
            OutputSpec::BufferMutation { arg, buffer_name } if buffer_name == weight.name => Some(&arg.name),
            _ => None,
        });
        match (returned, scope.tensor(weight.argument)) {
            (None, Ok(tensor)) if tensor.was_written() => tensor.read().map(Some),
            (None, _) => Ok(None),
            (Some(name), _) => scope.tensor(name)?.read().map(Some),
        }
    }
}

impl Model for Pt2Model {
    fn inputs(&self) -> Result<Vec<DeclaredInput>> {
        let length = |size: &Size| {
            size.fixed().map_or_else(|| Length::Symbolic(size.symbol().unwrap_or_default().into()), Length::Fixed)
        };
        let declare = |(name, meta): (&str, &TensorMeta)| {
            let dtype =
                meta.dtype().map_err(|cause| error!(Unsupported, "input '{name}': {cause}; use another type"))?;
            Ok(DeclaredInput {
                name: name.into(),
                dtype: Some(dtype),
                shape: Some(meta.sizes.iter().map(length).collect()),
            })
        };
        self.user_inputs()?.into_iter().map(declare).collect()
    }

    fn names_its_outputs(&self) -> bool {
        false
    }

    fn import(&self, importer: &Importer, inputs: &[Value], choose: Choice) -> Result<Vec<(String, Value)>> {
        let graph = importer.graph;
        let mut weights = self.weights(graph)?;
        let mut scope = self.run(graph, &weights, inputs)?;

        // A buffer that the program writes is state and no constant, so the program is then lowered again.
        let mut states = Vec::new();
        for position in 0..weights.len() {
            let weight = &weights[position];
            if self.written(&scope, weight)?.is_some() {
                ensure!(
                    weights.iter().filter(|other| other.stored.file == weight.stored.file).count() == 1,
                    Unsupported,
                    "it writes '{}', which shares its memory with another weight; register a clone of it instead",
                    weight.name
                );
                let initial = weight.value.clone()?;
                let current = graph.input(initial.dtype, initial.shape())?;
                weights[position].value = Ok(current.clone());
                states.push((position, current, initial));
            }
        }
        if !states.is_empty() {
            scope = self.run(graph, &weights, inputs)?;
        }
        for (position, current, initial) in states {
            let next = self.written(&scope, &weights[position])?.unwrap_or_else(|| current.clone());
            let next = next.cast(current.dtype)?.broadcast_to(current.shape())?;
            importer.keep_state(weights[position].name, &current, &next, &initial)?;
        }

        let outputs = self.program.graph_module.signature.output_specs.iter().filter_map(|output| match output {
            OutputSpec::UserOutput { arg } => arg.name(),
            _ => None,
        });
        let names: Vec<&str> = outputs.collect();
        choose(&names)?.into_iter().map(|nth| Ok((names[nth].into(), scope.tensor(names[nth])?.read()?))).collect()
    }
}
