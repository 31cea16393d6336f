//! Robots' files: modes, switches, the guards section, and feeds.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use spinal::{
    Action, Cause, Clock, Guards, Instance, LoadOptions, Loop, LoopOptions, Pipeline, Request, Result, Role, Status,
    Tolerance,
};
use tempfile::TempDir;

use crate::common::{assert_refused, corpus, data};
use crate::probe::*;

const TARGETS: usize = 0;
const KP: usize = 1;
const KD: usize = 2;

/// The probe, as a policy whose one target is this output.
fn policy(output: &str) -> String {
    let yaml = std::fs::read_to_string(data("probe/plain/probe.yaml")).unwrap();
    let yaml = yaml.replace("name: position,", "name: position, kind: state/joint/position,");
    yaml.replace(&format!("name: {output},"), &format!("name: {output}, kind: target/joint/position,"))
}

/// Loads a robot's file from memory. Beside it, `follow` gives its gain times the positions, `sum` adds up the earlier ones,
/// `plan` gives a chunk, and `plain` has no kinds.
pub fn load(file: &str) -> Result<Pipeline> {
    let model = std::fs::read(data("probe/plain/probe.onnx")).unwrap();
    let plain = std::fs::read_to_string(data("probe/plain/probe.yaml")).unwrap();
    let mut files = vec![("robot.yaml".to_owned(), file.as_bytes().to_vec())];
    for (name, yaml) in
        [("follow", policy("target")), ("sum", policy("total")), ("plan", policy("chunk")), ("plain", plain)]
    {
        files.extend([(format!("{name}/probe.yaml"), yaml.into()), (format!("{name}/probe.onnx"), model.clone())]);
    }
    LoadOptions::new().load_from_memory(&Vec::from_iter(files.iter().map(|(name, data)| (name.as_str(), &data[..]))))
}

/// The policies have the first three joints in another order.
const FILE: &str = "
joints: [ankle, knee, hip, neck]
start: damp
on_fault: damp
fade: 0.04
modes:
  damp: {damping: 3}
  stand: {pose: [1, 2, 3, 4], kp: {neck: 8, others: 40}, kd: 2, seconds: 0.08}
  walk: {policy: follow, kp: 20, kd: 1, from: stand, inputs: {gain: 2, index: 0}}
";

fn robot(file: &str) -> Instance {
    let mut instance = Instance::new(&load(file).unwrap()).unwrap();
    instance.write(0, &[0.5f32, 1.0, 1.5, 2.0]).unwrap();
    instance
}

/// Takes so many steps, and returns the targets.
fn after(instance: &mut Instance, ticks: usize) -> [f32; 4] {
    (0..ticks).for_each(|_| assert_eq!(instance.step(), Ok(()), "{}", instance.message()));
    read(instance, TARGETS)
}

#[test]
fn a_ramp_starts_where_a_limp_robot_is_and_a_policy_fades_in() {
    let mut robot = robot(FILE);
    assert_eq!(robot.pipeline().modes(), ["damp", "stand", "walk"]);
    after(&mut robot, 1);
    assert_eq!((read(&mut robot, KP), read(&mut robot, KD), robot.mode()), ([0.0; 4], [3.0; 4], Some(0)));

    robot.write(0, &[-3f32, 2.0, 3.0, 0.0]).unwrap();
    robot.request_mode("stand").unwrap();
    assert_eq!((after(&mut robot, 1), read(&mut robot, KP)), ([-2.0, 2.0, 3.0, 1.0], [20.0, 20.0, 20.0, 4.0]));
    assert_eq!(after(&mut robot, 3), [1.0, 2.0, 3.0, 4.0]);

    robot.request_mode("walk").unwrap();
    assert_eq!((after(&mut robot, 1), read(&mut robot, KP)), ([-2.5, 3.0, 4.5, 4.0], [30.0, 30.0, 30.0, 14.0]));
    robot.request_mode("walk").unwrap();
    assert_eq!(after(&mut robot, 1), [-6.0, 4.0, 6.0, 4.0], "the neck holds");
}

