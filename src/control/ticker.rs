//! The loop's logic: a state machine that says when it is next due, and acts when it is told that the time has come.
//! It never waits, so it behaves the same on every clock.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::callbacks::{Callbacks, Inputs, Outputs};
use super::frame::Frame;
use super::queue::Server;
use super::reader::Outbox;
use super::requests::{Command, QUEUE_LENGTH};
use super::writer::Inbox;
use super::{NOT_TRIGGERED, Shared};
use crate::cache::{prefetch, prefetch_code};
use crate::error::{Message, Status};
use crate::instance::{Action, Breach, Cause, Guard, Instance, Packing, Verdict};
use crate::telemetry::record::Timing;

/// One period's work.
#[derive(Clone, Copy)]
pub(super) struct Turn {
    /// When the inputs should have been latched, and when they were.
    due: i64,
    latched: i64,
    /// Whether the thread woke a period or more late.
    overslept: bool,
    timing: Timing,
}

#[derive(Clone, Copy)]
pub(super) enum Phase {
    Idle,
    /// Computed, but not committed until `until`, which only injected time puts in the future.
    Computing {
        turn: Turn,
        verdict: Verdict,
        until: i64,
    },
    /// The frame is ready to leave at `until`. There is no turn if no tick was attempted.
    Holding {
        turn: Option<Turn>,
        until: i64,
    },
}

pub(super) struct Ticker {
    pub shared: Arc<Shared>,
    pub instance: Instance,
    pub callbacks: Box<dyn Callbacks>,
    pub requests: Server<Command, QUEUE_LENGTH>,
    /// Each writer's, at the index of its first input.
    pub inboxes: Vec<Option<Inbox>>,
    pub outboxes: Vec<Option<Outbox>>,
    /// When each input was last measured.
    pub arrivals: Vec<Option<i64>>,
    pub frame: Frame,
    packing: Packing,
    pub phase: Phase,
    /// The next latch of a periodic loop that has been started.
    pub next_latch: Option<i64>,
    last_latch: Option<i64>,
    /// The latch time from which the outputs age, for the guard that latches.
    pub fresh_since: Option<i64>,
    pub misses_in_a_row: u32,
    pub has_begun: bool,
    pub is_paused: bool,
    /// How late the thread woke for the coming tick, if it slept.
    pub wake_delay: Option<i64>,
    /// How long the last good tick took, and so how long a repeat for warming may take.
    pub last_compute: i64,
}

impl Ticker {
    pub fn new(
        shared: Arc<Shared>,
        instance: Instance,
        callbacks: Box<dyn Callbacks>,
        requests: Server<Command, QUEUE_LENGTH>,
    ) -> Self {
        let (inputs, now) = (0..shared.pipeline.inputs().len(), shared.time.now());
        Self {
            inboxes: inputs.clone().map(|_| None).collect(),
            outboxes: Vec::new(),
            arrivals: inputs.map(|input| instance.is_written(input).then_some(now)).collect(),
            frame: Frame::new(&shared.pipeline),
            packing: Packing::of(shared.pipeline.outputs()),
            phase: Phase::Idle,
            next_latch: None,
            last_latch: None,
            fresh_since: None,
            misses_in_a_row: 0,
            has_begun: false,
            is_paused: false,
            wake_delay: None,
            last_compute: 0,
            shared,
            instance,
            callbacks,
            requests,
        }
    }

    /// Starts the blends, and fixes the first latch, at `earliest` or on the epoch's first beat from then on.
    pub fn begin(&mut self, earliest: i64) {
        self.instance.set_time(Some(self.shared.time.now()));
        self.instance.start_blends();
        self.has_begun = true;
        let schedule = self.shared.schedule;
        self.next_latch = schedule.beat().map(|period| {
            let epoch = schedule.epoch.unwrap_or(earliest);
            epoch + periods_to_reach(earliest - epoch, period) * period
        });
    }

    /// When [`Ticker::act`] should next be called.
    pub fn due(&self) -> Option<i64> {
        match self.phase {
            Phase::Idle if self.shared.schedule.is_triggered => {
                // Acquire: inputs that were committed before the trigger are visible.
                Some(self.shared.trigger_time.load(Ordering::Acquire)).filter(|&time| time != NOT_TRIGGERED)
            }
            Phase::Idle => self.next_latch,
            Phase::Computing { until, .. } | Phase::Holding { until, .. } => Some(until),
        }
    }

    /// Brings a tick into the caches: the instance's part by repeating it, and the loop's by asking for it.
    pub fn warm(&mut self) {
        self.instance.warm();
        prefetch_code(&[
            Self::serve_requests as _,
            Self::act as _,
            Self::commit as _,
            Self::stage as _,
            Self::publish as _,
        ]);
        prefetch(self);
        prefetch(&self.arrivals[..]);
        prefetch(&self.shared.schedule);
        prefetch(&self.shared.injected_ns);
    }

