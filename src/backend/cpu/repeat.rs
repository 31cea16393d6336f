//! Writes out a stretch of an operand that is a row, a column or a channel of the result.

use std::marker::PhantomData;
use std::ops::Range;

use super::isa::{Entry, Isa, Kernel};
use super::memory::{Address, Frame};
use super::vector::{VECTOR_BYTES, Vector};

/// `from` has `period` elements, and each serves `repeat` times in a row. The items are those of the result, and go to
/// the start of `to`, which has a vector to spare.
pub(super) struct Arguments {
    pub from: Address,
    pub repeat: usize,
    pub period: usize,
    pub to: Address,
}

pub(super) fn entry(element_size: usize, isa: Isa) -> Entry<Arguments> {
    match element_size {
        1 => isa.entry::<Repeat<u8, VECTOR_BYTES>>(),
        2 => isa.entry::<Repeat<u16, { VECTOR_BYTES / 2 }>>(),
        4 => isa.entry::<Repeat<u32, { VECTOR_BYTES / 4 }>>(),
        _ => isa.entry::<Repeat<u64, { VECTOR_BYTES / 8 }>>(),
    }
}

struct Repeat<T, const BLOCK: usize>(PhantomData<T>);

impl<T: Copy, const BLOCK: usize> Kernel for Repeat<T, BLOCK> {
    type Arguments = Arguments;

    #[inline(always)]
    unsafe fn run<S: Vector>(_: S, arguments: &Arguments, frame: &Frame, items: Range<usize>) -> bool {
        let Arguments { repeat, period, .. } = *arguments;
        let (from, to) = (frame.at::<T>(arguments.from), frame.at::<T>(arguments.to));
        let (mut position, mut served) = (items.start / repeat % period, items.start % repeat);
        let mut done = 0;
        // Whole blocks are written, and what passes the end of a stretch is overwritten by the next.
        while done < items.len() {
            let len = (items.len() - done).min(if repeat == 1 { period - position } else { repeat - served });
            for at in (0..len.div_ceil(BLOCK)).map(|block| block * BLOCK) {
                // SAFETY: each block starts inside `from` and `to`.
                unsafe {
                    let block =
                        if repeat == 1 { *from.add(position + at).cast() } else { [*from.add(position); BLOCK] };
                    to.add(done + at).cast::<[T; BLOCK]>().write(block);
                }
            }
            position = if repeat == 1 || position + 1 == period { 0 } else { position + 1 };
            (done, served) = (done + len, 0);
        }
        true
    }
}
