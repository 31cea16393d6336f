//! The rules of what leaves, as one consumer can check them. Failures name the rule as docs/guards.md numbers it.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::hash::{DefaultHasher, Hash, Hasher};

use spinal::{Action, Cause, Element, Fault, Request, Status};

use super::settings::{Sensors, Settings, Start};
use super::*;

const CLOSE: f64 = 1e-4;

/// The hip's values of one release, where it has them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Values {
    /// By output.
    plain: [Option<f64>; 4],
    pub chunk: Option<[f64; ROWS]>,
}

/// A source of outputs, which says whether it had values for one.
pub trait Outputs {
    fn copy<T: Element>(&mut self, output: usize, values: &mut [T]) -> bool;

    fn values(&mut self) -> Values {
        let (mut pair, mut counts, mut chunk) = ([0f32; 2], [0i32; 2], [0f32; 2 * ROWS]);
        let plain = [ECHO, BLENDED, LIMITED, COARSE].map(|output| match output {
            COARSE => self.copy(output, &mut counts).then(|| counts[0].into()),
            _ => self.copy(output, &mut pair).then(|| pair[0].into()),
        });
        Values { plain, chunk: self.copy(CHUNK, &mut chunk).then(|| std::array::from_fn(|row| chunk[2 * row].into())) }
    }
}

/// What has happened since the last good tick that bears on the next blend. Where the consumer cannot know whether
/// something has, the flag of that name is also in `unsure`.
#[derive(Clone, Copy, Debug, Default)]
struct Causes {
    from_pose: bool,
    from_last: bool,
    was_limp: bool,
    has_new_pose: bool,
}

#[derive(Clone, Copy, Debug)]
struct Blend {
    origin: f64,
    duration: i64,
    /// The least and the most that it can have come.
    elapsed: [i64; 2],
}

/// What the last good tick went by.
#[derive(Clone, Copy, Debug)]
pub struct Shaped {
    pub settings: Settings,
    /// Where its rate may have run from, in place of what last left.
    pub position: Option<f64>,
}

pub struct Consumer {
    seed: u64,
    calls: Vec<Box<dyn Debug>>,
    digest: DefaultHasher,
    met: BTreeSet<(i32, i32)>,
    pub settings: Settings,
    /// The safe values of settings that have been asked for, and may be in force.
    pub coming_safe: Vec<Option<f64>>,
    /// Whether the safe values are the loop's, under an instance whose own guards have none.
    pub has_inherited: bool,
    trips: u64,
    trips_ended: u64,
    is_faulted: bool,
    cleared_at_tick: u64,
    is_paused: bool,
    /// Whether a periodic loop has yet to release a tick since a clear or a resume.
    pub awaits_release: bool,
    is_followed: bool,
    sure: Causes,
    unsure: Causes,
    was_limp_at_latch: bool,
    /// The blends that fit all that has been seen.
    blends: Vec<Blend>,
    last: Values,
    /// Since `coarse` last started out from a known value: that value, and how far it may have come.
    coarse_run: Option<(f64, f64)>,
    pub shaped: Option<Shaped>,
}

macro_rules! rule {
    ($consumer:expr, $number:literal, $holds:expr, $($why:tt)+) => {{
        let holds: bool = $holds;
        if !holds {
            $consumer.fail($number, format_args!($($why)+));
        }
    }};
}

pub(super) use rule;

