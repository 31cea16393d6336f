//! Gathering, scattering and sorting.

use super::Lowering::{One, Several};
use super::elementwise::{at_most, scaled};
use super::views::{at_least, moved};
use super::{Call, Item, Table, is_mask, required};
use crate::error::{Result, bail};
use crate::graph::ops::{self, fits};
use crate::graph::{Binary, Value};
use crate::tensor::DType;

pub(super) const TABLE: Table = &[
    ("index _unsafe_index", One(index)),
    ("index_put _unsafe_index_put", One(index_put)),
    ("index_select", One(|call| along_axis(call, |x, axis| x.take(axis, &call.tensor("index")?.flatten()?)))),
    ("index_add", One(|call| write_slices(call, &scaled(call, &call.operand("source")?, "alpha")?, Some(Binary::Add)))),
    ("index_copy", One(|call| write_slices(call, call.tensor("source")?, None))),
    ("index_fill", One(|call| write_slices(call, &call.value("value", call.dtype)?, None))),
    ("embedding", One(embedding)),
    ("take", One(|call| call.input()?.flatten()?.take(0, call.tensor("index")?))),
    ("gather", One(gather)),
    ("take_along_dim", One(take_along)),
    ("scatter scatter_reduce", One(|call| scatter(call, call.text("reduce", "")?))),
    ("scatter_add", One(|call| scatter(call, "sum"))),
    ("one_hot", One(one_hot)),
    ("nonzero argwhere", One(|call| call.input()?.nonzero())),
    ("nonzero_numpy", Several(|call| coordinates(&at_least(call.input()?, 1)?))),
    ("masked_select", One(masked_select)),
    ("topk", Several(top)),
    ("sort", Several(sort)),
    ("argsort", One(|call| Ok(sort(call)?.swap_remove(1)))),
    ("kthvalue", Several(|call| ranked(call, call.input()?, call.length("k")?.saturating_sub(1)))),
    ("median", Several(median)),
    ("bucketize", One(|call| call.promoted_pair().and_then(|(x, edges)| search(call, &edges, &x)))),
    ("searchsorted", One(|call| call.promoted_pair().and_then(|(edges, x)| search(call, &edges, &x)))),
];

/// Runs on the first argument and its axis `dim`. A scalar is taken as a vector.
fn along_axis(call: &Call, run: impl FnOnce(&Value, usize) -> Result<Value>) -> Result<Value> {
    let x = call.input()?;
    run(&at_least(x, 1)?, call.axis("dim", 0)?).and_then(|result| like_scalar(x, result))
}

fn like_scalar(x: &Value, result: Value) -> Result<Value> {
    if x.rank() == 0 { result.reshape(&[]) } else { Ok(result) }
}

/// Where a constant mask is true: one vector for each of its axes.
fn coordinates(mask: &Value) -> Result<Vec<Value>> {
    let found = mask.nonzero()?;
    (0..mask.rank()).map(|axis| found.at(1, axis)).collect()
}

/// NumPy's advanced indexing. If the indexed axes are not adjacent, they and their result move to the front.
struct Advanced {
    axes: Vec<usize>,
    /// Where those axes go.
    places: Vec<usize>,
    tuples: Value,
}

impl Advanced {
    fn new(call: &Call) -> Result<Self> {
        let mut per_axis = Vec::new();
        for item in required(call.list("indices"), "indices")? {
            match item.tensor() {
                Some(mask) if is_mask(mask) => per_axis.extend(coordinates(mask)?.into_iter().map(Some)),
                index => per_axis.push(index.cloned()),
            }
        }
        let (axes, indices): (Vec<usize>, Vec<Value>) =
            per_axis.into_iter().enumerate().filter_map(|(axis, index)| Some((axis, index?))).unzip();
        let tuples = Value::index_tuples(&indices)?;
        let first = if axes[axes.len() - 1] - axes[0] < axes.len() { axes[0] } else { 0 };
        Ok(Self { places: (first..first + axes.len()).collect(), axes, tuples })
    }
}

fn index(call: &Call) -> Result<Value> {
    let Advanced { axes, places, tuples } = Advanced::new(call)?;
    moved(call.input()?, &axes, &places)?.gather(places[0], &tuples)
}

