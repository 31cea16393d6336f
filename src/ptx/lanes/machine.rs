//! One batch as it runs: its registers, and which lanes run next.

use std::ops::Range;

use super::routine::{bits_of, set_bits};
use super::{Batch, CHUNK, Exit, Program};
use crate::ptx::run::{Cause, Fault, Printer};
use crate::ptx::space::{Layout, Store};

/// No block.
pub(super) const NOWHERE: u32 = u32::MAX;

/// The masks, in the order in which they lie.
pub(super) const RUNNING: usize = 0;
pub(super) const GONE: usize = 1;
pub(super) const PARKED: usize = 2;
pub(super) const FIRST_BLOCK_MASK: usize = 3;

/// Its methods work on scratch memory as the program laid that out, and are only given the program's own operands.
pub(in crate::ptx) struct Machine<'a> {
    pub(super) program: &'a Program,
    pub(super) layout: &'a Layout,
    pub(super) scratch: *mut u8,
    tags: *mut i8,
    masks: *mut u16,
    active: *mut u32,
    active_len: usize,
    /// The lowest block at which lanes wait.
    pub(super) waiting: u32,
    pub(super) stores: [*mut u8; Store::ALL.len()],
    /// The batch's first thread, counted through the grid.
    pub(super) first_thread: u64,
    pub(super) fault: Option<Fault>,
    pub(super) printer: Printer<'a>,
    pub budget: u64,
}

/// A value: one chunk if it is the same in all lanes, and else all of them.
#[derive(Clone, Copy)]
pub(super) struct Register<T> {
    start: *mut T,
    /// What to `and` a lane's number with.
    varies: usize,
}

impl<T: Copy> Register<T> {
    #[inline(always)]
    pub fn varies(self) -> bool {
        self.varies != 0
    }

    #[inline(always)]
    pub fn lane(self, lane: usize) -> T {
        // SAFETY: a register has every lane if it varies, and else the first.
        unsafe { *self.start.add(lane & self.varies) }
    }

    /// The chunk that starts at a lane.
    #[inline(always)]
    pub fn chunk(self, first: usize) -> [T; CHUNK] {
        // SAFETY: as for a lane; one that does not vary has its first chunk.
        unsafe { *self.start.add(first & self.varies).cast() }
    }

    /// Where that chunk lies.
    #[inline(always)]
    pub fn pointer(self, first: usize) -> *mut T {
        self.start.wrapping_add(first & self.varies)
    }

    #[inline(always)]
    pub fn set_lane(self, lane: usize, value: T) {
        // SAFETY: what is written is a slot, which has every lane.
        unsafe { *self.start.add(lane) = value }
    }

    #[inline(always)]
    pub fn set_chunk(self, first: usize, chunk: [T; CHUNK]) {
        // SAFETY: as for a lane.
        unsafe { *self.start.add(first).cast() = chunk }
    }
}

impl<'a> Machine<'a> {
    /// # Safety
    /// Each store is as large as its window, but for those in `scratch`, which is as large as the program needs.
    pub unsafe fn new(
        program: &'a Program,
        layout: &'a Layout,
        mut stores: [*mut u8; Store::ALL.len()],
        scratch: *mut u8,
        printer: Printer<'a>,
        budget: u64,
    ) -> Self {
        let (scratch, parts) = (scratch.wrapping_add(scratch.align_offset(64)), &program.scratch);
        stores[Store::Shared as usize] = scratch.wrapping_add(parts.variables.start);
        stores[Store::Local as usize] = scratch.wrapping_add(parts.locals);
        let [tags, masks, active] = [parts.tags, parts.masks, parts.active].map(|offset| scratch.wrapping_add(offset));
        let (tags, masks, active) = (tags.cast(), masks.cast(), active.cast());
        let (waiting, fault) = (NOWHERE, None);
        let machine = Self {
            program,
            layout,
            scratch,
            tags,
            masks,
            active,
            active_len: 0,
            waiting,
            stores,
            first_thread: 0,
            fault,
            printer,
            budget,
        };
        // Until it is written a slot counts as varying, since nothing says that the lanes of its first chunk agree.
        machine.part::<i8>(parts.tags, parts.masks - parts.tags).fill(-1);
        for &(at, bits, is_wide) in &program.constants {
            match is_wide {
                true => machine.result(at, false).set_chunk(0, [bits; CHUNK]),
                false => machine.result(at, false).set_chunk(0, [bits as u32; CHUNK]),
            }
        }
        machine.pending().fill(0);
        machine
    }

