//! The named values of a graph or function, and the lowering of one node among them.

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;

use super::call::{Call, required};
use super::operators::{self, Lowering};
use super::{proto, tensors};
use crate::error::{Context, Result, bail, ensure};
use crate::graph::ops::{self, fits};
use crate::graph::{Graph, Value};
use crate::limits;
use crate::tensor::{Bool, DType};

/// The oldest operator set with NumPy's broadcasting.
const OLDEST_OPSET: i64 = 7;

/// What a name stands for.
#[derive(Clone)]
pub(super) enum Item {
    Tensor(Value),
    Sequence(Vec<Value>),
}

impl Item {
    fn into_tensor(self) -> Result<Value> {
        match self {
            Self::Tensor(value) => Ok(value),
            Self::Sequence(_) => bail!(Unsupported, "it is a sequence, where only a tensor is supported"),
        }
    }
}

pub(super) struct Scope<'a> {
    graph: &'a Graph,
    functions: &'a [proto::Function],
    opset: i64,
    items: HashMap<&'a str, Item>,
    /// Weights become values when they are first read: an unused one may be of a type that is not supported.
    initializers: HashMap<&'a str, &'a proto::Tensor>,
    /// In a function, its caller's attributes.
    arguments: HashMap<&'a str, &'a proto::Attribute>,
    /// In a function, the optional inputs that its caller left out.
    omitted: Vec<&'a str>,
    depth: usize,
    /// Shared by all scopes of a model, since functions that call each other multiply its size.
    nodes_lowered: Rc<Cell<usize>>,
}

impl<'a> Scope<'a> {
    pub fn new(graph: &'a Graph, model: &'a proto::Model, body: &'a proto::Graph) -> Self {
        Self {
            graph,
            functions: &model.functions,
            opset: proto::standard_version(&model.opsets).unwrap_or(0),
            items: HashMap::new(),
            initializers: body.initializers.iter().map(|tensor| (tensor.name.as_str(), tensor)).collect(),
            arguments: HashMap::new(),
            omitted: Vec::new(),
            depth: 0,
            nodes_lowered: Rc::default(),
        }
    }

    pub fn define(&mut self, name: &'a str, value: Value) {
        self.items.insert(name, Item::Tensor(value));
    }

    pub fn is_defined(&self, name: &str) -> bool {
        self.items.contains_key(name)
    }

    pub fn value(&mut self, name: &str) -> Result<Value> {
        self.item(name)?.into_tensor().at(format_args!("'{name}'"))
    }

    fn item(&mut self, name: &str) -> Result<Item> {
        if let Some(item) = self.items.get(name) {
            return Ok(item.clone());
        }
        let Some(&tensor) = self.initializers.get(name) else {
            bail!(InvalidFile, "nothing computes '{name}' before it is read; export the model again");
        };
        let value = tensors::constant(self.graph, tensor).at(format_args!("the weights '{name}'"))?;
        self.define(&tensor.name, value.clone());
        Ok(Item::Tensor(value))
    }

    /// Whether there is any lowering for a node's operator.
    pub fn knows(&self, node: &proto::Node) -> bool {
        self.function(node).is_some()
            || node.is_standard() && matches!(&*node.op_type, "If" | "Loop")
            || operators::find(node).is_some()
    }

    /// Refuses an operator that a converter left behind under ONNX's name, which no engine has.
    pub fn refuse_leftovers(&self, nodes: &[&proto::Node]) -> Result<()> {
        let is_leftover = |node: &&&proto::Node| !self.knows(node) && operators::is_leftover(node, self.opset);
        let Some(node) = nodes.iter().find(is_leftover) else { return Ok(()) };
        bail!(
            Unsupported,
            "{} is no operator of ONNX's, so no engine can run it; a converter left it behind, so convert the model \
             again and read the converter's warnings",
            node.op_type
        )
    }

