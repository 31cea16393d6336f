//! A loop's ticks. The ticker says when it is next due, and acts when it is told that the time has come. It waits
//! only for a GPU, so it behaves the same on every clock.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::ages::InputAges;
use super::callbacks::{Callbacks, Inputs};
use super::feeds::Outlet;
use super::frame::Frame;
use super::mailbox::Sender;
use super::queue::Server;
use super::reader::Outbox;
use super::requests::{QUEUE_LENGTH, Sent};
use super::warming::WarmingCost;
use super::writer::Inbox;
use super::{Clock, NOT_TRIGGERED, Shared};
use crate::cache::{prefetch, prefetch_code};
use crate::error::{Status, catch_panic};
use crate::float_mode::StandardMode;
use crate::instance::{Action, Breach, Cause, Instance, Pace, Packing, Playback, Verdict};
use crate::telemetry::record::Timing;

/// The most that the first time between two triggers counts as, where nothing says whether it was a gap.
const FIRST_PERIOD_NS: i64 = 100_000_000;

/// A tick that is under way.
#[derive(Clone, Copy)]
pub(super) struct Tick {
    /// When the inputs should have been sampled, and when they were.
    due: i64,
    pub latch_time: i64,
    /// When its chunk starts, as rates count it: without the jitter of a punctual tick.
    pub chunk_start: i64,
    /// Whether the thread woke a period or more late.
    overslept: bool,
    pub timing: Timing,
}

#[derive(Clone, Copy)]
pub(super) enum Phase {
    Idle,
    /// Computed, but not committed until `until`, which only injected time puts in the future.
    Computing {
        tick: Tick,
        verdict: Verdict,
        until: i64,
    },
    /// The release is due at `until`. There is no tick if none was attempted.
    Holding {
        tick: Option<(Tick, Result<(), Status>)>,
        until: i64,
    },
}

pub(super) struct Ticker {
    pub shared: Arc<Shared>,
    pub instance: Instance,
    pub callbacks: Box<dyn Callbacks>,
    pub requests: Server<Sent, QUEUE_LENGTH>,
    /// Each writer's, at the index of its first input.
    pub inboxes: Vec<Option<Inbox>>,
    pub outboxes: Vec<Option<Outbox>>,
    /// Leads to the frame that new readers start with.
    pub latest: Sender<Frame>,
    pub ages: InputAges,
    pub frame: Frame,
    pub packing: Packing,
    pub phase: Phase,
    /// The next latch of a periodic loop that has been started.
    pub next_latch: Option<i64>,
    /// The last latch of a triggered loop, and the last time between two of them with nothing amiss.
    last_latch: Option<i64>,
    last_interval: Option<i64>,
    /// That of the last good tick that was released.
    pub chunk_start: i64,
    /// The time from which the outputs age.
    pub fresh_since: Option<i64>,
    pub misses_in_a_row: u32,
    /// The missed deadlines and the skipped periods, as of the last tick.
    pub overruns: [u64; 2],
    /// From a start to a stop.
    pub is_started: bool,
    /// Whether the calling thread has the right to run callbacks and to write the bound tensors.
    pub is_driven: bool,
    /// The status that those last got.
    pub delivered: Result<(), Status>,
    /// Whether a clear that is asked for from now on is later than the fault that stands.
    pub is_fault_known: bool,
    /// How late the thread woke for the coming tick, if it slept.
    pub wake_delay: Option<i64>,
    pub warming: WarmingCost,
    /// Whether the coming tick has been warmed.
    pub is_warm: bool,
    /// A request that was taken too late for a tick, and whether that tick has begun.
    pub postponed: Option<(Sent, bool)>,
    /// Leads to the loop that this one feeds.
    pub outlet: Option<Box<Outlet>>,
}

