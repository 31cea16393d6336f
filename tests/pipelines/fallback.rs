//! What ONNX Runtime runs, and how its library is found.

use std::process::Command;

use spinal::{Engine, Instance, LoadOptions, Pipeline, Status};

use crate::{assert_refused, assert_verifies, common, habits, inspect, native};

fn with_ort() -> Option<LoadOptions> {
    Some(LoadOptions::new().ort_library(common::ort_library()?))
}

#[test]
fn an_operator_that_is_not_lowered_runs_but_is_not_real_time() {
    let (Some(folder), Some(auto)) = (habits(), with_ort()) else { return };
    for (name, operator) in [
        ("determinant", "Det"),
        ("vendor_operator", "com.microsoft::Inverse"),
        ("varying_inside", "Compress"),
        ("branch", "If"),
    ] {
        let model = folder.join("fallback").join(name);
        let pipeline = assert_verifies(&auto, &model);
        assert!(!pipeline.is_real_time() && pipeline.warnings()[0].contains(operator));
        assert_eq!(inspect(&auto, &model)["fallback_operators"], serde_json::json!([operator]));
        assert_refused(native().load(&model), Status::Unsupported, &[operator, "`auto`"]);
    }
}

#[test]
fn what_neither_engine_can_run_is_refused_by_name() {
    let (Some(folder), Some(auto)) = (habits(), with_ort()) else { return };
    assert_refused(auto.load(folder.join("unknown_operator.onnx")), Status::Unsupported, &["local::Levitate"]);
    assert_refused(auto.load(folder.join("varying_output.onnx")), Status::Unsupported, &["'y'", "fixed shape"]);
}

#[test]
fn the_fallback_runs_on_both_sides_of_a_warp_segment() {
    let (Some(folder), Some(auto)) = (habits(), with_ort()) else { return };
    let pipeline = auto.load(folder.join("around_segment.onnx")).unwrap();
    assert!(!pipeline.is_real_time());
    let mut instance = Instance::new(&pipeline).unwrap();
    let (joints, mut observed) = ([-8.0f32, -2.0, 0.0, 1.0, 2.0, 8.0], [0.0f32; 12]);
    (0..2).for_each(|input| instance.write(input, &joints).unwrap());
    instance.step().unwrap();
    instance.read(0, &mut observed).unwrap();
    assert_eq!(observed, [-5.0, -2.0, 0.0, 1.0, 2.0, 5.0, -1.0, -0.5, 0.0, 0.25, 0.5, 1.0]);
}

#[test]
fn the_engine_ort_gives_the_same_answers() {
    let Some(options) = with_ort() else { return };
    let habits = common::folders(&habits().unwrap().join("native"));
    let own = ["warp_robot", "quadruped"].map(common::data);
    for folder in own.into_iter().chain(habits).chain(crate::corpus::networks().into_iter().flatten()) {
        assert!(!assert_verifies(&options.clone().engine(Engine::Ort), &folder).is_real_time());
    }
}

#[test]
fn a_failure_in_onnx_runtime_fails_the_tick() {
    let (Some(folder), Some(options)) = (habits(), with_ort()) else { return };
    let mut instance = Instance::new(&options.engine(Engine::Ort).load(folder.join("lookup.onnx")).unwrap()).unwrap();
    (0..2).for_each(|input| instance.write(input, &[7i64]).unwrap());
    assert_eq!(instance.step(), Err(Status::TickFailed));
    assert!(instance.message().contains("Gather"), "{}", instance.message());
}

#[test]
fn a_wrong_library_is_an_error_only_where_it_is_needed() {
    let wrong = LoadOptions::new().ort_library("no/such/library.so");
    assert_verifies(&wrong, &common::data("tiny"));
    let result = wrong.engine(Engine::Ort).load(common::data("tiny"));
    assert_refused(result, Status::InvalidArgument, &["ort_library", "no/such/library.so"]);
}

/// A process starts ONNX Runtime once, so each search needs its own: this test, run as a child.
#[test]
fn the_library_is_found_in_order_and_kept_from_uploading() {
    const ROLE: &str = "SPINAL_TEST_CHILD";
    if std::env::var_os(ROLE).is_some() {
        let options = LoadOptions::new().engine(Engine::Ort);
        return println!("{:?}", options.load(common::data("tiny")).as_ref().map(Pipeline::is_real_time));
    }
    let Some(library) = common::ort_library() else { return };
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let program = folder.path().join("child");
    std::fs::hard_link(std::env::current_exe().unwrap(), &program).unwrap();
    let expect = |words: &str, set_up: &dyn Fn(&mut Command) -> &mut Command| {
        let mut child = Command::new(&program);
        child.args(["the_library_is_found_in_order", "--nocapture"]).env(ROLE, "1").env_remove("SPINAL_ORT_LIBRARY");
        let printed = common::succeed(set_up(child.env("ORT_DISABLE_TELEMETRY", "1")));
        assert!(printed.contains(words), "{printed}\nshould say {words}");
    };
    expect("Ok(false)", &|child| child.env("SPINAL_ORT_LIBRARY", &library));
    expect("Ok(false)", &|child| child.env("SPINAL_ORT_LIBRARY", library.parent().unwrap()));
    expect("set ORT_DISABLE_TELEMETRY=1", &|child| {
        child.env("SPINAL_ORT_LIBRARY", &library).env_remove("ORT_DISABLE_TELEMETRY")
    });
    expect("is not ONNX Runtime", &|child| child.env("SPINAL_ORT_LIBRARY", "libm.so.6"));

    let system = folder.path().join("system");
    std::fs::create_dir(&system).unwrap();
    std::os::unix::fs::symlink(&library, system.join("libonnxruntime.so")).unwrap();
    expect("Ok(false)", &|child| child.env("LD_LIBRARY_PATH", &system));

    std::os::unix::fs::symlink(&library, folder.path().join(library.file_name().unwrap())).unwrap();
    expect("Ok(false)", &|child| child);
    expect("SPINAL_ORT_LIBRARY is wrong", &|child| child.env("SPINAL_ORT_LIBRARY", "absent.so"));
}
