//! LEAPP's `WRPB` archive: a list of named files.

use std::collections::HashMap;

use bytes::Bytes;

use super::reader::{DAMAGED, Reader};
use crate::error::{Result, ensure};

pub(super) type Files = HashMap<String, Bytes>;

pub(super) fn unpack(archive: &Bytes) -> Result<Files> {
    let mut reader = Reader(archive.clone());
    ensure!(reader.take(4_u64)? == "WRPB", InvalidFile, "it does not start with 'WRPB'; {DAMAGED}");
    let version = reader.u32()?;
    ensure!(
        version == 1,
        Unsupported,
        "it has version {version}, and only 1 is known; update Spinal, or use LEAPP 0.7"
    );
    let file = |reader: &mut Reader| {
        let (name, bytes) = (reader.string()?, reader.u64()?);
        Ok((name, reader.take(bytes)?))
    };
    (0..reader.u32()?).map(|_| file(&mut reader)).collect()
}
