//! Works out the row of a chunk that applies at some time.

use std::ops::Range;
use std::time::Duration;

use super::frame::{ChunkTimes, Frame, Judgement};
use crate::backend::Output;
use crate::bundle::Port;
use crate::float_mode::StandardMode;
use crate::instance::{Rows, nanoseconds};
use crate::telemetry::touched;

/// How to sample an output with a temporal axis. Row `k` applies at its latch time + `offset` + `k` row periods.
///
/// ```
/// # use std::time::Duration;
/// # use spinal::*;
/// // Row k of this pipeline's chunk is the position plus k, and its rows are 10 ms apart.
/// let pipeline = Pipeline::load("tests/data/probe/plain")?;
/// # let mut robot = Instance::new(&pipeline)?;
/// # robot.write(0, &[0f32; 3])?;
/// # robot.write(1, &[1f32])?;
/// # robot.write(2, &[0i64])?;
/// # let control = Loop::new(robot, &LoopOptions::new().clock(Clock::Manual))?;
/// let (mut reader, chunk, mut row) = (control.reader()?, pipeline.find_output("chunk")?, [0f32; 3]);
/// control.advance(Duration::from_millis(15))?;
/// reader.sample(chunk, None, &Sampling::new().interpolate(true))?;
/// reader.get_row(chunk, &mut row)?;
/// assert_eq!(row, [1.5; 3]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Sampling {
    pub(super) offset_ns: i64,
    interpolates: bool,
    cross_fade_ns: i64,
}

impl Sampling {
    /// No offset. Each row holds until the next, and a new chunk takes over at once.
    pub fn new() -> Self {
        Self::default()
    }

    /// Shifts every row's time, in nanoseconds. It may be negative.
    pub fn offset(self, offset_ns: i64) -> Self {
        Self { offset_ns, ..self }
    }

    /// Moves linearly from row to row.
    pub fn interpolate(self, interpolates: bool) -> Self {
        Self { interpolates, ..self }
    }

    /// Moves linearly from the last chunk to a new one, over this time. Keep it within the loop's period.
    pub fn cross_fade(self, duration: Duration) -> Self {
        Self { cross_fade_ns: nanoseconds(duration), ..self }
    }
}

/// One row of an output that holds a chunk.
pub(super) struct Row {
    rows: Rows,
    period_ns: f64,
    /// The output without its temporal axis.
    pub port: Port,
    /// The last sample, if there has been one.
    pub bytes: Box<[u8]>,
    pub is_sampled: bool,
    pub sink: Option<Output>,
}

/// A chunk's bytes, and the nanoseconds since its first row applied.
type Chunk<'a> = (&'a [u8], f64);

impl Row {
    pub fn of(output: &Port) -> Option<Self> {
        let rows = Rows::of(output).filter(|rows| rows.count > 0)?;
        let (period_ns, port) = (rows.period_ns?, rows.one_of(output));
        Some(Self { rows, period_ns, bytes: touched(port.byte_count()), port, is_sampled: false, sink: None })
    }

    /// Samples an output of a frame, if it has values, and returns whether the time is past the chunk's last row.
    /// A chunk that has stopped gives the same row at any time.
    pub fn sample(
        &mut self,
        (frame, judgement): (&Frame, &Judgement),
        (output, range): (usize, Range<usize>),
        time: i64,
        sampling: &Sampling,
    ) -> Option<bool> {
        let (_mode, time) = (StandardMode::enter(), judgement.stopped_at.unwrap_or(time));
        let since_first_row = |ChunkTimes { latch_time, stopped_at }| {
            stopped_at.unwrap_or(time).saturating_sub(latch_time.saturating_add(sampling.offset_ns)) as f64
        };
        let chunk = (frame.output(judgement, output, range.clone())?, since_first_row(frame.header.chunk));
        // A new chunk takes over once it is both released and due. Safe values take over at once.
        let taken_over = chunk.1.min(time.saturating_sub(frame.header.release_time) as f64);
        let is_fading = taken_over < sampling.cross_fade_ns as f64 && !frame.is_safe(judgement, output);
        let fade = frame.header.previous_chunk.filter(|_| is_fading).map(|times| {
            let weight = taken_over.max(0.0) / sampling.cross_fade_ns.max(1) as f64;
            ((&frame.previous[range], since_first_row(times)), weight)
        });
        Some(self.mix(chunk, fade, sampling.interpolates))
    }

    /// `fade` is the chunk before, and the new one's weight. Returns whether the time is past the last row.
    fn mix(&mut self, chunk: Chunk<'_>, fade: Option<(Chunk<'_>, f64)>, interpolates: bool) -> bool {
        let (Rows { count, stride, .. }, dtype, last) = (self.rows, self.port.dtype, (self.rows.count - 1) as f64);
        let mix = |from: f64, to: f64, weight: f64| if weight > 0.0 { from + weight * (to - from) } else { from };
        let value = |(bytes, elapsed): Chunk<'_>, element: usize| {
            let position = (elapsed / self.period_ns).clamp(0.0, last);
            let at = |row: usize| {
                dtype.get(bytes, (element / stride * count + row.min(count - 1)) * stride + element % stride)
            };
            mix(at(position as usize), at(position as usize + 1), if interpolates { position.fract() } else { 0.0 })
        };
        for element in 0..self.port.element_count() {
            let new = value(chunk, element);
            dtype.put(
                &mut self.bytes,
                element,
                fade.map_or(new, |(old, weight)| mix(value(old, element), new, weight)),
            );
        }
        self.is_sampled = true;
        chunk.1 / self.period_ns > last
    }
}
