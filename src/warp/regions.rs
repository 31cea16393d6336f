//! A capture's memory regions, laid out in one block.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::ops::Range;

use bytes::Bytes;

use super::reader::{DAMAGED, Reader};
use crate::error::{Result, ensure, error};

const ALIGNMENT: usize = 64;

/// The most that regions stored as a size alone may take together. The others are as large as the file.
const MAX_UNSTORED_BYTES: u64 = crate::limits::TABLE_BYTES as u64;

#[derive(Debug, Default)]
pub(super) struct Regions {
    by_id: HashMap<u32, Range<usize>>,
    stored: HashMap<u32, Bytes>,
    used: RefCell<HashSet<u32>>,
    /// Ascending.
    pub starts: Vec<usize>,
    pub bytes: usize,
    pub initial: Vec<(usize, Bytes)>,
}

impl Regions {
    /// Those that are `left_out` get no place in the block.
    pub fn parse(mut reader: Reader, left_out: &HashSet<u32>) -> Result<Self> {
        let (mut regions, mut unstored_bytes) = (Self::default(), 0_u64);
        for _ in 0..reader.u32()? {
            let ([id, _element_bytes], bytes, is_stored) = (reader.several(Reader::u32)?, reader.u64()?, reader.u8()?);
            reader.skip(7)?;
            let start = regions.bytes;
            if is_stored != 0 {
                regions.stored.insert(id, reader.take(bytes)?);
                if left_out.contains(&id) {
                    continue;
                }
                regions.initial.push((start, regions.stored[&id].clone()));
            } else {
                unstored_bytes = unstored_bytes.saturating_add(bytes);
                ensure!(
                    unstored_bytes <= MAX_UNSTORED_BYTES,
                    LimitExceeded,
                    "it allocates over {MAX_UNSTORED_BYTES} bytes; use smaller arrays"
                );
            }
            let end = start + bytes as usize;
            ensure!(
                regions.by_id.insert(id, start..end).is_none(),
                InvalidFile,
                "region {id} appears twice; {DAMAGED}"
            );
            regions.starts.push(start);
            regions.bytes = end.next_multiple_of(ALIGNMENT);
        }
        Ok(regions)
    }

    pub fn stored(&self, id: u32) -> Option<&Bytes> {
        self.stored.get(&id)
    }

    pub fn placed(&self, id: u32) -> Option<Range<usize>> {
        self.by_id.get(&id).cloned()
    }

    /// Whether anything has asked for its place with [`Self::get`].
    pub fn is_used(&self, id: u32) -> bool {
        self.used.borrow().contains(&id)
    }

    /// Changes words of what the block holds at first. Each lies in a region that is stored.
    pub fn set_words(&mut self, words: impl Iterator<Item = (usize, u64)>) {
        let mut changed = HashMap::new();
        for (at, word) in words {
            let position = self.initial.partition_point(|(start, _)| *start <= at) - 1;
            let (start, bytes) = &self.initial[position];
            changed.entry(position).or_insert_with(|| bytes.to_vec())[at - start..][..8]
                .copy_from_slice(&word.to_le_bytes());
        }
        changed.into_iter().for_each(|(position, bytes)| self.initial[position].1 = bytes.into());
    }

    pub fn get(&self, id: u32) -> Result<Range<usize>> {
        self.used.borrow_mut().insert(id);
        self.placed(id).ok_or_else(|| error!(InvalidFile, "there is no region {}; {DAMAGED}", id as i32))
    }

    /// Where `bytes` bytes at `offset` of a region lie in the block.
    pub fn locate(&self, id: u32, offset: u64, bytes: usize) -> Result<usize> {
        let region = self.get(id)?;
        ensure!(
            offset.saturating_add(bytes as u64) <= region.len() as u64,
            InvalidFile,
            "{bytes} bytes at offset {offset} do not fit in region {id}, which has {}; {DAMAGED}",
            region.len()
        );
        Ok(region.start + offset as usize)
    }

    /// The start of the region that holds an offset of the block.
    pub fn start_of(&self, offset: usize) -> usize {
        self.starts[..self.starts.partition_point(|&start| start <= offset)].last().copied().unwrap_or(0)
    }
}
