//! Work that is tied to an arena: one graph, or one between each two foreign calls.

use std::ops::Range;

use super::Machine;
use super::driver::{Call, Chain, Conditional, DeviceMemory, Function, Graph, Shape};
use super::gpu::{argument, our_shape};
use super::modules::kernel_arguments;
use super::records::{Frame, STEPS_PER_LAUNCH, Step};
use super::work::{Test, Work};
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
    Own(&'a Function, usize, u32),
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
            Work::Own { kernel, step, blocks } => {
                table.push(**step);
                Node::Own(kernel, start, *blocks)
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

impl Sequence {
    /// The sequence is only played on this machine.
    pub fn new<'a>(machine: &Machine, work: impl IntoIterator<Item = &'a Work>) -> Call<Self> {
        let (work, mut table) = (Vec::from_iter(work), Vec::new());
        let split = |part: &[&'a Work]| match *part {
            [ref native @ .., Work::Foreign(call)] => (arrange(native.iter().copied(), &mut table), Some(*call)),
            _ => (arrange(part.iter().copied(), &mut table), None),
        };
        let parts: Vec<_> = work.split_inclusive(|work| matches!(work, Work::Foreign(_))).map(split).collect();

        let queue = machine.stream.enter()?;
        let steps = queue.stored(bytemuck::cast_slice(&table))?;
        let builder = Builder { machine, frame: machine.frame(), steps: &steps };
        let mut stages = Vec::new();
        for (nodes, call) in parts {
            if !nodes.is_empty() {
                stages.push(Stage::Graph(queue.graph(|chain| builder.add_all(chain, &nodes))?));
            }
            stages.extend(call.map(Stage::Foreign));
        }
        Ok(Self { stages, _steps: steps })
    }
}

struct Builder<'a> {
    machine: &'a Machine,
    frame: Frame,
    steps: &'a DeviceMemory,
}

impl Builder<'_> {
    fn add_all(&self, chain: &mut Chain<'_>, nodes: &[Node<'_>]) -> Call<()> {
        nodes.iter().try_for_each(|node| self.add(chain, node))
    }

    fn add(&self, chain: &mut Chain<'_>, node: &Node<'_>) -> Call<()> {
        let step_at = |position: usize| self.steps.at(position * size_of::<Step>());
        // SAFETY: our kernels get the parameters that they declare, and a Warp kernel's were checked against its PTX.
        let mut launch = |kernel, shape, arguments: &[*const u8]| unsafe { chain.launch(kernel, shape, arguments) };
        match *node {
            Node::Interpret { ref steps, blocks } => {
                let (first, count) = (step_at(steps.start), steps.len() as u32);
                let arguments = [argument(&self.frame), argument(&first), argument(&count)];
                launch(&self.machine.program.interpreter, our_shape(blocks), &arguments)
            }
            Node::Own(kernel, step, blocks) => {
                launch(kernel, our_shape(blocks), &[argument(&self.frame), argument(&step_at(step))])
            }
            Node::Launch(kernel, recorded, memory) => {
                let (arena, meshes) = (self.frame.arena.0, &self.machine.program.meshes);
                let arguments = kernel_arguments(recorded, arena + memory as u64, |id| {
                    meshes.descriptor(memory, id).map_or(0, |at| arena + at as u64)
                });
                let shape =
                    Shape { grid: recorded.grid, block: recorded.block_dim, shared_bytes: recorded.shared_bytes };
                launch(kernel, shape, &Vec::from_iter(arguments.iter().map(|bytes| bytes.as_ptr())))
            }
            Node::If(test, ref bodies) => {
                // Both are decided first, since the first body may change the condition.
                let mut decided = Vec::new();
                for (body, negates) in bodies.iter().zip([false, true]).filter(|(body, _)| !body.is_empty()) {
                    let value = chain.conditional()?;
                    self.decide(chain, test, value, negates, 0)?;
                    decided.push((value, body));
                }
                decided.into_iter().try_for_each(|(value, body)| self.add_all(&mut chain.branch(value, false)?, body))
            }
            Node::While(test, turns, ref body) => {
                let value = chain.conditional()?;
                self.decide(chain, test, value, false, turns)?;
                let mut inner = chain.branch(value, true)?;
                self.add_all(&mut inner, body)?;
                self.decide(&mut inner, test, value, false, turns)
            }
        }
    }

    fn decide(&self, chain: &mut Chain<'_>, test: &Test, value: Conditional, negates: bool, turns: u64) -> Call<()> {
        let (condition, negates) = (self.frame.arena.0 + test.condition as u64, u32::from(negates));
        let arguments = [
            argument(&value.0),
            argument(&condition),
            argument(&negates),
            argument(&test.label),
            argument(&turns),
            argument(&self.frame.failure),
        ];
        // SAFETY: as in `add`.
        unsafe { chain.launch(&test.kernel, Shape { block: 1, ..our_shape(1) }, &arguments) }
    }
}
