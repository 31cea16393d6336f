//! Lowers the graph to a few primitives, fuses them, and lays out the arena.

mod arena;
mod epilogue;
mod fuse;
mod rows;
mod step;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arena::Arena;
pub use step::StepKind;
pub(crate) use step::*;

use crate::error::Result;
use crate::graph::{Dataflow, Layer, Node, NodeId, Op, Piece, Run, Source, Span};
use crate::limits;
use crate::warp::{OperationKind, Segment};

/// Smaller matrices gain nothing from being narrow, and are often exact: selections, rotations and the like.
const FEWEST_NARROWED_WEIGHTS: usize = 2048;

/// How a pipeline keeps the weights that its files hold as float32. Narrower ones stay as they are.
///
/// ```
/// # use spinal::*;
/// let pipeline = LoadOptions::new().weights(WeightType::Int16).load("tests/data/quadruped")?;
/// assert!(pipeline.verify(None, Tolerance::default())?.passed());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum WeightType {
    /// As they are.
    #[default]
    F32,
    /// Rounded to 16-bit integers, with a scale for each output column. A tick still computes in float32.
    Int16,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct PlanOptions {
    pub arena_limit: usize,
    pub weights: WeightType,
}

impl Default for PlanOptions {
    fn default() -> Self {
        Self { arena_limit: limits::ARENA_BYTES, weights: WeightType::F32 }
    }
}

impl Plan {
    pub fn new(flow: Dataflow, options: PlanOptions) -> Result<Self> {
        let mut flow = rows::drop_unread(epilogue::fuse(fuse::merge_copies(flow)?));
        if options.weights == WeightType::Int16 {
            narrow_weights(&mut flow);
        }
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
        planner.place_inputs();
        for (position, group) in groups.iter().enumerate() {
            planner.add_group(position, group);
        }
        let plan = Self { arena_limit: options.arena_limit, ..planner.finish() };
        limits::check_arena(plan.layout.bytes, plan.arena_limit)?;
        Ok(plan)
    }
}

