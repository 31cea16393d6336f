//! Looks back at how values were computed.

use std::collections::HashMap;

use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self, InstructionData, Opcode};

use super::{Builder, Value};
use crate::ptx::range::Range;

/// The values that instructions compute from some roots. A block's parameter is none of them, unless it is a root.
pub(in crate::ptx) struct Dependents {
    roots: [Option<ir::Value>; 2],
    /// By a value's number, as far as has been asked. Operands have lower numbers than their results.
    found: Vec<bool>,
}

impl Dependents {
    pub fn of(roots: [Value; 2]) -> Self {
        Self { roots: roots.map(|root| root.ssa), found: Vec::new() }
    }

    pub fn contains(&mut self, b: &Builder, value: Value) -> bool {
        value.ssa.is_some_and(|ssa| self.contains_ssa(b, ssa))
    }

    fn contains_ssa(&mut self, b: &Builder, ssa: ir::Value) -> bool {
        for next in (self.found.len()..=ssa.index()).map(ir::Value::new) {
            let depends = b.operands(next).iter().any(|operand| self.found[operand.index()]);
            self.found.push(depends || self.roots.contains(&Some(next)));
        }
        self.found[ssa.index()]
    }
}

impl Builder {
    pub(super) fn definition(&self, ssa: ir::Value) -> Option<InstructionData> {
        self.function.dfg.value_def(ssa).inst().map(|instruction| self.function.dfg.insts[instruction])
    }

    fn operands(&self, ssa: ir::Value) -> &[ir::Value] {
        let dfg = &self.function.dfg;
        dfg.value_def(ssa).inst().map_or(&[], |instruction| dfg.inst_args(instruction))
    }

    /// Replaces each value by what it would be if `old` had been `new`. The instructions between must have no effects.
    pub fn recompute<'v>(&mut self, values: impl Iterator<Item = &'v mut Value>, old: [Value; 2], new: [Value; 2]) {
        let mut dependents = Dependents::of(old);
        let values: Vec<&mut Value> = values.filter(|value| dependents.contains(self, **value)).collect();
        let mut needed = std::collections::BTreeSet::new();
        let mut pending: Vec<ir::Value> = values.iter().filter_map(|value| value.ssa).collect();
        while let Some(ssa) = pending.pop() {
            if dependents.contains_ssa(self, ssa) && needed.insert(ssa) {
                pending.extend(self.operands(ssa));
            }
        }

        let mut copies: HashMap<_, _> =
            old.iter().zip(new).filter_map(|(old, new)| Some((old.ssa?, self.ssa(new)))).collect();
        let ir::Function { stencil, .. } = &mut self.function;
        for ssa in needed.into_iter().filter(|&ssa| !dependents.roots.contains(&Some(ssa))) {
            let copy = stencil.dfg.clone_inst(stencil.dfg.value_def(ssa).unwrap_inst());
            stencil.dfg.map_inst_values(copy, |operand| copies.get(&operand).copied().unwrap_or(operand));
            stencil.layout.append_inst(copy, self.block);
            copies.insert(ssa, stencil.dfg.first_result(copy));
        }
        for value in values {
            value.ssa = value.ssa.map(|ssa| copies[&ssa]);
        }
    }

    /// The other operand and the constant, if the value is this operation with a constant on its right.
    fn with_constant(&self, ssa: ir::Value, wanted: Opcode) -> Option<(ir::Value, u64)> {
        let InstructionData::Binary { opcode, args: [left, right] } = self.definition(ssa)? else { return None };
        match self.definition(right)? {
            InstructionData::UnaryImm { opcode: Opcode::Iconst, imm } if opcode == wanted => {
                Some((left, imm.bits() as u64))
            }
            _ => None,
        }
    }

    /// Whether it is a float or a predicate that comes from arithmetic. An integer is about as soon computed again as it is reloaded.
    pub fn is_computed(&self, value: Value) -> bool {
        (value.ty.is_float() || value.is_predicate())
            && value.ssa.and_then(|ssa| self.definition(ssa)).is_some_and(|it| !it.opcode().can_load())
    }

    /// A value that was used before, with the range that was noted then.
    fn earlier(&self, ssa: ir::Value) -> Value {
        let value = self.unknown(ssa);
        value.within(Range::up_to(self.highest[ssa].min(value.range.high)))
    }

    /// The predicate that this one is the opposite of.
    pub(super) fn opposite(&self, predicate: Value) -> Option<Value> {
        let InstructionData::IntCompare { cond: IntCC::Equal, args: [inner, zero], .. } =
            self.definition(predicate.ssa?)?
        else {
            return None;
        };
        let is_zero = matches!(self.definition(zero)?, InstructionData::UnaryImm { imm, .. } if imm.bits() == 0);
        Some(self.earlier(inner)).filter(|inner| is_zero && inner.is_predicate())
    }

    /// What a value is where a condition holds or does not, if it was selected by that condition.
    pub(super) fn given(&self, value: Value, condition: Value, holds: bool) -> Value {
        match value.ssa.and_then(|ssa| self.definition(ssa)) {
            Some(InstructionData::Ternary { opcode: Opcode::Select, args }) if Some(args[0]) == condition.ssa => {
                self.earlier(args[if holds { 1 } else { 2 }])
            }
            _ => value,
        }
    }

    /// The sum of the constants that a value adds to other things.
    pub fn constant_term(&self, value: Value) -> u64 {
        const PATIENCE: usize = 16;
        let (mut sum, mut pending) = (value.known().unwrap_or(0), Vec::from_iter(value.ssa));
        for _ in 0..PATIENCE {
            match pending.pop().and_then(|ssa| self.definition(ssa)) {
                Some(InstructionData::Binary { opcode: Opcode::Iadd, args }) => pending.extend(args),
                Some(InstructionData::UnaryImm { opcode: Opcode::Iconst, imm }) => {
                    sum = sum.wrapping_add(imm.bits() as u64)
                }
                _ => {}
            }
        }
        sum
    }

    /// What a value is a constant away from.
    pub fn without_offset(&self, value: Value) -> Option<ir::Value> {
        std::iter::successors(value.ssa, |&ssa| Some(self.with_constant(ssa, Opcode::Iadd)?.0)).last()
    }

    /// `n`, if `b` is `a / n * n`. Compilers write a remainder as `a` less that.
    pub(super) fn divisor_if_rounded_down(&self, a: Value, b: Value) -> Option<u64> {
        let (quotient, factor) = self.with_constant(b.ssa?, Opcode::Imul)?;
        (self.with_constant(quotient, Opcode::Udiv)? == (a.ssa?, factor)).then_some(factor)
    }

    /// Whether the value was computed as `row * width + column`, in their type or a wider one.
    pub fn is_position(&self, value: Value, row: Value, width: u64, column: Value) -> bool {
        let unextended = |ssa| match self.definition(ssa) {
            Some(InstructionData::Unary { opcode: Opcode::Uextend, arg }) => arg,
            _ => ssa,
        };
        let Some(InstructionData::Binary { opcode: Opcode::Iadd, args: [a, b] }) =
            value.ssa.and_then(|ssa| self.definition(ssa))
        else {
            return false;
        };
        [(a, b), (b, a)].into_iter().any(|(start, offset)| {
            let product = self.with_constant(unextended(start), Opcode::Imul);
            product.is_some_and(|(scaled, factor)| factor == width && Some(unextended(scaled)) == row.ssa)
                && Some(unextended(offset)) == column.ssa
        })
    }
}
