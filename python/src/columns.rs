//! Reads a recording into arrays, with a row for each tick.

use std::path::PathBuf;
use std::time::Instant;

use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyDict, PyTuple};
use spinal::{Entry, Port, RecordedEvent, RecordedTick, Recording, Status};

use crate::boundary::{Failure, Result, SLICE, detached};
use crate::records::{self, Object};

type Figure = fn(&RecordedTick) -> i64;

/// What every tick has, under the names of `spinal.Recording`'s fields.
const FIGURES: [(&str, Figure); 10] = [
    ("tick", |tick| tick.number as i64),
    ("time_ns", |tick| tick.time_ns),
    ("period_ns", |tick| tick.period_ns),
    ("status", |tick| records::code(tick.status).into()),
    ("mode", |tick| tick.mode.map_or(-1, |mode| mode as i64)),
    ("missed_deadlines", |tick| tick.missed_deadlines.into()),
    ("skipped_periods", |tick| tick.skipped_periods.into()),
    ("wake_delay_ns", |tick| tick.wake_delay_ns),
    ("compute_ns", |tick| tick.compute_ns),
    ("release_error_ns", |tick| tick.release_error_ns),
];

/// The bytes of an array of 64-bit numbers.
#[derive(Default)]
struct Column(Vec<u8>);

impl Column {
    fn extend(&mut self, numbers: impl ExactSizeIterator<Item = [u8; 8]>) -> Result<()> {
        let advice = "the recording does not fit in memory; name only the ports that you need";
        self.0.try_reserve(numbers.len().saturating_mul(8)).map_err(|_| Failure::new(Status::LimitExceeded, advice))?;
        numbers.for_each(|number| self.0.extend_from_slice(&number));
        Ok(())
    }

    fn push(&mut self, number: i64) -> Result<()> {
        self.extend([number.to_ne_bytes()].into_iter())
    }

    /// Adds NaN until it has so many numbers.
    fn pad(&mut self, count: usize) -> Result<()> {
        self.extend(std::iter::repeat_n(f64::NAN.to_ne_bytes(), count.saturating_sub(self.0.len() / 8)))
    }

    fn into_array<'py>(self, py: Python<'py>, dtype: &str, shape: &[usize]) -> PyResult<Object<'py>> {
        let bytes = PyByteArray::new_with(py, self.0.len(), |bytes| Ok(bytes.copy_from_slice(&self.0)))?;
        py.import("numpy")?.call_method1("frombuffer", (bytes, dtype))?.call_method1("reshape", (shape,))
    }
}

struct Columns {
    wanted: Option<Vec<String>>,
    rows: usize,
    figures: [Column; FIGURES.len()],
    measured: Vec<Column>,
    /// Those of the inputs, the outputs and the channels. The last may appear in the middle of a file.
    values: [Vec<Column>; 3],
    events: Vec<RecordedEvent>,
}

fn groups(file: &Recording) -> [&[Port]; 3] {
    [file.inputs(), file.outputs(), file.channels()]
}

fn is_called(port: &Port, name: &str) -> bool {
    port.name == name || port.name.rsplit_once('/').is_some_and(|(_, short)| short == name)
}

fn is_wanted(wanted: Option<&[String]>, port: &Port) -> bool {
    wanted.is_none_or(|names| names.iter().any(|name| is_called(port, name)))
}

impl Columns {
    /// Reads for a moment, and returns whether the file has ended.
    fn read_some(&mut self, file: &mut Recording) -> Result<bool> {
        let start = Instant::now();
        while start.elapsed() < SLICE {
            match file.next().transpose()? {
                Some(Entry::Tick(tick)) => self.add(file, &tick)?,
                Some(Entry::Event(event)) => self.events.push(event),
                Some(_) => {}
                None => return Ok(true),
            }
        }
        Ok(false)
    }

