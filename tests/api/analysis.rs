//! The subcommands that read recordings: `inspect`, `export`, `compare`, `replay` and `repair`.
#![cfg(feature = "cli")]

use std::fs;
use std::path::Path;

use serde_json::json;
use spinal::{Instance, Pipeline, RecordOptions, Trace};
use tempfile::TempDir;

use crate::command::{json, spinal};
use crate::common::{data, root};
use crate::probe::*;
use crate::recording::{entries, eventful, rewrite};

/// Records a pipeline on its trace. From tick 5 on, `change` may edit each input.
fn record(name: &str, path: &Path, change: impl Fn(&str, &mut [f32])) {
    let pipeline = Pipeline::load(data(name)).unwrap();
    let trace = Trace::load(&pipeline, data(name).join("trace.safetensors")).unwrap();
    let mut robot = Instance::new(&pipeline).unwrap();
    robot.record(path, &RecordOptions::new().snapshot_interval(4)).unwrap();
    for tick in 0..12 {
        for (input, port) in pipeline.inputs().iter().enumerate() {
            let mut values: Vec<f32> = bytemuck::pod_collect_to_vec(trace.input(input, tick).unwrap());
            if tick >= 5 {
                change(&port.short_name, &mut values);
            }
            robot.write(input, &values).unwrap();
        }
        robot.step().unwrap();
    }
}

fn rows(path: &Path) -> Vec<Vec<String>> {
    let mut reader = csv::ReaderBuilder::new().has_headers(false).from_path(path).unwrap();
    reader.records().map(|row| row.unwrap().iter().map(String::from).collect()).collect()
}

#[test]
fn inspect_sums_up_a_run() {
    let (folder, _) = eventful();
    let run = json(0, "inspect TEMP/run.mcap", folder.path());
    assert!(run["ticks"] == 100 && run["faults"] == 2 && run["missed_deadlines"] == 3, "{run}");
    assert!(run["max_compute_us"].as_f64() >= Some(9000.0));
    let hip = &run["inputs"][0]["elements"][0];
    assert!(
        hip["name"] == "hip"
            && hip["non_finite"] == 7
            && hip["max"].as_f64().is_some_and(|max| (0.99..=1.0).contains(&max))
    );
    assert_eq!(run["inputs"][0]["max_age_ms"], 60.0);
    let text = spinal(0, "inspect TEMP/run.mcap", folder.path()).0;
    assert_says(&text, "fault: input 'probe/position' is older than its maximum age");
    assert_says(&text, "outputs/probe/chunk");
}

#[test]
fn export_gives_every_value_and_names_stay_text() {
    let folder = TempDir::new().unwrap();
    let (temp, robot) = (folder.path(), fs::read_to_string(data("robot.yaml")).unwrap());
    let robot = robot
        .replace("damp\n", "'=1+1'\n")
        .replace("damp:", "'=1+1':")
        .replace("quadruped,", &format!("{:?},", data("quadruped")));
    fs::write(temp.join("robot.yaml"), robot).unwrap();
    let pipeline = Pipeline::load(temp.join("robot.yaml")).unwrap();
    let mut robot = Instance::new(&pipeline).unwrap();
    robot.record(temp.join("run.mcap"), &RecordOptions::new()).unwrap();
    robot.channel("@SUM(A1), \"ü\"\n", &["-2"]).unwrap().write(&[-0.1], None).unwrap();
    for rotation in [[0.0, 0.0, 0.0, 1.0], [0.5f32; 4]] {
        for (input, port) in pipeline.inputs().iter().enumerate() {
            let others = vec![0.1; port.element_count()];
            robot.write(input, if others.len() == 4 { &rotation[..] } else { &others }).unwrap();
        }
        let _ = robot.step();
    }
    robot.clear().unwrap();
    drop(robot);

    assert_eq!(json(0, "export TEMP/run.mcap --csv TEMP/run.csv", temp)["ticks"], 2);
    let rows = rows(&temp.join("run.csv"));
    let column = |name: &str| {
        Vec::from_iter(rows[1..].iter().map(|row| row[rows[0].iter().position(|it| it == name).unwrap()].as_str()))
    };
    assert_eq!(column("tick"), ["0", "1", ""]);
    assert_eq!(column("mode"), ["'=1+1", "'=1+1", ""]);
    assert_eq!(column("events"), ["start", "fault: tilt", "clear"]);
    assert_eq!(column("inputs/joint_pos/FR_hip"), ["0.1", "0.1", ""]);
    assert_eq!(column("outputs/kd/FR_hip"), ["2.0", "2.0", ""]);
    assert_eq!(column("channels/@SUM(A1), \"ü\"\n/-2"), ["-0.1", "", ""]);
    assert!(fs::read_to_string(temp.join("run.csv")).unwrap().starts_with("\u{feff}tick,"));
    assert_says(spinal(2, "export TEMP/run.mcap --csv TEMP/run.mcap", temp).1, "is a recording");
    assert_says(spinal(2, "export TEMP/run.mcap --csv /dev/full", temp).1, "No space left");
}

