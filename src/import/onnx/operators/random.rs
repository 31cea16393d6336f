//! Random numbers. They have ONNX's distributions, and Spinal's own sequence.

use super::Lowering::One;
use super::{Call, Table};
use crate::error::Result;
use crate::graph::{Value, ops};
use crate::import::onnx::call::{lengths, required};
use crate::import::onnx::tensors;
use crate::tensor::DType;

pub(super) const TABLE: Table = &[
    ("RandomNormal", One(normal)),
    ("RandomNormalLike", One(normal)),
    ("RandomUniform", One(uniform)),
    ("RandomUniformLike", One(uniform)),
    ("Bernoulli", One(bernoulli)),
    ("Multinomial", One(multinomial)),
];

fn result_type(call: &Call, default: DType) -> Result<DType> {
    // The pipeline has one seed for all its operators.
    call.ignore(&["seed"]);
    call.optional_int("dtype").map_or(Ok(default), tensors::dtype)
}

/// Those of its input, unless attributes give them.
fn type_and_shape(call: &Call) -> Result<(DType, Vec<usize>)> {
    Ok(match call.optional(0)? {
        Some(like) => (result_type(call, like.dtype)?, like.shape().to_vec()),
        None => (result_type(call, DType::F32)?, lengths(required(call.ints("shape"), "shape")?)?),
    })
}

fn normal(call: &Call) -> Result<Value> {
    let (dtype, shape) = type_and_shape(call)?;
    call.graph.normal(dtype, &shape)?.times(call.float("scale", 1.0))?.plus(call.float("mean", 0.0))
}

fn uniform(call: &Call) -> Result<Value> {
    let ((dtype, shape), low) = (type_and_shape(call)?, call.float("low", 0.0));
    call.graph.uniform(dtype, &shape)?.times(call.float("high", 1.0) - low)?.plus(low)
}

fn bernoulli(call: &Call) -> Result<Value> {
    let ((dtype, shape), chance) = (type_and_shape(call)?, call.input(0)?.widened()?);
    call.graph.uniform(chance.dtype, &shape)?.less(&chance)?.cast(dtype)
}

fn multinomial(call: &Call) -> Result<Value> {
    let count = ops::length(call.int("sample_size", 1))?;
    call.input(0)?.sample_classes(count, true)?.cast(result_type(call, DType::I32)?)
}
