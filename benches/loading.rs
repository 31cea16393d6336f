//! What loading costs in a fresh process: start-up beside ONNX Runtime's, and growth with a model's size.
//!
//! `cargo bench --bench loading`

mod support;

use std::io::BufRead;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use support::{common, median, onnx_runtime};

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["spinal", path] => load_and_tick(Path::new(path)),
        ["peer", library, model] => {
            // Neither side is timed while it tidies up.
            let environment = Box::leak(Box::new(onnx_runtime::start(Path::new(library))));
            std::mem::forget(onnx_runtime::Model::load(environment, Path::new(model)));
        }
        _ => return compare().unwrap_or_default(),
    }
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    println!("{}", status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap().trim_end_matches("kB").trim());
}

fn load_and_tick(path: &Path) {
    let pipeline = spinal::Pipeline::load(path).unwrap();
    let mut instance = spinal::Instance::new(&pipeline).unwrap();
    for (index, port) in pipeline.inputs().iter().enumerate() {
        instance.write(index, &vec![0.0f32; port.element_count()]).unwrap();
    }
    instance.step().unwrap();
    std::mem::forget(instance);
}

/// For each child, in turns: the median milliseconds from its start to its first result, and its peak megabytes.
fn measure<const N: usize>(children: [&[&Path]; N], turns: usize) -> [(f64, f64); N] {
    let mut samples = [(); N].map(|()| (Vec::new(), Vec::new()));
    for _ in 0..turns {
        for (arguments, (times, peaks)) in children.iter().zip(&mut samples) {
            let mut command = Command::new(std::env::current_exe().unwrap());
            command.args(*arguments).env("ORT_DISABLE_TELEMETRY", "1").stdout(std::process::Stdio::piped());
            let (start, mut line) = (Instant::now(), String::new());
            let mut child = command.spawn().unwrap();
            std::io::BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
            times.push(start.elapsed().as_secs_f64() * 1e3);
            peaks.push(line.trim().parse::<f64>().unwrap() * 1024.0 / 1e6);
            assert!(child.wait().unwrap().success());
        }
    }
    samples.map(|(times, peaks)| (median(times), median(peaks)))
}

fn compare() -> Option<()> {
    let (library, robot, spinal) = (common::ort_library()?, common::data("warp_robot"), Path::new("spinal"));
    let [(own, _), (peer, _)] =
        measure([&[spinal, &robot], &[Path::new("peer"), &library, &robot.join("policy.onnx")]], 31);
    println!(
        "From process start to the first tick: all of warp_robot {own:.1} ms, ONNX Runtime on its policy {peer:.1} ms"
    );
    println!("Ratio: {:.2}\n", own / peer);

    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("loading");
    common::succeed(common::python()?.arg(common::root().join("benches/support/large_models.py")).arg(&folder));
    println!(
        "| Model | File, MB | Load, ms | Times the smaller | Peak, MB | 3 × file + 30 MB |\n|---|--:|--:|--:|--:|--:|"
    );
    for kind in ["weights", "nodes"] {
        let models = [1, 10].map(|scale| folder.join(format!("{kind}_{scale}.onnx")));
        let results = measure([&[spinal, &models[0]], &[spinal, &models[1]]], 7);
        for ((model, (time, peak)), scale) in models.iter().zip(results).zip([1, 10]) {
            let (size, growth) = (model.metadata().unwrap().len() as f64 / 1e6, time / results[0].0);
            println!(
                "| {kind} × {scale} | {size:.1} | {time:.0} | {growth:.1} | {peak:.0} | {:.0} |",
                3.0 * size + 30.0
            );
        }
    }
    Some(())
}
