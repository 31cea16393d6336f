//! Streams and events.

use super::*;

functions!(
    #[injection(Fails)]
    fn cuStreamCreate(driver: &mut Driver, stream: *mut CUstream, flags: c_uint) -> Outcome {
        give(stream, driver.new_stream(flags, 0)?)
    }

    #[injection(Fails)]
    fn cuStreamCreateWithPriority(
        driver: &mut Driver,
        stream: *mut CUstream,
        flags: c_uint,
        priority: c_int,
    ) -> Outcome {
        give(stream, driver.new_stream(flags, priority.clamp(*PRIORITIES.start(), *PRIORITIES.end()))?)
    }

    #[injection(Fails)]
    fn cuCtxGetStreamPriorityRange(driver: &mut Driver, least: *mut c_int, greatest: *mut c_int) -> Outcome {
        let _optional = (give(least, *PRIORITIES.end()), give(greatest, *PRIORITIES.start()));
        driver.healthy().map(drop)
    }

    #[injection(Reports)]
    fn cuStreamDestroy_v2(driver: &mut Driver, stream: CUstream) -> Outcome {
        let stream = require(stream as Handle > 2, CUDA_ERROR_INVALID_HANDLE).and(driver.resolve(stream as Handle))?;
        driver.stream_mut(stream).is_destroyed = true;
        driver.forget_if_done(stream);
        driver.healthy().map(drop)
    }

    #[injection(Reports, blocks)]
    fn cuStreamSynchronize(driver: &mut Driver, stream: CUstream) -> Outcome {
        let stream = driver.resolve(stream as Handle)?;
        driver.forbid_while_capturing().and_then(|()| driver.finish(stream))
    }

    #[injection(Fails)]
    fn cuStreamWaitEvent(driver: &mut Driver, stream: CUstream, event: CUevent, _flags: c_uint) -> Outcome {
        let (stream, mark) = (driver.healthy().and(driver.resolve(stream as Handle))?, driver.mark_of(event)?);
        mark.map_or(Ok(()), |mark| driver.enqueue(stream, Work::Wait(mark)))
    }

    #[injection(Fails)]
    fn cuStreamWaitValue32_v2(
        driver: &mut Driver,
        stream: CUstream,
        address: CUdeviceptr,
        value: u32,
        flags: c_uint,
    ) -> Outcome {
        require(flags == 0 && driver.version >= 11070, CUDA_ERROR_NOT_SUPPORTED)
            .and(driver.memory.check(address, 4))?;
        driver.enqueue(driver.own_stream(stream as Handle)?, Work::WaitForWord(address, value))
    }

    #[injection(Fails)]
    fn cuEventCreate(driver: &mut Driver, event: *mut CUevent, flags: c_uint) -> Outcome {
        let (device, handle) = (driver.healthy()?, driver.new_handle());
        give(event, handle as _)
            .map(|()| drop(driver.events.insert(handle, Event { device, is_timed: flags & 2 == 0, mark: None })))
    }

    #[injection(Reports)]
    fn cuEventDestroy_v2(driver: &mut Driver, event: CUevent) -> Outcome {
        driver.events.remove(&(event as Handle)).ok_or(CUDA_ERROR_INVALID_HANDLE).and(driver.healthy()).map(drop)
    }

    #[injection(Fails)]
    fn cuEventRecord(driver: &mut Driver, event: CUevent, stream: CUstream) -> Outcome {
        let (stream, event) = (driver.healthy().and(driver.resolve(stream as Handle))?, event as Handle);
        require(
            driver.events.get(&event).is_some_and(|it| it.device == driver.streams[&stream].device),
            CUDA_ERROR_INVALID_HANDLE,
        )?;
        let mark = Some(driver.record(stream)?);
        driver.events.entry(event).and_modify(|event| event.mark = mark);
        Ok(())
    }

    #[injection(Fails)]
    fn cuEventQuery(driver: &mut Driver, event: CUevent) -> Outcome {
        driver.forbid_while_capturing()?;
        driver.mark_of(event)?.map_or(Ok(()), |mark| driver.poll(&mark))
    }

    #[injection(Reports, blocks)]
    fn cuEventSynchronize(driver: &mut Driver, event: CUevent) -> Outcome {
        driver.forbid_while_capturing()?;
        driver.mark_of(event)?.map_or(Ok(()), |mark| driver.reach(&mark))
    }

    #[injection(Fails)]
    fn cuEventElapsedTime(driver: &mut Driver, milliseconds: *mut f32, start: CUevent, end: CUevent) -> Outcome {
        let [start, end] = [start, end].map(|event| {
            let timed = driver.events.get(&(event as Handle)).filter(|event| event.is_timed);
            timed
                .and_then(|event| event.mark.as_ref())
                .ok_or(CUDA_ERROR_INVALID_HANDLE)?
                .reached
                .get()
                .copied()
                .ok_or(CUDA_ERROR_NOT_READY)
        });
        give(milliseconds, (end? - start?).as_secs_f32() * 1e3)
    }
);
