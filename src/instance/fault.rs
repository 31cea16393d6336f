//! Why a tick was not committed.

use std::fmt;

use super::guards::Action;
use super::ports::{Side, element_label};
use crate::error::Status;
use crate::pipeline::Pipeline;

/// What stopped a tick. Snapshots and recordings store these numbers.
///
/// ```
/// # use spinal::*;
/// # let pipeline = Pipeline::load("tests/data/tiny")?;
/// # let mut robot = Instance::new(&pipeline)?;
/// robot.trip();
/// assert_eq!(robot.fault().map(|fault| fault.cause), Some(Cause::Tripped));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(i32)]
pub enum Cause {
    /// An input was NaN or infinite.
    NonFiniteInput = 1,
    /// An output was NaN or infinite.
    NonFiniteOutput = 2,
    /// A feedback value was NaN or infinite.
    NonFiniteState = 3,
    /// An output was outside its limits.
    Limit = 4,
    /// An output changed too fast.
    Rate = 5,
    /// An input was too old.
    StaleInput = 6,
    /// The outputs were too old.
    StaleOutput = 7,
    /// Too many deadlines in a row were missed.
    Deadline = 8,
    /// The caller tripped the instance.
    Tripped = 9,
    /// The computation failed.
    FailedTick = 10,
    /// An input was neither bound nor written.
    UnboundInput = 11,
    /// The GPU or its driver failed.
    DeviceFault = 12,
    /// An input was outside its limits.
    InputLimit = 13,
    /// A quaternion or a direction was not of unit length. The fault's value is the length.
    NotUnitLength = 14,
    /// The body was tilted too far. The fault's value is the angle in radians.
    Tilt = 15,
    /// Spinal or a callback panicked.
    Panic = 16,
}

impl Cause {
    pub(crate) fn from_code(code: i32) -> Option<Self> {
        use Cause::*;
        let non_finite = [NonFiniteInput, NonFiniteOutput, NonFiniteState];
        let bounds = [Limit, Rate, InputLimit, NotUnitLength, Tilt];
        let others = [StaleInput, StaleOutput, Deadline, Tripped, FailedTick, UnboundInput, DeviceFault, Panic];
        non_finite.into_iter().chain(bounds).chain(others).find(|&cause| cause as i32 == code)
    }

    /// How recordings name it, such as `non_finite_input`.
    pub fn name(self) -> &'static str {
        match self {
            Self::NonFiniteInput => "non_finite_input",
            Self::NonFiniteOutput => "non_finite_output",
            Self::NonFiniteState => "non_finite_state",
            Self::Limit => "limit",
            Self::Rate => "rate",
            Self::StaleInput => "stale_input",
            Self::StaleOutput => "stale_output",
            Self::Deadline => "deadline",
            Self::Tripped => "tripped",
            Self::FailedTick => "failed_tick",
            Self::UnboundInput => "unbound_input",
            Self::DeviceFault => "device_fault",
            Self::InputLimit => "input_limit",
            Self::NotUnitLength => "not_unit_length",
            Self::Tilt => "tilt",
            Self::Panic => "panic",
        }
    }

    fn status(self) -> Status {
        match self {
            Self::NonFiniteInput | Self::NonFiniteOutput | Self::NonFiniteState => Status::NonFinite,
            Self::Limit | Self::Rate | Self::InputLimit | Self::NotUnitLength | Self::Tilt => Status::OutOfBounds,
            Self::StaleInput | Self::StaleOutput => Status::Stale,
            Self::Deadline => Status::DeadlineMissed,
            Self::Tripped => Status::Faulted,
            Self::FailedTick => Status::TickFailed,
            Self::UnboundInput => Status::Unbound,
            Self::DeviceFault => Status::DeviceFault,
            Self::Panic => Status::Internal,
        }
    }
}

/// A latched fault. It stands until it is cleared, or the instance is reset.
///
/// ```
/// # use spinal::*;
/// # let pipeline = Pipeline::load("tests/data/tiny")?;
/// # let mut robot = Instance::new(&pipeline)?;
/// robot.set_guards(Guards::new(&pipeline).non_finite_input(0, Action::Latch)?)?;
/// robot.write(0, &[0.0, 0.0, f32::NAN, 0.0])?;
/// assert!(robot.step().is_err());
///
/// let fault = robot.fault().unwrap();
/// assert_eq!((fault.cause, fault.port, fault.element), (Cause::NonFiniteInput, Some(0), Some(2)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Fault {
    /// What happened.
    pub cause: Cause,
    /// The number of the tick, counted from 0.
    pub tick: u64,
    /// The index of the input, output or feedback value that the cause is about.
    pub port: Option<usize>,
    /// The element within it, counted row by row in the port's order.
    pub element: Option<usize>,
    /// That element's value.
    pub value: f64,
    /// Whether a Warp segment's own memory may have changed, or a panic cut a tick short, so that
    /// only a reset or a restore ends the fault.
    pub needs_reset: bool,
}

