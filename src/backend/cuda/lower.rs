//! The plan's primitives as steps of the interpreter.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::Gpu;
use super::modules::{Modules, Source};
use super::products::Packing;
use super::records::{self as record, Address, BLOCK_THREADS, Kind, Operand, Run, Step};
use super::work::{Weights, Work};
use crate::error::Result;
use crate::graph::{self, Function, Piece, Reduce, Reduction, Spread};
use crate::plan::{self, Argument, Place};
use crate::tensor::DType;

/// Up to this length, a copy lists its elements, which spares each thread a search. Their memory is bounded too.
const LONGEST_LISTED_COPY: usize = 4096;
const MOST_LISTED_ELEMENTS: usize = 1 << 20;

pub(super) struct Lowering<'a> {
    pub gpu: &'a Gpu,
    pub weights: Weights<'a>,
    /// The position in the plan of the step at hand.
    pub label: u32,
    pub modules: Modules<'a>,
    pub packed: Packing,
    /// The part of the arena that steps have asked for as scratch memory.
    pub scratch: Range<usize>,
    listed_elements: usize,
}

impl<'a> Lowering<'a> {
    pub fn new(gpu: &'a Gpu, weights: Weights<'a>, scratch: usize) -> Self {
        let (modules, packed) = (Modules::new(&gpu.context), Packing::default());
        Self { gpu, weights, label: 0, modules, packed, scratch: scratch..scratch, listed_elements: 0 }
    }

    /// Memory that holds nothing from one step of the plan to the next.
    pub fn scratch(&mut self, bytes: usize) -> Address {
        self.scratch.end = self.scratch.end.max(self.scratch.start + bytes);
        self.scratch.start as u64
    }

    /// A step that has a kernel of its own.
    pub fn own(&mut self, kernel: &'static Source, kind: Kind, body: &impl Pod, blocks: u32) -> Result<Work> {
        Ok(Work::Own { kernel: self.modules.ours(kernel)?, step: Box::new(self.record(kind, body)), blocks })
    }

    pub fn record(&self, kind: Kind, body: &impl Pod) -> Step {
        Step { label: self.label, ..Step::new(kind, body) }
    }

    /// A step of independent items.
    pub fn spread(&self, kind: Kind, body: &impl Pod, items: usize) -> Work {
        Work::Interpreted { records: vec![self.record(kind, body)], blocks: self.gpu.blocks_for(items) }
    }

    /// A step whose threads share `results`, so many to each: gives the step its number of slices.
    pub fn sliced<Body: Pod>(
        &self,
        kind: Kind,
        results: usize,
        most_slices: usize,
        is_small: bool,
        body: impl FnOnce(u32) -> Body,
    ) -> Work {
        let (threads, most_blocks) =
            (BLOCK_THREADS as usize, if is_small { 1 } else { self.gpu.most_blocks() as usize });
        let slices = 1 << (most_blocks * threads / results.max(1)).min(most_slices).clamp(1, threads).ilog2();
        let blocks = results.div_ceil(threads / slices).clamp(1, most_blocks) as u32;
        Work::Interpreted { records: vec![self.record(kind, &body(slices as u32))], blocks }
    }

    /// A plain copy, in the widest units that its ends allow.
    pub fn copy_bytes(&self, to: Address, from: Address, bytes: usize) -> Work {
        let size = 1 << (to | from | bytes as u64 | 8).trailing_zeros();
        let (len, run) = (bytes as u32 / size, Run { first: 0, from: 0, stride: 1 });
        self.spread(Kind::Pack, &record::Pack { to, from, runs: 0, run_count: 1, len, size, run }, len as usize)
    }

    pub fn copy(&mut self, copy: &plan::Copy) -> Work {
        let (size, len) = (copy.element_size as u32, copy.runs.iter().map(|run| run.len).sum::<u32>());
        let is_listed =
            copy.runs.len() > 1 && len as usize <= LONGEST_LISTED_COPY && self.listed_elements < MOST_LISTED_ELEMENTS;
        let (mut runs, mut first) = (Vec::new(), 0);
        for &plan::CopyRun { from, stride, len } in copy.runs.iter().filter(|run| run.len > 0) {
            let part = |nth: u32| Run {
                first: first + nth,
                from: from.wrapping_add_signed(nth as i32 * stride * size as i32),
                stride,
            };
            runs.extend((0..if is_listed { len } else { 1 }).map(part));
            first += len;
        }
        self.listed_elements += if is_listed { runs.len() } else { 0 };
        let (run, table) = if let [run] = runs[..] { (run, 0) } else { (Run::zeroed(), self.weights.add(&runs)) };
        let body =
            record::Pack { to: copy.to as u64, from: 0, runs: table, run_count: runs.len() as u32, len, size, run };
        self.spread(Kind::Pack, &body, len as usize)
    }

