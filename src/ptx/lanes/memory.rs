//! Loads, stores, atomics and `printf`. Every address is checked.
//!
//! Where each lane of a chunk has memory of its own, their words are interleaved. Lanes that use one address, as they
//! mostly do there, then touch one vector.

use super::machine::{Machine, Register};
use super::routine::{Run, Vectors, Word, any, blend, compile, set_bits};
use super::{Batch, CHUNK, Op};
use crate::ptx::run::{Cause, Fault, bytes_from};
use crate::ptx::space::{Store, Window};
use crate::ptx::translate::{Access, Atomic};

/// The bytes from one of a lane's interleaved words to its next.
const ROW: usize = 4 * CHUNK;

/// Where a lane's bytes lie.
#[derive(Clone, Copy)]
enum Place {
    Flat(*mut u8),
    /// The lane's first word, and an offset.
    Interleaved(*mut u8, usize),
}

impl Place {
    #[inline(always)]
    fn byte(self, nth: usize) -> *mut u8 {
        match self {
            Self::Flat(at) => at.wrapping_add(nth),
            Self::Interleaved(first, offset) => first.wrapping_add((offset + nth) / 4 * ROW + (offset + nth) % 4),
        }
    }

    /// How many of the bytes are moved at a time.
    #[inline(always)]
    fn is_words(self, bytes: usize) -> bool {
        bytes >= 4 && !matches!(self, Self::Interleaved(_, offset) if offset % 4 != 0)
    }

    /// # Safety
    /// It was located for that many bytes.
    #[inline(always)]
    unsafe fn read(self, bytes: usize) -> u64 {
        // SAFETY: the caller's promise.
        unsafe {
            match self.is_words(bytes) {
                true => (0..bytes / 4).fold(0, |bits, nth| {
                    bits | u64::from(self.byte(4 * nth).cast::<u32>().read_unaligned()) << (32 * nth)
                }),
                false => (0..bytes).fold(0, |bits, nth| bits | u64::from(*self.byte(nth)) << (8 * nth)),
            }
        }
    }

    #[inline(always)]
    unsafe fn write(self, bytes: usize, bits: u64) {
        // SAFETY: as for `read`.
        unsafe {
            match self.is_words(bytes) {
                true => (0..bytes / 4)
                    .for_each(|nth| self.byte(4 * nth).cast::<u32>().write_unaligned((bits >> (32 * nth)) as u32)),
                false => (0..bytes).for_each(|nth| *self.byte(nth) = (bits >> (8 * nth)) as u8),
            }
        }
    }
}

/// The store that the lanes of an access most likely use.
struct Target<A> {
    start: *mut u8,
    /// What makes an operand an offset, and the last offset at which the access fits.
    shift: A,
    last: A,
    /// If it is interleaved, the bytes that each lane of a chunk moves the chunk's memory on.
    interleaved: Option<usize>,
    /// Whether it is flat, and the range of the address shows that every lane lies inside.
    is_known_inside: bool,
}

impl<A: Word> Target<A> {
    #[inline(always)]
    fn offset(&self, address: A) -> usize {
        address.plus(self.shift).into() as usize
    }

    /// Whether the access of every lane that runs lies inside, and on a word if words are interleaved.
    #[inline(always)]
    fn holds(&self, addresses: Register<A>, first: usize, running: u16) -> bool {
        let mut offsets = addresses.chunk(first);
        for offset in &mut offsets {
            *offset = offset.plus(self.shift);
        }
        // `last` is positive, so an offset is outside if it or its distance from the last is negative.
        self.is_known_inside
            || !any(running, |lane| (offsets[lane] | self.last.minus(offsets[lane])) & A::SIGN)
                && (self.interleaved.is_none() || !any(running, |lane| offsets[lane] & A::truncate(3)))
    }

    /// The offset of the chunk's first lane, if each lane that runs lies `step` bytes after the one before it, and
    /// the whole row inside.
    #[inline(always)]
    fn row(&self, addresses: Register<A>, first: usize, running: u16, step: usize) -> Option<usize> {
        let distance = |lane: usize| A::truncate((lane * step) as u64);
        let [lowest, highest] =
            [running.trailing_zeros(), 15 - running.leading_zeros()].map(|lane| lane as usize % CHUNK);
        let start = addresses.lane(first + lowest).minus(distance(lowest));
        let (offset, chunk) = (self.offset(start), addresses.chunk(first));
        let is_likely = addresses.lane(first + highest) == start.plus(distance(highest))
            && offset.saturating_add(step * (CHUNK - 1)) as u64 <= self.last.into()
            && (self.interleaved.is_none() || offset % 4 == 0);
        (is_likely && !any(running, |lane| chunk[lane] ^ start.plus(distance(lane)))).then_some(offset)
    }

