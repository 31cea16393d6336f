//! One kernel as a flat list of instructions: calls inlined, registers numbered, variables at fixed addresses.

use std::ops::Range;
use std::sync::Arc;

use super::isa::{Modifier, Modifiers, Opcode, Special, Type};
use crate::error::{Result, ensure};

/// A register's number.
pub(super) type Register = usize;

/// Holds what is left of the budget.
pub(super) const BUDGET: Register = 0;
/// Holds the carry flag.
pub(super) const CARRY: Register = 1;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Operand {
    Register(Register),
    /// A negated predicate.
    Not(Register),
    /// Also a variable's address.
    Integer(u64),
    /// The bits of a literal.
    F32(u32),
    F64(u64),
    /// A special register and its component.
    Special(Special, usize),
    Address(Option<Register>, u64),
    /// `{a, b}` or `a|b`.
    List(Vec<Operand>),
    /// `_`
    Sink,
    /// The index of an instruction.
    Label(usize),
}

impl Operand {
    /// The members of a list, or else the operand alone.
    pub fn members(&self) -> &[Operand] {
        match self {
            Self::List(members) => members,
            single => std::slice::from_ref(single),
        }
    }

    /// The bits of a literal, as a value of type `ty`.
    pub fn literal(&self, ty: Type) -> Option<u64> {
        Some(match (self, ty) {
            (&Self::Integer(value), Type::Pred) => (value != 0).into(),
            (&Self::Integer(value), Type::F32) => (value as i64 as f32).to_bits().into(),
            (&Self::Integer(value), Type::F64) => (value as i64 as f64).to_bits(),
            (&Self::F32(bits), Type::F64) => f64::from(f32::from_bits(bits)).to_bits(),
            (&Self::F64(bits), Type::F32) => (f64::from_bits(bits) as f32).to_bits().into(),
            (&Self::F32(bits), _) if ty.bits() == 32 => bits.into(),
            (&Self::F64(bits), _) if ty.bits() == 64 => bits,
            (&Self::Integer(value), _) => value,
            _ => return None,
        })
    }

    fn registers(&self) -> impl Iterator<Item = Register> + '_ {
        self.members().iter().filter_map(|member| match *member {
            Self::Register(register) | Self::Not(register) | Self::Address(Some(register), _) => Some(register),
            _ => None,
        })
    }
}

/// An instruction. Only a branch is conditional: its second operand, if any, is the predicate.
#[derive(Clone, Debug)]
pub(super) struct Instruction {
    pub opcode: Opcode,
    pub modifiers: Modifiers,
    /// The first type, and the second (else the first again).
    pub ty: Type,
    pub source_ty: Type,
    pub operands: Vec<Operand>,
    pub line: u32,
}

impl Instruction {
    pub fn has(&self, modifier: Modifier) -> bool {
        self.modifiers.has(modifier)
    }

    /// What the table gives for the first of its modifiers that the instruction has.
    pub fn choose<T: Copy>(&self, table: &[(Modifier, T)]) -> Option<T> {
        table.iter().find(|(modifier, _)| self.has(*modifier)).map(|&(_, choice)| choice)
    }

    /// How many operands, from the first, are written.
    fn destinations(&self) -> usize {
        use Opcode::*;
        match self.opcode {
            St | Red | Bra | Brx | Ret | Exit | Trap | Call | Nop => 0,
            Bar => self.has(Modifier::Red).into(),
            _ => 1,
        }
    }

    pub fn written(&self) -> impl Iterator<Item = Register> + '_ {
        let carry = self.has(Modifier::Carry).then_some(CARRY);
        self.operands[..self.destinations()].iter().flat_map(Operand::registers).chain(carry)
    }

    pub fn read(&self) -> impl Iterator<Item = Register> + '_ {
        let carry = matches!(self.opcode, Opcode::AddC | Opcode::SubC | Opcode::MadC).then_some(CARRY);
        self.operands[self.destinations()..].iter().flat_map(Operand::registers).chain(carry)
    }

    /// The instructions that this one may jump to.
    pub fn targets(&self) -> impl Iterator<Item = usize> + '_ {
        self.operands.iter().flat_map(Operand::members).filter_map(|operand| match *operand {
            Operand::Label(target) => Some(target),
            _ => None,
        })
    }

    /// Whether the next instruction may run after this one.
    pub fn falls_through(&self) -> bool {
        match self.opcode {
            Opcode::Bra => self.operands.len() > 1,
            Opcode::Brx | Opcode::Exit | Opcode::Trap => false,
            _ => true,
        }
    }
}

/// What one pass over these instructions takes from the budget. It grows with their time, so that the budget bounds
/// how long any loop runs.
pub(super) fn cost<'a>(instructions: impl IntoIterator<Item = &'a Instruction>) -> u64 {
    const INSTRUCTIONS_PER_UNIT: u64 = 32;
    let weight = |instruction: &Instruction| match instruction.opcode {
        Opcode::Call => 64 * INSTRUCTIONS_PER_UNIT,
        opcode if opcode.waits() => INSTRUCTIONS_PER_UNIT,
        _ => 1,
    };
    instructions.into_iter().map(weight).sum::<u64>().div_ceil(INSTRUCTIONS_PER_UNIT)
}

/// A parsed kernel, ready to be compiled for any launch.
#[derive(Debug, Default)]
pub(crate) struct ParsedKernel {
    /// The last one is an `exit`.
    pub(super) instructions: Vec<Instruction>,
    pub(super) registers: Vec<Type>,
    pub(super) parameters: Vec<Range<usize>>,
    pub(super) local_bytes: u64,
    pub(super) shared_bytes: u64,
    /// The contents of the module's variables that the kernel names.
    pub(super) data: Vec<u8>,
    /// Whether some of `data` is in the global space.
    pub(super) has_global_data: bool,
    /// Whether threads wait for each other.
    pub(super) cooperates: bool,
    pub(super) text: Arc<str>,
}

impl ParsedKernel {
    /// Where each parameter lies in the packed arguments.
    pub fn parameters(&self) -> &[Range<usize>] {
        &self.parameters
    }

    /// What one thread is worth in the units of the budget, leaving aside the turns of its loops.
    pub fn thread_cost(&self) -> u64 {
        cost(&self.instructions)
    }

    pub fn parameter_bytes(&self) -> usize {
        self.parameters().last().map_or(0, |last| last.end)
    }

    /// Lays one value for each parameter out as the kernel reads them.
    pub fn pack(&self, arguments: &[impl AsRef<[u8]>]) -> Result<Vec<u8>> {
        let (wanted, given) = (self.parameters.len(), arguments.len());
        ensure!(wanted == given, InvalidFile, "it takes {wanted} arguments, but is given {given}");
        let mut packed = vec![0; self.parameter_bytes()];
        for (index, (place, argument)) in self.parameters.iter().zip(arguments).enumerate() {
            let (wanted, given) = (place.len(), argument.as_ref().len());
            // A struct with no members takes a byte in C++, and none in Python.
            ensure!(
                given == wanted || (given, wanted) == (0, 1),
                InvalidFile,
                "argument {index} takes {wanted} bytes, but is given {given}"
            );
            packed[place.start..][..given].copy_from_slice(argument.as_ref());
        }
        Ok(packed)
    }
}
