//! The primitives that a backend runs, and where their data lies.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use crate::graph::{
    Axis, Binary, ForeignCall, Function, Indexing, Layer, LayerKind, Origin, Piece, Product, Reduction, Spread,
};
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
    /// The most bytes that the arena may take, with what a backend adds to it.
    pub arena_limit: usize,
}

impl Plan {
    /// Those of its products, convolutions and attention.
    pub fn multiplications(&self) -> usize {
        let of = |step: &Step| match step {
            Step::Product { product, .. } => product.batch * product.rows * product.depth * product.columns,
            Step::Layer { layer: Layer { kind: LayerKind::Convolution(it), .. }, .. } => {
                it.input.places().iter().product::<usize>() * it.weights.len()
            }
            Step::Layer { layer: Layer { kind: LayerKind::Attention(it), .. }, .. } => {
                (2 * it.key[2].len).saturating_mul(Axis::count(&it.query))
            }
            _ => 0,
        };
        self.steps.iter().map(of).fold(0, usize::saturating_add)
    }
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

impl Place {
    pub fn advanced(self, bytes: isize) -> Self {
        let advance = |offset: usize| offset.checked_add_signed(bytes).expect("a place stays in its block");
        match self {
            Self::Arena(offset) => Self::Arena(advance(offset)),
            Self::Constant { index, offset } => Self::Constant { index, offset: advance(offset) },
        }
    }
}

/// What a step writes never overlaps what it reads.
#[derive(Debug)]
pub(crate) enum Step {
    Copy(Copy),
    Rearrange(Rearrange),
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
        product: Box<Product<Place>>,
        dtype: DType,
        to: usize,
    },
    Layer {
        layer: Layer<Place>,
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

/// Fills `len` elements from pieces.
#[derive(Debug)]
pub(crate) struct Rearrange {
    pub element_size: usize,
    pub len: usize,
    pub pieces: Vec<Piece<Place>>,
    pub to: usize,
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
    Stored(Place, Spread),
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
///
/// ```
/// # use spinal::*;
/// let pipeline = Pipeline::load("tests/data/warp_robot")?;
/// let steps = Profile::new(&pipeline).steps();
/// assert!(steps.iter().any(|step| step.kind == StepKind::Kernel && step.name.contains("scale_and_clip")));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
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
