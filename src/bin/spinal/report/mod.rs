//! `spinal report`.

mod attitude;
mod axis;
mod page;
mod plots;
mod rows;
mod run;

use std::io::Write;
use std::path::PathBuf;

use serde_json::{Value, json};

use self::axis::Time;
use self::run::Run;
use crate::loading::not_negative;
use crate::output::{Output, Table, plain};
use crate::recordings::{add_notes, create, unwritable};
use crate::{Failure, Result};

/// Plot a recording on one web page: targets against positions, tilt, timing, modes and faults
///
/// The page needs no network, and stays under 10 MB. A long run keeps every tick at its end and around its faults, and
/// the lowest and highest values elsewhere; --from and --to give any other part in full.
#[derive(clap::Args)]
pub struct Arguments {
    /// An MCAP recording
    recording: PathBuf,
    /// A second recording, to draw behind the first
    #[arg(long, value_name = "FILE")]
    overlay: Option<PathBuf>,
    /// The page to write
    #[arg(long, value_name = "FILE")]
    output: PathBuf,
    /// Leave out what comes before this time on the page's axis, in seconds
    #[arg(long, value_name = "S", value_parser = not_negative)]
    from: Option<f64>,
    /// Leave out what comes after this time
    #[arg(long, value_name = "S", value_parser = not_negative)]
    to: Option<f64>,
    /// What the time axis goes by [default: ticks if they were stepped at over twice their rate, else clock]
    #[arg(long, value_name = "KIND")]
    time: Option<Time>,
}

pub fn main(arguments: &Arguments, output: Output) -> Result {
    let paths: Vec<_> = [&arguments.recording].into_iter().chain(&arguments.overlay).collect();
    let [from_ns, to_ns] = [arguments.from.unwrap_or(0.0), arguments.to.unwrap_or(f64::INFINITY)]
        .map(|seconds| (seconds * 1e9).round() as i64);
    let mut runs = Vec::new();
    for path in &paths {
        let run = Run::read(path, arguments.time, from_ns..=to_ns, page::BUDGET / paths.len())?;
        if run.rows.is_empty() {
            let remedy = match (arguments.from, arguments.to) {
                (None, None) => "; `spinal inspect` says what it holds",
                _ => " between --from and --to; a report without them shows when its ticks are",
            };
            let notes: String = run.notes.iter().flat_map(|note| ["; ", note]).collect();
            return Err(Failure::input(format!("{} has no ticks{remedy}{notes}", path.display())));
        }
        runs.push(run);
    }
    let failed = |cause| unwritable(&arguments.output, cause);
    let page = page::render(&runs).map_err(failed)?;
    create(&arguments.output)?.write_all(page.as_bytes()).map_err(failed)?;

    let whole_ticks = |run: &Run| run.rows.iter().filter(|row| row.count == 1).count();
    let describe = |(run, path): (&Run, &&PathBuf)| {
        json!({
            "recording": path.to_string_lossy(),
            "ticks": run.totals.ticks,
            "ticks_in_full": whole_ticks(run),
            "faults": run.totals.faults,
            "time": run.time,
            "notes": run.notes,
        })
    };
    let described: Vec<Value> = runs.iter().zip(&paths).map(describe).collect();
    let json = json!({ "output": arguments.output.to_string_lossy(), "bytes": page.len(), "runs": described });
    output.print(&json, || {
        let mut table = Table::default();
        table.row(["wrote", &format!("{}, {} kB", arguments.output.display(), page.len() / 1000)]);
        for (run, label) in runs.iter().zip(["run", "overlay"]) {
            let (ticks, whole) = (run.totals.ticks, whole_ticks(run));
            let detail = if whole as u64 == ticks { "all".into() } else { whole.to_string() };
            table.row([label, &format!("{ticks} ticks, {detail} of them in full")]);
            add_notes(&mut table, &run.notes);
        }
        table.render()
    })
}

/// Text from a recording as the page shows it: with nothing invisible in it, and of a bounded length.
fn text(text: &str) -> String {
    match text.char_indices().nth(400) {
        Some((end, _)) => plain(&text[..end]) + "…",
        None => plain(text),
    }
}
