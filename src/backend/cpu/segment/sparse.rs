//! Building, transposing and compressing block sparse matrices. Offsets come from kernels, so each is checked.
//!
//! Every function here returns `None` for a matrix that reaches outside its arrays.

use std::ops::Range;

use super::{read, write};
use crate::warp::{Array, Blocks, Sparse, SparseTask, Topology};

/// Three numbers of 32 bits to sort by. The last makes the order stable, which an unstable sort needs no memory for.
type Key = u128;

fn key(parts: [usize; 3]) -> Key {
    parts.into_iter().fold(0, |key, part| key << 32 | Key::from(part as u32))
}

fn parts(key: Key) -> [usize; 3] {
    [64, 32, 0].map(|shift| (key >> shift) as u32 as usize)
}

pub(super) fn scratch_bytes(sparse: &Sparse) -> usize {
    let moved = if let SparseTask::Compress { blocks: Some(blocks), .. } = &sparse.task {
        blocks.len * blocks.scalar_bytes
    } else {
        0
    };
    sparse.capacity * (size_of::<Key>() + moved)
}

struct Memory<'a>(&'a mut [u8]);

impl Memory<'_> {
    /// A negative number reads as one that is too large for anything.
    fn get(&self, array: &Array, index: usize) -> Option<usize> {
        (index < array.len() / 4).then(|| read::<u32>(self.0, array.start + 4 * index) as usize)
    }

    fn set(&mut self, array: &Array, index: usize, value: usize) -> Option<()> {
        (index < array.len() / 4).then(|| write(self.0, array.start + 4 * index, value as u32))
    }

    fn row(&self, matrix: &Topology, row: usize) -> Option<Range<usize>> {
        let (start, next) = (self.get(&matrix.offsets, row)?, self.get(&matrix.offsets, row + 1)?);
        let end = matrix.counts.as_ref().map_or(Some(next), |counts| Some(start + self.get(counts, row)?))?;
        (start <= end && end <= matrix.columns.len() / 4).then_some(start..end)
    }

    fn is_dropped(&self, blocks: Option<&Blocks>, block: usize) -> bool {
        let Some(blocks @ Blocks { significant_bits: Some(bits), scalar_bytes, .. }) = blocks else { return false };
        let is_zero = |scalar: &[u8]| scalar.iter().zip(bits.to_le_bytes()).all(|(byte, mask)| byte & mask == 0);
        self.0[bytes_of(blocks, block..block + 1)].chunks(*scalar_bytes).all(is_zero)
    }

    /// Writes the offsets of rows, given each block's row in order.
    fn set_offsets(&mut self, offsets: &Array, rows: usize, rows_of_blocks: impl Iterator<Item = usize>) -> Option<()> {
        let (mut blocks, mut count) = (rows_of_blocks.peekable(), 0);
        (0..=rows).try_for_each(|row| {
            count += std::iter::from_fn(|| blocks.next_if(|&own| own < row)).count();
            self.set(offsets, row, count)
        })
    }
}

fn bytes_of(blocks: &Blocks, range: Range<usize>) -> Range<usize> {
    let at = |block: usize| blocks.values.start + block * blocks.len * blocks.scalar_bytes;
    at(range.start)..at(range.end)
}

pub(super) fn run(sparse: &Sparse, memory: &mut [u8], scratch: &mut [u8]) -> Option<()> {
    let (keys, spare) = scratch[..scratch_bytes(sparse)].split_at_mut(sparse.capacity * size_of::<Key>());
    let (keys, memory) = (bytemuck::cast_slice_mut(keys), &mut Memory(memory));
    match sparse.task {
        SparseTask::Build { .. } => build(sparse, memory, keys),
        SparseTask::Transpose { .. } => transpose(sparse, memory, keys),
        SparseTask::Compress { .. } => compress(sparse, memory, keys, spare),
    }
}

fn build(sparse: &Sparse, memory: &mut Memory, keys: &mut [Key]) -> Option<()> {
    let (matrix, SparseTask::Build { count, rows, columns, blocks, is_masked, ends, order }) =
        (&sparse.matrix, &sparse.task)
    else {
        return None;
    };
    let (count, mut kept) = (count.as_ref().map_or(Some(keys.len()), |count| memory.get(count, 0))?, 0);
    for triplet in 0..keys.get(..count)?.len() {
        let (row, column) = (memory.get(rows, triplet)?, memory.get(columns, triplet)?);
        let mut is_kept = row < sparse.rows && column < sparse.columns && !memory.is_dropped(blocks.as_ref(), triplet);
        if is_kept && *is_masked {
            let present = memory.row(matrix, row)?;
            let present = memory.0[matrix.columns.start..][4 * present.start..4 * present.end].as_chunks().0;
            is_kept = present.binary_search_by_key(&(column as i32), |&bytes| i32::from_le_bytes(bytes)).is_ok();
        }
        keys[kept] = key([row, column, triplet]);
        kept += usize::from(is_kept);
    }
    keys[..kept].sort_unstable();
    let (places, mut end) = (keys[..kept].chunk_by(|a, b| a >> 32 == b >> 32), 0);
    for (block, triplets) in places.clone().enumerate() {
        for &triplet in triplets {
            memory.set(order, end, parts(triplet)[2])?;
            end += 1;
        }
        memory.set(ends, block, end)?;
        memory.set(&matrix.columns, block, parts(triplets[0])[1])?;
    }
    memory.set_offsets(&matrix.offsets, sparse.rows, places.map(|triplets| parts(triplets[0])[0]))
}