#[test]
fn a_switch_is_refused_with_its_reason_and_a_fault_ends_in_damping() {
    let mut robot = robot(FILE);
    assert_eq!(robot.request_mode("run"), Err(Status::NotFound));
    assert_says(robot.message(), r#"the modes are ["damp", "stand", "walk"]"#);
    assert_eq!(robot.request_mode("walk"), Err(Status::NotAllowed));
    assert_says(robot.message(), "'walk' cannot follow 'damp'");
    assert_eq!(instance(&plain()).request_mode("walk"), Err(Status::NotFound));

    for end in [|it: &mut Instance| it.clear().unwrap(), Instance::reset] {
        robot.request_mode("stand").unwrap();
        after(&mut robot, 5);
        robot.trip();
        assert_eq!((robot.step(), robot.request_mode("stand")), (Err(Status::Faulted), Err(Status::Faulted)));
        assert_eq!((read(&mut robot, KP), read(&mut robot, KD), robot.mode()), ([0.0; 4], [3.0; 4], Some(0)));
        end(&mut robot);
        after(&mut robot, 5);
        assert_eq!((read(&mut robot, KP), robot.mode()), ([0.0; 4], Some(0)));
    }
}

#[test]
fn a_policy_starts_afresh_each_time_and_leads_on_by_itself() {
    let more = "  count: {policy: sum, joints: [hip, knee, ankle], kp: 5, kd: 1, fade: 0, then: walk, seconds: 0.08,
    inputs: {gain: 1, index: 0}}";
    let mut robot = robot(&format!("{FILE}{more}"));
    for _ in 0..2 {
        robot.request_mode("count").unwrap();
        assert_eq!([1; 4].map(|ticks| after(&mut robot, ticks)[1]), [0.0, 1.0, 2.0, 3.0]);
        assert_eq!((after(&mut robot, 1)[1], robot.mode()), (2.5, Some(2)));
    }
}

#[test]
fn a_slow_policy_holds_between_its_ticks_and_a_chunk_plays() {
    let more = "  count: {policy: sum, joints: [hip, knee, ankle], kp: 5, kd: 1, inputs: {gain: 1, index: 0}}
  plan: {policy: plan, kp: 5, kd: 1, inputs: {gain: 1, index: 0}}
rate: 100";
    let mut robot = robot(&format!("{FILE}{more}").replace("0.04", "0"));
    robot.request_mode("count").unwrap();
    assert_eq!([1; 4].map(|ticks| after(&mut robot, ticks)[1]), [0.0, 0.0, 1.0, 1.0]);

    let mut alone = instance(&plain());
    tick(&mut alone, [1.5, 1.0, 0.5]).unwrap();
    let rows: [f32; 12] = read(&mut alone, CHUNK);
    robot.request_mode("plan").unwrap();
    assert_ne!(rows[1], rows[4]);
    assert_eq!([1; 3].map(|ticks| after(&mut robot, ticks)[1]), [rows[1], rows[4], rows[1]]);
}

#[test]
fn a_mode_waits_only_for_its_own_inputs() {
    let mut robot = robot(&FILE.replace("gain: 2", "gain: caller"));
    robot.request_mode("stand").unwrap();
    after(&mut robot, 4);
    assert_eq!(robot.request_mode("walk"), Err(Status::Unbound));
    assert_says(robot.message(), "needs input 'gain'");
    robot.write(robot.pipeline().find_input("gain").unwrap(), &[4f32]).unwrap();
    robot.request_mode("walk").unwrap();
    assert_eq!(after(&mut robot, 2), [2.0, 4.0, 6.0, 4.0]);
}