fn index_put(call: &Call) -> Result<Value> {
    let (x, mut values) = (call.input()?, call.value("values", call.dtype)?);
    let combine = call.flag("accumulate", false)?.then_some(Binary::Add);
    // Leading axes of length 1 never matter to an assignment.
    values = values.squeeze(&(0..values.rank()).take_while(|&axis| values.shape()[axis] == 1).collect::<Vec<_>>())?;

    // A mask that the inputs decide has no known count, but needs none if all that it picks gets the same values.
    let masked_axes = |item: &Item| item.tensor().map_or(1, Value::rank);
    let indexed_axes: usize = required(call.list("indices"), "indices")?.iter().map(masked_axes).sum();
    if let Some(mask) = call.lone_mask()?.filter(|_| indexed_axes + values.rank() <= x.rank()) {
        return mask.select(&combine.map_or(Ok(values.clone()), |op| x.binary(op, &values))?, x);
    }
    let Advanced { axes, places, tuples } = Advanced::new(call)?;
    moved(&moved(x, &axes, &places)?.scatter(places[0], &tuples, &values, combine)?, &places, &axes)
}

fn write_slices(call: &Call, updates: &Value, combine: Option<Binary>) -> Result<Value> {
    let tuples = call.tensor("index")?.flatten()?.unsqueeze(1)?;
    along_axis(call, |x, axis| x.cast(updates.dtype)?.scatter(axis, &tuples, updates, combine))
}

fn embedding(call: &Call) -> Result<Value> {
    // These only concern gradients.
    call.ignore(&["padding_idx", "scale_grad_by_freq", "sparse"]);
    call.input()?.take(0, call.tensor("indices")?)
}

fn gather(call: &Call) -> Result<Value> {
    call.ignore(&["sparse_grad"]);
    let (x, index) = (at_least(call.input()?, 1)?, call.tensor("index")?);
    x.gather(0, &element_tuples(call, &x, index)?)?.reshape(index.shape())
}

fn element_tuples(call: &Call, x: &Value, index: &Value) -> Result<Value> {
    let index = at_least(index, 1)?;
    fits!(index.rank() == x.rank(), "{index} cannot index {x}");
    index.tuples_along(call.axis("dim", 0)?)
}

fn take_along(call: &Call) -> Result<Value> {
    let (x, index) = (call.input()?, call.tensor("indices")?);
    if !call.has("dim") {
        return x.flatten()?.take(0, &index.flatten()?);
    }
    let axis = x.axis(call.int("dim", 0)?)?;
    fits!(index.rank() == x.rank(), "{index} cannot index {x}");
    let spread = |own: &Value, other: &Value| {
        let mut shape = other.shape().to_vec();
        shape[axis] = 1;
        own.broadcast_to(&ops::broadcast_shapes(own.shape(), &shape)?)
    };
    spread(x, index)?.gather(0, &spread(index, x)?.tuples_along(axis)?)
}

fn scatter(call: &Call, reduction: &str) -> Result<Value> {
    let (x, index) = (at_least(call.input()?, 1)?, call.tensor("index")?);
    let mut updates = call.value(3, x.dtype)?;
    for (axis, &len) in index.shape().iter().enumerate().take(updates.rank()) {
        updates = updates.narrow(axis, 0, len)?;
    }
    let combine = match reduction {
        "" => None,
        "sum" | "add" | "mean" => Some(Binary::Add),
        "prod" | "multiply" => Some(Binary::Mul),
        "amax" => Some(Binary::Max),
        "amin" => Some(Binary::Min),
        other => bail!(Unsupported, "the reduction '{other}' is not supported"),
    };
    let (tuples, includes_self) = (element_tuples(call, &x, index)?, call.flag("include_self", true)?);
    let start = match combine {
        Some(op) if !includes_self => x.scatter(0, &tuples, &x.identity_of(op)?, None)?,
        _ => x.clone(),
    };
    let mut result = start.scatter(0, &tuples, &updates, combine)?;
    if reduction == "mean" {
        let (sums, one) = (result.widened()?, x.widened()?.scalar(1)?);
        let counts = call.graph.filled(one.dtype, x.shape(), u8::from(includes_self))?;
        let counts = counts.scatter(0, &tuples, &one, combine)?.max(&one)?;
        result = if x.dtype.is_float() { sums } else { sums.sub(&sums.binary(Binary::Mod, &counts)?)? }.div(&counts)?;
    }
    like_scalar(call.input()?, result)
}

