//! What a loop releases, and how a consumer judges it.

use std::ops::Range;

use super::Shared;
use crate::error::Status;
use crate::instance::{Action, Breach, Cause, Event, Fault, Interlock, Packing, Rows};
use crate::pipeline::Pipeline;
use crate::telemetry::touched;

/// What comes with a tick's outputs.
///
/// ```
/// # use std::time::Duration;
/// # use spinal::*;
/// # let pipeline = Pipeline::load("tests/data/tiny")?;
/// # let mut robot = Instance::new(&pipeline)?;
/// # robot.write(0, &[0f32; 4])?;
/// # let control = Loop::new(robot, &LoopOptions::new().period(Duration::from_millis(10)).clock(Clock::Manual))?;
/// let mut reader = control.reader()?;
/// control.advance(Duration::from_millis(30))?; // The period is 10 ms.
/// let reading = reader.read();
/// assert_eq!((reading.status, reading.sequence, reading.latch_time), (Ok(()), 3, 20_000_000));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Reading {
    /// `Ok` for fresh outputs of a good tick. With any other status, what outputs there are hold, or are the safe
    /// values. From a clear or a resume to the next release it is [`Status::Paused`], or in a triggered loop
    /// [`Status::NotReady`], as it is at the start.
    pub status: Result<(), Status>,
    /// How many good ticks have been released.
    pub sequence: u64,
    /// The number of the last good tick.
    pub tick: u64,
    /// When its inputs were latched.
    pub latch_time: i64,
    /// When its outputs were released.
    pub release_time: i64,
    /// The fault that stands, if any.
    pub fault: Option<Fault>,
    /// For a sample, whether its time is after the chunk's last row, which then holds.
    pub is_past_end: bool,
    /// The mode that a robot's outputs are of, as its place among [the pipeline's](Pipeline::modes).
    pub mode: Option<usize>,
}

/// What a consumer tells the loop when it gets something other than the outputs as they left. The next good tick must
/// run from that, but only if somebody really got it. Later notices are greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Notice(pub u64);

impl Notice {
    const STALE: u64 = 1;
    const STALE_AND_SAFE: u64 = 2;
    const FAULTED: u64 = 3;

    fn new(frame: u64, kind: u64) -> Self {
        Self(frame << 2 | kind)
    }

    /// The greatest that a frame can cause.
    pub fn last_of(frame: u64) -> Self {
        Self::new(frame, Self::FAULTED)
    }

    pub fn is_of_fault(self) -> bool {
        self.0 & 3 == Self::FAULTED
    }

    pub fn took_safe_values(self) -> bool {
        self.0 & 3 >= Self::STALE_AND_SAFE
    }
}

/// When a chunk's first row applied, and when it stopped if it has.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ChunkTimes {
    pub latch_time: i64,
    pub stopped_at: Option<i64>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Header {
    /// Counts the frames.
    pub number: u64,
    pub interlock: Interlock,
    pub next_tick: u64,
    /// As in a [`Reading`].
    pub sequence: u64,
    pub tick: u64,
    pub release_time: i64,
    pub chunk: ChunkTimes,
    /// That of `previous`, if it holds anything.
    pub previous_chunk: Option<ChunkTimes>,
    /// The last time at which the outputs are not stale, and whether stale ones give way to the safe values.
    pub expires: Option<i64>,
    pub is_safe_when_stale: bool,
    /// How much of what other threads have to say the loop has taken into account.
    pub trips_served: u64,
    pub heard: Notice,
}

#[derive(Clone)]
pub(super) struct Frame {
    pub header: Header,
    pub outputs: Box<[u8]>,
    pub safe_values: Box<[u8]>,
    pub has_safe_values: Box<[bool]>,
    /// The outputs before the last good tick, to fade from. Empty if no output has a temporal axis.
    pub previous: Box<[u8]>,
}

/// A frame as a consumer finds it at some moment.
#[derive(Clone, Copy, Debug)]
pub(super) struct Judgement {
    pub reading: Reading,
    pub gives_safe_values: bool,
    pub stopped_at: Option<i64>,
    /// What the loop must be told if the outputs are handed on.
    pub notice: Option<Notice>,
}

impl Judgement {
    /// That of a consumer who has not looked yet.
    pub const NONE: Self = {
        let status = Err(Status::NotReady);
        let reading = Reading {
            status,
            sequence: 0,
            tick: 0,
            latch_time: 0,
            release_time: 0,
            fault: None,
            is_past_end: false,
            mode: None,
        };
        Self { reading, gives_safe_values: false, stopped_at: None, notice: None }
    };
}