    #[inline(never)]
    pub fn act(&mut self) {
        match self.phase {
            Phase::Idle => self.latch(),
            Phase::Computing { turn, verdict, .. } => self.commit(turn, verdict),
            Phase::Holding { turn, until } => self.release(turn, until),
        }
    }

    /// Ends the tick in progress, if any, without releasing it, so that the instance is between ticks.
    pub fn abandon(&mut self) {
        if let Phase::Computing { turn, verdict, .. } = self.phase {
            self.commit(turn, verdict);
        }
        if let Phase::Holding { turn: Some(turn), .. } = std::mem::replace(&mut self.phase, Phase::Idle) {
            self.instance.record_tick(turn.latched, turn.timing);
        }
    }

    fn latch(&mut self) {
        self.serve_requests();
        let now = self.shared.time.now();
        let (due, overslept) = self.take_turn(now);
        let wake_delay = self.wake_delay.take();
        wake_delay.inspect(|&delay| self.shared.counters.wake_delay.record(delay));
        let hold = if self.is_paused { Some(Status::Paused) } else { self.gather(now).err() };
        if let Some(status) = hold {
            self.stage(Err(status), None);
            self.phase = Phase::Holding { turn: None, until: due + self.shared.schedule.latency };
            return;
        }

        let latched = self.shared.time.now();
        self.instance.set_time(Some(latched));
        let objection = self.judge_input_ages(latched);
        let verdict = self.instance.begin(0, objection);
        let turn = Turn {
            due,
            latched,
            overslept,
            timing: Timing { wake_delay_ns: wake_delay.unwrap_or(0), ..Timing::default() },
        };
        match self.shared.injected_ns.load(Ordering::Relaxed) {
            0 => self.commit(turn, verdict),
            injected => self.phase = Phase::Computing { turn, verdict, until: latched + injected },
        }
    }

    /// Returns when this tick was due, and whether whole periods were slept through.
    fn take_turn(&mut self, now: i64) -> (i64, bool) {
        let (Some(period), Some(due)) = (self.shared.schedule.beat(), self.next_latch) else {
            // A trigger that came during the last tick counts from now.
            let triggered = self.shared.trigger_time.swap(NOT_TRIGGERED, Ordering::AcqRel);
            self.shared.counters.skipped_periods.add(self.shared.merged_triggers.swap(0, Ordering::Relaxed));
            return (if self.wake_delay.is_some() { triggered } else { now }, false);
        };
        let skipped = (now - due).max(0) / period;
        self.shared.counters.skipped_periods.add(skipped as u64);
        self.next_latch = Some(due + (skipped + 1) * period);
        (due + skipped * period, skipped > 0)
    }

    /// Takes in the mailboxes and the callback's data. Fails until every input has arrived once.
    fn gather(&mut self, time: i64) -> Result<(), Status> {
        let Self { shared, instance, arrivals, .. } = self;
        self.inboxes.iter_mut().flatten().for_each(|inbox| inbox.empty_into(instance, arrivals));
        if self.callbacks.latch(&mut Inputs { shared, instance, arrivals, time }) {
            (0..arrivals.len())
                .filter(|&input| instance.is_bound(input))
                .for_each(|input| arrivals[input] = Some(time));
        }
        if arrivals.contains(&None) { Err(Status::NotReady) } else { Ok(()) }
    }

    /// Counts the stale inputs, and returns the gravest objection to them.
    fn judge_input_ages(&self, now: i64) -> Option<Breach> {
        let mut objection: Option<Breach> = None;
        for (input, (guards, arrival)) in self.instance.armed().settings.inputs.iter().zip(&self.arrivals).enumerate() {
            if let (Some(Guard { bound, action }), Some(arrival)) = (guards.max_age_ns, arrival)
                && now.saturating_sub(*arrival) > bound
            {
                self.shared.counters.stale_inputs.add(1);
                if action != Action::Clamp && objection.is_none_or(|first| !first.latches && action == Action::Latch) {
                    objection = Some(Breach::new(Cause::StaleInput, action).port(input));
                }
            }
        }
        objection
    }

