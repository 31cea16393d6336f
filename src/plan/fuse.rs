//! Rewrites that leave fewer, larger steps.

use std::collections::HashMap;

use crate::error::Result;
use crate::graph::{Dataflow, NodeId, Op, Run, RunIndex, Runs, Source, Spread};

/// Past this many elements a copy is left as it is: merged, it could break into as many runs.
const MOST_ELEMENTS_TO_MERGE: usize = 1 << 18;
/// A backend keeps a map's intermediate results close at hand, so their number is bounded.
const MOST_INSTRUCTIONS: usize = 16;

/// Makes each copy read through the copies that only feed other copies, and drops those that move nothing.
pub(super) fn merge_copies(mut flow: Dataflow) -> Result<Dataflow> {
    let mut needed_whole = vec![false; flow.nodes.len()];
    let readers = flow.nodes.iter().filter(|node| !matches!(node.op, Op::Copy(_)));
    for read in readers.flat_map(|node| node.op.reads()).chain(flow.results().map(|result| result.start.node)) {
        needed_whole[read.index()] = true;
    }

    let mut aliases: Vec<Option<Source>> = vec![None; flow.nodes.len()];
    let forward = |aliases: &[Option<Source>], source: &mut Source| {
        if let Some(alias) = aliases[source.node.index()] {
            *source = alias.advanced(source.offset as isize);
        }
    };
    let mut budget = crate::limits::COPY_RUNS;
    for position in 0..flow.nodes.len() {
        let (earlier, rest) = flow.nodes.split_at_mut(position);
        let node = &mut rest[0];
        node.op.for_each_source(|source| forward(&aliases, source));
        let Op::Copy(runs) = &mut node.op else { continue };
        if node.len <= MOST_ELEMENTS_TO_MERGE.min(budget) {
            let (mut merged, mut indices) = (Runs::default(), HashMap::new());
            for &run in runs.iter() {
                let read = run.from.node.index();
                match &earlier[read].op {
                    Op::Copy(inner) if !needed_whole[read] => {
                        let index = indices.entry(read).or_insert_with(|| RunIndex::new(inner));
                        index.read(run.from.offset, run.stride, run.len, &mut merged)?;
                    }
                    _ => merged.push(run)?,
                }
            }
            *runs = merged.finish();
            budget -= runs.len();
        }
        if let [Run { from, stride: 1, .. }] = runs[..] {
            aliases[position] = Some(from);
        }
    }
    flow.results_mut().for_each(|result| forward(&aliases, &mut result.start));
    Ok(flow.pruned())
}

/// The nodes that take work, in order and grouped into steps: neighbouring maps of one length share a step.
pub(super) fn group_steps(flow: &Dataflow) -> Vec<Vec<NodeId>> {
    let mut groups: Vec<Vec<NodeId>> = Vec::new();
    for (node, id) in flow.nodes.iter().zip((0..).map(NodeId)) {
        match (&node.op, groups.last_mut()) {
            (Op::Input | Op::Constant(_) | Op::Part(_), _) => {}
            (Op::Map(_, operands), Some(group)) => {
                let first = &flow.nodes[group[0].index()];
                // An operand must be complete before the pass that spreads it begins.
                let spreads_own = operands
                    .iter()
                    .any(|operand| operand.spread != Spread::Elements && group.contains(&operand.source.node));
                let alike =
                    matches!(first.op, Op::Map(..)) && first.len == node.len && first.origin.node == node.origin.node;
                if alike && !spreads_own && group.len() < MOST_INSTRUCTIONS {
                    group.push(id);
                } else {
                    groups.push(vec![id]);
                }
            }
            _ => groups.push(vec![id]),
        }
    }
    groups
}
