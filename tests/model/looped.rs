//! Sequences of calls on a loop: periodic or triggered, with a reader that also samples, or a callback, as its
//! consumer.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use fastrand::Rng;
use spinal::{
    Action, Callbacks, Clock, Element, Guards, Inputs, Instance, Loop, LoopOptions, Pipeline, Reader, Reading, Request,
    Sampling, Status, Ticket, Writer,
};

use super::consumer::{Consumer, Outputs, Shaped, Values, rule};
use super::settings::{Sensors, Settings};
use super::*;

/// The consumer looks at least this often.
const SLICE: i64 = 5 * MS;
const FAR_FUTURE: i64 = 1 << 60;

fn duration(nanoseconds: i64) -> Duration {
    Duration::from_nanos(nanoseconds as u64)
}

fn halts_chunks(status: Result<(), Status>) -> bool {
    matches!(status, Err(Status::Faulted | Status::Paused | Status::Stale | Status::NotReady))
}

impl Outputs for Reader {
    fn copy<T: Element>(&mut self, output: usize, values: &mut [T]) -> bool {
        self.get(output, values).is_ok()
    }
}

impl Outputs for spinal::Outputs<'_> {
    fn copy<T: Element>(&mut self, output: usize, values: &mut [T]) -> bool {
        self.read(output, values).is_ok()
    }
}

#[derive(Clone, Debug)]
enum Called {
    Latch { tick: u64 },
    Release(Reading, Option<Box<Values>>),
}

/// Reports every callback. Unless it is the consumer, it leaves held and safe values alone.
struct Tap {
    calls: mpsc::Sender<Called>,
    is_consumer: bool,
    panics: Arc<AtomicBool>,
}

impl Callbacks for Tap {
    fn latch(&mut self, inputs: &mut Inputs<'_>) -> bool {
        self.calls.send(Called::Latch { tick: inputs.tick() }).unwrap();
        if self.panics.swap(false, Relaxed) {
            std::panic::resume_unwind(Box::new("on purpose"));
        }
        true
    }

    fn release(&mut self, outputs: &mut spinal::Outputs<'_>) {
        let values = (self.is_consumer || outputs.reading().status.is_ok()).then(|| Box::new(outputs.values()));
        self.calls.send(Called::Release(*outputs.reading(), values)).unwrap();
    }
}

#[derive(Clone, Copy, Debug)]
enum Asked {
    /// With how many trips had come before it.
    Request(Request, u64),
    Guards {
        settings: Settings,
        is_prompt: bool,
    },
    /// With the instance's own settings.
    Swap(Option<Settings>),
}

#[derive(Clone, Copy, Debug)]
struct Timing {
    period: i64,
    is_triggered: bool,
    offset: i64,
}

/// A sample of the chunk.
#[derive(Clone, Copy, Debug)]
struct Sample {
    reading: Reading,
    time: i64,
    value: f64,
    shaped: Option<Shaped>,
    halts: u64,
}

struct Rig {
    control: Loop,
    writer: Writer,
    /// `None` where the callback is the consumer.
    reader: Option<Reader>,
    calls: mpsc::Receiver<Called>,
    consumer: Consumer,
    timing: Timing,
    rounds_upward: bool,
    asked: VecDeque<(Ticket, Asked)>,
    /// The running instance's own settings, and each replaced instance's ticket with those that it takes along.
    own: Option<Settings>,
    replaced: Vec<(Ticket, Option<Settings>)>,
    /// What is being committed, if anything, and with which stamp.
    sensors: Option<(Sensors, Option<i64>)>,
    committed: Sensors,
    /// When the last new, finite goal was committed. The second of each pair is as of the last latch.
    goal_time: [i64; 2],
    latched: Sensors,
    has_seen_future: bool,
    /// Whether the next callback is a tick's release.
    has_latched: bool,
    status: Result<(), Status>,
    sequence: u64,
    /// How many callbacks have had a status that halts a chunk. A reader can miss these.
    halts: u64,
    sample: Option<Sample>,
}

impl Rig {
    fn ask(&mut self, request: Request) {
        self.consumer.log(request);
        match self.control.request(request) {
            Ok(_) if request == Request::Trip => self.consumer.trip(),
            Ok(ticket) => self.asked.push_back((ticket, Asked::Request(request, self.consumer.trips()))),
            Err(status) => rule!(self.consumer, 1, request != Request::Trip, "a trip gave {status:?}"),
        }
    }

