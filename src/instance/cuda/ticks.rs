//! Requests for ticks and their halves, and what their reports say.

use bytemuck::Zeroable;

use super::device_state::DeviceState;
use super::ring::{Job, RingSlot};
use super::{Executor, Host, Latest, Orderings, Refusal, UNORDERED};
use crate::backend::cuda::records::{Kind, Report, Request, Transfer};
use crate::backend::cuda::{Call, Machine, Queue, Work};
use crate::instance::bindings::{BindingSet, Sample};
use crate::instance::fault::{Breach, Cause};
use crate::instance::guards::{Action, ActiveGuards};
use crate::instance::pace::Pace;
use crate::instance::state::{Committed, State};

/// Outputs up to this size cost nothing to send along with a report, which spares a later read its own copy.
const ALWAYS_REPORTED_BYTES: usize = 4096;

/// The steps before the plan's, and after them.
pub(super) fn edges(device: &DeviceState, machine: &Machine) -> [Vec<Work>; 2] {
    let mut before = device.steps(machine, &[Kind::Begin, Kind::Sample, Kind::Admit]);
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
    fn post(&mut self, request: Request, reports_outputs: bool, slot: RingSlot) {
        for (input, (dtype, latest)) in self.inputs.iter_mut().enumerate() {
            if request.computes != 0 && *latest == Latest::Host {
                let data = self.ring.stage(slot, self.device.inputs.range(input), self.device.input(input)).into();
                (self.transfers[input], *latest) =
                    (Transfer { data, dtype: *dtype as u32, ..Transfer::zeroed() }, Latest::Both);
            }
        }
        let outputs = if reports_outputs { self.ring.output_address(slot, 0) } else { 0 };
        let request = Request { report: self.ring.report_address(slot).into(), outputs: outputs.into(), ..request };
        self.ring.request(&request, &self.transfers);
        self.transfers.fill(Transfer::zeroed());
    }

    fn launch_tick(&mut self, queue: &Queue<'_>) -> Call<()> {
        // SAFETY: the executor owns the sequence and its memory, and waits before it frees them. Bound tensors outlive
        // their operations by contract.
        unsafe { self.machine.launch(queue, &self.tick, &mut self.failure) }
    }

    pub(super) fn launch_second_half(&mut self, queue: &Queue<'_>) -> Call<()> {
        // SAFETY: as in `launch_tick`.
        unsafe { self.machine.launch(queue, &self.second_half, &mut self.failure) }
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

    /// Runs a part of a tick while nothing else is in flight, and waits for it. `None` if the device has failed.
    pub(super) fn run_part(
        &mut self,
        host: Host<'_>,
        request: Request,
        launch: impl FnOnce(&mut Self, &Queue<'_>) -> Call<()>,
    ) -> Option<RingSlot> {
        let queued = self.enqueue(host, UNORDERED, |this, queue, slot| {
            this.post(request, request.commits != 0, slot);
            launch(this, queue).map(|()| Job::Part)
        });
        queued.ok()?;
        self.is_complete(1, None);
        self.ring.pending.pop_front().map(|operation| operation.slot).filter(|_| self.loss.is_none())
    }

    pub fn compute(&mut self, guards: &ActiveGuards, state: &mut State) -> Result<(), Breach> {
        let slot =
            self.run_part(Host { guards, state }, Request { computes: 1, ..Request::zeroed() }, Self::launch_tick);
        self.absorb(slot, state).map(drop)
    }

    pub fn commit(&mut self, guards: &ActiveGuards, state: &mut State, pace: &Pace) -> Result<(), Breach> {
        let request = Request { pace: bytemuck::cast(*pace), commits: 1, ..Request::zeroed() };
        let slot = self.run_part(Host { guards, state }, request, Self::launch_second_half);
        self.absorb_commit(slot, pace, true, state)
    }

    /// Computes on the inputs that the device holds, and leaves no trace in the state.
    pub(super) fn dry_run(
        &mut self,
        host: Host<'_>,
        launch: impl FnOnce(&mut Self, &Queue<'_>) -> Call<()>,
    ) -> Option<Report> {
        // A sample that no launch followed may name tensors that are gone.
        self.transfers.fill(Transfer::zeroed());
        let slot = self.run_part(host, Request { computes: 1, is_dry_run: 1, ..Request::zeroed() }, launch)?;
        Some(self.ring.report(slot))
    }

    pub fn warm(&mut self, guards: &ActiveGuards, state: &State) {
        let failure = self.failure.clone();
        self.dry_run(Host { guards, state }, Self::launch_tick);
        self.failure = failure;
    }

    /// Takes the report of a launch that was to commit. `has_outputs` if the launch sent them along.
    pub(super) fn absorb_commit(
        &mut self,
        slot: Option<RingSlot>,
        pace: &Pace,
        has_outputs: bool,
        state: &mut State,
    ) -> Result<(), Breach> {
        let (slot, report) = self.absorb(slot, state)?;
        if has_outputs {
            state.pending.copy_from_slice(self.ring.outputs(slot, 0..state.pending.len()));
        }
        (self.outputs_are_stale, self.segments_changed) = (!has_outputs, false);
        state.committed = Committed { period_ns: pace.period_ns, is_behind: report.is_behind != 0 };
        Ok(())
    }

    /// Takes a complete launch's report into the host's state, and returns it, or else its breach.
    fn absorb(&mut self, slot: Option<RingSlot>, state: &mut State) -> Result<(RingSlot, Report), Breach> {
        self.lost().map_or(Ok(()), Err)?;
        let slot = slot.expect("only a lost device runs nothing");
        let report = self.ring.report(slot);
        (state.clamps, state.has_accepted) = (state.clamps + u64::from(report.clamps), report.has_accepted != 0);
        self.history_is_stale = true;
        self.segments_changed =
            report.has_computed != 0 && self.machine.program.layout.segments.iter().any(|it| !it.is_empty());

        if report.is_good != 0 {
            return Ok((slot, report));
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
