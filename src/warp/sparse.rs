//! The operations that give a block sparse matrix its shape. Kernels that follow them move its values.
//!
//! Row `r` of a matrix has its blocks from `offsets[r]` on: `counts[r]` of them, or else all up to the next row's.

use std::ops::Range;

use bytes::Bytes;

use super::reader::{DAMAGED, Reader};
use super::records::{Records, places};
use crate::error::{Result, ensure};

/// The bytes from an array's start to its region's end. How much of it is used depends on the data.
pub(crate) type Array = Range<usize>;

#[derive(Clone, Debug)]
pub(crate) struct Topology {
    pub offsets: Array,
    pub counts: Option<Array>,
    pub columns: Array,
}

/// Blocks of `len` scalars of `scalar_bytes` each.
#[derive(Clone, Debug)]
pub(crate) struct Blocks {
    pub values: Array,
    pub len: usize,
    pub scalar_bytes: usize,
    /// A block is dropped if no scalar has any of these bits. Without them, none is.
    pub significant_bits: Option<u64>,
}

#[derive(Clone, Debug)]
pub(crate) struct Sparse {
    pub rows: usize,
    pub columns: usize,
    /// The most blocks, or triplets.
    pub capacity: usize,
    pub matrix: Topology,
    pub task: SparseTask,
}

#[derive(Clone, Debug)]
pub(crate) enum SparseTask {
    /// Lists the triplets in `order` of their places. Block `b` of the matrix is the sum of those up to `ends[b]`.
    Build {
        count: Option<Array>,
        rows: Array,
        columns: Array,
        blocks: Option<Blocks>,
        /// Whether only places that the matrix has already count.
        is_masked: bool,
        ends: Array,
        order: Array,
    },
    /// Each block of `result` comes from the one that `sources` names.
    Transpose {
        result: Topology,
        sources: Array,
        /// With counts, the result keeps these offsets. A row that does not fit stays empty, and sets `status` to 1.
        fixed_offsets: Bytes,
        status: Option<Array>,
    },
    /// Sorts each row, and merges blocks of one column. Their values are added, as floats, if they `move`.
    Compress { blocks: Option<Blocks>, moves_values: bool, closes_gaps: bool },
}

impl Sparse {
    pub fn name(&self) -> &'static str {
        match self.task {
            SparseTask::Build { .. } => "sparse matrix from triplets",
            SparseTask::Transpose { .. } => "sparse transpose",
            SparseTask::Compress { .. } => "sparse compression",
        }
    }

    pub(super) fn destinations(&self) -> Vec<usize> {
        let (shaped, others) = match &self.task {
            SparseTask::Build { ends, order, .. } => (&self.matrix, [Some(ends), Some(order)]),
            SparseTask::Transpose { result, sources, status, .. } => (result, [Some(sources), status.as_ref()]),
            SparseTask::Compress { blocks, .. } => (&self.matrix, [blocks.as_ref().map(|it| &it.values), None]),
        };
        [Some(&shaped.offsets), shaped.counts.as_ref(), Some(&shaped.columns)]
            .into_iter()
            .chain(others)
            .flatten()
            .map(|it| it.start)
            .collect()
    }
}

