//! Operators whose results share their argument's storage.

use super::Lowering::{Pieces, View, ViewOfEach, ViewOrCopy};
use super::{Call, Table};
use crate::error::{Result, bail, ensure};
use crate::graph::Value;
use crate::graph::ops::{self, fits};
use crate::import::aten::Layout;
use crate::limits;
use crate::sorting;
use crate::tensor::DType;

pub(super) const TABLE: Table = &[
    ("alias detach lift_fresh positive resolve_conj resolve_neg", View(|_, x| Ok(x.clone()))),
    ("contiguous", ViewOrCopy(same)),
    ("to type_as cpu cuda", ViewOrCopy(same)),
    ("view _unsafe_view", View(|call, x| x.reshape_inferring(&call.ints("size")?))),
    ("view_as", View(|call, x| x.reshape(call.tensor("other")?.shape()))),
    ("reshape", ViewOrCopy(|call, x| x.reshape_inferring(&call.ints("shape")?))),
    ("reshape_as", ViewOrCopy(|call, x| x.reshape(call.tensor("other")?.shape()))),
    ("flatten ravel", ViewOrCopy(flatten)),
    ("unflatten", View(unflatten)),
    ("squeeze", View(squeeze)),
    ("unsqueeze", View(|call, x| x.unsqueeze(ops::resolve_axis(call.int("dim", 0)?, x.rank() + 1)?))),
    ("atleast_1d", ViewOfEach(|_, all| all.iter().map(|x| at_least(x, 1)).collect())),
    ("atleast_2d", ViewOfEach(|_, all| all.iter().map(|x| at_least(x, 2)).collect())),
    ("atleast_3d", ViewOfEach(|_, all| all.iter().map(|x| at_least(x, 3)).collect())),
    ("permute", View(|call, x| x.permute(&call.axes("dims")?.unwrap_or_default()))),
    ("transpose swapaxes swapdims", View(|call, x| swap(x, call.axis(1, 0)?, call.axis(2, 0)?))),
    ("t numpy_T matrix_H", View(|_, x| x.permute(&(0..x.rank()).rev().collect::<Vec<_>>()))),
    ("mT mH adjoint", View(|_, x| if x.rank() == 0 { Ok(x.clone()) } else { x.transposed() })),
    ("movedim moveaxis", View(move_axes)),
    ("expand broadcast_to", View(expand)),
    ("expand_as", View(|call, x| x.broadcast_to(call.tensor("other")?.shape()))),
    ("broadcast_tensors", ViewOfEach(broadcast)),
    ("meshgrid", ViewOfEach(grid)),
    ("slice", View(slice)),
    ("narrow", View(narrow)),
    ("select", View(select)),
    ("diagonal", View(diagonal)),
    ("unfold", View(unfold)),
    ("as_strided", View(restride)),
    ("split split_with_sizes unsafe_split unsafe_split_with_sizes", Pieces(split)),
    ("chunk unsafe_chunk", Pieces(chunk)),
    ("tensor_split", Pieces(|call, x| split_at(call, x, x.axis(call.int("dim", 0)?)?))),
    ("vsplit", Pieces(|call, x| split_at(call, x, x.axis(0)?))),
    ("hsplit", Pieces(|call, x| split_at(call, x, x.axis((x.rank() > 1).into())?))),
    ("dsplit", Pieces(|call, x| split_at(call, x, x.axis(2)?))),
    ("unbind", Pieces(unbind)),
];

/// The conversion to the result's type follows by itself.
fn same(call: &Call, x: &Value) -> Result<Value> {
    call.ignore(&["other"]);
    Ok(x.clone())
}

pub(super) fn at_least(x: &Value, rank: usize) -> Result<Value> {
    match (x.rank(), rank) {
        (own, _) if own >= rank => Ok(x.clone()),
        (2, _) => x.unsqueeze(2),
        _ => at_least(&x.unsqueeze(0)?, rank),
    }
}

fn flatten(call: &Call, x: &Value) -> Result<Value> {
    let (first, last, x) = (call.axis("start_dim", 0)?, call.axis("end_dim", -1)?, at_least(x, 1)?);
    fits!(first <= last, "axis {first} comes after axis {last}");
    x.reshape(&[&x.shape()[..first], &[x.shape()[first..=last].iter().product()], &x.shape()[last + 1..]].concat())
}

