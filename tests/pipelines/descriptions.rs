//! Descriptions as exporters write them, as people save them, and as they go wrong.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;
use spinal::{Instance, Pipeline, Status};
use tempfile::TempDir;

use crate::{assert_refused, assert_verifies, common, inspect, native};

/// A copy of one of the repository's pipelines, to be edited.
struct Bundle {
    folder: TempDir,
    description: PathBuf,
}

impl Bundle {
    fn copy(name: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for entry in common::data(name).read_dir().unwrap().map(Result::unwrap) {
            fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
        }
        Self { description: folder.path().join(format!("{name}.yaml")), folder }
    }

    fn edited(name: &str, old: &str, new: &str) -> Self {
        Self::copy(name).rewritten(|text| {
            assert!(text.contains(old), "{old}");
            text.replacen(old, new, 1)
        })
    }

    fn rewritten<T: AsRef<[u8]>>(self, rewrite: impl FnOnce(String) -> T) -> Self {
        fs::write(&self.description, rewrite(fs::read_to_string(&self.description).unwrap())).unwrap();
        self
    }

    fn path(&self) -> &Path {
        self.folder.path()
    }

    fn load(&self) -> Result<Pipeline, spinal::Error> {
        native().load(self.path())
    }

    #[track_caller]
    fn assert_verifies(&self) -> Pipeline {
        assert_verifies(&native(), self.path())
    }
}

#[test]
fn other_spellings_mean_the_same() {
    let hash = "4d64e9865bd09c56c99517ad86ee40e1ecfa2bada6a2d326303d6e4b2a1caaec";
    for (old, new) in [
        (hash, hash.to_uppercase().as_str()),
        ("sha256sum", "ignored"),
        ("model_path: policy.onnx", "model_path: ./policy.onnx"),
        ("model_path: policy.onnx", r"model_path: .\policy.onnx"),
        ("model_path: policy.onnx", "model_path: /home/trainer/exports/policy.onnx"),
        ("backend: onnx", "backend: triton"),
        ("backend: onnx", "backend: onnx-torchscript"),
        ("      dtype: float32\n", ""),
        ("shape: [1, 12]", "shape: '[1, 12]'"),
        ("shape: [1, 4]", "shape: [4]"),
        ("frequency: 50", "frequency: '50'"),
        ("feedback_flow", "feedback_connections"),
        ("models:\n", "# Walks.\n---\nnotes: {by: nobody}\nmodels:  # two\n"),
        ("system information:", "something new:"),
    ] {
        Bundle::edited("quadruped", old, new).assert_verifies();
    }
}

#[test]
fn other_ways_of_saving_mean_the_same() {
    let copy = || Bundle::copy("quadruped");
    copy().rewritten(|text| format!("\u{feff}{}", text.replace('\n', "\r\n"))).assert_verifies();
    copy().rewritten(|text| text.replace('\n', "\r")).assert_verifies();
    copy()
        .rewritten(|text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>())
        .assert_verifies();
    let with_anchors =
        |text: String| text.replacen("[1, 12]", "&j JOINTS", 1).replace("[1, 12]", "*j").replace("JOINTS", "[1, 12]");
    copy().rewritten(with_anchors).assert_verifies();
    let policy_first = |text: String| {
        let [observe, policy, end] =
            ["  observe:\n", "  policy:\n", "\npipeline:"].map(|mark| text.find(mark).unwrap());
        [&text[..observe], &text[policy..end], &text[observe..policy], &text[end..]].concat()
    };
    copy().rewritten(policy_first).assert_verifies();
}

#[test]
fn the_description_is_found_among_other_files() {
    let bundle = Bundle::copy("tiny");
    fs::write(bundle.path().join("env.yaml"), "seed: !!python/tuple [1, 2]\n").unwrap();
    fs::write(bundle.path().join("broken.yml"), "[").unwrap();
    fs::rename(&bundle.description, bundle.path().join("tiny.yml")).unwrap();
    assert_eq!(bundle.assert_verifies().inputs()[0].name, "policy/obs");
    assert_verifies(&native(), &bundle.path().join("tiny.yml"));

    fs::copy(bundle.path().join("tiny.yml"), bundle.path().join("second.yaml")).unwrap();
    assert_refused(bundle.load(), Status::InvalidArgument, &["second.yaml", "tiny.yml"]);
}

