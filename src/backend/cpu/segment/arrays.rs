//! The recorded operations on whole arrays.

use std::num::Wrapping;
use std::ops::Add;

use bytemuck::Pod;

use super::{read, sort, sparse, write};
use crate::error::{Message, Status};
use crate::tensor::DType;
use crate::warp::{ArrayOperation, FillAxis, Reduce, RunLengths, Scan, Strided};

pub(super) fn run(
    operation: &ArrayOperation,
    memory: &mut [u8],
    scratch: &mut [u8],
    message: &mut Message,
) -> Result<(), Status> {
    match operation {
        &ArrayOperation::Copy { to, from, bytes } => memory.copy_within(from..from + bytes, to),
        ArrayOperation::Fill { to, pattern, count } => fill(&mut memory[*to..][..pattern.len() * count], pattern),
        ArrayOperation::FillIndexed { to, value, axes } => return fill_indexed(memory, *to, value, axes, message),
        ArrayOperation::Scan(operation) => match operation.dtype {
            DType::F32 => scan::<f32>(operation, memory),
            DType::F64 => scan::<f64>(operation, memory),
            DType::I32 | DType::U32 => scan::<Wrapping<u32>>(operation, memory),
            _ => scan::<Wrapping<u64>>(operation, memory),
        },
        ArrayOperation::Reduce(operation) if operation.dtype == DType::F32 => {
            reduce(operation, memory, |total| total as f32)
        }
        ArrayOperation::Reduce(operation) => reduce(operation, memory, |total| total),
        ArrayOperation::Sort(operation) => sort::run(operation, memory, scratch),
        ArrayOperation::RunLengths(operation) => run_lengths(operation, memory),
        ArrayOperation::Sparse(operation) => {
            return sparse::run(operation, memory, scratch).ok_or_else(|| {
                let name = operation.name();
                message.fail(
                    Status::TickFailed,
                    format_args!("the {name} met an offset, a count or a column outside its matrix; check those"),
                )
            });
        }
    }
    Ok(())
}

fn fill(target: &mut [u8], pattern: &[u8]) {
    if let [byte] = *pattern {
        return target.fill(byte);
    }
    let mut filled = pattern.len().min(target.len());
    target[..filled].copy_from_slice(&pattern[..filled]);
    while filled < target.len() {
        let more = filled.min(target.len() - filled);
        target.copy_within(..more, filled);
        filled += more;
    }
}

fn fill_indexed(
    memory: &mut [u8],
    at: usize,
    value: &[u8],
    axes: &[FillAxis],
    message: &mut Message,
) -> Result<(), Status> {
    let [axis, inner @ ..] = axes else {
        memory[at..][..value.len()].copy_from_slice(value);
        return Ok(());
    };
    (0..axis.count).try_for_each(|position| {
        let index = axis.indices.map_or(position as i32, |list| read(memory, list + 4 * position));
        match usize::try_from(index) {
            Ok(index) if index < axis.extent => fill_indexed(memory, at + index * axis.stride, value, inner, message),
            _ => Err(message.fail(
                Status::TickFailed,
                format_args!(
                    "the fill of an indexed array met index {index} on an axis of {}; check its indices",
                    axis.extent
                ),
            )),
        }
    })
}

/// Where one component of one vector lies.
fn place<T>(vectors: Strided, index: usize, component: usize) -> usize {
    vectors.start + index * vectors.stride + component * size_of::<T>()
}

fn scan<T: Pod + Add<Output = T>>(scan: &Scan, memory: &mut [u8]) {
    for component in 0..scan.components {
        let mut total = T::zeroed();
        for index in 0..scan.count {
            let before = total;
            total = total + read(memory, place::<T>(scan.from, index, component));
            write(memory, place::<T>(scan.to, index, component), if scan.inclusive { total } else { before });
        }
    }
}

/// Sums in `f64`, which for `f32` is at least as accurate as a GPU's tree.
fn reduce<T: Pod + Into<f64>>(reduce: &Reduce, memory: &mut [u8], round: fn(f64) -> T) {
    let total = |memory: &[u8], component: usize| {
        let number = |vectors, index| read::<T>(memory, place::<T>(vectors, index, component)).into();
        let term = |index| number(reduce.from, index) * reduce.times.map_or(1.0, |times| number(times, index));
        (0..reduce.count).fold(0.0, |total, index| total + term(index))
    };
    if reduce.times.is_some() {
        let product = (0..reduce.components).fold(0.0, |product, component| product + total(memory, component));
        return write(memory, reduce.to, round(product));
    }
    for component in 0..reduce.components {
        write(memory, reduce.to + component * size_of::<T>(), round(total(memory, component)));
    }
}

fn run_lengths(encoding: &RunLengths, memory: &mut [u8]) {
    let value_at = |memory: &[u8], index: usize| read::<i32>(memory, encoding.from + 4 * index);
    let (mut start, mut runs) = (0, 0);
    while start < encoding.count {
        let value = value_at(memory, start);
        let length = (start..encoding.count).take_while(|&index| value_at(memory, index) == value).count();
        write(memory, encoding.run_values + 4 * runs, value);
        write(memory, encoding.run_lengths + 4 * runs, length as i32);
        (start, runs) = (start + length, runs + 1);
    }
    write(memory, encoding.run_count, runs as i32);
}
