//! Reductions, and the normalisations that are built from them.

use super::Lowering::{One, Several};
use super::movement::as_matrix;
use super::{Call, Table};
use crate::error::{Result, ensure};
use crate::graph::ops::{self, Padding, fits};
use crate::graph::{Binary, Comparison, Unary, Value};
use crate::import::onnx::call::{axes, required};
use crate::import::onnx::tensors;

pub(super) const TABLE: Table = &[
    ("ReduceSum", One(|call| reduce(call, Value::sum))),
    ("ReduceMean", One(|call| reduce(call, Value::mean))),
    ("ReduceProd", One(|call| reduce(call, |x, axes| x.reduce(Binary::Mul, axes)))),
    ("ReduceMin", One(|call| reduce(call, |x, axes| x.reduce(Binary::Min, axes)))),
    ("ReduceMax", One(|call| reduce(call, |x, axes| x.reduce(Binary::Max, axes)))),
    ("ReduceL1", One(|call| reduce(call, |x, axes| x.norm(1.0, axes)))),
    ("ReduceL2", One(|call| reduce(call, |x, axes| x.norm(2.0, axes)))),
    ("ReduceSumSquare", One(|call| reduce(call, |x, axes| x.in_wide_type(|x| x.mul(x)?.sum(axes))))),
    ("ReduceLogSum", One(|call| reduce(call, |x, axes| x.in_wide_type(|x| x.sum(axes)?.unary(Unary::Log))))),
    ("ReduceLogSumExp", One(|call| reduce(call, Value::log_sum_exp))),
    ("ArgMax", One(|call| position(call, true))),
    ("ArgMin", One(|call| position(call, false))),
    ("CumSum", One(|call| running(call, Binary::Add))),
    ("CumProd", One(|call| running(call, Binary::Mul))),
    ("Softmax", One(|call| along_classes(call, |x, axis| x.softmax(&[axis])))),
    ("LogSoftmax", One(|call| along_classes(call, |x, axis| x.log_softmax(&[axis])))),
    ("Hardmax", One(|call| along_classes(call, hardmax))),
    ("LayerNormalization", Several(layer_normalization)),
    ("RMSNormalization", One(rms_normalization)),
    ("SimplifiedLayerNormalization", One(rms_normalization)),
    ("BatchNormalization", One(batch_normalization)),
    ("InstanceNormalization", One(|call| group_normalization(call, call.input(1)?.len()))),
    ("GroupNormalization", One(|call| group_normalization(call, ops::length(call.int("num_groups", 0))?))),
    ("LpNormalization", One(lp_normalization)),
    ("MeanVarianceNormalization", One(mean_variance_normalization)),
    ("LRN", One(local_response_normalization)),
];

fn reduce(call: &Call, fold: fn(&Value, &[usize]) -> Result<Value>) -> Result<Value> {
    let (x, none_means_none) = (call.input(0)?, call.flag("noop_with_empty_axes", false));
    let mut folded = axes(&call.ints_or_input("axes", 1)?.unwrap_or_default(), x.rank())?;
    if folded.is_empty() && !none_means_none {
        folded = (0..x.rank()).collect();
    }
    with_kept_axes(call, fold(x, &folded)?, &folded)
}

fn with_kept_axes(call: &Call, result: Value, folded: &[usize]) -> Result<Value> {
    if call.flag("keepdims", true) { Ok(result) } else { result.squeeze(folded) }
}

fn position(call: &Call, largest: bool) -> Result<Value> {
    let axis = call.axis(0)?;
    with_kept_axes(call, call.input(0)?.position_of(axis, largest, call.flag("select_last_index", false))?, &[axis])
}

fn running(call: &Call, op: Binary) -> Result<Value> {
    let x = call.input(0)?;
    let axis = x.axis(required(call.known_scalar(1)?, "axis")?)?;
    let oriented = |x: &Value| if call.flag("reverse", false) { x.flip(axis) } else { Ok(x.clone()) };
    let shift = i64::from(call.flag("exclusive", false) && x.len() > 0);
    oriented(&oriented(x)?.pad(axis, shift, -shift, Padding::Constant(&x.identity_of(op)?))?.scan(op, axis)?)
}

