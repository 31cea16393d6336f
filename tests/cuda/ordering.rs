//! The contract of streams, events and operations. Where it is broken on purpose, the simulated driver must show it.
#![allow(clippy::undocumented_unsafe_blocks, reason = "what is sound to hand over is the subject of these tests")]

use std::ffi::c_char;
use std::os::fd::AsRawFd;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use spinal::dlpack::{DLManagedTensorVersioned, DLPackVersion};
use spinal::{CudaSync, Instance, Mapping, Status};

use crate::allocations::assert_none_during;
use crate::driver::{self, Buffer, Event, Gate, Handle, Memory, Stream, call};
use crate::*;

const NONE: CudaSync = CudaSync::NONE;
const FOREVER: Duration = Duration::MAX;
const FRESH: [f32; 3] = [1.0, 2.0, 3.0];

/// A probe between a producer and a consumer, all on the device.
struct Chain {
    instance: Instance,
    source: Buffer,
    position: Buffer,
    target: Buffer,
    status: Buffer,
    consumed: Buffer,
    producer: Stream,
    consumer: Stream,
    event: Event,
}

impl Chain {
    fn new(pipeline: &Pipeline) -> Self {
        let [source, position, target, consumed] =
            [FRESH, [0.0; 3], [0.0; 3], [0.0; 3]].map(|values| Buffer::new(Memory::Device, &values));
        let (mut instance, status) = (probe(pipeline), Buffer::new(Memory::Device, &[-1]));
        unsafe {
            instance.bind_input(0, POSITION, &position.tensor::<f32>(&[3]), &Mapping::new()).unwrap();
            instance.bind_output(0, TARGET, &target.tensor::<f32>(&[3]), &Mapping::new()).unwrap();
            instance.bind_status(0, &status.tensor::<i32>(&[])).unwrap();
        }
        Self {
            instance,
            source,
            position,
            target,
            status,
            consumed,
            producer: Stream::new(),
            consumer: Stream::new(),
            event: Event::new(),
        }
    }

    fn produce(&self) {
        self.producer.copy(&self.position, &self.source);
    }

    fn tick(&mut self, producer: CudaSync) -> Result<(), Status> {
        let operation = self.instance.submit(0, producer, NONE).unwrap();
        self.instance.wait(operation, FOREVER)
    }
}

impl Drop for Chain {
    fn drop(&mut self) {
        self.producer.synchronize();
        self.instance.unbind_status(0).unwrap();
    }
}

#[test]
fn the_right_sequence_passes_under_a_hundred_seeds() {
    let cuda = driver::start();
    for device in BOTH {
        let mut chain = Chain::new(&load("probe/plain", device));
        for seed in 0..100 {
            let values = [seed as f32, 1.0, -2.0];
            chain.source.set(&values);
            cuda.seed(seed);
            let Chain { instance, source, position, target, status, consumed, producer, consumer, event } = &mut chain;
            // Going in: an event, a stream, the default stream, and a stream and an event that each do half.
            let writer = if seed % 4 == 2 { &Stream::DEFAULT } else { &*producer };
            writer.copy(position, source);
            let sync = match seed % 4 {
                0 => event.record(writer),
                3 => {
                    consumer.copy(consumed, source);
                    unsafe { event.record(writer).stream(consumer.0) }
                }
                _ => writer.sync(),
            };
            let done = Event::new();
            let operation =
                instance.submit(0, sync, if seed % 3 == 0 { done.sync() } else { consumer.sync() }).unwrap();
            // The wait was fixed at submit, so this later recording does not count.
            event.record(&Stream::new());
            call!(cuStreamWaitEvent(consumer.0, done.0, 0));
            consumer.copy(consumed, target);
            consumer.synchronize();
            assert_eq!((consumed.get::<f32>(), status.get::<i32>()), (values.into(), vec![0]), "{device}, seed {seed}");
            assert_eq!(instance.wait(operation, FOREVER), Ok(()));
        }
    }
}

