//! Where recurrent layers get their state and leave it, which shows a memory that is lost between ticks.

use std::collections::HashSet;

use super::{Dataflow, Graph, NodeId, Op, Value};

pub(super) struct Recurrence {
    operator: String,
    steps: usize,
    /// The hidden value, and an LSTM's cell: before the first step, and after the last.
    states: Vec<(NodeId, NodeId)>,
}

impl Graph {
    pub(super) fn note_recurrence(&self, steps: usize, before: &[Value], after: &[Value]) {
        let builder = &mut *self.0.borrow_mut();
        let states = before.iter().zip(after).map(|(before, after)| (before.node(), after.node())).collect();
        builder.recurrences.push(Recurrence { operator: builder.origin.operator.clone(), steps, states });
    }

    /// The recurrent operators that take one step from a constant state, and so remember nothing.
    pub fn frozen_recurrences(&self, ports: &Dataflow) -> Vec<String> {
        let (needed, builder) = (self.needed(ports), self.0.borrow());
        let is_needed = |layer: &&Recurrence| layer.states.iter().any(|(_, after)| needed[after.index()]);
        let layers: Vec<&Recurrence> = builder.recurrences.iter().filter(is_needed).collect();
        // A cell that is called once for each frame of a window starts from a constant too.
        let starts = layers.iter().flat_map(|layer| &layer.states);
        let continued: HashSet<NodeId> = starts.flat_map(|&(before, _)| self.parts(before)).collect();
        let is_frozen =
            |(before, after): &(NodeId, NodeId)| builder.is_constant[before.index()] && !continued.contains(after);
        let frozen = layers.iter().filter(|layer| layer.steps == 1 && layer.states.iter().all(is_frozen));
        let mut operators: Vec<String> = frozen.map(|layer| layer.operator.clone()).collect();
        operators.dedup();
        operators
    }

    /// Whether a recurrent layer starts from `input` and leaves its last state in `output`.
    pub fn carries_state(&self, input: &Value, output: &Value) -> bool {
        let (builder, left) = (self.0.borrow(), self.parts(output.node()));
        let mut states = builder.recurrences.iter().flat_map(|layer| &layer.states);
        states.any(|&(before, after)| left.contains(&after) && self.parts(before).contains(&input.node()))
    }

    /// A node, and those that it only copies.
    fn parts(&self, id: NodeId) -> HashSet<NodeId> {
        let (builder, mut parts, mut pending) = (self.0.borrow(), HashSet::new(), vec![id]);
        while let Some(id) = pending.pop() {
            let op = &builder.nodes[id.index()].op;
            if parts.insert(id) && matches!(op, Op::Copy(_) | Op::Rearrange(_)) {
                pending.extend(op.reads());
            }
        }
        parts
    }
}
