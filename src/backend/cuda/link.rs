//! A caller's tensor wherever it lives: checked against what the driver knows of it, and reachable from both sides.

use std::cell::RefCell;
use std::sync::Arc;

use bytemuck::Zeroable;

use super::Gpu;
use super::driver::{Call, DeviceMemory, PinnedMemory};
use super::records::{Exchange, Transfer};
use crate::error::{Message, Result, Status, require};
use crate::tensor::{Memory, Target, View, Walk};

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
    pub fn find<const WRITES: bool>(
        gpu: &Gpu,
        view: &View<'_, WRITES>,
        port: Target<'_>,
        message: &mut Message,
    ) -> Result<Option<Self>, Status> {
        let (Target { role, name, .. }, claimed, ours) = (port, view.memory(), gpu.ordinal() as i32);
        if let Memory::Device(theirs) = claimed {
            require!(
                theirs == ours,
                message,
                TensorMismatch,
                "{role} '{name}': the tensor is on cuda:{theirs}, and the instance on cuda:{ours}; copy it there"
            );
        }
        let reach = view.reach();
        if reach.is_empty() {
            return Ok(None);
        }
        let lowest = view.address().wrapping_add_signed(reach.start as i64);
        let found =
            gpu.context.allocation_of(lowest).map_err(|cause| message.fail(cause.status(), format_args!("{cause}")))?;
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
        let Some(address) = found.address else {
            let text = format_args!(
                "{role} '{name}': the primary context of cuda:{ours} cannot reach the tensor; \
                 allocate it in that context"
            );
            return Err(message.fail(Status::TensorMismatch, text));
        };

        let mut job = Exchange::zeroed();
        (job.tensor.data, job.tensor.dtype) = (address.wrapping_sub(reach.start as u64).into(), view.dtype() as u32);
        (job.dtype, job.len, job.writes_tensor) =
            (port.dtype as u32, port.shape.iter().product::<usize>() as u32, WRITES.into());
        if let Walk::Strided(axes) = view.walk() {
            job.tensor.rank = axes.len() as u32;
            job.axes
                .chunks_mut(2)
                .zip(axes)
                .for_each(|(pair, &(length, stride))| pair.copy_from_slice(&[length as i64, stride as i64]));
        }
        Ok(Some(Self { job, kind: found.kind }))
    }
}

/// Carries a port's bytes between the host and a [`Remote`], and waits for them.
pub(crate) struct Courier {
    staging: RefCell<PinnedMemory>,
    pub gpu: Arc<Gpu>,
}

impl Courier {
    /// For ports of up to this size.
    pub fn new(gpu: Arc<Gpu>, bytes: usize) -> Call<Self> {
        Ok(Self { staging: PinnedMemory::new(&gpu.context, bytes)?.into(), gpu })
    }

    /// # Safety
    /// The tensor was found on this courier's GPU, is still valid, and has a port of `packed.len()` bytes.
    pub unsafe fn load(&self, tensor: &Remote, packed: &mut [u8]) -> Call<()> {
        let staging = self.staging.borrow();
        // SAFETY: passed on from the caller.
        unsafe { self.carry(tensor, &staging, packed.len()) }?;
        packed.copy_from_slice(staging.part(0..packed.len()));
        Ok(())
    }

    /// # Safety
    /// As for [`Courier::load`].
    pub unsafe fn store(&self, tensor: &Remote, packed: &[u8]) -> Call<()> {
        let mut staging = self.staging.borrow_mut();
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

/// A bound tensor. If only a GPU can reach it, loading and storing block.
pub(crate) struct Link<const WRITES: bool> {
    view: View<'static, WRITES>,
    far: Option<Box<Far>>,
}

pub(crate) type Input = Link<false>;
pub(crate) type Output = Link<true>;

struct Far {
    remote: Remote,
    /// What `remote` points at, unless the tensor is packed.
    _layout: Option<DeviceMemory>,
    courier: Courier,
}

impl<const WRITES: bool> Link<WRITES> {
    /// `home` is the GPU that the pipeline runs on. Without one, the tensor's own is opened if it has one.
    pub fn new(view: View<'static, WRITES>, port: Target<'_>, home: Option<&Arc<Gpu>>) -> Result<Self> {
        let gpu = match home {
            Some(gpu) => Some(gpu.clone()),
            None => Gpu::of(view.memory())?,
        };
        let Some(gpu) = gpu else { return Ok(Self { view, far: None }) };
        let Some(mut remote) = Message::capture(|message| Remote::find(&gpu, &view, port, message))? else {
            return Ok(Self { view, far: None });
        };
        let words: &[u8] = match view.walk() {
            Walk::Packed => &[],
            Walk::Strided(axes) => bytemuck::cast_slice(&remote.job.axes[..2 * axes.len()]),
            Walk::Table(offsets) => bytemuck::cast_slice(offsets),
        };
        let layout = (!words.is_empty()).then(|| gpu.stream.enter()?.stored(words)).transpose()?;
        remote.job.tensor.layout = layout.as_ref().map_or(0, |layout| layout.at(0)).into();
        let courier = Courier::new(gpu, remote.job.len as usize * port.dtype.size())?;
        Ok(Self { view, far: Some(Box::new(Far { remote, _layout: layout, courier })) })
    }

    pub fn gpu(&self) -> Option<&Arc<Gpu>> {
        self.far.as_ref().map(|far| &far.courier.gpu)
    }

    /// How a GPU's kernels reach it, if they can.
    #[inline]
    pub fn transfer(&self, gpu: &Arc<Gpu>) -> Option<Transfer> {
        self.far.as_ref().filter(|far| Arc::ptr_eq(&far.courier.gpu, gpu)).map(|far| far.remote.job.tensor)
    }

    /// Managed memory counts, since on a Jetson the host must not touch it while any kernel runs.
    #[inline]
    fn out_of_reach(&self) -> Option<&Far> {
        self.far.as_deref().filter(|far| far.remote.kind != Memory::Pinned)
    }
}

impl Input {
    /// Fills the port's bytes from the tensor.
    #[inline]
    pub fn load(&self, packed: &mut [u8]) -> Call<()> {
        match self.out_of_reach() {
            // SAFETY: the view's contract keeps the tensor valid, and the staging has exactly the port's size.
            Some(far) => return unsafe { far.courier.load(&far.remote, packed) },
            None => self.view.load(packed),
        }
        Ok(())
    }
}

impl Output {
    /// Fills the tensor from the port's bytes.
    #[inline]
    pub fn store(&self, packed: &[u8]) -> Call<()> {
        match self.out_of_reach() {
            // SAFETY: as in `load`.
            Some(far) => return unsafe { far.courier.store(&far.remote, packed) },
            None => self.view.store(packed),
        }
        Ok(())
    }
}