fn unflatten(call: &Call, x: &Value) -> Result<Value> {
    let axis = x.axis(call.int("dim", 0)?)?;
    let parts = call.graph.filled(DType::Bool, &[x.shape()[axis]], 0)?.reshape_inferring(&call.ints("sizes")?)?;
    x.reshape(&[&x.shape()[..axis], parts.shape(), &x.shape()[axis + 1..]].concat())
}

fn squeeze(call: &Call, x: &Value) -> Result<Value> {
    let mut axes = call.axes("dim")?.unwrap_or_else(|| (0..x.rank()).collect());
    axes.retain(|&axis| x.shape()[axis] == 1);
    // A length that is 1 here but was symbolic in the trace was not squeezed there.
    axes.retain(|&axis| {
        call.input_layout.as_ref().and_then(|traced| traced.shape.get(axis)).is_none_or(|&len| len == 1)
    });
    x.squeeze(&axes)
}

pub(super) fn swap(x: &Value, first: usize, second: usize) -> Result<Value> {
    if first == second { Ok(x.clone()) } else { x.swap_axes(first as i64, second as i64) }
}

fn move_axes(call: &Call, x: &Value) -> Result<Value> {
    moved(x, &call.axes("source")?.unwrap_or_default(), &call.axes("destination")?.unwrap_or_default())
}

/// Puts some axes in given places. The others keep their order.
pub(super) fn moved(x: &Value, axes: &[usize], places: &[usize]) -> Result<Value> {
    let mut others = (0..x.rank()).filter(|axis| !axes.contains(axis));
    let placed = |place| places.iter().zip(axes).find(|pair| *pair.0 == place).map(|pair| *pair.1);
    x.permute(&(0..x.rank()).filter_map(|place| placed(place).or_else(|| others.next())).collect::<Vec<_>>())
}

fn expand(call: &Call, x: &Value) -> Result<Value> {
    call.ignore(&["implicit"]);
    let mut shape = call.ints("size")?;
    shape.iter_mut().rev().zip(x.shape().iter().rev()).filter(|pair| *pair.0 == -1).for_each(|(len, &own)| {
        *len = own as i64;
    });
    x.broadcast_to(&shape.into_iter().map(ops::length).collect::<Result<Vec<_>>>()?)
}

fn broadcast(_: &Call, all: &[Value]) -> Result<Vec<Value>> {
    let shape = all.iter().try_fold(Vec::new(), |shape, x| ops::broadcast_shapes(&shape, x.shape()))?;
    all.iter().map(|x| x.broadcast_to(&shape)).collect()
}

fn grid(call: &Call, vectors: &[Value]) -> Result<Vec<Value>> {
    let is_cartesian = call.text("indexing", "ij")? == "xy" && vectors.len() > 1;
    let spread = |(axis, vector): (usize, &Value)| {
        let mut shape = vec![1; vectors.len()];
        shape[if is_cartesian && axis < 2 { 1 - axis } else { axis }] = vector.len();
        vector.reshape(&shape)
    };
    broadcast(call, &vectors.iter().enumerate().map(spread).collect::<Result<Vec<_>>>()?)
}

pub(super) fn slice(call: &Call, x: &Value) -> Result<Value> {
    x.slice(call.axis("dim", 0)?, call.int("start", 0)?, call.int("end", i64::MAX)?, call.int("step", 1)?)
}

/// Its start may come from the inputs.
fn narrow(call: &Call, x: &Value) -> Result<Value> {
    let (axis, len, start) = (call.axis("dim", 0)?, call.length("length")?, call.value("start", DType::I64)?);
    match start.constant()?.as_deref() {
        Some(&[start]) => x.slice(axis, start, i64::MAX, 1)?.narrow(axis, 0, len),
        _ => x.take(axis, &call.graph.positions(len, 1)?.add(&start)?),
    }
}

/// Its position may come from the inputs.
pub(super) fn select(call: &Call, x: &Value) -> Result<Value> {
    let (axis, position) = (x.axis(call.int("dim", 0)?)?, call.value("index", DType::I64)?);
    match position.constant::<i64>()?.as_deref() {
        Some(&[from_end @ ..0]) => x.at(axis, ops::length(from_end + x.shape()[axis] as i64)?),
        Some(&[position]) => x.at(axis, ops::length(position)?),
        _ => x.take(axis, &position),
    }
}

