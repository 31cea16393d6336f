//! Matrix products, convolution and pooling.

use super::Lowering::One;
use super::{Call, Table};
use crate::error::{Result, bail, ensure};
use crate::graph::ops::{self, Pool, Window, fits};
use crate::graph::{Binary, Value};
use crate::import::onnx::call::{lengths, required};

pub(super) const TABLE: Table = &[
    ("MatMul", One(|call| call.input(0)?.matmul(call.input(1)?))),
    ("Gemm", One(gemm)),
    ("Einsum", One(|call| ops::einsum(&call.text("equation", "")?, &call.all_inputs()?))),
    ("Conv", One(convolution)),
    ("ConvTranspose", One(transposed_convolution)),
    ("MaxPool", One(|call| pool(call, Pool::Max))),
    ("AveragePool", One(|call| pool(call, Pool::Average { counts_padding: call.flag("count_include_pad", false) }))),
    ("LpPool", One(|call| pool(call, Pool::Norm(call.int("p", 2) as f64)))),
    ("GlobalMaxPool", One(|call| call.input(0)?.reduce(Binary::Max, &spatial_axes(call)?))),
    ("GlobalAveragePool", One(|call| call.input(0)?.mean(&spatial_axes(call)?))),
    ("GlobalLpPool", One(|call| call.input(0)?.norm(call.int("p", 2) as f64, &spatial_axes(call)?))),
];

pub(super) fn gemm(call: &Call) -> Result<Value> {
    let operand = |position, flag| {
        let matrix = call.input(position)?;
        fits!(matrix.rank() == 2, "{matrix} is not a matrix");
        if call.flag(flag, false) { matrix.transposed()?.widened() } else { matrix.widened() }
    };
    let (dtype, alpha, beta) = (call.input(0)?.dtype, call.float("alpha", 1.0), call.float("beta", 1.0));
    if !dtype.is_float() && (alpha.fract() != 0.0 || beta.fract() != 0.0) {
        bail!(Unsupported, "fractional factors on integers are not supported");
    }
    let product = operand(0, "transA")?.matmul(&operand(1, "transB")?)?.times(alpha)?;
    let bias = call
        .optional(2)?
        .filter(|_| beta != 0.0)
        .map(|bias| bias.widened()?.times(beta)?.broadcast_to(product.shape()));
    product.add_optional(bias.transpose()?.as_ref())?.cast(dtype)
}

fn spatial_axes(call: &Call) -> Result<Vec<usize>> {
    Ok((2..call.input(0)?.rank()).collect())
}

pub(super) fn convolution(call: &Call) -> Result<Value> {
    convolve(call, call.input(0)?, call.input(1)?, call.optional(2)?)
}

/// `x` has the shape of the first input.
pub(super) fn convolve(call: &Call, x: &Value, weight: &Value, bias: Option<&Value>) -> Result<Value> {
    x.convolve(weight, bias, &windows(call, &kernel(call, weight)?)?, ops::length(call.int("group", 1))?)
}

fn transposed_convolution(call: &Call) -> Result<Value> {
    let padding = call.text("auto_pad", "")?;
    // Here it means another thing than in a convolution, and engines disagree on what.
    ensure!(!padding.starts_with("SAME"), Unsupported, "the padding '{padding}' is not supported");
    let (windows, groups) = (windows(call, &kernel(call, call.input(1)?)?)?, ops::length(call.int("group", 1))?);
    let extra = call.ints("output_padding").map_or(Ok(vec![0; windows.len()]), lengths)?;
    fits!(extra.len() == windows.len(), "its output padding does not fit its kernel");
    call.input(0)?.convolve_transposed(call.input(1)?, call.optional(2)?, &windows, &extra, groups)
}

fn kernel(call: &Call, weight: &Value) -> Result<Vec<usize>> {
    call.ints("kernel_shape").map_or(Ok(weight.shape().iter().skip(2).copied().collect()), lengths)
}

fn pool(call: &Call, kind: Pool) -> Result<Value> {
    // It only concerns the positions of the maxima, which are not computed.
    call.ignore(&["storage_order"]);
    let windows = windows(call, &lengths(required(call.ints("kernel_shape"), "kernel_shape")?)?)?;
    // Automatic padding fixes the result's size itself.
    let round_up = call.flag("ceil_mode", false) && matches!(call.text("auto_pad", "")?.as_str(), "" | "NOTSET");
    call.input(0)?.pool(kind, &windows, round_up)
}

fn windows(call: &Call, taps: &[usize]) -> Result<Vec<Window>> {
    let (x, count) = (call.input(0)?, taps.len());
    let list =
        |name, default, len| call.ints(name).filter(|list| !list.is_empty()).map_or(Ok(vec![default; len]), lengths);
    let (steps, dilations, pads) =
        (list("strides", 1, count)?, list("dilations", 1, count)?, list("pads", 0, 2 * count)?);
    fits!(
        x.rank() == count + 2
            && [steps.len(), dilations.len()] == [count; 2]
            && pads.len() == 2 * count
            && !steps.contains(&0),
        "its kernel, strides, dilations or pads do not fit {x}"
    );
    let automatic = call.text("auto_pad", "")?;
    let window = |axis: usize| {
        let plain = Window { taps: taps[axis], step: steps[axis], dilation: dilations[axis], before: 0, after: 0 };
        let len = x.shape()[axis + 2];
        let total = (len.div_ceil(plain.step).saturating_sub(1) * plain.step + plain.reach()).saturating_sub(len);
        let (before, after) = match automatic.as_str() {
            "" | "NOTSET" => (pads[axis], pads[axis + count]),
            "VALID" => (0, 0),
            "SAME_UPPER" => (total / 2, total - total / 2),
            "SAME_LOWER" => (total - total / 2, total / 2),
            other => bail!(Unsupported, "the padding '{other}' is not supported"),
        };
        Ok(Window { before, after, ..plain })
    };
    (0..count).map(window).collect()
}
