//! The rules of what leaves hold after any sequence of calls.

use std::collections::BTreeSet;

use spinal::{Cause, Status, Tolerance};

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

#[test]
fn a_robot_keeps_them_through_switches_and_with_a_slow_feed() {
    let (robot, folder) = (crate::robots::load(model::robot::FILE).unwrap(), tempfile::tempdir().unwrap());
    let (mut met, seeds, path) = (BTreeSet::new(), model::seeds(200), folder.path().join("run.mcap"));
    for seed in seeds.clone() {
        let outcome = model::robot::run(&robot, seed, None);
        if seed % 10 == 0 {
            assert_eq!(
                model::robot::run(&robot, seed, Some(&path)).digest,
                outcome.digest,
                "seed {seed} is repeatable"
            );
            let replay = robot.verify(Some(&path), Tolerance::default()).unwrap();
            assert!(replay.passed(), "seed {seed} does not replay: {replay:?}");
        }
        met.extend(outcome.met);
    }
    if seeds.count() >= 200 {
        use {Cause::*, Status::*};
        let statuses =
            [NotAllowed, Unbound, Stale, Paused, NonFinite].map(|status| format!("status {}", status as i32));
        for name in statuses.into_iter().chain([Tripped, Tilt, StaleInput].map(|it| format!("cause {}", it as i32))) {
            assert!(met.contains(&name), "no sequence met {name}");
        }
    }
}
