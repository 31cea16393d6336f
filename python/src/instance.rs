//! An instance that Python steps.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyDict, PyTuple};
use spinal::{CudaSync, Status};

use crate::arguments::{PortKey, Seconds, items, mapping};
use crate::boundary::{self, Exclusive, Failure, Result, detached, watch};
use crate::guards::Guards;
use crate::pipeline::Pipeline;
use crate::recording::{Channel, record_options};
use crate::records::{self, Object};
use crate::tensors::{Kept, Lent, Stream, new_array};

/// One robot's state, with its bindings and guards.
///
/// Every call releases the GIL, and calls from several threads take turns. A port is given by its name or its index.
#[pyclass(frozen, weakref, module = "spinal")]
pub struct Instance {
    pipeline: spinal::Pipeline,
    state: Exclusive<State>,
    /// A trip that the instance has not been told of, since another thread was using it.
    is_tripped: AtomicBool,
}

/// Names a tick that was submitted.
#[pyclass(frozen, module = "spinal")]
pub struct Operation(spinal::Operation);

pub struct State {
    pub instance: spinal::Instance,
    /// Dropped after the instance, which waits for a GPU that still uses them.
    bound: Kept<(usize, Binding)>,
}

#[derive(PartialEq)]
enum Binding {
    Input(usize),
    Output(usize),
    Status,
}

impl State {
    /// Makes a real-time call, and finds the explanation if it fails.
    fn call<T>(&mut self, call: impl FnOnce(&mut spinal::Instance) -> Result<T, Status>) -> Result<T> {
        call(&mut self.instance).map_err(|status| Failure::new(status, self.instance.message()))
    }

    /// Submits work, and waits for it.
    fn complete(
        &mut self,
        submit: impl FnOnce(&mut spinal::Instance) -> Result<spinal::Operation, Status>,
    ) -> Result<()> {
        self.call(|instance| submit(instance).and_then(|operation| instance.wait(operation, Duration::MAX)))
    }

    fn order(&self, set: usize, stream: Option<Stream>) -> CudaSync {
        Stream::order(stream, self.bound.any_on_gpu(|place| place.0 == set))
    }

    fn step(&mut self, set: usize, elapsed: Option<Seconds>, stream: Option<Stream>) -> Result<()> {
        match (self.order(set, stream), elapsed) {
            (CudaSync::NONE, None) => self.call(|instance| instance.step_set(set)),
            (CudaSync::NONE, Some(elapsed)) => self.call(|instance| instance.step_elapsed(set, elapsed.0)),
            (producer, None) => self.complete(|instance| instance.submit(set, producer, CudaSync::NONE)),
            _ => Err(Failure::invalid("a step with `elapsed` cannot follow a stream; synchronise, and pass stream=-1")),
        }
    }

    fn write(&mut self, input: usize, values: &Lent, stream: Option<Stream>) -> Result<()> {
        let (tensor, producer) = (values.tensor()?, Stream::order(stream, values.is_on_gpu()));
        // SAFETY: the tensor is lent until the write is complete.
        self.complete(|instance| unsafe { instance.submit_write(input, &tensor, true, producer) })
    }

    fn read(&mut self, output: usize, out: &Lent, stream: Option<Stream>) -> Result<()> {
        let (mut tensor, producer) = (out.tensor()?, Stream::order(stream, out.is_on_gpu()));
        // SAFETY: the tensor is lent until the read is complete.
        self.complete(|instance| unsafe { instance.submit_read(output, &mut tensor, true, producer, CudaSync::NONE) })
    }
}

impl From<spinal::Instance> for Instance {
    fn from(instance: spinal::Instance) -> Self {
        const ABSENCE: &str = "the instance is closed, or belongs to a loop";
        let pipeline = instance.pipeline().clone();
        Self {
            pipeline,
            state: Exclusive::new(State { instance, bound: Kept::new() }, ABSENCE),
            is_tripped: false.into(),
        }
    }
}

impl Instance {
    /// Whether a trip has come since the last look.
    pub fn take_trip(&self) -> bool {
        self.is_tripped.load(SeqCst) && self.is_tripped.swap(false, SeqCst)
    }

    fn notice_trip(&self, state: &mut State) -> bool {
        self.take_trip().then(|| state.instance.trip()).is_some()
    }

