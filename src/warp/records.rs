//! The records of a capture's operation stream. They are the same in every format that has them.

use std::collections::HashMap;

use super::capture::{Entries, Modules};
use super::operation::*;
use super::reader::{DAMAGED, Reader};
use super::regions::Regions;
use crate::error::{Context, Result, bail, ensure};
use crate::tensor::DType;

/// The deepest nesting of `if` and `while`, which bounds the stack of a tick.
const MAX_DEPTH: usize = 32;

/// The most elements that one operation may visit. A stride may be zero, so the size of memory does not bound them.
const MAX_ELEMENTS: usize = 1 << 31;

/// What records refer to.
pub(super) struct Records<'a> {
    pub regions: &'a Regions,
    pub modules: &'a Modules,
    pub entries: &'a Entries,
    /// Where each mesh's descriptor lies, by its id.
    pub meshes: &'a HashMap<u64, usize>,
}

impl Records<'_> {
    pub fn parse(&self, count: u32, mut stream: Reader, depth: usize) -> Result<Vec<Operation>> {
        ensure!(depth <= MAX_DEPTH, LimitExceeded, "'if' and 'while' nest more than {MAX_DEPTH} deep");
        let mut operations = Vec::new();
        for index in 0..count {
            let mut parse = || {
                let [kind, bytes] = stream.several(Reader::u32)?;
                self.record(kind, &mut Reader(stream.take(bytes.saturating_sub(8))?), depth)
            };
            operations.extend(parse().at(format_args!("operation {index}"))?);
        }
        ensure!(stream.0.is_empty(), InvalidFile, "more follows its {count} operations; {DAMAGED}");
        Ok(operations)
    }

    /// `None` for a record that does nothing.
    fn record(&self, kind: u32, reader: &mut Reader, depth: usize) -> Result<Option<Operation>> {
        let refuse = |what: &str| bail!(Unsupported, "it {what}, which an export cannot hold; pass its data as arrays");
        let operation = match kind {
            1 => return Ok(self.launch(reader)?.map(Operation::Launch)),
            2 => self.copy_from_host(reader)?,
            4 => Some(self.copy(reader)?),
            5 => self.memset(reader)?,
            // An allocation. Every region has its memory from the start.
            6 => None,
            7 | 8 => return self.conditional(kind == 8, reader, depth).map(Some),
            9 => Some(ArrayOperation::Scan(self.scan(reader)?)),
            10 => self.tile(reader)?,
            11 => Some(ArrayOperation::Sort(self.segmented_sort(reader)?)),
            12 => Some(ArrayOperation::Sort(self.radix_sort(reader)?)),
            13 => Some(ArrayOperation::RunLengths(self.run_lengths(reader)?)),
            16 => Some(ArrayOperation::Reduce(self.reduce(reader)?)),
            22 => self.fill_indexed(reader)?,
            14 => Some(ArrayOperation::Sparse(self.sparse_build(reader)?.into())),
            15 => Some(ArrayOperation::Sparse(self.sparse_transpose(reader)?.into())),
            20 => Some(ArrayOperation::Sparse(self.sparse_compress(reader)?.into())),
            17 | 18 => return refuse("updates a BVH"),
            19 => return refuse("updates a hash grid"),
            23..=25 => {
                bail!(Unsupported, "it updates a mesh, and a mesh's tree is built once, at load; move the rays instead")
            }
            26..=28 => return refuse("works on a volume"),
            _ => bail!(InvalidFile, "no saved capture holds an operation of kind {kind}; {DAMAGED}"),
        };
        let elements = operation.as_ref().map_or(0, ArrayOperation::elements);
        ensure!(elements <= MAX_ELEMENTS, LimitExceeded, "it visits more than {MAX_ELEMENTS} elements; split it");
        Ok(operation.map(Operation::Array))
    }

    fn copy(&self, reader: &mut Reader) -> Result<ArrayOperation> {
        let (places, bytes) = (places(reader)?, reader.u64()? as usize);
        let [to, from] = places.map(|(region, offset)| self.regions.locate(region, offset, bytes));
        Ok(ArrayOperation::Copy { to: to?, from: from?, bytes })
    }

    fn copy_from_host(&self, reader: &mut Reader) -> Result<Option<ArrayOperation>> {
        let ([region, _], [offset, bytes]) = (reader.several(Reader::u32)?, reader.several(Reader::u64)?);
        self.fill(region, offset, reader.take(bytes)?, 1)
    }

    /// The value is an `i32`, of which the low byte counts.
    fn memset(&self, reader: &mut Reader) -> Result<Option<ArrayOperation>> {
        let (region, value, [offset, bytes]) = (reader.u32()?, reader.take(4_u64)?, reader.several(Reader::u64)?);
        self.fill(region, offset, value.slice(..1), bytes)
    }

    fn tile(&self, reader: &mut Reader) -> Result<Option<ArrayOperation>> {
        let ([region, bytes], [offset, count]) = (reader.several(Reader::u32)?, reader.several(Reader::u64)?);
        self.fill(region, offset, reader.take(bytes)?, count)
    }

    fn fill(&self, region: u32, offset: u64, pattern: bytes::Bytes, count: u64) -> Result<Option<ArrayOperation>> {
        let count = count as usize;
        match pattern.len().saturating_mul(count) {
            0 => Ok(None),
            bytes => Ok(Some(ArrayOperation::Fill { to: self.regions.locate(region, offset, bytes)?, pattern, count })),
        }
    }

    fn conditional(&self, repeats: bool, reader: &mut Reader, depth: usize) -> Result<Operation> {
        let ([region, _], offset) = (reader.several(Reader::u32)?, reader.u64()?);
        let condition = self.regions.locate(region, offset, 4)?;
        let [then_bytes, then_count, else_bytes, else_count] = reader.several(Reader::u32)?;
        let then = self.parse(then_count, Reader(reader.take(then_bytes)?), depth + 1)?;
        let otherwise = self.parse(else_count, Reader(reader.take(else_bytes)?), depth + 1)?;
        Ok(if repeats {
            Operation::While { condition, body: then }
        } else {
            Operation::If { condition, then, otherwise }
        })
    }

    /// `count` elements of `bytes` bytes each.
    fn strided(&self, (region, offset): (u32, u64), stride: usize, count: usize, bytes: usize) -> Result<Strided> {
        let span = count.checked_sub(1).map_or(0, |last| last.saturating_mul(stride).saturating_add(bytes));
        Ok(Strided { start: self.regions.locate(region, offset, span)?, stride })
    }

    fn scan(&self, reader: &mut Reader) -> Result<Scan> {
        let [to, from] = places(reader)?;
        let [count, from_stride, to_stride, components] = reader.several(Reader::natural)?;
        let (dtype, inclusive) = (dtype(reader)?, reader.u8()? != 0);
        let strided = |place, stride| self.strided(place, stride, count, components * dtype.size());
        Ok(Scan { to: strided(to, to_stride)?, from: strided(from, from_stride)?, count, components, dtype, inclusive })
    }

    fn reduce(&self, reader: &mut Reader) -> Result<Reduce> {
        const SUM: u8 = 1;
        const INNER: u8 = 2;
        let ([from, times, to], count) = (reader.several(Reader::u32)?, reader.natural()?);
        let [from_offset, times_offset, to_offset] = reader.several(Reader::u64)?;
        let [from_stride, times_stride, components] = reader.several(Reader::natural)?;
        let (kind, dtype) = (reader.u8()?, dtype(reader)?);
        ensure!(
            matches!(kind, SUM | INNER) && dtype.is_float(),
            InvalidFile,
            "it is a reduction of no known kind; {DAMAGED}"
        );
        let bytes = components * dtype.size();
        Ok(Reduce {
            to: self.regions.locate(to, to_offset, if kind == SUM { bytes } else { dtype.size() })?,
            from: self.strided((from, from_offset), from_stride, count, bytes)?,
            times: (kind == INNER)
                .then(|| self.strided((times, times_offset), times_stride, count, bytes))
                .transpose()?,
            count,
            components,
            dtype,
        })
    }

    fn sort(
        &self,
        [keys, values]: [(u32, u64); 2],
        count: usize,
        key_dtype: DType,
        value_bytes: usize,
    ) -> Result<Sort> {
        ensure!(matches!(value_bytes, 4 | 8), InvalidFile, "it sorts values of {value_bytes} bytes; {DAMAGED}");
        let keys = self.regions.locate(keys.0, keys.1, 2 * count * key_dtype.size())?;
        let values = self.regions.locate(values.0, values.1, 2 * count * value_bytes)?;
        Ok(Sort { keys, values, count, key_dtype, value_bytes, bits: 0..8 * key_dtype.size() as u32, segments: None })
    }

    fn radix_sort(&self, reader: &mut Reader) -> Result<Sort> {
        let buffers = places(reader)?;
        let [count, first_bit, end_bit, value_bytes] = reader.several(Reader::natural)?;
        let sort = self.sort(buffers, count, dtype(reader)?, value_bytes)?;
        let bits = first_bit as u32..end_bit as u32;
        ensure!(
            bits.start <= bits.end && bits.end <= sort.bits.end,
            InvalidFile,
            "its keys lack bits {bits:?}; {DAMAGED}"
        );
        Ok(Sort { bits, ..sort })
    }

    fn segmented_sort(&self, reader: &mut Reader) -> Result<Sort> {
        let [keys, values, starts, ends] = places(reader)?;
        let [pairs, count] = reader.several(Reader::natural)?;
        let [starts, ends] = [starts, ends].map(|(region, offset)| self.regions.locate(region, offset, 4 * count));
        let segments = Some(SortSegments { starts: starts?, ends: ends?, count });
        Ok(Sort { segments, ..self.sort([keys, values], pairs, dtype(reader)?, 4)? })
    }

    fn run_lengths(&self, reader: &mut Reader) -> Result<RunLengths> {
        let ([from, run_values, run_lengths, run_count], count) = (places(reader)?, reader.natural()?);
        let locate = |(region, offset), count: usize| self.regions.locate(region, offset, 4 * count);
        let (from, run_count) = (locate(from, count)?, locate(run_count, 1)?);
        Ok(RunLengths {
            from,
            count,
            run_values: locate(run_values, count)?,
            run_lengths: locate(run_lengths, count)?,
            run_count,
        })
    }

    fn fill_indexed(&self, reader: &mut Reader) -> Result<Option<ArrayOperation>> {
        let ([region, value_bytes], offset, rank) = (reader.several(Reader::u32)?, reader.u64()?, reader.u8()?);
        reader.skip(7)?;
        let [counts, extents, strides]: [[usize; 4]; 3] = reader.several(|reader| reader.several(Reader::natural))?;
        let (lists, value) = (places::<4>(reader)?, reader.take(value_bytes)?);
        ensure!((1..=4).contains(&rank), InvalidFile, "it fills an array of {rank} dimensions; {DAMAGED}");
        if counts[..rank.into()].contains(&0) {
            return Ok(None);
        }

        let (mut axes, mut span) = (Vec::new(), value.len());
        for axis in 0..rank.into() {
            let (count, extent, stride, (list, list_offset)) =
                (counts[axis], extents[axis], strides[axis], lists[axis]);
            let indices = (list as i32 >= 0).then(|| self.regions.locate(list, list_offset, 4 * count)).transpose()?;
            ensure!(indices.is_some() || count <= extent, InvalidFile, "it fills {count} of {extent} rows; {DAMAGED}");
            span = span.saturating_add(extent.saturating_sub(1) * stride);
            axes.push(FillAxis { count, extent, stride, indices });
        }
        Ok(Some(ArrayOperation::FillIndexed { to: self.regions.locate(region, offset, span)?, value, axes }))
    }
}

/// `N` regions, and then an offset into each.
pub(super) fn places<const N: usize>(reader: &mut Reader) -> Result<[(u32, u64); N]> {
    let (regions, offsets): ([u32; N], [u64; N]) = (reader.several(Reader::u32)?, reader.several(Reader::u64)?);
    Ok(std::array::from_fn(|index| (regions[index], offsets[index])))
}

fn dtype(reader: &mut Reader) -> Result<DType> {
    match reader.u8()? {
        code @ 1..=6 => {
            Ok([DType::I32, DType::U32, DType::I64, DType::U64, DType::F32, DType::F64][usize::from(code) - 1])
        }
        code => bail!(InvalidFile, "no element type has the number {code}; {DAMAGED}"),
    }
}
