//! Turns a translated function into operations on variables.
//!
//! A value of 64 bits is lowered twice: whole, and as its low half. Whichever nothing reads is dropped later.

mod numbers;

use std::collections::HashMap;

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{self, InstructionData, Opcode};

use super::fused::Form;
use super::machine::NOWHERE;
use super::order::{self, Entry};
use super::routine::{Run, Vectors};
use super::{Exit, arithmetic, memory};
use crate::error::Result;
use crate::ptx::run::Wait;
use crate::ptx::run::math::Function;
use crate::ptx::space::{Layout, Store};
use crate::ptx::translate::{Access, Effect, Translation};

#[derive(Default)]
pub(super) struct Draft {
    /// In the order of their blocks.
    pub ops: Vec<DraftOp>,
    pub exits: Vec<Exit>,
    pub variables: Vec<Variable>,
    pub accesses: Vec<Access>,
    pub functions: Vec<Function>,
    pub waits: Vec<(Wait, u32)>,
    pub resumes: Vec<u32>,
}

#[derive(Clone, Copy)]
pub(super) struct Variable {
    pub is_wide: bool,
    pub is_float: bool,
    pub constant: Option<u64>,
}

/// Operands are positions among the variables. One that it lacks is [`NOTHING`].
#[derive(Clone, Copy)]
pub(super) struct DraftOp {
    pub run: Run,
    pub form: Option<Form>,
    pub kind: Kind,
    pub to: usize,
    pub from: [usize; 4],
    pub extra: u32,
    pub block: usize,
    pub ends_block: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// The only operation that writes its variable, and needed only for that.
    Pure,
    Effect,
    Assignment,
}

/// The constant zero, of 64 bits.
const NOTHING: usize = 0;

/// The variables of a value: its low 32 bits, and all its bits extended by zeros to 64.
#[derive(Clone, Copy, Default)]
struct Halves {
    low: usize,
    wide: usize,
}

struct Lowerer<'a> {
    translation: &'a Translation,
    dfg: &'a ir::DataFlowGraph,
    layout: &'a Layout,
    vectors: Vectors,
    draft: Draft,
    values: SecondaryMap<ir::Value, Option<Halves>>,
    /// The variable that each parameter of a block is assigned to.
    parameters: SecondaryMap<ir::Value, Option<usize>>,
    constants: HashMap<(u64, bool), usize>,
    /// The number of each block, and of the end of the loop that it starts.
    numbers: SecondaryMap<ir::Block, (u32, u32)>,
}

pub(super) fn lower(translation: &Translation, layout: &Layout, vectors: Vectors) -> Result<Draft> {
    let (function, dfg) = (&translation.function, &translation.function.dfg);
    let mut this = Lowerer {
        translation,
        dfg,
        layout,
        vectors,
        draft: Draft::default(),
        values: SecondaryMap::new(),
        parameters: SecondaryMap::new(),
        constants: HashMap::new(),
        numbers: SecondaryMap::new(),
    };
    this.constant(0, true);
    let order = order::order(function.layout.entry_block().expect("it has one"), |block| this.successors(block));
    let mut next = 0;
    for &entry in &order {
        match entry {
            Entry::Block(block) => {
                this.numbers[block].0 = next;
                let is_wait =
                    |instruction: &ir::Inst| matches!(translation.sites.effects[*instruction], Some(Effect::Wait(..)));
                next += function.layout.block_insts(block).filter(is_wait).count() as u32;
            }
            Entry::EndOf(block) => this.numbers[block].1 = next,
        }
        next += 1;
    }
    for entry in order {
        match entry {
            Entry::Block(block) => this.block(block)?,
            Entry::EndOf(block) => {
                let (cost, line) = translation.sites.loops[block];
                this.draft.exits.push(Exit::Repeat { start: this.numbers[block].0, cost: cost.max(1), line });
            }
        }
    }
    Ok(this.draft)
}

