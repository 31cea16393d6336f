//! A capture's memory regions, laid out in one block.

use std::collections::HashMap;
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
    /// Ascending.
    starts: Vec<usize>,
    pub bytes: usize,
    pub initial: Vec<(usize, Bytes)>,
}

impl Regions {
    pub fn parse(mut reader: Reader) -> Result<Self> {
        let (mut regions, mut unstored_bytes) = (Self::default(), 0_u64);
        for _ in 0..reader.u32()? {
            let ([id, _element_bytes], bytes, is_stored) = (reader.several(Reader::u32)?, reader.u64()?, reader.u8()?);
            reader.skip(7)?;
            let start = regions.bytes;
            if is_stored != 0 {
                regions.initial.push((start, reader.take(bytes)?));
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

    pub fn get(&self, id: u32) -> Result<Range<usize>> {
        self.by_id.get(&id).cloned().ok_or_else(|| error!(InvalidFile, "there is no region {}; {DAMAGED}", id as i32))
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
