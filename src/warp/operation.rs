//! What a segment does. Every place is an offset into the segment's memory.

use bytes::Bytes;

use super::{Launch, Sparse};
use crate::tensor::DType;

#[derive(Debug)]
pub(crate) enum Operation {
    Launch(Launch),
    Array(ArrayOperation),
    /// Each condition is an `i32`, which holds unless it is zero.
    If {
        condition: usize,
        then: Vec<Operation>,
        otherwise: Vec<Operation>,
    },
    /// Tests before each turn.
    While {
        condition: usize,
        body: Vec<Operation>,
    },
}

/// Work that Warp's library does itself, with no kernel in the capture.
#[derive(Clone, Debug)]
pub(crate) enum ArrayOperation {
    Copy {
        to: usize,
        from: usize,
        bytes: usize,
    },
    /// Writes `pattern`, which is not empty, `count` times in a row.
    Fill {
        to: usize,
        pattern: Bytes,
        count: usize,
    },
    /// Writes `value` to each element of a strided or indexed array of 1 to 4 axes.
    FillIndexed {
        to: usize,
        value: Bytes,
        axes: Vec<FillAxis>,
    },
    Scan(Scan),
    Reduce(Reduce),
    Sort(Sort),
    RunLengths(RunLengths),
    Sparse(Box<Sparse>),
}

/// The groups by which a profile is filtered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OperationKind {
    Kernel,
    Copy,
    Fill,
    Other,
}

/// Elements that lie `stride` bytes apart.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Strided {
    pub start: usize,
    pub stride: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct FillAxis {
    /// How many positions are filled, and how many the array has.
    pub count: usize,
    pub extent: usize,
    pub stride: usize,
    /// Where `count` positions are listed as `i32`, which must be checked when they are read. Else the first `count`.
    pub indices: Option<usize>,
}

/// Running sums of `count` vectors, each of `components` numbers.
#[derive(Clone, Debug)]
pub(crate) struct Scan {
    pub to: Strided,
    pub from: Strided,
    pub count: usize,
    pub components: usize,
    /// A 32-bit or 64-bit integer or float.
    pub dtype: DType,
    pub inclusive: bool,
}

/// The sum of `count` vectors, or with `times` the one number that is their inner product with those.
#[derive(Clone, Debug)]
pub(crate) struct Reduce {
    pub to: usize,
    pub from: Strided,
    pub times: Option<Strided>,
    pub count: usize,
    pub components: usize,
    /// `F32` or `F64`.
    pub dtype: DType,
}

/// A stable sort of `count` pairs. Each buffer has room for twice as many, and a capture may go on to copy from its
/// upper half, where a GPU left the result: so both halves must hold the result.
#[derive(Clone, Debug)]
pub(crate) struct Sort {
    pub keys: usize,
    pub values: usize,
    pub count: usize,
    /// A 32-bit or 64-bit integer or float.
    pub key_dtype: DType,
    /// 4 or 8.
    pub value_bytes: usize,
    /// The bits that count, of a key that has been mapped to an unsigned number in the same order.
    pub bits: std::ops::Range<u32>,
    /// Without these, everything is one segment.
    pub segments: Option<SortSegments>,
}

/// Lists of `i32`. A segment that does not lie among the pairs is skipped.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SortSegments {
    pub starts: usize,
    pub ends: usize,
    pub count: usize,
}

/// Run-length encoding. All four arrays hold `i32`; `run_count` has one element, and the others `count`.
#[derive(Clone, Debug)]
pub(crate) struct RunLengths {
    pub from: usize,
    pub count: usize,
    pub run_values: usize,
    pub run_lengths: usize,
    pub run_count: usize,
}

impl Operation {
    /// A kernel's name in Python, or what the operation is.
    pub fn name(&self) -> String {
        match self {
            Self::Launch(launch) => &launch.name,
            Self::Array(operation) => operation.name(),
            Self::If { .. } => "if",
            Self::While { .. } => "while",
        }
        .to_owned()
    }

    pub fn kind(&self) -> OperationKind {
        match self {
            Self::Launch(_) => OperationKind::Kernel,
            Self::Array(ArrayOperation::Copy { .. }) => OperationKind::Copy,
            Self::Array(ArrayOperation::Fill { .. } | ArrayOperation::FillIndexed { .. }) => OperationKind::Fill,
            _ => OperationKind::Other,
        }
    }

    /// A place in each array that the operation itself may write.
    pub(super) fn destinations(&self) -> Vec<usize> {
        match self {
            Self::Launch(launch) => launch.pointees().collect(),
            Self::Array(operation) => operation.destinations(),
            Self::If { .. } | Self::While { .. } => Vec::new(),
        }
    }
}

impl ArrayOperation {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Copy { .. } => "copy",
            Self::Fill { .. } | Self::FillIndexed { .. } => "fill",
            Self::Scan(_) => "scan",
            Self::Reduce(Reduce { times: None, .. }) => "sum",
            Self::Reduce(_) => "inner product",
            Self::Sort(Sort { segments: None, .. }) => "sort",
            Self::Sort(_) => "segmented sort",
            Self::RunLengths(_) => "run-length encoding",
            Self::Sparse(sparse) => sparse.name(),
        }
    }

    /// The elements that it visits. Plain copies and fills count in words.
    pub fn elements(&self) -> usize {
        match *self {
            Self::Copy { bytes, .. } => bytes / 8,
            Self::Fill { ref pattern, count, .. } => pattern.len() * count / 8,
            Self::FillIndexed { ref axes, .. } => {
                axes.iter().fold(1, |product, axis| product.saturating_mul(axis.count))
            }
            Self::Scan(Scan { count, components, .. }) | Self::Reduce(Reduce { count, components, .. }) => {
                count.max(1) * components
            }
            Self::Sort(Sort { count, .. }) | Self::RunLengths(RunLengths { count, .. }) => count,
            Self::Sparse(ref sparse) => sparse.capacity + sparse.rows,
        }
    }

    fn destinations(&self) -> Vec<usize> {
        match *self {
            Self::Copy { to, .. } | Self::Fill { to, .. } | Self::FillIndexed { to, .. } => vec![to],
            Self::Scan(Scan { to: Strided { start: to, .. }, .. }) | Self::Reduce(Reduce { to, .. }) => vec![to],
            Self::Sort(Sort { keys, values, .. }) => vec![keys, values],
            Self::RunLengths(ref encoding) => vec![encoding.run_values, encoding.run_lengths, encoding.run_count],
            Self::Sparse(ref sparse) => sparse.destinations(),
        }
    }
}

/// Each operation, followed by those inside it.
pub(crate) fn flatten(operations: &[Operation]) -> Vec<&Operation> {
    let mut all = Vec::new();
    for operation in operations {
        all.push(operation);
        match operation {
            Operation::If { then, otherwise, .. } => all.extend(flatten(then).into_iter().chain(flatten(otherwise))),
            Operation::While { body, .. } => all.extend(flatten(body)),
            _ => {}
        }
    }
    all
}