    /// Calls `each` with every lane of a chunk that runs, and its offset.
    #[inline(always)]
    fn for_each(&self, addresses: Register<A>, first: usize, running: u16, mut each: impl FnMut(usize, usize)) {
        let chunk = addresses.pointer(first);
        // SAFETY: the chunk has that lane. The read is volatile to keep the loop plain: gathers are slower.
        let mut visit = |lane: usize| each(lane, self.offset(unsafe { chunk.add(lane).read_volatile() }));
        if running == u16::MAX {
            for lane in 0..CHUNK {
                visit(lane);
            }
        } else {
            for lane in set_bits(running) {
                visit(lane);
            }
        }
    }
}

impl Machine<'_> {
    fn interleaving(&self, store: Store) -> Option<usize> {
        match store {
            Store::Local => Some(self.layout.local_stride),
            Store::Shared if self.program.batch == Batch::Blocks => Some(0),
            _ => None,
        }
    }

    #[inline(always)]
    fn find(&self, access: &Access, address: u64) -> Option<(Store, Window)> {
        set_bits(access.stores).map(|nth| (Store::ALL[nth], self.layout.window(Store::ALL[nth]))).find(|(_, window)| {
            window
                .bytes
                .checked_sub(access.bytes.into())
                .is_some_and(|last| address.wrapping_sub(window.origin) <= last)
        })
    }

    #[inline(always)]
    fn target<A: Word>(&self, access: &Access, addresses: Register<A>) -> Option<Target<A>> {
        let first = self.active().next()?;
        let leader = addresses.lane(first + self.running(first).trailing_zeros() as usize);
        let (store, window) = self.find(access, leader.plus(A::truncate(access.offset)).into())?;
        let (shift, last) =
            (A::truncate(access.offset.wrapping_sub(window.origin)), window.bytes - u64::from(access.bytes));
        // A narrow address must not wrap into a window that ends above it.
        let fits = window.origin + window.bytes <= u32::MAX.into() && last <= i32::MAX as u64 && access.bytes >= 4;
        fits.then(|| Target {
            start: self.stores[store as usize],
            shift,
            last: A::truncate(last),
            interleaved: self.interleaving(store),
            is_known_inside: access.is_inside && self.interleaving(store).is_none(),
        })
    }

    /// Finds one lane's bytes in any of the stores, or notes a fault.
    #[inline(always)]
    fn locate<A: Word>(&mut self, access: &Access, operand: A, lane: usize) -> Option<Place> {
        let address = operand.plus(A::truncate(access.offset)).into();
        let Some((store, window)) = self.find(access, address) else {
            let [bytes, offset] = access.vector;
            let cause = Cause::Address { origin: 0, bytes, writes: access.writes };
            self.fault = Some(Fault::at(cause, access.line, address.wrapping_sub(offset.into()), self.layout));
            return None;
        };
        let (start, offset) = (self.stores[store as usize], (address - window.origin) as usize);
        Some(match self.interleaving(store) {
            Some(stride) => {
                Place::Interleaved(start.wrapping_add(lane / CHUNK * CHUNK * stride + lane % CHUNK * 4), offset)
            }
            None => Place::Flat(start.wrapping_add(offset)),
        })
    }

    #[inline(never)]
    fn load_each<A: Word, T: Word>(
        &mut self,
        access: &Access,
        addresses: Register<A>,
        to: Register<T>,
        first: usize,
    ) -> bool {
        set_bits(self.running(first)).map(|lane| first + lane).all(|lane| {
            let place = self.locate(access, addresses.lane(lane), lane);
            // SAFETY: it was just located.
            place.map(|place| to.set_lane(lane, T::truncate(unsafe { place.read(access.bytes as usize) }))).is_some()
        })
    }

    #[inline(never)]
    fn store_each<A: Word, T: Word>(
        &mut self,
        access: &Access,
        addresses: Register<A>,
        values: Register<T>,
        first: usize,
    ) -> bool {
        set_bits(self.running(first)).map(|lane| first + lane).all(|lane| {
            let place = self.locate(access, addresses.lane(lane), lane);
            // SAFETY: it was just located.
            place.map(|place| unsafe { place.write(access.bytes as usize, values.lane(lane).into()) }).is_some()
        })
    }
}

