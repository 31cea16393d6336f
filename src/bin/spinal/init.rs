//! `spinal init`.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::loading::Loading;
use crate::output::{Output, plain};
use crate::{Failure, Result};

/// Write a recipe from a policy's config or metadata, or a commented template for a bare model
///
/// A file that exists is never overwritten.
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    loading: Loading,
    /// Where to write it, or - for standard output [default: recipe.yaml beside the model]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn main(arguments: &Arguments, output: Output) -> Result {
    let is_printed = arguments.output.as_deref() == Some(Path::new("-"));
    let destination = arguments.output.as_deref().filter(|_| !is_printed);
    let (file, text) = arguments.loading.options().draft_recipe(&arguments.loading.path, destination)?;
    if is_printed {
        return output.print(&json!({ "file": null, "text": text }), || text.clone());
    }

    let shown = file.display().to_string();
    let failed =
        |cause| Failure::input(format!("cannot write {shown}: {cause}; move it away, or name another with --output"));
    let mut created = File::create_new(&file).map_err(failed)?;
    if let Err(cause) = created.write_all(text.as_bytes()) {
        // Half a recipe would be loaded in place of the config.
        let _ = std::fs::remove_file(&file);
        return Err(failed(cause));
    }
    output.print(&json!({ "file": shown, "text": text }), || {
        format!("Wrote {}. Read it through, and check it with `spinal inspect`.", plain(&shown))
    })
}
