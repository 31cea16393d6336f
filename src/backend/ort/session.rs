//! A model in ONNX Runtime, and its bindings to an arena.
//!
//! Binding goes through the C API, since `ort` has no way to bind borrowed memory of a type chosen at run time.

use std::ffi::{CString, c_void};
use std::ptr::{null, null_mut};
use std::sync::Arc;

use ort::AsPointer;
use ort::ep::{CUDA, ExecutionProvider};
use ort::memory::{AllocationDevice, AllocatorType, MemoryInfo, MemoryType};
use ort::session::builder::GraphOptimizationLevel;
use ort::sys::{OrtIoBinding, OrtStatusPtr, OrtValue};
use ort::value::{Outlet, Shape};

use super::Settings;
use crate::backend::cpu::ForeignRunner;
use crate::error::{Error, Result, bail, ensure, error};
use crate::graph::Signature;
use crate::plan::Foreign;
use crate::tensor::{DType, Scalar, with_scalar};

/// Instances share it: ONNX Runtime lets several threads run one session.
pub(crate) struct Session(ort::session::Session);

fn refused<R>(cause: ort::Error<R>) -> Error {
    error!(Unsupported, "ONNX Runtime refuses the model: {}; export it with standard operators", cause.message().trim())
}

fn check(status: OrtStatusPtr) -> Result<()> {
    // SAFETY: the status comes straight from ONNX Runtime, and is released here.
    unsafe { ort::Error::result_from_status(status) }.map_err(|cause| error!(TickFailed, "{}", cause.message().trim()))
}

/// TF32 would keep ten bits of each factor. Version 1.17 has no option for it, and refuses one that it does not know.
fn cuda_provider(version: &str) -> CUDA {
    if super::library::is_at_least(version, 18) { CUDA::default().with_tf32(false) } else { CUDA::default() }
}

impl Session {
    pub fn new(model: &[u8], settings: &Settings) -> Result<Arc<Self>> {
        Self::with(model, settings, None)
    }

    /// Whether the library was built with a CUDA provider. It may still lack the libraries that that needs.
    pub fn has_cuda(settings: &Settings) -> Result<bool> {
        settings.environment().map(|_| CUDA::is_available().unwrap_or(false))
    }

    /// A session of the CUDA provider.
    ///
    /// # Safety
    /// The stream is a `CUstream` of that device's primary context, and outlives the session.
    pub unsafe fn on_gpu(model: &[u8], settings: &Settings, ordinal: u32, stream: *mut c_void) -> Result<Arc<Self>> {
        let provider = cuda_provider(&settings.version()?).with_device_id(ordinal as i32);
        // SAFETY: passed on from the caller.
        Self::with(model, settings, Some(unsafe { provider.with_compute_stream(stream.cast()) }))
    }

    fn with(model: &[u8], settings: &Settings, cuda: Option<CUDA>) -> Result<Arc<Self>> {
        // One thread, the caller's: the library starts none unasked.
        let builder = ort::session::Session::builder(settings.environment()?).map_err(refused)?;
        let builder = builder.with_intra_threads(1).map_err(refused)?.with_inter_threads(1).map_err(refused)?;
        let mut builder = builder.with_optimization_level(GraphOptimizationLevel::All).map_err(refused)?;
        cuda.map_or(Ok(()), |provider| provider.register(&mut builder)).map_err(refused)?;
        Ok(Arc::new(Self(builder.commit_from_memory(model).map_err(refused)?)))
    }

    /// The outputs' types and shapes. Where ONNX Runtime cannot infer a shape, the model is tried out.
    pub fn outputs(self: &Arc<Self>, inputs: &[Signature]) -> Result<Vec<Signature>> {
        let inferred = |output: &Outlet| {
            // An unknown number of axes looks like none, so scalars are tried out too.
            let is_known = |shape: &&Shape| !shape.is_empty() && shape.iter().all(|&len| len >= 0);
            output.dtype().tensor_shape().filter(is_known).map(|shape| signature(output, shape))
        };
        if let Some(outputs) = self.0.outputs().iter().map(inferred).collect() {
            return outputs;
        }
        match (self.try_out(inputs, 0), self.try_out(inputs, 1)) {
            (Ok(first), Ok(second)) => match first.iter().zip(&second).find(|(first, second)| first != second) {
                Some((varying, _)) => {
                    bail!(
                        Unsupported,
                        "the shape of '{}' depends on the inputs; export it with a fixed shape",
                        varying.name
                    )
                }
                None => Ok(first),
            },
            (Ok(outputs), _) | (_, Ok(outputs)) => Ok(outputs),
            (Err(cause), _) => bail!(Unsupported, "the model fails on inputs of zeros and of ones: {cause}"),
        }
    }

