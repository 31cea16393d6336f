//! Recipes, in each dialect. `tests/make/deployments.py` works out the answers from the dialects' rules.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;
use spinal::{Instance, LoadOptions, Pipeline, Status, Tolerance, Trace};
use tempfile::TempDir;

use crate::{allocations, assert_refused, assert_verifies, assert_warns, common, inspect, native};

const UNITREE: &str = "params/deploy.yaml";
const RL_SAR: &str = "policy/robot/gaits/walk/config.yaml";
const GYM: &str = "deploy/deploy_mujoco/configs/robot.yaml";

fn with_recipe() -> LoadOptions {
    native().recipe(true)
}

fn own(name: &str) -> PathBuf {
    common::data("deployments").join(name)
}

/// The repository's own, and the corpus's.
fn deployments() -> Vec<PathBuf> {
    let public = common::corpus().map(|corpus| common::folders(&corpus.join("deployments")));
    assert!(public.as_ref().is_none_or(|public| public.len() >= 7), "the corpus is incomplete");
    [common::folders(&own("")), public.unwrap_or_default()].concat()
}

/// Every file below a folder, by its path from there.
fn files(folder: &Path) -> Vec<(String, Vec<u8>)> {
    let mut found = Vec::new();
    for entry in folder.read_dir().unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        match fs::read(entry.path()) {
            Ok(data) => found.push((name, data)),
            Err(_) => {
                found.extend(files(&entry.path()).into_iter().map(|(path, data)| (format!("{name}/{path}"), data)))
            }
        }
    }
    found
}

fn copy_into(destination: &Path, folder: &Path, edit: impl Fn(&str, Vec<u8>) -> Vec<u8>) {
    for (name, data) in files(folder) {
        fs::create_dir_all(destination.join(&name).parent().unwrap()).unwrap();
        fs::write(destination.join(&name), edit(&name, data)).unwrap();
    }
}

fn copy(folder: &Path, edit: impl Fn(&str, Vec<u8>) -> Vec<u8>) -> TempDir {
    let copy = TempDir::new().unwrap();
    copy_into(copy.path(), folder, edit);
    copy
}

#[track_caller]
fn edited(case: &str, file: &str, old: &str, new: &str) -> TempDir {
    let (copy, text) = (copy(&own(case), |_, data| data), fs::read_to_string(own(case).join(file)).unwrap());
    assert!(text.contains(old), "{file} lacks {old}");
    fs::write(copy.path().join(file), text.replace(old, new)).unwrap();
    copy
}

#[track_caller]
fn assert_reproduces(pipeline: Result<Pipeline, spinal::Error>, folder: &Path) -> Pipeline {
    let pipeline = pipeline.unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    let report = pipeline.verify(Some(&folder.join("trace.safetensors")), Tolerance::default()).unwrap();
    assert!(report.passed() && report.notes.is_empty(), "{}: {report:?}", folder.display());
    pipeline
}

fn names(ports: &[spinal::Port]) -> Vec<&str> {
    ports.iter().map(|port| port.name.as_str()).collect()
}

#[test]
fn every_deployment_verifies_natively() {
    for folder in deployments() {
        let pipeline = assert_reproduces(with_recipe().load(&folder), &folder);
        allocations::assert_none_in_ticks(&pipeline, &folder.join("trace.safetensors"));
        assert_verifies(&with_recipe().portable(true), &folder);
    }
}

#[test]
fn a_config_gives_the_same_answers_however_it_was_saved() {
    let utf16 = |text: &str| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    type Habit<'a> = &'a dyn Fn(&str) -> Vec<u8>;
    let habits: [Habit; 5] = [
        &|text| format!("\u{feff}{}", text.replace("\r\n", "\n").replace('\n', "\r\n")).into(),
        &|text| format!("# models: none\n---\n{}\n\n# The end", text.replace("]\n", "]  # tuned: 1, 2\n")).into(),
        &|text| text.replace(" 0.001", " 1e-3").replace("[-0.001", "[-1E-3").replace(" 0.25", " .25").into(),
        &|text| text.trim_end().replace("]\n", "] \t\n").into(),
        &utf16,
    ];
    for (folder, habit) in deployments().iter().flat_map(|folder| habits.map(|habit| (folder, habit))) {
        let saved = copy(folder, |name, data| match name.ends_with(".yaml") {
            true => habit(str::from_utf8(&data).unwrap()),
            false => data,
        });
        assert_reproduces(with_recipe().load(saved.path()), folder);
    }
}

