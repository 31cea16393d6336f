//! One robot's state, with its bindings and guards.
//!
//! Only `cpu` and `cuda` know how a tick is executed. Bindings, guard settings, faults, operation ids and snapshots are
//! the same for every device.

mod bindings;
mod cpu;
mod cuda;
mod driven;
mod exchange;
mod executor;
mod fault;
mod guards;
mod mapping;
mod operations;
mod ports;
mod profile;
mod recording;
mod snapshot;
mod state;

use std::sync::Arc;

use log::Level;

pub use self::bindings::BINDING_SETS;
use self::bindings::Bindings;
use self::executor::Executor;
pub(crate) use self::fault::Breach;
pub use self::fault::{Cause, Fault};
pub use self::guards::{Action, Guards, Values};
pub(crate) use self::guards::{ActiveGuards, Guard, nanoseconds};
pub use self::mapping::Mapping;
use self::operations::Operations;
pub use self::operations::{CudaSync, Operation};
pub(crate) use self::ports::{Packing, Rows, Side, element_label, ensure_same_ports};
pub use self::profile::{Profile, StepProfile};
pub use self::recording::RecordOptions;
use self::recording::Recording;
use self::state::State;
use crate::backend::DeviceError;
use crate::cache::{prefetch, prefetch_code};
use crate::error::{Error, Message, Result, Status};
use crate::pipeline::Pipeline;
use crate::telemetry::record::{Kind, Timing};
use crate::telemetry::{Collector, Events, monotonic_ns};

/// One robot's state. Instances of a pipeline share its weights and code, and keep it alive.
///
/// Calls that are marked real-time neither allocate, lock nor enter the kernel, even when they fail. They return a
/// bare [`Status`], and leave the explanation in [`Instance::message`]. Where a GPU is involved they call its driver,
/// which promises none of that. Dropping an instance waits for its work there.
pub struct Instance {
    pipeline: Pipeline,
    executor: Executor,
    state: State,
    output_packing: Packing,
    bindings: Bindings,
    guards: Arc<ActiveGuards>,
    operations: Operations,
    events: Events,
    /// Carries single writes and reads between a GPU and an instance on the CPU, from the first that needs it.
    staging: cuda::Staging,
    recording: Option<Box<Recording>>,
    /// The last tick's result, so that a run of equal failures is logged once.
    last_result: Result<(), Status>,
    pub(crate) message: Message,
}

/// How a tick stands between its computation and its commit.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Verdict {
    Computed,
    Refused(Breach),
    /// An earlier fault stands, so nothing was computed.
    Faulted,
}

