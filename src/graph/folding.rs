//! Computes the nodes that are known at load, within limits on their memory and their work.

use bytes::Bytes;

use super::{Dataflow, Graph, Node, NodeId, Op, Source, Span};
use crate::error::{Context, Result, ensure};
use crate::limits;

/// Computes the one output of a dataflow that has no inputs.
pub(crate) type Evaluator = fn(Dataflow) -> Result<Bytes>;

pub(super) struct Folder {
    pub evaluate: Evaluator,
    bytes_left: usize,
    work_left: u64,
}

impl Folder {
    pub fn new(evaluate: Evaluator) -> Self {
        Self { evaluate, bytes_left: limits::FOLDED_BYTES, work_left: limits::FOLDED_WORK }
    }

    /// Larger models may fold more: their weights are converted, transposed and normalised.
    pub fn allow_for(&mut self, stored_bytes: usize) {
        self.bytes_left += 2 * stored_bytes;
        self.work_left += 64 * stored_bytes as u64;
    }
}

/// About how many multiplications take as long as planning and computing a node.
fn work(node: &Node) -> u64 {
    const PLANNING: u64 = 1000;
    let len = node.len as u64;
    PLANNING
        + match &node.op {
            Op::Constant(_) => 0,
            Op::Product(product) => len * product.depth as u64,
            Op::Reduce(reduction, _) => (reduction.outer * reduction.len * reduction.inner) as u64,
            Op::Scatter { indexing, .. } => len + (indexing.outer * indexing.count * indexing.run) as u64,
            _ => 4 * len,
        }
}

impl Graph {
    /// The bytes of a node that is known at load.
    pub(super) fn fold(&self, id: NodeId) -> Result<Bytes> {
        let builder = &mut *self.0.borrow_mut();
        let (node, folder) = (&builder.nodes[id.index()], &mut builder.folder);
        if let Op::Constant(data) = &node.op {
            return Ok(data.clone());
        }
        ensure!(
            node.byte_count() <= folder.bytes_left,
            LimitExceeded,
            "the constants that the model computes take over {} MiB more than its files; store them as weights",
            limits::FOLDED_BYTES >> 20
        );
        let outputs = vec![Span { start: Source::start_of(id), len: node.len }];
        let flow = Dataflow { outputs, ..Dataflow::default() }.with_needed_nodes(&builder.nodes);
        let work = flow.nodes.iter().map(work).fold(0, u64::saturating_add);
        ensure!(
            work <= folder.work_left,
            LimitExceeded,
            "the constants that the model computes take over {} billion operations; store them as weights",
            limits::FOLDED_WORK / 1_000_000_000
        );
        (folder.bytes_left, folder.work_left) = (folder.bytes_left - node.byte_count(), folder.work_left - work);
        let data = (folder.evaluate)(flow).at("computing a constant")?;
        builder.nodes[id.index()].op = Op::Constant(data.clone());
        Ok(data)
    }
}
