//! The files of a recording. The newest has the caller's name, `run.mcap`; the others are `run.1.mcap`, `run.2.mcap`
//! and so on, oldest first.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant, SystemTime};

use super::file::{Contents, McapFile};
use super::writer::Item;
use super::{RecordOptions, Shared, uncreatable};
use crate::error::{Result, ensure};
use crate::sorting;
use crate::telemetry::record::Kind;

/// A chunk is written when it is this old, so that a crash loses less than a second; or when it is this large.
const CHUNK_AGE: Duration = Duration::from_millis(850);
const CHUNK_BYTES: u64 = 1 << 20;

pub(super) struct Series {
    path: PathBuf,
    contents: Arc<Contents>,
    file: Option<McapFile>,
    max_file_bytes: u64,
    max_total_bytes: Option<u64>,
    /// The records in the open chunk.
    pending: u64,
    /// When the oldest item came that is not known to be on the disk.
    unsynced_since: Option<Instant>,
    has_unsynced_fault: bool,
    /// Whether the file is to end at the next snapshot, which has been asked for.
    is_nearly_full: bool,
    /// Nothing is written after it.
    failure: Option<io::Error>,
    shared: Arc<Shared>,
}

impl Series {
    /// Checks the path, but creates nothing.
    pub fn new(path: &Path, options: &RecordOptions, contents: Contents, shared: Arc<Shared>) -> Result<Self> {
        let name = path.display();
        let unusable = |cause| uncreatable(&name, &cause);
        let is_special = path.metadata().is_ok_and(|it| !it.is_file());
        ensure!(
            !is_special || (options.file_limit().is_none() && options.black_box.is_none()),
            InvalidArgument,
            "{name} is no plain file, which rotation and a black box need; name one"
        );
        // The working directory may change, and a link leads to where the files are meant to be.
        let real = if path.is_file() { path.canonicalize() } else { std::path::absolute(path) }.map_err(unusable)?;
        if options.black_box.is_some() {
            check_access(folder_of(&real)).map_err(unusable)?;
        }
        Ok(Self {
            path: real,
            contents: Arc::new(contents),
            file: None,
            max_file_bytes: options.file_limit().unwrap_or(u64::MAX),
            max_total_bytes: options.max_total_bytes,
            pending: 0,
            unsynced_since: None,
            has_unsynced_fault: false,
            is_nearly_full: false,
            failure: None,
            shared,
        })
    }

    /// Starts a file. Returns where the one that had its name has gone.
    pub fn open(&mut self, first_sequence: u64, wall_time: SystemTime) -> io::Result<Option<PathBuf>> {
        // A pipe or a device is written as it is, and an empty file holds nothing to keep.
        let is_taken = self.path.metadata().is_ok_and(|it| it.is_file() && it.len() > 0);
        let aside = is_taken.then(|| self.move_aside()).transpose()?;
        self.make_room()?;
        let file = File::options().append(true).create(true).open(&self.path)?;
        self.file = Some(McapFile::new(file, Arc::clone(&self.contents), first_sequence, wall_time)?);
        self.is_nearly_full = false;
        Ok(aside)
    }

    pub fn begin(&mut self, first_sequence: u64, wall_time: SystemTime) {
        self.attempt(|this| this.open(first_sequence, wall_time).map(drop));
    }

    pub fn write(&mut self, item: &Item) {
        let (size, limit) = (self.file.as_ref().map_or(0, McapFile::size), self.max_file_bytes);
        let is_full = size.saturating_add(2 * item.bytes() as u64) > limit;
        // A file that starts with a snapshot can be replayed from its first tick.
        let ends_here = is_full || (self.is_nearly_full && item.has_state());
        // However large a snapshot is, a tick follows it in its file.
        if ends_here && self.file.as_ref().is_some_and(|file| file.items() > 1) {
            self.end(item.sequence());
            self.begin(item.sequence(), SystemTime::now());
        } else if size > limit / 4 * 3 && !std::mem::replace(&mut self.is_nearly_full, true) {
            self.shared.wants_snapshot.store(true, Ordering::Relaxed);
        }
        if let Item::Record(record) = item {
            self.pending += 1;
            self.has_unsynced_fault |= record.kind == Kind::Fault;
        }
        let since = *self.unsynced_since.get_or_insert_with(Instant::now);
        self.attempt(|this| this.file.as_mut().map_or(Ok(()), |file| file.write(item)));
        let chunk_limit = CHUNK_BYTES.min(self.max_file_bytes / 8);
        if since.elapsed() >= CHUNK_AGE {
            self.flush(true);
        } else if self.file.as_ref().is_none_or(|file| file.chunk_bytes() >= chunk_limit) {
            self.flush(false);
        }
    }

