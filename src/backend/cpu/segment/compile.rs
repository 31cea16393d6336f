//! Compiles the kernels that segments launch.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{CompiledSegment, Step, sort, sparse};
use crate::backend::cpu::Isa;
use crate::error::{Context, Result, ensure};
use crate::ptx::{self, GLOBAL_BASE, Kernel, ParsedKernel, Way};
use crate::warp::{self, ArrayOperation, Operation, Segment};

/// Far more than fits in a control period, and used up by an endless loop within a few seconds.
const DEFAULT_LOOP_BUDGET: u64 = 200_000_000;

/// What an operation in a recorded `while` takes from the budget at least, for each turn.
const LEAST_OPERATION_COST: u64 = 16;

/// How many launches of one kernel get code of their own. Later ones read their arguments as they run, and share code.
const MAX_SPECIALISATIONS: usize = 8;

/// Compiles the segments of one pipeline, doing nothing twice.
pub(crate) struct SegmentCompiler {
    loop_budget: u64,
    compiler: ptx::Compiler,
    /// The way that `SPINAL_KERNELS` asks for.
    way: Option<Way>,
    has_workers: bool,
    modules: Vec<ParsedModule>,
}

struct ParsedModule {
    source: Arc<warp::Module>,
    index: ptx::Module,
    entries: HashMap<String, ParsedEntry>,
    time: Duration,
}

struct ParsedEntry {
    program: ParsedKernel,
    kernels: HashMap<ptx::Launch, Arc<Kernel>>,
}

impl SegmentCompiler {
    /// `loop_budget` is how many loop turns one recorded operation may take, over all its threads.
    pub fn new(loop_budget: Option<u64>) -> Self {
        let way = match std::env::var("SPINAL_KERNELS").as_deref() {
            Ok("threads") => Some(Way::Threads),
            Ok("lanes") => Some(Way::Lanes),
            _ => None,
        };
        let (loop_budget, compiler) =
            (loop_budget.unwrap_or(DEFAULT_LOOP_BUDGET), ptx::Compiler::new(Isa::detect(0).for_lanes()));
        Self { loop_budget, compiler, way, has_workers: false, modules: Vec::new() }
    }

    /// Its kernels are then cut into tasks, where they can be.
    pub fn with_workers(self, has_workers: bool) -> Self {
        Self { has_workers, ..self }
    }

    pub fn compile(&mut self, segment: &Segment) -> Result<CompiledSegment> {
        let steps = self.steps(&segment.operations, segment)?;
        Ok(CompiledSegment { scratch_bytes: scratch_bytes(&steps), steps, loop_budget: self.loop_budget })
    }

    /// The time spent so far on each distinct module, parsing included.
    pub fn module_times(&self) -> Vec<(String, Duration)> {
        self.modules.iter().map(|module| (module.source.name.clone(), module.time)).collect()
    }

    fn steps(&mut self, operations: &[Operation], segment: &Segment) -> Result<Vec<Step>> {
        let step = |operation: &Operation| {
            Ok(match *operation {
                Operation::Launch(ref launch) => self
                    .launch(launch, segment)
                    .and_then(|(step, judgement)| judgement.map(|()| step))
                    .at(format_args!("kernel '{}' of module '{}'", launch.name, launch.module.name))?,
                Operation::Array(ref operation) => Step::Array(operation.clone()),
                Operation::If { condition, ref then, ref otherwise } => {
                    Step::If { condition, then: self.steps(then, segment)?, otherwise: self.steps(otherwise, segment)? }
                }
                Operation::While { condition, ref body } => {
                    let is_launch = |operation: &&Operation| matches!(operation, Operation::Launch(_));
                    let name = match warp::flatten(body).into_iter().find(is_launch) {
                        Some(launch) => format!("the recorded 'while' around kernel '{}'", launch.name()),
                        None => "a recorded 'while'".into(),
                    };
                    let body = self.steps(body, segment)?;
                    Step::While { condition, cost: cost(&body), body, name }
                }
            })
        };
        operations.iter().map(step).collect()
    }

    /// For a backend that runs the PTX itself. A kernel that only it can run is not judged.
    pub fn refuse_handles(segment: &Segment) -> Result<()> {
        let mut compiler = Self { way: Some(Way::Lanes), ..Self::new(None) };
        for operation in warp::flatten(&segment.operations) {
            if let Operation::Launch(launch) = operation
                && let Ok((_, judgement)) = compiler.launch(launch, segment)
            {
                judgement.at(format_args!("kernel '{}' of module '{}'", launch.name, launch.module.name))?;
            }
        }
        Ok(())
    }

