//! The guards that `step` has.

use spinal::Values::{All, Each, Named};
use spinal::{Action, Cause, Guards, Instance, LoadOptions, Pipeline, Status};

use crate::common::data;
use crate::probe::*;

const INFINITY: f32 = f32::INFINITY;

#[test]
fn a_port_can_opt_out_of_the_finite_guard() {
    let mut robot = guarded(|guards| guards.non_finite_input(GAIN, Action::Off));
    robot.write(GAIN, &[INFINITY]).unwrap();
    assert_eq!(tick(&mut robot, [1.0; 3]), Err(Status::NonFinite));
    assert_says(robot.message(), "output 'probe/target'");
    robot
        .set_guards(&guards(|guards| {
            guards.non_finite_input(GAIN, Action::Off)?.non_finite_output(TARGET, Action::Off)
        }))
        .unwrap();
    assert_eq!(target(&mut robot, [1.0; 3]), [INFINITY; 3]);
    assert_eq!(tick(&mut robot, [INFINITY; 3]), Err(Status::NonFinite));
}

#[test]
fn clamping_a_non_finite_value_takes_the_last_good_one() {
    let mut robot = guarded(|guards| {
        Ok(guards
            .non_finite_input(POSITION, Action::Clamp)?
            .non_finite_output(TARGET, Action::Clamp)?
            .non_finite_state(Action::Clamp))
    });
    assert_eq!(tick(&mut robot, [f32::NAN; 3]), Err(Status::NonFinite), "there is no good value yet");
    target(&mut robot, [1.0, 2.0, 3e38]);
    robot.write(GAIN, &[2f32]).unwrap();
    assert_eq!(target(&mut robot, [5.0, f32::NAN, 2e38]), [10.0, 4.0, 3e38]);
    target(&mut robot, [0.0; 3]);
    assert_eq!(read(&mut robot, TOTAL), [6.0, 4.0, 3e38]);
}

#[test]
fn limits_shape_what_leaves_and_never_the_feedback() {
    let highest = Named(&["neck", "ankle", "knee", "hip"], &[0.0, 0.1, 2.0, f64::INFINITY]);
    let mut robot = guarded(|guards| guards.limits(TARGET, All(-1.0), highest, Action::Clamp));
    assert_eq!(target(&mut robot, [9.0, 9.0, 9.0]), [9.0, 2.0, 0.1f32.next_down()]);
    assert_eq!(target(&mut robot, [-9.0, 1.5, 0.0]), [-1.0, 1.5, 0.0]);
    assert_eq!(read(&mut robot, TOTAL), [9.0; 3]);
}

#[test]
fn a_rate_limit_runs_from_what_last_left_even_across_a_reset() {
    let mut robot = guarded(|guards| guards.rate_limit(TARGET, Each(&[50.0, 25.0, f64::INFINITY]), Action::Clamp));
    assert_eq!(target(&mut robot, [1.0; 3]), [1.0; 3]);
    assert_eq!(target(&mut robot, [9.0, -9.0, 9.0]), [2.0, 0.5, 9.0]);
    tick(&mut robot, [f32::NAN; 3]).unwrap_err();
    assert_eq!(target(&mut robot, [9.0, 0.25, 0.0]), [3.0, 0.25, 0.0]);
    robot.reset();
    assert_eq!(target(&mut robot, [9.0; 3]), [4.0, 0.75, 9.0]);
}

#[test]
fn a_rate_limit_on_a_chunk_holds_from_row_to_row() {
    let mut robot = guarded(|guards| guards.rate_limit(CHUNK, All(50.0), Action::Clamp));
    let hips = |robot: &mut Instance, position| {
        target(robot, [position; 3]);
        read::<12>(robot, CHUNK).into_iter().step_by(3).collect::<Vec<_>>()
    };
    assert_eq!(hips(&mut robot, 0.0), [0.0, 0.5, 1.0, 1.5]);
    // Two rows of the last chunk have been used.
    assert_eq!(hips(&mut robot, 9.0), [1.0, 1.5, 2.0, 2.5]);
}

