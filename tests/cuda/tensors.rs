//! Every kind of memory, in every layout, on either kind of instance and in the loop.
#![allow(clippy::undocumented_unsafe_blocks, reason = "each buffer outlives the instance's use of it")]

use std::ptr::null_mut;
use std::time::Duration;

use spinal::dlpack::{DLDevice, DLTensor};
use spinal::{Clock, CudaSync, Loop, LoopOptions, Mapping, Status};

use crate::driver::{self, Buffer, Handle, MEMORIES, Memory, Stream, call, tensor};
use crate::*;

const NONE: CudaSync = CudaSync::NONE;

fn for_each_pair(mut test: impl FnMut(Instance, Memory)) {
    let _cuda = driver::start();
    for pipeline in BOTH.map(|device| load("probe/plain", device)) {
        MEMORIES.into_iter().for_each(|memory| test(probe(&pipeline), memory));
    }
}

#[test]
fn names_reorder_and_convert_and_leave_other_elements_alone() {
    for_each_pair(|mut instance, memory| {
        let (joints, commands) = (Buffer::new(memory, &[3f64, 99.0, 1.0, 2.0]), Buffer::new(memory, &[-1f64; 4]));
        let [reads, writes] = [["ankle", "head", "hip", "knee"], ["knee", "ankle", "head", "hip"]]
            .map(|names| Mapping::new().names(names).convert(true));
        unsafe { instance.bind_input(0, POSITION, &joints.tensor::<f64>(&[4]), &reads) }.unwrap();
        unsafe { instance.bind_output(0, TARGET, &commands.tensor::<f64>(&[4]), &writes) }.unwrap();
        instance.step().unwrap();
        assert_eq!(
            (read(&mut instance, TARGET), commands.get::<f64>()),
            ([1.0, 2.0, 3.0], vec![2.0, 3.0, -1.0, 1.0]),
            "{memory:?}"
        );
    });
}

#[test]
fn strides_offsets_and_any_alignment_are_followed() {
    for_each_pair(|mut instance, memory| {
        // The position is stored backwards with gaps, from an odd address; the chunk is stored column by column.
        let stored = [&[0u8][..], bytemuck::cast_slice(&[3f32, 0.0, 2.0, 0.0, 1.0])].concat();
        let (position, chunk, mut strides) =
            (Buffer::new(memory, &stored), Buffer::new(memory, &[0u8; 50]), ([-2], [1, 4]));
        let position =
            tensor(DLTensor { strides: strides.0.as_mut_ptr(), byte_offset: 17, ..position.descriptor::<f32>(&[3]) });
        let mut transposed =
            tensor(DLTensor { strides: strides.1.as_mut_ptr(), byte_offset: 2, ..chunk.descriptor::<f32>(&[4, 3]) });
        let expected =
            [&[0u8; 2][..], bytemuck::cast_slice(&[1f32, 2., 3., 4., 2., 3., 4., 5., 3., 4., 5., 6.])].concat();

        instance.write_tensor(POSITION, &position, false).unwrap();
        assert_eq!(
            (instance.read_tensor(CHUNK, &mut transposed, false), chunk.get::<u8>()),
            (Err(Status::NotReady), vec![0; 50])
        );
        instance.step().unwrap();
        instance.read_tensor(CHUNK, &mut transposed, false).unwrap();
        assert_eq!(chunk.get::<u8>(), expected, "{memory:?}");

        chunk.set(&[0u8; 50]);
        instance.write(POSITION, &[0f32; 3]).unwrap();
        instance.step().unwrap();
        unsafe {
            instance.bind_input(1, POSITION, &position, &Mapping::new()).and(instance.bind_output(
                1,
                CHUNK,
                &transposed,
                &Mapping::new(),
            ))
        }
        .unwrap();
        instance.step_set(1).unwrap();
        assert_eq!(chunk.get::<u8>(), expected, "{memory:?}");
    });
}

#[test]
fn queued_writes_ticks_and_reads_keep_their_order() {
    for_each_pair(|mut instance, memory| {
        let buffers = [1f32, 2.0, 3.0].map(|value| [value, 0.0].map(|value| Buffer::new(memory, &[value; 3])));
        let mut last = None;
        for [position, total] in &buffers {
            unsafe { instance.submit_write(POSITION, &position.tensor::<f32>(&[3]), false, NONE) }.unwrap();
            instance.submit(0, NONE, NONE).unwrap();
            last = unsafe { instance.submit_read(TOTAL, &mut total.tensor::<f32>(&[3]), false, NONE, NONE) }.ok();
        }
        instance.wait(last.unwrap(), Duration::MAX).unwrap();
        assert_eq!(buffers.each_ref().map(|[_, total]| total.get::<f32>()[0]), [0.0, 1.0, 3.0], "{memory:?}");
    });
}

#[test]
fn an_output_may_overlap_an_input() {
    for_each_pair(|mut instance, memory| {
        let both = Buffer::new(memory, &[1f32, 2.0, 3.0]);
        instance.write(GAIN, &[2f32]).unwrap();
        unsafe { instance.bind_input(0, POSITION, &both.tensor::<f32>(&[3]), &Mapping::new()) }.unwrap();
        unsafe { instance.bind_output(0, TARGET, &both.tensor::<f32>(&[3]), &Mapping::new()) }.unwrap();
        (0..3).for_each(|_| instance.step().unwrap());
        assert_eq!(both.get::<f32>(), [8.0, 16.0, 24.0], "{memory:?}");
    });
}