fn transpose(sparse: &Sparse, memory: &mut Memory, keys: &mut [Key]) -> Option<()> {
    let SparseTask::Transpose { result, sources, fixed_offsets, status } = &sparse.task else { return None };
    let mut count = 0;
    for row in 0..sparse.rows {
        for block in memory.row(&sparse.matrix, row)? {
            let column = memory.get(&sparse.matrix.columns, block).filter(|&column| column < sparse.columns)?;
            *keys.get_mut(count)? = key([column, row, block]);
            count += 1;
        }
    }
    keys[..count].sort_unstable();
    let place = |memory: &mut Memory, at: usize, [_, row, block]: [usize; 3]| {
        memory.set(&result.columns, at, row).and(memory.set(sources, at, block))
    };
    let Some(counts) = &result.counts else {
        keys[..count].iter().enumerate().try_for_each(|(at, &key)| place(memory, at, parts(key)))?;
        (count..sparse.capacity).try_for_each(|at| memory.set(&result.columns, at, usize::MAX))?;
        return memory.set_offsets(&result.offsets, sparse.columns, keys[..count].iter().map(|&key| parts(key)[0]));
    };
    memory.0[result.offsets.start..][..fixed_offsets.len()].copy_from_slice(fixed_offsets);
    let mut left = &keys[..count];
    for row in 0..sparse.columns {
        let (start, end) = (memory.get(&result.offsets, row)?, memory.get(&result.offsets, row + 1)?);
        let mut own = left.split_off(..left.partition_point(|&key| parts(key)[0] == row))?;
        if start + own.len() > end {
            own = &[];
            if let Some(status) = status {
                memory.set(status, 0, memory.get(status, 0)?.max(1))?;
            }
        }
        memory.set(counts, row, own.len())?;
        own.iter().zip(start..).try_for_each(|(&key, at)| place(memory, at, parts(key)))?;
        (start + own.len()..end).try_for_each(|at| memory.set(sources, at, usize::MAX))?;
    }
    Some(())
}

fn compress(sparse: &Sparse, memory: &mut Memory, keys: &mut [Key], spare: &mut [u8]) -> Option<()> {
    let (matrix, SparseTask::Compress { blocks, moves_values, closes_gaps }) = (&sparse.matrix, &sparse.task) else {
        return None;
    };
    let (moved, mut at, mut earliest) = (blocks.as_ref().filter(|_| *moves_values), 0, 0);
    for row in 0..sparse.rows {
        let own = memory.row(matrix, row).filter(|own| earliest <= own.start && own.end <= sparse.capacity)?;
        let mut kept = 0;
        for block in own.clone() {
            let column = memory.get(&matrix.columns, block)?;
            keys[kept] = key([0, column, block - own.start]);
            kept += usize::from(column < sparse.columns && !memory.is_dropped(blocks.as_ref(), block));
        }
        keys[..kept].sort_unstable();
        if let Some(blocks) = moved {
            let bytes = bytes_of(blocks, own.clone());
            spare[..bytes.len()].copy_from_slice(&memory.0[bytes]);
        }
        (at, earliest) = (if *closes_gaps { at } else { own.start }, own.end);
        let start = at;
        for same in keys[..kept].chunk_by(|a, b| a >> 32 == b >> 32) {
            memory.set(&matrix.columns, at, parts(same[0])[1])?;
            if let Some(blocks) = moved {
                add_up(&mut memory.0[bytes_of(blocks, at..at + 1)], spare, same, blocks.scalar_bytes);
            }
            at += 1;
        }
        match &matrix.counts {
            _ if *closes_gaps => memory.set(&matrix.offsets, row, start)?,
            counts => memory.set(counts.as_ref()?, row, at - start)?,
        }
    }
    if *closes_gaps && sparse.rows > 0 {
        memory.set(&matrix.offsets, sparse.rows, at)?;
        (at..sparse.capacity).try_for_each(|unused| memory.set(&matrix.columns, unused, usize::MAX))?;
        if let Some(blocks) = moved {
            memory.0[bytes_of(blocks, at..sparse.capacity)].fill(0);
        }
    }
    Some(())
}

/// Writes the sum of the blocks of `row` that the keys name.
fn add_up(sum: &mut [u8], row: &[u8], keys: &[Key], scalar_bytes: usize) {
    for at in (0..sum.len()).step_by(scalar_bytes) {
        let len = sum.len();
        let places = keys.iter().map(|&key| parts(key)[2] * len + at);
        match scalar_bytes {
            4 => write(sum, at, places.map(|place| read::<f32>(row, place)).sum::<f32>()),
            _ => write(sum, at, places.map(|place| read::<f64>(row, place)).sum::<f64>()),
        }
    }
}
