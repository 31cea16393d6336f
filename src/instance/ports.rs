//! Ports as an instance sees them: found by index, and packed one after another.

use std::fmt;
use std::ops::Range;

use crate::bundle::Port;
use crate::error::{Message, Result, Status, ensure};
use crate::pipeline::Pipeline;
use crate::tensor::Target;

/// Which way a port faces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Input,
    Output,
}

impl Side {
    pub fn name(self) -> &'static str {
        match self {
            Self::Input => "input",
            Self::Output => "output",
        }
    }

    pub fn ports(self, pipeline: &Pipeline) -> &[Port] {
        match self {
            Self::Input => pipeline.inputs(),
            Self::Output => pipeline.outputs(),
        }
    }

    /// The port with a caller's index.
    pub fn port<'a>(self, pipeline: &'a Pipeline, index: usize, message: &mut Message) -> Result<&'a Port, Status> {
        let ports = self.ports(pipeline);
        ports.get(index).ok_or_else(|| {
            let text = format_args!("there is no {} {index}: the pipeline has {}", self.name(), ports.len());
            message.fail(Status::InvalidArgument, text)
        })
    }

    /// [`Side::port`], for a set-up call.
    pub fn find(self, pipeline: &Pipeline, index: usize) -> Result<&Port> {
        Message::capture(|message| self.port(pipeline, index, message))
    }

    pub fn target(self, port: &Port) -> Target<'_> {
        Target { role: self.name(), name: &port.name, dtype: port.dtype, shape: &port.shape }
    }
}

/// Where each port lies when their bytes follow one another.
#[derive(Clone, Debug)]
pub(crate) struct Packing {
    pub ranges: Vec<Range<usize>>,
    pub bytes: usize,
    /// The same, counted in elements.
    elements: Vec<Range<usize>>,
}

impl Packing {
    pub fn of<'a>(ports: impl IntoIterator<Item = &'a Port>) -> Self {
        let (mut bytes, mut count) = (0, 0);
        let place = |port: &Port| {
            (bytes, count) = (bytes + port.byte_count(), count + port.element_count());
            (bytes - port.byte_count()..bytes, count - port.element_count()..count)
        };
        let (ranges, elements) = ports.into_iter().map(place).unzip();
        Self { ranges, bytes, elements }
    }

    pub fn elements(&self, index: usize) -> Range<usize> {
        self.elements[index].clone()
    }

    #[inline]
    pub fn range(&self, index: usize) -> Range<usize> {
        self.ranges[index].clone()
    }
}

/// The temporal axis of a port that holds a chunk of successive rows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rows {
    pub axis: usize,
    pub count: usize,
    /// The elements from one row to the next.
    pub stride: usize,
    /// The whole nanoseconds from one row to the next, where the description gives at least one.
    pub period_ns: Option<f64>,
}

impl Rows {
    pub fn of(port: &Port) -> Option<Self> {
        let axis = port.axes.iter().position(|axis| axis.is_temporal)?;
        let stride = port.shape[axis + 1..].iter().product();
        let period_ns = Some((port.axes[axis].period.unwrap_or(0.0) * 1e9).round()).filter(|&period| period > 0.0);
        Some(Self { axis, count: port.shape[axis], stride, period_ns })
    }

    /// The port without its temporal axis.
    pub fn one_of(&self, port: &Port) -> Port {
        let mut row = port.clone();
        row.shape.remove(self.axis);
        row.axes.remove(self.axis);
        row
    }
}

/// Writes an element's place as `[0, 3] (knee)`.
pub(crate) fn element_label(port: &Port, element: usize) -> impl fmt::Display {
    let index = move |axis: usize| {
        let stride: usize = port.shape[axis + 1..].iter().product();
        element / stride.max(1) % port.shape[axis].max(1)
    };
    fmt::from_fn(move |f| {
        f.debug_list().entries((0..port.shape.len()).map(index)).finish()?;
        let named = port.axes.iter().enumerate().filter(|(at, axis)| axis.names.len() == port.shape[*at]);
        named.filter_map(|(at, axis)| axis.names.get(index(at))).try_for_each(|name| write!(f, " ({name})"))
    })
}

/// Checks that whatever was prepared for one pipeline's ports fits the other's.
pub(crate) fn ensure_same_ports(ours: &Pipeline, theirs: &Pipeline) -> Result<()> {
    [Side::Input, Side::Output]
        .into_iter()
        .try_for_each(|side| ensure_same_labels(side, side.ports(ours), side.ports(theirs)))
}

pub(crate) fn ensure_same_labels(side: Side, ours: &[Port], theirs: &[Port]) -> Result<()> {
    let role = side.name();
    ensure!(ours.len() == theirs.len(), TensorMismatch, "one has {} {role}s, the other {}", ours.len(), theirs.len());
    for (a, b) in ours.iter().zip(theirs) {
        let describe = |port: &Port| format!("'{}' {} {:?}", port.short_name, port.dtype, port.shape);
        ensure!(describe(a) == describe(b), TensorMismatch, "{role} {} differs from {}", describe(a), describe(b));
        let same_labels = a
            .axes
            .iter()
            .zip(&b.axes)
            .all(|(a, b)| (&a.names, a.is_temporal, a.period) == (&b.names, b.is_temporal, b.period));
        ensure!(same_labels, TensorMismatch, "{role} '{}' differs in its element names or its rows' period", a.name);
    }
    Ok(())
}

/// Names every input that has no source of values.
pub(crate) fn ensure_fed(pipeline: &Pipeline, is_fed: impl Fn(usize) -> bool, remedy: &str) -> Result<()> {
    let missing = pipeline.inputs().iter().enumerate().filter(|&(input, _)| !is_fed(input));
    let names: Vec<_> = missing.map(|(_, port)| format!("'{}'", port.name)).collect();
    ensure!(names.is_empty(), Unbound, "these inputs have no value: {}; {remedy}", names.join(", "));
    Ok(())
}
