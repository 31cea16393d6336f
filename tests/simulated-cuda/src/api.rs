//! The driver's functions. Each signature is checked against the one that bindgen made of NVIDIA's cuda.h.
#![allow(non_snake_case)]

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::sync::Arc;

use cudarc::driver::sys::CUresult::*;
use cudarc::driver::sys::{self, *};

use crate::driver::Effect::{Fails, Reports};
use crate::driver::{DEVICES, Driver, Handle, Outcome, STACK, call, require};
use crate::graphs::Node;
use crate::kernels::{COMPUTE_CAPABILITY, MOST_SHARED_BYTES};
use crate::memory::{CAPACITY, Kind};
use crate::streams::{Event, Mark, Stream, Work};

/// Defines functions. Each states how it takes an injected error, and whether it blocks.
macro_rules! functions {
    ($($effect:ident $($blocks:ident)? : $name:ident($($argument:ident: $type:ty),*) |$driver:pat_param| $body:expr;)*) => {$(
        const _: unsafe fn($($type),*) -> CUresult = sys::$name;

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> CUresult {
            let blocks = !stringify!($($blocks)?).is_empty();
            // SAFETY: the caller passes the pointers that cuda.h asks for.
            #[allow(unused_unsafe, clippy::macro_metavars_in_unsafe)]
            call(stringify!($name), $effect, blocks, |$driver: &mut Driver| unsafe { $body })
        }
    )*};
}

/// Writes a result that the caller must have made room for.
unsafe fn give<T>(place: *mut T, value: T) -> Outcome {
    // SAFETY: passed on from the caller.
    require(!place.is_null(), CUDA_ERROR_INVALID_VALUE).map(|()| unsafe { place.write_unaligned(value) })
}

unsafe fn list<'a, T>(start: *const T, count: usize) -> &'a [T] {
    // SAFETY: passed on from the caller.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, count) } }
}

// Devices and contexts.
functions! {
    Fails: cuInit(flags: c_uint) |driver| require(flags == 0, CUDA_ERROR_INVALID_VALUE).map(|()| driver.is_initialised = true);
    Fails: cuDriverGetVersion(version: *mut c_int) |driver| give(version, driver.version);
    Fails: cuDeviceGetCount(count: *mut c_int) |_| give(count, DEVICES as c_int);
    Fails: cuDeviceGet(device: *mut CUdevice, ordinal: c_int) |_| Driver::device(ordinal).and_then(|_| give(device, ordinal));
    Fails: cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice) |_| Driver::device(device).and_then(|_| give(bytes, CAPACITY));
    Fails: cuDeviceGetName(name: *mut c_char, len: c_int, device: CUdevice) |_| {
        Driver::device(device).map(|_| write_text(name, len as usize, "Simulated GPU"))
    };
    Fails: cuDeviceGetAttribute(value: *mut c_int, attribute: CUdevice_attribute, device: CUdevice) |_| {
        Driver::device(device)?;
        give(value, match attribute {
            CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => COMPUTE_CAPABILITY[0],
            CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR => COMPUTE_CAPABILITY[1],
            CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT => 4,
            _ => return Err(CUDA_ERROR_NOT_SUPPORTED),
        })
    };
    Fails: cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice) |driver| {
        let device = Driver::device(device)?;
        give(context, Driver::context_handle(device) as _).map(|()| driver.contexts[device].references += 1)
    };
    Reports: cuDevicePrimaryCtxRelease_v2(device: CUdevice) |driver| driver.release_context(Driver::device(device)?);
    Fails: cuCtxPushCurrent_v2(context: CUcontext) |driver| {
        driver.device_of(context as Handle).map(|device| STACK.with_borrow_mut(|stack| stack.push(device)))
    };
    Reports: cuCtxPopCurrent_v2(context: *mut CUcontext) |_| {
        let device = STACK.with_borrow_mut(Vec::pop).ok_or(CUDA_ERROR_INVALID_CONTEXT)?;
        give(context, Driver::context_handle(device) as _).or(Ok(()))
    };
    Fails: cuCtxGetCurrent(context: *mut CUcontext) |_| {
        give(context, STACK.with_borrow(|stack| stack.last().map_or(0, |&device| Driver::context_handle(device))) as _)
    };
    Reports blocks: cuCtxSynchronize() |driver| {
        let device = driver.forbid_while_capturing().and(driver.current())?;
        let streams = Vec::from_iter(driver.streams.iter().filter(|(_, it)| it.device == device).map(|(&stream, _)| stream));
        streams.into_iter().try_for_each(|stream| if driver.streams.contains_key(&stream) { driver.finish(stream) } else { Ok(()) })
    };
}

