//! The driver's functions. Each signature is checked against the one that bindgen made of NVIDIA's cuda.h.
#![allow(non_snake_case)]

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};

use cudarc::driver::sys::CUresult::*;
use cudarc::driver::sys::{self, *};

use crate::driver::Effect::{Fails, Passes, Reports};
use crate::driver::{DEVICES, Driver, Handle, MODE, Outcome, STACK, call, require};
use crate::graphs::Node;
use crate::kernels::{COMPUTE_CAPABILITY, MOST_SHARED_BYTES};
use crate::memory::{CAPACITY, GRANULE, Kind};
use crate::streams::{Event, Mark, Stream, Work};

/// `cudarc`'s function of the first of these names.
macro_rules! declared {
    ($name:ident $($_other:ident)?) => {
        sys::$name
    };
}

/// Exports functions, less their first parameter. Each states how it takes an injected error, and whether it blocks.
macro_rules! functions {
    ($(
        #[injection($effect:ident $(, $blocks:ident)?)]
        $(#[like($like:ident)])?
        fn $name:ident($driver:ident: &mut Driver $(, $argument:ident: $type:ty)* $(,)?) -> Outcome $body:block
    )*) => {$(
        const _: unsafe fn($($type),*) -> CUresult = declared!($($like)? $name);

        #[unsafe(no_mangle)]
        #[allow(unused_unsafe, unused_braces, clippy::macro_metavars_in_unsafe)]
        unsafe extern "C" fn $name($($argument: $type),*) -> CUresult {
            let blocks = !stringify!($($blocks)?).is_empty();
            // SAFETY: the caller passes the pointers that cuda.h asks for.
            call(stringify!($name), $effect, blocks, |$driver: &mut Driver| unsafe { $body })
        }
    )*};
}

mod devices;
mod graphs;
mod memory;
mod modules;
mod streams;

/// Writes a result that the caller must have made room for.
unsafe fn give<T>(place: *mut T, value: T) -> Outcome {
    // SAFETY: passed on from the caller.
    require(!place.is_null(), CUDA_ERROR_INVALID_VALUE).map(|()| unsafe { place.write_unaligned(value) })
}

unsafe fn list<'a, T>(start: *const T, count: usize) -> &'a [T] {
    // SAFETY: passed on from the caller.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, count) } }
}

/// Lower numbers come first.
const PRIORITIES: std::ops::RangeInclusive<c_int> = -5..=0;

impl Driver {
    fn allocate(&mut self, bytes: usize, kind: Kind) -> Outcome<u64> {
        let device = self.forbid_while_capturing().and(self.forbid_while_held()).and(self.healthy())?;
        self.memory.allocate(bytes, kind, device)
    }

    /// Releases something, even in a context that has faulted.
    fn release(&mut self, release: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        self.forbid_while_capturing().and(self.forbid_while_held()).and(self.current())?;
        release(self).and(self.healthy().map(drop))
    }

    fn copy(&mut self, to: u64, from: u64, bytes: usize, stream: CUstream) -> Outcome {
        self.memory.check(to, bytes).and(self.memory.check(from, bytes))?;
        self.enqueue(self.own_stream(stream as Handle)?, Work::Node(Node::Copy { to, from, bytes }))
    }

    fn new_stream(&mut self, flags: c_uint, priority: c_int) -> Outcome<CUstream> {
        let (device, handle) = (self.healthy()?, self.new_handle());
        self.streams.insert(handle, Stream::new(device, flags & 1 == 0, priority));
        Ok(handle as _)
    }

    fn mark_of(&self, event: CUevent) -> Outcome<Option<Mark>> {
        self.events.get(&(event as Handle)).map(|event| event.mark.clone()).ok_or(CUDA_ERROR_INVALID_HANDLE)
    }
}

/// Writes as much of a text as fits, with its NUL.
unsafe fn write_text(buffer: *mut c_char, room: usize, text: &str) {
    for (nth, byte) in text.bytes().take(room.saturating_sub(1)).chain([0]).take(room).enumerate() {
        // SAFETY: the caller promises that much room.
        unsafe { buffer.add(nth).write(byte as c_char) };
    }
}

/// Texts must outlive the call, and there are few of them.
fn lasting_text(text: String) -> *const c_char {
    static TEXTS: std::sync::Mutex<Vec<CString>> = std::sync::Mutex::new(Vec::new());
    let (mut texts, text) = (TEXTS.lock().unwrap(), CString::new(text).unwrap_or_default());
    if !texts.contains(&text) {
        texts.push(text.clone());
    }
    texts.iter().find(|known| **known == text).map_or(std::ptr::null(), |known| known.as_ptr())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGetErrorName(code: CUresult, text: *mut *const c_char) -> CUresult {
    // SAFETY: the caller has room for the pointer.
    unsafe { give(text, lasting_text(format!("{code:?}"))) }.err().unwrap_or(CUDA_SUCCESS)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGetErrorString(code: CUresult, text: *mut *const c_char) -> CUresult {
    let words = format!("simulated {code:?}").replace("CUDA_ERROR_", "").replace('_', " ").to_lowercase();
    // SAFETY: the caller has room for the pointer.
    unsafe { give(text, lasting_text(words)) }.err().unwrap_or(CUDA_SUCCESS)
}