    fn set_guards(&mut self, settings: Settings, guards: &Guards) {
        self.consumer.log(settings);
        let was_quiet = self.asked.is_empty();
        let ticket = self.control.set_guards(guards).unwrap();
        let is_prompt = was_quiet && self.control.acknowledged(ticket).is_ok();
        self.consumer.coming_safe.push(settings.safe);
        self.asked.push_back((ticket, Asked::Guards { settings, is_prompt }));
        rule!(self.consumer, 8, self.calls.try_recv().is_err(), "a callback ran outside an advance");
        self.take_answers(u64::MAX);
    }

    fn swap(&mut self, instance: Instance, own: Option<Settings>) {
        self.consumer.log(Asked::Swap(own));
        self.consumer.coming_safe.extend(own.map(|own| own.safe));
        self.asked.push_back((self.control.swap(instance).unwrap(), Asked::Swap(own)));
    }

    /// Takes in the requests that were served before a tick.
    fn take_answers(&mut self, tick: u64) {
        while let Some(&(ticket, asked)) = self.asked.front() {
            let answer = self.control.acknowledged(ticket);
            if answer == Err(Status::Timeout) || answer.is_ok_and(|first| first > tick) {
                return;
            }
            self.asked.pop_front();
            match asked {
                Asked::Request(request, trips) => {
                    self.consumer.awaits_release |= request != Request::Pause && !self.timing.is_triggered;
                    self.consumer.served(request, trips, answer);
                }
                Asked::Guards { settings, is_prompt } => {
                    self.consumer.new_settings(settings, is_prompt, true);
                    self.own = None;
                }
                Asked::Swap(own) => {
                    if let Some(own) = own {
                        let safe = own.safe.or(self.consumer.settings.safe);
                        self.consumer.new_settings(Settings { safe, ..own }, false, true);
                        self.consumer.has_inherited = own.safe.is_none();
                    }
                    self.consumer.swap();
                    self.replaced.push((ticket, std::mem::replace(&mut self.own, own)));
                }
            }
        }
        self.consumer.coming_safe.clear();
    }

    fn commit(&mut self) {
        let Some((sensors, stamp)) = self.sensors else { return };
        sensors.write(|input, values| self.writer.write(input, values).unwrap());
        self.writer.commit(stamp).unwrap();
        let is_new = stamp.is_none() || !std::mem::replace(&mut self.has_seen_future, true);
        if is_new && (sensors.goal.is_finite() || stamp.is_some()) {
            self.goal_time[0] = self.control.now();
        }
        self.committed = sensors;
    }

    fn advance(&mut self, time: i64) {
        self.consumer.log(("advance from", self.control.now(), time));
        let end = self.control.now() + time;
        loop {
            let now = self.control.now();
            self.commit();
            let step = (SLICE - now % SLICE).min(end - now);
            rounding(self.rounds_upward, || self.control.advance(duration(step))).unwrap();
            while let Ok(called) = self.calls.try_recv() {
                self.take_call(called);
            }
            self.take_answers(u64::MAX);
            self.look();
            if now + step == end {
                return;
            }
        }
    }

    fn take_call(&mut self, called: Called) {
        self.consumer.log(called.clone());
        let Called::Release(reading, values) = called else {
            let Called::Latch { tick } = called else { return };
            self.take_answers(tick);
            self.consumer.latch();
            self.has_latched = true;
            (self.latched, self.goal_time[1]) = (self.committed, self.goal_time[0]);
            return;
        };
        let is_new_fault = self.status != Err(Status::Faulted);
        self.status = reading.status;
        self.consumer.awaits_release &= !std::mem::take(&mut self.has_latched);
        self.halts += u64::from(halts_chunks(reading.status));
        self.consumer.note_status(reading.status, reading.fault);
        self.consumer.check_cause(reading.fault.filter(|_| is_new_fault), &self.latched);
        match (reading.status, values.map(|values| *values)) {
            (Ok(()), Some(values)) if reading.sequence != self.sequence => {
                let Timing { period, is_triggered, .. } = self.timing;
                self.consumer.good(values, &self.latched, [if is_triggered { 0 } else { period }, period]);
                self.sequence = reading.sequence;
                if let Some((most, Action::Skip | Action::Latch)) = self.consumer.settings.input_age {
                    let age = reading.latch_time - self.goal_time[1];
                    rule!(self.consumer, 7, age <= most, "a tick went by an input that was {age} ns old");
                }
            }
            (Err(status), Some(values)) => self.consumer.hold(status, values),
            (Err(Status::Stale), None) => self.consumer.doubt(),
            _ => {}
        }
    }

