//! Convolution, pooling and resizing.

use super::Lowering::One;
use super::{Call, Item, Table, required};
use crate::error::{Result, bail, ensure};
use crate::graph::ops::{self, Filter, GridSampling, Interpolation, Outside, Pool, Window, fits};
use crate::graph::{Binary, Value};

pub(super) const TABLE: Table = &[
    ("conv1d conv2d conv3d _convolution_mode", One(|call| convolve(call, false))),
    ("convolution _convolution", One(|call| convolve(call, call.flag("transposed", false)?))),
    ("conv_transpose1d conv_transpose2d conv_transpose3d", One(|call| convolve(call, true))),
    ("max_pool1d max_pool1d_with_indices", One(|call| pool(call, 1, Pool::Max))),
    ("max_pool2d max_pool2d_with_indices", One(|call| pool(call, 2, Pool::Max))),
    ("max_pool3d max_pool3d_with_indices", One(|call| pool(call, 3, Pool::Max))),
    ("avg_pool1d", One(|call| average_pool(call, 1))),
    ("avg_pool2d", One(|call| average_pool(call, 2))),
    ("avg_pool3d", One(|call| average_pool(call, 3))),
    (
        "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d",
        One(|call| adaptive_pool(call, Value::mean)),
    ),
    (
        "adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d",
        One(|call| adaptive_pool(call, |x, axes| x.reduce(Binary::Max, axes))),
    ),
    (
        "upsample_nearest1d upsample_nearest2d upsample_nearest3d",
        One(|call| resize(call, Filter::Linear, false, |at, step| (at * step).floor())),
    ),
    (
        "_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d",
        One(|call| resize(call, Filter::Linear, false, |at, step| ((at + 0.5) * step).floor())),
    ),
    (
        "upsample_linear1d upsample_bilinear2d upsample_trilinear3d",
        One(|call| resize(call, Filter::Linear, false, centre)),
    ),
    ("upsample_bicubic2d", One(|call| resize(call, CUBIC, false, centre))),
    ("_upsample_bilinear2d_aa", One(|call| resize(call, Filter::Linear, true, centre))),
    ("_upsample_bicubic2d_aa", One(|call| resize(call, Filter::Cubic(-0.5), true, centre))),
    ("grid_sampler grid_sampler_2d grid_sampler_3d", One(grid_sample)),
    ("pixel_shuffle", One(pixel_shuffle)),
    ("pixel_unshuffle", One(pixel_unshuffle)),
    ("im2col", One(columns)),
];

const CUBIC: Filter = Filter::Cubic(-0.75);

/// A window for each axis of `taps`. `steps` are the strides if none are given.
fn windows(call: &Call, taps: &[usize], steps: &[usize]) -> Result<Vec<Window>> {
    let per_axis = |key, default: &[usize]| call.per_axis(key, taps.len()).map(|given| given.unwrap_or(default.into()));
    let (steps, dilations): (Vec<_>, Vec<_>) =
        (per_axis("stride", steps)?, per_axis("dilation", &vec![1; taps.len()])?);
    let totals: Vec<usize> = match call.item("padding") {
        Some(Item::Text("same")) => {
            taps.iter().zip(&dilations).map(|(taps, gap)| taps.saturating_sub(1) * gap).collect()
        }
        Some(Item::Text("valid")) => vec![0; taps.len()],
        _ => per_axis("padding", &vec![0; taps.len()])?.iter().map(|side| 2 * side).collect(),
    };
    let window = |axis: usize| {
        let (before, after) = (totals[axis] / 2, totals[axis].div_ceil(2));
        Window { taps: taps[axis], step: steps[axis], dilation: dilations[axis], before, after }
    };
    Ok((0..taps.len()).map(window).collect())
}

fn convolve(call: &Call, is_transposed: bool) -> Result<Value> {
    call.ignore(&["benchmark", "deterministic", "allow_tf32"]);
    let (x, weight, bias) = (call.input()?, call.tensor("weight")?, call.optional("bias")?);
    let taps = &weight.shape()[weight.axis(2)?..];
    let (windows, groups) = (windows(call, taps, &vec![1; taps.len()])?, ops::length(call.int("groups", 1)?)?);
    let extra = call.per_axis("output_padding", taps.len())?.unwrap_or_else(|| vec![0; taps.len()]);
    let is_batched = x.rank() == weight.rank();
    let batch = if is_batched { x.clone() } else { x.unsqueeze(0)? };
    let result = match is_transposed {
        true => batch.convolve_transposed(weight, bias, &windows, &extra, groups)?,
        false => batch.convolve(weight, bias, &windows, groups)?,
    };
    result.squeeze(if is_batched { &[] } else { &[0] })
}

fn kernel(call: &Call, axes: usize) -> Result<Vec<usize>> {
    required(call.per_axis("kernel_size", axes)?, "kernel_size")
}

fn pool(call: &Call, axes: usize, pool: Pool) -> Result<Value> {
    let taps = kernel(call, axes)?;
    call.operand(0)?.pool(pool, &windows(call, &taps, &taps)?, call.flag("ceil_mode", false)?)
}

