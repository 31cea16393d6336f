//! A loop's writers and readers.

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use spinal::{Reading, Sampling, Status};

use crate::arguments::{PortKey, Seconds, items, mapping};
use crate::boundary::{self, Exclusive, Failure, Result};
use crate::control::Loop;
use crate::records::{self, Object};
use crate::tensors::{Kept, Lent, Stream, helper, new_array};

/// The only writer of some of a loop's inputs. Each commit replaces all of them at once, and never waits for the loop.
#[pyclass(frozen, module = "spinal")]
pub struct Writer {
    state: Exclusive<(spinal::Writer, Kept<usize>)>,
    control: Py<Loop>,
}

impl Writer {
    pub fn new(writer: spinal::Writer, control: Py<Loop>) -> Self {
        Self { state: Exclusive::new((writer, Kept::new()), "the writer is closed"), control }
    }

    fn source(&self, input: &PortKey, tensor: &Object<'_>, stream: Option<Stream>) -> PyResult<(usize, Lent)> {
        let (input, port) = input.input(&self.control.get().pipeline)?;
        Ok((input, Lent::source(tensor, port, stream)?))
    }
}

fn bind_input(
    (writer, kept): &mut (spinal::Writer, Kept<usize>),
    (input, lent): (usize, Lent),
    names: Option<Vec<String>>,
) -> Result<()> {
    // SAFETY: the tensor is kept until it is replaced, or the writer is gone.
    unsafe { writer.bind(input, &lent.tensor()?, &mapping(names)) }?;
    kept.replace(input, Some(lent));
    Ok(())
}

#[pymethods]
impl Writer {
    /// Has every commit read an input from a tensor, which is kept alive. `names` are those of its elements.
    #[pyo3(signature = (input, tensor, *, names=None, stream=None))]
    fn bind(
        &self,
        input: PortKey,
        tensor: &Object<'_>,
        names: Option<Vec<String>>,
        stream: Option<Stream>,
    ) -> PyResult<()> {
        let source = self.source(&input, tensor, stream)?;
        self.state.with(tensor.py(), |state| bind_input(state, source, names))
    }

    /// Hands all of its inputs to the loop as one set, and returns the set's sequence number, from 1.
    ///
    /// `values` are copied, and serve in place of any binding until they are replaced. `time_ns` is when the inputs
    /// were measured, on the loop's clock; by default now. It first waits for the work that is on `stream`.
    #[pyo3(signature = (values=None, *, time_ns=None, stream=None))]
    fn commit(
        &self,
        py: Python<'_>,
        values: Option<Object<'_>>,
        time_ns: Option<i64>,
        stream: Option<Stream>,
    ) -> PyResult<u64> {
        let copy =
            |(input, values): (PortKey, Object<'_>)| self.source(&input, &helper(py, "copy")?.call1((values,))?, None);
        let values = values.as_ref().map(items).transpose()?.unwrap_or_default();
        let copies = values.into_iter().map(copy).collect::<PyResult<Vec<_>>>()?;
        self.state.with(py, |state| {
            copies.into_iter().try_for_each(|source| bind_input(state, source, None))?;
            let (writer, producer) = (&mut state.0, Stream::order(stream, state.1.any_on_gpu(|_| true)));
            writer.commit_after(producer, time_ns).map_err(|status| Failure::new(status, writer.message()))
        })
    }

    /// The sequence number of the last set that the loop has taken, or 0.
    #[getter]
    fn latched(&self, py: Python<'_>) -> PyResult<u64> {
        self.state.with(py, |(writer, _)| Ok(writer.latched()))
    }

    /// Lets go of its tensors, and frees its inputs for another writer.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.state.close(py)
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        self.close(_exception.py())
    }
}

/// One thread's view of a loop's outputs. Reading never delays the loop or another reader.
#[pyclass(frozen, module = "spinal")]
pub struct Reader {
    state: Exclusive<ReaderState>,
    control: Py<Loop>,
}

struct ReaderState {
    reader: spinal::Reader,
    /// Each under its output, and whether it takes only a row.
    bound: Kept<(usize, bool)>,
}

impl ReaderState {
    fn explained(&self, reading: Reading) -> (Reading, String) {
        (reading, if reading.status.is_ok() { String::new() } else { self.reader.message().into() })
    }

    fn failure(&self, status: Status) -> Failure {
        Failure::new(status, self.reader.message())
    }
}

impl Reader {
    pub fn new(reader: spinal::Reader, control: Py<Loop>) -> Self {
        Self { state: Exclusive::new(ReaderState { reader, bound: Kept::new() }, "the reader is closed"), control }
    }

    fn pipeline(&self) -> &spinal::Pipeline {
        &self.control.get().pipeline
    }

