//! Makes the plain values of `spinal._records`. Each takes its fields in the order in which that module lists them.

use pyo3::call::PyCallArgs;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyTuple;
use spinal::{
    Distribution, Fault, Pipeline, Port, Reading, RealTimeReport, RecordedEvent, RecordingStatistics, Setting,
    Statistics, Status, Verification,
};

pub type Object<'py> = Bound<'py, PyAny>;

pub fn class<'py>(py: Python<'py>, name: &str) -> PyResult<Object<'py>> {
    static MODULE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    MODULE.get_or_try_init(py, || py.import("spinal._records").map(Bound::unbind))?.bind(py).getattr(name)
}

fn make<'py>(py: Python<'py>, name: &str, fields: impl PyCallArgs<'py>) -> PyResult<Object<'py>> {
    class(py, name)?.call1(fields)
}

pub fn code(result: Result<(), Status>) -> i32 {
    result.err().map_or(0, |status| status as i32)
}

fn tuple<'py>(py: Python<'py>, items: impl Iterator<Item = PyResult<Object<'py>>>) -> PyResult<Bound<'py, PyTuple>> {
    PyTuple::new(py, items.collect::<PyResult<Vec<_>>>()?)
}

pub fn port<'py>(py: Python<'py>, port: &Port) -> PyResult<Object<'py>> {
    let axes = port.axes.iter();
    let axes =
        axes.map(|axis| make(py, "Axis", (&axis.kind, PyTuple::new(py, &axis.names)?, axis.is_temporal, axis.period)));
    let Port { name, short_name, dtype, shape, kind, is_setpoint, frame, reference_frame, .. } = port;
    let (shape, axes) = (PyTuple::new(py, shape)?, tuple(py, axes)?);
    let (dtype, names) = (dtype.name(), port.element_names().map(|names| PyTuple::new(py, names)).transpose()?);
    make(py, "Port", (name, short_name, dtype, shape, kind, axes, names, is_setpoint, frame, reference_frame))
}

pub fn ports<'py>(py: Python<'py>, ports: &[Port]) -> PyResult<Bound<'py, PyTuple>> {
    tuple(py, ports.iter().map(|it| port(py, it)))
}

pub fn events<'py>(py: Python<'py>, events: &[RecordedEvent]) -> PyResult<Bound<'py, PyTuple>> {
    let event = |event: &RecordedEvent| {
        let cause = event.cause.map(|cause| make(py, "Cause", (cause as i32,))).transpose()?;
        make(py, "Event", (event.name, event.tick, event.time_ns, cause, &event.text))
    };
    tuple(py, events.iter().map(event))
}

pub fn fault(py: Python<'_>, fault: Option<Fault>) -> PyResult<Option<Object<'_>>> {
    let record = |Fault { cause, tick, port, element, value, needs_reset, .. }| {
        make(py, "Fault", (make(py, "Cause", (cause as i32,))?, tick, port, element, value, needs_reset))
    };
    fault.map(record).transpose()
}

pub fn reading<'py>(py: Python<'py>, pipeline: &Pipeline, reading: Reading, message: String) -> PyResult<Object<'py>> {
    let Reading { status, sequence, tick, latch_time, release_time, is_past_end, .. } = reading;
    let (status, fault) = (make(py, "Status", (code(status),))?, fault(py, reading.fault)?);
    let mode = reading.mode.and_then(|mode| pipeline.modes().get(mode));
    make(py, "Reading", (status, message, sequence, tick, latch_time, release_time, fault, mode, is_past_end))
}

pub fn recording_statistics(py: Python<'_>, counts: RecordingStatistics) -> PyResult<Object<'_>> {
    make(py, "RecordingStatistics", (counts.written, counts.dropped, counts.has_failed))
}

pub fn statistics<'py>(py: Python<'py>, all: &Statistics) -> PyResult<Object<'py>> {
    let times = |times: &Distribution| {
        let [mean, p50, p90, p99, p999, max] =
            [times.mean, times.p50, times.p90, times.p99, times.p999, times.max].map(|time| time.as_secs_f64());
        make(py, "Distribution", (times.count, mean, p50, p90, p99, p999, max))
    };
    let fields = (
        all.ticks,
        all.failed_ticks,
        all.missed_deadlines,
        all.skipped_periods,
        all.stale_inputs,
        all.clamps,
        all.warming.as_secs_f64(),
        times(&all.wake_delay)?,
        times(&all.compute)?,
        times(&all.release_error)?,
        recording_statistics(py, all.recording)?,
    );
    make(py, "Statistics", fields)
}

pub fn real_time<'py>(py: Python<'py>, report: &RealTimeReport) -> PyResult<Object<'py>> {
    let [priority, affinity, locked_memory] =
        [&report.priority, &report.affinity, &report.locked_memory].map(|setting| match setting {
            Setting::NotAsked => "not asked".to_owned(),
            Setting::Applied => "applied".to_owned(),
            Setting::Refused(why) => format!("refused: {why}"),
        });
    make(py, "RealTimeReport", (priority, affinity, locked_memory))
}

pub fn verification<'py>(py: Python<'py>, report: &Verification) -> PyResult<Object<'py>> {
    let mismatch = report.mismatch.as_ref();
    let problem = mismatch.map(|it| format!("mismatch at {it}")).or(report.failure.clone());
    let mismatch = mismatch.map(|it| make(py, "Mismatch", (it.tick, &it.port, it.element, it.got, it.want)));
    let notes = PyTuple::new(py, &report.notes)?;
    make(py, "Verification", (report.ticks, report.values, report.max_error, problem, mismatch.transpose()?, notes))
}
