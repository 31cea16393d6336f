//! Python's tensors, lent by DLPack, and the CUDA streams that they are used on.

use std::ffi::c_void;
use std::ptr::NonNull;

use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyCapsule, PyTuple, PyType};
use spinal::dlpack::{DLManagedTensorVersioned, DLTensor};
use spinal::{CudaSync, DType, Port, Status, Tensor};

use crate::boundary::{Failure, Result};

const READ_ONLY: u64 = 1;

/// A CUDA stream, numbered as in DLPack: -1 for no ordering, 1 and 2 for CUDA's default streams, or else a handle.
#[derive(Clone, Copy)]
pub struct Stream(isize);

impl Stream {
    const LEGACY: Self = Self(1);

    /// What Spinal waits for. Unless told otherwise, that is the default stream, for tensors that are on a GPU.
    pub fn order(stream: Option<Self>, is_on_gpu: bool) -> CudaSync {
        let handle = match stream.or(is_on_gpu.then_some(Self::LEGACY)) {
            None | Some(Self(-1)) => return CudaSync::NONE,
            Some(Self(1)) => 0,
            Some(Self(handle)) => handle,
        };
        // SAFETY: the stream is an argument of the Python call that uses it, and so outlives that call.
        unsafe { CudaSync::NONE.stream(handle as *mut c_void) }
    }
}

impl FromPyObject<'_, '_> for Stream {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        match object.extract().or_else(|_| helper(object.py(), "stream_handle")?.call1((object,))?.extract())? {
            0 => Ok(Self::LEGACY),
            handle @ -1.. => Ok(Self(handle)),
            other => Err(Failure::invalid(format!("{other} is no CUDA stream; -1 asks for no ordering")).into()),
        }
    }
}

/// A function of `spinal._tensors`.
pub fn helper<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    static MODULE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    MODULE.get_or_try_init(py, || py.import("spinal._tensors").map(Bound::unbind))?.bind(py).getattr(name)
}

/// A tensor that stays alive as long as this does. The capsule is never consumed, so its end runs the deleter.
pub struct Lent {
    descriptor: NonNull<DLTensor>,
    is_writable: bool,
    _capsule: Py<PyCapsule>,
}

// SAFETY: nothing changes the descriptor. PyO3 puts off the capsule's end until a thread has the GIL.
unsafe impl Send for Lent {}
// SAFETY: likewise.
unsafe impl Sync for Lent {}

impl Lent {
    /// Values to be read once. What is no tensor, such as a list, is first made an array.
    pub fn values(object: &Bound<'_, PyAny>, port: &Port, stream: Option<Stream>) -> PyResult<Self> {
        Ok(Self::by("export_values", object, stream)?.feeding(port)?)
    }

    /// A tensor to be read where it is, at every tick.
    pub fn source(object: &Bound<'_, PyAny>, port: &Port, stream: Option<Stream>) -> PyResult<Self> {
        Ok(Self::by("export", object, stream)?.feeding(port)?)
    }

    /// A tensor to be written.
    pub fn sink(object: &Bound<'_, PyAny>, port: &Port, stream: Option<Stream>) -> PyResult<Self> {
        let lent = Self::writable(object, stream)?;
        if port.dtype.is_float() && !lent.is_float() {
            let text =
                format!("output '{}' is {}, but the tensor holds no floats; pass one that does", port.name, port.dtype);
            return Err(Failure::new(Status::TensorMismatch, text).into());
        }
        Ok(lent)
    }

    pub fn writable(object: &Bound<'_, PyAny>, stream: Option<Stream>) -> PyResult<Self> {
        let lent = Self::by("export", object, stream)?;
        lent.is_writable.then_some(lent).ok_or_else(|| Failure::invalid("the tensor is read-only; pass a copy").into())
    }

    fn feeding(self, port: &Port) -> Result<Self> {
        if self.is_float() && !port.dtype.is_float() {
            let text =
                format!("input '{}' is {}, but the tensor holds floats; round them first", port.name, port.dtype);
            return Err(Failure::new(Status::TensorMismatch, text));
        }
        Ok(self)
    }