impl Frame {
    pub fn new(pipeline: &Pipeline) -> Self {
        let bytes = Packing::of(pipeline.outputs()).bytes;
        let has_chunks = pipeline.outputs().iter().any(|port| Rows::of(port).is_some());
        let header = Header {
            number: 0,
            interlock: Interlock::NEW,
            next_tick: 0,
            sequence: 0,
            tick: 0,
            release_time: 0,
            chunk: ChunkTimes::default(),
            previous_chunk: None,
            expires: None,
            is_safe_when_stale: true,
            trips_served: 0,
            heard: Notice::default(),
        };
        Self {
            header,
            outputs: touched(bytes),
            safe_values: touched(bytes),
            has_safe_values: vec![false; pipeline.outputs().len()].into(),
            previous: touched(if has_chunks { bytes } else { 0 }),
        }
    }

    pub fn copy_from(&mut self, other: &Self) {
        self.header = other.header;
        self.outputs.copy_from_slice(&other.outputs);
        self.safe_values.copy_from_slice(&other.safe_values);
        self.has_safe_values.copy_from_slice(&other.has_safe_values);
        self.previous.copy_from_slice(&other.previous);
    }

    /// Tells a copy of the loop's interlock what the loop may not know yet: that the outputs have expired, or that
    /// a trip has come. `told` is this consumer's last notice.
    pub fn judge(&self, shared: &Shared, now: i64, told: Notice) -> Judgement {
        let Header { number, mut interlock, sequence, tick, release_time, chunk, .. } = self.header;
        let mut stop = i64::MAX;
        if let Some(expiry) = self.header.expires.filter(|&expiry| now > expiry) {
            // A loop that is paused lets its outputs expire only if it has stopped or hung.
            interlock.apply(Event::Resume);
            interlock.apply(Event::Stale { takes_safe_values: self.header.is_safe_when_stale });
            stop = expiry;
        } else if self.header.heard < told && told < Notice::new(number, 0) && interlock.status().is_ok() {
            // These outputs do not run from what this consumer got, since its notice crossed them.
            interlock.apply(Event::Stale { takes_safe_values: told.took_safe_values() });
            stop = release_time;
        }
        if shared.trips.count() > self.header.trips_served && interlock.fault.is_none() {
            interlock.apply(Event::Latch(Breach::new(Cause::Tripped, Action::Latch).at(self.header.next_tick, false)));
            stop = stop.min(shared.trips.time().clamp(release_time, now.max(release_time)));
        }

        let status = match interlock.status() {
            // A controller may take `NotReady` to mean that there is nothing to send, and the tick is about to come.
            Err(Status::NotReady) if sequence > 0 && !shared.schedule.is_triggered => Err(Status::Paused),
            status => status,
        };
        let (fault, gives_safe_values) = (interlock.fault, interlock.gives_safe_values());
        let kind = match status {
            Err(Status::Faulted) => Some(Notice::FAULTED),
            Err(Status::Stale) => Some(if gives_safe_values { Notice::STALE_AND_SAFE } else { Notice::STALE }),
            _ => None,
        };
        let (latch_time, modes) = (chunk.latch_time, shared.pipeline.modes().len());
        // A robot's last output has a flag for each mode.
        let outputs = if gives_safe_values { &self.safe_values } else { &self.outputs };
        let mode = outputs[outputs.len() - modes..].iter().position(|&flag| flag != 0);
        Judgement {
            reading: Reading { status, sequence, tick, latch_time, release_time, fault, is_past_end: false, mode },
            gives_safe_values,
            stopped_at: chunk.stopped_at.or((stop != i64::MAX).then_some(stop)),
            notice: kind.map(|kind| Notice::new(number, kind)),
        }
    }

    pub fn is_safe(&self, judgement: &Judgement, output: usize) -> bool {
        judgement.gives_safe_values && self.has_safe_values[output]
    }

    /// What a consumer gets of one output, if anything. `range` is its place among the packed ones.
    pub fn output(&self, judgement: &Judgement, output: usize, range: Range<usize>) -> Option<&[u8]> {
        match self.is_safe(judgement, output) {
            true => Some(&self.safe_values[range]),
            false => (judgement.reading.sequence > 0).then(|| &self.outputs[range]),
        }
    }
}