impl Records<'_> {
    fn arrays<const N: usize>(&self, reader: &mut Reader) -> Result<[Option<Array>; N]> {
        let mut arrays = [const { None }; N];
        for (array, (region, offset)) in
            arrays.iter_mut().zip(places::<N>(reader)?).filter(|(_, place)| place.0 as i32 >= 0)
        {
            *array = Some(self.regions.locate(region, offset, 0)?..self.regions.get(region)?.end);
        }
        Ok(arrays)
    }

    pub(super) fn sparse_build(&self, reader: &mut Reader) -> Result<Sparse> {
        let [len, scalar_bytes, rows, columns, capacity] = reader.several(Reader::natural)?;
        let ([is_masked, ..], bits) = (reader.several::<_, 4>(Reader::u8)?, reader.u64()?);
        let [count, at_rows, at_columns, values, ends, order, offsets, counts, result, _] = self.arrays(reader)?;
        let task = SparseTask::Build {
            count,
            rows: holding(at_rows, capacity, 4)?,
            columns: holding(at_columns, capacity, 4)?,
            blocks: blocks(
                values.filter(|_| bits != 0 && scalar_bytes.is_power_of_two() && scalar_bytes <= 8),
                capacity,
                [len, scalar_bytes],
                Some(bits),
            )?,
            is_masked: is_masked != 0,
            ends: holding(ends, capacity, 4)?,
            order: holding(order, capacity, 4)?,
        };
        Ok(Sparse { rows, columns, capacity, matrix: topology(rows, offsets, counts, result)?, task })
    }

    pub(super) fn sparse_transpose(&self, reader: &mut Reader) -> Result<Sparse> {
        let [rows, columns, capacity] = reader.several(Reader::natural)?;
        let [offsets, counts, at_columns, new_offsets, new_counts, new_columns, sources, status] =
            self.arrays(reader)?;
        let fixed_offsets = reader.take(if new_counts.is_some() { 4 * (columns as u64 + 1) } else { 0 })?;
        let (result, sources) =
            (topology(columns, new_offsets, new_counts, new_columns)?, holding(sources, capacity, 4)?);
        let task = SparseTask::Transpose { result, sources, fixed_offsets, status };
        Ok(Sparse { rows, columns, capacity, matrix: topology(rows, offsets, counts, at_columns)?, task })
    }

    pub(super) fn sparse_compress(&self, reader: &mut Reader) -> Result<Sparse> {
        let ([rows, columns, len, scalar_bytes], _scalar_type) = (reader.several(Reader::natural)?, reader.i32()?);
        let (capacity, [prunes, closes_gaps, moves_values, ..]) =
            (reader.natural()?, reader.several::<_, 8>(Reader::u8)?.map(|it| it != 0));
        let (bits, [offsets, counts, at_columns, values]) = (reader.u64()?, self.arrays(reader)?);
        let is_known = if moves_values { matches!(scalar_bytes, 4 | 8) } else { matches!(scalar_bytes, 1 | 2 | 4 | 8) };
        let values = values.filter(|_| moves_values || prunes);
        ensure!(is_known || values.is_none(), InvalidFile, "it compresses scalars of {scalar_bytes} bytes; {DAMAGED}");
        // A float is zero whatever its sign.
        let bits = if moves_values && is_known { (1 << (8 * scalar_bytes - 1)) - 1 } else { bits };
        let blocks = blocks(values, capacity, [len, scalar_bytes], prunes.then_some(bits))?;
        let matrix = topology(rows, offsets, counts, Some(holding(at_columns, capacity, 4)?))?;
        Ok(Sparse { rows, columns, capacity, matrix, task: SparseTask::Compress { blocks, moves_values, closes_gaps } })
    }
}

/// An array that must have room for so many elements.
fn holding(array: Option<Array>, count: usize, bytes: usize) -> Result<Array> {
    let array = array.unwrap_or_default();
    ensure!(
        count.saturating_mul(bytes) <= array.len(),
        InvalidFile,
        "an array is too short for {count} elements; {DAMAGED}"
    );
    Ok(array)
}

fn topology(rows: usize, offsets: Option<Array>, counts: Option<Array>, columns: Option<Array>) -> Result<Topology> {
    let counts = counts.map(|counts| holding(Some(counts), rows, 4)).transpose()?;
    Ok(Topology { offsets: holding(offsets, rows + 1, 4)?, counts, columns: columns.unwrap_or_default() })
}

fn blocks(
    values: Option<Array>,
    count: usize,
    [len, scalar_bytes]: [usize; 2],
    significant_bits: Option<u64>,
) -> Result<Option<Blocks>> {
    let blocks = |values| {
        Ok(Blocks { values: holding(Some(values), count, len * scalar_bytes)?, len, scalar_bytes, significant_bits })
    };
    values.map(blocks).transpose()
}
