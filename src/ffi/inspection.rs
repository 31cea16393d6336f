//! Inspection
//!
//! What the command's `inspect --json` and `doctor --json` print. The caller frees each text with free().

use std::ffi::c_char;

use super::boundary::{c_string, path, produce, setup};
use super::errors::spinal_status;
use super::pipeline::{spinal_load_options, take_options};
use crate::error::{Result, ensure};

/// A copy in memory of C's own allocator.
fn malloc_copy(text: &str) -> Result<*mut c_char> {
    // SAFETY: it is given a C string.
    let copy = unsafe { libc::strdup(c_string(text).as_ptr()) };
    ensure!(!copy.is_null(), LimitExceeded, "there is no memory for {} bytes of JSON", text.len());
    Ok(copy)
}

/// Describes what spinal_pipeline_load would load, as JSON. This also works for a description whose models are
/// missing. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_inspect(
    path: *const c_char,
    options: *const spinal_load_options,
    json: *mut *mut c_char,
) -> spinal_status {
    setup(|| produce(json, "json", || malloc_copy(&take_options(options)?.inspect(self::path(path, "path")?)?)))
}

/// Describes what this machine offers and lacks, as JSON. It looks for ONNX Runtime as loading does, first at
/// `ort_library` unless that is null. It starts NVIDIA's driver if there is one, and raises the calling thread's
/// priority for a moment. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_doctor(ort_library: *const c_char, json: *mut *mut c_char) -> spinal_status {
    setup(|| {
        let library = (!ort_library.is_null()).then(|| path(ort_library, "ort_library")).transpose()?;
        produce(json, "json", || malloc_copy(&crate::doctor(library)))
    })
}
