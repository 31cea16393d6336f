//! Histograms, the recorder and log delivery.

mod events;
mod histogram;
pub(crate) mod record;
mod recorder;
mod signal;

use bytemuck::Pod;
pub(crate) use events::{Collector, Events, RETIRED_TENSORS};
pub use histogram::Distribution;
pub(crate) use histogram::{Counter, Histogram};
pub use recorder::{Channel, RecordOptions, RecordingStatistics};
pub(crate) use recorder::{Contents, Recorder, RecorderHandle, Stamp, is_mcap, mcap_options};
pub(crate) use signal::Signal;

/// CLOCK_MONOTONIC in nanoseconds. The vDSO answers, so this is no system call.
#[inline]
pub(crate) fn monotonic_ns() -> i64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for the write.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

/// A zeroed buffer whose pages are already mapped, so that its first use takes no page fault.
pub(crate) fn touched<T: Pod>(length: usize) -> Box<[T]> {
    let mut buffer = bytemuck::zeroed_slice_box(length);
    bytemuck::fill_zeroes(std::hint::black_box(&mut buffer[..]));
    buffer
}
