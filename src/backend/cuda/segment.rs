//! A Warp segment's operations on a GPU: its own PTX for its kernels, and ours for the rest.

use std::collections::HashMap;
use std::ffi::CStr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use cudarc::driver::sys::CUresult;

use super::driver::{Context, Function, Module, Version};
use super::lower::Lowering;
use super::records::{self as record, Address, Kind};
use super::work::{Test, Work};
use crate::error::{Context as _, Result, bail, ensure, error};
use crate::warp::{ArrayOperation, Launch, Operation, Reduce, RunLengths, Scan, Sort};

/// The first driver whose conditional nodes may nest.
const CONDITIONAL_NODES: Version = Version(12, 4);
/// A turn of a conditional node takes about as long as this many turns of a kernel's loop on the CPU.
const COST_OF_A_TURN: u64 = 1000;
const DEFAULT_TURNS: u64 = 100_000;

/// Has the driver compile each distinct module once, and keeps the time that took.
pub(super) struct Modules<'a> {
    context: &'a Arc<Context>,
    /// By their PTX. There are few, and comparing stops at the first difference, where hashing would read it all.
    loaded: Vec<(&'a [u8], Arc<Module>)>,
    /// The most dynamic shared memory that a launch of each entry has asked for.
    shared_bytes: HashMap<&'a str, u32>,
    pub times: Vec<(String, Duration)>,
}

impl<'a> Modules<'a> {
    pub fn new(context: &'a Arc<Context>) -> Self {
        Self { context, loaded: Vec::new(), shared_bytes: HashMap::new(), times: Vec::new() }
    }

    /// One of our own kernels, which has its module's name.
    pub fn ours(&mut self, name: &str, ptx: &'static str) -> Result<Function> {
        self.function(&format!("spinal.{name}"), ptx.as_bytes(), name)
    }

    fn function(&mut self, module: &str, ptx: &'a [u8], entry: &str) -> Result<Function> {
        if let Some((_, loaded)) = self.loaded.iter().find(|(known, _)| *known == ptx) {
            return Ok(loaded.function(entry)?);
        }
        let start = Instant::now();
        let loaded = Module::load(self.context, &text_of(ptx)).at(format_args!("module '{module}'"))?;
        // A driver that loads lazily finishes the job here.
        let function = loaded.function(entry)?;
        self.times.push((module.into(), start.elapsed()));
        self.loaded.push((ptx, loaded));
        Ok(function)
    }

    fn kernel(&mut self, launch: &'a Launch) -> Result<Function> {
        // The driver reads as many arguments as the kernel has parameters, however many it is given.
        let ptx = &launch.module.ptx[..];
        let wanted = parameter_sizes(&text_of(ptx), &launch.entry).ok_or_else(|| {
            error!(InvalidFile, "the PTX has no entry '{}'; export the pipeline again", launch.entry.escape_debug())
        })?;
        let given: Vec<usize> = kernel_arguments(launch, 0).iter().map(Vec::len).collect();
        ensure!(
            wanted == given,
            InvalidFile,
            "it takes arguments of {wanted:?} bytes, but is given {given:?}; export the pipeline again"
        );

        let function = self.function(&launch.module.name, ptx, &launch.entry)?;
        let allowed = self.shared_bytes.entry(&launch.entry).or_default();
        *allowed = launch.shared_bytes.max(*allowed);
        if *allowed > 0 {
            function.allow_shared_bytes(*allowed).map_err(|cause| {
                if !cause.is(CUresult::CUDA_ERROR_INVALID_VALUE) {
                    return cause.into();
                }
                error!(
                    LimitExceeded,
                    "this GPU cannot give it {} bytes of shared memory ({cause}); use smaller tiles",
                    launch.shared_bytes
                )
            })?;
        }
        Ok(function)
    }
}

/// A launch's arguments as the driver takes them, for a segment whose memory starts at `base`.
pub(super) fn kernel_arguments(launch: &Launch, base: u64) -> Vec<Vec<u8>> {
    let mut arguments = launch.arguments(base);
    // A struct with no members takes a byte in C++, and none in Python.
    arguments.iter_mut().filter(|bytes| bytes.is_empty()).for_each(|bytes| bytes.push(0));
    arguments
}