#[test]
fn ports_have_leapps_kinds_and_the_names_that_are_known() {
    let pipeline = native().load(own("rl_sar_term")).unwrap();
    let kinds = |ports: &[spinal::Port]| ports.iter().map(|port| port.kind.clone().unwrap()).collect::<Vec<_>>();
    assert_eq!(
        names(pipeline.inputs()),
        ["joint_pos", "joint_vel", "base_rotation", "base_angular_velocity", "velocity_command"]
    );
    assert_eq!(names(pipeline.outputs()), ["joint_targets", "kp", "kd", "joint_velocity_targets"]);
    assert_eq!(kinds(&pipeline.inputs()[1..3]), ["state/joint/velocity", "state/body/rotation"]);
    assert_eq!(kinds(pipeline.outputs()), ["target/joint/position", "kp", "kd", "target/joint/velocity"]);
    assert_eq!(pipeline.inputs()[2].axes[0].names, ["w", "x", "y", "z"]);
    assert_eq!(pipeline.outputs()[1].axes[0].names, ["hip", "knee", "ankle", "wheel"]);
    assert_eq!((pipeline.frequency(), pipeline.warnings()), (Some(50.0), &[][..]));
}

#[test]
fn an_option_names_the_joints_of_a_recipe_that_has_none() {
    assert!(native().load(own("unitree")).unwrap().outputs()[0].axes[0].names.is_empty());
    let named = native().joint_names(["a", "b", "c", "d"]);
    assert_eq!(assert_verifies(&named, &own("unitree")).outputs()[0].axes[0].names, ["a", "b", "c", "d"]);
    assert_refused(named.load(own("own")), Status::InvalidArgument, &["hip, knee", "joint_names"]);
    assert_refused(native().joint_names(["a"]).load(own("gym")), Status::InvalidArgument, &["1 names", "4 joints"]);
    assert_refused(native().joint_names(["a"; 4]).load(own("gym")), Status::InvalidFile, &["two joints", "'a'"]);
}

#[test]
fn the_path_may_be_the_config_the_model_or_any_folder_above() {
    let (above, unitree) = (TempDir::new().unwrap(), own("unitree"));
    let run = above.path().join("logs/run 1");
    copy_into(&run, &unitree, |_, data| data);
    for path in [above.path(), &run, &run.join("params"), &run.join(UNITREE)] {
        assert_reproduces(native().load(path), &unitree);
    }
    assert_reproduces(with_recipe().load(run.join("exported/policy.onnx")), &unitree);
    assert_reproduces(native().load(own("rl_sar_time").join(RL_SAR)), &own("rl_sar_time"));
    assert_reproduces(native().load(own("gym").join(GYM)), &own("gym"));

    copy_into(&above.path().join("other"), &own("rl_sar_time"), |_, data| data);
    assert_refused(native().load(above.path()), Status::InvalidArgument, &["several policies", UNITREE, RL_SAR]);
}

#[test]
fn every_dialect_loads_from_memory() {
    for folder in common::folders(&own("")) {
        let files = files(&folder);
        let files: Vec<(&str, &[u8])> = files.iter().map(|(name, data)| (&name[..], &data[..])).collect();
        assert_reproduces(with_recipe().load_from_memory(&files), &folder);
    }
}

