//! Prepares a kernel for one launch, in one of the two ways of running it.

use std::sync::Arc;

use super::jit::Jit;
use super::{Engine, Kernel, ThreadState};
use crate::error::{Result, ensure};
use crate::ptx::isa::{Modifier, Opcode};
use crate::ptx::lanes::{Fusing, Program, Vectors};
use crate::ptx::space::Layout;
use crate::ptx::translate::{Task, Way, translate};
use crate::ptx::{Launch, ParsedKernel, overlap};

/// With fewer threads, the work of each operation on lanes is less than the cost of getting to it.
const FEWEST_LANES: u64 = 256;
/// Cranelift takes about 10 µs for an instruction. Past these, for a kernel and for a pipeline, loading would drag.
const LARGEST_COMPILED: usize = 20_000;
const MOST_COMPILED: usize = 25_000;
/// Likewise for the operations on lanes that are fused. A shorter stretch would gain less than its call costs.
const MOST_FUSED: usize = 4_000;
const SHORTEST_FUSED: usize = 4;
/// About the cycles of a task that threads share, and the fewest tasks that are worth sharing.
const TASK_CYCLES: u64 = 16_000;
const FEWEST_TASKS: u64 = 3;

pub(crate) struct Compiler {
    /// Each is made for the first kernel that needs it. Fused operations are best left in their order.
    jit: Option<Jit>,
    plain_jit: Option<Jit>,
    vectors: Vectors,
    compiled_instructions: usize,
    left_to_fuse: usize,
    shortest_fused: usize,
}

impl Compiler {
    pub fn new(vectors: Vectors) -> Self {
        // Without `fma` as an instruction, Cranelift would make a call for each lane.
        let has_fma = vectors != Vectors::Baseline || cfg!(target_arch = "aarch64");
        let left_to_fuse = if has_fma { MOST_FUSED } else { 0 };
        Self {
            jit: None,
            plain_jit: None,
            vectors,
            compiled_instructions: 0,
            left_to_fuse,
            shortest_fused: SHORTEST_FUSED,
        }
    }

    /// Fuses stretches of at least so many operations.
    #[cfg(test)]
    pub fn fusing_from(self, shortest_fused: usize) -> Self {
        Self { shortest_fused, ..self }
    }

    /// The better way for so many threads. It depends on nothing but the kernels, so that every machine orders their atomics alike.
    pub fn choose(&self, program: &ParsedKernel, launch: &Launch, threads: u64) -> Way {
        let instructions = &program.instructions;
        let atomics = || instructions.iter().filter(|it| it.opcode == Opcode::Atom);
        let is_read = |register| instructions.iter().any(|it| it.read().any(|read| read == register));
        // A thread that spins on a lock would keep the lane that holds it waiting.
        if atomics().any(|it| it.has(Modifier::Exch) || it.has(Modifier::Cas)) {
            return Way::Threads;
        }
        if instructions.len() > LARGEST_COMPILED {
            return Way::Lanes;
        }
        // What a counter hands out is best handed out thread by thread, as Warp's own CPU code does.
        if atomics().take(64).flat_map(|it| it.written()).any(is_read) {
            return Way::Threads;
        }
        if self.compiled_instructions + instructions.len() > MOST_COMPILED {
            return Way::Lanes;
        }
        // Threads that search a mesh soon part ways.
        let searches = !launch.meshes.0.is_empty() && program.local_bytes + program.shared_bytes > 64;
        if program.cooperates || threads >= FEWEST_LANES && !searches { Way::Lanes } else { Way::Threads }
    }

    /// Given where the arrays of global memory start, it also finds whether threads can share the launch.
    pub fn compile(
        &mut self,
        program: &ParsedKernel,
        launch: &Launch,
        way: Way,
        arrays: Option<&[u64]>,
    ) -> Result<Kernel> {
        launch.check()?;
        let fits = launch.arguments.as_ref().is_none_or(|arguments| arguments.len() == program.parameter_bytes());
        ensure!(fits, InvalidArgument, "the arguments do not fit the kernel's parameters");
        let layout = Layout::new(program, launch);
        let task = Task { program, launch, layout: &layout, way };
        let mut translation = translate(task)?;
        let (engine, scratch_bytes) = if way == Way::Lanes {
            if self.left_to_fuse > 0 && self.plain_jit.is_none() {
                self.plain_jit = Jit::new(false).ok();
            }
            let (budget, shortest) = (&mut self.left_to_fuse, self.shortest_fused);
            let fusing = self.plain_jit.as_mut().map(|jit| Fusing { jit, budget, shortest });
            let lanes = Program::new(task, &translation, self.vectors, fusing)?;
            let per_task = TASK_CYCLES.div_ceil(lanes.batch_cycles());
            let is_shared = lanes.batches() >= FEWEST_TASKS * per_task
                && arrays.is_some_and(|arrays| {
                    overlap::are_independent(
                        &translation,
                        launch,
                        lanes.threads(),
                        per_task * lanes.batch_threads(),
                        arrays,
                    )
                });
            let scratch_bytes = lanes.scratch_bytes();
            (
                Engine::Lanes { batches_per_task: if is_shared { per_task } else { lanes.batches() }, lanes },
                scratch_bytes,
            )
        } else {
            self.compiled_instructions += program.instructions.len();
            let jit = self.jit.take().map_or_else(|| Jit::new(true), Ok)?;
            let code = self.jit.insert(jit).compile(translation.function)?;
            let waiting_threads = if program.cooperates { launch.threads_per_block() as usize } else { 0 };
            let scratch_bytes =
                layout.states_at + waiting_threads * size_of::<ThreadState>() + translation.sites.saved_bytes;
            (Engine::Threads { code, blocks: launch.blocks() as u32, waiting_threads }, scratch_bytes)
        };
        translation.sites.forget_instructions();
        let (data, meshes) = (program.data.clone(), Arc::clone(&launch.meshes.0));
        Ok(Kernel { engine, layout, sites: translation.sites, data, meshes, scratch_bytes })
    }
}