/// Before opset 13, every axis from `axis` on counted as one.
fn along_classes(call: &Call, apply: fn(&Value, usize) -> Result<Value>) -> Result<Value> {
    let x = call.input(0)?;
    if call.opset < 13 {
        apply(&as_matrix(x, call.int("axis", 1))?, 1)?.reshape(x.shape())
    } else {
        apply(x, call.axis(-1)?)
    }
}

fn hardmax(x: &Value, axis: usize) -> Result<Value> {
    let classes = x.graph.positions(x.shape()[axis], x.rank() - axis)?;
    x.position_of(axis, true, false)?.compare(Comparison::Equal, &classes)?.cast(x.dtype)
}

fn epsilon(call: &Call) -> f64 {
    call.float("epsilon", 1e-5)
}

fn trailing_axes(call: &Call) -> Result<Vec<usize>> {
    Ok((call.axis(-1)?..call.input(0)?.rank()).collect())
}

fn layer_normalization(call: &Call) -> Result<Vec<Value>> {
    let (x, stash) = (call.input(0)?, tensors::dtype(call.int("stash_type", 1))?);
    let [standardized, mean, inverse] = x.standardized(&trailing_axes(call)?, epsilon(call))?;
    let y = standardized.affine(Some(call.input(1)?), call.optional(2)?)?;
    Ok(vec![y.cast(x.dtype)?, mean.cast(stash)?, inverse.cast(stash)?])
}

fn rms_normalization(call: &Call) -> Result<Value> {
    call.ignore(&["stash_type"]);
    let (x, scale) = (call.input(0)?.widened()?, call.input(1)?);
    x.mul(&x.inverse_rms(&trailing_axes(call)?, epsilon(call))?)?.affine(Some(scale), None)?.cast(scale.dtype)
}

fn batch_normalization(call: &Call) -> Result<Value> {
    call.ignore(&["momentum"]);
    let is_inference = !call.flag("training_mode", false) && call.flag("spatial", true);
    ensure!(is_inference, Unsupported, "it takes its statistics from the batch, as in training");
    let x = call.input(0)?;
    let standardized = x.standardized_by(call.input(3)?, call.input(4)?, epsilon(call))?;
    standardized.channel_affine(call.optional(1)?, call.optional(2)?)?.cast(x.dtype)
}

fn group_normalization(call: &Call, groups: usize) -> Result<Value> {
    call.ignore(&["stash_type"]);
    let x = call.input(0)?;
    let standardized = x.standardized_groups(groups, epsilon(call))?;
    // Opset 18 has one scale and bias for each group, and later ones for each channel.
    let per_channel = |given: &Value| given.flatten()?.repeat_each(0, x.shape()[1] / given.len().max(1));
    standardized.channel_affine(Some(&per_channel(call.input(1)?)?), Some(&per_channel(call.input(2)?)?))?.cast(x.dtype)
}

fn lp_normalization(call: &Call) -> Result<Value> {
    call.input(0)?.in_wide_type(|x| {
        let norm = x.norm(call.int("p", 2) as f64, &[call.axis(-1)?])?;
        // Zeros stay zeros.
        x.div(&norm.not()?.select(&x.scalar(f64::INFINITY)?, &norm)?)
    })
}

fn mean_variance_normalization(call: &Call) -> Result<Value> {
    call.input(0)?.in_wide_type(|x| {
        let over = axes(call.ints("axes").unwrap_or(&[0, 2, 3]), x.rank())?;
        let centred = x.sub(&x.mean(&over)?)?;
        centred.div(&centred.mul(&centred)?.mean(&over)?.unary(Unary::Sqrt)?.plus(1e-9)?)
    })
}

fn local_response_normalization(call: &Call) -> Result<Value> {
    let size = call.int("size", 0);
    fits!(size > 0, "its size is {size}");
    call.input(0)?.in_wide_type(|x| {
        let squares = x.mul(x)?.pad(1, (size - 1) / 2, size / 2, Padding::Constant(&x.scalar(0)?))?;
        let mean = squares.windows(1, ops::length(size)?, 1, 1)?.mean(&[x.rank()])?.squeeze(&[x.rank()])?;
        let base = mean.times(call.float("alpha", 1e-4))?.plus(call.float("bias", 1.0))?;
        x.div(&base.binary(Binary::Pow, &x.scalar(call.float("beta", 0.75))?)?)
    })
}
