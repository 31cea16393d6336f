//! Requests for ticks, and what their reports say.

use bytemuck::Zeroable;

use super::device_state::DeviceState;
use super::ring::{Job, RingSlot};
use super::{Executor, Host, Latest, Orderings, Refusal, UNORDERED};
use crate::backend::cuda::records::{Kind, Report, Request, Transfer};
use crate::backend::cuda::{Call, Machine, Queue, Work};
use crate::instance::bindings::{BindingSet, Sample};
use crate::instance::fault::{Breach, Cause};
use crate::instance::guards::Action;
use crate::instance::pace::Pace;
use crate::instance::state::{Committed, State};

/// Outputs up to this size cost nothing to send along with a report, which spares a later read its own copy.
const ALWAYS_REPORTED_BYTES: usize = 4096;

/// The steps before the plan's, and after them.
pub(super) fn edges(device: &DeviceState, machine: &Machine) -> [Vec<Work>; 2] {
    let mut before = device.steps(machine, &[Kind::Begin, Kind::Feed, Kind::Sample, Kind::Admit]);
    before.extend(device.backups(machine, true));
    // Outputs may lie in a segment's memory, but only a tick that commits nothing puts that back.
    let mut after = device.backups(machine, false);
    after.extend(device.steps(machine, &[Kind::Stage, Kind::Commit, Kind::Finish]));
    [before, after]
}

impl Executor {
    /// Notes where the next launch finds each input. Those that it cannot reach are copied now, as all are with
    /// `on_host`.
    pub fn sample(&mut self, bindings: &BindingSet, on_host: bool) -> Result<(), Breach> {
        self.transfers.fill(Transfer::zeroed());
        if self.is_overdue() {
            return Err(Breach::new(Cause::Deadline, Action::Skip));
        }
        let mut unbound = None;
        for (input, binding) in bindings.inputs.iter().enumerate() {
            match self.held[input].sample(binding.as_deref()) {
                Sample::Written if on_host => self.fetch_input(input),
                Sample::Written => {}
                Sample::Unbound => unbound = unbound.or(Some(input)),
                Sample::Bound(source) => match self.gpu().transfer(source).filter(|_| !on_host) {
                    Some(transfer) => (self.transfers[input], self.inputs[input].1) = (transfer, Latest::Device),
                    None => {
                        source.load(self.device.input_mut(input)).unwrap_or_else(|cause| self.abandon(cause.into()));
                        self.inputs[input].1 = Latest::Host;
                    }
                },
            }
        }
        self.lost().or(unbound.map(Breach::unbound)).map_or(Ok(()), Err)
    }

    /// Writes the next request, with the inputs that only the host has.
    pub(super) fn post(&mut self, request: Request, reports_outputs: bool, slot: RingSlot) {
        for (input, (dtype, latest)) in self.inputs.iter_mut().enumerate() {
            if request.computes != 0 && *latest == Latest::Host {
                let data = self.ring.stage(slot, self.device.inputs.range(input), self.device.input(input)).into();
                (self.transfers[input], *latest) =
                    (Transfer { data, dtype: *dtype as u32, ..Transfer::zeroed() }, Latest::Both);
            }
        }
        let outputs = if reports_outputs { self.ring.output_address(slot, 0) } else { 0 };
        let feedback = self.feedback_due.take();
        let request = Request {
            report: self.ring.report_address(slot).into(),
            outputs: outputs.into(),
            feeds: feedback.is_some().into(),
            feedback_guard: feedback.map_or(0, |action| action as u32),
            ..request
        };
        self.accepted_are_stale |= request.computes != 0;
        self.ring.request(&request, &self.transfers);
        self.transfers.fill(Transfer::zeroed());
    }

    pub(super) fn launch_tick(&mut self, queue: &Queue<'_>) -> Call<()> {
        // SAFETY: the executor owns the sequence and its memory, and waits before it frees them. Bound tensors outlive
        // their operations by contract.
        unsafe { self.machine.launch(queue, &self.tick, &mut self.failure) }
    }

