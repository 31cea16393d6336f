//! The rules of what leaves hold after any sequence of calls.

use std::collections::BTreeSet;

use spinal::{Cause, Status};

use crate::model;
use crate::probe::relay;

#[test]
fn random_sequences_keep_the_rules() {
    let (pipeline, mut met, seeds) = (relay(), BTreeSet::new(), model::seeds(3000));
    for seed in seeds.clone() {
        let outcome = model::run(&pipeline, seed, false);
        if seed % 7 == 0 {
            let is_same = model::run(&pipeline, seed, true).digest == outcome.digest;
            assert!(is_same, "seed {seed} breaks rule 9: the caller's rounding mode changes what leaves");
        }
        met.extend(outcome.met);
    }
    if seeds.count() >= 1000 {
        use {Cause::*, Status::*};
        let statuses = [NotReady, Faulted, Paused, Stale, NonFinite, OutOfBounds, DeadlineMissed];
        let causes = [Tripped, Limit, Rate, StaleInput, StaleOutput, Deadline, InputLimit, NotUnitLength, Tilt, Panic];
        let statuses = statuses.map(|status| format!("status {}", status as i32));
        for name in statuses.into_iter().chain(causes.map(|cause| format!("cause {}", cause as i32))) {
            assert!(met.contains(&name), "no sequence met {name}");
        }
    }
}