// Memory.
functions! {
    Fails: cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize) |driver| give(address, driver.allocate(bytes, Kind::Device)?);
    Fails: cuMemAllocManaged(address: *mut CUdeviceptr, bytes: usize, _flags: c_uint) |driver| give(address, driver.allocate(bytes, Kind::Managed)?);
    Fails: cuMemHostAlloc(pointer: *mut *mut c_void, bytes: usize, _flags: c_uint) |driver| give(pointer, driver.allocate(bytes, Kind::Pinned)? as _);
    Reports: cuMemFree_v2(address: CUdeviceptr) |driver| driver.release(|driver| driver.memory.free(address, false));
    Reports: cuMemFreeHost(pointer: *mut c_void) |driver| driver.release(|driver| driver.memory.free(pointer as u64, true));
    Fails: cuMemcpyDtoDAsync_v2(to: CUdeviceptr, from: CUdeviceptr, bytes: usize, stream: CUstream) |driver| driver.copy(to, from, bytes, stream);
    Fails: cuMemcpyHtoDAsync_v2(to: CUdeviceptr, from: *const c_void, bytes: usize, stream: CUstream) |driver| {
        if driver.memory.find(from as u64).is_some() {
            return driver.copy(to, from as u64, bytes, stream);
        }
        let stream = driver.memory.check(to, bytes).and(driver.own_stream(stream as Handle))?;
        driver.enqueue(stream, Work::Upload(to, list(from.cast(), bytes).into()))
    };
    Fails blocks: cuMemcpyDtoHAsync_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize, stream: CUstream) |driver| {
        if driver.memory.find(to as u64).is_some() {
            return driver.copy(to as u64, from, bytes, stream);
        }
        // To pageable memory it is synchronous.
        let stream = driver.memory.check(from, bytes).and(driver.own_stream(stream as Handle))?;
        driver.finish(stream).map(|()| to.cast::<u8>().copy_from(driver.memory.bytes(from, bytes).as_ptr(), bytes))
    };
    Fails: cuMemsetD32Async(to: CUdeviceptr, value: c_uint, count: usize, stream: CUstream) |driver| {
        require(to.is_multiple_of(4), CUDA_ERROR_INVALID_VALUE).and(driver.memory.check(to, 4 * count))?;
        driver.enqueue(driver.own_stream(stream as Handle)?, Work::Node(Node::Set { to, value, count }))
    };
    Fails: cuPointerGetAttributes(count: c_uint, attributes: *mut CUpointer_attribute, data: *mut *mut c_void, pointer: CUdeviceptr) |driver| {
        use CUpointer_attribute::*;
        let (device, found) = (driver.healthy()?, driver.memory.find(pointer));
        let kind = found.map(|it| it.kind);
        list(attributes, count as usize).iter().zip(list(data, count as usize)).try_for_each(|(attribute, &place)| match attribute {
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE => give(place.cast(), kind.map_or(0u32, |kind| if kind == Kind::Pinned { 1 } else { 2 })),
            CU_POINTER_ATTRIBUTE_IS_MANAGED => give(place.cast(), u32::from(kind == Some(Kind::Managed))),
            CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL => give(place.cast(), found.map_or(-2, |it| it.device as c_int)),
            CU_POINTER_ATTRIBUTE_RANGE_START_ADDR => give(place.cast(), found.map_or(0, |it| it.start)),
            CU_POINTER_ATTRIBUTE_RANGE_SIZE => give(place.cast(), found.map_or(0, |it| it.bytes)),
            CU_POINTER_ATTRIBUTE_DEVICE_POINTER => {
                give(place.cast(), if found.is_some_and(|it| it.kind != Kind::Device || it.device == device) { pointer } else { 0 })
            }
            _ => Err(CUDA_ERROR_NOT_SUPPORTED),
        })
    };
}