#[test]
fn a_snapshot_holds_the_mode_and_its_fade() {
    let (mut first, mut second) = (robot(FILE), robot(FILE));
    first.request_mode("stand").unwrap();
    after(&mut first, 1);
    second.restore(&snapshot(&mut first)).unwrap();
    assert_eq!((second.mode(), after(&mut second, 1)), (Some(1), after(&mut first, 1)));
}

#[test]
fn a_policy_gives_in_a_robot_what_it_gives_alone() {
    let [robot, policy] = ["robot.yaml", "quadruped"].map(|name| Pipeline::load(data(name)).unwrap());
    let [mut whole, mut alone] = [&robot, &policy].map(|pipeline| Instance::new(pipeline).unwrap());
    // Each element's value goes by its name, whatever its place.
    let value = |role: Role, name: &str, tick: usize| match role.component(name) {
        Some(place) if role == Role::Rotation => [0.1, -0.2, 0.3, 0.86f32.sqrt()][place],
        Some(place) => 0.1 * place as f32,
        None => ((name.bytes().map(usize::from).sum::<usize>() + tick) as f32).sin(),
    };
    for tick in 0..20 {
        for instance in [&mut whole, &mut alone] {
            for (input, port) in instance.pipeline().clone().inputs().iter().enumerate() {
                let names = port.element_names().unwrap().iter();
                instance.write(input, &Vec::from_iter(names.map(|name| value(port.role(), name, tick)))).unwrap();
            }
            if tick == 0 && instance.mode().is_some() {
                ["stand", "walk"].into_iter().for_each(|mode| instance.request_mode(mode).unwrap());
            }
            instance.step().unwrap();
        }
    }
    let [got, want] = [&mut whole, &mut alone].map(|instance| {
        let (pipeline, output) =
            (instance.pipeline().clone(), instance.pipeline().find_output("joint_targets").unwrap());
        let names = pipeline.outputs()[output].element_names().unwrap().to_vec();
        std::collections::BTreeMap::from_iter(names.into_iter().zip(read::<12>(instance, output)))
    });
    assert_eq!(got, want);
}

#[test]
fn any_line_ending_gives_the_same_robot() {
    let modes = |ending| load(&format!("# A comment.{FILE}").replace('\n', ending)).unwrap().modes().to_vec();
    assert_eq!([modes("\r\n"), modes("\r")], [modes("\n"), modes("\n")]);
}

#[test]
fn mistakes_are_refused_by_name() {
    for (old, new, words) in [
        ("start: damp", "start: sit", "start: the robot has no mode 'sit'"),
        ("on_fault: damp", "on_fault: stand", "'stand' has no `damping`"),
        ("fade:", "fadeout:", "unknown field `fadeout`"),
        ("fade: 0.04", "fade: -1", "`fade` is -1"),
        ("fade: 0.04", "rate: 75", "a multiple of every policy's"),
        ("from: stand", "from: [stnad]", "mode 'walk': from: the robot has no mode 'stnad'"),
        ("from: stand", "then: stand", "no motion that ends"),
        ("neck: 8", "nose: 8", "kp: the robot has no joint 'nose'"),
        ("neck: 8, others: 40", "neck: 8", "joint 'ankle' has no `kp`"),
        ("[ankle, knee, hip,", "[ankle, knee, haunch,", "no joint 'hip'"),
        ("[ankle, knee, hip,", "[ankle, knee, knee,", "'knee' twice"),
        ("[1, 2, 3, 4]", "[1, 2, 3]", "3 entries for 4 joints"),
        ("damping: 3", "damping: -3", "no negative gain"),
        ("damping: 3", "damping: 3, pose: 0", "exactly one of"),
        ("damping: 3", "damping: 3, kp: 1", "`kp` would have no effect"),
        ("gain: 2, ", "", "input 'probe/gain': nothing feeds it"),
        ("gain: 2", "gain: eyes/picked", "no feed gives 'eyes/picked'"),
        ("policy: follow", "policy: plain", "none of its outputs"),
        ("fade: 0.04", "feeds: {eyes: {pipeline: plain}}", "feed 'eyes' feeds nothing"),
        ("fade: 0.04", "guards: {max_tlit: 1}", "unknown field `max_tlit`"),
        ("fade: 0.04", "guards: {max_tilt: {limit: 1, action: halt}}", "'halt' is no action"),
        ("fade: 0.04", "guards: {outputs: {kp: {highest: {toe: 1}}}}", "no joint 'toe'"),
    ] {
        assert!(FILE.contains(old));
        assert_refused(load(&FILE.replace(old, new)), Status::InvalidFile, &["robot.yaml", words]);
    }
    assert_refused(load(&format!("{FILE}version: 2\nwings: 2")), Status::Unsupported, &["version 2"]);
    assert_refused(load(&FILE.replace("policy: follow", "policy: absent")), Status::Io, &["mode 'walk'", "absent"]);
    assert_refused(load(&FILE.replace("policy: follow", "policy: robot.yaml")), Status::InvalidFile, &["is a robot"]);
}