    /// Reads and samples.
    fn look(&mut self) {
        let Some(reader) = &mut self.reader else { return };
        let (reading, values, mut row) = (reader.read(), reader.values(), [0f32; 2]);
        reader.sample(CHUNK, None, &Sampling::new().offset(self.timing.offset)).unwrap();
        let has_row = reader.get_row(CHUNK, &mut row).is_ok() && values.chunk.is_some();
        self.consumer.log((self.control.now(), reading.status, reading.sequence, row[0]));
        self.consumer.note_status(reading.status, reading.fault);
        self.consumer.check_status(reading.status);
        if let Err(status) = reading.status {
            self.consumer.hold(status, values);
        }
        if has_row {
            let (time, shaped) = (self.control.now(), self.consumer.shaped);
            let sample = Sample { reading, time, value: row[0].into(), shaped, halts: self.halts };
            self.consumer.remember([sample.value]);
            if let Some(last) = self.sample.replace(sample) {
                self.check_sample(last, sample, values.chunk.unwrap());
            }
        }
    }

    fn check_sample(&self, last: Sample, this: Sample, chunk: [f64; ROWS]) {
        let row = |sample: &Sample, time: i64| {
            ((time - sample.reading.latch_time - self.timing.offset).div_euclid(ROW_NS)).clamp(0, ROWS as i64 - 1)
        };
        let is_halted = |sample: &Sample| halts_chunks(sample.reading.status);
        let (consumer, is_same) = (&self.consumer, this.reading.sequence == last.reading.sequence);
        let is_playing = |sample: &Sample| sample.value == chunk[row(sample, sample.time) as usize];
        // A skipped tick leaves a chunk playing only if it was.
        let was_playing = is_same && last.halts == this.halts && last.reading.status.is_ok() && is_playing(&last);
        if is_same && is_halted(&last) {
            let is_safe = consumer.is_safe_value(this.value);
            rule!(consumer, 3, this.value == last.value || is_safe, "the chunk moved from {last:?} to {this:?}");
        } else if this.reading.status.is_ok() || (was_playing && !is_halted(&this)) {
            rule!(consumer, 3, is_playing(&this), "{this:?} is not playing {chunk:?}");
        }
        let rate = |sample: &Sample| sample.shaped.and_then(|it| it.settings.rate).map(|it| it.0 * ROW_NS as f64 / 1e9);
        let (Ok(()), Some(step), 0..=1) =
            (this.reading.status, rate(&this), this.reading.sequence - last.reading.sequence)
        else {
            return;
        };
        let release = this.reading.release_time;
        // A row that begins at the very moment of a release may or may not be seen. A new rate cannot suit both.
        if !is_same && last.time == release && rate(&last).is_none_or(|old| old > step) {
            return;
        }
        let reach = match is_same {
            true => step * (row(&this, this.time) - row(&this, last.time)) as f64,
            false => {
                let old_rows =
                    if is_halted(&last) { 0 } else { (row(&last, release - 1) - row(&last, last.time)).max(0) };
                let old_reach = if old_rows > 0 { rate(&last).unwrap_or(f64::INFINITY) * old_rows as f64 } else { 0.0 };
                old_reach + step * (1 + row(&this, this.time) - row(&this, release)) as f64
            }
        };
        let shaped = this.shaped.unwrap();
        let [low, high] = shaped.settings.limits.map_or([f64::NEG_INFINITY, f64::INFINITY], |limits| limits.0);
        let fits = |start: f64| (start.clamp(low, high) - this.value).abs() <= reach + 1e-4;
        let holds = fits(last.value) || (!is_same && shaped.position.is_some_and(fits));
        rule!(consumer, 4, holds, "from {last:?} to {this:?} is over {reach}");
    }
}

