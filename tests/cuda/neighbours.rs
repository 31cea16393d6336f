//! Beside a program's other CUDA code, and on a GPU that is busy or is a Jetson's.
#![allow(clippy::undocumented_unsafe_blocks, reason = "each buffer outlives the instance's use of it")]

use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use cudarc::driver::sys::*;
use spinal::Values::All;
use spinal::dlpack::DLTensor;
use spinal::{Action, Cause, Clock, CudaSync, Guards, Loop, LoopOptions, Mapping, Reader, Request, Status};

use crate::driver::{self, Buffer, Handle, Memory, Stream, call, tensor};
use crate::*;

const GLOBAL_MODE: u32 = 0;
const PERIOD: Duration = Duration::from_millis(20);
const PATIENCE: Duration = Duration::from_secs(20);

/// Loads, binds, ticks, polls, saves and frees.
fn session() {
    let (mut instance, mut total) = (new_probe(GPU), 0.0);
    for position in [1f32, 2.0, 3.0] {
        instance.write(POSITION, &[position; 3]).unwrap();
        let operation = instance.submit(0, CudaSync::NONE, CudaSync::NONE).unwrap();
        assert_eq!((instance.wait(operation, PATIENCE), read(&mut instance, TOTAL)), (Ok(()), [total; 3]));
        total += position;
    }
    common::snapshot(&mut instance);
}

#[test]
fn another_threads_capture_and_our_work_both_survive() {
    let _cuda = driver::start();
    let (word, (began, has_begun), (end, may_end)) =
        (Buffer::new(Memory::Device, &[0]), mpsc::channel(), mpsc::channel());
    let address = word.address;
    let capture = move || {
        driver::with_context(|| {
            let (stream, mut graph) = (Stream::new(), null_mut::<u8>());
            call!(cuStreamBeginCapture_v2(stream.0, GLOBAL_MODE));
            call!(cuMemsetD32Async(address, 1, 1usize, stream.0));
            began.send(()).unwrap();
            let _either_way = may_end.recv();
            call!(cuStreamEndCapture(stream.0, &raw mut graph));
            call!(cuGraphDestroy(graph));
        })
    };
    let other = std::thread::spawn(capture);
    has_begun.recv().unwrap();
    session();
    end.send(()).unwrap();
    other.join().unwrap();

    let mut mode = GLOBAL_MODE;
    call!(cuThreadExchangeStreamCaptureMode(&raw mut mode));
    assert_eq!(mode, GLOBAL_MODE, "the thread's mode is restored");
}

#[test]
fn instances_are_made_while_another_thread_synchronises_the_device() {
    let (cuda, is_done) = (driver::start(), AtomicBool::new(false));
    let pipelines = ["warp_hazards", "probe/plain"].map(|name| load(name, GPU));
    let synchronise = || {
        while !is_done.load(Relaxed) {
            call!(cuCtxSynchronize());
            std::thread::yield_now();
        }
    };
    cuda.is_simulated.then(|| cuda.take_calls());
    let made = std::thread::scope(|scope| {
        scope.spawn(|| driver::with_context(synchronise));
        let made = (0..20).try_for_each(|nth| Instance::new(&pipelines[nth % 2]).map(drop));
        is_done.store(true, Relaxed);
        made
    });
    made.unwrap();
    assert!(!cuda.is_simulated || !cuda.take_calls().keys().any(|name| name.contains("Capture")));
}

#[test]
fn a_tensor_that_runs_into_reserved_addresses_is_refused() {
    const MAPPED: usize = 2 << 20;
    let _cuda = driver::start();
    let (mut address, mut memory) = (0u64, 0u64);
    let mut properties: CUmemAllocationProp = unsafe { std::mem::transmute([1u32, 0, 1, 0, 0, 0, 0, 0]) };
    properties.location.id = 0;
    let access =
        CUmemAccessDesc { location: properties.location, flags: CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
    call!(cuMemAddressReserve(&raw mut address, 4 * MAPPED, 0usize, 0u64, 0u64));
    call!(cuMemCreate(&raw mut memory, MAPPED, &raw const properties, 0u64));
    call!(cuMemMap(address, MAPPED, 0usize, memory, 0u64));
    call!(cuMemSetAccess(address, MAPPED, &raw const access, 1usize));
    for device in BOTH {
        let (mut instance, like) = (new_probe(device), Buffer::new(Memory::Device, &[0f32; 3]));
        let mut bind = |bytes_left: usize| {
            let data = (address + (MAPPED - bytes_left) as u64) as Handle;
            unsafe {
                instance.bind_input(
                    0,
                    POSITION,
                    &tensor(DLTensor { data, ..like.descriptor::<f32>(&[3]) }),
                    &Mapping::new(),
                )
            }
        };
        bind(12).unwrap();
        let error = bind(8).unwrap_err();
        assert_eq!(error.status(), Status::TensorMismatch);
        assert_says(error, &["input 'probe/position'", "spans 12 bytes"]);
    }
    call!(cuMemUnmap(address, MAPPED));
    call!(cuMemRelease(memory));
    call!(cuMemAddressFree(address, 4 * MAPPED));
}

#[test]
fn managed_memory_is_refused_where_the_gpu_cannot_share_it() {
    let Some(_cuda) = driver::simulated() else { return };
    call!(simulated_concurrent_managed_access(false) -> ());
    let [managed, pinned] = [Memory::Managed, Memory::Pinned].map(|memory| Buffer::new(memory, &[1f32; 3]));
    for mut instance in BOTH.map(new_probe) {
        assert_eq!(instance.write_tensor(POSITION, &managed.tensor::<f32>(&[3]), false), Err(Status::TensorMismatch));
        assert_says(instance.message(), &["managed memory", "use pinned memory"]);
        assert!(unsafe { instance.bind_output(0, TARGET, &managed.tensor::<f32>(&[3]), &Mapping::new()) }.is_err());
        instance.write_tensor(POSITION, &pinned.tensor::<f32>(&[3]), false).and(instance.step()).unwrap();
    }
}

#[test]
fn no_kernel_runs_before_the_first_tick() {
    let Some(cuda) = driver::simulated() else { return };
    let (pipeline, launches) = (load("warp_hazards", GPU), call!(simulated_launches() -> u64));
    cuda.take_calls();
    Instance::new(&pipeline).unwrap().warm();
    assert_eq!(call!(simulated_launches() -> u64), launches);
    assert!(cuda.take_calls().contains_key("cuGraphUpload"));
}

/// A loop on the probe, whose position is 1 and whose target is -7 when it is safe.
fn looped(clock: Clock, guard: impl FnOnce(&mut Guards) -> &mut Guards) -> (Loop, Reader) {
    let mut instance = new_probe(GPU);
    let mut guards = Guards::new(instance.pipeline());
    guards.safe_values(TARGET, Some(All(-7.0))).unwrap();
    instance.set_guards(guard(&mut guards)).unwrap();
    instance.write(POSITION, &[1f32; 3]).unwrap();
    let control = Loop::new(instance, &LoopOptions::new().clock(clock).period(PERIOD)).unwrap();
    let reader = control.reader().unwrap();
    (control, reader)
}

fn first(reader: &mut Reader, output: usize) -> f32 {
    let mut values = [0f32; 3];
    reader.get(output, &mut values).unwrap();
    values[0]
}

#[track_caller]
fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE);
        std::thread::sleep(PERIOD / 10);
    }
}

