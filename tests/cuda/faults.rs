//! Drivers that fail, are old, or meet a kernel that faults.
#![allow(clippy::undocumented_unsafe_blocks, reason = "each buffer outlives the instance's use of it")]

use std::time::Duration;

use spinal::Values::All;
use spinal::{Cause, CudaSync, Guards, Mapping, Profile, Status};

use crate::driver::{self, Buffer, Event, Memory, Stream, call};
use crate::*;

const CUDA_ERROR_OUT_OF_MEMORY: i32 = 2;
const CUDA_ERROR_ILLEGAL_ADDRESS: i32 = 700;
const CUDA_ERROR_UNKNOWN: i32 = 999;

/// Fails each driver call of a session in turn. Each failure must be reported, unless the call only released something.
fn inject_everywhere(cuda: &driver::Cuda, session: impl Fn() -> Result<(), Status>) {
    let (before, mut reported) = (cuda.live_objects(), 0);
    for calls in 0u64.. {
        call!(simulated_inject(calls, [CUDA_ERROR_UNKNOWN, CUDA_ERROR_OUT_OF_MEMORY][calls as usize % 2]) -> ());
        let result = session();
        if call!(simulated_withdraw() -> bool) {
            assert!(result.is_ok() && reported * 3 > calls, "{result:?}; {reported} of {calls} failures were reported");
            return;
        }
        assert!(
            matches!(result, Ok(()) | Err(Status::DeviceFault | Status::LimitExceeded | Status::NoDevice)),
            "call {calls}: {result:?}"
        );
        assert_eq!((cuda.live_objects(), cuda.stray_writes()), (before, 0), "call {calls}");
        reported += u64::from(result.is_err());
    }
}

#[test]
fn an_error_at_any_call_of_a_session_leaks_nothing() {
    let Some(cuda) = driver::simulated() else { return };
    let [position, target] = [2f32, 0.0].map(|value| Buffer::new(Memory::Device, &[value; 3]));
    let (stream, event, names) = (Stream::new(), Event::new(), Mapping::new().names(["knee", "hip", "ankle"]));
    for device in BOTH {
        inject_everywhere(&cuda, || {
            let setup = |error: spinal::Error| error.status();
            let pipeline = try_load("probe/plain", device).map_err(setup)?;
            let (mut instance, mut values) = (Instance::new(&pipeline).map_err(setup)?, [0f32; 3]);
            instance.write(GAIN, &[1f32]).and(instance.write(INDEX, &[0i64]))?;
            unsafe { instance.bind_input(0, POSITION, &position.tensor::<f32>(&[3]), &names) }.map_err(setup)?;
            unsafe { instance.bind_output(0, TARGET, &target.tensor::<f32>(&[3]), &names) }.map_err(setup)?;
            let operation =
                instance.submit(0, unsafe { stream.sync().event(event.0) }, unsafe { stream.sync().event(event.0) })?;
            instance.wait(operation, Duration::from_secs(100))?;
            let mut snapshot = vec![0; instance.snapshot_size()];
            instance.save(&mut snapshot)?;
            instance.reset();
            instance.restore(&snapshot)?;
            instance.write_tensor(POSITION, &position.tensor::<f32>(&[3]), false)?;
            instance.step()?;
            instance.read_tensor(TOTAL, &mut target.tensor::<f32>(&[3]), false)?;
            instance.read(TOTAL, &mut values)?;
            assert_eq!(values, [2.0; 3]);
            instance.submit(0, CudaSync::NONE, CudaSync::NONE).map(drop)
        });
    }
}

#[test]
fn an_error_at_any_call_for_a_segment_or_a_profile_leaks_nothing() {
    let Some(cuda) = driver::simulated() else { return };
    inject_everywhere(&cuda, || {
        let profiled = try_load("warp_hazards", GPU)
            .and_then(|pipeline| Instance::new(&pipeline)?.profile(&mut Profile::new(&pipeline)));
        profiled.map_err(|error| error.status())
    });
}

