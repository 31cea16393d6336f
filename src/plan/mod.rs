//! Lowers the graph to a few primitives, fuses them, and lays out the arena.

mod arena;
mod fuse;
mod step;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arena::Arena;
pub use step::StepKind;
pub(crate) use step::*;

use crate::error::Result;
use crate::graph::{Dataflow, Node, NodeId, Op, Run, Source, Span};
use crate::warp::{OperationKind, Segment};

impl Plan {
    pub fn new(flow: Dataflow) -> Result<Self> {
        let mut flow = fuse::fuse_epilogues(fuse::merge_copies(flow)?);
        separate_results_from_state(&mut flow);
        let groups = fuse::group_steps(&flow);
        let mut planner = Planner {
            last_reads: arena::last_reads(&flow, &groups),
            offsets: vec![None; flow.nodes.len()],
            flow: &flow,
            constants: HashMap::new(),
            arena: Arena::default(),
            plan: Plan::default(),
        };
        planner.place_inputs()?;
        for (position, group) in groups.iter().enumerate() {
            planner.add_group(position, group)?;
        }
        planner.finish()
    }
}

/// A result that is simply an old state gets a copy of its own, since committing overwrites the state.
fn separate_results_from_state(flow: &mut Dataflow) {
    let states: Vec<NodeId> = flow.states.iter().map(|state| state.current).collect();
    let mut nodes = std::mem::take(&mut flow.nodes);
    for result in flow.results_mut().filter(|result| states.contains(&result.start.node)) {
        let op = Op::Copy(vec![Run::contiguous(result.start, result.len)]);
        nodes.push(Node { op, len: result.len, ..nodes[result.start.node.index()].clone() });
        result.start = Source::start_of(NodeId(nodes.len() as u32 - 1));
    }
    flow.nodes = nodes;
}

struct Planner<'a> {
    flow: &'a Dataflow,
    last_reads: Vec<usize>,
    /// Where each node lies in the arena, once it does.
    offsets: Vec<Option<usize>>,
    /// The position in `plan.constants` of each constant that a step reads in place.
    constants: HashMap<NodeId, usize>,
    arena: Arena,
    plan: Plan,
}

