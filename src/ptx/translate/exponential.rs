//! The two instructions that every `exp` has, and that processors lack. They are spelled out, since a call would cost
//! more than they do.

use cranelift_codegen::ir::Opcode::{Fadd, Fdemote, Fmul, Fneg, Fpromote, Fsub};
use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::types::{F32, F64, I32};

use super::{Effect, Fused, Translator, int};
use crate::ptx::builder::Value;
use crate::ptx::run::math;

impl Translator<'_> {
    /// Within one unit in the last place, where a GPU is within two.
    pub(super) fn exp2(&mut self, a: Value, flushes: bool) -> Value {
        let (b, number) = (&mut self.b, |number: f32| a.like_float(number.into()));
        let [lowest, highest] = math::EXP2_BOUNDS.map(number);
        let is_below = b.compare_floats(FloatCC::LessThan, a, lowest);
        let x = b.select(is_below, lowest, a);
        let is_above = b.compare_floats(FloatCC::LessThan, highest, x);
        let x = b.select(is_above, highest, x);

        let shifted = b.binary(Fadd, x, number(math::ROUNDER));
        let whole = b.binary(Fsub, shifted, number(math::ROUNDER));
        let fraction = b.binary(Fsub, x, whole);
        let mut power = math::EXP2_TERMS
            .map(number)
            .into_iter()
            .reduce(|sum, term| b.fma(sum, fraction, term))
            .expect("it has terms");
        let shifted = b.as_integer(shifted);
        let exponent = b.sub(shifted, int(math::ROUNDER.to_bits().into()));
        // The power of two is applied in halves, since it may lie just outside the range of an f32.
        let half = b.shift_right(exponent, int(1), true);
        for part in [half, b.sub(exponent, half)] {
            let biased = b.add(part, int(127));
            let bits = b.shift_left(biased, int(23));
            let scale = b.cast(bits, F32);
            power = b.binary(Fmul, power, scale);
        }
        let is_flushed =
            if flushes { b.compare_floats(FloatCC::LessThan, a, number(-126.0)) } else { Value::truth(false) };
        b.select(is_flushed, number(0.0), power)
    }

    /// `a × b + c` of f32, rounded down. It gives the bits of [`math::directed_fma`].
    pub(super) fn fma_down(&mut self, a: Value, b: Value, c: Value) -> Value {
        if self.is_for_lanes() {
            return self.effect(Effect::Fused(Fused::FmaDown), &[a, b, c], F32);
        }
        let ([x, y, addend], b) = ([a, b, c].map(|it| self.b.convert(Fpromote, F64, it)), &mut self.b);
        let product = b.binary(Fmul, x, y);
        let negated = b.unary(Fneg, product);
        let negated = b.binary(Fsub, negated, addend);
        let sum = b.unary(Fneg, negated);
        let kept = b.binary(Fsub, sum, product);
        let rest = b.binary(Fsub, sum, kept);
        let errors = [b.binary(Fsub, product, rest), b.binary(Fsub, addend, kept)];
        let (error, neighbour) = (b.binary(Fadd, errors[0], errors[1]), b.convert(Fdemote, F32, sum));
        let rounded = b.convert(Fpromote, F64, neighbour);
        let missed = b.binary(Fsub, sum, rounded);
        let excess = b.binary(Fadd, missed, error);
        let is_above = b.compare_floats(FloatCC::LessThan, excess, excess.like(0));
        // One less in the bits of a positive number, and one more in those of a negative one.
        let (bits, is_above) = (b.as_integer(neighbour), b.resize(is_above, I32, false));
        let sign = b.shift_right(bits, int(31), true);
        let direction = b.or(sign, int(1));
        let step = b.mul(is_above, direction);
        let stepped = b.sub(bits, step);
        b.cast(stepped, F32)
    }
}