#[test]
fn a_kernel_that_faults_fails_the_instance_with_the_drivers_message() {
    let Some(cuda) = driver::simulated() else { return };
    let pipeline = load("warp_hazards", GPU);
    let (mut instance, ticks, status) =
        (Instance::new(&pipeline).unwrap(), Buffer::new(Memory::Host, &[0]), Buffer::new(Memory::Pinned, &[0]));
    let (index, output) = (pipeline.find_input("index").unwrap(), pipeline.find_output("ticks").unwrap());
    instance.set_guards(Guards::new(&pipeline).safe_values(output, Some(All(-7.0))).unwrap()).unwrap();
    unsafe {
        instance
            .bind_output(0, output, &ticks.tensor::<i32>(&[1]), &Mapping::new())
            .and(instance.bind_status(0, &status.tensor::<i32>(&[])))
    }
    .unwrap();
    spinal::Trace::load(&pipeline, "tests/data/warp_hazards/trace.safetensors")
        .unwrap()
        .feed(0, &mut instance)
        .unwrap();
    instance.step().unwrap();

    instance.write(index, &[i32::MIN + 100]).unwrap();
    let operations = [(); 2].map(|()| instance.submit(0, CudaSync::NONE, CudaSync::NONE).unwrap());
    for operation in operations {
        assert_eq!(instance.wait(operation, Duration::MAX), Err(Status::DeviceFault));
        assert_says(instance.message(), &["CUDA_ERROR_ILLEGAL_ADDRESS", "new process"]);
    }
    assert_eq!((ticks.get::<i32>(), status.get::<i32>()), (vec![-7], vec![Status::DeviceFault as i32]));
    assert_eq!(instance.fault().map(|fault| fault.cause), Some(Cause::DeviceFault));
    instance.reset();
    assert_eq!(
        (instance.step(), instance.submit(0, CudaSync::NONE, CudaSync::NONE)),
        (Err(Status::DeviceFault), Err(Status::DeviceFault))
    );
    drop((instance, pipeline, status));
    cuda.restart();
}

#[test]
fn the_simulated_driver_faults_on_a_misaligned_access() {
    let Some(cuda) = driver::simulated() else { return };
    let ptx = c".version 7.4\n.target sm_75\n.entry poke(.param .u64 at) \
        { .reg .b64 %at; ld.param.u64 %at, [at]; st.u32 [%at], 1; ret; }";
    let (buffer, stream, null) = (Buffer::new(Memory::Device, &[0u32; 2]), Stream::new(), std::ptr::null_mut::<u8>());
    let (mut module, mut poke) = (null, null);
    call!(cuModuleLoadDataEx(&raw mut module, ptx.as_ptr(), 0, null, null));
    call!(cuModuleGetFunction(&raw mut poke, module, c"poke".as_ptr()));
    let results = [4, 2].map(|offset| {
        let address = buffer.address + offset;
        call!(cuLaunchKernel(poke, 1, 1, 1, 1, 1, 1, 0, stream.0, [&raw const address].as_ptr(), null));
        call!(cuStreamSynchronize(stream.0) -> i32)
    });
    assert_eq!(results, [0, CUDA_ERROR_ILLEGAL_ADDRESS]);
    cuda.restart();
    call!(cuModuleUnload(module));
}

#[test]
fn an_old_driver_gets_the_ptx_version_that_it_knows() {
    let Some(_cuda) = driver::simulated() else { return };
    for version in [11040, 12020, 12060, 12090, 13000] {
        call!(simulated_version(version) -> ());
        for name in ["warp_robot", "warp_numbers", "warp_geometry"] {
            assert!(load(name, GPU).verify(None, Default::default()).unwrap().passed(), "{name} on {version}");
        }
    }
}

#[test]
fn what_an_old_driver_cannot_run_is_refused_by_name() {
    let Some(_cuda) = driver::simulated() else { return };
    let refusal = |version: i32, result: &dyn Fn() -> spinal::Result<Pipeline>| {
        call!(simulated_version(version) -> ());
        result().map(drop).map_err(|error| format!("{:?}: {error}", error.status())).unwrap_err()
    };
    assert_says(
        refusal(12020, &|| try_load("warp_hazards", GPU)),
        &["Unsupported", "recorded 'while'", "CUDA 12.2", "12.4"],
    );
    assert_says(refusal(11020, &|| try_load("tiny", GPU)), &["NoDevice", "CUDA 11.2", "11.4 or later"]);

    let mut model = std::fs::read("tests/data/warp_robot/preprocess.onnx").unwrap();
    let target = model.windows(13).position(|text| text == b".target sm_75").unwrap();
    model[target..][..13].copy_from_slice(b".target sm_90");
    let for_a_newer_gpu = || LoadOptions::new().device(GPU).load_from_memory(&[("preprocess.onnx", &model)]);
    assert_says(refusal(11040, &for_a_newer_gpu), &["Unsupported", "PTX 9.4", "PTX 7.4", "sm_90", "update the driver"]);
}