#[test]
fn a_model_stays_bare_and_its_recipe_is_pointed_out() {
    for (path, words) in [
        ("unitree/exported", "deploy.yaml"),
        ("unitree/exported/policy.onnx", "deploy.yaml"),
        ("rl_sar_term/policy/robot/gaits/walk", "config.yaml"),
        ("gym/deploy/pre_train/robot", "robot.yaml"),
        ("metadata", "metadata"),
    ] {
        let bare = native().load(own(path)).unwrap();
        assert_eq!((names(bare.inputs()), names(bare.outputs())), (vec!["obs"], vec!["actions"]));
        assert_warns(&bare, &[words, "--recipe"]);
    }
    assert_refused(with_recipe().load(common::data("tiny/policy.onnx")), Status::NotFound, &["spinal init"]);
}

#[test]
fn a_dialect_with_no_rate_gets_50_hz_and_a_warning() {
    let pipeline = with_recipe().load(own("metadata")).unwrap();
    assert_eq!(pipeline.frequency(), Some(50.0));
    assert_warns(&pipeline, &["50 Hz is assumed"]);
}

#[test]
fn a_draft_gives_the_answers_of_the_config_that_it_was_written_from() {
    for folder in deployments() {
        let copy = copy(&folder, |_, data| data);
        let (file, text) = native().draft_recipe(copy.path(), None).unwrap();
        fs::write(&file, &text).unwrap();
        assert_reproduces(native().load(&file), &folder);
        assert_eq!(inspect(&native(), copy.path())["recipe"].as_str().unwrap().rsplit('/').next(), Some("recipe.yaml"));
        assert_eq!(native().draft_recipe(&file, None).unwrap().1, text);
    }
}

#[test]
fn a_bare_model_gets_a_template_of_its_size_that_loads() {
    let folder = TempDir::new().unwrap();
    fs::copy(own("own/policy.onnx"), folder.path().join("policy.onnx")).unwrap();
    let (file, text) = native().draft_recipe(folder.path(), None).unwrap();
    assert!(text.contains("size: 20") && text.contains("joints: 4") && text.contains("# kp: "), "{text}");
    fs::write(&file, text).unwrap();
    assert_eq!(native().load(folder.path()).unwrap().inputs().last().unwrap().shape, [20]);
}

#[test]
fn inspect_shows_which_term_fills_which_elements() {
    let report = inspect(&native(), &own("unitree_frames"));
    let shown = |term: &serde_json::Value| json!([term["term"], term["size"], term["ages"], term["starts"]]);
    assert_eq!(shown(&report["observation"][1]), json!(["joint_vel_rel", 1, [2, 1, 0], [3, 9, 15]]));
    assert_eq!(inspect(&native(), &own("metadata"))["nodes"][0]["metadata"]["command_names"], "twist");
}

#[test]
fn a_reset_and_a_snapshot_cover_the_history_the_action_and_the_clock() {
    let pipeline = native().load(own("unitree")).unwrap();
    let trace = Trace::load(&pipeline, own("unitree/trace.safetensors")).unwrap();
    let run = |instance: &mut Instance, ticks: std::ops::Range<usize>| {
        let mut targets = [0f32; 4];
        for tick in ticks {
            trace.feed(tick, instance).unwrap();
            instance.step().unwrap();
        }
        instance.read(0, &mut targets).map(|()| targets).unwrap()
    };
    let [mut first, mut second] = [0, 1].map(|_| Instance::new(&pipeline).unwrap());
    let early = run(&mut first, 0..2);
    second.restore(&common::snapshot(&mut first)).unwrap();
    assert_eq!(run(&mut first, 2..3), run(&mut second, 2..3));
    first.reset();
    assert_eq!(run(&mut first, 0..2), early);
}

