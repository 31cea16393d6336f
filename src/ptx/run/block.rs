//! Decides which threads of a block may go on, once all of them wait or have left.

use bytemuck::{Pod, Zeroable};

use crate::ptx::WARP_SIZE;

const LANES: usize = WARP_SIZE as usize;
const BARRIERS: usize = 16;

/// What a thread waits for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::ptx) enum Wait {
    /// `group` threads of the block, or all for 0, at barrier `choice`. Their values are combined.
    Barrier(Combine),
    /// Nothing: it only counts towards a barrier.
    Arrive,
    /// The lanes of its warp that are set in `group`.
    Warp(Exchange),
    /// Nothing: it learns which lanes are at the same instruction.
    Converge,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::ptx) enum Exchange {
    Nothing,
    Shuffle(Shuffle),
    Reduce(Combine),
    Ballot,
    Uniform,
    MatchAny,
    MatchAll,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::ptx) enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::ptx) enum Combine {
    Add,
    And,
    Or,
    Xor,
    Min,
    Max,
}

impl Combine {
    /// The values have at most 32 bits, extended as their type asks.
    fn all(self, values: impl Iterator<Item = u64>) -> u32 {
        let combine = |a: i64, b: i64| match self {
            Self::Add => a.wrapping_add(b),
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::Min => a.min(b),
            Self::Max => a.max(b),
        };
        values.map(u64::cast_signed).reduce(combine).unwrap_or(0) as u32
    }
}

/// What a thread and the scheduler tell each other.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(in crate::ptx) struct ThreadState {
    /// An index into the kernel's waits, or one of the constants below.
    pub site: u32,
    /// Zero if the thread may run.
    pub stopped: u32,
    pub value: u64,
    pub group: u32,
    /// A barrier's number, or a shuffle's lane or distance.
    pub choice: u32,
    /// A shuffle's clamp and segment mask.
    pub bounds: u32,
    pub result: u32,
    pub flag: u64,
}

impl ThreadState {
    pub const EXITED: u32 = u32::MAX;
    const NEW: u32 = u32::MAX - 1;

    fn release(&mut self, result: u32, flag: bool) {
        (self.stopped, self.result, self.flag) = (0, result, flag.into());
    }
}

pub(in crate::ptx) enum Progress {
    Released,
    Finished,
    Stuck { line: u32 },
}

pub(in crate::ptx) struct Scheduler<'a> {
    waits: &'a [(Wait, u32)],
    /// For each barrier, the threads that have arrived and gone on.
    arrivals: [u32; BARRIERS],
}

/// The positions of the bits that are set.
fn lanes(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then_some(mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(lane)
    })
}

fn mask_where(warp: &[ThreadState], holds: impl Fn(&ThreadState) -> bool) -> u32 {
    warp.iter().enumerate().fold(0, |mask, (lane, thread)| mask | u32::from(holds(thread)) << lane)
}

impl<'a> Scheduler<'a> {
    pub fn start(threads: &mut [ThreadState], waits: &'a [(Wait, u32)]) -> Self {
        threads.fill(ThreadState { site: ThreadState::NEW, ..Zeroable::zeroed() });
        Self { waits, arrivals: [0; BARRIERS] }
    }

    fn wait_of(&self, thread: &ThreadState) -> Option<Wait> {
        self.waits.get(thread.site as usize).filter(|_| thread.stopped != 0).map(|&(wait, _)| wait)
    }

    pub fn release(&mut self, threads: &mut [ThreadState]) -> Progress {
        let Some(&(_, line)) = threads.iter().find_map(|thread| self.waits.get(thread.site as usize)) else {
            return Progress::Finished;
        };
        let released = threads.chunks_mut(LANES).fold(false, |released, warp| self.release_lanes(warp) | released);
        if released || self.release_barriers(threads) { Progress::Released } else { Progress::Stuck { line } }
    }

