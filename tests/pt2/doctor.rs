//! `spinal doctor`.

use std::process::Command;

use serde_json::Value;

use crate::common;

fn doctor() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_spinal"));
    command.arg("doctor").env_remove("SPINAL_ORT_LIBRARY");
    command
}

fn checks(command: &mut Command) -> Vec<Value> {
    let report: Value = serde_json::from_str(&common::succeed(command.arg("--json"))).unwrap();
    report["checks"].as_array().unwrap().clone()
}

#[test]
fn whatever_is_missing_has_a_cost_and_a_remedy() {
    let arguments = ["--ort-library", "no-such-library.so"];
    let (checks, table) = (checks(doctor().args(arguments)), common::succeed(doctor().args(arguments)));
    let names: Vec<&Value> = checks.iter().map(|check| &check["name"]).collect();
    assert_eq!(names, ["simd", "onnx_runtime", "cuda", "priority", "locked_memory", "preemption"]);
    assert!(checks[1]["ok"] == false && checks[1]["found"].as_str().unwrap().contains(arguments[1]), "{}", checks[1]);
    for check in &checks {
        let shown = |key: &str| check[key].as_str().is_some_and(|text| !text.is_empty() && table.contains(text));
        let is_missing = check["ok"] == false;
        assert!(shown("found") && shown("cost") == is_missing && shown("remedy") == is_missing, "{check}\n{table}");
    }
}

#[test]
fn onnx_runtime_is_shown_with_its_path_and_providers() {
    let Some(library) = common::ort_library() else { return };
    let check = &checks(doctor().env("SPINAL_ORT_LIBRARY", &library))[1];
    assert_eq!(check["path"].as_str(), library.canonicalize().unwrap().to_str());
    assert!(check["ok"] == true && check["details"][0].as_str().unwrap().contains("CPUExecutionProvider"), "{check}");
}