// Streams and events.
functions! {
    Fails: cuStreamCreate(stream: *mut CUstream, flags: c_uint) |driver| {
        let (device, handle) = (driver.healthy()?, driver.new_handle());
        give(stream, handle as _).map(|()| drop(driver.streams.insert(handle, Stream::new(device, flags & 1 == 0))))
    };
    Reports: cuStreamDestroy_v2(stream: CUstream) |driver| {
        let stream = require(stream as Handle > 2, CUDA_ERROR_INVALID_HANDLE).and(driver.resolve(stream as Handle))?;
        driver.stream_mut(stream).is_destroyed = true;
        driver.forget_if_done(stream);
        driver.healthy().map(drop)
    };
    Reports blocks: cuStreamSynchronize(stream: CUstream) |driver| {
        let stream = driver.resolve(stream as Handle)?;
        driver.forbid_while_capturing().and_then(|()| driver.finish(stream))
    };
    Fails: cuStreamWaitEvent(stream: CUstream, event: CUevent, _flags: c_uint) |driver| {
        let (stream, mark) = (driver.healthy().and(driver.resolve(stream as Handle))?, driver.mark_of(event)?);
        mark.map_or(Ok(()), |mark| driver.enqueue(stream, Work::Wait(mark)))
    };
    Fails: cuStreamWaitValue32_v2(stream: CUstream, address: CUdeviceptr, value: u32, flags: c_uint) |driver| {
        require(flags == 0, CUDA_ERROR_NOT_SUPPORTED).and(driver.memory.check(address, 4))?;
        driver.enqueue(driver.own_stream(stream as Handle)?, Work::WaitForWord(address, value))
    };
    Fails: cuEventCreate(event: *mut CUevent, flags: c_uint) |driver| {
        let (device, handle) = (driver.healthy()?, driver.new_handle());
        give(event, handle as _).map(|()| drop(driver.events.insert(handle, Event { device, is_timed: flags & 2 == 0, mark: None })))
    };
    Reports: cuEventDestroy_v2(event: CUevent) |driver| {
        driver.events.remove(&(event as Handle)).ok_or(CUDA_ERROR_INVALID_HANDLE).and(driver.healthy()).map(drop)
    };
    Fails: cuEventRecord(event: CUevent, stream: CUstream) |driver| {
        let (stream, event) = (driver.healthy().and(driver.resolve(stream as Handle))?, event as Handle);
        require(driver.events.get(&event).is_some_and(|it| it.device == driver.streams[&stream].device), CUDA_ERROR_INVALID_HANDLE)?;
        let mark = Some(driver.record(stream)?);
        driver.events.entry(event).and_modify(|event| event.mark = mark);
        Ok(())
    };
    Fails: cuEventQuery(event: CUevent) |driver| driver.mark_of(event)?.map_or(Ok(()), |mark| driver.poll(&mark));
    Reports blocks: cuEventSynchronize(event: CUevent) |driver| {
        driver.forbid_while_capturing()?;
        driver.mark_of(event)?.map_or(Ok(()), |mark| driver.reach(&mark))
    };
    Fails: cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent) |driver| {
        let [start, end] = [start, end].map(|event| {
            let timed = driver.events.get(&(event as Handle)).filter(|event| event.is_timed);
            timed.and_then(|event| event.mark.as_ref()).ok_or(CUDA_ERROR_INVALID_HANDLE)?.reached.get().copied().ok_or(CUDA_ERROR_NOT_READY)
        });
        give(milliseconds, (end? - start?).as_secs_f32() * 1e3)
    };
}

// Modules and launches.
functions! {
    Fails: cuModuleLoadDataEx(module: *mut CUmodule, image: *const c_void, count: c_uint, options: *mut CUjit_option, values: *mut *mut c_void) |driver| {
        let device = driver.forbid_while_capturing().and(driver.healthy())?;
        let option = |wanted| list(options, count as usize).iter().position(|&option| option == wanted).map(|nth| *values.add(nth));
        let loaded = driver.load_module(device, &CStr::from_ptr(image.cast()).to_string_lossy()).map_err(|(code, log)| {
            let room = option(CUjit_option::CU_JIT_ERROR_LOG_BUFFER).zip(option(CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES));
            room.into_iter().for_each(|(buffer, bytes)| write_text(buffer.cast(), bytes as usize, &log));
            code
        });
        give(module, loaded? as _)
    };
    Reports: cuModuleUnload(module: CUmodule) |driver| driver.release(|driver| {
        driver.functions.retain(|_, function| function.module != module as Handle);
        driver.modules.remove(&(module as Handle)).map(drop).ok_or(CUDA_ERROR_INVALID_HANDLE)
    });
    Fails: cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char) |driver| {
        driver.healthy()?;
        give(function, driver.find_function(module as Handle, &CStr::from_ptr(name).to_string_lossy())? as _)
    };
    Fails: cuFuncSetAttribute(function: CUfunction, attribute: CUfunction_attribute, value: c_int) |driver| {
        require(attribute == CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, CUDA_ERROR_NOT_SUPPORTED)?;
        require(value as u32 <= MOST_SHARED_BYTES, CUDA_ERROR_INVALID_VALUE).and(driver.healthy())?;
        driver.functions.get_mut(&(function as Handle)).map(|it| it.allowed_shared_bytes = value as u32).ok_or(CUDA_ERROR_INVALID_HANDLE)
    };
    Fails: cuLaunchKernel(function: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint, block_y: c_uint,
        block_z: c_uint, shared_bytes: c_uint, stream: CUstream, arguments: *mut *mut c_void, extra: *mut *mut c_void) |driver| {
        require(extra.is_null(), CUDA_ERROR_NOT_SUPPORTED)?;
        let mut launch = driver.prepare_launch(function as Handle, [grid_x, grid_y, grid_z], [block_x, block_y, block_z], shared_bytes)?;
        for (nth, place) in launch.parameters().into_iter().enumerate() {
            launch.arguments[place.clone()].copy_from_slice(list((*arguments.add(nth)).cast(), place.len()));
        }
        driver.enqueue(driver.own_stream(stream as Handle)?, Work::Node(Node::Launch(Arc::new(launch))))
    };
}