    pub fn rearrange(&mut self, step: &plan::Rearrange) -> Vec<Work> {
        let copy = |piece: &Piece<Place>| {
            let axis =
                |it: &graph::CopyAxis| record::CopyAxis { len: it.len as u32, from: it.from as i32, to: it.to as u32 };
            let body = record::Rearrange {
                to: (step.to + piece.to * step.element_size) as u64,
                from: self.weights.address(piece.from),
                axes: self.weights.add(&piece.axes.iter().map(axis).collect::<Vec<_>>()),
                rank: piece.axes.len() as u32,
                len: piece.len() as u32,
                size: step.element_size as u32,
                padding: 0,
            };
            self.spread(Kind::Rearrange, &body, piece.len())
        };
        step.pieces.iter().map(copy).collect()
    }

    pub fn map(&mut self, map: &plan::Map) -> Work {
        let count = map.instructions.len() as u32;
        assert!(count <= record::MAP_INSTRUCTIONS, "the plan fuses more instructions than the kernel keeps");
        let mut records = vec![self.record(Kind::Map, &record::Map { len: map.len as u32, count })];
        for instruction in &map.instructions {
            let (function, op) = match instruction.function {
                Function::Unary(op) => (record::Function::Unary, op as u32),
                Function::Binary(op) => (record::Function::Binary, op as u32),
                Function::Compare(op) => (record::Function::Compare, op as u32),
                Function::Select => (record::Function::Select, 0),
                Function::Cast => (record::Function::Cast, 0),
            };
            let mut body = record::Instruction {
                to: instruction.to.unwrap_or(0) as u64,
                argument_count: instruction.arguments.len() as u32,
                function: function as u32,
                op,
                dtype: instruction.dtype as u32,
                is_stored: instruction.to.is_some().into(),
                ..Zeroable::zeroed()
            };
            for (nth, &(argument, dtype)) in instruction.arguments.iter().enumerate() {
                let (operand, address) = match argument {
                    Argument::Stored(at, Spread::Elements) => (Operand::Elements, self.weights.address(at)),
                    Argument::Stored(at, Spread::Scalar) => (Operand::Scalar, self.weights.address(at)),
                    Argument::Stored(at, Spread::Cycle { repeat, period }) => {
                        (body.repeats[nth], body.periods[nth]) = (repeat, period);
                        (Operand::Cycle, self.weights.address(at))
                    }
                    Argument::Result(earlier) => (Operand::Result, earlier as u64),
                };
                (body.arguments[nth], body.operands[nth], body.types[nth]) = (address, operand as u32, dtype as u32);
            }
            records.push(self.record(Kind::Instruction, &body));
        }
        Work::Interpreted { records, blocks: self.gpu.blocks_for(map.len) }
    }

    pub fn reduce(
        &mut self,
        Reduction { kind, outer, len, inner }: Reduction,
        dtype: DType,
        from: Place,
        to: usize,
    ) -> Work {
        let (reduction, op, largest, last) = match kind {
            Reduce::Fold(op) => (record::Reduction::Fold, op as u32, false, false),
            Reduce::Scan(op) => (record::Reduction::Scan, op as u32, false, false),
            Reduce::Position { largest, last } => (record::Reduction::Position, 0, largest, last),
        };
        // One thread adds up the slices, so there are about as many as each has elements.
        let most_slices = if let Reduce::Fold(_) = kind { len.min(2 * len.isqrt()) } else { 1 };
        let (from, lines) = (self.weights.address(from), outer * inner);
        self.sliced(Kind::Reduce, lines, most_slices, self.gpu.blocks_for(lines * len / 4) == 1, |slices| {
            record::Reduce {
                to: to as u64,
                from,
                reduction: reduction as u32,
                op,
                largest: largest.into(),
                last: last.into(),
                dtype: dtype as u32,
                lines: lines as u32,
                len: len as u32,
                inner: inner as u32,
                slices,
                padding: 0,
            }
        })
    }

    pub fn indexed(&mut self, step: &plan::Indexed) -> Vec<Work> {
        let crate::graph::Indexing { outer, ref axes, count, run } = step.indexing;
        let (to, data, places) = (step.to as u64, self.weights.address(step.data), axes.iter().product::<usize>());
        let gather = record::Indexed {
            to,
            from: data,
            indices: self.weights.address(step.indices),
            axes: self.weights.add(&axes.iter().map(|&len| len as u32).collect::<Vec<_>>()),
            rank: axes.len() as u32,
            places: places as u32,
            outer: outer as u32,
            count: count as u32,
            run: run as u32,
            dtype: step.dtype as u32,
            combines: 0,
            op: 0,
        };
        let Some((updates, op)) = step.updates else {
            return vec![self.spread(Kind::Gather, &gather, outer * count * run)];
        };
        let (from, combines, op) = (self.weights.address(updates), op.is_some().into(), op.map_or(0, |op| op as u32));
        vec![
            self.copy_bytes(to, data, outer * places * run * step.dtype.size()),
            self.spread(Kind::Scatter, &record::Indexed { from, combines, op, ..gather }, outer * run),
        ]
    }
}
