//! Loads, stores and atomics. Every host address that a kernel's own address leads to is made by [`Translator::locate`].

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};

use super::{Translator, long, machine_type, unsupported_form};
use crate::error::{Result, bail};
use crate::ptx::builder::Value;
use crate::ptx::isa::{Modifier, Opcode, Type};
use crate::ptx::program::{Instruction, Operand};
use crate::ptx::run::{Cause, vprintf};
use crate::ptx::space::{Store, Window};

/// The stores that an instruction's state space may reach, the likeliest first.
fn stores_of(instruction: &Instruction, has_global_data: bool) -> &'static [Store] {
    let global: &[Store] = if has_global_data { &[Store::Global, Store::Data] } else { &[Store::Global] };
    let spaces: [(Modifier, &[Store]); 5] = [
        (Modifier::Global, global),
        (Modifier::Local, &[Store::Local]),
        (Modifier::Shared, &[Store::Shared]),
        (Modifier::Const, &[Store::Data]),
        (Modifier::Param, &[Store::Parameters, Store::Local]),
    ];
    instruction.choose(&spaces).unwrap_or(&Store::ALL)
}

/// The elements that a load or store moves.
fn elements<'a>(instruction: &Instruction, operand: &'a Operand) -> Result<&'a [Operand]> {
    let count = instruction.choose(&[(Modifier::V2, 2), (Modifier::V4, 4)]).unwrap_or(1);
    Some(operand.members()).filter(|members| members.len() == count).ok_or_else(unsupported_form)
}

