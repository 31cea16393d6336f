//! Random guards and inputs.

use std::time::Duration;

use fastrand::Rng;
use spinal::Action::{self, Clamp, Latch, Off, Skip};
use spinal::Values::All;
use spinal::{Guards, Pipeline};

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    LastLeft,
    /// With a number that tells one giving of a pose from another.
    Pose(f64, u64),
    Measured,
}

/// Limits are on `LIMITED` and `CHUNK`, rates on those and `COARSE`, and blends and safe values on all but `ECHO`.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub limits: Option<([f64; 2], Action)>,
    pub rate: Option<(f64, Action)>,
    pub blend: Option<(i64, Start)>,
    pub safe: Option<f64>,
    pub input_age: Option<(i64, Action)>,
    pub output_age: Option<(i64, Action)>,
}

fn duration(nanoseconds: i64) -> Duration {
    Duration::from_nanos(nanoseconds as u64)
}

impl Settings {
    pub const DEFAULT: Self =
        Self { limits: None, rate: None, blend: None, safe: None, input_age: None, output_age: None };

    pub fn random(pipeline: &Pipeline, random: &mut Rng) -> (Self, Guards) {
        let action = |random: &mut Rng| pick(random, &[Clamp, Clamp, Clamp, Skip, Latch]);
        let pose = Start::Pose(f64::from(random.i8(-3..=3)), random.u64(..));
        let mut it = Self {
            limits: None,
            rate: (random.u8(..4) > 0).then(|| (pick(random, &[5.0, 17.0, 400.0]), action(random))),
            blend: (random.u8(..4) > 0).then(|| {
                (pick(random, &[30, 70, 200]) * MS, pick(random, &[Start::LastLeft, pose, pose, Start::Measured]))
            }),
            safe: (random.u8(..3) > 0).then(|| pick(random, &[0.0, -7.0])),
            input_age: (random.u8(..3) == 0)
                .then(|| (pick(random, &[30, 80]) * MS, pick(random, &[Clamp, Skip, Latch]))),
            output_age: random
                .bool()
                .then(|| (pick(random, &[32, 48, 90]) * MS, pick(random, &[Off, Clamp, Skip, Latch]))),
        };
        let mut guards = Guards::new(pipeline);
        for output in [BLENDED, LIMITED, COARSE, CHUNK] {
            guards.safe_values(output, it.safe.map(All)).unwrap();
            match it.blend {
                Some((time, Start::LastLeft)) => guards.blend(output, duration(time), None),
                Some((time, Start::Pose(pose, _))) => guards.blend(output, duration(time), Some(All(pose))),
                Some((time, Start::Measured)) => guards.blend_from_input(output, duration(time), JOINTS),
                None => Ok(&mut guards),
            }
            .unwrap();
            if let Some((rate, action)) = it.rate.filter(|_| output != BLENDED) {
                guards.rate_limit(output, All(rate), if output == COARSE { Clamp } else { action }).unwrap();
            }
        }
        if let Some((age, action)) = it.input_age {
            guards.max_input_age(GOAL, duration(age), action).unwrap();
        }
        if let Some((age, action)) = it.output_age {
            guards.max_output_age(duration(age), action);
        }
        guards.max_misses(1, pick(random, &[Off, Off, Clamp, Skip, Latch]));
        guards.non_finite_input(GOAL, action(random)).unwrap();
        guards.input_limits(JOINTS, All(-5.0), All(5.0), pick(random, &[Skip, Latch])).unwrap();
        guards.input_limits(SLOPE, All(-0.25), All(0.25), pick(random, &[Off, Clamp])).unwrap();
        guards.unit_length(POSE, 0.01, action(random)).unwrap().max_tilt(POSE, 1.0, None, action(random)).unwrap();
        it.change_limits(&mut guards, random);
        (it, guards)
    }

    /// The pose comes along as it is.
    pub fn change_limits(&mut self, guards: &mut Guards, random: &mut Rng) {
        let (bounds @ [low, high], action) =
            (pick(random, &[[-6.0, 6.0], [-2.0, 2.5], [1.0, 6.0]]), pick(random, &[Off, Clamp, Clamp, Skip, Latch]));
        self.limits = (action != Off).then_some((bounds, action));
        for output in [LIMITED, CHUNK] {
            guards.limits(output, All(low), All(high), action).unwrap();
        }
    }
}

/// One set of inputs.
#[derive(Clone, Copy, Debug)]
pub struct Sensors {
    pub goal: f32,
    pub slope: f32,
    pub hip: f32,
    /// The second pose's quaternion has this w and x.
    rotation: [f32; 2],
}

impl Sensors {
    pub const FIRST: Self = Self { goal: 2.0, slope: 0.0, hip: 1.0, rotation: [1.0, 0.0] };

    pub fn random(random: &mut Rng) -> Self {
        let mut it = Self {
            goal: pick(random, &[2.0, 2.05, 1.5, 4.1, -3.3]),
            slope: pick(random, &[0.0, 0.0, 0.03, -0.5, 1.0]),
            hip: f32::from(random.i8(-4..=4)),
            ..Self::FIRST
        };
        match random.u8(..24) {
            0..4 => it.goal = f32::NAN,
            4 => it.hip = 1e6,
            5 => it.rotation = pick(random, &[[0.0, 0.0], [1.9, 0.3], [0.6, 0.8]]),
            _ => {}
        }
        it
    }

    pub fn write(&self, mut write: impl FnMut(usize, &[f32])) {
        let mut poses = UPRIGHT;
        poses[10..12].copy_from_slice(&self.rotation);
        write(GOAL, &[self.goal; 2]);
        write(SLOPE, &[self.slope]);
        write(JOINTS, &[0.0, 0.0, self.hip]);
        write(POSE, &poses);
        write(GRAVITY, &[0.0, 0.0, -1.0]);
    }
}