// Graphs.
functions! {
    Fails: cuStreamBeginCapture_v2(stream: CUstream, mode: CUstreamCaptureMode) |driver| driver.begin_capture(stream as Handle, None, is_relaxed(mode));
    Fails: cuStreamBeginCaptureToGraph(stream: CUstream, graph: CUgraph, _dependencies: *const CUgraphNode, _edges: *const CUgraphEdgeData,
        count: usize, mode: CUstreamCaptureMode) |driver| {
        require(driver.has_conditionals() && count == 0, CUDA_ERROR_NOT_SUPPORTED)?;
        driver.begin_capture(stream as Handle, Some(graph as Handle), is_relaxed(mode))
    };
    Reports: cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph) |driver| {
        let captured = driver.end_capture(stream as Handle);
        give(graph, captured.unwrap_or(0) as _).and(captured.map(drop))
    };
    Fails: cuStreamGetCaptureInfo_v2(stream: CUstream, status: *mut CUstreamCaptureStatus, _id: *mut u64, graph: *mut CUgraph,
        dependencies: *mut *const CUgraphNode, count: *mut usize) |driver| {
        use CUstreamCaptureStatus::*;
        match &driver.streams[&driver.own_stream(stream as Handle)?].capture {
            None => give(status, CU_STREAM_CAPTURE_STATUS_NONE),
            Some(capture) if capture.is_invalidated => give(status, CU_STREAM_CAPTURE_STATUS_INVALIDATED),
            Some(capture) => {
                let _optional = (give(graph, capture.graph as _), give(dependencies, capture.tail.as_ptr().cast()), give(count, capture.tail.len()));
                give(status, CU_STREAM_CAPTURE_STATUS_ACTIVE)
            }
        }
    };
    Fails: cuStreamUpdateCaptureDependencies(stream: CUstream, dependencies: *mut CUgraphNode, count: usize, flags: c_uint) |driver| {
        let stream = require(flags == 1, CUDA_ERROR_NOT_SUPPORTED).and(driver.own_stream(stream as Handle))?;
        driver.stream_mut(stream).capture.as_mut().map(|it| it.tail = list(dependencies.cast(), count).into()).ok_or(CUDA_ERROR_ILLEGAL_STATE)
    };
    Fails: cuGraphConditionalHandleCreate(handle: *mut CUgraphConditionalHandle, graph: CUgraph, context: CUcontext, _default: c_uint, flags: c_uint) |driver| {
        require(flags == 0, CUDA_ERROR_NOT_SUPPORTED).and(driver.device_of(context as Handle))?;
        give(handle, driver.new_conditional_value(graph as Handle)?)
    };
    Fails: cuGraphAddNode(node: *mut CUgraphNode, graph: CUgraph, dependencies: *const CUgraphNode, count: usize, parameters: *mut CUgraphNodeParams) |driver| {
        let CUgraphNodeParams { type_, reserved0, __bindgen_anon_1: union, reserved2 } = &mut *parameters;
        require(*type_ == CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL, CUDA_ERROR_NOT_SUPPORTED)?;
        let unused = &union.reserved1[size_of::<CUDA_CONDITIONAL_NODE_PARAMS>() / 8..];
        let is_zeroed = *reserved0 == [0; 3] && *reserved2 == 0 && unused.iter().all(|&word| word == 0);
        let conditional = &mut union.conditional;
        require(is_zeroed && conditional.size == 1, CUDA_ERROR_INVALID_VALUE).and(driver.device_of(conditional.ctx as Handle))?;
        let repeats = conditional.type_ == CUgraphConditionalNodeType::CU_GRAPH_COND_TYPE_WHILE;
        let [added, body] = driver.add_conditional(graph as Handle, list(dependencies.cast(), count), conditional.handle, repeats)?;
        conditional.phGraph_out = Box::leak(Box::new(body as CUgraph));
        give(node, added as _)
    };
    Fails: cuGraphInstantiateWithFlags(executable: *mut CUgraphExec, graph: CUgraph, flags: u64) |driver| {
        let device = require(flags == 0, CUDA_ERROR_NOT_SUPPORTED).and(driver.healthy())?;
        let (nodes, handle) = (driver.instantiate(graph as Handle)?, driver.new_handle());
        give(executable, handle as _).map(|()| drop(driver.executables.insert(handle, (device, nodes))))
    };
    Fails: cuGraphLaunch(executable: CUgraphExec, stream: CUstream) |driver| {
        let stream = driver.own_stream(stream as Handle)?;
        let (device, nodes) = driver.executables.get(&(executable as Handle)).cloned().ok_or(CUDA_ERROR_INVALID_VALUE)?;
        require(device == driver.streams[&stream].device, CUDA_ERROR_INVALID_VALUE).and(driver.forbid_capture(stream))?;
        nodes.into_iter().try_for_each(|node| driver.enqueue(stream, Work::Node(node)))
    };
    Reports: cuGraphExecDestroy(executable: CUgraphExec) |driver| driver.executables.remove(&(executable as Handle)).map(drop).ok_or(CUDA_ERROR_INVALID_VALUE);
    Reports: cuGraphDestroy(graph: CUgraph) |driver| driver.destroy_graph(graph as Handle);
}

