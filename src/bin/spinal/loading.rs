//! The flags of every subcommand that loads a pipeline.

use std::path::PathBuf;

use clap::ValueEnum;
use spinal::{Device, Engine, LoadOptions, Pipeline, WeightType};

use crate::Result;

#[derive(Clone, Copy, Debug, ValueEnum)]
enum EngineName {
    /// Spinal itself, and ONNX Runtime for what it cannot run
    Auto,
    /// Spinal alone: refuse a pipeline that would not be real-time
    Native,
    /// ONNX Runtime
    Ort,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum WeightName {
    /// As the files hold them
    F32,
    /// Float32 rounded to 16-bit integers: half the memory, and faster where that is the limit
    Int16,
}

#[derive(clap::Args, Debug)]
pub struct Loading {
    /// A policy's folder, its description, recipe or config, a bare model, or a robot's file
    pub path: PathBuf,
    /// A robot's file, or any other YAML file, whose `guards` section to apply
    #[arg(long, value_name = "FILE", help_heading = "Loading")]
    pub guards: Option<PathBuf>,
    /// What runs the networks
    #[arg(long, value_enum, default_value = "auto", help_heading = "Loading")]
    engine: EngineName,
    /// Where to run: cpu, cuda or cuda:N
    #[arg(long, default_value = "cpu", value_parser = device, help_heading = "Loading")]
    pub device: Device,
    /// The threads that share a tick's large steps
    #[arg(long, value_name = "N", default_value = "1", help_heading = "Loading")]
    pub threads: usize,
    /// Pin each thread but the one that ticks to the next of these CPUs
    #[arg(long, value_name = "N,...", value_delimiter = ',', help_heading = "Loading")]
    worker_cpu: Vec<usize>,
    /// How to keep the weights
    #[arg(long, value_enum, default_value = "f32", help_heading = "Loading")]
    pub weights: WeightName,
    /// The most working memory that a tick may have [default: 1024]
    #[arg(long, value_name = "MIB", help_heading = "Loading")]
    arena_limit: Option<usize>,
    /// The length of a bare model's symbolic batch axis [default: 1]
    #[arg(long, value_name = "N", help_heading = "Loading")]
    batch: Option<usize>,
    /// Give a model the recipe that its config or its metadata holds
    #[arg(long, help_heading = "Loading")]
    recipe: bool,
    /// Name the joints of a recipe that has no names, in the robot's order
    #[arg(long, value_name = "A,B,...", value_delimiter = ',', help_heading = "Loading")]
    joint_names: Vec<String>,
    /// The shape of a TorchScript model's input, or of one with symbolic axes; may be repeated
    #[arg(long, value_name = "NAME=1,47", value_parser = shape, help_heading = "Loading")]
    shape: Vec<(String, Vec<usize>)>,
    /// Where the models' random numbers start
    #[arg(long, value_name = "N", default_value = "0", help_heading = "Loading")]
    seed: u64,
    /// Feed a bare model's output to one of its inputs at the next tick; may be repeated
    #[arg(long, value_name = "OUTPUT=INPUT", value_parser = pair, help_heading = "Loading")]
    feedback: Vec<(String, String)>,
    /// ONNX Runtime's library [default: SPINAL_ORT_LIBRARY, then beside spinal, then the system's]
    #[arg(long, value_name = "FILE", help_heading = "Loading")]
    ort_library: Option<PathBuf>,
    /// How often the loops of one Warp operation may turn before its tick fails
    #[arg(long, value_name = "N", help_heading = "Loading")]
    loop_budget: Option<u64>,
    /// Let a description or a model name files outside its own folder
    #[arg(long, help_heading = "Loading")]
    allow_outside_paths: bool,
    /// Run networks without SIMD instructions
    #[arg(long, help_heading = "Loading")]
    portable: bool,
}

fn device(text: &str) -> Result<Device, &'static str> {
    match text {
        "cpu" => Some(Device::Cpu),
        "cuda" => Some(Device::Cuda(0)),
        _ => text.strip_prefix("cuda:").and_then(|number| number.parse().ok()).map(Device::Cuda),
    }
    .ok_or("use cpu, cuda or cuda:N")
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (output, input) = text.split_once('=').ok_or("use OUTPUT=INPUT, such as h_out=h_in")?;
    Ok((output.into(), input.into()))
}

fn shape(text: &str) -> Result<(String, Vec<usize>), &'static str> {
    const FORM: &str = "use NAME=LENGTH,LENGTH, such as obs=1,47";
    let (name, lengths) = text.rsplit_once('=').ok_or(FORM)?;
    let shape = lengths.split_terminator(',').map(|len| len.trim().parse()).collect::<Result<_, _>>();
    Ok((name.into(), shape.map_err(|_| FORM)?))
}

/// Parses a number above zero, such as a rate or a time.
pub fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number| (1e-9..=1e9).contains(number)).ok_or("use a number above 0, up to 1e9")
}

/// Parses a number that may also be zero.
pub fn not_negative(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number| (0.0..=1e9).contains(number)).ok_or("use a number from 0 to 1e9")
}

impl Loading {
    pub fn options(&self) -> LoadOptions {
        let engine = match self.engine {
            EngineName::Auto => Engine::Auto,
            EngineName::Native => Engine::Native,
            EngineName::Ort => Engine::Ort,
        };
        let mut options = LoadOptions::new()
            .engine(engine)
            .device(self.device)
            .threads(self.threads)
            .worker_cpus(self.worker_cpu.clone())
            .weights(if self.weights == WeightName::Int16 { WeightType::Int16 } else { WeightType::F32 })
            .allow_outside_paths(self.allow_outside_paths)
            .portable(self.portable)
            .recipe(self.recipe)
            .seed(self.seed)
            .joint_names(self.joint_names.iter().map(|name| name.trim()));
        if let Some(mebibytes) = self.arena_limit {
            options = options.arena_limit(mebibytes.saturating_mul(1 << 20));
        }
        if let Some(batch) = self.batch {
            options = options.batch(batch);
        }
        if let Some(turns) = self.loop_budget {
            options = options.loop_budget(turns);
        }
        if let Some(path) = &self.guards {
            options = options.guards(path);
        }
        if let Some(path) = &self.ort_library {
            options = options.ort_library(path);
        }
        options = self.shape.iter().fold(options, |options, (input, shape)| options.shape(input, shape));
        self.feedback.iter().fold(options, |options, (output, input)| options.feedback(output, input))
    }

    pub fn load(&self) -> Result<Pipeline> {
        Ok(self.options().load(&self.path)?)
    }

    /// Whether guards may judge the rotations that the command makes up.
    pub fn has_guards(&self, pipeline: &Pipeline) -> bool {
        self.guards.is_some() || !pipeline.modes().is_empty()
    }

    /// The flags that change what work loading does.
    pub fn work(&self) -> serde_json::Value {
        let engine = self.engine.to_possible_value().map(|name| name.get_name().to_owned());
        let device = self.device.to_string();
        let mut work =
            serde_json::json!({ "engine": engine, "device": device, "batch": self.batch, "portable": self.portable });
        if self.weights == WeightName::Int16 {
            work["weights"] = "int16".into();
        }
        if self.threads > 1 {
            work["threads"] = self.threads.into();
        }
        work
    }
}
