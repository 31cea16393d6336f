//! Routines that compute each lane from the same lane of their operands.
//!
//! They compute whole chunks, so no function here may fail, whatever a lane that does not run holds.

use super::machine::{Machine, Register};
use super::routine::{Run, Vectors, Word, blend, compile};
use super::{Batch, CHUNK, Op};

/// `function` captures nothing. An operand that it lacks has the type `()`.
pub(super) fn map<A: Copy, B: Copy, C: Copy, R: Copy, F: Fn(A, B, C) -> R + Copy>(
    vectors: Vectors,
    function: F,
) -> Run {
    compile(
        vectors,
        #[inline(always)]
        move |machine: &mut Machine<'_>, op: &Op| {
            let (a, b, c) = (
                machine.register::<A>(op.from[0]),
                machine.register::<B>(op.from[1]),
                machine.register::<C>(op.from[2]),
            );
            let varies = a.varies() | b.varies() | c.varies();
            let to = machine.result::<R>(op.to, varies);
            if !varies {
                to.set_chunk(0, [function(a.lane(0), b.lane(0), c.lane(0)); CHUNK]);
                return true;
            }
            for first in machine.active() {
                let (a, b, c) = (a.chunk(first), b.chunk(first), c.chunk(first));
                let mut results = to.chunk(first);
                for lane in 0..CHUNK {
                    results[lane] = function(a[lane], b[lane], c[lane]);
                }
                to.set_chunk(first, results);
            }
            true
        },
    )
}

/// Gives a variable a value in the lanes that run. `extra` is the last block that reads it: lanes that wait up to
/// there keep their own.
pub(super) fn assign<T: Word>(vectors: Vectors) -> Run {
    compile(
        vectors,
        #[inline(always)]
        |machine: &mut Machine<'_>, op: &Op| {
            let (from, old) = (machine.register::<T>(op.from[0]), machine.register::<T>(op.to));
            if machine.waiting > op.extra {
                let to = machine.result(op.to, from.varies());
                match from.varies() {
                    true => {
                        for first in machine.active() {
                            to.set_chunk(first, from.chunk(first));
                        }
                    }
                    false => to.set_chunk(0, from.chunk(0)),
                }
            } else if from.varies() || old.varies() || from.lane(0) != old.lane(0) {
                let to = spread(machine, op.to, old);
                for first in machine.active() {
                    to.set_chunk(first, blend(machine.running(first), from.chunk(first), to.chunk(first)));
                }
            }
            true
        },
    )
}

/// The same slot, with every lane written out.
#[inline(always)]
fn spread<T: Copy>(machine: &Machine<'_>, at: u32, old: Register<T>) -> Register<T> {
    let to = machine.result(at, true);
    if !old.varies() {
        for chunk in 1..machine.program.lanes / CHUNK {
            to.set_chunk(chunk * CHUNK, old.chunk(0));
        }
    }
    to
}

/// Calls one of the program's functions, for each lane that runs.
pub(super) fn call(machine: &mut Machine<'_>, op: &Op) -> bool {
    let function = machine.program.functions[op.extra as usize];
    let operands = op.from.map(|at| machine.register::<u64>(at));
    let result = |lane: usize| {
        function(operands[0].lane(lane), operands[1].lane(lane), operands[2].lane(lane), operands[3].lane(lane))
    };
    let varies = operands.iter().any(|operand| operand.varies());
    let to = machine.result(op.to, varies);
    match varies {
        true => machine.running_lanes().for_each(|lane| to.set_lane(lane, result(lane))),
        false => to.set_chunk(0, [result(0); CHUNK]),
    }
    true
}

/// Each lane's block in the grid if `extra` is 0, and its thread in the block if it is 1.
pub(super) fn index(vectors: Vectors) -> Run {
    compile(
        vectors,
        #[inline(always)]
        |machine: &mut Machine<'_>, op: &Op| {
            let (program, per_block) = (machine.program, machine.program.threads_per_block as u32);
            let (mut block, mut thread) =
                (machine.first_thread as u32 / per_block, machine.first_thread as u32 % per_block);
            let is_one_block =
                program.batch != Batch::Blocks && u64::from(thread) + program.batch_threads() <= per_block.into();
            if op.extra == 0 && is_one_block {
                machine.result(op.to, false).set_chunk(0, [block; CHUNK]);
                return true;
            }
            let to = machine.result::<u32>(op.to, true);
            for chunk in 0..program.lanes / CHUNK {
                let (mut indices, is_blocks) = ([0; CHUNK], program.batch == Batch::Blocks);
                if is_blocks || thread + CHUNK as u32 <= per_block {
                    let (first, step) = match op.extra {
                        0 => (block, u32::from(is_blocks)),
                        _ => (if is_blocks { chunk as u32 } else { thread }, u32::from(!is_blocks)),
                    };
                    for (lane, index) in indices.iter_mut().enumerate() {
                        *index = first + step * lane as u32;
                    }
                    thread += if is_blocks { 0 } else { CHUNK as u32 };
                    (block, thread) = if thread == per_block { (block + 1, 0) } else { (block, thread) };
                } else {
                    for index in &mut indices {
                        *index = if op.extra == 0 { block } else { thread };
                        (block, thread) = if thread + 1 == per_block { (block + 1, 0) } else { (block, thread + 1) };
                    }
                }
                to.set_chunk(chunk * CHUNK, indices);
            }
            true
        },
    )
}

/// The quotient, in a form that has vector instructions. No `u32` is near enough to a multiple to round up to it.
#[inline(always)]
pub(super) fn quotient(a: u32, b: u32) -> u32 {
    const WHOLE: f64 = (1u64 << 52) as f64;
    ((f64::from(a) / f64::from(b)).floor() + WHOLE).to_bits() as u32
}

/// `a as i32`, likewise.
#[inline(always)]
pub(super) fn saturated(a: f32) -> i32 {
    const LIMIT: f32 = 2_147_483_648.0;
    let inside = if a.abs() < LIMIT { a } else { 0.0 };
    // SAFETY: it is finite and fits.
    let whole: i32 = unsafe { inside.to_int_unchecked() };
    if a >= LIMIT {
        i32::MAX
    } else if a <= -LIMIT {
        i32::MIN
    } else {
        whole
    }
}
