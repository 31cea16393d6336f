//! Matrix products.

use super::{broadcast_shapes, fits};
use crate::error::Result;
use crate::graph::{Matrix, Op, Product, Source, Value};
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
                self.in_wide_type(|left| batched_product(left, &right.widened()?))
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

    /// This `[batch, rows, columns]` value as a product's operand, copied only if it must be.
    fn matrix(&self, needs_adjacent_columns: bool) -> Result<Matrix<Source>> {
        let stride = |value: &Self, axis: usize| if value.shape()[axis] > 1 { value.view.strides[axis] } else { 0 };
        let usable = (0..3).all(|axis| stride(self, axis) >= 0)
            && (!needs_adjacent_columns || self.shape()[2] == 1 || stride(self, 2) == 1);
        let value = if usable { self.clone() } else { self.packed()? };
        Ok(Matrix { at: value.view.start, strides: [0, 1, 2].map(|axis| stride(&value, axis) as usize) })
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
    // In a product that is itself folded, a constant may be computed in the arena and not be packed.
    let will_be_packed = right.is_constant() && !left.is_constant();
    let (left_matrix, right_matrix) = (left.matrix(false)?, right.matrix(!will_be_packed)?);
    let product =
        Product { batch, rows, depth, columns, left: left_matrix, right: right_matrix, bias: None, activation: None };
    left.graph.push(Op::Product(product), left.dtype, &shape)
}
