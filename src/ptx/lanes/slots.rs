//! Drops the operations that nothing needs, and gives each variable a slot among the registers.

use std::ops::Range;

use super::fused::{self, Fused, Fusing};
use super::lower::{Draft, DraftOp, Kind, Variable};
use super::routine::Vectors;
use super::{Block, CHUNK, Exit, Op, arithmetic};
use crate::ptx::space::Layout;
use crate::sorting;

pub(super) struct Allocated {
    pub ops: Vec<Op>,
    pub blocks: Vec<Block>,
    pub fused: Vec<Fused>,
    pub constants: Vec<(u32, u64, bool)>,
    pub narrow: Range<usize>,
    pub wide: Range<usize>,
}

/// The blocks of each loop, and the innermost loop around each block and each loop.
struct Loops {
    extents: Vec<(Range<usize>, Option<usize>)>,
    around: Vec<Option<usize>>,
}

impl Loops {
    fn new(exits: &[Exit]) -> Self {
        let (mut loops, mut open) = (Self { extents: Vec::new(), around: vec![None; exits.len()] }, None::<usize>);
        for (block, exit) in exits.iter().enumerate().rev() {
            while let Some((_, parent)) = open.map(|open| &loops.extents[open]).filter(|open| open.0.start > block) {
                open = *parent;
            }
            if let Exit::Repeat { start, .. } = *exit {
                loops.extents.push((start as usize..block + 1, open));
                open = Some(loops.extents.len() - 1);
            }
            loops.around[block] = open;
        }
        loops
    }

    /// The outermost loop that holds one block and not another.
    fn between(&self, inside: usize, outside: usize) -> Option<&Range<usize>> {
        let outwards = std::iter::successors(self.around[inside], |&inner| self.extents[inner].1);
        outwards.map(|it| &self.extents[it].0).take_while(|extent| !extent.contains(&outside)).last()
    }
}

pub(super) fn allocate(
    draft: &mut Draft,
    lanes: usize,
    vectors: Vectors,
    layout: &Layout,
    mut fusing: Option<Fusing<'_>>,
) -> Allocated {
    let loops = Loops::new(&draft.exits);
    drop_unneeded(draft);
    keep_what_leaves_loops(draft, &loops, vectors);
    let stretches = fusing.as_mut().map_or(Vec::new(), |fusing| fusing.stretches(draft));
    let Draft { ops, exits, variables, .. } = &*draft;

    // A block's operations, and the span of each variable: as positions of operations, and as blocks.
    let ends: Vec<usize> = (0..exits.len()).map(|block| ops.partition_point(|op| op.block <= block)).collect();
    let start_of = |block: usize| block.checked_sub(1).map_or(0, |before| ends[before]);
    let mut spans: Vec<Option<[usize; 2]>> = vec![None; variables.len()];
    for (position, op) in ops.iter().enumerate() {
        op.from.iter().chain([&op.to]).for_each(|&it| spans[it].get_or_insert([position; 2])[1] = position);
    }
    // A loop writes some lanes of its outputs before it reads others of its inputs, and may have to start again.
    for (stretch, &input) in stretches.iter().flat_map(|it| it.inputs.iter().map(move |input| (it, input))) {
        spans[input].iter_mut().for_each(|span| span[1] = span[1].max(stretch.ops.end - 1));
    }
    let mut last_blocks = vec![0; variables.len()];
    for (span, last_block) in
        spans.iter_mut().zip(&mut last_blocks).filter_map(|(span, last)| Some((span.as_mut()?, last)))
    {
        // Lanes that wait for a loop to end keep their values through all of it, and so do those that turn in it.
        let [first, last] = span.map(|position| ops[position].block);
        let (entered, left) = (loops.between(last, first), loops.between(first, last));
        *span = [left.map_or(span[0], |it| start_of(it.start)), entered.map_or(span[1], |it| ends[it.end - 1] - 1)];
        *last_block = entered.map_or(last, |it| it.end - 1) as u32;
    }

    let mut used: Vec<(usize, [usize; 2])> =
        spans.iter().enumerate().filter_map(|(it, span)| Some((it, (*span)?))).collect();
    sorting::sort_by_key(&mut used, |(_, span)| span[0]);
    // Floats have slots of their own. In a lane that does not run, an old integer would be a slow, denormal operand.
    let (mut free, mut counts, mut taken) = ([(); 4].map(|()| Vec::new()), [0; 2], std::collections::BinaryHeap::new());
    let (mut slots, mut constants, mut constant_bytes) = (vec![0; variables.len()], Vec::new(), 0);
    for &(variable, [first, last]) in &used {
        let Variable { is_wide, is_float, constant } = variables[variable];
        if let Some(bits) = constant {
            constants.push((constant_bytes as u32, bits, is_wide));
            slots[variable] = constant_bytes;
            constant_bytes += CHUNK * if is_wide { 8 } else { 4 };
            continue;
        }
        while let Some(&std::cmp::Reverse((_, pool, slot))) =
            taken.peek().filter(|it: &&std::cmp::Reverse<(usize, usize, usize)>| it.0.0 < first)
        {
            free[pool].push(slot);
            taken.pop();
        }
        let (pool, count) = (2 * usize::from(is_wide) + usize::from(is_float), &mut counts[usize::from(is_wide)]);
        slots[variable] = free[pool].pop().unwrap_or_else(|| std::mem::replace(count, *count + 1));
        taken.push(std::cmp::Reverse((last, pool, slots[variable])));
    }

    let narrow = constant_bytes..constant_bytes + counts[0] * lanes * 4;
    let wide = narrow.end..narrow.end + counts[1] * lanes * 8;
    // An offset that does not fit is never used: the scratch memory is then past its limit.
    let offset = |variable: usize| match variables[variable] {
        Variable { constant: Some(_), .. } => slots[variable],
        Variable { is_wide: true, .. } => wide.start + slots[variable] * lanes * 8,
        _ => narrow.start + slots[variable] * lanes * 4,
    } as u32;
    let place = |op: &DraftOp| {
        let extra = if op.kind == Kind::Assignment { last_blocks[op.to] } else { op.extra };
        Op { run: op.run, to: offset(op.to), from: op.from.map(offset), extra }
    };
    let (placed, mut stretches) = (Vec::from_iter(ops.iter().map(place)), stretches.iter().peekable());
    let (mut ops, mut blocks, mut all_fused) = (Vec::new(), Vec::new(), Vec::new());
    for (block, &exit) in exits.iter().enumerate() {
        let (first, mut next) = (ops.len(), start_of(block));
        while let Some((stretch, fusing)) = stretches.next_if(|it| it.ops.end <= ends[block]).zip(fusing.as_mut()) {
            // Where no code can be made, the operations run one by one.
            if let Some(it) = fusing.compile(draft, stretch, &placed[stretch.ops.clone()], layout, &offset) {
                ops.extend(&placed[std::mem::replace(&mut next, stretch.ops.end)..stretch.ops.start]);
                ops.push(Op { run: fused::run, to: 0, from: [0; 4], extra: all_fused.len() as u32 });
                all_fused.push(it);
            }
        }
        ops.extend(&placed[next..ends[block]]);
        blocks.push(Block { ops: first..ops.len(), exit });
    }
    skip_empty_blocks(&mut blocks);
    Allocated { ops, blocks, fused: all_fused, constants, narrow, wide }
}

