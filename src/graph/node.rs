//! The graph's nodes: flat, typed buffers, each computed by one operation.

use std::sync::Arc;

use bytes::Bytes;

use super::{Layer, LayerKind, Piece, Run, Weights};
use crate::tensor::DType;
use crate::warp::Segment;

/// A node's position. Nodes only read from earlier ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct NodeId(pub u32);

impl NodeId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Where a read starts: an element of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Source {
    pub node: NodeId,
    pub offset: u32,
}

impl Source {
    pub fn start_of(node: NodeId) -> Self {
        Self { node, offset: 0 }
    }

    pub fn advanced(self, elements: isize) -> Self {
        Self { offset: (self.offset as isize + elements) as u32, ..self }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub op: Op,
    pub dtype: DType,
    pub len: usize,
    pub origin: Arc<Origin>,
}

impl Node {
    pub fn byte_count(&self) -> usize {
        self.len * self.dtype.size()
    }
}

/// The pipeline's node and the model's operator that a graph node was lowered from.
#[derive(Debug, Default)]
pub(crate) struct Origin {
    pub node: String,
    pub operator: String,
}

#[derive(Clone, Debug)]
pub(crate) enum Op {
    /// Filled in before the tick: an external input, or feedback.
    Input,
    Constant(Bytes),
    /// Small or irregular data movement that is known at load: the runs, end to end.
    Copy(Vec<Run>),
    /// Large data movement. The pieces cover the result.
    Rearrange(Vec<Piece<Source>>),
    Map(Function, Vec<Operand>),
    Reduce(Reduction, Source),
    Product(Box<Product<Source>>),
    Layer(Box<Layer<Source>>),
    Gather {
        indexing: Indexing,
        data: Source,
        indices: Source,
    },
    /// A copy of `data` with `updates` written into it, or combined with what is there.
    Scatter {
        indexing: Indexing,
        data: Source,
        indices: Source,
        updates: Source,
        combine: Option<Binary>,
    },
    /// Its value is the segment's memory, as bytes.
    Segment(Arc<Segment>, Vec<Option<Source>>),
    /// Its value is the call's outputs, as bytes at [`ForeignCall::output_offsets`].
    Foreign(Arc<ForeignCall>, Vec<Source>),
    /// Another node's memory, seen as this node's type.
    Part(Source),
}

impl Op {
    pub fn for_each_source(&mut self, mut visit: impl FnMut(&mut Source)) {
        match self {
            Self::Input | Self::Constant(_) => {}
            Self::Copy(runs) => runs.iter_mut().for_each(|run| visit(&mut run.from)),
            Self::Map(_, operands) => operands.iter_mut().for_each(|operand| visit(&mut operand.source)),
            Self::Reduce(_, source) | Self::Part(source) => visit(source),
            Self::Rearrange(pieces) => pieces.iter_mut().for_each(|piece| visit(&mut piece.from)),
            Self::Product(product) => {
                let Product { left, right, epilogue, .. } = &mut **product;
                let right = if let Right::Computed(right) = right { Some(&mut right.at) } else { None };
                [&mut left.at].into_iter().chain(right).chain(&mut epilogue.addend).for_each(visit);
            }
            Self::Layer(layer) => layer.inputs.iter_mut().chain(&mut layer.epilogue.addend).for_each(visit),
            Self::Gather { data, indices, .. } => [data, indices].into_iter().for_each(visit),
            Self::Scatter { data, indices, updates, .. } => [data, indices, updates].into_iter().for_each(visit),
            Self::Segment(_, inputs) => inputs.iter_mut().flatten().for_each(visit),
            Self::Foreign(_, inputs) => inputs.iter_mut().for_each(visit),
        }
    }

    /// The epilogue of a product or a convolution, and the columns of its result.
    pub fn epilogue_mut(&mut self) -> Option<(&mut Epilogue<Source>, usize)> {
        match self {
            Self::Product(product) => Some((&mut product.epilogue, product.columns)),
            Self::Layer(layer) => match &layer.kind {
                LayerKind::Convolution(convolution) => Some((&mut layer.epilogue, convolution.features())),
                _ => None,
            },
            _ => None,
        }
    }

    pub fn weights_mut(&mut self) -> Option<&mut Weights> {
        match self {
            Self::Product(product) => {
                if let Right::Weights(weights) = &mut product.right {
                    Some(weights)
                } else {
                    None
                }
            }
            Self::Layer(layer) => {
                if let LayerKind::Convolution(it) = &mut layer.kind {
                    Some(&mut it.weights)
                } else {
                    None
                }
            }
            _ => None,
        }
    }

    /// The nodes that it reads, once each.
    pub fn reads(&self) -> Vec<NodeId> {
        let mut nodes = Vec::new();
        self.clone().for_each_source(|source| {
            if nodes.last() != Some(&source.node) {
                nodes.push(source.node);
            }
        });
        nodes.sort_unstable();
        nodes.dedup();
        nodes
    }
}

/// An argument of an elementwise function.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Operand {
    pub source: Source,
    pub spread: Spread,
}

/// Which element of an operand goes with each of the result's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Spread {
    /// It has as many.
    Elements,
    /// One for all.
    Scalar,
    /// It has `period` elements, and each serves `repeat` times in a row: a row, a column or a channel.
    Cycle { repeat: u32, period: u32 },
}

impl Spread {
    pub fn index(self, of_result: usize) -> usize {
        match self {
            Self::Elements => of_result,
            Self::Scalar => 0,
            Self::Cycle { repeat, period } => of_result / repeat as usize % period as usize,
        }
    }

