//! What tests may do to the simulated driver. NVIDIA's has none of these functions.

use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::Mutex;

use cudarc::driver::sys::CUresult;

use crate::driver::{NEWEST_VERSION, lock};

/// Seed 0 runs work only when something waits for it. Any other also runs some early, from any stream.
#[unsafe(no_mangle)]
extern "C" fn simulated_seed(seed: u64) {
    lock().seed(seed);
}

/// Becomes the driver of that CUDA version, such as 11040, or the newest for 0.
#[unsafe(no_mangle)]
extern "C" fn simulated_version(version: c_int) {
    lock().version = if version == 0 { NEWEST_VERSION } else { version };
}

/// Has the call after the next `calls` fail, once.
#[unsafe(no_mangle)]
extern "C" fn simulated_inject(calls: u64, code: CUresult) {
    lock().injection = Some((calls, code));
}

/// Withdraws an injected error, and says whether no call had met it.
#[unsafe(no_mangle)]
extern "C" fn simulated_withdraw() -> bool {
    lock().injection.take().is_some()
}

/// Calls `visit` with each function that has been called since the last time, and how often.
#[unsafe(no_mangle)]
extern "C" fn simulated_take_calls(visit: extern "C" fn(*mut u8, *const c_char, u64), state: *mut u8) {
    let calls = std::mem::take(&mut lock().calls);
    calls.into_iter().for_each(|(name, count)| visit(state, CString::new(name).unwrap_or_default().as_ptr(), count));
}

/// How many kernels have run, in graphs or not.
#[unsafe(no_mangle)]
extern "C" fn simulated_launches() -> u64 {
    lock().launches
}

/// That of the stream on which a graph was last launched.
#[unsafe(no_mangle)]
extern "C" fn simulated_graph_priority() -> c_int {
    lock().graph_priority
}

/// Stops all kernels and copies, as other work on a GPU may, or lets them go on.
#[unsafe(no_mangle)]
extern "C" fn simulated_stall(is_stalled: bool) {
    lock().is_stalled = is_stalled;
}

/// Without it, the devices say what a Jetson Orin says.
#[unsafe(no_mangle)]
extern "C" fn simulated_concurrent_managed_access(has_it: bool) {
    lock().shares_managed_memory = has_it;
}

#[unsafe(no_mangle)]
extern "C" fn simulated_live_objects() -> usize {
    lock().live_objects()
}

/// How many freed allocations were written past their end, or after they were freed, since the last call.
#[unsafe(no_mangle)]
extern "C" fn simulated_stray_writes() -> usize {
    lock().memory.take_stray_writes()
}

/// The library stands in for NVTX's too, and prints each range as it ends.
static RANGES: Mutex<Vec<String>> = Mutex::new(Vec::new());

#[unsafe(no_mangle)]
unsafe extern "C" fn nvtxRangePushA(name: *const c_char) -> c_int {
    let mut ranges = RANGES.lock().unwrap();
    // SAFETY: NVTX takes a C string.
    ranges.push(unsafe { CStr::from_ptr(name) }.to_string_lossy().into());
    ranges.len() as c_int - 1
}

#[unsafe(no_mangle)]
extern "C" fn nvtxRangePop() -> c_int {
    let mut ranges = RANGES.lock().unwrap();
    ranges.pop().map_or(-1, |name| {
        eprintln!("NVTX range: {name}");
        ranges.len() as c_int
    })
}
