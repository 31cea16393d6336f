//! The two blocks that steps work on, the arena and the weights, and checked addresses within them.

use std::collections::{HashMap, HashSet};
use std::ops::{Deref, DerefMut, Range};

use bytemuck::Pod;
use bytes::Bytes;
use memmap2::{Advice, MmapMut};

use super::isa::Isa;
use super::vector::VECTOR_BYTES;
use crate::error::{Result, ensure, error};
use crate::limits;
use crate::plan::{ALIGNMENT, Place, Plan};

const HUGE_PAGE: usize = 2 << 20;
const HEAVY_WORK: usize = 4 << 20;

/// Zeroed, page-aligned memory that never moves, with a readable vector's worth of bytes after its end.
pub(crate) struct Block {
    pages: MmapMut,
    range: Range<usize>,
}

impl Block {
    pub fn new(bytes: usize) -> Result<Self> {
        // Scattered small pages collide in the second-level cache well before it is full; a huge page cannot.
        let is_large = bytes >= HUGE_PAGE / 8;
        let padded = bytes + VECTOR_BYTES;
        let mapped = if is_large { padded.next_multiple_of(HUGE_PAGE) + HUGE_PAGE } else { padded };
        let pages = MmapMut::map_anon(mapped)
            .map_err(|cause| error!(LimitExceeded, "cannot get {bytes} bytes of memory: {cause}"))?;
        let start = if is_large { pages.as_ptr().align_offset(HUGE_PAGE) } else { 0 };
        if is_large {
            // Only speed depends on it, and a kernel without huge pages refuses.
            let _ = pages.advise(Advice::HugePage);
        }
        Ok(Self { pages, range: start..start + bytes })
    }

    /// Makes the kernel supply every page now, so that no tick waits for one.
    pub fn touch(&mut self) {
        let used = &mut self.pages[self.range.start..self.range.end + VECTOR_BYTES];
        for page in used.chunks_mut(4096) {
            page[0] = std::hint::black_box(page[0]);
        }
    }

    /// The start, with leave to reach the padding too.
    pub fn base(&self) -> *const u8 {
        self.pages.as_ptr().wrapping_add(self.range.start)
    }

    pub fn base_mut(&mut self) -> *mut u8 {
        self.pages.as_mut_ptr().wrapping_add(self.range.start)
    }
}

impl Deref for Block {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.pages[self.range.clone()]
    }
}

impl DerefMut for Block {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.pages[self.range.clone()]
    }
}

/// The memory that one thread has in a tick, by [`Region`].
#[derive(Clone, Copy)]
pub(super) struct Frame([*mut u8; 3]);

// SAFETY: threads that share a frame work on different items, each with scratch memory of its own.
unsafe impl Sync for Frame {}

#[derive(Clone, Copy, Debug, Default)]
enum Region {
    #[default]
    Arena,
    Weights,
    Scratch,
}

/// A place in a [`Frame`]. Only [`Linker`] makes them, after checking the bytes that a step will use.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Address {
    offset: usize,
    region: Region,
}

impl Address {
    pub fn advanced(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }
}

impl Frame {
    /// The first thread's.
    #[inline]
    pub fn new(arena: &mut Block, weights: &Block, scratch: &Range<usize>) -> Self {
        let arena = arena.base_mut();
        Self([arena, weights.base().cast_mut(), arena.wrapping_add(scratch.start)])
    }

    pub fn of_thread(self, number: usize, scratch: &Range<usize>) -> Self {
        let [arena, weights, first] = self.0;
        Self([arena, weights, first.wrapping_add(number * scratch.len())])
    }

    #[inline(always)]
    pub fn arena(&self) -> *mut u8 {
        self.0[Region::Arena as usize]
    }

    /// The weights must not be written through it.
    #[inline(always)]
    pub fn at<T>(&self, address: Address) -> *mut T {
        self.0[address.region as usize].wrapping_add(address.offset).cast()
    }

    /// # Safety
    /// The address is that of a [`Linker::table`] of at least `len` offsets.
    #[inline(always)]
    pub unsafe fn table(&self, address: Address, len: usize) -> &[u32] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts(self.at(address), len) }
    }
}

/// Turns a plan's places into addresses, laying out the weights in the order in which a tick reads them.
///
/// A machine's block holds the plan's arena, then temporary memory, and then each thread's scratch memory.
pub(super) struct Linker<'a> {
    pub isa: Isa,
    pub threads: usize,
    /// Whether a tick reads more than the caches hold.
    pub is_heavy: bool,
    constants: &'a [Bytes],
    arena_bytes: usize,
    temporary_bytes: usize,
    scratch_bytes: usize,
    weight_bytes: usize,
    stored: HashMap<usize, Address>,
    tables: HashMap<Vec<u8>, Address>,
    /// The start and the length of each constant that weights are made from.
    sources: HashSet<(usize, usize)>,
    contents: Vec<(Range<usize>, Writer<'a>)>,
}

