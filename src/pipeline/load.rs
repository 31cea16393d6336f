//! The phases of loading: read, hash, import, plan and compile.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use sha2::{Digest, Sha256};

use super::recipe::Share;
use super::report::Outline;
use super::{Device, LoadOptions, Loaded, Pipeline, assemble, bare, checks, recipe, robot};
use crate::backend::cpu::{Isa, Machine, Program, SegmentCompiler};
use crate::backend::ort::Session;
use crate::backend::{Accelerator, CompileOptions, Compiled, open_accelerator};
use crate::bundle::{Files, Format, Port, Role};
use crate::error::{Context, Message, Result, bail, ensure, error};
use crate::graph::{Dataflow, Graph, Layers, Signature, State, Value};
use crate::import::{self, Engine, Importer, Model};
use crate::limits;
use crate::locate::{Entry, Found};
use crate::plan::{Plan, WeightType};
use crate::tensor::DType;

/// A pipeline as a graph, with the values at its edges.
#[derive(Default)]
pub(super) struct Wired {
    pub inputs: Vec<(Port, Value)>,
    pub outputs: Vec<(Port, Value)>,
    /// The inner values that may be asked for.
    pub taps: Vec<(Port, Value)>,
    pub states: Vec<State>,
    pub frequency: Option<f64>,
    pub warnings: Vec<String>,
    pub outline: Outline,
}

/// What all kinds of entry share while they import their models.
pub(super) struct Loader<'a> {
    pub files: &'a Files,
    pub options: &'a LoadOptions,
    pub importer: Importer<'a>,
    fingerprint: Sha256,
    clock: PhaseClock,
}

impl Loader<'_> {
    /// Reads and parses a model. `check` sees its bytes and their SHA-256 first.
    pub fn open_model(
        &mut self,
        name: &str,
        format: &Format,
        check: impl FnOnce(&[u8], &[u8; 32]) -> Result<()>,
    ) -> Result<Box<dyn Model>> {
        self.clock.charge(Phase::Import);
        let data = self.files.read(name, limits::FILE_BYTES)?;
        self.clock.charge(Phase::Read);
        let hash: [u8; 32] = Sha256::digest(&data).into();
        check(&data, &hash).at(self.files.describe(name))?;
        self.fingerprint.update(hash);
        self.clock.charge(Phase::Hash);
        let model = import::parse(format, data, name, self.files).at(self.files.describe(name))?;
        self.clock.charge(Phase::Import);
        model.companions().iter().for_each(|(_, data)| self.fingerprint.update(Sha256::digest(data)));
        self.clock.charge(Phase::Hash);
        Ok(model)
    }

    /// Counts the time since the last phase as reading.
    pub fn done_reading(&mut self) {
        self.clock.charge(Phase::Read);
    }
}

#[derive(Clone, Copy)]
enum Phase {
    Read,
    Hash,
    Import,
    Plan,
}

struct PhaseClock {
    since: Instant,
    spent: [Duration; 4],
    /// How long a GPU's driver took to start.
    driver: Option<Duration>,
}

impl PhaseClock {
    /// Adds the time since the last call to a phase.
    fn charge(&mut self, phase: Phase) {
        let now = Instant::now();
        self.spent[phase as usize] += now - std::mem::replace(&mut self.since, now);
    }

    fn finish(mut self, modules: &[(String, Duration)]) -> Vec<(String, Duration)> {
        self.charge(Phase::Plan);
        let planning = &mut self.spent[Phase::Plan as usize];
        *planning = planning.saturating_sub(modules.iter().map(|module| module.1).sum());
        let phases = ["read", "hash", "import", "plan"].map(String::from).into_iter().zip(self.spent);
        let compiling = modules.iter().map(|(module, time)| (format!("compile {module}"), *time));
        self.driver.map(|time| ("driver".into(), time)).into_iter().chain(phases).chain(compiling).collect()
    }
}

pub(super) fn load(options: &LoadOptions, locate: impl Fn() -> Result<Found>) -> Result<Pipeline> {
    match load_with(options, &locate) {
        Err(limit) if limit.is_native_limit() && options.engine == Engine::Auto => {
            let warning = format!("the tick is not real-time, since ONNX Runtime runs what passes a limit: {limit}");
            let locate =
                || locate().map(|found| Found { warnings: [found.warnings, vec![warning.clone()]].concat(), ..found });
            load_with(&options.clone().engine(Engine::Ort), &locate).map_err(|failure| {
                match failure.is_native_limit() {
                    true => limit,
                    false => error!(LimitExceeded, "{limit}. Nor could ONNX Runtime run it: {failure}"),
                }
            })
        }
        loaded => loaded,
    }
}