    /// Queues a whole tick.
    pub(super) fn submit(
        &mut self,
        host: Host<'_>,
        set: usize,
        bindings: &BindingSet,
        pace: &Pace,
        orderings: Orderings,
    ) -> Result<(), Refusal> {
        self.enqueue(host, orderings, |this, queue, slot| {
            let imposed = this.sample(bindings, false).err();
            this.loss.map_or(Ok(()), Err)?;
            let mut reports_outputs = this.device.outputs.bytes <= ALWAYS_REPORTED_BYTES;
            for (nth, sink) in bindings.outputs.iter().chain([&bindings.status]).enumerate() {
                match sink.as_ref().map(|sink| this.gpu().transfer(sink)) {
                    Some(Some(transfer)) => this.transfers[this.inputs.len() + nth] = transfer,
                    Some(None) => reports_outputs |= nth < bindings.outputs.len(),
                    None => {}
                }
            }
            let imposed_cause = imposed.map_or(0, |breach| breach.cause as u32);
            this.post(
                Request { pace: bytemuck::cast(*pace), computes: 1, commits: 1, imposed_cause, ..Request::zeroed() },
                reports_outputs,
                slot,
            );
            this.launch_tick(queue)?;
            Ok(Job::Tick { set, pace: *pace, imposed, reports_outputs })
        })
    }

    /// Computes on the inputs that the device holds, and leaves no trace in the state.
    pub(super) fn dry_run(
        &mut self,
        host: Host<'_>,
        launch: impl FnOnce(&mut Self, &Queue<'_>) -> Call<()>,
    ) -> Option<Report> {
        // A sample that no launch followed may name tensors that are gone.
        self.transfers.fill(Transfer::zeroed());
        let queued = self.enqueue(host, UNORDERED, |this, queue, slot| {
            this.post(Request { computes: 1, is_dry_run: 1, ..Request::zeroed() }, false, slot);
            launch(this, queue).map(|()| Job::Part)
        });
        queued.ok()?;
        self.is_complete(1, None);
        let slot = self.ring.pending.pop_front()?.slot;
        self.loss.is_none().then(|| self.ring.report(slot))
    }

    /// Takes the report of a launch that was to commit. `has_outputs` if the launch sent them along.
    pub(super) fn absorb_commit(
        &mut self,
        slot: RingSlot,
        pace: &Pace,
        has_outputs: bool,
        state: &mut State,
    ) -> Result<(), Breach> {
        self.history_is_stale = true;
        let report = self.absorb(slot, state)?;
        state.clamps += u64::from(report.output_clamps);
        if has_outputs {
            state.pending.copy_from_slice(self.ring.outputs(slot, 0..state.pending.len()));
        }
        (self.outputs_are_stale, self.segments_changed) = (!has_outputs, false);
        state.committed = Committed { period_ns: pace.period_ns, is_behind: report.is_behind != 0 };
        Ok(())
    }

    pub(super) fn has_segments(&self) -> bool {
        self.machine.program.layout.segments.iter().any(|it| !it.is_empty())
    }

    /// Takes a complete launch's report into the host's state, and returns it, or else its breach.
    pub(super) fn absorb(&mut self, slot: RingSlot, state: &mut State) -> Result<Report, Breach> {
        self.lost().map_or(Ok(()), Err)?;
        let report = self.ring.report(slot);
        (state.clamps, state.has_accepted) = (state.clamps + u64::from(report.input_clamps), report.has_accepted != 0);
        self.segments_changed = report.has_computed != 0 && self.has_segments();

        if report.is_good != 0 {
            return Ok(report);
        }
        // A fault that stands has no cause here, and the host knows it.
        let cause = Cause::from_code(report.cause as i32).unwrap_or(Cause::Tripped);
        let breach = Breach::new(cause, if report.latches != 0 { Action::Latch } else { Action::Skip });
        if cause == Cause::FailedTick {
            self.machine.explain(&report.failure, &mut self.failure);
            return Err(breach);
        }
        let breach = breach.port(report.port as usize).element(report.element as usize, report.value);
        Err(if cause == Cause::Tilt { breach.tilt(report.value) } else { breach })
    }
}
