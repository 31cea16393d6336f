//! Recording a run, and the caller's own channels.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use spinal::RecordOptions;

use crate::arguments::{Seconds, keywords};
use crate::boundary::{Exclusive, Failure};
use crate::tensors::helper;

pub fn record_options(given: Option<&Bound<'_, PyDict>>) -> PyResult<RecordOptions> {
    keywords(given, RecordOptions::new(), |options, name, value| {
        Ok(match name {
            "black_box" => options.black_box(value.extract::<Seconds>()?.0),
            "max_file_bytes" => options.max_file_bytes(value.extract()?),
            "max_total_bytes" => options.max_total_bytes(value.extract()?),
            "queue_bytes" => options.queue_bytes(value.extract()?),
            "snapshot_interval" => options.snapshot_interval(value.extract()?),
            _ => return Err(PyTypeError::new_err("there is no such option; spinal.RecordOptions lists them")),
        })
    })
}

/// A signal of the caller's own in a recording, such as a battery's voltage.
#[pyclass(frozen, module = "spinal")]
pub struct Channel(Exclusive<spinal::Channel>);

impl From<spinal::Channel> for Channel {
    fn from(channel: spinal::Channel) -> Self {
        Self(Exclusive::new(channel, "the channel is closed"))
    }
}

#[pymethods]
impl Channel {
    /// Records one value for each element. They go with the next tick, and have its time unless `time_ns` is given.
    #[pyo3(signature = (values, *, time_ns=None))]
    fn write(&self, values: &Bound<'_, PyAny>, time_ns: Option<i64>) -> PyResult<()> {
        let numbers: Vec<f64> = helper(values.py(), "numbers")?.call1((values,))?.extract()?;
        self.0.with(values.py(), |channel| {
            channel.write(&numbers, time_ns).map_err(|status| Failure::new(status, channel.message()))
        })
    }
}
