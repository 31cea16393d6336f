//! Floating-point arithmetic. Rounding to nearest is the processor's; the other modes are calls into [`math`].

use cranelift_codegen::ir::types::{F32, I16};
use cranelift_codegen::ir::{self, condcodes::FloatCC};

use super::{Effect, Fused, Translator, int, machine_type, unsupported_form};
use crate::error::Result;
use crate::ptx::builder::Value;
use crate::ptx::isa::{Modifier, Modifiers, Opcode, Type};
use crate::ptx::program::Instruction;
use crate::ptx::run::math::{self, Rounding};

pub(super) fn rounding(instruction: &Instruction) -> Rounding {
    let modes = [(Modifier::Rz, Rounding::TowardZero), (Modifier::Rm, Rounding::Down), (Modifier::Rp, Rounding::Up)];
    instruction.choose(&modes).unwrap_or(Rounding::Nearest)
}

fn sign_bit(value: Value) -> Value {
    Value::constant(value.ty.as_int(), 1 << (value.bits() - 1))
}

impl Translator<'_> {
    pub(super) fn float(&mut self, instruction: &Instruction) -> Result<Value> {
        let operands: Result<Vec<Value>> =
            (1..instruction.operands.len()).map(|index| self.source(instruction, index)).collect();
        self.each_half(instruction, &operands?)
    }

    /// The sum that an atomic makes.
    pub(super) fn add_floats(&mut self, ty: Type, a: Value, b: Value, flushes: bool) -> Result<Value> {
        let mut modifiers = Modifiers::default();
        if flushes {
            modifiers.insert(Modifier::Ftz);
        }
        let add =
            Instruction { opcode: Opcode::Add, modifiers, ty, source_ty: ty, operands: Vec::new(), line: self.line };
        self.each_half(&add, &[a, b])
    }

    fn each_half(&mut self, instruction: &Instruction, operands: &[Value]) -> Result<Value> {
        let Some(half) = instruction.ty.half() else { return self.scalar(instruction, instruction.ty, operands) };
        let [low, high] = [0, 1].map(|index| {
            let halves: Vec<Value> = operands.iter().map(|&operand| self.part(operand, I16, index)).collect();
            self.scalar(instruction, half, &halves)
        });
        Ok(self.pack(&[low?, high?]))
    }

    fn scalar(&mut self, instruction: &Instruction, ty: Type, operands: &[Value]) -> Result<Value> {
        let (flushes, rounding) = (instruction.has(Modifier::Ftz), rounding(instruction));
        if let (Opcode::Ex2, Type::F32, &[a]) = (instruction.opcode, ty, operands) {
            return Ok(self.exp2(a, flushes));
        }
        let operands: Vec<Value> =
            operands.iter().map(|&operand| if flushes { self.flush(ty, operand) } else { operand }).collect();
        let is_half = ty.bits() == 16;
        let result = match (instruction.opcode, &operands[..]) {
            (Opcode::Fma | Opcode::Mad, &[a, b, c]) if ty == Type::F32 && rounding == Rounding::Down => {
                self.fma_down(a, b, c)
            }
            (Opcode::Fma | Opcode::Mad, &[a, b, c]) if is_half || rounding != Rounding::Nearest => {
                self.call(math::fused(ty), &[a, b, c, int(rounding as u64)], a.ty)
            }
            _ if rounding != Rounding::Nearest && is_half => return Err(unsupported_form()),
            _ if rounding != Rounding::Nearest => self.directed(instruction.opcode, ty, &operands, rounding)?,
            // Single precision has over twice the digits of either half, so rounding twice does no harm.
            _ => {
                let operands: Vec<Value> = operands.iter().map(|&operand| self.widen(ty, operand)).collect();
                let result = self.nearest(instruction, &operands)?;
                self.narrow(ty, result)
            }
        };
        Ok(self.finish_float(instruction, ty, result, flushes))
    }

    fn nearest(&mut self, instruction: &Instruction, operands: &[Value]) -> Result<Value> {
        use Opcode::*;
        Ok(match (instruction.opcode, operands) {
            (Add, &[a, b]) => self.b.binary(ir::Opcode::Fadd, a, b),
            (Sub, &[a, b]) => self.b.binary(ir::Opcode::Fsub, a, b),
            (Mul, &[a, b]) => self.b.binary(ir::Opcode::Fmul, a, b),
            (Div, &[a, b]) => self.b.binary(ir::Opcode::Fdiv, a, b),
            (Fma | Mad, &[a, b, c]) => self.b.fma(a, b, c),
            (Neg, &[a]) => self.b.unary(ir::Opcode::Fneg, a),
            (Abs, &[a]) => self.b.unary(ir::Opcode::Fabs, a),
            (Sqrt, &[a]) => self.b.unary(ir::Opcode::Sqrt, a),
            (Rcp, &[a]) => self.b.binary(ir::Opcode::Fdiv, a.like_float(1.0), a),
            (Rsqrt, &[a]) => {
                let root = self.b.unary(ir::Opcode::Sqrt, a);
                self.b.binary(ir::Opcode::Fdiv, a.like_float(1.0), root)
            }
            (CopySign, &[sign, magnitude]) => self.b.binary(ir::Opcode::Fcopysign, magnitude, sign),
            (Min | Max, &[a, b]) => self.extreme(instruction.opcode == Max, a, b, instruction.has(Modifier::KeepNan)),
            (Ex2, &[a]) if a.ty == F32 => self.exp2(a, false),
            (opcode, &[a]) if a.ty == F32 => {
                self.call(math::elementary(opcode).ok_or_else(unsupported_form)?, &[a], F32)
            }
            _ => return Err(unsupported_form()),
        })
    }

    fn directed(&mut self, opcode: Opcode, ty: Type, operands: &[Value], rounding: Rounding) -> Result<Value> {
        let one = operands[0].like_float(1.0);
        // The zero that changes no product, not even the sign of another zero.
        let zero = one.like_float(if rounding == Rounding::Down { 0.0 } else { -0.0 });
        let (function, [a, b, c]) = match (opcode, operands) {
            (Opcode::Add, &[a, b]) => (math::fused(ty), [b, one, a]),
            (Opcode::Sub, &[a, b]) => (math::fused(ty), [b, one.like_float(-1.0), a]),
            (Opcode::Mul, &[a, b]) => (math::fused(ty), [a, b, zero]),
            (Opcode::Div, &[a, b]) => (math::quotient(ty), [a, b, zero]),
            (Opcode::Rcp, &[a]) => (math::quotient(ty), [one, a, zero]),
            (Opcode::Sqrt, &[a]) => (math::root(ty), [a, zero, zero]),
            _ => return Err(unsupported_form()),
        };
        Ok(self.call(function, &[a, b, c, int(rounding as u64)], one.ty))
    }

    /// The lesser or greater of two numbers, with -0 below +0. A NaN is dropped unless `keeps_nan`.
    fn extreme(&mut self, greatest: bool, a: Value, b: Value, keeps_nan: bool) -> Value {
        let (other, bound) = if a.known().is_some() { (b, a) } else { (a, b) };
        let number = bound
            .known()
            .map(|bits| if a.ty == F32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) });
        // Against a constant this is one instruction, unless the other zero would have to win.
        if !keeps_nan
            && number.is_some_and(|number| !number.is_nan() && (number != 0.0 || number.is_sign_positive() == greatest))
        {
            let (lower, upper) = if greatest { (bound, other) } else { (other, bound) };
            let wins = self.b.compare_floats(FloatCC::LessThan, lower, upper);
            return self.b.select(wins, other, bound);
        }
        if self.is_for_lanes() && !keeps_nan && a.ty == F32 {
            return self.effect(Effect::Fused(if greatest { Fused::Max } else { Fused::Min }), &[a, b], F32);
        }
        // There, Cranelift's own minimum takes several jumps. Before any loop, a new block would upset a prologue.
        if cfg!(target_arch = "x86_64") && !self.is_for_lanes() && !keeps_nan && self.has_met_loop {
            return self.extreme_by_both_orders(greatest, a, b);
        }
        let [a, b] = [(a, b), (b, a)].map(|(this, that)| {
            let is_nan =
                if keeps_nan { Value::truth(false) } else { self.b.compare_floats(FloatCC::Unordered, this, this) };
            self.b.select(is_nan, that, this)
        });
        self.b.binary(if greatest { ir::Opcode::Fmax } else { ir::Opcode::Fmin }, a, b)
    }

    /// A comparison's two orders differ only for the two zeros, or for a NaN.
    fn extreme_by_both_orders(&mut self, greatest: bool, a: Value, b: Value) -> Value {
        let (numbers, with_nan, joined) = (self.b.new_block(), self.b.new_cold_block(), self.b.new_block());
        let are_numbers = self.b.compare_floats(FloatCC::Ordered, a, b);
        self.b.branch(are_numbers, numbers, with_nan);

        self.b.block = numbers;
        let [one, other] = [(a, b), (b, a)].map(|(lower, upper)| {
            let is_less = self.b.compare_floats(FloatCC::LessThan, lower, upper);
            if greatest { self.b.select(is_less, upper, lower) } else { self.b.select(is_less, lower, upper) }
        });
        let extreme = self.b.binary(if greatest { ir::Opcode::Band } else { ir::Opcode::Bor }, one, other);
        self.b.jump(joined, &[extreme]);

        self.b.block = with_nan;
        let is_number = self.b.compare_floats(FloatCC::Ordered, a, a);
        let number = self.b.select(is_number, a, b);
        self.b.jump(joined, &[number]);
        self.b.block = joined;
        self.b.parameter(joined, a.ty)
    }

    /// Flushes and clamps a result, as the instruction asks.
    pub(super) fn finish_float(&mut self, instruction: &Instruction, ty: Type, result: Value, flushes: bool) -> Value {
        let result = if flushes { self.flush(ty, result) } else { result };
        let saturates = instruction.has(Modifier::Sat);
        if !saturates && !instruction.has(Modifier::Relu) {
            return result;
        }
        let wide = self.widen(ty, result);
        let mut clamped = self.extreme(true, wide, wide.like_float(0.0), !saturates);
        if saturates {
            clamped = self.extreme(false, clamped, wide.like_float(1.0), false);
        }
        self.narrow(ty, clamped)
    }

    /// Replaces a subnormal number by the zero of its sign.
    pub(super) fn flush(&mut self, ty: Type, value: Value) -> Value {
        let exponent_bits = match ty {
            Type::F16 => half::f16::INFINITY.to_bits().into(),
            Type::BF16 => half::bf16::INFINITY.to_bits().into(),
            Type::F32 => f32::INFINITY.to_bits().into(),
            _ => f64::INFINITY.to_bits(),
        };
        let bits = self.b.as_integer(value);
        let (exponent, sign) = (self.b.and(bits, bits.like(exponent_bits)), self.b.and(bits, sign_bit(value)));
        let is_normal = self.is_set(exponent);
        let flushed = self.b.select(is_normal, bits, sign);
        self.b.cast(flushed, machine_type(ty))
    }

    /// A value of any scalar float type as an `F32` or `F64`.
    pub(super) fn float_operand(&mut self, ty: Type, value: Value, flushes: bool) -> Value {
        let value = if flushes { self.flush(ty, value) } else { value };
        self.widen(ty, value)
    }

    fn widen(&mut self, ty: Type, value: Value) -> Value {
        match ty {
            Type::F16 => self.call(math::f16_to_f32, &[value], F32),
            Type::BF16 => {
                let bits = self.pack(&[value.like(0), value]);
                self.b.cast(bits, F32)
            }
            _ => value,
        }
    }

    /// Rounds an `F32` to the nearest value of type `ty`, if that is a half-precision type.
    pub(super) fn narrow(&mut self, ty: Type, value: Value) -> Value {
        match ty {
            Type::F16 => self.call(math::f32_to_f16, &[value], I16),
            Type::BF16 => self.call(math::f32_to_bf16, &[value], I16),
            _ => value,
        }
    }
}
