//! Barriers, shuffles and votes.
//!
//! Lanes in lock-step have mostly all come already, and then a barrier costs nothing. If some have not, those that
//! have are parked with a copy of their registers, and the scheduler of compiled kernels decides when they go on.

use bytemuck::Zeroable;

use super::machine::{GONE, Machine, NOWHERE, PARKED, RUNNING};
use super::routine::{Word, any, blend, set_bits};
use super::{Batch, CHUNK, Op};
use crate::ptx::WARP_SIZE;
use crate::ptx::run::{Cause, Exchange, Fault, Progress, Scheduler, ThreadState, Wait};

const WARP: usize = WARP_SIZE as usize;

/// A scheduler for each block of the batch. It is only made once lanes have to be parked.
pub(super) type Parking<'a> = heapless::Vec<Scheduler<'a>, CHUNK>;

fn has(mask: &[u16], lane: usize) -> bool {
    mask[lane / CHUNK] >> (lane % CHUNK) & 1 != 0
}

/// A wait's result is one word, with its flag above it.
fn word(state: &ThreadState) -> u64 {
    state.flag << 32 | u64::from(state.result)
}

impl<'a> Machine<'a> {
    fn blocks(&self) -> usize {
        if self.program.batch == Batch::Blocks { CHUNK } else { 1 }
    }

    fn state_of(&self, lane: usize, site: u32, op: &Op) -> ThreadState {
        let operand = |nth: usize| self.register::<u32>(op.from[nth]).lane(lane);
        let (group, choice, bounds) = (operand(1), operand(2), operand(3));
        ThreadState {
            site,
            stopped: 1,
            value: self.register(op.from[0]).lane(lane),
            group,
            choice,
            bounds,
            ..Zeroable::zeroed()
        }
    }

    /// Whether every lane that runs is joined by all of its block that have not left.
    fn blocks_are_whole(&self) -> bool {
        let pairs = self.mask(RUNNING).iter().zip(&*self.mask(GONE));
        let (running, others) =
            pairs.fold((0, 0), |(all, others), (running, gone)| (all | running, others | !(gone | running)));
        others & if self.program.batch == Batch::Blocks { running } else { u16::MAX } == 0
    }

    /// Completes a wait, unless it is for lanes that have not come.
    pub(super) fn complete_at_once(&mut self, site: u32, op: &Op) -> bool {
        let [_, group, choice, bounds] = op.from.map(|at| self.register::<u32>(at));
        let is_alike = !(group.varies() || choice.varies() || bounds.varies());
        match self.program.waits[site as usize].0 {
            // `extra` says whether it has a result.
            Wait::Barrier(_) => op.extra == 0 && is_alike && group.lane(0) == 0 && self.blocks_are_whole(),
            Wait::Arrive => false,
            Wait::Warp(Exchange::Nothing) if self.blocks_are_whole() => true,
            Wait::Warp(Exchange::Shuffle(mode)) if is_alike && group.lane(0) == u32::MAX && self.blocks_are_whole() => {
                let state = ThreadState { choice: choice.lane(0), bounds: bounds.lane(0), ..Zeroable::zeroed() };
                self.shuffle(op, |thread| mode.source(thread % WARP, &state).map(|lane| thread / WARP * WARP + lane));
                true
            }
            wait => self.exchange(wait, site, op),
        }
    }

    /// A lane that takes no part gives nothing, and then the one that asks keeps its own value.
    fn shuffle(&self, op: &Op, source: impl Fn(usize) -> Option<usize>) {
        let (values, to, running) =
            (self.register::<u64>(op.from[0]), self.result::<u64>(op.to, true), self.mask(RUNNING));
        let giver =
            |thread: usize| source(thread).filter(|&giver| giver < self.program.threads_per_block).unwrap_or(thread);
        let word = |value: u64, thread: usize| u64::from(source(thread).is_some()) << 32 | u64::from(value as u32);
        if self.program.batch == Batch::Blocks {
            for first in self.active() {
                let giver = giver(first / CHUNK);
                let flag = word(0, first / CHUNK);
                to.set_chunk(
                    first,
                    blend(running[giver], values.chunk(giver * CHUNK), values.chunk(first))
                        .map(|it| flag | it & 0xffff_ffff),
                );
            }
            return;
        }
        for lane in self.running_lanes() {
            to.set_lane(
                lane,
                word(values.lane(Some(giver(lane)).filter(|&giver| has(running, giver)).unwrap_or(lane)), lane),
            );
        }
    }