    #[inline(never)]
    fn commit(&mut self, mut turn: Turn, verdict: Verdict) {
        let (schedule, computed) = (self.shared.schedule, self.shared.time.now());
        let is_late = turn.overslept || schedule.deadline().is_some_and(|deadline| computed > turn.due + deadline);
        self.misses_in_a_row = if is_late { self.misses_in_a_row.saturating_add(1) } else { 0 };
        let too_many = self.instance.armed().settings.max_misses.filter(|guard| self.misses_in_a_row > guard.bound);
        let objection = match too_many {
            _ if self.outputs_expire_by(computed.max(turn.due + schedule.latency)) => {
                Some((Cause::StaleOutput, Action::Latch))
            }
            Some(Guard { action, .. }) if action != Action::Clamp => Some((Cause::Deadline, action)),
            _ => None,
        };
        let verdict = match (verdict, objection) {
            (Verdict::Computed, Some((cause, action))) => Verdict::Refused(Breach::new(cause, action)),
            _ => verdict,
        };
        // A trigger that comes early leaves the robot less time to move.
        let elapsed = self.last_latch.replace(turn.latched).map(|last| turn.latched - last);
        let period = schedule.beat().or([schedule.period, elapsed].into_iter().flatten().min()).unwrap_or(0);
        let result = self.instance.conclude(verdict, period);
        let done = self.shared.time.now();

        turn.timing.compute_ns = done - turn.latched;
        if result.is_ok() {
            self.last_compute = turn.timing.compute_ns;
        }
        self.shared.counters.missed_deadlines.add(is_late.into());
        self.shared.counters.failed_ticks.add(result.is_err().into());
        if let (Some(period), Some(next)) = (schedule.beat(), &mut self.next_latch) {
            let skipped = periods_to_reach(done - *next, period);
            self.shared.counters.skipped_periods.add(skipped as u64);
            *next += skipped * period;
        }
        self.stage(result, Some(turn.latched));
        self.phase = Phase::Holding {
            turn: Some(turn),
            until: if schedule.latency > 0 { turn.due + schedule.latency } else { done },
        };
    }

    /// Whether a reader could find the outputs stale by then, where that must latch.
    fn outputs_expire_by(&self, time: i64) -> bool {
        let latching = self.instance.armed().settings.max_output_age_ns.filter(|guard| guard.action == Action::Latch);
        latching.zip(self.fresh_since).is_some_and(|(guard, since)| time - since > guard.bound)
    }

    fn release(&mut self, turn: Option<Turn>, due: i64) {
        self.phase = Phase::Idle;
        let Some(mut turn) = turn else {
            self.publish();
            return;
        };
        // The thread may have been kept from running since the commit, or the ticks may all be failing.
        let has_expired = self.outputs_expire_by(self.shared.time.now()) && self.instance.fault().is_none();
        let released = if has_expired { self.shared.time.now() } else { self.publish() };
        turn.timing.release_error_ns = released - due;
        self.instance.record_tick(turn.latched, turn.timing);
        if has_expired {
            self.instance.raise(Cause::StaleOutput);
            self.stage(Err(Status::Faulted), None);
            self.publish();
        }

        let counters = &self.shared.counters;
        counters.compute.record(turn.timing.compute_ns);
        counters.release_error.record(turn.timing.release_error_ns);
        counters.clamps.add(self.instance.take_clamps());
        counters.set_recording(self.instance.recording().unwrap_or_default());
        counters.ticks.add(1);
    }

    /// Makes the frame ready to leave. `latched` is the latch time of the tick that gave `result`, if one did.
    #[inline(never)]
    pub fn stage(&mut self, result: Result<(), Status>, latched: Option<i64>) {
        let (Frame { label, outputs, safe, previous }, guards) = (&mut self.frame, self.instance.armed());
        if let (Ok(()), Some(latched)) = (result, latched) {
            label.previous_latch_time = (label.reading.sequence > 0).then_some(label.reading.latch_time);
            previous.copy_from_slice(&outputs[..previous.len()]);
            label.reading.sequence += 1;
            label.reading.tick = self.instance.ticks().wrapping_sub(1);
            label.reading.latch_time = latched;
        }
        label.reading.fault = self.instance.fault();
        label.reading.status = if label.reading.fault.is_some() { Err(Status::Faulted) } else { result };
        let schedule = self.shared.schedule;
        let by_default =
            schedule.period.map(|period| Guard { bound: schedule.latency + 3 * period, action: Action::Skip });
        label.max_age = guards.settings.max_output_age_ns.or(by_default);
        if let Some(bytes) = self.instance.outputs() {
            outputs.copy_from_slice(bytes);
            safe.copy_from_slice(bytes);
            guards.make_safe(self.shared.pipeline.outputs(), safe);
        }
    }

    /// Releases the frame to the readers, the bound tensors and the callback. Returns the time at which it did.
    #[inline(never)]
    pub fn publish(&mut self) -> i64 {
        let now = self.shared.time.now();
        let label = &mut self.frame.label;
        label.published = now;
        if label.reading.status.is_ok() {
            label.reading.release_time = now;
            self.fresh_since = Some(label.reading.latch_time);
        }
        self.outboxes.iter_mut().flatten().for_each(|outbox| outbox.send(&self.frame));
        let (reading, bytes) = self.frame.judge(now);
        self.instance.release(bytes, reading.status);
        if bytes.is_some() {
            let (pipeline, message) = (&self.shared.pipeline, &mut Message::default());
            self.callbacks.release(&mut Outputs { pipeline, packing: &self.packing, bytes, reading, message });
        }
        now
    }
}

/// The fewest whole periods that cover a time. None are needed for one in the past.
fn periods_to_reach(time: i64, period: i64) -> i64 {
    (time.max(0) as u64).div_ceil(period as u64) as i64
}
