//! A bounded queue from the tick to a thread that writes the files.

mod black_box;
mod channel;
mod file;
mod options;
mod series;
mod writer;

use std::fmt::Display;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use crossbeam::sync::{Parker, Unparker};
use crossbeam::utils::CachePadded;
use rtrb::{Consumer, Producer, RingBuffer};

pub use self::channel::Channel;
use self::channel::Channels;
pub(crate) use self::file::{Contents, mcap_options};
pub use self::options::RecordOptions;
use self::series::Series;
pub(crate) use self::series::is_mcap;
use self::writer::Writer;
use super::histogram::Counter;
use super::record::{Header, Kind};
use crate::error::{Error, Result, error};
use crate::threads::Thread;

const THREAD: &str = "spinal-recorder";
/// The end of the queue is kept for faults, which are what a recording is for.
const FAULT_RESERVE: usize = 4096;
/// How long a blocking recording sleeps before it looks for room again.
const WAIT: Duration = Duration::from_micros(200);

/// How a recording is going. A record is one tick, event or snapshot.
///
/// ```
/// # use spinal::{Instance, Pipeline, RecordOptions};
/// # let folder = tempfile::tempdir()?;
/// let mut robot = Instance::new(&Pipeline::load("tests/data/tiny")?)?;
/// robot.record(folder.path().join("run.mcap"), &RecordOptions::new())?;
/// robot.write(0, &[0f32; 4])?;
/// robot.step()?;
/// let counts = robot.stop_recording()?;
/// assert_eq!((counts.written, counts.dropped), (2, 0)); // The start, and the tick.
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RecordingStatistics {
    /// The records that have reached a file.
    pub written: u64,
    /// The records that were lost, to a full queue or to a file that failed.
    pub dropped: u64,
    /// Whether the file has failed, as on a full disk. Nothing is written after that.
    pub has_failed: bool,
}

/// What the tick, the writer's thread and the channels all see.
#[derive(Default)]
struct Shared {
    /// That of the next record.
    sequence: CachePadded<Counter>,
    overflows: Counter,
    written: Counter,
    unwritten: Counter,
    has_failed: AtomicBool,
    is_closed: AtomicBool,
    /// The writer asks for one where a file or a black box is to begin.
    wants_snapshot: AtomicBool,
    is_blocking: bool,
    /// A forked child has no writer.
    process: u32,
    channels: Mutex<Channels>,
}

impl Shared {
    fn is_in_own_process(&self) -> bool {
        self.process == std::process::id()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A ring whose pages are already mapped.
fn ring(bytes: usize) -> (Producer<u8>, Consumer<u8>) {
    let (mut producer, mut consumer) = RingBuffer::new(bytes);
    producer.write_chunk(bytes).expect("the ring is empty").commit_all();
    consumer.read_chunk(bytes).expect("the ring is full").commit_all();
    (producer, consumer)
}

/// When a record was made, and in which of a robot's modes.
#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    pub time_ns: i64,
    pub mode: Option<usize>,
}

/// The real-time end. Dropping it closes the file.
pub(crate) struct Recorder {
    queue: Producer<u8>,
    handle: Arc<RecorderHandle>,
}

/// What any thread may do with a recording, even while a loop has its recorder.
pub(crate) struct RecorderHandle {
    name: String,
    shared: Arc<Shared>,
    writer: Mutex<Option<Thread<io::Result<()>>>>,
    unparker: Unparker,
}

impl Recorder {
    /// The queue must hold at least `least` bytes.
    pub fn start(path: &Path, options: &RecordOptions, least: usize, contents: Contents) -> Result<Self> {
        let (queue, records) = ring(options.check(least)? + FAULT_RESERVE);
        let shared =
            Arc::new(Shared { is_blocking: options.is_blocking, process: std::process::id(), ..Shared::default() });
        let (name, parker) = (path.display().to_string(), Parker::new());
        let mut series = Series::new(path, options, contents, Arc::clone(&shared))?;
        if options.black_box.is_none() {
            // Even the header is written on a thread of ours, where a signal cannot kill the process.
            let opened = Thread::spawn(THREAD, move || series.open(0, SystemTime::now()).map(|aside| (series, aside)))?
                .join()?;
            let aside;
            (series, aside) = opened.map_err(|cause| uncreatable(&name, &cause))?;
            aside.inspect(|aside| log::info!("{name} was there already, and is now {}", aside.display()));
        }
        let (writer, unparker) =
            (Writer::new(records, series, options, Arc::clone(&shared)), parker.unparker().clone());
        let writer = Mutex::new(Some(Thread::spawn(THREAD, move || writer.run(&parker))?));
        let handle = Arc::new(RecorderHandle { name, shared, writer, unparker });
        Ok(Self { queue, handle })
    }

