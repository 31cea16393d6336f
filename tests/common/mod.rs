//! Where tests and benchmarks find their data and their tools.
#![allow(dead_code, reason = "each test program uses a part")]

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use spinal::{Error, Instance, Pipeline, Status};

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// One of the repository's own pipelines.
pub fn data(name: &str) -> PathBuf {
    root().join("tests/data").join(name)
}

/// Says that the running test is skipped, past the harness's capture. CI has everything, so there it fails.
pub fn skip<T>(reason: &str) -> Option<T> {
    assert!(std::env::var_os("CI").is_none(), "CI must not skip a test: {reason}");
    let thread = std::thread::current();
    let _ = writeln!(std::io::stderr(), "SKIPPED {}: {reason}", thread.name().unwrap_or("a test"));
    None
}

/// The corpus of real pipelines, or a skip.
pub fn corpus() -> Option<PathBuf> {
    let path = std::env::var_os("SPINAL_CORPUS").map_or_else(|| root().join("../shared/corpus"), PathBuf::from);
    if path.is_dir() { Some(path) } else { skip("there is no corpus; set SPINAL_CORPUS") }
}

/// A folder's subfolders, in order.
pub fn folders(parent: &Path) -> Vec<PathBuf> {
    let entries = parent.read_dir().unwrap_or_else(|cause| panic!("{}: {cause}", parent.display()));
    let mut folders: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
    folders.sort();
    folders
}

/// The Python that has the packages of `tests/requirements.txt`, or a skip.
pub fn python() -> Option<Command> {
    let program = root().join("target/venv/bin/python");
    if !program.exists() {
        return skip("Python's packages are not installed; run scripts/setup");
    }
    let mut command = Command::new(program);
    command.env("ORT_DISABLE_TELEMETRY", "1").env("PYTHONDONTWRITEBYTECODE", "1");
    Some(command)
}

/// ONNX Runtime's library from its Python package, or a skip.
pub fn ort_library() -> Option<PathBuf> {
    let find = "import importlib.util as u, pathlib; \
        print(next(pathlib.Path(u.find_spec('onnxruntime').origin).parent.glob('capi/libonnxruntime.so*')))";
    Some(succeed(python()?.args(["-c", find])).trim().into())
}

/// Runs a command that must succeed, and returns what it printed.
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|cause| panic!("{command:?}: {cause}"));
    let [printed, complaints] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success(), "{command:?}: {}\n{printed}{complaints}", output.status);
    printed.into_owned()
}

#[track_caller]
pub fn assert_refused(result: Result<Pipeline, Error>, status: Status, words: &[&str]) {
    let Err(error) = result else { panic!("it should be refused, and say {words:?}") };
    let says_all = words.iter().all(|word| error.to_string().contains(word));
    assert!(error.status() == status && says_all, "{error:?} should be {status:?} and say {words:?}");
}

pub fn snapshot(instance: &mut Instance) -> Vec<u8> {
    let mut snapshot = vec![0; instance.snapshot_size()];
    instance.save(&mut snapshot).map(|()| snapshot).unwrap()
}
