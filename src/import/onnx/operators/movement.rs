//! Constants, shapes, and the operators that rearrange a tensor.

use super::Lowering::{One, Sequence, Several};
use super::{Call, Table};
use crate::error::{Result, bail};
use crate::graph::Value;
use crate::graph::ops::{self, Padding, fits};
use crate::import::onnx::call::{axes, lengths, required};
use crate::import::onnx::tensors;
use crate::sorting;
use crate::tensor::DType;

pub(super) const TABLE: Table = &[
    ("Constant", One(constant)),
    ("ConstantOfShape", One(constant_of_shape)),
    ("Range", One(range)),
    ("EyeLike", One(eye_like)),
    ("Shape", One(shape)),
    ("Size", One(|call| call.graph.literal(DType::I64, &[], &[call.input(0)?.len() as u64]))),
    ("Reshape", One(reshape)),
    ("Flatten", One(|call| as_matrix(call.input(0)?, call.int("axis", 1)))),
    ("Squeeze", One(squeeze)),
    ("Unsqueeze", One(unsqueeze)),
    ("Transpose", One(transpose)),
    ("Expand", One(expand)),
    ("Tile", One(|call| call.input(0)?.tile(&lengths(&required(call.known(1)?, "repeats")?)?))),
    ("Concat", One(|call| ops::concat(&call.all_inputs()?, call.axis(0)?))),
    ("Split", Several(split)),
    ("Slice", One(slice)),
    ("Pad", One(pad)),
    ("CenterCropPad", One(center_crop_pad)),
    ("DepthToSpace", One(depth_to_space)),
    ("SpaceToDepth", One(space_to_depth)),
    ("Trilu", One(|call| call.input(0)?.triangle(call.flag("upper", true), call.optional(1)?.unwrap_or(&zero(call)?)))),
    ("SequenceConstruct", Sequence(|call| call.all_inputs())),
    ("SplitToSequence", Sequence(split_to_sequence)),
    ("SequenceAt", One(sequence_at)),
    ("SequenceLength", One(|call| call.graph.literal(DType::I64, &[], &[call.sequence(0)?.len() as u64]))),
    ("ConcatFromSequence", One(concat_from_sequence)),
];

fn zero(call: &Call) -> Result<Value> {
    call.graph.literal(DType::I64, &[], &[0])
}

fn constant(call: &Call) -> Result<Value> {
    if let Some(tensor) = call.attribute("value").and_then(|value| value.tensor.as_deref()) {
        tensors::constant(call.graph, tensor)
    } else if let Some(number) = call.optional_float("value_float") {
        call.graph.literal(DType::F32, &[], &[number])
    } else if let Some(number) = call.optional_int("value_int") {
        call.graph.literal(DType::I64, &[], &[number])
    } else if let Some(list) = call.attribute("value_floats") {
        call.graph.literal(DType::F32, &[list.floats.len()], &list.floats)
    } else if let Some(list) = call.ints("value_ints") {
        call.graph.literal(DType::I64, &[list.len()], list)
    } else {
        bail!(Unsupported, "sparse and string constants are not supported")
    }
}

fn constant_of_shape(call: &Call) -> Result<Value> {
    let shape = lengths(&required(call.known(0)?, "shape")?)?;
    match call.attribute("value").and_then(|value| value.tensor.as_deref()) {
        Some(tensor) => tensors::constant(call.graph, tensor)?.reshape(&[])?.broadcast_to(&shape),
        None => call.graph.filled(DType::F32, &shape, 0),
    }
}

fn range(call: &Call) -> Result<Value> {
    call.ignore(&["stash_type"]);
    Value::range(call.input(0)?, call.input(1)?, call.input(2)?)
}

fn eye_like(call: &Call) -> Result<Value> {
    let like = call.input(0)?;
    fits!(like.rank() == 2, "{like} is not a matrix");
    let ahead = call.graph.positions(like.shape()[1], 1)?.sub(&call.graph.positions(like.shape()[0], 2)?)?;
    let dtype = call.optional_int("dtype").map_or(Ok(like.dtype), tensors::dtype)?;
    ahead.equals(call.int("k", 0))?.cast(dtype)
}

fn shape(call: &Call) -> Result<Value> {
    let lengths: Vec<u64> = call.input(0)?.shape().iter().map(|&len| len as u64).collect();
    call.graph.literal(DType::I64, &[lengths.len()], &lengths)?.slice(
        0,
        call.int("start", 0),
        call.int("end", i64::MAX),
        1,
    )
}

