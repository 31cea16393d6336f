//! Reductions and running totals.

use super::fits;
use crate::error::Result;
use crate::graph::{Binary, Op, Reduce, Reduction, Value};
use crate::tensor::DType;

/// A float32 sum of more terms than this drifts, so it is taken in blocks.
const LONG_SUM: usize = 1024;
const BLOCK: usize = 256;

impl Value {
    /// Folds axes with `Add`, `Mul`, `Min` or `Max`, leaving each with a length of 1.
    pub fn reduce(&self, op: Binary, axes: &[usize]) -> Result<Self> {
        fits!(axes.iter().all(|&axis| axis < self.rank()), "{self} lacks one of the axes {axes:?}");
        if let Some(order) = self.unusual_order().filter(|order| self.permute(order).is_ok_and(|it| it.is_packed())) {
            return self.in_order(&order, |x, places| {
                x.reduce(op, &axes.iter().map(|&axis| places[axis]).collect::<Vec<_>>())
            });
        }
        let (folded, kept): (Vec<usize>, Vec<usize>) = (0..self.rank()).partition(|axis| axes.contains(axis));
        let mut shape = self.shape().to_vec();
        folded.iter().for_each(|&axis| shape[axis] = 1);
        let len = folded.iter().map(|&axis| self.shape()[axis]).product();
        match len {
            0 => return self.identity_of(op)?.broadcast_to(&shape),
            1 => return Ok(self.clone()),
            _ => {}
        }
        // Where the data must be copied anyway, the folded axes go first, so that whole rows are combined.
        let before = kept.partition_point(|&axis| axis < folded[0]);
        let in_place = self.permute(&[&kept[..before], &folded, &kept[before..]].concat())?;
        let (arranged, outer) = match in_place.is_packed() {
            true => (in_place, shape[..before].iter().product()),
            false => (self.permute(&[folded, kept].concat())?, 1),
        };
        arranged.in_wide_type(|wide| match (op, wide.dtype) {
            (Binary::Add, DType::F32) if len > LONG_SUM && wide.len() > 0 => {
                wide.reshape(&[outer, len, wide.len() / outer / len])?.sum_in_blocks()?.reshape(&shape)
            }
            _ => wide.push_reduction(Reduce::Fold(op), outer, len, wide.dtype, &shape),
        })
    }

    /// Sums the middle one of three axes.
    fn sum_in_blocks(&self) -> Result<Self> {
        let [outer, len, inner] = [0, 1, 2].map(|axis| self.shape()[axis]);
        // A block that divides the length needs no copy.
        let block = (BLOCK / 8..=BLOCK).rev().find(|block| len.is_multiple_of(*block)).unwrap_or(BLOCK);
        let parts = self.split(1, &[len - len % block, len % block])?;
        let total = parts[0].reshape(&[outer, block, len / block * inner])?.packed()?.sum(&[1])?;
        let total = total.reshape(&[outer, len / block, inner])?.sum(&[1])?;
        if len.is_multiple_of(block) { Ok(total) } else { total.add(&parts[1].sum(&[1])?) }
    }

    pub fn sum(&self, axes: &[usize]) -> Result<Self> {
        self.reduce(Binary::Add, axes)
    }

    pub fn mean(&self, axes: &[usize]) -> Result<Self> {
        self.in_wide_type(|x| {
            let sum = x.sum(axes)?;
            sum.div(&sum.scalar(x.len().checked_div(sum.len()).unwrap_or(1) as u64)?)
        })
    }

    /// The running results of `Add`, `Mul`, `Min` or `Max` along an axis.
    pub fn scan(&self, op: Binary, axis: usize) -> Result<Self> {
        fits!(axis < self.rank(), "{self} has no axis {axis}");
        let (outer, len) = (self.shape()[..axis].iter().product(), self.shape()[axis]);
        let drifts = op == Binary::Add && self.dtype.is_float() && len > LONG_SUM;
        let wide = if drifts { self.cast(DType::F64)? } else { self.widened()? };
        wide.push_reduction(Reduce::Scan(op), outer, len, wide.dtype, self.shape())?.cast(self.dtype)
    }

    /// Where the largest or smallest element lies along an axis, which is left with a length of 1.
    pub fn position_of(&self, axis: usize, largest: bool, last: bool) -> Result<Self> {
        fits!(self.shape().get(axis).is_some_and(|&len| len > 0), "axis {axis} of {self} has no elements to search");
        let mut shape = self.shape().to_vec();
        let len = std::mem::replace(&mut shape[axis], 1);
        let outer = shape[..axis].iter().product();
        self.widened()?.push_reduction(Reduce::Position { largest, last }, outer, len, DType::I64, &shape)
    }

    /// The scalar that `Add`, `Mul`, `Min` or `Max` gives for no elements.
    pub fn identity_of(&self, op: Binary) -> Result<Self> {
        let bits = 8 * self.dtype.size() as u32;
        let is_signed = matches!(self.dtype, DType::I8 | DType::I16 | DType::I32 | DType::I64);
        match op {
            Binary::Mul => self.scalar(1),
            Binary::Min if self.dtype.is_float() => self.scalar(f64::INFINITY),
            Binary::Max if self.dtype.is_float() => self.scalar(f64::NEG_INFINITY),
            Binary::Min => self.scalar(u64::MAX >> (64 - bits + u32::from(is_signed))),
            Binary::Max if is_signed => self.scalar(i64::MIN >> (64 - bits)),
            _ => self.scalar(0),
        }
    }

    fn push_reduction(&self, kind: Reduce, outer: usize, len: usize, dtype: DType, shape: &[usize]) -> Result<Self> {
        let inner = self.len().checked_div(outer * len).unwrap_or(0);
        self.graph.push(Op::Reduce(Reduction { kind, outer, len, inner }, self.source()?), dtype, shape)
    }
}