#[test]
fn a_policy_that_does_not_give_its_trace_is_refused() {
    let folder = TempDir::new().unwrap();
    let copy = folder.path().join("quadruped");
    std::fs::create_dir(&copy).unwrap();
    for file in data("quadruped").read_dir().unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), copy.join(file.file_name())).unwrap();
    }
    std::fs::copy(data("robot.yaml"), folder.path().join("robot.yaml")).unwrap();
    assert!(Pipeline::load(folder.path()).unwrap().verify(None, Tolerance::default()).unwrap().passed());
    edit_trace(&data("quadruped"), &copy.join("trace.safetensors"), |name, bytes| {
        bytes[3] ^= u8::from(name.ends_with("joint_targets"));
        true
    });
    assert_refused(Pipeline::load(folder.path()), Status::TraceMismatch, &["mode 'walk'", "joint_targets"]);
}

#[test]
fn a_motion_ends_by_itself() {
    let Some(corpus) = corpus() else { return };
    let policy = corpus.join("deployments/mjlab-g1-spinkick");
    let alone = LoadOptions::new().recipe(true).load(&policy).unwrap();
    let joints = alone.inputs()[alone.find_input("joint_pos").unwrap()].element_names().unwrap();
    let folder = TempDir::new().unwrap();
    let modes = format!("{{damp: {{damping: 1}}, kick: {{policy: {policy:?}, then: damp}}}}");
    let file = format!("joints: {joints:?}\nstart: kick\non_fault: damp\nbase: torso_link\nmodes: {modes}");
    std::fs::write(folder.path().join("robot.yaml"), file).unwrap();
    let report: Value = serde_json::from_str(&LoadOptions::new().inspect(folder.path()).unwrap()).unwrap();
    assert_eq!(report["robot"]["modes"][1]["seconds"], 4.64);
    assert_eq!(report["inputs"].as_array().unwrap().len(), 4, "the anchor is the base");
}

#[test]
fn one_guards_section_serves_a_robot_and_a_single_pipeline() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("limits.yaml");
    std::fs::write(
        &path,
        "guards: {max_tilt: 0.5, outputs: {joint_targets: {highest: {RL_thigh: -9}}, kd: {safe: 7}}}",
    )
    .unwrap();
    for (name, place) in [("robot.yaml", 6), ("quadruped", 7)] {
        let pipeline = LoadOptions::new().guards(&path).load(data(name)).unwrap();
        let (mut instance, find) = (Instance::new(&pipeline).unwrap(), |name| pipeline.find_output(name).unwrap());
        for (input, port) in pipeline.inputs().iter().enumerate() {
            let is_w = |name: &String| f32::from(port.role() == Role::Rotation && name.ends_with('w'));
            instance.write(input, &Vec::from_iter(port.element_names().unwrap().iter().map(is_w))).unwrap();
        }
        instance.step().unwrap();
        let targets: [f32; 12] = read(&mut instance, find("joint_targets"));
        assert_eq!(targets.map(|target| target == -9.0), std::array::from_fn(|joint| joint == place));
        instance.write(pipeline.find_input("base_rotation").unwrap(), &[0.5f32; 4]).unwrap();
        assert!(instance.step().is_err());
        assert_eq!((instance.fault().unwrap().cause, read(&mut instance, find("kd"))), (Cause::Tilt, [7.0; 12]));
    }
    assert_refused(
        LoadOptions::new().guards(&path).load(data("tiny")),
        Status::InvalidFile,
        &["limits.yaml", "max_tilt"],
    );
}