#[test]
fn a_loops_tick_is_one_launch_at_the_highest_priority() {
    let Some(cuda) = driver::simulated() else { return };
    let (control, mut reader) =
        looped(Clock::Manual, |guards| guards.rate_limit(TARGET, All(9.0), Action::Clamp).unwrap());
    control.advance(PERIOD).unwrap();
    cuda.take_calls();
    allocations::assert_none_during(|| control.advance(10 * PERIOD)).unwrap();
    let expected = ["cuEventRecord", "cuEventSynchronize", "cuGraphLaunch"].map(|name| (name.into(), 10));
    assert_eq!(cuda.take_calls(), expected.into());
    assert_eq!((reader.read().status, first(&mut reader, TOTAL)), (Ok(()), 10.0));
    let mut greatest = 0;
    call!(cuCtxGetStreamPriorityRange(null_mut::<i32>(), &raw mut greatest));
    assert_eq!(call!(simulated_graph_priority() -> i32), greatest);

    // The last tick's feedback is not lost with the loop, whether a snapshot or a tick comes next.
    let (mut instance, mut on_cpu) = (control.into_instance(), new_probe(Device::Cpu));
    on_cpu.restore(&common::snapshot(&mut instance)).unwrap();
    for instance in [&mut instance, &mut on_cpu] {
        instance.write(POSITION, &[1f32; 3]).and(instance.step()).unwrap();
        assert_eq!(read(instance, TOTAL), [11.0; 3]);
    }
}

/// Lets the simulated GPU go on when it is dropped, since freeing an instance waits for it.
struct Stall;

impl Stall {
    fn begin() -> Self {
        call!(simulated_stall(true) -> ());
        Self
    }
}

impl Drop for Stall {
    fn drop(&mut self) {
        call!(simulated_stall(false) -> ());
    }
}

#[test]
fn a_gpu_that_does_not_answer_trips_the_guard_on_misses() {
    let Some(_cuda) = driver::simulated() else { return };
    let (control, mut reader) = looped(Clock::Monotonic, |guards| guards.max_misses(10, Action::Latch));
    control.start().unwrap();
    eventually(|| reader.read().status.is_ok());
    let stall = Stall::begin();
    eventually(|| reader.read().fault.is_some());
    assert_eq!((reader.read().fault.unwrap().cause, first(&mut reader, TARGET)), (Cause::Deadline, -7.0));
    assert!(control.statistics().missed_deadlines > 10);
    // Requests are served all the same.
    control.wait(control.request(Request::Pause).unwrap(), PATIENCE).unwrap();
    drop(stall);
    control.request(Request::Resume).and(control.request(Request::Clear)).unwrap();
    eventually(|| reader.read().status.is_ok());
    assert_eq!(first(&mut reader, TARGET), 1.0);
}

#[test]
fn without_that_guard_a_late_tick_is_awaited_but_holds_up_no_trip_or_stop() {
    let Some(_cuda) = driver::simulated() else { return };
    let (control, mut reader) = looped(Clock::Monotonic, |guards| guards);
    control.start().unwrap();
    eventually(|| reader.read().status.is_ok());
    let stall = Stall::begin();
    eventually(|| reader.read().status == Err(Status::Stale));
    drop(stall);
    eventually(|| reader.read().status.is_ok());
    assert_eq!(control.statistics().failed_ticks, 0);

    for stops in [false, true] {
        let (stall, misses) = (Stall::begin(), control.statistics().missed_deadlines);
        eventually(|| control.statistics().missed_deadlines > misses + 1);
        if stops {
            control.stop();
            return;
        }
        control.wait(control.request(Request::Trip).unwrap(), PATIENCE).unwrap();
        assert_eq!((reader.read().status, first(&mut reader, TARGET)), (Err(Status::Faulted), -7.0));
        drop(stall);
        control.request(Request::Clear).unwrap();
        eventually(|| reader.read().status.is_ok());
    }
}
