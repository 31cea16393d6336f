//! Matrix products, with their bias and activation.
//!
//! The right matrix is cut into panels of a few vectors' width. A constant one is packed at load, panel after
//! panel in the order of use, so that a tick reads its weights as one unbroken stream. The processor's own
//! prefetcher follows that; prefetch instructions only compete with the loads.

use std::collections::HashMap;
use std::marker::PhantomData;

use pulp::Simd;

use super::isa::{Entry, Isa, Kernel, Vectors, load, portable, store};
use super::map::Call;
use super::memory::{Address, Frame, Linker};
use super::scalar_math::{Number, with_number};
use crate::graph::{Binary, Matrix, Product};
use crate::plan::{ALIGNMENT, Place};
use crate::tensor::{DType, Scalar};

pub(super) struct Multiplier {
    entry: Entry<Arguments>,
    arguments: Arguments,
    activation: Option<Call>,
}

/// Past the end of `right` and `bias`, the rest of a vector is readable.
struct Arguments {
    product: Product<Address>,
    /// Empty unless the elements are f32.
    panels: Vec<Panel>,
    to: Address,
}

/// Adjacent columns of the right matrix.
#[derive(Clone, Copy)]
struct Panel {
    column: usize,
    vectors: usize,
    /// Where its first row starts, and the elements between its rows.
    start: usize,
    stride: usize,
}

/// The weights that are packed already, by the matrix and its batch, depth, columns and widest panel.
/// A recurrent layer uses the same ones at every step.
pub(super) type PackedWeights = HashMap<(Matrix<Place>, [usize; 4]), Address>;

impl Multiplier {
    pub fn new(
        product: Product<Place>,
        dtype: DType,
        to: usize,
        isa: Isa,
        linker: &mut Linker,
        packed: &mut PackedWeights,
    ) -> Self {
        let Product { batch, rows, depth, columns, .. } = product;
        let (len, size) = (batch * rows * columns, dtype.size());
        let mut link = |matrix: Matrix<Place>, shape: [usize; 3]| {
            let last: usize = shape.iter().zip(matrix.strides).map(|(len, stride)| (len - 1) * stride).sum();
            Matrix { at: linker.read(matrix.at, (last + 1) * size), strides: matrix.strides }
        };
        let left = link(product.left, [batch, rows, depth]);

        let Vectors { lanes, registers } = isa.vectors();
        // One row needs many vectors in flight to keep the multipliers busy; several rows share what the registers hold.
        let widths: &[usize] = match (rows, registers) {
            (1, _) => &[8, 4, 2, 1],
            (_, 32..) => &[3, 2, 1],
            _ => &[2, 1],
        };
        let mut panels = if dtype == DType::F32 { cut_into_panels(columns, widths, lanes) } else { Vec::new() };
        let right = match product.right.at {
            Place::Constant { index, offset } if dtype == DType::F32 => {
                let matrix_len = lay_out_packed(&mut panels, depth, lanes);
                let matrices = if product.right.strides[0] == 0 { 1 } else { batch };
                let at = *packed.entry((product.right, [matrices, depth, columns, widths[0]])).or_insert_with(|| {
                    let source = Matrix { at: &linker.constant(index)[offset..], strides: product.right.strides };
                    let panels = panels.clone();
                    linker.add_weights(matrices * matrix_len * size, move |weights| {
                        pack(source, [depth, columns], &panels, bytemuck::cast_slice_mut(weights), matrix_len);
                    })
                });
                Matrix { at, strides: [if matrices == 1 { 0 } else { matrix_len }, 0, 0] }
            }
            _ => {
                assert!(panels.is_empty() || columns == 1 || product.right.strides[2] == 1, "columns must be adjacent");
                panels
                    .iter_mut()
                    .for_each(|panel| (panel.start, panel.stride) = (panel.column, product.right.strides[1]));
                link(product.right, [batch, depth, columns])
            }
        };

        let bias = product.bias.map(|bias| linker.read(bias, len * size));
        let to = linker.arena(to, (len * size).next_multiple_of(ALIGNMENT));
        let entry = match dtype {
            DType::F32 if rows == 1 => isa.entry::<OneRow>(),
            DType::F32 => isa.entry::<ManyRows>(),
            _ => with_number!(dtype, T => portable::<Plain<T>>),
        };
        let activation = product.activation.map(|op| Call::activation(op, to, len, isa));
        let product = Product { batch, rows, depth, columns, left, right, bias, activation: None };
        Self { entry, arguments: Arguments { product, panels, to }, activation }
    }

    /// # Safety
    /// `frame` holds the blocks that the step was linked for.
    #[inline]
    pub unsafe fn run(&self, frame: Frame) -> bool {
        // SAFETY: `new` checked every buffer, and chose `entry` for their type.
        unsafe { (self.entry)(&self.arguments, frame) && self.activation.as_ref().is_none_or(|call| call.run(frame)) }
    }
}

