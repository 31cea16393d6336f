//! Gives each node its place, reusing the memory of those that are no longer needed.

use std::collections::BTreeSet;

use super::ALIGNMENT;
use crate::error::Result;
use crate::graph::{Dataflow, NodeId, Op};
use crate::limits;

#[derive(Default)]
pub(super) struct Arena {
    bytes: usize,
    /// Size and offset of each block that is free again.
    free: BTreeSet<(usize, usize)>,
}

impl Arena {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Memory that no earlier step has used, and so can hold something from before the tick.
    pub fn allocate_fresh(&mut self, bytes: usize) -> Result<usize> {
        let offset = self.bytes;
        self.bytes += bytes.next_multiple_of(ALIGNMENT);
        limits::check_arena(self.bytes)?;
        Ok(offset)
    }

    /// The smallest free block that fits, else fresh memory.
    pub fn allocate(&mut self, bytes: usize) -> Result<usize> {
        let wanted = bytes.next_multiple_of(ALIGNMENT);
        let Some(&(size, offset)) = self.free.range((wanted, 0)..).next() else { return self.allocate_fresh(bytes) };
        self.free.remove(&(size, offset));
        self.release(offset + wanted, size - wanted);
        Ok(offset)
    }

    pub fn release(&mut self, offset: usize, bytes: usize) {
        if bytes > 0 {
            self.free.insert((bytes.next_multiple_of(ALIGNMENT), offset));
        }
    }
}

/// The node whose memory holds this one.
pub(super) fn owner(flow: &Dataflow, id: NodeId) -> NodeId {
    match flow.nodes[id.index()].op {
        Op::Part(whole) => whole.node,
        _ => id,
    }
}

/// For each node, the last group that reads its memory; `usize::MAX` if it is read after the tick.
pub(super) fn last_reads(flow: &Dataflow, groups: &[Vec<NodeId>]) -> Vec<usize> {
    let mut last = vec![0; flow.nodes.len()];
    for (position, group) in groups.iter().enumerate() {
        for read in group.iter().flat_map(|id| flow.nodes[id.index()].op.reads()) {
            last[owner(flow, read).index()] = position;
        }
    }
    flow.results().for_each(|result| last[owner(flow, result.start.node).index()] = usize::MAX);
    last
}
