//! Large copies, which are described by strides.

use std::marker::PhantomData;
use std::ops::Range;

use super::isa::Kernel;
use super::memory::{Address, Frame, Linker};
use super::pass::Pass;
use super::vector::Vector;
use crate::graph::{CopyAxis, Piece};
use crate::plan::{self, Place};

/// The side of a square that is transposed in registers.
const SQUARE: usize = 4;
/// The fewest rows of an item: a transposition then reads whole cache lines.
const BAND: usize = 16;

/// An item is a band of the rows at one position of the outer axes.
struct Arguments {
    from: Address,
    to: Address,
    outer: Vec<CopyAxis>,
    rows: CopyAxis,
    columns: CopyAxis,
    band: usize,
}

pub(super) fn passes(step: &plan::Rearrange, linker: &mut Linker) -> Vec<Pass> {
    let to = linker.arena(step.to, step.len * step.element_size);
    let pass = |piece: &Piece<Place>| {
        let extent = |axis: &CopyAxis| (axis.len as isize - 1) * axis.from * step.element_size as isize;
        let before: isize = piece.axes.iter().map(|axis| extent(axis).min(0)).sum();
        let bytes = piece.axes.iter().map(|axis| extent(axis).unsigned_abs()).sum::<usize>() + step.element_size;
        let last: usize = piece.axes.iter().map(|axis| (axis.len - 1) * axis.to).sum();
        assert!(piece.to + last < step.len, "a piece reaches past its result");
        let from = linker.read(piece.from.advanced(before), bytes).advanced(before.unsigned_abs());
        self::pass(&Piece { from, to: piece.to, axes: piece.axes.clone() }, to, step.element_size, linker)
    };
    step.pieces.iter().map(pass).collect()
}

/// Copies a piece whose two sides the linker has checked.
pub(super) fn pass(piece: &Piece<Address>, to: Address, element_size: usize, linker: &Linker) -> Pass {
    const ONE: CopyAxis = CopyAxis { len: 1, from: 0, to: 0 };
    let mut outer = piece.axes.clone();
    let columns = outer.pop().unwrap_or(ONE);
    let adjacent = outer.iter().position(|axis| axis.from == 1).filter(|_| columns.from.abs() > 1);
    let rows = adjacent.map(|axis| outer.remove(axis)).or_else(|| outer.pop()).unwrap_or(ONE);
    let band = (BAND * BAND * BAND / columns.len).next_multiple_of(BAND).max(BAND);
    let items = outer.iter().map(|axis| axis.len).product::<usize>() * rows.len.div_ceil(band);
    let entry = match element_size {
        1 => linker.isa.entry::<Rearrange<u8>>(),
        2 => linker.isa.entry::<Rearrange<u16>>(),
        4 => linker.isa.entry::<Rearrange<u32>>(),
        _ => linker.isa.entry::<Rearrange<u64>>(),
    };
    let arguments =
        Arguments { from: piece.from, to: to.advanced(piece.to * element_size), outer, rows, columns, band };
    Pass::with_entry(entry, arguments, items, piece.len() / 2)
}

struct Rearrange<T>(PhantomData<T>);

impl<T: Copy> Kernel for Rearrange<T> {
    type Arguments = Arguments;

    #[inline(always)]
    unsafe fn run<S: Vector>(_: S, arguments: &Arguments, frame: &Frame, items: Range<usize>) -> bool {
        let Arguments { rows, columns, band, .. } = *arguments;
        let bands = rows.len.div_ceil(band);
        for item in items {
            let (mut position, first) = (item / bands, item % bands * band);
            let mut from = frame.at::<T>(arguments.from).wrapping_offset(first as isize * rows.from);
            let mut to = frame.at::<T>(arguments.to).wrapping_add(first * rows.to);
            for axis in arguments.outer.iter().rev() {
                from = from.wrapping_offset((position % axis.len) as isize * axis.from);
                to = to.wrapping_add(position % axis.len * axis.to);
                position /= axis.len;
            }
            // SAFETY: the band is part of the piece.
            unsafe { copy_band(from, to, CopyAxis { len: band.min(rows.len - first), ..rows }, columns) };
        }
        true
    }
}

#[inline(always)]
unsafe fn copy_band<T: Copy>(from: *const T, to: *mut T, rows: CopyAxis, columns: CopyAxis) {
    let source =
        |row: usize, column: usize| from.wrapping_offset(row as isize * rows.from + column as isize * columns.from);
    let target = |row: usize, column: usize| to.wrapping_add(row * rows.to + column * columns.to);
    // SAFETY: every element is one of the band's. Reads are volatile only to keep loops plain: gathers are slower.
    unsafe {
        let one_by_one = |rows: Range<usize>, columns: Range<usize>| {
            if columns.len() < SQUARE {
                columns.for_each(|column| {
                    rows.clone().for_each(|row| *target(row, column) = source(row, column).read_volatile())
                });
            } else {
                rows.for_each(|row| {
                    columns.clone().for_each(|column| *target(row, column) = source(row, column).read_volatile())
                });
            }
        };
        match (rows.from, columns.from, columns.to) {
            (_, 1, 1) if columns.len >= 2 * SQUARE => {
                (0..rows.len).for_each(|row| source(row, 0).copy_to_nonoverlapping(target(row, 0), columns.len));
            }
            (_, 0, 1) if columns.len >= 2 * SQUARE => {
                for row in 0..rows.len {
                    std::slice::from_raw_parts_mut(target(row, 0), columns.len).fill(*source(row, 0));
                }
            }
            (1, _, 1) => {
                let (height, width) = (rows.len / SQUARE * SQUARE, columns.len / SQUARE * SQUARE);
                for column in (0..width).step_by(SQUARE) {
                    for row in (0..height).step_by(SQUARE) {
                        let read = |nth: usize| *source(row, column + nth).cast::<[T; SQUARE]>();
                        let (a, b, c, d) = (read(0), read(1), read(2), read(3));
                        for nth in 0..SQUARE {
                            *target(row + nth, column).cast() = [a[nth], b[nth], c[nth], d[nth]];
                        }
                    }
                }
                one_by_one(0..height, width..columns.len);
                one_by_one(height..rows.len, 0..columns.len);
            }
            _ => one_by_one(0..rows.len, 0..columns.len),
        }
    }
}
