//! Barriers, shuffles and votes: the thread leaves its operands in its state, and the scheduler leaves the results.

use std::mem::offset_of;

use cranelift_codegen::ir::types::{I8, I32, I64};

use super::registers::Slot;
use super::{Effect, Translator, int, unsupported_form};
use crate::error::Result;
use crate::ptx::builder::Value;
use crate::ptx::isa::{Modifier, Opcode, Type};
use crate::ptx::program::{BUDGET, Instruction};
use crate::ptx::run::{Combine, Exchange, Shuffle, ThreadState, Wait};

const VALUE: usize = offset_of!(ThreadState, value);
const GROUP: usize = offset_of!(ThreadState, group);
const CHOICE: usize = offset_of!(ThreadState, choice);
const BOUNDS: usize = offset_of!(ThreadState, bounds);

impl Translator<'_> {
    pub(super) fn wait(&mut self, instruction: &Instruction) -> Result<()> {
        let (wait, fields) = decode(instruction).ok_or_else(unsupported_form)?;
        if self.is_for_lanes() {
            return self.wait_in_lanes(instruction, wait, &fields);
        }
        if let Wait::Barrier(_) = wait {
            // Stands for every thread, unless a count follows.
            self.b.store(int(0), self.thread.state, GROUP);
        }
        let returns = has_result(instruction)?;
        for (index, &(field, ty)) in fields.iter().enumerate() {
            let value = self.source_as(instruction, usize::from(returns) + index, ty)?;
            let value = self.b.resize(value, if field == VALUE { I64 } else { I32 }, ty.is_signed());
            self.b.store(value, self.thread.state, field);
        }

        let next = self.flow.block_at(self.flow.blocks[self.current].instructions.end);
        for &register in &self.flow.blocks[next].live {
            let slot = self.slot(register);
            let is_needed = register != BUDGET && instruction.written().all(|written| written != register);
            if is_needed {
                let kept = match slot.range().constant() {
                    Some(bits) => Slot::Held(Value::constant(slot.ty(), bits)),
                    None => self.save(register, slot),
                };
                self.set_slot(register, kept);
            }
        }
        self.stop(self.sites.waits.len() as u32);
        self.sites.waits.push((wait, instruction.line));

        self.b.block = self.b.new_block();
        self.resumes.push(self.b.block);
        self.set_slot(BUDGET, Slot::Held(self.thread.budget));
        if returns {
            let result = self.b.load(I32, self.thread.state, offset_of!(ThreadState, result));
            let flag = self.b.load(I8, self.thread.state, offset_of!(ThreadState, flag));
            let flag = self.is_set(flag);
            self.write_pair(&instruction.operands[0], [result, flag])?;
        }
        Ok(())
    }

    fn wait_in_lanes(&mut self, instruction: &Instruction, wait: Wait, fields: &[(usize, Type)]) -> Result<()> {
        let (returns, mut arguments) = (has_result(instruction)?, [int(0); 4]);
        for (index, &(field, ty)) in fields.iter().enumerate() {
            let value = self.source_as(instruction, usize::from(returns) + index, ty)?;
            let position =
                [VALUE, GROUP, CHOICE, BOUNDS].iter().position(|&it| it == field).expect("it is one of them");
            arguments[position] = self.b.resize(value, if field == VALUE { I64 } else { I32 }, ty.is_signed());
        }
        let word = self.effect(Effect::Wait(wait, instruction.line, returns), &arguments, I64);
        let (result, flag) = (self.part(word, I32, 0), self.part(word, I32, 1));
        let flag = self.is_set(flag);
        if returns { self.write_pair(&instruction.operands[0], [result, flag]) } else { Ok(()) }
    }
}

fn has_result(instruction: &Instruction) -> Result<bool> {
    let returns = instruction.opcode != Opcode::Bar || instruction.has(Modifier::Red);
    if returns && instruction.operands[0].members().len() > 2 { Err(unsupported_form()) } else { Ok(returns) }
}

/// What the instruction waits for, and the field and type of each of its sources.
fn decode(instruction: &Instruction) -> Option<(Wait, Vec<(usize, Type)>)> {
    use Modifier as M;
    let [group, choice, bounds] = [GROUP, CHOICE, BOUNDS].map(|field| (field, Type::U32));
    let (value, predicate) = ((VALUE, instruction.ty), (VALUE, Type::Pred));
    let combine = instruction.choose(&[
        (M::Popc, Combine::Add),
        (M::Add, Combine::Add),
        (M::And, Combine::And),
        (M::Or, Combine::Or),
        (M::Xor, Combine::Xor),
        (M::Min, Combine::Min),
        (M::Max, Combine::Max),
    ]);
    let warp = |exchange, fields| Some((Wait::Warp(exchange), fields));
    match (instruction.opcode, instruction.operands.len()) {
        (Opcode::Bar, 1) if instruction.has(M::Warp) => warp(Exchange::Nothing, vec![group]),
        (Opcode::Bar, 3) if instruction.has(M::Red) => Some((Wait::Barrier(combine?), vec![choice, predicate])),
        (Opcode::Bar, 4) if instruction.has(M::Red) => Some((Wait::Barrier(combine?), vec![choice, group, predicate])),
        (Opcode::Bar, 2) if instruction.has(M::Arrive) => Some((Wait::Arrive, vec![choice, group])),
        (Opcode::Bar, count @ ..=2) if instruction.has(M::Sync) => {
            Some((Wait::Barrier(Combine::Or), [choice, group][..count].to_vec()))
        }
        (Opcode::Shfl, _) => {
            let modes = [
                (M::Up, Shuffle::Up),
                (M::Down, Shuffle::Down),
                (M::Bfly, Shuffle::Butterfly),
                (M::Idx, Shuffle::Index),
            ];
            warp(Exchange::Shuffle(instruction.choose(&modes)?), vec![value, choice, bounds, group])
        }
        (Opcode::Vote, _) => {
            let modes = [
                (M::All, Exchange::Reduce(Combine::And)),
                (M::Any, Exchange::Reduce(Combine::Or)),
                (M::Uni, Exchange::Uniform),
                (M::Ballot, Exchange::Ballot),
            ];
            warp(instruction.choose(&modes)?, vec![predicate, group])
        }
        (Opcode::Match, _) => {
            warp(instruction.choose(&[(M::Any, Exchange::MatchAny), (M::All, Exchange::MatchAll)])?, vec![value, group])
        }
        (Opcode::Redux, _) if !instruction.ty.is_float() => warp(Exchange::Reduce(combine?), vec![value, group]),
        (Opcode::ActiveMask, _) => Some((Wait::Converge, Vec::new())),
        _ => None,
    }
}