/// As a scatter, so that a class out of range fails the tick as it does in torch.
fn one_hot(call: &Call) -> Result<Value> {
    let (x, Ok(classes)) = (call.input()?, call.length("num_classes")) else {
        bail!(Unsupported, "the number of classes depends on the inputs; give num_classes");
    };
    let zeros = call.graph.filled(call.dtype, &[x.shape(), &[classes]].concat(), 0)?;
    zeros.scatter(0, &x.unsqueeze(x.rank())?.tuples_along(x.rank())?, &zeros.scalar(1)?, None)
}

fn masked_select(call: &Call) -> Result<Value> {
    let (x, mask) = (call.input()?, call.tensor("mask")?);
    let shape = ops::broadcast_shapes(x.shape(), mask.shape())?;
    x.broadcast_to(&shape)?.flatten()?.gather(0, &mask.broadcast_to(&shape)?.flatten()?.nonzero()?)
}

fn ordered(call: &Call, count: Option<usize>, largest: bool) -> Result<Vec<Value>> {
    let (x, axis) = (at_least(call.input()?, 1)?, call.axis("dim", -1)?);
    let (values, positions) = x.top(axis, count.unwrap_or(x.shape()[axis]), largest)?;
    [values, positions].into_iter().map(|result| like_scalar(call.input()?, result)).collect()
}

fn top(call: &Call) -> Result<Vec<Value>> {
    call.ignore(&["sorted"]);
    ordered(call, Some(call.length("k")?), call.flag("largest", true)?)
}

fn sort(call: &Call) -> Result<Vec<Value>> {
    call.ignore(&["stable"]);
    ordered(call, None, call.flag("descending", false)?)
}

/// The element that has `rank` smaller ones along `dim`, and its position.
fn ranked(call: &Call, x: &Value, rank: usize) -> Result<Vec<Value>> {
    ranks_up_to(call, x, rank)?(rank)
}

/// Sorts once, for [`ranked`] at any rank up to `highest`.
fn ranks_up_to(call: &Call, x: &Value, highest: usize) -> Result<impl Fn(usize) -> Result<Vec<Value>>> {
    let axis = ops::resolve_axis(call.int("dim", -1)?, x.rank().max(1))?;
    let (values, positions) = at_least(x, 1)?.top(axis, highest + 1, false)?;
    let keeps_axis = call.flag("keepdim", false)? && x.rank() > 0;
    let pick = move |all: &Value, rank| if keeps_axis { all.narrow(axis, rank, 1) } else { all.at(axis, rank) };
    Ok(move |rank| Ok(vec![pick(&values, rank)?, pick(&positions, rank)?]))
}

/// The lower of the two middle elements, or NaN if there is one.
fn median(call: &Call) -> Result<Vec<Value>> {
    let x = if call.has("dim") { call.input()?.clone() } else { call.input()?.flatten()? };
    let last = x.shape().get(call.axis("dim", 0)?).map_or(0, |len| len.saturating_sub(1));
    let at_rank = ranks_up_to(call, &x, last)?;
    let (middle, largest) = (at_rank(last / 2)?, at_rank(last)?);
    let has_nan = largest[0].is_nan()?;
    largest.iter().zip(&middle).map(|(largest, middle)| has_nan.select(largest, middle)).collect()
}

/// How many of the sorted `edges` precede each element.
fn search(call: &Call, edges: &Value, x: &Value) -> Result<Value> {
    call.ignore(&["out_int32"]);
    let (last, x) = (x.rank(), x.unsqueeze(x.rank())?);
    let edges = if edges.rank() > 1 { edges.unsqueeze(edges.rank() - 1)? } else { edges.clone() };
    let is_right = call.flag("right", false)? | (call.text("side", "left")? == "right");
    let follows = if is_right { x.less(&edges)? } else { at_most(&x, &edges)? };
    follows.not()?.cast(DType::I64)?.sum(&[last])?.squeeze(&[last])
}
