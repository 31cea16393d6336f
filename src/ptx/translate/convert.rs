//! `cvt`.

use cranelift_codegen::ir::types::{F32, F64, I32, I64};
use cranelift_codegen::ir::{Opcode, condcodes::FloatCC};

use super::float::rounding;
use super::{Translator, int, machine_type, unsupported_form};
use crate::error::Result;
use crate::ptx::builder::Value;
use crate::ptx::isa::{Modifier, Type};
use crate::ptx::program::Instruction;
use crate::ptx::run::math::{self, Rounding};

const TO_INTEGRAL: [(Modifier, Opcode); 4] = [
    (Modifier::Rni, Opcode::Nearest),
    (Modifier::Rzi, Opcode::Trunc),
    (Modifier::Rmi, Opcode::Floor),
    (Modifier::Rpi, Opcode::Ceil),
];

impl Translator<'_> {
    pub(super) fn convert(&mut self, instruction: &Instruction) -> Result<Value> {
        let (to, from) = (instruction.ty, instruction.source_ty);
        let a = self.source_as(instruction, 1, from)?;
        Ok(match (to.half(), instruction.operands.len()) {
            _ if from.half().is_some() => return Err(unsupported_form()),
            (Some(half), 3) if from == Type::F32 => {
                let b = self.source_as(instruction, 2, from)?;
                let halves = [b, a].map(|value| self.float_from_float(instruction, half, value));
                self.pack(&halves)
            }
            (None, 2) => match (to.is_float(), from.is_float()) {
                (true, true) => self.float_from_float(instruction, to, a),
                (true, false) => self.float_from_integer(instruction, a),
                (false, true) => self.integer_from_float(instruction, a),
                (false, false) if instruction.has(Modifier::Sat) => self.saturate(a, from.is_signed(), to),
                (false, false) => self.b.resize(a, machine_type(to), from.is_signed()),
            },
            _ => return Err(unsupported_form()),
        })
    }

    /// The source as an `F32` or `F64`. In a conversion, `.ftz` concerns only single precision.
    fn converted_float(&mut self, instruction: &Instruction, a: Value) -> Value {
        let from = instruction.source_ty;
        self.float_operand(from, a, from == Type::F32 && instruction.has(Modifier::Ftz))
    }

    fn finish_conversion(&mut self, instruction: &Instruction, to: Type, result: Value) -> Value {
        self.finish_float(instruction, to, result, to == Type::F32 && instruction.has(Modifier::Ftz))
    }

    fn float_from_float(&mut self, instruction: &Instruction, to: Type, a: Value) -> Value {
        let mut a = self.converted_float(instruction, a);
        if let Some(opcode) = instruction.choose(&TO_INTEGRAL) {
            a = self.b.unary(opcode, a);
        }
        let result = match (a.ty, to, rounding(instruction)) {
            (F32, Type::F32, _) | (F64, Type::F64, _) => a,
            (F32, Type::F64, _) => self.b.convert(Opcode::Fpromote, F64, a),
            (F32, _, Rounding::Nearest) => self.narrow(to, a),
            (F64, Type::F32, Rounding::Nearest) => self.b.convert(Opcode::Fdemote, F32, a),
            (.., rounding) => {
                let a = if a.ty == F32 { self.b.convert(Opcode::Fpromote, F64, a) } else { a };
                self.call(math::from_f64(to), &[a, int(rounding as u64)], machine_type(to))
            }
        };
        self.finish_conversion(instruction, to, result)
    }

    fn float_from_integer(&mut self, instruction: &Instruction, a: Value) -> Value {
        let (to, is_signed, rounding) = (instruction.ty, instruction.source_ty.is_signed(), rounding(instruction));
        let wide = self.b.resize(a, I64, is_signed);
        let result = if to.bits() == 16 || rounding != Rounding::Nearest {
            self.call(math::from_integer(to), &[wide, Value::truth(is_signed), int(rounding as u64)], machine_type(to))
        } else if is_signed || wide.range.is_natural(64) {
            self.b.convert(Opcode::FcvtFromSint, machine_type(to), wide)
        } else {
            self.b.convert(Opcode::FcvtFromUint, machine_type(to), wide)
        };
        self.finish_conversion(instruction, to, result)
    }

    fn integer_from_float(&mut self, instruction: &Instruction, a: Value) -> Value {
        let to = instruction.ty;
        let mut a = self.converted_float(instruction, a);
        if let Some(opcode) = instruction.choose(&TO_INTEGRAL).filter(|&opcode| opcode != Opcode::Trunc) {
            a = self.b.unary(opcode, a);
        }
        let opcode = if to.is_signed() { Opcode::FcvtToSintSat } else { Opcode::FcvtToUintSat };
        let mut result = self.b.convert(opcode, if to.bits() == 64 { I64 } else { I32 }, a);
        if to.bits() < 32 {
            result = self.saturate(result, to.is_signed(), to);
        }
        // NaN gives zero, but a GPU gives the top bit alone where either side is 64 bits wide.
        if a.ty == F64 || to.bits() == 64 {
            let is_nan = self.b.compare_floats(FloatCC::Unordered, a, a);
            result = self.b.select(is_nan, result.like(1 << (to.bits() - 1)), result);
        }
        result
    }
}