    /// Call it without the GIL.
    fn using<T>(&self, work: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        self.state.using(|state| {
            self.notice_trip(state);
            let result = work(state);
            state.instance.collect();
            result
        })
    }

    pub fn with<T: Send>(&self, py: Python<'_>, work: impl FnOnce(&mut State) -> Result<T> + Send) -> PyResult<T> {
        detached(py, || self.using(work))
    }

    fn tick(&self, state: &mut State, set: usize, elapsed: Option<Seconds>, stream: Option<Stream>) -> Result<()> {
        let result = state.step(set, elapsed, stream);
        // A trip has overtaken this tick. A faulted one computes nothing, and puts the safe values in the tensors.
        if self.notice_trip(state) { state.step(set, elapsed, stream) } else { result }
    }

    /// Offers the instance to a loop. If that leaves it in its place, it stays the caller's. Call it without the GIL.
    pub fn hand_over<T>(&self, take: impl FnOnce(&mut Option<spinal::Instance>) -> spinal::Result<T>) -> Result<T> {
        let mut place = self.state.place();
        let state = self.state.present(&mut place)?;
        if !state.bound.is_empty() {
            return Err(Failure::invalid(
                "a loop would use the instance's tensors while Python changes them; unbind them, and bind them to \
                 the loop's writers and readers",
            ));
        }
        self.notice_trip(state);
        let mut offered = place.take().map(|state| state.instance);
        let result = take(&mut offered);
        *place = offered.map(|instance| State { instance, bound: Kept::new() });
        Ok(result?)
    }

    /// Binds a tensor, or with none unbinds.
    fn bind(
        &self,
        py: Python<'_>,
        (set, binding): (usize, Binding),
        lent: Option<Lent>,
        names: Option<Vec<String>>,
    ) -> PyResult<()> {
        self.with(py, |State { instance, bound }| {
            let (tensor, mapping) = (lent.as_ref().map(Lent::tensor).transpose()?, mapping(names));
            // SAFETY: the tensor is kept until it is replaced or unbound, or the instance is gone.
            unsafe {
                match (&binding, &tensor) {
                    (&Binding::Input(input), Some(tensor)) => instance.bind_input(set, input, tensor, &mapping),
                    (&Binding::Output(output), Some(tensor)) => instance.bind_output(set, output, tensor, &mapping),
                    (Binding::Status, Some(tensor)) => instance.bind_status(set, tensor),
                    (&Binding::Input(input), None) => instance.unbind_input(set, input),
                    (&Binding::Output(output), None) => instance.unbind_output(set, output),
                    (Binding::Status, None) => instance.unbind_status(set),
                }
            }?;
            drop(tensor);
            bound.replace((set, binding), lent);
            Ok(())
        })
    }
}

#[pymethods]
impl Instance {
    #[new]
    fn new(py: Python<'_>, pipeline: &Pipeline) -> PyResult<Self> {
        detached(py, || Ok(spinal::Instance::new(&pipeline.0)?.into()))
    }

    /// The pipeline that it runs.
    #[getter]
    fn pipeline(&self) -> Pipeline {
        Pipeline(self.pipeline.clone())
    }

    /// Has every step read an input from a tensor, which is kept alive. None unbinds it.
    ///
    /// `names` are those of the tensor's elements, in the robot's own order. There may be more than the port has.
    #[pyo3(signature = (input, tensor, *, names=None, binding_set=0, stream=None))]
    fn bind_input(
        &self,
        py: Python<'_>,
        input: PortKey,
        tensor: Option<Object<'_>>,
        names: Option<Vec<String>>,
        binding_set: usize,
        stream: Option<Stream>,
    ) -> PyResult<()> {
        let (input, port) = input.input(&self.pipeline)?;
        let lent = tensor.map(|tensor| Lent::source(&tensor, port, stream)).transpose()?;
        self.bind(py, (binding_set, Binding::Input(input)), lent, names)
    }

