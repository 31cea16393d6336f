//! Runs a batch of threads in lock-step: one operation at a time, over arrays with a lane for each thread.
//!
//! The operations come from the same translation that Cranelift would compile, so both ways give the same bits. Each
//! is a loop that was compiled with Spinal, for vector instructions, so a huge kernel needs no compiling. In a smaller
//! one, stretches of simple operations are [`fused`].
//!
//! - Blocks are numbered so that every edge leads forward, but for one at the end of each loop. The lanes at the lowest
//!   block run and the others wait, which joins them again as early as can be.
//! - A value that is the same in all lanes is computed once. That is found as they run, by a tag on each value.
//! - Integers of 64 bits take 32 wherever their range or their use allows.

mod arithmetic;
mod fused;
mod lower;
mod machine;
mod memory;
mod order;
mod routine;
mod slots;
mod waits;

use std::ops::Range;

pub(super) use self::fused::Fusing;
pub(super) use self::machine::Machine;
use self::routine::Run;
pub(crate) use self::routine::Vectors;
use super::run::math::Function;
use super::run::{ThreadState, Wait};
use super::space::{Layout, Store};
use super::translate::{Access, Task, Translation};
use crate::error::{Result, ensure};

/// The lanes that an operation takes at a time. A mask has a `u16` for each such chunk.
const CHUNK: usize = 16;
/// About the lanes of a batch. Their values then stay in the first-level cache.
const BATCH_LANES: usize = 256;
/// The most lanes of a batch that has a block in each lane of a chunk.
const MOST_LANES: usize = 4096;
const MAX_SCRATCH_BYTES: usize = 256 << 20;

/// Which thread each lane is.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Batch {
    /// So many threads that follow each other in the grid. They share nothing.
    Threads(usize),
    /// The threads of one block.
    Block,
    /// Chunk `t` holds thread `t` of 16 blocks. Threads of one number tend to take one path, and to use one address of
    /// their shared memory, so tile kernels keep their chunks full.
    Blocks,
}

pub(super) struct Program {
    ops: Vec<Op>,
    blocks: Vec<Block>,
    fused: Vec<fused::Fused>,
    accesses: Vec<Access>,
    functions: Vec<Function>,
    /// Each with its line, and the block after it.
    waits: Vec<(Wait, u32)>,
    resumes: Vec<u32>,
    /// Each constant's place among the registers, its bits, and whether they are 64.
    constants: Vec<(u32, u64, bool)>,
    batch: Batch,
    lanes: usize,
    threads_per_block: usize,
    /// Those of the whole launch that have work.
    threads: u64,
    scratch: Scratch,
}

/// Operands are offsets among the registers.
#[derive(Clone, Copy)]
struct Op {
    run: Run,
    to: u32,
    from: [u32; 4],
    /// What else its routine needs to know.
    extra: u32,
}

struct Block {
    ops: Range<usize>,
    exit: Exit,
}

#[derive(Clone, Copy)]
enum Exit {
    /// Here and in a branch, lanes that go nowhere leave.
    Jump(u32),
    /// The block's last operation is not run, and only names the operands. Here, that is the condition.
    Branch {
        then: u32,
        otherwise: u32,
    },
    /// Likewise: the value, group, choice and bounds, and the result. The lanes go on in the next block.
    Wait(u32),
    /// Goes back to the start of a loop.
    Repeat {
        start: u32,
        cost: u64,
        line: u32,
    },
    Trap {
        line: u32,
    },
}

/// Where a batch keeps each of its parts.
#[derive(Default)]
struct Scratch {
    /// The registers come first: constants, and then the slots of 32 and of 64 bits.
    narrow: Range<usize>,
    wide: Range<usize>,
    /// A byte for each 64 of the registers: all ones if the value there differs between lanes.
    tags: usize,
    /// Masks: the lanes that run, that have left, that are parked, and then those that wait at each block.
    masks: usize,
    /// The first lane of each chunk in which any runs.
    active: usize,
    /// A bit for each block at which lanes wait.
    pending: usize,
    variables: Range<usize>,
    locals: usize,
    /// One lane's local memory in one piece, for `printf`.
    local_copy: usize,
    states: usize,
    saved: usize,
    bytes: usize,
}

