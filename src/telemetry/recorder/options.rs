//! How to record.

use std::time::Duration;

use crate::error::{Result, ensure};

const MOST_QUEUE_BYTES: usize = 1 << 30;
const LEAST_FILE_BYTES: u64 = 64 << 10;

/// How to record.
///
/// ```
/// # use spinal::{Instance, Pipeline, RecordOptions};
/// # use std::time::Duration;
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("fall.mcap");
/// let mut robot = Instance::new(&Pipeline::load("tests/data/tiny")?)?;
/// robot.record(&path, &RecordOptions::new().black_box(Duration::from_secs(10)))?;
/// robot.write(0, &[0f32; 4])?;
/// robot.step()?;
/// assert!(!path.exists());
/// robot.trip();
/// robot.stop_recording()?;
/// assert!(path.exists());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct RecordOptions {
    queue_bytes: Option<usize>,
    pub(crate) snapshot_interval: u64,
    max_file_bytes: Option<u64>,
    pub(super) max_total_bytes: Option<u64>,
    pub(super) black_box: Option<Duration>,
    pub(super) is_blocking: bool,
}

impl Default for RecordOptions {
    fn default() -> Self {
        Self {
            queue_bytes: None,
            snapshot_interval: 1000,
            max_file_bytes: None,
            max_total_bytes: None,
            black_box: None,
            is_blocking: false,
        }
    }
}

impl RecordOptions {
    /// One file of any size, a queue of 8 MiB or more for large ports, and a snapshot every 1,000 ticks.
    pub fn new() -> Self {
        Self::default()
    }

    /// The size of the queue to the file. While it is full, records are dropped.
    pub fn queue_bytes(self, bytes: usize) -> Self {
        Self { queue_bytes: Some(bytes), ..self }
    }

    /// The most ticks from one snapshot to the next. One also follows every drop.
    pub fn snapshot_interval(self, ticks: u64) -> Self {
        Self { snapshot_interval: ticks, ..self }
    }

    /// Moves the file aside before it grows past this size, and goes on in a new one.
    pub fn max_file_bytes(self, bytes: u64) -> Self {
        Self { max_file_bytes: Some(bytes), ..self }
    }

    /// Deletes the oldest files that were moved aside, those of earlier runs too, so that all stay within this size.
    /// Unless they are given a size, files then take an eighth of it each.
    pub fn max_total_bytes(self, bytes: u64) -> Self {
        Self { max_total_bytes: Some(bytes), ..self }
    }

    /// Keeps this much of the past in memory, and writes a file only at a fault: that past, and the second that follows.
    pub fn black_box(self, past: Duration) -> Self {
        Self { black_box: Some(past), ..self }
    }

    /// Has a tick wait while the queue is full, so that nothing is dropped. That is for simulations: it is not real-time.
    pub fn blocking(self, is_blocking: bool) -> Self {
        Self { is_blocking, ..self }
    }

    pub(super) fn file_limit(&self) -> Option<u64> {
        self.max_file_bytes.or(self.max_total_bytes.map(|total| (total / 8).max(LEAST_FILE_BYTES)))
    }

    /// Checks the options, and returns the size of a queue that must hold at least `least` bytes.
    pub(super) fn check(&self, least: usize) -> Result<usize> {
        ensure!(self.snapshot_interval > 0, InvalidArgument, "the snapshot interval must be at least 1 tick");
        ensure!(self.black_box != Some(Duration::ZERO), InvalidArgument, "a black box must keep more than 0 seconds");
        if let Some(file) = self.file_limit() {
            ensure!(file >= LEAST_FILE_BYTES, InvalidArgument, "a file needs {LEAST_FILE_BYTES} bytes, not {file}");
            let total = self.max_total_bytes.unwrap_or(u64::MAX);
            ensure!(
                total / 2 >= file || self.max_total_bytes.is_none(),
                InvalidArgument,
                "a total of {total} bytes does not hold two files of {file}; raise it, or make the files smaller"
            );
        }
        let bytes = self.queue_bytes.unwrap_or((8 * least).clamp(8 << 20, MOST_QUEUE_BYTES));
        ensure!(
            (least..=MOST_QUEUE_BYTES).contains(&bytes),
            InvalidArgument,
            "the recorder's queue needs {least} to {MOST_QUEUE_BYTES} bytes for this pipeline, not {bytes}"
        );
        Ok(bytes)
    }
}
