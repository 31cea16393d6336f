//! Leaves out the rows of a large result that nothing reads. A transformer often answers from one token, and its last
//! layers then need only that one.

use std::ops::Range;

use crate::graph::{Axis, Dataflow, LayerKind, Node, Op, Right, Source, Spread};
use crate::tensor::DType;

/// A smaller node is left as it is.
const FEWEST_ELEMENTS: usize = 2048;

pub(super) fn drop_unread(mut flow: Dataflow) -> Dataflow {
    let lengths: Vec<usize> = flow.nodes.iter().map(|node| node.len).collect();
    let mut read = vec![Range { start: usize::MAX, end: 0 }; lengths.len()];
    let note = |read: &mut [Range<usize>], source: Source, len: Option<usize>| {
        let (all, start) = (&mut read[source.node.index()], source.offset as usize);
        let own = len.map_or(0..lengths[source.node.index()], |len| start..start + len);
        *all = all.start.min(own.start)..all.end.max(own.end);
    };
    flow.results().for_each(|result| note(&mut read, result.start, Some(result.len)));
    let mut dropped = vec![0; lengths.len()];
    for (position, node) in flow.nodes.iter_mut().enumerate().rev() {
        if let Some(row) = row_len(node).filter(|_| node.len >= FEWEST_ELEMENTS && !read[position].is_empty()) {
            let rows = read[position].start / row..read[position].end.div_ceil(row);
            if 2 * rows.len() * row <= node.len {
                (dropped[position], node.len) = (rows.start * row, rows.len() * row);
                keep_rows(&mut node.op, rows, row);
            }
        }
        let mut reaches = reaches(node).into_iter();
        node.op.for_each_source(|source| note(&mut read, *source, reaches.next()));
    }
    let shift = |source: &mut Source| source.offset -= dropped[source.node.index()] as u32;
    flow.nodes.iter_mut().for_each(|node| node.op.for_each_source(shift));
    flow.results_mut().for_each(|result| shift(&mut result.start));
    flow
}

/// The elements of each of a node's rows, if those are computed apart.
fn row_len(node: &Node) -> Option<usize> {
    match &node.op {
        _ if node.dtype != DType::F32 => None,
        Op::Product(product) => (product.batch == 1).then_some(product.columns),
        Op::Map(_, operands) => operands.iter().try_fold(1, |row: usize, operand| match operand.spread {
            Spread::Cycle { repeat, period } => {
                Some(repeat as usize * period as usize).filter(|own| own.is_multiple_of(row))
            }
            _ => Some(row),
        }),
        Op::Layer(layer) => match &layer.kind {
            LayerKind::Standardization(it) => Some(node.len / it.outer),
            LayerKind::Attention(it) => (it.query[0].len == 1).then_some(node.len / it.query[2].len),
            _ => None,
        },
        _ => None,
    }
}

fn keep_rows(op: &mut Op, rows: Range<usize>, row_len: usize) {
    let skip = |source: &mut Source, stride: usize| *source = source.advanced((rows.start * stride) as isize);
    match op {
        Op::Product(product) => {
            product.rows = rows.len();
            skip(&mut product.left.at, product.left.strides[1]);
            if let Some(addend) = &mut product.epilogue.addend {
                skip(addend, row_len);
            }
        }
        Op::Map(_, operands) => {
            operands.iter_mut().filter(|it| it.spread == Spread::Elements).for_each(|it| skip(&mut it.source, row_len));
        }
        Op::Layer(layer) => match &mut layer.kind {
            LayerKind::Standardization(it) => {
                it.outer = rows.len();
                skip(&mut layer.inputs[0], row_len);
            }
            LayerKind::Attention(it) => {
                let mask = it.mask.as_mut().map(|mask| (3, &mut mask[3]));
                for (input, queries) in [(0, &mut it.query[2])].into_iter().chain(mask) {
                    skip(&mut layer.inputs[input], queries.stride);
                    queries.len = rows.len();
                }
            }
            _ => unreachable!("it has no rows"),
        },
        _ => unreachable!("it has no rows"),
    }
}

/// How many elements a node reads from each of its first sources on. Of the others, it may read anything.
fn reaches(node: &Node) -> Vec<usize> {
    match &node.op {
        Op::Copy(runs) if runs.iter().all(|run| run.stride >= 0) => {
            runs.iter().map(|run| (run.len as usize).saturating_sub(1) * run.stride as usize + 1).collect()
        }
        Op::Map(_, operands) => operands.iter().map(|operand| operand.spread.operand_len(node.len)).collect(),
        Op::Product(product) => {
            let lengths = [product.batch, product.rows, product.depth];
            let left = Axis::reach(&[0, 1, 2].map(|axis| Axis::new(lengths[axis], product.left.strides[axis])));
            if matches!(product.right, Right::Weights(_)) { vec![left, node.len] } else { vec![left] }
        }
        Op::Layer(layer) => match &layer.kind {
            LayerKind::Standardization(_) => vec![node.len],
            LayerKind::Attention(it) => vec![Axis::reach(&it.query)],
            _ => Vec::new(),
        },
        _ => Vec::new(),
    }
}
