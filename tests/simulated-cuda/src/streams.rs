//! Streams and events, and the choice of what runs when.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use cudarc::driver::sys::CUresult::*;

use crate::driver::{Driver, Handle, Outcome, require};
use crate::graphs::{Capture, Node};
use crate::kernels::complain;

/// A point in a stream, and when the stream reached it.
#[derive(Clone)]
pub struct Mark {
    stream: Handle,
    pub reached: Arc<OnceLock<Instant>>,
}

pub struct Event {
    pub device: usize,
    pub is_timed: bool,
    /// Its latest recording.
    pub mark: Option<Mark>,
}

pub enum Work {
    Node(Node),
    Reach(Mark),
    Wait(Mark),
    /// Until the word at an address is at least a value.
    WaitForWord(u64, u32),
    /// Bytes of pageable memory, which were taken at the call.
    Upload(u64, Vec<u8>),
}

pub struct Stream {
    pub device: usize,
    /// Whether it and the default stream wait for each other.
    is_blocking: bool,
    pub priority: i32,
    pub is_destroyed: bool,
    pub capture: Option<Capture>,
    queue: VecDeque<Work>,
}

impl Stream {
    pub fn new(device: usize, is_blocking: bool, priority: i32) -> Self {
        Self { device, is_blocking, priority, is_destroyed: false, capture: None, queue: VecDeque::new() }
    }
}

impl Driver {
    /// The stream that a handle names. The three small ones are the current context's default stream.
    pub fn resolve(&self, stream: Handle) -> Outcome<Handle> {
        let stream = if stream <= 2 { Self::default_stream(self.current()?) } else { stream };
        require(self.streams.get(&stream).is_some_and(|it| !it.is_destroyed), CUDA_ERROR_INVALID_HANDLE)
            .map(|()| stream)
    }

    /// The same, for a stream that must belong to the current context.
    pub fn own_stream(&self, stream: Handle) -> Outcome<Handle> {
        let (device, stream) = (self.healthy()?, self.resolve(stream)?);
        require(self.streams[&stream].device == device, CUDA_ERROR_INVALID_HANDLE).map(|()| stream)
    }

    pub fn stream_mut(&mut self, stream: Handle) -> &mut Stream {
        self.streams.get_mut(&stream).expect("it was resolved")
    }

    fn mark(&mut self, stream: Handle) -> Mark {
        let mark = Mark { stream, reached: Arc::default() };
        self.stream_mut(stream).queue.push_back(Work::Reach(mark.clone()));
        mark
    }

    /// Has the default stream wait for the blocking ones, or a blocking one for it.
    fn order_implicitly(&mut self, stream: Handle) {
        let (ours, default) = (&self.streams[&stream], Self::default_stream(self.streams[&stream].device));
        let precedes = |(&other, it): (&Handle, &Stream)| {
            let is_tied = ours.is_blocking
                && it.is_blocking
                && it.device == ours.device
                && (stream == default) != (other == default);
            (is_tied && !it.queue.is_empty()).then_some(other)
        };
        for other in Vec::from_iter(self.streams.iter().filter_map(precedes)) {
            let mark = self.mark(other);
            self.stream_mut(stream).queue.push_back(Work::Wait(mark));
        }
    }

    pub fn enqueue(&mut self, stream: Handle, work: Work) -> Outcome {
        match work {
            Work::Node(node) if self.streams[&stream].capture.is_some() => return self.capture(stream, node),
            _ => self.forbid_capture(stream)?,
        }
        self.order_implicitly(stream);
        self.stream_mut(stream).queue.push_back(work);
        while self.random.as_mut().is_some_and(|random| random.u8(..4) == 0) && self.run_any() {}
        Ok(())
    }

    pub fn record(&mut self, stream: Handle) -> Outcome<Mark> {
        let mark = Mark { stream, reached: Arc::default() };
        self.enqueue(stream, Work::Reach(mark.clone())).map(|()| mark)
    }

