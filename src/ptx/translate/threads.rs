//! The loops that run a kernel's body once for each thread.
//!
//! Threads that never wait run to their end, block after block, in one call. Where threads wait for each other, a call
//! runs each thread of one block that is free to go on, up to its next wait.

use std::mem::offset_of;

use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{self, InstBuilder, condcodes::IntCC};

use super::registers::Slot;
use super::{Task, Translator, Way, int, long};
use crate::error::{Result, ensure};
use crate::ptx::builder::{Builder, Value};
use crate::ptx::flow::Flow;
use crate::ptx::isa::{Modifier, Opcode, Type};
use crate::ptx::program::{BUDGET, Operand};
use crate::ptx::range::Range;
use crate::ptx::run::{Frame, ThreadState};
use crate::ptx::space::Store;

/// The most memory that the threads of a block may need while they wait.
const MAX_SCRATCH_BYTES: usize = 128 << 20;

/// What the body knows about the thread that runs it.
pub(super) struct Thread {
    pub frame: Value,
    /// The linear indices of the block in the grid, and of the thread in the block.
    pub block: Value,
    pub index: Value,
    /// Host pointers: to each [`Store`], to the thread's [`ThreadState`], and to its first saved register.
    pub stores: [Value; Store::ALL.len()],
    pub state: Value,
    pub saved: Value,
    /// The budget as it stands when the thread starts or goes on.
    pub budget: Value,
    /// Takes the budget, and starts the next thread.
    pub next: ir::Block,
    /// Takes a fault's site and detail, and returns.
    pub failed: ir::Block,
}

impl Thread {
    pub fn new(b: &mut Builder) -> Self {
        let frame = b.parameter(b.block, I64);
        let stores = Store::ALL.map(|store| b.load_fixed(frame, offset_of!(Frame, stores) + store as usize * 8));
        let (next, failed) = (b.new_block(), b.new_cold_block());
        Self {
            frame,
            block: int(0),
            index: int(0),
            stores,
            state: long(0),
            saved: long(0),
            budget: long(0),
            next,
            failed,
        }
    }
}

/// A counted loop that carries the budget.
struct Counter {
    header: ir::Block,
    index: Value,
    count: Value,
}

#[derive(Default)]
pub(super) struct ThreadLoops {
    last_block_threads: u64,
    /// The outermost first.
    counters: Vec<Counter>,
    /// The block that is to choose where a thread goes on, and the start of the body.
    dispatch: Option<(ir::Block, ir::Block)>,
}

impl ThreadLoops {
    pub fn new(last_block_threads: u64) -> Self {
        Self { last_block_threads, ..Self::default() }
    }
}

