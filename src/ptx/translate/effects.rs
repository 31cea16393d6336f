//! What a function that is translated for lanes holds beyond Cranelift's arithmetic. Such an instruction only stands
//! for its effect, and has the kernel's own addresses as operands.

use cranelift_codegen::ir;

use super::{Translator, Way};
use crate::ptx::builder::Value;
use crate::ptx::run::Wait;
use crate::ptx::run::math::Function;

#[derive(Clone, Copy, Debug)]
pub(in crate::ptx) enum Effect {
    /// A load of the block's index in the grid, or of the thread's in the block.
    Index {
        of_thread: bool,
    },
    /// A load or a store; or a call with an atomic's address, operand and replacement.
    Access(Access),
    /// A call with the value, group, choice and bounds. It has a line, and says whether the kernel reads its result.
    Wait(Wait, u32, bool),
    /// A call with the addresses of the format and the values.
    Print,
    Call(Function),
    Fused(Fused),
    /// A jump, with its line.
    Trap(u32),
}

#[derive(Clone, Copy, Debug)]
pub(in crate::ptx) struct Access {
    /// A bit for each store that it may reach.
    pub stores: u8,
    /// Whether it is known to lie in the only one.
    pub is_inside: bool,
    pub bytes: u32,
    /// The bytes of the vector that it is an element of, and its offset in that.
    pub vector: [u32; 2],
    /// What is added to the address.
    pub offset: u64,
    /// Its lowest and highest address; or else, twice, the constant that it adds an index to.
    pub reach: Option<[u64; 2]>,
    pub writes: bool,
    pub atomic: Option<Atomic>,
    pub line: u32,
}

#[derive(Clone, Copy, Debug)]
pub(in crate::ptx) enum Atomic {
    And,
    Or,
    Xor,
    Add,
    Min { is_signed: bool },
    Max { is_signed: bool },
    Increment,
    Decrement,
    Exchange,
    CompareAndSwap,
    AddFloats { flushes: bool },
}

/// Functions of f32 that compiled code spells out, and lanes take as one operation.
#[derive(Clone, Copy, Debug)]
pub(in crate::ptx) enum Fused {
    FmaDown,
    Min,
    Max,
}

impl Translator<'_> {
    pub(super) fn is_for_lanes(&self) -> bool {
        self.task.way == Way::Lanes
    }

    /// Notes what the last instruction stands for.
    pub(super) fn note(&mut self, effect: Effect) {
        let instruction = self.b.function.layout.last_inst(self.b.block).expect("one was just added");
        self.sites.effects[instruction] = Some(effect);
    }

    pub(super) fn effect(&mut self, effect: Effect, arguments: &[Value], returned: ir::Type) -> Value {
        let function = if let Effect::Call(function) = effect { function as *const () } else { std::ptr::null() };
        let word = self.b.call(function, arguments, ir::types::I64);
        self.note(effect);
        let result = self.b.resize(word, returned.as_int(), false);
        self.b.cast(result, returned)
    }

    /// Calls one of the functions of [`math`](crate::ptx::run::math).
    pub(super) fn call(&mut self, function: Function, arguments: &[Value], returned: ir::Type) -> Value {
        self.effect(Effect::Call(function), arguments, returned)
    }
}
