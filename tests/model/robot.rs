//! Sequences of calls on a robot's loop, with requests for modes and a slow feed whose camera can die.

use std::path::Path;
use std::time::Duration;

use fastrand::Rng;
use spinal::{
    Cause, Clock, Instance, Loop, LoopOptions, Pipeline, Reader, Reading, RecordOptions, Request, Status, Ticket,
    Writer,
};

use super::consumer::{Consumer, rule};
use super::{MS, Outcome, pick};
use crate::allocations::assert_none_during;

/// `follow` gives its gain times the positions. The feed hands on what its camera sees.
pub const FILE: &str = "
joints: [hip, knee, ankle]
start: stand
on_fault: damp
fade: 0.1
feeds:
  eyes: {pipeline: plain, rate: 10, latency: 0.01, max_age: 0.25}
modes:
  damp: {damping: 3}
  stand: {pose: -1, kp: 40, kd: 2, seconds: 0.1}
  walk: {policy: follow, kp: 20, kd: 1, from: [stand, look], inputs: {gain: 2, index: 0}}
  look: {policy: follow, kp: 30, kd: 1, from: walk, then: walk, seconds: 0.6, inputs: {gain: eyes/picked, index: 0}}
guards:
  max_tilt: 1.0
  outputs:
    joint_targets: {lowest: -0.5, highest: 30}
";

const MODES: [&str; 4] = ["damp", "stand", "walk", "look"];
const DAMP: usize = 0;
const STAND: usize = 1;
const WALK: usize = 2;
const LOOK: usize = 3;
const KP: [f32; 4] = [0.0, 40.0, 20.0, 30.0];
const SLICE: Duration = Duration::from_millis(5);
const FADE_TICKS: u32 = 5;
const LOOK_TICKS: u32 = 30;
const MAX_AGE: i64 = 250 * MS;

#[derive(Clone, Copy, Debug)]
enum Asked {
    Request(Request),
    Mode(usize),
}

struct Rig {
    control: Loop,
    sensors: Writer,
    camera: Writer,
    reader: Reader,
    consumer: Consumer,
    /// Each with how many trips had come before it.
    asked: Vec<(Ticket, Asked, u64)>,
    position: f32,
    is_tilted: bool,
    is_blind: bool,
    /// The mode of the next tick, its good ticks so far, and those in a row.
    mode: usize,
    ticks: u32,
    steady_ticks: u32,
    sequence: u64,
    kp: Option<f32>,
}

impl Rig {
    fn enter(&mut self, mode: usize) {
        (self.mode, self.ticks, self.steady_ticks) = (mode, 0, 0);
    }

    fn ask(&mut self, asked: Asked) {
        self.consumer.log(asked);
        let ticket = assert_none_during(|| match asked {
            Asked::Request(request) => self.control.request(request),
            Asked::Mode(mode) => self.control.request_mode(MODES[mode]),
        });
        match asked {
            Asked::Request(Request::Trip) => self.consumer.trip(),
            _ => self.asked.push((ticket.unwrap(), asked, self.consumer.trips())),
        }
    }

    fn take_answer(&mut self, asked: Asked, trips: u64, answer: Result<u64, Status>) {
        self.consumer.log((asked, answer));
        match asked {
            Asked::Request(request) => {
                let had_fault = self.consumer.stands_after(trips);
                self.consumer.awaits_release |= request != Request::Pause;
                self.consumer.served(request, trips, answer);
                self.steady_ticks = 0;
                match request {
                    Request::Clear | Request::Reset if had_fault => self.enter(DAMP),
                    Request::Reset => self.enter(STAND),
                    _ => {}
                }
            }
            Asked::Mode(mode) if self.consumer.stands_after(trips) => {
                let holds = mode == DAMP || answer == Err(Status::Faulted);
                rule!(self.consumer, 2, holds, "a request for {mode} gave {answer:?} while a fault stood");
            }
            Asked::Mode(mode) => {
                let is_allowed = match mode {
                    WALK => self.mode != DAMP,
                    LOOK => self.mode >= WALK,
                    _ => true,
                };
                self.consumer.note_status(answer.map(drop), None);
                let holds = match answer {
                    Ok(_) => is_allowed,
                    Err(Status::Stale | Status::Unbound) => is_allowed && mode == LOOK,
                    Err(status) => !is_allowed && status == Status::NotAllowed,
                };
                rule!(self.consumer, 2, holds, "from {} to {mode} gave {answer:?}", self.mode);
                if answer.is_ok() && mode != self.mode {
                    self.enter(mode);
                }
            }
        }
    }

    fn advance(&mut self) {
        // The camera sees the time, so the targets tell how old its picture is.
        let seen = [self.control.now() as f32 / 1e9; 3];
        assert_none_during(|| {
            self.sensors.write(0, &[self.position; 3]).unwrap();
            self.sensors
                .write(2, &if self.is_tilted { [0.6f32, 0.8, 0.0, 0.0] } else { [1.0, 0.0, 0.0, 0.0] })
                .unwrap();
            self.sensors.commit(None).unwrap();
            if !self.is_blind {
                self.camera.write(0, &seen).unwrap();
                self.camera.commit(None).unwrap();
            }
            self.control.advance(SLICE).unwrap();
        });
        for (ticket, asked, trips) in std::mem::take(&mut self.asked) {
            self.take_answer(asked, trips, self.control.acknowledged(ticket));
        }
        self.look();
    }

