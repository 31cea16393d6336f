//! Reads an MCAP file from front to back, as far as it goes. It needs no index, which a crash leaves unwritten.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use mcap::records::{ChunkHeader, Record, op};
use mcap::sans_io::linear_reader::{LinearReadEvent, LinearReader, LinearReaderOptions};

use crate::error::{Error, Result, ensure, error};
use crate::telemetry::{is_mcap, record};

pub(super) const MOST_RECORD_BYTES: usize = 256 << 20;
/// A record's opcode and length.
const PREFIX_BYTES: u64 = 9;
/// How a chunk names its compression, and how far into the chunk that ends.
const CHUNK_MARK: (&[u8; 8], u64) = (b"\x04\0\0\0zstd", PREFIX_BYTES + 28 + 8);

pub(super) struct Container {
    file: BufReader<File>,
    reader: Option<LinearReader>,
    chunk: std::vec::IntoIter<Record<'static>>,
    pub skips_chunks: bool,
    /// Where the last record ended, and the last that made sense.
    read_bytes: u64,
    sound_bytes: u64,
    file_bytes: u64,
    /// What has been found so far.
    pub has_chunks: bool,
    pub damaged_chunks: u64,
    pub has_footer: bool,
}

fn unreadable(cause: io::Error) -> Error {
    error!(Io, "cannot read the recording: {cause}; name a file that holds one")
}

fn reader(is_past_start: bool) -> LinearReader {
    let options = LinearReaderOptions::default().with_emit_chunks(true).with_record_length_limit(MOST_RECORD_BYTES);
    LinearReader::new_with_options(options.with_skip_start_magic(is_past_start))
}

impl Container {
    pub fn open(path: &Path) -> Result<Self> {
        let found = path.metadata().map_err(unreadable)?;
        ensure!(found.is_file(), Io, "a recording must be a plain file");
        let file = BufReader::with_capacity(1 << 16, File::open(path).map_err(unreadable)?);
        ensure!(is_mcap(path), InvalidFile, "this is no MCAP file; name a recording");
        Ok(Self {
            file,
            reader: Some(reader(false)),
            chunk: Vec::new().into_iter(),
            skips_chunks: false,
            read_bytes: mcap::MAGIC.len() as u64,
            sound_bytes: 0,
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
                }
                // A loss of power can leave zeros in a file.
                Some(Ok(LinearReadEvent::Record { opcode: 0, .. }) | Err(_)) => {
                    self.seek_chunk().map_err(unreadable)?
                }
                Some(Ok(LinearReadEvent::Record { data, opcode })) => {
                    self.read_bytes += PREFIX_BYTES + data.len() as u64;
                    self.has_chunks |= opcode == op::CHUNK;
                    let records = match mcap::parse_record(opcode, data) {
                        Ok(Record::Chunk { .. }) if self.skips_chunks => Some(Vec::new()),
                        Ok(Record::Chunk { header, data }) => {
                            let is_known = header.compression != "lz4";
                            ensure!(is_known, Unsupported, "it has been compressed with lz4; convert it back to zstd");
                            records_of(&header, &data)
                        }
                        Ok(Record::Unknown { .. }) | Err(_) => None,
                        Ok(record) => Some(vec![record.into_owned()]),
                    };
                    match records {
                        Some(records) => (self.chunk, self.sound_bytes) = (records.into_iter(), self.read_bytes),
                        None => self.damaged_chunks += u64::from(opcode == op::CHUNK),
                    }
                }
                None => (self.has_footer, self.reader) = (true, None),
            }
        }
    }

    /// Goes on at the next chunk after a place where the records' lengths no longer add up, if there is one.
    fn seek_chunk(&mut self) -> io::Result<()> {
        let (mark, mark_end) = (u64::from_be_bytes(*CHUNK_MARK.0), CHUNK_MARK.1);
        self.reader = None;
        let (mut position, mut window) = (self.file.seek(SeekFrom::Start(self.sound_bytes + mark_end))?, 0);
        while let Some(byte) = self.file.by_ref().bytes().next().transpose()? {
            (position, window) = (position + 1, window << 8 | u64::from(byte));
            if window == mark {
                self.file.seek_relative(-(mark_end as i64))?;
                if self.file.fill_buf()?.first() == Some(&op::CHUNK) {
                    (self.read_bytes, self.sound_bytes) = (position - mark_end, position - mark_end);
                    (self.reader, self.damaged_chunks) = (Some(reader(true)), self.damaged_chunks + 1);
                    break;
                }
                self.file.seek_relative(mark_end as i64)?;
            }
        }
        Ok(())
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