#[test]
fn mistakes_are_refused_by_name() {
    let (invalid, unsupported) = (Status::InvalidFile, Status::Unsupported);
    for (case, file, old, new, status, words) in [
        ("own", "recipe.yaml", "size: 2", "size: 3", invalid, &["21 elements", "takes 20", "joint_pos_rel 4 x 2"][..]),
        ("own", "recipe.yaml", "projected_gravity", "gravity", unsupported, &["'gravity'", "source: input"]),
        ("own", "recipe.yaml", "spinal_recipe: 1", "spinal_recipe: 2", unsupported, &["format 2", "upgrade"]),
        ("own", "recipe.yaml", "kd: 0.5", "kdd: 0.5", invalid, &["kdd"]),
        ("own", "recipe.yaml", "kd: 0.5", "kd: [1, 2]", invalid, &["kd", "2 entries for 4"]),
        ("own", "recipe.yaml", "kd: 0.5", "kd: .nan", invalid, &["kd"]),
        ("own", "recipe.yaml", "[knee]", "[elbow]", invalid, &["no joint 'elbow'"]),
        ("own", "recipe.yaml", "[-2, 2]", "[2, -2]", invalid, &["lower limit first"]),
        ("own", "recipe.yaml", "frequency: 100", "frequency: 0", invalid, &["0 Hz"]),
        ("own", "recipe.yaml", ", period: 0.05", "", invalid, &["'clock'", "`period`"]),
        ("own", "recipe.yaml", "[0, 2]", "99999999999", Status::LimitExceeded, &["history", "1024"]),
        ("own", "recipe.yaml", "policy.onnx", "lost.onnx", Status::Io, &["lost.onnx"]),
        ("unitree", UNITREE, "gait_phase", "foot_height", unsupported, &["'foot_height'", "spinal init"]),
        ("unitree", UNITREE, "[2, 0, 3, 1]", "[2, 0, 3, 3]", invalid, &["joint 3 is listed twice"]),
        ("unitree", UNITREE, "[3, 1]", "[4, 1]", invalid, &["joint_ids", "0 to 3"]),
        ("unitree", UNITREE, "JointPositionAction", "GripperAction", unsupported, &["GripperAction"]),
        ("gym", GYM, "kds: [1, 2, 3, 4]\n", "", invalid, &["kds"]),
        ("rl_sar_term", RL_SAR, "\"term\"", "\"age\"", invalid, &["'age'", "time or term"]),
        ("rl_sar_term", RL_SAR, "  rl_kd: [1.0, 2.0, 3.0, 4.0]\n", "", invalid, &["rl_kd", "base.yaml"]),
    ] {
        assert_refused(native().load(edited(case, file, old, new).path()), status, words);
    }
}

#[test]
fn a_term_that_is_not_known_can_be_mapped_in_a_draft() {
    let folder = edited("unitree", UNITREE, "  base_ang_vel:", "  gyroscope:");
    let (file, text) = native().draft_recipe(folder.path(), None).unwrap();
    fs::write(file, text.replace("name: gyroscope", "name: gyroscope, source: base_angular_velocity")).unwrap();
    assert_reproduces(native().load(folder.path()), folder.path());
}

#[test]
fn an_lfs_pointer_is_recognised_in_place_of_any_file() {
    let pointer = format!("version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize 12\n", "0".repeat(64));
    for folder in [own("unitree"), own("rl_sar_term"), own("own"), common::data("quadruped")] {
        for (lost, _) in files(&folder) {
            let copy = copy(&folder, |name, data| if name == lost { pointer.clone().into() } else { data });
            let loaded = with_recipe().load(copy.path());
            let error = loaded.and_then(|pipeline| pipeline.verify(None, Tolerance::default())).unwrap_err();
            assert!(error.to_string().contains("git lfs pull"), "{lost}: {error}");
        }
    }
}

#[test]
fn a_description_is_never_passed_over_in_silence() {
    let text = fs::read(common::data("tiny/tiny.yaml")).unwrap();
    for (name, data) in [("tiny.yaml", &b""[..]), ("tiny.yaml.txt", &text), ("tiny.yaml.bak", &text), ("tiny", &text)] {
        let folder = TempDir::new().unwrap();
        fs::copy(common::data("tiny/policy.onnx"), folder.path().join("policy.onnx")).unwrap();
        fs::write(folder.path().join(name), data).unwrap();
        assert_warns(&native().load(folder.path()).unwrap(), &[name, "passed over"]);
    }
}
