//! Reductions, running totals, norms and distances.

use super::Lowering::{One, Several};
use super::views::at_least;
use super::{Call, Item, Table};
use crate::error::{Result, bail, ensure};
use crate::graph::{Binary, Comparison, Unary, Value, ops};
use crate::tensor::DType;

pub(super) const TABLE: Table = &[
    ("sum", One(|call| fold(call, &call.operand(0)?, Binary::Add))),
    ("prod", One(|call| fold(call, &call.operand(0)?, Binary::Mul))),
    ("amax", One(|call| fold(call, call.input()?, Binary::Max))),
    ("amin", One(|call| fold(call, call.input()?, Binary::Min))),
    (
        "aminmax",
        Several(|call| [Binary::Min, Binary::Max].map(|op| fold(call, call.input()?, op)).into_iter().collect()),
    ),
    ("max", Several(|call| extreme(call, Binary::Max))),
    ("min", Several(|call| extreme(call, Binary::Min))),
    ("argmax", One(|call| position(call, true))),
    ("argmin", One(|call| position(call, false))),
    ("any", One(|call| truth(call, Binary::Max))),
    ("all", One(|call| truth(call, Binary::Min))),
    ("count_nonzero", One(|call| fold(call, &call.value(0, DType::Bool)?.cast(DType::I64)?, Binary::Add))),
    ("mean", One(|call| over_axes(call, |axes| call.operand(0)?.mean(axes)))),
    ("var", One(variance)),
    ("std", One(|call| variance(call)?.unary(Unary::Sqrt))),
    ("var_mean", Several(|call| with_mean(call, variance(call)?))),
    ("std_mean", Several(|call| with_mean(call, variance(call)?.unary(Unary::Sqrt)?))),
    ("logsumexp special_logsumexp", One(|call| over_axes(call, |axes| call.operand(0)?.log_sum_exp(axes)))),
    ("norm frobenius_norm", One(|call| norm(call, call.float("p", 2.0)?))),
    ("linalg_vector_norm", One(|call| norm(call, call.float("ord", 2.0)?))),
    ("linalg_norm", One(vector_or_matrix_norm)),
    ("cumsum", One(|call| scan(call, Binary::Add))),
    ("cumprod", One(|call| scan(call, Binary::Mul))),
    ("cummax", Several(|call| running_extreme(call, Binary::Max))),
    ("cummin", Several(|call| running_extreme(call, Binary::Min))),
    ("trace", One(|call| call.operand(0)?.diagonal(0, 1)?.sum(&[0])?.reshape(&[]))),
    ("cosine_similarity", One(cosine_similarity)),
    ("pairwise_distance", One(pairwise_distance)),
    ("cdist _cdist_forward", One(all_distances)),
    ("mse_loss", One(|call| loss(call, |error| error.mul(error)))),
    ("l1_loss", One(|call| loss(call, |error| error.unary(Unary::Abs)))),
];

/// Reduces the axes `dim`, which are all if none are given, and drops them unless `keepdim` is set.
fn over_axes(call: &Call, reduce: impl FnOnce(&[usize]) -> Result<Value>) -> Result<Value> {
    let all = (0..call.input()?.rank()).collect();
    let axes = call.axes("dim")?.filter(|axes| !axes.is_empty()).unwrap_or(all);
    reduce(&axes)?.squeeze(if call.flag("keepdim", false)? { &[] } else { &axes })
}

fn fold(call: &Call, x: &Value, op: Binary) -> Result<Value> {
    over_axes(call, |axes| x.reduce(op, axes))
}

/// Of two tensors, of a whole one, or along an axis together with its position.
fn extreme(call: &Call, op: Binary) -> Result<Vec<Value>> {
    if call.has("other") {
        return Ok(vec![call.operand(0)?.binary(op, &call.operand("other")?)?]);
    }
    let position = call.has("dim").then(|| position(call, op == Binary::Max));
    [fold(call, call.input()?, op)].into_iter().chain(position).collect()
}

fn position(call: &Call, largest: bool) -> Result<Value> {
    let x = call.input()?;
    over_axes(call, |axes| match axes {
        &[axis] => x.position_of(axis, largest, false),
        _ => x.flatten()?.position_of(0, largest, false)?.reshape(&vec![1; x.rank()]),
    })
}