#[test]
fn compare_names_swapped_joints_and_a_reordered_quaternion_first() {
    let folder = TempDir::new().unwrap();
    let temp = folder.path();
    record("quadruped", &temp.join("good"), |_, _| ());
    record("quadruped", &temp.join("close"), |_, values| values[0] += 1e-6);
    record("quadruped", &temp.join("swapped"), |name, values| match name {
        "joint_pos" => values.swap(1, 5),
        _ => values[0] += 10.0 * f32::from(name == "joint_vel"),
    });
    record("quadruped", &temp.join("turned"), |name, values| values.rotate_right((name == "base_rotation").into()));
    assert_says(spinal(0, "compare TEMP/good TEMP/close", temp).0, "the runs agree");
    assert_eq!(json(1, "compare TEMP/good TEMP/close --rtol 0 --atol 0", temp)["first_tick"], 5);
    for (other, expected) in [("swapped", &["FL_thigh", "FR_calf"][..]), ("turned", &["qw", "qx", "qy", "qz"])] {
        let report = json(1, &format!("compare TEMP/good TEMP/{other}"), temp);
        let first = report["differences"].as_array().unwrap()[..expected.len()].iter();
        let mut first = Vec::from_iter(first.map(|it| it["element"].as_str().unwrap()));
        first.sort();
        assert_eq!((&report["first_tick"], &first[..]), (&5.into(), expected));
    }
    assert_says(spinal(1, "compare TEMP/good TEMP/swapped", temp).0, "B has A's FR_calf here");

    for file in data("quadruped").read_dir().unwrap().map(Result::unwrap) {
        fs::copy(file.path(), temp.join(file.file_name())).unwrap();
    }
    let yaml = fs::read_to_string(temp.join("quadruped.yaml")).unwrap();
    fs::write(temp.join("quadruped.yaml"), yaml.replace("FL_hip", "FL_abad")).unwrap();
    spinal(0, "run TEMP/quadruped.yaml --seconds 0.02 --record TEMP/renamed", temp);
    assert_says(spinal(0, "compare TEMP/good TEMP/renamed", temp).0, "are not in both: FL_hip, FL_abad");

    record("tiny", &temp.join("tiny"), |_, _| ());
    assert_says(spinal(2, "compare TEMP/good TEMP/tiny", temp).1, "share no port");
    rewrite(&temp.join("swapped"), |message| message.sequence < 5);
    assert_says(spinal(0, "compare TEMP/good TEMP/swapped", temp).0, "8 ticks are only in A");
}

