//! How a pipeline is loaded.

use std::fmt;
use std::path::{Path, PathBuf};

use super::{Pipeline, draft, load, report};
use crate::backend::cpu::Threads;
use crate::backend::ort;
use crate::bundle::Files;
use crate::error::{Context, Result, ensure};
use crate::import::Engine;
use crate::limits;
use crate::locate::{Found, Locator, Wanted};
use crate::plan::{PlanOptions, WeightType};
use crate::robot::NamedGuards;
use crate::stack::on_large_stack;

/// Where a pipeline computes.
///
/// ```
/// # use spinal::*;
/// assert!(LoadOptions::new().device(Device::Cpu).load("tests/data/tiny")?.is_real_time());
/// assert_eq!(Device::Cuda(1).to_string(), "cuda:1");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// This processor.
    #[default]
    Cpu,
    /// An NVIDIA GPU, by the driver's number.
    Cuda(u32),
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
        }
    }
}

/// Options for loading a [`Pipeline`].
///
/// ```
/// # use spinal::*;
/// // A bare model, whose state no description wires.
/// let pipeline = LoadOptions::new().feedback("next_state", "state").load("tests/data/probe/plain/probe.onnx")?;
/// assert!(pipeline.find_input("position").is_ok() && pipeline.find_input("state").is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LoadOptions {
    pub(super) batch: Option<usize>,
    pub(super) engine: Engine,
    pub(super) device: Device,
    pub(super) ort: ort::Settings,
    pub(super) feedback: Vec<(String, String)>,
    pub(super) loop_budget: Option<u64>,
    pub(super) allow_outside_paths: bool,
    pub(super) portable: bool,
    pub(super) recipe: bool,
    pub(super) joint_names: Vec<String>,
    pub(super) shapes: Vec<(String, Vec<usize>)>,
    pub(super) seed: u64,
    pub(super) threads: Threads,
    pub(super) plan: PlanOptions,
    pub(super) guards: Option<PathBuf>,
    pub(super) taps: Vec<String>,
}