#[test]
fn a_blend_starts_again_after_a_reset_and_a_clear() {
    let mut robot = guarded(|guards| guards.blend(TARGET, ms(80), Some(Each(&[0.0, 4.0, 8.0]))));
    let restarts: [fn(&mut Instance); 3] = [|_| (), Instance::reset, |robot| (robot.trip(), robot.clear().unwrap()).1];
    for restart in restarts {
        restart(&mut robot);
        assert_eq!(target(&mut robot, [4.0; 3]), [1.0, 4.0, 7.0]);
        tick(&mut robot, [f32::NAN; 3]).unwrap_err();
        assert_eq!([(); 4].map(|()| target(&mut robot, [4.0; 3])[0]), [2.0, 3.0, 4.0, 4.0]);
    }
}

#[test]
fn a_blend_without_a_pose_starts_from_the_safe_values_only_if_they_left() {
    let mut robot = guarded(|guards| guards.blend(TARGET, ms(40), None)?.safe_values(TARGET, Some(All(-4.0))));
    assert_eq!(target(&mut robot, [4.0; 3]), [4.0; 3]);
    robot.trip();
    robot.clear().unwrap();
    assert_eq!([(); 2].map(|()| target(&mut robot, [8.0; 3])[0]), [6.0, 8.0]);
    robot.trip();
    assert_eq!(read(&mut robot, TARGET), [-4.0; 3]);
    robot.clear().unwrap();
    assert_eq!([(); 2].map(|()| target(&mut robot, [4.0; 3])[0]), [0.0, 4.0]);
}

#[test]
fn each_guard_skips_and_holds_or_latches_and_goes_safe() {
    type Set = fn(&mut Guards, Action) -> spinal::Result<&mut Guards>;
    let cases: [(Set, _, _, _, _, _); 6] = [
        (
            |g, action| g.non_finite_input(POSITION, action),
            ([1.0, INFINITY, 1.0], 1f32, 0i64),
            Cause::NonFiniteInput,
            Status::NonFinite,
            Some(POSITION),
            Some(1),
        ),
        (
            |g, action| g.non_finite_output(TARGET, action),
            ([0.0, 0.0, 9.0], 1e38, 0),
            Cause::NonFiniteOutput,
            Status::NonFinite,
            Some(TARGET),
            Some(2),
        ),
        (
            |g, action| Ok(g.non_finite_state(action)),
            ([3e38, 1.0, 1.0], 0.0, 0),
            Cause::NonFiniteState,
            Status::NonFinite,
            Some(0),
            Some(0),
        ),
        (|g, action| g.failed_tick(action), ([1.0; 3], 1.0, -4), Cause::FailedTick, Status::TickFailed, None, None),
        (
            |g, action| g.limits(TARGET, All(0.0), All(5.0), action),
            ([1.0, 6.0, 1.0], 1.0, 0),
            Cause::Limit,
            Status::OutOfBounds,
            Some(TARGET),
            Some(1),
        ),
        (
            |g, action| g.rate_limit(TARGET, All(250.0), action),
            ([0.0, 0.0, 6.0], 1.0, 0),
            Cause::Rate,
            Status::OutOfBounds,
            Some(TARGET),
            Some(2),
        ),
    ];
    for (set, bad, cause, status, port, element) in cases {
        for action in [Action::Skip, Action::Latch] {
            let mut robot = guarded(|guards| set(guards, action)?.safe_values(TARGET, Some(All(0.5))));
            let attempt = |robot: &mut Instance, (position, gain, index)| {
                robot.write(GAIN, &[gain]).and(robot.write(INDEX, &[index])).unwrap();
                tick(robot, position)
            };
            let good = ([0.0, 1.0, 1.0], 0.0, 0);
            attempt(&mut robot, ([3e38, 0.0, 0.0], 0.0, 0)).unwrap();
            assert_eq!(attempt(&mut robot, bad), Err(status), "{cause:?}");
            if action == Action::Latch {
                let fault = robot.fault().unwrap();
                assert_eq!((fault.cause, fault.tick, fault.port, fault.element), (cause, 1, port, element));
                assert_eq!(attempt(&mut robot, good), Err(Status::Faulted));
                assert_says(robot.message(), "tick 1: ");
            }
            assert_eq!(read(&mut robot, TARGET), [if action == Action::Latch { 0.5 } else { 0.0 }; 3]);
            assert_eq!(read(&mut robot, TOTAL), [0.0; 3], "an output without safe values holds");
            robot.clear().unwrap();
            attempt(&mut robot, good).unwrap();
            assert_eq!(read(&mut robot, TOTAL), [3e38, 0.0, 0.0]);
        }
    }
}