impl<'a> Planner<'a> {
    fn node(&self, id: NodeId) -> &'a Node {
        &self.flow.nodes[id.index()]
    }

    fn place_inputs(&mut self) -> Result<()> {
        for &input in &self.flow.inputs {
            let range = self.place_for_good(input)?;
            self.plan.layout.inputs.push(range);
        }
        for state in &self.flow.states {
            let range = self.place_for_good(state.current)?;
            self.plan.initial.extend(state.initial.clone().map(|initial| (range.start, initial)));
            let dtype = self.node(state.current).dtype;
            self.plan.layout.feedback.push(Feedback { name: state.name.clone(), dtype, state: range, next: 0..0 });
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Plan> {
        self.plan.layout.outputs = self.flow.outputs.iter().map(|&output| self.range(output)).collect::<Result<_>>()?;
        for (position, state) in self.flow.states.iter().enumerate() {
            self.plan.layout.feedback[position].next = self.range(state.next)?;
        }
        self.plan.layout.bytes = self.arena.bytes();
        Ok(self.plan)
    }

    /// Gives a node memory that nothing else ever uses.
    fn place_for_good(&mut self, id: NodeId) -> Result<Range<usize>> {
        let bytes = self.node(id).byte_count();
        let offset = self.arena.allocate_fresh(bytes)?;
        (self.offsets[id.index()], self.last_reads[id.index()]) = (Some(offset), usize::MAX);
        Ok(offset..offset + bytes)
    }

    fn place_result(&mut self, id: NodeId) -> Result<usize> {
        let offset = self.arena.allocate(self.node(id).byte_count())?;
        self.offsets[id.index()] = Some(offset);
        Ok(offset)
    }

    /// Where a source lies in the arena. A constant is put there the first time that this is asked of it.
    fn offset(&mut self, source: Source) -> Result<usize> {
        let node = self.node(source.node);
        let start = match (&node.op, self.offsets[source.node.index()]) {
            (_, Some(start)) => start,
            (Op::Part(whole), _) => self.offset(*whole)?,
            (Op::Constant(data), _) => {
                let start = self.place_for_good(source.node)?.start;
                self.plan.initial.push((start, data.clone()));
                start
            }
            _ => unreachable!("a node is placed before it is read"),
        };
        Ok(start + source.offset as usize * node.dtype.size())
    }

    fn range(&mut self, span: Span) -> Result<Range<usize>> {
        let start = self.offset(span.start)?;
        Ok(start..start + span.len * self.node(span.start.node).dtype.size())
    }

    fn place(&mut self, source: Source) -> Place {
        let node = self.node(source.node);
        let Op::Constant(data) = &node.op else {
            return Place::Arena(self.offset(source).expect("only placing a constant can fail"));
        };
        let index = *self.constants.entry(source.node).or_insert_with(|| {
            self.plan.constants.push(data.clone());
            self.plan.constants.len() - 1
        });
        Place::Constant { index, offset: source.offset as usize * node.dtype.size() }
    }

    fn add_group(&mut self, position: usize, group: &[NodeId]) -> Result<()> {
        let (id, node) = (group[0], self.node(group[0]));
        match &node.op {
            Op::Segment(segment, inputs) => self.add_segment(id, segment, inputs)?,
            Op::Map(..) => {
                let map = self.map(position, group)?;
                let mut operators: Vec<&str> = group.iter().map(|&id| &self.node(id).origin.operator[..]).collect();
                operators.dedup();
                self.push(Step::Map(map), node, operators.join(", "), StepKind::Network);
            }
            op => {
                let step = self.single_step(id)?;
                let kind = if matches!(op, Op::Copy(_)) { StepKind::Copy } else { StepKind::Network };
                self.push(step, node, node.origin.operator.clone(), kind);
            }
        }
        for read in group.iter().flat_map(|&id| self.flow.nodes[id.index()].op.reads()) {
            let owner = arena::owner(self.flow, read);
            if self.last_reads[owner.index()] == position
                && let Some(offset) = self.offsets[owner.index()].take()
            {
                self.arena.release(offset, self.node(owner).byte_count());
            }
        }
        Ok(())
    }

    fn push(&mut self, step: Step, node: &Node, name: String, kind: StepKind) {
        self.plan.steps.push(step);
        self.plan.labels.push(StepLabel { node: node.origin.node.clone(), name, kind });
    }

    fn single_step(&mut self, id: NodeId) -> Result<Step> {
        let (node, to) = (self.node(id), self.place_result(id)?);
        let dtype = node.dtype;
        Ok(match node.op {
            Op::Copy(ref runs) => self.copy(runs, to)?,
            Op::Reduce(reduction, from) => {
                Step::Reduce { reduction, dtype: self.node(from.node).dtype, from: self.place(from), to }
            }
            Op::Product(product) => Step::Product { product: product.relocated(|at| self.place(at)), dtype, to },
            Op::Gather { ref indexing, data, indices } | Op::Scatter { ref indexing, data, indices, .. } => {
                let updates = match node.op {
                    Op::Scatter { updates, combine, .. } => Some((self.place(updates), combine)),
                    _ => None,
                };
                let (data, indices) = (self.place(data), self.place(indices));
                Step::Indexed(Indexed { indexing: indexing.clone(), dtype, data, indices, updates, to })
            }
            Op::Foreign(ref call, ref inputs) => Step::Foreign(Foreign {
                call: call.clone(),
                inputs: inputs.iter().map(|&input| self.offset(input)).collect::<Result<_>>()?,
                outputs: call.output_offsets()[..call.outputs.len()].iter().map(|offset| to + offset).collect(),
            }),
            Op::Input | Op::Constant(_) | Op::Part(_) | Op::Map(..) | Op::Segment(..) => {
                unreachable!("these are not a single step")
            }
        })
    }

    fn copy(&mut self, runs: &[Run], to: usize) -> Result<Step> {
        let element_size = self.node(runs[0].from.node).dtype.size();
        let locate = |run: &Run| Ok(CopyRun { from: self.offset(run.from)? as u32, stride: run.stride, len: run.len });
        Ok(Step::Copy(Copy { element_size, runs: runs.iter().map(locate).collect::<Result<_>>()?, to }))
    }

    fn map(&mut self, position: usize, group: &[NodeId]) -> Result<Map> {
        let mut instructions = Vec::new();
        for &id in group {
            let Node { op: Op::Map(function, operands), dtype, .. } = self.node(id) else {
                unreachable!("only maps are grouped")
            };
            let arguments = operands.iter().map(|operand| {
                let argument = match group.iter().position(|&member| member == operand.source.node) {
                    Some(earlier) => Argument::Result(earlier),
                    None if operand.is_scalar => Argument::Scalar(self.place(operand.source)),
                    None => Argument::Elements(self.place(operand.source)),
                };
                (argument, self.node(operand.source.node).dtype)
            });
            let arguments = arguments.collect();
            let to = (self.last_reads[id.index()] > position).then(|| self.place_result(id)).transpose()?;
            instructions.push(Instruction { function: *function, dtype: *dtype, arguments, to });
        }
        Ok(Map { len: self.node(group[0]).len, instructions })
    }

    fn add_segment(&mut self, id: NodeId, segment: &Arc<Segment>, inputs: &[Option<Source>]) -> Result<()> {
        let (node, memory) = (self.node(id), self.place_for_good(id)?);
        self.plan.initial.extend(segment.initial.iter().map(|(offset, data)| (memory.start + offset, data.clone())));
        // Kernels may write to their inputs, so they always get copies.
        for (input, binding) in inputs.iter().zip(&segment.inputs) {
            if let (Some(input), Some(binding)) = (input, binding) {
                let run = Run::contiguous(*input, binding.shape.iter().product());
                let step = self.copy(&[run], memory.start + binding.offset)?;
                self.push(step, node, "segment input".into(), StepKind::Copy);
            }
        }
        for (index, operation) in segment.operations.iter().enumerate() {
            let kind = match operation.kind() {
                OperationKind::Kernel | OperationKind::Other => StepKind::Kernel,
                OperationKind::Copy => StepKind::Copy,
                OperationKind::Fill => StepKind::Fill,
            };
            self.push(Step::Warp { segment: self.plan.segments.len(), operation: index }, node, operation.name(), kind);
        }
        self.plan.segments.push((node.origin.clone(), segment.clone()));
        self.plan.layout.segments.push(memory);
        Ok(())
    }
}
