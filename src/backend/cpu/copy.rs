//! Small or irregular copies, which are lists of runs.

use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::copy_nonoverlapping;

use super::isa::Kernel;
use super::memory::{Address, Frame, Linker};
use super::pass::Pass;
use super::vector::Vector;
use crate::plan::{self, CopyRun};

/// Below this many elements a run, looking each element up costs less than starting each run.
const SHORTEST_WORTHWHILE_RUN: usize = 6;

/// The elements that a short run moves at once.
const BLOCK: usize = 8;

/// Either `runs` or `table` is empty. All that they name lies in the arena, apart from what `to` receives.
struct Arguments {
    runs: Vec<CopyRun>,
    /// Each element's offset in the arena.
    table: Vec<u32>,
    to: Address,
}

pub(super) fn pass(copy: &plan::Copy, linker: &Linker) -> Pass {
    let (size, isa) = (copy.element_size, linker.isa);
    let offset = |run: &CopyRun, nth: u32| i64::from(run.from) + i64::from(nth) * i64::from(run.stride) * size as i64;
    for run in copy.runs.iter().filter(|run| run.len > 0) {
        for end in [0, run.len - 1] {
            linker.arena(usize::try_from(offset(run, end)).expect("a run stays in the arena"), size);
        }
    }
    let len: usize = copy.runs.iter().map(|run| run.len as usize).sum();
    let mut arguments = Arguments { runs: Vec::new(), table: Vec::new(), to: linker.arena(copy.to, len * size) };
    if len < SHORTEST_WORTHWHILE_RUN * (copy.runs.len() - 1) {
        let elements = copy.runs.iter().flat_map(|run| (0..run.len).map(|nth| offset(run, nth) as u32));
        arguments.table = elements.collect();
    } else {
        arguments.runs.clone_from(&copy.runs);
    }
    let entry = match size {
        1 => isa.entry::<Pack<u8>>(),
        2 => isa.entry::<Pack<u16>>(),
        4 => isa.entry::<Pack<u32>>(),
        _ => isa.entry::<Pack<u64>>(),
    };
    Pass::with_entry(entry, arguments, 1, 0)
}

struct Pack<T>(PhantomData<T>);

impl<T: bytemuck::Pod> Kernel for Pack<T> {
    type Arguments = Arguments;

    #[inline(always)]
    unsafe fn run<S: Vector>(_: S, arguments: &Arguments, frame: &Frame, _: Range<usize>) -> bool {
        let mut to = frame.at::<T>(arguments.to);
        // Reads are volatile only to keep those loops plain: gather instructions are slower.
        // SAFETY: as `Arguments` describes. The plan aligns every buffer to its elements.
        unsafe {
            for (index, &from) in arguments.table.iter().enumerate() {
                *to.add(index) = frame.arena().add(from as usize).cast::<T>().read_volatile();
            }
            for run in &arguments.runs {
                let (from, len) = (frame.arena().add(run.from as usize).cast::<T>(), run.len as usize);
                match run.stride as isize {
                    1 if len > 8 * BLOCK => copy_nonoverlapping(from, to, len),
                    0 if len >= 2 * BLOCK => in_blocks(to, len, |_| [*from; 2 * BLOCK]),
                    0 if len >= BLOCK => in_blocks(to, len, |_| [*from; BLOCK]),
                    1 if len >= BLOCK => in_blocks(to, len, |at| from.add(at).cast::<[T; BLOCK]>().read()),
                    // What a strided convolution takes.
                    2 if len >= 2 * BLOCK => every_other::<T, { 2 * BLOCK }>(from, to, len),
                    2 if len >= BLOCK => every_other::<T, BLOCK>(from, to, len),
                    stride => {
                        for index in 0..len {
                            *to.add(index) = from.offset(index as isize * stride).read_volatile();
                        }
                    }
                }
                to = to.add(len);
            }
        }
        true
    }
}

/// # Safety
/// As for [`in_blocks`]. The element after the last is readable too, as the arena's padding ensures.
#[inline(always)]
unsafe fn every_other<T: bytemuck::Pod, const N: usize>(from: *const T, to: *mut T, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { in_blocks(to, len, |at| from.add(2 * at).cast::<[[T; 2]; N]>().read().map(|[first, _]| first)) }
}

/// Writes `len` elements a block at a time. The last block overlaps the one before, so no remainder is left.
///
/// # Safety
/// `to` has room for `len` elements, which is at least a block.
#[inline(always)]
unsafe fn in_blocks<T, const N: usize>(to: *mut T, len: usize, block_at: impl Fn(usize) -> [T; N]) {
    let mut at = 0;
    loop {
        // SAFETY: the caller's promise.
        unsafe { to.add(at).cast::<[T; N]>().write(block_at(at)) };
        if at == len - N {
            return;
        }
        at = (at + N).min(len - N);
    }
}
