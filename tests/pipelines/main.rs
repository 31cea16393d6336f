//! Loading and running whole pipelines, through the public API.

#[path = "../common/allocations.rs"]
mod allocations;
#[path = "../common/mod.rs"]
mod common;
mod conformance;
mod corpus;
mod damage;
mod descriptions;
mod fallback;
mod habits;
mod layers;
mod models;
mod recipes;

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use common::assert_refused;
use spinal::{Engine, LoadOptions, Pipeline, Tolerance};

fn native() -> LoadOptions {
    LoadOptions::new().engine(Engine::Native)
}

/// Replays the trace beside a pipeline, and says what went wrong.
fn replay(pipeline: &Pipeline) -> Result<(), String> {
    let report = pipeline.verify(None, Tolerance::default()).map_err(|error| error.to_string())?;
    report.mismatch.map(|mismatch| mismatch.to_string()).or(report.failure).map_or(Ok(()), Err)
}

#[track_caller]
fn assert_verifies(options: &LoadOptions, path: &Path) -> Pipeline {
    let pipeline = options.load(path).unwrap_or_else(|error| panic!("{error}"));
    replay(&pipeline).unwrap_or_else(|cause| panic!("{}: {cause}", path.display()));
    pipeline
}

#[track_caller]
fn assert_warns(pipeline: &Pipeline, words: &[&str]) {
    let says_all = |warning: &String| words.iter().all(|word| warning.contains(word));
    assert!(pipeline.warnings().iter().any(says_all), "{:?} should say {words:?}", pipeline.warnings());
}

fn inspect(options: &LoadOptions, path: &Path) -> serde_json::Value {
    serde_json::from_str(&options.inspect(path).unwrap_or_else(|error| panic!("{error}"))).unwrap()
}

/// Runs one of this folder's scripts, and returns the folder that it filled.
fn generate(script: &str, arguments: &[&str]) -> Option<PathBuf> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"))
        .join(format!("{script}{}", std::env::var("SPINAL_SIMD").unwrap_or_default()));
    let _ = std::fs::remove_dir_all(&folder);
    let script = common::root().join(format!("tests/pipelines/{script}.py"));
    common::succeed(common::python()?.arg(script).arg(&folder).args(arguments));
    Some(folder)
}

/// The models of `habits.py`.
fn habits() -> Option<&'static Path> {
    static FOLDER: OnceLock<Option<PathBuf>> = OnceLock::new();
    common::python()?;
    FOLDER.get_or_init(|| generate("habits", &[])).as_deref()
}
