//! The command and the examples, each in a process of its own.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::assert_says;
use crate::common::{self, succeed};
use crate::driver::{libraries, prebuilt};

/// A folder that has the simulated driver under the names that programs look for. For a real GPU it is empty.
fn driver_folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for name in ["libcuda.so.1", "libnvToolsExt.so.1"].into_iter().filter(|_| prebuilt().is_none()) {
        std::os::unix::fs::symlink(libraries().join("libsimulated_cuda.so"), folder.path().join(name)).unwrap();
    }
    folder
}

/// Runs a command with a folder first on the library path, and returns its exit code and what it printed.
fn run(command: &mut Command, folder: &Path) -> (i32, String) {
    let rest = std::env::var("LD_LIBRARY_PATH").unwrap_or_default();
    let output = command.env("LD_LIBRARY_PATH", format!("{}:{rest}", folder.display())).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}

fn spinal(arguments: &str, folder: &Path) -> (i32, String) {
    let program = prebuilt().map_or(env!("CARGO_BIN_EXE_spinal").into(), |folder| folder.join("spinal"));
    run(Command::new(program).args(arguments.split(' ')), folder)
}

fn on_gpu(arguments: &str) -> String {
    let (code, printed) = spinal(&format!("{arguments} --device cuda"), driver_folder().path());
    assert_eq!(code, 0, "{arguments}: {printed}");
    printed
}

fn json(arguments: &str) -> Value {
    serde_json::from_str(&on_gpu(&format!("{arguments} --json"))).unwrap()
}

#[test]
fn every_subcommand_takes_the_device() {
    assert_says(on_gpu("verify tests/data/warp_robot"), &["passed"]);
    assert_says(on_gpu("inspect tests/data/warp_robot"), &["steps on cuda:0", "a GPU's driver"]);
    assert!(json("bench tests/data/warp_robot --ticks 20")["p50_us"].as_f64().unwrap() > 0.0);
    on_gpu("run tests/data/tiny --rate 10 --seconds 0.3");
    let (code, printed) = spinal("verify tests/data/tiny --device cuda:99", driver_folder().path());
    assert_eq!(code, 77);
    assert_says(printed, &["cuda:99", "numbered from 0"]);
}

#[test]
fn a_profile_times_each_step_with_events() {
    let profile = json("profile tests/data/warp_hazards --ticks 3");
    let steps = profile["steps"].as_array().unwrap();
    assert!(["look_up", "while"].iter().all(|name| steps.iter().any(|step| step["name"] == *name)), "{profile}");
    assert!((steps.iter().map(|step| step["share"].as_f64().unwrap()).sum::<f64>() - 1.0).abs() < 1e-9);
    // Only the simulated library shows its ranges with no profiler attached.
    if prebuilt().is_none() {
        assert_says(on_gpu("profile tests/data/warp_hazards --ticks 1 --nvtx"), &["NVTX range: ", ": look_up\n"]);
    }
}

#[test]
fn a_cold_bench_shows_the_drivers_compiling_with_and_without_its_cache() {
    let report = json("bench tests/data/tiny --cold --runs 3");
    let names =
        Vec::from_iter(report["phases"].as_array().unwrap().iter().map(|phase| phase["name"].as_str().unwrap()));
    for name in ["driver", "compile spinal.interpret", "compile spinal.interpret (cache cold)", "total (cache cold)"] {
        assert!(names.contains(&name), "{names:?}");
    }
}

/// A folder with a library like a toolkit's stub, or with one that is no driver at all.
fn unusable_driver(source: &str) -> Option<TempDir> {
    if prebuilt().is_some() {
        return common::skip("it needs a C compiler");
    }
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("stub.c"), source).unwrap();
    succeed(Command::new("cc").current_dir(&folder).args(["-shared", "-fPIC", "stub.c", "-o", "libcuda.so.1"]));
    Some(folder)
}

const STUB: &str = "int cuInit(unsigned flags) { return 34; }";

#[test]
fn without_a_usable_driver_cuda_exits_77_and_the_cpu_works() {
    // A file that cannot be loaded hides any driver that this machine has.
    let Some(absent) = unusable_driver("int unrelated;") else { return };
    for name in ["libcuda.so.1", "libcuda.so"] {
        std::fs::write(absent.path().join(name), "").unwrap();
    }
    let cases = [
        (Some(absent), "was not found"),
        (unusable_driver(STUB), "toolkit's stub"),
        (unusable_driver("int unrelated;"), "does not start"),
    ];
    for (folder, words) in cases.iter().map(|(folder, words)| (folder.as_ref().unwrap().path(), words)) {
        let (code, printed) = spinal("verify tests/data/tiny --device cuda", folder);
        assert_eq!(code, 77, "{printed}");
        assert_says(printed, &["cuda:0", words]);
        assert_eq!(spinal("verify tests/data/tiny", folder).0, 0);
    }
}

/// The folder of NVIDIA's cuda.h, from its Python package.
fn cuda_headers() -> Option<PathBuf> {
    let find = "import sysconfig; print(sysconfig.get_path('purelib'))";
    Some(Path::new(succeed(common::python()?.args(["-c", find])).trim()).join("nvidia/cu13/include"))
}

