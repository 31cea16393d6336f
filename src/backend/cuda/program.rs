//! A plan compiled for a GPU: its steps, weights and modules. Instances share it.

use std::sync::Arc;
use std::time::Duration;

use super::driver::{DeviceMemory, Function};
use super::lower::Lowering;
use super::meshes::Meshes;
use super::modules::INTERPRET;
use super::records::{Failure, IN_WEIGHTS};
use super::segment::Segment;
use super::work::Weights;
use super::{Gpu, Work};
use crate::backend::cpu::SegmentCompiler;
use crate::error::{Context, Result};
use crate::graph::{Layer, LayerKind};
use crate::plan::{self, ALIGNMENT, Layout, Plan, Step, StepLabel};

pub(crate) struct Program {
    pub layout: Layout,
    pub labels: Vec<StepLabel>,
    /// The calls that another engine must run, in order.
    pub foreign: Vec<plan::Foreign>,
    /// For each step of the plan.
    pub work: Vec<Vec<Work>>,
    /// How long the driver took to compile each module.
    pub module_times: Vec<(String, Duration)>,
    pub weight_bytes: usize,
    /// The plan's arena, then a [`Failure`], scratch memory, and the descriptors of meshes.
    pub arena_bytes: usize,
    pub(super) interpreter: Function,
    pub(super) weights: DeviceMemory,
    /// What the arena holds at first.
    pub(super) initial: Vec<Initial>,
    pub(super) meshes: Meshes,
    pub gpu: Arc<Gpu>,
}

pub(super) struct Initial {
    pub in_arena: usize,
    pub in_weights: usize,
    pub bytes: usize,
}

impl Program {
    pub fn compile(plan: Plan, gpu: Arc<Gpu>, loop_budget: Option<u64>) -> Result<Self> {
        let scratch = plan.layout.bytes + size_of::<Failure>().next_multiple_of(ALIGNMENT);
        let mut lowering = Lowering::new(&gpu, Weights::new(&plan.constants), scratch);
        let interpreter = lowering.modules.ours(&INTERPRET)?;
        let (mut work, mut foreign, mut meshes) = (Vec::new(), Vec::new(), Meshes::default());
        for ((origin, segment), memory) in plan.segments.iter().zip(&plan.layout.segments) {
            SegmentCompiler::refuse_handles(segment).at(format_args!("node '{}'", origin.node))?;
            meshes.add(segment, memory.start, &mut lowering.weights);
        }
        for (step, label) in plan.steps.iter().zip(0..) {
            lowering.label = label;
            work.push(match *step {
                Step::Copy(ref copy) => vec![lowering.copy(copy)],
                Step::Rearrange(ref rearrange) => lowering.rearrange(rearrange),
                Step::Layer { layer: Layer { kind: LayerKind::Convolution(ref it), ref inputs, ref epilogue }, to } => {
                    lowering.convolution(it, inputs[0], epilogue, to)?
                }
                Step::Layer { .. } => unreachable!("a graph for a GPU keeps no other layers"),
                Step::Indexed(ref indexed) => lowering.indexed(indexed),
                Step::Map(ref map) => vec![lowering.map(map)],
                Step::Reduce { reduction, dtype, from, to } => vec![lowering.reduce(reduction, dtype, from, to)],
                Step::Product { ref product, dtype, to } => lowering.product(product, dtype, to)?,
                Step::Warp { segment, operation } => {
                    let ((origin, recorded), memory) = (&plan.segments[segment], plan.layout.segments[segment].start);
                    let mut segment = Segment { lowering: &mut lowering, memory, loop_budget };
                    segment.operation(&recorded.operations[operation]).at(format_args!("node '{}'", origin.node))?
                }
                Step::Foreign(ref call) => {
                    foreign.push(call.clone());
                    vec![Work::Foreign(foreign.len() - 1)]
                }
            });
        }

        let mut weights = lowering.weights;
        let keep = |(in_arena, data): &(usize, bytes::Bytes)| Initial {
            in_arena: *in_arena,
            in_weights: (weights.add(data) & !IN_WEIGHTS) as usize,
            bytes: data.len(),
        };
        let initial = plan.initial.iter().map(keep).collect();
        let (weight_bytes, weights) = (weights.bytes.len(), gpu.stream.enter()?.stored(&weights.bytes)?);
        meshes.start = lowering.scratch.end.next_multiple_of(ALIGNMENT);
        let (module_times, arena_bytes) = (lowering.modules.times, meshes.start + meshes.bytes());
        let Plan { layout, labels, .. } = plan;
        Ok(Self {
            layout,
            labels,
            foreign,
            work,
            module_times,
            weight_bytes,
            arena_bytes,
            interpreter,
            weights,
            initial,
            meshes,
            gpu,
        })
    }
}
