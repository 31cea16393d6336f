//! A plan compiled for a GPU: its steps, weights and modules. Instances share it.

use std::sync::Arc;
use std::time::Duration;

use super::driver::{DeviceMemory, Function};
use super::lower::Lowering;
use super::records::{Failure, IN_WEIGHTS};
use super::segment::{Modules, Segment};
use super::work::Weights;
use super::{Gpu, Work};
use crate::error::{Context, Result, ensure};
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
    /// The plan's arena, then a [`Failure`], and then scratch memory.
    pub arena_bytes: usize,
    pub(super) interpreter: Function,
    pub(super) weights: DeviceMemory,
    /// What the arena holds at first.
    pub(super) initial: Vec<Initial>,
    pub gpu: Arc<Gpu>,
}

pub(super) struct Initial {
    pub in_arena: usize,
    pub in_weights: usize,
    pub bytes: usize,
}

impl Program {
    pub fn compile(plan: Plan, gpu: Arc<Gpu>, loop_budget: Option<u64>) -> Result<Self> {
        let (mut lowering, mut modules) =
            (Lowering::new(&gpu, Weights::new(&plan.constants)), Modules::new(&gpu.context));
        let interpreter = modules.ours("interpret", include_str!("ptx/interpret.ptx"))?;
        let (scratch, mut scratch_bytes) = (plan.layout.bytes + size_of::<Failure>().next_multiple_of(ALIGNMENT), 0);
        let (mut work, mut foreign) = (Vec::new(), Vec::new());
        for (origin, segment) in &plan.segments {
            ensure!(
                segment.meshes.0.is_empty(),
                Unsupported,
                "node '{}': meshes do not run on a GPU; use the device `cpu`",
                origin.node
            );
        }
        for (step, label) in plan.steps.iter().zip(0..) {
            lowering.label = label;
            work.push(match *step {
                Step::Copy(ref copy) => vec![lowering.copy(copy)],
                Step::Rearrange(ref rearrange) => lowering.rearrange(rearrange),
                Step::Layer { .. } => unreachable!("a graph for a GPU keeps no layers"),
                Step::Indexed(ref indexed) => lowering.indexed(indexed),
                Step::Map(ref map) => vec![lowering.map(map)],
                Step::Reduce { reduction, dtype, from, to } => vec![lowering.reduce(reduction, dtype, from, to)],
                Step::Product { ref product, dtype, to } => vec![lowering.product(product, dtype, to)?],
                Step::Warp { segment, operation } => {
                    let ((origin, recorded), memory) = (&plan.segments[segment], plan.layout.segments[segment].start);
                    let (lowering, modules, scratch_bytes) = (&mut lowering, &mut modules, &mut scratch_bytes);
                    let mut segment = Segment { lowering, modules, memory, scratch, scratch_bytes, loop_budget };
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
        let (module_times, arena_bytes) = (modules.times, (scratch + scratch_bytes).next_multiple_of(ALIGNMENT));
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
            gpu,
        })
    }
}
