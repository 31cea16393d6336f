//! Builds Cranelift IR while tracking each value's range, so that what the launch decides never becomes code.

mod history;

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::condcodes::{CondCode, FloatCC, IntCC};
use cranelift_codegen::ir::immediates::{Ieee32, Ieee64};
use cranelift_codegen::ir::types::{F32, F64, I8, I64};
use cranelift_codegen::ir::{self, BlockArg, InstBuilder, InstructionData, MemFlagsData, Opcode};
use cranelift_codegen::isa::CallConv;

pub(super) use self::history::Dependents;
use super::range::{Range, ones, signed};

/// A value: a constant, or the result of an instruction. A predicate is an `I8` that holds 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Value {
    pub ty: ir::Type,
    pub range: Range,
    /// `None` for a constant.
    ssa: Option<ir::Value>,
}

impl Value {
    pub fn constant(ty: ir::Type, bits: u64) -> Self {
        Self { ty, range: Range::exactly(bits & ones(ty.bits())), ssa: None }
    }

    pub fn truth(holds: bool) -> Self {
        Self::constant(I8, holds.into())
    }

    /// A constant of this value's type.
    pub fn like(self, bits: u64) -> Self {
        Self::constant(self.ty, bits)
    }

    /// A constant of this value's type, which is `F32` or `F64`.
    pub fn like_float(self, number: f64) -> Self {
        self.like(if self.ty == F32 { (number as f32).to_bits().into() } else { number.to_bits() })
    }

    pub fn known(self) -> Option<u64> {
        self.range.constant()
    }

    /// This value, which the caller knows to lie in `range`.
    pub fn within(self, range: Range) -> Self {
        if range.constant().is_some() { self.like(range.low) } else { Self { range, ..self } }
    }

    pub fn is_predicate(self) -> bool {
        self.ty == I8 && self.range.high <= 1
    }

    pub fn bits(self) -> u32 {
        self.ty.bits()
    }
}

/// Appends instructions to a block of a function. The operands of an operation have one type unless it says otherwise.
pub(super) struct Builder {
    pub function: ir::Function,
    pub block: ir::Block,
    /// The most that each value is known to be, noted when it is used.
    pub highest: SecondaryMap<ir::Value, u64>,
}

impl Builder {
    /// The function takes a word and returns 32 bits, by the platform's C convention.
    pub fn new() -> Self {
        let mut signature = ir::Signature::new(CallConv::SystemV);
        signature.params.push(ir::AbiParam::new(I64));
        signature.returns.push(ir::AbiParam::new(ir::types::I32));
        let mut function = ir::Function::with_name_signature(ir::UserFuncName::default(), signature);
        let block = function.dfg.make_block();
        function.layout.append_block(block);
        Self { function, block, highest: SecondaryMap::with_default(u64::MAX) }
    }

