//! Named ranges for NVIDIA's profilers.

use std::ffi::{CStr, c_char, c_int};

use crate::backend::Markers;
use crate::error::{Result, error};

pub(super) struct Nvtx {
    push: unsafe extern "C" fn(*const c_char) -> c_int,
    pop: unsafe extern "C" fn() -> c_int,
}

impl Nvtx {
    pub fn open() -> Result<Self> {
        const NAMES: [&str; 2] = ["libnvtx3interop.so.1", "libnvToolsExt.so.1"];
        // SAFETY: those are NVTX's libraries, and these the types of its symbols. A profiler may hold on to the
        // library, so it is never unloaded.
        let open = |name| unsafe {
            let library = Box::leak(Box::new(libloading::Library::new(name).ok()?));
            Some(Self { push: *library.get("nvtxRangePushA").ok()?, pop: *library.get("nvtxRangePop").ok()? })
        };
        NAMES.into_iter().find_map(open).ok_or_else(|| {
            error!(
                Unsupported,
                "NVTX ranges need {} or {}; put a CUDA toolkit's libraries on the library path", NAMES[0], NAMES[1]
            )
        })
    }
}

impl Markers for Nvtx {
    fn begin(&self, name: &CStr) {
        // SAFETY: the name is a C string, which NVTX copies.
        unsafe { (self.push)(name.as_ptr()) };
    }

    fn end(&self) {
        // SAFETY: it takes nothing, and ignores a call with no range open.
        unsafe { (self.pop)() };
    }
}