    /// The inner result says whether it is given the id of something that is not in the export.
    fn launch(&mut self, launch: &warp::Launch, segment: &Segment) -> Result<(Step, Result<()>)> {
        let start = Instant::now();
        let same = |module: &ParsedModule| {
            Arc::ptr_eq(&module.source, &launch.module) || module.source.ptx == launch.module.ptx
        };
        let position = self.modules.iter().position(same).unwrap_or(self.modules.len());
        if position == self.modules.len() {
            let (source, index) = (launch.module.clone(), ptx::Module::parse(&launch.module.ptx)?);
            self.modules.push(ParsedModule { source, index, entries: HashMap::new(), time: Duration::ZERO });
        }
        let module = &mut self.modules[position];
        let ParsedEntry { program, kernels } = match module.entries.entry(launch.entry.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(ParsedEntry { program: module.index.program(&launch.entry)?, kernels: HashMap::new() })
            }
        };

        let arguments = program.pack(&launch.arguments(GLOBAL_BASE, |id| id))?;
        let mut fixed = ptx::Launch {
            grid: launch.grid,
            block: [launch.block_dim, 1, 1],
            dynamic_shared_bytes: launch.shared_bytes,
            memory_base: GLOBAL_BASE,
            memory_bytes: segment.memory_bytes,
            meshes: segment.meshes.clone(),
            arguments: Some(arguments.clone()),
        };
        if kernels.len() >= MAX_SPECIALISATIONS && !kernels.contains_key(&fixed) {
            fixed.arguments = None;
        }
        let kernel = match kernels.entry(fixed) {
            Entry::Occupied(entry) => entry.get().clone(),
            Entry::Vacant(entry) => {
                let arrays = self
                    .has_workers
                    .then(|| segment.region_starts.iter().map(|&start| GLOBAL_BASE + start as u64).collect::<Vec<_>>());
                let way = self.way.unwrap_or_else(|| self.compiler.choose(program, entry.key(), launch.threads));
                let mut compile = |way| self.compiler.compile(program, entry.key(), way, arrays.as_deref());
                // Each way has limits that the other lacks.
                let other = if way == Way::Lanes { Way::Threads } else { Way::Lanes };
                let kernel = compile(way).or_else(|error| compile(other).map_err(|_| error))?;
                entry.insert(Arc::new(kernel)).clone()
            }
        };
        let judgement = judge_arguments(&kernel, program, &arguments, segment);
        module.time += start.elapsed();
        let cost = launch.threads.saturating_mul(program.thread_cost());
        Ok((Step::Launch { name: launch.name.clone(), kernel, arguments, cost }, judgement))
    }
}

/// A kernel takes the id of a mesh or the like as a plain `uint64`, so the capture does not mark it. But the id is a
/// pointer of the process that made the capture, and shows when the kernel reads through it.
fn judge_arguments(kernel: &Kernel, program: &ParsedKernel, arguments: &[u8], segment: &Segment) -> Result<()> {
    const HOST_ADDRESSES: std::ops::Range<u64> = 1 << 32..1 << 57;
    const LARGEST_DESCRIPTOR: u64 = 1 << 12;
    for (index, parameter) in program.parameters().iter().enumerate() {
        let mut words = arguments[parameter.clone()].as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
        let is_read_through =
            |id: u64| kernel.stray_addresses().iter().any(|address| address.wrapping_sub(id) < LARGEST_DESCRIPTOR);
        let holds_handle = words.any(|word| HOST_ADDRESSES.contains(&word) && is_read_through(word));
        ensure!(!holds_handle, Unsupported, "argument {index} holds {}", warp::HANDLE);
    }
    let mut firsts =
        kernel.pointer_arrays().iter().filter_map(|at| segment.initial_word(at.checked_sub(GLOBAL_BASE)? as usize));
    ensure!(
        !firsts.any(|word| HOST_ADDRESSES.contains(&word)),
        Unsupported,
        "one of its arrays holds {}",
        warp::HANDLE
    );
    Ok(())
}

/// What one pass over these steps takes from the budget, beyond the turns of the loops in them. Never zero.
fn cost(steps: &[Step]) -> u64 {
    let of = |step: &Step| match step {
        Step::Launch { cost, .. } => *cost,
        Step::Array(operation) => operation.elements() as u64,
        Step::If { then, otherwise, .. } => cost(then).max(cost(otherwise)),
        Step::While { .. } => 0,
    };
    steps.iter().map(|step| of(step).max(LEAST_OPERATION_COST)).fold(1, u64::saturating_add)
}

fn scratch_bytes(steps: &[Step]) -> usize {
    let of = |step: &Step| match step {
        Step::Launch { kernel, .. } => kernel.scratch_bytes(),
        Step::Array(ArrayOperation::Sort(sort)) => sort::scratch_bytes(sort),
        Step::Array(ArrayOperation::Sparse(it)) => sparse::scratch_bytes(it),
        Step::Array(_) => 0,
        Step::If { then, otherwise, .. } => scratch_bytes(then).max(scratch_bytes(otherwise)),
        Step::While { body, .. } => scratch_bytes(body),
    };
    steps.iter().map(of).max().unwrap_or(0)
}
