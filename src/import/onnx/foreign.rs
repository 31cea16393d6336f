//! A stage that is not lowered, cut out as a model of its own for ONNX Runtime.

use std::collections::HashSet;

use indexmap::IndexSet;
use prost::Message;

use super::scope::Scope;
use super::{OnnxModel, proto};
use crate::error::Result;
use crate::graph::{ForeignCall, Signature};
use crate::import::Importer;

/// The operators that keep a stage from being lowered: the one that failed, and all that have no lowering.
pub(super) fn causes(scope: &Scope, stage: &[&proto::Node], failed: &proto::Node) -> Vec<String> {
    let unknown = stage.iter().copied().filter(|node| !scope.knows(node));
    let operators: IndexSet<String> = [failed].into_iter().chain(unknown).map(proto::Node::operator).collect();
    operators.into_iter().collect()
}

/// Defines, by one foreign call, all that `stage` writes of what is `needed` after it.
pub(super) fn add_call<'a>(
    model: &'a OnnxModel,
    importer: &Importer,
    scope: &mut Scope<'a>,
    stage: &[&'a proto::Node],
    needed: &HashSet<&str>,
    causes: Vec<String>,
) -> Result<()> {
    let written: IndexSet<&str> = stage.iter().flat_map(|node| &node.outputs).map(String::as_str).collect();
    let read: IndexSet<&str> =
        stage.iter().flat_map(|node| node.reads()).filter(|name| !written.contains(name)).collect();
    let outputs: Vec<&str> = written.into_iter().filter(|name| needed.contains(name)).collect();

    let weights: Vec<&proto::Tensor> =
        model.graph.initializers.iter().filter(|tensor| read.contains(&tensor.name[..])).collect();
    let weight_names: HashSet<&str> = weights.iter().map(|tensor| tensor.name.as_str()).collect();
    let (mut inputs, mut values) = (Vec::new(), Vec::new());
    for name in read {
        // The other names are a subgraph's own.
        if scope.is_defined(name) && !weight_names.contains(name) {
            let value = scope.value(name)?;
            inputs.push(Signature { name: name.into(), dtype: value.dtype, shape: value.shape().to_vec() });
            values.push(value);
        }
    }

    let graph = proto::Graph {
        name: "stage".into(),
        nodes: stage.iter().map(|&node| node.clone()).collect(),
        initializers: weights.into_iter().cloned().collect(),
        inputs: inputs.iter().map(declare).collect(),
        outputs: outputs.iter().map(|&name| proto::ValueInfo { name: name.into(), r#type: None }).collect(),
        sparse_initializers: model.graph.sparse_initializers.clone(),
    };
    // Before version 4, weights had to be listed as inputs.
    let ir_version = model.header.ir_version.max(4);
    let encoded =
        proto::Model { graph: Some(graph), ir_version, metadata: Vec::new(), ..model.header.clone() }.encode_to_vec();
    let call = ForeignCall { outputs: (importer.probe)(&encoded, &inputs)?, model: encoded.into(), inputs, causes };
    importer.graph.begin_operator("ONNX Runtime".into());
    outputs.into_iter().zip(importer.graph.foreign(call, &values)?).for_each(|(name, value)| scope.define(name, value));
    Ok(())
}

fn declare(input: &Signature) -> proto::ValueInfo {
    let dims = input.shape.iter().map(|&len| proto::Dimension { value: Some(len as i64), symbol: None }).collect();
    let tensor = proto::TensorType { data_type: input.dtype.onnx_code(), shape: Some(proto::Shape { dims }) };
    proto::ValueInfo {
        name: input.name.clone(),
        r#type: Some(proto::Type { tensor: Some(tensor), ..Default::default() }),
    }
}