type Writer<'a> = Box<dyn FnOnce(&mut [u8]) + 'a>;

impl<'a> Linker<'a> {
    pub fn new(plan: &'a Plan, isa: Isa, threads: usize) -> Self {
        Self {
            isa,
            threads,
            is_heavy: plan.multiplications() >= HEAVY_WORK,
            constants: &plan.constants,
            arena_bytes: plan.layout.bytes,
            temporary_bytes: 0,
            scratch_bytes: 0,
            weight_bytes: 0,
            stored: HashMap::new(),
            tables: HashMap::new(),
            sources: HashSet::new(),
            contents: Vec::new(),
        }
    }

    /// The address of bytes that a step reads.
    pub fn read(&mut self, place: Place, bytes: usize) -> Address {
        match place {
            Place::Arena(offset) => self.arena(offset, bytes),
            Place::Constant { index, offset } => {
                let data = &self.constants[index];
                assert!(offset + bytes <= data.len(), "a step reads past a constant");
                if !self.stored.contains_key(&index) {
                    self.allow_for(data);
                    let start = self.add_weights(data.len(), |weights| weights.copy_from_slice(data));
                    self.stored.insert(index, start);
                }
                self.stored[&index].advanced(offset)
            }
        }
    }

    pub fn arena(&self, offset: usize, bytes: usize) -> Address {
        assert!(offset + bytes <= self.arena_bytes, "a step reaches past the arena");
        Address { offset, region: Region::Arena }
    }

    /// Memory in which one pass of a step leaves something for the next.
    pub fn temporary(&mut self, bytes: usize) -> Address {
        self.temporary_bytes = self.temporary_bytes.max(bytes);
        Address { offset: self.arena_bytes, region: Region::Arena }
    }

    /// Memory of which each thread has its own. It keeps nothing from one task to the next.
    pub fn scratch(&mut self, offset: usize, bytes: usize) -> Address {
        self.scratch_bytes = self.scratch_bytes.max(offset + bytes);
        Address { offset, region: Region::Scratch }
    }

    /// Stores numbers among the weights, once.
    pub fn table<T: Pod>(&mut self, numbers: &[T]) -> Address {
        let bytes: &[u8] = bytemuck::cast_slice(numbers);
        if !self.tables.contains_key(bytes) {
            let own = bytes.to_vec();
            let start = self.add_weights(own.len(), move |weights| weights.copy_from_slice(&own));
            self.tables.insert(bytes.to_vec(), start);
        }
        self.tables[bytes]
    }

    /// Counts a constant towards what the weights may take.
    pub fn allow_for(&mut self, data: &[u8]) {
        self.sources.insert((data.as_ptr().addr(), data.len()));
    }

    /// What [`Self::add_weights`] will return next.
    pub fn next_weights(&self) -> Address {
        Address { offset: self.weight_bytes, region: Region::Weights }
    }

    /// Reserves weights, which `write` fills in once all are known.
    pub fn add_weights(&mut self, bytes: usize, write: impl FnOnce(&mut [u8]) + 'a) -> Address {
        let start = self.next_weights();
        self.weight_bytes += bytes.next_multiple_of(ALIGNMENT);
        self.contents.push((start.offset..start.offset + bytes, Box::new(write)));
        start
    }

    /// The weights, and where the first thread's scratch memory lies in a machine's block.
    pub fn finish(self, arena_limit: usize) -> Result<(Block, Range<usize>)> {
        let start = (self.arena_bytes + self.temporary_bytes).next_multiple_of(ALIGNMENT);
        let scratch = start..start + self.scratch_bytes.next_multiple_of(ALIGNMENT);
        limits::check_arena(start + self.threads * scratch.len(), arena_limit)?;
        // Packing pads a matrix's last columns, and views may repeat a constant; neither makes this much more.
        let stored: usize = self.sources.iter().map(|source| source.1).sum();
        ensure!(
            self.weight_bytes <= 4 * stored + limits::FOLDED_BYTES,
            LimitExceeded,
            "the weights would take {} MiB once packed; avoid broadcasting them",
            self.weight_bytes >> 20
        );
        let mut weights = Block::new(self.weight_bytes)?;
        self.contents.into_iter().for_each(|(range, write)| write(&mut weights[range]));
        weights.touch();
        Ok((weights, scratch))
    }
}
