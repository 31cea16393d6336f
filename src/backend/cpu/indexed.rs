//! Gathers and scatters.

use std::ptr::copy_nonoverlapping;

use super::memory::{Address, Frame, Linker};
use super::scalar_math::{Number, with_number};
use crate::graph::{Binary, Indexing};
use crate::plan;

/// A gather or a scatter whose indices are only known in the tick.
pub(super) struct Indexed {
    indexing: Indexing,
    element_size: usize,
    data: Address,
    indices: Address,
    /// Where each tuple of indices leads.
    offsets: Address,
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
            offsets: linker.scratch(0, indexing.count * size_of::<usize>()),
            updates: step.updates.map(|(updates, _)| linker.read(updates, named_bytes)),
            combine: step.updates.and_then(|(_, op)| op).map(combiner),
            to: linker.arena(step.to, if step.updates.is_some() { data_bytes } else { named_bytes }),
            indexing,
            element_size,
        }
    }

    /// # Safety
    /// `frame` holds the blocks that the step was linked for.
    pub unsafe fn run(&self, frame: &Frame) -> Result<(), OutOfRange> {
        let Indexing { outer, ref axes, count, run } = self.indexing;
        let (data, to) = (frame.at::<u8>(self.data), frame.at::<u8>(self.to));
        let (places, run_bytes) = (axes.iter().product::<usize>(), run * self.element_size);
        // SAFETY: `new` checked the buffers, and each index is checked against its axis before it is used.
        unsafe {
            let indices = std::slice::from_raw_parts(frame.at::<i64>(self.indices), count * axes.len());
            let offsets = std::slice::from_raw_parts_mut(frame.at::<usize>(self.offsets), count);
            for (offset, tuple) in offsets.iter_mut().zip(indices.chunks_exact(axes.len())) {
                let mut place = 0;
                for (&index, &len) in tuple.iter().zip(axes) {
                    let position = if index < 0 { index + len as i64 } else { index };
                    if position as u64 >= len as u64 {
                        return Err(OutOfRange(index, len));
                    }
                    place = place * len + position as usize;
                }
                *offset = place * run_bytes;
            }
            // Each run's offset in the data, and among those that are named.
            let runs = (0..outer).flat_map(|block| {
                let named = offsets.iter().zip(block * count..);
                named.map(move |(offset, nth)| (block * places * run_bytes + offset, nth * run_bytes))
            });
            let Some(updates) = self.updates.map(|at| frame.at::<u8>(at)) else {
                match run_bytes {
                    1 => runs.for_each(|(from, named)| *to.add(named) = *data.add(from)),
                    4 => runs.for_each(|(from, named)| copy_nonoverlapping(data.add(from), to.add(named), 4)),
                    _ => runs.for_each(|(from, named)| copy_nonoverlapping(data.add(from), to.add(named), run_bytes)),
                }
                return Ok(());
            };
            copy_nonoverlapping(data, to, outer * places * run_bytes);
            runs.for_each(|(at, named)| match self.combine {
                None => copy_nonoverlapping(updates.add(named), to.add(at), run_bytes),
                Some((op, combine)) => combine(op, updates.add(named), to.add(at), run),
            });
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
