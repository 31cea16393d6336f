//! The state machine that decides what leaves. A step, the loop and the loop's readers all go by it.
//!
//! It has no clock, thread or device in it, and no values: it is told what has happened, and says which status the
//! outputs have, whether they are the safe values, and where the next blend starts.

use super::fault::Fault;
use crate::error::Status;

/// What has happened.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Event {
    Start,
    Swap,
    Pause,
    Resume,
    Latch(Fault),
    Clear,
    Reset,
    /// The outputs, or the inputs behind them, have grown too old.
    Stale {
        takes_safe_values: bool,
    },
    /// A consumer has got the safe values, so that they are what last left.
    SafeValuesLeft,
    NewSafeValues,
    /// A good tick's outputs have left. `is_behind` if they have not yet come all the way back from the safe values.
    Good {
        period_ns: i64,
        is_behind: bool,
    },
    /// A tick committed nothing.
    Skipped {
        status: Status,
        elapsed_ns: i64,
    },
}

/// How the outputs that last left stand.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Freshness {
    /// No tick has run since the start, a fault or a pause.
    Awaited,
    Fresh,
    /// They hold through skipped ticks, the last of which had this status.
    Held(Status),
    Stale {
        takes_safe_values: bool,
    },
}

/// Where a blend starts. A later one outranks an earlier, and falls back on it where an output has nothing better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Origin {
    LastLeft = 1,
    /// The robot was limp, so only a measurement says where it is.
    Measured,
    Pose,
}

/// How the outputs stand to the safe values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Safety {
    Normal,
    /// The safe values that are in force are what last left.
    Safe,
    /// On the way back from safe values.
    Returning,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Interlock {
    pub fault: Option<Fault>,
    pub is_paused: bool,
    pub freshness: Freshness,
    /// Whether the robot has followed the outputs without a break since the last good tick.
    pub is_followed: bool,
    pub safety: Safety,
    /// The blend that the next good tick starts, if any.
    pub next_blend: Option<Origin>,
    /// How far the last blend has come.
    pub blended_ns: i64,
    /// How far a stepped instance's last chunk has played, and whether it still does. A loop has a clock for that.
    pub played_ns: i64,
    pub is_playing: bool,
}

impl Interlock {
    pub const NEW: Self = Self {
        fault: None,
        is_paused: false,
        freshness: Freshness::Awaited,
        is_followed: false,
        safety: Safety::Normal,
        next_blend: Some(Origin::Pose),
        blended_ns: 0,
        played_ns: 0,
        is_playing: false,
    };

    /// An event that makes no sense in the present state, such as a clear with no fault, changes nothing.
    #[inline]
    pub fn apply(&mut self, event: Event) {
        match event {
            Event::Start => {
                self.is_followed = false;
                self.blend_from(Origin::Pose);
            }
            Event::Swap => self.blend_from(Origin::LastLeft),
            Event::Pause if !self.is_paused => {
                self.is_paused = true;
                self.halt(Freshness::Awaited);
            }
            Event::Resume if self.is_paused => {
                self.is_paused = false;
                self.halt(Freshness::Awaited);
            }
            Event::Latch(fault) => {
                self.fault = Some(fault);
                self.halt(Freshness::Awaited);
            }
            Event::Clear if self.fault.is_some_and(|fault| !fault.needs_reset) => self.apply(Event::Reset),
            Event::Reset => {
                if self.fault.take().is_some() {
                    self.freshness = Freshness::Awaited;
                }
                self.apply(Event::Start);
            }
            Event::Stale { takes_safe_values } => {
                let has_taken = self.freshness == Freshness::Stale { takes_safe_values: true };
                self.halt(Freshness::Stale { takes_safe_values: takes_safe_values || has_taken });
            }
            Event::SafeValuesLeft => {
                self.safety = Safety::Safe;
                self.blend_from(Origin::Measured);
            }
            Event::NewSafeValues if self.safety == Safety::Safe => self.safety = Safety::Returning,
            Event::Good { period_ns, is_behind } => {
                let so_far = if self.next_blend.take().is_some() { 0 } else { self.blended_ns };
                self.blended_ns = so_far.saturating_add(period_ns);
                self.safety = if is_behind { Safety::Returning } else { Safety::Normal };
                (self.freshness, self.is_followed) = (Freshness::Fresh, true);
                (self.played_ns, self.is_playing) = (0, true);
            }
            Event::Skipped { status, elapsed_ns } => {
                if self.is_playing {
                    self.played_ns = self.played_ns.saturating_add(elapsed_ns);
                }
                if self.fault.is_some() {
                    self.is_playing = false;
                } else if !matches!(self.freshness, Freshness::Stale { .. }) {
                    self.freshness = Freshness::Held(status);
                }
            }
            Event::Pause | Event::Resume | Event::Clear | Event::NewSafeValues => {}
        }
    }

    fn halt(&mut self, freshness: Freshness) {
        (self.freshness, self.is_followed) = (freshness, false);
        self.blend_from(Origin::LastLeft);
    }

    fn blend_from(&mut self, origin: Origin) {
        self.next_blend = self.next_blend.max(Some(origin));
    }

    /// The status that goes with the outputs.
    pub fn status(&self) -> Result<(), Status> {
        match self.freshness {
            _ if self.fault.is_some() => Err(Status::Faulted),
            _ if self.is_paused => Err(Status::Paused),
            Freshness::Awaited => Err(Status::NotReady),
            Freshness::Fresh => Ok(()),
            Freshness::Held(status) => Err(status),
            Freshness::Stale { .. } => Err(Status::Stale),
        }
    }

    /// Whether a consumer gets the safe values, of those outputs that have them.
    pub fn gives_safe_values(&self) -> bool {
        self.fault.is_some() || (!self.is_paused && self.freshness == Freshness::Stale { takes_safe_values: true })
    }

    /// Whether nothing may move.
    pub fn is_halted(&self) -> bool {
        matches!(self.status(), Err(Status::Faulted | Status::Paused | Status::Stale))
    }
}
