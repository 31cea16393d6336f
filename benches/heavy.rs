//! Large policies beside ONNX Runtime and OpenVINO, on one thread in float32; and Spinal on two threads.
//!
//! `cargo bench --bench heavy -- [--avx2] FOLDER...`, where each folder holds a `policy.onnx`.

mod support;

use std::path::PathBuf;

use spinal::LoadOptions;
use support::openvino::OpenVino;
use support::{common, onnx_runtime};

fn main() {
    #[cfg(target_arch = "x86_64")]
    if std::env::args().any(|argument| argument == "--avx2") {
        // SAFETY: there is no other thread yet.
        unsafe { std::env::set_var("SPINAL_SIMD", "avx2") };
        support::hide_avx512::start();
    }
    let (Some(library), Some(openvino)) = (common::ort_library(), OpenVino::start()) else { return };
    let environment = onnx_runtime::start(&library);

    println!(
        "| Policy | Spinal, ms | ONNX Runtime | OpenVINO | Times the faster | Two threads, times one | Weights, times the file | Arena, MiB |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|");
    let mut speedups = Vec::new();
    for folder in std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).map(PathBuf::from) {
        let model = folder.join("policy.onnx");
        let [mut one, mut two] =
            [1, 2].map(|threads| support::bound_instance_with(LoadOptions::new().threads(threads), &folder));
        let mut first_peer = onnx_runtime::Model::load(&environment, &model);
        let [one, first, second, two] = support::race([
            &mut || one.step().unwrap(),
            &mut || first_peer.run(),
            &mut openvino.load(&model),
            &mut || two.step().unwrap(),
        ])
        .map(|microseconds| microseconds / 1e3);

        let report: serde_json::Value = serde_json::from_str(&LoadOptions::new().inspect(&folder).unwrap()).unwrap();
        let bytes = |name: &str| report["memory"][name].as_f64().unwrap();
        speedups.push(first.min(second) / one);
        println!(
            "| `{}` | {one:.2} | {first:.2} | {second:.2} | {:.2} | {:.2} | {:.2} | {:.1} |",
            folder.file_name().unwrap().display(),
            first.min(second) / one,
            one / two,
            bytes("weights_bytes") / model.metadata().unwrap().len() as f64,
            bytes("arena_bytes") / f64::from(1 << 20),
        );
    }
    println!("\nGeometric mean: {:.2} times the faster peer", support::geometric_mean(&speedups));
}
