//! Arithmetic, comparisons and logic. The type of the result says how the operands are promoted.

use std::f64::consts::{LN_2, LOG2_E, LOG10_E, PI};

use super::Lowering::One;
use super::{Call, Table};
use crate::error::{Result, bail};
use crate::graph::{Binary, Comparison, Unary, Value};
use crate::tensor::DType;

macro_rules! unary {
    ($op:ident) => {
        One(|call| call.operand(0)?.unary(Unary::$op))
    };
}

macro_rules! binary {
    ($op:ident) => {
        One(|call| call.operand(0)?.binary(Binary::$op, &call.operand(1)?))
    };
}

macro_rules! logical {
    ($op:ident) => {
        One(|call| call.value(0, DType::Bool)?.binary(Binary::$op, &call.value(1, DType::Bool)?))
    };
}

pub(super) use unary;

pub(super) const TABLE: Table = &[
    ("abs absolute", unary!(Abs)),
    ("neg negative _operator.neg", unary!(Neg)),
    ("sign sgn", One(|call| call.operand(0).and_then(|x| without_nan(&x.unary(Unary::Sign)?, &x.scalar(0)?)))),
    ("floor", unary!(Floor)),
    ("ceil", unary!(Ceil)),
    ("trunc fix", unary!(Trunc)),
    ("round", One(round)),
    ("frac", One(|call| call.operand(0).and_then(|x| x.sub(&x.unary(Unary::Trunc)?)))),
    ("sqrt torch._sym_sqrt", unary!(Sqrt)),
    ("rsqrt", One(|call| call.operand(0)?.unary(Unary::Sqrt)?.reciprocal())),
    ("reciprocal", One(|call| call.operand(0)?.reciprocal())),
    ("square", One(|call| call.operand(0).and_then(|x| x.mul(&x)))),
    ("exp", unary!(Exp)),
    ("exp2", One(|call| call.operand(0).and_then(|x| x.scalar(2)?.binary(Binary::Pow, &x)))),
    ("expm1", unary!(Expm1)),
    ("log", unary!(Log)),
    ("log2", One(|call| call.operand(0)?.unary(Unary::Log)?.times(LOG2_E))),
    ("log10", One(|call| call.operand(0)?.unary(Unary::Log)?.times(LOG10_E))),
    ("log1p", unary!(Log1p)),
    ("logit special_logit", One(logit)),
    ("erf special_erf", unary!(Erf)),
    ("erfc special_erfc", One(|call| call.operand(0)?.unary(Unary::Erf)?.times(-1.0)?.plus(1.0))),
    ("sin", unary!(Sin)),
    ("cos", unary!(Cos)),
    ("tan", unary!(Tan)),
    ("asin arcsin", unary!(Asin)),
    ("acos arccos", unary!(Acos)),
    ("atan arctan", unary!(Atan)),
    ("sinh", unary!(Sinh)),
    ("cosh", unary!(Cosh)),
    ("tanh", unary!(Tanh)),
    ("asinh arcsinh", unary!(Asinh)),
    ("acosh arccosh", unary!(Acosh)),
    ("atanh arctanh", unary!(Atanh)),
    ("sinc special_sinc", One(sinc)),
    ("deg2rad", One(|call| call.operand(0)?.times(PI / 180.0))),
    ("rad2deg", One(|call| call.operand(0)?.times(180.0 / PI))),
    ("add _operator.add", One(|call| call.operand(0)?.add(&scaled(call, &call.operand(1)?, "alpha")?))),
    ("sub subtract _operator.sub", One(|call| call.operand(0)?.sub(&scaled(call, &call.operand(1)?, "alpha")?))),
    ("rsub", One(|call| call.operand(1)?.sub(&scaled(call, &call.operand(0)?, "alpha")?))),
    ("mul multiply _operator.mul", binary!(Mul)),
    ("div divide true_divide _operator.truediv", One(|call| divide(call, call.text("rounding_mode", "")?))),
    ("floor_divide _operator.floordiv", One(|call| divide(call, "floor"))),
    ("remainder _operator.mod", binary!(Mod)),
    ("fmod", binary!(Rem)),
    ("pow _operator.pow", One(power)),
    ("float_power", One(power)),
    ("atan2 arctan2", binary!(Atan2)),
    ("hypot", One(hypotenuse)),
    ("copysign", One(copy_sign)),
    ("maximum clamp_min torch.sym_max", binary!(Max)),
    ("minimum clamp_max torch.sym_min", binary!(Min)),
    ("fmax", One(|call| ignoring_nan(call, Binary::Max))),
    ("fmin", One(|call| ignoring_nan(call, Binary::Min))),
    ("clamp clip", One(clamp)),
    ("logaddexp", One(log_add_exp)),
    ("xlogy", One(x_log_y)),
    ("heaviside", One(heaviside)),
    ("lerp", One(interpolate)),
    ("addcmul", One(|call| call.operand(0)?.add(&scaled(call, &call.operand(1)?, "value")?.mul(&call.operand(2)?)?))),
    ("addcdiv", One(|call| call.operand(0)?.add(&scaled(call, &call.operand(1)?, "value")?.div(&call.operand(2)?)?))),
    ("bitwise_and __and__ _operator.and_", binary!(And)),
    ("bitwise_or __or__ _operator.or_", binary!(Or)),
    ("bitwise_xor __xor__", binary!(Xor)),
    ("bitwise_left_shift __lshift__ _operator.lshift", binary!(ShiftLeft)),
    ("bitwise_right_shift __rshift__ _operator.rshift", binary!(ShiftRight)),
    ("bitwise_not", One(|call| call.input()?.invert_bits())),
    ("logical_and", logical!(And)),
    ("logical_or", logical!(Or)),
    ("logical_xor", logical!(Xor)),
    ("logical_not torch.sym_not", One(|call| call.value(0, DType::Bool)?.not())),
    ("eq _operator.eq", One(|call| call.promoted_pair().and_then(|(x, y)| x.compare(Comparison::Equal, &y)))),
    (
        "ne not_equal _operator.ne",
        One(|call| call.promoted_pair().and_then(|(x, y)| x.compare(Comparison::NotEqual, &y))),
    ),
    ("lt less _operator.lt", One(|call| call.promoted_pair().and_then(|(x, y)| x.less(&y)))),
    ("gt greater _operator.gt", One(|call| call.promoted_pair().and_then(|(x, y)| y.less(&x)))),
    ("le less_equal _operator.le", One(|call| call.promoted_pair().and_then(|(x, y)| at_most(&x, &y)))),
    ("ge greater_equal _operator.ge", One(|call| call.promoted_pair().and_then(|(x, y)| at_most(&y, &x)))),
    ("isclose", One(is_close)),
    ("isnan", One(|call| call.input()?.is_nan())),
    ("isfinite", One(|call| floating(call.input()?)?.is_finite())),
    ("isinf", One(|call| floating(call.input()?)?.unary(Unary::Abs)?.equals(f64::INFINITY))),
    ("isposinf", One(|call| floating(call.input()?)?.equals(f64::INFINITY))),
    ("isneginf", One(|call| floating(call.input()?)?.equals(f64::NEG_INFINITY))),
    ("signbit", One(|call| is_negative(&floating(call.input()?)?))),
    ("nan_to_num", One(nan_to_num)),
    ("where torch.sym_ite", One(|call| choose(call, 0, 1, 2))),
    ("masked_fill", One(|call| choose(call, 1, 2, 0))),
];

