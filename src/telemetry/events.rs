//! What a tick leaves for another thread, or a later moment: log lines, and tensors to free.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use log::Level;
use rtrb::{Consumer, Producer, RingBuffer};

use crate::error::{Message, Status};
use crate::tensor::dlpack::Managed;

const LINES: usize = 32;
/// How many given tensors may wait for their deleters.
pub(crate) const RETIRED_TENSORS: usize = 64;

type Line = (Level, Message);

/// The real-time end. Nothing here waits or allocates.
pub(crate) struct Events {
    lines: Producer<Line>,
    retired: Producer<Managed>,
    collector: Arc<Collector>,
}

/// The end that delivers. It does so once more when it is dropped.
pub(crate) struct Collector {
    queues: Mutex<(Consumer<Line>, Consumer<Managed>)>,
    lost_lines: AtomicU64,
}

impl Events {
    pub fn new() -> Self {
        let (mut lines, mut line_queue) = RingBuffer::new(LINES);
        let (retired, retired_queue) = RingBuffer::new(RETIRED_TENSORS);
        // One lap touches the ring's pages.
        while lines.push((Level::Info, Message::default())).is_ok() {}
        while line_queue.pop().is_ok() {}
        let collector = Collector { queues: Mutex::new((line_queue, retired_queue)), lost_lines: AtomicU64::new(0) };
        Self { lines, retired, collector: Arc::new(collector) }
    }

    pub fn collector(&self) -> &Arc<Collector> {
        &self.collector
    }

    #[cold]
    pub fn log(&mut self, level: Level, text: fmt::Arguments<'_>) {
        if self.lines.is_full() {
            self.collector.lost_lines.fetch_add(1, Relaxed);
            return;
        }
        let mut line = Message::default();
        line.fail(Status::Internal, text);
        let _ = self.lines.push((level, line));
    }

    pub fn room_to_retire(&self) -> usize {
        self.retired.slots()
    }

    /// Hands a tensor over for deletion. Ask [`Events::room_to_retire`] first.
    pub fn retire(&mut self, tensor: Managed) {
        assert!(self.retired.push(tensor).is_ok());
    }
}

impl Collector {
    /// Delivers the lines to the log and runs the deleters, on this thread.
    pub fn collect(&self) {
        // The lock is not held across a logger or a deleter, which may call back in.
        let queues = || self.queues.lock().unwrap_or_else(PoisonError::into_inner);
        for (level, line) in std::iter::from_fn(|| queues().0.pop().ok()).take(LINES) {
            log::log!(level, "{}", line.as_str().trim_end());
        }
        std::iter::from_fn(|| queues().1.pop().ok()).take(RETIRED_TENSORS).for_each(drop);
        let lost = self.lost_lines.swap(0, Relaxed);
        if lost > 0 {
            log::warn!("{lost} log lines were lost; collect more often");
        }
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        self.collect();
    }
}
