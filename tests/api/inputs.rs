//! Guards on what comes in, blends that start from it, and rates on coarse types.

use std::time::Duration;

use spinal::Values::{All, Each, Named};
use spinal::{Action, Cause, Clock, Guards, Instance, Loop, LoopOptions, Mapping, Pipeline, Result, Status, Tensor};

use crate::model::{BLENDED, CHUNK, COARSE, GOAL, GRAVITY, JOINTS, LIMITED, POSE, SLOPE, UPRIGHT};
use crate::probe::{assert_says, ms, read, relay, relay_with};

const HALF: usize = 4;
const SEEN_JOINTS: usize = 6;
const SEEN_POSE: usize = 7;

fn robot_of(pipeline: &Pipeline, change: impl FnOnce(&mut Guards) -> Result<&mut Guards>) -> Instance {
    let mut robot = Instance::new(pipeline).unwrap();
    robot.set_guards(change(&mut Guards::new(pipeline)).unwrap()).unwrap();
    let inputs: [(_, &[f32]); 5] =
        [(GOAL, &[0.0; 2]), (SLOPE, &[0.0]), (JOINTS, &[0.0; 3]), (POSE, &UPRIGHT), (GRAVITY, &[0.0, 0.0, -1.0])];
    inputs.into_iter().for_each(|(input, values)| robot.write(input, values).unwrap());
    robot
}

fn robot(change: impl FnOnce(&mut Guards) -> Result<&mut Guards>) -> Instance {
    robot_of(&relay(), change)
}

fn step(robot: &mut Instance, input: usize, values: &[f32]) -> Result<(), Status> {
    robot.write(input, values).and_then(|()| robot.step())
}

/// Steps with the second pose at this w, x, y and z, and returns what the network saw of them.
fn turn(robot: &mut Instance, quaternion: [f32; 4]) -> Result<[f32; 4], Status> {
    step(robot, POSE, &[&UPRIGHT[..7], &[9.0; 3], &quaternion].concat())?;
    let seen = read::<14>(robot, SEEN_POSE);
    assert_eq!((&seen[..7], &seen[7..10]), (&UPRIGHT[..7], &[9.0; 3][..]));
    Ok(seen[10..].try_into().unwrap())
}

#[test]
fn an_input_beyond_its_limits_is_clamped_skipped_or_latched() {
    let highest = Named(&["hip", "knee", "neck"], &[1.0, 2.0, f64::INFINITY]);
    let limited = |action| robot(|guards| guards.input_limits(JOINTS, All(-3.0), highest, action));
    let mut clamped = limited(Action::Clamp);
    step(&mut clamped, JOINTS, &[1e6, 1e30, -1e6]).unwrap();
    assert_eq!(read(&mut clamped, SEEN_JOINTS), [2.0, 1e30, -3.0]);
    for action in [Action::Skip, Action::Latch] {
        let mut robot = limited(action);
        step(&mut robot, JOINTS, &[2.0, 7.0, 1.0]).unwrap();
        assert_eq!(step(&mut robot, JOINTS, &[0.0, 0.0, 1.5]), Err(Status::OutOfBounds));
        assert_says(robot.message(), "input 'relay/joints' [0, 2] (hip) is 1.5, which is outside its limits");
        assert_eq!(read(&mut robot, SEEN_JOINTS), [2.0, 7.0, 1.0]);
        let fault = robot.fault().map(|fault| (fault.cause, fault.port, fault.element, fault.value));
        assert_eq!(fault, (action == Action::Latch).then_some((Cause::InputLimit, Some(JOINTS), Some(2), 1.5)));
    }
}

#[test]
fn limits_along_the_last_axis_repeat() {
    let highest = Each(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]);
    let mut robot = robot(|guards| guards.input_limits(POSE, All(0.0), highest, Action::Clamp));
    step(&mut robot, POSE, &[99.0; 14]).unwrap();
    assert_eq!(read(&mut robot, SEEN_POSE), std::array::from_fn::<_, 14, _>(|at| (at % 7 + 1) as f32));
}

#[test]
fn a_quaternion_that_is_not_of_unit_length() {
    let mut latching = robot(|guards| guards.unit_length(POSE, 0.05, Action::Latch));
    assert_eq!(turn(&mut latching, [0.0, 1.04, 0.0, 0.0]), Ok([0.0, 1.04, 0.0, 0.0]));
    assert_eq!(turn(&mut latching, [0.0; 4]), Err(Status::OutOfBounds));
    let fault = latching.fault().unwrap();
    assert_eq!((fault.cause, fault.port, fault.element, fault.value), (Cause::NotUnitLength, Some(POSE), Some(7), 0.0));

    let mut clamping = robot(|guards| guards.unit_length(POSE, 0.05, Action::Clamp));
    assert_eq!(turn(&mut clamping, [0.0; 4]), Err(Status::OutOfBounds), "there is no good value yet");
    assert_eq!(
        [turn(&mut clamping, [3.0, 0.0, -4.0, 0.0]), turn(&mut clamping, [0.0; 4])],
        [Ok([0.6, 0.0, -0.8, 0.0]); 2]
    );
}