    pub fn handle(&self) -> &Arc<RecorderHandle> {
        &self.handle
    }

    /// Queues a record, whose body `fill` supplies in parts. If there is no room, it is dropped. Real-time.
    pub fn push(
        &mut self,
        kind: Kind,
        Stamp { time_ns, mode }: Stamp,
        body_bytes: usize,
        fill: impl FnOnce(&mut dyn FnMut(&[u8])),
    ) -> bool {
        if self.handle.is_closed() {
            return true;
        }
        let needed = body_bytes + size_of::<Header>() + if kind == Kind::Fault { 0 } else { FAULT_RESERVE };
        if self.queue.slots() < needed && !(self.handle.shared.is_blocking && self.wait_for(needed)) {
            return self.skip();
        }
        let (sequence, mode) = (&self.handle.shared.sequence, mode.map_or(0, |mode| mode as u32 + 1));
        let header =
            Header { kind: kind as u32, mode, sequence: sequence.get(), time_ns, body_bytes: body_bytes as u64 };
        let mut put = |part: &[u8]| self.queue.push_entire_slice(part).expect("the room was checked");
        put(bytemuck::bytes_of(&header));
        fill(&mut put);
        sequence.add(1);
        true
    }

    #[cold]
    fn wait_for(&self, bytes: usize) -> bool {
        let may_come = bytes <= self.queue.buffer().capacity() && self.handle.shared.is_in_own_process();
        while may_come && self.queue.slots() < bytes && !self.queue.is_abandoned() {
            self.handle.unparker.unpark();
            std::thread::sleep(WAIT);
        }
        self.queue.slots() >= bytes
    }

    /// Counts a record as dropped. Returns false, as [`Recorder::push`] then does.
    pub fn skip(&mut self) -> bool {
        self.handle.shared.sequence.add(1);
        self.handle.shared.overflows.add(1);
        false
    }

    /// Whether there would be room, were the queue empty.
    pub fn could_hold(&self, body_bytes: usize) -> bool {
        self.queue.buffer().capacity() >= size_of::<Header>() + body_bytes + FAULT_RESERVE
    }

    /// Whether a push would succeed.
    pub fn has_room(&self, body_bytes: usize) -> bool {
        self.queue.slots() >= size_of::<Header>() + body_bytes + FAULT_RESERVE
            || (self.handle.shared.is_blocking && self.could_hold(body_bytes))
    }

    pub fn take_snapshot_request(&self) -> bool {
        let request = &self.handle.shared.wants_snapshot;
        request.load(Ordering::Relaxed) && request.swap(false, Ordering::Relaxed)
    }
}

impl RecorderHandle {
    pub fn statistics(&self) -> RecordingStatistics {
        RecordingStatistics {
            written: self.shared.written.get(),
            dropped: self.shared.overflows.get() + self.shared.unwritten.get(),
            has_failed: self.shared.has_failed.load(Ordering::Relaxed),
        }
    }

    pub fn is_closed(&self) -> bool {
        self.shared.is_closed.load(Ordering::Relaxed)
    }

    /// Takes no more records. [`RecorderHandle::finish`] must follow.
    pub fn close(&self) {
        // Release: the writer that sees this also sees every record.
        self.shared.is_closed.store(true, Ordering::Release);
    }

    pub fn channel(&self, name: &str, elements: &[impl AsRef<str>]) -> Result<Channel> {
        Channel::new(&self.shared, name, elements.iter().map(|name| name.as_ref().into()).collect())
    }

    /// Writes what is queued, and closes the file.
    pub fn finish(&self) -> Result<RecordingStatistics> {
        self.close();
        let mut place = lock(&self.writer);
        if let Some(writer) = place.take() {
            // The parent's thread may have held the lock that this takes.
            if self.shared.is_in_own_process() {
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
        if !self.handle.is_closed() && self.handle.shared.is_in_own_process() {
            match self.handle.finish() {
                Err(error) => log::error!("{error}"),
                Ok(RecordingStatistics { dropped: dropped @ 1.., .. }) => {
                    log::warn!("{}: {dropped} records lost", self.handle.name)
                }
                Ok(_) => {}
            }
        }
    }
}

fn unwritable(name: &str, cause: &io::Error) -> Error {
    error!(Io, "{name}: cannot write the recording: {cause}; free some space, or choose another file")
}

fn uncreatable(name: impl Display, cause: &io::Error) -> Error {
    error!(Io, "{name}: cannot create the recording: {cause}; name a file that can be written")
}
