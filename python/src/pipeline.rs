//! Loading, and the questions that need no instance.

use std::path::PathBuf;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyDict, PyTuple};
use spinal::{Device, Engine, LoadOptions, Tolerance, WeightType};

use crate::arguments::{choice, items, keywords};
use crate::boundary::{Failure, Result, detached};
use crate::records::{self, Object};

/// A loaded and compiled pipeline. It never changes, so any number of threads and instances may share it.
///
/// `path` is a policy's folder, its description, recipe or config, a bare model, or a robot's file.
/// `LoadOptions` lists the options.
#[pyclass(frozen, module = "spinal")]
pub struct Pipeline(pub spinal::Pipeline);

#[pymethods]
impl Pipeline {
    #[new]
    #[pyo3(signature = (path, **options))]
    fn new(py: Python<'_>, path: PathBuf, options: Option<&Bound<'_, PyDict>>) -> PyResult<Self> {
        let options = load_options(options)?;
        detached(py, || Ok(Self(options.load(path)?)))
    }

    /// Loads a folder's files from memory, each under its name in that folder.
    #[staticmethod]
    #[pyo3(signature = (files, **options))]
    fn from_memory(files: &Bound<'_, PyAny>, options: Option<&Bound<'_, PyDict>>) -> PyResult<Self> {
        let (owned, options) = (items::<String, PyBackedBytes>(files)?, load_options(options)?);
        let named: Vec<_> = owned.iter().map(|(name, bytes)| (&name[..], &bytes[..])).collect();
        detached(files.py(), || Ok(Self(options.load_from_memory(&named)?)))
    }

    /// The ports that the caller feeds.
    #[getter]
    fn inputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        records::ports(py, self.0.inputs())
    }

    /// The ports that the caller reads.
    #[getter]
    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        records::ports(py, self.0.outputs())
    }

    /// The names of a robot's modes. Any other pipeline has none.
    #[getter]
    fn modes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.modes())
    }

    /// The ticks per second that it was exported for, if its description says.
    #[getter]
    fn frequency(&self) -> Option<f64> {
        self.0.frequency()
    }

    /// Whether a tick is free of allocations, locks and system calls.
    #[getter]
    fn is_real_time(&self) -> bool {
        self.0.is_real_time()
    }

    /// What looked wrong at load, but did not stop it. These were logged too.
    #[getter]
    fn warnings<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.warnings())
    }

    /// Identifies the models, their ports and their wiring, in hexadecimal.
    #[getter]
    fn fingerprint(&self) -> String {
        self.0.fingerprint().iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// Replays a trace or a recording, by default the trace beside the pipeline, up to the first difference.
    ///
    /// A difference is reported in the result. An exception means that the file is unusable.
    #[pyo3(signature = (trace=None, *, rtol=None, atol=None))]
    fn verify<'py>(
        &self,
        py: Python<'py>,
        trace: Option<PathBuf>,
        rtol: Option<f64>,
        atol: Option<f64>,
    ) -> PyResult<Object<'py>> {
        records::verification(py, &detached(py, || Ok(self.0.verify(trace.as_deref(), Tolerance { rtol, atol })?))?)
    }

    fn __repr__(&self) -> String {
        let [inputs, outputs] = [self.0.inputs(), self.0.outputs()]
            .map(|ports| ports.iter().map(|port| &port.name[..]).collect::<Vec<_>>().join(", "));
        format!("<spinal.Pipeline from {inputs} to {outputs}>")
    }
}

/// Describes what `Pipeline` would load, as the JSON of `spinal inspect` does. The models may be missing.
#[pyfunction]
#[pyo3(signature = (path, **options))]
pub fn inspect<'py>(py: Python<'py>, path: PathBuf, options: Option<&Bound<'py, PyDict>>) -> PyResult<Object<'py>> {
    let options = load_options(options)?;
    py.import("json")?.call_method1("loads", (detached(py, || Ok(options.inspect(path)?))?,))
}

/// Says what this machine offers, and what each missing thing costs, as the JSON of `spinal doctor` does.
#[pyfunction]
#[pyo3(signature = (ort_library=None))]
pub fn doctor(py: Python<'_>, ort_library: Option<PathBuf>) -> PyResult<Object<'_>> {
    py.import("json")?.call_method1("loads", (detached(py, || Ok(spinal::doctor(ort_library.as_deref())))?,))
}

fn load_options(given: Option<&Bound<'_, PyDict>>) -> PyResult<LoadOptions> {
    keywords(given, LoadOptions::new(), with_option)
}

fn with_option(options: LoadOptions, name: &str, value: &Bound<'_, PyAny>) -> PyResult<LoadOptions> {
    const ENGINES: [(&str, Engine); 3] = [("auto", Engine::Auto), ("native", Engine::Native), ("ort", Engine::Ort)];
    const WEIGHTS: [(&str, WeightType); 2] = [("f32", WeightType::F32), ("int16", WeightType::Int16)];
    Ok(match name {
        "accept_ort_telemetry" => options.accept_ort_telemetry(value.extract()?),
        "allow_outside_paths" => options.allow_outside_paths(value.extract()?),
        "arena_limit" => options.arena_limit(value.extract()?),
        "batch" => options.batch(value.extract()?),
        // The text of a device of PyTorch's or Warp's is its name.
        "device" => options.device(device(&value.str()?.to_cow()?)?),
        "engine" => options.engine(choice("engine", &value.extract::<String>()?, &ENGINES)?),
        "feedback" => {
            items::<String, String>(value)?.into_iter().fold(options, |all, (from, to)| all.feedback(from, to))
        }
        "guards" => options.guards(value.extract::<PathBuf>()?),
        "joint_names" => options.joint_names(value.extract::<Vec<String>>()?),
        "loop_budget" => options.loop_budget(value.extract()?),
        "ort_library" => options.ort_library(value.extract::<PathBuf>()?),
        "portable" => options.portable(value.extract()?),
        "recipe" => options.recipe(value.extract()?),
        "seed" => options.seed(value.extract()?),
        "shapes" => items::<String, Vec<usize>>(value)?.iter().fold(options, |all, (of, shape)| all.shape(of, shape)),
        "threads" => options.threads(value.extract()?),
        "weights" => options.weights(choice("type of weights", &value.extract::<String>()?, &WEIGHTS)?),
        "worker_cpus" => options.worker_cpus(value.extract::<Vec<usize>>()?),
        "worker_priority" => options.worker_priority(value.extract()?),
        _ => return Err(PyTypeError::new_err("there is no such option; spinal.LoadOptions lists them")),
    })
}

fn device(name: &str) -> Result<Device> {
    let numbered = name.strip_prefix("cuda:").and_then(|number| number.parse().ok()).map(Device::Cuda);
    match name {
        "cpu" => Ok(Device::Cpu),
        "cuda" => Ok(Device::Cuda(0)),
        _ => numbered.ok_or_else(|| Failure::invalid(format!("there is no device '{name}'; use cpu, cuda or cuda:N"))),
    }
}