    /// The outputs of a run with every input filled with one number.
    fn try_out(self: &Arc<Self>, inputs: &[Signature], fill: u8) -> Result<Vec<Signature>> {
        let filled = |input: &Signature| {
            crate::limits::check_table(input.byte_count())?;
            let mut words = vec![0u64; input.byte_count().div_ceil(8)];
            with_scalar!(input.dtype, T => bytemuck::cast_slice_mut::<_, T>(&mut words).fill(fill.cast()));
            Ok(words)
        };
        let mut buffers = inputs.iter().map(filled).collect::<Result<Vec<_>>>()?;
        let (mut binding, memory) = (Binding::new(self)?, MemoryInfo::default());
        for (input, buffer) in inputs.iter().zip(&mut buffers) {
            // SAFETY: the buffer has the tensor's size, and is dropped after the binding.
            unsafe { binding.bind(ort::api().BindInput, input, buffer.as_mut_ptr().cast(), &memory)? };
        }
        for output in self.0.outputs() {
            // SAFETY: every pointer is live for the call.
            check(unsafe {
                (ort::api().BindOutputToDevice)(binding.raw, c_name(output.name())?.as_ptr(), memory.ptr())
            })?;
        }
        binding.run()?;

        let (allocator, mut values, mut count) = (ort::memory::Allocator::default(), null_mut(), 0);
        // SAFETY: the call returns `count` values in an array from the allocator; both are released here.
        unsafe {
            check((ort::api().GetBoundOutputValues)(binding.raw, allocator.ptr().cast_mut(), &mut values, &mut count))?;
            let shapes: Vec<_> = (0..count).map(|nth| shape_of(*values.add(nth))).collect();
            (0..count).for_each(|nth| (ort::api().ReleaseValue)(*values.add(nth)));
            allocator.free(values);
            self.0.outputs().iter().zip(shapes).map(|(output, shape)| signature(output, &shape?)).collect()
        }
    }

    /// Binds a call's inputs and outputs, once, to their places in an arena.
    ///
    /// # Safety
    /// The arena is the one that `call` was planned for. It outlives the runner, and nothing else uses it during a run.
    pub unsafe fn bind(self: &Arc<Self>, call: &Foreign, arena: *mut u8) -> Result<Box<dyn ForeignRunner>> {
        let mut binding = Binding::new(self)?;
        // SAFETY: the caller's promise.
        unsafe { binding.bind_call(call, arena, &MemoryInfo::default()) }?;
        // The first run makes ONNX Runtime's own buffers. It may well fail on the zeros that it gets.
        let _ = binding.run();
        Ok(Box::new(binding))
    }

    /// [`Session::bind`] for a session of the CUDA provider.
    ///
    /// # Safety
    /// As there, for an arena in that device's memory.
    pub unsafe fn bind_on_gpu(
        self: &Arc<Self>,
        call: &Foreign,
        arena: u64,
        ordinal: u32,
    ) -> Result<Box<dyn ForeignRunner>> {
        Ok(Box::new(GpuBinding { binding: Binding::new(self)?, call: call.clone(), arena, ordinal }))
    }
}