pub(super) fn diagonal(call: &Call, x: &Value) -> Result<Value> {
    diagonal_of(x, call.int("offset", 0)?, call.axis("dim1", 0)?, call.axis("dim2", 1)?)
}

/// The diagonal that starts `offset` columns to the right, as the last axis.
pub(super) fn diagonal_of(x: &Value, offset: i64, rows: usize, columns: usize) -> Result<Value> {
    let shifted = x.slice(if offset < 0 { rows } else { columns }, offset.saturating_abs(), i64::MAX, 1)?;
    let diagonal = shifted.diagonal(rows.min(columns), rows.max(columns))?;
    moved(&diagonal, &[rows.min(columns)], &[diagonal.rank() - 1])
}

fn unfold(call: &Call, x: &Value) -> Result<Value> {
    x.windows(call.axis("dimension", 0)?, call.length("size")?, call.length("step")?, 1)
}

/// Its strides address the storage, so the argument must cover a stretch of that with no gaps.
fn restride(call: &Call, x: &Value) -> Result<Value> {
    let Some(&Layout { ref strides, offset: start, .. }) =
        call.input_layout.as_ref().filter(|own| own.shape == x.shape())
    else {
        bail!(Unsupported, "its argument's strides are symbolic");
    };
    let mut order: Vec<usize> = (0..x.rank()).collect();
    sorting::sort_by_key(&mut order, |&axis| std::cmp::Reverse(strides[axis]));
    let follows =
        |len: usize, &axis: &usize| (x.shape()[axis] == 1 || strides[axis] == len).then(|| len * x.shape()[axis]);
    let offset = if call.has("storage_offset") { call.length("storage_offset")? } else { start };
    ensure!(
        order.iter().rev().try_fold(1, follows).is_some() && offset >= start,
        Unsupported,
        "it reads memory outside its argument"
    );
    x.permute(&order)?.as_strided(&call.lengths("size")?, &call.lengths("stride")?, offset - start)
}

/// Cuts an axis into `count` pieces, wherever `start` says that one starts.
fn cut(x: &Value, axis: usize, count: usize, start: impl Fn(i64) -> i64) -> Result<Vec<Value>> {
    ensure!(count <= limits::OPERATIONS, LimitExceeded, "{x} is cut into {count} pieces; use fewer");
    let piece = |nth| x.slice(axis, start(nth), if nth + 1 == count as i64 { i64::MAX } else { start(nth + 1) }, 1);
    (0..count as i64).map(piece).collect()
}

/// Pieces of `len`, the last taking what is left.
fn cut_evenly(x: &Value, axis: usize, len: usize) -> Result<Vec<Value>> {
    cut(x, axis, x.shape()[axis].div_ceil(len.max(1)).max(1), |nth| nth * len as i64)
}

fn unbind(call: &Call, x: &Value) -> Result<Vec<Value>> {
    let axis = x.axis(call.int("dim", 0)?)?;
    cut(x, axis, x.shape()[axis], |nth| nth)?.iter().map(|piece| piece.squeeze(&[axis])).collect()
}

fn split(call: &Call, x: &Value) -> Result<Vec<Value>> {
    let axis = x.axis(call.int("dim", 0)?)?;
    match call.lengths(1)?[..] {
        [len] => cut_evenly(x, axis, len),
        ref lengths => x.split(axis, lengths),
    }
}

fn chunk(call: &Call, x: &Value) -> Result<Vec<Value>> {
    let (axis, count) = (x.axis(call.int("dim", 0)?)?, call.length("chunks")?.max(1));
    match x.shape()[axis] {
        0 => cut(x, axis, count, |_| 0),
        len => cut_evenly(x, axis, len.div_ceil(count)),
    }
}

fn split_at(call: &Call, x: &Value, axis: usize) -> Result<Vec<Value>> {
    if call.has("sections") {
        let (size, count) = (x.shape()[axis] as i64, call.length("sections")?.max(1) as i64);
        return cut(x, axis, count as usize, |nth| nth * (size / count) + nth.min(size % count));
    }
    let starts = [vec![0], call.ints("indices")?].concat();
    cut(x, axis, starts.len(), |nth| starts[nth as usize])
}