impl Translator<'_> {
    pub(super) fn threads_in_largest_block(&self) -> u64 {
        let launch = self.task.launch;
        if launch.blocks() == 1 { self.loops.last_block_threads } else { launch.threads_per_block() }
    }

    /// If the value is the thread's index in the whole grid, it is below that of the first thread that is skipped.
    /// The ranges of its two parts cannot tell that.
    pub(super) fn narrow_global_index(&self, value: Value) -> Value {
        let (blocks, threads) = (self.task.launch.blocks(), self.task.launch.threads_per_block());
        if !self.b.is_position(value, self.thread.block, threads, self.thread.index) {
            return value;
        }
        value.within(Range::up_to((blocks - 1) * threads + self.loops.last_block_threads - 1))
    }

    fn open_counter(&mut self, count: Value, budget: &mut Value) -> Counter {
        let header = self.b.new_block();
        self.b.jump(header, &[int(0), *budget]);
        self.b.block = header;
        let index = self.b.parameter(header, I32).within(Range::up_to(count.range.high - 1));
        *budget = self.b.parameter(header, I64);
        Counter { header, index, count }
    }

    pub(super) fn open_thread_loops(&mut self) {
        let Task { program, launch, layout, .. } = self.task;
        let (blocks, threads) = (launch.blocks(), launch.threads_per_block());
        let mut budget = self.b.load(I64, self.thread.frame, offset_of!(Frame, budget));
        let mut loops = std::mem::take(&mut self.loops);
        if program.cooperates {
            self.thread.block =
                self.b.load(I32, self.thread.frame, offset_of!(Frame, block)).within(Range::up_to(blocks - 1));
        } else if blocks > 1 {
            loops.counters.push(self.open_counter(int(blocks), &mut budget));
            self.thread.block = loops.counters[0].index;
        }
        let is_last = self.b.compare(IntCC::Equal, self.thread.block, int(blocks - 1));
        let count = self.b.select(is_last, int(loops.last_block_threads), int(threads));
        if count.known() != Some(1) {
            let counter = self.open_counter(count, &mut budget);
            self.thread.index = counter.index;
            loops.counters.push(counter);
        }
        self.set_slot(BUDGET, Slot::Held(budget));
        if program.cooperates {
            let states = self.b.load_fixed(self.thread.frame, offset_of!(Frame, states));
            let saved = self.b.add(states, long(threads * size_of::<ThreadState>() as u64));
            let locals = self.thread.stores[Store::Local as usize];
            self.thread.stores[Store::Local as usize] = self.own_element(locals, layout.local_stride);
            self.thread.state = self.own_element(states, size_of::<ThreadState>());
            self.thread.saved = self.own_element(saved, size_of::<u64>());
            self.thread.budget = budget;

            let stopped = self.b.load(I32, self.thread.state, offset_of!(ThreadState, stopped));
            self.b.jump_if(stopped, self.thread.next, &[budget]);
            self.b.store(int(1), self.thread.state, offset_of!(ThreadState, stopped));
            let start = self.b.new_block();
            loops.dispatch = Some((std::mem::replace(&mut self.b.block, start), start));
        }
        self.loops = loops;
    }

    /// The address of this thread's element of an array.
    fn own_element(&mut self, array: Value, stride: usize) -> Value {
        let index = self.b.resize(self.thread.index, I64, false);
        let offset = self.b.mul(index, long(stride as u64));
        self.b.add(array, offset)
    }

    pub(super) fn close_thread_loops(&mut self) -> Result<()> {
        let loops = std::mem::take(&mut self.loops);
        self.sites.saved_bytes = self.registers.row_count * self.row_bytes();
        ensure!(
            self.task.layout.states_at + self.sites.saved_bytes <= MAX_SCRATCH_BYTES,
            LimitExceeded,
            "the threads of a block need over {MAX_SCRATCH_BYTES} bytes; launch it with a smaller block"
        );
        if let Some((dispatch, start)) = loops.dispatch {
            self.b.block = dispatch;
            let site = self.b.load(I32, self.thread.state, offset_of!(ThreadState, site));
            self.b.switch(site, &self.resumes, start);
        }

        self.b.block = self.thread.next;
        let budget = self.b.parameter(self.thread.next, I64);
        for Counter { header, index, count } in loops.counters.into_iter().rev() {
            let following = self.b.add(index, int(1));
            let more = self.b.compare(IntCC::NotEqual, following, count);
            self.b.jump_if(more, header, &[following, budget]);
        }
        self.b.store(budget, self.thread.frame, offset_of!(Frame, budget));
        self.return_status(int(0));

        self.b.block = self.thread.failed;
        let [site, detail] = [I32, I64].map(|ty| self.b.parameter(self.thread.failed, ty));
        self.b.store(detail, self.thread.frame, offset_of!(Frame, fault_detail));
        self.return_status(site);
        Ok(())
    }

    fn return_status(&mut self, status: Value) {
        let status = self.b.ssa(status);
        self.b.cursor().ins().return_(&[status]);
    }

    /// Notes where the thread stopped, and goes on to the next.
    pub(super) fn stop(&mut self, site: u32) {
        if self.task.program.cooperates && !self.is_for_lanes() {
            self.b.store(int(site.into()), self.thread.state, offset_of!(ThreadState, site));
        }
        let budget = self.get(BUDGET);
        self.b.jump(self.thread.next, &[budget]);
    }

    pub(super) fn exit(&mut self) {
        self.stop(ThreadState::EXITED);
    }

    /// Whether the ranges of the thread's indices alone lead it to an `exit`, with no effect on the way.
    fn leaves_at_once(&mut self) -> bool {
        const PATIENCE: usize = 2000;
        let mut index = 0;
        for _ in 0..PATIENCE {
            let instruction = &self.task.program.instructions[index];
            index += 1;
            match (instruction.opcode, &instruction.operands[..]) {
                (Opcode::Exit, _) => return true,
                (Opcode::Bra, &[Operand::Label(target)]) => index = target,
                (Opcode::Bra, &[Operand::Label(target), ref guard]) => {
                    match self.read(guard, Type::Pred).ok().and_then(Value::known) {
                        Some(0) => {}
                        Some(_) => index = target,
                        None => return false,
                    }
                }
                (opcode, _) if opcode == Opcode::Bra || opcode.has_effect() => return false,
                (Opcode::Ld, _) if !instruction.has(Modifier::Param) => return false,
                _ if self.instruction(instruction).is_err() || !self.sites.faults.is_empty() => return false,
                _ => {}
            }
        }
        false
    }
}

/// How many threads of the last block must run. Those after them provably leave at once.
pub(super) fn needed_in_last_block(task: Task<'_>, flow: &Flow) -> u64 {
    let threads = task.launch.threads_per_block();
    let idle_from = |first: u64| {
        let mut probe = Translator::new(Task { way: Way::Threads, ..task }, flow, threads);
        probe.thread.block = int(task.launch.blocks() - 1);
        probe.thread.index = probe.b.load(I32, probe.thread.frame, 0).within(Range { low: first, high: threads - 1 });
        probe.leaves_at_once()
    };
    let (mut at_least, mut enough) = (1, threads);
    while !task.program.cooperates && at_least < enough {
        let middle = at_least.midpoint(enough);
        if idle_from(middle) {
            enough = middle;
        } else {
            at_least = middle + 1;
        }
    }
    enough
}
