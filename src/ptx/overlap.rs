//! Whether stretches of a launch's threads can run at the same time, and still give the same bits.
//!
//! They can if no stretch writes where another reads or writes. Addresses that depend only on a thread's indices are
//! computed for every thread. Any other is taken to stay inside the array that it starts from.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self, InstructionData, Opcode};

use super::Launch;
use super::range::{ones, signed};
use super::space::Store;
use super::translate::{Access, Effect, Translation};
use crate::sorting;

/// Bounds the time that loading spends on computing addresses.
const MOST_STEPS: u64 = 200_000_000;

/// `arrays` are the addresses at which those of global memory start, ascending.
pub(super) fn are_independent(
    translation: &Translation,
    launch: &Launch,
    threads: u64,
    stretch: u64,
    arrays: &[u64],
) -> bool {
    let dfg = &translation.function.dfg;
    let mut accesses: Vec<(ir::Value, Access)> = Vec::new();
    for (instruction, effect) in translation.sites.effects.iter() {
        match *effect {
            Some(Effect::Print) => return false,
            Some(Effect::Access(access)) if access.stores >> Store::Global as u8 & 1 != 0 => {
                let operands = dfg.inst_args(instruction);
                let address = operands[if access.atomic.is_some() { 1 } else { operands.len() - 1 }];
                accesses.push((address, access));
            }
            _ => {}
        }
    }
    let array_at = |address: u64| arrays.partition_point(|&start| start <= address);
    let arrays_of = |reach: Option<[u64; 2]>| reach.map_or([0, usize::MAX], |ends| ends.map(array_at));
    let written: Vec<[usize; 2]> =
        accesses.iter().filter(|(_, access)| access.writes).map(|(_, access)| arrays_of(access.reach)).collect();
    accesses.retain(|(_, access)| {
        let [first, last] = arrays_of(access.reach);
        written.iter().any(|other| other[0] <= last && first <= other[1])
    });

    let Some(steps) = steps_to(translation, accesses.iter().map(|&(address, _)| address)) else { return false };
    if threads.saturating_mul((steps.len() + accesses.len()) as u64) > MOST_STEPS {
        return false;
    }
    let (mut values, mut spans) = (SecondaryMap::new(), Vec::new());
    for first in (0..threads).step_by(stretch as usize) {
        let own = spans.len();
        spans.extend(accesses.iter().map(|(_, access)| (u64::MAX, 0, first, access.writes)));
        for thread in first..threads.min(first + stretch) {
            let indices = [thread / launch.threads_per_block(), thread % launch.threads_per_block()];
            for &step in &steps {
                let Some(value) = evaluate(translation, step, indices, &values) else { return false };
                values[dfg.first_result(step)] = value;
            }
            for (span, (address, access)) in spans[own..].iter_mut().zip(&accesses) {
                let start = values[*address].saturating_add(access.offset);
                (span.0, span.1) = (span.0.min(start), span.1.max(start.saturating_add(access.bytes.into())));
            }
        }
    }
    sorting::sort(&mut spans);
    spans.iter().enumerate().all(|(position, &(_, end, owner, writes))| {
        spans[position + 1..]
            .iter()
            .take_while(|other| other.0 < end)
            .all(|other| other.2 == owner || !(writes || other.3))
    })
}

/// The instructions that compute some values, in order. Nothing, if a value depends on a branch.
fn steps_to(translation: &Translation, values: impl Iterator<Item = ir::Value>) -> Option<Vec<ir::Inst>> {
    let (dfg, mut pending, mut steps) =
        (&translation.function.dfg, values.collect::<Vec<_>>(), std::collections::BTreeSet::new());
    while let Some(value) = pending.pop() {
        let step = dfg.value_def(value).inst()?;
        if steps.insert(step) && translation.sites.effects[step].is_none() {
            pending.extend(dfg.inst_args(step));
        }
    }
    Some(steps.into_iter().collect())
}

fn evaluate(
    translation: &Translation,
    step: ir::Inst,
    indices: [u64; 2],
    values: &SecondaryMap<ir::Value, u64>,
) -> Option<u64> {
    let dfg = &translation.function.dfg;
    let (operands, bits) = (dfg.inst_args(step), dfg.value_type(dfg.first_result(step)).bits());
    let [a, b, c] = [0, 1, 2].map(|nth| operands.get(nth).map_or(0, |&operand| values[operand]));
    let as_signed = |value: u64| signed(value, dfg.value_type(operands[0]).bits());
    let result = match (dfg.insts[step], translation.sites.effects[step]) {
        (_, Some(Effect::Index { of_thread })) => indices[usize::from(of_thread)],
        (InstructionData::UnaryImm { imm, .. }, _) => imm.bits() as u64,
        (InstructionData::IntCompare { cond, .. }, _) => {
            let order = if cond == cond.unsigned() { a.cmp(&b) } else { as_signed(a).cmp(&as_signed(b)) };
            u64::from(match cond.unsigned() {
                IntCC::Equal => order.is_eq(),
                IntCC::NotEqual => order.is_ne(),
                IntCC::UnsignedLessThan => order.is_lt(),
                IntCC::UnsignedLessThanOrEqual => order.is_le(),
                IntCC::UnsignedGreaterThan => order.is_gt(),
                _ => order.is_ge(),
            })
        }
        (data, _) => match data.opcode() {
            Opcode::Uextend | Opcode::Ireduce => a,
            Opcode::Sextend => as_signed(a) as u64,
            Opcode::Iadd => a.wrapping_add(b),
            Opcode::Isub => a.wrapping_sub(b),
            Opcode::Imul => a.wrapping_mul(b),
            Opcode::Udiv => a.checked_div(b)?,
            Opcode::Urem => a.checked_rem(b)?,
            Opcode::Band => a & b,
            Opcode::Bor => a | b,
            Opcode::Ishl => a << (b % u64::from(bits)),
            Opcode::Ushr => a >> (b % u64::from(bits)),
            Opcode::Sshr => (as_signed(a) >> (b % u64::from(bits))) as u64,
            Opcode::Select => {
                if a != 0 {
                    b
                } else {
                    c
                }
            }
            _ => return None,
        },
    };
    Some(result & ones(bits))
}