impl LoadOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The length of a bare model's symbolic batch axis. The default is 1.
    pub fn batch(self, batch: usize) -> Self {
        Self { batch: Some(batch), ..self }
    }

    /// What runs the models.
    pub fn engine(self, engine: Engine) -> Self {
        Self { engine, ..self }
    }

    /// Where the pipeline computes. A device that is absent is an error, never a fallback.
    pub fn device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// ONNX Runtime's library, or its folder. Without this, Spinal tries `SPINAL_ORT_LIBRARY`, then its own
    /// folder, then the system.
    pub fn ort_library(mut self, path: impl Into<PathBuf>) -> Self {
        self.ort.library = Some(path.into());
        self
    }

    /// Allows an ONNX Runtime that uploads telemetry, although `ORT_DISABLE_TELEMETRY=1` is not set.
    pub fn accept_ort_telemetry(mut self, accept: bool) -> Self {
        self.ort.accept_telemetry = accept;
        self
    }

    /// Feeds an output of a bare model to one of its inputs at the next tick, starting from zero.
    /// That input is then no longer a port; the output still is.
    pub fn feedback(mut self, output: impl Into<String>, input: impl Into<String>) -> Self {
        self.feedback.push((output.into(), input.into()));
        self
    }

    /// How often the loops of one Warp operation may turn before its tick fails.
    pub fn loop_budget(self, turns: u64) -> Self {
        Self { loop_budget: Some(turns), ..self }
    }

    /// Lets a description or a model name files outside its own folder.
    pub fn allow_outside_paths(self, allow_outside_paths: bool) -> Self {
        Self { allow_outside_paths, ..self }
    }

    /// Runs networks without SIMD instructions.
    pub fn portable(self, portable: bool) -> Self {
        Self { portable, ..self }
    }

    /// Gives a model the recipe that its config or its metadata holds. Without this it is loaded bare.
    pub fn recipe(self, recipe: bool) -> Self {
        Self { recipe, ..self }
    }

    /// Names the joints of a recipe that has no names, in the robot's order.
    pub fn joint_names(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { joint_names: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// The shape of a model's input, where its file leaves that open: in TorchScript, or along symbolic axes.
    pub fn shape(mut self, input: impl Into<String>, shape: &[usize]) -> Self {
        self.shapes.push((input.into(), shape.into()));
        self
    }

    /// Where the models' random numbers start. The default is 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// The threads that share each instance's large steps, with the one that ticks. The default is 1. Any number gives
    /// the same bits.
    pub fn threads(mut self, count: usize) -> Self {
        self.threads.count = count;
        self
    }

    /// Pins the other threads, the workers, each to the next of these CPUs.
    pub fn worker_cpus(mut self, cpus: impl IntoIterator<Item = usize>) -> Self {
        self.threads.cpus = cpus.into_iter().collect();
        self
    }

    /// Runs the workers under SCHED_FIFO, at a priority from 1 to 99. Give them the loop's, since it waits for them.
    pub fn worker_priority(mut self, priority: i32) -> Self {
        self.threads.priority = Some(priority);
        self
    }

    /// How weights of float32 are kept.
    pub fn weights(mut self, weights: WeightType) -> Self {
        self.plan.weights = weights;
        self
    }

    /// The most bytes of working memory that an instance may have. The default is 1 GiB.
    pub fn arena_limit(mut self, bytes: usize) -> Self {
        self.plan.arena_limit = bytes.min(limits::LARGEST_ARENA_BYTES);
        self
    }

    /// A robot's file, or any other YAML file, whose `guards` section the pipeline's instances start with.
    pub fn guards(self, file: impl Into<PathBuf>) -> Self {
        Self { guards: Some(file.into()), ..self }
    }

    /// Keeps an inner value for a [`Replay`](crate::Replay) to show: a node's input or output as `NODE/PORT`, or a
    /// recipe's term as `observation/TERM`. `NODE` alone means all of that node's. In a robot, `MODE/` may come first.
    pub fn tap(mut self, name: impl Into<String>) -> Self {
        self.taps.push(name.into());
        self
    }

    pub(super) fn is_tapped(&self, name: &str) -> bool {
        self.taps.iter().any(|tap| is_within(name, tap))
    }

    fn check_taps(&self, pipeline: &Pipeline) -> Result<()> {
        let names = &pipeline.0.outline.tap_names;
        for tap in &self.taps {
            let is_in_mode =
                |name: &String| pipeline.modes().iter().any(|mode| is_within(name, &format!("{mode}/{tap}")));
            ensure!(
                pipeline.taps().iter().any(|port| is_within(&port.name, tap) || is_in_mode(&port.name)),
                NotFound,
                "there is no value '{tap}' to tap; {}",
                if names.is_empty() {
                    "a bare model has only its ports".into()
                } else {
                    format!("use one of {}", names.join(", "))
                }
            );
        }
        Ok(())
    }

    pub(crate) fn compile(&self, locate: impl Fn() -> Result<Found>) -> Result<Pipeline> {
        let read = |path: &PathBuf| {
            let files = Files::in_folder(path.parent().unwrap_or(Path::new("")), true);
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            ensure!(path.exists(), Io, "{} is missing; name a YAML file with a `guards` section", path.display());
            NamedGuards::parse(&files.read(&name, limits::DESCRIPTION_BYTES)?, files.describe(&name)).at(path.display())
        };
        let guards = self.guards.as_ref().map(read).transpose()?;
        ensure!(
            self.taps.is_empty() || self.device == Device::Cpu,
            InvalidArgument,
            "taps are for the CPU; leave the device out"
        );
        let mut pipeline = load::load(self, locate)?;
        self.check_taps(&pipeline)?;
        if guards.is_some() {
            pipeline.loading().guards = guards;
        }
        Ok(pipeline)
    }

    /// What there is to tell of a description whose models are missing, if the path is one.
    pub(crate) fn describe_incomplete(&self, path: &Path) -> Result<Option<String>> {
        report::incomplete(self.locator().locate(path)?)
    }

    /// A recipe in Spinal's own form, from the config or metadata that is found at `path`; or a template, for a bare
    /// model. Returns the file that it is meant for, and its text. That file is `destination`, or else `recipe.yaml`
    /// beside the model. Nothing is written.
    pub fn draft_recipe(&self, path: impl AsRef<Path>, destination: Option<&Path>) -> Result<(PathBuf, String)> {
        on_large_stack(|| draft::draft(self, path.as_ref(), destination))
    }

    pub(crate) fn locator(&self) -> Locator {
        Locator { allow_outside: self.allow_outside_paths, recipe: if self.recipe { Wanted::Yes } else { Wanted::No } }
    }
}

/// Whether a name is `group`, or starts with it and a slash.
fn is_within(name: &str, group: &str) -> bool {
    name.strip_prefix(group).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