    /// Call it whenever the queue is empty. A fault goes to the disk at once, since the power may be the next to go.
    pub fn rest(&mut self) {
        if self.has_unsynced_fault || self.unsynced_since.is_some_and(|since| since.elapsed() >= CHUNK_AGE) {
            self.flush(true);
        }
    }

    fn flush(&mut self, syncs: bool) {
        self.attempt(|this| this.file.as_mut().map_or(Ok(()), |file| file.flush(syncs)));
        if syncs {
            (self.unsynced_since, self.has_unsynced_fault) = (None, false);
        }
        if self.failure.is_none() { &self.shared.written } else { &self.shared.unwritten }.add(self.pending);
        self.pending = 0;
    }

    /// Ends the open file, if there is one, before the record that has this sequence number.
    pub fn end(&mut self, next_sequence: u64) {
        self.flush(false);
        self.attempt(|this| this.file.take().map_or(Ok(()), |file| file.finish(next_sequence)));
        (self.unsynced_since, self.has_unsynced_fault) = (None, false);
    }

    pub fn finish(mut self, next_sequence: u64) -> io::Result<()> {
        self.end(next_sequence);
        self.failure.map_or(Ok(()), Err)
    }

    fn attempt(&mut self, work: impl FnOnce(&mut Self) -> io::Result<()>) {
        if self.failure.is_none()
            && let Err(cause) = work(self)
        {
            self.failure = Some(cause);
            if let Some(file) = self.file.take() {
                file.abandon();
            }
            self.shared.has_failed.store(true, Ordering::Relaxed);
        }
    }

    fn numbered(&self, number: u64) -> PathBuf {
        let mut name = self.path.file_stem().unwrap_or_default().to_owned();
        name.push(format!(".{number}"));
        if let Some(extension) = self.path.extension() {
            name.extend([".".as_ref(), extension]);
        }
        self.path.with_file_name(name)
    }

    /// The numbers of the files that have been moved aside, in order.
    fn earlier(&self) -> io::Result<Vec<u64>> {
        let mut numbers = Vec::new();
        for entry in fs::read_dir(folder_of(&self.path))? {
            let path = entry?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let mut candidates = name.rsplit('.').take(2).filter_map(|digits| digits.parse().ok());
            numbers.extend(candidates.find(|&number| self.numbered(number) == path));
        }
        sorting::sort(&mut numbers);
        Ok(numbers)
    }

    fn move_aside(&self) -> io::Result<PathBuf> {
        let aside = self.numbered(self.earlier()?.last().map_or(1, |last| last.saturating_add(1)));
        // Creating it first fails if another process has just taken the name, which a rename would overwrite.
        File::create_new(&aside)?;
        fs::rename(&self.path, &aside).inspect_err(|_| drop(fs::remove_file(&aside)))?;
        Ok(aside)
    }

    /// Deletes the oldest recordings until a new file fits in the total. The newest stays, whatever its size: it may
    /// tell of the crash that this run follows.
    fn make_room(&self) -> io::Result<()> {
        let Some(total) = self.max_total_bytes else { return Ok(()) };
        let mut used = self.max_file_bytes;
        let earlier = self.earlier()?.into_iter().rev().map(|number| self.numbered(number));
        for (age, path) in earlier.filter(|path| is_mcap(path)).enumerate() {
            used = used.saturating_add(path.metadata()?.len());
            if used > total && age > 0 {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn check_access(folder: &Path) -> io::Result<()> {
    let name = std::ffi::CString::new(folder.join(".").as_os_str().as_encoded_bytes())?;
    // SAFETY: the name is valid for the call.
    if unsafe { libc::access(name.as_ptr(), libc::W_OK | libc::X_OK) } == 0 {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}

pub(crate) fn is_mcap(path: &Path) -> bool {
    let mut magic = [0; 8];
    path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok() && magic == mcap::MAGIC
}