impl Ticker {
    pub fn new(
        shared: Arc<Shared>,
        mut instance: Instance,
        callbacks: Box<dyn Callbacks>,
        requests: Server<Sent, QUEUE_LENGTH>,
        latest: Sender<Frame>,
    ) -> Self {
        instance.enter_loop();
        let inputs = shared.pipeline.inputs().len();
        let mut ages = InputAges::new(inputs);
        (0..inputs).filter(|&input| instance.is_written(input)).for_each(|input| ages.preset(input, shared.time.now()));
        let mut ticker = Self {
            inboxes: (0..inputs).map(|_| None).collect(),
            outboxes: Vec::new(),
            frame: Frame::new(&shared.pipeline),
            packing: Packing::of(shared.pipeline.outputs()),
            phase: Phase::Idle,
            next_latch: None,
            last_latch: None,
            last_interval: None,
            chunk_start: 0,
            fresh_since: None,
            misses_in_a_row: 0,
            overruns: [0; 2],
            is_started: false,
            is_driven: false,
            delivered: Err(Status::NotReady),
            is_fault_known: true,
            wake_delay: None,
            warming: WarmingCost::default(),
            is_warm: false,
            postponed: None,
            outlet: None,
            shared,
            instance,
            callbacks,
            requests,
            latest,
            ages,
        };
        ticker.announce();
        ticker
    }

    /// Starts the blends, and fixes the first latch, at `earliest` or on the epoch's first beat from then on.
    pub fn begin(&mut self, earliest: i64) {
        self.instance.set_time(Some(self.shared.time.now()));
        self.instance.start();
        self.is_started = true;
        let schedule = self.shared.schedule;
        self.next_latch = schedule.beat().map(|period| {
            let epoch = schedule.epoch.unwrap_or(earliest);
            epoch + periods_to_reach(earliest - epoch, period) * period
        });
        self.announce();
    }

    /// When [`Ticker::act`] should next be called.
    pub fn due(&self) -> Option<i64> {
        match self.phase {
            Phase::Idle if self.shared.schedule.is_triggered => {
                // Acquire: inputs that were committed before the trigger are visible.
                Some(self.shared.trigger_time.load(Ordering::Acquire)).filter(|&time| time != NOT_TRIGGERED)
            }
            Phase::Idle => self.next_latch,
            Phase::Holding { until, .. } if self.has_new_trip() => Some(until.min(self.shared.time.now())),
            Phase::Computing { until, .. } | Phase::Holding { until, .. } => Some(until),
        }
    }