/// `A` is the type of its address, and `T` that of the register that it loads.
pub(super) fn load<A: Word, T: Word>(vectors: Vectors) -> Run {
    compile(
        vectors,
        #[inline(always)]
        |machine: &mut Machine<'_>, op: &Op| {
            let (access, addresses) = (&machine.program.accesses[op.extra as usize], machine.register::<A>(op.from[0]));
            let target = machine.target(access, addresses);
            if let Some(Target { start, shift, interleaved: None, .. }) =
                target.as_ref().filter(|_| !addresses.varies())
            {
                // SAFETY: the target was found by this very address.
                let value =
                    unsafe { start.add(addresses.lane(0).plus(*shift).into() as usize).cast::<T>().read_unaligned() };
                machine.result(op.to, false).set_chunk(0, [value; CHUNK]);
                return true;
            }
            let to = machine.result::<T>(op.to, true);
            let Some(target) = target else {
                return machine.active().all(|first| machine.load_each(access, addresses, to, first));
            };
            for first in machine.active() {
                let (running, values) = (machine.running(first), to.pointer(first));
                // SAFETY: a row, and every offset of a chunk that the target holds, is inside the store.
                unsafe {
                    if let Some(stride) = target.interleaved {
                        let (start, high) = (target.start.add(first * stride), size_of::<T>() / 8);
                        let join = |low: u32, high: u32| T::truncate(u64::from(high) << 32 | u64::from(low));
                        if let Some(offset) = target.row(addresses, first, running, 0) {
                            let rows = start.add(offset * CHUNK).cast::<[u32; CHUNK]>();
                            let (low, high) = (*rows, *rows.add(high));
                            for lane in 0..CHUNK {
                                *values.add(lane) = join(low[lane], high[lane]);
                            }
                            continue;
                        } else if target.holds(addresses, first, running) {
                            target.for_each(addresses, first, running, |lane, offset| {
                                let word = start.add(offset * CHUNK).cast::<u32>().add(lane);
                                *values.add(lane) = join(*word, *word.add(high * CHUNK));
                            });
                            continue;
                        }
                    } else if let Some(offset) = target.row(addresses, first, running, size_of::<T>()) {
                        to.set_chunk(first, target.start.add(offset).cast::<[T; CHUNK]>().read_unaligned());
                        continue;
                    } else if target.holds(addresses, first, running) {
                        let read = |lane: usize, offset: usize| {
                            *values.add(lane) = target.start.add(offset).cast::<T>().read_unaligned()
                        };
                        target.for_each(addresses, first, running, read);
                        continue;
                    }
                }
                if !machine.load_each(access, addresses, to, first) {
                    return false;
                }
            }
            true
        },
    )
}

/// Lanes store in their order, so the last of several wins.
pub(super) fn store<A: Word, T: Word>(vectors: Vectors) -> Run {
    compile(
        vectors,
        #[inline(always)]
        |machine: &mut Machine<'_>, op: &Op| {
            let (access, addresses) = (&machine.program.accesses[op.extra as usize], machine.register::<A>(op.from[0]));
            let from = machine.register::<T>(op.from[1]);
            let Some(target) = machine.target(access, addresses) else {
                return machine.active().all(|first| machine.store_each(access, addresses, from, first));
            };
            for first in machine.active() {
                let (running, values) = (machine.running(first), from.pointer(first));
                // SAFETY: as for a load; the store is writable.
                unsafe {
                    if let Some(stride) = target.interleaved {
                        let (start, halves) = (target.start.add(first * stride), 0..size_of::<T>() / 4);
                        let word = |lane: usize, half: usize| ((*values.add(lane)).into() >> (32 * half)) as u32;
                        let row_at =
                            |offset: usize, half: usize| start.add(offset * CHUNK + half * ROW).cast::<[u32; CHUNK]>();
                        if let Some(offset) = target.row(addresses, first, running, 0) {
                            for half in halves {
                                let mut words = [0; CHUNK];
                                for (lane, slot) in words.iter_mut().enumerate() {
                                    *slot = word(lane, half);
                                }
                                *row_at(offset, half) = blend(running, words, *row_at(offset, half));
                            }
                            continue;
                        } else if target.holds(addresses, first, running) {
                            target.for_each(addresses, first, running, |lane, offset| {
                                for half in halves.clone() {
                                    *row_at(offset, half).cast::<u32>().add(lane) = word(lane, half);
                                }
                            });
                            continue;
                        }
                    } else if running == u16::MAX
                        && let Some(offset) = target.row(addresses, first, running, size_of::<T>())
                    {
                        target.start.add(offset).cast::<[T; CHUNK]>().write_unaligned(from.chunk(first));
                        continue;
                    } else if target.holds(addresses, first, running) {
                        let write = |lane: usize, offset: usize| {
                            target.start.add(offset).cast::<T>().write_unaligned(*values.add(lane))
                        };
                        target.for_each(addresses, first, running, write);
                        continue;
                    }
                }
                if !machine.store_each(access, addresses, from, first) {
                    return false;
                }
            }
            true
        },
    )
}

