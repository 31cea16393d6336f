//! `spinal repair`.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;
use spinal::{Entry, Recording};

use crate::output::{Output, Table};
use crate::recordings::{add_notes, progress_of, read_all, unwritable};
use crate::{Failure, Result};

/// Give a recording that a crash cut short, or one of format 1, the index that other MCAP readers need
///
/// Spinal itself reads such a file as it is. The original is kept, with `.original` after its name.
#[derive(clap::Args)]
pub struct Arguments {
    /// An MCAP recording that is no longer being written
    recording: PathBuf,
    /// Write to this new file, and leave the original where it is
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

/// The first of `PATH.suffix`, `PATH.suffix2` and so on that is free.
fn unused(path: &Path, suffix: &str) -> PathBuf {
    let numbered = (2..).map(|number| path.with_added_extension(format!("{suffix}{number}")));
    let mut names = [path.with_added_extension(suffix)].into_iter().chain(numbered);
    names.find(|name| name.symlink_metadata().is_err()).unwrap_or_default()
}

/// Returns the file that is whole, and where the original went if it had to.
fn repair(recording: &Recording, arguments: &Arguments) -> Result<(bool, PathBuf, Option<PathBuf>)> {
    let old = &arguments.recording;
    let new = arguments.output.clone().unwrap_or_else(|| unused(old, "part"));
    if new.symlink_metadata().is_ok() {
        return Err(Failure::input(format!("{} exists already; name a new file", new.display())));
    }
    let lacked_something =
        recording.repair(&new, progress_of("repairing")).inspect_err(|_| drop(fs::remove_file(&new)))?;
    if arguments.output.is_some() {
        return Ok((lacked_something, new, None));
    }
    let original = lacked_something.then(|| unused(old, "original"));
    match &original {
        Some(original) => fs::rename(old, original).and_then(|()| fs::rename(&new, old)),
        None => fs::remove_file(&new),
    }
    .map_err(|cause| unwritable(old, cause))?;
    Ok((lacked_something, old.clone(), original))
}

pub fn main(arguments: &Arguments, output: Output) -> Result {
    let (was_repaired, whole, original) = repair(&Recording::open(&arguments.recording)?, arguments)?;
    let (mut recording, mut ticks) = (Recording::open(&whole)?, 0u64);
    read_all(&mut recording, "checking", |entry| {
        ticks += u64::from(matches!(entry, Entry::Tick(_)));
        Ok(())
    })?;
    let (whole, original, notes) =
        (whole.display().to_string(), original.map(|it| it.display().to_string()), recording.notes());
    let json = json!({ "repaired": was_repaired, "file": whole, "original": original, "ticks": ticks, "notes": notes });
    output.print(&json, || {
        let mut table = Table::default();
        table.row([if was_repaired { "repaired" } else { "whole already" }, &format!("{whole}, with {ticks} ticks")]);
        original.map(|original| table.row(["original", &original]));
        add_notes(&mut table, &notes);
        table.render()
    })
}
