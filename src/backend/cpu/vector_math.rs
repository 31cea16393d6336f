//! Activations and arithmetic on vectors of f32. Each is right for every input: NaN stays NaN, and huge
//! or infinite numbers give the function's limit.

use super::vector::Vector;

/// A function of one vector.
pub(super) trait UnaryVector {
    fn apply<S: Vector>(s: S, x: S::f32s) -> S::f32s;
}

/// A function of two vectors.
pub(super) trait BinaryVector {
    fn apply<S: Vector>(s: S, a: S::f32s, b: S::f32s) -> S::f32s;
}

macro_rules! functions {
    ($trait:ident: $($name:ident |$s:ident, $($argument:ident),+| $body:expr;)*) => {$(
        pub(super) struct $name;

        impl $trait for $name {
            #[inline(always)]
            fn apply<S: Vector>($s: S, $($argument: S::f32s),+) -> S::f32s {
                $body
            }
        }
    )*};
}

functions! { BinaryVector:
    Add |s, a, b| s.add_f32s(a, b);
    Sub |s, a, b| s.sub_f32s(a, b);
    Mul |s, a, b| s.mul_f32s(a, b);
    Div |s, a, b| s.div_f32s(a, b);
    Min |s, a, b| s.select_f32s(s.equal_f32s(b, b), s.at_most(a, b), b);
    Max |s, a, b| s.select_f32s(s.equal_f32s(b, b), s.at_least(a, b), b);
}

functions! { UnaryVector:
    Neg |s, x| s.neg_f32s(x);
    Abs |s, x| abs(s, x);
    Sqrt |s, x| s.sqrt_f32s(x);
    Relu |s, x| at_least(s, x, 0.0);
    Exp |s, x| {
        // The power of two is applied in halves, since it may lie just outside the range of an f32.
        let (fraction, exponent) = reduce(s, at_most(s, at_least(s, x, -104.0), 89.0));
        let half = s.mul_add_e_f32s(s.sub_f32s(exponent, s.splat_f32s(ROUNDER)), s.splat_f32s(0.5), s.splat_f32s(ROUNDER));
        let first = power_of_two(s, half);
        let second = power_of_two(s, s.add_f32s(s.sub_f32s(exponent, half), s.splat_f32s(ROUNDER)));
        s.mul_f32s(s.mul_add_e_f32s(fraction, first, first), second)
    };
    Elu |s, x| s.select_f32s(s.less_than_f32s(s.splat_f32s(0.0), x), x, expm1_of_negative(s, x));
    Sigmoid |s, x| {
        let power = exp_of_negative(s, minus_abs(s, x));
        let one = s.splat_f32s(1.0);
        s.div_f32s(s.select_f32s(is_negative(s, x), power, one), s.add_f32s(one, power))
    };
    Silu |s, x| s.mul_f32s(at_least(s, x, f32::MIN), Sigmoid::apply(s, x));
    Tanh |s, x| {
        let less_one = expm1_of_negative(s, minus_abs(s, s.add_f32s(x, x)));
        with_sign_of(s, s.div_f32s(less_one, s.add_f32s(less_one, s.splat_f32s(2.0))), x)
    };
    Erf |s, x| {
        // Near zero, 1 − erfc would lose its digits, so the Taylor series takes over.
        let taylor = [1.0, -1.0 / 3.0, 1.0 / 10.0, -1.0 / 42.0, 1.0 / 216.0, -1.0 / 1320.0];
        let near = s.mul_f32s(x, polynomial(s, s.mul_f32s(x, x), taylor));
        let near = s.mul_f32s(near, s.splat_f32s(std::f32::consts::FRAC_2_SQRT_PI));
        let far = with_sign_of(s, s.sub_f32s(s.splat_f32s(1.0), erfc_of_positive(s, abs(s, x))), x);
        s.select_f32s(s.less_than_f32s(abs(s, x), s.splat_f32s(0.5)), near, far)
    };
    Gelu |s, x| {
        let scaled = s.mul_f32s(abs(s, x), s.splat_f32s(std::f32::consts::FRAC_1_SQRT_2));
        let tail = s.mul_f32s(erfc_of_positive(s, scaled), s.splat_f32s(0.5));
        let share = s.select_f32s(is_negative(s, x), tail, s.sub_f32s(s.splat_f32s(1.0), tail));
        s.mul_f32s(at_least(s, x, f32::MIN), share)
    };
    Softplus |s, x| {
        // ln(1 + p) = 2 atanh(p / (2 + p)), whose series converges quickly for p up to 1.
        let power = exp_of_negative(s, minus_abs(s, x));
        let ratio = s.div_f32s(power, s.add_f32s(power, s.splat_f32s(2.0)));
        let series = [2.0, 2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0, 2.0 / 11.0, 2.0 / 13.0];
        s.mul_add_e_f32s(ratio, polynomial(s, s.mul_f32s(ratio, ratio), series), at_least(s, x, 0.0))
    };
    Mish |s, x| {
        // tanh(ln(1 + p)) = n / (n + 2), with n = p (p + 2).
        let (power, two) = (exp_of_negative(s, at_most(s, x, 20.0)), s.splat_f32s(2.0));
        let n = s.mul_f32s(power, s.add_f32s(power, two));
        s.mul_f32s(at_least(s, x, f32::MIN), s.div_f32s(n, s.add_f32s(n, two)))
    };
    HardSwish |s, x| {
        let x = at_least(s, x, -3.0);
        s.mul_f32s(x, at_most(s, s.mul_f32s(s.add_f32s(x, s.splat_f32s(3.0)), s.splat_f32s(1.0 / 6.0)), 1.0))
    };
    Round |s, x| {
        // From 2²³ on, every f32 is whole.
        let (magnitude, whole) = (abs(s, x), s.splat_f32s(8_388_608.0));
        let rounded = with_sign_of(s, s.sub_f32s(s.add_f32s(magnitude, whole), whole), x);
        s.select_f32s(s.less_than_f32s(magnitude, whole), rounded, x)
    };
    Floor |s, x| {
        let nearest = Round::apply(s, x);
        s.select_f32s(s.less_than_f32s(x, nearest), s.sub_f32s(nearest, s.splat_f32s(1.0)), nearest)
    };
}