impl Instance {
    /// Creates an instance in the pipeline's initial state, with the default [`Guards`].
    pub fn new(pipeline: &Pipeline) -> Result<Self> {
        let (guards, state) = (ActiveGuards::new(Guards::new(pipeline).settings, false), State::new(pipeline));
        let mut instance = Self {
            pipeline: pipeline.clone(),
            executor: Executor::new(pipeline, &guards.settings, &state)?,
            state,
            output_packing: Packing::of(pipeline.outputs()),
            bindings: Bindings::new(pipeline),
            guards,
            operations: Operations::new(),
            events: Events::new(),
            staging: cuda::Staging::default(),
            recording: None,
            last_result: Ok(()),
            message: Message::default(),
        };
        // This maps the pages of the code and the weights, so that the first tick is like the rest.
        instance.warm();
        instance.require_device().map_err(|status| Error::new(status, instance.message()))?;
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

    /// Runs one tick on binding set 0: latches the inputs, computes, and commits feedback and outputs. Real-time.
    ///
    /// A tick that fails commits nothing, and all outputs hold or take their safe values.
    pub fn step(&mut self) -> Result<(), Status> {
        self.step_set(0)
    }

    /// [`Instance::step`] on another set of bindings. Real-time.
    #[inline(never)]
    pub fn step_set(&mut self, set: usize) -> Result<(), Status> {
        Bindings::check(set, &mut self.message)?;
        if self.is_on_gpu() && self.recording.is_none() {
            return self.step_on_gpu(set);
        }
        let latch_ns = self.recording.is_some().then(monotonic_ns);
        let verdict = self.begin(set, None);
        let result = self.conclude(verdict, self.guards.settings.period_ns.unwrap_or(0));
        let result = self.deliver(set, result);
        if let Some(latch_ns) = latch_ns {
            self.record_tick(latch_ns, Timing { compute_ns: monotonic_ns() - latch_ns, ..Timing::default() });
        }
        result
    }

    /// Repeats the tick on scratch state, so that the next real one finds its code and weights in the caches.
    /// Call it over and over in the last moments before a tick that follows a sleep. Real-time.
    pub fn warm(&mut self) {
        self.drain();
        self.executor.warm(&self.guards.settings, &self.state);
        prefetch_code(&[Self::step_set as _, Self::begin as _, Self::conclude as _, Self::deliver as _]);
        prefetch(&self.guards.settings);
        self.bindings.prefetch();
    }

    /// Returns feedback and the segments' memory to their initial values, and ends any fault. There are no outputs
    /// until the next good tick. Bindings, written inputs and guards stay. Real-time.
    pub fn reset(&mut self) {
        self.restart(false);
    }

    /// Replaces the guard settings.
    pub fn set_guards(&mut self, guards: &Guards) -> Result<()> {
        self.exchange_guards(&mut guards.arm(&self.pipeline)?);
        Ok(())
    }

    /// The fault that stands, if any. On a GPU, that is as of the last operation that is known to be complete.
    pub fn fault(&self) -> Option<Fault> {
        self.state.progress.fault
    }

    /// Latches a fault on the caller's behalf. The next tick delivers the safe values. Real-time.
    pub fn trip(&mut self) {
        self.raise(Cause::Tripped);
    }

    /// Ends a fault, and starts the blends again. Feedback is as the last good tick left it. Real-time.
    pub fn clear(&mut self) -> Result<(), Status> {
        self.settle();
        match self.fault() {
            Some(fault) if fault.needs_reset => return Err(self.explain(fault, Status::Faulted)),
            Some(_) => {
                self.state.progress.fault = None;
                self.state.restart_blends();
                self.record_change(Kind::Clear);
            }
            None => {}
        }
        Ok(())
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

    /// The first half of a tick: latches the inputs and computes, unless the caller has an `breach`.
    #[inline(never)]
    pub(crate) fn begin(&mut self, set: usize, breach: Option<Breach>) -> Verdict {
        self.drain();
        let latched = self.executor.latch(self.bindings.set(set), self.recording.is_some());
        if self.recording.is_some() {
            self.record_latch();
        }
        if self.state.progress.fault.is_some() {
            return Verdict::Faulted;
        }
        let events = &mut self.events;
        let computed = latched.and(breach.map_or(Ok(()), Err)).and_then(|()| {
            self.executor.compute(&self.guards.settings, &mut self.state, &mut |line| events.log(Level::Info, line))
        });
        computed.map_or_else(Verdict::Refused, |()| Verdict::Computed)
    }

    /// The second half: commits all of the tick, or none of it.
    #[inline(never)]
    pub(crate) fn conclude(&mut self, verdict: Verdict, period_ns: i64) -> Result<(), Status> {
        let committed = match verdict {
            Verdict::Computed => self.executor.commit(&self.guards.settings, &mut self.state, period_ns).map_err(Some),
            Verdict::Refused(breach) => Err(Some(breach)),
            Verdict::Faulted => Err(None),
        };
        let result = committed.map_err(|breach| {
            self.settle();
            self.refuse(breach)
        });
        if self.recording.is_some() {
            self.record_verdict(verdict, period_ns, result);
        }
        self.advance(result, period_ns);
        result
    }

    /// Counts a tick that is over.
    #[inline]
    fn advance(&mut self, result: Result<(), Status>, period_ns: i64) {
        let progress = &mut self.state.progress;
        progress.ticks = progress.ticks.wrapping_add(1);
        if result.is_ok() {
            progress.blended_ns = progress.blended_ns.saturating_add(period_ns);
            (progress.is_ready, progress.has_left) = (true, true);
        }
        self.last_result = result;
    }

    /// Writes the outputs, if there are any, and the status to the bound tensors. Returns that status, unless a
    /// tensor on a GPU could not be written.
    #[inline(never)]
    fn deliver(&mut self, set: usize, result: Result<(), Status>) -> Result<(), Status> {
        let delivered = self.bindings.set(set).deliver(&self.output_packing, self.outputs(), result, |_| true);
        delivered.map_err(|cause| self.fail_on(cause)).and(result)
    }

    /// The outputs as they last left, packed. After queued ticks, [`Instance::fetch_outputs`] comes first.
    pub(crate) fn outputs(&self) -> Option<&[u8]> {
        self.state.progress.is_ready.then_some(&self.state.outputs)
    }

    /// Deals with a tick that was not committed: for a breach, or else for a fault that stands.
    #[cold]
    fn refuse(&mut self, breach: Option<Breach>) -> Status {
        let Some(breach) = breach else {
            self.make_safe();
            let status =
                |fault: Fault| if fault.cause == Cause::DeviceFault { Status::DeviceFault } else { Status::Faulted };
            return self.fault().map_or(Status::Faulted, |fault| self.explain(fault, status(fault)));
        };
        let fault = breach.at(self.state.progress.ticks, self.executor.segments_changed());
        let latches = breach.latches || fault.needs_reset;
        if latches {
            self.state.progress.fault = Some(fault);
            self.make_safe();
        }
        let status = self.explain(fault, breach.status());
        if latches || self.last_result != Err(status) {
            self.events
                .log(if latches { Level::Error } else { Level::Warn }, format_args!("{}", self.message.as_str()));
        }
        status
    }

    fn explain(&mut self, fault: Fault, status: Status) -> Status {
        let what = fault.describe(&self.pipeline, self.executor.failure().as_str());
        let outcome = if self.state.progress.fault.is_some() { fault.remedy() } else { "the tick was skipped" };
        self.message.fail(status, format_args!("{what} ({outcome})"))
    }

    fn make_safe(&mut self) {
        if self.state.progress.is_ready {
            self.guards.make_safe(self.pipeline.outputs(), &mut self.state.outputs);
        }
    }

    /// Latches a fault between ticks. An earlier one keeps its record.
    pub(crate) fn raise(&mut self, cause: Cause) {
        self.settle();
        if self.fault().is_none() {
            self.refuse(Some(Breach::new(cause, Action::Latch)));
            self.record_change(Kind::Trip);
        }
    }

    /// Latches the failure of a driver call, whose text the executor holds. It outranks any other fault.
    #[cold]
    fn lose_device(&mut self) -> Status {
        let is_known = self.fault().is_some_and(|fault| fault.cause == Cause::DeviceFault);
        self.refuse((!is_known).then(|| Breach::new(Cause::DeviceFault, Action::Latch)))
    }

    /// [`Instance::lose_device`] for a call that copied a tensor, outside the executor.
    #[cold]
    fn fail_on(&mut self, cause: DeviceError) -> Status {
        if let Executor::Cuda(cuda) = &mut self.executor {
            cuda.abandon(cause.into());
        }
        cause.explain(self.executor.failure());
        self.lose_device()
    }

    /// A reset. In a running loop the robot still follows the last outputs, so there they are kept.
    pub(crate) fn restart(&mut self, keeps_outputs: bool) {
        self.settle();
        self.executor.reset();
        self.state.restart_blends();
        let progress = &mut self.state.progress;
        progress.is_ready &= keeps_outputs;
        (progress.fault, progress.has_accepted) = (None, false);
        self.record_change(Kind::Reset);
    }

    /// Puts settings in force and hands back the old ones, so that the caller chooses where they are freed.
    pub(crate) fn exchange_guards(&mut self, guards: &mut Arc<ActiveGuards>) {
        self.settle();
        std::mem::swap(&mut self.guards, guards);
        self.record_change(Kind::Guards);
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.drain();
    }
}
