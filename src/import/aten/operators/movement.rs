//! Operators that copy elements into a new arrangement.

use super::Lowering::One;
use super::views::{self, at_least};
use super::{Call, Table};
use crate::error::{Result, bail};
use crate::graph::ops::{self, Padding, fits};
use crate::graph::{Comparison, Value};
use crate::import::aten::Tensor;
use crate::tensor::DType;

pub(super) const TABLE: Table = &[
    ("cat concat concatenate", One(|call| join(call, call.int("dim", 0)?, |part| Ok(part.clone())))),
    ("stack", One(stack)),
    ("hstack", One(side_by_side)),
    ("vstack row_stack", One(|call| join(call, 0, |part| at_least(part, 2)))),
    ("dstack", One(|call| join(call, 2, |part| at_least(part, 3)))),
    (
        "column_stack",
        One(|call| {
            join(call, 1, |part| if part.rank() < 2 { part.reshape(&[part.len(), 1]) } else { Ok(part.clone()) })
        }),
    ),
    ("flip", One(flip)),
    ("flipud", One(|call| call.input()?.flip(0))),
    ("fliplr", One(|call| call.input()?.flip(1))),
    ("rot90", One(quarter_turns)),
    ("roll", One(roll)),
    ("repeat tile", One(tile)),
    ("repeat_interleave", One(repeat_each)),
    ("pad constant_pad_nd", One(|call| pad(call, call.text("mode", "constant")?))),
    ("reflection_pad1d reflection_pad2d reflection_pad3d", One(|call| pad(call, "reflect"))),
    ("replication_pad1d replication_pad2d replication_pad3d", One(|call| pad(call, "replicate"))),
    ("tril", One(|call| triangle(call, false))),
    ("triu", One(|call| triangle(call, true))),
    ("diag", One(diagonal)),
    ("diag_embed", One(|call| embed(call, call.int("offset", 0)?))),
    ("diff", One(differences)),
    ("slice_scatter", One(|call| replace(call.input()?, call.tensor("src")?, |x| views::slice(call, x)))),
    ("select_scatter", One(|call| replace(call.input()?, call.tensor("src")?, |x| views::select(call, x)))),
    ("diagonal_scatter", One(|call| replace(call.input()?, call.tensor("src")?, |x| views::diagonal(call, x)))),
];

fn join(call: &Call, axis: i64, shape: impl Fn(&Value) -> Result<Value>) -> Result<Value> {
    let mut parts = call.tensors(0)?.iter().map(|part| shape(&part.cast(call.dtype)?)).collect::<Result<Vec<_>>>()?;
    // An empty vector goes with any shape.
    parts.retain(|part| part.shape() != [0]);
    match parts.first() {
        Some(first) => ops::concat(&parts, first.axis(axis)?),
        None => call.graph.filled(call.dtype, &[0], 0),
    }
}

fn stack(call: &Call) -> Result<Value> {
    let axis = call.int("dim", 0)?;
    join(call, axis, |part| part.unsqueeze(ops::resolve_axis(axis, part.rank() + 1)?))
}

fn side_by_side(call: &Call) -> Result<Value> {
    let has_columns = call.tensors(0)?.iter().any(|part| part.rank() > 1);
    join(call, has_columns.into(), |part| at_least(part, 1))
}

fn flip(call: &Call) -> Result<Value> {
    call.axes("dims")?.unwrap_or_default().into_iter().try_fold(call.input()?.clone(), |x, axis| x.flip(axis))
}

fn quarter_turns(call: &Call) -> Result<Value> {
    let [from, to] = call.axes("dims")?.unwrap_or(vec![0, 1])[..] else {
        bail!(InvalidFile, "it does not name two axes; export the model again");
    };
    (0..call.int("k", 1)?.rem_euclid(4)).try_fold(call.input()?.clone(), |x, _| views::swap(&x.flip(to)?, from, to))
}

pub(super) fn rolled(x: &Value, axis: usize, shift: i64) -> Result<Value> {
    let len = x.shape()[axis];
    let wrapped = shift.checked_rem_euclid(len as i64).unwrap_or(0) as usize;
    ops::concat(&[x.narrow(axis, len - wrapped, wrapped)?, x.narrow(axis, 0, len - wrapped)?], axis)
}

fn roll(call: &Call) -> Result<Value> {
    let x = call.input()?;
    let (arranged, axes) = match call.axes("dims")?.filter(|axes| !axes.is_empty()) {
        Some(axes) => (x.clone(), axes),
        None => (x.flatten()?, vec![0]),
    };
    axes.into_iter()
        .zip(call.ints("shifts")?)
        .try_fold(arranged, |x, (axis, shift)| rolled(&x, axis, shift))?
        .reshape(x.shape())
}

