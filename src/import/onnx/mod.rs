//! ONNX models. Warp segments divide a model into stages, and each stage is lowered whole or left whole to
//! ONNX Runtime, so that sizes which vary inside it never reach the graph.

mod call;
mod foreign;
mod operators;
mod proto;
mod scope;
mod tensors;

use std::collections::{BTreeMap, HashMap, HashSet};

use bytes::Bytes;
use prost::Message;
use scope::Scope;

use super::{Choice, DeclaredInput, Engine, Importer, Length, Model};
use crate::bundle::{Files, Metadata};
use crate::error::{Context, Result, Status, bail, ensure, error};
use crate::graph::Value;

pub(super) struct OnnxModel {
    /// Without its graph.
    header: proto::Model,
    graph: proto::Graph,
    companions: Vec<(String, Bytes)>,
}

/// A model's metadata alone. A damaged file has none.
pub(crate) fn metadata(data: Bytes) -> Metadata {
    proto::ModelMetadata::decode(data).unwrap_or_default().metadata.iter().map(proto::Text::pair).collect()
}

impl OnnxModel {
    pub fn parse(data: Bytes, name: &str, files: &Files) -> Result<Self> {
        let damaged = |cause: &dyn std::fmt::Display| {
            error!(InvalidFile, "it is cut off or not an ONNX model ({cause}); copy or export it again")
        };
        let mut header = proto::Model::decode(data).map_err(|cause| damaged(&cause))?;
        let mut graph = header.graph.take().ok_or_else(|| damaged(&"it has no graph"))?;
        if header.opsets.is_empty() {
            return Err(damaged(&"it imports no operator set"));
        }
        let folder = &name[..name.rfind('/').map_or(0, |slash| slash + 1)];
        let mut weights = tensors::ExternalWeights { files, folder, read: BTreeMap::new() };
        weights.resolve_graph(&mut graph)?;
        header.functions.iter_mut().try_for_each(|function| weights.resolve_nodes(&mut function.nodes))?;
        Ok(Self { header, graph, companions: weights.read.into_iter().collect() })
    }

    /// Older exporters list their weights as inputs too.
    fn true_inputs(&self) -> impl Iterator<Item = &proto::ValueInfo> {
        let weights: HashSet<&str> = self.graph.initializers.iter().map(|tensor| tensor.name.as_str()).collect();
        self.graph.inputs.iter().filter(move |input| !weights.contains(input.name.as_str()))
    }

    /// The nodes that some outputs need, each after those that it reads, and otherwise in the file's order.
    fn needed_nodes(&self, outputs: &[&str]) -> Result<Vec<&proto::Node>> {
        let nodes = &self.graph.nodes;
        let mut writers: HashMap<&str, usize> = HashMap::new();
        for (position, node) in nodes.iter().enumerate() {
            for output in node.outputs.iter().filter(|output| !output.is_empty()) {
                let is_first = writers.insert(output, position).is_none();
                ensure!(is_first, InvalidFile, "two operators write '{output}'; export the model again");
            }
        }
        let writers_of = |names: Vec<&str>| names.into_iter().filter_map(|name| writers.get(name).copied()).collect();
        let mut pending: Vec<usize> = writers_of(outputs.to_vec());
        let mut reads: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        while let Some(position) = pending.pop() {
            reads.entry(position).or_insert_with(|| {
                let read: Vec<usize> = writers_of(nodes[position].reads());
                pending.extend(&read);
                read
            });
        }

        let mut pending: Vec<usize> = reads.keys().rev().copied().collect();
        let (mut order, mut done) = (Vec::new(), vec![false; nodes.len()]);
        while let Some(&position) = pending.last() {
            if let Some(read) = reads.remove(&position) {
                pending.extend(read.iter().filter(|read| reads.contains_key(read)));
            } else if !std::mem::replace(&mut done[pending.pop().unwrap_or(position)], true) {
                order.push(&nodes[position]);
            }
        }
        Ok(order)
    }
}

impl Model for OnnxModel {
    fn inputs(&self) -> Result<Vec<DeclaredInput>> {
        let declare = |input: &proto::ValueInfo| {
            let Some(tensor) = input.r#type.as_ref().and_then(|r#type| r#type.tensor.as_ref()) else {
                bail!(Unsupported, "it is not a tensor; export the model with tensors as its inputs");
            };
            let length = |dimension: &proto::Dimension| match dimension.value.map(usize::try_from) {
                Some(Ok(len)) => Length::Fixed(len),
                _ => Length::Symbolic(dimension.symbol.clone().unwrap_or_default()),
            };
            let shape = tensor.shape.as_ref().map(|shape| shape.dims.iter().map(length).collect());
            Ok(DeclaredInput { name: input.name.clone(), dtype: Some(tensors::dtype(tensor.data_type.into())?), shape })
        };
        self.true_inputs().map(|input| declare(input).at(format_args!("input '{}'", input.name))).collect()
    }

    fn companions(&self) -> &[(String, Bytes)] {
        &self.companions
    }

    fn metadata(&self) -> Metadata {
        self.header.metadata.iter().map(proto::Text::pair).collect()
    }

    fn import(&self, importer: &Importer, inputs: &[Value], choose: Choice) -> Result<Vec<(String, Value)>> {
        let mut scope = Scope::new(importer.graph, &self.header, &self.graph);
        self.true_inputs().zip(inputs).for_each(|(input, value)| scope.define(&input.name, value.clone()));
        let names: Vec<&str> = self.graph.outputs.iter().map(|output| output.name.as_str()).collect();
        let outputs: Vec<&str> = choose(&names)?.into_iter().map(|nth| names[nth]).collect();
        let nodes = self.needed_nodes(&outputs)?;
        let mut done = 0;
        for stage in nodes.chunk_by(|first, second| !first.is_warp_segment() && !second.is_warp_segment()) {
            done += stage.len();
            let causes = match (stage[0].is_warp_segment(), importer.engine) {
                (false, Engine::Ort) => Vec::new(),
                (is_segment, engine) => {
                    match stage.iter().try_for_each(|node| scope.lower(node).map_err(|error| (node, error))) {
                        Ok(()) => continue,
                        Err((_, error)) if is_segment || error.status() != Status::Unsupported => return Err(error),
                        Err((_, error)) if engine == Engine::Native => {
                            scope.refuse_leftovers(stage)?;
                            bail!(
                                Unsupported,
                                "{error}; use the engine `auto` to run it in ONNX Runtime, which is not real-time"
                            )
                        }
                        Err((failed, _)) => foreign::causes(&scope, stage, failed),
                    }
                }
            };
            let place = match &causes[..] {
                [] => "the engine `ort`".into(),
                causes => format!("only ONNX Runtime could run {}", causes.join(", ")),
            };
            let needed = nodes[done..].iter().flat_map(|node| node.reads()).chain(outputs.iter().copied()).collect();
            let call = foreign::add_call(self, importer, &mut scope, stage, &needed, causes).at(place);
            call.or_else(|error| scope.refuse_leftovers(stage).and(Err(error)))?;
        }
        outputs.into_iter().map(|name| Ok((name.into(), scope.value(name)?))).collect()
    }
}