/// A probe whose gain is what a slow one picks.
fn fed_loop(options: LoopOptions) -> (Loop, Arc<Loop>) {
    let slow = Arc::new(Loop::new(instance(&plain()), &options.clone().period(ms(100))).unwrap());
    let mut fast = instance(&plain());
    fast.write(POSITION, &[1f32; 3]).unwrap();
    fast.set_guards(Guards::new(&plain()).max_input_age(GAIN, ms(250), Action::Latch).unwrap()).unwrap();
    let fast = Loop::new(fast, &options).unwrap();
    assert_says(fast.add_feed(Arc::clone(&slow), &[]).unwrap_err(), "list the links");
    assert_says(fast.add_feed(Arc::clone(&slow), &[(TOTAL, GAIN)]).unwrap_err(), "export them alike");
    fast.add_feed(Arc::clone(&slow), &[(2, GAIN)]).unwrap();
    assert_says(fast.add_feed(Arc::clone(&slow), &[(TOTAL, POSITION)]).unwrap_err(), "serves one loop");
    (fast, slow)
}

#[test]
fn a_dead_camera_is_stale_although_its_feed_ticks_on() {
    let (fast, slow) = fed_loop(LoopOptions::new().clock(Clock::Manual));
    let (mut camera, mut reader, mut target) = (slow.writer(&[POSITION]).unwrap(), fast.reader().unwrap(), [0f32; 3]);
    assert_says(fast.check_inputs().unwrap_err(), "a feed");
    for picture in [3f32, 4.0] {
        camera.write(POSITION, &[picture; 3]).unwrap();
        camera.commit(None).unwrap();
        fast.advance(ms(1)).unwrap();
        assert_eq!((reader.read().status, reader.get(TARGET, &mut target), target[0]), (Ok(()), Ok(()), picture));
        fast.advance(ms(99)).unwrap();
    }
    fast.advance(ms(150)).unwrap();
    assert_eq!(reader.read().status, Ok(()));
    fast.advance(ms(20)).unwrap();
    assert_eq!((reader.read().fault.map(|it| it.cause), slow.statistics().ticks), (Some(Cause::StaleInput), 4));

    slow.request(Request::Trip).unwrap();
    fast.advance(ms(20)).unwrap();
    camera.commit(None).unwrap();
    fast.request(Request::Reset).unwrap();
    fast.advance(ms(20)).unwrap();
    assert_eq!(slow.reader().unwrap().read().fault, None, "the reset reaches the feed");
}

#[test]
fn a_loop_starts_and_stops_its_feeds() {
    let (fast, slow) = fed_loop(LoopOptions::new());
    let (mut camera, mut reader) = (slow.writer(&[POSITION]).unwrap(), slow.reader().unwrap());
    camera.write(POSITION, &[3f32; 3]).unwrap();
    for _ in 0..2 {
        camera.commit(None).unwrap();
        fast.start().unwrap();
        assert_eq!(slow.start().unwrap_err().status(), Status::Busy);
        reader.wait(Duration::from_secs(60)).unwrap();
        fast.stop();
        slow.start().unwrap();
        slow.stop();
    }
}
