//! New tensors: filled, counted or copied.

use super::Lowering::One;
use super::{Call, Table};
use crate::error::Result;
use crate::graph::{Comparison, Value};
use crate::tensor::DType;

pub(super) const TABLE: Table = &[
    ("clone _to_copy lift_fresh_copy scalar_tensor", One(|call| call.value(0, call.dtype))),
    ("copy", One(copy)),
    ("zeros empty empty_strided empty_permuted new_zeros new_empty new_empty_strided", One(|call| filled(call, 0))),
    ("ones new_ones", One(|call| filled(call, 1))),
    ("full new_full", One(|call| call.value("fill_value", call.dtype)?.broadcast_to(&size(call)?))),
    ("zeros_like empty_like zero", One(|call| call.graph.filled(call.dtype, call.input()?.shape(), 0))),
    ("ones_like", One(|call| call.graph.filled(call.dtype, call.input()?.shape(), 1))),
    ("full_like fill", One(|call| call.value(1, call.dtype)?.broadcast_to(call.input()?.shape()))),
    ("arange", One(range)),
    ("linspace", One(evenly_spaced)),
    ("eye", One(identity)),
];

fn size(call: &Call) -> Result<Vec<usize>> {
    call.ignore(&["self", "stride", "physical_layout"]);
    call.lengths("size")
}

fn filled(call: &Call, element: u8) -> Result<Value> {
    call.graph.filled(call.dtype, &size(call)?, element)
}

fn copy(call: &Call) -> Result<Value> {
    call.value("src", call.dtype)?.broadcast_to(call.input()?.shape())
}

fn range(call: &Call) -> Result<Value> {
    let dtype = if call.promoted(&[0, 1, 2])?.is_float() { DType::F64 } else { DType::I64 };
    let bound =
        |name, default| if call.has(name) { call.value(name, dtype) } else { call.graph.filled(dtype, &[], default) };
    Value::range(&bound("start", 0)?, &bound("end", 0)?, &bound("step", 1)?)
}

fn evenly_spaced(call: &Call) -> Result<Value> {
    let (start, end, steps) = (call.value("start", DType::F64)?, call.value("end", DType::F64)?, call.length("steps")?);
    let travelled = call.graph.positions(steps, 1)?.cast(DType::F64)?.mul(&end.sub(&start)?)?;
    travelled.div(&start.scalar(steps.max(2) as u64 - 1)?)?.add(&start)
}

fn identity(call: &Call) -> Result<Value> {
    let (rows, columns) = (call.length("n")?, call.length(if call.has("m") { "m" } else { "n" })?);
    call.graph.positions(rows, 2)?.compare(Comparison::Equal, &call.graph.positions(columns, 1)?)
}
