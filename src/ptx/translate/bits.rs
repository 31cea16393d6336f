//! Logic, shifts and bit fields.

use cranelift_codegen::ir::types::{I8, I32};
use cranelift_codegen::ir::{self, condcodes::IntCC};

use super::{Translator, int, unsupported_form};
use crate::error::Result;
use crate::ptx::builder::Value;
use crate::ptx::isa::{Modifier, Opcode, Type};
use crate::ptx::program::Instruction;

/// The modes of `prmt`. Each holds four selectors of the general mode, one for each value of the operand's low bits.
const PERMUTATIONS: [(Modifier, u64); 6] = [
    (Modifier::F4e, 0x6543_5432_4321_3210),
    (Modifier::B4e, 0x0123_7012_6701_5670),
    (Modifier::Rc8, 0x3333_2222_1111_0000),
    (Modifier::Ecl, 0x3333_3222_3211_3210),
    (Modifier::Ecr, 0x3210_2210_1110_0000),
    (Modifier::Rc16, 0x3232_1010_3232_1010),
];

impl Translator<'_> {
    pub(super) fn bitwise(&mut self, instruction: &Instruction) -> Result<Value> {
        use Opcode::*;
        let (opcode, ty, is_signed) = (instruction.opcode, instruction.ty, instruction.ty.is_signed());
        let a = self.source(instruction, 1)?;
        Ok(match (opcode, ty.bits()) {
            (And | Or | Xor, _) => {
                let b = self.source(instruction, 2)?;
                match opcode {
                    And => self.b.and(a, b),
                    Or => self.b.or(a, b),
                    _ => self.b.xor(a, b),
                }
            }
            (Not, _) if ty != Type::Pred => self.b.complement(a),
            (Not | CNot, _) => {
                let is_zero = self.b.not(a);
                self.b.resize(is_zero, a.ty, false)
            }
            (Shl | Shr, _) => {
                let amount = self.source_as(instruction, 2, Type::U32)?;
                if opcode == Shl { self.b.shift_left(a, amount) } else { self.b.shift_right(a, amount, is_signed) }
            }
            (Popc, 32..) => self.count(ir::Opcode::Popcnt, a),
            (Clz, 32..) => self.count(ir::Opcode::Clz, a),
            (Brev, 32..) => self.b.unary(ir::Opcode::Bitrev, a),
            (Bfind, 32..) => self.find_highest_bit(instruction, a),
            (Bfe, 32..) => {
                let [position, length] = self.field(instruction, 2)?;
                let shifted = self.b.shift_right(a, position, is_signed);
                self.extend_low_bits(shifted, length, is_signed)
            }
            (Bfi, 32..) => {
                let (b, [position, length]) = (self.source(instruction, 2)?, self.field(instruction, 3)?);
                let (mask, inserted) = (self.mask(a, position, length), self.b.shift_left(a, position));
                self.blend(mask, inserted, b)
            }
            (Bmsk, 32) => {
                let [position, length] =
                    self.sources(instruction, ty)?.map(|value| self.wrap_amount(instruction, value));
                self.mask(a, position, length)
            }
            (Szext, 32) => {
                let length = self.source(instruction, 2)?;
                let length = self.wrap_amount(instruction, length);
                self.extend_low_bits(a, length, is_signed)
            }
            (Shf, 32) => self.funnel_shift(instruction)?,
            (Prmt, 32) => self.permute(instruction)?,
            (Lop3, 32) => {
                let [a, b, c, table] = self.sources(instruction, ty)?;
                self.look_up(table.known().ok_or_else(unsupported_form)?, &[a, b, c])
            }
            _ => return Err(unsupported_form()),
        })
    }

    fn count(&mut self, opcode: ir::Opcode, a: Value) -> Value {
        let count = self.b.unary(opcode, a);
        self.b.resize(count, I32, false)
    }

    fn find_highest_bit(&mut self, instruction: &Instruction, mut a: Value) -> Value {
        let last = int(u64::from(a.bits()) - 1);
        if instruction.ty.is_signed() {
            let sign = self.b.shift_right(a, last, true);
            a = self.b.xor(a, sign);
        }
        let leading = self.count(ir::Opcode::Clz, a);
        let found = if instruction.has(Modifier::ShiftAmount) { leading } else { self.b.sub(last, leading) };
        let any = self.is_set(a);
        self.b.select(any, found, int(u64::MAX))
    }

    /// A bit field's position and length, which are the low bytes of two operands.
    fn field(&mut self, instruction: &Instruction, first: usize) -> Result<[Value; 2]> {
        let operands =
            [self.source_as(instruction, first, Type::U32)?, self.source_as(instruction, first + 1, Type::U32)?];
        Ok(operands.map(|operand| self.b.and(operand, int(0xff))))
    }

    fn wrap_amount(&mut self, instruction: &Instruction, amount: Value) -> Value {
        if instruction.has(Modifier::Wrap) { self.b.and(amount, int(31)) } else { self.b.min(amount, int(32), false) }
    }

    /// `length` ones from bit `position` up, in the type of `like`.
    fn mask(&mut self, like: Value, position: Value, length: Value) -> Value {
        let above = self.b.shift_left(like.like(u64::MAX), length);
        let low = self.b.complement(above);
        self.b.shift_left(low, position)
    }

    /// The low `length` bits, extended to the value's width.
    pub(super) fn extend_low_bits(&mut self, value: Value, length: Value, is_signed: bool) -> Value {
        if !is_signed {
            let mask = self.mask(value, int(0), length);
            return self.b.and(value, mask);
        }
        let width = int(value.bits().into());
        let length = self.b.min(length, width, false);
        let spare = self.b.sub(width, length);
        let raised = self.b.shift_left(value, spare);
        self.b.shift_right(raised, spare, true)
    }

    /// The bits of `set` where the mask has a one, and of `clear` elsewhere.
    pub(super) fn blend(&mut self, mask: Value, set: Value, clear: Value) -> Value {
        let inverse = self.b.complement(mask);
        let (set, clear) = (self.b.and(set, mask), self.b.and(clear, inverse));
        self.b.or(set, clear)
    }

    /// Applies a truth table to each bit. The first input picks the table's half.
    fn look_up(&mut self, table: u64, inputs: &[Value]) -> Value {
        let [first, rest @ ..] = inputs else { return int((table & 1).wrapping_neg()) };
        let (set, clear) = (self.look_up(table >> (1 << rest.len()), rest), self.look_up(table, rest));
        self.blend(*first, set, clear)
    }

    fn funnel_shift(&mut self, instruction: &Instruction) -> Result<Value> {
        let [low, high, amount] = self.sources(instruction, Type::B32)?;
        let (both, amount) = (self.pack(&[low, high]), self.wrap_amount(instruction, amount));
        let left = instruction.has(Modifier::Left);
        let shifted = if left { self.b.shift_left(both, amount) } else { self.b.shift_right(both, amount, false) };
        Ok(self.part(shifted, I32, left.into()))
    }

    fn permute(&mut self, instruction: &Instruction) -> Result<Value> {
        let [low, high, mut selectors] = self.sources(instruction, Type::B32)?;
        if let Some(table) = instruction.choose(&PERMUTATIONS) {
            let row = self.b.and(selectors, int(3));
            let start = self.b.mul(row, int(16));
            let shifted = self.b.shift_right(super::long(table), start, false);
            selectors = self.b.resize(shifted, I32, false);
        }
        let both = self.pack(&[low, high]);
        let bytes = [0, 4, 8, 12].map(|start| {
            let selector = self.b.shift_right(selectors, int(start), false);
            let (index, copies_sign) = (self.b.and(selector, int(7)), self.b.and(selector, int(8)));
            let start = self.b.mul(index, int(8));
            let shifted = self.b.shift_right(both, start, false);
            let byte = self.b.resize(shifted, I8, false);
            let (sign, copies_sign) =
                (self.b.shift_right(byte, int(7), true), self.b.compare(IntCC::NotEqual, copies_sign, int(0)));
            self.b.select(copies_sign, sign, byte)
        });
        Ok(self.pack(&bytes))
    }
}
