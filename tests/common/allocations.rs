//! Counts a thread's allocations.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::path::Path;

use spinal::{Instance, Pipeline, Trace};

thread_local!(static COUNT: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        COUNT.set(COUNT.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[track_caller]
pub fn assert_none_during<T>(work: impl FnOnce() -> T) -> T {
    let before = COUNT.get();
    let result = work();
    assert_eq!(COUNT.get() - before, 0, "allocations");
    result
}

/// Runs every tick of a trace on a new instance.
#[track_caller]
#[allow(dead_code, reason = "not every test program has traces")]
pub fn assert_none_in_ticks(pipeline: &Pipeline, trace: &Path) {
    let (trace, mut instance) = (Trace::load(pipeline, trace).unwrap(), Instance::new(pipeline).unwrap());
    for tick in 0..trace.ticks() {
        trace.feed(tick, &mut instance).unwrap();
        assert_none_during(|| instance.step()).unwrap();
    }
}

#[test]
#[should_panic(expected = "allocations")]
fn an_allocation_is_noticed() {
    assert_none_during(|| std::hint::black_box(vec![1]));
}