impl Lowerer<'_> {
    /// Where a block's last instruction leads. One that ends the thread leads nowhere.
    fn successors(&self, block: ir::Block) -> Vec<ir::Block> {
        let layout = &self.translation.function.layout;
        let targets = layout.last_inst(block).map_or(&[][..], |last| {
            self.dfg.insts[last].branch_destination(&self.dfg.jump_tables, &self.dfg.exception_tables)
        });
        let targets = targets.iter().map(|target| target.block(&self.dfg.value_lists));
        targets.filter(|&target| layout.first_inst(target).is_some()).collect()
    }

    fn number_of(&self, target: ir::Block) -> u32 {
        let (start, end_of_loop) = self.numbers[target];
        if start as usize <= self.draft.exits.len() { end_of_loop } else { start }
    }

    fn variable(&mut self, is_wide: bool, is_float: bool) -> usize {
        self.draft.variables.push(Variable { is_wide, is_float, constant: None });
        self.draft.variables.len() - 1
    }

    fn constant(&mut self, bits: u64, is_wide: bool) -> usize {
        let (bits, variables) = (if is_wide { bits } else { bits & u64::from(u32::MAX) }, &mut self.draft.variables);
        *self.constants.entry((bits, is_wide)).or_insert_with(|| {
            variables.push(Variable { is_wide, is_float: false, constant: Some(bits) });
            variables.len() - 1
        })
    }

    fn push(&mut self, run: Run, kind: Kind, to: usize, operands: &[usize], extra: usize) -> usize {
        let from = std::array::from_fn(|nth| operands.get(nth).copied().unwrap_or(NOTHING));
        self.draft.ops.push(DraftOp {
            run,
            form: None,
            kind,
            to,
            from,
            extra: extra as u32,
            block: self.draft.exits.len(),
            ends_block: false,
        });
        to
    }

    /// Notes the form of the operation that has just written a variable.
    fn formed(&mut self, form: impl Into<Option<Form>>, variable: usize) -> usize {
        self.draft.ops.last_mut().expect("it was just pushed").form = form.into();
        variable
    }

    /// The operation before it has only named the exit's operands.
    fn exit_with_operands(&mut self, exit: Exit) {
        self.draft.ops.last_mut().expect("it was just pushed").ends_block = true;
        self.draft.exits.push(exit);
    }

    fn halves(&self, value: ir::Value) -> Halves {
        // Only what nothing reads is made from the frame, which has no variables.
        self.values[value].unwrap_or_default()
    }

    fn low(&self, value: ir::Value) -> usize {
        self.halves(value).low
    }

    fn wide(&self, value: ir::Value) -> usize {
        self.halves(value).wide
    }

    /// Whether the low half is all of it.
    fn fits(&self, value: ir::Value) -> bool {
        self.dfg.value_type(value).bits() <= 32 || self.highest(value) <= u32::MAX.into()
    }

    fn highest(&self, value: ir::Value) -> u64 {
        self.known(value).unwrap_or(self.translation.highest[value])
    }

    fn known(&self, value: ir::Value) -> Option<u64> {
        self.values[value].and_then(|halves| self.draft.variables[halves.wide].constant)
    }

    fn definition(&self, value: ir::Value) -> Option<InstructionData> {
        self.dfg.value_def(value).inst().map(|instruction| self.dfg.insts[instruction])
    }

    fn parameter(&mut self, value: ir::Value) -> usize {
        let variable = self.parameters[value]
            .unwrap_or_else(|| self.variable(!self.fits(value), self.dfg.value_type(value).is_float()));
        *self.parameters[value].insert(variable)
    }

    fn block(&mut self, block: ir::Block) -> Result<()> {
        for &value in self.dfg.block_params(block) {
            let variable = self.parameter(value);
            self.values[value] = Some(self.completed(variable));
        }
        let translation = self.translation;
        for instruction in translation.function.layout.block_insts(block) {
            let operands = self.dfg.inst_args(instruction);
            let result = match (self.dfg.insts[instruction].opcode(), translation.sites.effects[instruction]) {
                (Opcode::Jump | Opcode::Brif, _) => {
                    self.end_block(block, instruction);
                    continue;
                }
                (_, Some(effect)) => self.effect(effect, instruction, operands),
                (Opcode::Load, None) => continue,
                _ => self.number(instruction, operands)?,
            };
            if let Some(&value) = self.dfg.inst_results(instruction).first() {
                self.values[value] = Some(result);
            }
        }
        Ok(())
    }

    fn end_block(&mut self, block: ir::Block, instruction: ir::Inst) {
        match (self.dfg.insts[instruction], &self.successors(block)[..]) {
            (InstructionData::Jump { destination, .. }, &[target]) => {
                let parameters = self.dfg.block_params(destination.block(&self.dfg.value_lists));
                let arguments = destination.args(&self.dfg.value_lists).filter_map(|argument| argument.as_value());
                self.assign_all(parameters.iter().copied().zip(arguments).collect());
                self.draft.exits.push(Exit::Jump(self.number_of(target)));
            }
            (InstructionData::Brif { arg, .. }, &[then, otherwise]) => {
                let (condition, is_negated) = self.condition(arg);
                let [then, otherwise] =
                    (if is_negated { [otherwise, then] } else { [then, otherwise] }).map(|it| self.number_of(it));
                self.push(|_, _| true, Kind::Effect, NOTHING, &[condition], 0);
                self.exit_with_operands(Exit::Branch { then, otherwise });
            }
            _ => self.draft.exits.push(match self.translation.sites.effects[instruction] {
                Some(Effect::Trap(line)) => Exit::Trap { line },
                _ => Exit::Jump(NOWHERE),
            }),
        }
    }

    /// Assigns all at once: a parameter may be another's argument.
    fn assign_all(&mut self, pairs: Vec<(ir::Value, ir::Value)>) {
        let mut assignments = Vec::new();
        for (parameter, argument) in pairs {
            let to = self.parameter(parameter);
            let from = if self.draft.variables[to].is_wide { self.wide(argument) } else { self.low(argument) };
            assignments.extend((to != from).then_some((to, from)));
        }
        let written: std::collections::HashSet<usize> = assignments.iter().map(|&(to, _)| to).collect();
        for (_, from) in assignments.iter_mut().filter(|(_, from)| written.contains(from)) {
            *from = self.copy(*from);
        }
        for (to, from) in assignments {
            let assign =
                if self.draft.variables[to].is_wide { arithmetic::assign::<u64> } else { arithmetic::assign::<u32> };
            self.push(assign(self.vectors), Kind::Assignment, to, &[from], 0);
        }
    }

    /// The operands of a call are its function, and four words.
    fn effect(&mut self, effect: Effect, instruction: ir::Inst, operands: &[ir::Value]) -> Halves {
        let words: Vec<usize> = operands.iter().skip(1).map(|&operand| self.wide(operand)).collect();
        let (run, kind, extra): (Run, _, _) = match effect {
            Effect::Index { of_thread } => {
                let to = self.variable(false, false);
                self.push(arithmetic::index(self.vectors), Kind::Pure, to, &[], of_thread.into());
                return self.completed(to);
            }
            Effect::Fused(function) => return self.fused(function, &operands[1..]),
            Effect::Access(access) if access.atomic.is_none() => return self.access(access, instruction, operands),
            Effect::Access(access) => {
                self.draft.accesses.push(access);
                (memory::atomic, Kind::Effect, self.draft.accesses.len() - 1)
            }
            Effect::Print => (memory::print, Kind::Effect, 0),
            Effect::Call(function) => {
                self.draft.functions.push(function);
                (arithmetic::call, Kind::Pure, self.draft.functions.len() - 1)
            }
            Effect::Wait(wait, line, has_result) => {
                let (to, from) = (
                    self.variable(true, false),
                    [words[0], self.low(operands[2]), self.low(operands[3]), self.low(operands[4])],
                );
                self.push(|_, _| true, Kind::Effect, to, &from, has_result.into());
                self.exit_with_operands(Exit::Wait(self.draft.waits.len() as u32));
                self.draft.waits.push((wait, line));
                self.draft.resumes.push(self.draft.exits.len() as u32);
                return self.completed(to);
            }
            Effect::Trap(_) => unreachable!("that is a jump"),
        };
        let to = self.variable(true, false);
        self.push(run, kind, to, &words, extra);
        self.completed(to)
    }

    fn access(&mut self, mut access: Access, instruction: ir::Inst, operands: &[ir::Value]) -> Halves {
        let mut address = operands[operands.len() - 1];
        // With room for the rest of a vector, so that a narrow address does not wrap.
        let is_narrow = self.highest(address) < (u32::MAX - 32).into();
        while let Some(InstructionData::Binary { opcode: Opcode::Iadd, args: [a, b] }) = self.definition(address)
            && let Some((rest, constant)) =
                [(a, b), (b, a)].into_iter().find_map(|(rest, it)| Some((rest, self.known(it)?)))
        {
            (address, access.offset) = (rest, access.offset.wrapping_add(constant));
        }
        let is_wide = access.bytes == 8;
        let run = match (access.writes, is_narrow, is_wide) {
            (false, true, false) => memory::load::<u32, u32>,
            (false, true, true) => memory::load::<u32, u64>,
            (false, false, false) => memory::load::<u64, u32>,
            (false, false, true) => memory::load::<u64, u64>,
            (true, true, false) => memory::store::<u32, u32>,
            (true, true, true) => memory::store::<u32, u64>,
            (true, false, false) => memory::store::<u64, u32>,
            (true, false, true) => memory::store::<u64, u64>,
        }(self.vectors);
        let address = if is_narrow { self.low(address) } else { self.wide(address) };
        self.draft.accesses.push(access);
        if access.writes {
            let value = if is_wide { self.wide(operands[0]) } else { self.low(operands[0]) };
            self.push(run, Kind::Effect, NOTHING, &[address, value], self.draft.accesses.len() - 1);
            return Halves::default();
        }
        let to = self.variable(is_wide, self.dfg.value_type(self.dfg.first_result(instruction)).is_float());
        self.push(run, Kind::Effect, to, &[address], self.draft.accesses.len() - 1);
        // Lanes have no memory of their own in these, and a narrow address cannot wrap into them.
        let is_plain = |&store: &Store| {
            let window = self.layout.window(store);
            access.stores == 1 << store as u8
                && window.origin + window.bytes <= u32::MAX.into()
                && window.bytes <= i32::MAX as u64
        };
        let store = [Store::Global, Store::Meshes, Store::Data].into_iter().find(is_plain);
        self.formed(store.filter(|_| is_narrow && access.bytes == 4).map(Form::Load), to);
        self.completed(to)
    }
}
