//! A Warp segment's operations on a GPU: its own PTX for its kernels, and ours for the rest.

use bytemuck::{Pod, Zeroable};

use super::driver::Version;
use super::lower::Lowering;
use super::modules::{ARRAYS, CONDITION, SPARSE};
use super::records::{self as record, Address, Kind};
use super::work::{Test, Work};
use crate::error::{Context as _, Result, ensure};
use crate::warp::{
    Array, ArrayOperation, Blocks, Operation, Reduce, RunLengths, Scan, Sort, Sparse, SparseTask, Topology,
};

/// The first driver whose conditional nodes may nest.
const CONDITIONAL_NODES: Version = Version(12, 4);
/// A turn of a conditional node takes about as long as this many turns of a kernel's loop on the CPU.
const COST_OF_A_TURN: u64 = 1000;
const DEFAULT_TURNS: u64 = 100_000;

/// Lowers the operations of one segment.
pub(super) struct Segment<'a, 'b> {
    pub lowering: &'b mut Lowering<'a>,
    /// Where the segment's memory starts in the arena.
    pub memory: usize,
    pub loop_budget: Option<u64>,
}

impl<'a> Segment<'a, '_> {
    pub fn operation(&mut self, operation: &'a Operation) -> Result<Vec<Work>> {
        Ok(vec![match operation {
            Operation::Launch(launch) => {
                let function = self.lowering.modules.kernel(launch).at(format_args!("kernel '{}'", launch.name))?;
                Work::Launch(function, launch.clone(), self.memory)
            }
            Operation::Array(operation) => return self.array(operation),
            Operation::If { condition, then, otherwise } => Work::If {
                test: self.test("if", *condition)?,
                then: self.body(then)?,
                otherwise: self.body(otherwise)?,
            },
            Operation::While { condition, body } => {
                let turns = self.loop_budget.map_or(DEFAULT_TURNS, |budget| budget.div_ceil(COST_OF_A_TURN).max(1));
                Work::While { test: self.test("while", *condition)?, turns, body: self.body(body)? }
            }
        }])
    }

    fn body(&mut self, operations: &'a [Operation]) -> Result<Vec<Work>> {
        let lowered = operations.iter().map(|operation| self.operation(operation)).collect::<Result<Vec<_>>>()?;
        Ok(lowered.into_iter().flatten().collect())
    }

    fn test(&mut self, name: &str, condition: usize) -> Result<Test> {
        let version = self.lowering.gpu.context.driver.version;
        ensure!(
            version >= CONDITIONAL_NODES,
            Unsupported,
            "the recorded '{name}' needs conditional graph nodes, and the driver for CUDA {version} has none; \
             install one for CUDA {CONDITIONAL_NODES} or later, or use the device `cpu`"
        );
        let kernel = self.lowering.modules.ours(&CONDITION)?;
        Ok(Test { kernel, condition: self.memory + condition, label: self.lowering.label })
    }

    fn at(&self, offset: usize) -> Address {
        (self.memory + offset) as u64
    }

    fn one_block(&mut self, kind: Kind, body: &impl Pod) -> Result<Work> {
        self.lowering.own(&ARRAYS, kind, body, 1)
    }

    fn array(&mut self, operation: &ArrayOperation) -> Result<Vec<Work>> {
        Ok(vec![match *operation {
            ArrayOperation::Copy { to, from, bytes } if to.abs_diff(from) < bytes => {
                let between = self.lowering.scratch(bytes);
                let copies = [(between, self.at(from)), (self.at(to), between)];
                return Ok(copies.map(|(to, from)| self.lowering.copy_bytes(to, from, bytes)).into());
            }
            ArrayOperation::Copy { to, from, bytes } => self.lowering.copy_bytes(self.at(to), self.at(from), bytes),
            ArrayOperation::Fill { to, ref pattern, count } => self.fill(self.at(to), pattern, pattern.len() * count),
            ArrayOperation::FillIndexed { to, ref value, ref axes } => {
                let axis = |axis: &crate::warp::FillAxis| record::FillAxis {
                    count: axis.count as u32,
                    extent: axis.extent as u32,
                    stride: axis.stride as u32,
                    is_indexed: axis.indices.is_some().into(),
                    indices: self.at(axis.indices.unwrap_or(0)),
                };
                let listed: Vec<_> = axes.iter().map(axis).collect();
                let body = record::FillIndexed {
                    to: self.at(to),
                    value: self.lowering.weights.add(value),
                    axes: self.lowering.weights.add(&listed),
                    len: axes.iter().fold(1, |len, axis| u64::saturating_mul(len, axis.count as u64)),
                    rank: axes.len() as u32,
                    value_bytes: value.len() as u32,
                };
                self.one_block(Kind::FillIndexed, &body)?
            }
            ArrayOperation::Scan(Scan { to, from, count, components, dtype, inclusive }) => {
                let body = record::Vectors {
                    to: self.at(to.start),
                    from: self.at(from.start),
                    to_stride: to.stride as u32,
                    from_stride: from.stride as u32,
                    count: count as u32,
                    components: components as u32,
                    dtype: dtype as u32,
                    is_inclusive: inclusive.into(),
                    ..Zeroable::zeroed()
                };
                self.one_block(Kind::Scan, &body)?
            }
            ArrayOperation::Reduce(Reduce { to, from, times, count, components, dtype }) => {
                let body = record::Vectors {
                    to: self.at(to),
                    from: self.at(from.start),
                    times: self.at(times.unwrap_or(from).start),
                    from_stride: from.stride as u32,
                    times_stride: times.unwrap_or(from).stride as u32,
                    count: count as u32,
                    components: components as u32,
                    dtype: dtype as u32,
                    multiplies: times.is_some().into(),
                    ..Zeroable::zeroed()
                };
                self.one_block(Kind::Sum, &body)?
            }
            ArrayOperation::Sort(ref sort) => self.sort(sort)?,
            ArrayOperation::Sparse(ref sparse) => self.sparse(sparse)?,
            ArrayOperation::RunLengths(RunLengths { from, count, run_values, run_lengths, run_count }) => {
                let [from, values, lengths, run_count] =
                    [from, run_values, run_lengths, run_count].map(|offset| self.at(offset));
                self.one_block(
                    Kind::RunLengths,
                    &record::RunLengths { from, values, lengths, run_count, count: count as u64 },
                )?
            }
        }])
    }

    /// Fills in the widest units that the ends allow, repeating the pattern until it is a whole number of them.
    fn fill(&mut self, to: Address, pattern: &[u8], bytes: usize) -> Work {
        let size = 1 << (to | bytes as u64 | 8).trailing_zeros();
        let (pattern_len, len) = (pattern.len() as u32, bytes / size);
        let pattern = self.lowering.weights.add(&pattern.repeat(size));
        self.lowering.spread(
            Kind::Fill,
            &record::Fill { to, pattern, pattern_len, len: len as u32, size: size as u32, padding: 0 },
            len,
        )
    }

    fn sort(&mut self, sort: &Sort) -> Result<Work> {
        let body = record::Sort {
            keys: self.at(sort.keys),
            values: self.at(sort.values),
            order: self.lowering.scratch(sort.count * size_of::<record::Ranked>()),
            starts: self.at(sort.segments.map_or(0, |segments| segments.starts)),
            ends: self.at(sort.segments.map_or(0, |segments| segments.ends)),
            is_segmented: sort.segments.is_some().into(),
            segments: sort.segments.map_or(0, |segments| segments.count as u32),
            count: sort.count as u32,
            key_dtype: sort.key_dtype as u32,
            value_bytes: sort.value_bytes as u32,
            first_bit: sort.bits.start,
            end_bit: sort.bits.end,
            padding: 0,
        };
        self.one_block(Kind::Sort, &body)
    }

    fn list(&self, array: Option<&Array>) -> record::List {
        let list =
            |array: &Array| record::List { at: self.at(array.start), len: (array.len() / 4) as u32, is_present: 1 };
        array.map_or(Zeroable::zeroed(), list)
    }

    fn topology(&self, Topology { offsets, counts, columns }: &Topology) -> record::Topology {
        let [offsets, counts, columns] = [Some(offsets), counts.as_ref(), Some(columns)].map(|it| self.list(it));
        record::Topology { offsets, counts, columns }
    }

    fn blocks(&self, blocks: Option<&Blocks>) -> record::Blocks {
        blocks.map_or(Zeroable::zeroed(), |it| record::Blocks {
            values: self.at(it.values.start),
            significant_bits: it.significant_bits.unwrap_or(0),
            len: it.len as u32,
            scalar_bytes: it.scalar_bytes as u32,
            prunes: it.significant_bits.is_some().into(),
            padding: 0,
        })
    }

    fn sparse(&mut self, it: &Sparse) -> Result<Work> {
        let key_bytes = it.capacity * size_of::<record::Ranked>();
        let sparse = record::Sparse {
            matrix: self.topology(&it.matrix),
            keys: self.lowering.scratch(key_bytes),
            rows: it.rows as u32,
            columns: it.columns as u32,
            capacity: it.capacity as u32,
            padding: 0,
        };
        match &it.task {
            SparseTask::Build { count, rows, columns, blocks, is_masked, ends, order } => {
                let [rows, columns, ends, order] = [rows, columns, ends, order].map(|array| self.at(array.start));
                let (blocks, count, is_masked) =
                    (self.blocks(blocks.as_ref()), self.list(count.as_ref()), (*is_masked).into());
                let body = record::Build { sparse, blocks, count, rows, columns, ends, order, is_masked };
                self.lowering.own(&SPARSE, Kind::Build, &body, 1)
            }
            SparseTask::Transpose { result, sources, fixed_offsets, status } => {
                let body = record::Transpose {
                    sparse,
                    result: self.topology(result),
                    sources: self.list(Some(sources)),
                    status: self.list(status.as_ref()),
                    fixed_offsets: self.lowering.weights.add(fixed_offsets),
                };
                self.lowering.own(&SPARSE, Kind::Transpose, &body, 1)
            }
            SparseTask::Compress { blocks, moves_values, closes_gaps } => {
                let blocks = self.blocks(blocks.as_ref());
                let value_bytes = it.capacity * blocks.len as usize * blocks.scalar_bytes as usize;
                let body = record::Compress {
                    sparse,
                    blocks,
                    spare: self.lowering.scratch(key_bytes + value_bytes) + key_bytes as u64,
                    moves_values: (*moves_values).into(),
                    closes_gaps: (*closes_gaps).into(),
                };
                self.lowering.own(&SPARSE, Kind::Compress, &body, 1)
            }
        }
    }
}
