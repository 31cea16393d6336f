//! A plan compiled for the pipeline's device, with the engine for its foreign calls.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::Accelerator;
use super::cpu::{self, Isa, SegmentCompiler, Threads};
use super::cuda::{self, Gpu, Residence};
use super::ort::{self, Session};
use crate::error::Result;
use crate::plan::{Foreign, Layout, Plan, StepLabel};

/// The part of a pipeline's options that compiling needs.
pub(crate) struct CompileOptions<'a> {
    pub accelerator: Option<Arc<dyn Accelerator>>,
    pub loop_budget: Option<u64>,
    pub portable: bool,
    pub ort: &'a ort::Settings,
    pub threads: &'a Threads,
}

pub(crate) struct Compiled {
    program: Backend,
    fallback: Fallback,
    /// How long each module of kernels took to compile.
    pub module_times: Vec<(String, Duration)>,
}

enum Backend {
    Cpu(Arc<cpu::Program>),
    Cuda(Arc<cuda::Program>),
}

/// Where ONNX Runtime runs the foreign calls.
enum Fallback {
    /// One session for each call.
    Host(Vec<Arc<Session>>),
    /// A session of the CUDA provider is tied to a stream, so each instance makes its own.
    Gpu(ort::Settings),
}

/// An arena in the initial state.
pub(crate) enum Machine {
    Cpu(cpu::Machine),
    Cuda(cuda::Machine),
}

macro_rules! either {
    ($program:expr, $it:ident => $body:expr) => {
        match $program {
            Backend::Cpu($it) => $body,
            Backend::Cuda($it) => $body,
        }
    };
}

impl Compiled {
    pub fn new(plan: Plan, options: CompileOptions<'_>, warnings: &mut Vec<String>) -> Result<Self> {
        let (program, module_times) = match options.accelerator.map(Gpu::behind) {
            Some(gpu) => {
                let program = cuda::Program::compile(plan, gpu, options.loop_budget)?;
                let times = program.module_times.clone();
                (Backend::Cuda(Arc::new(program)), times)
            }
            None => {
                let isa = if options.portable { Isa::PORTABLE } else { Isa::detect(plan.multiplications()) };
                let mut compiler = SegmentCompiler::new(options.loop_budget).with_workers(options.threads.count > 1);
                let program = cpu::Program::compile(plan, isa, options.threads.clone(), &mut compiler)?;
                (Backend::Cpu(Arc::new(program)), compiler.module_times())
            }
        };
        let mut compiled = Self { program, fallback: Fallback::Host(Vec::new()), module_times };
        compiled.fallback = compiled.choose_fallback(options.ort, warnings)?;
        Ok(compiled)
    }

    fn choose_fallback(&self, settings: &ort::Settings, warnings: &mut Vec<String>) -> Result<Fallback> {
        let mut models = self.foreign().iter().map(|foreign| &foreign.call.model[..]);
        if let Some(gpu) = self.gpu()
            && !self.foreign().is_empty()
            && Session::has_cuda(settings)?
        {
            let _relaxed_capture_mode = gpu.stream.enter()?;
            // SAFETY: the stream is that device's, and each session is dropped at once.
            let try_out =
                |model| unsafe { Session::on_gpu(model, settings, gpu.ordinal(), gpu.stream.handle()) }.map(drop);
            match models.clone().try_for_each(try_out) {
                Ok(()) => return Ok(Fallback::Gpu(settings.clone())),
                Err(cause) => {
                    warnings.push(format!("ONNX Runtime runs on the CPU, since its CUDA provider fails: {cause}"))
                }
            }
        }
        models.by_ref().map(|model| Session::new(model, settings)).collect::<Result<_>>().map(Fallback::Host)
    }

    pub fn accelerator(&self) -> Option<Arc<dyn Accelerator>> {
        self.gpu().map(|gpu| Arc::clone(gpu) as _)
    }

    fn gpu(&self) -> Option<&Arc<Gpu>> {
        if let Backend::Cuda(program) = &self.program { Some(&program.gpu) } else { None }
    }

    /// Those of each instance, with the one that ticks.
    pub fn threads(&self) -> usize {
        if let Backend::Cpu(program) = &self.program { program.threads.count } else { 1 }
    }

    pub fn layout(&self) -> &Layout {
        either!(&self.program, it => &it.layout)
    }

    pub fn labels(&self) -> &[StepLabel] {
        either!(&self.program, it => &it.labels)
    }

    pub fn foreign(&self) -> &[Foreign] {
        either!(&self.program, it => &it.foreign)
    }

    /// The operators that another engine runs for want of a lowering, once each.
    pub fn foreign_causes(&self) -> Vec<&str> {
        let causes = self.foreign().iter().flat_map(|foreign| &foreign.call.causes).map(String::as_str);
        causes.collect::<indexmap::IndexSet<_>>().into_iter().collect()
    }

    pub fn machine(&self) -> Result<Machine> {
        // SAFETY: a machine passes the memory that its program's calls were planned for, keeps it and its stream
        // alive for its runners, and only runs one while it has that memory to itself.
        let bind = |index: usize, call: &Foreign, residence| unsafe {
            match (&self.fallback, residence) {
                (Fallback::Host(sessions), Residence::Host(arena)) => sessions[index].bind(call, arena),
                (Fallback::Gpu(settings), Residence::Device { arena, ordinal, stream }) => {
                    Session::on_gpu(&call.call.model, settings, ordinal, stream)?.bind_on_gpu(call, arena, ordinal)
                }
                _ => unreachable!("a machine is told where its fallback runs"),
            }
        };
        match &self.program {
            Backend::Cpu(program) => {
                cpu::Machine::new(program.clone(), &|index, call, arena| bind(index, call, Residence::Host(arena)))
                    .map(Machine::Cpu)
            }
            Backend::Cuda(program) => {
                cuda::Machine::new(program.clone(), matches!(self.fallback, Fallback::Gpu(_)), &bind).map(Machine::Cuda)
            }
        }
    }

    /// Fills in the fields of `spinal inspect` that depend on the device.
    pub fn describe(&self, report: &mut Value) {
        let (device, simd, weights, arena) = match &self.program {
            Backend::Cpu(it) => ("cpu".into(), Some(it.isa.name()), it.weight_bytes(), it.machine_bytes()),
            Backend::Cuda(it) => (format!("cuda:{}", it.gpu.ordinal()), None, it.weight_bytes, it.arena_bytes),
        };
        let feedback: usize = self.layout().feedback.iter().map(|feedback| feedback.state.len()).sum();
        let fallback_device = if let Fallback::Gpu(_) = self.fallback { &device[..] } else { "cpu" };
        report["fallback_operators"] = self.foreign_causes().into();
        report["fallback_device"] = (!self.foreign().is_empty()).then_some(fallback_device).into();
        report["device"] = device.into();
        report["simd"] = simd.into();
        report["threads"] = self.threads().into();
        report["steps"] = self.labels().len().into();
        report["memory"] = json!({"weights_bytes": weights, "arena_bytes": arena, "feedback_bytes": feedback});
    }
}