#[test]
fn replay_shows_a_recipes_terms_and_what_another_scale_does() {
    let folder = TempDir::new().unwrap();
    let temp = folder.path();
    record("deployments/own", &temp.join("run"), |_, _| ());
    let report = json(
        0,
        "replay DATA/deployments/own --trace TEMP/run --tap observation --tap policy/obs --at 7 --record TEMP/again",
        temp,
    );
    assert!(report["ticks"] == 8 && report["outputs"][0]["first_tick"].is_null(), "{report}");
    let (observation, terms) = report["taps"].as_array().unwrap().split_last().unwrap();
    for term in terms {
        let (all, own) = (observation["values"].as_array().unwrap(), term["values"].as_array().unwrap());
        assert!(term["tick"] == 7 && !own.is_empty() && own.iter().all(|value| all.contains(value)), "{term}");
    }
    let ticks = entries(&temp.join("again")).0;
    assert!(ticks.len() == 8 && (ticks[7].channels[0][2] - terms[0]["values"][2].as_f64().unwrap()).abs() < 1e-12);
    spinal(0, "compare TEMP/run TEMP/again", temp);

    let recipe = fs::read_to_string(data("deployments/own/recipe.yaml")).unwrap();
    fs::write(temp.join("recipe.yaml"), recipe.replacen("scale: 0.25", "scale: 0.5", 1)).unwrap();
    fs::copy(data("deployments/own/policy.onnx"), temp.join("policy.onnx")).unwrap();
    assert_eq!(json(0, "replay TEMP/recipe.yaml --trace TEMP/run", temp)["outputs"][0]["first_tick"], 0);
    for (flags, text) in [
        ("DATA/deployments/own --tap absent", "use one of observation/"),
        ("DATA/deployments/own --at 99", "no tick 99"),
        ("DATA/tiny", "no one recorded input has the name or the kind of 'policy/obs'"),
    ] {
        assert_says(spinal(2, &format!("replay {flags} --trace TEMP/run"), temp).1, text);
    }
}

#[test]
fn a_policy_runs_alone_on_its_robots_recording() {
    let folder = TempDir::new().unwrap();
    let (temp, pipeline) = (folder.path(), Pipeline::load(data("robot.yaml")).unwrap());
    let mut robot = Instance::new(&pipeline).unwrap();
    robot.record(temp.join("run"), &RecordOptions::new()).unwrap();
    for tick in 0..40 {
        for (input, port) in pipeline.inputs().iter().enumerate() {
            let value = |name: &String| {
                if port.element_count() == 4 {
                    f32::from(name.ends_with('w'))
                } else {
                    (name.len() + name.bytes().map(usize::from).sum::<usize>() + tick) as f32 % 7.0 / 9.0
                }
            };
            robot.write(input, &Vec::from_iter(port.element_names().unwrap().iter().map(value))).unwrap();
        }
        robot.request_mode(["damp", "stand", "walk"][tick.min(4) / 2]).and_then(|()| robot.step()).unwrap();
    }
    drop(robot);
    assert_eq!(json(0, "inspect TEMP/run", temp)["mode_ticks"], json!({ "damp": 2, "stand": 2, "walk": 36 }));

    // The robot has its joints in another order.
    let whole = json(0, "replay DATA/robot.yaml --trace TEMP/run --tap walk/policy/joint_targets", temp);
    let alone = json(0, "replay DATA/quadruped --trace TEMP/run --tap policy/joint_targets", temp);
    assert!(whole["outputs"].as_array().unwrap().iter().all(|output| output["max_difference"] == 0.0));
    assert_eq!((&whole["taps"][0]["values"], &whole["taps"][0]["tick"]), (&alone["taps"][0]["values"], &39.into()));
    assert!(json(0, "replay DATA/robot.yaml --trace TEMP/run --tap policy --at 3", temp)["taps"][0]["tick"].is_null());
}

