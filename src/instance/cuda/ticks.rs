//! Requests for ticks and their halves, and what their reports say.

use bytemuck::Zeroable;

use super::ledger::Ledger;
use super::ring::{Berth, Job};
use super::{Executor, Host, Latest, Orderings, Refusal, UNORDERED};
use crate::backend::cuda::records::{Kind, Report, Request, Transfer};
use crate::backend::cuda::{Call, Machine, Queue, Work};
use crate::instance::bindings::{BindingSet, Latch};
use crate::instance::fault::{Breach, Cause};
use crate::instance::guards::{Action, Settings};
use crate::instance::state::State;

/// Outputs up to this size cost nothing to send along with a report, which spares a later read its own copy.
const ALWAYS_REPORTED_BYTES: usize = 4096;

/// The steps before the plan's, and after them.
pub(super) fn edges(ledger: &Ledger, machine: &Machine) -> [Vec<Work>; 2] {
    let mut before = ledger.steps(machine, &[Kind::Begin, Kind::Latch, Kind::Admit]);
    before.extend(ledger.stashes(machine, true));
    // Outputs may lie in a segment's memory, but only a tick that commits nothing puts that back.
    let mut after = ledger.stashes(machine, false);
    after.extend(ledger.steps(machine, &[Kind::Stage, Kind::Commit, Kind::Finish]));
    [before, after]
}

impl Executor {
    /// Notes where the next launch finds each input. Those that it cannot reach are copied now, as all are for
    /// a recording.
    pub fn latch(&mut self, bindings: &BindingSet, is_recorded: bool) -> Result<(), Breach> {
        self.transfers.fill(Transfer::zeroed());
        let mut unbound = None;
        for (input, binding) in bindings.inputs.iter().enumerate() {
            match self.held[input].latch(binding.as_deref()) {
                Latch::Written if is_recorded => self.fetch_input(input),
                Latch::Written => {}
                Latch::Unbound => unbound = unbound.or(Some(input)),
                Latch::Bound(source) => match source.transfer(self.gpu()).filter(|_| !is_recorded) {
                    Some(transfer) => (self.transfers[input], self.inputs[input].1) = (transfer, Latest::Device),
                    None => {
                        source.load(self.ledger.input_mut(input)).unwrap_or_else(|cause| self.abandon(cause));
                        self.inputs[input].1 = Latest::Host;
                    }
                },
            }
        }
        self.lost().or(unbound.map(Breach::unbound)).map_or(Ok(()), Err)
    }

    /// Writes the next request, with the inputs that only the host has.
    fn post(&mut self, request: Request, reports_outputs: bool, berth: Berth) {
        for (input, (dtype, latest)) in self.inputs.iter_mut().enumerate() {
            if request.computes != 0 && *latest == Latest::Host {
                let data = self.ring.stage(berth, self.ledger.inputs.range(input), self.ledger.input(input)).into();
                (self.transfers[input], *latest) =
                    (Transfer { data, dtype: *dtype as u32, ..Transfer::zeroed() }, Latest::Both);
            }
        }
        let outputs = if reports_outputs { self.ring.output_address(berth, 0) } else { 0 };
        let request = Request { report: self.ring.report_address(berth).into(), outputs: outputs.into(), ..request };
        self.ring.request(&request, &self.transfers);
        self.transfers.fill(Transfer::zeroed());
    }

    fn play_tick(&mut self, queue: &Queue<'_>) -> Call<()> {
        // SAFETY: the executor owns the script and its memory, and waits before it frees them. Bound tensors outlive
        // their operations by contract.
        unsafe { self.machine.play(queue, &self.tick, &mut self.failure) }
    }

    pub(super) fn play_second_half(&mut self, queue: &Queue<'_>) -> Call<()> {
        // SAFETY: as in `play_tick`.
        unsafe { self.machine.play(queue, &self.second_half, &mut self.failure) }
    }

