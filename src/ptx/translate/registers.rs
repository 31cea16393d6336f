//! What is known about each register, and the reading and writing of operands.

use cranelift_codegen::ir::types::I32;
use cranelift_codegen::ir::{self, condcodes::IntCC};

use super::{Translator, int, machine_type, unsupported_form};
use crate::error::Result;
use crate::ptx::builder::Value;
use crate::ptx::isa::{Special, Type};
use crate::ptx::program::{BUDGET, Instruction, Operand, Register};
use crate::ptx::range::Range;
use crate::ptx::{ParsedKernel, WARP_SIZE};

/// Where a register's value is. A thread saves its registers before it waits, and reloads each when it is needed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Slot {
    Held(Value),
    Saved(ir::Type, Range),
    HeldAndSaved(Value),
}

impl Slot {
    pub fn ty(self) -> ir::Type {
        match self {
            Self::Held(value) | Self::HeldAndSaved(value) => value.ty,
            Self::Saved(ty, _) => ty,
        }
    }

    pub fn range(self) -> Range {
        match self {
            Self::Held(value) | Self::HeldAndSaved(value) => value.range,
            Self::Saved(_, range) => range,
        }
    }
}

pub(super) struct Registers {
    /// Each slot, and the block of the program in which it was set. It means nothing in another.
    slots: Vec<Option<(usize, Slot)>>,
    /// Each register's row among those that are saved. A row has a word for each thread.
    rows: Vec<Option<usize>>,
    pub row_count: usize,
}

impl Registers {
    pub fn new(program: &ParsedKernel) -> Self {
        let count = program.registers.len();
        Self { slots: vec![None; count], rows: vec![None; count], row_count: 0 }
    }
}

