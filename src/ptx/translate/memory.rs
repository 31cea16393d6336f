//! Loads, stores and atomics. Every host address that a kernel's own address leads to is made by [`Translator::locate`].

use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{self, condcodes::IntCC};

use super::{Access, Atomic, Effect, Translator, long, machine_type, unsupported_form};
use crate::error::{Error, Result, error};
use crate::ptx::builder::Value;
use crate::ptx::isa::{Modifier, Opcode, Type};
use crate::ptx::program::{Instruction, Operand};
use crate::ptx::run::{Cause, vprintf};
use crate::ptx::space::{GLOBAL_BASE, Store, Window};

/// The stores that an instruction's state space may reach, the likeliest first.
fn stores_of(instruction: &Instruction, has_global_data: bool) -> &'static [Store] {
    let global: &[Store] =
        if has_global_data { &[Store::Global, Store::Meshes, Store::Data] } else { &[Store::Global, Store::Meshes] };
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

enum Elements<'a> {
    Load(&'a mut [Value]),
    Store(&'a [Value]),
}

impl Elements<'_> {
    fn len(&self) -> usize {
        match self {
            Self::Load(values) => values.len(),
            Self::Store(values) => values.len(),
        }
    }
}

fn read_only() -> Error {
    error!(Unsupported, "a kernel cannot write to its module's variables, or through a mesh's id; pass it an array")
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

    /// Those of `stores` that an address may lie in. An index into a mesh leads nowhere else, and one into an array not into a mesh.
    fn reachable(&mut self, stores: &[Store], address: Value) -> Vec<Store> {
        let pointer = self.b.without_offset(address).and_then(|pointer| self.loaded_words.get(&pointer));
        self.sites.pointer_arrays.extend(pointer);
        let (start, layout) = (self.b.constant_term(address), self.task.layout);
        let starts_in = |store: Store| start.wrapping_sub(layout.window(store).origin) < layout.window(store).bytes;
        let is_ruled_out = |store: Store| match store {
            Store::Meshes => starts_in(Store::Global),
            _ => starts_in(Store::Meshes),
        };
        stores.iter().copied().filter(|&store| !is_ruled_out(store)).collect()
    }

    /// What lanes need to know to check an access as they run.
    fn describe_access(&mut self, stores: &[Store], address: Value, bytes: u32, writes: bool) -> Result<Access> {
        let (mut possible, mut is_inside) = (0, false);
        for store in self.reachable(stores, address) {
            let inside = self.offset_in(self.task.layout.window(store), address, bytes.into()).1.known();
            match (inside, store.is_writable() || !writes) {
                (Some(1), false) => return Err(read_only()),
                (Some(1) | None, true) => possible |= 1 << store as u8,
                _ => {}
            }
            is_inside |= inside == Some(1);
        }
        self.sites.stray_addresses.extend(address.known().filter(|_| possible == 0));
        let reach = match (address.range, self.b.constant_term(address)) {
            (range, _) if range.high <= u32::MAX.into() && range.low >= GLOBAL_BASE => {
                Some([range.low, range.high + u64::from(bytes) - 1])
            }
            (_, start) => (GLOBAL_BASE..=u32::MAX.into()).contains(&start).then_some([start; 2]),
        };
        Ok(Access {
            stores: possible,
            is_inside,
            bytes,
            vector: [bytes, 0],
            offset: 0,
            reach,
            writes,
            atomic: None,
            line: self.line,
        })
    }

    /// Loads or stores the elements that follow each other from an address on.
    fn move_elements(
        &mut self,
        stores: &[Store],
        address: Value,
        ty: ir::Type,
        mut elements: Elements<'_>,
    ) -> Result<()> {
        let (count, writes, size) = (elements.len(), matches!(elements, Elements::Store(_)), ty.bytes() as usize);
        let (pointer, access) = match self.is_for_lanes() {
            true => (address, Some(self.describe_access(stores, address, (count * size) as u32, writes)?)),
            false => (self.locate(stores, address, (count * size) as u32, writes)?, None),
        };
        for index in 0..count {
            match &mut elements {
                Elements::Load(values) => values[index] = self.b.load(ty, pointer, index * size),
                Elements::Store(values) => self.b.store(values[index], pointer, index * size),
            }
            if let Some(access) = access {
                let (bytes, offset) = (size as u32, (index * size) as u32);
                self.note(Effect::Access(Access {
                    bytes,
                    vector: [access.bytes, offset],
                    offset: offset.into(),
                    ..access
                }));
            }
        }
        Ok(())
    }

    /// The host address of `bytes` bytes at `address`. The kernel fails unless they lie in one of `stores`.
    fn locate(&mut self, stores: &[Store], address: Value, bytes: u32, writes: bool) -> Result<Value> {
        let stores = &self.reachable(stores, address);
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
                Some(1) => return Err(read_only()),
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
                Store::Data => &self.task.program.data[..],
                Store::Parameters => self.task.launch.arguments.as_ref()?,
                Store::Meshes => &self.task.launch.meshes.0,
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
                let mut values = vec![address; elements.len()];
                self.move_elements(stores, address, ty, Elements::Load(&mut values))?;
                let start = self.b.constant_term(address);
                for (&value, at) in values.iter().zip((0..).step_by(size)).filter(|_| ty == I64) {
                    self.loaded_words.insert(self.b.ssa(value), start.wrapping_add(at));
                }
                values
            }
        };
        elements
            .iter()
            .zip(values)
            .try_for_each(|(element, value)| self.write(element, value, instruction.ty.is_signed()))
    }

    pub(super) fn store(&mut self, instruction: &Instruction) -> Result<()> {
        let elements = elements(instruction, &instruction.operands[1])?;
        let address = self.address(&instruction.operands[0])?;
        let values = elements.iter().map(|element| self.read(element, instruction.ty)).collect::<Result<Vec<_>>>()?;
        self.move_elements(self.stores(instruction), address, machine_type(instruction.ty), Elements::Store(&values))
    }

    /// One thread runs at a time, so an atomic is a load and a store.
    pub(super) fn atomic(&mut self, instruction: &Instruction) -> Result<()> {
        let ty = instruction.ty;
        let first = usize::from(instruction.opcode == Opcode::Atom);
        let address = self.address(&instruction.operands[first])?;
        let operand = self.source(instruction, first + 1)?;
        let kind = atomic_of(instruction).ok_or_else(unsupported_form)?;
        let replacement = if let Atomic::CompareAndSwap = kind { self.source(instruction, 3)? } else { operand };
        let old = if !self.is_for_lanes() {
            let host = self.locate(self.stores(instruction), address, ty.bytes(), true)?;
            let old = self.b.load(operand.ty, host, 0);
            let new = self.update(kind, ty, old, operand, replacement)?;
            self.b.store(new, host, 0);
            old
        } else if ty.is_float() && !operand.ty.is_float() {
            return Err(unsupported_form());
        } else {
            let access = self.describe_access(self.stores(instruction), address, ty.bytes(), true)?;
            self.effect(
                Effect::Access(Access { atomic: Some(kind), ..access }),
                &[address, operand, replacement],
                operand.ty,
            )
        };
        instruction.operands[..first].iter().try_for_each(|result| self.write(result, old, ty.is_signed()))
    }

    fn update(&mut self, kind: Atomic, ty: Type, old: Value, operand: Value, replacement: Value) -> Result<Value> {
        Ok(match kind {
            Atomic::AddFloats { flushes } => self.add_floats(ty, old, operand, flushes)?,
            Atomic::And => self.b.and(old, operand),
            Atomic::Or => self.b.or(old, operand),
            Atomic::Xor => self.b.xor(old, operand),
            Atomic::Add => self.b.add(old, operand),
            Atomic::Min { is_signed } => self.b.min(old, operand, is_signed),
            Atomic::Max { is_signed } => self.b.max(old, operand, is_signed),
            Atomic::Increment => {
                let next = self.b.add(old, old.like(1));
                self.b.if_less([old, operand], false, next, old.like(0))
            }
            // Zero wraps to a number that is never less than the operand.
            Atomic::Decrement => {
                let previous = self.b.sub(old, old.like(1));
                self.b.min(previous, operand, false)
            }
            Atomic::CompareAndSwap => {
                let matches = self.b.compare(IntCC::Equal, old, operand);
                self.b.select(matches, replacement, old)
            }
            Atomic::Exchange => operand,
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
        let mut words = [long(0); 2];
        for (index, word) in words.iter_mut().enumerate() {
            let parameter = self.source(instruction, index)?;
            self.move_elements(&[Store::Local], parameter, I64, Elements::Load(std::slice::from_mut(word)))?;
        }
        let result = if self.is_for_lanes() {
            self.effect(Effect::Print, &words, I32)
        } else {
            let arguments = [self.thread.frame, self.thread.stores[Store::Local as usize], words[0], words[1]];
            self.b.call(vprintf as *const (), &arguments, I32)
        };
        if instruction.operands.len() > 2 {
            let parameter = self.source(instruction, 2)?;
            self.move_elements(&[Store::Local], parameter, I32, Elements::Store(&[result]))?;
        }
        Ok(())
    }
}

fn atomic_of(instruction: &Instruction) -> Option<Atomic> {
    let (ty, is_signed) = (instruction.ty, instruction.ty.is_signed());
    if ty.is_float() {
        let flushes = ty == Type::F32 && !instruction.has(Modifier::Shared);
        return instruction.has(Modifier::Add).then_some(Atomic::AddFloats { flushes });
    }
    instruction.choose(&[
        (Modifier::And, Atomic::And),
        (Modifier::Or, Atomic::Or),
        (Modifier::Xor, Atomic::Xor),
        (Modifier::Add, Atomic::Add),
        (Modifier::Min, Atomic::Min { is_signed }),
        (Modifier::Max, Atomic::Max { is_signed }),
        (Modifier::Inc, Atomic::Increment),
        (Modifier::Dec, Atomic::Decrement),
        (Modifier::Exch, Atomic::Exchange),
        (Modifier::Cas, Atomic::CompareAndSwap),
    ])
}
