//! Strided copies, gathers and scatters.

use std::marker::PhantomData;
use std::ptr::copy_nonoverlapping;

use pulp::Simd;

use super::isa::{Entry, Isa, Kernel};
use super::memory::{Address, Frame, Linker};
use super::scalar_math::{Number, with_number};
use crate::graph::{Binary, Indexing};
use crate::plan::{self, CopyRun};

/// Below this many elements a run, looking each element up costs less than starting each run.
const SHORTEST_WORTHWHILE_RUN: usize = 6;

/// The elements that a short run moves at once.
const BLOCK: usize = 8;

pub(super) struct Copy {
    entry: Entry<Arguments>,
    arguments: Arguments,
}

/// Either `runs` or `table` is empty. All that they name lies in the arena, apart from what `to` receives.
struct Arguments {
    runs: Vec<CopyRun>,
    /// Each element's offset in the arena.
    table: Vec<u32>,
    to: Address,
}

impl Copy {
    pub fn new(copy: &plan::Copy, isa: Isa, linker: &Linker) -> Self {
        let size = copy.element_size;
        let offset =
            |run: &CopyRun, nth: u32| i64::from(run.from) + i64::from(nth) * i64::from(run.stride) * size as i64;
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
        Self { entry, arguments }
    }

    /// # Safety
    /// `frame` holds the blocks that the copy was linked for.
    #[inline]
    pub unsafe fn run(&self, frame: Frame) -> bool {
        // SAFETY: `new` checked both ends of every run, and the destination.
        unsafe { (self.entry)(&self.arguments, frame) }
    }
}

struct Pack<T>(PhantomData<T>);

impl<T: bytemuck::Pod> Kernel for Pack<T> {
    type Arguments = Arguments;

    #[inline(always)]
    unsafe fn run<S: Simd>(_: S, arguments: &Arguments, frame: Frame) -> bool {
        let mut to = frame.at::<T>(arguments.to);
        // Reads are volatile only to keep those loops plain: gather instructions are slower.
        // SAFETY: as `Arguments` describes. The plan aligns every buffer to its elements.
        unsafe {
            for (index, &from) in arguments.table.iter().enumerate() {
                *to.add(index) = frame.arena.add(from as usize).cast::<T>().read_volatile();
            }
            for run in &arguments.runs {
                let (from, len) = (frame.arena.add(run.from as usize).cast::<T>(), run.len as usize);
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

/// A gather or a scatter whose indices are only known in the tick.
pub(super) struct Indexed {
    indexing: Indexing,
    element_size: usize,
    data: Address,
    indices: Address,
    updates: Option<Address>,
    combine: Option<(Binary, Combine)>,
    to: Address,
}

type Combine = unsafe fn(Binary, *const u8, *mut u8, usize);

/// An index, and the length of the axis that it lies outside.
pub(super) struct OutOfRange(pub i64, pub usize);

impl Indexed {
    pub fn new(step: &plan::Indexed, linker: &mut Linker) -> Self {
        let (indexing, element_size) = (step.indexing.clone(), step.dtype.size());
        let run_bytes = indexing.outer * indexing.run * element_size;
        let (data_bytes, named_bytes) =
            (run_bytes * indexing.axes.iter().product::<usize>(), run_bytes * indexing.count);
        let combiner = |op| (op, with_number!(step.dtype, T => combine::<T> as Combine));
        Self {
            data: linker.read(step.data, data_bytes),
            indices: linker.read(step.indices, indexing.count * indexing.axes.len() * size_of::<i64>()),
            updates: step.updates.map(|(updates, _)| linker.read(updates, named_bytes)),
            combine: step.updates.and_then(|(_, op)| op).map(combiner),
            to: linker.arena(step.to, if step.updates.is_some() { data_bytes } else { named_bytes }),
            indexing,
            element_size,
        }
    }

    /// # Safety
    /// `frame` holds the blocks that the step was linked for.
    pub unsafe fn run(&self, frame: Frame) -> Result<(), OutOfRange> {
        let Indexing { outer, ref axes, count, run } = self.indexing;
        let (data, to) = (frame.at::<u8>(self.data), frame.at::<u8>(self.to));
        let (places, run_bytes) = (axes.iter().product::<usize>(), run * self.element_size);
        // SAFETY: `new` checked the four buffers, and each index is checked against its axis before it is used.
        unsafe {
            if self.updates.is_some() {
                copy_nonoverlapping(data, to, outer * places * run_bytes);
            }
            let indices = std::slice::from_raw_parts(frame.at::<i64>(self.indices), count * axes.len());
            for (nth, tuple) in indices.chunks_exact(axes.len()).enumerate() {
                let mut place = 0;
                for (&index, &len) in tuple.iter().zip(axes) {
                    let position = if index < 0 { index + len as i64 } else { index };
                    if position as u64 >= len as u64 {
                        return Err(OutOfRange(index, len));
                    }
                    place = place * len + position as usize;
                }
                for block in 0..outer {
                    let (indexed, packed) = ((block * places + place) * run_bytes, (block * count + nth) * run_bytes);
                    match (self.updates.map(|at| frame.at::<u8>(at).add(packed)), self.combine) {
                        (None, _) => copy_nonoverlapping(data.add(indexed), to.add(packed), run_bytes),
                        (Some(update), None) => copy_nonoverlapping(update, to.add(indexed), run_bytes),
                        (Some(update), Some((op, combine))) => combine(op, update, to.add(indexed), run),
                    }
                }
            }
        }
        Ok(())
    }
}

/// # Safety
/// Both pointers lead to `len` elements of `T`.
unsafe fn combine<T: Number>(op: Binary, update: *const u8, to: *mut u8, len: usize) {
    let (update, to) = (update.cast::<T>(), to.cast::<T>());
    for index in 0..len {
        // SAFETY: the caller's promise.
        unsafe { *to.add(index) = T::binary(op, *to.add(index), *update.add(index)).unwrap_or_default() };
    }
}
