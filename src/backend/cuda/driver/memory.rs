//! Device memory, pinned host memory, and what the driver knows of a caller's pointer.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use bytemuck::Pod;
use cudarc::driver::sys::{CU_MEMHOSTALLOC_DEVICEMAP, CU_MEMHOSTALLOC_PORTABLE, CUmemorytype, CUpointer_attribute};

use super::{Call, Context, fetch};
use crate::tensor::Memory;

/// Its owner waits for the work that uses it before dropping it.
pub(crate) struct DeviceMemory {
    address: u64,
    context: Arc<Context>,
}

impl DeviceMemory {
    /// Its contents are undefined, and it is aligned to 256 bytes.
    pub fn new(context: &Arc<Context>, bytes: usize) -> Call<Self> {
        let current = context.enter()?;
        // SAFETY: the context is current. The driver refuses a size of zero.
        let address = fetch(0, |address| unsafe { current.api.cuMemAlloc_v2(address, bytes.max(1)) })?;
        Ok(Self { address, context: context.clone() })
    }

    pub fn at(&self, offset: usize) -> u64 {
        self.address + offset as u64
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        // SAFETY: freed once.
        self.context.release(|api| unsafe { api.cuMemFree_v2(self.address) });
    }
}

/// Zeroed host memory that kernels reach by the same addresses.
///
/// The device may be using one part while the host uses another, so it is only ever borrowed in parts. Its owner
/// borrows none that is in use, and waits for the work that uses it before dropping it.
pub(crate) struct PinnedMemory {
    start: NonNull<u8>,
    bytes: usize,
    context: Arc<Context>,
}

// SAFETY: it owns plain bytes.
unsafe impl Send for PinnedMemory {}

impl PinnedMemory {
    pub fn new(context: &Arc<Context>, bytes: usize) -> Call<Self> {
        let (current, flags) = (context.enter()?, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
        // SAFETY: the context is current, and success gives that many writable bytes.
        let start = unsafe {
            let start = fetch(null_mut(), |start| current.api.cuMemHostAlloc(start, bytes.max(1), flags))?.cast::<u8>();
            start.write_bytes(0, bytes);
            NonNull::new_unchecked(start)
        };
        Ok(Self { start, bytes, context: context.clone() })
    }

    pub fn at(&self, offset: usize) -> u64 {
        self.start.as_ptr() as u64 + offset as u64
    }

    pub fn part(&self, range: Range<usize>) -> &[u8] {
        assert!(range.start <= range.end && range.end <= self.bytes);
        // SAFETY: the range lies within it.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr().add(range.start), range.len()) }
    }

    pub fn part_mut(&mut self, range: Range<usize>) -> &mut [u8] {
        assert!(range.start <= range.end && range.end <= self.bytes);
        // SAFETY: the range lies within it.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr().add(range.start), range.len()) }
    }

    pub fn get<T: Pod>(&self, offset: usize) -> T {
        bytemuck::pod_read_unaligned(self.part(offset..offset + size_of::<T>()))
    }

    pub fn put<T: Pod>(&mut self, offset: usize, value: &T) {
        self.part_mut(offset..offset + size_of::<T>()).copy_from_slice(bytemuck::bytes_of(value));
    }
}

impl Drop for PinnedMemory {
    fn drop(&mut self) {
        // SAFETY: freed once.
        self.context.release(|api| unsafe { api.cuMemFreeHost(self.start.as_ptr().cast()) });
    }
}

/// The memory that a pointer leads into.
pub(crate) struct Allocation {
    /// What the driver does not know counts as host memory.
    pub kind: Memory,
    /// Where this context's kernels find the pointer's byte, if they can.
    pub address: Option<u64>,
    /// How many addresses are reserved from the pointer on, if the driver says. Not all need have memory behind them.
    pub bytes_left: Option<u64>,
}

impl Context {
    fn attributes<const N: usize>(&self, pointer: u64, mut attributes: [CUpointer_attribute; N]) -> Call<[u64; N]> {
        let mut values = [0u64; N];
        let mut places = values.each_mut().map(|value| std::ptr::from_mut(value).cast::<c_void>());
        let current = self.enter()?;
        // SAFETY: no attribute that is asked for takes more than eight bytes, and shorter ones fill the low end.
        unsafe { current.api.cuPointerGetAttributes(N as u32, attributes.as_mut_ptr(), places.as_mut_ptr(), pointer) }?;
        Ok(values)
    }

    /// Whether there is device memory behind an address.
    pub fn is_mapped(&self, pointer: u64) -> Call<bool> {
        self.attributes(pointer, [CUpointer_attribute::CU_POINTER_ATTRIBUTE_MAPPED]).map(|[is_mapped]| is_mapped != 0)
    }

    pub fn allocation_of(&self, pointer: u64) -> Call<Allocation> {
        use CUpointer_attribute::*;
        let attributes = [
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            CU_POINTER_ATTRIBUTE_IS_MANAGED,
            CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
            CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
            CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
            CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        ];
        let [memory_type, is_managed, ordinal, address, start, bytes] = self.attributes(pointer, attributes)?;
        let kind = match memory_type {
            _ if is_managed != 0 => Memory::Managed,
            _ if memory_type == CUmemorytype::CU_MEMORYTYPE_HOST as u64 => Memory::Pinned,
            0 => Memory::Host,
            _ => Memory::Device(ordinal as i32),
        };
        // Registered host memory may have one address on the host and another on the device.
        let offset = [pointer, address].into_iter().map(|at| at.wrapping_sub(start)).find(|&offset| offset < bytes);
        Ok(Allocation {
            kind,
            address: (address != 0).then_some(address),
            bytes_left: offset.map(|offset| bytes - offset),
        })
    }
}