/// Evaluates `$body` with `$alias` naming the [`UnaryVector`] of a function, or `$otherwise` if it has none.
macro_rules! with_unary_vector {
    ($op:expr, $alias:ident => $body:expr, else $otherwise:expr) => {
        with_unary_vector!(@ $op, $alias, $body, $otherwise,
            Neg Abs Sqrt Relu Exp Elu Sigmoid Silu Tanh Erf Gelu Softplus Mish HardSwish Round Floor)
    };
    (@ $op:expr, $alias:ident, $body:expr, $otherwise:expr, $($name:ident)*) => {
        match $op {
            $($crate::graph::Unary::$name => {
                type $alias = $crate::backend::cpu::vector_math::$name;
                $body
            })*
            _ => $otherwise,
        }
    };
}
pub(super) use with_unary_vector;

/// Adding this rounds to an integer, and leaves that integer, with an f32 exponent's bias, in the low bits.
const ROUNDER: f32 = 12_582_912.0 + 127.0;

/// Splits `exp(x)` into `(1 + fraction) × 2ⁿ`, and returns `fraction` and `n + ROUNDER`.
#[inline(always)]
fn reduce<S: Vector>(s: S, x: S::f32s) -> (S::f32s, S::f32s) {
    // ln 2 in two parts, the first short enough for its multiples to be exact.
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
    let exponent = s.mul_add_e_f32s(x, s.splat_f32s(std::f32::consts::LOG2_E), s.splat_f32s(ROUNDER));
    let n = s.sub_f32s(exponent, s.splat_f32s(ROUNDER));
    let r = s.mul_add_e_f32s(n, s.splat_f32s(-LN_2_LOW), s.mul_add_e_f32s(n, s.splat_f32s(-LN_2_HIGH), x));
    // The Taylor series, in pairs of terms so that few operations wait for each other.
    let square = s.mul_f32s(r, r);
    let high = s.mul_add_e_f32s(
        square,
        polynomial(s, r, [1.0 / 720.0, 1.0 / 5040.0]),
        polynomial(s, r, [1.0 / 24.0, 1.0 / 120.0]),
    );
    let terms = s.mul_add_e_f32s(square, high, polynomial(s, r, [0.5, 1.0 / 6.0]));
    (s.mul_add_e_f32s(square, terms, r), exponent)
}