    /// Completes each exchange whose lanes have all come.
    fn release_lanes(&self, warp: &mut [ThreadState]) -> bool {
        let present = mask_where(warp, |thread| thread.site != ThreadState::EXITED);
        let (mut unseen, mut released) = (present, false);
        while let Some(lane) = lanes(unseen).next() {
            let first = warp[lane];
            let wait = self.wait_of(&first);
            let same_site = mask_where(warp, |thread| thread.site == first.site) & unseen;
            let come = match wait {
                Some(Wait::Warp(_)) => {
                    unseen & mask_where(warp, |thread| thread.group == first.group && self.wait_of(thread) == wait)
                }
                _ => same_site,
            };
            unseen &= !come;
            match wait {
                Some(Wait::Warp(exchange)) if first.group & present & !come == 0 => exchange.complete(warp, come),
                Some(Wait::Converge) => lanes(come).for_each(|lane| warp[lane].release(come, true)),
                _ => continue,
            }
            released = true;
        }
        released
    }

    fn release_barriers(&mut self, threads: &mut [ThreadState]) -> bool {
        let barrier_of = |thread: &ThreadState| thread.choice as usize % BARRIERS;
        let (mut waiting, mut wanted) = ([0; BARRIERS], [0; BARRIERS]);
        let (mut present, mut released) = (0, false);
        for thread in threads.iter_mut() {
            let Some(wait) = self.wait_of(thread) else { continue };
            present += 1;
            match wait {
                Wait::Barrier(_) => waiting[barrier_of(thread)] += 1,
                Wait::Arrive => {
                    self.arrivals[barrier_of(thread)] = self.arrivals[barrier_of(thread)].saturating_add(1);
                    thread.release(0, false);
                    released = true;
                }
                _ => continue,
            }
            wanted[barrier_of(thread)] = thread.group;
        }
        for barrier in 0..BARRIERS {
            let needed = if wanted[barrier] == 0 { present } else { wanted[barrier] };
            let come = self.arrivals[barrier].saturating_add(waiting[barrier]);
            if come == 0 || come < needed {
                continue;
            }
            self.arrivals[barrier] = 0;
            let combine_of = |thread: &ThreadState| match self.wait_of(thread) {
                Some(Wait::Barrier(combine)) if barrier_of(thread) == barrier => Some(combine),
                _ => None,
            };
            let values = threads.iter().filter(|thread| combine_of(thread).is_some()).map(|thread| thread.value);
            let Some(result) = threads.iter().find_map(combine_of).map(|combine| combine.all(values)) else { continue };
            threads
                .iter_mut()
                .filter(|thread| combine_of(thread).is_some())
                .for_each(|thread| thread.release(result, false));
            released = true;
        }
        released
    }
}

impl Exchange {
    /// Gives each lane in `members` its result.
    pub fn complete(self, warp: &mut [ThreadState], members: u32) {
        let holding = |warp: &[ThreadState], value: u64| members & mask_where(warp, |thread| thread.value == value);
        let all_equal = |warp: &[ThreadState]| holding(warp, warp[members.trailing_zeros() as usize].value) == members;
        let common = match self {
            Self::Reduce(combine) => combine.all(lanes(members).map(|lane| warp[lane].value)),
            Self::Ballot => members & !holding(warp, 0),
            Self::Uniform => all_equal(warp).into(),
            Self::MatchAll if all_equal(warp) => members,
            _ => 0,
        };
        for lane in lanes(members) {
            let (result, flag) = match self {
                Self::Shuffle(mode) => {
                    let source = mode.source(lane, &warp[lane]);
                    // A GPU gives an undefined value for a lane that takes no part.
                    let giver = source.filter(|source| members >> source & 1 != 0).unwrap_or(lane);
                    (warp[giver].value as u32, source.is_some())
                }
                Self::MatchAny => (holding(warp, warp[lane].value), true),
                _ => (common, common != 0),
            };
            warp[lane].release(result, flag);
        }
    }
}

impl Shuffle {
    /// The lane to read from, if it is within the thread's bounds.
    pub fn source(self, lane: usize, thread: &ThreadState) -> Option<usize> {
        let [choice, clamp, segment] =
            [thread.choice, thread.bounds, thread.bounds >> 8].map(|bits| bits as usize % LANES);
        let first = lane & segment;
        let bound = first | (clamp & !segment);
        let source = match self {
            Self::Up => return lane.checked_sub(choice).filter(|&source| source >= bound),
            Self::Down => lane + choice,
            Self::Butterfly => lane ^ choice,
            Self::Index => first | (choice & !segment),
        };
        (source <= bound).then_some(source)
    }
}
