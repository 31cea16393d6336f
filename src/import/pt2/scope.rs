//! The named tensors of a program or of a block in it, and the lowering of one node among them.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};

use super::schema::{Argument, Body, Node, TensorMeta};
use crate::error::{Context, Error, Result, Status, bail, ensure, error};
use crate::graph::Graph;
use crate::graph::ops::fits;
use crate::import::aten::{self, Call, Item, Operator, Selection, Targets, Tensor};
use crate::tensor::{Bool, DType};

const WARP_RUNNER: &str = "torch.ops.leapp.warp_runner.default";

pub(super) struct Scope<'a> {
    graph: &'a Graph,
    body: &'a Body,
    /// A weight or result that cannot be had is only an error once it is read.
    tensors: HashMap<&'a str, Result<Tensor>>,
    /// The results of operators that could not be lowered.
    failed: HashSet<&'a str>,
    /// Reading one of these as a tensor is an error.
    selections: HashMap<&'a str, Selection>,
    /// Views only need to know their storage in a program that writes in place.
    tracks_views: bool,
}

/// Adds the remedy to a refusal of something that only this format's importer lacks.
fn with_remedy(error: Error) -> Error {
    match error.status() {
        Status::Unsupported if !error.to_string().contains("; ") => {
            error!(Unsupported, "{error}; export this node with export_with=\"onnx\", which ONNX Runtime can run")
        }
        _ => error,
    }
}

/// ATen's name for a target such as `torch.ops.aten.add_.Tensor`.
fn aten_name(node: &Node) -> Option<&str> {
    node.target.strip_prefix("torch.ops.aten.")?.split('.').next()
}

fn operator_of(node: &Node) -> Option<Operator> {
    aten::find(aten_name(node).or(Some(&node.target[..]).filter(|target| target.contains('.')))?)
}

/// Whether a node does nothing but give its results.
fn is_pure(node: &Node) -> bool {
    let writes = |name: &str| name.ends_with('_') || node.inputs.iter().any(|input| input.name == "out");
    aten_name(node).is_some_and(|name| !writes(name)) && node.outputs.iter().any(|output| output.name().is_some())
}

fn writes_in_place(body: &Body) -> bool {
    body.nodes.iter().any(|node| {
        operator_of(node).is_some_and(|operator| operator.in_place)
            || node.inputs.iter().any(|input| match &input.arg {
                Argument::Graph(block) => writes_in_place(&block.graph),
                _ => input.name == "out",
            })
    })
}

impl<'a> Scope<'a> {
    pub fn new(graph: &'a Graph, body: &'a Body) -> Self {
        let (tensors, failed, selections) = Default::default();
        Self { graph, body, tensors, failed, selections, tracks_views: writes_in_place(body) }
    }