fn skip_empty_blocks(blocks: &mut [Block]) {
    for position in (0..blocks.len()).rev() {
        let past = |target: u32| match blocks.get(target as usize) {
            Some(Block { ops, exit: Exit::Jump(next) }) if ops.is_empty() => *next,
            _ => target,
        };
        blocks[position].exit = match blocks[position].exit {
            Exit::Jump(target) => Exit::Jump(past(target)),
            Exit::Branch { then, otherwise } => Exit::Branch { then: past(then), otherwise: past(otherwise) },
            exit => exit,
        };
    }
}

fn drop_unneeded(Draft { ops, variables, .. }: &mut Draft) {
    let mut writers = vec![Vec::new(); variables.len()];
    ops.iter().enumerate().for_each(|(position, op)| writers[op.to].push(position));
    let mut pending: Vec<usize> = (0..ops.len()).filter(|&position| ops[position].kind == Kind::Effect).collect();
    let mut needed = vec![false; ops.len()];
    while let Some(position) = pending.pop() {
        needed[position] = true;
        ops[position].from.iter().for_each(|&variable| pending.append(&mut writers[variable]));
    }
    let mut needed = needed.into_iter();
    ops.retain(|_| needed.next() == Some(true));
}

/// An operation overwrites the lanes that have left its loop. So what is read after the loop is assigned to a variable
/// of its own, which spares them.
fn keep_what_leaves_loops(Draft { ops, variables, .. }: &mut Draft, loops: &Loops, vectors: Vectors) {
    let (mut homes, mut kept) = (vec![None; variables.len()], vec![None; variables.len()]);
    for op in ops.iter_mut() {
        for variable in &mut op.from {
            if homes[*variable].is_some_and(|home| loops.between(home, op.block).is_some()) {
                *variable = *kept[*variable].get_or_insert_with(|| {
                    variables.push(variables[*variable]);
                    variables.len() - 1
                });
            }
        }
        if op.kind != Kind::Assignment && variables[op.to].constant.is_none() {
            homes[op.to] = Some(op.block);
        }
    }
    let with_copy = |op: &DraftOp| {
        let copy = kept[op.to].map(|to| {
            let run = if variables[to].is_wide {
                arithmetic::assign::<u64>(vectors)
            } else {
                arithmetic::assign::<u32>(vectors)
            };
            // A wait is the last of its block.
            DraftOp {
                run,
                form: None,
                kind: Kind::Assignment,
                to,
                from: [op.to; 4],
                extra: 0,
                block: op.block + usize::from(op.ends_block),
                ends_block: false,
            }
        });
        [*op].into_iter().chain(copy)
    };
    *ops = ops.iter().flat_map(with_copy).collect();
}
