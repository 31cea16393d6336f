//! Integer arithmetic.

use cranelift_codegen::ir::types::{I8, I16, I32, I64};
use cranelift_codegen::ir::{self, condcodes::IntCC};

use super::registers::Slot;
use super::{Translator, int, long, machine_type, unsupported_form};
use crate::error::Result;
use crate::ptx::builder::Value;
use crate::ptx::isa::{Modifier, Opcode, Type};
use crate::ptx::program::{CARRY, Instruction};
use crate::ptx::range::ones;

impl Translator<'_> {
    pub(super) fn integer(&mut self, instruction: &Instruction) -> Result<Value> {
        use Opcode::*;
        let (opcode, ty, is_signed) = (instruction.opcode, instruction.ty, instruction.ty.is_signed());
        let a = self.source(instruction, 1)?;
        match opcode {
            Neg => return Ok(self.b.neg(a)),
            Abs => {
                let negated = self.b.neg(a);
                return Ok(self.b.if_less([a, a.like(0)], true, negated, a));
            }
            _ => {}
        }
        let b = self.source(instruction, 2)?;
        Ok(match opcode {
            Add | AddC | Sub | SubC => self.sum(instruction, a, b)?,
            Mul | Mul24 => self.product(instruction, a, b)?,
            Mad | MadC | Mad24 => {
                let product = self.product(instruction, a, b)?;
                let ty = ty.widened().filter(|_| instruction.has(Modifier::Wide)).unwrap_or(ty);
                let c = self.source_as(instruction, 3, ty)?;
                self.sum(instruction, product, c)?
            }
            Div | Rem => self.b.divide(a, b, is_signed, opcode == Rem),
            Min | Max => {
                let result = if opcode == Min { self.b.min(a, b, is_signed) } else { self.b.max(a, b, is_signed) };
                if instruction.has(Modifier::Relu) { self.b.max(result, result.like(0), true) } else { result }
            }
            Sad => {
                let (high, low) = (self.b.max(a, b, is_signed), self.b.min(a, b, is_signed));
                let (distance, c) = (self.b.sub(high, low), self.source(instruction, 3)?);
                self.b.add(distance, c)
            }
            Dp4a | Dp2a if ty.bits() == 32 => self.dot_product(instruction, a, b)?,
            _ => return Err(unsupported_form()),
        })
    }

    /// Adds or subtracts, with saturation or the carry flag as the instruction asks.
    fn sum(&mut self, instruction: &Instruction, a: Value, b: Value) -> Result<Value> {
        let subtracts = matches!(instruction.opcode, Opcode::Sub | Opcode::SubC);
        let combine = |this: &mut Self, a, b| if subtracts { this.b.sub(a, b) } else { this.b.add(a, b) };
        if instruction.has(Modifier::Sat) {
            if a.ty != I32 {
                return Err(unsupported_form());
            }
            let [a, b] = [a, b].map(|value| self.b.resize(value, I64, true));
            let exact = combine(self, a, b);
            return Ok(self.saturate(exact, true, Type::S32));
        }

        let mut steps = vec![a, combine(self, a, b)];
        if matches!(instruction.opcode, Opcode::AddC | Opcode::SubC | Opcode::MadC) {
            let carry = self.get(CARRY);
            let carry = self.b.resize(carry, a.ty, false);
            steps.push(combine(self, steps[1], carry));
        }
        if instruction.has(Modifier::Carry) {
            let wrapped = if subtracts { IntCC::UnsignedGreaterThan } else { IntCC::UnsignedLessThan };
            let carry = steps.windows(2).fold(Value::truth(false), |carry, step| {
                let overflows = self.b.compare(wrapped, step[1], step[0]);
                self.b.or(carry, overflows)
            });
            self.set_slot(CARRY, Slot::Held(carry));
        }
        Ok(self.narrow_global_index(steps[steps.len() - 1]))
    }

    fn product(&mut self, instruction: &Instruction, a: Value, b: Value) -> Result<Value> {
        let (ty, is_signed, high) = (instruction.ty, instruction.ty.is_signed(), instruction.has(Modifier::Hi));
        let is_24 = matches!(instruction.opcode, Opcode::Mul24 | Opcode::Mad24);
        if instruction.has(Modifier::Wide) {
            let wide = machine_type(ty.widened().ok_or_else(unsupported_form)?);
            let [a, b] = [a, b].map(|value| self.b.resize(value, wide, is_signed));
            return Ok(self.b.mul(a, b));
        }
        Ok(match (is_24, high, a.ty) {
            (false, false, _) => self.b.mul(a, b),
            (false, true, I64) => self.b.binary(if is_signed { ir::Opcode::Smulhi } else { ir::Opcode::Umulhi }, a, b),
            _ => {
                let [x, y] = [a, b].map(|value| {
                    let value = if is_24 { self.extend_low_bits(value, int(24), is_signed) } else { value };
                    self.b.resize(value, I64, is_signed)
                });
                let dropped = if !high {
                    0
                } else if is_24 {
                    16
                } else {
                    a.bits()
                };
                let exact = self.b.mul(x, y);
                let kept = self.b.shift_right(exact, int(dropped.into()), false);
                self.b.resize(kept, a.ty, false)
            }
        })
    }

    fn dot_product(&mut self, instruction: &Instruction, a: Value, b: Value) -> Result<Value> {
        let (a_part, count) = if instruction.opcode == Opcode::Dp4a { (I8, 4) } else { (I16, 2) };
        let first_of_b = if instruction.has(Modifier::Hi) { 2 } else { 0 };
        let mut total = self.source(instruction, 3)?;
        for index in 0..count {
            let (x, y) = (self.part(a, a_part, index), self.part(b, I8, first_of_b + index));
            let x = self.b.resize(x, I32, instruction.ty.is_signed());
            let y = self.b.resize(y, I32, instruction.source_ty.is_signed());
            let product = self.b.mul(x, y);
            total = self.b.add(total, product);
        }
        Ok(total)
    }

    /// The value of the integer type `to` that is nearest to `value`.
    pub(super) fn saturate(&mut self, value: Value, is_signed: bool, to: Type) -> Value {
        let greatest = ones(to.bits() - u32::from(to.is_signed()));
        let mut wide = self.b.resize(value, I64, is_signed);
        if is_signed {
            wide = self.b.max(wide, long(if to.is_signed() { !greatest } else { 0 }), true);
        }
        wide = self.b.min(wide, long(greatest), is_signed && to.is_signed());
        self.b.resize(wide, machine_type(to), false)
    }
}
