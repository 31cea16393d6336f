//! Branches, and the merging of what is known where they meet.

use cranelift_codegen::ir::{self, condcodes::IntCC};

use super::registers::Slot;
use super::{Translator, long, machine_type, unsupported_form};
use crate::error::Result;
use crate::ptx::builder::Value;
use crate::ptx::isa::{Opcode, Type};
use crate::ptx::program::{BUDGET, Instruction, Operand, Register};
use crate::ptx::range::Range;
use crate::ptx::run::{Cause, Frame};

/// A way into a block of the program that has not been translated yet.
pub(super) struct Edge {
    /// Lacks its last instruction, which is added once all the edges are known.
    from: ir::Block,
    /// The slot of each live register.
    slots: Vec<Slot>,
}

/// A block whose parameters are the values of some registers.
#[derive(Clone)]
pub(super) struct Header {
    block: ir::Block,
    /// Each parameter's position among the live registers, and its type.
    parameters: Vec<(usize, ir::Type)>,
    /// What a jump back to it takes from the budget.
    cost: u64,
}

impl Translator<'_> {
    pub(super) fn control(&mut self, instruction: &Instruction) -> Result<()> {
        match (instruction.opcode, &instruction.operands[..]) {
            (Opcode::Bra, &[Operand::Label(target)]) => self.go_to(target),
            (Opcode::Bra, &[Operand::Label(target), ref guard]) => {
                let next = self.flow.blocks[self.current].instructions.end;
                let condition = self.read(guard, Type::Pred)?;
                if let Some(taken) = condition.known() {
                    self.go_to(if taken != 0 { target } else { next });
                    return Ok(());
                }
                if self.can_skip_to(target) {
                    self.skip(condition, target);
                    self.go_to(next);
                    return Ok(());
                }
                let sides = [(self.b.new_block(), target), (self.b.new_block(), next)];
                self.b.branch(condition, sides[0].0, sides[1].0);
                self.go_to_each(sides);
            }
            (Opcode::Brx, _) if self.is_for_lanes() => {
                let index = self.source(instruction, 0)?;
                for (target, number) in instruction.targets().zip(0..) {
                    let (is_chosen, chosen, other) = (
                        self.b.compare(IntCC::Equal, index, index.like(number)),
                        self.b.new_block(),
                        self.b.new_block(),
                    );
                    self.b.branch(is_chosen, chosen, other);
                    self.go_to_each([(chosen, target)]);
                    self.b.block = other;
                }
                self.fail(Cause::Trap, long(0));
            }
            (Opcode::Brx, _) => {
                let index = self.source(instruction, 0)?;
                let blocks: Vec<ir::Block> = instruction.targets().map(|_| self.b.new_block()).collect();
                let beyond = self.b.new_cold_block();
                self.b.switch(index, &blocks, beyond);
                self.b.block = beyond;
                self.fail(Cause::Trap, long(0));
                self.go_to_each(blocks.into_iter().zip(instruction.targets()));
            }
            (Opcode::Exit, _) => self.exit(),
            (Opcode::Trap, _) => self.fail(Cause::Trap, long(0)),
            _ => return Err(unsupported_form()),
        }
        Ok(())
    }

    fn go_to_each(&mut self, sides: impl IntoIterator<Item = (ir::Block, usize)>) {
        for (block, target) in sides {
            self.b.block = block;
            self.go_to(target);
        }
    }

    /// Leaves the current block for the one that starts at `instruction`. The slots stay as they are.
    pub(super) fn go_to(&mut self, instruction: usize) {
        let target = self.flow.block_at(instruction);
        let live = &self.flow.blocks[target].live;
        let mut edge = Edge { from: self.b.block, slots: live.iter().map(|&register| self.slot(register)).collect() };
        self.join_skips(target, &mut edge.slots);
        if target > self.current {
            self.open_edges += 1;
            return self.edges[target].push(edge);
        }
        let Some(header) = self.headers[target].clone() else {
            // Only a loop with several entrances is translated when nothing leads into it, and so this never runs.
            return if self.dead_loops.contains(&target) {
                self.fail(Cause::Trap, long(0))
            } else {
                self.missed_loops.push(target)
            };
        };
        if self.is_for_lanes() {
            self.sites.loops[header.block] = (header.cost, self.line);
            return self.finish_edge(&edge, &header, live);
        }
        let budget = self.get(BUDGET);
        let has_budget = self.b.compare(IntCC::UnsignedGreaterThanOrEqual, budget, long(header.cost));
        self.fail_unless(has_budget, Cause::Budget, long(0));
        edge.slots[BUDGET] = Slot::Held(self.b.sub(budget, long(header.cost)));
        edge.from = self.b.block;
        self.finish_edge(&edge, &header, live);
    }

    fn finish_edge(&mut self, edge: &Edge, header: &Header, live: &[Register]) {
        self.b.block = edge.from;
        let argument = |&(position, ty): &(usize, ir::Type)| {
            let value = self.hold(live[position], edge.slots[position]);
            if self.varies(value) {
                // A parameter cannot be computed again.
                self.survey.stop();
            }
            self.b.cast(value, ty)
        };
        let arguments: Vec<Value> = header.parameters.iter().map(argument).collect();
        self.b.jump(header.block, &arguments);
    }

    /// Has a value computed here, before a loop. Cranelift computes each where it is first used, and lifts it out of
    /// only one loop if it has a constant operand.
    fn pin(&mut self, value: Value) {
        if !self.is_for_lanes() && self.b.is_computed(value) && self.pinned.insert(self.b.ssa(value)) {
            self.b.store(value, self.thread.frame, std::mem::offset_of!(Frame, fault_detail));
        }
    }

    /// Starts a block of the program from the edges into it. Returns false if it cannot be reached.
    pub(super) fn enter(&mut self, index: usize, repeats: bool) -> bool {
        let edges = std::mem::take(&mut self.edges[index]);
        self.open_edges -= edges.len();
        let repeated = repeats.then(|| self.flow.loop_at(index, self.task.program));
        if edges.is_empty() && !repeated.as_ref().is_some_and(|repeated| repeated.irreducible) {
            self.dead_loops.extend(repeats.then_some(index));
            return false;
        }
        if repeats {
            self.has_met_loop = true;
            self.survey.stop();
        }
        self.current = index;
        let live = &self.flow.blocks[index].live;
        if let ([edge], None) = (&edges[..], &repeated) {
            self.b.block = edge.from;
            live.iter().zip(&edge.slots).for_each(|(&register, &slot)| self.set_slot(register, slot));
            return true;
        }

        let cost = repeated.as_ref().map_or(0, |repeated| repeated.cost);
        let mut header = Header { block: self.b.new_block(), parameters: Vec::new(), cost };
        for (position, &register) in live.iter().enumerate() {
            let slots = || edges.iter().map(|edge| edge.slots[position]);
            let computed = slots().find(|slot| slot.range().constant().is_none());
            let ty = computed.map_or(machine_type(self.task.program.registers[register]), Slot::ty);
            let changes = repeated.as_ref().is_some_and(|repeated| repeated.written[position]);
            let range = slots().map(Slot::range).reduce(Range::union).filter(|_| !changes);
            // After a wait, nothing that was computed before it is at hand.
            let crosses_wait = repeated.as_ref().is_some_and(|repeated| repeated.waits) && !self.is_for_lanes();
            let slot = match range {
                Some(Range { low, high }) if low == high => Slot::Held(Value::constant(ty, low)),
                Some(_) if !crosses_wait && slots().all(|slot| slot == edges[0].slots[position]) => {
                    if let (Slot::Held(value), true) = (edges[0].slots[position], repeats) {
                        self.b.block = edges[0].from;
                        self.pin(value);
                    }
                    edges[0].slots[position]
                }
                Some(range) if crosses_wait || slots().any(|slot| matches!(slot, Slot::Saved(..))) => {
                    for edge in &edges {
                        self.b.block = edge.from;
                        self.save(register, edge.slots[position]);
                    }
                    Slot::Saved(ty, range)
                }
                _ => {
                    header.parameters.push((position, ty));
                    Slot::Held(self.b.parameter(header.block, ty).within(range.unwrap_or(Range::any(ty.bits()))))
                }
            };
            self.set_slot(register, slot);
        }
        for edge in &edges {
            self.finish_edge(edge, &header, live);
        }
        self.b.block = header.block;
        self.headers[index] = repeats.then_some(header);
        true
    }
}