    pub fn define(&mut self, name: &'a str, tensor: Result<Tensor>) {
        self.tensors.insert(name, tensor.map_err(with_remedy));
    }

    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        match self.tensors.get(name) {
            Some(tensor) => tensor.clone(),
            None => bail!(InvalidFile, "nothing computes '{name}' before it is read; export the model again"),
        }
    }

    pub fn run(&mut self) -> Result<()> {
        for node in &self.body.nodes {
            let operator = node.target.strip_prefix("torch.ops.").unwrap_or(&node.target);
            let operator = operator.strip_suffix(".default").unwrap_or(operator);
            let label = match node.outputs.first().and_then(Argument::name) {
                Some(name) => format!("{operator} '{name}'"),
                None => operator.into(),
            };
            self.graph.begin_operator(label.clone());
            let Err(error) = self.lower(node).map_err(with_remedy).at(format_args!("operator {label}")) else {
                continue;
            };
            if error.status() != Status::Unsupported || !is_pure(node) {
                return Err(error);
            }
            // No output may need it. If one does, the first operator that failed is the one to name.
            let read = node.inputs.iter().flat_map(|input| input.arg.names()).flatten();
            let earlier = read.filter(|name| self.failed.contains(name)).find_map(|name| self.tensor(name).err());
            for name in node.outputs.iter().flat_map(Argument::names).flatten() {
                self.tensors.insert(name, Err(earlier.as_ref().unwrap_or(&error).clone()));
                self.failed.insert(name);
            }
        }
        Ok(())
    }

    fn lower(&mut self, node: &'a Node) -> Result<()> {
        if self.lower_with_selection(node)? {
            return Ok(());
        }
        let outputs: Vec<Option<&str>> = node.outputs.iter().flat_map(Argument::names).collect();
        let results = match node.target.strip_prefix("torch.ops.higher_order.") {
            Some(kind) => self.lower_block(kind, node)?,
            None if node.target == WARP_RUNNER => self.lower_segment(node)?,
            None => match operator_of(node) {
                Some(operator) => self.lower_operator(operator, node, &outputs)?,
                None => bail!(Unsupported, "Spinal has no native version of this operator"),
            },
        };
        let mut results = results.into_iter();
        for (position, name) in outputs.into_iter().enumerate() {
            let (result, Some(name)) = (results.next(), name) else { continue };
            let absent = || error!(Unsupported, "'{name}', result {position} of {}, is not computed", node.target);
            self.define(name, result.ok_or_else(absent));
        }
        Ok(())
    }

    fn lower_operator(&mut self, operator: Operator, node: &'a Node, outputs: &[Option<&str>]) -> Result<Vec<Tensor>> {
        let call = self.call(node)?;
        let meta = |name: Option<&str>| self.body.tensor_values.get(name?);
        let first = node.inputs.first().map(|input| &input.arg);
        let out = node.inputs.iter().find(|input| input.name == "out").and_then(|input| input.arg.name());
        let (from, to) = (meta(first.and_then(Argument::name)), meta(outputs.first().copied().flatten()));
        let targets = Targets {
            first: self.tensors_in(first)?,
            out: out.map(|name| self.tensor(name)).transpose()?,
            tracks_views: self.tracks_views,
            was_view: Some(from.zip(to).is_some_and(|(from, to)| from.lies_like(to))),
        };
        let results = operator.apply(&call, targets)?.into_iter().zip(outputs);
        results.map(|(result, name)| meta(*name).map_or(Ok(result.clone()), |meta| as_recorded(result, meta))).collect()
    }

    /// Lowers a node if it makes a [`Selection`], or is one of the few that can use one.
    fn lower_with_selection(&mut self, node: &'a Node) -> Result<bool> {
        let (Some(name), Some(operator)) =
            (node.outputs.first().and_then(Argument::name), node.target.strip_prefix("torch.ops.aten."))
        else {
            return Ok(false);
        };
        let name_of = |position: usize| match node.inputs.get(position)?.arg.names()[..] {
            [name] => name,
            _ => None,
        };
        let selection = |position| self.selections.get(name_of(position)?).cloned();
        let sizes = self.body.tensor_values.get(name).map_or(&[][..], |meta| &meta.sizes);
        let (is_vector, symbolic_axes) = (sizes.len() == 1, sizes.iter().filter(|size| size.fixed().is_none()).count());
        let accumulates = node.inputs.get(3).is_some_and(|input| !matches!(input.arg, Argument::Bool(false)));
        let made = match (operator, selection(0), selection(1).zip(name_of(0)).zip(name_of(2))) {
            ("index.Tensor", None, None) if symbolic_axes == 1 => Selection::of(&self.call(node)?)?,
            ("reshape.default" | "view.default", Some(selection), _) if is_vector => Some(selection.flattened()),
            ("sym_size.int", Some(selection), _) => {
                self.define(name, Ok(Tensor::new(selection.varying_length()?)));
                return Ok(true);
            }
            ("index_put.default", _, Some(((selection, vector), number))) if !accumulates => {
                let filled = selection.fill(&self.tensor(vector)?.read()?, &self.tensor(number)?.read()?)?;
                self.define(name, Ok(Tensor::new(filled)));
                return Ok(true);
            }
            _ => None,
        };
        let Some(selection) = made else { return Ok(false) };
        self.selections.insert(name, selection);
        self.define(name, Err(error!(Unsupported, "the size of '{name}' depends on the inputs")));
        Ok(true)
    }

    fn lower_segment(&mut self, node: &'a Node) -> Result<Vec<Tensor>> {
        let call = self.call(node)?;
        let arguments = [call.tensors("inputs")?, call.tensors("bundle")?].concat();
        let outputs = crate::import::warp_segment(self.graph, &arguments, call.text("runtime_metadata", "")?)?;
        call.check_all_understood()?;
        Ok(outputs.into_iter().map(Tensor::new).collect())
    }

    /// Operators that hold graphs. Their arguments have no names.
    fn lower_block(&mut self, kind: &str, node: &'a Node) -> Result<Vec<Tensor>> {
        use Argument::Graph;
        match (kind, &node.inputs.iter().map(|input| &input.arg).collect::<Vec<_>>()[..]) {
            ("wrap_with_set_grad_enabled", [_, Graph(block), operands @ ..])
            | ("wrap_with_autocast", [_, _, Argument::Bool(false), _, Graph(block), operands @ ..]) => {
                self.inline(&block.graph, operands)
            }
            ("cond", [_, Graph(then), Graph(otherwise), operands @ ..]) => {
                let condition = self.call(node)?.value(0, DType::Bool)?.reshape(&[])?;
                if let Some(&[Bool(holds)]) = condition.constant()?.as_deref() {
                    return self.inline(&if holds != 0 { then } else { otherwise }.graph, operands);
                }
                let pairs =
                    self.inline(&then.graph, operands)?.into_iter().zip(self.inline(&otherwise.graph, operands)?);
                let choose = |(then, otherwise): (Tensor, Tensor)| {
                    let (then, otherwise) = (then.read()?, otherwise.read()?);
                    ensure!(then.shape() == otherwise.shape(), Unsupported, "its branches give {then} and {otherwise}");
                    condition.select(&then, &otherwise).map(Tensor::new)
                };
                pairs.map(choose).collect()
            }
            _ => bail!(Unsupported, "Spinal has no native version of this operator"),
        }
    }

    fn inline(&mut self, body: &'a Body, operands: &[&Argument]) -> Result<Vec<Tensor>> {
        let mut inner = Self { tracks_views: self.tracks_views, ..Self::new(self.graph, body) };
        let names: Vec<&str> = body.inputs.iter().flat_map(Argument::names).flatten().collect();
        let operands = self.tensors_in(operands.iter().copied())?;
        fits!(names.len() == operands.len(), "its block takes {} values but is given {}", names.len(), operands.len());
        names.into_iter().zip(operands).for_each(|(name, tensor)| inner.define(name, Ok(tensor)));
        inner.run()?;
        inner.tensors_in(&body.outputs)
    }

    fn tensors_in<'b>(&self, arguments: impl IntoIterator<Item = &'b Argument>) -> Result<Vec<Tensor>> {
        arguments.into_iter().flat_map(Argument::names).flatten().map(|name| self.tensor(name)).collect()
    }

    fn call(&self, node: &'a Node) -> Result<Call<'a>> {
        let metas = &self.body.tensor_values;
        let meta = |argument: Option<&Argument>| metas.get(argument?.name()?);
        let dtype = match (node.outputs.first(), meta(node.outputs.first())) {
            (_, Some(meta)) => meta.dtype()?,
            (Some(Argument::SymbolicFloat(_)), _) => DType::F64,
            (Some(Argument::SymbolicBool(_)), _) => DType::Bool,
            _ => DType::I64,
        };
        let arguments = node.inputs.iter().map(|input| Ok((&input.name[..], self.item(&input.arg)?, Cell::new(false))));
        let (arguments, first) = (arguments.collect::<Result<_>>()?, node.inputs.first().map(|input| &input.arg));
        Ok(Call { graph: self.graph, dtype, input_layout: meta(first).and_then(TensorMeta::traced_layout), arguments })
    }

    fn item(&self, argument: &'a Argument) -> Result<Item<'a>> {
        Ok(match argument {
            Argument::None(_) => Item::None,
            Argument::Tensor(tensor) => Item::Tensor(self.tensor(&tensor.name)?.read()?),
            Argument::Tensors(tensors) => {
                let items = tensors.iter().map(|tensor| self.tensor(&tensor.name)?.read().map(Item::Tensor));
                Item::List(items.collect::<Result<_>>()?)
            }
            Argument::Name(name) => Item::Number(self.tensor(name)?.read()?),
            Argument::Int(number) => Item::Int(*number),
            Argument::Ints(numbers) => Item::List(numbers.iter().map(|&number| Item::Int(number)).collect()),
            Argument::Float(number) => Item::Float(number.0),
            Argument::Floats(numbers) => Item::List(numbers.iter().map(|number| Item::Float(number.0)).collect()),
            Argument::Bool(flag) => Item::Bool(*flag),
            Argument::Text(text) => Item::Text(text),
            Argument::SymbolicInt(own)
            | Argument::SymbolicFloat(own)
            | Argument::SymbolicBool(own)
            | Argument::Optional(own) => self.item(own)?,
            Argument::List(items) => Item::List(items.iter().map(|item| self.item(item)).collect::<Result<_>>()?),
            Argument::Graph(_) | Argument::Opaque(_) => Item::Opaque,
        })
    }
}

/// A result in the type that torch recorded for it. Its shape must be the recorded one too.
fn as_recorded(result: Tensor, meta: &TensorMeta) -> Result<Tensor> {
    let value = result.read()?;
    ensure!(meta.admits(value.shape()), Unsupported, "its result would be {value}, but torch recorded another shape");
    Ok(if value.dtype == meta.dtype()? { result } else { Tensor::new(value.cast(meta.dtype()?)?) })
}
