//! Moves elementwise functions into the product or the convolution that only they read.

use std::sync::Arc;

use crate::graph::{Binary, Dataflow, Epilogue, Function, Node, Op, Operand, Source, Spread, Unary};
use crate::tensor::{DType, Scalar};

pub(super) fn fuse(mut flow: Dataflow) -> Dataflow {
    let mut reads = vec![0usize; flow.nodes.len()];
    flow.nodes.iter_mut().for_each(|node| node.op.for_each_source(|source| reads[source.node.index()] += 1));
    flow.results().for_each(|result| reads[result.start.node.index()] += 1);

    for position in 0..flow.nodes.len() {
        let node = &flow.nodes[position];
        let Op::Map(function, operands) = &node.op else { continue };
        let fused_into = |nth: usize| {
            let Operand { source, spread } = operands[nth];
            let read = &flow.nodes[source.node.index()];
            let is_own = reads[source.node.index()] == 1 && spread == Spread::Elements && read.len == node.len;
            let is_open = is_own && read.dtype == DType::F32 && matches!(read.op, Op::Product(_) | Op::Layer(_));
            let mut fused = is_open.then(|| read.clone())?;
            // A batch normalisation may be folded into a convolution, at the cost of rounding otherwise.
            let reorders = matches!(fused.op, Op::Layer(_));
            let (epilogue, columns) = fused.op.epilogue_mut().filter(|open| open.0.activation.is_none())?;
            match (*function, nth) {
                (Function::Unary(Unary::Relu), _) => epilogue.bound(Binary::Max, 0.0)?,
                (Function::Unary(activation), _) => epilogue.activation = Some(activation),
                (Function::Binary(Binary::Sub), 1) => return None,
                (Function::Binary(op), _) => {
                    let other = Other { operand: operands[1 - nth], nodes: &flow.nodes, len: node.len, columns };
                    epilogue.combine(op, other, reorders)?;
                }
                _ => return None,
            }
            Some(fused)
        };
        if let Some(fused) = (0..operands.len()).find_map(fused_into) {
            flow.nodes[position] = fused;
        }
    }
    flow.pruned()
}

/// What a result of `len` elements is combined with.
struct Other<'a> {
    operand: Operand,
    nodes: &'a [Node],
    len: usize,
    columns: usize,
}

impl Other<'_> {
    /// Its number for each column, if that is finite and known at load.
    fn per_column(&self) -> Option<Vec<f32>> {
        let Operand { source, spread } = self.operand;
        let Op::Constant(data) = &self.nodes[source.node.index()].op else { return None };
        let is_row = match spread {
            Spread::Elements => self.len == self.columns,
            Spread::Scalar => true,
            Spread::Cycle { repeat, period } => repeat == 1 && period as usize == self.columns,
        };
        let number = |column| f32::read(&data[(source.offset as usize + spread.index(column)) * 4..][..4]);
        is_row
            .then(|| (0..self.columns).map(number).collect::<Vec<_>>())
            .filter(|row| row.iter().all(|it| it.is_finite()))
    }
}

impl Epilogue<Source> {
    /// Each of these fails if the function cannot follow what the epilogue does already.
    fn bound(&mut self, op: Binary, bound: f32) -> Option<()> {
        let [low, high] = self.bounds.unwrap_or([f32::NEG_INFINITY, f32::INFINITY]);
        let bounds = if op == Binary::Max { [low.max(bound), high] } else { [low, high.min(bound)] };
        (bounds[0] <= bounds[1]).then(|| self.bounds = Some(bounds))
    }

    fn combine(&mut self, op: Binary, other: Other, reorders: bool) -> Option<()> {
        let merged = |earlier: &Option<Arc<[f32]>>, row: &[f32], merge: fn(f32, f32) -> f32| {
            earlier.as_ref().map(|it| it.iter().zip(row).map(|(&a, &b)| merge(a, b)).collect::<Arc<[f32]>>())
        };
        let is_first = self.shifts.is_none() && self.addend.is_none();
        match (op, other.per_column()) {
            (Binary::Min | Binary::Max, Some(row)) if row.iter().all(|&it| it == row[0]) => self.bound(op, row[0])?,
            _ if self.bounds.is_some() => return None,
            (Binary::Add | Binary::Sub, Some(row)) if is_first || reorders => {
                let row: Vec<f32> = row.into_iter().map(|it| if op == Binary::Sub { -it } else { it }).collect();
                self.shifts = merged(&self.shifts, &row, |a, b| a + b).or(Some(row.into()));
            }
            (Binary::Mul, Some(row)) if is_first && self.scales.is_none() || reorders && self.addend.is_none() => {
                self.shifts = merged(&self.shifts, &row, |a, b| a * b);
                self.scales = merged(&self.scales, &row, |a, b| a * b).or(Some(row.into()));
            }
            (Binary::Add, _) if self.addend.is_none() && other.operand.spread == Spread::Elements => {
                self.addend = Some(other.operand.source);
            }
            _ => return None,
        }
        Some(())
    }
}
