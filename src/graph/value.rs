//! A tensor in the graph: a strided view of a node.

use std::fmt;

use bytes::Bytes;

use super::ops::SMALL;
use super::{CopyAxis, Graph, NodeId, Op, Piece, Run, Runs, Source, Span};
use crate::error::{Result, ensure};
use crate::tensor::{DType, Scalar, with_scalar};

/// Which elements of a node a value holds, and in what order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct View {
    pub start: Source,
    pub shape: Vec<usize>,
    pub strides: Vec<isize>,
}

impl View {
    pub fn packed(start: Source, shape: &[usize]) -> Self {
        let strides = (0..shape.len()).map(|axis| shape[axis + 1..].iter().product::<usize>() as isize).collect();
        Self { start, shape: shape.to_vec(), strides }
    }

    /// The fewest axes, as length and stride, that visit the same elements in the same order.
    pub fn merged_axes(&self) -> Vec<(usize, isize)> {
        let mut axes: Vec<(usize, isize)> = Vec::new();
        for (&len, &stride) in self.shape.iter().zip(&self.strides).filter(|(len, _)| **len != 1) {
            match axes.last_mut() {
                Some(outer) if outer.1 == stride * len as isize => *outer = (outer.0 * len, stride),
                _ => axes.push((len, stride)),
            }
        }
        axes
    }

    /// About how many [`Self::runs`] it has.
    pub fn run_count(&self) -> usize {
        self.merged_axes().iter().rev().skip(1).map(|axis| axis.0).product()
    }

    /// The piece that copies it into a result of that shape, from `to` on.
    pub fn piece(&self, result: &[usize], to: usize) -> Piece<Source> {
        let stride = |axis: usize| result[axis + 1..].iter().product();
        let axis = |axis: usize| CopyAxis { len: self.shape[axis], from: self.strides[axis], to: stride(axis) };
        Piece::new(self.start, to, (0..result.len()).map(axis))
    }

    pub fn runs(&self) -> Result<Vec<Run>> {
        let mut outer = self.merged_axes();
        let (len, stride) = outer.pop().unwrap_or((1, 1));
        let mut runs = Runs::default();
        let rows = if len == 0 { 0 } else { outer.iter().map(|axis| axis.0).product() };
        for mut row in 0..rows {
            let mut offset = 0;
            for &(len, stride) in outer.iter().rev() {
                offset += (row % len) as isize * stride;
                row /= len;
            }
            runs.push(Run { from: self.start.advanced(offset), stride: stride as i32, len: len as u32 })?;
        }
        Ok(runs.finish())
    }
}

/// Whether a copy is better described by strides than by a list of its runs.
pub(super) fn is_large_copy(len: usize, runs: usize) -> bool {
    len > SMALL && runs > 8
}

#[derive(Clone)]
pub(crate) struct Value {
    pub graph: Graph,
    pub dtype: DType,
    pub(super) view: View,
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.dtype, self.shape())
    }
}

impl Value {
    pub(super) fn new(graph: Graph, dtype: DType, view: View) -> Self {
        Self { graph, dtype, view }
    }

    pub fn shape(&self) -> &[usize] {
        &self.view.shape
    }

    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    pub fn len(&self) -> usize {
        self.shape().iter().product()
    }

    pub fn node(&self) -> NodeId {
        self.view.start.node
    }

    /// Resolves an axis that may count from the end.
    pub fn axis(&self, axis: i64) -> Result<usize> {
        super::ops::resolve_axis(axis, self.rank())
    }

    pub fn is_constant(&self) -> bool {
        self.graph.is_constant(self.node())
    }

    /// The coarsest float that a tick computes with on the way to it, if one has 16 bits.
    pub fn precision(&self) -> Option<DType> {
        self.graph.0.borrow().precision[self.node().index()]
    }

    /// Its packed elements, if they are known at load.
    pub fn constant_bytes(&self) -> Result<Option<Bytes>> {
        if self.len() == 0 {
            return Ok(Some(Bytes::new()));
        }
        if !self.is_constant() {
            return Ok(None);
        }
        let source = self.source()?;
        let start = source.offset as usize * self.dtype.size();
        Ok(Some(self.graph.fold(source.node)?.slice(start..start + self.len() * self.dtype.size())))
    }

    /// Its elements converted to `T`, if they are known at load.
    pub fn constant<T: Scalar>(&self) -> Result<Option<Vec<T>>> {
        if self.is_constant() {
            crate::limits::check_table(self.len() * size_of::<T>())?;
        }
        let convert = |data: Bytes| with_scalar!(self.dtype, S => data.chunks_exact(size_of::<S>()).map(|bytes| S::read(bytes).cast()).collect());
        Ok(self.constant_bytes()?.map(convert))
    }

    /// A scalar of this value's type.
    pub fn scalar(&self, number: impl Scalar) -> Result<Self> {
        self.graph.literal(self.dtype, &[], &[number])
    }

    /// Where its elements lie in order, copying them there if they do not yet.
    pub fn span(&self) -> Result<Span> {
        Ok(Span { start: self.source()?, len: self.len() })
    }

    pub fn is_packed(&self) -> bool {
        matches!(self.view.merged_axes()[..], [] | [(_, 1)])
    }

    pub(super) fn source(&self) -> Result<Source> {
        if self.is_packed() && self.len() > 0 {
            return Ok(self.view.start);
        }
        if let Some(&copy) = self.graph.0.borrow().copies.get(&self.view) {
            return Ok(Source::start_of(copy));
        }
        let op = match is_large_copy(self.len(), self.view.run_count()) {
            true => Op::Rearrange(vec![self.view.piece(self.shape(), 0)]),
            false => Op::Copy(self.view.runs()?),
        };
        let copy = self.graph.push(op, self.dtype, self.shape())?;
        self.graph.0.borrow_mut().copies.insert(self.view.clone(), copy.node());
        Ok(copy.view.start)
    }

    /// The same tensor with its elements adjacent and in order.
    pub(super) fn packed(&self) -> Result<Self> {
        Ok(self.with_view(View::packed(self.source()?, self.shape())))
    }

    pub(super) fn with_view(&self, view: View) -> Self {
        Self::new(self.graph.clone(), self.dtype, view)
    }

    /// A tensor inside this block of bytes.
    pub(super) fn part(&self, offset: usize, dtype: DType, shape: &[usize]) -> Result<Self> {
        let end = offset + crate::limits::element_count(shape)? * dtype.size();
        ensure!(
            offset.is_multiple_of(dtype.size()) && end <= self.len(),
            InvalidFile,
            "an output lies outside its operation's memory; export the pipeline again"
        );
        self.graph.push(Op::Part(self.view.start.advanced(offset as isize)), dtype, shape)
    }

    /// The operation that computes the node that this is a view of.
    pub(super) fn inspect<T>(&self, look: impl FnOnce(&Op) -> T) -> T {
        look(&self.graph.0.borrow().nodes[self.node().index()].op)
    }
}
