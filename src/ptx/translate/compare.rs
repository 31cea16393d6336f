//! Comparisons and selections.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::I16;

use super::{Translator, machine_type, unsupported_form};
use crate::error::Result;
use crate::ptx::builder::Value;
use crate::ptx::isa::{Modifier as M, Opcode, Type};
use crate::ptx::program::Instruction;

const INTEGER_CONDITIONS: [(M, IntCC); 10] = [
    (M::Eq, IntCC::Equal),
    (M::Ne, IntCC::NotEqual),
    (M::Lt, IntCC::SignedLessThan),
    (M::Le, IntCC::SignedLessThanOrEqual),
    (M::Gt, IntCC::SignedGreaterThan),
    (M::Ge, IntCC::SignedGreaterThanOrEqual),
    (M::Lo, IntCC::UnsignedLessThan),
    (M::Ls, IntCC::UnsignedLessThanOrEqual),
    (M::Hi, IntCC::UnsignedGreaterThan),
    (M::Hs, IntCC::UnsignedGreaterThanOrEqual),
];

/// Each as the conditions of which one must hold, and whether the answer is then negated. Cranelift has only these
/// conditions on every processor.
const FLOAT_CONDITIONS: [(M, (&[FloatCC], bool)); 14] = [
    (M::Eq, (&[FloatCC::Equal], false)),
    (M::Ne, (&[FloatCC::LessThan, FloatCC::GreaterThan], false)),
    (M::Lt, (&[FloatCC::LessThan], false)),
    (M::Le, (&[FloatCC::LessThanOrEqual], false)),
    (M::Gt, (&[FloatCC::GreaterThan], false)),
    (M::Ge, (&[FloatCC::GreaterThanOrEqual], false)),
    (M::Equ, (&[FloatCC::LessThan, FloatCC::GreaterThan], true)),
    (M::Neu, (&[FloatCC::NotEqual], false)),
    (M::Ltu, (&[FloatCC::GreaterThanOrEqual], true)),
    (M::Leu, (&[FloatCC::GreaterThan], true)),
    (M::Gtu, (&[FloatCC::LessThanOrEqual], true)),
    (M::Geu, (&[FloatCC::LessThan], true)),
    (M::Num, (&[FloatCC::Ordered], false)),
    (M::Nan, (&[FloatCC::Unordered], false)),
];

impl Translator<'_> {
    fn compare(&mut self, instruction: &Instruction, ty: Type, operands: [Value; 2]) -> Result<Value> {
        if !ty.is_float() {
            let condition = instruction.choose(&INTEGER_CONDITIONS).ok_or_else(unsupported_form)?;
            let condition = if ty.is_signed() { condition } else { condition.unsigned() };
            return Ok(self.b.compare(condition, operands[0], operands[1]));
        }
        let (conditions, negated) = instruction.choose(&FLOAT_CONDITIONS).ok_or_else(unsupported_form)?;
        let [a, b] = operands.map(|operand| self.float_operand(ty, operand, instruction.has(M::Ftz)));
        let holds = conditions.iter().fold(Value::truth(false), |holds, &condition| {
            let this_one = self.b.compare_floats(condition, a, b);
            self.b.or(holds, this_one)
        });
        Ok(if negated { self.b.not(holds) } else { holds })
    }

    /// Whether the comparison holds and whether it does not, or for packed operands whether it holds of each half.
    fn outcomes(&mut self, instruction: &Instruction) -> Result<[Value; 2]> {
        let ty = instruction.source_ty;
        let operands = self.sources(instruction, ty)?;
        let outcomes = match ty.half() {
            Some(half) => {
                let [low, high] = [0, 1].map(|index| operands.map(|operand| self.part(operand, I16, index)));
                [self.compare(instruction, half, low)?, self.compare(instruction, half, high)?]
            }
            None => {
                let holds = self.compare(instruction, ty, operands)?;
                [holds, self.b.not(holds)]
            }
        };
        let Some(logic) = instruction.choose(&[(M::And, M::And), (M::Or, M::Or), (M::Xor, M::Xor)]) else {
            return Ok(outcomes);
        };
        let other = self.source_as(instruction, 3, Type::Pred)?;
        Ok(outcomes.map(|outcome| match logic {
            M::And => self.b.and(outcome, other),
            M::Or => self.b.or(outcome, other),
            _ => self.b.xor(outcome, other),
        }))
    }

    pub(super) fn set_predicate(&mut self, instruction: &Instruction) -> Result<()> {
        let outcomes = self.outcomes(instruction)?;
        self.write_pair(&instruction.operands[0], outcomes)
    }

    pub(super) fn set(&mut self, instruction: &Instruction) -> Result<Value> {
        let outcomes = self.outcomes(instruction)?;
        let truth = match instruction.ty {
            Type::F16 | Type::F16x2 => half::f16::ONE.to_bits().into(),
            Type::BF16 | Type::BF16x2 => half::bf16::ONE.to_bits().into(),
            Type::F32 => 1_f32.to_bits().into(),
            _ => u64::MAX,
        };
        let is_packed = instruction.source_ty.half().is_some();
        let truth = Value::constant(if is_packed { I16 } else { machine_type(instruction.ty) }, truth);
        let results = outcomes.map(|outcome| self.b.select(outcome, truth, truth.like(0)));
        Ok(if is_packed { self.pack(&results) } else { results[0] })
    }

    /// `selp` and `slct`.
    pub(super) fn choose(&mut self, instruction: &Instruction) -> Result<Value> {
        let [a, b] = self.sources(instruction, instruction.ty)?;
        let ty = if instruction.opcode == Opcode::SelP { Type::Pred } else { instruction.source_ty };
        let c = self.source_as(instruction, 3, ty)?;
        let condition = match ty {
            Type::Pred => c,
            Type::S32 => self.b.compare(IntCC::SignedGreaterThanOrEqual, c, c.like(0)),
            Type::F32 => {
                let c = self.float_operand(ty, c, instruction.has(M::Ftz));
                self.b.compare_floats(FloatCC::GreaterThanOrEqual, c, c.like(0))
            }
            _ => return Err(unsupported_form()),
        };
        Ok(self.b.select(condition, a, b))
    }

    pub(super) fn test_float(&mut self, instruction: &Instruction) -> Result<Value> {
        let (infinity, least_normal) = match instruction.ty {
            Type::F32 => (f32::INFINITY.to_bits().into(), f32::MIN_POSITIVE.to_bits().into()),
            Type::F64 => (f64::INFINITY.to_bits(), f64::MIN_POSITIVE.to_bits()),
            _ => return Err(unsupported_form()),
        };
        let a = self.source(instruction, 1)?;
        let bits = self.b.as_integer(a);
        let magnitude = self.b.and(bits, bits.like(infinity | (least_normal - 1)));
        // Each class is the magnitudes from one bound up to another. PTX counts zero as normal.
        let classes = [
            (M::Finite, (0, infinity)),
            (M::Infinite, (infinity, infinity + 1)),
            (M::Number, (0, infinity + 1)),
            (M::NotANumber, (infinity + 1, infinity + least_normal)),
            (M::Normal, (least_normal, infinity)),
            (M::Subnormal, (1, least_normal)),
        ];
        let (from, to) = instruction.choose(&classes).ok_or_else(unsupported_form)?;
        let offset = self.b.sub(magnitude, bits.like(from));
        let inside = self.b.compare(IntCC::UnsignedLessThan, offset, bits.like(to - from));
        let zero_counts = if instruction.has(M::Normal) { self.b.not(magnitude) } else { Value::truth(false) };
        Ok(self.b.or(inside, zero_counts))
    }
}
