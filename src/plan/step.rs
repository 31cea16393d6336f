//! The primitives that a backend runs, and where their data lies.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use crate::graph::{Binary, ForeignCall, Function, Indexing, Origin, Product, Reduction};
use crate::tensor::DType;
use crate::warp::Segment;

/// Every buffer of the arena starts on a multiple of this many bytes, and owns the bytes up to the next.
pub(crate) const ALIGNMENT: usize = 64;

/// A whole tick: a flat list of steps over one arena.
#[derive(Debug, Default)]
pub(crate) struct Plan {
    pub steps: Vec<Step>,
    /// One for each step.
    pub labels: Vec<StepLabel>,
    pub constants: Vec<Bytes>,
    pub segments: Vec<(Arc<Origin>, Arc<Segment>)>,
    /// What the arena holds at first, by offset. The rest is zero.
    pub initial: Vec<(usize, Bytes)>,
    pub layout: Layout,
}

/// The byte ranges of the arena that matter outside a tick.
#[derive(Clone, Debug, Default)]
pub(crate) struct Layout {
    pub inputs: Vec<Range<usize>>,
    /// These may overlap each other, an input or a `next`, but never a `state`.
    pub outputs: Vec<Range<usize>>,
    pub feedback: Vec<Feedback>,
    /// The memory that each Warp segment keeps between ticks.
    pub segments: Vec<Range<usize>>,
    pub bytes: usize,
}

/// A tick reads `state` and writes `next`; committing copies one to the other.
#[derive(Clone, Debug)]
pub(crate) struct Feedback {
    pub name: String,
    pub dtype: DType,
    pub state: Range<usize>,
    pub next: Range<usize>,
}

/// Where a step reads, in bytes. Steps only write to the arena, so their `to` is a plain offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Place {
    Arena(usize),
    Constant { index: usize, offset: usize },
}

/// What a step writes never overlaps what it reads.
#[derive(Debug)]
pub(crate) enum Step {
    Copy(Copy),
    Indexed(Indexed),
    Map(Map),
    /// `dtype` is that of the elements that are read.
    Reduce {
        reduction: Reduction,
        dtype: DType,
        from: Place,
        to: usize,
    },
    Product {
        product: Product<Place>,
        dtype: DType,
        to: usize,
    },
    Warp {
        segment: usize,
        operation: usize,
    },
    Foreign(Foreign),
}

/// Packs strided runs of the arena end to end.
#[derive(Debug)]
pub(crate) struct Copy {
    pub element_size: usize,
    pub runs: Vec<CopyRun>,
    pub to: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct CopyRun {
    pub from: u32,
    /// In elements.
    pub stride: i32,
    pub len: u32,
}

/// A gather from `data`; or, with `updates`, a copy of `data` that they are scattered into.
#[derive(Debug)]
pub(crate) struct Indexed {
    pub indexing: Indexing,
    pub dtype: DType,
    pub data: Place,
    pub indices: Place,
    pub updates: Option<(Place, Option<Binary>)>,
    pub to: usize,
}

/// Several elementwise functions in one pass over `len` elements.
#[derive(Debug)]
pub(crate) struct Map {
    pub len: usize,
    pub instructions: Vec<Instruction>,
}

#[derive(Debug)]
pub(crate) struct Instruction {
    pub function: Function,
    pub dtype: DType,
    pub arguments: Vec<(Argument, DType)>,
    /// Absent if only later instructions of the same map need the result.
    pub to: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Argument {
    Elements(Place),
    /// One element for all.
    Scalar(Place),
    /// The result of an earlier instruction.
    Result(usize),
}

/// A call with the arena offsets of its inputs and outputs.
#[derive(Clone, Debug)]
pub(crate) struct Foreign {
    pub call: Arc<ForeignCall>,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
}

/// What a step is called in a profile or an error.
#[derive(Clone, Debug)]
pub(crate) struct StepLabel {
    pub node: String,
    pub name: String,
    pub kind: StepKind,
}

/// The kind of work that a step does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StepKind {
    /// A Warp kernel, or another recorded computation.
    Kernel,
    /// Moving values.
    Copy,
    /// Setting memory to a constant.
    Fill,
    /// An operator of a network.
    Network,
}

impl StepKind {
    /// `kernel`, `copy`, `fill` or `network`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::Copy => "copy",
            Self::Fill => "fill",
            Self::Network => "network",
        }
    }
}