fn average_pool(call: &Call, axes: usize) -> Result<Value> {
    let counts_padding = call.flag("count_include_pad", true)?;
    match call.optional_operand("divisor_override")? {
        Some(divisor) => pool(call, axes, Pool::Sum)?.div(&divisor),
        None => pool(call, axes, Pool::Average { counts_padding }),
    }
}

fn adaptive_pool(call: &Call, fold: fn(&Value, &[usize]) -> Result<Value>) -> Result<Value> {
    let (x, sizes) = (call.operand(0)?, call.lengths("output_size")?);
    (0..x.rank()).rev().zip(sizes.into_iter().rev()).try_fold(x, |x, (axis, len)| x.pool_to(axis, len, fold))
}

fn centre(at: f32, step: f32) -> f32 {
    (at + 0.5) * step - 0.5
}

/// `source` says where a position comes from, given the distance between two. Torch finds that in floats.
fn resize(call: &Call, filter: Filter, antialiases: bool, source: fn(f32, f32) -> f32) -> Result<Value> {
    let mut x = call.operand(0)?;
    let axes = x.rank() - x.axis(2)?;
    let (sizes, aligns_corners) = (call.per_axis("output_size", axes)?, call.flag("align_corners", false)?);
    let factors = call.numbers::<f64>("scale_factors")?;
    for axis in 0..axes {
        let own_factor = if axes == 1 { "scales" } else { ["scales_w", "scales_h", "scales_d"][(axes - 1 - axis) % 3] };
        let factor = factors.as_ref().and_then(|factors| factors.get(axis).copied()).or(call.number(own_factor)?);
        let size = x.shape()[2 + axis];
        let len = match (&sizes, factor) {
            (Some(sizes), _) => sizes[axis],
            (None, Some(factor)) => ops::length((size as f64 * factor) as i64)?,
            (None, None) => bail!(Unsupported, "it has neither a size nor a scale"),
        };
        let step = factor.map_or(size as f32 / len as f32, |factor| factor.recip() as f32);
        ensure!(!(antialiases && aligns_corners), Unsupported, "antialiasing with aligned corners is not supported");
        let widening = if antialiases && len != size { f64::from(step).max(1.0) } else { 1.0 };
        let how = Interpolation { filter, widening, excludes_outside: antialiases };
        x = x.resample(2 + axis, len, how, |at| match aligns_corners {
            _ if len == size => at as f64,
            true => at as f64 * (size - 1) as f64 / (len.max(2) - 1) as f64,
            false => source(at as f32, step).into(),
        })?;
    }
    Ok(x)
}

fn grid_sample(call: &Call) -> Result<Value> {
    let filter = match call.int("interpolation_mode", 0)? {
        0 => Some(Filter::Linear),
        1 => None,
        2 => Some(CUBIC),
        other => bail!(Unsupported, "the interpolation mode {other} is not supported"),
    };
    let outside = match call.int("padding_mode", 0)? {
        0 => Outside::Zeros,
        1 => Outside::Border,
        2 => Outside::Reflection,
        other => bail!(Unsupported, "the padding mode {other} is not supported"),
    };
    GridSampling { filter, outside, aligns_corners: call.flag("align_corners", false)? }
        .apply(call.input()?, call.tensor("grid")?)
}

/// From an image's shape and a factor: that shape split, and the result's.
type Regrouping = fn([usize; 3], usize) -> ([usize; 5], [usize; 3]);

/// Splits the last three axes into five, reorders those, and joins them into three again.
fn regroup(call: &Call, order: [usize; 5], shapes: Regrouping) -> Result<Value> {
    let (x, factor) = (call.input()?, call.length(1)?);
    let Some((batch, &image)) = x.shape().split_last_chunk().filter(|_| (1..1 << 14).contains(&factor)) else {
        bail!(InvalidFile, "the pixels of {x} cannot be regrouped by {factor}; export the model again");
    };
    let (split, joined) = shapes(image, factor);
    let order: Vec<usize> = (0..batch.len()).chain(order.map(|axis| batch.len() + axis)).collect();
    x.reshape(&[batch, &split].concat())?.permute(&order)?.reshape(&[batch, &joined].concat())
}

fn pixel_shuffle(call: &Call) -> Result<Value> {
    regroup(call, [0, 3, 1, 4, 2], |[channels, rows, columns], by| {
        ([channels / (by * by), by, by, rows, columns], [channels / (by * by), rows * by, columns * by])
    })
}

fn pixel_unshuffle(call: &Call) -> Result<Value> {
    regroup(call, [0, 2, 4, 1, 3], |[channels, rows, columns], by| {
        ([channels, rows / by, by, columns / by, by], [channels * by * by, rows / by, columns / by])
    })
}

/// Each place of a window as a column.
fn columns(call: &Call) -> Result<Value> {
    let x = call.input()?;
    let (channels, zero) = (x.axis(-3)?, x.scalar(0)?);
    fits!(channels <= 1, "{x} is not an image or a batch of them");
    let x = x.patches(&windows(call, &kernel(call, 2)?, &[1, 1])?, &zero)?.swap_axes(-4, -2)?.swap_axes(-3, -1)?;
    let (batch, rest) = x.shape().split_at(channels);
    x.reshape(&[batch, &[rest[..3].iter().product(), rest[3] * rest[4]]].concat())
}
