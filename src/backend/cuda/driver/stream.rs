//! Streams, events, and the work that is queued on a stream.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cudarc::driver::sys::{CUevent, CUevent_flags, CUresult, CUstream, CUstream_flags};

use super::context::Current;
use super::{Call, Context, DeviceMemory, fetch};
use crate::backend::StreamOrder;

/// It has the highest priority, and neither waits for CUDA's default stream nor holds it up. Dropping it waits for its work.
pub(crate) struct Stream {
    pub(super) raw: CUstream,
    pub(super) context: Arc<Context>,
}

pub(crate) struct Event {
    raw: CUevent,
    context: Arc<Context>,
}

// SAFETY: the driver's handles may be used from any thread, and from several at once.
unsafe impl Send for Stream {}
// SAFETY: likewise.
unsafe impl Sync for Stream {}
// SAFETY: likewise.
unsafe impl Send for Event {}

impl Stream {
    pub fn new(context: &Arc<Context>) -> Call<Self> {
        let (current, flags) = (context.enter()?, CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
        // SAFETY: the context is current.
        let raw = unsafe {
            let priority = fetch(0, |greatest| current.api.cuCtxGetStreamPriorityRange(null_mut(), greatest))?;
            fetch(null_mut(), |stream| current.api.cuStreamCreateWithPriority(stream, flags, priority))?
        };
        Ok(Self { raw, context: context.clone() })
    }

    pub fn handle(&self) -> *mut c_void {
        self.raw.cast()
    }

    #[inline]
    pub fn enter(&self) -> Call<Queue<'_>> {
        Ok(Queue { current: self.context.enter()?, stream: self })
    }

    /// Waits for its work, even after a failure, so that what the work uses can be freed.
    pub fn quiesce(&self) {
        // SAFETY: the stream is live.
        self.context.release(|api| unsafe { api.cuStreamSynchronize(self.raw) });
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.quiesce();
        // SAFETY: destroyed once.
        self.context.release(|api| unsafe { api.cuStreamDestroy_v2(self.raw) });
    }
}

impl Event {
    pub fn new(context: &Arc<Context>, is_timed: bool) -> Call<Self> {
        let flags = if is_timed { CUevent_flags::CU_EVENT_DEFAULT } else { CUevent_flags::CU_EVENT_DISABLE_TIMING };
        let current = context.enter()?;
        // SAFETY: the context is current.
        let raw = fetch(null_mut(), |event| unsafe { current.api.cuEventCreate(event, flags as u32) })?;
        Ok(Self { raw, context: context.clone() })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: destroyed once.
        self.context.release(|api| unsafe { api.cuEventDestroy_v2(self.raw) });
    }
}

/// A stream whose context is current.
pub(crate) struct Queue<'a> {
    pub(super) current: Current<'a>,
    pub(super) stream: &'a Stream,
}

