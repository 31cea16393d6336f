//! A program's control flow: its basic blocks, the registers that are live into each, and its loops.

use std::ops::Range;

use super::program::{BUDGET, Instruction, ParsedKernel, Register, cost};
use crate::error::{Result, ensure};
use crate::sorting;

/// Bounds the memory that a damaged or enormous kernel can take.
const MAX_LIVE_PAIRS: usize = 64 << 20;

#[derive(Debug, Default)]
pub(super) struct Block {
    pub instructions: Range<usize>,
    pub predecessors: Vec<usize>,
    /// The registers whose values on entry may be read later.
    pub live: Vec<Register>,
}

/// The reachable blocks in reverse postorder: an edge goes to an earlier block, or the same, only to close a loop.
#[derive(Debug)]
pub(super) struct Flow {
    pub blocks: Vec<Block>,
    /// For each instruction that starts a reachable block, that block.
    block_at: Vec<usize>,
    /// For each register, whether no block lists it as live, since its one value is good wherever it is read.
    pub is_single: Vec<bool>,
}

/// What may happen between one visit to a loop's first block and the next.
#[derive(Debug)]
pub(super) struct Loop {
    /// For each live register of that block, whether it may be written.
    pub written: Vec<bool>,
    pub waits: bool,
    /// The loop can be entered elsewhere too, so nothing is known at its first block.
    pub irreducible: bool,
    /// What a turn takes from the budget.
    pub cost: u64,
}

impl Flow {
    /// Without `lists_all`, the registers that are written once, before every read, are left out of the live ones.
    pub fn new(program: &ParsedKernel, lists_all: bool) -> Result<Self> {
        let instructions = &program.instructions;
        let mut starts = vec![false; instructions.len() + 1];
        for (index, instruction) in instructions.iter().enumerate() {
            for target in instruction.targets() {
                (starts[target], starts[index + 1]) = (true, true);
            }
            starts[index + 1] |= !instruction.falls_through() || instruction.opcode.waits();
        }
        let end_of = |start: usize| (start + 1..).find(|&index| starts[index]).expect("the last instruction exits");
        let successors = |end: usize| {
            let last = &instructions[end - 1];
            last.targets().chain(last.falls_through().then_some(end))
        };

        let mut seen = vec![false; instructions.len()];
        let mut postorder = Vec::new();
        let visit = |start: usize| (start..end_of(start), successors(end_of(start)));
        let mut stack = vec![visit(0)];
        while let Some((span, next)) = stack.last_mut() {
            match next.next() {
                Some(start) if !std::mem::replace(&mut seen[start], true) => stack.push(visit(start)),
                Some(_) => {}
                None => {
                    postorder.push(Block { instructions: span.clone(), ..Block::default() });
                    stack.pop();
                }
            }
        }
        postorder.reverse();

        let mut flow = Self {
            blocks: postorder,
            block_at: vec![0; instructions.len()],
            is_single: vec![false; program.registers.len()],
        };
        for (index, block) in flow.blocks.iter().enumerate() {
            flow.block_at[block.instructions.start] = index;
        }
        for index in 0..flow.blocks.len() {
            for start in successors(flow.blocks[index].instructions.end) {
                flow.blocks[flow.block_at[start]].predecessors.push(index);
            }
        }
        flow.find_live_registers(program, lists_all)?;
        Ok(flow)
    }

    /// The block that starts at an instruction.
    pub fn block_at(&self, instruction: usize) -> usize {
        self.block_at[instruction]
    }

