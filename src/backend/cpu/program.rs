//! A plan compiled for this processor: its steps, weights and kernels. Instances share it.

use bytes::Bytes;

use super::copy::{Copy, Indexed};
use super::isa::Isa;
use super::map::Map;
use super::memory::{Block, Linker};
use super::product::{Multiplier, PackedWeights};
use super::reduce::Reducer;
use super::segment::{CompiledSegment, SegmentCompiler};
use crate::error::{Context, Result};
use crate::float_mode::FloatMode;
use crate::plan::{self, Layout, Plan, StepLabel};

pub(crate) struct Program {
    pub layout: Layout,
    pub labels: Vec<StepLabel>,
    /// The calls that another engine must run, in order.
    pub foreign: Vec<plan::Foreign>,
    pub isa: Isa,
    /// Each step, after the floating-point mode to switch to if the one before needed another.
    pub(super) steps: Vec<(Option<FloatMode>, Step)>,
    pub(super) segments: Vec<CompiledSegment>,
    pub(super) initial: Vec<(usize, Bytes)>,
    pub(super) weights: Block,
    pub(super) scratch_bytes: usize,
}

pub(super) enum Step {
    Copy(Copy),
    Indexed(Indexed),
    Map(Map),
    Reduce(Reducer),
    Product(Multiplier),
    Warp { segment: usize, operation: usize },
    Foreign(usize),
}

impl Program {
    pub fn compile(plan: Plan, isa: Isa, compiler: &mut SegmentCompiler) -> Result<Self> {
        let mut linker = Linker::new(&plan.constants, plan.layout.bytes);
        let (mut packed, mut foreign) = (PackedWeights::new(), Vec::new());
        let (mut steps, mut segments, mut current_mode) = (Vec::new(), Vec::new(), None);
        for (origin, segment) in &plan.segments {
            let compiled = compiler.compile(segment).at(format_args!("node '{}'", origin.node))?;
            linker.scratch(0, compiled.scratch_bytes());
            segments.push(compiled);
        }
        for step in &plan.steps {
            let mode = match step {
                plan::Step::Copy(_) => current_mode,
                plan::Step::Warp { .. } => Some(FloatMode::Ieee),
                _ => Some(FloatMode::FlushToZero),
            };
            let step = match *step {
                plan::Step::Copy(ref copy) => Step::Copy(Copy::new(copy, isa, &linker)),
                plan::Step::Indexed(ref indexed) => Step::Indexed(Indexed::new(indexed, &mut linker)),
                plan::Step::Map(ref map) => Step::Map(Map::new(map, isa, &mut linker)),
                plan::Step::Reduce { reduction, dtype, from, to } => {
                    Step::Reduce(Reducer::new(reduction, dtype, from, to, isa, &mut linker))
                }
                plan::Step::Product { product, dtype, to } => {
                    Step::Product(Multiplier::new(product, dtype, to, isa, &mut linker, &mut packed))
                }
                plan::Step::Warp { segment, operation } => Step::Warp { segment, operation },
                plan::Step::Foreign(ref call) => {
                    foreign.push(call.clone());
                    Step::Foreign(foreign.len() - 1)
                }
            };
            steps.push((mode.filter(|_| mode != current_mode), step));
            current_mode = mode;
        }
        let (weights, scratch_bytes) = linker.finish()?;
        // Copied, or these few bytes would keep their whole file in memory.
        let initial = plan.initial.iter().map(|(offset, data)| (*offset, Bytes::copy_from_slice(data))).collect();
        let Plan { layout, labels, .. } = plan;
        Ok(Self { layout, labels, foreign, isa, steps, segments, initial, weights, scratch_bytes })
    }

    pub fn weight_bytes(&self) -> usize {
        self.weights.len()
    }

    /// The memory of one [`Machine`](super::Machine).
    pub fn machine_bytes(&self) -> usize {
        self.layout.bytes + self.scratch_bytes
    }
}
