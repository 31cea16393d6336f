//! Convolutions, attention and narrow weights against ONNX Runtime; and threads, and the arena's limit.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use spinal::{Engine, Instance, LoadOptions, Pipeline, Status, Tolerance, Trace, WeightType};

use crate::{allocations, assert_refused, assert_verifies, assert_warns, common, generate, inspect, native};

fn model(path: &str) -> Option<PathBuf> {
    static FOLDER: OnceLock<Option<PathBuf>> = OnceLock::new();
    Some(FOLDER.get_or_init(|| generate("layers", &[])).as_ref()?.join(path))
}

fn weight_bytes(options: &LoadOptions, folder: &Path) -> f64 {
    inspect(options, folder)["memory"]["weights_bytes"].as_f64().unwrap()
}

fn first_output(pipeline: &Pipeline, folder: &Path) -> Vec<u32> {
    let mut instance = Instance::new(pipeline).unwrap();
    Trace::load(pipeline, folder.join("trace.safetensors")).unwrap().feed(0, &mut instance).unwrap();
    allocations::assert_none_during(|| instance.step()).unwrap();
    let mut values = vec![0f32; pipeline.outputs()[0].element_count()];
    instance.read(0, &mut values).unwrap();
    values.into_iter().map(f32::to_bits).collect()
}

#[test]
fn random_layers_agree_with_onnx_runtime_on_every_instruction_set() {
    let Some(folder) = model("random") else { return };
    let mut wrong = Vec::new();
    for (case, simd) in
        common::folders(&folder).iter().flat_map(|case| ["avx512", "avx2", "portable"].map(|it| (case, it)))
    {
        let mut command = Command::new(env!("CARGO_BIN_EXE_spinal"));
        let output =
            command.env("SPINAL_SIMD", simd).args(["verify", "--engine", "native"]).arg(case).output().unwrap();
        if !output.status.success() {
            wrong.push(format!("{} with {simd}: {}", case.display(), String::from_utf8_lossy(&output.stderr)));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.concat());
}

#[test]
fn a_cameras_bytes_are_never_transposed() {
    let Some(folder) = model("random/camera_0") else { return };
    // One pass to scale them, the convolution, and the mean's sum and division.
    assert!(inspect(&native(), &folder)["steps"].as_u64().unwrap() <= 4);
}

#[test]
fn narrow_weights_stay_narrow() {
    let Some(folder) = model("narrow") else { return };
    let wide = weight_bytes(&native(), &folder.join("float32"));
    for case in common::folders(&folder) {
        let (name, pipeline) = (case.file_name().unwrap().to_str().unwrap(), native().load(&case).unwrap());
        // A sum that falls between two steps of a scale may round to either.
        let (bytes, atol) = if name.starts_with("int8") {
            (1.0, Some(0.03))
        } else if name == "float32" {
            (4.0, None)
        } else {
            (2.0, None)
        };
        let report = pipeline.verify(None, Tolerance { atol, rtol: None }).unwrap();
        assert!(report.passed(), "{name}: {report:?}");
        assert!(weight_bytes(&native(), &case) < 1.1 * wide * bytes / 4.0, "{name}");
        allocations::assert_none_in_ticks(&pipeline, &case.join("trace.safetensors"));
    }
}

#[test]
fn int16_halves_the_weights_and_verify_says_what_it_costs() {
    let Some(folder) = model("narrow/float32") else { return };
    let narrow = native().weights(WeightType::Int16);
    assert_verifies(&narrow, &folder);
    assert!(weight_bytes(&narrow, &folder) < 0.55 * weight_bytes(&native(), &folder));
    let verify = ["verify", "--json", "--weights", "int16"];
    let printed = common::succeed(Command::new(env!("CARGO_BIN_EXE_spinal")).args(verify).arg(&folder));
    let report: serde_json::Value = serde_json::from_str(&printed).unwrap();
    let [cost, without] = ["max_error", "max_error_with_f32"].map(|name| report[name].as_f64().unwrap());
    assert!(without < cost && cost < 1e-3, "{report}");
}

#[test]
fn int16_keeps_published_policies_near_their_traces() {
    let Some(corpus) = common::corpus() else { return };
    for policy in common::folders(&corpus.join("policies")) {
        let pipeline = native().weights(WeightType::Int16).load(&policy).unwrap();
        let report = pipeline.verify(None, Tolerance { atol: Some(5e-3), rtol: Some(0.0) }).unwrap();
        assert!(report.passed(), "{}: {report:?}", policy.display());
    }
}

#[test]
fn any_number_of_threads_gives_the_same_bits_without_allocating() {
    let Some(folder) = model("narrow") else { return };
    for (case, weights) in
        [("float32", WeightType::F32), ("float32", WeightType::Int16), ("int8_qdq_1", WeightType::F32)]
    {
        let case = folder.join(case);
        let outputs =
            [1, 2, 5].map(|count| first_output(&native().weights(weights).threads(count).load(&case).unwrap(), &case));
        assert!(outputs.iter().all(|output| *output == outputs[0]));
    }
}

#[test]
fn workers_that_cannot_be_had_are_refused() {
    let load = |options: LoadOptions| options.load(common::data("tiny"));
    assert_refused(load(native().threads(0)), Status::InvalidArgument, &["1 to 256"]);
    assert_refused(load(native().worker_cpus([0])), Status::InvalidArgument, &["--threads"]);
    assert_refused(load(native().threads(2).worker_priority(100)), Status::InvalidArgument, &["1 to 99"]);
    let error = Instance::new(&load(native().threads(2).worker_cpus([1000])).unwrap()).err().unwrap();
    assert!(error.status() == Status::PermissionDenied && error.to_string().contains("1000"), "{error}");
}

#[test]
fn a_model_past_the_arenas_limit_is_refused_or_falls_back() {
    let (Some(folder), Some(library)) = (model("narrow/float32"), common::ort_library()) else { return };
    let tight = native().arena_limit(30_000).ort_library(library);
    assert_refused(tight.load(&folder), Status::LimitExceeded, &["--arena-limit"]);
    let pipeline = assert_verifies(&tight.engine(Engine::Auto), &folder);
    assert!(!pipeline.is_real_time());
    assert_warns(&pipeline, &["not real-time", "--arena-limit"]);
}