    fn by(exporter: &str, object: &Bound<'_, PyAny>, stream: Option<Stream>) -> PyResult<Self> {
        static ARRAY: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        let py = object.py();
        // A plain array needs none of the questions about devices and versions.
        let is_array = object.get_type().is(ARRAY.import(py, "numpy", "ndarray")?);
        let capsule = match is_array.then(|| object.call_method0(intern!(py, "__dlpack__"))) {
            Some(Ok(capsule)) => capsule,
            _ => helper(py, exporter)?.call1((object, stream.unwrap_or(Stream::LEGACY).0))?,
        };
        Self::of_capsule(capsule.cast_into()?)
    }

    fn of_capsule(capsule: Bound<'_, PyCapsule>) -> PyResult<Self> {
        if capsule.is_valid_checked(Some(c"dltensor")) {
            // What such a capsule holds starts with the descriptor.
            let descriptor = capsule.pointer_checked(Some(c"dltensor"))?.cast();
            return Ok(Self { descriptor, is_writable: true, _capsule: capsule.unbind() });
        }
        let Ok(pointer) = capsule.pointer_checked(Some(c"dltensor_versioned")) else {
            return Err(PyTypeError::new_err("__dlpack__ gave a capsule that holds no tensor, or was used already"));
        };
        let managed = pointer.cast::<DLManagedTensorVersioned>().as_ptr();
        // SAFETY: every version of DLPack starts with its version.
        let major = unsafe { (*managed).version.major };
        if major != 1 {
            let text = format!("the tensor follows DLPack {major}.x, and Spinal takes 1.x");
            return Err(Failure::new(Status::Unsupported, text).into());
        }
        // SAFETY: that version has this layout.
        let managed = unsafe { &*managed };
        let (descriptor, is_writable) = (NonNull::from(&managed.dl_tensor), managed.flags & READ_ONLY == 0);
        Ok(Self { descriptor, is_writable, _capsule: capsule.unbind() })
    }

    fn descriptor(&self) -> &DLTensor {
        // SAFETY: the capsule keeps it alive.
        unsafe { self.descriptor.as_ref() }
    }

    fn is_float(&self) -> bool {
        matches!(self.descriptor().dtype.code, 2 | 4)
    }

    /// Whether it is in CUDA or managed memory.
    pub fn is_on_gpu(&self) -> bool {
        matches!(self.descriptor().device.device_type, 2 | 13)
    }

    pub fn tensor(&self) -> Result<Tensor<'_>> {
        // SAFETY: its producer vouches for the descriptor and the data, while the capsule lives.
        Ok(unsafe { Tensor::from_dlpack(self.descriptor()) }?)
    }
}

/// A new NumPy array. NumPy has no bfloat16, and float32 holds every one.
pub fn new_array<'py>(py: Python<'py>, dtype: DType, shape: &[usize]) -> PyResult<Bound<'py, PyAny>> {
    static ZEROS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let dtype = if dtype == DType::BF16 { DType::F32 } else { dtype };
    ZEROS.import(py, "numpy", "zeros")?.call1((PyTuple::new(py, shape)?, dtype.name()))
}

/// The tensors that an object has bound, each under its place. Whoever has one drops it after that object.
pub struct Kept<Place>(Vec<(Place, Lent)>);

impl<Place: PartialEq> Kept<Place> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    /// Call it once the old tensor is no longer bound.
    pub fn replace(&mut self, place: Place, lent: Option<Lent>) {
        self.0.retain(|kept| kept.0 != place);
        self.0.extend(lent.map(|lent| (place, lent)));
    }

    pub fn has(&self, place: &Place) -> bool {
        self.0.iter().any(|kept| kept.0 == *place)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn any_on_gpu(&self, is_wanted: impl Fn(&Place) -> bool) -> bool {
        self.0.iter().any(|(place, lent)| lent.is_on_gpu() && is_wanted(place))
    }
}
