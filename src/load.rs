//! Loading as a whole: a pipeline, and then the checks that need an instance of it.

use std::path::Path;

use crate::bundle::{self, Files};
use crate::error::{Context, Result, bail};
use crate::instance::Guards;
use crate::limits;
use crate::pipeline::{LoadOptions, Part, Pipeline};
use crate::stack::on_large_stack;
use crate::trace::{Tolerance, Trace};

impl Pipeline {
    /// Loads a policy's folder, its description, recipe or config, a bare model, or a robot's file, with the default
    /// [`LoadOptions`].
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        LoadOptions::new().load(path)
    }
}

impl LoadOptions {
    /// Loads a policy's folder, its description, recipe or config, a bare model, or a robot's file.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Pipeline> {
        on_large_stack(|| checked(self.compile(|| self.locator().locate(path.as_ref()))?, &[]))
    }

    /// Loads a folder's files from memory, each under its name in that folder. Nothing stays borrowed.
    pub fn load_from_memory(&self, files: &[(&str, &[u8])]) -> Result<Pipeline> {
        on_large_stack(|| checked(self.compile(|| self.locator().locate_in(Files::in_memory(files)))?, files))
    }

    /// Describes what [`Self::load`] would load, as the JSON of `spinal inspect`. This also works for a
    /// description whose models are missing.
    pub fn inspect(&self, path: impl AsRef<Path>) -> Result<String> {
        let outline = on_large_stack(|| self.describe_incomplete(path.as_ref()))?;
        outline.map_or_else(|| Ok(self.load(path)?.describe()), Ok)
    }
}

/// `files` are those that it came from, if they were in memory.
fn checked(pipeline: Pipeline, files: &[(&str, &[u8])]) -> Result<Pipeline> {
    Guards::from_file(&pipeline)?;
    for part in pipeline.robot().iter().flat_map(|robot| robot.parts()) {
        Guards::from_file(&part.pipeline)?;
        verify(part, files).at(&part.place)?;
    }
    Ok(pipeline)
}

/// Replays the trace beside one of a robot's pipelines, if there is one.
fn verify(part: &Part, files: &[(&str, &[u8])]) -> Result<()> {
    let trace = match Trace::default_path(&part.pipeline) {
        _ if !part.is_as_exported => None,
        Ok(path) => path.exists().then(|| Trace::load(&part.pipeline, path)),
        Err(_) => {
            let beside = if files.iter().any(|file| bundle::join("", file.0) == bundle::join("", &part.path)) {
                ".."
            } else {
                "."
            };
            let name = bundle::join(&bundle::join(&part.path, beside), "trace.safetensors");
            let data = files.iter().find(|file| bundle::join("", file.0) == name).map(|file| file.1);
            let data = data.filter(|data| data.len() <= limits::FILE_BYTES);
            data.map(|data| Trace::parse(&part.pipeline, Path::new(&name), data.into()).at(&name))
        }
    };
    // A trace that merely lies there may be another model's, or that of the bare network.
    match trace.map(|trace| trace?.replay(&part.pipeline, Tolerance::default())) {
        None => {}
        Some(Err(error)) => log::warn!("{} was not verified: {error}", part.place),
        Some(Ok(report)) => {
            if let Some(problem) = report.mismatch.map(|mismatch| mismatch.to_string()).or(report.failure) {
                bail!(TraceMismatch, "'{}' does not give its own trace: {problem}; export it again", part.path);
            }
        }
    }
    Ok(())
}
