//! Translates a program, for one launch, into a Cranelift function: to be compiled, or to be run on lanes.
//!
//! Blocks are visited in order, carrying what is known about each register, so a branch that the launch decides costs
//! nothing and its other side is never translated. A loop is first assumed to run once, as a grid-stride loop usually
//! does; if its backward branch turns out to be possible, translation starts again knowing that.

mod bits;
mod compare;
mod control;
mod convert;
mod effects;
mod exponential;
mod float;
mod integer;
mod memory;
mod prologue;
mod registers;
mod skip;
mod threads;
mod wait;

use std::collections::{HashMap, HashSet};

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir;

use self::control::{Edge, Header};
pub(super) use self::effects::{Access, Atomic, Effect, Fused};
use self::prologue::{Prologue, Survey};
use self::registers::{Registers, Slot};
use self::skip::Skip;
use self::threads::{Thread, ThreadLoops};
use super::builder::{Builder, Value};
use super::flow::Flow;
use super::isa::{Opcode, Type};
use super::parse::quote;
use super::program::Instruction;
use super::run::{Cause, Wait};
use super::space::Layout;
use super::{Launch, ParsedKernel};
use crate::error::{Context, Error, Result, error};

/// Each pass finds the loops that those of the last pass uncover. After these, every loop is taken to repeat.
const HOPEFUL_PASSES: usize = 4;

/// How a launch's threads are run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Way {
    /// One after another, as machine code. The function takes a pointer to a [`Frame`](super::run::Frame), and returns
    /// 0, or 1 more than an index into `faults`.
    Threads,
    /// In lock-step. The function is that of one thread, with [`Effect`]s.
    Lanes,
}

/// What a translation is of.
#[derive(Clone, Copy)]
pub(super) struct Task<'a> {
    pub program: &'a ParsedKernel,
    pub launch: &'a Launch,
    pub layout: &'a Layout,
    pub way: Way,
}

pub(super) struct Translation {
    pub function: ir::Function,
    pub sites: Sites,
    pub highest: SecondaryMap<ir::Value, u64>,
    /// Those after them would leave at once.
    pub last_block_threads: u64,
}

/// What the runner must know about a translated function.
#[derive(Debug, Default)]
pub(super) struct Sites {
    /// Each way to fail, and its line.
    pub faults: Vec<(Cause, u32)>,
    /// Each place where a thread may wait, and its line.
    pub waits: Vec<(Wait, u32)>,
    /// The constant addresses that are accessed, but lie in no window.
    pub stray_addresses: Vec<u64>,
    /// The memory that waiting threads need for their registers.
    pub saved_bytes: usize,
    /// For each array that the kernel reads pointers from and follows them, where the first would be.
    pub pointer_arrays: Vec<u64>,
    pub effects: SecondaryMap<ir::Inst, Option<Effect>>,
    /// For a block that starts a loop: what a turn takes from the budget, and its line.
    pub loops: SecondaryMap<ir::Block, (u64, u32)>,
}

impl Sites {
    pub fn forget_instructions(&mut self) {
        (self.effects, self.loops) = Default::default();
    }
}

struct Translator<'a> {
    task: Task<'a>,
    flow: &'a Flow,
    b: Builder,
    sites: Sites,
    registers: Registers,
    thread: Thread,
    loops: ThreadLoops,
    survey: Survey,
    /// The block of the program that is being translated, and the line in it.
    current: usize,
    line: u32,
    /// For each block of the program: the edges into it so far, and what it expects if it starts a loop.
    edges: Vec<Vec<Edge>>,
    headers: Vec<Option<Header>>,
    /// The branches that are skipped on the way through a block.
    skips: HashMap<usize, Vec<Skip>>,
    /// The edges that lead into blocks that have not been entered yet.
    open_edges: usize,
    /// The blocks that were taken not to start a loop, wrongly.
    missed_loops: Vec<usize>,
    /// The starts of loops that nothing leads into.
    dead_loops: Vec<usize>,
    /// Where a thread goes on after each of `sites.waits`.
    resumes: Vec<ir::Block>,
    has_met_loop: bool,
    /// The values that have been computed before a loop.
    pinned: HashSet<ir::Value>,
    /// For each word that was loaded from an array, the constant part of its address.
    loaded_words: HashMap<ir::Value, u64>,
}

pub(super) fn translate(task: Task<'_>) -> Result<Translation> {
    let flow = Flow::new(task.program, task.way == Way::Threads)?;
    let last_block_threads = threads::needed_in_last_block(task, &flow);
    let mut repeats = vec![false; flow.blocks.len()];
    let mut passes = 0;
    let surveyed = loop {
        let translator = Translator::new(task, &flow, last_block_threads).run(&repeats, Prologue::default())?;
        if translator.missed_loops.is_empty() {
            break translator;
        }
        for header in translator.missed_loops {
            repeats[header] = true;
        }
        passes += 1;
        if passes == HOPEFUL_PASSES {
            for (index, block) in flow.blocks.iter().enumerate() {
                repeats[index] = block.predecessors.iter().any(|&latch| latch >= index);
            }
        }
    };

    let with_prologue = |prologue| Translator::new(task, &flow, last_block_threads).run(&repeats, prologue);
    let shortened = surveyed.survey.prologue().map(with_prologue).transpose()?;
    let mut translator = shortened.filter(|translator| translator.missed_loops.is_empty()).unwrap_or(surveyed);
    if task.way == Way::Threads {
        translator.close_thread_loops()?;
    }
    let Builder { function, highest, .. } = translator.b;
    Ok(Translation { function, sites: translator.sites, highest, last_block_threads })
}

