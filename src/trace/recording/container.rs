//! Reads an MCAP file from front to back, as far as it goes. It needs no index, which a crash leaves unwritten.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use mcap::records::{ChunkHeader, Record};
use mcap::sans_io::linear_reader::{LinearReadEvent, LinearReader, LinearReaderOptions};

use crate::error::{Error, Result, ensure, error};
use crate::telemetry::{is_mcap, record};

pub(super) const MOST_RECORD_BYTES: usize = 256 << 20;

pub(super) struct Container {
    file: BufReader<File>,
    reader: Option<LinearReader>,
    chunk: std::vec::IntoIter<Record<'static>>,
    pub skips_chunks: bool,
    read_bytes: u64,
    file_bytes: u64,
    /// What has been found so far.
    pub has_chunks: bool,
    pub damaged_chunks: u64,
    pub has_footer: bool,
}

fn unreadable(cause: std::io::Error) -> Error {
    error!(Io, "cannot read the recording: {cause}; name a file that holds one")
}

impl Container {
    pub fn open(path: &Path) -> Result<Self> {
        let found = path.metadata().map_err(unreadable)?;
        ensure!(found.is_file(), Io, "a recording must be a plain file");
        let file = BufReader::with_capacity(1 << 16, File::open(path).map_err(unreadable)?);
        ensure!(is_mcap(path), InvalidFile, "this is no MCAP file; name a recording");
        let options = LinearReaderOptions::default().with_emit_chunks(true).with_record_length_limit(MOST_RECORD_BYTES);
        Ok(Self {
            file,
            reader: Some(LinearReader::new_with_options(options)),
            chunk: Vec::new().into_iter(),
            skips_chunks: false,
            read_bytes: 0,
            file_bytes: found.len(),
            has_chunks: false,
            damaged_chunks: 0,
            has_footer: false,
        })
    }

    pub fn progress(&self) -> f64 {
        (self.read_bytes as f64 / self.file_bytes as f64).min(1.0)
    }

    pub fn has_ended(&self) -> bool {
        self.reader.is_none()
    }

    /// The next record, from inside a chunk or not. A chunk is taken whole or not at all.
    pub fn next(&mut self) -> Result<Option<Record<'static>>> {
        loop {
            if let Some(record) = self.chunk.next() {
                return Ok(Some(record));
            }
            let Some(reader) = &mut self.reader else { return Ok(None) };
            match reader.next_event() {
                Some(Ok(LinearReadEvent::ReadRequest(wanted))) => {
                    let count = self.file.read(reader.insert(wanted.min(1 << 20))).map_err(unreadable)?;
                    reader.notify_read(count);
                    self.read_bytes += count as u64;
                }
                // A loss of power can leave zeros at the end of a file.
                Some(Ok(LinearReadEvent::Record { opcode: 0, .. }) | Err(_)) => self.reader = None,
                Some(Ok(LinearReadEvent::Record { data, opcode })) => match mcap::parse_record(opcode, data) {
                    Ok(Record::Chunk { header, data }) => {
                        self.has_chunks = true;
                        if self.skips_chunks {
                            continue;
                        }
                        ensure!(
                            header.compression != "lz4",
                            Unsupported,
                            "it has been compressed with lz4; convert it back to zstd"
                        );
                        match records_of(&header, &data) {
                            Some(records) => self.chunk = records.into_iter(),
                            None => self.damaged_chunks += 1,
                        }
                    }
                    Ok(record) => return Ok(Some(record.into_owned())),
                    Err(_) => self.damaged_chunks += u64::from(opcode == mcap::records::op::CHUNK),
                },
                None => (self.has_footer, self.reader) = (true, None),
            }
        }
    }
}

/// The `mcap` crate's own reader of chunks believes a record's length before it has seen the checksum.
fn records_of(header: &ChunkHeader, stored: &[u8]) -> Option<Vec<Record<'static>>> {
    let size = Some(header.uncompressed_size as usize).filter(|&size| size <= MOST_RECORD_BYTES)?;
    let bytes =
        if header.compression.is_empty() { stored.into() } else { zstd::bulk::decompress(stored, size).ok()? };
    if header.uncompressed_crc != 0 && header.uncompressed_crc != crc32fast::hash(&bytes) {
        return None;
    }
    let (mut records, mut rest) = (Vec::new(), &bytes[..]);
    while let Some(&opcode) = rest.split_off_first() {
        let length;
        (length, rest) = record::split::<u64>(rest)?;
        records.push(mcap::parse_record(opcode, rest.split_off(..length as usize)?).ok()?.into_owned());
    }
    Some(records)
}
