//! State: feedback, reset, snapshots, and ticks that fail.

use spinal::{Action, Cause, Guards, Instance, Mapping, Pipeline, Profile, Status, Tensor, Trace, Values};

use crate::common::data;
use crate::probe::*;

#[test]
fn feedback_advances_and_reset_returns_it() {
    let mut robot = instance(&plain());
    assert_eq!(robot.read(TOTAL, &mut [0f32; 3]), Err(Status::NotReady));
    for _ in 0..3 {
        tick(&mut robot, [1.0, 2.0, 3.0]).unwrap();
    }
    assert_eq!(read(&mut robot, TOTAL), [2.0, 4.0, 6.0]);
    robot.reset();
    assert_eq!(robot.read(TOTAL, &mut [0f32; 3]), Err(Status::NotReady));
    robot.step().unwrap();
    assert_eq!(read(&mut robot, TOTAL), [0.0; 3]);
}

#[test]
fn instances_share_a_pipeline_across_threads_and_nothing_else() {
    let pipeline = plain();
    std::thread::scope(|scope| {
        for step in [1.0, 2.0, 3.0] {
            let mut robot = instance(&pipeline);
            scope.spawn(move || {
                (0..101).for_each(|_| tick(&mut robot, [step; 3]).unwrap());
                assert_eq!(read(&mut robot, TOTAL), [100.0 * step; 3]);
            });
        }
    });
}

#[test]
fn no_kind_of_failed_tick_changes_feedback_or_outputs() {
    let mut robot =
        guarded(|guards| guards.limits(TARGET, Values::All(-100.0), Values::All(f64::INFINITY), Action::Skip));
    tick(&mut robot, [1.0, 2.0, 3e38]).unwrap();
    // All but the count of ticks, how far the chunk has played, and the checksum.
    let state = |robot: &mut Instance| {
        let bytes = snapshot(robot);
        [&bytes[..48], &bytes[56..280], &bytes[288..bytes.len() - 4]].concat()
    };
    let before = state(&mut robot);
    for (position, gain, index, status, text) in [
        ([f32::NAN, 0.0, 0.0], 1f32, 0i64, Status::NonFinite, "input 'probe/position' [0, 0] (hip) is NaN"),
        ([5.0, 5.0, 5.0], 1.0, 3, Status::TickFailed, "tick 2: "),
        ([1.0, 9.0, 1.0], 1e38, 0, Status::NonFinite, "output 'probe/target' [0, 1] (knee) is inf"),
        ([5.0, 5.0, 3e38], 1.0, 0, Status::NonFinite, "element 2 of feedback"),
        ([-101.0, 5.0, 5.0], 1.0, 0, Status::OutOfBounds, "(hip) is -101, which is outside its limits"),
    ] {
        robot.write(GAIN, &[gain]).and(robot.write(INDEX, &[index])).unwrap();
        assert_eq!(tick(&mut robot, position), Err(status));
        assert_says(robot.message(), text);
        assert_eq!(state(&mut robot), before);
    }
    tick(&mut robot, [0.0; 3]).unwrap();
    assert_eq!(read(&mut robot, TOTAL), [1.0, 2.0, 3e38]);
}

#[test]
fn bindings_may_overlap_and_are_untouched_before_the_first_good_tick() {
    let mut robot = instance(&plain());
    let mut values = [1f32, 2.0, 3.0];
    let tensor = Tensor::new_mut(&mut values, &[3]).unwrap();
    // SAFETY: the values outlive the ticks, and are left alone until the last.
    unsafe {
        robot.bind_input(0, POSITION, &tensor, &Mapping::new()).unwrap();
        robot.bind_output(0, TARGET, &tensor, &Mapping::new()).unwrap();
    }
    robot.write(GAIN, &[f32::NAN]).unwrap();
    assert_eq!(robot.step(), Err(Status::NonFinite));
    robot.write(GAIN, &[2f32]).unwrap();
    (0..3).for_each(|_| robot.step().unwrap());
    // A write takes a binding's place once.
    assert_eq!(target(&mut robot, [0.5; 3]), [1.0; 3]);
    assert_eq!(read(&mut robot, TOTAL), [7.0, 14.0, 21.0]);
    robot.step().unwrap();
    assert_eq!(values, [2.0; 3]);
}