/// `x` times an argument that is 1 by default.
pub(super) fn scaled(call: &Call, x: &Value, factor: &str) -> Result<Value> {
    call.optional_operand(factor)?.map_or_else(|| Ok(x.clone()), |factor| x.mul(&factor))
}

pub(super) fn at_most(x: &Value, limit: &Value) -> Result<Value> {
    x.compare(Comparison::LessOrEqual, limit)
}

fn floating(x: &Value) -> Result<Value> {
    if x.dtype.is_float() { x.widened() } else { x.cast(DType::F32) }
}

/// True for -0 too, whose reciprocal is negative.
fn is_negative(x: &Value) -> Result<Value> {
    x.min(&x.reciprocal()?)?.less(&x.scalar(0)?)
}

fn without_nan(x: &Value, replacement: &Value) -> Result<Value> {
    x.is_nan()?.select(replacement, x)
}

fn choose(call: &Call, condition: usize, chosen: usize, otherwise: usize) -> Result<Value> {
    call.value(condition, DType::Bool)?.select(&call.value(chosen, call.dtype)?, &call.value(otherwise, call.dtype)?)
}

fn round(call: &Call) -> Result<Value> {
    let (x, decimals) = (call.operand(0)?, call.float("decimals", 0.0)?);
    let scale = x.scalar(10f64.powf(decimals.abs()))?;
    match decimals {
        0.0 => x.unary(Unary::Round),
        0.0.. => x.mul(&scale)?.unary(Unary::Round)?.div(&scale),
        _ => x.div(&scale)?.unary(Unary::Round)?.mul(&scale),
    }
}

fn logit(call: &Call) -> Result<Value> {
    let mut x = call.operand(0)?;
    if let Some(margin) = call.number::<f64>("eps")?.filter(|&margin| margin >= 0.0) {
        x = x.less(&x.scalar(margin)?)?.select(&x.scalar(margin)?, &x.min(&x.scalar(1.0 - margin)?)?)?;
    }
    x.div(&x.scalar(1)?.sub(&x)?)?.unary(Unary::Log)
}

fn sinc(call: &Call) -> Result<Value> {
    let angle = call.operand(0)?.times(PI)?;
    angle.not()?.select(&angle.scalar(1)?, &angle.unary(Unary::Sin)?.div(&angle)?)
}

