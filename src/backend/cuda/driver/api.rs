//! The driver's library, and the functions of it that Spinal calls.
//!
//! The types are `cudarc`'s, and each signature is checked against its function there. The calls do not go through
//! it: its loader prefers a toolkit's stub to the driver, panics on a missing symbol, and looks symbols up in the
//! first tick; and it takes a result for an enum, which a newer driver's result may not be.
#![allow(non_snake_case)]

use std::ffi::{CStr, OsStr, c_char, c_int, c_uint, c_void};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::OnceLock;

use cudarc::driver::sys::{self, *};

use crate::backend::DeviceError;
use crate::error::{Error, Message, Result, Status, error};

/// The result of a driver call. It holds nothing on the heap, so ticks may return it.
pub(crate) type Call<T> = Result<T, DriverError>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct DriverError {
    call: &'static str,
    code: c_int,
}

impl DriverError {
    pub fn is(&self, result: CUresult) -> bool {
        self.code == result as c_int
    }

    /// Whether the fault lies with a stream or an event that was passed, and not with the device.
    pub fn is_about_handle(&self) -> bool {
        use CUresult::*;
        let of_captures = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED as c_int..=CUDA_ERROR_CAPTURED_EVENT as c_int;
        of_captures.contains(&self.code)
            || [CUDA_ERROR_INVALID_HANDLE, CUDA_ERROR_INVALID_CONTEXT].into_iter().any(|code| self.is(code))
    }

    /// Words it as a fault of the device.
    pub fn explain(&self, message: &mut Message) -> Status {
        message.fail(Status::DeviceFault, format_args!("{self}"))
    }

    /// Words the failure of a call on a caller's stream or event.
    pub fn explain_ordering(&self, message: &mut Message) -> Status {
        if !self.is_about_handle() {
            return self.explain(message);
        }
        let remedy = "pass live ones of the device's primary context";
        message.fail(Status::InvalidArgument, format_args!("a stream or an event cannot be used: {self}; {remedy}"))
    }

    pub fn status(&self) -> Status {
        if self.is(CUresult::CUDA_ERROR_OUT_OF_MEMORY) { Status::LimitExceeded } else { Status::DeviceFault }
    }
}

impl fmt::Display for DriverError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let look_up = |function: unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int| {
            let mut text = std::ptr::null();
            // SAFETY: on success the text is a static string.
            unsafe {
                (function(self.code, &mut text) == 0 && !text.is_null()).then(|| CStr::from_ptr(text).to_str().ok())?
            }
        };
        let api = API.get().and_then(|api| api.as_ref().ok());
        match api.and_then(|api| look_up(api.error_name?).zip(look_up(api.error_string?))) {
            Some((name, text)) => write!(f, "{} failed with {name} ({text})", self.call),
            None => write!(f, "{} failed with CUDA error {}", self.call, self.code),
        }
    }
}

impl From<DriverError> for DeviceError {
    fn from(DriverError { call, code }: DriverError) -> Self {
        Self { call, code, describe: |error, f| fmt::Display::fmt(&DriverError::from(error), f) }
    }
}

impl From<DeviceError> for DriverError {
    fn from(DeviceError { call, code, .. }: DeviceError) -> Self {
        Self { call, code }
    }
}

impl From<DriverError> for Error {
    fn from(error: DriverError) -> Self {
        Self::new(error.status(), error.to_string())
    }
}

type ErrorText = Option<unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int>;

/// `cudarc`'s function of the first of these names.
macro_rules! declared {
    ($name:ident $($_other:ident)?) => {
        sys::$name
    };
}

