//! The shared library as a custom operator of Python's ONNX Runtime. The checks are in `custom_op.py`.

use std::path::PathBuf;

use crate::common;

fn run(check: &str, bundles: &[PathBuf]) {
    let Some(mut python) = common::python() else { return };
    let library = std::env::current_exe().unwrap().with_file_name("libspinal.so");
    python.arg(common::root().join("tests/pt2/custom_op.py")).arg(library).arg(check).args(bundles);
    assert_eq!(common::succeed(&mut python).lines().count(), bundles.len());
}

#[test]
fn onnx_runtime_reproduces_the_repositorys_traces() {
    run("replay", &["warp_robot", "warp_numbers", "warp_hazards"].map(common::data));
}

#[test]
fn onnx_runtime_reproduces_the_corpus() {
    let Some(corpus) = common::corpus() else { return };
    run("replay", &["warp_arm", "warp_gridworld", "warp_sensors"].map(|name| corpus.join("bundles").join(name)));
}

#[test]
fn failures_become_the_hosts_errors() {
    run("fail", &[common::data("warp_hazards")]);
}