fn reshape(call: &Call) -> Result<Value> {
    let (x, mut shape) = (call.input(0)?, required(call.known::<i64>(1)?, "shape")?);
    if !call.flag("allowzero", false) {
        shape.iter_mut().zip(x.shape()).filter(|(new, _)| **new == 0).for_each(|(new, &old)| *new = old as i64);
    }
    x.reshape_inferring(&shape)
}

/// The axes before `axis` become the rows, and the rest the columns.
pub(super) fn as_matrix(x: &Value, axis: i64) -> Result<Value> {
    let axis = if axis == x.rank() as i64 { x.rank() } else { x.axis(axis)? };
    x.reshape(&[x.shape()[..axis].iter().product(), x.shape()[axis..].iter().product()])
}

fn squeeze(call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    match call.ints_or_input("axes", 1)?.filter(|given| !given.is_empty()) {
        Some(given) => x.squeeze(&axes(&given, x.rank())?),
        None => x.squeeze(&(0..x.rank()).filter(|&axis| x.shape()[axis] == 1).collect::<Vec<_>>()),
    }
}

fn unsqueeze(call: &Call) -> Result<Value> {
    let (x, given) = (call.input(0)?, required(call.ints_or_input("axes", 1)?, "axes")?);
    let mut new_axes = axes(&given, x.rank() + given.len())?;
    sorting::sort(&mut new_axes);
    new_axes.into_iter().try_fold(x.clone(), |x, axis| x.unsqueeze(axis))
}

fn transpose(call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    x.permute(&call.ints("perm").map_or(Ok((0..x.rank()).rev().collect()), |order| axes(order, x.rank()))?)
}

fn expand(call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    x.broadcast_to(&ops::broadcast_shapes(x.shape(), &lengths(&required(call.known(1)?, "shape")?)?)?)
}

/// Parts of `size`, the last taking what is left.
fn even_parts(total: usize, size: usize, count: usize) -> Vec<usize> {
    (0..count).map(|part| size.min(total.saturating_sub(part * size))).collect()
}

fn split(call: &Call) -> Result<Vec<Value>> {
    let (x, axis, count) = (call.input(0)?, call.axis(0)?, call.output_count.max(1));
    fits!(call.int("num_outputs", count as i64) == count as i64, "num_outputs is not the number of its outputs");
    match call.ints_or_input("split", 1)?.filter(|sizes| !sizes.is_empty()) {
        Some(sizes) => x.split(axis, &lengths(&sizes)?),
        None => x.split(axis, &even_parts(x.shape()[axis], x.shape()[axis].div_ceil(count), count)),
    }
}

fn split_to_sequence(call: &Call) -> Result<Vec<Value>> {
    let (x, axis, keeps_axis) = (call.input(0)?, call.axis(0)?, call.flag("keepdims", true));
    let total = x.shape()[axis];
    fits!(total <= crate::limits::OPERATIONS, "{x} is too long to split into a sequence");
    match call.known(1)?.as_deref().map(lengths).transpose()?.as_deref() {
        Some(&[size @ (1..)]) if call.input(1)?.rank() == 0 => {
            x.split(axis, &even_parts(total, size, total.div_ceil(size)))
        }
        Some(sizes) => x.split(axis, sizes),
        None => (0..total).map(|at| if keeps_axis { x.narrow(axis, at, 1) } else { x.at(axis, at) }).collect(),
    }
}

fn sequence_at(call: &Call) -> Result<Value> {
    let values = call.sequence(0)?;
    Ok(values[ops::resolve_axis(required(call.known_scalar(1)?, "position")?, values.len())?].clone())
}

fn concat_from_sequence(call: &Call) -> Result<Value> {
    let (values, is_new) = (call.sequence(0)?, call.flag("new_axis", false));
    let axis = ops::resolve_axis(call.int("axis", 0), values.first().map_or(0, Value::rank) + usize::from(is_new))?;
    if is_new { ops::stack(values, axis) } else { ops::concat(values, axis) }
}