    fn bind_sink(
        &self,
        output: &PortKey,
        is_row: bool,
        tensor: &Object<'_>,
        names: Option<Vec<String>>,
    ) -> PyResult<()> {
        let (output, port) = output.output(self.pipeline())?;
        let lent = Lent::sink(tensor, port, None)?;
        self.state.with(tensor.py(), |ReaderState { reader, bound }| {
            let bind = if is_row { spinal::Reader::bind_row } else { spinal::Reader::bind };
            // SAFETY: the tensor is kept until it is replaced, or the reader is gone.
            unsafe { bind(reader, output, &lent.tensor()?, &mapping(names)) }?;
            bound.replace((output, is_row), Some(lent));
            Ok(())
        })
    }

    fn record<'py>(&self, py: Python<'py>, (reading, message): (Reading, String)) -> PyResult<Object<'py>> {
        records::reading(py, self.pipeline(), reading, message)
    }
}

#[pymethods]
impl Reader {
    /// Has every read write an output to a tensor, which is kept alive. `names` are those of its elements.
    #[pyo3(signature = (output, tensor, *, names=None))]
    fn bind(&self, output: PortKey, tensor: &Object<'_>, names: Option<Vec<String>>) -> PyResult<()> {
        self.bind_sink(&output, false, tensor, names)
    }

    /// Has every sample of a chunk go to a tensor, whose shape is the output's without its temporal axis.
    #[pyo3(signature = (output, tensor, *, names=None))]
    fn bind_row(&self, output: PortKey, tensor: &Object<'_>, names: Option<Vec<String>>) -> PyResult<()> {
        self.bind_sink(&output, true, tensor, names)
    }

    /// Takes the latest outputs, all from one tick, and writes the bound tensors.
    ///
    /// The reading's status says whether they are fresh. If not, they hold or are safe, and nothing is raised.
    fn read<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        let read = |state: &mut ReaderState| {
            let reading = state.reader.read();
            Ok(state.explained(reading))
        };
        self.record(py, self.state.with(py, read)?)
    }

    /// Waits for a new good tick or another status, and then reads. A timeout raises `Timeout`.
    #[pyo3(signature = (timeout=None))]
    fn wait<'py>(&self, py: Python<'py>, timeout: Option<Seconds>) -> PyResult<Object<'py>> {
        let reading =
            boundary::wait(py, timeout.map(|timeout| timeout.0), "the loop to release anything new", |slice| {
                let waited = self.state.using(|state| match state.reader.wait(slice) {
                    Ok(reading) => Ok(state.explained(reading)),
                    Err(status) => Err(state.failure(status)),
                });
                // A loop that is closed has nothing more to release.
                waited.or_else(|failure| self.control.get().using(|_| Err(failure)))
            });
        self.record(py, reading?)
    }

    /// One output of the last read, as a new array.
    fn get<'py>(&self, py: Python<'py>, output: PortKey) -> PyResult<Object<'py>> {
        let (output, port) = output.output(self.pipeline())?;
        let array = new_array(py, port.dtype, &port.shape)?;
        let lent = Lent::sink(&array, port, None)?;
        self.state.with(py, |state| {
            state.reader.get_tensor(output, &mut lent.tensor()?, true).map_err(|status| state.failure(status))
        })?;
        Ok(array)
    }

    /// Takes the latest outputs, and writes the row of a chunk that applies at `time_ns`, or now, to its bound tensor.
    ///
    /// Row k applies k row periods after its tick's latch, plus `offset` seconds. `interpolate` moves linearly from row
    /// to row, and `cross_fade` from the last chunk to a new one over so many seconds.
    #[pyo3(signature = (output, time_ns=None, *, offset=0.0, interpolate=false, cross_fade=None))]
    fn sample<'py>(
        &self,
        py: Python<'py>,
        output: PortKey,
        time_ns: Option<i64>,
        offset: f64,
        interpolate: bool,
        cross_fade: Option<Seconds>,
    ) -> PyResult<Object<'py>> {
        let (output, port) = output.output(self.pipeline())?;
        if !(-1e6..=1e6).contains(&offset) {
            return Err(Failure::invalid(format!("the offset is {offset}; give it in seconds")).into());
        }
        let sampling = Sampling::new().offset((offset * 1e9).round() as i64).interpolate(interpolate);
        let sampling = sampling.cross_fade(cross_fade.unwrap_or_default().0);
        let sample = |state: &mut ReaderState| {
            if !state.bound.has(&(output, true)) {
                let text = format!("output '{}' has no tensor for its row; call bind_row first", port.name);
                return Err(Failure::new(Status::Unbound, text));
            }
            let reading = state.reader.sample(output, time_ns, &sampling).map_err(|status| state.failure(status))?;
            Ok(state.explained(reading))
        };
        self.record(py, self.state.with(py, sample)?)
    }

    /// Lets go of its tensors.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.state.close(py)
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        self.close(_exception.py())
    }
}
