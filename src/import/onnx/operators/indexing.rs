//! Operators that take positions as data.

use super::Lowering::{One, Several};
use super::{Call, Table};
use crate::error::{Result, bail};
use crate::graph::ops::{self, fits};
use crate::graph::{Binary, Comparison, Value};
use crate::import::onnx::call::required;
use crate::tensor::DType;

pub(super) const TABLE: Table = &[
    ("Gather", One(|call| call.input(0)?.take(call.axis(0)?, call.input(1)?))),
    ("GatherElements", One(|call| call.input(0)?.gather(0, &element_tuples(call)?))),
    (
        "GatherND",
        One(|call| {
            call.input(0)?.gather(0, &call.input(1)?.tuples_in_batches(ops::length(call.int("batch_dims", 0))?)?)
        }),
    ),
    ("Scatter", One(|call| scatter(call, &element_tuples(call)?))),
    ("ScatterElements", One(|call| scatter(call, &element_tuples(call)?))),
    ("ScatterND", One(|call| scatter(call, call.input(1)?))),
    ("TensorScatter", One(tensor_scatter)),
    ("NonZero", One(|call| call.input(0)?.nonzero()?.transposed())),
    ("Compress", One(compress)),
    ("OneHot", One(one_hot)),
    ("ReverseSequence", One(reverse_sequence)),
    ("TopK", Several(top_k)),
];

fn element_tuples(call: &Call) -> Result<Value> {
    let (data, indices) = (call.input(0)?, call.input(1)?);
    fits!(indices.rank() == data.rank(), "{indices} and {data} differ in their number of axes");
    indices.tuples_along(call.axis(0)?)
}

fn scatter(call: &Call, tuples: &Value) -> Result<Value> {
    let combine = match call.text("reduction", "none")?.as_str() {
        "none" => None,
        "add" => Some(Binary::Add),
        "mul" => Some(Binary::Mul),
        "min" => Some(Binary::Min),
        "max" => Some(Binary::Max),
        other => bail!(Unsupported, "the reduction '{other}' is not supported"),
    };
    call.input(0)?.scatter(0, tuples, call.input(2)?, combine)
}

/// Writes new rows into a cache, from a position of its own for each member of the batch.
fn tensor_scatter(call: &Call) -> Result<Value> {
    let (cache, update, axis) = (call.input(0)?, call.input(1)?, call.axis(-2)?);
    fits!(axis > 0 && update.rank() == cache.rank(), "{update} cannot be written along axis {axis} of {cache}");
    let mut indices =
        (0..=axis).map(|own| call.graph.positions(update.shape()[own], axis + 1 - own)).collect::<Result<Vec<_>>>()?;
    if let Some(starts) = call.optional(2)? {
        indices[axis] = indices[axis].add(&starts.reshape(indices[0].shape())?)?;
    }
    match call.text("mode", "linear")?.as_str() {
        "linear" => {}
        "circular" => {
            indices[axis] = indices[axis].binary(Binary::Mod, &indices[axis].scalar(cache.shape()[axis] as u64)?)?
        }
        other => bail!(Unsupported, "the mode '{other}' is not supported"),
    }
    cache.scatter(0, &Value::index_tuples(&indices)?, update, None)
}

fn compress(call: &Call) -> Result<Value> {
    let (x, kept) = (call.input(0)?, call.input(1)?.flatten()?.nonzero()?);
    match call.optional_int("axis") {
        Some(axis) => x.gather(x.axis(axis)?, &kept),
        None => x.flatten()?.gather(0, &kept),
    }
}

fn one_hot(call: &Call) -> Result<Value> {
    let (indices, values) = (call.input(0)?.cast(DType::I64)?, call.input(2)?.flatten()?);
    let depth: i64 = required(call.known_scalar(1)?, "depth")?;
    let axis = ops::resolve_axis(call.int("axis", -1), indices.rank() + 1)?;
    let wrapped = indices.less(&indices.scalar(0)?)?.select(&indices.add(&indices.scalar(depth)?)?, &indices)?;
    let classes = call.graph.positions(ops::length(depth)?, indices.rank() + 1 - axis)?;
    wrapped.unsqueeze(axis)?.compare(Comparison::Equal, &classes)?.select(&values.at(0, 1)?, &values.at(0, 0)?)
}

fn reverse_sequence(call: &Call) -> Result<Value> {
    let (x, time_axis) = (call.input(0)?, call.int("time_axis", 0));
    fits!(
        matches!((time_axis, call.int("batch_axis", 1)), (0, 1) | (1, 0)),
        "time and batch must be the first two axes"
    );
    let by_time = x.swap_axes(0, time_axis)?;
    let (times, lengths) = (call.graph.positions(by_time.shape()[0], 2)?, call.input(1)?.cast(DType::I64)?);
    let sources = times.less(&lengths)?.select(&lengths.sub(&times)?.plus(-1.0)?, &times)?;
    by_time.gather(0, &sources.tuples_along(0)?)?.swap_axes(0, time_axis)
}

fn top_k(call: &Call) -> Result<Vec<Value>> {
    // Sorted is one of the orders that "unsorted" allows.
    call.ignore(&["sorted"]);
    let count = required(call.optional_int("k").or(call.known_scalar(1)?), "k")?;
    let (values, positions) = call.input(0)?.top(call.axis(-1)?, ops::length(count)?, call.flag("largest", true))?;
    Ok(vec![values, positions])
}
