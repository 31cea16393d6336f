//! Radix and segmented sorts, in the order that a GPU gives.

use std::ops::Range;

use super::read;
use crate::tensor::DType;
use crate::warp::Sort;

/// A key's rank above its position, so that an unstable sort, which needs no allocation, gives the stable order.
type Ranked = u128;

pub(super) fn scratch_bytes(sort: &Sort) -> usize {
    sort.count * size_of::<Ranked>()
}

pub(super) fn run(sort: &Sort, memory: &mut [u8], scratch: &mut [u8]) {
    let order: &mut [Ranked] = bytemuck::cast_slice_mut(&mut scratch[..scratch_bytes(sort)]);
    let buffers = [(sort.keys, sort.key_dtype.size()), (sort.values, sort.value_bytes)];
    let mut sort_into_upper_halves = |memory: &mut [u8], pairs: Range<usize>| {
        let order = &mut order[pairs.clone()];
        for (ranked, index) in order.iter_mut().zip(pairs.clone()) {
            *ranked = Ranked::from(rank(sort, memory, index)) << 64 | index as Ranked;
        }
        order.sort_unstable();
        for (start, size) in buffers {
            let moves = order.iter().zip(pairs.clone()).map(|(&ranked, to)| (ranked as usize, sort.count + to));
            if size == 4 { gather::<4>(&mut memory[start..], moves) } else { gather::<8>(&mut memory[start..], moves) }
        }
    };

    match sort.segments {
        None => sort_into_upper_halves(memory, 0..sort.count),
        Some(segments) => {
            // Pairs that are in no segment stay where they are.
            for (start, size) in buffers {
                memory.copy_within(start..start + sort.count * size, start + sort.count * size);
            }
            for segment in 0..segments.count {
                let [start, end] =
                    [segments.starts, segments.ends].map(|list| read::<u32>(memory, list + 4 * segment) as usize);
                if start <= end && end <= sort.count {
                    sort_into_upper_halves(memory, start..end);
                }
            }
        }
    }
    for (start, size) in buffers {
        memory.copy_within(start + sort.count * size..start + 2 * sort.count * size, start);
    }
}

fn gather<const SIZE: usize>(buffer: &mut [u8], moves: impl Iterator<Item = (usize, usize)>) {
    let elements = buffer.as_chunks_mut::<SIZE>().0;
    moves.for_each(|(from, to)| elements[to] = elements[from]);
}

/// The bits of a key that count, as an unsigned number that sorts as the key does. The two zeros are equal.
fn rank(sort: &Sort, memory: &[u8], index: usize) -> u64 {
    let size = sort.key_dtype.size();
    let at = sort.keys + index * size;
    let key = if size == 4 { read::<u32>(memory, at).into() } else { read::<u64>(memory, at) };
    let sign = 1 << (8 * size - 1);
    let ordered = match sort.key_dtype {
        DType::F32 | DType::F64 if key > sign => !key,
        DType::F32 | DType::F64 => key | sign,
        DType::I32 | DType::I64 => key ^ sign,
        _ => key,
    };
    ((u128::from(ordered) & ((1 << sort.bits.end) - 1)) >> sort.bits.start) as u64
}
