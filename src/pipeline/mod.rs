//! Drives loading, from files to a compiled pipeline.

mod assemble;
mod bare;
mod checks;
mod draft;
mod load;
mod options;
mod recipe;
mod report;
mod robot;
mod segment;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use options::{Device, LoadOptions};
pub(crate) use robot::{
    Feed, Goal, JOINT_POSITIONS, MOST_FEEDS, Mode, OUTPUTS, Part, Policy, Quantity, Robot, Source, robot_port,
};
pub(crate) use segment::LoneSegment;

use crate::backend::{Accelerator, Compiled, Machine};
use crate::bundle::Port;
use crate::error::{Message, Result, Status, bail};
use crate::plan::{Layout, StepLabel, WeightType};
use crate::robot::NamedGuards;
use crate::tensor::DType;

/// A loaded and compiled pipeline. It never changes, so any number of threads and instances may share it;
/// a clone shares its weights and code.
///
/// ```
/// # use spinal::*;
/// let pipeline = Pipeline::load("tests/data/quadruped")?;
/// assert_eq!(pipeline.frequency(), Some(50.0));
/// assert_eq!(pipeline.outputs()[pipeline.find_output("joint_targets")?].shape, [1, 12]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Pipeline(Arc<Loaded>);

struct Loaded {
    /// The file that it was loaded from.
    name: String,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    taps: Vec<Port>,
    weights: WeightType,
    /// For each output, the coarsest float that it is computed with.
    precisions: Vec<DType>,
    frequency: Option<f64>,
    warnings: Vec<String>,
    folder: Option<PathBuf>,
    phases: Vec<(String, Duration)>,
    fingerprint: [u8; 32],
    outline: report::Outline,
    compiled: Compiled,
    /// For each output that is a kp or a kd, its values if they are known at load.
    constant_gains: Vec<Option<Vec<f32>>>,
    guards: Option<NamedGuards>,
    robot: Option<Arc<Robot>>,
}

impl Pipeline {
    /// Only while nothing else has it.
    fn loading(&mut self) -> &mut Loaded {
        Arc::get_mut(&mut self.0).expect("a pipeline is not shared while it is loaded")
    }

    /// Whether the two are one pipeline or its clones.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// The ports that the caller feeds.
    pub fn inputs(&self) -> &[Port] {
        &self.0.inputs
    }

    /// The ports that the caller reads.
    pub fn outputs(&self) -> &[Port] {
        &self.0.outputs
    }

    /// The inner values that [`LoadOptions::tap`] asked for.
    pub fn taps(&self) -> &[Port] {
        &self.0.taps
    }

    /// The index of the input called `node/port`, or `port` if only one node has it.
    pub fn find_input(&self, name: &str) -> Result<usize> {
        find_port(self.inputs(), "input", name)
    }

    /// The index of the output called `node/port`, or `port` if only one node has it.
    pub fn find_output(&self, name: &str) -> Result<usize> {
        find_port(self.outputs(), "output", name)
    }

    /// The names of a robot's modes, in its file's order. Any other pipeline has none.
    pub fn modes(&self) -> &[String] {
        self.robot().map_or(&[], |robot| &robot.mode_names)
    }

    pub(crate) fn find_mode(&self, name: &str, message: &mut Message) -> Result<usize, Status> {
        let known = fmt::from_fn(|f| match self.modes() {
            [] => f.write_str("only a robot's file has any"),
            modes => write!(f, "the modes are {modes:?}"),
        });
        let unknown = || message.fail(Status::NotFound, format_args!("there is no mode '{name}'; {known}"));
        self.modes().iter().position(|mode| mode == name).ok_or_else(unknown)
    }

    #[inline]
    pub(crate) fn robot(&self) -> Option<&Arc<Robot>> {
        self.0.robot.as_ref()
    }

    pub(crate) fn guard_section(&self) -> Option<&NamedGuards> {
        self.0.guards.as_ref()
    }

    /// The ticks per second that it was exported for, if its description says.
    pub fn frequency(&self) -> Option<f64> {
        self.0.frequency
    }

    pub(crate) fn period_ns(&self) -> Option<i64> {
        self.frequency().map(|hertz| (1e9 / hertz).round() as i64)
    }

    /// Whether a tick is free of allocations, locks and system calls. One that needs ONNX Runtime is not, and
    /// nor is one on a GPU, whose driver promises none of that. With several threads, a tick does make `futex` calls
    /// to wake its workers and to wait for one that was interrupted; this still says true.
    pub fn is_real_time(&self) -> bool {
        let mut policies = self.robot().into_iter().flat_map(|robot| robot.policies());
        self.0.compiled.foreign().is_empty()
            && self.accelerator().is_none()
            && policies.all(|policy| policy.part.pipeline.is_real_time())
    }

    /// What looked wrong at load, but did not stop it. These were logged too.
    pub fn warnings(&self) -> &[String] {
        &self.0.warnings
    }

    /// The folder that it was loaded from, or that holds a config and its model; unless it came from memory.
    pub fn folder(&self) -> Option<&Path> {
        self.0.folder.as_deref()
    }

    /// How long each phase of loading took: `read`, `hash`, `import`, `plan`, and `compile` with each module of
    /// kernels. On a GPU, `driver` comes first.
    pub fn load_phases(&self) -> &[(String, Duration)] {
        &self.0.phases
    }

    /// Identifies the models, their ports and their wiring. It does not depend on how they were planned.
    pub fn fingerprint(&self) -> [u8; 32] {
        self.0.fingerprint
    }

    /// The fingerprint as 64 hexadecimal digits.
    pub(crate) fn fingerprint_text(&self) -> String {
        self.0.fingerprint.iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// The coarsest float that an output is computed with, which may be coarser than its own type.
    pub(crate) fn precision(&self, output: usize) -> DType {
        self.0.precisions[output]
    }

    pub(crate) fn layout(&self) -> &Layout {
        self.0.compiled.layout()
    }

    pub(crate) fn steps(&self) -> &[StepLabel] {
        self.0.compiled.labels()
    }

    /// The GPU that it runs on, if any.
    pub(crate) fn accelerator(&self) -> Option<Arc<dyn Accelerator>> {
        self.0.compiled.accelerator()
    }

    /// A new arena in the initial state.
    pub(crate) fn machine(&self) -> Result<Machine> {
        self.0.compiled.machine()
    }
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pipeline")
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs())
            .finish_non_exhaustive()
    }
}

fn find_port(ports: &[Port], side: &str, name: &str) -> Result<usize> {
    if let Some(index) = ports.iter().position(|port| port.name == name) {
        return Ok(index);
    }
    let list = |indices: &[usize]| indices.iter().map(|&index| &ports[index].name[..]).collect::<Vec<_>>().join(", ");
    let all: Vec<usize> = (0..ports.len()).collect();
    match all.iter().copied().filter(|&index| ports[index].short_name == name).collect::<Vec<_>>()[..] {
        [index] => Ok(index),
        [] => bail!(NotFound, "there is no {side} '{name}'; the {side}s are: {}", list(&all)),
        ref several => bail!(NotFound, "several nodes have an {side} '{name}'; use one of {}", list(several)),
    }
}