#[test]
fn tilt_is_judged_from_a_quaternion_or_from_gravity_and_yaw_is_free() {
    let about = |axis: usize, angle: f32| {
        let mut quaternion = [(angle / 2.0).cos(), 0.0, 0.0, 0.0];
        quaternion[axis] = (angle / 2.0).sin();
        quaternion
    };
    let mut robot =
        robot(|guards| guards.max_tilt(POSE, 0.5, None, Action::Skip)?.max_tilt(GRAVITY, 0.5, None, Action::Latch));
    for (axis, angle, is_allowed) in
        [(1, 0.49, true), (1, 0.51, false), (2, -0.51, false), (3, 3.0, true), (1, 3.1, false)]
    {
        assert_eq!(turn(&mut robot, about(axis, angle)).is_ok(), is_allowed, "{angle} about {axis}");
    }
    assert_eq!(turn(&mut robot, [0.0; 4]), Err(Status::OutOfBounds));
    turn(&mut robot, [-2.0, 0.0, 0.0, 0.0]).unwrap();
    step(&mut robot, GRAVITY, &[0.49f32.sin(), 0.0, -0.49f32.cos()]).unwrap();
    assert_eq!(step(&mut robot, GRAVITY, &[0.0, 9.81 * 0.7f32.sin(), -9.81 * 0.7f32.cos()]), Err(Status::OutOfBounds));
    assert!(robot.fault().is_some_and(|fault| fault.cause == Cause::Tilt && (fault.value - 0.7).abs() < 1e-6));
}

