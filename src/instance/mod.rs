//! One robot's state, with its bindings and guards.
//!
//! `interlock` decides what leaves. Only `cpu`, `cuda` and `robot` know how a tick is executed: bindings, guard settings,
//! faults, operation ids and snapshots are the same for every device.

mod bindings;
mod cpu;
mod cuda;
mod driven;
mod exchange;
mod executor;
mod fault;
mod guards;
mod interlock;
mod interventions;
mod mapped;
mod mapping;
mod modes;
mod operations;
mod outputs;
mod pace;
mod ports;
mod profile;
mod recording;
mod robot;
mod screening;
mod shaping;
mod snapshot;
mod state;
mod tick;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub use self::bindings::BINDING_SETS;
use self::bindings::Bindings;
use self::executor::Executor;
pub(crate) use self::fault::Breach;
pub use self::fault::{Cause, Fault};
pub use self::guards::{Action, Guards, Values};
pub(crate) use self::guards::{ActiveGuards, Guard, nanoseconds};
pub(crate) use self::interlock::{Event, Interlock};
pub use self::mapped::MappedPort;
pub use self::mapping::Mapping;
pub(crate) use self::mapping::orders;
use self::operations::Operations;
pub use self::operations::{CudaSync, Operation};
pub(crate) use self::pace::{Pace, Playback};
pub(crate) use self::ports::{Packing, Rows, Side, element_label, ensure_fed, ensure_same_labels, ensure_same_ports};
pub use self::profile::{Profile, StepProfile};
pub(crate) use self::recording::{ActiveRecording, not_recording};
use self::state::State;
pub(crate) use self::tick::Verdict;
use crate::error::{Message, Result, Status};
use crate::pipeline::Pipeline;
use crate::telemetry::{Collector, Events};

/// One robot's state. Instances of a pipeline share its weights and code, and keep it alive.
///
/// Calls that are marked real-time neither allocate, lock nor enter the kernel, even when they fail. They return a
/// bare [`Status`], and leave the explanation in [`Instance::message`]. Where a GPU is involved they call its driver,
/// which promises none of that. Dropping an instance waits for its work there.
///
/// ```
/// # use spinal::*;
/// let pipeline = Pipeline::load("tests/data/tiny")?;
/// let (mut robot, mut action) = (Instance::new(&pipeline)?, [f32::NAN]);
/// robot.write(0, &[0.1f32, 0.2, 0.3, 0.4])?;
/// robot.step()?;
/// robot.read(0, &mut action)?;
/// assert!(action[0].is_finite());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Instance {
    pipeline: Pipeline,
    executor: Executor,
    /// Outside a tick, it is reached through [`Instance::synchronize`].
    state: State,
    input_packing: Packing,
    output_packing: Packing,
    bindings: Bindings,
    guards: Arc<ActiveGuards>,
    /// Whether the caller gave it those guards.
    has_own_guards: bool,
    /// Set from a trip to the clear or reset that ends it. In C any thread may set it, while another uses the instance.
    pub(crate) is_tripped: Arc<AtomicBool>,
    operations: Operations,
    events: Events,
    staging: cuda::Staging,
    recording: Option<Box<ActiveRecording>>,
    /// The time of its records, where a loop or a replay has a clock of its own.
    time_ns: Option<i64>,
    /// The last tick's result, so that a run of equal failures is logged once.
    last_result: Result<(), Status>,
    pub(crate) message: Message,
}

/// What the host is about to do with an instance whose GPU may be at work.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    /// Use its bindings, its inputs or its stream, none of which queued work may still need.
    Submit,
    /// Read its outputs.
    Read,
    /// Read or change any of its state.
    Write,
}

impl Instance {
    /// Creates an instance in the pipeline's initial state, with the settings of [`Guards::new`].
    pub fn new(pipeline: &Pipeline) -> Result<Self> {
        let (guards, state) = (ActiveGuards::defaults(pipeline), State::new(pipeline));
        let mut instance = Self {
            pipeline: pipeline.clone(),
            executor: Executor::new(pipeline, &guards, &state)?,
            state,
            input_packing: Packing::of(pipeline.inputs()),
            output_packing: Packing::of(pipeline.outputs()),
            bindings: Bindings::new(pipeline),
            guards,
            has_own_guards: pipeline.guard_section().is_some(),
            is_tripped: Arc::default(),
            operations: Operations::new(),
            events: Events::new(),
            staging: cuda::Staging::default(),
            recording: None,
            time_ns: None,
            last_result: Ok(()),
            message: Message::default(),
        };
        // On the CPU this maps the pages of the code and the weights, so that the first tick is like the rest. Its
        // inputs are zeros, on which a kernel's loop may never end.
        instance.executor.limit_loops(1 << 20);
        instance.warm_all();
        instance.executor.limit_loops(u64::MAX);
        Ok(instance)
    }

    /// The pipeline that it runs.
    pub fn pipeline(&self) -> &Pipeline {
        &self.pipeline
    }

    /// Explains the last real-time call that failed.
    pub fn message(&self) -> &str {
        self.message.as_str()
    }

    /// Delivers the ticks' log lines and runs the deleters of given tensors, on this thread. Dropping does so too.
    pub fn collect(&mut self) {
        self.polled_collector().collect();
    }

    /// The collector, once it holds what the GPU has finished with.
    pub(crate) fn polled_collector(&mut self) -> Arc<Collector> {
        self.poll();
        self.collector()
    }

    /// The one place where the host waits for a GPU, and takes back as much of the state as it needs. A loop does not
    /// wait for a tick that it has given up.
    #[inline]
    fn synchronize(&mut self, access: Access) -> &mut State {
        if self.is_on_gpu() {
            self.synchronize_gpu(access);
        }
        &mut self.state
    }

    /// An output as it last left, if it has. After queued ticks, [`Instance::fetch_outputs`] comes first.
    #[inline(always)]
    pub(crate) fn output(&self, output: usize) -> Option<&[u8]> {
        (self.state.ports[output].is_ready != 0).then(|| &self.state.outputs[self.output_packing.range(output)])
    }

    /// One of [the pipeline's taps](Pipeline::taps) as the last computation left it. A robot has only those of the mode
    /// that computed.
    pub(crate) fn tap(&self, tap: usize, mode: Option<usize>) -> Option<&[u8]> {
        match &self.executor {
            Executor::Cpu(cpu) => Some(cpu.tap(&self.pipeline, tap)),
            Executor::Robot(robot) => robot.tap(tap, mode?),
            Executor::Cuda(_) => None,
        }
    }

    /// Readies the outputs for a consumer, who gets the safe values while a fault stands.
    pub(crate) fn fetch_outputs(&mut self) -> Result<(), Status> {
        self.synchronize(Access::Read);
        self.give_safe_values_if_faulted();
        self.require_device()
    }
}

impl fmt::Debug for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Instance")
            .field("ticks", &self.state.ticks)
            .field("last_result", &self.last_result)
            .finish_non_exhaustive()
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.synchronize(Access::Submit);
        self.notice_trip();
    }
}