#[test]
fn a_pointer_that_is_not_what_it_claims_is_refused() {
    let _cuda = driver::start();
    let [device, pinned, _, host] = MEMORIES.map(|memory| Buffer::new(memory, &[0f32; 3]));
    let labelled = |buffer: &Buffer, memory: Memory| DLTensor {
        device: DLDevice { device_type: memory as i32, device_id: 0 },
        ..buffer.descriptor::<f32>(&[3])
    };
    let mut far_apart = [1 << 24];
    for on in BOTH {
        let mut instance = new_probe(on);
        let mut refused = |descriptor: DLTensor, words: &[&str]| {
            let error = unsafe { instance.bind_input(0, POSITION, &tensor(descriptor), &Mapping::new()) }.unwrap_err();
            assert_eq!(error.status(), Status::TensorMismatch, "{error}");
            assert_says(error, &[words, &["input 'probe/position'"]].concat());
        };
        refused(labelled(&host, Memory::Device), &["described as memory of cuda:0", "is host memory"]);
        refused(labelled(&pinned, Memory::Device), &["is pinned host memory"]);
        refused(labelled(&host, Memory::Pinned), &["is host memory"]);
        refused(labelled(&device, Memory::Managed), &["is memory of cuda:0"]);
        refused(DLTensor { byte_offset: 4, ..labelled(&device, Memory::Device) }, &["spans 12 bytes", "ends after 8"]);
        refused(
            DLTensor { strides: far_apart.as_mut_ptr(), ..labelled(&device, Memory::Device) },
            &["its allocation ends"],
        );
        if on == GPU {
            refused(labelled(&device, Memory::Host), &["described as host memory"]);
        }
        assert_eq!(
            instance.write_tensor(POSITION, &tensor(labelled(&host, Memory::Device)), false),
            Err(Status::TensorMismatch)
        );
    }
}

#[test]
fn another_devices_memory_is_refused_unless_the_instance_is_there_or_on_the_cpu() {
    let Some(_cuda) = driver::simulated() else { return };
    let mut context: Handle = null_mut();
    call!(cuDevicePrimaryCtxRetain(&raw mut context, 1));
    call!(cuCtxPushCurrent_v2(context));
    let there = Buffer::new(Memory::Device, &[4f32; 3]);
    let on = |device_id| {
        tensor(DLTensor { device: DLDevice { device_type: 2, device_id }, ..there.descriptor::<f32>(&[3]) })
    };
    let bind = |instance: &mut Instance, device_id| unsafe {
        instance.bind_input(0, POSITION, &on(device_id), &Mapping::new())
    };
    assert_says(bind(&mut new_probe(GPU), 1).unwrap_err(), &["on cuda:1", "instance on cuda:0"]);
    assert_says(bind(&mut new_probe(GPU), 0).unwrap_err(), &["is memory of cuda:1"]);
    for mut instance in [Device::Cuda(1), Device::Cpu].map(new_probe) {
        bind(&mut instance, 1).unwrap();
        assert_eq!((instance.step(), read(&mut instance, TARGET)), (Ok(()), [4.0; 3]));
    }
    drop(there);
    call!(cuCtxPopCurrent_v2(&raw mut context));
    call!(cuDevicePrimaryCtxRelease_v2(1));
}

#[test]
fn the_loop_takes_every_kind_of_tensor_and_swaps_between_devices() {
    let period = Duration::from_millis(20);
    for_each_pair(|mut instance, memory| {
        let [source, position, total, target] = [5f32, 0.0, 0.0, 0.0].map(|value| Buffer::new(memory, &[value; 3]));
        let (gain, stream) = (Buffer::new(memory, &[3f32]), Stream::new());
        unsafe { instance.bind_input(0, GAIN, &gain.tensor::<f32>(&[1]), &Mapping::new()) }.unwrap();
        unsafe { instance.bind_output(0, TOTAL, &total.tensor::<f32>(&[3]), &Mapping::new()) }.unwrap();
        let other = if instance.pipeline().is_real_time() { GPU } else { Device::Cpu };
        let control = Loop::new(instance, &LoopOptions::new().clock(Clock::Manual).latency(period / 4)).unwrap();
        let (mut writer, mut reader) = (control.writer(&[POSITION]).unwrap(), control.reader().unwrap());
        unsafe { writer.bind(POSITION, &position.tensor::<f32>(&[3]), &Mapping::new()) }.unwrap();
        unsafe { reader.bind(TARGET, &target.tensor::<f32>(&[3]), &Mapping::new()) }.unwrap();

        if memory == Memory::Device {
            stream.copy(&position, &source)
        } else {
            position.set(&[5f32; 3])
        }
        writer.commit_after(stream.sync(), None).unwrap();
        control.advance(period * 3 / 2).unwrap();
        assert_eq!(
            (reader.read().status, target.get::<f32>()[0], total.get::<f32>()[0]),
            (Ok(()), 15.0, 5.0),
            "{memory:?}"
        );

        // A tick that ends too late is refused after its computation, and commits nothing.
        let mut guards = spinal::Guards::new(control.pipeline());
        control.set_guards(guards.max_misses(0, spinal::Action::Skip)).unwrap();
        control.inject_compute(period / 3).unwrap();
        control.advance(period).unwrap();
        assert_eq!(reader.read().status, Err(Status::DeadlineMissed));
        control.inject_compute(Duration::ZERO).unwrap();
        control.advance(period).unwrap();
        assert_eq!((reader.read().status, total.get::<f32>()[0]), (Ok(()), 10.0), "{memory:?}");

        control.swap(Instance::new(&load("probe/doubled", other)).unwrap()).unwrap();
        control.advance(period).unwrap();
        assert_eq!((reader.read().status, target.get::<f32>()[0]), (Ok(()), 30.0), "{memory:?}");
    });
}
