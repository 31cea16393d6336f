//! A plan compiled for this processor: its steps, weights and kernels. Instances share it.

use std::ops::Range;

use bytes::Bytes;

use super::indexed::Indexed;
use super::isa::Isa;
use super::memory::{Block, Linker};
use super::pass::Pass;
use super::product::{self, Packing};
use super::segment::{CompiledSegment, SegmentCompiler};
use super::workers::Threads;
use super::{copy, layer, map, rearrange, reduce};
use crate::error::{Context, Result};
use crate::float_mode::FloatMode;
use crate::plan::{self, Layout, Plan, StepLabel};

pub(crate) struct Program {
    pub layout: Layout,
    pub labels: Vec<StepLabel>,
    /// The calls that another engine must run, in order.
    pub foreign: Vec<plan::Foreign>,
    pub isa: Isa,
    pub threads: Threads,
    pub(super) steps: Vec<Step>,
    pub(super) segments: Vec<CompiledSegment>,
    pub(super) initial: Vec<(usize, Bytes)>,
    pub(super) weights: Block,
    /// Where the first thread's scratch memory lies in a machine's block. The others' follows.
    pub(super) scratch: Range<usize>,
}

/// A step of the plan, or a part of one.
pub(super) struct Step {
    /// The position in the plan.
    pub label: u32,
    /// The floating-point mode to switch to, if the step before needed another.
    pub mode: Option<FloatMode>,
    pub action: Action,
}

pub(super) enum Action {
    Pass(Pass),
    Indexed(Box<Indexed>),
    Warp { segment: usize, operation: usize },
    Foreign(usize),
}

impl Program {
    pub fn compile(plan: Plan, isa: Isa, threads: Threads, compiler: &mut SegmentCompiler) -> Result<Self> {
        let mut linker = Linker::new(&plan, isa, threads.count);
        let (mut packing, mut foreign) = (Packing::default(), Vec::new());
        let (mut steps, mut segments, mut current_mode) = (Vec::new(), Vec::new(), None);
        for (origin, segment) in &plan.segments {
            let compiled = compiler.compile(segment).at(format_args!("node '{}'", origin.node))?;
            linker.scratch(0, compiled.scratch_bytes());
            segments.push(compiled);
        }
        for (step, label) in plan.steps.iter().zip(0..) {
            let mode = match step {
                plan::Step::Copy(_) | plan::Step::Rearrange(_) => current_mode,
                plan::Step::Warp { .. } => Some(FloatMode::Ieee),
                _ => Some(FloatMode::FlushToZero),
            };
            let (linker, packing) = (&mut linker, &mut packing);
            let (pass, passes) =
                (|it| vec![Action::Pass(it)], |all: Vec<Pass>| all.into_iter().map(Action::Pass).collect());
            let actions = match *step {
                plan::Step::Copy(ref it) => pass(copy::pass(it, linker)),
                plan::Step::Rearrange(ref it) => passes(rearrange::passes(it, linker)),
                plan::Step::Indexed(ref it) => vec![Action::Indexed(Indexed::new(it, linker).into())],
                plan::Step::Map(ref it) => pass(map::pass(it, linker)),
                plan::Step::Reduce { reduction, dtype, from, to } => {
                    pass(reduce::pass(reduction, dtype, from, to, linker))
                }
                plan::Step::Product { ref product, dtype, to } => {
                    pass(product::pass(product, dtype, to, linker, packing))
                }
                plan::Step::Layer { ref layer, to } => passes(layer::passes(layer, to, linker, packing)),
                plan::Step::Warp { segment, operation } => vec![Action::Warp { segment, operation }],
                plan::Step::Foreign(ref call) => {
                    foreign.push(call.clone());
                    vec![Action::Foreign(foreign.len() - 1)]
                }
            };
            for action in actions {
                steps.push(Step { label, mode: mode.filter(|_| mode != current_mode), action });
                current_mode = mode;
            }
        }
        let (weights, scratch) = linker.finish(plan.arena_limit)?;
        // Copied, or these few bytes would keep their whole file in memory.
        let initial = plan.initial.iter().map(|(offset, data)| (*offset, Bytes::copy_from_slice(data))).collect();
        let Plan { layout, labels, .. } = plan;
        Ok(Self { layout, labels, foreign, isa, threads, steps, segments, initial, weights, scratch })
    }

    pub fn weight_bytes(&self) -> usize {
        self.weights.len()
    }

    /// The memory of one [`Machine`](super::Machine).
    pub fn machine_bytes(&self) -> usize {
        self.scratch.start + self.threads.count * self.scratch.len()
    }
}