impl Translator<'_> {
    /// A register that was never written holds zero.
    pub(super) fn slot(&self, register: Register) -> Slot {
        match self.registers.slots[register] {
            Some((block, slot)) if block == self.current || self.flow.is_single[register] => slot,
            _ => Slot::Held(Value::constant(machine_type(self.task.program.registers[register]), 0)),
        }
    }

    pub(super) fn set_slot(&mut self, register: Register, slot: Slot) {
        self.registers.slots[register] = Some((self.current, slot));
    }

    /// The registers that hold a value here, but for the budget.
    pub(super) fn held_registers(&self) -> Vec<(Register, Value)> {
        let held = |(register, slot): (Register, &Option<(usize, Slot)>)| match *slot {
            Some((block, Slot::Held(value))) if block == self.current && register != BUDGET => Some((register, value)),
            _ => None,
        };
        self.registers.slots.iter().enumerate().filter_map(held).collect()
    }

    /// The distance between rows of saved registers. The extra words keep the rows in different cache sets.
    pub(super) fn row_bytes(&self) -> usize {
        (self.task.launch.threads_per_block() as usize + 8) * size_of::<u64>()
    }

    fn saved_at(&mut self, register: Register) -> usize {
        let Registers { rows, row_count, .. } = &mut self.registers;
        let row = *rows[register].get_or_insert_with(|| std::mem::replace(row_count, *row_count + 1));
        row * self.row_bytes()
    }

    /// The slot's value, loaded if need be.
    pub(super) fn hold(&mut self, register: Register, slot: Slot) -> Value {
        match slot {
            Slot::Held(value) | Slot::HeldAndSaved(value) => value,
            Slot::Saved(ty, range) => {
                let offset = self.saved_at(register);
                self.b.load(ty, self.thread.saved, offset).within(range)
            }
        }
    }

    /// Stores the slot's value if need be.
    pub(super) fn save(&mut self, register: Register, slot: Slot) -> Slot {
        if let Slot::Held(value) = slot {
            let offset = self.saved_at(register);
            self.b.store(value, self.thread.saved, offset);
        }
        Slot::Saved(slot.ty(), slot.range())
    }

    pub(super) fn get(&mut self, register: Register) -> Value {
        let slot = self.slot(register);
        let value = self.hold(register, slot);
        if let Slot::Saved(..) = slot {
            self.set_slot(register, Slot::HeldAndSaved(value));
        }
        value
    }

    /// An operand as a value of type `ty`. A wider register is truncated, as `st` and `cvt` require.
    pub(super) fn read(&mut self, operand: &Operand, ty: Type) -> Result<Value> {
        let machine = machine_type(ty);
        let value = match *operand {
            Operand::Register(register) => self.get(register),
            Operand::Not(register) => {
                let predicate = self.read(&Operand::Register(register), Type::Pred)?;
                self.b.not(predicate)
            }
            Operand::Special(special, axis) => self.special(special, axis),
            _ => Value::constant(machine, operand.literal(ty).ok_or_else(unsupported_form)?),
        };
        let value = if value.bits() == ty.bits() { value } else { self.b.resize(value, machine.as_int(), false) };
        Ok(self.b.cast(value, machine))
    }

    /// An operand of the instruction's first type.
    pub(super) fn source(&mut self, instruction: &Instruction, index: usize) -> Result<Value> {
        self.source_as(instruction, index, instruction.ty)
    }

    pub(super) fn source_as(&mut self, instruction: &Instruction, index: usize, ty: Type) -> Result<Value> {
        self.read(instruction.operands.get(index).ok_or_else(unsupported_form)?, ty)
    }

    /// The `N` operands after the destination.
    pub(super) fn sources<const N: usize>(&mut self, instruction: &Instruction, ty: Type) -> Result<[Value; N]> {
        let mut values = [int(0); N];
        for (index, value) in values.iter_mut().enumerate() {
            *value = self.source_as(instruction, index + 1, ty)?;
        }
        Ok(values)
    }

    /// Writes (part of) an instruction's first operand. A wider register is filled as `ld` and `cvt` require.
    pub(super) fn write(&mut self, destination: &Operand, value: Value, is_signed: bool) -> Result<()> {
        let register = match *destination {
            Operand::Register(register) => register,
            Operand::Sink => return Ok(()),
            _ => return Err(unsupported_form()),
        };
        let declared = machine_type(self.task.program.registers[register]);
        let fits = value.bits() == declared.bits();
        let value = if fits { value } else { self.b.resize(value, declared.as_int(), is_signed) };
        self.set_slot(register, Slot::Held(value));
        Ok(())
    }

    /// Writes `d` or `d|p`.
    pub(super) fn write_pair(&mut self, destination: &Operand, values: [Value; 2]) -> Result<()> {
        destination.members().iter().zip(values).try_for_each(|(member, value)| self.write(member, value, false))
    }

    /// `mov`, which also packs a list into a register and unpacks one.
    pub(super) fn mov(&mut self, instruction: &Instruction) -> Result<()> {
        let ty = instruction.ty;
        let part_type = |parts: &[Operand]| {
            let fits = |part: &Type| part.bits() as usize * parts.len() == ty.bits() as usize;
            [Type::B8, Type::B16, Type::B32, Type::B64].into_iter().find(fits).ok_or_else(unsupported_form)
        };
        let whole = match &instruction.operands[1] {
            Operand::List(parts) => {
                let part_type = part_type(parts)?;
                let parts: Result<Vec<Value>> = parts.iter().map(|part| self.read(part, part_type)).collect();
                self.pack(&parts?)
            }
            // Keeps a float that is moved as bits in a float register.
            &Operand::Register(register) if self.slot(register).ty().bits() == ty.bits() => self.get(register),
            source => self.read(source, ty)?,
        };
        match &instruction.operands[0] {
            Operand::List(parts) => {
                let part_type = machine_type(part_type(parts)?);
                for (index, part) in parts.iter().enumerate() {
                    let value = self.part(whole, part_type, index);
                    self.write(part, value, false)?;
                }
                Ok(())
            }
            destination => self.write(destination, whole, false),
        }
    }

    /// Joins parts of one width, the lowest first.
    pub(super) fn pack(&mut self, parts: &[Value]) -> Value {
        let ty = ir::Type::int(parts.iter().map(|part| part.bits() as u16).sum()).expect("parts fill a type");
        parts.iter().zip(0..).fold(Value::constant(ty, 0), |whole, (&part, index)| {
            let wide = self.b.resize(part, ty, false);
            let shifted = self.b.shift_left(wide, int(index * u64::from(part.bits())));
            self.b.or(whole, shifted)
        })
    }

    /// One of the parts of type `ty` that make up `whole`, counted from the lowest.
    pub(super) fn part(&mut self, whole: Value, ty: ir::Type, index: usize) -> Value {
        let whole = self.b.as_integer(whole);
        let shifted = self.b.shift_right(whole, int(index as u64 * u64::from(ty.bits())), false);
        self.b.resize(shifted, ty, false)
    }

    /// Whether any bit is set.
    pub(super) fn is_set(&mut self, value: Value) -> Value {
        if value.is_predicate() { value } else { self.b.compare(IntCC::NotEqual, value, value.like(0)) }
    }

    fn special(&mut self, special: Special, axis: usize) -> Value {
        let launch = self.task.launch;
        let mut coordinate = |linear: Value, extents: [u32; 3]| {
            let stride = extents[..axis].iter().map(|&extent| u64::from(extent)).product();
            let above = self.b.divide(linear, int(stride), false, false);
            self.b.divide(above, int(extents[axis].into()), false, true)
        };
        let lane_mask = match special {
            Special::Thread => return coordinate(self.thread.index, launch.block),
            Special::Block => return coordinate(self.thread.block, launch.grid),
            Special::BlockExtent => return int(launch.block[axis].into()),
            Special::GridExtent => return int(launch.grid[axis].into()),
            Special::Lane => return self.b.divide(self.thread.index, int(WARP_SIZE.into()), false, true),
            Special::Warp => return self.b.divide(self.thread.index, int(WARP_SIZE.into()), false, false),
            Special::WarpSize => return int(WARP_SIZE.into()),
            Special::DynamicSharedBytes => return int(launch.dynamic_shared_bytes.into()),
            Special::SharedBytes => return int(self.task.program.shared_bytes + u64::from(launch.dynamic_shared_bytes)),
            Special::LaneEq => 1,
            Special::LaneGe | Special::LaneLt => u32::MAX,
            Special::LaneGt | Special::LaneLe => u32::MAX << 1,
        };
        let lane = self.special(Special::Lane, 0);
        let mask = self.b.shift_left(Value::constant(I32, lane_mask.into()), lane);
        if matches!(special, Special::LaneLt | Special::LaneLe) { self.b.complement(mask) } else { mask }
    }
}