fn is_relaxed(mode: CUstreamCaptureMode) -> bool {
    mode == CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED
}

impl Driver {
    fn allocate(&mut self, bytes: usize, kind: Kind) -> Outcome<u64> {
        let device = self.forbid_while_capturing().and(self.healthy())?;
        self.memory.allocate(bytes, kind, device)
    }

    /// Releases something, even in a context that has faulted.
    fn release(&mut self, release: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        self.forbid_while_capturing().and(self.current())?;
        release(self).and(self.healthy().map(drop))
    }

    fn copy(&mut self, to: u64, from: u64, bytes: usize, stream: CUstream) -> Outcome {
        self.memory.check(to, bytes).and(self.memory.check(from, bytes))?;
        self.enqueue(self.own_stream(stream as Handle)?, Work::Node(Node::Copy { to, from, bytes }))
    }

    fn mark_of(&self, event: CUevent) -> Outcome<Option<Mark>> {
        self.events.get(&(event as Handle)).map(|event| event.mark.clone()).ok_or(CUDA_ERROR_INVALID_HANDLE)
    }
}

/// Writes as much of a text as fits, with its NUL.
unsafe fn write_text(buffer: *mut c_char, room: usize, text: &str) {
    for (nth, byte) in text.bytes().take(room.saturating_sub(1)).chain([0]).take(room).enumerate() {
        // SAFETY: the caller promises that much room.
        unsafe { buffer.add(nth).write(byte as c_char) };
    }
}

/// Texts must outlive the call, and there are few of them.
fn lasting_text(text: String) -> *const c_char {
    static TEXTS: std::sync::Mutex<Vec<CString>> = std::sync::Mutex::new(Vec::new());
    let (mut texts, text) = (TEXTS.lock().unwrap(), CString::new(text).unwrap_or_default());
    if !texts.contains(&text) {
        texts.push(text.clone());
    }
    texts.iter().find(|known| **known == text).map_or(std::ptr::null(), |known| known.as_ptr())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGetErrorName(code: CUresult, text: *mut *const c_char) -> CUresult {
    // SAFETY: the caller has room for the pointer.
    unsafe { give(text, lasting_text(format!("{code:?}"))) }.err().unwrap_or(CUDA_SUCCESS)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGetErrorString(code: CUresult, text: *mut *const c_char) -> CUresult {
    let words = format!("simulated {code:?}").replace("CUDA_ERROR_", "").replace('_', " ").to_lowercase();
    // SAFETY: the caller has room for the pointer.
    unsafe { give(text, lasting_text(words)) }.err().unwrap_or(CUDA_SUCCESS)
}
