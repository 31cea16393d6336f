//! Carries log lines to Python's `logging`. Any thread may leave one here, and only a thread of Python's delivers it.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use log::{Level, LevelFilter, Log, Metadata, Record};
use pyo3::prelude::*;

use crate::boundary::lock;

static LINES: Mutex<Vec<(Level, String)>> = Mutex::new(Vec::new());
/// Spares each step the lock.
static HAS_LINES: AtomicBool = AtomicBool::new(false);

struct Queue;

impl Log for Queue {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("spinal")
    }

    fn log(&self, record: &Record<'_>) {
        if self.enabled(record.metadata()) {
            let line = (record.level(), record.args().to_string());
            lock(&LINES).push(line);
            HAS_LINES.store(true, Relaxed);
        }
    }

    fn flush(&self) {}
}

pub fn start() {
    if log::set_logger(&Queue).is_ok() {
        log::set_max_level(LevelFilter::Info);
    }
}

/// Hands the lines that wait to the logger `spinal`.
#[pyfunction]
pub fn deliver_logs(py: Python<'_>) -> PyResult<()> {
    if !HAS_LINES.load(Relaxed) {
        return Ok(());
    }
    HAS_LINES.store(false, Relaxed);
    let lines = std::mem::take(&mut *lock(&LINES));
    let logger = py.import("logging")?.call_method1("getLogger", ("spinal",))?;
    for (level, line) in lines {
        let method = match level {
            Level::Error => "error",
            Level::Warn => "warning",
            _ => "info",
        };
        logger.call_method1(method, ("%s", line))?;
    }
    Ok(())
}
