//! Activations, and dropout outside training.

use super::Lowering::{One, Several, View};
use super::elementwise::{at_most, unary};
use super::{Call, Table};
use crate::error::{Result, bail, ensure};
use crate::graph::{Unary, Value};
use crate::tensor::DType;

const SELU_ALPHA: f64 = 1.673_263_242_354_377_2;
const SELU_SCALE: f64 = 1.050_700_987_355_480_5;

pub(super) const TABLE: Table = &[
    ("relu", unary!(Relu)),
    ("sigmoid special_expit", unary!(Sigmoid)),
    ("silu", unary!(Silu)),
    ("mish", One(|call| call.input()?.mish())),
    ("gelu", One(gelu)),
    ("elu", One(elu)),
    ("selu", One(|call| call.input()?.elu(SELU_ALPHA, SELU_SCALE, 1.0))),
    ("celu", One(|call| call.float("alpha", 1.0).and_then(|alpha| call.input()?.elu(alpha, 1.0, alpha.recip())))),
    ("leaky_relu", One(|call| leaky_relu(call, call.float("negative_slope", 0.01)?))),
    ("rrelu", One(randomized_relu)),
    ("rrelu_with_noise_functional", Several(|call| Ok(vec![randomized_relu(call)?, call.tensor("noise")?.clone()]))),
    ("prelu", One(parametric_relu)),
    ("_prelu_kernel", One(|call| call.operand(0)?.leaky_relu(&call.operand(1)?))),
    ("relu6", One(|call| call.operand(0)?.clamp(0.0, 6.0))),
    ("hardtanh", One(hard_tanh)),
    ("hardsigmoid", One(|call| call.input()?.hard_sigmoid(1.0 / 6.0, 0.5))),
    ("hardswish", One(|call| call.input()?.hard_swish())),
    ("hardshrink", One(hard_shrink)),
    ("softshrink", One(soft_shrink)),
    (
        "threshold",
        One(|call| at_most(&call.operand(0)?, &call.operand(1)?)?.select(&call.operand(2)?, &call.operand(0)?)),
    ),
    ("softplus", One(softplus)),
    ("log_sigmoid", One(|call| call.operand(0)?.unary(Unary::Neg)?.unary(Unary::Softplus)?.unary(Unary::Neg))),
    ("glu", One(gated)),
    ("softmax _softmax special_softmax", One(|call| call.operand(0)?.softmax(&softmax_axis(call)?))),
    ("log_softmax _log_softmax special_log_softmax", One(|call| call.operand(0)?.log_softmax(&softmax_axis(call)?))),
    ("_safe_softmax", One(|call| call.operand(0)?.softmax_or_zeros(&softmax_axis(call)?))),
    ("dropout feature_dropout alpha_dropout feature_alpha_dropout", View(dropout)),
    (
        "native_dropout",
        Several(|call| {
            let x = call.input()?;
            Ok(vec![dropout(call, x)?, call.graph.filled(DType::Bool, x.shape(), 1)?])
        }),
    ),
];

pub(super) fn refuse_training(is_training: bool) -> Result<()> {
    ensure!(!is_training, Unsupported, "it is in training mode; call eval() on the module, and export it again");
    Ok(())
}

fn dropout(call: &Call, x: &Value) -> Result<Value> {
    let drops = call.float("p", 0.5)? != 0.0;
    refuse_training(call.flag("train", true)? && drops).map(|()| x.clone())
}

fn gelu(call: &Call) -> Result<Value> {
    match call.text("approximate", "none")? {
        "none" => call.input()?.unary(Unary::Gelu),
        "tanh" => call.input()?.gelu_tanh(),
        other => bail!(Unsupported, "the approximation '{other}' is not supported"),
    }
}

fn elu(call: &Call) -> Result<Value> {
    call.input()?.elu(call.float("alpha", 1.0)?, call.float("scale", 1.0)?, call.float("input_scale", 1.0)?)
}

fn leaky_relu(call: &Call, slope: f64) -> Result<Value> {
    let x = call.operand(0)?;
    x.leaky_relu(&x.scalar(slope)?)
}

fn randomized_relu(call: &Call) -> Result<Value> {
    refuse_training(call.flag("training", false)?)?;
    leaky_relu(call, f64::midpoint(call.float("lower", 1.0 / 8.0)?, call.float("upper", 1.0 / 3.0)?))
}

fn parametric_relu(call: &Call) -> Result<Value> {
    let (x, slopes) = (call.operand(0)?, call.operand(1)?);
    x.leaky_relu(&if slopes.len() == 1 { slopes.reshape(&[])? } else { x.along_channels(&slopes)? })
}

fn hard_tanh(call: &Call) -> Result<Value> {
    let x = call.operand(0)?;
    let bound = |name, default| call.optional_operand(name)?.map_or_else(|| x.scalar(default), Ok);
    x.max(&bound("min_val", -1)?)?.min(&bound("max_val", 1)?)
}

fn hard_shrink(call: &Call) -> Result<Value> {
    let x = call.operand(0)?;
    at_most(&x.unary(Unary::Abs)?, &x.scalar(call.float("lambd", 0.5)?)?)?.select(&x.scalar(0)?, &x)
}

fn soft_shrink(call: &Call) -> Result<Value> {
    let (x, limit) = (call.operand(0)?, call.float("lambd", 0.5)?);
    x.sub(&x.clamp(-limit, limit)?)
}

fn softplus(call: &Call) -> Result<Value> {
    let (x, beta, threshold) = (call.operand(0)?, call.float("beta", 1.0)?, call.float("threshold", 20.0)?);
    let scaled = x.times(beta)?;
    let smooth = scaled.unary(Unary::Softplus)?.times(beta.recip())?;
    // From 20 on, a float cannot tell the curve from the line that replaces it.
    if threshold >= 20.0 && x.dtype == DType::F32 {
        return Ok(smooth);
    }
    x.scalar(threshold)?.less(&scaled)?.select(&x, &smooth)
}

fn gated(call: &Call) -> Result<Value> {
    let (x, axis) = (call.operand(0)?, call.input()?.axis(call.int("dim", -1)?)?);
    let halves = x.split(axis, &[x.shape()[axis] / 2; 2])?;
    halves[0].mul(&halves[1].unary(Unary::Sigmoid)?)
}

fn softmax_axis(call: &Call) -> Result<Vec<usize>> {
    call.ignore(&["half_to_float"]);
    super::required(call.axes("dim")?, "dim")
}