fn c_example(build: &Path) -> Option<PathBuf> {
    if let Some(folder) = prebuilt() {
        return Some(folder.join("cuda_ingest"));
    }
    let options = [
        format!("-DSPINAL_LIBRARY_DIR={}", libraries().display()),
        format!("-DSPINAL_CUDA_INCLUDE_DIR={}", cuda_headers()?.display()),
    ];
    succeed(
        Command::new("cmake").args(["-S", "examples-c", "-DSPINAL_CUDA_EXAMPLE=ON", "-B"]).arg(build).args(options),
    );
    succeed(Command::new("cmake").arg("--build").arg(build).args(["--target", "cuda_ingest"]));
    Some(build.join("cuda_ingest"))
}

#[test]
fn released_c_examples_match_with_their_own_headers() {
    let (build, driver) = (tempfile::tempdir().unwrap(), driver_folder());
    let Some(headers) = cuda_headers() else { return };
    for release in common::folders(Path::new("tests/released")) {
        let (example, libraries) = (build.path().join("cuda_ingest"), libraries().display().to_string());
        let mut compiler = Command::new("cc");
        compiler.args(["-Wall", "-Wextra", "-Werror", "-I"]).arg(release.join("include")).arg("-isystem").arg(&headers);
        compiler.arg(release.join("examples-c/cuda_ingest.c")).arg("-o").arg(&example).args(["-L", &libraries]);
        succeed(compiler.args([&format!("-Wl,--disable-new-dtags,-rpath,{libraries}"), "-lspinal", "-ldl", "-lm"]));
        let (code, printed) = run(Command::new(&example).arg("tests/data/warp_robot"), driver.path());
        assert_eq!(code, 0, "{printed}");
    }
}

#[test]
fn the_c_example_matches_and_says_when_it_does_not() {
    let (build, driver) = (tempfile::tempdir().unwrap(), driver_folder());
    let Some(example) = c_example(build.path()) else { return };
    let ingest = |arguments: &[&str], seed: &str, folder: &Path| {
        run(Command::new(&example).args(arguments).env("SIMULATED_CUDA_SEED", seed), folder)
    };
    for seed in ["0", "1", "2"] {
        let (code, printed) = ingest(&["tests/data/warp_robot"], seed, driver.path());
        assert_eq!(code, 0, "{printed}");
        assert_says(printed, &["after synchronising: match", "with an event: match"]);
    }
    let Some(stub) = unusable_driver(STUB) else { return };
    assert_eq!(ingest(&["tests/data/warp_robot", "--forget-event"], "0", driver.path()).0, 1);
    assert_eq!(ingest(&["tests/data/warp_robot"], "0", stub.path()).0, 77);
}

#[test]
fn the_driver_does_what_its_documentation_says() {
    let build = tempfile::tempdir().unwrap();
    let program = prebuilt().unwrap_or(build.path().into()).join("driver_contract");
    if prebuilt().is_none() {
        let Some(headers) = cuda_headers() else { return };
        let mut cc = Command::new("cc");
        succeed(
            cc.args(["-Wall", "-Wextra", "-Werror", "tests/cuda/driver_contract.c", "-isystem"])
                .arg(headers)
                .arg(libraries().join("libsimulated_cuda.so"))
                .arg("-o")
                .arg(&program),
        );
    }
    let (code, printed) = run(&mut Command::new(program), driver_folder().path());
    assert_eq!(code, 0, "{printed}");
}

#[test]
fn the_committed_ptx_is_current_and_assembles() {
    if prebuilt().is_some() {
        return common::skip("it needs nvcc").unwrap_or(());
    }
    let Some(headers) = cuda_headers() else { return };
    succeed(Command::new("scripts/build-kernels").arg("--check").env("NVIDIA_TOOLKIT", headers.parent().unwrap()));
}

#[test]
fn the_check_of_a_gpu_goes_on_after_a_failure_and_a_hang() {
    let root = tempfile::tempdir().unwrap();
    let tests = r#"case $1$2 in --list*) printf '%s: test\n' fails hangs passes;; *fails) echo why; exit 1;; *hangs) sleep 99;; esac"#;
    let script = std::fs::read_to_string("scripts/gpu-check").unwrap();
    for (path, text) in
        [("scripts/gpu-check", &script[..]), ("build/gpu-check/spinal", ""), ("build/gpu-check/tests", tests)]
    {
        let path = root.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        // Written by another process, since a file that any thread here has had open may be too busy to run.
        let write = r#"printf '#!/usr/bin/env bash\n%s\n' "$1" >"$2" && chmod +x "$2""#;
        succeed(Command::new("sh").args(["-c", write, "sh", text]).arg(path));
    }
    let mut check = Command::new(root.path().join("scripts/gpu-check"));
    check.current_dir(&root).env("SPINAL_GPU_CHECK_PATIENCE", "2").env("PYTHON", "false");
    assert_eq!(check.output().unwrap().status.code(), Some(1));
    let report = std::fs::read_to_string(root.path().join("gpu-check.txt")).unwrap();
    assert_says(report, &["fails: FAILED\nwhy", "TIMED OUT hangs", "passed    passes", "SKIPPED   PyTorch"]);
}
