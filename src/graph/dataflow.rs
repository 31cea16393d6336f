//! A finished graph: only what its results need, in an order that can run.

use std::collections::{BTreeSet, HashMap};

use bytes::Bytes;

use super::{Node, NodeId, Source};

#[derive(Debug, Default)]
pub(crate) struct Dataflow {
    pub nodes: Vec<Node>,
    pub inputs: Vec<NodeId>,
    pub outputs: Vec<Span>,
    pub states: Vec<State>,
}

/// Adjacent elements of a node.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub start: Source,
    pub len: usize,
}

/// A value that is fed back from one tick to the next.
#[derive(Debug)]
pub(crate) struct State {
    pub name: String,
    pub current: NodeId,
    pub next: Span,
    /// Zeros if absent.
    pub initial: Option<Bytes>,
}

impl Dataflow {
    /// What a tick must leave behind: the outputs, then the next states.
    pub fn results_mut(&mut self) -> impl Iterator<Item = &mut Span> {
        self.outputs.iter_mut().chain(self.states.iter_mut().map(|state| &mut state.next))
    }

    pub fn results(&self) -> impl Iterator<Item = Span> {
        self.outputs.iter().copied().chain(self.states.iter().map(|state| state.next))
    }

    /// Takes from `all`, which the ids refer to, the nodes that are needed, and numbers them anew.
    /// The cost depends only on how many those are, since constants are folded a few nodes at a time.
    pub fn with_needed_nodes(mut self, all: &[Node]) -> Self {
        let mut pending: Vec<NodeId> = self.results().map(|result| result.start.node).collect();
        pending.extend(self.inputs.iter().chain(self.states.iter().map(|state| &state.current)));
        let mut needed = BTreeSet::new();
        while let Some(id) = pending.pop() {
            if needed.insert(id) {
                pending.extend(all[id.index()].op.reads());
            }
        }

        let new_ids: HashMap<NodeId, NodeId> = needed.iter().copied().zip((0..).map(NodeId)).collect();
        let renumber = |id: &mut NodeId| *id = new_ids[id];
        self.nodes = needed.iter().map(|id| all[id.index()].clone()).collect();
        self.nodes.iter_mut().for_each(|node| node.op.for_each_source(|source| renumber(&mut source.node)));
        self.inputs.iter_mut().chain(self.states.iter_mut().map(|state| &mut state.current)).for_each(renumber);
        self.results_mut().for_each(|result| renumber(&mut result.start.node));
        self
    }

    /// Drops the nodes that nothing needs any more.
    pub fn pruned(mut self) -> Self {
        let all = std::mem::take(&mut self.nodes);
        self.with_needed_nodes(&all)
    }
}
