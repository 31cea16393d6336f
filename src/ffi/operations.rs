//! Operations and CUDA ordering
//!
//! A submit call that succeeds means only "accepted"; spinal_instance_wait has the result. On the CPU the same calls
//! work, and are complete on return. A null `operation` drops the id.

use std::ffi::c_void;

use super::boundary::{Handle, known_flags, offer, present, timeout};
use super::errors::spinal_status;
use super::instance::spinal_instance;
use super::tensors::{converts, take_tensor};
use crate::error::{Message, Status, require};
use crate::tensor::dlpack::{DLManagedTensorVersioned, DLTensor};
use crate::{CudaSync, Operation};

/// Names submitted work. It is never 0, and expires after 64 later operations.
pub type spinal_operation = u64;

/// A flag that says that `stream` is present. A stream of 0 is then CUDA's default stream.
pub const SPINAL_CUDA_STREAM: u64 = 1;
/// A flag that says that the event is present.
pub const SPINAL_CUDA_EVENT: u64 = 2;

/// What must finish before Spinal touches the data. Null or {0} declares data that is complete already. The wait
/// happens on the GPU and is fixed at submit, so the event may be recorded again at once.
#[repr(C)]
pub struct spinal_cuda_sync {
    pub flags: u64,
    /// A CUstream, whose work so far is waited for.
    pub stream: *mut c_void,
    /// A CUevent.
    pub wait_event: *mut c_void,
}

/// What is ordered after the results. Null or {0} is nothing.
#[repr(C)]
pub struct spinal_cuda_signal {
    pub flags: u64,
    /// A CUstream, whose later work waits for the results.
    pub stream: *mut c_void,
    /// A CUevent, which is recorded after them.
    pub record_event: *mut c_void,
}

unsafe fn order(
    flags: u64,
    stream: *mut c_void,
    event: *mut c_void,
    message: &mut Message,
) -> Result<CudaSync, Status> {
    known_flags(flags.try_into().unwrap_or(u32::MAX), (SPINAL_CUDA_STREAM | SPINAL_CUDA_EVENT) as u32, message)?;
    let (has_stream, has_event) = (flags & SPINAL_CUDA_STREAM != 0, flags & SPINAL_CUDA_EVENT != 0);
    require!(has_stream || stream.is_null(), message, InvalidArgument, "a stream was given without SPINAL_CUDA_STREAM");
    require!(has_event != event.is_null(), message, InvalidArgument, "an event and SPINAL_CUDA_EVENT go together");
    let order = if has_stream { CudaSync::NONE.stream(stream) } else { CudaSync::NONE };
    Ok(if has_event { order.event(event) } else { order })
}

pub(super) unsafe fn take_sync(sync: *const spinal_cuda_sync, message: &mut Message) -> Result<CudaSync, Status> {
    sync.as_ref().map_or(Ok(CudaSync::NONE), |sync| order(sync.flags, sync.stream, sync.wait_event, message))
}

unsafe fn take_signal(signal: *const spinal_cuda_signal, message: &mut Message) -> Result<CudaSync, Status> {
    signal
        .as_ref()
        .map_or(Ok(CudaSync::NONE), |signal| order(signal.flags, signal.stream, signal.record_event, message))
}

/// Submits a tick on binding set `set`. SPINAL_BUSY means that too many operations are unfinished: 64, or as few as 4
/// where the ports are large. Real-time on the CPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_instance_submit(
    instance: *mut spinal_instance,
    set: u32,
    sync: *const spinal_cuda_sync,
    signal: *const spinal_cuda_signal,
    operation: *mut spinal_operation,
) -> spinal_status {
    spinal_instance::real_time(instance, |it| {
        let (producer, consumer) = (take_sync(sync, &mut it.message)?, take_signal(signal, &mut it.message)?);
        it.submit(set as usize, producer, consumer).map(|id| offer(operation, id.0))
    })
}

/// Submits spinal_instance_write. Keep the data alive and unchanged until the operation is complete.
/// Real-time on the CPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_instance_submit_write(
    instance: *mut spinal_instance,
    input: usize,
    tensor: *const DLTensor,
    flags: u32,
    sync: *const spinal_cuda_sync,
    operation: *mut spinal_operation,
) -> spinal_status {
    spinal_instance::real_time(instance, |it| {
        let message = &mut it.message;
        let (tensor, convert, producer) =
            (take_tensor(tensor, message)?, converts(flags, message)?, take_sync(sync, message)?);
        it.submit_write(input, &tensor, convert, producer).map(|id| offer(operation, id.0))
    })
}

/// Submits spinal_instance_read. `sync` names work that still uses the tensor. Keep the data alive and unused until the
/// operation is complete. Real-time on the CPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_instance_submit_read(
    instance: *mut spinal_instance,
    output: usize,
    tensor: *const DLTensor,
    flags: u32,
    sync: *const spinal_cuda_sync,
    signal: *const spinal_cuda_signal,
    operation: *mut spinal_operation,
) -> spinal_status {
    spinal_instance::real_time(instance, |it| {
        let message = &mut it.message;
        let (mut tensor, convert) = (take_tensor(tensor, message)?, converts(flags, message)?);
        let (producer, consumer) = (take_sync(sync, message)?, take_signal(signal, message)?);
        it.submit_read(output, &mut tensor, convert, producer, consumer).map(|id| offer(operation, id.0))
    })
}

/// Submits a write from a tensor that Spinal then owns; keep its data unchanged. Its deleter runs exactly once, after
/// its last use, in spinal_instance_collect or spinal_instance_free. On failure the caller still owns it: SPINAL_BUSY
/// means that 64 tensors await collection. Real-time on the CPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_instance_give(
    instance: *mut spinal_instance,
    input: usize,
    tensor: *mut DLManagedTensorVersioned,
    flags: u32,
    sync: *const spinal_cuda_sync,
    operation: *mut spinal_operation,
) -> spinal_status {
    spinal_instance::real_time(instance, |it| {
        let message = &mut it.message;
        let (tensor, convert, producer) =
            (present(tensor, "tensor", message)?, converts(flags, message)?, take_sync(sync, message)?);
        it.give(input, tensor, convert, producer).map(|id| offer(operation, id.0))
    })
}

/// Returns an operation's result, or SPINAL_TIMEOUT, which cancels nothing and frees nothing. A timeout of 0 polls, and
/// a negative one waits for ever. Real-time on the CPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_instance_wait(
    instance: *mut spinal_instance,
    operation: spinal_operation,
    timeout_ns: i64,
) -> spinal_status {
    spinal_instance::real_time(instance, |it| it.wait(Operation(operation), timeout(timeout_ns)))
}