    /// The lanes of each chunk that run, if the batch's blocks differ in nothing that decides a wait.
    fn alike_blocks(&self, op: &Op, values_decide: bool) -> Option<u16> {
        let blocks = self.running(self.active().next()?);
        fn differs<T: Word>(machine: &Machine<'_>, at: u32, blocks: u16) -> bool {
            let (register, leader) = (machine.register::<T>(at), blocks.trailing_zeros() as usize);
            register.varies()
                && machine
                    .active()
                    .any(|first| any(blocks, |lane| register.lane(first + lane) ^ register.lane(first + leader)))
        }
        let is_alike = self.program.batch == Batch::Blocks
            && self.active().all(|first| self.running(first) == blocks)
            && self.mask(GONE).iter().all(|gone| [0, blocks].contains(&(gone & blocks)))
            && !op.from[1..].iter().any(|&at| differs::<u32>(self, at, blocks))
            && !(values_decide && differs::<u64>(self, op.from[0], blocks));
        is_alike.then_some(blocks)
    }

    /// Any other wait within warps. Blocks that are alike are decided once.
    fn exchange(&self, wait: Wait, site: u32, op: &Op) -> bool {
        let (program, to, values) = (self.program, self.result::<u64>(op.to, true), self.register::<u64>(op.from[0]));
        let is_shuffle = matches!(wait, Wait::Warp(Exchange::Shuffle(_)));
        let leader = self.alike_blocks(op, !is_shuffle).map(|blocks| blocks.trailing_zeros() as usize);
        let blocks = leader.map_or(0..self.blocks(), |leader| leader..leader + 1);
        for (block, first) in
            blocks.flat_map(|block| (0..program.threads_per_block).step_by(WARP).map(move |first| (block, first)))
        {
            let (lane, size) =
                (|nth: usize| program.lane(block, first + nth), WARP.min(program.threads_per_block - first));
            let among = |mask: &[u16]| (0..size).fold(0u32, |bits, nth| bits | u32::from(has(mask, lane(nth))) << nth);
            let finish = |nth: usize, word: u64| match leader {
                None => to.set_lane(lane(nth), word),
                Some(_) if is_shuffle => {
                    let (flag, mut chunk) = (word & !0xffff_ffff, values.chunk(lane(word as u32 as usize) - block));
                    chunk.iter_mut().for_each(|value| *value = flag | *value & 0xffff_ffff);
                    to.set_chunk(lane(nth) - block, chunk);
                }
                Some(_) => to.set_chunk(lane(nth) - block, [word; CHUNK]),
            };
            let come = among(self.mask(RUNNING));
            let (Wait::Warp(exchange), 1..) = (wait, come) else {
                set_bits(come).for_each(|nth| finish(nth, 1 << 32 | u64::from(come)));
                continue;
            };
            let (mut states, mut left, live) =
                ([ThreadState::zeroed(); WARP], come, !among(self.mask(GONE)) & u32::MAX >> (WARP - size));
            for nth in set_bits(come) {
                states[nth] = self.state_of(lane(nth), site, op);
                // Shuffling the threads' numbers finds whose values each one takes.
                states[nth].value = if is_shuffle && leader.is_some() { nth as u64 } else { states[nth].value };
            }
            while let Some(group) = set_bits(left).next().map(|nth| states[nth].group) {
                let members = set_bits(left).fold(0, |bits, nth| bits | u32::from(states[nth].group == group) << nth);
                if group & live & !members != 0 {
                    return false;
                }
                exchange.complete(&mut states[..size], members);
                left &= !members;
            }
            set_bits(come).for_each(|nth| finish(nth, word(&states[nth])));
        }
        true
    }

