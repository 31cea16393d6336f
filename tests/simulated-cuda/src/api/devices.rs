//! Devices and contexts.

use super::*;

functions!(
    #[injection(Fails)]
    fn cuInit(driver: &mut Driver, flags: c_uint) -> Outcome {
        require(flags == 0, CUDA_ERROR_INVALID_VALUE).map(|()| driver.is_initialised = true)
    }

    #[injection(Fails)]
    fn cuDriverGetVersion(driver: &mut Driver, version: *mut c_int) -> Outcome {
        give(version, driver.version)
    }

    #[injection(Fails)]
    fn cuDeviceGetCount(_driver: &mut Driver, count: *mut c_int) -> Outcome {
        give(count, DEVICES as c_int)
    }

    #[injection(Fails)]
    fn cuDeviceGet(_driver: &mut Driver, device: *mut CUdevice, ordinal: c_int) -> Outcome {
        Driver::device(ordinal).and_then(|_| give(device, ordinal))
    }

    #[injection(Fails)]
    fn cuDeviceTotalMem_v2(_driver: &mut Driver, bytes: *mut usize, device: CUdevice) -> Outcome {
        Driver::device(device).and_then(|_| give(bytes, CAPACITY))
    }

    #[injection(Fails)]
    fn cuDeviceGetName(_driver: &mut Driver, name: *mut c_char, len: c_int, device: CUdevice) -> Outcome {
        Driver::device(device).map(|_| write_text(name, len as usize, "Simulated GPU"))
    }

    #[injection(Fails)]
    fn cuDeviceGetAttribute(
        driver: &mut Driver,
        value: *mut c_int,
        attribute: CUdevice_attribute,
        device: CUdevice,
    ) -> Outcome {
        Driver::device(device)?;
        give(
            value,
            match attribute {
                CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => COMPUTE_CAPABILITY[0],
                CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR => COMPUTE_CAPABILITY[1],
                CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT => 4,
                CUdevice_attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS => {
                    driver.shares_managed_memory.into()
                }
                _ => return Err(CUDA_ERROR_NOT_SUPPORTED),
            },
        )
    }

    #[injection(Fails)]
    fn cuDevicePrimaryCtxRetain(driver: &mut Driver, context: *mut CUcontext, device: CUdevice) -> Outcome {
        let device = Driver::device(device)?;
        give(context, Driver::context_handle(device) as _).map(|()| driver.contexts[device].references += 1)
    }

    #[injection(Reports)]
    fn cuDevicePrimaryCtxRelease_v2(driver: &mut Driver, device: CUdevice) -> Outcome {
        driver.release_context(Driver::device(device)?)
    }

    #[injection(Fails)]
    fn cuCtxPushCurrent_v2(driver: &mut Driver, context: CUcontext) -> Outcome {
        driver.device_of(context as Handle).map(|device| STACK.with_borrow_mut(|stack| stack.push(device)))
    }

    #[injection(Reports)]
    fn cuCtxPopCurrent_v2(_driver: &mut Driver, context: *mut CUcontext) -> Outcome {
        let device = STACK.with_borrow_mut(Vec::pop).ok_or(CUDA_ERROR_INVALID_CONTEXT)?;
        give(context, Driver::context_handle(device) as _).or(Ok(()))
    }

    #[injection(Fails)]
    fn cuCtxGetCurrent(_driver: &mut Driver, context: *mut CUcontext) -> Outcome {
        give(context, STACK.with_borrow(|stack| stack.last().map_or(0, |&device| Driver::context_handle(device))) as _)
    }

    #[injection(Reports, blocks)]
    fn cuCtxSynchronize(driver: &mut Driver) -> Outcome {
        // It waits for every stream, so no mode allows it while one is captured.
        let device = driver.current()?;
        driver.spoil_captures(|theirs, _| theirs == device)?;
        let streams =
            Vec::from_iter(driver.streams.iter().filter(|(_, it)| it.device == device).map(|(&stream, _)| stream));
        streams
            .into_iter()
            .try_for_each(|stream| if driver.streams.contains_key(&stream) { driver.finish(stream) } else { Ok(()) })
    }
);
