//! Drives random sequences of calls, and checks the rules of what leaves from the consumer's side after each.
//!
//! `consumer` knows the rules, and only what a user of the API can see. `SPINAL_MODEL_SEQUENCES` sets how many
//! sequences run, and `SPINAL_MODEL_SEED` the first. `scripts/break-rules` shows that a broken rule is found.

mod consumer;
mod looped;
#[allow(dead_code, reason = "the tests of CUDA have no robot")]
pub mod robot;
mod settings;
mod stepped;

use std::collections::BTreeSet;

use fastrand::Rng;
use spinal::Pipeline;

// The ports of `tests/data/probe/relay`.
pub const GOAL: usize = 0;
pub const SLOPE: usize = 1;
pub const JOINTS: usize = 2;
pub const POSE: usize = 3;
pub const GRAVITY: usize = 4;
pub const ECHO: usize = 0;
pub const BLENDED: usize = 1;
pub const LIMITED: usize = 2;
pub const COARSE: usize = 3;
pub const CHUNK: usize = 5;
const ROWS: usize = 8;
const MS: i64 = 1_000_000;
const ROW_NS: i64 = 10 * MS;

pub const UPRIGHT: [f32; 14] = [0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0];

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

/// Runs a call of Spinal's in the caller's rounding mode, which must change nothing.
fn rounding<T>(is_upward: bool, call: impl FnOnce() -> T) -> T {
    unsafe extern "C" {
        safe fn fesetround(mode: i32) -> i32;
    }
    const UPWARD: i32 = if cfg!(target_arch = "x86_64") { 0x800 } else { 0x40_0000 };
    if is_upward {
        fesetround(UPWARD);
    }
    let result = call();
    fesetround(0);
    result
}

/// What a sequence came to.
pub struct Outcome {
    /// Of all that the consumer saw.
    pub digest: u64,
    /// The statuses and causes that it met.
    pub met: BTreeSet<String>,
}

/// Panics, with the calls so far, if a rule is broken.
pub fn run(pipeline: &Pipeline, seed: u64, rounds_upward: bool) -> Outcome {
    let drive = if seed.is_multiple_of(4) { stepped::drive } else { looped::drive };
    drive(pipeline, seed, rounds_upward).outcome()
}

pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    let number = |name, usual| std::env::var(name).map_or(usual, |text: String| text.parse().unwrap());
    let first = number("SPINAL_MODEL_SEED", 0);
    first..first + number("SPINAL_MODEL_SEQUENCES", usual)
}