    #[inline(always)]
    pub(super) fn register<T>(&self, at: u32) -> Register<T> {
        // SAFETY: there is a tag for each 64 bytes of registers.
        let varies = if size_of::<T>() == 0 { 0 } else { unsafe { *self.tags.add(at as usize / 64) } };
        Register { start: self.scratch.wrapping_add(at as usize).cast(), varies: varies as usize }
    }

    /// A slot that is about to be written.
    #[inline(always)]
    pub(super) fn result<T>(&self, at: u32, varies: bool) -> Register<T> {
        // SAFETY: as for reading it.
        unsafe { *self.tags.add(at as usize / 64) = -i8::from(varies) };
        Register { start: self.scratch.wrapping_add(at as usize).cast(), varies: -i8::from(varies) as usize }
    }

    /// The first lane of each chunk in which any runs. It lasts until the lanes that run change.
    #[inline(always)]
    pub(super) fn active(&self) -> impl DoubleEndedIterator<Item = usize> + use<'a> {
        self.active_list().iter().map(|&first| first as usize)
    }

    #[inline(always)]
    pub(super) fn active_list(&self) -> &'a [u32] {
        // SAFETY: that many are written.
        unsafe { std::slice::from_raw_parts(self.active, self.active_len) }
    }

    /// The lanes that run, of the chunk that starts at a lane.
    #[inline(always)]
    pub(super) fn running(&self, first: usize) -> u16 {
        // SAFETY: a mask has a word for each chunk.
        unsafe { *self.masks.add(first / CHUNK) }
    }

    pub(super) fn running_lanes(&self) -> impl Iterator<Item = usize> + use<'a> {
        let masks = self.mask(RUNNING).as_ptr();
        // SAFETY: as for `running`.
        self.active()
            .flat_map(move |first| set_bits(unsafe { *masks.add(first / CHUNK) }).map(move |lane| first + lane))
    }

    /// No two of the same mask may be in use at once.
    #[inline(always)]
    pub(super) fn mask(&self, which: usize) -> &'a mut [u16] {
        let chunks = self.program.lanes / CHUNK;
        // SAFETY: the scratch memory has this mask.
        unsafe { std::slice::from_raw_parts_mut(self.masks.add(which * chunks), chunks) }
    }

    pub(super) fn part<T>(&self, offset: usize, len: usize) -> &'a mut [T] {
        // SAFETY: callers name a part of the scratch memory, with its type and its length.
        unsafe { std::slice::from_raw_parts_mut(self.scratch.add(offset).cast(), len) }
    }

    fn pending(&self) -> &'a mut [u64] {
        self.part(self.program.scratch.pending, self.program.blocks.len().div_ceil(64))
    }

    /// Notes which chunks have lanes that run.
    #[inline(always)]
    pub(super) fn list_active(&mut self) {
        let mut len = 0;
        for (chunk, &bits) in self.mask(RUNNING).iter().enumerate() {
            // SAFETY: the list has room for every chunk.
            unsafe { *self.active.add(len) = (chunk * CHUNK) as u32 };
            len += usize::from(bits != 0);
        }
        self.active_len = len;
    }

    pub fn run(&mut self, batches: Range<u64>) -> Result<(), Fault> {
        let result = batches.into_iter().try_for_each(|batch| self.run_batch(batch));
        self.printer.flush();
        result
    }

    fn start_batch(&mut self, batch: u64) {
        let program = self.program;
        self.first_thread = batch * program.batch_threads();
        let threads = program.batch_threads().min(program.threads - self.first_thread) as usize;
        for (chunk, bits) in self.mask(RUNNING).iter_mut().enumerate() {
            let lanes = match program.batch {
                Batch::Blocks => threads / program.threads_per_block,
                _ => threads.saturating_sub(chunk * CHUNK).min(CHUNK),
            };
            *bits = ((1u32 << lanes) - 1) as u16;
        }
        if !program.waits.is_empty() {
            self.mask(GONE).iter_mut().zip(&*self.mask(RUNNING)).for_each(|(gone, running)| *gone = !running);
            self.mask(PARKED).fill(0);
        }
        if !program.scratch.variables.is_empty() {
            // A kernel that reads what it never wrote must still give the same bits every time.
            self.part::<u8>(program.scratch.variables.start, program.scratch.variables.len()).fill(0);
        }
        self.list_active();
    }

    fn run_batch(&mut self, batch: u64) -> Result<(), Fault> {
        let program = self.program;
        let (mut position, mut parking) = (0, None);
        self.start_batch(batch);
        while position != NOWHERE {
            let block = &program.blocks[position as usize];
            let names_operands = matches!(block.exit, Exit::Branch { .. } | Exit::Wait(_));
            let (ops, operands) =
                program.ops[block.ops.clone()].split_at(block.ops.len() - usize::from(names_operands));
            for op in ops {
                // SAFETY: it is the program's own, and `compile` only gives routines that this processor can run.
                if !unsafe { (op.run)(self, op) } {
                    return Err(self.fault.expect("a routine that fails notes why"));
                }
            }
            position = match block.exit {
                Exit::Jump(target) => self.go_to(target),
                Exit::Branch { then, otherwise } => self.branch(operands[0].from[0], then, otherwise),
                Exit::Repeat { start, cost, line } => {
                    let lanes: u32 = self.active().map(|first| self.running(first).count_ones()).sum();
                    let left = self.budget.checked_sub(cost.saturating_mul(lanes.into()));
                    self.budget = left.ok_or(Fault::new(Cause::Budget, line))?;
                    start
                }
                Exit::Wait(site) if self.complete_at_once(site, &operands[0]) => self.go_to(position + 1),
                Exit::Wait(site) => {
                    self.park(site, &operands[0], &mut parking);
                    self.resume()
                }
                Exit::Trap { line } => return Err(Fault::new(Cause::Trap, line)),
            };
            if let (NOWHERE, Some(parking)) = (position, &mut parking) {
                position = self.unpark(parking)?;
            }
        }
        Ok(())
    }

    /// The mask of the lanes that wait at a block, to which more are about to be added.
    #[inline(always)]
    fn waiting_at(&mut self, block: u32) -> &'a mut [u16] {
        if block == NOWHERE {
            return self.mask(GONE);
        }
        let (word, bit, mask) =
            (&mut self.pending()[block as usize / 64], 1 << (block % 64), self.mask(FIRST_BLOCK_MASK + block as usize));
        if *word & bit == 0 {
            mask.fill(0);
        }
        (*word, self.waiting) = (*word | bit, self.waiting.min(block));
        mask
    }

    /// Each of these returns the block that runs next.
    #[inline(always)]
    fn go_to(&mut self, target: u32) -> u32 {
        if target < self.waiting {
            return target;
        }
        self.waiting_at(target).iter_mut().zip(&*self.mask(RUNNING)).for_each(|(waiting, running)| *waiting |= running);
        self.resume()
    }

    fn resume(&mut self) -> u32 {
        let (block, pending) = (self.waiting, self.pending());
        if block != NOWHERE {
            self.mask(RUNNING).copy_from_slice(self.mask(FIRST_BLOCK_MASK + block as usize));
            self.list_active();
            pending[block as usize / 64] &= !(1 << (block % 64));
            let next = pending.iter().zip(0..).skip(block as usize / 64).find(|(word, _)| **word != 0);
            self.waiting = next.map_or(NOWHERE, |(word, nth)| 64 * nth + word.trailing_zeros());
        }
        block
    }

    #[inline(always)]
    fn branch(&mut self, condition: u32, then: u32, otherwise: u32) -> u32 {
        let condition = self.register::<u32>(condition);
        if !condition.varies() {
            return self.go_to(if condition.lane(0) != 0 { then } else { otherwise });
        }
        // The lanes that go to the later block will wait there.
        let (earlier, later, flip) = if then < otherwise { (then, otherwise, u16::MAX) } else { (otherwise, then, 0) };
        let mut later_lanes = [const { std::mem::MaybeUninit::<u16>::uninit() }; super::MOST_LANES / CHUNK];
        let (mut any_earlier, mut any_later) = (0, 0);
        for (first, slot) in self.active().zip(&mut later_lanes) {
            let (running, bits) = (self.running(first), bits_of(condition.chunk(first)) ^ flip);
            (any_earlier, any_later) = (any_earlier | running & !bits, any_later | *slot.write(running & bits));
        }
        if any_earlier == 0 || any_later == 0 {
            return self.go_to(if any_later == 0 { earlier } else { later });
        }
        let (waiting, running, mut len) = (self.waiting_at(later), self.mask(RUNNING), 0);
        for (nth, slot) in later_lanes[..self.active_len].iter().enumerate() {
            // SAFETY: there is a slot written, and an entry of the list, for each active chunk.
            unsafe {
                let (first, bits) = (*self.active.add(nth), slot.assume_init());
                waiting[first as usize / CHUNK] |= bits;
                running[first as usize / CHUNK] &= !bits;
                *self.active.add(len) = first;
                len += usize::from(running[first as usize / CHUNK] != 0);
            }
        }
        self.active_len = len;
        self.go_to(earlier)
    }
}