#[test]
fn both_the_stream_and_the_event_are_waited_for() {
    let Some(_cuda) = driver::with_gates() else { return };
    let mut chain = Chain::new(&load("probe/plain", GPU));
    for last in 0..2 {
        let gates = [Gate::new(), Gate::new()];
        gates.iter().for_each(Gate::close);
        let operation = chain
            .instance
            .submit(0, unsafe { chain.event.record(&gates[0].stream).stream(gates[1].stream.0) }, NONE)
            .unwrap();
        gates[1 - last].open();
        assert_eq!(chain.instance.wait(operation, Duration::from_millis(20)), Err(Status::Timeout));
        gates[last].open();
        assert_eq!(chain.instance.wait(operation, FOREVER), Ok(()));
    }
}

#[test]
fn leaving_out_the_producers_event_gives_old_data() {
    let Some(_cuda) = driver::simulated() else { return };
    for device in BOTH {
        let mut chain = Chain::new(&load("probe/plain", device));
        chain.produce();
        assert_eq!((chain.tick(NONE), chain.target.get::<f32>()), (Ok(()), vec![0.0; 3]));
        assert_eq!(
            (chain.tick(chain.event.record(&chain.producer)), chain.target.get::<f32>()),
            (Ok(()), FRESH.into())
        );
    }
}

#[test]
fn reading_before_the_wait_gives_old_data() {
    let Some(_cuda) = driver::simulated() else { return };
    let mut chain = Chain::new(&load("probe/plain", GPU));
    chain.position.set(&FRESH);
    let operation = chain.instance.submit(0, NONE, NONE).unwrap();
    assert_eq!(chain.target.get::<f32>(), [0.0; 3]);
    chain.instance.wait(operation, FOREVER).unwrap();
    assert_eq!(chain.target.get::<f32>(), FRESH);
}

#[test]
fn new_device_memory_is_garbage_and_closed_to_the_host() {
    let Some(_cuda) = driver::simulated() else { return };
    let (mut address, mut bytes) = (0u64, [0u8; 64]);
    call!(cuMemAlloc_v2(&raw mut address, bytes.len()));
    // The kernel refuses to copy from an address that would fault.
    let (_reader, writer) = std::io::pipe().unwrap();
    assert_eq!(unsafe { libc::write(writer.as_raw_fd(), address as *const _, 1) }, -1);
    let stream = Stream::new();
    call!(cuMemcpyDtoHAsync_v2(bytes.as_mut_ptr(), address, bytes.len(), stream.0));
    stream.synchronize();
    assert!(bytes.iter().any(|&byte| byte != bytes[0]));
    call!(cuMemFree_v2(address));
}

#[test]
fn freeing_early_reads_poison_or_writes_freed_memory() {
    let Some(cuda) = driver::simulated() else { return };
    let mut instance = new_probe(GPU);
    let position = Buffer::new(Memory::Device, &FRESH);
    unsafe { instance.submit_write(POSITION, &position.tensor::<f32>(&[3]), false, NONE) }.unwrap();
    drop(position);
    assert_eq!(instance.step(), Err(Status::NonFinite));

    instance.write(POSITION, &FRESH).unwrap();
    instance.step().unwrap();
    let target = Buffer::new(Memory::Device, &[0f32; 3]);
    let read = unsafe { instance.submit_read(TARGET, &mut target.tensor::<f32>(&[3]), false, NONE, NONE) }.unwrap();
    drop(target);
    instance.wait(read, FOREVER).unwrap();
    assert_eq!(cuda.stray_writes(), 1);
}

#[test]
fn a_steady_tick_is_one_graph_launch_and_event_calls() {
    let Some(cuda) = driver::simulated() else { return };
    let pipeline = load("warp_robot", GPU);
    let buffers = [(); 2].map(|()| [(); 3].map(|()| Buffer::new(Memory::Device, &[0.5f32; 6])));
    let (mut instance, stream, event) = (Instance::new(&pipeline).unwrap(), Stream::new(), Event::new());
    for (set, [position, velocity, action]) in buffers.iter().enumerate() {
        unsafe {
            instance.bind_input(set, 0, &position.tensor::<f32>(&[6]), &Mapping::new()).unwrap();
            instance.bind_input(set, 1, &velocity.tensor::<f32>(&[6]), &Mapping::new()).unwrap();
            instance.bind_output(set, 0, &action.tensor::<f32>(&[6]), &Mapping::new()).unwrap();
        }
    }
    buffers[1][0].set(&[-0.5f32; 6]);
    let (producer, launches) = (event.record(&stream), call!(simulated_launches() -> u64));
    cuda.take_calls();
    assert_none_during(|| {
        for tick in 0..100 {
            let operation = instance.submit(tick % 2, producer, stream.sync()).unwrap();
            instance.wait(operation, FOREVER).unwrap();
        }
    });
    let expected =
        [("cuEventRecord", 100), ("cuEventSynchronize", 100), ("cuGraphLaunch", 100), ("cuStreamWaitEvent", 200)];
    assert_eq!(cuda.take_calls(), expected.map(|(name, count)| (name.into(), count)).into());
    // The segment's two kernels, and one of ours on each side of them.
    assert_eq!(call!(simulated_launches() -> u64) - launches, 4 * 100);
    assert_ne!(buffers[0][2].get::<f32>(), buffers[1][2].get::<f32>());
}