#[test]
fn safe_values_leave_before_the_first_good_tick() {
    let mut robot = guarded(|guards| guards.safe_values(TARGET, Some(All(1.0))));
    robot.trip();
    assert_eq!(tick(&mut robot, [0.0; 3]), Err(Status::Faulted));
    assert_eq!(read(&mut robot, TARGET), [1.0; 3]);
    assert_eq!(robot.read(TOTAL, &mut [0f32; 3]), Err(Status::NotReady));
}

#[test]
fn settings_that_make_no_sense_are_refused() {
    let mut guards = Guards::new(&plain());
    let error = |result: spinal::Result<&mut Guards>| result.map(drop).unwrap_err();
    assert_says(
        error(guards.limits(TARGET, All(2.0), All(1.0), Action::Clamp)),
        "(hip): no finite float32 lies between",
    );
    assert_says(error(guards.limits(TARGET, All(f64::NAN), All(1.0), Action::Clamp)), "NaN");
    assert_says(error(guards.rate_limit(TARGET, All(-1.0), Action::Clamp)), "negative");
    assert_says(error(guards.safe_values(TARGET, Some(All(1e300)))), "not a finite float32");
    assert_says(error(guards.safe_values(CHUNK, Some(Each(&[1.0; 4])))), "does not take 4 values");
    assert_says(error(guards.blend(TARGET, ms(1), Some(Named(&["hip", "knee"], &[0.0; 2])))), r#"lack ["ankle"]"#);
    assert_says(error(guards.non_finite_input(3, Action::Off)), "no input 3");
    assert_says(error(guards.failed_tick(Action::Clamp)), "skip or latch");

    let tiny = Pipeline::load(data("tiny")).unwrap();
    let mut robot = Instance::new(&tiny).unwrap();
    assert_says(robot.set_guards(&guards).unwrap_err(), "other ports");
    let mut guards = Guards::new(&tiny);
    assert_says(robot.set_guards(guards.rate_limit(0, All(1.0), Action::Clamp).unwrap()).unwrap_err(), "period");
    robot.set_guards(guards.period(ms(1)).unwrap()).unwrap();
}

#[test]
fn loading_warns_of_gains_that_are_all_zero() {
    let folder = data("quadruped");
    let read = |name: &str| std::fs::read(folder.join(name)).unwrap();
    let mut policy = read("policy.onnx");
    let gains = 25f32.to_le_bytes().repeat(12);
    let place = policy.windows(gains.len()).position(|bytes| bytes == gains).unwrap();
    policy[place..][..gains.len()].fill(0);
    let yaml: String = String::from_utf8(read("quadruped.yaml"))
        .unwrap()
        .split_inclusive('\n')
        .filter(|line| !line.contains("sum:"))
        .collect();
    let (observe, initial) = (read("observe.onnx"), "quadruped_initial_values.safetensors");
    let files =
        [("a.yaml", yaml.as_bytes()), ("policy.onnx", &policy), ("observe.onnx", &observe), (initial, &read(initial))];
    assert_says(LoadOptions::new().load_from_memory(&files).unwrap().warnings().join("\n"), "policy/kp");
    assert!(Pipeline::load(folder).unwrap().warnings().is_empty());
}
