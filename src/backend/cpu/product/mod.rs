//! Matrix products.
//!
//! The right matrix is cut into panels of a few vectors' width. Weights are packed at load, block after block in the
//! order of use, so that a tick reads them as one unbroken stream.

mod many_rows;
mod one_row;
mod panels;
mod plain;
mod tiles;

pub(super) use many_rows::{Band, Left, ManyRows};
pub(super) use panels::{Packing, Panels, Shape};
pub(super) use tiles::{Strip, TILE_ROWS};

use super::memory::Linker;
use super::pass::Pass;
use crate::graph::{Axis, Product, Right};
use crate::plan::Place;
use crate::tensor::DType;

pub(super) fn pass(
    product: &Product<Place>,
    dtype: DType,
    to: usize,
    linker: &mut Linker,
    packing: &mut Packing,
) -> Pass {
    if dtype != DType::F32 {
        return plain::pass(product, dtype, to, linker);
    }
    let Product { batch, rows, depth, columns, left, ref right, ref epilogue } = *product;
    let shape = if rows == 1 { Shape::OneRow } else { Shape::Tiles };
    let (panels, factors) = match right {
        Right::Weights(weights) => (packing.pack(weights, shape, linker), weights.factors()),
        Right::Computed(matrix) => (Panels::in_place(matrix, [batch, depth, columns], shape, linker).into(), None),
    };
    let output = super::epilogue::Output::new(epilogue, factors, to, batch * rows * columns, linker);
    let [matrices, rows, depth] = [0, 1, 2].map(|axis| Axis::new([batch, rows, depth][axis], left.strides[axis]));
    let at = linker.read(left.at, Axis::reach(&[matrices, rows, depth]) * size_of::<f32>());
    if rows.len == 1 {
        return one_row::pass(at, [matrices, depth], panels, output, linker);
    }
    let left = Left { at, matrices, rows: [Axis::ONE, Axis::ONE, rows], depth: [Axis::ONE, Axis::ONE, depth] };
    ManyRows::pass(left, panels, output, false, linker)
}
