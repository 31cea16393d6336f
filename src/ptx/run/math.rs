//! The arithmetic that compiled kernels call for. Each function takes and returns bits, as 64-bit words.

use half::{bf16, f16};
use rustc_apfloat::ieee::{BFloat, Double, Half, Single};
use rustc_apfloat::{Float, FloatConvert, Round};

use crate::ptx::isa::{Opcode, Type};

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u64)]
pub(in crate::ptx) enum Rounding {
    Nearest,
    TowardZero,
    Down,
    Up,
}

impl Rounding {
    fn of(word: u64) -> Self {
        [Self::Nearest, Self::TowardZero, Self::Down, Self::Up][word as usize % 4]
    }

    fn soft(self) -> Round {
        match self {
            Self::Nearest => Round::NearestTiesToEven,
            Self::TowardZero => Round::TowardZero,
            Self::Down => Round::TowardNegative,
            Self::Up => Round::TowardPositive,
        }
    }

    /// The step in a float's bits, from a neighbour of the exact value to the one that this mode picks.
    /// `excess` has the sign of the exact value less the neighbour.
    #[inline(always)]
    fn step(self, is_negative: bool, excess: f64) -> i64 {
        let outward = if is_negative { -excess } else { excess };
        let rounds_outward = self == if is_negative { Self::Down } else { Self::Up };
        if rounds_outward { (outward > 0.0).into() } else { -i64::from(outward < 0.0) }
    }
}

/// It takes as many words as it needs.
pub(in crate::ptx) type Function = extern "C" fn(u64, u64, u64, u64) -> u64;

macro_rules! function {
    (|$a:pat_param, $b:pat_param, $c:pat_param, $d:pat_param| $body:expr) => {{
        extern "C" fn call($a: u64, $b: u64, $c: u64, $d: u64) -> u64 {
            $body
        }
        call as Function
    }};
}

/// The instance of a generic function for a scalar float type.
macro_rules! instance {
    ($function:ident, $ty:expr) => {
        match $ty {
            Type::F16 => $function::<Half> as Function,
            Type::BF16 => $function::<BFloat>,
            Type::F32 => $function::<Single>,
            _ => $function::<Double>,
        }
    };
}

/// `fn(a, b, c, rounding)` gives `a * b + c`. For `f32` the rounding is not to nearest.
pub(in crate::ptx) fn fused(ty: Type) -> Function {
    if ty == Type::F32 { directed_fma_f32 } else { instance!(soft_fma, ty) }
}

/// `fn(a, b, _, rounding)` gives `a / b`.
pub(in crate::ptx) fn quotient(ty: Type) -> Function {
    instance!(soft_divide, ty)
}

/// `fn(a, _, _, rounding)` gives the square root of an `f32` or `f64`. The rounding is not to nearest.
pub(in crate::ptx) fn root(ty: Type) -> Function {
    if ty == Type::F32 { directed_sqrt_f32 } else { directed_sqrt_f64 }
}

/// `fn(a, rounding)`
pub(in crate::ptx) fn from_f64(ty: Type) -> Function {
    instance!(soft_from_f64, ty)
}

/// `fn(a, is_signed, rounding)`
pub(in crate::ptx) fn from_integer(ty: Type) -> Function {
    instance!(soft_from_integer, ty)
}

/// `fn(a)` on an `f32`, for the opcodes that a GPU only approximates.
pub(in crate::ptx) fn elementary(opcode: Opcode) -> Option<Function> {
    Some(match opcode {
        Opcode::Sin => function!(|a, _, _, _| libm::sinf(single(a)).to_bits().into()),
        Opcode::Cos => function!(|a, _, _, _| libm::cosf(single(a)).to_bits().into()),
        Opcode::Lg2 => function!(|a, _, _, _| libm::log2f(single(a)).to_bits().into()),
        Opcode::Tanh => function!(|a, _, _, _| libm::tanhf(single(a)).to_bits().into()),
        _ => return None,
    })
}

/// Adding this to an f32 rounds it to an integer, and leaves that in the low bits.
pub(in crate::ptx) const ROUNDER: f32 = 12_582_912.0;
/// Beyond these, a power of two is zero or infinite.
pub(in crate::ptx) const EXP2_BOUNDS: [f32; 2] = [-151.0, 129.0];
/// The Taylor series of 2ˣ, from its highest power down.
pub(in crate::ptx) const EXP2_TERMS: [f32; 8] = {
    let (mut terms, mut term, mut power) = ([1.0; 8], 1.0, 1);
    while power < 8 {
        term *= std::f64::consts::LN_2 / power as f64;
        terms[7 - power] = term as f32;
        power += 1;
    }
    terms
};