    /// Runs all that a mark needs. `NOT_READY` if that waits for the host.
    pub fn reach(&mut self, mark: &Mark) -> Outcome {
        while mark.reached.get().is_none() {
            if !(self.random.as_mut().is_some_and(fastrand::Rng::bool) && self.run_any()) {
                require(self.run_towards(mark), CUDA_ERROR_NOT_READY)?;
            }
        }
        self.healthy().map(drop)
    }

    /// A poll runs one piece of the work, so that polling ends, but as late as it can.
    pub fn poll(&mut self, mark: &Mark) -> Outcome {
        let was_reached = mark.reached.get().is_some();
        if !was_reached {
            self.run_towards(mark);
        }
        self.healthy().and(require(was_reached, CUDA_ERROR_NOT_READY))
    }

    /// Runs all of a stream's work. It does so after a fault too, which discards the work.
    pub fn finish(&mut self, stream: Handle) -> Outcome {
        self.forbid_capture(stream)?;
        self.order_implicitly(stream);
        let mark = self.mark(stream);
        self.reach(&mark)
    }

    /// For a call that the real driver may make wait for the whole device. It would never return while a stream waits
    /// for the host.
    pub fn forbid_while_held(&mut self) -> Outcome {
        let mut queued = self.streams.values().flat_map(|stream| &stream.queue);
        match queued.any(|work| matches!(*work, Work::WaitForWord(address, value) if self.memory.word(address) < value))
        {
            true => Err(complain(&"this call may hang while a stream waits for the host", CUDA_ERROR_NOT_PERMITTED)),
            false => Ok(()),
        }
    }

    /// Runs the next piece of work that stands before a mark.
    fn run_towards(&mut self, mark: &Mark) -> bool {
        let mut stream = mark.stream;
        while let Some(Work::Wait(earlier)) = self.streams[&stream].queue.front()
            && earlier.reached.get().is_none()
        {
            stream = earlier.stream;
        }
        self.run_next(stream)
    }

    fn run_any(&mut self) -> bool {
        let mut busy =
            Vec::from_iter(self.streams.iter().filter(|(_, it)| !it.queue.is_empty()).map(|(&stream, _)| stream));
        self.random.iter_mut().for_each(|random| random.shuffle(&mut busy));
        busy.into_iter().any(|stream| self.run_next(stream))
    }

    /// Returns false if the stream has nothing that can run.
    fn run_next(&mut self, stream: Handle) -> bool {
        let Stream { queue, device, .. } =
            self.streams.get_mut(&stream).expect("a stream stays until its work is done");
        let (device, is_faulted) = (*device, self.contexts[*device].fault.is_some());
        let can_run = |work: &mut Work| match work {
            Work::Wait(mark) => mark.reached.get().is_some(),
            Work::WaitForWord(address, value) => is_faulted || self.memory.word(*address) >= *value,
            Work::Node(_) => !self.is_stalled,
            _ => true,
        };
        match queue.pop_front_if(can_run) {
            None => return false,
            Some(Work::Reach(mark)) => drop(mark.reached.set(Instant::now())),
            Some(Work::Upload(to, bytes)) if !is_faulted => self.memory.bytes(to, bytes.len()).copy_from_slice(&bytes),
            Some(Work::Node(node)) if !is_faulted => match self.run_node(node) {
                Ok(next) => {
                    next.into_iter().rev().for_each(|node| self.stream_mut(stream).queue.push_front(Work::Node(node)))
                }
                Err(fault) => self.contexts[device].fault = Some(fault),
            },
            Some(_) => {}
        }
        self.forget_if_done(stream);
        true
    }

    /// Work that is queued on a destroyed stream still runs.
    pub fn forget_if_done(&mut self, stream: Handle) {
        if self.streams[&stream].is_destroyed && self.streams[&stream].queue.is_empty() {
            self.streams.remove(&stream);
        }
    }
}
