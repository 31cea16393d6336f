//! Memory.

use super::*;

functions!(
    #[injection(Fails)]
    fn cuMemAlloc_v2(driver: &mut Driver, address: *mut CUdeviceptr, bytes: usize) -> Outcome {
        give(address, driver.allocate(bytes, Kind::Device)?)
    }

    #[injection(Fails)]
    fn cuMemAllocManaged(driver: &mut Driver, address: *mut CUdeviceptr, bytes: usize, _flags: c_uint) -> Outcome {
        give(address, driver.allocate(bytes, Kind::Managed)?)
    }

    #[injection(Fails)]
    fn cuMemHostAlloc(driver: &mut Driver, pointer: *mut *mut c_void, bytes: usize, _flags: c_uint) -> Outcome {
        give(pointer, driver.allocate(bytes, Kind::Pinned)? as _)
    }

    #[injection(Reports)]
    fn cuMemFree_v2(driver: &mut Driver, address: CUdeviceptr) -> Outcome {
        driver.release(|driver| driver.memory.free(address, false))
    }

    #[injection(Reports)]
    fn cuMemFreeHost(driver: &mut Driver, pointer: *mut c_void) -> Outcome {
        driver.release(|driver| driver.memory.free(pointer as u64, true))
    }

    #[injection(Fails)]
    fn cuMemcpyDtoDAsync_v2(
        driver: &mut Driver,
        to: CUdeviceptr,
        from: CUdeviceptr,
        bytes: usize,
        stream: CUstream,
    ) -> Outcome {
        driver.copy(to, from, bytes, stream)
    }

    #[injection(Fails)]
    fn cuMemcpyHtoDAsync_v2(
        driver: &mut Driver,
        to: CUdeviceptr,
        from: *const c_void,
        bytes: usize,
        stream: CUstream,
    ) -> Outcome {
        if driver.memory.find(from as u64).is_some() {
            return driver.copy(to, from as u64, bytes, stream);
        }
        let stream = driver.memory.check(to, bytes).and(driver.own_stream(stream as Handle))?;
        driver.enqueue(stream, Work::Upload(to, list(from.cast(), bytes).into()))
    }

    #[injection(Fails, blocks)]
    fn cuMemcpyDtoHAsync_v2(
        driver: &mut Driver,
        to: *mut c_void,
        from: CUdeviceptr,
        bytes: usize,
        stream: CUstream,
    ) -> Outcome {
        if driver.memory.find(to as u64).is_some() {
            return driver.copy(to as u64, from, bytes, stream);
        }
        // To pageable memory it is synchronous.
        let stream = driver.memory.check(from, bytes).and(driver.own_stream(stream as Handle))?;
        driver.finish(stream).map(|()| to.cast::<u8>().copy_from(driver.memory.bytes(from, bytes).as_ptr(), bytes))
    }

    #[injection(Fails)]
    fn cuMemsetD32Async(
        driver: &mut Driver,
        to: CUdeviceptr,
        value: c_uint,
        count: usize,
        stream: CUstream,
    ) -> Outcome {
        require(to.is_multiple_of(4), CUDA_ERROR_INVALID_VALUE).and(driver.memory.check(to, 4 * count))?;
        driver.enqueue(driver.own_stream(stream as Handle)?, Work::Node(Node::Set { to, value, count }))
    }

    #[injection(Fails)]
    fn cuPointerGetAttributes(
        driver: &mut Driver,
        count: c_uint,
        attributes: *mut CUpointer_attribute,
        data: *mut *mut c_void,
        pointer: CUdeviceptr,
    ) -> Outcome {
        use CUpointer_attribute::*;
        let (device, found) = (driver.healthy()?, driver.memory.find(pointer));
        let kind = found.map(|it| it.kind);
        list(attributes, count as usize).iter().zip(list(data, count as usize)).try_for_each(|(attribute, &place)| {
            match attribute {
                CU_POINTER_ATTRIBUTE_MEMORY_TYPE => {
                    give(place.cast(), kind.map_or(0u32, |kind| if kind == Kind::Pinned { 1 } else { 2 }))
                }
                CU_POINTER_ATTRIBUTE_IS_MANAGED => give(place.cast(), u32::from(kind == Some(Kind::Managed))),
                CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL => give(place.cast(), found.map_or(-2, |it| it.device as c_int)),
                CU_POINTER_ATTRIBUTE_RANGE_START_ADDR => give(place.cast(), found.map_or(0, |it| it.start)),
                CU_POINTER_ATTRIBUTE_RANGE_SIZE => give(place.cast(), found.map_or(0, |it| it.bytes)),
                CU_POINTER_ATTRIBUTE_DEVICE_POINTER => give(
                    place.cast(),
                    if found.is_some_and(|it| it.kind != Kind::Device || it.device == device) { pointer } else { 0 },
                ),
                _ => Err(CUDA_ERROR_NOT_SUPPORTED),
            }
        })
    }
);