#[test]
fn a_bundle_loads_from_memory() {
    let [description, model] =
        ["tiny.yaml", "policy.onnx"].map(|name| fs::read(common::data("tiny").join(name)).unwrap());
    let pipeline = native().load_from_memory(&[("tiny.yaml", &description), ("./policy.onnx", &model)]).unwrap();
    let trace = common::data("tiny/trace.safetensors");
    assert!(pipeline.folder().is_none() && pipeline.verify(Some(&trace), Default::default()).unwrap().passed());
    assert_refused(native().load_from_memory(&[("tiny.yaml", &description)]), Status::Io, &["policy.onnx"]);
}

#[test]
fn mistakes_are_refused_with_their_place() {
    use Status::{InvalidFile, Io, LimitExceeded, Unsupported};
    for (old, new, status, words) in [
        ("4d64e9", "000000", InvalidFile, &["observe.onnx", "sha256sum", "copy the whole folder"][..]),
        ("model_path: policy.onnx", "model_path: gone.onnx", Io, &["node 'policy'", "gone.onnx is missing"]),
        ("  data_flow:", "  data_flow: [", InvalidFile, &["quadruped.yaml", "line"]),
        ("feedback_flow", "state_flow", InvalidFile, &["quadruped.yaml", "state_flow", "feedback_flow"]),
        ("pipeline:", "pipelin:", InvalidFile, &["`pipeline`"]),
        ("[policy/obs]", "[policy/ob]", InvalidFile, &["data_flow", "'policy/ob'", "policy/obs"]),
        ("observe/obs:", "observe/history_out:", InvalidFile, &["[1, 5, 45]", "[1, 225]"]),
        ("[joint_pos,", "[last_action, joint_pos,", InvalidFile, &["observe/last_action", "fed twice"]),
        ("  feedback_flow:\n", "", InvalidFile, &["cycle", "feedback_flow"]),
        ("frequency: 50", "frequency: -50", InvalidFile, &["frequency", "positive"]),
        ("dtype: float32", "dtype: complex64", Unsupported, &["observe/joint_pos", "complex64"]),
        ("dtype: float32", "dtype: float64", InvalidFile, &["observe.onnx", "joint_pos", "float32", "float64"]),
        ("shape: [1, 4]", "shape: [1, 5]", InvalidFile, &["base_rotation", "[1, 4]", "[1, 5]"]),
        ("shape: [1, 4]", "shape: [-1, 4]", InvalidFile, &["base_rotation", "fixed sizes"]),
        ("shape: [1, 4]", "shape: [4000000000, 4000000000]", LimitExceeded, &["base_rotation"]),
        (
            "element_names: [null, [x, y, z]]",
            "axes: [{variable: true}, null]",
            Unsupported,
            &["base_angular_velocity", "variable"],
        ),
        ("quadruped_initial_values", "trace", InvalidFile, &["trace.safetensors"]),
    ] {
        assert_refused(Bundle::edited("quadruped", old, new).load(), status, words);
    }
}

#[test]
fn a_cut_off_file_never_loads_as_something_else() {
    assert_refused(
        Bundle::copy("tiny").rewritten(|text| text[..300].to_owned()).load(),
        Status::InvalidFile,
        &["tiny.yaml"],
    );
    let model = fs::read(common::data("tiny/policy.onnx")).unwrap();
    assert_refused(
        native().load_from_memory(&[("m.onnx", &model[..5000])]),
        Status::InvalidFile,
        &["m.onnx", "cut off"],
    );
}

