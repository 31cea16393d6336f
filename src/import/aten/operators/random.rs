//! Random numbers. They have torch's distributions, and Spinal's own sequence.

use super::Lowering::One;
use super::{Call, Table};
use crate::error::Result;
use crate::graph::ops::fits;
use crate::graph::{Unary, Value};
use crate::tensor::DType;

pub(super) const TABLE: Table = &[
    ("rand rand_like", One(|call| uniform(call, &shape(call)?))),
    ("randn randn_like", One(|call| call.graph.normal(call.dtype, &shape(call)?))),
    ("randint randint_like", One(|call| call.graph.integers(call.int("low", 0)?, call.int("high", 1)?, &shape(call)?))),
    ("normal normal_functional", One(normal)),
    ("uniform", One(between)),
    ("exponential", One(exponential)),
    ("bernoulli", One(bernoulli)),
    ("multinomial", One(multinomial)),
    ("randperm", One(permutation)),
];

fn shape(call: &Call) -> Result<Vec<usize>> {
    if call.has("size") { call.lengths("size") } else { Ok(call.input()?.shape().to_vec()) }
}

fn uniform(call: &Call, shape: &[usize]) -> Result<Value> {
    call.graph.uniform(call.dtype, shape)
}

fn normal(call: &Call) -> Result<Value> {
    let given = |name, default| {
        call.optional_operand(name)?.map_or_else(|| call.graph.filled(call.dtype, &[], default)?.widened(), Ok)
    };
    let (mean, deviation) = (given("mean", 0)?, given("std", 1)?);
    let shape = match call.has("size") || call.has("self") {
        true => shape(call)?,
        false => crate::graph::ops::broadcast_shapes(mean.shape(), deviation.shape())?,
    };
    call.graph.normal(mean.dtype, &shape)?.mul(&deviation)?.add(&mean)
}

fn between(call: &Call) -> Result<Value> {
    let (low, high) = (call.float("from", 0.0)?, call.float("to", 1.0)?);
    uniform(call, &shape(call)?)?.widened()?.times(high - low)?.plus(low)
}

fn exponential(call: &Call) -> Result<Value> {
    uniform(call, &shape(call)?)?.widened()?.unary(Unary::Log)?.times(-call.float("lambd", 1.0)?.recip())
}

fn bernoulli(call: &Call) -> Result<Value> {
    let chance = call.value(usize::from(call.has(1)), DType::F32)?;
    call.graph.uniform(DType::F32, &shape(call)?)?.less(&chance)
}

fn multinomial(call: &Call) -> Result<Value> {
    let (weights, count) = (call.input()?, call.length("num_samples")?);
    fits!(weights.dtype.is_float(), "{weights} cannot be probabilities");
    weights.widened()?.unary(Unary::Log)?.sample_classes(count, call.flag("replacement", false)?)
}

fn permutation(call: &Call) -> Result<Value> {
    let len = call.length("n")?;
    call.graph.filled(DType::F32, &[len], 0)?.sample_classes(len, false)
}