    fn look(&mut self) {
        let reading = self.reader.read();
        let [target, kp, kd] = [0, 1, 2].map(|output| {
            let mut values = [0f32; 3];
            self.reader.get(output, &mut values).ok().map(|()| values[0])
        });
        self.consumer.log((self.control.now(), reading.status, reading.mode, target, kp));
        self.consumer.remember([target, kp, kd].into_iter().flatten().map(f64::from));
        self.consumer.note_status(reading.status, reading.fault);
        self.consumer.check_status(reading.status);
        if reading.status == Err(Status::Faulted) {
            let is_damping = (reading.mode, kp, kd) == (Some(DAMP), Some(0.0), Some(3.0));
            rule!(self.consumer, 1, is_damping, "{reading:?} came with kp {kp:?} and kd {kd:?}");
            let is_blind = reading.fault.is_some_and(|fault| fault.cause == Cause::StaleInput);
            rule!(self.consumer, 7, !is_blind || self.mode == LOOK, "mode {} waited for the camera", self.mode);
        } else if std::mem::replace(&mut self.sequence, reading.sequence) != reading.sequence {
            self.check_good(&reading, target.unwrap(), kp.unwrap());
        } else if reading.status.is_err() {
            rule!(
                self.consumer,
                3,
                kp == self.kp || kp.is_none_or(|kp| kp == 0.0),
                "kp went from {:?} to {kp:?}",
                self.kp
            );
            self.steady_ticks = 0;
        }
        (self.kp, self.sequence) = (kp.or(self.kp), reading.sequence);
    }

    fn check_good(&mut self, reading: &Reading, target: f32, kp: f32) {
        let (consumer, mode) = (&self.consumer, self.mode);
        rule!(consumer, 2, reading.mode == Some(mode), "{reading:?} should be of mode {mode}");
        rule!(consumer, 1, !self.is_tilted, "good outputs left a tilted robot");
        rule!(consumer, 4, (-0.5..=30.0).contains(&target), "the target is {target}");
        let is_smooth = self.kp.is_none_or(|last| (kp - last).abs() <= 40.0 / FADE_TICKS as f32 + 1e-3);
        rule!(consumer, 5, is_smooth, "kp jumped from {:?} to {kp}", self.kp);
        (self.ticks, self.steady_ticks) = (self.ticks + 1, self.steady_ticks + 1);
        if self.steady_ticks >= FADE_TICKS {
            rule!(consumer, 5, kp == KP[mode], "kp is {kp} after the fade");
            if mode == LOOK {
                let age = reading.latch_time - (f64::from(target / self.position) * 1e9) as i64;
                rule!(consumer, 7, (9 * MS..MAX_AGE + MS).contains(&age), "the picture was {age} ns old");
            } else {
                let wanted = [self.position, -0.5, 2.0 * self.position][mode];
                rule!(consumer, 5, target == wanted, "the target is {target} after the fade, not {wanted}");
            }
        }
        if mode == LOOK && self.ticks == LOOK_TICKS {
            self.enter(WALK);
        }
    }
}

/// Panics, with the calls so far, if a rule is broken.
pub fn run(robot: &Pipeline, seed: u64, recording: Option<&Path>) -> Outcome {
    let (random, mut instance) = (&mut Rng::with_seed(seed), Instance::new(robot).unwrap());
    recording.inspect(|path| instance.record(path, &RecordOptions::new().snapshot_interval(16)).unwrap());
    let options = LoopOptions::new().clock(Clock::Manual).latency(SLICE * random.u32(..2));
    let control = Loop::new(instance, &options).unwrap();
    let camera = control.feeds().next().unwrap().writer(&[0, 1, 2]).unwrap();
    let mut rig = Rig {
        sensors: control.writer(&[0, 1, 2]).unwrap(),
        camera,
        reader: control.reader().unwrap(),
        control,
        consumer: Consumer::new(seed),
        asked: Vec::new(),
        position: 1.0,
        is_tilted: false,
        is_blind: random.u8(..8) == 0,
        mode: STAND,
        ticks: 0,
        steady_ticks: 0,
        sequence: 0,
        kp: None,
    };
    rig.sensors.write(1, &[0f32; 3]).unwrap();
    rig.camera.write(1, &[1f32]).unwrap();
    rig.camera.write(2, &[0i64]).unwrap();
    for _ in 0..60 {
        match random.u8(..32) {
            choice @ 0..9 => {
                use Request::*;
                let request = [Trip, Clear, Clear, Clear, Clear, Reset, Pause, Resume, Resume][choice as usize];
                rig.ask(Asked::Request(request));
            }
            9..20 => rig.ask(Asked::Mode(pick(random, &[DAMP, STAND, STAND, WALK, WALK, WALK, LOOK, LOOK, LOOK]))),
            20 | 21 => rig.is_blind = random.bool(),
            22..25 => {
                (rig.position, rig.is_tilted) = (pick(random, &[1.0, 0.5, 0.25, f32::NAN]), random.u8(..6) == 0);
                rig.consumer.log((rig.position, rig.is_tilted));
            }
            _ => {}
        }
        (0..pick(random, &[0, 1, 1, 4, 4, 30, 70])).for_each(|_| rig.advance());
    }
    if recording.is_some() {
        assert_eq!(rig.control.into_instance().stop_recording().unwrap().dropped, 0);
    }
    rig.consumer.outcome()
}
