//! Arithmetic, as Cranelift defines it. Integers of under 32 bits are held extended by zeros.

use cranelift_codegen::ir::condcodes::{CondCode, FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32, I32};
use cranelift_codegen::ir::{self, InstructionData, Opcode};

use super::{Halves, Kind, Lowerer};
use crate::error::{Result, bail};
use crate::ptx::lanes::arithmetic::{self, quotient, saturated};
use crate::ptx::lanes::fused::Form;
use crate::ptx::run::math::{self, Rounding};
use crate::ptx::translate::Fused;

/// The variable of a function of up to three variables. Any [`Form`] that it has comes first, in brackets.
macro_rules! compute {
    ($this:expr, [$form:expr] $($rest:tt)*) => {{
        let variable = compute!($this, $($rest)*);
        $this.formed($form, variable)
    }};
    ($this:expr, |$a:ident: $A:ty| $body:expr, $x:expr) => {
        compute!($this, |$a: $A, _b: (), _c: ()| $body, $x, super::NOTHING, super::NOTHING)
    };
    ($this:expr, |$a:ident: $A:ty, $b:ident: $B:ty| $body:expr, $x:expr, $y:expr) => {
        compute!($this, |$a: $A, $b: $B, _c: ()| $body, $x, $y, super::NOTHING)
    };
    ($this:expr, |$a:ident: $A:ty, $b:ident: $B:ty, $c:ident: $C:ty| $body:expr, $x:expr, $y:expr, $z:expr) => {{
        let operands = [$x, $y, $z];
        $this.compute(
            #[inline(always)]
            move |$a: $A, $b: $B, $c: $C| $body,
            operands,
        )
    }};
}

/// The same for whichever of two types `$T` is.
macro_rules! either {
    ($is_second:expr, $T:ident: $first:ty | $second:ty => $body:expr) => {
        if $is_second {
            type $T = $second;
            $body
        } else {
            type $T = $first;
            $body
        }
    };
}