/// What a guard found wrong with a tick.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Breach {
    pub cause: Cause,
    pub latches: bool,
    pub port: Option<usize>,
    pub element: Option<usize>,
    pub value: f64,
}

impl Breach {
    pub fn new(cause: Cause, action: Action) -> Self {
        Self { cause, latches: action == Action::Latch, port: None, element: None, value: 0.0 }
    }

    pub fn unbound(input: usize) -> Self {
        Self::new(Cause::UnboundInput, Action::Skip).port(input)
    }

    pub fn port(self, port: usize) -> Self {
        Self { port: Some(port), ..self }
    }

    pub fn element(self, element: usize, value: f64) -> Self {
        Self { element: Some(element), value, ..self }
    }

    /// A tilt is found as its cosine, and reported as its angle.
    pub fn tilt(self, cosine: f64) -> Self {
        Self { value: libm::acos(cosine.clamp(-1.0, 1.0)), ..self }
    }

    /// Keeps the first breach that latches, or else the first.
    pub fn keep_gravest(self, gravest: &mut Option<Self>) {
        if gravest.is_none_or(|earlier| self.latches && !earlier.latches) {
            *gravest = Some(self);
        }
    }

    pub fn status(&self) -> Status {
        self.cause.status()
    }

    pub fn at(self, tick: u64, needs_reset: bool) -> Fault {
        Fault { cause: self.cause, tick, port: self.port, element: self.element, value: self.value, needs_reset }
    }
}

impl Fault {
    /// Says what happened, and where. `failure` is the message of a failed computation.
    pub(crate) fn describe(&self, pipeline: &Pipeline, failure: &str) -> impl fmt::Display {
        let place = move |side: Side| {
            fmt::from_fn(move |f| {
                let Some(port) = self.port.and_then(|port| side.ports(pipeline).get(port)) else { return Ok(()) };
                write!(f, "{} '{}'", side.name(), port.name)?;
                self.element.map_or(Ok(()), |element| write!(f, " {}", element_label(port, element)))
            })
        };
        fmt::from_fn(move |f| {
            let (input, output, value) = (place(Side::Input), place(Side::Output), self.value);
            write!(f, "tick {}: ", self.tick)?;
            match self.cause {
                Cause::NonFiniteInput => write!(f, "{input} is {value}; if that is normal, turn its guard off"),
                Cause::NonFiniteOutput => write!(f, "{output} is {value}"),
                Cause::NonFiniteState => {
                    let feedback = self.port.and_then(|port| pipeline.layout().feedback.get(port));
                    write!(f, "element {} of ", self.element.unwrap_or(0))?;
                    match feedback {
                        Some(feedback) => write!(f, "feedback '{}' would become {value}", feedback.name),
                        None => write!(f, "the policy's feedback would become {value}"),
                    }
                }
                Cause::Limit => write!(f, "{output} is {value}, which is outside its limits"),
                Cause::Rate => write!(f, "{output} would move to {value}, which is faster than its limit"),
                Cause::InputLimit => write!(f, "{input} is {value}, which is outside its limits"),
                Cause::NotUnitLength => write!(f, "{input} starts a rotation of length {value}, which is not 1"),
                Cause::Tilt => write!(f, "{input} starts a rotation that is tilted by {value} rad, past its limit"),
                Cause::StaleInput => write!(f, "{input} is older than its maximum age"),
                Cause::StaleOutput => write!(f, "the outputs grew older than their maximum age"),
                Cause::Deadline => write!(f, "too many deadlines in a row were missed"),
                Cause::Tripped => write!(f, "tripped by the caller"),
                Cause::FailedTick if failure.is_empty() => write!(f, "the computation failed"),
                Cause::DeviceFault if failure.is_empty() => write!(f, "the GPU or its driver failed"),
                Cause::Panic if failure.is_empty() => write!(f, "Spinal or a callback panicked"),
                Cause::FailedTick | Cause::DeviceFault | Cause::Panic => f.write_str(failure),
                Cause::UnboundInput => write!(f, "{input} has no value; bind a tensor to it, or write it"),
            }
        })
    }

    pub(crate) fn remedy(&self) -> &'static str {
        match self.needs_reset {
            _ if self.cause == Cause::DeviceFault => {
                "the instance has failed; if a kernel faulted, only a new process can use the GPU again"
            }
            true if self.cause == Cause::Panic => "the instance is faulted until it is reset",
            true => "a Warp segment's memory may have changed, so the instance is faulted until it is reset",
            false => "the instance is faulted until it is cleared",
        }
    }
}
