//! Turns a branch over a few cheap instructions into selections. On lanes, parting and joining costs more than running
//! those instructions for all.

use super::Translator;
use super::registers::Slot;
use crate::ptx::builder::Value;
use crate::ptx::isa::{Modifier, Opcode};
use crate::ptx::program::Instruction;

const MOST_SKIPPED: usize = 8;

/// A branch that was not made, on the way to its target.
pub(super) struct Skip {
    target: usize,
    is_taken: Value,
    /// Those of the target's live registers, as the branch would have left them.
    slots: Vec<Slot>,
}

fn is_cheap(instruction: &Instruction) -> bool {
    use Opcode::*;
    let is_directed = [Modifier::Rz, Modifier::Rm, Modifier::Rp].into_iter().any(|mode| instruction.has(mode));
    matches!(instruction.opcode, Add | Sub | Mul | Fma | Mad | Abs | Neg | Min | Max | And | Or | Xor | Not | Shl | Shr)
        && !is_directed
        && instruction.ty.half().is_none()
        && instruction.ty.bits() != 16
        || matches!(instruction.opcode, Mov | SetP | SelP)
}

impl Translator<'_> {
    /// Whether all from the end of this block to an instruction is cheap, and has no other way in or out.
    pub(super) fn can_skip_to(&self, target: usize) -> bool {
        let start = self.flow.blocks[self.current].instructions.end;
        if !self.is_for_lanes() || !(start + 1..=start + MOST_SKIPPED).contains(&target) {
            return false;
        }
        let (mut before, mut next) = (self.current, start);
        while next < target {
            let (index, program) = (self.flow.block_at(next), self.task.program);
            let block = &self.flow.blocks[index];
            let is_plain = |it: &Instruction| {
                is_cheap(it) || it.opcode == Opcode::Bra && it.falls_through() && it.targets().eq([target])
            };
            if block.predecessors != [before] || !program.instructions[block.instructions.clone()].iter().all(is_plain)
            {
                return false;
            }
            (before, next) = (index, block.instructions.end);
        }
        self.flow.block_at(target) > before
    }

    pub(super) fn skip(&mut self, is_taken: Value, target: usize) {
        let target = self.flow.block_at(target);
        let slots = self.flow.blocks[target].live.iter().map(|&register| self.slot(register)).collect();
        self.skips.entry(self.current).or_default().push(Skip { target, is_taken, slots });
    }

    /// On leaving a block: joins the skipped branches if they lead to the same place, and else takes them along.
    pub(super) fn join_skips(&mut self, target: usize, slots: &mut [Slot]) {
        let Some(skips) = self.skips.remove(&self.current) else { return };
        if skips[0].target != target {
            self.skips.insert(target, skips);
            return;
        }
        for skip in skips.iter().rev() {
            for ((slot, &other), &register) in slots.iter_mut().zip(&skip.slots).zip(&self.flow.blocks[target].live) {
                if *slot != other {
                    let (otherwise, then) = (self.hold(register, *slot), self.hold(register, other));
                    let ty = if then.known().is_some() { otherwise.ty } else { then.ty };
                    let [then, otherwise] = [then, otherwise].map(|value| self.b.cast(value, ty));
                    *slot = Slot::Held(self.b.select(skip.is_taken, then, otherwise));
                }
            }
        }
    }
}