    /// Has every step write an output to a tensor, which is kept alive. None unbinds it.
    ///
    /// `names` are those of the tensor's elements, in the robot's own order. Those that the port lacks are left alone.
    #[pyo3(signature = (output, tensor, *, names=None, binding_set=0, stream=None))]
    fn bind_output(
        &self,
        py: Python<'_>,
        output: PortKey,
        tensor: Option<Object<'_>>,
        names: Option<Vec<String>>,
        binding_set: usize,
        stream: Option<Stream>,
    ) -> PyResult<()> {
        let (output, port) = output.output(&self.pipeline)?;
        let lent = tensor.map(|tensor| Lent::sink(&tensor, port, stream)).transpose()?;
        self.bind(py, (binding_set, Binding::Output(output)), lent, names)
    }

    /// Has every tick write its status to a tensor of one int32, for a consumer on a GPU. None unbinds it.
    #[pyo3(signature = (tensor, *, binding_set=0, stream=None))]
    fn bind_status(
        &self,
        py: Python<'_>,
        tensor: Option<Object<'_>>,
        binding_set: usize,
        stream: Option<Stream>,
    ) -> PyResult<()> {
        let lent = tensor.map(|tensor| Lent::writable(&tensor, stream)).transpose()?;
        self.bind(py, (binding_set, Binding::Status), lent, None)
    }

    /// Copies an input's values in. They serve every tick until they are replaced, or one tick if it is also bound.
    #[pyo3(signature = (input, values, *, stream=None))]
    fn write(&self, input: PortKey, values: &Object<'_>, stream: Option<Stream>) -> PyResult<()> {
        let (input, port) = input.input(&self.pipeline)?;
        let lent = Lent::values(values, port, stream)?;
        self.with(values.py(), |state| state.write(input, &lent, stream))
    }