fn load_with(options: &LoadOptions, locate: &dyn Fn() -> Result<Found>) -> Result<Pipeline> {
    let start = Instant::now();
    let gpu = if let Device::Cuda(ordinal) = options.device { Some(open_accelerator(ordinal)?) } else { None };
    let clock =
        PhaseClock { since: Instant::now(), spent: Default::default(), driver: gpu.is_some().then(|| start.elapsed()) };
    let Found { files, entry, warnings } = locate()?;
    if let Entry::Robot(name) = &entry {
        return robot::load(options, &files, name, warnings);
    }
    check_options(options, &entry)?;
    let graph =
        Graph::new(evaluate, options.seed).keeping(if gpu.is_some() { Layers::Convolutions } else { Layers::All });
    let probe = |model: &[u8], inputs: &[Signature]| Session::new(model, &options.ort)?.outputs(inputs);
    let importer = Importer { graph: &graph, engine: options.engine, probe: &probe, states: Default::default() };
    let mut loader = Loader { files: &files, options, importer, fingerprint: Sha256::new(), clock };
    let (name, mut wired) = match &entry {
        Entry::Description(name) => (name, assemble::wire(&mut loader, name)?),
        Entry::Model(name, format) => (name, bare::wire(&mut loader, name, format)?),
        Entry::Recipe(sourced) => (&sourced.file, recipe::wire(&mut loader, sourced)?),
        Entry::Robot(_) => bail!(Internal, "a robot has no graph"),
    };
    wired.states.extend(loader.importer.states.take());
    wired.warnings.splice(..0, warnings);
    let Loader { fingerprint, clock, .. } = loader;
    let (place, folder) = (files.describe(name), files.folder().map(|folder| home(folder, &entry)));
    drop(files);
    let loaded = compile(graph, wired, gpu, options, fingerprint, clock).at(&place)?;
    loaded.warnings.iter().for_each(|warning| log::warn!("{place}: {warning}"));
    Ok(Pipeline(Arc::new(Loaded { name: place, folder, ..loaded })))
}

fn compile(
    graph: Graph,
    wired: Wired,
    gpu: Option<Arc<dyn Accelerator>>,
    options: &LoadOptions,
    models: Sha256,
    mut clock: PhaseClock,
) -> Result<Loaded> {
    let (gains, unwired) = match wired.outline.recipe {
        Some(_) => Default::default(),
        None => (checks::constant_gains(&wired)?, checks::unwired_state(&graph, &wired)),
    };
    let Wired { inputs, outputs, taps, states, frequency, mut warnings, mut outline } = wired;
    outline.tap_names.extend(taps.iter().map(|(port, _)| port.name.clone()));
    let (taps, tap_values): (Vec<_>, Vec<_>) =
        taps.into_iter().filter(|(port, _)| options.is_tapped(&port.name)).unzip();
    let ((inputs, input_values), (outputs, output_values)): ((Vec<_>, Vec<_>), (Vec<_>, Vec<_>)) =
        (inputs.into_iter().unzip(), outputs.into_iter().unzip());
    let is_bare = inputs.iter().all(|port| port.name == port.short_name);
    warnings.extend(gains);
    warnings.extend(unwired.iter().map(|(from, to)| {
        let remedy = if is_bare {
            format!("pass --feedback {from}={to} (the option `feedback`)")
        } else {
            "add it to feedback_flow".into()
        };
        format!("'{from}' and '{to}' look like state that is not fed back; if they are, {remedy}")
    }));
    outline.unwired = unwired;
    let precision = |value: &Value| match value.precision().filter(|_| value.dtype.size() > 2).unwrap_or(value.dtype) {
        coarsest if coarsest != DType::BF16 && options.plan.weights == WeightType::Int16 => DType::I16,
        coarsest => coarsest,
    };
    let precisions = output_values.iter().map(precision).collect();
    let constant = |(port, value): (&Port, &Value)| match port.role() {
        Role::Kp | Role::Kd => value.constant(),
        _ => Ok(None),
    };
    let constant_gains = outputs.iter().zip(&output_values).map(constant).collect::<Result<_>>()?;
    let ports = Dataflow {
        inputs: input_values.iter().map(Value::node).collect(),
        outputs: output_values.iter().chain(&tap_values).map(Value::span).collect::<Result<_>>()?,
        states,
        nodes: Vec::new(),
    };
    drop((input_values, output_values, tap_values));
    warnings.extend(graph.frozen_recurrences(&ports).iter().map(|operator| {
        format!(
            "the recurrent layer {operator} starts each tick from the same constant state, so it remembers nothing; \
             export the model with that state as an input and an output"
        )
    }));
    let flow = graph.finish(ports)?;
    clock.charge(Phase::Import);

    let plan = Plan::new(flow, options.plan)?;
    outline.add_segments(&plan, &mut warnings);
    let LoadOptions { loop_budget, portable, ref ort, ref threads, .. } = *options;
    let compiled =
        Compiled::new(plan, CompileOptions { accelerator: gpu, loop_budget, portable, ort, threads }, &mut warnings)?;
    let causes = compiled.foreign_causes();
    if !causes.is_empty() {
        warnings.push(format!("the tick is not real-time, since ONNX Runtime runs {}", causes.join(", ")));
    }
    let fingerprint = fingerprint(models, &inputs, &outputs, &outline);
    let phases = clock.finish(&compiled.module_times);
    Ok(Loaded {
        name: String::new(),
        inputs,
        outputs,
        taps,
        weights: options.plan.weights,
        precisions,
        frequency,
        warnings,
        folder: None,
        phases,
        fingerprint,
        outline,
        compiled,
        constant_gains,
        guards: None,
        robot: None,
    })
}