fn divide(call: &Call, rounding: &str) -> Result<Value> {
    let (x, y) = (call.operand(0)?, call.operand(1)?);
    match rounding {
        "" => x.div(&y),
        "trunc" => x.div(&y)?.unary(Unary::Trunc),
        "floor" => {
            // As Python does it: the floor of a rounded quotient can be one too high.
            let rest = x.binary(Binary::Rem, &y)?;
            let signs_differ = rest.compare(Comparison::NotEqual, &x.binary(Binary::Mod, &y)?)?;
            let exact = x.sub(&rest)?.div(&y)?.unary(Unary::Round)?.sub(&signs_differ.cast(x.dtype)?)?;
            if x.dtype.is_float() {
                exact.is_finite()?.select(&exact, &x.div(&y)?.unary(Unary::Floor)?)
            } else {
                Ok(exact)
            }
        }
        other => bail!(Unsupported, "the rounding mode '{other}' is not supported"),
    }
}

fn power(call: &Call) -> Result<Value> {
    let (base, exponent) = (call.operand(0)?, call.operand(1)?);
    match if exponent.rank() == 0 && base.dtype.is_float() { exponent.constant()? } else { None }.as_deref() {
        Some([0.5]) => base.unary(Unary::Sqrt),
        Some([-0.5]) => base.unary(Unary::Sqrt)?.reciprocal(),
        Some([-1.0]) => base.reciprocal(),
        _ => base.binary(Binary::Pow, &exponent),
    }
}

/// In doubles, where the square of no float overflows.
fn hypotenuse(call: &Call) -> Result<Value> {
    let (x, y) = (call.value(0, DType::F64)?, call.value(1, DType::F64)?);
    x.mul(&x)?.add(&y.mul(&y)?)?.unary(Unary::Sqrt)
}

fn copy_sign(call: &Call) -> Result<Value> {
    let magnitude = call.operand(0)?.unary(Unary::Abs)?;
    is_negative(&call.operand(1)?)?.select(&magnitude.unary(Unary::Neg)?, &magnitude)
}

fn ignoring_nan(call: &Call, op: Binary) -> Result<Value> {
    let (x, y) = (call.operand(0)?, call.operand(1)?);
    without_nan(&x, &y)?.binary(op, &without_nan(&y, &x)?)
}

fn clamp(call: &Call) -> Result<Value> {
    let bound = |x: Value, (name, op)| call.optional_operand(name)?.map_or(Ok(x.clone()), |bound| x.binary(op, &bound));
    [("min", Binary::Max), ("max", Binary::Min)].into_iter().try_fold(call.operand(0)?, bound)
}

fn log_add_exp(call: &Call) -> Result<Value> {
    let (x, y) = (call.operand(0)?, call.operand(1)?);
    let excess = x.min(&y)?.sub(&x.max(&y)?)?.unary(Unary::Softplus)?;
    // Equal infinities have no difference.
    x.compare(Comparison::Equal, &y)?.select(&x.scalar(LN_2)?, &excess)?.add(&x.max(&y)?)
}

fn x_log_y(call: &Call) -> Result<Value> {
    let (x, y) = (call.operand(0)?, call.operand(1)?);
    x.not()?.select(&y.is_nan()?.select(&y, &x)?, &x.mul(&y.unary(Unary::Log)?)?)
}

fn heaviside(call: &Call) -> Result<Value> {
    let x = call.operand(0)?;
    x.not()?.select(&call.operand(1)?, &x.scalar(0)?.less(&x)?.cast(x.dtype)?)
}

/// From the nearer end, so that both ends are exact.
fn interpolate(call: &Call) -> Result<Value> {
    let (start, end, weight) = (call.operand(0)?, call.operand(1)?, call.operand(2)?);
    let is_near_start = weight.unary(Unary::Abs)?.less(&weight.scalar(0.5)?)?;
    let share = is_near_start.select(&weight, &weight.plus(-1.0)?)?;
    end.sub(&start)?.mul(&share)?.add(&is_near_start.select(&start, &end)?)
}

fn is_close(call: &Call) -> Result<Value> {
    let (x, y) = call.promoted_pair()?;
    let mut close = x.compare(Comparison::Equal, &y)?;
    if call.flag("equal_nan", false)? {
        close = close.binary(Binary::Or, &x.is_nan()?.binary(Binary::And, &y.is_nan()?)?)?;
    }
    let (x, y) = (floating(&x)?, floating(&y)?);
    let error = x.sub(&y)?.unary(Unary::Abs)?;
    let allowed = y.unary(Unary::Abs)?.times(call.float("rtol", 1e-5)?)?.plus(call.float("atol", 1e-8)?)?;
    at_most(&error, &allowed)?.binary(Binary::And, &error.is_finite()?)?.binary(Binary::Or, &close)
}

fn nan_to_num(call: &Call) -> Result<Value> {
    let largest = match call.dtype {
        DType::F16 => half::f16::MAX.to_f64(),
        DType::BF16 => half::bf16::MAX.to_f64(),
        DType::F32 => f32::MAX.into(),
        DType::F64 => f64::MAX,
        _ => return call.operand(0),
    };
    let x = call.operand(0)?;
    let replacement = |name, default| x.scalar(call.float(name, default)?);
    let replaced = without_nan(&x, &replacement("nan", 0.0)?)?;
    let replaced = x.equals(f64::INFINITY)?.select(&replacement("posinf", largest)?, &replaced)?;
    x.equals(f64::NEG_INFINITY)?.select(&replacement("neginf", -largest)?, &replaced)
}