#[test]
fn a_timeout_cancels_nothing_and_a_full_ring_is_busy() {
    let Some(_cuda) = driver::with_gates() else { return };
    let (mut chain, gate) = (Chain::new(&load("probe/plain", GPU)), Gate::new());
    chain.position.set(&FRESH);
    gate.close();
    let instance = &mut chain.instance;
    let operations = Vec::from_iter((0..64).map(|_| instance.submit(0, gate.stream.sync(), NONE).unwrap()));
    assert_none_during(|| {
        assert_eq!(instance.submit(0, NONE, NONE), Err(Status::Busy));
        assert_eq!(instance.wait(operations[0], Duration::ZERO), Err(Status::Timeout));
        assert_eq!(instance.wait(operations[63], Duration::from_millis(5)), Err(Status::Timeout));
    });
    gate.open();
    while instance.wait(operations[63], Duration::ZERO) == Err(Status::Timeout) {}
    assert_eq!(instance.wait(operations[0], Duration::ZERO), Ok(()));
    assert_eq!(read(instance, TOTAL), FRESH.map(|position| 63.0 * position));
    instance.submit(0, NONE, NONE).unwrap();
    assert_eq!(instance.wait(operations[0], FOREVER), Err(Status::Expired));
}

#[test]
fn a_consumer_on_the_gpu_sees_a_failure_and_the_held_outputs() {
    let _cuda = driver::start();
    let mut chain = Chain::new(&load("probe/plain", GPU));
    chain.produce();
    chain.tick(chain.producer.sync()).unwrap();
    chain.position.set(&[f32::NAN; 3]);
    chain.target.set(&[0f32; 3]);
    chain.instance.submit(0, NONE, chain.consumer.sync()).unwrap();
    chain.consumer.synchronize();
    assert_eq!((chain.status.get::<i32>(), chain.target.get::<f32>()), (vec![Status::NonFinite as i32], FRESH.into()));
}

/// A managed tensor on the device, whose deleter counts its calls.
fn gift(deleted: &'static AtomicUsize) -> NonNull<DLManagedTensorVersioned> {
    unsafe extern "C" fn delete(tensor: *mut DLManagedTensorVersioned) {
        let owner = unsafe { Box::from_raw(Box::from_raw(tensor).manager_ctx.cast::<(Buffer, &AtomicUsize)>()) };
        owner.1.fetch_add(1, Relaxed);
    }
    let owner = Box::new((Buffer::new(Memory::Device, &FRESH), deleted));
    let (dl_tensor, version) = (owner.0.descriptor::<f32>(&[3]), DLPackVersion { major: 1, minor: 0 });
    let manager_ctx = Box::into_raw(owner).cast();
    let tensor = DLManagedTensorVersioned { version, manager_ctx, deleter: Some(delete), flags: 0, dl_tensor };
    NonNull::from(Box::leak(Box::new(tensor)))
}

