//! Gives each node its place, reusing the memory of those that are no longer needed.

use std::collections::{BTreeMap, BTreeSet};

use super::ALIGNMENT;
use crate::graph::{Dataflow, NodeId, Op};

#[derive(Default)]
pub(super) struct Arena {
    bytes: usize,
    /// The size of each block that is free again, by its offset. No two touch.
    free: BTreeMap<usize, usize>,
    /// The same blocks, as size and offset.
    by_size: BTreeSet<(usize, usize)>,
}

impl Arena {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Memory that no earlier step has used, and so can hold something from before the tick.
    pub fn allocate_fresh(&mut self, bytes: usize) -> usize {
        let offset = self.bytes;
        self.bytes += bytes.next_multiple_of(ALIGNMENT);
        offset
    }

    /// The smallest free block that fits. If none does, the arena grows by as little as it can.
    pub fn allocate(&mut self, bytes: usize) -> usize {
        let wanted = bytes.next_multiple_of(ALIGNMENT);
        let fitting = self.by_size.range((wanted, 0)..).next().map(|&(_, offset)| offset);
        let Some(offset) = fitting.or_else(|| self.free_block_up_to(self.bytes)) else {
            return self.allocate_fresh(bytes);
        };
        let size = self.take(offset);
        self.release(offset + wanted, size.saturating_sub(wanted));
        self.bytes = self.bytes.max(offset + wanted);
        offset
    }

    /// Frees a block, and merges it with free neighbours.
    pub fn release(&mut self, offset: usize, bytes: usize) {
        if bytes == 0 {
            return;
        }
        let (start, end) =
            (self.free_block_up_to(offset).unwrap_or(offset), offset + bytes.next_multiple_of(ALIGNMENT));
        self.take(start);
        let size = end - start + self.take(end);
        self.free.insert(start, size);
        self.by_size.insert((size, start));
    }

    fn free_block_up_to(&self, end: usize) -> Option<usize> {
        self.free.range(..end).next_back().filter(|(offset, size)| *offset + *size == end).map(|(&offset, _)| offset)
    }

    /// Takes the free block that starts there, and returns its size: zero if there is none.
    fn take(&mut self, offset: usize) -> usize {
        let size = self.free.remove(&offset).unwrap_or(0);
        self.by_size.remove(&(size, offset));
        size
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_never_overlap_and_all_merge_again() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..100 {
            let (mut arena, mut live) = (Arena::default(), Vec::<(usize, usize)>::new());
            for _ in 0..100 {
                if !live.is_empty() && random.bool() {
                    let (offset, bytes) = live.swap_remove(random.usize(..live.len()));
                    arena.release(offset, bytes);
                    continue;
                }
                let bytes = random.usize(1..2000);
                let offset = arena.allocate(bytes);
                assert!(offset.is_multiple_of(ALIGNMENT) && offset + bytes <= arena.bytes());
                assert!(live.iter().all(|&(other, len)| other + len <= offset || offset + bytes <= other));
                live.push((offset, bytes));
            }
            live.into_iter().for_each(|(offset, bytes)| arena.release(offset, bytes));
            let size = arena.bytes();
            assert_eq!((arena.allocate(size + ALIGNMENT), arena.bytes()), (0, size + ALIGNMENT));
        }
    }
}
