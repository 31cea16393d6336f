//! The graph's nodes: flat, typed buffers, each computed by one operation.

use std::sync::Arc;

use bytes::Bytes;

use super::Run;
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
    /// All data movement that is known at load: the runs, end to end.
    Copy(Vec<Run>),
    Map(Function, Vec<Operand>),
    Reduce(Reduction, Source),
    Product(Product<Source>),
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
            Self::Product(product) => {
                [&mut product.left.at, &mut product.right.at].into_iter().chain(&mut product.bias).for_each(visit);
            }
            Self::Gather { data, indices, .. } => [data, indices].into_iter().for_each(visit),
            Self::Scatter { data, indices, updates, .. } => [data, indices, updates].into_iter().for_each(visit),
            Self::Segment(_, inputs) => inputs.iter_mut().flatten().for_each(visit),
            Self::Foreign(_, inputs) => inputs.iter_mut().for_each(visit),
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

/// An argument of an elementwise function: as many elements as the result has, or one for all.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Operand {
    pub source: Source,
    pub is_scalar: bool,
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
    Sigmoid, Silu, Gelu, Elu, Softplus,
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

/// `activation(left × right + bias)` for each matrix of a batch, packed as `[batch, rows, columns]`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Product<At> {
    pub batch: usize,
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    pub left: Matrix<At>,
    /// Its columns are adjacent, unless it is constant: a backend packs those as it likes.
    pub right: Matrix<At>,
    /// As many elements as the result. The plan fuses this and the activation in, for f32 only.
    pub bias: Option<At>,
    pub activation: Option<Unary>,
}

impl<At> Product<At> {
    /// The same product, with its operands found elsewhere.
    pub fn relocated<New>(self, mut locate: impl FnMut(At) -> New) -> Product<New> {
        let Self { batch, rows, depth, columns, left, right, bias, activation } = self;
        let left = Matrix { at: locate(left.at), strides: left.strides };
        let right = Matrix { at: locate(right.at), strides: right.strides };
        Product { batch, rows, depth, columns, left, right, bias: bias.map(locate), activation }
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