    /// Copies an output's values, be they new, held or safe, to `out` or to a new array. Returns that.
    #[pyo3(signature = (output, out=None, *, stream=None))]
    fn read<'py>(
        &self,
        py: Python<'py>,
        output: PortKey,
        out: Option<Object<'py>>,
        stream: Option<Stream>,
    ) -> PyResult<Object<'py>> {
        let (output, port) = output.output(&self.pipeline)?;
        let out = out.map_or_else(|| new_array(py, port.dtype, &port.shape), Ok)?;
        let lent = Lent::sink(&out, port, stream)?;
        self.with(py, |state| state.read(output, &lent, stream))?;
        Ok(out)
    }

    /// Runs one tick, from the bound and written inputs to the bound outputs.
    ///
    /// A tick that fails raises `Error` and commits nothing: the outputs hold, or take their safe values. `elapsed` is
    /// the time since the last step, for a caller whose period varies. The tick follows the work that is on `stream`.
    #[pyo3(signature = (*, elapsed=None, binding_set=0, stream=None))]
    fn step(
        &self,
        py: Python<'_>,
        elapsed: Option<Seconds>,
        binding_set: usize,
        stream: Option<Stream>,
    ) -> PyResult<()> {
        self.with(py, |state| self.tick(state, binding_set, elapsed, stream))
    }

    /// Writes these inputs, steps, and returns every output as a new array, under its port's full name.
    #[pyo3(signature = (inputs, *, stream=None))]
    fn run<'py>(&self, inputs: &Object<'py>, stream: Option<Stream>) -> PyResult<Bound<'py, PyDict>> {
        let (py, mut sources, mut sinks) = (inputs.py(), Vec::new(), Vec::new());
        for (input, values) in items::<PortKey, Object<'_>>(inputs)? {
            let (input, port) = input.input(&self.pipeline)?;
            sources.push((input, Lent::values(&values, port, stream)?));
        }
        let outputs = PyDict::new(py);
        for port in self.pipeline.outputs() {
            let array = new_array(py, port.dtype, &port.shape)?;
            sinks.push(Lent::sink(&array, port, None)?);
            outputs.set_item(&port.name, array)?;
        }
        self.with(py, |state| {
            sources.iter().try_for_each(|(input, values)| state.write(*input, values, stream))?;
            self.tick(state, 0, None, stream)?;
            sinks.iter().enumerate().try_for_each(|(output, array)| state.read(output, array, None))
        })?;
        Ok(outputs)
    }

    /// Queues a tick after the work that is on `stream`, and has that stream wait for it. `wait` has its result.
    ///
    /// On a GPU it returns at once. On the CPU the tick is complete by then.
    #[pyo3(signature = (*, binding_set=0, stream=None))]
    fn submit(&self, py: Python<'_>, binding_set: usize, stream: Option<Stream>) -> PyResult<Operation> {
        self.with(py, |state| {
            let order = state.order(binding_set, stream);
            state.call(|instance| instance.submit(binding_set, order, order)).map(Operation)
        })
    }

    /// Waits for a submitted tick, and raises `Error` if it failed. A timeout cancels nothing.
    #[pyo3(signature = (operation, timeout=None))]
    fn wait(&self, py: Python<'_>, operation: &Operation, timeout: Option<Seconds>) -> PyResult<()> {
        boundary::wait(py, timeout.map(|timeout| timeout.0), "the tick", |slice| {
            self.using(|state| state.call(|instance| instance.wait(operation.0, slice)))
        })
    }

    /// Repeats the tick on scratch state, so that the next real one finds its code and weights in the caches.
    fn warm(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, |state| Ok(state.instance.warm()))
    }

    /// Replaces the guard settings.
    fn set_guards(&self, guards: &Bound<'_, Guards>) -> PyResult<()> {
        let settings = guards.borrow().settings.clone();
        self.with(guards.py(), |state| Ok(state.instance.set_guards(&settings)?))
    }

    /// The fault that stands, if any.
    #[getter]
    fn fault<'py>(&self, py: Python<'py>) -> PyResult<Option<Object<'py>>> {
        records::fault(py, self.with(py, |state| Ok(state.instance.fault()))?)
    }

    /// The emergency stop: latches a fault. It never waits for another thread, and a step that is under way fails.
    fn trip(&self, py: Python<'_>) -> PyResult<()> {
        self.is_tripped.store(true, SeqCst);
        detached(py, || {
            if let Some(mut place) = self.state.place_if_free() {
                let state = self.state.present(&mut place)?;
                self.notice_trip(state);
                state.instance.collect();
            }
            Ok(())
        })
    }

    /// Ends a fault, and starts the blends again. Feedback is as the last good tick left it.
    fn clear(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, |state| state.call(spinal::Instance::clear))
    }

    /// Returns feedback to its initial values, and ends any fault. Bindings, written inputs and guards stay.
    fn reset(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, |state| Ok(state.instance.reset()))
    }

    /// A robot's present mode.
    #[getter]
    fn mode(&self, py: Python<'_>) -> PyResult<Option<&String>> {
        Ok(self.with(py, |state| Ok(state.instance.mode()))?.and_then(|mode| self.pipeline.modes().get(mode)))
    }

    /// Switches a robot to a mode from the next tick on.
    fn request_mode(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        self.with(py, |state| state.call(|instance| instance.request_mode(name)))
    }

    /// A snapshot of the whole state. Bindings, written inputs and guard settings are no part of it.
    fn save(&self, py: Python<'_>) -> PyResult<Vec<u8>> {
        self.with(py, |state| {
            let mut snapshot = vec![0; state.instance.snapshot_size()];
            state.call(|instance| instance.save(&mut snapshot)).map(|()| snapshot)
        })
    }

    /// Returns to a snapshot's state. One that is damaged, or from another pipeline, changes nothing.
    fn restore(&self, py: Python<'_>, snapshot: PyBackedBytes) -> PyResult<()> {
        self.with(py, |state| state.call(|instance| instance.restore(&snapshot)))
    }

    /// Records every tick and event to an MCAP file. One that has this name already is moved aside.
    ///
    /// `RecordOptions` lists the options. Ticks never wait for the file.
    #[pyo3(signature = (path, **options))]
    fn record(this: &Bound<'_, Self>, path: PathBuf, options: Option<&Bound<'_, PyDict>>) -> PyResult<()> {
        let options = record_options(options)?;
        watch(this, "watch_recorder")?;
        this.get().with(this.py(), |state| Ok(state.instance.record(path, &options)?))
    }

    /// Adds a channel of the caller's own to the recording, with a name for each of its elements.
    fn channel(&self, py: Python<'_>, name: &str, elements: Vec<String>) -> PyResult<Channel> {
        self.with(py, |state| Ok(state.instance.channel(name, &elements)?.into()))
    }

    /// Writes what is queued, and closes the file. Closing the instance does so too, and so does Python's exit.
    fn stop_recording<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        records::recording_statistics(py, self.with(py, |state| Ok(state.instance.stop_recording()?))?)
    }

    /// Ends any recording, and lets go of the bound tensors. Every later call but this one raises `Error`.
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