    /// Numbers the blocks so that each comes first in a range of those that can only be reached through it.
    fn dominated(&self) -> Vec<Range<usize>> {
        const UNKNOWN: usize = usize::MAX;
        let mut parents = vec![UNKNOWN; self.blocks.len()];
        let mut has_changed = true;
        parents[0] = 0;
        while std::mem::take(&mut has_changed) {
            for (index, block) in self.blocks.iter().enumerate().skip(1) {
                let common = |mut a: usize, mut b: usize| {
                    while a != b {
                        if a > b { a = parents[a] } else { b = parents[b] }
                    }
                    a
                };
                let known = block.predecessors.iter().copied().filter(|&it| parents[it] != UNKNOWN);
                let parent = known.reduce(common).expect("a block follows one of its predecessors");
                has_changed |= std::mem::replace(&mut parents[index], parent) != parent;
            }
        }
        let mut sizes = vec![1; parents.len()];
        (1..parents.len()).rev().for_each(|index| sizes[parents[index]] += sizes[index]);
        let (mut ranges, mut next) = (vec![0..sizes[0]; parents.len()], vec![1; parents.len()]);
        for index in 1..parents.len() {
            let start = next[parents[index]];
            (ranges[index], next[index]) = (start..start + sizes[index], start + 1);
            next[parents[index]] += sizes[index];
        }
        ranges
    }

    /// Walks back from each read of a register to the writes that reach it.
    fn find_live_registers(&mut self, program: &ParsedKernel, lists_all: bool) -> Result<()> {
        const NONE: usize = usize::MAX;
        let (mut reads, mut writes) = (Vec::new(), Vec::new());
        let mut written_in = vec![NONE; program.registers.len()];
        for (index, block) in self.blocks.iter_mut().enumerate() {
            block.live.push(BUDGET);
            for instruction in &program.instructions[block.instructions.clone()] {
                reads.extend(instruction.read().filter(|&read| written_in[read] != index).map(|read| (read, index)));
                for register in instruction.written() {
                    written_in[register] = index;
                    writes.push((register, index));
                }
            }
        }
        sorting::sort(&mut reads);
        sorting::sort(&mut writes);
        if !lists_all {
            let dominated = self.dominated();
            for same in writes.chunk_by(|a, b| a.0 == b.0) {
                self.is_single[same[0].0] = same.len() == 1;
            }
            for &(register, reader) in &reads {
                self.is_single[register] &= written_in[register] != reader
                    && dominated
                        .get(written_in[register])
                        .is_some_and(|blocks| blocks.contains(&dominated[reader].start));
            }
            reads.retain(|&(register, _)| !self.is_single[register]);
        }

        let mut writes = writes.into_iter().peekable();
        let mut last_written = vec![NONE; self.blocks.len()];
        let (mut pending, mut pairs) = (Vec::new(), 0);
        for (register, reader) in reads {
            while let Some((written, block)) = writes.next_if(|&(written, _)| written <= register) {
                last_written[block] = written;
            }
            pending.push(reader);
            while let Some(index) = pending.pop() {
                let block = &mut self.blocks[index];
                if block.live.last() != Some(&register) {
                    block.live.push(register);
                    pending.extend(block.predecessors.iter().filter(|&&before| last_written[before] != register));
                    pairs += block.predecessors.len();
                }
            }
            ensure!(
                pairs <= if lists_all { MAX_LIVE_PAIRS / 8 } else { MAX_LIVE_PAIRS },
                LimitExceeded,
                "too many registers live across its branches; split the kernel"
            );
        }
        Ok(())
    }

    /// Describes the loop that starts at block `header`.
    pub fn loop_at(&self, header: usize, program: &ParsedKernel) -> Loop {
        let Block { predecessors, live, .. } = &self.blocks[header];
        let mut inside = std::collections::HashSet::from([header]);
        let mut pending: Vec<usize> = predecessors.iter().copied().filter(|&latch| latch >= header).collect();
        let mut irreducible = false;
        while let Some(index) = pending.pop() {
            // The first block of a loop with one entrance comes before all its others.
            irreducible |= index < header;
            if index > header && inside.insert(index) {
                pending.extend(&self.blocks[index].predecessors);
            }
        }

        let body = || inside.iter().flat_map(|&index| &program.instructions[self.blocks[index].instructions.clone()]);
        let mut written = vec![irreducible; live.len()];
        for register in body().flat_map(Instruction::written).chain([BUDGET]) {
            if let Ok(position) = live.binary_search(&register) {
                written[position] = true;
            }
        }
        Loop { written, waits: body().any(|instruction| instruction.opcode.waits()), irreducible, cost: cost(body()) }
    }
}
