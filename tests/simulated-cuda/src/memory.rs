//! All memory that kernels can reach: one file, mapped twice.
//!
//! Programs get addresses in the first mapping, where only pinned and managed pages are accessible. The driver and
//! its kernels use the second.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use cudarc::driver::sys::CUresult::*;

use crate::driver::{Outcome, require};

/// No address is given out twice.
pub const BYTES: usize = 64 << 30;
/// What one device holds.
pub const CAPACITY: usize = 4 << 30;
/// A multiple of every page size.
pub const GRANULE: usize = 64 << 10;
/// The bytes after an allocation that are watched for stray writes.
const MARGIN: usize = 256;
/// How much freed memory stays poisoned and watched.
const QUARANTINE_BYTES: usize = 64 << 20;
/// As a float it is NaN, and as an integer -1.
const POISON: u8 = 0xff;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Device,
    Pinned,
    Managed,
}

#[derive(Clone, Copy)]
pub struct Allocation {
    pub start: u64,
    pub bytes: usize,
    /// The addresses that belong to it. They are more than its bytes if it was mapped into a reservation.
    pub reserved: usize,
    pub kind: Kind,
    pub device: usize,
}

pub struct Memory {
    /// The address by which programs and kernels know the first byte.
    pub base: u64,
    contents: &'static mut [u8],
    used: usize,
    pub allocations: BTreeMap<u64, Allocation>,
    /// The start and size of each range that a program has reserved.
    pub reservations: BTreeMap<u64, usize>,
    quarantine: VecDeque<Range<usize>>,
    quarantined_bytes: usize,
    stray_writes: usize,
}

impl Memory {
    pub fn new() -> Self {
        // SAFETY: both mappings are new, cover the whole file, and are never unmapped.
        let (base, contents) = unsafe {
            let file = libc::memfd_create(c"simulated-cuda".as_ptr(), libc::MFD_CLOEXEC);
            assert!(file >= 0 && libc::ftruncate(file, BYTES as i64) == 0, "{}", std::io::Error::last_os_error());
            let map = |access| {
                libc::mmap(std::ptr::null_mut(), BYTES, access, libc::MAP_SHARED | libc::MAP_NORESERVE, file, 0)
            };
            let [public, private] = [libc::PROT_NONE, libc::PROT_READ | libc::PROT_WRITE].map(map);
            assert!(![public, private].contains(&libc::MAP_FAILED), "{}", std::io::Error::last_os_error());
            // A core dump would otherwise write out every page.
            libc::madvise(public, BYTES, libc::MADV_DONTDUMP);
            libc::madvise(private, BYTES, libc::MADV_DONTDUMP);
            libc::close(file);
            (public as u64, std::slice::from_raw_parts_mut(private.cast(), BYTES))
        };
        // The first granule is the driver's own.
        Self {
            base,
            contents,
            used: GRANULE,
            allocations: BTreeMap::new(),
            reservations: BTreeMap::new(),
            quarantine: VecDeque::new(),
            quarantined_bytes: 0,
            stray_writes: 0,
        }
    }

    pub fn contents(&mut self) -> &mut [u8] {
        self.contents
    }

    pub fn bytes(&mut self, address: u64, bytes: usize) -> &mut [u8] {
        &mut self.contents[(address - self.base) as usize..][..bytes]
    }

    pub fn word(&self, address: u64) -> u32 {
        bytemuck::pod_read_unaligned(&self.contents[(address - self.base) as usize..][..4])
    }

    /// Addresses that are no allocation.
    pub fn reserve(&mut self, bytes: usize) -> Outcome<u64> {
        require(bytes <= CAPACITY && self.used + bytes + 2 * GRANULE <= BYTES, CUDA_ERROR_OUT_OF_MEMORY)?;
        let start = self.base + self.used as u64;
        self.used += bytes.next_multiple_of(GRANULE);
        Ok(start)
    }

    fn protect(&self, allocation: Allocation, access: i32) {
        if allocation.kind != Kind::Device {
            // SAFETY: those pages of the first mapping are this allocation's alone.
            unsafe { libc::mprotect(allocation.start as *mut _, allocation.bytes, access) };
        }
    }

    pub fn allocate(&mut self, bytes: usize, kind: Kind, device: usize) -> Outcome<u64> {
        require(bytes > 0, CUDA_ERROR_INVALID_VALUE)?;
        let start = self.reserve(bytes.saturating_add(MARGIN))?;
        let (garbage, margin) = self.bytes(start, bytes + MARGIN).split_at_mut(bytes);
        fastrand::Rng::with_seed(bytes as u64).fill(garbage);
        margin.fill(POISON);
        let allocation = Allocation { start, bytes, reserved: bytes, kind, device };
        self.protect(allocation, libc::PROT_READ | libc::PROT_WRITE);
        self.allocations.insert(start, allocation);
        Ok(start)
    }

    /// Puts device memory behind the start of a reservation, which is as much as is simulated.
    pub fn map(&mut self, start: u64, bytes: usize, device: usize) -> Outcome {
        let reserved = *self.reservations.get(&start).filter(|&&all| bytes <= all).ok_or(CUDA_ERROR_INVALID_VALUE)?;
        self.allocations.insert(start, Allocation { start, bytes, reserved, kind: Kind::Device, device });
        Ok(())
    }

    /// It waits for nothing: the documentation only says that the real one may.
    pub fn free(&mut self, address: u64, is_host: bool) -> Outcome {
        let fits = |allocation: &Allocation| (allocation.kind == Kind::Pinned) == is_host;
        let allocation = self.allocations.get(&address).copied().filter(fits).ok_or(CUDA_ERROR_INVALID_VALUE)?;
        self.allocations.remove(&address);
        self.protect(allocation, libc::PROT_NONE);
        self.bytes(address, allocation.bytes).fill(POISON);
        let start = (address - self.base) as usize;
        self.quarantine.push_back(start..start + allocation.bytes + MARGIN);
        self.quarantined_bytes += allocation.bytes + MARGIN;
        while self.quarantined_bytes > QUARANTINE_BYTES {
            self.discard_oldest();
        }
        Ok(())
    }

    fn discard_oldest(&mut self) {
        let Some(range) = self.quarantine.pop_front() else { return };
        self.quarantined_bytes -= range.len();
        let freed = &mut self.contents[range];
        self.stray_writes += usize::from(freed.iter().any(|&byte| byte != POISON));
        // SAFETY: nothing uses those pages again.
        unsafe { libc::madvise(freed.as_mut_ptr().cast(), freed.len().next_multiple_of(GRANULE), libc::MADV_REMOVE) };
    }

    /// How many freed allocations were written past their end, or after they were freed, since the last call.
    pub fn take_stray_writes(&mut self) -> usize {
        while !self.quarantine.is_empty() {
            self.discard_oldest();
        }
        std::mem::take(&mut self.stray_writes)
    }

    pub fn find(&self, address: u64) -> Option<Allocation> {
        let (_, allocation) = self.allocations.range(..=address).next_back()?;
        Some(*allocation).filter(|allocation| address - allocation.start < allocation.bytes as u64)
    }

    /// Checks that a range lies within one allocation.
    pub fn check(&self, address: u64, bytes: usize) -> Outcome {
        let holds = |allocation: Allocation| bytes <= allocation.bytes - (address - allocation.start) as usize;
        require(self.find(address).is_some_and(holds), CUDA_ERROR_INVALID_VALUE)
    }
}