fn slice(call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let bounds = |name, position| match call.ints(name) {
        Some(list) => call.graph.literal(DType::I64, &[list.len()], list),
        None => call.input(position)?.flatten(),
    };
    let (starts, ends) = (bounds("starts", 1)?, bounds("ends", 2)?);
    let count = starts.len();
    fits!(count <= x.rank() && !starts.dtype.is_float(), "{starts} cannot be the starts of a slice of {x}");
    let given = |list: Option<Vec<i64>>| list.filter(|list| !list.is_empty());
    let sliced = axes(&given(call.ints_or_input("axes", 3)?).unwrap_or_else(|| (0..count as i64).collect()), x.rank())?;
    let steps = given(call.known(4)?).unwrap_or_else(|| vec![1; count]);
    fits!([ends.len(), sliced.len(), steps.len()] == [count; 3], "its starts, ends, axes and steps differ in number");
    sliced.iter().zip(steps).enumerate().try_fold(x.clone(), |x, (nth, (&axis, step))| {
        let (start, end) = (starts.at(0, nth)?, ends.at(0, nth)?);
        match (start.fixed_index()?, end.fixed_index()?, end.distance_from(&start)?) {
            // Unlike Python, ONNX keeps a backward slice's start inside the axis.
            (Some(start), Some(end), _) => x.slice(axis, start.max(-(x.shape()[axis] as i64)), end, step),
            (.., Some(reach @ 1..)) if step > 0 => {
                x.moving_slice(axis, &start, &end, ops::length((reach - 1) / step + 1)?, step)
            }
            _ => bail!(Unsupported, "the length of its result depends on the inputs"),
        }
    })
}

fn pad(call: &Call) -> Result<Value> {
    let (x, amounts) = (call.input(0)?, required(call.ints_or_input("pads", 1)?, "pads")?);
    let fill = call
        .optional(2)?
        .filter(|fill| fill.len() > 0)
        .cloned()
        .map_or_else(|| x.scalar(call.float("value", 0.0)), Ok)?;
    let padding = match call.text("mode", "constant")?.as_str() {
        "constant" => Padding::Constant(&fill),
        "edge" => Padding::Edge,
        "reflect" => Padding::Reflect,
        "wrap" => Padding::Wrap,
        other => bail!(Unsupported, "the mode '{other}' is not supported"),
    };
    let padded = call.known(3)?.map_or(Ok((0..x.rank()).collect()), |given| axes(&given, x.rank()))?;
    fits!(amounts.len() == 2 * padded.len(), "it has {} pads for {} axes", amounts.len(), padded.len());
    let (before, after) = amounts.split_at(padded.len());
    padded.iter().enumerate().try_fold(x.clone(), |x, (nth, &axis)| x.pad(axis, before[nth], after[nth], padding))
}

fn center_crop_pad(call: &Call) -> Result<Value> {
    let (x, sizes) = (call.input(0)?, lengths(&required(call.known(1)?, "shape")?)?);
    let resized = call.ints("axes").map_or(Ok((0..x.rank()).collect()), |given| axes(given, x.rank()))?;
    fits!(sizes.len() == resized.len(), "it has {} sizes for {} axes", sizes.len(), resized.len());
    resized.into_iter().zip(sizes).try_fold(x.clone(), |x, (axis, size)| {
        let extra = size as i64 - x.shape()[axis] as i64;
        x.pad(axis, extra / 2, extra - extra / 2, Padding::Constant(&x.scalar(0)?))
    })
}

/// An image's batch, channels, height and width, and the size of a block.
fn image_and_block(call: &Call) -> Result<([usize; 4], usize)> {
    let (x, block) = (call.input(0)?, ops::length(call.int("blocksize", 0))?);
    fits!(x.rank() == 4 && block > 0, "{x} cannot be rearranged in blocks of {block}");
    Ok(([0, 1, 2, 3].map(|axis| x.shape()[axis]), block))
}

fn depth_to_space(call: &Call) -> Result<Value> {
    let (x, ([batch, channels, height, width], block)) = (call.input(0)?, image_and_block(call)?);
    let depth = channels / (block * block);
    let spread = match call.text("mode", "DCR")?.as_str() {
        "DCR" => x.reshape(&[batch, block, block, depth, height, width])?.permute(&[0, 3, 4, 1, 5, 2])?,
        "CRD" => x.reshape(&[batch, depth, block, block, height, width])?.permute(&[0, 1, 4, 2, 5, 3])?,
        other => bail!(Unsupported, "the mode '{other}' is not supported"),
    };
    spread.reshape(&[batch, depth, height * block, width * block])
}

fn space_to_depth(call: &Call) -> Result<Value> {
    let ([batch, channels, height, width], block) = image_and_block(call)?;
    let blocks = call.input(0)?.reshape(&[batch, channels, height / block, block, width / block, block])?;
    blocks.permute(&[0, 3, 5, 1, 2, 4])?.reshape(&[batch, channels * block * block, height / block, width / block])
}