    fn function(&self, node: &proto::Node) -> Option<&'a proto::Function> {
        let is_called = |function: &&proto::Function| {
            (&function.name, &function.domain, &function.overload) == (&node.op_type, &node.domain, &node.overload)
        };
        self.functions.iter().find(is_called)
    }

    pub fn lower(&mut self, node: &'a proto::Node) -> Result<()> {
        let name = [&node.name].into_iter().chain(&node.outputs).find(|name| !name.is_empty()).unwrap_or(&node.name);
        let label = format!("{} '{name}'", node.operator());
        self.graph.begin_operator(label.clone());
        self.lower_unlabelled(node).at(format_args!("operator {label}"))
    }

    fn lower_unlabelled(&mut self, node: &'a proto::Node) -> Result<()> {
        self.nodes_lowered.set(self.nodes_lowered.get() + 1);
        ensure!(
            self.depth <= limits::NESTING && self.nodes_lowered.get() <= limits::OPERATIONS,
            LimitExceeded,
            "the model nests over {} deep or has over {} operators; check it for functions that call themselves",
            limits::NESTING,
            limits::OPERATIONS
        );
        let inputs = node.inputs.iter().map(|name| match name.is_empty() || self.omitted.contains(&name.as_str()) {
            true => Ok(None),
            false => self.item(name).map(Some),
        });
        let inputs = inputs.collect::<Result<_>>()?;
        let resolve = |attribute: &'a proto::Attribute| match attribute.reference.as_str() {
            "" => Some((attribute.name.as_str(), attribute)),
            reference => self.arguments.get(reference).map(|&given| (attribute.name.as_str(), given)),
        };
        let call =
            Call::new(self.graph, node, self.opset, inputs, node.attributes.iter().filter_map(resolve).collect());

        let results: Vec<Option<Item>> = if node.is_warp_segment() {
            let outputs =
                crate::import::warp_segment(self.graph, &call.all_inputs()?, &call.text("runtime_metadata", "")?)?;
            outputs.into_iter().map(|output| Some(Item::Tensor(output))).collect()
        } else if let Some(function) = self.function(node) {
            self.inline(function, call)?
        } else if node.is_standard() && node.op_type == "If" {
            self.take_branch(&call)?
        } else if node.is_standard() && node.op_type == "Loop" {
            self.unroll(&call)?
        } else {
            let Some(lowering) = operators::find(node) else {
                bail!(Unsupported, "Spinal has no native version of this operator");
            };
            ensure!(self.opset >= OLDEST_OPSET, Unsupported, "opset {} is older than {OLDEST_OPSET}", self.opset);
            let lower = || -> Result<Vec<Item>> {
                Ok(match lowering {
                    Lowering::One(lower) => vec![Item::Tensor(lower(&call)?)],
                    Lowering::Several(lower) => lower(&call)?.into_iter().map(Item::Tensor).collect(),
                    Lowering::Sequence(lower) => vec![Item::Sequence(lower(&call)?)],
                })
            };
            // As in ONNX Runtime, on which such models were checked. Only a cast asks for rounding.
            let results = if node.op_type.starts_with("Cast") { lower() } else { self.graph.keeping_float32(lower) }?;
            call.check_all_understood()?;
            results.into_iter().map(Some).collect()
        };

        let mut results = results.into_iter();
        for (position, name) in node.outputs.iter().enumerate() {
            match results.next().flatten() {
                _ if name.is_empty() => {}
                Some(item) => drop(self.items.insert(name, item)),
                None => bail!(Unsupported, "its output {position} is not computed natively"),
            }
        }
        Ok(())
    }

    fn inline(&self, function: &'a proto::Function, call: Call<'a>) -> Result<Vec<Option<Item>>> {
        let (inputs, attributes) = call.into_arguments();
        let defaults = function.attribute_defaults.iter().map(|attribute| (attribute.name.as_str(), attribute));
        let given = function.inputs.iter().zip(inputs).filter_map(|(name, item)| Some((name.as_str(), item?)));
        let mut inner = Self {
            opset: proto::standard_version(&function.opsets).unwrap_or(self.opset),
            items: given.collect(),
            initializers: HashMap::new(),
            arguments: defaults.chain(attributes).collect(),
            omitted: Vec::new(),
            depth: self.depth + 1,
            nodes_lowered: self.nodes_lowered.clone(),
            ..*self
        };
        inner.omitted = function.inputs.iter().map(String::as_str).filter(|name| !inner.is_defined(name)).collect();
        function.nodes.iter().try_for_each(|node| inner.lower(node))?;
        Ok(function.outputs.iter().map(|name| inner.items.get(name.as_str()).cloned()).collect())
    }

    fn take_branch(&mut self, call: &Call<'a>) -> Result<Vec<Option<Item>>> {
        let name = match call.input(0)?.constant::<Bool>()?.as_deref() {
            Some([Bool(0)]) => "else_branch",
            Some([_]) => "then_branch",
            _ => bail!(Unsupported, "its condition is not known at load"),
        };
        Ok(self.run(subgraph(call, name)?, Vec::new())?.into_iter().map(Some).collect())
    }

    /// A loop whose number of turns is known at load.
    fn unroll(&mut self, call: &Call<'a>) -> Result<Vec<Option<Item>>> {
        let (body, most_turns) = (subgraph(call, "body")?, call.known_scalar::<i64>(0)?.unwrap_or(i64::MAX));
        let mut condition = call.optional(1)?.cloned().map_or_else(|| self.graph.filled(DType::Bool, &[], 1), Ok)?;
        let mut carried = call.items_from(2)?;
        let Some(scanned) = body.outputs.len().checked_sub(1 + carried.len()) else {
            bail!(InvalidFile, "its body has too few outputs; export the model again");
        };
        let mut scans = vec![Vec::new(); scanned];
        for turn in 0..most_turns {
            match condition.constant::<Bool>()?.as_deref() {
                Some([Bool(0)]) => break,
                Some([_]) => {}
                _ => bail!(Unsupported, "its condition is not known at load"),
            }
            let given = [self.graph.literal(DType::I64, &[], &[turn])?, condition.clone()].map(Item::Tensor);
            let mut results = self.run(body, given.into_iter().chain(carried).collect())?.into_iter();
            let next_condition = results.next().map(Item::into_tensor).transpose()?;
            // A loop that is given no condition ignores its body's.
            condition =
                next_condition.filter(|_| call.optional(1).is_ok_and(|given| given.is_some())).unwrap_or(condition);
            let kept = results.len() - scanned;
            carried = results.by_ref().take(kept).collect();
            scans
                .iter_mut()
                .zip(results)
                .try_for_each(|(scan, item)| item.into_tensor().map(|value| scan.push(value)))?;
        }
        ensure!(scans.iter().all(|scan| !scan.is_empty()), Unsupported, "it never turns, so its outputs have no shape");
        let stacked = scans.iter().map(|scan| ops::stack(scan, 0).map(Item::Tensor));
        carried.into_iter().map(Ok).chain(stacked).map(|item| item.map(Some)).collect()
    }

    /// Lowers a subgraph, which sees the names around it and may hide some of them.
    fn run(&mut self, body: &'a proto::Graph, inputs: Vec<Item>) -> Result<Vec<Item>> {
        fits!(
            inputs.len() == body.inputs.len(),
            "its body takes {} inputs but is given {}",
            body.inputs.len(),
            inputs.len()
        );
        let (input_names, weights) = (body.inputs.iter().map(|input| input.name.as_str()), &body.initializers);
        let own_names = input_names.clone().chain(weights.iter().map(|tensor| tensor.name.as_str()));
        let hidden: Vec<_> =
            own_names.map(|name| (name, self.items.remove(name), self.initializers.remove(name))).collect();
        self.initializers.extend(weights.iter().map(|tensor| (tensor.name.as_str(), tensor)));
        self.items.extend(input_names.zip(inputs));

        self.depth += 1;
        let lowered = body.nodes.iter().try_for_each(|node| self.lower(node));
        self.depth -= 1;
        let results = lowered.and_then(|()| body.outputs.iter().map(|output| self.item(&output.name)).collect());

        for (name, item, initializer) in hidden.into_iter().rev() {
            self.items.remove(name);
            self.items.extend(item.map(|item| (name, item)));
            self.initializers.remove(name);
            self.initializers.extend(initializer.map(|tensor| (name, tensor)));
        }
        results
    }
}

fn subgraph<'a>(call: &Call<'a>, name: &'static str) -> Result<&'a proto::Graph> {
    required(call.attribute(name).and_then(|attribute| attribute.graph.as_deref()), name)
}