/// Refuses an option that would have no effect.
fn check_options(options: &LoadOptions, entry: &Entry) -> Result<()> {
    options.threads.check()?;
    ensure!(
        options.threads.count == 1 || options.device == Device::Cpu,
        InvalidArgument,
        "the option `threads` is for the CPU; leave it out on a GPU"
    );
    ensure!(
        options.joint_names.is_empty() || matches!(entry, Entry::Recipe(_)),
        InvalidArgument,
        "the option `joint_names` is for recipes; leave it out, or pass --recipe if the model has a config"
    );
    ensure!(
        options.shapes.is_empty() || !matches!(entry, Entry::Description(_)),
        InvalidArgument,
        "the option `shapes` is for bare models and recipes; give the shape in the description"
    );
    Ok(())
}

/// Where a pipeline's trace belongs: in the folder that was given, unless that has none and a recipe has a root.
fn home(folder: &Path, entry: &Entry) -> PathBuf {
    match entry {
        Entry::Recipe(sourced) if !sourced.root.is_empty() && !folder.join("trace.safetensors").exists() => {
            folder.join(&sourced.root)
        }
        _ => folder.into(),
    }
}

/// Snapshots and recordings store it, so what goes into it never changes.
pub(super) fn fingerprint(mut hash: Sha256, inputs: &[Port], outputs: &[Port], outline: &Outline) -> [u8; 32] {
    for port in inputs.iter().chain(outputs) {
        let lengths: Vec<String> = port.shape.iter().map(usize::to_string).collect();
        hash.update(format!("{} {} {}\n", port.name, port.dtype, lengths.join("x")));
    }
    for (source, target) in outline.forward.iter().chain(&outline.feedback) {
        hash.update(format!("{source} {target}\n"));
    }
    for Share { source, size, ages, starts, .. } in &outline.observation {
        hash.update(format!("{source} {size} {ages:?} {starts:?}\n"));
    }
    hash.finalize().into()
}

/// Folds a constant by running it on the portable backend, so that no operator is written twice.
pub(super) fn evaluate(flow: Dataflow) -> Result<Bytes> {
    let plan = Plan::new(flow, Default::default())?;
    let program = Arc::new(Program::compile(plan, Isa::PORTABLE, Default::default(), &mut SegmentCompiler::new(None))?);
    let mut machine = Machine::new(program.clone(), &|_, _, _| bail!(Internal, "a constant holds a foreign call"))?;
    let mut message = Message::default();
    machine.run(&mut |_| (), &mut message).map_err(|_| error!(InvalidFile, "{}", message.as_str()))?;
    Ok(Bytes::copy_from_slice(&machine.memory()[program.layout.outputs[0].clone()]))
}