    fn add(&mut self, file: &Recording, tick: &RecordedTick) -> Result<()> {
        self.figures.iter_mut().zip(FIGURES).try_for_each(|(column, (_, figure))| column.push(figure(tick)))?;
        self.measured.iter_mut().zip(&tick.measured_ns).try_for_each(|(column, at)| column.push(at.unwrap_or(-1)))?;
        let values = [&tick.inputs, &tick.outputs, &tick.channels];
        for ((columns, ports), values) in self.values.iter_mut().zip(groups(file)).zip(values) {
            columns.resize_with(ports.len(), Column::default);
            for ((column, port), values) in columns.iter_mut().zip(ports).zip(values) {
                if is_wanted(self.wanted.as_deref(), port) && values.len() == port.element_count() {
                    column.pad(self.rows.saturating_mul(values.len()))?;
                    column.extend(values.iter().map(|value| value.to_ne_bytes()))?;
                }
            }
        }
        self.rows += 1;
        Ok(())
    }

    fn into_recording<'py>(self, py: Python<'py>, file: &Recording) -> PyResult<Object<'py>> {
        let (fields, rows, wanted) = (PyDict::new(py), self.rows, self.wanted.as_deref());
        for ((name, _), column) in FIGURES.into_iter().zip(self.figures) {
            fields.set_item(name, column.into_array(py, "int64", &[rows])?)?;
        }
        let (labels, measured) = (PyDict::new(py), PyDict::new(py));
        for (port, column) in file.inputs().iter().zip(self.measured).filter(|(port, _)| is_wanted(wanted, port)) {
            measured.set_item(&port.name, column.into_array(py, "int64", &[rows])?)?;
        }
        for ((name, ports), mut columns) in
            ["inputs", "outputs", "channels"].into_iter().zip(groups(file)).zip(self.values)
        {
            let arrays = PyDict::new(py);
            columns.resize_with(ports.len(), Column::default);
            for (port, mut column) in ports.iter().zip(columns).filter(|(port, _)| is_wanted(wanted, port)) {
                column.pad(rows.saturating_mul(port.element_count()))?;
                arrays.set_item(&port.name, column.into_array(py, "float64", &[&[rows], &port.shape[..]].concat())?)?;
                labels.set_item(&port.name, records::port(py, port)?)?;
            }
            fields.set_item(name, arrays)?;
        }
        fields.set_item("ports", labels)?;
        fields.set_item("measured_ns", measured)?;
        fields.set_item("events", records::events(py, &self.events)?)?;
        fields.set_item("modes", PyTuple::new(py, file.modes())?)?;
        fields.set_item("frequency", file.frequency())?;
        fields.set_item("metadata", file.metadata())?;
        fields.set_item("notes", PyTuple::new(py, file.notes())?)?;
        records::class(py, "Recording")?.call((), Some(&fields))
    }
}

/// Reads a recording into NumPy arrays, as far as it goes if a crash cut it short. It needs no pipeline.
///
/// `ports` names the inputs, outputs and channels to keep; by default all.
#[pyfunction]
#[pyo3(signature = (path, ports=None))]
pub fn read_recording(py: Python<'_>, path: PathBuf, ports: Option<Vec<String>>) -> PyResult<Object<'_>> {
    let mut file = detached(py, || Ok(Recording::open(path)?))?;
    let mut columns = Columns {
        wanted: ports,
        rows: 0,
        figures: Default::default(),
        measured: file.inputs().iter().map(|_| Column::default()).collect(),
        values: Default::default(),
        events: Vec::new(),
    };
    while !detached(py, || columns.read_some(&mut file))? {
        py.check_signals()?;
    }
    let all = || groups(&file).into_iter().flatten();
    if let Some(name) = columns.wanted.iter().flatten().find(|name| !all().any(|port| is_called(port, name))) {
        let known: Vec<_> = all().map(|port| &port.name[..]).collect();
        let text = format!("the recording has nothing called '{name}'; it has: {}", known.join(", "));
        return Err(Failure::new(Status::NotFound, text).into());
    }
    columns.into_recording(py, &file)
}
