//! Matrices that are known at load, in the type that they are stored in.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use bytes::Bytes;

use super::{Axis, Function, Op, Source, Spread, Value, View};
use crate::error::Result;
use crate::tensor::{DType, Scalar, with_scalar};

/// `[matrices, depth, columns]` numbers, which stand for float32. A backend packs them as it likes.
#[derive(Clone, Debug)]
pub(crate) struct Weights {
    /// The whole constant that they are a view of.
    pub data: Bytes,
    /// F32, F16 or BF16; or I16, I8 or U8, which have a `quantization`.
    pub dtype: DType,
    pub start: usize,
    pub matrices: Axis,
    /// For a convolution, its two windows' taps and then the channels.
    pub depth: [Axis; 3],
    pub columns: Axis,
    pub quantization: Option<Arc<Quantization>>,
}

/// A stored integer stands for `(integer − zero) × scale`. There is a pair for each column of each matrix.
#[derive(Debug, PartialEq)]
pub(crate) struct Quantization {
    pub scales: Vec<f32>,
    pub zeros: Vec<f32>,
}

/// The 8-bit constant that a node of float32 is computed from. Element `i` has pair `i / repeat % pairs`.
pub(super) struct Dequantized {
    pub integers: Source,
    pub pairs: Quantization,
    pub repeat: usize,
}

impl Weights {
    pub fn packed(numbers: Vec<f32>, [matrices, depth, columns]: [usize; 3]) -> Self {
        Self {
            data: Bytes::copy_from_slice(bytemuck::cast_slice(&numbers)),
            dtype: DType::F32,
            start: 0,
            matrices: Axis::new(matrices, depth * columns),
            depth: [Axis::ONE, Axis::ONE, Axis::new(depth, columns)],
            columns: Axis::new(columns, 1),
            quantization: None,
        }
    }

    /// Whether they are no more than their constant holds. A broadcast could be far more.
    pub fn is_stored_whole(&self) -> bool {
        self.len() * self.dtype.size() <= self.data.len()
    }

    /// What the sums of each column of each matrix are to be multiplied by.
    pub fn factors(&self) -> Option<&[f32]> {
        self.quantization.as_ref().map(|it| &it.scales[..])
    }

    pub fn len(&self) -> usize {
        self.matrices.len * Axis::count(&self.depth) * self.columns.len
    }

    /// Where the first column of each row of a matrix is stored.
    pub fn row_starts(&self, matrix: usize) -> impl Iterator<Item = usize> + use<> {
        let start = self.start + matrix * self.matrices.stride;
        Axis::offsets(self.depth, 0).map(move |offset| start + offset)
    }

    /// The element that is stored at an index. `T` has the size of `dtype`.
    #[inline]
    pub fn stored<T: Scalar>(&self, index: usize) -> T {
        T::read(&self.data[index * size_of::<T>()..][..size_of::<T>()])
    }

    /// The numbers that they stand for, packed.
    pub fn to_f32(&self) -> Vec<f32> {
        let mut numbers = Vec::with_capacity(self.len());
        for matrix in 0..self.matrices.len {
            for start in self.row_starts(matrix) {
                let first = numbers.len();
                let indices = (0..self.columns.len).map(|column| start + column * self.columns.stride);
                with_scalar!(self.dtype, T => numbers.extend(indices.map(|at| self.stored::<T>(at).cast::<f32>())));
                if let Some(Quantization { scales, zeros }) = self.quantization.as_deref() {
                    let pairs = scales.iter().zip(zeros).skip(matrix * self.columns.len);
                    numbers[first..].iter_mut().zip(pairs).for_each(|(it, (scale, zero))| *it = (*it - zero) * scale);
                }
            }
        }
        numbers
    }

    /// Rounded to 16-bit integers, with a scale for each column. Only finite float32 can be.
    pub fn to_int16(&self) -> Option<Self> {
        let numbers = (self.dtype == DType::F32 && self.is_stored_whole()).then(|| self.to_f32())?;
        let (depth, columns) = (Axis::count(&self.depth), self.columns.len);
        let (mut integers, mut scales) = (Vec::<i16>::with_capacity(numbers.len()), Vec::new());
        for matrix in numbers.chunks(depth * columns) {
            let mut largest = vec![0f32; columns];
            for row in matrix.chunks(columns) {
                largest.iter_mut().zip(row).for_each(|(largest, number)| *largest = largest.max(number.abs()));
            }
            let own: Vec<f32> = largest.iter().map(|it| (it / f32::from(i16::MAX)).max(f32::MIN_POSITIVE)).collect();
            for row in matrix.chunks(columns) {
                integers.extend(row.iter().zip(&own).map(|(number, scale)| (number / scale).round() as i16));
            }
            scales.extend(own);
        }
        let [outer, middle, inner] = self.depth.map(|axis| axis.len);
        numbers.iter().all(|number| number.is_finite()).then(|| Self {
            data: Bytes::copy_from_slice(bytemuck::cast_slice(&integers)),
            dtype: DType::I16,
            start: 0,
            matrices: Axis::new(self.matrices.len, depth * columns),
            depth: [(outer, middle * inner), (middle, inner), (inner, 1)]
                .map(|(len, rows)| Axis::new(len, rows * columns)),
            columns: Axis::new(columns, 1),
            quantization: Some(Arc::new(Quantization { zeros: vec![0.0; scales.len()], scales })),
        })
    }