#[test]
fn collecting_from_c_deletes_what_the_gpu_has_finished_with() {
    #[repr(C)]
    struct Options {
        struct_size: usize,
        batch: usize,
        engine: i32,
        device: i32,
    }
    unsafe extern "C" {
        fn spinal_pipeline_load(path: *const c_char, options: &Options, pipeline: &mut Handle) -> i32;
        fn spinal_pipeline_free(pipeline: Handle);
        fn spinal_instance_create(pipeline: Handle, instance: &mut Handle) -> i32;
        fn spinal_instance_give(it: Handle, input: usize, tensor: Handle, flags: u32, sync: Handle, id: Handle) -> i32;
        fn spinal_instance_collect(instance: Handle) -> i32;
        fn spinal_instance_free(instance: Handle);
    }
    static DELETED: AtomicUsize = AtomicUsize::new(0);
    let (_cuda, mut pipeline, mut instance) = (driver::start(), null_mut(), null_mut());
    let on_gpu = Options { struct_size: size_of::<Options>(), batch: 0, engine: 0, device: 1 };
    unsafe {
        assert_eq!(spinal_pipeline_load(c"tests/data/probe/plain".as_ptr(), &on_gpu, &mut pipeline), 0);
        assert_eq!(spinal_instance_create(pipeline, &mut instance), 0);
        let tensor = gift(&DELETED).as_ptr().cast();
        assert_eq!(spinal_instance_give(instance, POSITION, tensor, 0, null_mut(), null_mut()), 0);
    }
    call!(cuCtxSynchronize());
    unsafe {
        assert_eq!((spinal_instance_collect(instance), DELETED.load(Relaxed)), (0, 1));
        spinal_instance_free(instance);
        spinal_pipeline_free(pipeline);
    }
}

#[test]
fn a_given_tensor_is_deleted_once_after_its_last_use() {
    static DELETED: AtomicUsize = AtomicUsize::new(0);
    let Some(_cuda) = driver::with_gates() else { return };
    let (mut instance, gifts, gate) = (new_probe(GPU), [&DELETED; 3].map(gift), Gate::new());
    gate.close();
    unsafe { instance.give(POSITION, gifts[0], false, gate.stream.sync()) }.unwrap();
    instance.collect();
    assert_eq!(DELETED.load(Relaxed), 0);
    gate.open();
    instance.step().unwrap();
    assert_eq!((DELETED.load(Relaxed), read(&mut instance, TARGET)), (0, FRESH));
    instance.collect();
    assert_eq!(DELETED.load(Relaxed), 1);

    let mut on_cpu = new_probe(Device::Cpu);
    unsafe { instance.give(POSITION, gifts[1], false, NONE).and(on_cpu.give(POSITION, gifts[2], false, NONE)) }
        .unwrap();
    drop((instance, on_cpu));
    assert_eq!(DELETED.load(Relaxed), 3);
}

#[test]
fn freeing_an_instance_waits_for_its_work() {
    let _cuda = driver::start();
    let (mut instance, targets) =
        (new_probe(GPU), [Memory::Device, Memory::Host].map(|memory| Buffer::new(memory, &[0f32; 3])));
    instance.write(POSITION, &FRESH).unwrap();
    for (set, target) in targets.iter().enumerate() {
        unsafe { instance.bind_output(set, TARGET, &target.tensor::<f32>(&[3]), &Mapping::new()) }.unwrap();
    }
    (0..2).for_each(|set| _ = instance.submit(set, NONE, NONE).unwrap());
    drop(instance);
    assert_eq!(targets.map(|target| target.get::<f32>()), [FRESH; 2]);
}

#[test]
fn the_threads_context_is_restored_and_none_is_needed() {
    let _cuda = driver::start();
    let current = || {
        let mut context: Handle = std::ptr::null_mut();
        call!(cuCtxGetCurrent(&raw mut context));
        context as usize
    };
    let tick = || {
        let (before, mut instance) = (current(), new_probe(GPU));
        instance.write(POSITION, &FRESH).unwrap();
        let operation = instance.submit(0, Stream::DEFAULT.sync(), Stream::DEFAULT.sync()).unwrap();
        assert_eq!((instance.wait(operation, FOREVER), read(&mut instance, TARGET)), (Ok(()), FRESH));
        drop(instance);
        assert_eq!(current(), before);
    };
    std::thread::scope(|scope| (scope.spawn(tick), tick()).0.join().unwrap());
}

#[test]
fn a_dead_event_is_refused_and_the_instance_lives() {
    let Some(_cuda) = driver::simulated() else { return };
    for device in BOTH {
        let (mut chain, dead) = (Chain::new(&load("probe/plain", device)), Event::new().sync());
        for (producer, consumer) in [(dead, NONE), (NONE, dead)] {
            assert_eq!(chain.instance.submit(0, producer, consumer), Err(Status::InvalidArgument));
            assert_says(chain.instance.message(), &["CUDA_ERROR_INVALID_HANDLE", "primary context"]);
            assert_eq!(chain.tick(NONE), Ok(()));
        }
    }
}