    /// Queues a whole tick.
    pub(super) fn submit(
        &mut self,
        host: Host<'_>,
        set: usize,
        bindings: &BindingSet,
        orderings: Orderings,
    ) -> Result<(), Refusal> {
        self.enqueue(host, orderings, |this, queue, berth| {
            let objection = this.latch(bindings, false).err();
            this.loss.map_or(Ok(()), Err)?;
            let mut reports_outputs = this.ledger.outputs.bytes <= ALWAYS_REPORTED_BYTES;
            for (nth, sink) in bindings.outputs.iter().chain([&bindings.status]).enumerate() {
                match sink.as_ref().map(|sink| sink.transfer(this.gpu())) {
                    Some(Some(transfer)) => this.transfers[this.inputs.len() + nth] = transfer,
                    Some(None) => reports_outputs |= nth < bindings.outputs.len(),
                    None => {}
                }
            }
            let (period_ns, imposed_cause) =
                (host.guards.period_ns.unwrap_or(0), objection.map_or(0, |breach| breach.cause as u32));
            this.post(
                Request { period_ns, computes: 1, commits: 1, imposed_cause, ..Request::zeroed() },
                reports_outputs,
                berth,
            );
            this.play_tick(queue)?;
            Ok(Job::Tick { set, period_ns, objection, reports_outputs })
        })
    }

    /// Runs a part of a tick while nothing else is in flight, and waits for it. `None` if the device has failed.
    pub(super) fn run_part(
        &mut self,
        host: Host<'_>,
        request: Request,
        play: impl FnOnce(&mut Self, &Queue<'_>) -> Call<()>,
    ) -> Option<Berth> {
        let queued = self.enqueue(host, UNORDERED, |this, queue, berth| {
            this.post(request, request.commits != 0, berth);
            play(this, queue).map(|()| Job::Part)
        });
        queued.ok()?;
        self.has_landed(1, None);
        self.ring.flights.pop_front().map(|flight| flight.berth).filter(|_| self.loss.is_none())
    }

    pub fn compute(&mut self, guards: &Settings, state: &mut State) -> Result<(), Breach> {
        let berth =
            self.run_part(Host { guards, state }, Request { computes: 1, ..Request::zeroed() }, Self::play_tick);
        self.absorb(berth, false, state)
    }

    pub fn commit(&mut self, guards: &Settings, state: &mut State, period_ns: i64) -> Result<(), Breach> {
        let request = Request { period_ns, commits: 1, ..Request::zeroed() };
        let berth = self.run_part(Host { guards, state }, request, Self::play_second_half);
        self.absorb(berth, true, state)?;
        self.segments_changed = false;
        Ok(())
    }

    /// Computes on the inputs that the device holds, and leaves no trace in the state.
    pub(super) fn rehearse(
        &mut self,
        host: Host<'_>,
        play: impl FnOnce(&mut Self, &Queue<'_>) -> Call<()>,
    ) -> Option<Report> {
        // A latch that no launch followed may name tensors that are gone.
        self.transfers.fill(Transfer::zeroed());
        let berth = self.run_part(host, Request { computes: 1, rehearses: 1, ..Request::zeroed() }, play)?;
        Some(self.ring.report(berth))
    }

    pub fn warm(&mut self, guards: &Settings, state: &State) {
        let failure = self.failure.clone();
        self.rehearse(Host { guards, state }, Self::play_tick);
        self.failure = failure;
    }

    /// Takes a complete launch's report into the host's state, and returns its objection.
    pub(super) fn absorb(&mut self, berth: Option<Berth>, has_outputs: bool, state: &mut State) -> Result<(), Breach> {
        let (None, Some(berth)) = (self.loss, berth) else { return self.lost().map_or(Ok(()), Err) };
        let report = self.ring.report(berth);
        let cause = Cause::from_code(report.cause as i32);
        if has_outputs && (state.progress.is_ready || report.is_good != 0) {
            state.outputs.copy_from_slice(self.ring.outputs(berth, 0..state.outputs.len()));
            self.outputs_are_stale = false;
        }
        (state.clamps, state.progress.has_accepted) =
            (state.clamps + u64::from(report.clamps), report.has_accepted != 0);
        self.accepted_is_stale = true;
        self.segments_changed =
            report.has_computed != 0 && self.machine.program.layout.segments.iter().any(|it| !it.is_empty());

        let Some(cause) = cause else { return Ok(()) };
        let breach = Breach::new(cause, if report.latches != 0 { Action::Latch } else { Action::Skip });
        if cause == Cause::FailedTick {
            self.machine.explain(&report.trouble, &mut self.failure);
            return Err(breach);
        }
        Err(breach.port(report.port as usize).element(report.element as usize, report.value))
    }
}
