//! A tick's place in time, as the guards need it.

use bytemuck::{Pod, Zeroable};

/// What the consumer is doing with the last chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Playback {
    /// It steps the instance, and so plays the chunk up to the next step.
    Stepped,
    /// It samples the chunk until the loop releases the next.
    Playing,
    /// It samples a chunk that has stopped.
    Stopped,
}

/// Recordings and the GPU hold it as it is.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Pace {
    /// The time that the tick stands for in rates and blends: one period at most.
    pub period_ns: i64,
    /// The time since the last step. In a loop, how far the last chunk has played.
    pub elapsed_ns: i64,
    /// How far into the new chunk the consumer is when that takes over.
    pub delay_ns: i64,
    playback: u64,
}

impl Pace {
    pub fn stepped(period_ns: i64, elapsed_ns: i64) -> Self {
        Self::new(Playback::Stepped, period_ns, elapsed_ns, 0)
    }

    pub fn new(playback: Playback, period_ns: i64, elapsed_ns: i64, delay_ns: i64) -> Self {
        Self { period_ns, elapsed_ns, delay_ns, playback: playback as u64 }
    }

    pub fn playback(&self) -> Playback {
        *[Playback::Stepped, Playback::Playing].get(self.playback as usize).unwrap_or(&Playback::Stopped)
    }
}