/// 2ⁿ from `n + ROUNDER`; zero for an `n` of -127.
#[inline(always)]
fn power_of_two<S: Vector>(s: S, exponent: S::f32s) -> S::f32s {
    s.transmute_f32s_u32s(s.wrapping_dyn_shl_u32s(s.transmute_u32s_f32s(exponent), s.splat_u32s(23)))
}

/// It is right up to 88, too.
#[inline(always)]
pub(super) fn exp_of_negative<S: Vector>(s: S, x: S::f32s) -> S::f32s {
    let (fraction, exponent) = reduce(s, at_least(s, x, -88.0));
    let power = power_of_two(s, exponent);
    s.mul_add_e_f32s(fraction, power, power)
}

#[inline(always)]
fn expm1_of_negative<S: Vector>(s: S, x: S::f32s) -> S::f32s {
    let (fraction, exponent) = reduce(s, at_least(s, x, -88.0));
    let power = power_of_two(s, exponent);
    s.mul_add_e_f32s(fraction, power, s.sub_f32s(power, s.splat_f32s(1.0)))
}

/// Abramowitz and Stegun's formula 7.1.26, which is within 1.5e-7.
#[inline(always)]
fn erfc_of_positive<S: Vector>(s: S, x: S::f32s) -> S::f32s {
    let t = s.div_f32s(s.splat_f32s(1.0), polynomial(s, x, [1.0, 0.327_591_1]));
    let series = polynomial(s, t, [0.254_829_6, -0.284_496_74, 1.421_413_8, -1.453_152_1, 1.061_405_4]);
    s.mul_f32s(s.mul_f32s(series, t), exp_of_negative(s, s.neg_f32s(s.mul_f32s(x, x))))
}

/// The coefficients start with the constant one.
#[inline(always)]
fn polynomial<S: Vector, const N: usize>(s: S, x: S::f32s, coefficients: [f32; N]) -> S::f32s {
    let mut sum = s.splat_f32s(coefficients[N - 1]);
    for &coefficient in coefficients[..N - 1].iter().rev() {
        sum = s.mul_add_e_f32s(sum, x, s.splat_f32s(coefficient));
    }
    sum
}

#[inline(always)]
fn at_least<S: Vector>(s: S, x: S::f32s, bound: f32) -> S::f32s {
    s.at_least(x, s.splat_f32s(bound))
}

#[inline(always)]
fn at_most<S: Vector>(s: S, x: S::f32s, bound: f32) -> S::f32s {
    s.at_most(x, s.splat_f32s(bound))
}

#[inline(always)]
fn is_negative<S: Vector>(s: S, x: S::f32s) -> S::m32s {
    s.less_than_f32s(x, s.splat_f32s(0.0))
}

/// pulp's own is not always inlined, and would then lose its instruction set.
#[inline(always)]
fn abs<S: Vector>(s: S, x: S::f32s) -> S::f32s {
    s.and_f32s(x, s.splat_f32s(f32::from_bits(u32::MAX >> 1)))
}

#[inline(always)]
fn minus_abs<S: Vector>(s: S, x: S::f32s) -> S::f32s {
    s.or_f32s(x, s.splat_f32s(-0.0))
}

#[inline(always)]
fn with_sign_of<S: Vector>(s: S, magnitude: S::f32s, sign: S::f32s) -> S::f32s {
    s.or_f32s(abs(s, magnitude), s.and_f32s(sign, s.splat_f32s(-0.0)))
}