    pub fn cursor(&mut self) -> FuncCursor<'_> {
        FuncCursor::new(&mut self.function).at_bottom(self.block)
    }

    pub fn new_block(&mut self) -> ir::Block {
        let block = self.function.dfg.make_block();
        self.function.layout.append_block(block);
        block
    }

    pub fn new_cold_block(&mut self) -> ir::Block {
        let block = self.new_block();
        self.function.layout.set_cold(block);
        block
    }

    pub fn parameter(&mut self, block: ir::Block, ty: ir::Type) -> Value {
        let ssa = self.function.dfg.append_block_param(block, ty);
        self.unknown(ssa)
    }

    pub fn jump(&mut self, target: ir::Block, arguments: &[Value]) {
        let arguments: Vec<BlockArg> = arguments.iter().map(|&argument| self.ssa(argument).into()).collect();
        self.cursor().ins().jump(target, &arguments);
    }

    pub fn branch(&mut self, condition: Value, then: ir::Block, otherwise: ir::Block) {
        let condition = self.ssa(condition);
        self.cursor().ins().brif(condition, then, &[], otherwise, &[]);
    }

    pub fn switch(&mut self, index: Value, targets: &[ir::Block], otherwise: ir::Block) {
        let index = self.ssa(index);
        let dfg = &mut self.function.dfg;
        let targets: Vec<_> = targets.iter().map(|&target| dfg.block_call(target, &[])).collect();
        let otherwise = dfg.block_call(otherwise, &[]);
        let table = self.function.create_jump_table(ir::JumpTableData::new(otherwise, &targets));
        self.cursor().ins().br_table(index, table);
    }

    /// Jumps to `target` if the condition holds, and else goes on in a new block.
    pub fn jump_if(&mut self, condition: Value, target: ir::Block, arguments: &[Value]) {
        let arguments: Vec<BlockArg> = arguments.iter().map(|&argument| self.ssa(argument).into()).collect();
        let (condition, next) = (self.ssa(condition), self.new_block());
        self.cursor().ins().brif(condition, target, &arguments, next, &[]);
        self.block = next;
    }

    pub fn ssa(&mut self, value: Value) -> ir::Value {
        let bits = value.range.low;
        match (value.ssa, value.ty) {
            (Some(ssa), _) => {
                self.highest[ssa] = self.highest[ssa].min(value.range.high);
                ssa
            }
            (None, F32) => self.cursor().ins().f32const(Ieee32::with_bits(bits as u32)),
            (None, F64) => self.cursor().ins().f64const(Ieee64::with_bits(bits)),
            (None, ty) => self.cursor().ins().iconst(ty, bits as i64),
        }
    }

    pub fn unknown(&self, ssa: ir::Value) -> Value {
        let ty = self.function.dfg.value_type(ssa);
        Value { ty, range: Range::any(ty.bits()), ssa: Some(ssa) }
    }

    /// An instruction whose result, of type `ty`, may be anything.
    pub fn convert(&mut self, opcode: Opcode, ty: ir::Type, a: Value) -> Value {
        let a = self.ssa(a);
        let instruction = self.cursor().ins().Unary(opcode, ty, a).0;
        self.unknown(self.function.dfg.first_result(instruction))
    }

    pub fn unary(&mut self, opcode: Opcode, a: Value) -> Value {
        self.convert(opcode, a.ty, a)
    }

    pub fn binary(&mut self, opcode: Opcode, a: Value, b: Value) -> Value {
        let (x, y) = (self.ssa(a), self.ssa(b));
        let instruction = self.cursor().ins().Binary(opcode, a.ty, x, y).0;
        self.unknown(self.function.dfg.first_result(instruction))
    }

    pub fn fma(&mut self, a: Value, b: Value, c: Value) -> Value {
        let [a, b, c] = [a, b, c].map(|value| self.ssa(value));
        let result = self.cursor().ins().fma(a, b, c);
        self.unknown(result)
    }

    fn ranged(&mut self, opcode: Opcode, a: Value, b: Value, range: Range) -> Value {
        if range.constant().is_some() { a.like(range.low) } else { self.binary(opcode, a, b).within(range) }
    }

    /// The same bits as another type of the same width.
    pub fn cast(&mut self, a: Value, ty: ir::Type) -> Value {
        let Some(ssa) = a.ssa.filter(|_| a.ty != ty) else { return Value { ty, ..a } };
        let cast = match self.definition(ssa) {
            Some(InstructionData::LoadNoOffset { opcode: Opcode::Bitcast, arg, .. }) => arg,
            _ => self.cursor().ins().bitcast(ty, MemFlagsData::new(), ssa),
        };
        Value { ty, range: a.range, ssa: Some(cast) }
    }

    pub fn as_integer(&mut self, a: Value) -> Value {
        self.cast(a, a.ty.as_int())
    }

    /// The bits of `a`, truncated or extended to the integer type `ty`.
    pub fn resize(&mut self, a: Value, ty: ir::Type, is_signed: bool) -> Value {
        let a = self.as_integer(a);
        let (opcode, range) = match ty.bits().cmp(&a.bits()) {
            std::cmp::Ordering::Equal => return a,
            std::cmp::Ordering::Less => (Opcode::Ireduce, a.range.truncate(ty.bits())),
            _ if is_signed && !a.range.is_natural(a.bits()) => {
                (Opcode::Sextend, a.range.sign_extend(a.bits(), ty.bits()))
            }
            _ => (Opcode::Uextend, a.range),
        };
        range.constant().map_or_else(|| self.convert(opcode, ty, a).within(range), |bits| Value::constant(ty, bits))
    }

    pub fn add(&mut self, a: Value, b: Value) -> Value {
        match (a.known(), b.known()) {
            (_, Some(0)) => a,
            (Some(0), _) => b,
            _ => self.ranged(Opcode::Iadd, a, b, a.range.add(b.range, a.bits())),
        }
    }

    pub fn sub(&mut self, a: Value, b: Value) -> Value {
        if let Some(constant) = b.known() {
            return self.add(a, a.like(constant.wrapping_neg()));
        }
        let range = match self.divisor_if_rounded_down(a, b) {
            Some(divisor) => a.range.rem(Range::exactly(divisor)),
            None => a.range.sub(b.range, a.bits()),
        };
        self.ranged(Opcode::Isub, a, b, range)
    }

    pub fn neg(&mut self, a: Value) -> Value {
        self.sub(a.like(0), a)
    }

    pub fn mul(&mut self, a: Value, b: Value) -> Value {
        match (a.known(), b.known()) {
            (_, Some(1)) => a,
            (Some(_), None) => self.mul(b, a),
            _ => self.ranged(Opcode::Imul, a, b, a.range.mul(b.range, a.bits())),
        }
    }

    /// The quotient, or the remainder. Neither traps: by zero, both are all ones, and the rest wraps.
    pub fn divide(&mut self, a: Value, b: Value, is_signed: bool, remainder: bool) -> Value {
        let bits = a.bits();
        let by_zero = self.compare(IntCC::Equal, b, b.like(0));
        let mut divisor = self.select(by_zero, b.like(1), b);
        let result = if !is_signed || (a.range.is_natural(bits) && b.range.is_natural(bits)) {
            match remainder {
                true if a.range.high < divisor.range.low => a,
                true => self.ranged(Opcode::Urem, a, divisor, a.range.rem(divisor.range)),
                false if divisor.known() == Some(1) => a,
                false => self.ranged(Opcode::Udiv, a, divisor, a.range.div(divisor.range)),
            }
        } else if let (Some(x), Some(y)) = (a.known(), divisor.known()) {
            let (x, y) = (signed(x, bits), signed(y, bits));
            a.like(if remainder { x.wrapping_rem(y) } else { x.wrapping_div(y) } as u64)
        } else {
            let by_minus_one = self.compare(IntCC::Equal, b, b.like(u64::MAX));
            divisor = self.select(by_minus_one, b.like(1), divisor);
            let result = self.binary(if remainder { Opcode::Srem } else { Opcode::Sdiv }, a, divisor);
            let negated = self.neg(result);
            self.select(by_minus_one, negated, result)
        };
        self.select(by_zero, a.like(u64::MAX), result)
    }

    pub fn and(&mut self, a: Value, b: Value) -> Value {
        let keeps =
            |mask: Value, value: Value| mask.known().is_some_and(|mask| value.range.possible_bits() & !mask == 0);
        match (keeps(b, a), keeps(a, b)) {
            (true, _) => a,
            (_, true) => b,
            _ => match self.opposite(a).zip(self.opposite(b)) {
                Some((a, b)) => {
                    let either = self.or(a, b);
                    self.not(either)
                }
                None => self.ranged(Opcode::Band, a, b, a.range.and(b.range)),
            },
        }
    }

    pub fn or(&mut self, a: Value, b: Value) -> Value {
        match (a.known(), b.known()) {
            (_, Some(0)) => a,
            (Some(0), _) => b,
            _ => match self.opposite(a).zip(self.opposite(b)) {
                Some((a, b)) => {
                    let both = self.and(a, b);
                    self.not(both)
                }
                None => self.ranged(Opcode::Bor, a, b, a.range.or(b.range)),
            },
        }
    }

    pub fn xor(&mut self, a: Value, b: Value) -> Value {
        if b.known() == Some(0) { a } else { self.ranged(Opcode::Bxor, a, b, a.range.xor(b.range)) }
    }

    pub fn complement(&mut self, a: Value) -> Value {
        self.xor(a, a.like(u64::MAX))
    }

    /// The opposite of a predicate.
    pub fn not(&mut self, predicate: Value) -> Value {
        self.opposite(predicate).unwrap_or_else(|| self.compare(IntCC::Equal, predicate, predicate.like(0)))
    }

    /// Shifts by an unsigned amount of any type. An amount of the width or more shifts everything out.
    pub fn shift_left(&mut self, a: Value, amount: Value) -> Value {
        let shifted = match amount.known().map(|amount| amount % u64::from(a.bits())) {
            Some(0) => a,
            Some(known) => self.ranged(Opcode::Ishl, a, amount, a.range.mul(Range::exactly(1 << known), a.bits())),
            None => self.binary(Opcode::Ishl, a, amount),
        };
        let fits = self.compare(IntCC::UnsignedLessThan, amount, amount.like(a.bits().into()));
        self.select(fits, shifted, a.like(0))
    }

    /// As [`Self::shift_left`].
    pub fn shift_right(&mut self, a: Value, amount: Value, is_signed: bool) -> Value {
        let last = amount.like(u64::from(a.bits()) - 1);
        let clamped = if is_signed { self.min(amount, last, false) } else { amount };
        let range = match clamped.known() {
            Some(0) => return a,
            Some(known) => a.range.shift_right(known as u32 % a.bits(), is_signed, a.bits()),
            None if is_signed => Range::any(a.bits()),
            None => Range::up_to(a.range.high),
        };
        let shifted = self.ranged(if is_signed { Opcode::Sshr } else { Opcode::Ushr }, a, clamped, range);
        let fits = self.compare(IntCC::UnsignedLessThanOrEqual, clamped, last);
        self.select(fits, shifted, a.like(0))
    }

    pub fn compare(&mut self, condition: IntCC, a: Value, b: Value) -> Value {
        let decide = |condition: IntCC| match condition.unsigned() {
            IntCC::Equal => a.range.equal(b.range),
            IntCC::UnsignedLessThan => a.range.less(b.range, condition != condition.unsigned(), a.bits()),
            IntCC::UnsignedGreaterThan => b.range.less(a.range, condition != condition.unsigned(), a.bits()),
            _ => None,
        };
        if let Some(holds) = decide(condition).or_else(|| decide(condition.complement()).map(|holds| !holds)) {
            return Value::truth(holds);
        }
        let (a, b) = (self.ssa(a), self.ssa(b));
        let result = self.cursor().ins().icmp(condition, a, b);
        self.unknown(result).within(Range::up_to(1))
    }

    pub fn compare_floats(&mut self, condition: FloatCC, a: Value, b: Value) -> Value {
        let (a, b) = (self.ssa(a), self.ssa(b));
        let result = self.cursor().ins().fcmp(condition, a, b);
        self.unknown(result).within(Range::up_to(1))
    }

    pub fn select(&mut self, condition: Value, then: Value, otherwise: Value) -> Value {
        if let Some(opposite) = self.opposite(condition) {
            return self.select(opposite, otherwise, then);
        }
        let is_logic = [condition, then, otherwise].iter().all(|value| value.is_predicate());
        match (condition.known(), then.known().filter(|_| is_logic), otherwise.known().filter(|_| is_logic)) {
            (Some(0), ..) => otherwise,
            (Some(_), ..) => then,
            _ if then == otherwise => then,
            (_, Some(1), _) => self.or(condition, otherwise),
            (_, _, Some(0)) => self.and(condition, then),
            (_, Some(_), Some(_)) => self.not(condition),
            _ => {
                let operands = [condition, self.given(then, condition, true), self.given(otherwise, condition, false)];
                let [condition, a, b] = operands.map(|value| self.ssa(value));
                let result = self.cursor().ins().select(condition, a, b);
                self.unknown(result).within(then.range.union(otherwise.range))
            }
        }
    }

    /// `then` where `a < b`, and else `otherwise`.
    pub fn if_less(&mut self, [a, b]: [Value; 2], is_signed: bool, then: Value, otherwise: Value) -> Value {
        let less = self.compare(if is_signed { IntCC::SignedLessThan } else { IntCC::UnsignedLessThan }, a, b);
        self.select(less, then, otherwise)
    }

    pub fn min(&mut self, a: Value, b: Value, is_signed: bool) -> Value {
        let least = self.if_less([b, a], is_signed, b, a);
        least.within(a.range.extreme(b.range, false, is_signed, a.bits()))
    }

    pub fn max(&mut self, a: Value, b: Value, is_signed: bool) -> Value {
        self.if_less([a, b], is_signed, b, a).within(a.range.extreme(b.range, true, is_signed, a.bits()))
    }

    /// Reads host memory that the caller knows to be there.
    pub fn load(&mut self, ty: ir::Type, pointer: Value, offset: usize) -> Value {
        let pointer = self.ssa(pointer);
        let result = self.cursor().ins().load(ty, MemFlagsData::new().with_notrap(), pointer, offset as i32);
        self.unknown(result)
    }

    /// Reads a word that never changes during a call, and only if it is used.
    pub fn load_fixed(&mut self, pointer: Value, offset: usize) -> Value {
        let (pointer, flags) = (self.ssa(pointer), MemFlagsData::trusted().with_readonly().with_can_move());
        let result = self.cursor().ins().load(I64, flags, pointer, offset as i32);
        self.unknown(result)
    }

    /// Writes host memory that the caller knows to be there.
    pub fn store(&mut self, value: Value, pointer: Value, offset: usize) {
        // A constant is stored from an immediate, which a float cannot be.
        let value = if value.ssa.is_none() { self.as_integer(value) } else { value };
        let (value, pointer) = (self.ssa(value), self.ssa(pointer));
        self.cursor().ins().store(MemFlagsData::new().with_notrap(), value, pointer, offset as i32);
    }

    /// Calls a function that takes four words, given the bits of up to four values, and returns one.
    pub fn call(&mut self, function: *const (), arguments: &[Value], returned: ir::Type) -> Value {
        let mut signature = ir::Signature::new(self.function.signature.call_conv);
        signature.params = vec![ir::AbiParam::new(I64); 4];
        signature.returns = vec![ir::AbiParam::new(I64)];
        let signature = self.function.import_signature(signature);
        let words: [ir::Value; 4] = std::array::from_fn(|index| {
            let word = self.resize(arguments.get(index).copied().unwrap_or(Value::truth(false)), I64, false);
            self.ssa(word)
        });
        let callee = self.ssa(Value::constant(I64, function.expose_provenance() as u64));
        let call = self.cursor().ins().call_indirect(signature, callee, &words);
        let word = self.unknown(self.function.dfg.first_result(call));
        let result = self.resize(word, returned.as_int(), false);
        self.cast(result, returned)
    }
}