fn tile(call: &Call) -> Result<Value> {
    let (x, repeats) = (call.input()?, call.lengths(1)?);
    let with_all_axes = |own: &[usize]| [&vec![1; x.rank().max(repeats.len()) - own.len()], own].concat();
    x.reshape(&with_all_axes(x.shape()))?.tile(&with_all_axes(&repeats))
}

fn repeat_each(call: &Call) -> Result<Value> {
    call.ignore(&["output_size"]);
    let (counts, axis) = (call.lengths("repeats")?, call.axis("dim", 0)?);
    let x = match call.optional("self")? {
        Some(x) if call.has("dim") => at_least(x, 1)?,
        Some(x) => x.flatten()?,
        None => call.graph.positions(counts.len(), 1)?,
    };
    if let [count] = counts[..] {
        return x.repeat_each(axis, count);
    }
    let repeated = counts.iter().enumerate().map(|(at, &count)| x.narrow(axis, at, 1)?.repeat_each(axis, count));
    ops::concat(&repeated.collect::<Result<Vec<_>>>()?, axis)
}

/// The amounts come in pairs, from the last axis backwards.
fn pad(call: &Call, mode: &str) -> Result<Value> {
    let (x, amounts) = (call.input()?, call.ints(1)?);
    fits!(amounts.len() <= 2 * x.rank(), "{x} cannot be padded by {amounts:?}");
    let fill = if call.has("value") { call.value("value", x.dtype)? } else { x.scalar(0)? };
    let padding = match mode {
        "constant" => Padding::Constant(&fill),
        "reflect" => Padding::Reflect,
        "replicate" => Padding::Edge,
        "circular" => Padding::Wrap,
        other => bail!(Unsupported, "the mode '{other}' is not supported"),
    };
    (0..x.rank()).rev().zip(amounts.as_chunks().0).try_fold(x.clone(), |x, (axis, &[before, after])| {
        // Only a circular padding is taken from what the other end's negative amount leaves.
        if let Padding::Wrap = padding {
            return x.pad(axis, before, after, padding);
        }
        x.pad_then_crop(axis, before, after, padding)
    })
}

fn triangle(call: &Call, upper: bool) -> Result<Value> {
    call.input()?.triangle(upper, &call.graph.literal(DType::I64, &[], &[call.int("diagonal", 0)?])?)
}

/// `x` with `update` written to a view of it.
fn replace(x: &Value, update: &Value, view: impl Fn(&Value) -> Result<Value>) -> Result<Value> {
    let whole = Tensor::new(x.clone());
    whole.view(view(x)?, view(&whole.positions()?)?).write(update)?;
    whole.read()
}

fn diagonal(call: &Call) -> Result<Value> {
    let (x, offset) = (call.input()?, call.int("diagonal", 0)?);
    if x.rank() == 1 { embed(call, offset) } else { views::diagonal_of(x, offset, 0, 1) }
}

/// Matrices that are zero but for one diagonal.
fn embed(call: &Call, offset: i64) -> Result<Value> {
    let x = call.input()?;
    let last = x.axis(-1)?;
    let side = x.shape()[last] + ops::length(offset.saturating_abs())?;
    let zeros = call.graph.filled(x.dtype, &[&x.shape()[..last], &[side, side]].concat(), 0)?;
    let matrices = replace(&zeros, x, |zeros| views::diagonal_of(zeros, offset, last, last + 1))?;
    let places = [matrices.axis(call.int("dim1", -2)?)?, matrices.axis(call.int("dim2", -1)?)?];
    views::moved(&matrices, &[last, last + 1], &places)
}

fn differences(call: &Call) -> Result<Value> {
    let (axis, times) = (call.axis("dim", -1)?, call.int("n", 1)?);
    let parts = [call.optional_operand("prepend")?, Some(call.operand(0)?), call.optional_operand("append")?];
    if times == 0 {
        return call.operand(0);
    }
    let joined = ops::concat(&parts.into_iter().flatten().collect::<Vec<_>>(), axis)?;
    (0..times.min(joined.shape()[axis] as i64)).try_fold(joined, |x, _| {
        let (later, earlier) = (x.slice(axis, 1, i64::MAX, 1)?, x.slice(axis, 0, -1, 1)?);
        if call.dtype == DType::Bool { later.compare(Comparison::NotEqual, &earlier) } else { later.sub(&earlier) }
    })
}