/// Panels of each of `widths` in turn. They fall to one vector, so that less than one is wasted.
fn cut_into_panels(columns: usize, widths: &[usize], lanes: usize) -> Vec<Panel> {
    let (mut panels, mut column) = (Vec::new(), 0);
    for &vectors in widths {
        while column + (vectors - 1) * lanes < columns {
            panels.push(Panel { column, vectors, start: 0, stride: 0 });
            column += vectors * lanes;
        }
    }
    panels
}

/// Puts the panels end to end, and returns the elements that they take.
fn lay_out_packed(panels: &mut [Panel], depth: usize, lanes: usize) -> usize {
    panels.iter_mut().fold(0, |start, panel| {
        (panel.start, panel.stride) = (start, panel.vectors * lanes);
        start + depth * panel.stride
    })
}

fn pack(source: Matrix<&[u8]>, [depth, columns]: [usize; 2], panels: &[Panel], to: &mut [f32], matrix_len: usize) {
    let (elements, _) = source.at.as_chunks::<4>();
    let [matrix_stride, row_stride, column_stride] = source.strides;
    for (matrix, to) in to.chunks_exact_mut(matrix_len).enumerate() {
        for panel in panels {
            let rows = to[panel.start..][..depth * panel.stride].chunks_exact_mut(panel.stride);
            for (row, to) in rows.enumerate() {
                for (to, column) in to.iter_mut().zip(panel.column..columns) {
                    *to = f32::from_le_bytes(
                        elements[matrix * matrix_stride + row * row_stride + column * column_stride],
                    );
                }
            }
        }
    }
}

/// One panel of one matrix of the batch, from some row on.
#[derive(Clone, Copy)]
struct Tile {
    left: *const f32,
    left_strides: [usize; 2],
    right: *const f32,
    right_stride: usize,
    depth: usize,
    bias: Option<*const f32>,
    to: *mut f32,
    /// The elements between the rows of `bias` and `to`, and how many of them lie from here to a row's end.
    columns: usize,
    columns_left: usize,
}

impl Arguments {
    #[inline(always)]
    fn tile(&self, frame: Frame, matrix: usize, row: usize, panel: &Panel) -> Tile {
        let Product { rows, depth, columns, left, right, bias, .. } = self.product;
        let corner = (matrix * rows + row) * columns + panel.column;
        Tile {
            left: frame.at::<f32>(left.at).wrapping_add(matrix * left.strides[0] + row * left.strides[1]),
            left_strides: [left.strides[1], left.strides[2]],
            right: frame.at::<f32>(right.at).wrapping_add(matrix * right.strides[0] + panel.start),
            right_stride: panel.stride,
            depth,
            bias: bias.map(|bias| frame.at::<f32>(bias).wrapping_add(corner).cast_const()),
            to: frame.at::<f32>(self.to).wrapping_add(corner),
            columns,
            columns_left: columns - panel.column,
        }
    }
}

impl Tile {
    /// Computes one row, `VECTORS` wide. `SPLIT` partial sums per vector hide the latency of the additions.
    ///
    /// # Safety
    /// The tile lies within a linked product, and its panel is `VECTORS` wide.
    #[inline(always)]
    unsafe fn one_row<S: Simd, const VECTORS: usize, const SPLIT: usize>(self, simd: S) {
        let mut sums = [[simd.splat_f32s(0.0); VECTORS]; SPLIT];
        let (mut left, mut right) = (self.left, self.right);
        // SAFETY: the pointers are read at `depth` positions, each within its matrix.
        unsafe {
            macro_rules! accumulate {
                ($sums:expr) => {
                    let factor = simd.splat_f32s(*left);
                    for (nth, sum) in $sums.iter_mut().enumerate() {
                        *sum = simd.mul_add_e_f32s(factor, load::<S>(right.add(nth * S::F32_LANES)), *sum);
                    }
                    (left, right) = (left.wrapping_add(self.left_strides[1]), right.wrapping_add(self.right_stride));
                };
            }
            for _ in 0..self.depth / SPLIT {
                for part in &mut sums {
                    accumulate!(part);
                }
            }
            for _ in 0..self.depth % SPLIT {
                accumulate!(sums[0]);
            }
            let mut parts = SPLIT;
            while parts > 1 {
                parts /= 2;
                for part in 0..parts {
                    let other = sums[part + parts];
                    for (sum, other) in sums[part].iter_mut().zip(other) {
                        *sum = simd.add_f32s(*sum, other);
                    }
                }
            }
            self.finish_row(simd, 0, sums[0]);
        }
    }

    /// Computes `ROWS` rows, `VECTORS` wide, loading each vector of the panel once for all of them.
    ///
    /// # Safety
    /// The tile lies within a linked product that has `ROWS` more rows, and its panel is `VECTORS` wide.
    #[inline(always)]
    unsafe fn rows<S: Simd, const ROWS: usize, const VECTORS: usize>(self, simd: S) {
        let mut sums = [[simd.splat_f32s(0.0); VECTORS]; ROWS];
        // SAFETY: every position is within its matrix.
        unsafe {
            for inner in 0..self.depth {
                let mut right = [simd.splat_f32s(0.0); VECTORS];
                for (nth, vector) in right.iter_mut().enumerate() {
                    *vector = load::<S>(self.right.add(inner * self.right_stride + nth * S::F32_LANES));
                }
                for (row, sums) in sums.iter_mut().enumerate() {
                    let factor =
                        simd.splat_f32s(*self.left.add(row * self.left_strides[0] + inner * self.left_strides[1]));
                    for (sum, &vector) in sums.iter_mut().zip(&right) {
                        *sum = simd.mul_add_e_f32s(factor, vector, *sum);
                    }
                }
            }
            for (row, &sums) in sums.iter().enumerate() {
                self.finish_row(simd, row, sums);
            }
        }
    }