#[test]
fn aliases_cannot_blow_a_description_up() {
    let levels: String = (1..30).map(|level| format!("  - &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1)).collect();
    let bundle = Bundle::copy("tiny").rewritten(|text| format!("{text}semantic:\n  - &a0 x\n{levels}"));
    assert_refused(bundle.load(), Status::InvalidFile, &["tiny.yaml"]);
}

#[test]
fn paths_stay_inside_the_folder_unless_allowed() {
    let outer = Bundle::copy("tiny");
    let inner = outer.path().join("inner");
    fs::create_dir(&inner).unwrap();
    std::os::unix::fs::symlink(outer.path().join("policy.onnx"), inner.join("link.onnx")).unwrap();
    for path in ["../policy.onnx", "link.onnx", outer.path().join("policy.onnx").to_str().unwrap()] {
        fs::write(inner.join("d.yaml"), fs::read_to_string(&outer.description).unwrap().replace("policy.onnx", path))
            .unwrap();
        assert_refused(native().load(&inner), Status::InvalidFile, &["outside", "allow_outside_paths"]);
        native().allow_outside_paths(true).load(&inner).unwrap();
    }
}

#[test]
fn labels_are_read_in_every_form() {
    let axes = |labels: &str| {
        let bundle = Bundle::edited("tiny", "shape: [1, 4]", &format!("shape: [1, 4]\n      {labels}"));
        let report = inspect(&native(), bundle.path());
        (report["inputs"][0]["axes"].clone(), report["warnings"].clone())
    };
    for labels in [
        "element_names: [x, y, n, 4]",
        "element_names: [[x, y, n, 4]]",
        "element_names: [null, [x, y, n, 4]]",
        "element_names: [[], [x, y, n, 4]]",
        "axes: [null, {kind: component, names: [x, y, n, 4]}]",
    ] {
        let (axes, warnings) = axes(labels);
        assert_eq!(
            (&axes[0]["names"], &axes[1]["names"], warnings),
            (&json!([]), &json!(["x", "y", "n", "4"]), json!([]))
        );
    }
    for labels in
        ["element_names: [__temporal_axis__, null]\n      temporal_period_ms: 20", "axes: [{period_ms: 20}, null]"]
    {
        let first = &axes(labels).0[0];
        assert_eq!((&first["temporal"], &first["period_ms"]), (&json!(true), &json!(20.0)));
    }
    assert!(axes("element_names: [x, y]").1[0].as_str().unwrap().contains("2 names for the 4 elements"));
}

#[test]
fn dropped_feedback_draws_a_warning() {
    let pipeline = Bundle::edited("quadruped", "    policy/action: [observe/last_action]\n", "").load().unwrap();
    assert!(pipeline.warnings()[0].contains("nothing feeds 'observe/last_action'"), "{:?}", pipeline.warnings());
    assert!(Bundle::copy("quadruped").load().unwrap().warnings().is_empty());
}

#[test]
fn gains_that_are_all_zero_draw_a_warning() {
    let bundle = Bundle::copy("quadruped").rewritten(|text| text.replace("sum:", "sum_before:"));
    let mut instance = Instance::new(&bundle.load().unwrap()).unwrap();
    for (index, port) in instance.pipeline().clone().inputs().iter().enumerate() {
        instance.write(index, &vec![0.0f32; port.element_count()]).unwrap();
    }
    let mut gains = [0.0f32; 12];
    instance.step().unwrap();
    instance.read(instance.pipeline().find_output("kp").unwrap(), &mut gains).unwrap();

    let (path, stored) = (bundle.path().join("policy.onnx"), gains.map(f32::to_le_bytes).concat());
    let mut model = fs::read(&path).unwrap();
    let start = model.windows(stored.len()).position(|bytes| bytes == stored).unwrap();
    model[start..][..stored.len()].fill(0);
    fs::write(path, model).unwrap();
    assert!(bundle.load().unwrap().warnings()[0].contains("'policy/kp' are all zero"));
}

#[test]
fn feedback_with_no_initial_value_starts_at_zero() {
    let bundle = Bundle::edited("quadruped", "  initial_values: quadruped_initial_values.safetensors\n", "");
    let (path, stored) = (common::data("quadruped/quadruped_initial_values.safetensors"), Bundle::copy("quadruped"));
    let mut zeros = fs::read(&path).unwrap();
    let header = 8 + u64::from_le_bytes(zeros[..8].try_into().unwrap()) as usize;
    zeros[header..].fill(0);
    fs::write(stored.path().join(path.file_name().unwrap()), zeros).unwrap();
    let [without, with] = [bundle, stored].map(|bundle| {
        let mut instance = Instance::new(&bundle.load().unwrap()).unwrap();
        let mut snapshot = vec![0; instance.snapshot_size()];
        instance.save(&mut snapshot).unwrap();
        snapshot
    });
    assert_eq!(without, with);
}

#[test]
fn ports_are_found_by_either_name() {
    let pipeline = Pipeline::load(common::data("quadruped")).unwrap();
    assert_eq!((pipeline.find_input("observe/joint_vel").unwrap(), pipeline.find_input("joint_vel").unwrap()), (1, 1));
    let error = pipeline.find_output("joint_vel").unwrap_err();
    assert!(error.status() == Status::NotFound && error.to_string().contains("policy/joint_targets"));
}
