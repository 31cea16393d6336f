//! Work that is tied to an arena and captured: one graph, or one between each two foreign calls.

use std::ops::Range;

use super::driver::{Call, Conditional, DeviceMemory, Function, Graph, Queue, Shape, Stream};
use super::gpu::{argument, our_shape};
use super::records::{Frame, STEPS_PER_LAUNCH, Step};
use super::segment::kernel_arguments;
use super::work::{Test, Work};
use super::{Machine, Program};
use crate::warp;

pub(crate) struct Sequence {
    pub(super) stages: Vec<Stage>,
    /// The graphs' kernels read them.
    _steps: DeviceMemory,
}

pub(super) enum Stage {
    Graph(Graph),
    Foreign(usize),
}

/// A node of a graph. Numbers are positions in the sequence's table of steps.
enum Node<'a> {
    Interpret { steps: Range<usize>, blocks: u32 },
    Array(&'a Function, usize),
    Launch(&'a Function, &'a warp::Launch, usize),
    If(&'a Test, [Vec<Node<'a>>; 2]),
    While(&'a Test, u64, Vec<Node<'a>>),
}

/// Lists the steps in `table`, and joins neighbours of one block into one node.
fn arrange<'a>(work: impl IntoIterator<Item = &'a Work>, table: &mut Vec<Step>) -> Vec<Node<'a>> {
    let mut nodes = Vec::new();
    for work in work {
        let start = table.len();
        let node = match work {
            Work::Interpreted { records, blocks } => {
                table.extend(records);
                if let (1, Some(Node::Interpret { steps, blocks: 1 })) = (blocks, nodes.last_mut())
                    && table.len() - steps.start <= STEPS_PER_LAUNCH as usize
                {
                    steps.end = table.len();
                    continue;
                }
                Node::Interpret { steps: start..table.len(), blocks: *blocks }
            }
            Work::Array(kernel, step) => {
                table.push(**step);
                Node::Array(kernel, start)
            }
            Work::Launch(kernel, launch, memory) => Node::Launch(kernel, launch, *memory),
            Work::If { test, then, otherwise } => Node::If(test, [then, otherwise].map(|body| arrange(body, table))),
            Work::While { test, turns, body } => Node::While(test, *turns, arrange(body, table)),
            Work::Foreign(_) => unreachable!("a sequence is cut at its foreign calls"),
        };
        nodes.push(node);
    }
    nodes
}

fn nesting(nodes: &[Node<'_>]) -> usize {
    let depth = |node: &Node<'_>| match node {
        Node::If(_, [then, otherwise]) => 1 + nesting(then).max(nesting(otherwise)),
        Node::While(_, _, body) => 1 + nesting(body),
        _ => 0,
    };
    nodes.iter().map(depth).max().unwrap_or(0)
}

impl Sequence {
    /// The sequence is only played on this machine.
    pub fn capture<'a>(machine: &Machine, work: impl IntoIterator<Item = &'a Work>) -> Call<Self> {
        let (work, mut table) = (Vec::from_iter(work), Vec::new());
        let split = |part: &[&'a Work]| match *part {
            [ref native @ .., Work::Foreign(call)] => (arrange(native.iter().copied(), &mut table), Some(*call)),
            _ => (arrange(part.iter().copied(), &mut table), None),
        };
        let parts: Vec<_> = work.split_inclusive(|work| matches!(work, Work::Foreign(_))).map(split).collect();

        let queue = machine.stream.enter()?;
        let steps = queue.stored(bytemuck::cast_slice(&table))?;
        // A thread that is capturing must not wait for a stream, as dropping one does.
        let depth = parts.iter().map(|(nodes, _)| nesting(nodes)).max().unwrap_or(0);
        let spare = (0..depth).map(|_| Stream::new(&machine.program.gpu.context)).collect::<Call<Vec<_>>>()?;
        let capturer = Capturer { program: &machine.program, frame: machine.frame(), steps: &steps, spare: &spare };
        let mut stages = Vec::new();
        for (nodes, call) in parts {
            if !nodes.is_empty() {
                stages.push(Stage::Graph(queue.capture(|| capturer.enqueue(&queue, &nodes))?));
            }
            stages.extend(call.map(Stage::Foreign));
        }
        Ok(Self { stages, _steps: steps })
    }
}

struct Capturer<'a> {
    program: &'a Program,
    frame: Frame,
    steps: &'a DeviceMemory,
    /// A stream for each level of bodies.
    spare: &'a [Stream],
}

impl Capturer<'_> {
    fn enqueue(&self, queue: &Queue<'_>, nodes: &[Node<'_>]) -> Call<()> {
        nodes.iter().try_for_each(|node| self.node(queue, node))
    }

    fn nested(&self) -> (&Stream, Self) {
        (&self.spare[0], Self { spare: &self.spare[1..], ..*self })
    }

    fn node(&self, queue: &Queue<'_>, node: &Node<'_>) -> Call<()> {
        let step_at = |position: usize| self.steps.at(position * size_of::<Step>());
        // SAFETY: our kernels get the parameters that they declare, and a Warp kernel's were checked against its PTX.
        // Capturing runs nothing, and whoever plays the sequence keeps its memory alive.
        let launch = |kernel, shape, arguments: &[*const u8]| unsafe { queue.launch(kernel, shape, arguments) };
        match *node {
            Node::Interpret { ref steps, blocks } => {
                let (first, count) = (step_at(steps.start), steps.len() as u32);
                launch(
                    &self.program.interpreter,
                    our_shape(blocks),
                    &[argument(&self.frame), argument(&first), argument(&count)],
                )
            }
            Node::Array(kernel, step) => {
                launch(kernel, our_shape(1), &[argument(&self.frame), argument(&step_at(step))])
            }
            Node::Launch(kernel, recorded, memory) => {
                let arguments = kernel_arguments(recorded, self.frame.arena.0 + memory as u64);
                let shape =
                    Shape { grid: recorded.grid, block: recorded.block_dim, shared_bytes: recorded.shared_bytes };
                launch(kernel, shape, &Vec::from_iter(arguments.iter().map(|bytes| bytes.as_ptr())))
            }
            Node::If(test, ref bodies) => {
                // Both are decided first, since the first body may change the condition.
                let mut decided = Vec::new();
                for (body, negates) in bodies.iter().zip([false, true]).filter(|(body, _)| !body.is_empty()) {
                    let value = queue.conditional()?;
                    self.decide(queue, test, value, negates, 0)?;
                    decided.push((value, body));
                }
                let (stream, inner) = self.nested();
                decided.into_iter().try_for_each(|(value, body)| {
                    queue.branch(value, false, stream, |queue| inner.enqueue(queue, body))
                })
            }
            Node::While(test, turns, ref body) => {
                let (value, (stream, inner)) = (queue.conditional()?, self.nested());
                self.decide(queue, test, value, false, turns)?;
                queue.branch(value, true, stream, |queue| {
                    inner.enqueue(queue, body)?;
                    self.decide(queue, test, value, false, turns)
                })
            }
        }
    }

    fn decide(&self, queue: &Queue<'_>, test: &Test, value: Conditional, negates: bool, turns: u64) -> Call<()> {
        let (condition, negates) = (self.frame.arena.0 + test.condition as u64, u32::from(negates));
        let arguments = [
            argument(&value.0),
            argument(&condition),
            argument(&negates),
            argument(&test.label),
            argument(&turns),
            argument(&self.frame.failure),
        ];
        // SAFETY: as in `node`.
        unsafe { queue.launch(&test.kernel, Shape { block: 1, ..our_shape(1) }, &arguments) }
    }
}