    /// Runs a part of the loop's work. A panic in it, a callback's too, latches a fault, and the loop goes on.
    #[inline]
    pub fn guarded<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let panic = match catch_panic(|| work(self)) {
            Ok(result) => return Some(result),
            Err(panic) => panic,
        };
        self.phase = Phase::Idle;
        // The readers and the bound tensors come before the callback, which may panic again.
        let _ = catch_panic(|| self.instance.latch_panic(&panic));
        let _ = catch_panic(|| self.publish());
        None
    }

    /// Brings a tick into the caches: the instance's part by repeating it, and the loop's by asking for it.
    pub fn warm(&mut self) {
        self.is_warm = true;
        self.instance.warm();
        prefetch_code(&[
            Self::serve_requests as _,
            Self::act as _,
            Self::commit as _,
            Self::release as _,
            Self::publish as _,
        ]);
        prefetch(self);
        prefetch(&self.shared.schedule);
        prefetch(&self.shared.injected_ns);
    }

    #[inline(never)]
    pub fn act(&mut self) {
        self.guarded(|this| match this.phase {
            Phase::Idle => this.start_tick(),
            Phase::Computing { tick, verdict, .. } => this.commit(tick, verdict),
            Phase::Holding { tick, until } => this.release(tick, until),
        });
    }

    /// Ends the tick in progress, if any, and all that goes with running, so that the instance is between ticks.
    pub fn shut_down(&mut self) {
        if let Phase::Computing { tick, verdict, .. } = self.phase {
            self.commit(tick, verdict);
        }
        if let Phase::Holding { tick: Some((tick, result)), .. } = std::mem::replace(&mut self.phase, Phase::Idle) {
            if result.is_ok() {
                self.instance.release();
            }
            self.record_tick(&tick);
        }
        if self.has_new_trip() {
            self.instance.trip();
        }
    }

    fn start_tick(&mut self) {
        self.serve_requests();
        self.is_warm = false;
        if let Some((_, has_waited)) = &mut self.postponed {
            *has_waited = true;
        }
        let now = self.shared.time.now();
        let (due, overslept) = self.take_turn(now);
        let wake_delay = self.wake_delay.take();
        wake_delay.inspect(|&delay| self.shared.counters.wake_delay.record(delay));
        if self.instance.interlock().is_paused || !self.gather(now) {
            self.phase = Phase::Holding { tick: None, until: due + self.shared.schedule.latency };
            return;
        }
        // The callback may have tripped the loop.
        if self.has_new_trip() {
            self.catch_up(self.shared.moment());
        }

        let (_mode, latch_time) = (StandardMode::enter(), self.shared.time.now());
        self.instance.set_time(Some(latch_time));
        let judges_ages = self.instance.guards().settings.inputs.iter().any(|guards| guards.max_age_ns.is_some());
        let sampled = self.instance.sample(0, judges_ages);
        self.instance.record_ages(|input| self.ages.measured(input).map(|time| latch_time.saturating_sub(time)));
        let are_fresh = self.ages.judge(&mut self.instance, latch_time, &self.shared.counters);
        let verdict = match self.instance.compute(sampled.and(are_fresh)) {
            Verdict::Computed if self.instance.is_on_gpu() => self.await_gpu(due),
            verdict => verdict,
        };
        let is_punctual = self.shared.schedule.beat().is_some_and(|period| latch_time - due < period / 20);
        let tick = Tick {
            due,
            latch_time,
            chunk_start: if is_punctual { due } else { latch_time },
            overslept,
            timing: Timing { wake_delay_ns: wake_delay.unwrap_or(0), ..Timing::default() },
        };
        match self.shared.injected_ns.load(Ordering::Relaxed) {
            0 => self.commit(tick, verdict),
            injected => self.phase = Phase::Computing { tick, verdict, until: latch_time + injected },
        }
    }

    /// Each deadline that passes is a miss. The tick is then given up if the guards would refuse it, or for a trip or a
    /// stop. Otherwise consumers get what stands, and the wait goes on for a period.
    fn await_gpu(&mut self, due: i64) -> Verdict {
        let (schedule, is_timed) = (self.shared.schedule, self.shared.time.clock != Clock::Manual);
        let mut until = due + schedule.deadline().unwrap_or(FIRST_PERIOD_NS);
        let mut misses = 0;
        loop {
            let left = Duration::from_nanos((until - self.shared.time.now()).max(0) as u64);
            if let Some(verdict) = self.instance.await_computation(is_timed.then(|| Instant::now() + left)) {
                return verdict;
            }
            // The commit counts the last one.
            self.shared.counters.missed_deadlines.add(misses.into());
            self.misses_in_a_row = self.misses_in_a_row.saturating_add(misses);
            misses = schedule.deadline().is_some().into();
            let now = self.shared.time.now();
            if self.too_many_misses(self.misses_in_a_row.saturating_add(misses)).is_some()
                || self.latches_stale_by(now)
                || self.has_new_trip()
                || self.shared.lifecycle.is_stopping()
            {
                return Verdict::Refused(Breach::new(Cause::Deadline, Action::Skip));
            }
            self.publish();
            until = now + schedule.period.or(schedule.deadline()).unwrap_or(FIRST_PERIOD_NS);
        }
    }

    /// What becomes of the tick after so many misses in a row, if it is not committed.
    #[inline]
    fn too_many_misses(&self, misses: u32) -> Option<Action> {
        let guard = self.instance.guards().settings.max_misses?;
        (misses > guard.bound && guard.action != Action::Clamp).then_some(guard.action)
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

    /// Takes in the mailboxes and the callback's data. Returns whether every input that is needed has arrived once.
    fn gather(&mut self, time: i64) -> bool {
        let Self { shared, instance, ages, .. } = self;
        self.inboxes.iter_mut().flatten().for_each(|inbox| inbox.empty_into(instance, ages));
        if self.callbacks.latch(&mut Inputs { shared, instance, ages, time }) {
            (0..self.inboxes.len()).filter(|&input| instance.is_bound(input)).for_each(|input| ages.note(input, time));
        }
        ages.have_all_arrived(instance)
    }

    #[inline(never)]
    fn commit(&mut self, mut tick: Tick, verdict: Verdict) {
        let (_mode, schedule, computed) = (StandardMode::enter(), self.shared.schedule, self.shared.time.now());
        let is_given_up = matches!(verdict, Verdict::Refused(Breach { cause: Cause::Deadline, .. }));
        let is_late =
            is_given_up || tick.overslept || schedule.deadline().is_some_and(|deadline| computed > tick.due + deadline);
        self.misses_in_a_row = if is_late { self.misses_in_a_row.saturating_add(1) } else { 0 };
        let release_time = computed.max(tick.due + schedule.latency);
        let verdict = match self.too_many_misses(self.misses_in_a_row) {
            _ if !(is_given_up || matches!(verdict, Verdict::Computed)) => verdict,
            _ if self.latches_stale_by(release_time) => {
                Verdict::Refused(Breach::new(Cause::StaleOutput, Action::Latch))
            }
            Some(action) => Verdict::Refused(Breach::new(Cause::Deadline, action)),
            None => verdict,
        };
        let pace = self.pace(&tick, release_time);
        let result = self.instance.conclude(verdict, &pace);
        let done = self.shared.time.now();

        tick.timing.compute_ns = done - tick.latch_time;
        if result.is_ok() {
            self.warming.compute_ns = tick.timing.compute_ns;
        }
        self.shared.counters.missed_deadlines.add(is_late.into());
        self.shared.counters.failed_ticks.add(result.is_err().into());
        if let (Some(period), Some(next)) = (schedule.beat(), &mut self.next_latch) {
            let skipped = periods_to_reach(done - *next, period);
            self.shared.counters.skipped_periods.add(skipped as u64);
            *next += skipped * period;
        }
        let until = if schedule.latency > 0 { tick.due + schedule.latency } else { done };
        self.phase = Phase::Holding { tick: Some((tick, result)), until };
    }

    /// Where a tick stands to the last chunk, for a consumer who gets its outputs at `release_time`.
    fn pace(&mut self, tick: &Tick, release_time: i64) -> Pace {
        let period = self.shared.schedule.beat().unwrap_or_else(|| self.triggered_period(tick.latch_time));
        let offset = self.shared.sampling_offset_ns.load(Ordering::Relaxed);
        let delay = (release_time - tick.chunk_start).saturating_sub(offset).max(0);
        let header = &self.frame.header;
        match header.chunk.stopped_at {
            _ if header.sequence == 0 => Pace::new(Playback::Stopped, period, 0, delay),
            Some(time) => {
                let played = (time - header.chunk.latch_time).saturating_sub(offset).max(0);
                Pace::new(Playback::Stopped, period, played, delay)
            }
            None => Pace::new(Playback::Playing, period, tick.chunk_start - self.chunk_start, delay),
        }
    }

    /// A trigger that comes early leaves the robot less time to move, and a gap counts as one period at most. Where
    /// nothing gives the period, it is the last time between two ticks.
    fn triggered_period(&mut self, latch_time: i64) -> i64 {
        let interval = self.last_latch.replace(latch_time).map(|last| latch_time - last);
        let given = self.shared.schedule.period.or(self.instance.guards().settings.period_ns);
        let usual = match self.instance.interlock().is_followed {
            true => std::mem::replace(&mut self.last_interval, interval).or(interval.and(Some(FIRST_PERIOD_NS))),
            false => self.last_interval,
        };
        given.or(usual).unwrap_or(0).min(interval.unwrap_or(i64::MAX))
    }
}

/// The fewest whole periods that cover a time. None are needed for one in the past.
fn periods_to_reach(time: i64, period: i64) -> i64 {
    (time.max(0) as u64).div_ceil(period as u64) as i64
}
