//! A port as the caller lays it out, for slices that are lent to one call at a time.

use std::fmt;

use super::mapping::Mapping;
use super::ports::{Rows, Side};
use crate::bundle::Port;
use crate::error::{Message, Result, Status, require};
use crate::pipeline::Pipeline;
use crate::tensor::{Element, Positions};

/// A port together with the caller's own element order and number type, from [`Mapping::input`] or
/// [`Mapping::output`].
///
/// Names are matched once, when it is made. The `_mapped` calls of an instance, a writer, a reader and the callbacks
/// then copy a slice in real time. They borrow the slice for that call alone, so they need no `unsafe`.
///
/// ```
/// # use spinal::*;
/// let pipeline = Pipeline::load("tests/data/probe/plain")?; // target = position * gain, for hip, knee and ankle
/// let joints = Mapping::new().names(["ankle", "head", "knee", "hip"]).convert(true);
/// let (position, target) = (joints.input(&pipeline, "position")?, joints.output(&pipeline, "target")?);
///
/// let mut robot = Instance::new(&pipeline)?;
/// robot.write(pipeline.find_input("gain")?, &[2f32])?;
/// robot.write(pipeline.find_input("index")?, &[0i64])?;
/// robot.write_mapped(&position, &[0.5f64, 1.0, 1.5, 2.0])?;
/// robot.step()?;
///
/// let mut targets = [0f64; 4];
/// robot.read_mapped(&target, &mut targets)?;
/// assert_eq!(targets, [1.0, 0.0, 3.0, 4.0]); // The policy has no head.
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct MappedPort {
    pipeline: Pipeline,
    side: Side,
    index: usize,
    converts: bool,
    whole: Positions,
    /// For an output that holds a chunk, one of its rows.
    row: Option<Positions>,
}

impl Mapping {
    /// Applies it to the input that is called `node/port`, or `port` if only one node has it.
    pub fn input(&self, pipeline: &Pipeline, name: &str) -> Result<MappedPort> {
        self.apply(pipeline, Side::Input, pipeline.find_input(name)?)
    }

    /// Applies it to the output that is called `node/port`, or `port` if only one node has it.
    pub fn output(&self, pipeline: &Pipeline, name: &str) -> Result<MappedPort> {
        self.apply(pipeline, Side::Output, pipeline.find_output(name)?)
    }

    fn apply(&self, pipeline: &Pipeline, side: Side, index: usize) -> Result<MappedPort> {
        let port = &side.ports(pipeline)[index];
        let positions = |port: &Port| Ok(Positions::new(side.target(port), &self.orders(side, port)?));
        let whole: Result<_> = positions(port);
        let row = Rows::of(port).filter(|_| side == Side::Output).and_then(|rows| positions(&rows.one_of(port)).ok());
        Ok(MappedPort { pipeline: pipeline.clone(), side, index, converts: self.convert, whole: whole?, row })
    }
}

impl MappedPort {
    /// The port's index among the pipeline's inputs, or its outputs.
    pub fn index(&self) -> usize {
        self.index
    }

    fn port(&self) -> &Port {
        &self.side.ports(&self.pipeline)[self.index]
    }

    /// The positions of the whole port, once it is known that a call on `side` of `pipeline` may use them for `values`.
    pub(crate) fn fit<T: Element>(
        &self,
        (pipeline, side): (&Pipeline, Side),
        values: &[T],
        message: &mut Message,
    ) -> Result<&Positions, Status> {
        self.check((pipeline, side), &self.whole, values, message).map(|()| &self.whole)
    }

    /// [`MappedPort::fit`], for one row of a chunk.
    pub(crate) fn fit_row<T: Element>(
        &self,
        pipeline: &Pipeline,
        values: &[T],
        message: &mut Message,
    ) -> Result<&Positions, Status> {
        let Some(row) = &self.row else {
            let (role, name) = (self.side.name(), &self.port().name);
            let text =
                format_args!("{role} '{name}' has no rows that this mapping fits; map an output that is a chunk");
            return Err(message.fail(Status::InvalidArgument, text));
        };
        self.check((pipeline, Side::Output), row, values, message).map(|()| row)
    }

    fn check<T: Element>(
        &self,
        (pipeline, side): (&Pipeline, Side),
        positions: &Positions,
        values: &[T],
        message: &mut Message,
    ) -> Result<(), Status> {
        let (role, Port { name, dtype, .. }) = (self.side.name(), self.port());
        require!(side == self.side, message, InvalidArgument, "'{name}' is an {role}; pass an {}", side.name());
        require!(
            pipeline.is(&self.pipeline),
            message,
            InvalidArgument,
            "{role} '{name}' was mapped for another pipeline; map it for this one"
        );
        require!(
            self.converts || T::DTYPE == *dtype,
            message,
            TensorMismatch,
            "{role} '{name}' is {dtype}, but the values are {}; pass {dtype}, or ask the mapping for conversion",
            T::DTYPE
        );
        let (length, given) = (positions.slice_length(), values.len());
        require!(given == length, message, TensorMismatch, "{role} '{name}' is mapped to {length} values, not {given}");
        Ok(())
    }
}

impl fmt::Debug for MappedPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MappedPort").field(self.side.name(), &self.port().name).finish_non_exhaustive()
    }
}
