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
    fn cuMemAddressReserve(
        driver: &mut Driver,
        address: *mut CUdeviceptr,
        bytes: usize,
        _alignment: usize,
        _wanted: CUdeviceptr,
        _flags: u64,
    ) -> Outcome {
        let start =
            require(bytes.is_multiple_of(GRANULE), CUDA_ERROR_INVALID_VALUE).and(driver.memory.reserve(bytes))?;
        driver.memory.reservations.insert(start, bytes);
        give(address, start)
    }

    #[injection(Reports)]
    fn cuMemAddressFree(driver: &mut Driver, address: CUdeviceptr, bytes: usize) -> Outcome {
        require(driver.memory.reservations.remove(&address) == Some(bytes), CUDA_ERROR_INVALID_VALUE)
    }

    // The handle is only the size: memory comes to be when it is mapped.
    #[injection(Fails)]
    fn cuMemCreate(
        _driver: &mut Driver,
        handle: *mut CUmemGenericAllocationHandle,
        bytes: usize,
        _properties: *const CUmemAllocationProp,
        _flags: u64,
    ) -> Outcome {
        require(bytes.is_multiple_of(GRANULE), CUDA_ERROR_INVALID_VALUE).and(give(handle, bytes as u64))
    }

    #[injection(Reports)]
    fn cuMemRelease(_driver: &mut Driver, handle: CUmemGenericAllocationHandle) -> Outcome {
        require(handle != 0, CUDA_ERROR_INVALID_VALUE)
    }

    #[injection(Fails)]
    fn cuMemMap(
        driver: &mut Driver,
        address: CUdeviceptr,
        bytes: usize,
        offset: usize,
        handle: CUmemGenericAllocationHandle,
        _flags: u64,
    ) -> Outcome {
        let device = require((offset, bytes as u64) == (0, handle), CUDA_ERROR_INVALID_VALUE).and(driver.healthy())?;
        driver.memory.map(address, bytes, device)
    }

    #[injection(Fails)]
    fn cuMemSetAccess(
        driver: &mut Driver,
        address: CUdeviceptr,
        bytes: usize,
        _access: *const CUmemAccessDesc,
        _count: usize,
    ) -> Outcome {
        driver.memory.check(address, bytes)
    }

    #[injection(Reports)]
    fn cuMemUnmap(driver: &mut Driver, address: CUdeviceptr, bytes: usize) -> Outcome {
        let removed = driver.memory.allocations.remove(&address);
        require(removed.is_some_and(|it| it.bytes == bytes), CUDA_ERROR_INVALID_VALUE)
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
                CU_POINTER_ATTRIBUTE_RANGE_SIZE => give(place.cast(), found.map_or(0, |it| it.reserved)),
                CU_POINTER_ATTRIBUTE_MAPPED => give(place.cast(), u32::from(found.is_some())),
                CU_POINTER_ATTRIBUTE_DEVICE_POINTER => give(
                    place.cast(),
                    if found.is_some_and(|it| it.kind != Kind::Device || it.device == device) { pointer } else { 0 },
                ),
                _ => Err(CUDA_ERROR_NOT_SUPPORTED),
            }
        })
    }
);