    fn layout(&self) -> impl Eq + Hash {
        (self.data.len(), self.dtype as u8, self.start, self.matrices, self.depth, self.columns)
    }
}

/// Equal weights are packed once: a recurrence uses the same ones at every step.
impl PartialEq for Weights {
    fn eq(&self, other: &Self) -> bool {
        self.layout() == other.layout()
            && self.quantization == other.quantization
            && (self.data.as_ptr() == other.data.as_ptr() || self.data == other.data)
    }
}

impl Eq for Weights {}

impl Hash for Weights {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.layout(), &self.data[..self.data.len().min(256)]).hash(state);
    }
}

impl Dequantized {
    /// The pair of each column, if that is the same all along the depth.
    fn by_column(&self, first: usize, matrices: Axis, depth: [Axis; 3], columns: Axis) -> Option<Quantization> {
        let period = self.repeat * self.pairs.scales.len();
        let moving: Vec<Axis> = depth.into_iter().filter(|axis| !axis.stride.is_multiple_of(period)).collect();
        let pair = |start: usize| {
            let is_steady = period == self.repeat || start % self.repeat + Axis::reach(&moving) <= self.repeat;
            let nth = start % period / self.repeat;
            is_steady.then(|| (self.pairs.scales[nth], self.pairs.zeros[nth]))
        };
        let starts = Axis::offsets([Axis::ONE, matrices, columns], 0);
        let (scales, zeros) = starts.map(|start| pair(first + start)).collect::<Option<_>>()?;
        Some(Quantization { scales, zeros })
    }
}

impl Value {
    /// This float32 constant, whose axes are the matrices, three of depth and the columns. If it was only widened, the
    /// weights are those that it was widened from.
    pub(super) fn weights(&self) -> Result<Weights> {
        let value = self.forwards()?;
        let [matrices, outer, middle, inner, columns] = value.axes();
        let (depth, first) = ([outer, middle, inner], value.view.start.offset as usize);
        let quantized = self
            .graph
            .0
            .borrow()
            .dequantized
            .get(&value.node())
            .and_then(|it| Some((it.integers, Some(Arc::new(it.by_column(first, matrices, depth, columns)?)))));
        let widened = value.inspect(|op| match op {
            Op::Map(Function::Cast, operands) if operands[0].spread == Spread::Elements => Some(operands[0].source),
            _ => None,
        });
        let is_half = |&source: &Source| matches!(self.graph.element_at(source).dtype, DType::F16 | DType::BF16);
        let (source, quantization) =
            quantized.unwrap_or_else(|| (widened.filter(is_half).unwrap_or(Source::start_of(value.node())), None));
        let (data, dtype) = (self.graph.fold(source.node)?, self.graph.element_at(source).dtype);
        Ok(Weights { data, dtype, start: source.offset as usize + first, matrices, depth, columns, quantization })
    }

    /// Notes that this constant of float32 is `(integers − zeros) × scales`, so that a product can keep the integers.
    /// `scales` and `zeros` have one element, or one for each position along `axis`.
    pub(super) fn note_dequantized(self, integers: &Self, scales: &Self, zeros: &Self, axis: usize) -> Result<Self> {
        let count = scales.len().max(zeros.len());
        let per_pair = |given: &Self| given.flatten()?.broadcast_to(&[count])?.constant::<f32>();
        let (Some(scales), Some(zeros)) = (per_pair(scales)?, per_pair(zeros)?) else { return Ok(self) };
        let whole = self.packed()?;
        if whole.view == View::packed(Source::start_of(whole.node()), self.shape()) {
            let repeat = self.shape().iter().skip(axis + 1).product();
            let noted = Dequantized { integers: integers.source()?, pairs: Quantization { scales, zeros }, repeat };
            self.graph.0.borrow_mut().dequantized.insert(whole.node(), noted);
        }
        Ok(whole)
    }
}