fn truth(call: &Call, op: Binary) -> Result<Value> {
    let x = call.value(0, DType::Bool)?;
    // Unlike the other reductions, these take an empty list of axes at its word.
    if call.list("dim").is_some_and(<[Item]>::is_empty) {
        call.ignore(&["keepdim"]);
        return Ok(x);
    }
    fold(call, &x, op)
}

fn variance(call: &Call) -> Result<Value> {
    let (x, correction) = (call.operand(0)?, call.float("correction", call.float("unbiased", 1.0)?)?);
    over_axes(call, |axes| {
        let (centred, count) =
            (x.sub(&x.mean(axes)?)?, axes.iter().map(|&axis| x.shape()[axis] as f64).product::<f64>());
        centred.mul(&centred)?.sum(axes)?.div(&x.scalar((count - correction).max(0.0))?)
    })
}

fn with_mean(call: &Call, spread: Value) -> Result<Vec<Value>> {
    Ok(vec![spread, over_axes(call, |axes| call.operand(0)?.mean(axes))?])
}

fn norm(call: &Call, order: f64) -> Result<Value> {
    over_axes(call, |axes| call.operand(0)?.norm(order, axes))
}

fn vector_or_matrix_norm(call: &Call) -> Result<Value> {
    match call.item("ord") {
        None | Some(Item::Text("fro")) => norm(call, 2.0),
        Some(_) => {
            let axes = call.axes("dim")?.map_or(call.input()?.rank(), |axes| axes.len());
            ensure!(axes == 1, Unsupported, "of the matrix norms only Frobenius's is supported");
            norm(call, call.float("ord", 2.0)?)
        }
    }
}

fn scan(call: &Call, op: Binary) -> Result<Value> {
    at_least(&call.operand(0)?, 1)?.scan(op, call.axis("dim", 0)?)?.reshape(call.input()?.shape())
}

/// Also where each was last reached.
fn running_extreme(call: &Call, op: Binary) -> Result<Vec<Value>> {
    let (x, extremes, axis) = (at_least(&call.operand(0)?, 1)?, scan(call, op)?, call.axis("dim", 0)?);
    let reaches = x.compare(Comparison::Equal, &extremes)?.binary(Binary::Or, &x.is_nan()?)?;
    let positions = call.graph.positions(x.shape()[axis], x.rank() - axis)?;
    let positions = reaches.select(&positions, &positions.scalar(0)?)?.scan(Binary::Max, axis)?;
    Ok(vec![extremes.clone(), positions.reshape(extremes.shape())?])
}

fn cosine_similarity(call: &Call) -> Result<Value> {
    let (x, y) = (call.operand(0)?, call.operand(1)?);
    let shape = ops::broadcast_shapes(x.shape(), y.shape())?;
    let axis = [ops::resolve_axis(call.int("dim", 1)?, shape.len())?];
    let least = x.scalar(call.float("eps", 1e-8)?)?;
    let unit = |x: &Value| x.div(&x.broadcast_to(&shape)?.norm(2.0, &axis)?.max(&least)?);
    unit(&x)?.mul(&unit(&y)?)?.sum(&axis)?.squeeze(&axis)
}

fn pairwise_distance(call: &Call) -> Result<Value> {
    let offsets = call.operand(0)?.sub(&call.operand(1)?)?.plus(call.float("eps", 1e-6)?)?;
    let last = [offsets.axis(-1)?];
    offsets.norm(call.float("p", 2.0)?, &last)?.squeeze(if call.flag("keepdim", false)? { &[] } else { &last })
}

fn all_distances(call: &Call) -> Result<Value> {
    call.ignore(&["compute_mode"]);
    let (x, y) = (call.operand(0)?, call.operand(1)?);
    let offsets = x.unsqueeze(x.axis(-1)?)?.sub(&y.unsqueeze(y.axis(-2)?)?)?;
    let last = [offsets.axis(-1)?];
    offsets.norm(call.float("p", 2.0)?, &last)?.squeeze(&last)
}

fn loss(call: &Call, of_error: fn(&Value) -> Result<Value>) -> Result<Value> {
    let each = of_error(&call.operand(0)?.sub(&call.operand(1)?)?)?;
    match call.int("reduction", 1)? {
        0 => Ok(each),
        1 => each.flatten()?.mean(&[0])?.reshape(&[]),
        2 => each.flatten()?.sum(&[0])?.reshape(&[]),
        other => bail!(Unsupported, "the reduction {other} is not supported"),
    }
}
