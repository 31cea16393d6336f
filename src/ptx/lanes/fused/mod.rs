//! Compiles a stretch of simple operations into one loop, so that what passes between them stays in vector registers.
//!
//! The loop is only a faster way to the same bits. When it meets something that it does not handle, such as an address
//! outside its window, the operations run one by one after all.

mod emit;

use std::mem::MaybeUninit;
use std::ops::Range;

use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};

use super::lower::{Draft, DraftOp};
use super::{Machine, Op};
use crate::ptx::run::jit::{Code, Jit};
use crate::ptx::space::{Layout, Store};

/// The most variables that a stretch reads and leaves.
const MOST_OPERANDS: usize = 64;

/// What an operation computes, if all its variables have 32 bits and Cranelift's vectors can do the same.
#[derive(Clone, Copy, Debug)]
pub(super) enum Form {
    Integer(Opcode),
    /// By a constant.
    Shift(Opcode, u64),
    MultiplyAdd,
    /// Of numbers below 2²³, for which dividing floats gives it.
    SmallQuotient,
    Compare(IntCC),
    Select,
    Float(Opcode),
    CompareFloats(FloatCC),
    /// `a < b ? a : b`, or `b < a ? a : b`.
    Nearer {
        greatest: bool,
    },
    /// PTX's, which drops a NaN and orders the zeros.
    Extreme {
        greatest: bool,
    },
    /// With a positive constant for its addend.
    FmaDown,
    Load(Store),
}

/// What may be compiled, and by what.
pub(in crate::ptx) struct Fusing<'a> {
    pub jit: &'a mut Jit,
    /// How many more operations.
    pub budget: &'a mut usize,
    pub shortest: usize,
}

/// Some adjacent operations of a block, with the variables that come into them and those that are read later.
pub(super) struct Stretch {
    pub ops: Range<usize>,
    pub inputs: Vec<usize>,
    /// Each with a bit for each input that it depends on.
    outputs: Vec<(usize, u64)>,
}

/// The same among the registers.
pub(super) struct Fused {
    ops: Vec<Op>,
    inputs: Vec<u32>,
    outputs: Vec<(u32, u64)>,
    code: Code,
}

impl Fused {
    /// How many operations it stands for.
    pub fn len(&self) -> usize {
        self.ops.len()
    }
}

/// What the loop is given. It returns zero if it has done its work.
#[repr(C)]
struct Arguments {
    registers: *mut u8,
    /// The first lane of each chunk in which any runs. There is at least one.
    active: *const u32,
    active_end: *const u32,
    running: *const u16,
    stores: [*mut u8; Store::ALL.len()],
    /// For each input and then each output, what to `and` a lane's offset with. A value that does not vary has one chunk.
    reach: [MaybeUninit<isize>; MOST_OPERANDS],
}

impl Fusing<'_> {
    pub(super) fn stretches(&mut self, draft: &Draft) -> Vec<Stretch> {
        let mut last_reads = vec![0; draft.variables.len()];
        for (position, op) in draft.ops.iter().enumerate() {
            op.from.iter().for_each(|&variable| last_reads[variable] = position);
        }
        let (mut stretches, mut start) = (Vec::new(), 0);
        while start < draft.ops.len() {
            let (end, inputs, outputs) = longest(draft, start, &last_reads);
            if (self.shortest..=*self.budget).contains(&(end - start)) {
                *self.budget -= end - start;
                stretches.push(Stretch { ops: start..end, inputs, outputs });
            }
            start = end.max(start + 1);
        }
        stretches
    }

    /// `place` gives each variable's offset among the registers, and `ops` are the stretch's with those.
    pub(super) fn compile(
        &mut self,
        draft: &Draft,
        stretch: &Stretch,
        ops: &[Op],
        layout: &Layout,
        place: &dyn Fn(usize) -> u32,
    ) -> Option<Fused> {
        Some(Fused {
            code: self.jit.compile(emit::function(draft, stretch, layout, place)).ok()?,
            ops: ops.into(),
            inputs: stretch.inputs.iter().map(|&input| place(input)).collect(),
            outputs: stretch.outputs.iter().map(|&(output, depends_on)| (place(output), depends_on)).collect(),
        })
    }
}

/// The end, the inputs and the outputs of the longest stretch that starts at an operation.
fn longest(draft: &Draft, start: usize, last_reads: &[usize]) -> (usize, Vec<usize>, Vec<(usize, u64)>) {
    let (mut end, mut inputs, mut outputs) = (start, Vec::new(), Vec::<(usize, u64)>::new());
    let belongs = |op: &&DraftOp| op.form.is_some() && op.block == draft.ops[start].block;
    while let Some(op) = draft.ops.get(end).filter(belongs)
        && inputs.len() + outputs.len() + op.from.len() < MOST_OPERANDS
    {
        let mut depends_on = 0;
        for &variable in op.from.iter().filter(|&&it| draft.variables[it].constant.is_none()) {
            depends_on |= outputs.iter().find(|output| output.0 == variable).map_or_else(
                || {
                    inputs.extend((!inputs.contains(&variable)).then_some(variable));
                    1 << inputs.iter().position(|&input| input == variable).expect("it is there now")
                },
                |output| output.1,
            );
        }
        outputs.push((op.to, depends_on));
        outputs.retain(|output| last_reads[output.0] > end);
        end += 1;
    }
    (end, inputs, outputs)
}

/// `extra` is its position among the program's.
pub(super) fn run(machine: &mut Machine<'_>, op: &Op) -> bool {
    const ONE_CHUNK: isize = (super::CHUNK * size_of::<u32>() - 1) as isize;
    let (fused, mut varying) = (&machine.program.fused[op.extra as usize], 0);
    let active = machine.active_list().as_ptr_range();
    let mut arguments = Arguments {
        registers: machine.scratch,
        active: active.start,
        active_end: active.end,
        running: machine.mask(super::machine::RUNNING).as_ptr(),
        stores: machine.stores,
        reach: [const { MaybeUninit::uninit() }; MOST_OPERANDS],
    };
    let (for_inputs, for_outputs) = arguments.reach.split_at_mut(fused.inputs.len());
    for (nth, (&at, reach)) in fused.inputs.iter().zip(for_inputs).enumerate() {
        let varies = machine.register::<u32>(at).varies();
        varying |= u64::from(varies) << nth;
        reach.write(-isize::from(varies) | ONE_CHUNK);
    }
    for (&(at, depends_on), reach) in fused.outputs.iter().zip(for_outputs) {
        reach.write(-isize::from(machine.result::<u32>(at, varying & depends_on != 0).varies()) | ONE_CHUNK);
    }
    if varying == 0 {
        arguments.active_end = active.start.wrapping_add(1);
    }
    // SAFETY: the code was made for these arguments, and for this program's registers and windows. The operations are
    // the program's own too, and the loop has changed nothing that they read.
    unsafe { (fused.code.entry)((&raw mut arguments).cast()) == 0 || fused.ops.iter().all(|op| (op.run)(machine, op)) }
}