/// PTX up to the NUL that it may end in.
fn text_of(ptx: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(CStr::from_bytes_until_nul(ptx).map_or(ptx, CStr::to_bytes))
}

/// The bytes of each parameter of an entry, which is declared like `.param .align 8 .b8 name[56]`.
fn parameter_sizes(ptx: &str, entry: &str) -> Option<Vec<usize>> {
    let after_name = ptx
        .split(".entry")
        .skip(1)
        .find_map(|rest| rest.trim_start().strip_prefix(entry)?.trim_start().strip_prefix('('))?;
    let size = |declaration: &str| {
        let bits =
            declaration.split_whitespace().find_map(|word| word.strip_prefix('.')?.get(1..)?.parse::<usize>().ok())?;
        let count = declaration.split(['[', ']']).nth(1).map_or(Ok(1), |count| count.trim().parse::<usize>());
        count.ok()?.checked_mul(bits / 8)
    };
    after_name.split_once(')')?.0.split(',').filter(|declaration| !declaration.trim().is_empty()).map(size).collect()
}

/// Lowers the operations of one segment.
pub(super) struct Segment<'a, 'b> {
    pub lowering: &'b mut Lowering<'a>,
    pub modules: &'b mut Modules<'a>,
    /// Where the segment's memory starts in the arena.
    pub memory: usize,
    /// Where the scratch memory starts, and how much of it has been asked for.
    pub scratch: usize,
    pub scratch_bytes: &'b mut usize,
    pub loop_budget: Option<u64>,
}

impl<'a> Segment<'a, '_> {
    pub fn operation(&mut self, operation: &'a Operation) -> Result<Vec<Work>> {
        Ok(vec![match operation {
            Operation::Launch(launch) => {
                let function = self.modules.kernel(launch).at(format_args!("kernel '{}'", launch.name))?;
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
        let version = self.modules.context.driver.version;
        ensure!(
            version >= CONDITIONAL_NODES,
            Unsupported,
            "the recorded '{name}' needs conditional graph nodes, and the driver for CUDA {version} has none; \
             install one for CUDA {CONDITIONAL_NODES} or later, or use the device `cpu`"
        );
        let kernel = self.modules.ours("condition", include_str!("ptx/condition.ptx"))?;
        Ok(Test { kernel, condition: self.memory + condition, label: self.lowering.label })
    }

    fn at(&self, offset: usize) -> Address {
        (self.memory + offset) as u64
    }

    fn scratch(&mut self, bytes: usize) -> Address {
        *self.scratch_bytes = bytes.max(*self.scratch_bytes);
        self.scratch as u64
    }

    fn one_block(&mut self, kind: Kind, body: &impl Pod) -> Result<Work> {
        let kernel = self.modules.ours("arrays", include_str!("ptx/arrays.ptx"))?;
        Ok(Work::Array(kernel, Box::new(self.lowering.record(kind, body))))
    }

    fn array(&mut self, operation: &ArrayOperation) -> Result<Vec<Work>> {
        Ok(vec![match *operation {
            ArrayOperation::Copy { to, from, bytes } if to.abs_diff(from) < bytes => {
                let between = self.scratch(bytes);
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
            ArrayOperation::Sparse(ref sparse) => {
                bail!(Unsupported, "the {} does not run on a GPU; use the device `cpu`", sparse.name())
            }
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
            order: self.scratch(sort.count * size_of::<record::Ranked>()),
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
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_are_sized_from_their_declarations() {
        let ptx = ".visible .entry add_more(.param .u64 a) {}\n.visible .entry add(\n.param .align 8 .b8 a[56],\n\
                   .param .f32 b,\n.param .u64 .ptr .align 1 c\n) {}\n.entry none() {}";
        assert_eq!(parameter_sizes(ptx, "add"), Some(vec![56, 4, 8]));
        assert_eq!(parameter_sizes(ptx, "none"), Some(vec![]));
        assert_eq!(parameter_sizes(ptx, "ad"), None);
    }
}