macro_rules! functions {
    ($($(#[like($like:ident)])? fn $name:ident($($argument:ident: $type:ty),* $(,)?);)*) => {
        pub(crate) struct Api {
            pub path: PathBuf,
            error_name: ErrorText,
            error_string: ErrorText,
            $($name: Option<unsafe extern "C" fn($($type),*) -> c_int>,)*
        }

        $(const _: unsafe fn($($type),*) -> CUresult = declared!($($like)? $name);)*

        impl Api {
            /// # Safety
            /// The library is NVIDIA's driver, and stays loaded.
            unsafe fn resolve(library: &libloading::Library, path: PathBuf) -> Self {
                // SAFETY: each symbol has the type that cuda.h gives it.
                unsafe {
                    Self {
                        path,
                        error_name: library.get("cuGetErrorName").ok().map(|symbol| *symbol),
                        error_string: library.get("cuGetErrorString").ok().map(|symbol| *symbol),
                        $($name: library.get(stringify!($name)).ok().map(|symbol| *symbol),)*
                    }
                }
            }

            $(
                /// # Safety
                /// As cuda.h describes.
                #[allow(clippy::too_many_arguments)]
                #[inline]
                pub(super) unsafe fn $name(&self, $($argument: $type),*) -> Call<()> {
                    let missing = CUresult::CUDA_ERROR_NOT_FOUND as c_int;
                    // SAFETY: passed on from the caller.
                    let code = self.$name.map_or(missing, |call| unsafe { call($($argument),*) });
                    if code == 0 { Ok(()) } else { Err(DriverError { call: stringify!($name), code }) }
                }
            )*
        }
    };
}

functions!(
    fn cuInit(flags: c_uint);
    fn cuDriverGetVersion(version: *mut c_int);
    fn cuDeviceGetCount(count: *mut c_int);
    fn cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    fn cuDeviceGetName(name: *mut c_char, len: c_int, device: CUdevice);
    fn cuDeviceGetAttribute(value: *mut c_int, attribute: CUdevice_attribute, device: CUdevice);
    fn cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);
    fn cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    fn cuDevicePrimaryCtxRelease_v2(device: CUdevice);
    fn cuCtxPushCurrent_v2(context: CUcontext);
    fn cuCtxPopCurrent_v2(context: *mut CUcontext);
    fn cuCtxGetStreamPriorityRange(least: *mut c_int, greatest: *mut c_int);
    fn cuThreadExchangeStreamCaptureMode(mode: *mut CUstreamCaptureMode);

    fn cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize);
    fn cuMemFree_v2(address: CUdeviceptr);
    fn cuMemHostAlloc(pointer: *mut *mut c_void, bytes: usize, flags: c_uint);
    fn cuMemFreeHost(pointer: *mut c_void);
    fn cuMemcpyHtoDAsync_v2(to: CUdeviceptr, from: *const c_void, bytes: usize, stream: CUstream);
    fn cuMemcpyDtoHAsync_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize, stream: CUstream);
    fn cuMemcpyDtoDAsync_v2(to: CUdeviceptr, from: CUdeviceptr, bytes: usize, stream: CUstream);
    fn cuMemsetD32Async(to: CUdeviceptr, value: c_uint, count: usize, stream: CUstream);
    fn cuPointerGetAttributes(
        count: c_uint,
        attributes: *mut CUpointer_attribute,
        data: *mut *mut c_void,
        pointer: CUdeviceptr,
    );

    fn cuStreamCreateWithPriority(stream: *mut CUstream, flags: c_uint, priority: c_int);
    fn cuStreamDestroy_v2(stream: CUstream);
    fn cuStreamSynchronize(stream: CUstream);
    fn cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint);
    fn cuEventCreate(event: *mut CUevent, flags: c_uint);
    fn cuEventDestroy_v2(event: CUevent);
    fn cuEventRecord(event: CUevent, stream: CUstream);
    fn cuEventQuery(event: CUevent);
    fn cuEventSynchronize(event: CUevent);
    fn cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent);

    fn cuModuleLoadDataEx(
        module: *mut CUmodule,
        image: *const c_void,
        count: c_uint,
        options: *mut CUjit_option,
        values: *mut *mut c_void,
    );
    fn cuModuleUnload(module: CUmodule);
    fn cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    fn cuFuncSetAttribute(function: CUfunction, attribute: CUfunction_attribute, value: c_int);
    fn cuLaunchKernel(
        function: CUfunction,
        grid_x: c_uint,
        grid_y: c_uint,
        grid_z: c_uint,
        block_x: c_uint,
        block_y: c_uint,
        block_z: c_uint,
        shared_bytes: c_uint,
        stream: CUstream,
        arguments: *mut *mut c_void,
        extra: *mut *mut c_void,
    );

    fn cuGraphCreate(graph: *mut CUgraph, flags: c_uint);
    // CUDA 11 has only this first version, which reads the start of the second's parameters.
    #[like(cuGraphAddKernelNode_v2)]
    fn cuGraphAddKernelNode(
        node: *mut CUgraphNode,
        graph: CUgraph,
        dependencies: *const CUgraphNode,
        count: usize,
        parameters: *const CUDA_KERNEL_NODE_PARAMS,
    );
    fn cuGraphInstantiateWithFlags(executable: *mut CUgraphExec, graph: CUgraph, flags: u64);
    fn cuGraphUpload(executable: CUgraphExec, stream: CUstream);
    fn cuGraphLaunch(executable: CUgraphExec, stream: CUstream);
    fn cuGraphExecDestroy(executable: CUgraphExec);
    fn cuGraphDestroy(graph: CUgraph);

    // Only conditional nodes need the rest.
    fn cuGraphConditionalHandleCreate(
        handle: *mut CUgraphConditionalHandle,
        graph: CUgraph,
        context: CUcontext,
        default: c_uint,
        flags: c_uint,
    );
    fn cuGraphAddNode(
        node: *mut CUgraphNode,
        graph: CUgraph,
        dependencies: *const CUgraphNode,
        count: usize,
        parameters: *mut CUgraphNodeParams,
    );
);

static API: OnceLock<Result<Api>> = OnceLock::new();

impl Api {
    /// Opens the library, once for the process. It is not initialised yet.
    pub fn open() -> Result<&'static Self> {
        let open = || {
            // SAFETY: opening runs the driver's initialisers, which is what asking for a GPU means.
            let found = ["libcuda.so.1", "libcuda.so"]
                .into_iter()
                .find_map(|name| unsafe { libloading::Library::new(name) }.ok());
            let library =
                found.ok_or_else(|| error!(NoDevice, "NVIDIA's driver, libcuda.so.1, was not found; install it"))?;
            // The driver starts threads, so it is never unloaded.
            let library = Box::leak(Box::new(library));
            // SAFETY: no other library has that name, and this one was just leaked.
            Ok(unsafe { Self::resolve(library, path_of(library).unwrap_or_else(|| "libcuda.so.1".into())) })
        };
        API.get_or_init(open).as_ref().map_err(Clone::clone)
    }
}

fn path_of(library: &libloading::Library) -> Option<PathBuf> {
    // SAFETY: the symbol is only an address. All zeros is a valid `Dl_info`, whose strings live as long as the library.
    unsafe {
        let (symbol, mut info) = (library.get::<*const c_void>("cuInit").ok()?, std::mem::zeroed::<libc::Dl_info>());
        let is_found = libc::dladdr(*symbol, &mut info) != 0 && !info.dli_fname.is_null();
        is_found.then(|| OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into())
    }
}
