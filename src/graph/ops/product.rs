//! Matrix products.

use super::{broadcast_shapes, fits};
use crate::error::Result;
use crate::graph::{Epilogue, Matrix, Op, Product, Right, Source, Value};
use crate::tensor::DType;

/// A float32 product drifts when it is deeper than this, so it is then a sum of shallower ones.
const LONG_SUM: usize = 4096;
const MOST_PIECES: usize = 256;

impl Value {
    /// The product as NumPy has it: leading axes broadcast, and a vector is a row on the left, a column on the right.
    pub fn matmul(&self, right: &Self) -> Result<Self> {
        match (self.rank(), right.rank()) {
            (1, 1..) => {
                let product = self.unsqueeze(0)?.matmul(right)?;
                product.squeeze(&[right.rank().max(2) - 2])
            }
            (2.., 1) => self.matmul(&right.unsqueeze(1)?)?.squeeze(&[self.rank() - 1]),
            _ => {
                fits!(
                    self.rank() >= 2
                        && right.rank() >= 2
                        && self.dtype == right.dtype
                        && self.shape()[self.rank() - 1] == right.shape()[right.rank() - 2],
                    "{self} and {right} cannot be multiplied"
                );
                let right = right.widened()?;
                self.in_wide_type(|left| Ok(batched_product(left, &right)?.note_product(left, &right)))
            }
        }
    }

    /// `self × weightᵀ + bias`, as a linear layer stores its weights.
    pub fn linear(&self, weight: &Self, bias: Option<&Self>) -> Result<Self> {
        let weight = if weight.rank() > 1 { weight.transposed()? } else { weight.clone() };
        self.in_wide_type(|x| x.matmul(&weight.widened()?)?.add_optional(bias))
    }

    /// Adds a term, in this value's type, if there is one.
    pub fn add_optional(&self, term: Option<&Self>) -> Result<Self> {
        term.map_or_else(|| Ok(self.clone()), |term| self.add(&term.cast(self.dtype)?))
    }

    /// This `[batch, rows, columns]` value as a product's operand. No axis may run backwards.
    fn matrix(&self) -> Matrix<Source> {
        Matrix { at: self.view.start, strides: self.axes().map(|axis| axis.stride) }
    }
}

fn batched_product(left: &Value, right: &Value) -> Result<Value> {
    let (left_batch, &[rows, depth]) = left.shape().split_last_chunk().expect("checked to be a matrix");
    let (right_batch, &[_, columns]) = right.shape().split_last_chunk().expect("checked to be a matrix");
    let leading = broadcast_shapes(left_batch, right_batch)?;
    let shape = [&leading[..], &[rows, columns]].concat();
    if crate::limits::element_count(&shape)? == 0 || depth == 0 {
        return left.graph.filled(left.dtype, &shape, 0);
    }

    if let Some(attended) = left.attend_to(right)? {
        return Ok(attended);
    }
    if depth > LONG_SUM && left.dtype == DType::F32 {
        let (pieces, axis) = (depth.div_ceil(LONG_SUM / 2).min(MOST_PIECES), right.rank() - 2);
        let piece = |nth: usize| {
            let (start, end) = (nth * depth / pieces, (nth + 1) * depth / pieces);
            batched_product(
                &left.narrow(left.rank() - 1, start, end - start)?,
                &right.narrow(axis, start, end - start)?,
            )
        };
        return (1..pieces).try_fold(piece(0)?, |total, nth| piece(nth)?.add(&total));
    }

    let (mut batch, mut rows) = (leading.iter().product::<usize>(), rows);
    let (left, right) = if right.len() == depth * columns {
        // One matrix on the right: the batch is only more rows.
        (batch, rows) = (1, batch * rows);
        (left.clone(), right.clone())
    } else {
        let spread = |value: &Value, last: [usize; 2]| value.broadcast_to(&[&leading[..], &last].concat());
        (spread(left, [rows, depth])?, spread(right, [depth, columns])?)
    };
    let (left, right) = (left.reshape(&[batch, rows, depth])?, right.reshape(&[batch, depth, columns])?);
    if columns == 1 && rows > 1 && left.is_constant() && !right.is_constant() {
        // Weights times a vector: the transposed product has the same elements, and its weights can be packed.
        return batched_product(&right.transposed()?, &left.transposed()?)?.reshape(&shape);
    }
    // A product that is itself folded packs nothing.
    let right = if right.is_constant() && !left.is_constant() && right.dtype == DType::F32 {
        let matrices = if right.view.strides[0] == 0 { 1 } else { batch };
        Right::Weights(right.narrow(0, 0, matrices)?.reshape(&[matrices, 1, 1, depth, columns])?.weights()?)
    } else {
        Right::Computed(right.with_adjacent_rows()?.matrix())
    };
    let product =
        Product { batch, rows, depth, columns, left: left.forwards()?.matrix(), right, epilogue: Epilogue::NONE };
    left.graph.push(Op::Product(product.into()), left.dtype, &shape)
}