impl Translator<'_> {
    fn address(&mut self, operand: &Operand) -> Result<Value> {
        let &Operand::Address(base, offset) = operand else { return Err(unsupported_form()) };
        let base = base.map_or(long(0), |register| self.get(register));
        let base = self.b.as_integer(base);
        let sum = self.b.add(base, base.like(offset));
        Ok(self.b.resize(sum, I64, false))
    }

    /// The address's offset in a window, and whether `bytes` bytes from there lie inside it.
    fn offset_in(&mut self, window: Window, address: Value, bytes: u64) -> (Value, Value) {
        let offset = self.b.sub(address, long(window.origin));
        let inside = match window.bytes.checked_sub(bytes) {
            Some(last) => self.b.compare(IntCC::UnsignedLessThanOrEqual, offset, long(last)),
            None => Value::truth(false),
        };
        (offset, inside)
    }

    /// The host address of `bytes` bytes at `address`. The kernel fails unless they lie in one of `stores`.
    fn locate(&mut self, stores: &[Store], address: Value, bytes: u32, writes: bool) -> Result<Value> {
        if stores.contains(&Store::Global) || stores.contains(&Store::Shared) {
            self.survey.access(address.range, bytes, writes);
        }
        // A GPU faults on a misaligned access. A CPU has no need to, but the tests' simulated driver must.
        if cfg!(simulated_gpu) && address.known().is_none() {
            let excess = self.b.and(address, long(u64::from(bytes) - 1));
            let is_aligned = self.b.compare(IntCC::Equal, excess, long(0));
            self.fail_unless(is_aligned, Cause::Address { origin: 0, bytes, writes }, address);
        }
        let mut candidates = Vec::new();
        for &store in stores {
            let window = self.task.layout.window(store);
            let (offset, inside) = self.offset_in(window, address, bytes.into());
            let allowed = store.is_writable() || !writes;
            let host = self.b.add(self.thread.stores[store as usize], offset);
            match inside.known() {
                Some(1) if allowed => return Ok(host),
                Some(1) => bail!(Unsupported, "a kernel cannot write to its module's variables; pass it an array"),
                None if allowed => candidates.push((inside, host, offset, window.origin)),
                _ => {}
            }
        }

        let Some((inside, host, offset, origin)) = candidates.pop() else {
            self.sites.stray_addresses.extend(address.known());
            self.fail_unless(Value::truth(false), Cause::Address { origin: 0, bytes, writes }, address);
            return Ok(self.thread.frame);
        };
        let found = (!candidates.is_empty()).then(|| self.b.new_block());
        for ((inside, host, ..), found) in candidates.into_iter().zip(found.into_iter().cycle()) {
            self.b.jump_if(inside, found, &[host]);
        }
        self.fail_unless(inside, Cause::Address { origin, bytes, writes }, offset);
        let Some(found) = found else { return Ok(host) };
        self.b.jump(found, &[host]);
        self.b.block = found;
        Ok(self.b.parameter(found, I64))
    }

    fn stores(&self, instruction: &Instruction) -> &'static [Store] {
        stores_of(instruction, self.task.program.has_global_data)
    }

    /// The bytes at an address, if they are the same in every run.
    fn fixed_bytes(&self, stores: &[Store], address: u64, bytes: usize) -> Option<Vec<u8>> {
        stores.iter().find_map(|&store| {
            let contents = match store {
                Store::Data => &self.task.program.data,
                Store::Parameters => self.task.launch.arguments.as_ref()?,
                _ => return None,
            };
            let offset = address.checked_sub(self.task.layout.window(store).origin)?;
            Some(contents.get(usize::try_from(offset).ok()?..)?.get(..bytes)?.to_vec())
        })
    }

    pub(super) fn load(&mut self, instruction: &Instruction) -> Result<()> {
        let (ty, size) = (machine_type(instruction.ty), instruction.ty.bytes() as usize);
        let elements = elements(instruction, &instruction.operands[0])?;
        let (stores, bytes) = (self.stores(instruction), size * elements.len());
        let address = self.address(&instruction.operands[1])?;
        let values: Vec<Value> = match address.known().and_then(|address| self.fixed_bytes(stores, address, bytes)) {
            Some(fixed) => {
                let bits = |element: &[u8]| element.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
                fixed.chunks(size).map(|element| Value::constant(ty, bits(element))).collect()
            }
            None => {
                let host = self.locate(stores, address, bytes as u32, false)?;
                (0..elements.len()).map(|index| self.b.load(ty, host, index * size)).collect()
            }
        };
        elements
            .iter()
            .zip(values)
            .try_for_each(|(element, value)| self.write(element, value, instruction.ty.is_signed()))
    }

    pub(super) fn store(&mut self, instruction: &Instruction) -> Result<()> {
        let size = instruction.ty.bytes();
        let elements = elements(instruction, &instruction.operands[1])?;
        let address = self.address(&instruction.operands[0])?;
        let host = self.locate(self.stores(instruction), address, size * elements.len() as u32, true)?;
        for (index, element) in elements.iter().enumerate() {
            let value = self.read(element, instruction.ty)?;
            self.b.store(value, host, index * size as usize);
        }
        Ok(())
    }

    /// One thread runs at a time, so an atomic is a load and a store.
    pub(super) fn atomic(&mut self, instruction: &Instruction) -> Result<()> {
        let ty = instruction.ty;
        let first = usize::from(instruction.opcode == Opcode::Atom);
        let address = self.address(&instruction.operands[first])?;
        let operand = self.source(instruction, first + 1)?;
        let host = self.locate(self.stores(instruction), address, ty.bytes(), true)?;
        let old = self.b.load(operand.ty, host, 0);
        let new = match ty.is_float() {
            true if instruction.has(Modifier::Add) => {
                let flushes = ty == Type::F32 && !instruction.has(Modifier::Shared);
                self.add_floats(ty, old, operand, flushes)?
            }
            true => return Err(unsupported_form()),
            false => self.update_integer(instruction, old, operand)?,
        };
        self.b.store(new, host, 0);
        instruction.operands[..first].iter().try_for_each(|result| self.write(result, old, ty.is_signed()))
    }

    fn update_integer(&mut self, instruction: &Instruction, old: Value, operand: Value) -> Result<Value> {
        use Modifier::*;
        let operations = [And, Or, Xor, Add, Min, Max, Inc, Dec, Exch, Cas].map(|operation| (operation, operation));
        Ok(match instruction.choose(&operations).ok_or_else(unsupported_form)? {
            And => self.b.and(old, operand),
            Or => self.b.or(old, operand),
            Xor => self.b.xor(old, operand),
            Add => self.b.add(old, operand),
            Min => self.b.min(old, operand, instruction.ty.is_signed()),
            Max => self.b.max(old, operand, instruction.ty.is_signed()),
            Inc => {
                let next = self.b.add(old, old.like(1));
                self.b.if_less([old, operand], false, next, old.like(0))
            }
            // Zero wraps to a number that is never less than the operand.
            Dec => {
                let previous = self.b.sub(old, old.like(1));
                self.b.min(previous, operand, false)
            }
            Cas => {
                let (replacement, matches) = (self.source(instruction, 3)?, self.b.compare(IntCC::Equal, old, operand));
                self.b.select(matches, replacement, old)
            }
            _ => operand,
        })
    }

    pub(super) fn is_in_space(&mut self, instruction: &Instruction) -> Result<Value> {
        let address = self.source_as(instruction, 1, Type::U64)?;
        Ok(self.stores(instruction).iter().fold(Value::truth(false), |so_far, &store| {
            let (_, inside) = self.offset_in(self.task.layout.window(store), address, 1);
            self.b.or(so_far, inside)
        }))
    }

    /// A call of `vprintf`. The operands are the addresses of its two parameters, and of its result if that is wanted.
    pub(super) fn print(&mut self, instruction: &Instruction) -> Result<()> {
        let mut arguments = vec![self.thread.frame, self.thread.stores[Store::Local as usize]];
        for index in 0..2 {
            let parameter = self.source(instruction, index)?;
            let host = self.locate(&[Store::Local], parameter, 8, false)?;
            arguments.push(self.b.load(I64, host, 0));
        }
        let result = self.b.call(vprintf as *const (), &arguments, I32);
        if instruction.operands.len() > 2 {
            let parameter = self.source(instruction, 2)?;
            let host = self.locate(&[Store::Local], parameter, 4, true)?;
            self.b.store(result, host, 0);
        }
        Ok(())
    }
}