impl Program {
    pub fn new(
        task: Task<'_>,
        translation: &Translation,
        vectors: Vectors,
        fusing: Option<Fusing<'_>>,
    ) -> Result<Self> {
        let (per_block, blocks) = (task.launch.threads_per_block() as usize, task.launch.blocks());
        let threads = (blocks - 1) * per_block as u64 + translation.last_block_threads;
        let is_private = !task.program.cooperates && task.layout.window(Store::Shared).bytes == 0;
        let (batch, lanes) = if is_private {
            let lanes = BATCH_LANES.min(threads as usize).next_multiple_of(CHUNK);
            (Batch::Threads(lanes), lanes)
        } else if task.program.cooperates && 2 * blocks >= CHUNK as u64 && per_block * CHUNK <= MOST_LANES {
            (Batch::Blocks, per_block * CHUNK)
        } else {
            (Batch::Block, per_block.next_multiple_of(CHUNK))
        };
        let mut draft = lower::lower(translation, task.layout, vectors)?;
        let slots::Allocated { ops, blocks, fused, constants, narrow, wide } =
            slots::allocate(&mut draft, lanes, vectors, task.layout, fusing);
        let lower::Draft { accesses, functions, waits, resumes, .. } = draft;
        let scratch = Scratch { narrow, wide, ..Scratch::default() };
        let mut program = Self {
            ops,
            blocks,
            fused,
            accesses,
            functions,
            waits,
            resumes,
            constants,
            batch,
            lanes,
            threads_per_block: per_block,
            threads,
            scratch,
        };
        program.lay_out_scratch(task.layout);
        ensure!(
            program.scratch.bytes <= MAX_SCRATCH_BYTES,
            LimitExceeded,
            "its threads need over {} MiB while they run; launch it with a smaller block, or with smaller local arrays",
            MAX_SCRATCH_BYTES >> 20
        );
        Ok(program)
    }

    fn lay_out_scratch(&mut self, layout: &Layout) {
        let (lanes, chunks, scratch) = (self.lanes, self.lanes / CHUNK, &mut self.scratch);
        let (registers, can_park) = (scratch.wide.end, usize::from(!self.waits.is_empty()));
        let mut end = registers;
        let mut reserve = |bytes: usize| {
            let start = end;
            end += bytes.next_multiple_of(64);
            start
        };
        scratch.tags = reserve(registers / 64);
        scratch.masks = reserve((machine::FIRST_BLOCK_MASK + self.blocks.len()) * chunks * size_of::<u16>());
        scratch.active = reserve(chunks * size_of::<u32>());
        scratch.pending = reserve(self.blocks.len().div_ceil(64) * size_of::<u64>());
        let shared = reserve(layout.locals_at * if self.batch == Batch::Blocks { CHUNK } else { 1 });
        scratch.locals = reserve(layout.local_stride * lanes);
        scratch.local_copy = reserve(layout.local_stride);
        scratch.variables = shared..scratch.local_copy;
        scratch.states = reserve(can_park * lanes * size_of::<ThreadState>());
        scratch.saved = reserve(can_park * registers);
        // With room to align the start.
        scratch.bytes = end + 64;
    }

    pub fn scratch_bytes(&self) -> usize {
        self.scratch.bytes
    }

    /// The threads of a batch, which follow each other in the grid.
    pub fn batch_threads(&self) -> u64 {
        match self.batch {
            Batch::Threads(lanes) => lanes as u64,
            Batch::Block => self.threads_per_block as u64,
            Batch::Blocks => (self.threads_per_block * CHUNK) as u64,
        }
    }

    pub fn threads(&self) -> u64 {
        self.threads
    }

    pub fn batches(&self) -> u64 {
        self.threads.div_ceil(self.batch_threads())
    }

    /// About the cycles that a batch takes, with a guess at its loops.
    pub fn batch_cycles(&self) -> u64 {
        let turns = if self.blocks.iter().any(|block| matches!(block.exit, Exit::Repeat { .. })) { 8 } else { 1 };
        (turns
            * (self.ops.len() + self.fused.iter().map(|it| it.len() / 2).sum::<usize>() + 1)
            * (12 + 3 * self.lanes / CHUNK)) as u64
    }

    /// The lane of a thread of one of a batch's blocks.
    fn lane(&self, block: usize, thread: usize) -> usize {
        if self.batch == Batch::Blocks { thread * CHUNK + block } else { thread }
    }
}