impl<'a> Translator<'a> {
    fn new(task: Task<'a>, flow: &'a Flow, last_block_threads: u64) -> Self {
        let mut b = Builder::new();
        Self {
            task,
            flow,
            thread: Thread::new(&mut b),
            loops: ThreadLoops::new(last_block_threads),
            survey: Survey::default(),
            b,
            sites: Sites::default(),
            registers: Registers::new(task.program),
            current: 0,
            line: 0,
            edges: flow.blocks.iter().map(|_| Vec::new()).collect(),
            headers: flow.blocks.iter().map(|_| None).collect(),
            skips: HashMap::new(),
            open_edges: 0,
            missed_loops: Vec::new(),
            dead_loops: Vec::new(),
            resumes: Vec::new(),
            has_met_loop: false,
            pinned: HashSet::new(),
            loaded_words: HashMap::new(),
        }
    }

    /// One pass. `repeats` says which blocks start a loop that may repeat.
    fn run(mut self, repeats: &[bool], prologue: Prologue) -> Result<Self> {
        let program = self.task.program;
        self.start_prologue();
        for (index, block) in self.flow.blocks.iter().enumerate() {
            if index > 0 && !self.enter(index, repeats[index]) {
                continue;
            }
            let instructions = &program.instructions[block.instructions.clone()];
            for (index, instruction) in block.instructions.clone().zip(instructions) {
                if index == prologue.end && !self.is_for_lanes() {
                    self.end_prologue(prologue);
                }
                self.survey_instruction(index, instruction);
                if let Err(error) = self.instruction(instruction) {
                    return Err(error).at(quote(&program.text, instruction.line));
                }
            }
            if instructions.last().is_some_and(|last| last.falls_through() && last.opcode != Opcode::Bra) {
                self.go_to(block.instructions.end);
            }
        }
        Ok(self)
    }

    fn instruction(&mut self, instruction: &Instruction) -> Result<()> {
        use Opcode::*;
        self.line = instruction.line;
        let result = match instruction.opcode {
            Bra | Brx | Ret | Exit | Trap => return self.control(instruction),
            Bar | Shfl | Vote | Match | Redux | ActiveMask => return self.wait(instruction),
            Ld => return self.load(instruction),
            St => return self.store(instruction),
            Atom | Red => return self.atomic(instruction),
            Call => return self.print(instruction),
            Mov => return self.mov(instruction),
            SetP => return self.set_predicate(instruction),
            Nop => return Ok(()),
            Cvta => self.source(instruction, 1)?,
            IsSpaceP => self.is_in_space(instruction)?,
            Set => self.set(instruction)?,
            SelP | Slct => self.choose(instruction)?,
            Cvt => self.convert(instruction)?,
            TestP => self.test_float(instruction)?,
            _ if instruction.ty.is_float() => self.float(instruction)?,
            And | Or | Xor | Not | CNot | Lop3 | Shl | Shr | Shf | Popc | Clz | Bfind | Brev | Bfe | Bfi | Bmsk
            | Szext | Prmt => self.bitwise(instruction)?,
            _ => self.integer(instruction)?,
        };
        self.write(&instruction.operands[0], result, instruction.ty.is_signed())
    }

    /// Ends the launch. `detail` completes an address.
    fn fail(&mut self, cause: Cause, detail: Value) {
        self.sites.faults.push((cause, self.line));
        let site = Value::constant(ir::types::I32, self.sites.faults.len() as u64);
        self.b.jump(self.thread.failed, &[site, detail]);
        self.note(Effect::Trap(self.line));
    }

    fn fail_unless(&mut self, condition: Value, cause: Cause, detail: Value) {
        let (failed, passed) = (self.b.new_cold_block(), self.b.new_block());
        self.b.branch(condition, passed, failed);
        self.b.block = failed;
        self.fail(cause, detail);
        self.b.block = passed;
    }
}

/// The Cranelift type that holds a value of this type. Half-precision floats are held as their bits.
fn machine_type(ty: Type) -> ir::Type {
    match ty {
        Type::F32 => ir::types::F32,
        Type::F64 => ir::types::F64,
        _ => ir::Type::int(ty.bits() as u16).expect("every type is 8 to 64 bits wide"),
    }
}

fn int(value: u64) -> Value {
    Value::constant(ir::types::I32, value)
}

fn long(value: u64) -> Value {
    Value::constant(ir::types::I64, value)
}

fn unsupported_form() -> Error {
    error!(
        Unsupported,
        "this form of the instruction is not supported on the CPU; change the kernel, or run it on a GPU"
    )
}
