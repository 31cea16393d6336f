//! `spinal export`.

use std::io::{self, Write};
use std::path::PathBuf;

use serde_json::json;
use spinal::{Entry, Port, RecordedTick, Recording};

use crate::Result;
use crate::output::{Output, Table};
use crate::recordings::{add_notes, create, element_name, exact, read_all, status_name, unwritable};

/// A larger port, such as an image, would not fit in a spreadsheet.
const MOST_EXPORTED_ELEMENTS: usize = 4096;
const FIRST_COLUMNS: [&str; 10] = [
    "tick",
    "time_s",
    "status",
    "mode",
    "events",
    "missed_deadlines",
    "skipped_periods",
    "wake_delay_us",
    "compute_us",
    "release_error_us",
];
const EVENTS_COLUMN: usize = 4;

/// Write a recording as a table, with a row for each tick and a column for each element
#[derive(clap::Args)]
pub struct Arguments {
    /// An MCAP recording
    recording: PathBuf,
    /// The file to write
    #[arg(long, value_name = "FILE")]
    csv: PathBuf,
}

/// A spreadsheet would take anything that does not start with a letter for a formula, a number or a date.
fn as_text(text: &str) -> String {
    if text.starts_with(|first: char| !first.is_alphabetic()) { format!("'{text}") } else { text.into() }
}

struct Columns {
    /// The inputs, outputs and channels, unless they are left out.
    ports: Vec<Option<Port>>,
    modes: Vec<String>,
    names: Vec<String>,
    notes: Vec<String>,
}

impl Columns {
    fn of(recording: &Recording) -> Self {
        let modes = recording.modes().iter().map(|mode| as_text(mode)).collect();
        let mut it =
            Self { ports: Vec::new(), modes, names: FIRST_COLUMNS.map(String::from).into(), notes: Vec::new() };
        for (side, ports) in
            [("inputs", recording.inputs()), ("outputs", recording.outputs()), ("channels", recording.channels())]
        {
            for port in ports {
                let count = port.element_count();
                if count <= MOST_EXPORTED_ELEMENTS {
                    it.names.extend(
                        (0..count).map(|element| format!("{side}/{}/{}", port.name, element_name(port, element))),
                    );
                } else {
                    it.notes.push(format!("'{}' has {count} elements, and was left out", port.name));
                }
                it.ports.push((count <= MOST_EXPORTED_ELEMENTS).then(|| port.clone()));
            }
        }
        it.names.extend(recording.inputs().iter().map(|port| format!("age_ms/{}", port.name)));
        it
    }

    fn row(&self, tick: &RecordedTick, start_ns: i64, events: String) -> Vec<String> {
        let scaled = |nanoseconds: i64, unit: f64| (nanoseconds as f64 / unit).to_string();
        let mode = tick.mode.map(|mode| self.modes[mode].clone()).unwrap_or_default();
        let time = scaled(tick.time_ns.saturating_sub(start_ns), 1e9);
        let mut row = vec![tick.number.to_string(), time, status_name(tick.status), mode, events];
        row.extend([tick.missed_deadlines, tick.skipped_periods].map(|count| count.to_string()));
        row.extend([tick.wake_delay_ns, tick.compute_ns, tick.release_error_ns].map(|time| scaled(time, 1e3)));
        for (port, values) in self.ports.iter().zip(tick.inputs.iter().chain(&tick.outputs).chain(&tick.channels)) {
            let Some(port) = port else { continue };
            row.extend(
                (0..port.element_count()).map(|at| values.get(at).map_or(String::new(), |&value| exact(port, value))),
            );
        }
        let age = |measured: i64| scaled(tick.time_ns.saturating_sub(measured), 1e6);
        row.extend(tick.measured_ns.iter().map(|measured| measured.map_or(String::new(), age)));
        row
    }
}

pub fn main(arguments: &Arguments, output: Output) -> Result {
    let mut recording = Recording::open(&arguments.recording)?;
    let (columns, mut file) = (Columns::of(&recording), create(&arguments.csv)?);
    let failed = |cause: io::Error| unwritable(&arguments.csv, cause);
    // Excel reads UTF-8 only after this mark. Other programs stumble over it, so plain names go without.
    if !columns.names.iter().chain(&columns.modes).all(|name| name.is_ascii()) {
        file.write_all("\u{feff}".as_bytes()).map_err(failed)?;
    }
    let mut csv = csv::Writer::from_writer(file);
    let mut write = |row: &[String]| csv.write_record(row).map_err(|cause| failed(cause.into()));
    write(&columns.names)?;

    let (mut rows, mut start_ns, mut events) = (0u64, None, Vec::new());
    read_all(&mut recording, "exporting", |entry| {
        match entry {
            Entry::Tick(tick) => {
                write(&columns.row(
                    &tick,
                    *start_ns.get_or_insert(tick.time_ns),
                    std::mem::take(&mut events).join("; "),
                ))?;
                rows += 1;
            }
            Entry::Event(event) => {
                events.push(event.cause.map_or(event.name.into(), |cause| format!("{}: {}", event.name, cause.name())));
            }
            _ => {}
        }
        Ok(())
    })?;
    if !events.is_empty() {
        let mut row = vec![String::new(); columns.names.len()];
        row[EVENTS_COLUMN] = events.join("; ");
        write(&row)?;
    }
    csv.flush().map_err(failed)?;

    let (count, notes) = (columns.names.len(), [columns.notes, recording.notes()].concat());
    output.print(&json!({ "ticks": rows, "columns": count, "notes": notes }), || {
        let mut table = Table::default();
        table.row(["wrote", &format!("{rows} ticks in {count} columns to {}", arguments.csv.display())]);
        add_notes(&mut table, &notes);
        table.render()
    })
}
