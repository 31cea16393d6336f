//! A caller's tensor wherever it lives: checked against what the driver knows of it, and reachable from both sides.

use std::any::Any;
use std::cell::RefCell;
use std::sync::Arc;

use bytemuck::Zeroable;

use super::Gpu;
use super::driver::{Call, DeviceMemory, DriverError, PinnedMemory};
use super::records::{Exchange, Transfer};
use crate::backend::{Accelerator, Bound, DeviceError, DeviceTensor};
use crate::error::{Message, Result, Status, require};
use crate::tensor::{Footprint, Memory, Target, Walk};

/// A tensor that kernels can reach, as the copy between it and its port.
#[derive(Clone, Copy)]
pub(crate) struct Remote {
    pub job: Exchange,
    kind: Memory,
}

impl Remote {
    /// Checks that a tensor is what its descriptor claims. `None` stands for ordinary host memory.
    ///
    /// It does not allocate, and so a view by names still needs its table.
    pub fn find(
        gpu: &Gpu,
        tensor: &Footprint<'_>,
        port: Target<'_>,
        message: &mut Message,
    ) -> Result<Option<Self>, Status> {
        let (Target { role, name, .. }, claimed, ours) = (port, tensor.memory, gpu.ordinal() as i32);
        if let Memory::Device(theirs) = claimed {
            require!(
                theirs == ours,
                message,
                TensorMismatch,
                "{role} '{name}': the tensor is on cuda:{theirs}, and the instance on cuda:{ours}; copy it there"
            );
        }
        let reach = &tensor.reach;
        if reach.is_empty() {
            return Ok(None);
        }
        let lowest = tensor.address.wrapping_add_signed(reach.start as i64);
        let look_up = || {
            let found = gpu.context.allocation_of(lowest)?;
            let last = lowest.wrapping_add(reach.len() as u64 - 1);
            Ok((!matches!(found.kind, Memory::Device(_)) || gpu.context.is_mapped(last)?, found))
        };
        let (is_mapped, found) =
            look_up().map_err(|cause: DriverError| message.fail(cause.status(), format_args!("{cause}")))?;
        let is_as_claimed = match (claimed, found.kind) {
            (Memory::Host, Memory::Host) => return Ok(None),
            (Memory::Device(theirs), Memory::Device(actual)) => theirs == actual,
            (Memory::Host | Memory::Pinned, Memory::Pinned)
            | (Memory::Host | Memory::Device(_) | Memory::Managed, Memory::Managed) => true,
            _ => false,
        };
        let actual = found.kind;
        require!(
            is_as_claimed,
            message,
            TensorMismatch,
            "{role} '{name}': the tensor is described as {claimed}, but its data is {actual}; correct its device"
        );
        let (needed, left) = (reach.len() as u64, found.bytes_left.unwrap_or(u64::MAX));
        require!(
            needed <= left,
            message,
            TensorMismatch,
            "{role} '{name}': the tensor spans {needed} bytes, but its allocation ends after {left}; \
             check its shape, strides and byte_offset"
        );
        require!(
            is_mapped,
            message,
            TensorMismatch,
            "{role} '{name}': the tensor spans {needed} bytes, and the last of them is not mapped; \
             check its shape, strides and byte_offset"
        );
        require!(
            actual != Memory::Managed || gpu.context.device.shares_managed_memory,
            message,
            TensorMismatch,
            "{role} '{name}': the tensor is in managed memory, which cuda:{ours} cannot share with the host or \
             between streams; use pinned memory, which a Jetson's GPU reads in place"
        );
        let Some(address) = found.address else {
            let text = format_args!(
                "{role} '{name}': the primary context of cuda:{ours} cannot reach the tensor; \
                 allocate it in that context"
            );
            return Err(message.fail(Status::TensorMismatch, text));
        };

        let mut job = Exchange::zeroed();
        (job.tensor.data, job.tensor.dtype) = (address.wrapping_sub(reach.start as u64).into(), tensor.dtype as u32);
        (job.dtype, job.len, job.writes_tensor) =
            (port.dtype as u32, port.shape.iter().product::<usize>() as u32, tensor.is_written.into());
        if let Walk::Strided(axes) = tensor.walk {
            job.tensor.rank = axes.len() as u32;
            job.axes
                .chunks_mut(2)
                .zip(axes)
                .for_each(|(pair, &(length, stride))| pair.copy_from_slice(&[length as i64, stride as i64]));
        }
        Ok(Some(Self { job, kind: found.kind }))
    }
}

