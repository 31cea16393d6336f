//! The `spinal` command.
#![cfg(feature = "cli")]

use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::common::{corpus, data};
use crate::probe::{assert_says, edit_trace, spoil_tiny_trace};

/// Runs a line in which `DATA` and `TEMP` stand for folders. Returns what it printed to each stream.
#[track_caller]
pub fn spinal(code: i32, line: &str, temp: &Path) -> (String, String) {
    let expand = |word: &str| word.replace("DATA/", data("").to_str().unwrap()).replace("TEMP", temp.to_str().unwrap());
    let output = Command::new(env!("CARGO_BIN_EXE_spinal")).args(line.split_whitespace().map(expand)).output().unwrap();
    let [printed, complaints] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.code(), Some(code), "{line}\n{printed}{complaints}");
    (printed, complaints)
}

#[track_caller]
pub fn json(code: i32, line: &str, temp: &Path) -> Value {
    serde_json::from_str(&spinal(code, &format!("{line} --json"), temp).0).unwrap()
}

#[test]
fn verify_passes_and_one_changed_value_fails_it() {
    let temp = TempDir::new().unwrap();
    let temp = temp.path();
    for name in ["warp_robot", "tiny/tiny.yaml", "quadruped --engine native --portable"] {
        assert_says(spinal(0, &format!("verify DATA/{name}"), temp).0, "passed");
    }
    spoil_tiny_trace(&temp.join("wrong"));
    let complaint = spinal(1, "verify DATA/tiny --trace TEMP/wrong", temp).1;
    assert_says(&complaint, "tick 5, output 'policy/action', element 0");
    assert_says(&complaint, "want 7.5");
    let report = json(1, "verify DATA/tiny --trace TEMP/wrong", temp);
    assert_eq!((&report["passed"], &report["mismatch"]["want"]), (&false.into(), &7.5.into()));
    spinal(0, "verify DATA/tiny --trace TEMP/wrong --atol 10", temp);

    edit_trace(&data("tiny"), &temp.join("nan"), |name, bytes| {
        bytes[..4].fill(if name == "policy/action" { 0xff } else { 0 });
        true
    });
    assert_says(spinal(1, "verify DATA/tiny --trace TEMP/nan --atol 10", temp).1, "want NaN");
}

#[test]
fn bad_input_exits_2_with_one_clear_message() {
    let temp = TempDir::new().unwrap();
    let temp = temp.path();
    edit_trace(&data("tiny"), &temp.join("inputs"), |name, _| name == "policy/obs");
    edit_trace(&data("tiny"), &temp.join("outputs"), |name, _| name != "policy/obs");
    std::fs::write(temp.join("cut"), &std::fs::read(data("tiny/trace.safetensors")).unwrap()[..300]).unwrap();
    for (line, text) in [
        ("verify DATA/absent", "absent"),
        ("verify DATA/probe/plain", "trace.safetensors: cannot read the trace"),
        ("verify DATA/tiny --trace TEMP/inputs", "holds none of the pipeline's outputs"),
        ("verify DATA/tiny --trace TEMP/outputs", "lacks input 'policy/obs'"),
        ("verify DATA/tiny --trace TEMP/cut", "cut: not a whole safetensors file"),
        ("verify DATA/tiny --trace TEMP", "plain file"),
        ("verify DATA/tiny --rtol nan", "--rtol"),
        ("verify DATA/tiny --device tpu", "cuda:N"),
        ("verify DATA/tiny --feedback action", "OUTPUT=INPUT"),
        ("run DATA/tiny --rate 0", "--rate"),
        ("run DATA/tiny --rate 1e8", "period"),
        ("run DATA/tiny --rate 100 --latency-us 20000", "longer than the period"),
        ("run DATA/tiny --record TEMP/absent/file", "cannot create the recording"),
        ("run DATA/tiny --record /dev/full", "No space left"),
        ("run DATA/tiny --cpu 1023 --require-real-time", "cpuset"),
        ("bench DATA/tiny --priority 5", "need --rate"),
        ("bench DATA/tiny --ticks 0", "--ticks"),
        ("bench DATA/tiny --cold --baseline TEMP/cut", "make a baseline"),
        ("profile DATA/tiny --kind other", "kernel, copy, fill, network"),
    ] {
        let (printed, complaint) = spinal(2, line, temp);
        assert_says(&complaint, text);
        assert!(printed.is_empty() && complaint.matches("error:").count() == 1, "{line}: {complaint}");
    }
}