/// Lanes take turns, in their order. The operands are the address, the operand and a replacement, of 64 bits each.
pub(super) fn atomic(machine: &mut Machine<'_>, op: &Op) -> bool {
    let access = &machine.program.accesses[op.extra as usize];
    let ([addresses, operands, replacements, _], to) =
        (op.from.map(|at| machine.register::<u64>(at)), machine.result::<u64>(op.to, true));
    let (bytes, kind) = (access.bytes as usize, access.atomic.expect("it is an atomic"));
    machine.running_lanes().all(|lane| {
        let Some(place) = machine.locate(access, addresses.lane(lane), lane) else { return false };
        // SAFETY: it was just located, in a store that is writable.
        unsafe {
            let old = place.read(bytes);
            place.write(bytes, update(kind, bytes, old, operands.lane(lane), replacements.lane(lane)));
            to.set_lane(lane, old);
        }
        true
    })
}

#[inline(always)]
fn update(kind: Atomic, bytes: usize, old: u64, operand: u64, replacement: u64) -> u64 {
    let rank = |bits: u64, is_signed: bool| bits ^ u64::from(is_signed) << (8 * bytes - 1);
    match kind {
        Atomic::And => old & operand,
        Atomic::Or => old | operand,
        Atomic::Xor => old ^ operand,
        Atomic::Add => old.wrapping_add(operand),
        Atomic::Min { is_signed } => std::cmp::min_by_key(old, operand, |&bits| rank(bits, is_signed)),
        Atomic::Max { is_signed } => std::cmp::max_by_key(old, operand, |&bits| rank(bits, is_signed)),
        Atomic::Increment => {
            if old < operand {
                old + 1
            } else {
                0
            }
        }
        Atomic::Decrement => old.wrapping_sub(1).min(operand),
        Atomic::Exchange => operand,
        Atomic::CompareAndSwap => {
            if old == operand {
                replacement
            } else {
                old
            }
        }
        Atomic::AddFloats { .. } if bytes == 8 => (f64::from_bits(old) + f64::from_bits(operand)).to_bits(),
        Atomic::AddFloats { flushes } => {
            let flush = |number: f32| if flushes && number.is_subnormal() { 0f32.copysign(number) } else { number };
            flush(flush(f32::from_bits(old as u32)) + flush(f32::from_bits(operand as u32))).to_bits().into()
        }
    }
}

/// The operands are the addresses of the format and of the values.
pub(super) fn print(machine: &mut Machine<'_>, op: &Op) -> bool {
    let ([formats, values, ..], to) =
        (op.from.map(|at| machine.register::<u64>(at)), machine.result::<u64>(op.to, true));
    let (layout, stride, mut stores) = (machine.layout, machine.layout.local_stride, machine.stores);
    for lane in machine.running_lanes() {
        let first =
            machine.stores[Store::Local as usize].wrapping_add(lane / CHUNK * CHUNK * stride + lane % CHUNK * 4);
        let copy = machine.part::<u8>(machine.program.scratch.local_copy, stride);
        for (offset, byte) in copy.iter_mut().enumerate() {
            // SAFETY: the lane has that much local memory.
            *byte = unsafe { *Place::Interleaved(first, offset).byte(0) };
        }
        stores[Store::Local as usize] = copy.as_mut_ptr();
        // SAFETY: each store is as large as its window, and nothing writes to them during the call.
        let bytes_from = |address| unsafe { bytes_from(&stores, layout, address) };
        to.set_lane(
            lane,
            machine.printer.print(bytes_from(formats.lane(lane)), bytes_from(values.lane(lane)), &bytes_from),
        );
    }
    true
}
