//! Runs once what every thread would compute alike at its start, such as the sine of a robot's heading.
//!
//! A first translation surveys how far all threads take one path, reading only memory that the kernel never writes.
//! A second starts the loop over threads there. What that prologue computed from a thread's indices has no effects,
//! and is computed again inside the loop.

use cranelift_codegen::ir::types::{I32, I64};

use super::Translator;
use crate::ptx::builder::{Dependents, Value};
use crate::ptx::isa::{Modifier, Opcode};
use crate::ptx::program::{Instruction, Operand};
use crate::ptx::range::Range;
use crate::ptx::run::Frame;
use crate::ptx::space::Store;

/// A prologue may write local memory up to this size, as every sine does. Each thread then starts with a copy.
const MAX_COPIED_LOCAL_BYTES: usize = 128;

/// Bounds the time spent looking for a write to what the prologue reads.
const MAX_READS: usize = 256;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Prologue {
    /// The first instruction that each thread runs itself.
    pub end: usize,
    writes_local: bool,
}

#[derive(Default)]
pub(super) struct Survey {
    /// The values that differ between threads, for as long as the prologue can grow.
    varying: Option<Dependents>,
    writes_local: bool,
    longest: Prologue,
    /// The addresses of each read, and the longest prologue that is without it.
    reads: Vec<(Range, Prologue)>,
    /// The addresses of every write in the kernel.
    writes: Vec<Range>,
}

impl Survey {
    pub fn stop(&mut self) {
        self.varying = None;
    }

    /// Notes an access that may be to memory that threads share.
    pub fn access(&mut self, address: Range, bytes: u32, writes: bool) {
        let touched = Range { high: address.high.saturating_add(u64::from(bytes) - 1), ..address };
        if writes {
            self.writes.push(touched);
        } else if self.varying.is_some() {
            self.reads.push((touched, self.longest));
        }
    }

    /// The longest prologue that changes no result, if it reads anything.
    pub fn prologue(&self) -> Option<Prologue> {
        let is_written = |read: Range| self.writes.iter().any(|&write| write.equal(read) != Some(false));
        let first_written = self.reads.iter().find(|&&(read, _)| is_written(read));
        let prologue = first_written.map_or(self.longest, |&(_, without)| without);
        (prologue.end != self.reads.first()?.1.end).then_some(prologue)
    }
}

impl Translator<'_> {
    /// Makes the code that follows that of the first thread, but with nothing known that is untrue of another.
    pub(super) fn start_prologue(&mut self) {
        let launch = self.task.launch;
        let [block, index] =
            [(launch.blocks(), false), (self.threads_in_largest_block(), true)].map(|(count, of_thread)| {
                // It is zero where threads never wait, and no other kernel has a prologue.
                let index = self.b.load(I32, self.thread.frame, std::mem::offset_of!(Frame, block));
                self.note(super::Effect::Index { of_thread });
                index.within(Range::up_to(count - 1))
            });
        (self.thread.block, self.thread.index) = (block, index);
    }

    /// Opens the loops over threads, and gives each thread what the prologue would have left it.
    pub(super) fn end_prologue(&mut self, prologue: Prologue) {
        let locals = self.thread.stores[Store::Local as usize];
        let offsets = (0..if prologue.writes_local { self.task.layout.local_stride } else { 0 }).step_by(8);
        let words: Vec<(Value, usize)> = offsets.map(|offset| (self.b.load(I64, locals, offset), offset)).collect();
        let first_thread = [self.thread.block, self.thread.index];
        let mut registers = self.held_registers();

        self.open_thread_loops();
        let this_thread = [self.thread.block, self.thread.index];
        for (word, offset) in words {
            self.b.store(word, locals, offset);
        }
        self.b.recompute(registers.iter_mut().map(|(_, value)| value), first_thread, this_thread);
        for (register, value) in registers {
            self.set_slot(register, super::Slot::Held(value));
        }
        let is_shared = this_thread.iter().any(|index| index.known().is_none());
        if prologue.end == 0 && is_shared && !self.task.program.cooperates {
            self.survey.varying = Some(Dependents::of(this_thread));
        }
    }

    /// Notes that a prologue could end before this instruction, and whether it could go on past it.
    pub(super) fn survey_instruction(&mut self, index: usize, instruction: &Instruction) {
        if self.survey.varying.is_none() {
            return;
        }
        if self.open_edges == 0 {
            self.survey.longest = Prologue { end: index, writes_local: self.survey.writes_local };
        }
        let mut operands = instruction.operands.iter().flat_map(Operand::members);
        let varies = operands.any(|operand| matches!(operand, Operand::Special(..)))
            || instruction.read().any(|register| {
                let value = self.get(register);
                self.varies(value)
            });
        let is_alike = match instruction.opcode {
            Opcode::Bra | Opcode::Ld => !varies && self.survey.reads.len() < MAX_READS,
            Opcode::St if instruction.has(Modifier::Local) => {
                self.survey.writes_local = true;
                !varies && self.task.layout.local_stride <= MAX_COPIED_LOCAL_BYTES
            }
            opcode => !opcode.has_effect(),
        };
        if !is_alike {
            self.survey.stop();
        }
    }

    /// Whether the survey goes on, and has found that the value differs between threads.
    pub(super) fn varies(&mut self, value: Value) -> bool {
        self.survey.varying.as_mut().is_some_and(|varying| varying.contains(&self.b, value))
    }
}