fn gridworld() -> (Pipeline, Trace) {
    let pipeline = Pipeline::load(data("warp_gridworld_tuned")).unwrap();
    let trace = Trace::load(&pipeline, Trace::default_path(&pipeline).unwrap()).unwrap();
    (pipeline, trace)
}

fn walk(robot: &mut Instance, trace: &Trace, ticks: std::ops::Range<usize>) -> Vec<[f32; 16]> {
    let mut one = |tick| {
        trace.feed(tick, robot).unwrap();
        robot.step().unwrap();
        read(robot, 0)
    };
    ticks.map(&mut one).collect()
}

#[test]
fn a_segments_memory_obeys_snapshots_resets_warming_and_profiling() {
    let (pipeline, trace) = gridworld();
    let [mut robot, mut other] = [(); 2].map(|()| Instance::new(&pipeline).unwrap());
    let expected = walk(&mut robot, &trace, 0..12);
    assert_ne!(walk(&mut robot, &trace, 0..12), expected, "the segment keeps no state");
    robot.reset();
    assert_eq!(walk(&mut robot, &trace, 0..5), expected[..5]);
    let saved = snapshot(&mut robot);
    robot.warm();
    robot.profile(&mut Profile::new(&pipeline)).unwrap();
    assert_eq!(snapshot(&mut robot), saved);
    other.restore(&saved).unwrap();
    assert_eq!(read(&mut other, 0), expected[4]);
    assert_eq!(walk(&mut other, &trace, 5..12), expected[5..]);
}

#[test]
fn a_discarded_tick_that_changed_a_segment_faults_until_reset() {
    let (pipeline, trace) = gridworld();
    let mut robot = Instance::new(&pipeline).unwrap();
    let expected = walk(&mut robot, &trace, 0..4);
    robot
        .set_guards(Guards::new(&pipeline).limits(0, Values::All(1e6), Values::All(2e6), Action::Skip).unwrap())
        .unwrap();
    assert_eq!(robot.step(), Err(Status::OutOfBounds));
    robot.set_guards(&Guards::new(&pipeline)).unwrap();
    assert!(robot.fault().is_some_and(|fault| fault.needs_reset && fault.cause == Cause::Limit));
    assert_eq!((robot.step(), robot.clear()), (Err(Status::Faulted), Err(Status::Faulted)));
    assert_says(robot.message(), "until it is reset");
    robot.reset();
    assert_eq!(walk(&mut robot, &trace, 0..4), expected);
}

#[test]
fn a_snapshot_that_is_foreign_newer_or_damaged_changes_nothing() {
    let mut robot = instance(&plain());
    let saved = snapshot(&mut robot);
    tick(&mut robot, [1.0; 3]).unwrap();
    let now = snapshot(&mut robot);
    assert_eq!(robot.restore(&snapshot(&mut instance(&doubled()))), Err(Status::InvalidArgument));
    assert_says(robot.message(), "another pipeline");
    assert_eq!(robot.restore(&[&saved[..8], &[3], &saved[9..]].concat()), Err(Status::Unsupported));
    for place in 0..saved.len() {
        let mut flipped = saved.clone();
        flipped[place] ^= 16;
        assert!(robot.restore(&flipped).is_err() && robot.restore(&saved[..place]).is_err());
    }
    assert_eq!(robot.save(&mut [0; 8]), Err(Status::InvalidArgument));
    assert_eq!(snapshot(&mut robot), now);
}

#[test]
fn a_snapshot_carries_a_fault() {
    let [mut robot, mut other] = [(); 2].map(|()| guarded(|guards| guards.non_finite_input(POSITION, Action::Latch)));
    tick(&mut robot, [0.0, f32::INFINITY, 0.0]).unwrap_err();
    other.restore(&snapshot(&mut robot)).unwrap();
    assert!(other.fault().is_some() && other.fault() == robot.fault());
}

#[test]
fn a_trace_refuses_inputs_that_it_does_not_have() {
    let tiny = Pipeline::load(data("tiny")).unwrap();
    let trace = Trace::load(&tiny, Trace::default_path(&tiny).unwrap()).unwrap();
    let mut other = instance(&plain());
    assert_eq!((trace.input(1, 0), trace.feed(0, &mut other)), (None, Err(Status::TensorMismatch)));
    assert_says(other.message(), "other inputs");
}