pub fn drive(pipeline: &Pipeline, seed: u64, rounds_upward: bool) -> Consumer {
    let random = &mut Rng::with_seed(seed);
    let period = pick(random, &[20, 20, 25, 10, 40]) * MS;
    let latency = pick(random, &[0, 5 * MS, period - 3 * MS, period]);
    let offset = pick(random, &[0, 0, latency, -10 * MS]);
    let timing = Timing { period, is_triggered: random.u8(..4) == 0, offset };
    let options = LoopOptions::new().clock(Clock::Manual).period(duration(period)).latency(duration(latency));

    let (mut settings, mut guards) = Settings::random(pipeline, random);
    let (mut instance, mut consumer) = (Instance::new(pipeline).unwrap(), Consumer::new(seed));
    instance.set_guards(&guards).unwrap();
    consumer.log((timing, latency, settings));
    consumer.new_settings(settings, true, true);
    let ((sender, calls), panics, is_consumer) = (mpsc::channel(), Arc::<AtomicBool>::default(), random.u8(..4) == 0);
    let tap = Tap { calls: sender, is_consumer, panics: Arc::clone(&panics) };
    let control = Loop::with_callbacks(instance, &options.triggered(timing.is_triggered), tap).unwrap();
    let mut rig = Rig {
        writer: control.writer(&[GOAL, SLOPE, JOINTS, POSE, GRAVITY]).unwrap(),
        reader: (!is_consumer).then(|| control.reader().unwrap()),
        control,
        calls,
        consumer,
        timing,
        rounds_upward,
        asked: VecDeque::new(),
        own: Some(settings),
        replaced: Vec::new(),
        sensors: Some((Sensors::FIRST, None)),
        committed: Sensors::FIRST,
        goal_time: [0; 2],
        latched: Sensors::FIRST,
        has_seen_future: false,
        has_latched: false,
        status: Err(Status::NotReady),
        sequence: 0,
        halts: 0,
        sample: None,
    };
    rig.commit();
    rig.look();
    for _ in 0..50 {
        // The queue keeps 64 answers, and a flood fills it.
        let has_room = rig.asked.len() < 30;
        match random.u8(..48) {
            0 | 1 => rig.ask(Request::Trip),
            2..7 => rig.ask(Request::Clear),
            7 => rig.ask(Request::Reset),
            8 => rig.ask(Request::Pause),
            9..12 => rig.ask(Request::Resume),
            12 if random.u8(..8) == 0 => {
                (0..64).for_each(|_| rig.ask(Request::Resume));
                rig.ask(Request::Trip);
            }
            13 if has_room => {
                (settings, guards) = Settings::random(pipeline, random);
                rig.set_guards(settings, &guards);
            }
            14 if has_room => {
                settings.change_limits(&mut guards, random);
                rig.set_guards(settings, &guards);
            }
            15 if has_room => {
                let mut instance = Instance::new(pipeline).unwrap();
                let own = random.bool().then(|| Settings::random(pipeline, random));
                own.iter().for_each(|(_, guards)| instance.set_guards(guards).unwrap());
                rig.swap(instance, own.map(|own| own.0));
            }
            16 if has_room && !rig.replaced.is_empty() => {
                let (ticket, own) = rig.replaced.swap_remove(random.usize(..rig.replaced.len()));
                rig.swap(rig.control.reclaim(ticket).unwrap(), own);
            }
            17..22 => {
                let stamp = (random.u8(..8) == 0).then_some(FAR_FUTURE);
                rig.sensors = (random.u8(..8) > 0).then(|| (Sensors::random(random), stamp));
                rig.consumer.log(rig.sensors);
            }
            22 | 23 => {
                let time = pick(random, &[0, 0, 0, 2 * MS, period + 4 * MS, 100 * MS]);
                rig.consumer.log(("compute takes", time));
                rig.control.inject_compute(duration(time)).unwrap();
            }
            24 if random.u8(..4) == 0 => panics.store(true, Relaxed),
            25 if rig.reader.is_some() && has_room => {
                rig.reader = Some(rig.control.reader().unwrap());
                rule!(rig.consumer, 8, rig.calls.try_recv().is_err(), "a callback ran outside an advance");
                rig.take_answers(u64::MAX);
            }
            _ => {
                if timing.is_triggered && random.u8(..6) > 0 {
                    rig.consumer.log("trigger");
                    rig.control.trigger().unwrap();
                }
                rig.advance(pick(random, &[0, MS, 5 * MS, period, period, period, 2 * period, 100 * MS]));
            }
        }
        // What a consumer misses must not be taken for what it got.
        if random.u8(..3) > 0 {
            rig.look();
        }
    }
    rig.consumer
}
