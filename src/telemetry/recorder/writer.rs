//! The recorder's thread: it empties the queues into the files, or into a black box.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use crossbeam::sync::Parker;
use rtrb::Consumer;

use super::black_box::BlackBox;
use super::channel::{Sample, Source};
use super::series::Series;
use super::{RecordOptions, Shared, lock};
use crate::float_mode::StandardMode;
use crate::telemetry::record::{self, Header, Kind};

/// The tick never wakes the writer, since that takes a system call. The writer looks this often.
const POLL: Duration = Duration::from_millis(5);

pub(super) enum Item {
    Record(Record),
    Sample(Sample),
}

impl Item {
    /// A sample has that of the record which follows it.
    pub fn sequence(&self) -> u64 {
        match self {
            Self::Record(record) => record.header.sequence,
            Self::Sample(sample) => sample.sequence,
        }
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Record(record) => record.bytes.len(),
            Self::Sample(sample) => sample.values.len(),
        }
    }

    pub fn has_state(&self) -> bool {
        matches!(self, Self::Record(record) if record.kind.has_state())
    }
}

/// One that this process made, and which is therefore whole.
pub(super) struct Record {
    pub header: Header,
    pub kind: Kind,
    /// The header and the body.
    pub bytes: Vec<u8>,
}

impl Record {
    pub fn body(&self) -> &[u8] {
        &self.bytes[size_of::<Header>()..]
    }
}

pub(super) struct Writer {
    records: Consumer<u8>,
    channels: Vec<Source>,
    series: Series,
    black_box: Option<BlackBox>,
    shared: Arc<Shared>,
    /// What follows the last record that was taken, and that record's time.
    next_sequence: u64,
    time_ns: i64,
}

impl Writer {
    pub fn new(records: Consumer<u8>, series: Series, options: &RecordOptions, shared: Arc<Shared>) -> Self {
        let black_box = options.black_box.map(|past| BlackBox::new(past, Arc::clone(&shared)));
        Self { records, channels: Vec::new(), series, black_box, shared, next_sequence: 0, time_ns: 0 }
    }

    /// After a failure it goes on emptying the queue, to count what is lost.
    pub fn run(mut self, parker: &Parker) -> io::Result<()> {
        // A thread inherits its creator's priority, and this one must never compete with a loop.
        // SAFETY: the parameter is valid for the call.
        unsafe {
            libc::pthread_setschedparam(
                libc::pthread_self(),
                libc::SCHED_OTHER,
                &libc::sched_param { sched_priority: 0 },
            )
        };
        let _mode = StandardMode::enter();
        loop {
            let is_closed = self.shared.is_closed.load(Ordering::Acquire);
            let sequence = self.shared.sequence.get();
            let Some(record) = self.pop() else {
                // Samples wait for their tick while they can.
                self.take_samples(self.next_sequence, self.time_ns, |source| is_closed || source.is_half_full());
                if is_closed {
                    return self.series.finish(sequence);
                }
                if let Some(black_box) = &mut self.black_box {
                    black_box.rest(&mut self.series);
                }
                self.series.rest();
                parker.park_timeout(POLL);
                continue;
            };
            (self.next_sequence, self.time_ns) = (record.header.sequence + 1, record.header.time_ns);
            self.take_samples(record.header.sequence, self.time_ns, |_| true);
            self.pass_on(Item::Record(record));
        }
    }

    fn take_samples(&mut self, sequence: u64, time_ns: i64, is_due: impl Fn(&Source) -> bool) {
        self.channels.append(&mut lock(&self.shared.channels).new);
        for channel in 0..self.channels.len() {
            if is_due(&self.channels[channel]) {
                while let Some(sample) = self.channels[channel].pop(sequence, time_ns) {
                    self.pass_on(Item::Sample(sample));
                }
            }
        }
    }

    fn pass_on(&mut self, item: Item) {
        match &mut self.black_box {
            Some(black_box) => black_box.take(item, &mut self.series),
            None => self.series.write(&item),
        }
    }

    /// Takes the next record, if all of it is there.
    fn pop(&mut self) -> Option<Record> {
        let front = <[_; 2]>::from(self.records.read_chunk(size_of::<Header>()).ok()?.as_slices()).concat();
        let (header, _) = record::split::<Header>(&front)?;
        let mut bytes = vec![0; size_of::<Header>() + header.body_bytes as usize];
        self.records.pop_entire_slice(&mut bytes).ok()?;
        Some(Record { header, kind: Kind::from_code(header.kind)?, bytes })
    }
}
