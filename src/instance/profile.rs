//! Where a tick's time goes.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use serde_json::json;

use super::cuda::Host;
use super::executor::Executor;
use super::{Access, Instance};
use crate::backend::Markers;
use crate::error::{Message, Result, bail, ensure, error};
use crate::pipeline::Pipeline;
use crate::plan::StepKind;
use crate::probes::CLOCK_COST_NS;
use crate::sorting;
use crate::telemetry::monotonic_ns;
use crate::threads::Thread;

/// The timeline shows whole ticks, until it has this many steps.
const TIMELINE_STEPS: usize = 100_000;

/// One step's part of a tick.
///
/// ```
/// # use spinal::*;
/// # let pipeline = Pipeline::load("tests/data/tiny")?;
/// # let mut robot = Instance::new(&pipeline)?;
/// # robot.write(0, &[0f32; 4])?;
/// # let mut profile = Profile::new(&pipeline);
/// robot.profile(&mut profile)?;
/// let slowest = &profile.steps()[0];
/// assert_eq!(slowest.node, "policy");
/// assert!(slowest.share <= 1.0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StepProfile {
    /// The node that it belongs to.
    pub node: String,
    /// Its operator, or its Warp kernel.
    pub name: String,
    /// The kind of work.
    pub kind: StepKind,
    /// Its mean time in seconds.
    pub mean: f64,
    /// Its share of all steps' time, from 0 to 1.
    pub share: f64,
}

/// The times of a pipeline's steps, gathered by [`Instance::profile`]. Ordinary ticks take no notice of it.
///
/// ```
/// # use spinal::*;
/// # let pipeline = Pipeline::load("tests/data/tiny")?;
/// # let mut robot = Instance::new(&pipeline)?;
/// # robot.write(0, &[0f32; 4])?;
/// let mut profile = Profile::new(&pipeline);
/// for _ in 0..10 {
///     robot.profile(&mut profile)?;
/// }
/// assert_eq!(profile.ticks(), 10);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Profile {
    pipeline: Pipeline,
    ticks: u64,
    totals_ns: Vec<i64>,
    /// The start of the latest tick, and the end of each of its steps.
    stamps: Vec<i64>,
    /// The same for the first ticks, one after another.
    timeline: Vec<i64>,
    markers: Option<Box<dyn Markers>>,
}

impl Profile {
    /// An empty profile.
    pub fn new(pipeline: &Pipeline) -> Self {
        let steps = pipeline.steps().len();
        let (totals_ns, stamps) = (vec![0; steps], vec![0; steps + 1]);
        Self { pipeline: pipeline.clone(), ticks: 0, totals_ns, stamps, timeline: Vec::new(), markers: None }
    }

    /// Puts an NVTX range around each step's launch, for Nsight Systems. It needs a pipeline on a GPU, and NVTX's
    /// library.
    pub fn emit_nvtx(&mut self) -> Result<()> {
        let Some(gpu) = self.pipeline.accelerator() else {
            bail!(InvalidArgument, "NVTX ranges mark launches on a GPU; use the device `cuda`");
        };
        self.markers = Some(gpu.markers()?);
        Ok(())
    }

    /// How many ticks it holds.
    pub fn ticks(&self) -> u64 {
        self.ticks
    }

    /// Every step, the slowest first.
    pub fn steps(&self) -> Vec<StepProfile> {
        let all_ns = self.totals_ns.iter().sum::<i64>().max(1) as f64;
        let profile = |(label, &total_ns): (&crate::plan::StepLabel, &i64)| StepProfile {
            node: label.node.clone(),
            name: label.name.clone(),
            kind: label.kind,
            mean: Duration::from_nanos(total_ns as u64).as_secs_f64() / self.ticks.max(1) as f64,
            share: total_ns as f64 / all_ns,
        };
        let mut steps: Vec<_> = self.pipeline.steps().iter().zip(&self.totals_ns).map(profile).collect();
        sorting::sort_by(&mut steps, |a, b| b.share.total_cmp(&a.share));
        steps
    }

    /// Writes the first ticks in the Trace Event format, which Perfetto opens: steps within nodes within ticks.
    pub fn save_timeline(&self, path: impl AsRef<Path>) -> Result<()> {
        let labels = self.pipeline.steps();
        let origin = self.timeline.first().copied().unwrap_or(0);
        let mut events = Vec::new();
        let mut slice = |name: &str, category: &str, start: i64, end: i64| {
            let (ts, dur) = ((start - origin) as f64 / 1e3, (end - start) as f64 / 1e3);
            events.push(json!({ "name": name, "cat": category, "ph": "X", "ts": ts, "dur": dur, "pid": 1, "tid": 1 }));
        };
        for stamps in self.timeline.chunks(self.stamps.len()) {
            slice("tick", "tick", stamps[0], stamps[labels.len()]);
            let mut first = 0;
            for node in labels.chunk_by(|a, b| a.node == b.node) {
                slice(&node[0].node, "node", stamps[first], stamps[first + node.len()]);
                for (label, step) in node.iter().zip(first..) {
                    slice(&label.name, label.kind.name(), stamps[step], stamps[step + 1]);
                }
                first += node.len();
            }
        }
        let text = json!({ "displayTimeUnit": "ns", "traceEvents": events }).to_string();
        let target = path.as_ref().to_owned();
        Thread::spawn("spinal-profile", || std::fs::write(target, text))?
            .join()?
            .map_err(|cause| error!(Io, "{}: cannot write the timeline: {cause}", path.as_ref().display()))
    }
}

impl fmt::Debug for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Profile").field("ticks", &self.ticks).finish_non_exhaustive()
    }
}

impl Instance {
    /// Times one tick, step by step, and adds it to a profile. The tick runs on scratch state and commits nothing.
    /// Its inputs are those last sampled or written.
    pub fn profile(&mut self, profile: &mut Profile) -> Result<()> {
        let is_ours = std::ptr::eq(profile.pipeline.steps(), self.pipeline.steps());
        ensure!(is_ours, InvalidArgument, "the profile was made for another pipeline");
        let stamps = &mut profile.stamps;
        self.synchronize(Access::Submit);
        match &mut self.executor {
            Executor::Cpu(cpu) => Message::capture(|message| {
                let result = cpu.dry_run(|machine| {
                    stamps[0] = monotonic_ns();
                    machine.run_observed(&mut |_| {}, message, |step| stamps[step + 1] = monotonic_ns())
                });
                result.map_err(|failure| failure.status)
            })?,
            Executor::Robot(_) => {
                bail!(InvalidArgument, "a robot has no steps of its own; profile one of its policies")
            }
            Executor::Cuda(cuda) => {
                stamps[0] = monotonic_ns();
                cuda.profile(Host { guards: &self.guards, state: &self.state }, stamps, profile.markers.as_deref())?;
            }
        }
        for (total_ns, pair) in profile.totals_ns.iter_mut().zip(stamps.windows(2)) {
            *total_ns += (pair[1] - pair[0] - *CLOCK_COST_NS).max(1);
        }
        if profile.timeline.len() < TIMELINE_STEPS {
            profile.timeline.extend_from_slice(stamps);
        }
        profile.ticks += 1;
        Ok(())
    }
}