impl Consumer {
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            calls: Vec::new(),
            digest: DefaultHasher::new(),
            met: BTreeSet::new(),
            settings: Settings::DEFAULT,
            coming_safe: Vec::new(),
            has_inherited: false,
            trips: 0,
            trips_ended: 0,
            is_faulted: false,
            cleared_at_tick: 0,
            is_paused: false,
            awaits_release: false,
            is_followed: false,
            sure: Causes { from_pose: true, ..Causes::default() },
            unsure: Causes::default(),
            was_limp_at_latch: false,
            blends: Vec::new(),
            last: Values::default(),
            coarse_run: None,
            shaped: None,
        }
    }

    pub fn log(&mut self, call: impl Debug + 'static) {
        self.calls.push(Box::new(call));
    }

    pub fn fail(&self, number: u8, why: std::fmt::Arguments<'_>) -> ! {
        self.calls.iter().for_each(|call| eprintln!("{call:?}"));
        panic!("seed {} breaks rule {number}: {why}", self.seed);
    }

    pub fn outcome(self) -> Outcome {
        let name = |&(status, cause): &(i32, i32)| [format!("status {status}"), format!("cause {cause}")];
        Outcome { digest: self.digest.finish(), met: self.met.iter().flat_map(name).collect() }
    }

    pub fn remember(&mut self, values: impl IntoIterator<Item = f64>) {
        values.into_iter().for_each(|value| value.to_bits().hash(&mut self.digest));
    }

    pub fn trips(&self) -> u64 {
        self.trips
    }

    pub fn trip(&mut self) {
        (self.trips, self.is_followed) = (self.trips + 1, false);
    }

    pub fn restart(&mut self) {
        (self.sure.from_pose, self.is_followed) = (true, false);
    }

    /// A tick begins.
    pub fn latch(&mut self) {
        self.was_limp_at_latch = self.sure.was_limp;
    }

    pub fn swap(&mut self) {
        self.sure.from_last = true;
    }

    /// A latch of stale outputs can come and go between two looks.
    fn may_miss_a_fault(&self) -> bool {
        self.settings.output_age.is_some_and(|(_, action)| action == Action::Latch)
    }

    /// A request has been answered. `trips` is how many had come before it.
    pub fn served(&mut self, request: Request, trips: u64, answer: Result<u64, Status>) {
        match (request, answer) {
            (Request::Pause, _) => (self.is_paused, self.is_followed, self.sure.from_last) = (true, false, true),
            (Request::Resume, _) => self.is_paused = false,
            (Request::Clear | Request::Reset, Ok(tick)) => {
                if request == Request::Reset || self.is_faulted || trips > self.trips_ended {
                    self.restart();
                }
                self.unsure.from_pose |= self.may_miss_a_fault();
                (self.is_faulted, self.trips_ended, self.cleared_at_tick) = (false, trips.max(self.trips_ended), tick);
            }
            (_, answer) => rule!(self, 2, answer.is_ok() || self.stands(), "{request:?} gave {answer:?} with no fault"),
        }
    }

    /// `is_prompt` if they took effect before anything else could happen.
    pub fn new_settings(&mut self, settings: Settings, is_prompt: bool, may_be_new: bool) {
        let pose = |it: &Settings| it.blend.map(|blend| blend.1).filter(|start| matches!(start, Start::Pose(..)));
        if pose(&settings) != pose(&self.settings) || !is_prompt {
            let is_sure = is_prompt && !(self.is_followed && (self.may_miss_a_fault() || self.unsure.from_pose));
            self.sure.has_new_pose = is_sure && may_be_new && !self.is_followed;
            self.unsure.has_new_pose = !is_sure;
        }
        self.unsure.from_pose |= self.may_miss_a_fault() && self.sure.from_last;
        self.coarse_run = self.coarse_run.filter(|_| settings.rate.is_some());
        (self.settings, self.has_inherited) = (settings, false);
    }

    fn stands(&self) -> bool {
        self.stands_after(self.trips)
    }

    /// Whether a fault stands for a request that so many trips came before.
    pub fn stands_after(&self, trips: u64) -> bool {
        self.is_faulted || trips > self.trips_ended
    }

    /// Takes in a status that was released, whether or not the consumer got values with it.
    pub fn note_status(&mut self, status: Result<(), Status>, fault: Option<Fault>) {
        let code = |status: Status| status as i32;
        self.met.insert((status.err().map_or(0, code), fault.map_or(0, |fault| fault.cause as i32)));
        (status.map_err(code), fault.map(|fault| (fault.cause as i32, fault.tick))).hash(&mut self.digest);
        self.remember(fault.map(|fault| fault.value).filter(|value| !value.is_nan()));
        let Some(fault) = fault.filter(|fault| fault.cause != Cause::Tripped && !self.is_faulted) else { return };
        rule!(self, 2, fault.tick >= self.cleared_at_tick, "{fault:?} is back after it was cleared");
        (self.is_faulted, self.is_followed) = (true, false);
        let is_returning = self.was_limp_at_latch && self.settings.safe.is_some();
        rule!(
            self,
            4,
            !(is_returning && fault.cause == Cause::Rate),
            "the way back from safe values latched {fault:?}"
        );
    }

    /// Only the policy's own values may break a limit.
    pub fn check_cause(&self, fault: Option<Fault>, sensors: &Sensors) {
        if let (Some(fault), Some(([low, high], _))) = (fault, self.settings.limits)
            && (fault.cause, fault.port) == (Cause::Limit, Some(LIMITED))
        {
            let is_within = (low..=high).contains(&sensors.goal.into());
            rule!(self, 4, !is_within, "{fault:?} latched, though the policy asked for {}", sensors.goal);
        }
    }

    /// Checks the status that stands after a call.
    pub fn check_status(&self, status: Result<(), Status>) {
        let is_faulted = status == Err(Status::Faulted);
        rule!(self, 1, is_faulted || self.trips == self.trips_ended, "{status:?} after a trip");
        rule!(self, 2, is_faulted == self.stands(), "{status:?}, where a fault stands: {}", self.stands());
        let says_paused = status == Err(Status::Paused);
        let holds = is_faulted || self.is_paused == says_paused || (says_paused && self.awaits_release);
        rule!(self, 3, holds, "{status:?} about a pause");
    }

    pub fn is_safe_value(&self, value: f64) -> bool {
        self.settings.safe == Some(value) || self.coming_safe.contains(&Some(value))
    }

    /// Takes in values that come with any status but `Ok`. `is_stale` if that is about the outputs or an input.
    pub fn hold(&mut self, status: Status, values: Values) {
        self.remember(values.plain.into_iter().flatten().chain(values.chunk.into_iter().flatten()));
        let may_be_safe = matches!(status, Status::Faulted | Status::Stale);
        for (output, (got, last)) in values.plain.into_iter().zip(self.last.plain).enumerate() {
            let is_safe = output != ECHO && may_be_safe && got.is_some_and(|got| self.is_safe_value(got));
            rule!(self, 3, got == last || got.is_none() || is_safe, "output {output} went from {last:?} to {got:?}");
            if let Some(safe) = self.settings.safe.filter(|_| status == Status::Faulted && output != ECHO) {
                let holds = is_safe || !self.coming_safe.is_empty();
                rule!(self, 6, holds || !self.has_inherited, "output {output} lost its safe value {safe} in a swap");
                rule!(self, 1, holds, "output {output} is {got:?}, not {safe}");
            }
            if is_safe && output == BLENDED {
                // Held values may equal the safe ones.
                self.unsure.was_limp = true;
                self.sure.was_limp |= got != last;
                self.coarse_run = None;
            }
            self.last.plain[output] = got.or(last);
        }
        self.last.chunk = values.chunk.or(self.last.chunk);
        if may_be_safe {
            (self.sure.from_last, self.is_followed) = (true, false);
        }
    }

    /// The loop found the outputs stale, but the consumer may not have.
    pub fn doubt(&mut self) {
        self.unsure.from_last = true;
    }

    pub fn last_chunk(&self) -> Option<[f64; ROWS]> {
        self.last.chunk
    }

    /// Takes in a good tick, which stands for a time within `period`.
    pub fn good(&mut self, values: Values, sensors: &Sensors, period: [i64; 2]) {
        rule!(self, 1, self.trips == self.trips_ended, "good outputs left after a trip");
        rule!(self, 2, !self.is_faulted, "good outputs left while a fault stood");
        rule!(self, 3, !self.is_paused, "good outputs left during a pause");
        let (plain, chunk) = (values.plain.map(Option::unwrap), values.chunk.unwrap());
        self.remember(plain.into_iter().chain(chunk));
        let (must_jump, position) = self.follow_blend(plain[ECHO], plain[BLENDED], sensors, period);

        if let Some(([low, high], _)) = self.settings.limits {
            let are_within = chunk.iter().chain(&[plain[LIMITED]]).all(|value| (low..=high).contains(value));
            rule!(self, 4, are_within, "{values:?} is not within {low} to {high}");
        }
        if let Some((rate, _)) = self.settings.rate {
            let reach = rate * period[1] as f64 / 1e9;
            let starts = |output: usize| self.last.plain[output].filter(|_| !must_jump).into_iter().chain(position);
            let fits = |start: f64| self.is_within_reach(start, plain[LIMITED], reach);
            let holds = starts(LIMITED).any(fits) || self.last.plain[LIMITED].is_none() && position.is_none();
            rule!(
                self,
                4,
                holds,
                "{:?} or {position:?} to {} is over {reach}",
                self.last.plain[LIMITED],
                plain[LIMITED]
            );

            self.coarse_run = match (self.coarse_run, position) {
                (Some((start, allowed)), None) => Some((start, allowed + reach)),
                _ => Some((plain[COARSE], 1.0)),
            };
            let (start, allowed) = self.coarse_run.unwrap();
            rule!(
                self,
                4,
                (plain[COARSE] - start).abs() <= allowed + CLOSE,
                "{start} to {} is too fast",
                plain[COARSE]
            );
        } else {
            self.coarse_run = None;
        }
        self.shaped = Some(Shaped { settings: self.settings, position });
        (self.last, self.is_followed) = (values, true);
        (self.sure, self.unsure) = Default::default();
    }

    /// The limits win over the rate.
    pub fn is_within_reach(&self, start: f64, value: f64, reach: f64) -> bool {
        let [low, high] = self.shaped_limits();
        ((start - reach).clamp(low, high) - CLOSE..=(start + reach).clamp(low, high) + CLOSE).contains(&value)
    }

    fn shaped_limits(&self) -> [f64; 2] {
        self.settings.limits.map_or([f64::NEG_INFINITY, f64::INFINITY], |limits| limits.0)
    }

    /// Checks `BLENDED`, which has no other guard. Returns whether the rate must run from the robot's position, and
    /// that position if it may.
    fn follow_blend(&mut self, goal: f64, got: f64, sensors: &Sensors, period: [i64; 2]) -> (bool, Option<f64>) {
        let (sure, unsure, last) = (self.sure, self.unsure, self.last.plain[BLENDED]);
        let must_start = sure.from_pose || sure.from_last;
        let may_start = must_start || unsure.from_pose || unsure.from_last;
        // For each of the two: whether it is certain, and whether it is possible.
        let (is_position, is_pose) = match self.settings.blend {
            Some((_, Start::Measured)) => {
                let must = sure.from_pose || sure.was_limp;
                ([must, must || unsure.from_pose || unsure.was_limp], [false; 2])
            }
            Some((_, Start::Pose(..))) => {
                let must = must_start && (sure.has_new_pose || last.is_none());
                let may = must || (may_start && (sure.has_new_pose || unsure.has_new_pose));
                ([must, may], [sure.from_pose, sure.from_pose || unsure.from_pose])
            }
            _ => ([false; 2], [false; 2]),
        };
        let pose = match self.settings.blend {
            Some((_, Start::Pose(pose, _))) => pose,
            _ => sensors.hip.into(),
        };
        // Settings that go by nothing of the past may let a blend of earlier ones run on.
        if must_start && (self.settings.blend.is_some() || self.settings.rate.is_some()) {
            self.blends.clear();
        }
        if may_start {
            let (from_pose, from_last) = (is_position[1] || is_pose[1], !is_position[0] && !is_pose[0]);
            for origin in [from_pose.then_some(Some(pose)), from_last.then_some(last)].into_iter().flatten() {
                let duration = self.settings.blend.filter(|_| origin.is_some()).map_or(0, |blend| blend.0);
                self.blends.push(Blend { origin: origin.unwrap_or(0.0), duration, elapsed: [0; 2] });
            }
        }
        self.blends.iter_mut().for_each(|it| it.elapsed = [it.elapsed[0] + period[0], it.elapsed[1] + period[1]]);
        let fits = |blend: &Blend| {
            let at = |elapsed: i64| match elapsed < blend.duration {
                true => blend.origin + (goal - blend.origin) * elapsed as f64 / blend.duration as f64,
                false => goal,
            };
            let [first, second] = blend.elapsed.map(at);
            (first.min(second) - CLOSE..=first.max(second) + CLOSE).contains(&got)
        };
        rule!(self, 5, self.blends.iter().any(fits), "{got} on the way to {goal} fits none of {:?}", self.blends);
        self.blends.retain(fits);
        (is_position[0], is_position[1].then_some(pose))
    }
}
