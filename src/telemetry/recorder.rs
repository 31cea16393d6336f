//! A bounded queue from the tick to a thread that writes the file.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crossbeam::sync::{Parker, Unparker};
use crossbeam::utils::CachePadded;
use mcap::{McapError, McapResult};
use rtrb::{Consumer, Producer, RingBuffer};

use super::histogram::Counter;
use super::plots::{Plots, Signal};
use super::record::{self, Header, Kind};
use crate::error::{Error, Result, error};
use crate::threads::Thread;

const THREAD: &str = "spinal-recorder";
/// The tick never wakes the writer, since that takes a system call. The writer looks this often.
const POLL: Duration = Duration::from_millis(5);

/// How a recording is going. A record is one tick, intervention or snapshot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RecordingStatistics {
    /// The records that have reached the file.
    pub written: u64,
    /// The records that were lost, to a full queue or to a file that failed.
    pub dropped: u64,
    /// Whether the file has failed, as on a full disk. Nothing is written after that.
    pub has_failed: bool,
}

#[derive(Default)]
struct Shared {
    written: Counter,
    unwritten: Counter,
    has_failed: AtomicBool,
    is_closed: AtomicBool,
}

/// The real-time end, which also owns the writer's thread.
pub(crate) struct Recorder {
    queue: Producer<u8>,
    sequence: u64,
    overflows: u64,
    shared: Arc<CachePadded<Shared>>,
    name: String,
    writer: Option<Thread<McapResult<()>>>,
    unparker: Unparker,
}

impl Recorder {
    pub fn start(
        name: String,
        file: Box<dyn Write + Send>,
        queue_bytes: usize,
        inputs: Vec<Signal>,
        outputs: Vec<Signal>,
    ) -> Result<Self> {
        let (mut queue, mut records) = RingBuffer::new(queue_bytes);
        // One lap touches the ring's pages.
        queue.write_chunk(queue_bytes).expect("the ring is empty").commit_all();
        records.read_chunk(queue_bytes).expect("the ring is full").commit_all();
        // Even the header is written on a thread of ours, where a signal cannot kill the process.
        let plots = Thread::spawn(THREAD, || Plots::new(file, inputs, outputs))?.join()?;
        let plots = plots.map_err(|cause| unwritable(&name, &cause))?;
        let (shared, parker) = (Arc::<CachePadded<Shared>>::default(), Parker::new());
        let (theirs, unparker) = (Arc::clone(&shared), parker.unparker().clone());
        let writer = Thread::spawn(THREAD, move || write(plots, records, &theirs, &parker))?;
        Ok(Self { queue, sequence: 0, overflows: 0, shared, name, writer: Some(writer), unparker })
    }

    /// Queues a record, whose body `fill` supplies in parts. If there is no room, it is dropped. Real-time.
    pub fn push(
        &mut self,
        kind: Kind,
        time_ns: i64,
        body_bytes: usize,
        fill: impl FnOnce(&mut dyn FnMut(&[u8])),
    ) -> bool {
        let header = Header { kind: kind as u64, sequence: self.sequence, time_ns, body_bytes: body_bytes as u64 };
        if !self.has_room(body_bytes) {
            return self.skip();
        }
        self.sequence += 1;
        let mut put = |part: &[u8]| self.queue.push_entire_slice(part).expect("the room was checked");
        put(bytemuck::bytes_of(&header));
        fill(&mut put);
        true
    }

    /// Counts a record as dropped. Returns false, as [`Recorder::push`] then does.
    pub fn skip(&mut self) -> bool {
        self.sequence += 1;
        self.overflows += 1;
        false
    }

    /// Whether there would be room, were the queue empty.
    pub fn could_hold(&self, body_bytes: usize) -> bool {
        self.queue.buffer().capacity() >= size_of::<Header>() + body_bytes
    }

    pub fn has_room(&self, body_bytes: usize) -> bool {
        self.queue.slots() >= size_of::<Header>() + body_bytes
    }

    pub fn statistics(&self) -> RecordingStatistics {
        RecordingStatistics {
            written: self.shared.written.get(),
            dropped: self.overflows + self.shared.unwritten.get(),
            has_failed: self.shared.has_failed.load(Ordering::Relaxed),
        }
    }

