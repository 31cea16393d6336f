//! What the subcommands that read recordings share: progress, the names of elements, and files to write.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use spinal::{DType, Entry, Port, Recording, Status};

use crate::output::{Table, progress};
use crate::{Failure, Result};

const PROGRESS_STEPS: f64 = 1000.0;

/// A bar that is told a share from 0 to 1.
pub fn progress_of(what: &'static str) -> impl Fn(f64) {
    let bar = progress(PROGRESS_STEPS as u64).with_message(what);
    move |share| bar.set_position((share * PROGRESS_STEPS) as u64)
}

/// Reads the rest of a recording, and shows how far that has come.
pub fn read_all(recording: &mut Recording, what: &'static str, mut take: impl FnMut(Entry) -> Result) -> Result {
    let show = progress_of(what);
    while let Some(entry) = recording.next() {
        take(entry?)?;
        show(recording.progress());
    }
    Ok(())
}

pub fn is_recording(path: &Path) -> bool {
    let mut magic = [0; 8];
    path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok() && magic == mcap::MAGIC
}

/// Creates or replaces a file, unless it is a recording.
pub fn create(path: &Path) -> Result<File> {
    if is_recording(path) {
        return Err(Failure::input(format!(
            "{} is a recording, which would be lost; name another file",
            path.display()
        )));
    }
    File::create(path).map_err(|cause| unwritable(path, cause))
}

pub fn unwritable(path: &Path, cause: impl std::fmt::Display) -> Failure {
    Failure::input(format!("cannot write {}: {cause}; name a file that can be written", path.display()))
}

/// An element's name or index along each axis that is longer than 1, such as `knee`, `7` or `2/knee`.
pub fn element_name(port: &Port, element: usize) -> String {
    if let Some(names) = port.element_names() {
        return names[element].clone();
    }
    let place = |axis: usize| {
        let (len, names) = (port.shape[axis], &port.axes[axis].names);
        let index = element / port.shape[axis + 1..].iter().product::<usize>() % len;
        if names.len() == len { names[index].clone() } else { index.to_string() }
    };
    let places: Vec<_> = (0..port.shape.len()).filter(|&axis| port.shape[axis] > 1).map(place).collect();
    if places.is_empty() { "0".into() } else { places.join("/") }
}

/// With as many digits as the port's type has.
pub fn exact(port: &Port, value: f64) -> String {
    match port.dtype {
        DType::F64 => format!("{value:?}"),
        dtype if dtype.is_float() => format!("{:?}", value as f32),
        _ => value.to_string(),
    }
}

/// For a table.
pub fn rounded(value: f64) -> String {
    match value.abs() {
        0.0 | 1e-3..1e6 => format!("{value:.4}"),
        _ => format!("{value:.3e}"),
    }
}

pub fn status_name(status: std::result::Result<(), Status>) -> String {
    status.map_or_else(|status| status.to_string(), |()| "ok".into())
}

pub fn add_notes(table: &mut Table, notes: &[String]) {
    for note in notes {
        table.row(["note", note]);
    }
}