#[test]
fn a_robot_names_the_joints_in_the_taps_of_a_policy_that_has_no_names() {
    let folder = TempDir::new().unwrap();
    let (temp, recipe) = (folder.path(), fs::read_to_string(data("deployments/own/recipe.yaml")).unwrap());
    let numbered =
        [("[hip, knee, ankle, wheel]", "4"), ("[ankle, hip, wheel, knee]", "[2, 0, 3, 1]"), ("[knee]", "[1]")];
    fs::write(temp.join("recipe.yaml"), numbered.iter().fold(recipe, |text, (old, new)| text.replace(old, new)))
        .unwrap();
    fs::copy(data("deployments/own/policy.onnx"), temp.join("policy.onnx")).unwrap();
    let robot = "{joints: [a, b, c, d], start: damp, on_fault: damp, modes: {damp: {damping: 1}, go: {policy: recipe.yaml, inputs: {height: caller}}}}";
    fs::write(temp.join("robot.yaml"), robot).unwrap();
    for (file, expected) in
        [("recipe.yaml", ["joint 2", "joint 0", "joint 3", "joint 1"]), ("robot.yaml", ["c", "a", "d", "b"])]
    {
        let pipeline = spinal::LoadOptions::new().tap("policy/actions").load(temp.join(file)).unwrap();
        assert_eq!(pipeline.taps()[0].element_names().unwrap(), expected);
    }
}

#[test]
fn every_subcommand_reads_what_a_crash_left_and_repair_makes_it_whole() {
    let (folder, path) = eventful();
    let temp = folder.path();
    assert_eq!(json(0, "repair TEMP/run.mcap", temp)["repaired"], false);
    rewrite(&path, |_| true);
    let whole = fs::read(&path).unwrap();
    let cut = &whole[..whole.len() / 2];
    fs::write(temp.join("cut.mcap"), cut).unwrap();
    let ticks = json(0, "inspect TEMP/cut.mcap", temp)["ticks"].clone();
    for line in [
        "inspect",
        "export --csv TEMP/csv",
        "compare TEMP/run.mcap",
        "replay DATA/probe/plain --trace",
        "verify DATA/probe/plain --trace",
        "repair",
    ] {
        let report = json(0, &format!("{line} TEMP/cut.mcap"), temp);
        assert!(
            report["ticks"] == ticks && ticks.as_u64() > Some(30) && report["notes"].to_string().contains("cut short"),
            "{line}: {report}"
        );
    }
    let repaired = fs::read(temp.join("cut.mcap")).unwrap();
    let statistics = mcap::Summary::read(&repaired).unwrap().unwrap().stats.unwrap();
    assert_eq!(
        statistics.message_count,
        mcap::MessageStream::new(&repaired).unwrap().map(Result::unwrap).count() as u64
    );
    assert_eq!(fs::read(temp.join("cut.mcap.original")).unwrap(), cut);
    assert_says(spinal(2, "repair TEMP/cut.mcap --output TEMP/run.mcap", temp).1, "exists already");

    fs::write(temp.join("empty.mcap"), "").unwrap();
    fs::write(temp.join("header.mcap"), &whole[..40]).unwrap();
    for (file, text) in [("absent", "cannot read"), ("empty", "no MCAP file"), ("header", "ends in its header")] {
        for line in ["inspect", "export --csv TEMP/csv", "repair"] {
            assert_says(spinal(2, &format!("{line} TEMP/{file}.mcap"), temp).1, text);
        }
    }
}

#[test]
fn every_subcommand_reads_format_1() {
    let folder = TempDir::new().unwrap();
    let temp = folder.path();
    for name in ["quadruped", "mixed_types", "warp_height_scan"] {
        fs::copy(root().join(format!("tests/released/8bcf414/files/{name}.mcap")), temp.join("old")).unwrap();
        let ticks = json(0, "inspect TEMP/old", temp)["ticks"].clone();
        let replay = format!("replay DATA/{name} --record TEMP/new --trace TEMP/old");
        let verify = format!("verify DATA/{name} --atol 2e-3 --trace TEMP/old");
        for line in [
            "export TEMP/old --csv TEMP/csv",
            &replay,
            "compare TEMP/old TEMP/new --atol 2e-3",
            "repair TEMP/old",
            &verify,
        ] {
            assert!(json(0, line, temp)["ticks"] == ticks && ticks != 0, "{name}: {line}");
        }
    }
    fs::copy(root().join("tests/released/8bcf414/files/probe.mcap"), temp.join("old")).unwrap();
    assert!(
        json(0, "replay DATA/probe/doubled --trace TEMP/old", temp)["outputs"][0]["max_difference"].as_f64()
            > Some(0.1)
    );
}