    /// Writes what is queued, and closes the file.
    pub fn finish(&mut self) -> Result<RecordingStatistics> {
        // Release: the writer that sees this also sees every record.
        self.shared.is_closed.store(true, Ordering::Release);
        if let Some(writer) = self.writer.take() {
            // The parent's thread may have held the lock that this takes.
            if !writer.is_in_parent() {
                self.unparker.unpark();
            }
            let result = writer.join()?;
            let lost = self.statistics().dropped;
            result.map_err(|cause| unwritable(&format!("{} ({lost} records lost)", self.name), &cause))?;
        }
        Ok(self.statistics())
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        if self.writer.as_ref().is_some_and(|writer| !writer.is_in_parent()) {
            match self.finish() {
                Err(error) => log::error!("{error}"),
                Ok(RecordingStatistics { dropped: dropped @ 1.., .. }) => {
                    log::warn!("{}: {dropped} records lost", self.name)
                }
                Ok(_) => {}
            }
        }
    }
}

fn unwritable(name: &str, cause: &McapError) -> Error {
    let cause = std::error::Error::source(cause).unwrap_or(cause);
    error!(Io, "{name}: cannot write the recording: {cause}; free some space, or choose another file")
}

/// The writer's thread. After a failure it goes on emptying the queue, to count what is lost.
fn write(mut plots: Plots, mut records: Consumer<u8>, shared: &Shared, parker: &Parker) -> McapResult<()> {
    // A thread inherits its creator's priority, and this one must never compete with a loop.
    // SAFETY: the parameter is valid for the call.
    unsafe {
        libc::pthread_setschedparam(libc::pthread_self(), libc::SCHED_OTHER, &libc::sched_param { sched_priority: 0 })
    };
    let mut result = Ok(());
    let mut record = Vec::new();
    loop {
        let is_closed = shared.is_closed.load(Ordering::Acquire);
        let mut count = 0;
        while count < 256 && pop(&mut records, &mut record) {
            result = result.and_then(|()| plots.write(&record));
            count += 1;
        }
        if count > 0 {
            result = result.and_then(|()| plots.flush());
            if result.is_ok() { &shared.written } else { &shared.unwritten }.add(count);
            shared.has_failed.store(result.is_err(), Ordering::Relaxed);
        } else if is_closed {
            return result.and_then(|()| plots.finish());
        } else {
            parker.park_timeout(POLL);
        }
    }
}

/// Takes the next record, if all of it is there.
fn pop(records: &mut Consumer<u8>, record: &mut Vec<u8>) -> bool {
    let Ok(front) = records.read_chunk(size_of::<Header>()) else { return false };
    let (first, second) = front.as_slices();
    let (header, _) = record::split::<Header>(&[first, second].concat()).expect("a whole header");
    record.resize(size_of::<Header>() + header.body_bytes as usize, 0);
    records.pop_entire_slice(record).is_ok()
}

#[cfg(test)]
mod tests {
    use std::io;
    use std::sync::Mutex;

    use super::*;
    use crate::Status;

    /// Takes so many bytes, each write waiting for the gate.
    struct Disk(usize, Arc<Mutex<()>>);

    impl Write for Disk {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            let _open = self.1.lock().unwrap();
            self.0 = self.0.checked_sub(bytes.len()).ok_or(io::ErrorKind::StorageFull)?;
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    fn push_ticks(recorder: &mut Recorder, count: usize) {
        let tick = record::Tick::default();
        for _ in 0..count {
            recorder.push(Kind::Tick, 0, size_of_val(&tick), |put| put(bytemuck::bytes_of(&tick)));
        }
    }

    #[test]
    fn a_stalled_disk_drops_records_and_never_blocks() {
        let gate = Arc::new(Mutex::new(()));
        let disk = Box::new(Disk(usize::MAX, Arc::clone(&gate)));
        let mut recorder = Recorder::start("slow".into(), disk, 1000, vec![], vec![]).unwrap();
        let stall = gate.lock().unwrap();
        push_ticks(&mut recorder, 100);
        drop(stall);
        let statistics = recorder.finish().unwrap();
        assert!(statistics.dropped > 80 && !statistics.has_failed);
        assert_eq!(statistics.written + statistics.dropped, 100);
    }

    #[test]
    fn a_full_disk_is_counted_and_reported() {
        let disk = Box::new(Disk(5000, Arc::default()));
        let mut recorder = Recorder::start("small".into(), disk, 1 << 20, vec![], vec![]).unwrap();
        push_ticks(&mut recorder, 100);
        let error = recorder.finish().unwrap_err();
        assert_eq!(error.status(), Status::Io);
        assert!(error.to_string().contains("no storage space"), "{error}");
        let statistics = recorder.statistics();
        assert!(statistics.has_failed && statistics.dropped > 0);
        assert_eq!(statistics.written + statistics.dropped, 100);
    }
}