    /// The elements of the operand, for a result of `len`.
    pub fn operand_len(self, len: usize) -> usize {
        self.index(len - 1) + 1
    }
}

/// An elementwise function. Only `Select` and `Cast` see types other than f32, f64, i64 and u64.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Function {
    Unary(Unary),
    Binary(Binary),
    Compare(Comparison),
    /// The second argument where the first is true, else the third.
    Select,
    Cast,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[rustfmt::skip]
pub(crate) enum Unary {
    // For every type.
    Neg, Abs, Sign, Relu,
    // For floats. `Round` takes ties to even, `Elu` has an alpha of 1, and `Gelu` is the exact one.
    Floor, Ceil, Round, Trunc, Sqrt, Exp, Expm1, Log, Log1p, Erf,
    Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh,
    Sigmoid, Silu, Gelu, Elu, Softplus, Mish, HardSwish,
}

/// Integers wrap, and dividing one by zero fails the tick.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Binary {
    Add,
    Sub,
    Mul,
    /// Integers round towards zero.
    Div,
    Pow,
    /// NaN wins, here and in `Max`.
    Min,
    Max,
    /// The remainder with the dividend's sign.
    Rem,
    /// The remainder with the divisor's sign.
    Mod,
    /// Floats only.
    Atan2,
    /// Integers only, like the rest.
    And,
    Or,
    Xor,
    /// A count outside 0 to 63 shifts every bit out.
    ShiftLeft,
    ShiftRight,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
}

/// A reduction over the middle axis of `[outer, len, inner]`. None of the three is zero.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reduction {
    pub kind: Reduce,
    pub outer: usize,
    pub len: usize,
    pub inner: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reduce {
    /// Folds the axis away with `Add`, `Mul`, `Min` or `Max`.
    Fold(Binary),
    /// The same, keeping each running result.
    Scan(Binary),
    /// The i64 position of the first, or last, of the largest or smallest elements. NaN beats all.
    Position { largest: bool, last: bool },
}

/// `left × right` for each matrix of a batch, packed as `[batch, rows, columns]`.
#[derive(Clone, Debug)]
pub(crate) struct Product<At> {
    pub batch: usize,
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    pub left: Matrix<At>,
    pub right: Right<At>,
    pub epilogue: Epilogue<At>,
}

#[derive(Clone, Debug)]
pub(crate) enum Right<At> {
    /// Its columns are adjacent.
    Computed(Matrix<At>),
    /// One matrix for the whole batch, or one for each member.
    Weights(Weights),
}

/// What becomes of the float32 sums of a product or a convolution, in this order. The plan fills it in.
#[derive(Clone, Debug)]
pub(crate) struct Epilogue<At> {
    /// A factor for each column.
    pub scales: Option<Arc<[f32]>>,
    /// A term for each column.
    pub shifts: Option<Arc<[f32]>>,
    /// A term for each element.
    pub addend: Option<At>,
    /// The lowest and highest results. NaN stays.
    pub bounds: Option<[f32; 2]>,
    pub activation: Option<Unary>,
}

impl<At> Epilogue<At> {
    pub const NONE: Self = Self { scales: None, shifts: None, addend: None, bounds: None, activation: None };

    /// The same, with its addend found elsewhere.
    pub fn relocated<New>(self, locate: impl FnOnce(At) -> New) -> Epilogue<New> {
        let Self { scales, shifts, addend, bounds, activation } = self;
        Epilogue { scales, shifts, addend: addend.map(locate), bounds, activation }
    }
}

impl<At> Product<At> {
    /// The same product, with its operands found elsewhere.
    pub fn relocated<New>(self, mut locate: impl FnMut(At) -> New) -> Product<New> {
        let Self { batch, rows, depth, columns, left, right, epilogue } = self;
        let left = Matrix { at: locate(left.at), strides: left.strides };
        let right = match right {
            Right::Computed(right) => Right::Computed(Matrix { at: locate(right.at), strides: right.strides }),
            Right::Weights(weights) => Right::Weights(weights),
        };
        Product { batch, rows, depth, columns, left, right, epilogue: epilogue.relocated(locate) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Matrix<At> {
    pub at: At,
    /// The elements between matrices, rows and columns.
    pub strides: [usize; 3],
}

/// Data of shape `[outer, axes.., run]`, i64 indices of shape `[count, axes.len()]`, and the
/// `[outer, count, run]` elements that they name. A negative index counts from the end; one out of range
/// fails the tick.
#[derive(Clone, Debug)]
pub(crate) struct Indexing {
    pub outer: usize,
    pub axes: Vec<usize>,
    pub count: usize,
    pub run: usize,
}

/// A model that another engine runs.
#[derive(Debug)]
pub(crate) struct ForeignCall {
    pub model: Bytes,
    pub inputs: Vec<Signature>,
    pub outputs: Vec<Signature>,
    /// The operators that kept it from being lowered; none when that engine was asked for.
    pub causes: Vec<String>,
}

/// A tensor as a model declares it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Signature {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
}

impl Signature {
    pub fn byte_count(&self) -> usize {
        self.shape.iter().product::<usize>() * self.dtype.size()
    }
}

impl ForeignCall {
    /// Where each output starts in the call's memory, and then where that memory ends.
    pub fn output_offsets(&self) -> Vec<usize> {
        let mut offsets = vec![0];
        for output in &self.outputs {
            offsets.push(offsets[offsets.len() - 1] + output.byte_count().next_multiple_of(64));
        }
        offsets
    }
}
