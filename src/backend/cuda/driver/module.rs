//! PTX that the driver has compiled, and launches of its kernels.

use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{CUfunction, CUfunction_attribute, CUjit_option, CUmodule, CUresult};

use super::{Call, Context, DriverError, Queue, Version, fetch};
use crate::error::{Result, bail, error};

pub(crate) struct Module {
    raw: CUmodule,
    context: Arc<Context>,
}

/// A kernel, which keeps its module loaded.
#[derive(Clone)]
pub(crate) struct Function {
    pub(super) raw: CUfunction,
    module: Arc<Module>,
}

// SAFETY: the driver's handles may be used from any thread, and from several at once.
unsafe impl Send for Module {}
// SAFETY: likewise.
unsafe impl Sync for Module {}
// SAFETY: likewise.
unsafe impl Send for Function {}
// SAFETY: likewise.
unsafe impl Sync for Function {}

/// The threads of a launch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub grid: [u32; 3],
    pub block: u32,
    pub shared_bytes: u32,
}

impl Module {
    /// Compiles PTX. If the driver refuses its version, it is offered again as the newest that the driver knows:
    /// Warp states its compiler's version, and seldom uses what is new in it.
    pub fn load(context: &Arc<Context>, ptx: &str) -> Result<Arc<Self>> {
        let (cause, log) = match Self::compile(context, ptx) {
            Ok(module) => return Ok(module),
            Err(refusal) => refusal,
        };
        let is_refusal = |cause: &DriverError| {
            use CUresult::*;
            [CUDA_ERROR_UNSUPPORTED_PTX_VERSION, CUDA_ERROR_INVALID_PTX, CUDA_ERROR_NO_BINARY_FOR_GPU]
                .into_iter()
                .any(|code| cause.is(code))
        };
        let (driver, gpu) = (context.driver, &context.device);
        let known = driver.ptx_version();
        match stated_version(ptx) {
            _ if !is_refusal(&cause) => Err(cause.into()),
            Some((stated, line)) if stated > known => {
                Self::compile(context, &restated(ptx, line, known)).map_err(|(cause, log)| {
                    if !is_refusal(&cause) {
                        return cause.into();
                    }
                    error!(
                        Unsupported,
                        "it is PTX {stated}, and the driver for CUDA {} knows PTX {known}, as which it does not \
                         compile ({log}); update the driver, or export with an older Warp",
                        driver.version
                    )
                })
            }
            _ => bail!(
                Unsupported,
                "the driver refuses its PTX: {cause}: {log}; export it for the {}, of compute capability {}",
                gpu.name,
                gpu.compute_capability
            ),
        }
    }

    /// A failure comes with the compiler's log.
    fn compile(context: &Arc<Context>, ptx: &str) -> Result<Arc<Self>, (DriverError, String)> {
        let (text, mut log) = ([ptx.as_bytes(), &[0]].concat(), [0u8; 1024]);
        let mut options = [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().cast(), std::ptr::without_provenance_mut(log.len() - 1)];
        let loaded = context.enter().and_then(|current| {
            // SAFETY: the text ends in a NUL, and the log has the size that is stated.
            fetch(null_mut(), |module| unsafe {
                current.api.cuModuleLoadDataEx(
                    module,
                    text.as_ptr().cast(),
                    2,
                    options.as_mut_ptr(),
                    values.as_mut_ptr(),
                )
            })
        });
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        let first_line = log.lines().next().unwrap_or_default().to_owned();
        loaded.map(|raw| Arc::new(Self { raw, context: context.clone() })).map_err(|cause| (cause, first_line))
    }

    pub fn function(self: &Arc<Self>, name: &str) -> Call<Function> {
        let (current, name) = (self.context.enter()?, CString::new(name).unwrap_or_default());
        // SAFETY: the module is live.
        let raw = fetch(null_mut(), |function| unsafe {
            current.api.cuModuleGetFunction(function, self.raw, name.as_ptr())
        })?;
        Ok(Function { raw, module: self.clone() })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: unloaded once, after the work of all that held it.
        self.context.release(|api| unsafe { api.cuModuleUnload(self.raw) });
    }
}

/// The same module under an older version, without a hint that only PTX 8.3 and later may carry.
fn restated(ptx: &str, line: &str, version: Version) -> String {
    let is_kept = |line: &&str| version >= Version(8, 3) || !line.trim_start().starts_with(".pragma \"used_bytes_mask");
    ptx.replacen(line, &format!(".version {version}"), 1).split_inclusive('\n').filter(is_kept).collect()
}

/// A module's version, and the line that states it.
fn stated_version(ptx: &str) -> Option<(Version, &str)> {
    let line = ptx.lines().map(str::trim).find(|line| line.starts_with(".version"))?;
    let (major, minor) = line.split_whitespace().nth(1)?.split_once('.')?;
    Some((Version(major.parse().ok()?, minor.parse().ok()?), line))
}

impl Function {
    /// Lets its launches have this much dynamic shared memory, which may be more than the default 48 KiB.
    pub fn allow_shared_bytes(&self, bytes: u32) -> Call<()> {
        let (current, attribute) =
            (self.module.context.enter()?, CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
        // SAFETY: the function is live.
        unsafe { current.api.cuFuncSetAttribute(self.raw, attribute, bytes as i32) }
    }
}

impl Queue<'_> {
    /// # Safety
    /// There is an argument of the right size for each parameter, and what the kernel touches is valid until it ends.
    pub unsafe fn launch(&self, function: &Function, shape: Shape, arguments: &[*const u8]) -> Call<()> {
        let Shape { grid: [x, y, z], block, shared_bytes } = shape;
        let arguments = arguments.as_ptr().cast_mut().cast::<*mut c_void>();
        // SAFETY: passed on from the caller. The driver copies the arguments, and writes to none.
        unsafe {
            self.current.api.cuLaunchKernel(
                function.raw,
                x,
                y,
                z,
                block,
                1,
                1,
                shared_bytes,
                self.stream.raw,
                arguments,
                null_mut(),
            )
        }
    }
}