    /// Adds the bias and stores a row, stopping at its end.
    ///
    /// # Safety
    /// The row exists, and the panel is `VECTORS` wide.
    #[inline(always)]
    unsafe fn finish_row<S: Simd, const VECTORS: usize>(self, simd: S, row: usize, sums: [S::f32s; VECTORS]) {
        for (nth, &sum) in sums.iter().enumerate() {
            let (column, lanes) = (nth * S::F32_LANES, S::F32_LANES);
            // SAFETY: every vector of a panel starts inside the row; only the last can pass its end.
            unsafe {
                let at = row * self.columns + column;
                let sum = match self.bias {
                    Some(bias) => simd.add_f32s(sum, load::<S>(bias.add(at))),
                    None => sum,
                };
                if nth + 1 < VECTORS || column + lanes <= self.columns_left {
                    store::<S>(self.to.add(at), sum);
                } else {
                    simd.partial_store_f32s(
                        std::slice::from_raw_parts_mut(self.to.add(at), self.columns_left - column),
                        sum,
                    );
                }
            }
        }
    }
}

struct OneRow;

impl Kernel for OneRow {
    type Arguments = Arguments;

    #[inline(always)]
    unsafe fn run<S: Simd>(simd: S, arguments: &Arguments, frame: Frame) -> bool {
        for matrix in 0..arguments.product.batch {
            for panel in &arguments.panels {
                let tile = arguments.tile(frame, matrix, 0, panel);
                // SAFETY: the tile is one of the product's own, with its panel's width.
                unsafe {
                    match panel.vectors {
                        8 => tile.one_row::<S, 8, 1>(simd),
                        4 => tile.one_row::<S, 4, 2>(simd),
                        2 => tile.one_row::<S, 2, 4>(simd),
                        _ => tile.one_row::<S, 1, 4>(simd),
                    }
                }
            }
        }
        true
    }
}

struct ManyRows;

impl Kernel for ManyRows {
    type Arguments = Arguments;

    #[inline(always)]
    unsafe fn run<S: Simd>(simd: S, arguments: &Arguments, frame: Frame) -> bool {
        let Product { batch, rows, .. } = arguments.product;
        for matrix in 0..batch {
            for panel in &arguments.panels {
                let mut row = 0;
                macro_rules! in_tiles_of {
                    ($($count:literal)* by $vectors:literal) => {{$(
                        while rows - row >= $count {
                            let tile = arguments.tile(frame, matrix, row, panel);
                            // SAFETY: the tile is one of the product's own, with its panel's width and rows to spare.
                            unsafe { tile.rows::<S, $count, $vectors>(simd) };
                            row += $count;
                        }
                    )*}};
                }
                // The tallest tile whose sums leave registers for a row of the panel and a factor.
                match (panel.vectors, S::REGISTER_COUNT >= 32) {
                    (3, true) => in_tiles_of!(8 6 4 2 1 by 3),
                    (2, true) => in_tiles_of!(8 6 4 2 1 by 2),
                    (2, false) => in_tiles_of!(6 4 2 1 by 2),
                    _ => in_tiles_of!(8 6 4 2 1 by 1),
                }
            }
        }
        true
    }
}

/// The product by its definition, for the types that networks rarely use.
struct Plain<T>(PhantomData<T>);

impl<T: Number> Kernel for Plain<T> {
    type Arguments = Arguments;

    unsafe fn run<S: Simd>(_: S, arguments: &Arguments, frame: Frame) -> bool {
        let Product { batch, rows, depth, columns, left, right, .. } = arguments.product;
        let element = |matrix: Matrix<Address>, position: [usize; 3]| {
            let index: usize = position.iter().zip(matrix.strides).map(|(position, stride)| position * stride).sum();
            // SAFETY: the linker checked the matrix's last element, and strides are not negative.
            unsafe { *frame.at::<T>(matrix.at).add(index) }
        };
        for index in 0..batch * rows * columns {
            let (matrix, row, column) = (index / (rows * columns), index / columns % rows, index % columns);
            let sum = (0..depth).try_fold(0u8.cast(), |sum, inner| {
                let term = T::binary(
                    Binary::Mul,
                    element(left, [matrix, row, inner]),
                    element(right, [matrix, inner, column]),
                );
                T::binary(Binary::Add, sum, term?)
            });
            // SAFETY: the result has this many elements.
            unsafe { *frame.at::<T>(arguments.to).add(index) = sum.unwrap_or_default() };
        }
        true
    }
}
