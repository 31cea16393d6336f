//! The two blocks that steps work on, the arena and the weights, and checked addresses within them.

use std::collections::HashMap;
use std::ops::{Deref, DerefMut, Range};

use bytes::Bytes;
use memmap2::{Advice, MmapMut};

use super::isa::VECTOR_BYTES;
use crate::error::{Result, error};
use crate::plan::{ALIGNMENT, Place};

const HUGE_PAGE: usize = 2 << 20;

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

    fn deref(&self) -> &[u8] {
        &self.pages[self.range.clone()]
    }
}

impl DerefMut for Block {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.pages[self.range.clone()]
    }
}

/// The blocks of one tick.
#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub arena: *mut u8,
    pub weights: *const u8,
}

/// A place in a [`Frame`]. Only [`Linker`] makes them, after checking the bytes that a step will use.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Address {
    offset: usize,
    in_weights: bool,
}

impl Address {
    pub fn advanced(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }
}

impl Frame {
    /// Only an address in the arena may be written through.
    #[inline(always)]
    pub fn at<T>(self, address: Address) -> *mut T {
        (if address.in_weights { self.weights.cast_mut() } else { self.arena }).wrapping_add(address.offset).cast()
    }
}

/// Turns a plan's places into addresses, laying out the weights in the order in which a tick reads them.
pub(super) struct Linker<'a> {
    constants: &'a [Bytes],
    arena_bytes: usize,
    scratch_bytes: usize,
    weight_bytes: usize,
    stored: HashMap<usize, Address>,
    contents: Vec<(Range<usize>, Writer<'a>)>,
}

type Writer<'a> = Box<dyn FnOnce(&mut [u8]) + 'a>;

impl<'a> Linker<'a> {
    pub fn new(constants: &'a [Bytes], arena_bytes: usize) -> Self {
        Self { constants, arena_bytes, scratch_bytes: 0, weight_bytes: 0, stored: HashMap::new(), contents: Vec::new() }
    }

    pub fn constant(&self, index: usize) -> &'a [u8] {
        &self.constants[index]
    }

    /// The address of bytes that a step reads.
    pub fn read(&mut self, place: Place, bytes: usize) -> Address {
        match place {
            Place::Arena(offset) => self.arena(offset, bytes),
            Place::Constant { index, offset } => {
                let data = self.constant(index);
                assert!(offset + bytes <= data.len(), "a step reads past a constant");
                if !self.stored.contains_key(&index) {
                    let start = self.add_weights(data.len(), |weights| weights.copy_from_slice(data));
                    self.stored.insert(index, start);
                }
                self.stored[&index].advanced(offset)
            }
        }
    }

    pub fn arena(&self, offset: usize, bytes: usize) -> Address {
        assert!(offset + bytes <= self.arena_bytes, "a step reaches past the arena");
        Address { offset, in_weights: false }
    }

    /// Memory after the plan's arena that every step may use, and none may expect to keep.
    pub fn scratch(&mut self, offset: usize, bytes: usize) -> Address {
        self.scratch_bytes = self.scratch_bytes.max(offset + bytes);
        Address { offset: self.arena_bytes + offset, in_weights: false }
    }

    /// Reserves weights, which `write` fills in once all are known.
    pub fn add_weights(&mut self, bytes: usize, write: impl FnOnce(&mut [u8]) + 'a) -> Address {
        let offset = self.weight_bytes;
        self.weight_bytes += bytes.next_multiple_of(ALIGNMENT);
        self.contents.push((offset..offset + bytes, Box::new(write)));
        Address { offset, in_weights: true }
    }

    /// The weights, and the bytes of scratch memory that the steps need.
    pub fn finish(self) -> Result<(Block, usize)> {
        // Packing pads a matrix's last columns, and views may repeat a constant; neither makes this much more.
        let stored: usize = self.constants.iter().map(Bytes::len).sum();
        crate::error::ensure!(
            self.weight_bytes <= 4 * stored + crate::limits::FOLDED_BYTES,
            LimitExceeded,
            "the weights would take {} MiB once packed; avoid broadcasting them",
            self.weight_bytes >> 20
        );
        let mut weights = Block::new(self.weight_bytes)?;
        self.contents.into_iter().for_each(|(range, write)| write(&mut weights[range]));
        weights.touch();
        Ok((weights, self.scratch_bytes))
    }
}
