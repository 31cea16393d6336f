//! The zip files that torch writes, whose entries all lie in one folder.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, Cursor, Read};

use bytes::Bytes;
use zip::read::{ArchiveOffset, Config};
use zip::{CompressionMethod, ZipArchive, ZipReadOptions};

use crate::error::{Error, Result, ensure, error};
use crate::limits;

pub(super) struct Archive {
    data: Bytes,
    zip: ZipArchive<Cursor<Bytes>>,
    /// The files' positions, by their paths below the one folder that holds them all.
    paths: BTreeMap<String, usize>,
    /// How many more bytes may be read out of it.
    budget: u64,
}

pub(super) fn damaged(cause: impl Display) -> Error {
    error!(InvalidFile, "it is cut off, damaged or not a PT2 or TorchScript archive ({cause}); copy or export it again")
}

impl Archive {
    pub fn open(data: Bytes) -> Result<Self> {
        // Left to search for the archive's start, the reader can be misled by what the weights hold.
        let config = Config { archive_offset: ArchiveOffset::Known(0) };
        let zip = ZipArchive::with_config(config, Cursor::new(data.clone())).map_err(damaged)?;
        let below_root = |name| {
            let name = String::from_utf8_lossy(name);
            name.split_once('/').map_or(&*name, |(_, rest)| rest).to_owned()
        };
        let mut paths = BTreeMap::new();
        paths.extend(zip.file_names_raw().map(below_root).zip(0..));
        Ok(Self { budget: (2 * data.len() + limits::INFLATED_BYTES) as u64, data, zip, paths })
    }

    pub fn has(&self, path: &str) -> bool {
        self.paths.contains_key(path)
    }

    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.paths.keys().map(String::as_str)
    }

    /// A file's bytes, checked against its CRC. They are not copied unless they are compressed.
    pub fn file(&mut self, path: &str, most_bytes: usize) -> Result<Bytes> {
        let failed = |cause: &dyn Display| damaged(format_args!("{path}: {cause}"));
        let &position = self.paths.get(path).ok_or_else(|| failed(&"missing"))?;
        // Torch can be told to leave its checksums zero.
        let is_unchecked = self.zip.by_index_raw(position).map_err(|cause| failed(&cause))?.crc32() == 0;
        let options = ZipReadOptions::new().ignore_crc32(is_unchecked);
        let file = self.zip.by_index_with_options(position, options).map_err(|cause| failed(&cause))?;
        let (size, most) = (file.size(), self.budget.min(most_bytes as u64));
        ensure!(
            size <= most,
            LimitExceeded,
            "{path} expands past the limit of {} MiB; use the archive as torch saved it, or a smaller model",
            most >> 20
        );
        self.budget -= size;

        let start = file.data_start().filter(|_| file.compression() == CompressionMethod::Stored);
        // One byte more reaches the end, where the checksum is compared.
        let (mut reader, mut inflated) = (file.take(size + 1), Vec::new());
        let read = match start {
            Some(_) => io::copy(&mut reader, &mut io::sink()),
            None => io::copy(&mut reader, &mut inflated),
        };
        if read.map_err(|cause| failed(&cause))? != size {
            return Err(failed(&"its size is wrong"));
        }
        Ok(start.map_or_else(|| inflated.into(), |start| self.data.slice(start as usize..(start + size) as usize)))
    }
}