/// Pinned memory through which a port's bytes pass between the host and a [`Remote`]. Each copy is waited for.
pub(crate) struct StagingBuffer {
    memory: RefCell<PinnedMemory>,
    pub gpu: Arc<Gpu>,
}

impl StagingBuffer {
    /// For ports of up to this size.
    pub fn new(gpu: Arc<Gpu>, bytes: usize) -> Call<Self> {
        Ok(Self { memory: PinnedMemory::new(&gpu.context, bytes)?.into(), gpu })
    }

    /// # Safety
    /// The tensor was found on this buffer's GPU, is still valid, and has a port of `packed.len()` bytes.
    pub unsafe fn load(&self, tensor: &Remote, packed: &mut [u8]) -> Call<()> {
        let staging = self.memory.borrow();
        // SAFETY: passed on from the caller.
        unsafe { self.carry(tensor, &staging, packed.len()) }?;
        packed.copy_from_slice(staging.part(0..packed.len()));
        Ok(())
    }

    /// # Safety
    /// As for [`StagingBuffer::load`].
    pub unsafe fn store(&self, tensor: &Remote, packed: &[u8]) -> Call<()> {
        let mut staging = self.memory.borrow_mut();
        staging.part_mut(0..packed.len()).copy_from_slice(packed);
        // SAFETY: passed on from the caller.
        unsafe { self.carry(tensor, &staging, packed.len()) }
    }

    unsafe fn carry(&self, tensor: &Remote, staging: &PinnedMemory, bytes: usize) -> Call<()> {
        let (queue, packed) = (self.gpu.stream.enter()?, staging.part(0..bytes).as_ptr() as u64);
        // SAFETY: the staging holds the port, the caller vouches for the tensor, and the copy is waited for here.
        let queued = unsafe { self.gpu.exchange(&queue, &Exchange { packed: packed.into(), ..tensor.job }) };
        queue.synchronize().and(queued)
    }
}

/// A bound tensor that kernels can reach.
pub(super) struct CudaTensor {
    remote: Remote,
    /// What `remote` points at, unless the tensor is packed.
    _layout: Option<DeviceMemory>,
    staging: StagingBuffer,
}

impl CudaTensor {
    /// `None` stands for ordinary host memory.
    pub fn new(gpu: Arc<Gpu>, tensor: &Footprint<'_>, port: Target<'_>) -> Result<Option<Self>> {
        let Some(mut remote) = Message::capture(|message| Remote::find(&gpu, tensor, port, message))? else {
            return Ok(None);
        };
        let words: &[u8] = match tensor.walk {
            Walk::Packed => &[],
            Walk::Strided(axes) => bytemuck::cast_slice(&remote.job.axes[..2 * axes.len()]),
            Walk::Table(offsets) => bytemuck::cast_slice(offsets),
        };
        let layout = (!words.is_empty()).then(|| gpu.stream.enter()?.stored(words)).transpose()?;
        remote.job.tensor.layout = layout.as_ref().map_or(0, |layout| layout.at(0)).into();
        let staging = StagingBuffer::new(gpu, remote.job.len as usize * port.dtype.size())?;
        Ok(Some(Self { remote, _layout: layout, staging }))
    }
}

impl DeviceTensor for CudaTensor {
    fn accelerator(&self) -> Arc<dyn Accelerator> {
        self.staging.gpu.clone()
    }

    /// Managed memory is not, since touching it would move its pages.
    fn is_host_accessible(&self) -> bool {
        self.remote.kind == Memory::Pinned
    }

    unsafe fn load(&self, packed: &mut [u8]) -> Result<(), DeviceError> {
        // SAFETY: passed on from the caller.
        Ok(unsafe { self.staging.load(&self.remote, packed) }?)
    }

    unsafe fn store(&self, packed: &[u8]) -> Result<(), DeviceError> {
        // SAFETY: passed on from the caller.
        Ok(unsafe { self.staging.store(&self.remote, packed) }?)
    }
}

impl Gpu {
    /// How this GPU's kernels reach a bound tensor, if they can.
    #[inline]
    pub fn transfer<const WRITES: bool>(&self, tensor: &Bound<WRITES>) -> Option<Transfer> {
        let tensor: &CudaTensor = (tensor.on_device()? as &dyn Any).downcast_ref()?;
        std::ptr::eq(&*tensor.staging.gpu, self).then_some(tensor.remote.job.tensor)
    }
}
