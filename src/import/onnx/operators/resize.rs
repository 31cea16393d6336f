//! Resizing, and sampling at a grid of places.

use super::Lowering::One;
use super::{Call, Table};
use crate::error::{Result, bail, ensure};
use crate::graph::Value;
use crate::graph::ops::{self, Filter, GridSampling, Interpolation, Outside, fits};
use crate::import::onnx::call::{axes, lengths};

pub(super) const TABLE: Table = &[("Resize", One(resize)), ("GridSample", One(grid_sample))];

/// One axis's change of length. Which position is nearest hangs on rounding, so this keeps to ONNX Runtime's floats.
#[derive(Clone, Copy)]
struct Stretch {
    from: f32,
    to: f32,
    scale: f32,
}

fn resize(call: &Call) -> Result<Value> {
    ensure!(call.opset >= 11, Unsupported, "it is supported from opset 11 on");
    // They concern only the cropping form, which is refused.
    call.ignore(&["extrapolation_value"]);
    call.optional(1)?;
    let (mode, slope) = (call.text("mode", "nearest")?, call.float("cubic_coeff_a", -0.75));
    let filter = if mode == "cubic" { Filter::Cubic(slope) } else { Filter::Linear };
    let antialiases = call.flag("antialias", false) && mode != "nearest";
    let excludes_outside = call.flag("exclude_outside", false);
    let policy = call.text("keep_aspect_ratio_policy", "stretch")?;
    ensure!(policy == "stretch", Unsupported, "the aspect policy '{policy}' is not supported");

    let mut x = call.input(0)?.clone();
    let resized = call.ints("axes").map_or(Ok((0..x.rank()).collect()), |listed| axes(listed, x.rank()))?;
    let (scales, sizes) = (call.known::<f32>(2)?.unwrap_or_default(), lengths(&call.known(3)?.unwrap_or_default())?);
    let counts = [scales.len(), sizes.len()];
    fits!(counts == [resized.len(), 0] || counts == [0, resized.len()], "it needs a scale or a size for each axis");
    let snap = snapping(call)?;
    for (nth, &axis) in resized.iter().enumerate() {
        let from = x.shape()[axis] as f32;
        let (len, scale) = match scales.get(nth) {
            Some(&scale) => (ops::length((from * scale) as i64)?, scale),
            None => (sizes[nth], sizes[nth] as f32 / from),
        };
        let stretch = Stretch { from, to: len as f32, scale };
        let source = source(call, stretch)?;
        if scale != 1.0 {
            // Engines disagree on whether such an axis is read at other positions.
            ensure!(stretch.to != from, Unsupported, "a scale of {scale} that keeps the length is not supported");
            let widening = if antialiases { f64::from(scale).recip().max(1.0) } else { 1.0 };
            x = x.resample(axis, len, Interpolation { filter, widening, excludes_outside }, |at| {
                snap(source(at as f32, stretch)).into()
            })?;
        }
    }
    Ok(x)
}

/// Where along the input a position of the result lies.
fn source(call: &Call, stretch: Stretch) -> Result<fn(f32, Stretch) -> f32> {
    fn half_pixel(at: f32, stretch: Stretch) -> f32 {
        (at + 0.5) / stretch.scale - 0.5
    }
    let is_whole = (stretch.from * stretch.scale - stretch.to).abs() < 1e-4;
    Ok(match call.text("coordinate_transformation_mode", "half_pixel")?.as_str() {
        "asymmetric" => |at, stretch| at / stretch.scale,
        "half_pixel" => half_pixel,
        "pytorch_half_pixel" => |at, stretch| if stretch.to > 1.0 { half_pixel(at, stretch) } else { 0.0 },
        "align_corners" if is_whole => |at, Stretch { from, to, .. }| at * (from - 1.0) / (to - 1.0).max(1.0),
        // The specification divides by the fractional length, and ONNX Runtime by the whole one.
        "align_corners" => bail!(Unsupported, "aligned corners with a fractional length are not supported"),
        other => bail!(Unsupported, "the coordinate mode '{other}' is not supported"),
    })
}

/// Moves a place to the position that is read, or leaves it between two.
fn snapping(call: &Call) -> Result<fn(f32) -> f32> {
    Ok(match (call.text("mode", "nearest")?.as_str(), call.text("nearest_mode", "round_prefer_floor")?.as_str()) {
        ("linear" | "cubic", _) => |place| place,
        ("nearest", "floor") => f32::floor,
        ("nearest", "ceil") => f32::ceil,
        ("nearest", "round_prefer_floor") => |place| (place - 0.5).ceil(),
        ("nearest", "round_prefer_ceil") => f32::round,
        ("nearest", other) | (other, _) => bail!(Unsupported, "the mode '{other}' is not supported"),
    })
}

fn grid_sample(call: &Call) -> Result<Value> {
    let filter = match call.text("mode", "linear")?.as_str() {
        "nearest" => None,
        "linear" | "bilinear" => Some(Filter::Linear),
        "cubic" | "bicubic" => Some(Filter::Cubic(-0.75)),
        other => bail!(Unsupported, "the mode '{other}' is not supported"),
    };
    let outside = match call.text("padding_mode", "zeros")?.as_str() {
        "zeros" => Outside::Zeros,
        "border" => Outside::Border,
        "reflection" => Outside::Reflection,
        other => bail!(Unsupported, "the padding '{other}' is not supported"),
    };
    ensure!(call.input(0)?.dtype.is_float(), Unsupported, "sampling integers is not supported");
    GridSampling { filter, outside, aligns_corners: call.flag("align_corners", false) }
        .apply(call.input(0)?, call.input(1)?)
}