impl Queue<'_> {
    pub fn synchronize(&self) -> Call<()> {
        // SAFETY: the stream is live.
        unsafe { self.current.api.cuStreamSynchronize(self.stream.raw) }
    }

    pub fn record(&self, event: &Event) -> Call<()> {
        // SAFETY: both are live.
        unsafe { self.current.api.cuEventRecord(event.raw, self.stream.raw) }
    }

    /// Whether the work before an event is complete by the deadline. Without one, it waits for as long as that takes.
    pub fn reaches(&self, event: &Event, deadline: Option<Instant>) -> Call<bool> {
        /// A tick takes less than a sleep does, so only waits that are longer than this sleep.
        const SPIN: Duration = Duration::from_millis(2);
        let Some(deadline) = deadline else {
            // SAFETY: the event is live.
            return unsafe { self.current.api.cuEventSynchronize(event.raw) }.map(|()| true);
        };
        let start = Instant::now();
        loop {
            // SAFETY: the event is live.
            match unsafe { self.current.api.cuEventQuery(event.raw) } {
                Err(error) if error.is(CUresult::CUDA_ERROR_NOT_READY) => {}
                result => return result.map(|()| true),
            }
            match Instant::now() {
                now if now >= deadline => return Ok(false),
                now if now - start > SPIN => std::thread::sleep((SPIN / 16).min(deadline - now)),
                _ => std::hint::spin_loop(),
            }
        }
    }

    /// The time from one complete, timed event to another.
    pub fn time_between(&self, start: &Event, end: &Event) -> Call<Duration> {
        // SAFETY: both are live.
        let milliseconds = fetch(0.0, |time| unsafe { self.current.api.cuEventElapsedTime(time, start.raw, end.raw) })?;
        Ok(Duration::try_from_secs_f32(milliseconds / 1e3).unwrap_or_default())
    }

    /// Makes later work wait, on the GPU, for what the producer has queued so far. `scratch` marks its stream.
    pub fn follow(&self, producer: StreamOrder, scratch: &Event) -> Call<()> {
        let api = self.current.api;
        // SAFETY: ours are live, and the caller's are by the contract of `StreamOrder`.
        unsafe {
            if let Some(stream) = producer.stream {
                api.cuEventRecord(scratch.raw, stream.cast())?;
                api.cuStreamWaitEvent(self.stream.raw, scratch.raw, 0)?;
            }
            producer.event.map_or(Ok(()), |event| api.cuStreamWaitEvent(self.stream.raw, event.cast(), 0))
        }
    }

    /// Orders the consumer after this stream's work so far, which `done` has just recorded.
    pub fn lead(&self, consumer: StreamOrder, done: &Event) -> Call<()> {
        let api = self.current.api;
        // SAFETY: as in `follow`.
        unsafe {
            consumer.stream.map_or(Ok(()), |stream| api.cuStreamWaitEvent(stream.cast(), done.raw, 0))?;
        }
        self.signal(consumer)
    }

    /// Records the consumer's event after this stream's work so far.
    pub fn signal(&self, consumer: StreamOrder) -> Call<()> {
        // SAFETY: as in `follow`.
        consumer.event.map_or(Ok(()), |event| unsafe { self.current.api.cuEventRecord(event.cast(), self.stream.raw) })
    }

    /// Blocks this thread until the producer's work is complete.
    pub fn await_producer(&self, producer: StreamOrder) -> Call<()> {
        let api = self.current.api;
        // SAFETY: as in `follow`.
        unsafe {
            producer.stream.map_or(Ok(()), |stream| api.cuStreamSynchronize(stream.cast()))?;
            producer.event.map_or(Ok(()), |event| api.cuEventSynchronize(event.cast()))
        }
    }

    /// # Safety
    /// Both ranges are valid until the copy is complete, and the host's is not changed before then.
    pub unsafe fn upload(&self, to: u64, from: &[u8]) -> Call<()> {
        // SAFETY: passed on from the caller.
        skip_if_empty(from.len(), || unsafe {
            self.current.api.cuMemcpyHtoDAsync_v2(to, from.as_ptr().cast(), from.len(), self.stream.raw)
        })
    }

    /// # Safety
    /// Both ranges are valid until the copy is complete, and the host's is not used before then.
    pub unsafe fn download(&self, to: &mut [u8], from: u64) -> Call<()> {
        let (start, bytes) = (to.as_mut_ptr().cast(), to.len());
        // SAFETY: passed on from the caller.
        skip_if_empty(bytes, || unsafe { self.current.api.cuMemcpyDtoHAsync_v2(start, from, bytes, self.stream.raw) })
    }

    /// # Safety
    /// Both ranges are device memory that is valid until the copy is complete.
    pub unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Call<()> {
        // SAFETY: passed on from the caller.
        skip_if_empty(bytes, || unsafe { self.current.api.cuMemcpyDtoDAsync_v2(to, from, bytes, self.stream.raw) })
    }

    /// # Safety
    /// The words are aligned device memory that is valid until they are set.
    pub unsafe fn set_words(&self, to: u64, value: u32, count: usize) -> Call<()> {
        // SAFETY: passed on from the caller.
        skip_if_empty(count, || unsafe { self.current.api.cuMemsetD32Async(to, value, count, self.stream.raw) })
    }

    /// New device memory, with `contents` already in it.
    pub fn stored(&self, contents: &[u8]) -> Call<DeviceMemory> {
        let memory = DeviceMemory::new(&self.stream.context, contents.len())?;
        // SAFETY: the memory has that size, and the copy is waited for here.
        let copied = unsafe { self.upload(memory.at(0), contents) };
        self.synchronize().and(copied).map(|()| memory)
    }
}

fn skip_if_empty(size: usize, call: impl FnOnce() -> Call<()>) -> Call<()> {
    if size == 0 { Ok(()) } else { call() }
}
