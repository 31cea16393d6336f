//! Arithmetic, logic, casts and activations.

use super::Lowering::{One, Several};
use super::{Call, Table};
use crate::error::{Result, bail, ensure};
use crate::graph::{Binary, Comparison, Unary, Value};
use crate::import::onnx::call::required;
use crate::import::onnx::tensors;
use crate::tensor::{Bool, DType};

macro_rules! unary {
    ($op:ident) => {
        One(|call| call.input(0)?.unary(Unary::$op))
    };
}

macro_rules! binary {
    ($op:ident) => {
        One(|call| call.input(0)?.binary(Binary::$op, call.input(1)?))
    };
}

macro_rules! compare {
    ($op:ident, $left:literal, $right:literal) => {
        One(|call| call.input($left)?.compare(Comparison::$op, call.input($right)?))
    };
}

pub(super) const TABLE: Table = &[
    ("Abs", unary!(Abs)),
    ("Neg", unary!(Neg)),
    ("Sign", unary!(Sign)),
    ("Floor", unary!(Floor)),
    ("Ceil", unary!(Ceil)),
    ("Round", unary!(Round)),
    ("Sqrt", unary!(Sqrt)),
    ("Exp", unary!(Exp)),
    ("Log", unary!(Log)),
    ("Erf", unary!(Erf)),
    ("Sin", unary!(Sin)),
    ("Cos", unary!(Cos)),
    ("Tan", unary!(Tan)),
    ("Asin", unary!(Asin)),
    ("Acos", unary!(Acos)),
    ("Atan", unary!(Atan)),
    ("Sinh", unary!(Sinh)),
    ("Cosh", unary!(Cosh)),
    ("Tanh", unary!(Tanh)),
    ("Asinh", unary!(Asinh)),
    ("Acosh", unary!(Acosh)),
    ("Atanh", unary!(Atanh)),
    ("Reciprocal", One(|call| call.input(0)?.reciprocal())),
    ("Add", binary!(Add)),
    ("Sub", binary!(Sub)),
    ("Mul", binary!(Mul)),
    ("Div", binary!(Div)),
    ("Pow", One(power)),
    (
        "Mod",
        One(|call| {
            call.input(0)?.binary(if call.flag("fmod", false) { Binary::Rem } else { Binary::Mod }, call.input(1)?)
        }),
    ),
    ("Min", One(|call| fold(call, Binary::Min))),
    ("Max", One(|call| fold(call, Binary::Max))),
    ("Sum", One(|call| fold(call, Binary::Add))),
    ("Mean", One(|call| fold(call, Binary::Add)?.times((call.all_inputs()?.len() as f64).recip()))),
    ("Clip", One(clip)),
    ("And", binary!(And)),
    ("Or", binary!(Or)),
    ("Xor", binary!(Xor)),
    ("Not", One(|call| call.input(0)?.not())),
    ("BitwiseAnd", binary!(And)),
    ("BitwiseOr", binary!(Or)),
    ("BitwiseXor", binary!(Xor)),
    ("BitwiseNot", One(|call| call.input(0)?.invert_bits())),
    ("BitShift", One(shift)),
    ("Equal", compare!(Equal, 0, 1)),
    ("Less", compare!(Less, 0, 1)),
    ("LessOrEqual", compare!(LessOrEqual, 0, 1)),
    ("Greater", compare!(Less, 1, 0)),
    ("GreaterOrEqual", compare!(LessOrEqual, 1, 0)),
    ("IsNaN", One(|call| call.input(0)?.is_nan())),
    ("IsInf", One(is_infinite)),
    ("Where", One(|call| call.input(0)?.select(call.input(1)?, call.input(2)?))),
    ("Cast", One(|call| cast(call, tensors::dtype(required(call.optional_int("to"), "to")?)?))),
    ("CastLike", One(|call| cast(call, call.input(1)?.dtype))),
    ("Identity", One(|call| call.input(0).cloned())),
    ("Dropout", Several(dropout)),
    ("Relu", unary!(Relu)),
    ("Sigmoid", unary!(Sigmoid)),
    ("Softplus", unary!(Softplus)),
    ("Softsign", One(|call| call.input(0)?.softsign())),
    ("Mish", One(|call| call.input(0)?.mish())),
    ("HardSwish", One(|call| call.input(0)?.hard_swish())),
    ("HardSigmoid", One(|call| call.input(0)?.hard_sigmoid(call.float("alpha", 0.2), call.float("beta", 0.5)))),
    ("Elu", One(|call| call.input(0)?.elu(call.float("alpha", 1.0), 1.0, 1.0))),
    ("Selu", One(|call| call.input(0)?.elu(call.float("alpha", 1.673_263_2), call.float("gamma", 1.050_701), 1.0))),
    ("Celu", One(|call| call.input(0)?.elu(call.float("alpha", 1.0), 1.0, call.float("alpha", 1.0).recip()))),
    ("LeakyRelu", One(|call| call.input(0)?.in_wide_type(|x| x.leaky_relu(&x.scalar(call.float("alpha", 0.01))?)))),
    ("PRelu", One(|call| call.input(0)?.leaky_relu(call.input(1)?))),
    ("ThresholdedRelu", One(|call| thresholded(call.input(0)?, call.float("alpha", 1.0)))),
    (
        "Swish",
        One(|call| call.input(0)?.in_wide_type(|x| x.times(call.float("alpha", 1.0))?.unary(Unary::Sigmoid)?.mul(x))),
    ),
    ("Gelu", One(gelu)),
    ("Shrink", One(shrink)),
];