impl Lowerer<'_> {
    fn compute<A: Copy, B: Copy, C: Copy, R: Copy + 'static>(
        &mut self,
        function: impl Fn(A, B, C) -> R + Copy,
        operands: [usize; 3],
    ) -> usize {
        const { assert!(size_of::<R>() == 4 || size_of::<R>() == 8) };
        let is_float =
            [std::any::TypeId::of::<f32>(), std::any::TypeId::of::<f64>()].contains(&std::any::TypeId::of::<R>());
        let to = self.variable(size_of::<R>() == 8, is_float);
        self.push(arithmetic::map(self.vectors, function), Kind::Pure, to, &operands, 0)
    }

    pub(super) fn copy(&mut self, variable: usize) -> usize {
        let original = self.draft.variables[variable];
        let copy = either!(original.is_wide, T: u32 | u64 => compute!(self, |a: T| a, variable));
        self.draft.variables[copy] = original;
        copy
    }

    /// A value from the variable that is all of it.
    pub(super) fn completed(&mut self, whole: usize) -> Halves {
        match self.draft.variables[whole].is_wide {
            true => Halves { low: compute!(self, |a: u64| a as u32, whole), wide: whole },
            false => Halves { low: whole, wide: compute!(self, |a: u32| u64::from(a), whole) },
        }
    }

    fn literal(&mut self, bits: u64) -> Halves {
        Halves { low: self.constant(bits, false), wide: self.constant(bits, true) }
    }

    /// A value of up to 32 bits, extended by its sign to 32.
    fn signed(&mut self, value: ir::Value) -> usize {
        let spare = 32 - self.dfg.value_type(value).bits().min(32);
        let amount = self.constant(spare.into(), false);
        if spare == 0 {
            self.low(value)
        } else {
            compute!(self, |a: i32, b: u32| a.wrapping_shl(b).wrapping_shr(b), self.low(value), amount)
        }
    }

    /// A value of 64 bits as an `i32`, if it is known to be one.
    fn as_i32(&self, value: ir::Value) -> Option<usize> {
        let is_extended =
            matches!(self.definition(value), Some(InstructionData::Unary { opcode: Opcode::Sextend, .. }));
        let is_small = self.known(value).is_some_and(|bits| i32::try_from(bits as i64).is_ok());
        (is_extended || is_small || self.highest(value) <= i32::MAX as u64).then(|| self.low(value))
    }

    /// The low halves of two factors of a value, and whether they are the whole factors as `i32`.
    fn factors(&mut self, value: ir::Value) -> Option<([usize; 2], bool)> {
        let InstructionData::Binary { opcode, args: [a, b] } = self.definition(value)? else { return None };
        match (opcode, self.known(b)) {
            (Opcode::Imul, _) => Some(([self.low(a), self.low(b)], self.as_i32(a).and(self.as_i32(b)).is_some())),
            (Opcode::Ishl, Some(amount @ ..31)) if self.dfg.value_type(a).bits() >= 32 => {
                Some(([self.low(a), self.constant(1 << amount, false)], self.as_i32(a).is_some()))
            }
            _ => None,
        }
    }

    /// A variable that is not zero where a condition holds, or else where it does not.
    pub(super) fn condition(&self, value: ir::Value) -> (usize, bool) {
        match self.definition(value) {
            Some(InstructionData::IntCompare {
                cond: cond @ (IntCC::Equal | IntCC::NotEqual), args: [a, b], ..
            }) if self.known(b) == Some(0) && self.fits(a) => {
                let (inner, is_negated) = self.condition(a);
                (inner, is_negated != (cond == IntCC::Equal))
            }
            _ => (self.low(value), false),
        }
    }

    pub(super) fn number(&mut self, instruction: ir::Inst, operands: &[ir::Value]) -> Result<Halves> {
        let (data, result) = (self.dfg.insts[instruction], self.dfg.first_result(instruction));
        let (opcode, ty) = (data.opcode(), self.dfg.value_type(result));
        let whole = match (data, operands) {
            (InstructionData::UnaryImm { imm, .. }, _) => {
                return Ok(self.literal(imm.bits() as u64 & u64::MAX >> (64 - ty.bits())));
            }
            (InstructionData::UnaryIeee32 { imm, .. }, _) => return Ok(self.literal(imm.bits().into())),
            (InstructionData::UnaryIeee64 { imm, .. }, _) => return Ok(self.literal(imm.bits())),
            (_, &[a]) if matches!(opcode, Opcode::Bitcast | Opcode::Uextend) => return Ok(self.halves(a)),
            (InstructionData::IntCompare { cond, .. }, &[a, b]) => self.compare(cond, a, b),
            (InstructionData::FloatCompare { cond, .. }, &[a, b]) => self.compare_floats(cond, a, b)?,
            _ if opcode == Opcode::Select || !ty.is_float() && !self.dfg.value_type(operands[0]).is_float() => {
                return self.integer(opcode, result, operands);
            }
            _ => self.float(opcode, ty, operands)?,
        };
        Ok(self.completed(whole))
    }

    fn integer(&mut self, opcode: Opcode, result: ir::Value, operands: &[ir::Value]) -> Result<Halves> {
        let bits = self.dfg.value_type(result).bits();
        let low = match self.low_half(opcode, result, operands)? {
            Some(low) if bits < 32 => {
                let mask = self.constant((1 << bits) - 1, false);
                let keeps_zeros = matches!(opcode, Opcode::Band | Opcode::Bor | Opcode::Bxor | Opcode::Select);
                Some(if keeps_zeros {
                    low
                } else {
                    compute!(self, [Form::Integer(Opcode::Band)] |a: u32, b: u32| a & b, low, mask)
                })
            }
            low => low,
        };
        if let Some(low) = low.filter(|_| self.fits(result)) {
            return Ok(self.completed(low));
        }
        let wide = self.wide_integer(opcode, result, operands)?;
        let halves = self.completed(wide);
        Ok(Halves { low: low.unwrap_or(halves.low), wide })
    }

    /// The result's low half, if that can be had from the operands'.
    fn low_half(&mut self, opcode: Opcode, result: ir::Value, operands: &[ir::Value]) -> Result<Option<usize>> {
        let (bits, last) = (self.dfg.value_type(result).bits(), operands[operands.len() - 1]);
        let (x, y, all_fit) = (self.low(operands[0]), self.low(last), operands.iter().all(|&it| self.fits(it)));
        // A shift's amount wraps at the width.
        let shifts = bits <= 32 || self.known(last).is_some_and(|amount| amount < 32);
        let amount = if bits < 32 && matches!(opcode, Opcode::Ishl | Opcode::Ushr | Opcode::Sshr) {
            let mask = self.constant(u64::from(bits) - 1, false);
            compute!(self, |a: u32, b: u32| a & b, y, mask)
        } else {
            y
        };
        let shift = self.draft.variables[amount].constant.map(|amount| Form::Shift(opcode, amount));
        Ok(Some(match opcode {
            Opcode::Ireduce => x,
            Opcode::Sextend => self.signed(last),
            Opcode::Iadd => match (self.factors(operands[0]).map(|it| (it.0, y)))
                .or_else(|| self.factors(last).map(|it| (it.0, x)))
            {
                Some(([a, b], c)) => {
                    compute!(self, [Form::MultiplyAdd] |a: u32, b: u32, c: u32| a.wrapping_mul(b).wrapping_add(c), a, b, c)
                }
                None => compute!(self, [Form::Integer(opcode)] |a: u32, b: u32| a.wrapping_add(b), x, y),
            },
            Opcode::Isub => compute!(self, [Form::Integer(opcode)] |a: u32, b: u32| a.wrapping_sub(b), x, y),
            Opcode::Imul => compute!(self, [Form::Integer(opcode)] |a: u32, b: u32| a.wrapping_mul(b), x, y),
            Opcode::Band => compute!(self, [Form::Integer(opcode)] |a: u32, b: u32| a & b, x, y),
            Opcode::Bor => compute!(self, [Form::Integer(opcode)] |a: u32, b: u32| a | b, x, y),
            Opcode::Bxor => compute!(self, [Form::Integer(opcode)] |a: u32, b: u32| a ^ b, x, y),
            Opcode::Select => self.select(result, operands[0], [self.low(operands[1]), y]),
            Opcode::Ishl if shifts => compute!(self, [shift] |a: u32, b: u32| a.wrapping_shl(b), x, amount),
            Opcode::Ushr if shifts && all_fit => compute!(self, [shift] |a: u32, b: u32| a.wrapping_shr(b), x, amount),
            Opcode::Udiv if all_fit => {
                let form = operands.iter().all(|&it| self.highest(it) < 1 << 23).then_some(Form::SmallQuotient);
                compute!(self, [form] |a: u32, b: u32| quotient(a, b), x, y)
            }
            Opcode::Urem if all_fit => {
                compute!(self, |a: u32, b: u32| a.wrapping_sub(quotient(a, b).wrapping_mul(b)), x, y)
            }
            _ if bits > 32 => return Ok(None),
            Opcode::Sshr => {
                compute!(self, [shift] |a: i32, b: u32| a.wrapping_shr(b), self.signed(operands[0]), amount)
            }
            Opcode::Sdiv | Opcode::Srem => {
                let (x, y) = (self.signed(operands[0]), self.signed(last));
                let divide = |a: i32, b: i32| {
                    (quotient(a.unsigned_abs(), b.unsigned_abs()) as i32).wrapping_mul((a ^ b) >> 31 | 1)
                };
                let whole = compute!(self, |a: i32, b: i32| divide(a, b), x, y);
                if opcode == Opcode::Sdiv {
                    whole
                } else {
                    compute!(self, |a: i32, b: i32, c: i32| a.wrapping_sub(b.wrapping_mul(c)), x, y, whole)
                }
            }
            Opcode::Popcnt => compute!(self, |a: u32| a.count_ones(), x),
            Opcode::Clz if bits == 32 => compute!(self, |a: u32| a.leading_zeros(), x),
            Opcode::Bitrev if bits == 32 => compute!(self, |a: u32| a.reverse_bits(), x),
            _ => bail!(Internal, "lanes cannot compute {opcode}"),
        }))
    }

    fn wide_integer(&mut self, opcode: Opcode, result: ir::Value, operands: &[ir::Value]) -> Result<usize> {
        let last = operands[operands.len() - 1];
        let (x, y, amount) = (self.wide(operands[0]), self.wide(last), self.low(last));
        // An address is mostly an index of 32 bits times a stride, plus another.
        let sums =
            if opcode == Opcode::Iadd { vec![(operands[0], y), (last, x)] } else { vec![(result, super::NOTHING)] };
        for (product, rest) in sums {
            if let Some(([a, b], true)) = self.factors(product) {
                return Ok(compute!(
                    self,
                    |a: i32, b: i32, c: i64| (i64::from(a) * i64::from(b)).wrapping_add(c),
                    a,
                    b,
                    rest
                ));
            }
        }
        Ok(match opcode {
            Opcode::Sextend => compute!(self, |a: i32| i64::from(a), self.signed(last)),
            Opcode::Iadd => compute!(self, |a: u64, b: u64| a.wrapping_add(b), x, y),
            Opcode::Isub => compute!(self, |a: u64, b: u64| a.wrapping_sub(b), x, y),
            Opcode::Imul => compute!(self, |a: u64, b: u64| a.wrapping_mul(b), x, y),
            Opcode::Band => compute!(self, |a: u64, b: u64| a & b, x, y),
            Opcode::Bor => compute!(self, |a: u64, b: u64| a | b, x, y),
            Opcode::Bxor => compute!(self, |a: u64, b: u64| a ^ b, x, y),
            Opcode::Select => {
                let ((condition, is_negated), then) = (self.condition(operands[0]), self.wide(operands[1]));
                let [then, otherwise] = if is_negated { [y, then] } else { [then, y] };
                let chosen =
                    compute!(self, |a: u32, b: u64, c: u64| if a != 0 { b } else { c }, condition, then, otherwise);
                self.draft.variables[chosen].is_float = self.dfg.value_type(result).is_float();
                chosen
            }
            Opcode::Ishl => compute!(self, |a: u64, b: u32| a.wrapping_shl(b), x, amount),
            Opcode::Ushr => compute!(self, |a: u64, b: u32| a.wrapping_shr(b), x, amount),
            Opcode::Sshr => compute!(self, |a: i64, b: u32| a.wrapping_shr(b), x, amount),
            Opcode::Udiv => compute!(self, |a: u64, b: u64| a.checked_div(b).unwrap_or(0), x, y),
            Opcode::Urem => compute!(self, |a: u64, b: u64| a.checked_rem(b).unwrap_or(0), x, y),
            Opcode::Sdiv => compute!(self, |a: i64, b: i64| a.checked_div(b).unwrap_or(0), x, y),
            Opcode::Srem => compute!(self, |a: i64, b: i64| a.checked_rem(b).unwrap_or(0), x, y),
            Opcode::Umulhi => compute!(self, |a: u64, b: u64| ((u128::from(a) * u128::from(b)) >> 64) as u64, x, y),
            Opcode::Smulhi => compute!(self, |a: i64, b: i64| ((i128::from(a) * i128::from(b)) >> 64) as i64, x, y),
            Opcode::Popcnt => compute!(self, |a: u64| u64::from(a.count_ones()), x),
            Opcode::Clz => compute!(self, |a: u64| u64::from(a.leading_zeros()), x),
            Opcode::Bitrev => compute!(self, |a: u64| a.reverse_bits(), x),
            _ => bail!(Internal, "lanes cannot compute {opcode}"),
        })
    }

    /// One of two low halves. A minimum or a maximum is one operation, and not two.
    fn select(&mut self, result: ir::Value, condition: ir::Value, [then, otherwise]: [usize; 2]) -> usize {
        match self.definition(condition) {
            Some(InstructionData::IntCompare { cond: IntCC::SignedLessThan, args: [a, b], .. })
                if self.dfg.value_type(a) == I32 =>
            {
                if [self.low(a), self.low(b)] == [then, otherwise] {
                    return compute!(self, [Form::Integer(Opcode::Smin)] |a: i32, b: i32| a.min(b), then, otherwise);
                } else if [self.low(b), self.low(a)] == [then, otherwise] {
                    return compute!(self, [Form::Integer(Opcode::Smax)] |a: i32, b: i32| a.max(b), then, otherwise);
                }
            }
            Some(InstructionData::FloatCompare { cond: FloatCC::LessThan, args: [a, b], .. })
                if self.dfg.value_type(a) == F32 =>
            {
                if [self.low(a), self.low(b)] == [then, otherwise] {
                    return compute!(self, [Form::Nearer { greatest: false }] |a: f32, b: f32| if a < b { a } else { b }, then, otherwise);
                } else if [self.low(b), self.low(a)] == [then, otherwise] {
                    return compute!(self, [Form::Nearer { greatest: true }] |a: f32, b: f32| if b < a { a } else { b }, then, otherwise);
                }
            }
            _ => {}
        }
        let (condition, is_negated) = self.condition(condition);
        let [then, otherwise] = if is_negated { [otherwise, then] } else { [then, otherwise] };
        let chosen = compute!(self, [Form::Select] |a: u32, b: u32, c: u32| if a != 0 { b } else { c }, condition, then, otherwise);
        self.draft.variables[chosen].is_float = self.dfg.value_type(result).is_float();
        chosen
    }

    fn compare(&mut self, condition: IntCC, a: ir::Value, b: ir::Value) -> usize {
        use IntCC::*;
        if matches!(
            condition,
            SignedGreaterThan | SignedGreaterThanOrEqual | UnsignedGreaterThan | UnsignedGreaterThanOrEqual
        ) {
            return self.compare(condition.swap_args(), b, a);
        }
        let (condition, [x, y], is_wide) = match (self.dfg.value_type(a).bits(), self.as_i32(a).zip(self.as_i32(b))) {
            (..=32, _) if condition != condition.unsigned() => (condition, [self.signed(a), self.signed(b)], false),
            _ if self.fits(a) && self.fits(b) => (condition.unsigned(), [self.low(a), self.low(b)], false),
            (_, Some(both)) => (condition, both.into(), false),
            _ => (condition, [self.wide(a), self.wide(b)], true),
        };
        let truths = match condition {
            Equal => either!(is_wide, T: u32 | u64 => compute!(self, |a: T, b: T| u32::from(a == b), x, y)),
            NotEqual => either!(is_wide, T: u32 | u64 => compute!(self, |a: T, b: T| u32::from(a != b), x, y)),
            SignedLessThan => either!(is_wide, T: i32 | i64 => compute!(self, |a: T, b: T| u32::from(a < b), x, y)),
            SignedLessThanOrEqual => {
                either!(is_wide, T: i32 | i64 => compute!(self, |a: T, b: T| u32::from(a <= b), x, y))
            }
            UnsignedLessThan => either!(is_wide, T: u32 | u64 => compute!(self, |a: T, b: T| u32::from(a < b), x, y)),
            _ => either!(is_wide, T: u32 | u64 => compute!(self, |a: T, b: T| u32::from(a <= b), x, y)),
        };
        self.formed((!is_wide).then_some(Form::Compare(condition)), truths)
    }

    /// A float's bits, whatever their range.
    fn float_operand(&self, value: ir::Value) -> usize {
        if self.dfg.value_type(value).bits() == 64 { self.wide(value) } else { self.low(value) }
    }

    fn compare_floats(&mut self, condition: FloatCC, a: ir::Value, b: ir::Value) -> Result<usize> {
        let (x, y) = (self.float_operand(a), self.float_operand(b));
        let is_wide = self.dfg.value_type(a) != F32;
        let truths = either!(is_wide, T: f32 | f64 => match condition {
            FloatCC::GreaterThan | FloatCC::GreaterThanOrEqual => return self.compare_floats(condition.swap_args(), b, a),
            FloatCC::Equal => compute!(self, |a: T, b: T| u32::from(a == b), x, y),
            FloatCC::NotEqual => compute!(self, |a: T, b: T| u32::from(a != b), x, y),
            FloatCC::LessThan => compute!(self, |a: T, b: T| u32::from(a < b), x, y),
            FloatCC::LessThanOrEqual => compute!(self, |a: T, b: T| u32::from(a <= b), x, y),
            FloatCC::Ordered => compute!(self, |a: T, b: T| u32::from(!a.is_nan() & !b.is_nan()), x, y),
            FloatCC::Unordered => compute!(self, |a: T, b: T| u32::from(a.is_nan() | b.is_nan()), x, y),
            _ => bail!(Internal, "lanes cannot compare by {condition}"),
        });
        Ok(self.formed((!is_wide).then_some(Form::CompareFloats(condition)), truths))
    }

    fn float(&mut self, opcode: Opcode, ty: ir::Type, operands: &[ir::Value]) -> Result<usize> {
        let [x, y, z] = [0, 1, 2].map(|nth| self.float_operand(operands[nth.min(operands.len() - 1)]));
        let (source, small) = (self.dfg.value_type(operands[0]), self.as_i32(operands[0]));
        let result = either!((if ty.is_float() { ty } else { source }) != F32, T: f32 | f64 => match (opcode, small) {
            (Opcode::Fadd, _) => compute!(self, |a: T, b: T| a + b, x, y),
            (Opcode::Fsub, _) => compute!(self, |a: T, b: T| a - b, x, y),
            (Opcode::Fmul, _) => compute!(self, |a: T, b: T| a * b, x, y),
            (Opcode::Fdiv, _) => compute!(self, |a: T, b: T| a / b, x, y),
            (Opcode::Fma, _) => compute!(self, |a: T, b: T, c: T| a.mul_add(b, c), x, y, z),
            (Opcode::Fneg, _) => compute!(self, |a: T| -a, x),
            (Opcode::Fabs, _) => compute!(self, |a: T| a.abs(), x),
            (Opcode::Sqrt, _) => compute!(self, |a: T| a.sqrt(), x),
            (Opcode::Fcopysign, _) => compute!(self, |a: T, b: T| a.copysign(b), x, y),
            (Opcode::Floor, _) => compute!(self, |a: T| a.floor(), x),
            (Opcode::Ceil, _) => compute!(self, |a: T| a.ceil(), x),
            (Opcode::Trunc, _) => compute!(self, |a: T| a.trunc(), x),
            (Opcode::Nearest, _) => compute!(self, |a: T| a.round_ties_even(), x),
            (Opcode::Fpromote, _) => compute!(self, |a: f32| f64::from(a), x),
            (Opcode::Fdemote, _) => compute!(self, |a: f64| a as f32, x),
            (Opcode::FcvtFromSint, Some(small)) => compute!(self, |a: i32| a as T, small),
            (Opcode::FcvtFromSint, _) if self.fits(operands[0]) => compute!(self, |a: u32| a as T, self.low(operands[0])),
            (Opcode::FcvtFromSint, _) => compute!(self, |a: i64| a as T, x),
            (Opcode::FcvtFromUint, _) => compute!(self, |a: u64| a as T, x),
            (Opcode::FcvtToSintSat, _) if (ty, source) == (I32, F32) => compute!(self, |a: f32| saturated(a), x),
            (Opcode::FcvtToSintSat, _) => either!(ty != I32, R: i32 | i64 => compute!(self, |a: T| a as R, x)),
            (Opcode::FcvtToUintSat, _) => either!(ty != I32, R: u32 | u64 => compute!(self, |a: T| a as R, x)),
            (Opcode::Fmin | Opcode::Fmax, _) => {
                // Equal numbers may be the two zeros.
                let extreme = |a: T, b: T, first: bool, both: T| if a == b { both } else if a.is_nan() | first { a } else { b };
                match opcode {
                    Opcode::Fmin => compute!(self, |a: T, b: T| extreme(a, b, a < b, T::from_bits(a.to_bits() | b.to_bits())), x, y),
                    _ => compute!(self, |a: T, b: T| extreme(a, b, a > b, T::from_bits(a.to_bits() & b.to_bits())), x, y),
                }
            }
            _ => bail!(Internal, "lanes cannot compute {opcode}"),
        });
        let has_form = match opcode {
            Opcode::FcvtFromSint => ty == F32 && small.is_some(),
            Opcode::FcvtToSintSat => (ty, source) == (I32, F32),
            Opcode::Fcopysign | Opcode::Fmin | Opcode::Fmax => false,
            _ => (ty, source) == (F32, F32),
        };
        Ok(self.formed(has_form.then_some(Form::Float(opcode)), result))
    }

    /// What would be many operations, on f32.
    pub(super) fn fused(&mut self, function: Fused, operands: &[ir::Value]) -> Halves {
        let [x, y, z] = [0, 1, 2].map(|nth| self.low(operands[nth]));
        let result = match function {
            Fused::FmaDown => {
                compute!(self, |a: f32, b: f32, c: f32| math::directed_fma(a, b, c, Rounding::Down), x, y, z)
            }
            Fused::Min => compute!(
                self,
                |a: f32, b: f32| {
                    if a == b {
                        f32::from_bits(a.to_bits() | b.to_bits())
                    } else if b.is_nan() | (a < b) {
                        a
                    } else {
                        b
                    }
                },
                x,
                y
            ),
            Fused::Max => compute!(
                self,
                |a: f32, b: f32| {
                    if a == b {
                        f32::from_bits(a.to_bits() & b.to_bits())
                    } else if b.is_nan() | (a > b) {
                        a
                    } else {
                        b
                    }
                },
                x,
                y
            ),
        };
        let is_moderate = |bits: u64| (1.0..=1e30).contains(&f32::from_bits(bits as u32));
        let form = match function {
            Fused::FmaDown => self.draft.variables[z].constant.is_some_and(is_moderate).then_some(Form::FmaDown),
            extreme => Some(Form::Extreme { greatest: matches!(extreme, Fused::Max) }),
        };
        self.formed(form, result);
        self.completed(result)
    }
}