fn narrow_weights(flow: &mut Dataflow) {
    let mut narrowed = HashMap::new();
    let all = flow.nodes.iter_mut().filter_map(|node| node.op.weights_mut());
    for weights in all.filter(|weights| weights.len() >= FEWEST_NARROWED_WEIGHTS) {
        *weights =
            narrowed.entry(weights.clone()).or_insert_with(|| weights.to_int16().unwrap_or(weights.clone())).clone();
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

    fn place_inputs(&mut self) {
        for &input in &self.flow.inputs {
            let range = self.place_for_good(input);
            self.plan.layout.inputs.push(range);
        }
        for state in &self.flow.states {
            let range = self.place_for_good(state.current);
            self.plan.initial.extend(state.initial.clone().map(|initial| (range.start, initial)));
            let dtype = self.node(state.current).dtype;
            self.plan.layout.feedback.push(Feedback { name: state.name.clone(), dtype, state: range, next: 0..0 });
        }
    }

    fn finish(mut self) -> Plan {
        self.plan.layout.outputs = self.flow.outputs.iter().map(|&output| self.range(output)).collect();
        for (position, state) in self.flow.states.iter().enumerate() {
            self.plan.layout.feedback[position].next = self.range(state.next);
        }
        self.plan.layout.bytes = self.arena.bytes();
        self.plan
    }

    /// Gives a node memory that nothing else ever uses.
    fn place_for_good(&mut self, id: NodeId) -> Range<usize> {
        let bytes = self.node(id).byte_count();
        let offset = self.arena.allocate_fresh(bytes);
        (self.offsets[id.index()], self.last_reads[id.index()]) = (Some(offset), usize::MAX);
        offset..offset + bytes
    }

    fn place_result(&mut self, id: NodeId) -> usize {
        let offset = self.arena.allocate(self.node(id).byte_count());
        self.offsets[id.index()] = Some(offset);
        offset
    }

    /// Where a source lies in the arena. A constant is put there the first time that this is asked of it.
    fn offset(&mut self, source: Source) -> usize {
        let node = self.node(source.node);
        let start = match (&node.op, self.offsets[source.node.index()]) {
            (_, Some(start)) => start,
            (Op::Part(whole), _) => self.offset(*whole),
            (Op::Constant(data), _) => {
                let start = self.place_for_good(source.node).start;
                self.plan.initial.push((start, data.clone()));
                start
            }
            _ => unreachable!("a node is placed before it is read"),
        };
        start + source.offset as usize * node.dtype.size()
    }

    fn range(&mut self, span: Span) -> Range<usize> {
        let start = self.offset(span.start);
        start..start + span.len * self.node(span.start.node).dtype.size()
    }

    fn place(&mut self, source: Source) -> Place {
        let node = self.node(source.node);
        let Op::Constant(data) = &node.op else {
            return Place::Arena(self.offset(source));
        };
        let index = *self.constants.entry(source.node).or_insert_with(|| {
            self.plan.constants.push(data.clone());
            self.plan.constants.len() - 1
        });
        Place::Constant { index, offset: source.offset as usize * node.dtype.size() }
    }

    fn add_group(&mut self, position: usize, group: &[NodeId]) {
        let (id, node) = (group[0], self.node(group[0]));
        match &node.op {
            Op::Segment(segment, inputs) => self.add_segment(id, segment, inputs),
            Op::Map(..) => {
                let map = self.map(position, group);
                let mut operators: Vec<&str> = group.iter().map(|&id| &self.node(id).origin.operator[..]).collect();
                operators.dedup();
                self.push(Step::Map(map), node, operators.join(", "), StepKind::Network);
            }
            op => {
                let step = self.single_step(id);
                let kind =
                    if matches!(op, Op::Copy(_) | Op::Rearrange(_)) { StepKind::Copy } else { StepKind::Network };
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
    }

    fn push(&mut self, step: Step, node: &Node, name: String, kind: StepKind) {
        self.plan.steps.push(step);
        self.plan.labels.push(StepLabel { node: node.origin.node.clone(), name, kind });
    }

    fn single_step(&mut self, id: NodeId) -> Step {
        let (node, to) = (self.node(id), self.place_result(id));
        let dtype = node.dtype;
        match node.op {
            Op::Copy(ref runs) => self.copy(runs, to),
            Op::Reduce(reduction, from) => {
                Step::Reduce { reduction, dtype: self.node(from.node).dtype, from: self.place(from), to }
            }
            Op::Rearrange(ref pieces) => {
                let locate = |it: &Piece<Source>| Piece { from: self.place(it.from), to: it.to, axes: it.axes.clone() };
                let pieces = pieces.iter().map(locate).collect();
                Step::Rearrange(Rearrange { element_size: dtype.size(), len: node.len, pieces, to })
            }
            Op::Product(ref product) => {
                Step::Product { product: product.clone().relocated(|at| self.place(at)).into(), dtype, to }
            }
            Op::Layer(ref layer) => {
                let Layer { kind, inputs, epilogue } = *layer.clone();
                let inputs = inputs.into_iter().map(|input| self.place(input)).collect();
                Step::Layer { layer: Layer { kind, inputs, epilogue: epilogue.relocated(|at| self.place(at)) }, to }
            }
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
                inputs: inputs.iter().map(|&input| self.offset(input)).collect(),
                outputs: call.output_offsets()[..call.outputs.len()].iter().map(|offset| to + offset).collect(),
            }),
            Op::Input | Op::Constant(_) | Op::Part(_) | Op::Map(..) | Op::Segment(..) => {
                unreachable!("these are not a single step")
            }
        }
    }

    fn copy(&mut self, runs: &[Run], to: usize) -> Step {
        let element_size = self.node(runs[0].from.node).dtype.size();
        let locate = |run: &Run| CopyRun { from: self.offset(run.from) as u32, stride: run.stride, len: run.len };
        Step::Copy(Copy { element_size, runs: runs.iter().map(locate).collect(), to })
    }

    fn map(&mut self, position: usize, group: &[NodeId]) -> Map {
        let mut instructions = Vec::new();
        for &id in group {
            let Node { op: Op::Map(function, operands), dtype, .. } = self.node(id) else {
                unreachable!("only maps are grouped")
            };
            let arguments = operands.iter().map(|operand| {
                let argument = match group.iter().position(|&member| member == operand.source.node) {
                    Some(earlier) => Argument::Result(earlier),
                    None => Argument::Stored(self.place(operand.source), operand.spread),
                };
                (argument, self.node(operand.source.node).dtype)
            });
            let arguments = arguments.collect();
            let to = (self.last_reads[id.index()] > position).then(|| self.place_result(id));
            instructions.push(Instruction { function: *function, dtype: *dtype, arguments, to });
        }
        Map { len: self.node(group[0]).len, instructions }
    }

    fn add_segment(&mut self, id: NodeId, segment: &Arc<Segment>, inputs: &[Option<Source>]) {
        let (node, memory) = (self.node(id), self.place_for_good(id));
        self.plan.initial.extend(segment.initial.iter().map(|(offset, data)| (memory.start + offset, data.clone())));
        // Kernels may write to their inputs, so they always get copies.
        for (input, binding) in inputs.iter().zip(&segment.inputs) {
            if let (Some(input), Some(binding)) = (input, binding) {
                let run = Run::contiguous(*input, binding.shape.iter().product());
                let step = self.copy(&[run], memory.start + binding.offset);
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
    }
}