fn signature(output: &Outlet, shape: &[i64]) -> Result<Signature> {
    let (name, r#type) = (output.name(), output.dtype());
    let code = r#type.tensor_type().map(|element| ort::sys::ONNXTensorElementDataType::from(element) as i64);
    let Some(dtype) = code.and_then(DType::from_onnx) else {
        bail!(Unsupported, "'{name}' is a {type}; export the model with tensors of plain numbers as its outputs");
    };
    let shape: Vec<usize> = shape.iter().map(|&len| len as usize).collect();
    crate::limits::element_count(&shape)?;
    Ok(Signature { name: name.into(), dtype, shape })
}

/// # Safety
/// The value is live.
unsafe fn shape_of(value: *const OrtValue) -> Result<Vec<i64>> {
    let (api, mut info, mut rank) = (ort::api(), null_mut(), 0);
    // SAFETY: `info` is used between its creation and its release, and `shape` has room for every axis.
    unsafe {
        check((api.GetTensorTypeAndShape)(value, &mut info))?;
        let shape = check((api.GetDimensionsCount)(info, &mut rank)).and_then(|()| {
            let mut shape = vec![0; rank];
            check((api.GetDimensions)(info, shape.as_mut_ptr(), rank)).map(|()| shape)
        });
        (api.ReleaseTensorTypeAndShapeInfo)(info);
        shape
    }
}

fn c_name(name: &str) -> Result<CString> {
    ensure!(!name.contains('\0'), InvalidFile, "the name {name:?} holds a NUL; export the model again");
    Ok(CString::new(name).unwrap_or_default())
}

struct Binding {
    raw: *mut OrtIoBinding,
    session: Arc<Session>,
}

// SAFETY: a binding is tied to no thread, and `&mut` keeps it to one at a time.
unsafe impl Send for Binding {}

type Bind = unsafe extern "system" fn(*mut OrtIoBinding, *const std::ffi::c_char, *const OrtValue) -> OrtStatusPtr;

impl Binding {
    fn new(session: &Arc<Session>) -> Result<Self> {
        let mut raw = null_mut();
        // SAFETY: the session is live, and the binding keeps it so.
        check(unsafe { (ort::api().CreateIoBinding)(session.0.ptr().cast_mut(), &mut raw) })?;
        Ok(Self { raw, session: session.clone() })
    }

    /// # Safety
    /// As for [`Session::bind`].
    unsafe fn bind_call(&mut self, call: &Foreign, arena: *mut u8, memory: &MemoryInfo) -> Result<()> {
        let sides = [
            (ort::api().BindInput, &call.call.inputs, &call.inputs),
            (ort::api().BindOutput, &call.call.outputs, &call.outputs),
        ];
        for (bind, tensors, offsets) in sides {
            for (tensor, &offset) in tensors.iter().zip(offsets) {
                // SAFETY: the caller's promise.
                unsafe { self.bind(bind, tensor, arena.wrapping_add(offset), memory)? };
            }
        }
        Ok(())
    }

    /// # Safety
    /// `data` holds the tensor, for as long as the binding lives.
    unsafe fn bind(&mut self, bind: Bind, tensor: &Signature, data: *mut u8, memory: &MemoryInfo) -> Result<()> {
        let (name, mut value) = (c_name(&tensor.name)?, null_mut());
        let shape: Vec<i64> = tensor.shape.iter().map(|&len| len as i64).collect();
        // SAFETY: ONNX Runtime numbers its element types as ONNX does. The value only wraps the caller's data,
        // and the binding keeps a handle of its own to it.
        unsafe {
            let r#type = std::mem::transmute::<i32, ort::sys::ONNXTensorElementDataType>(tensor.dtype.onnx_code());
            let create = ort::api().CreateTensorWithDataAsOrtValue;
            check(create(
                memory.ptr(),
                data.cast(),
                tensor.byte_count(),
                shape.as_ptr(),
                shape.len(),
                r#type,
                &mut value,
            ))?;
            let bound = check(bind(self.raw, name.as_ptr(), value));
            (ort::api().ReleaseValue)(value);
            bound
        }
    }
}

impl ForeignRunner for Binding {
    fn run(&mut self) -> Result<()> {
        // SAFETY: the session and all that is bound are live.
        check(unsafe { (ort::api().RunWithBinding)(self.session.0.ptr().cast_mut(), null(), self.raw) })
    }
}

struct GpuBinding {
    binding: Binding,
    call: Foreign,
    arena: u64,
    ordinal: u32,
}

impl ForeignRunner for GpuBinding {
    /// Binds anew each time: an input of an operator that the provider leaves on the host is copied as it is bound.
    fn run(&mut self) -> Result<()> {
        let memory =
            MemoryInfo::new(AllocationDevice::CUDA, self.ordinal as i32, AllocatorType::Device, MemoryType::Default);
        // SAFETY: the promise that was made to `bind_on_gpu`.
        unsafe { self.binding.bind_call(&self.call, self.arena as *mut u8, &memory.map_err(refused)?) }?;
        self.binding.run()
    }
}

impl Drop for Binding {
    fn drop(&mut self) {
        // SAFETY: released once, before its session.
        unsafe { (ort::api().ReleaseIoBinding)(self.raw) };
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_version_that_knows_tf32_is_told_not_to_use_it() {
        let is_told = |version| format!("{:?}", super::cuda_provider(version)).contains("use_tf32");
        assert_eq!(["1.17.3", "1.18.0", "1.32.0", "2.0.0"].map(is_told), [false, true, true, true]);
    }
}