#[test]
fn guards_that_do_not_fit_their_ports_are_refused() {
    let error = |result: Result<&mut Guards>| result.map(drop).unwrap_err();
    let mut guards = Guards::new(&relay());
    assert_says(error(guards.unit_length(GOAL, 0.1, Action::Skip)), "neither a quaternion nor a direction");
    assert_says(error(guards.unit_length(POSE, f64::NAN, Action::Skip)), "tolerance");
    assert_says(error(guards.max_tilt(POSE, 45.0, None, Action::Skip)), "radians");
    assert_says(error(guards.blend_from_input(BLENDED, ms(1), GOAL)), "only one names its elements");
    let mut guards = Guards::new(&relay_with("[knee, neck, hip]", "[knee, neck, toe]"));
    assert_says(error(guards.blend_from_input(BLENDED, ms(1), JOINTS)), r#"lack ["hip"]"#);

    // Its input has four elements and no names.
    let tiny = Pipeline::load(crate::common::data("tiny")).unwrap();
    assert_says(error(Guards::new(&tiny).max_tilt(0, 1.0, None, Action::Skip)), "give their order");
    for (order, is_upright) in [("wxyz", true), ("xyzw", false)] {
        let mut robot = Instance::new(&tiny).unwrap();
        robot.set_guards(Guards::new(&tiny).max_tilt(0, 1.0, Some(order), Action::Skip).unwrap()).unwrap();
        assert_eq!(step(&mut robot, 0, &[1.0, 0.0, 0.0, 0.0]).is_ok(), is_upright);
    }
}

#[test]
fn a_robot_that_moved_while_limp_is_taken_over_where_it_is() {
    let mut robot = robot(|guards| {
        guards.blend_from_input(LIMITED, ms(80), JOINTS)?.rate_limit(LIMITED, All(50.0), Action::Clamp)?;
        guards.blend_from_input(CHUNK, ms(80), JOINTS)?.safe_values(LIMITED, Some(All(0.0)))
    });
    // The joints come as knee, neck and hip, and the outputs as hip and knee.
    step(&mut robot, JOINTS, &[4.0, 99.0, -2.0]).unwrap();
    assert_eq!(read(&mut robot, LIMITED), [-1.5, 3.0]);
    assert_eq!(read::<16>(&mut robot, CHUNK)[..4], [-1.5, 3.0, -1.25, 2.5]);
    step(&mut robot, JOINTS, &[50.0; 3]).unwrap();
    assert_eq!(read(&mut robot, LIMITED), [-1.0, 2.0], "only the first tick is measured");
    robot.trip();
    robot.step().unwrap_err();
    robot.clear().unwrap();
    step(&mut robot, JOINTS, &[-40.0, 0.0, 40.0]).unwrap();
    assert_eq!(read(&mut robot, LIMITED), [39.0, -39.0]);
}

#[test]
fn a_coarse_type_moves_at_the_right_mean_rate() {
    for (output, from, to, rate, after) in [(COARSE, 1000.0, 0.0, 10.0, 990.0), (HALF, 1024.0, 2000.0, 4.0, 1028.0)] {
        let mut robot = robot(|guards| guards.rate_limit(output, All(rate), Action::Clamp));
        step(&mut robot, GOAL, &[from; 2]).unwrap();
        (0..50).for_each(|_| step(&mut robot, GOAL, &[to; 2]).unwrap());
        let mut values = [0f64; 2];
        robot.read_tensor(output, &mut Tensor::new_mut(&mut values, &[2]).unwrap(), true).unwrap();
        assert_eq!(values, [after; 2]);
    }
}

#[test]
fn a_step_goes_by_the_elapsed_time_up_to_one_period() {
    let mut robot = robot(|guards| guards.rate_limit(LIMITED, All(1000.0), Action::Clamp));
    robot.step().and_then(|()| robot.write(GOAL, &[999f32; 2])).unwrap();
    let positions = [ms(5), ms(0), ms(12), Duration::MAX].map(|elapsed| {
        robot.step_elapsed(0, elapsed).unwrap();
        read::<2>(&mut robot, LIMITED)[0]
    });
    assert_eq!(positions, [5.0, 5.0, 17.0, 37.0]);
}

#[test]
fn missing_inputs_and_unknown_names_are_named() {
    let (mut robot, mut values) = (Instance::new(&relay()).unwrap(), [0f32; 2]);
    let tensor = Tensor::new_mut(&mut values, &[2]).unwrap();
    // SAFETY: no tick runs.
    let mut bind = |name| unsafe { robot.bind_named(1, name, &tensor, &Mapping::new()) };
    bind("goal").and_then(|()| bind("relay/echo")).unwrap();
    assert_says(bind("gaol").unwrap_err(), "the inputs are: relay/goal");
    robot.write(SLOPE, &[0f32]).unwrap();
    assert_says(robot.check_inputs(0).unwrap_err(), ": 'relay/goal', 'relay/joints', 'relay/pose', 'relay/gravity';");
    assert_says(robot.check_inputs(1).unwrap_err(), ": 'relay/joints', 'relay/pose', 'relay/gravity';");
    assert_eq!(robot.check_inputs(8).unwrap_err().status(), Status::InvalidArgument);
    robot_of(&relay(), |guards| Ok(guards)).check_inputs(0).unwrap();
}

#[test]
fn a_skip_hides_no_fault_of_another_value() {
    let guarded = || {
        robot(|guards| {
            guards.input_limits(JOINTS, All(-3.0), All(3.0), Action::Skip)?;
            guards.max_tilt(POSE, 1.0, None, Action::Latch)?.max_tilt(GRAVITY, 1.0, None, Action::Latch)
        })
    };
    for joints in [[9.0; 3], [f32::NAN; 3]] {
        let mut robot = guarded();
        robot.write(JOINTS, &joints).unwrap();
        assert_eq!(step(&mut robot, GRAVITY, &[0.0, 0.0, 1.0]), Err(Status::OutOfBounds));
        assert_eq!(robot.fault().map(|fault| (fault.cause, fault.port)), Some((Cause::Tilt, Some(GRAVITY))));
    }
    let mut robot = guarded();
    assert_eq!((turn(&mut robot, [f32::NAN, 1.0, 0.0, 0.0]), robot.fault()), (Err(Status::NonFinite), None));
    let lost_and_fallen = [&UPRIGHT[..7], &[f32::NAN; 3], &[0.0, 1.0, 0.0, 0.0]].concat();
    assert_eq!(step(&mut robot, POSE, &lost_and_fallen), Err(Status::OutOfBounds));
    assert_eq!(robot.fault().map(|fault| fault.cause), Some(Cause::Tilt));
}

#[test]
fn a_stale_input_hides_no_fall() {
    let robot =
        robot(|guards| guards.max_input_age(GOAL, ms(30), Action::Skip)?.max_tilt(GRAVITY, 1.0, None, Action::Latch));
    let control = Loop::new(robot, &LoopOptions::new().clock(Clock::Manual).period(ms(20))).unwrap();
    let (mut writer, mut reader) = (control.writer(&[GRAVITY]).unwrap(), control.reader().unwrap());
    control.advance(ms(50)).unwrap();
    assert_eq!(reader.read().status, Err(Status::Stale));
    writer.write(GRAVITY, &[0f32, 0.0, 1.0]).and(writer.commit(None)).unwrap();
    control.advance(ms(20)).unwrap();
    assert_eq!(reader.read().fault.map(|fault| fault.cause), Some(Cause::Tilt));
}

#[test]
fn clamping_falls_back_only_on_a_rotation_that_passes_the_guards_in_force() {
    let pipeline = relay();
    let mut robot = robot_of(&pipeline, |guards| guards.max_tilt(POSE, 3.0, None, Action::Clamp));
    let leaning = [0.6, 0.8, 0.0, 0.0];
    assert_eq!(turn(&mut robot, leaning), Ok(leaning));
    robot.set_guards(Guards::new(&pipeline).max_tilt(POSE, 1.0, None, Action::Clamp).unwrap()).unwrap();
    assert_eq!(turn(&mut robot, leaning), Err(Status::OutOfBounds));
}