#[test]
fn a_damaged_trace_never_panics() {
    let temp = TempDir::new().unwrap();
    let (path, whole) = (temp.path().join("trace"), std::fs::read(data("tiny/trace.safetensors")).unwrap());
    let pipeline = spinal::Pipeline::load(data("tiny")).unwrap();
    for place in 0..200 {
        std::fs::write(&path, &whole[..place * 3]).unwrap();
        assert!(pipeline.verify(Some(&path), Default::default()).is_err());
        let mut bytes = whole.clone();
        bytes[place] ^= 1 << (place % 8);
        std::fs::write(&path, bytes).unwrap();
        assert!(pipeline.verify(Some(&path), Default::default()).ok().is_none_or(|report| report.ticks > 0));
    }
}

#[test]
fn an_absent_device_exits_77() {
    for subcommand in ["verify", "run", "bench", "profile"] {
        assert_says(spinal(77, &format!("{subcommand} DATA/tiny --device cuda:4000"), Path::new("")).1, "cuda:4000");
    }
}

#[test]
fn run_reports_and_its_recording_verifies() {
    let temp = TempDir::new().unwrap();
    let temp = temp.path();
    let report = json(0, "run DATA/warp_robot --rate 200 --seconds 0.1 --record TEMP/run.mcap", temp);
    let ticks = report["ticks"].as_u64().unwrap();
    assert!((1..=20).contains(&ticks) && report["inputs"] == "trace" && report["missed_deadlines"].is_u64());
    assert_eq!(report["outputs"]["policy/action"].as_array().unwrap().len(), 6);
    assert_eq!(
        report["histogram"].as_array().unwrap().iter().map(|it| it["count"].as_u64().unwrap()).sum::<u64>(),
        ticks
    );
    assert_eq!(json(0, "verify DATA/warp_robot --trace TEMP/run.mcap", temp)["ticks"], ticks);

    let bare = "run DATA/probe/plain/probe.onnx --feedback next_state=state --seconds 0.02";
    assert_says(spinal(0, bare, temp).0, "inputs: zeros");
}

#[test]
fn a_failed_tick_exits_1() {
    let temp = TempDir::new().unwrap();
    edit_trace(&data("tiny"), &temp.path().join("nan"), |_, bytes| (bytes.fill(0xff), true).1);
    for line in ["run DATA/tiny --seconds 0.02", "bench DATA/tiny", "profile DATA/tiny"] {
        assert_says(spinal(1, &format!("{line} --trace TEMP/nan"), temp.path()).1, "input 'policy/obs' [0, 0] is NaN");
    }
}

#[test]
fn bench_has_its_figures() {
    for (line, inputs) in [("DATA/tiny --ticks 50", "trace"), ("DATA/probe/plain --ticks 5 --rate 500", "random")] {
        let report = json(0, &format!("bench {line}"), Path::new(""));
        let figures =
            ["p50_us", "p99_us", "max_us", "first_tick_us", "load_ms"].map(|key| report[key].as_f64().unwrap());
        assert!(figures.iter().all(|&figure| figure > 0.0) && figures[..3].is_sorted() && report["inputs"] == inputs);
        assert_eq!(report["warming_cpu_share"].is_f64(), line.contains("--rate"));
    }
}

#[test]
fn a_cold_bench_has_every_phase_and_compares_only_the_same_work() {
    let temp = TempDir::new().unwrap();
    let temp = temp.path();
    let mut baseline = json(0, "bench DATA/warp_robot --cold --runs 3", temp);
    let names: Vec<_> =
        baseline["phases"].as_array().unwrap().iter().map(|phase| phase["name"].as_str().unwrap()).collect();
    for name in ["read", "hash", "import", "plan", "compile ", "first tick", "total"] {
        assert!(names.iter().any(|phase| phase.starts_with(name)), "no {name} in {names:?}");
    }
    baseline["phases"][0]["median_ms"] = 1e9.into();
    baseline["phases"][1]["mad_ms"] = 1e9.into();
    std::fs::write(temp.join("baseline"), baseline.to_string()).unwrap();
    let phases = &json(0, "bench DATA/warp_robot --cold --runs 1 --baseline TEMP/baseline", temp)["phases"];
    assert_eq!(
        [0, 1].map(|phase| phases[phase]["baseline"]["verdict"].as_str()),
        [Some("faster"), Some("inconclusive")]
    );
    for other in ["DATA/tiny", "DATA/warp_robot --portable"] {
        assert_says(spinal(2, &format!("bench {other} --cold --baseline TEMP/baseline"), temp).1, "different work");
    }
}

#[test]
fn profile_filters_by_kind_and_writes_a_timeline() {
    let temp = TempDir::new().unwrap();
    let steps = |flags: &str| {
        json(0, &format!("profile DATA/warp_robot --ticks 4 {flags}"), temp.path())["steps"].as_array().unwrap().clone()
    };
    let (all, kernels) = (steps("--timeline TEMP/timeline"), steps("--kind kernel"));
    assert!((all.iter().map(|step| step["share"].as_f64().unwrap()).sum::<f64>() - 1.0).abs() < 1e-9);
    assert!(kernels.len() == 2 && kernels.iter().all(|step| step["kind"] == "kernel" && step["node"] == "preprocess"));
    let timeline: Value = serde_json::from_slice(&std::fs::read(temp.path().join("timeline")).unwrap()).unwrap();
    let events = timeline["traceEvents"].as_array().unwrap();
    assert!(events.iter().all(|event| event["ph"] == "X" && event["ts"].is_f64() && event["dur"].is_f64()));
    assert_eq!(events.iter().filter(|event| event["cat"] == "kernel").count(), 2 * 4);
}

