//! Every elementwise function on single numbers: the definition that the vector versions follow.

use crate::graph::{Binary, Comparison, Unary};
use crate::tensor::Scalar;

/// A type that the graph computes in.
pub(super) trait Number: Scalar + Default {
    fn unary(op: Unary, x: Self) -> Self;
    /// `None` for an integer that is divided by zero.
    fn binary(op: Binary, a: Self, b: Self) -> Option<Self>;

    #[inline(always)]
    fn compare(op: Comparison, a: Self, b: Self) -> bool {
        match op {
            Comparison::Equal => a == b,
            Comparison::NotEqual => a != b,
            Comparison::Less => a < b,
            Comparison::LessOrEqual => a <= b,
        }
    }
}

/// Evaluates `$body` with `$alias` naming the [`Number`] of an element type.
macro_rules! with_number {
    ($dtype:expr, $alias:ident => $body:expr) => {
        match $dtype {
            $crate::tensor::DType::F32 => {
                type $alias = f32;
                $body
            }
            $crate::tensor::DType::F64 => {
                type $alias = f64;
                $body
            }
            $crate::tensor::DType::I64 => {
                type $alias = i64;
                $body
            }
            $crate::tensor::DType::U64 => {
                type $alias = u64;
                $body
            }
            narrow => unreachable!("the graph widens {narrow} before it computes"),
        }
    };
}
pub(super) use with_number;

macro_rules! floats {
    ($($type:ty)*) => {$(
        impl Number for $type {
            #[inline(always)]
            fn unary(op: Unary, x: Self) -> Self {
                // This libm gives the same bits everywhere and, unlike the system's, never touches `errno`.
                type Math = libm::Libm<$type>;
                let sigmoid = |x: Self| 1.0 / (1.0 + Math::exp(-x));
                let relu = if x < 0.0 { 0.0 } else { x };
                let finite_below = if x < Self::MIN { Self::MIN } else { x };
                match op {
                    Unary::Neg => -x,
                    Unary::Abs => x.abs(),
                    Unary::Sign => if x == 0.0 { 0.0 } else { x.signum() },
                    Unary::Relu => relu,
                    Unary::Floor => Math::floor(x),
                    Unary::Ceil => Math::ceil(x),
                    Unary::Round => Math::rint(x),
                    Unary::Trunc => Math::trunc(x),
                    Unary::Sqrt => x.sqrt(),
                    Unary::Exp => Math::exp(x),
                    Unary::Expm1 => Math::expm1(x),
                    Unary::Log => Math::log(x),
                    Unary::Log1p => Math::log1p(x),
                    Unary::Erf => Math::erf(x),
                    Unary::Sin => Math::sin(x),
                    Unary::Cos => Math::cos(x),
                    Unary::Tan => Math::tan(x),
                    Unary::Asin => Math::asin(x),
                    Unary::Acos => Math::acos(x),
                    Unary::Atan => Math::atan(x),
                    Unary::Sinh => Math::sinh(x),
                    Unary::Cosh => Math::cosh(x),
                    Unary::Tanh => Math::tanh(x),
                    Unary::Asinh => Math::asinh(x),
                    Unary::Acosh => if x < 1.0 { Self::NAN } else { Math::acosh(x) },
                    Unary::Atanh => Math::atanh(x),
                    Unary::Sigmoid => sigmoid(x),
                    Unary::Silu => finite_below * sigmoid(x),
                    Unary::Gelu => finite_below * (0.5 * Math::erfc(-x * std::f64::consts::FRAC_1_SQRT_2.cast::<Self>())),
                    Unary::Elu => if x > 0.0 { x } else { Math::expm1(x) },
                    Unary::Softplus => relu + Math::log1p(Math::exp(-x.abs())),
                    Unary::Mish => finite_below * Math::tanh(relu + Math::log1p(Math::exp(-x.abs()))),
                    Unary::HardSwish => if x <= -3.0 { 0.0 } else { x * ((x + 3.0) / 6.0).min(1.0) },
                }
            }

            #[inline(always)]
            fn binary(op: Binary, a: Self, b: Self) -> Option<Self> {
                type Math = libm::Libm<$type>;
                Some(match op {
                    Binary::Add => a + b,
                    Binary::Sub => a - b,
                    Binary::Mul => a * b,
                    Binary::Div => a / b,
                    Binary::Pow => Math::pow(a, b),
                    Binary::Min => if b < a || b.is_nan() { b } else { a },
                    Binary::Max => if b > a || b.is_nan() { b } else { a },
                    Binary::Rem => Math::fmod(a, b),
                    Binary::Mod => match Math::fmod(a, b) {
                        rest if rest != 0.0 && (rest < 0.0) != (b < 0.0) => rest + b,
                        rest => rest,
                    },
                    Binary::Atan2 => Math::atan2(a, b),
                    // The graph refuses these for floats.
                    Binary::And | Binary::Or | Binary::Xor | Binary::ShiftLeft | Binary::ShiftRight => Self::NAN,
                })
            }
        }
    )*};
}

macro_rules! integers {
    ($($type:ty)*) => {$(
        impl Number for $type {
            #[inline(always)]
            fn unary(op: Unary, x: Self) -> Self {
                match op {
                    Unary::Neg => x.wrapping_neg(),
                    Unary::Abs => x.to_i128().unsigned_abs() as Self,
                    Unary::Sign => x.to_i128().signum() as Self,
                    Unary::Relu => x.to_i128().max(0) as Self,
                    // The graph computes the rest as floats.
                    _ => x,
                }
            }

            #[inline(always)]
            fn binary(op: Binary, a: Self, b: Self) -> Option<Self> {
                let is_negative = |number: Self| number.to_i128() < 0;
                let shift = u32::try_from(b).unwrap_or(u32::MAX);
                Some(match op {
                    Binary::Div | Binary::Rem | Binary::Mod if b == 0 => return None,
                    Binary::Add => a.wrapping_add(b),
                    Binary::Sub => a.wrapping_sub(b),
                    Binary::Mul => a.wrapping_mul(b),
                    Binary::Div => a.wrapping_div(b),
                    // A negative power is a fraction, which rounds to zero unless the base is 1 or -1.
                    Binary::Pow if is_negative(b) && a == 0 => return None,
                    Binary::Pow if a.to_i128().abs() == 1 => if b & 1 == 0 { 1 } else { a },
                    Binary::Pow if is_negative(b) => 0,
                    Binary::Pow => a.wrapping_pow(shift),
                    Binary::Min => Ord::min(a, b),
                    Binary::Max => Ord::max(a, b),
                    Binary::Rem => a.wrapping_rem(b),
                    Binary::Mod => match a.wrapping_rem(b) {
                        rest if rest != 0 && is_negative(rest) != is_negative(b) => rest.wrapping_add(b),
                        rest => rest,
                    },
                    Binary::And => a & b,
                    Binary::Or => a | b,
                    Binary::Xor => a ^ b,
                    Binary::ShiftLeft => a.unbounded_shl(shift),
                    Binary::ShiftRight => a.unbounded_shr(shift),
                    // The graph refuses it for integers.
                    Binary::Atan2 => 0,
                })
            }
        }
    )*};
}

floats!(f32 f64);
integers!(i64 u64);
