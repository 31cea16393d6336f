//! The positions of a row's largest or smallest elements: a selection in linear time, and a sort of those selected.

use std::ops::Range;

use crate::backend::cpu::isa::{Kernel, portable};
use crate::backend::cpu::memory::{Address, Frame, Linker};
use crate::backend::cpu::pass::Pass;
use crate::backend::cpu::vector::Vector;
use crate::graph::Ranking;
use crate::plan::Place;
use crate::tensor::DType;

/// An item is a row.
struct Ranker {
    ranking: Ranking,
    from: Address,
    /// For each element, its key and then its position.
    keys: Address,
    to: Address,
}

pub(super) fn pass(ranking: Ranking, from: Place, to: usize, linker: &mut Linker) -> Pass {
    let Ranking { dtype, rows, len, count, .. } = ranking;
    let (from, keys) = (linker.read(from, rows * len * dtype.size()), linker.scratch(0, len * size_of::<u128>()));
    let ranker = Ranker { ranking, from, keys, to: linker.arena(to, rows * count * size_of::<i64>()) };
    Pass::with_entry(portable::<Ranker>, ranker, rows, 20 * rows * len)
}

/// A number that sorts as a float does, with NaN last and both zeros alike.
fn key_of(number: f64) -> u64 {
    match (number + 0.0).to_bits() {
        _ if number.is_nan() => u64::MAX,
        bits if bits >> 63 == 1 => !bits,
        bits => bits | 1 << 63,
    }
}

impl Kernel for Ranker {
    type Arguments = Self;

    unsafe fn run<S: Vector>(_: S, this: &Self, frame: &Frame, rows: Range<usize>) -> bool {
        let Ranking { dtype, len, count, largest, .. } = this.ranking;
        // SAFETY: the linker checked all three buffers, and `from` holds `dtype`.
        unsafe {
            let keys = std::slice::from_raw_parts_mut(frame.at::<u128>(this.keys), len);
            for row in rows {
                for (position, slot) in keys.iter_mut().enumerate() {
                    let index = row * len + position;
                    let key = match dtype {
                        DType::F32 => key_of((*frame.at::<f32>(this.from).add(index)).into()),
                        DType::F64 => key_of(*frame.at::<f64>(this.from).add(index)),
                        _ => *frame.at::<u64>(this.from).add(index) ^ u64::from(dtype == DType::I64) << 63,
                    };
                    *slot = u128::from(if largest { !key } else { key }) << 64 | position as u128;
                }
                if count < len {
                    keys.select_nth_unstable(count);
                }
                keys[..count].sort_unstable();
                for (nth, &key) in keys[..count].iter().enumerate() {
                    *frame.at::<u64>(this.to).add(row * count + nth) = key as u64;
                }
            }
        }
        true
    }
}