    fn states(&self, block: usize) -> &'a mut [ThreadState] {
        let threads = self.program.threads_per_block;
        self.part(self.program.scratch.states + block * threads * size_of::<ThreadState>(), threads)
    }

    /// Each thread of the batch: its lane and its state.
    fn threads(&self) -> impl Iterator<Item = (usize, &'a mut ThreadState)> {
        let program = self.program;
        (0..self.blocks()).flat_map(move |block| {
            self.states(block).iter_mut().enumerate().map(move |(thread, state)| (program.lane(block, thread), state))
        })
    }

    #[cold]
    pub(super) fn park(&mut self, site: u32, op: &Op, parking: &mut Option<Parking<'a>>) {
        let program = self.program;
        parking.get_or_insert_with(|| {
            (0..self.blocks()).map(|block| Scheduler::start(self.states(block), &program.waits)).collect()
        });
        for (lane, state) in self.threads().filter(|(lane, _)| has(self.mask(RUNNING), *lane)) {
            *state = self.state_of(lane, site, op);
        }
        self.mask(PARKED).iter_mut().zip(&*self.mask(RUNNING)).for_each(|(parked, running)| *parked |= running);
        self.save::<u32>(program.scratch.narrow.clone());
        self.save::<u64>(program.scratch.wide.clone());
    }

    fn save<T: Copy + 'static>(&self, slots: std::ops::Range<usize>) {
        for at in slots.step_by(self.program.lanes * size_of::<T>()) {
            let (register, saved) =
                (self.register::<T>(at as u32), self.part(self.program.scratch.saved + at, self.program.lanes));
            self.running_lanes().for_each(|lane| saved[lane] = register.lane(lane));
        }
    }

    /// With no other lane left to run, goes on with those parked at one place. Returns their block.
    #[cold]
    pub(super) fn unpark(&mut self, parking: &mut Parking<'a>) -> Result<u32, Fault> {
        let program = self.program;
        let is_free = |lane: usize, state: &ThreadState| has(self.mask(PARKED), lane) && state.stopped == 0;
        let earliest =
            || self.threads().filter(|(lane, state)| is_free(*lane, state)).map(|(_, state)| state.site).min();
        if earliest().is_none() {
            self.threads()
                .filter(|(lane, _)| has(self.mask(GONE), *lane))
                .for_each(|(_, state)| state.site = ThreadState::EXITED);
            for (block, scheduler) in parking.iter_mut().enumerate() {
                // A barrier may complete with only threads that have gone on.
                loop {
                    match scheduler.release(self.states(block)) {
                        Progress::Stuck { line } => return Err(Fault::new(Cause::Deadlock, line)),
                        Progress::Released
                            if self
                                .states(block)
                                .iter()
                                .all(|it| it.stopped != 0 || it.site == ThreadState::EXITED) => {}
                        _ => break,
                    }
                }
            }
        }
        let Some(site) = earliest() else { return Ok(NOWHERE) };

        let (slots, block) = (program.scratch.narrow.start..program.scratch.wide.end, program.resumes[site as usize]);
        self.part::<u8>(slots.start, slots.len())
            .copy_from_slice(self.part(program.scratch.saved + slots.start, slots.len()));
        self.part::<i8>(program.scratch.tags + slots.start / 64, slots.len() / 64).fill(-1);
        let to = self.register::<u64>(program.ops[program.blocks[block as usize - 1].ops.end - 1].to);
        self.mask(RUNNING).fill(0);
        for (lane, state) in self.threads().filter(|(lane, state)| is_free(*lane, state) && state.site == site) {
            self.mask(RUNNING)[lane / CHUNK] |= 1 << (lane % CHUNK);
            self.mask(PARKED)[lane / CHUNK] &= !(1 << (lane % CHUNK));
            to.set_lane(lane, word(state));
        }
        self.list_active();
        Ok(block)
    }
}