#[test]
fn profile_finds_the_slow_kernel_and_shows_it_gone() {
    let Some(corpus) = corpus() else { return };
    let steps = |name: &str| json(0, &format!("profile TEMP/bundles/{name} --ticks 1000"), &corpus)["steps"].clone();
    // A step that is preempted once can outweigh the rest, so the order gets a few tries.
    let is_first = |steps: Value| steps[0]["name"] == "one_hot_by_clearing" && steps[0]["share"].as_f64() > Some(0.8);
    assert!((0..5).any(|_| is_first(steps("warp_gridworld"))));
    assert!(!steps("warp_gridworld_tuned").to_string().contains("one_hot_by_clearing"));
}

#[test]
fn inspect_shows_structure_and_keeps_names_plain() {
    let temp = TempDir::new().unwrap();
    let temp = temp.path();
    let table = spinal(0, "inspect DATA/warp_robot", temp).0;
    for words in ["Real-time  yes", "preprocess/joint_pos", "policy/obs", "scale_and_clip", "for each instance"] {
        assert_says(&table, words);
    }
    assert_eq!(json(0, "inspect DATA/quadruped", temp)["feedback"][0]["to"], "observe/last_action");

    let description = std::fs::read_to_string(data("tiny/tiny.yaml")).unwrap();
    std::fs::write(temp.join("d.yaml"), description.replace("obs", r#""\e[2J\"x\n""#)).unwrap();
    let table = spinal(0, "inspect TEMP", temp).0;
    assert_says(&table, "Missing  policy.onnx");
    assert!(!table.contains('\u{1b}') && table.contains(r#"\u{1b}[2J"x\n"#), "{table}");
    assert_eq!(json(0, "inspect TEMP", temp)["inputs"][0]["name"], "policy/\u{1b}[2J\"x\n");
}

#[test]
fn each_subcommand_has_help() {
    for name in ["inspect", "verify", "run", "bench", "profile", "doctor"] {
        let help = spinal(0, &format!("{name} --help"), Path::new("")).0;
        assert_says(&help, &format!("Usage: spinal {name}"));
        assert_says(&help, "--json");
    }
}

#[test]
fn a_robot_is_inspected_run_and_replayed() {
    let temp = TempDir::new().unwrap();
    let temp = temp.path();
    assert_says(spinal(0, "inspect DATA/robot.yaml", temp).0, "walk   quadruped  stand");
    let run = json(0, "run DATA/robot.yaml --switch 0:stand --switch 0:walk --seconds 0.5 --record TEMP/run", temp);
    assert_eq!((&run["mode"], &run["switches"][1]["refusal"]), (&"walk".into(), &Value::Null));
    spinal(0, "verify DATA/robot.yaml --trace TEMP/run", temp);
    assert_says(spinal(1, "run DATA/robot.yaml --switch 0:walk --seconds 0.1", temp).1, "'walk' at 0 s: not allowed");
    assert_says(spinal(2, "run DATA/robot.yaml --switch 0:fly", temp).1, "the modes are: damp, stand, walk");
    assert_says(spinal(2, "run DATA/robot.yaml --switch walk", temp).1, "SECONDS:MODE");

    std::fs::write(temp.join("limits"), "guards: {outputs: {kp: {highest: 3}}}").unwrap();
    let run = json(0, "run DATA/quadruped --guards TEMP/limits --seconds 0.1", temp);
    assert!(run["outputs"].as_object().unwrap().iter().any(|(name, values)| name.ends_with("kp") && values[0] == 3.0));

    let eyes = format!("feeds: {{eyes: {{pipeline: {:?}, rate: 20, max_age: 0}}}}", data("probe/plain"));
    let policy = format!("{:?}", data("quadruped"));
    let file = std::fs::read_to_string(data("robot.yaml")).unwrap();
    let file =
        file.replace("policy: quadruped", &format!("policy: {policy}, inputs: {{base_angular_velocity: eyes/total}}"));
    std::fs::write(temp.join("fed.yaml"), format!("{file}{eyes}").replace("start: damp", "start: walk")).unwrap();
    assert_says(spinal(0, "inspect TEMP/fed.yaml", temp).0, "eyes/probe/total");
    assert_eq!(json(0, "run TEMP/fed.yaml --seconds 1", temp)["mode"], "walk");
}