fn single(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

pub(in crate::ptx) extern "C" fn f16_to_f32(a: u64, _: u64, _: u64, _: u64) -> u64 {
    f16::from_bits(a as u16).to_f32_const().to_bits().into()
}

pub(in crate::ptx) extern "C" fn f32_to_f16(a: u64, _: u64, _: u64, _: u64) -> u64 {
    f16::from_f32_const(single(a)).to_bits().into()
}

pub(in crate::ptx) extern "C" fn f32_to_bf16(a: u64, _: u64, _: u64, _: u64) -> u64 {
    bf16::from_f32_const(single(a)).to_bits().into()
}

extern "C" fn soft_fma<F: Float>(a: u64, b: u64, c: u64, rounding: u64) -> u64 {
    let [a, b, c] = [a, b, c].map(|bits| F::from_bits(bits.into()));
    a.mul_add_r(b, c, Rounding::of(rounding).soft()).value.to_bits() as u64
}

extern "C" fn soft_divide<F: Float>(a: u64, b: u64, _: u64, rounding: u64) -> u64 {
    F::from_bits(a.into()).div_r(F::from_bits(b.into()), Rounding::of(rounding).soft()).value.to_bits() as u64
}

extern "C" fn soft_from_f64<F: Float>(a: u64, rounding: u64, _: u64, _: u64) -> u64
where
    Double: FloatConvert<F>,
{
    Double::from_bits(a.into()).convert_r(Rounding::of(rounding).soft(), &mut false).value.to_bits() as u64
}

extern "C" fn soft_from_integer<F: Float>(a: u64, is_signed: u64, rounding: u64, _: u64) -> u64 {
    let exact = if is_signed != 0 { i128::from(a as i64) } else { a.into() };
    F::from_i128_r(exact, Rounding::of(rounding).soft()).value.to_bits() as u64
}

extern "C" fn directed_fma_f32(a: u64, b: u64, c: u64, rounding: u64) -> u64 {
    directed_fma(single(a), single(b), single(c), Rounding::of(rounding)).to_bits().into()
}

/// Every `expf` has one of these, so it avoids software floats: in `f64` the product is exact, and the sum's error
/// can be found.
#[inline(always)]
pub(in crate::ptx) fn directed_fma(a: f32, b: f32, c: f32, rounding: Rounding) -> f32 {
    let (product, addend) = (f64::from(a) * f64::from(b), f64::from(c));
    // The same sum, but with -0 where terms cancel, as rounding down requires.
    let sum = if rounding == Rounding::Down { -(-product - addend) } else { product + addend };
    let kept = sum - product;
    let error = (product - (sum - kept)) + (addend - kept);
    let neighbour = sum as f32;
    let step = rounding.step(neighbour.is_sign_negative(), (sum - f64::from(neighbour)) + error);
    f32::from_bits(neighbour.to_bits().wrapping_add_signed(step as i32))
}

extern "C" fn directed_sqrt_f32(a: u64, _: u64, _: u64, rounding: u64) -> u64 {
    let neighbour = single(a).sqrt();
    let excess = f64::from(single(a)) - f64::from(neighbour) * f64::from(neighbour);
    u64::from(neighbour.to_bits()).wrapping_add_signed(Rounding::of(rounding).step(false, excess))
}

extern "C" fn directed_sqrt_f64(a: u64, _: u64, _: u64, rounding: u64) -> u64 {
    let (a, neighbour) = (f64::from_bits(a), f64::from_bits(a).sqrt());
    // Scaling by a power of two is exact, and keeps the excess from underflowing.
    let scale = if a < 1.0 { libm::scalbn(1.0, 256) } else { 1.0 };
    let excess = libm::fma(-neighbour * scale, neighbour * scale, a * scale * scale);
    neighbour.to_bits().wrapping_add_signed(Rounding::of(rounding).step(false, excess))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_fma_rounds_as_software_floats_do() {
        let mut random = fastrand::Rng::with_seed(2);
        let edges = [0.0, 1.0, 1e-45, f32::MIN_POSITIVE, f32::MAX, f32::INFINITY, 1.0 + f32::EPSILON, 3.0];
        for _ in 0..20_000 {
            let [a, b, c] = [(); 3].map(|()| {
                let bits = match random.u8(..3) {
                    0 => edges[random.usize(..edges.len())].to_bits(),
                    1 => (random.f32() * 4.0).to_bits(),
                    _ => random.u32(..f32::INFINITY.to_bits()),
                };
                u64::from(bits | random.u32(..2) << 31)
            });
            for rounding in [Rounding::TowardZero, Rounding::Down, Rounding::Up] {
                let (quick, soft) =
                    (directed_fma_f32(a, b, c, rounding as u64), soft_fma::<Single>(a, b, c, rounding as u64));
                assert!(
                    quick == soft || (single(quick).is_nan() && single(soft).is_nan()),
                    "{a:x} {b:x} {c:x} {rounding:?}"
                );
            }
        }
    }
}