fn fold(call: &Call, op: Binary) -> Result<Value> {
    let inputs = call.all_inputs()?;
    inputs[1..].iter().try_fold(inputs[0].clone(), |total, input| total.binary(op, input))
}

/// The exponent may have a type of its own.
fn power(call: &Call) -> Result<Value> {
    let (base, exponent) = (call.input(0)?, call.input(1)?);
    let wide =
        if exponent.dtype.is_float() && !base.dtype.is_float() { base.cast(DType::F64)? } else { base.widened()? };
    wide.binary(Binary::Pow, &exponent.cast(wide.dtype)?)?.cast(base.dtype)
}

fn clip(call: &Call) -> Result<Value> {
    let mut clipped = call.input(0)?.clone();
    for (position, name, op) in [(1, "min", Binary::Max), (2, "max", Binary::Min)] {
        if let Some(bound) = call.optional(position)?.filter(|bound| bound.len() > 0) {
            clipped = clipped.binary(op, &if bound.len() == 1 { bound.reshape(&[])? } else { bound.clone() })?;
        } else if let Some(bound) = call.optional_float(name) {
            clipped = clipped.binary(op, &clipped.scalar(bound)?)?;
        }
    }
    Ok(clipped)
}

fn shift(call: &Call) -> Result<Value> {
    let op = match call.text("direction", "")?.as_str() {
        "LEFT" => Binary::ShiftLeft,
        "RIGHT" => Binary::ShiftRight,
        other => bail!(Unsupported, "the direction '{other}' is not supported"),
    };
    call.input(0)?.binary(op, call.input(1)?)
}

fn is_infinite(call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let mut found = call.graph.filled(DType::Bool, x.shape(), 0)?;
    for (name, infinity) in [("detect_negative", f64::NEG_INFINITY), ("detect_positive", f64::INFINITY)] {
        if call.flag(name, true) {
            found = found.binary(Binary::Or, &x.equals(infinity)?)?;
        }
    }
    Ok(found)
}

fn cast(call: &Call, dtype: DType) -> Result<Value> {
    // Both only concern 8-bit floats.
    call.ignore(&["saturate", "round_mode"]);
    call.input(0)?.cast(dtype)
}

fn dropout(call: &Call) -> Result<Vec<Value>> {
    call.ignore(&["ratio", "seed"]);
    let is_training = call.known_scalar::<Bool>(2)?.is_some_and(|flag| flag.0 != 0);
    ensure!(
        !is_training || call.known_scalar(1)? == Some(0.0),
        Unsupported,
        "it drops elements at random, as in training"
    );
    let x = call.input(0)?;
    Ok(vec![x.clone(), call.graph.filled(if call.opset < 10 { x.dtype } else { DType::Bool }, x.shape(), 1)?])
}

pub(super) fn thresholded(x: &Value, threshold: f64) -> Result<Value> {
    x.scalar(threshold)?.less(x)?.select(x, &x.scalar(0)?)
}

fn gelu(call: &Call) -> Result<Value> {
    match call.text("approximate", "none")?.as_str() {
        "none" => call.input(0)?.unary(Unary::Gelu),
        "tanh" => call.input(0)?.gelu_tanh(),
        other => bail!(Unsupported, "the approximation '{other}' is not supported"),
    }
}

fn shrink(call: &Call) -> Result<Value> {
    let (input, bias, limit) = (call.input(0)?, call.float("bias", 0.0), call.float("lambd", 0.5));
    let x = if input.dtype.is_float() { input.widened()? } else { input.cast(DType::F64)? };
    let above = x.scalar(limit)?.less(&x)?.select(&x.plus(-bias)?, &x.scalar(0)?)?;
    x.less(&x.scalar(-limit)?)?.select(&x.plus(bias)?, &above)?.cast(input.dtype)
}
