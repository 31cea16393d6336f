//! Puts a function's blocks in an order in which each loop is one stretch, and only loops lead back.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir;

#[derive(Clone, Copy)]
pub(super) enum Entry {
    Block(ir::Block),
    /// The end of the loop that starts at this block.
    EndOf(ir::Block),
}

pub(super) fn order(entry: ir::Block, successors: impl Fn(ir::Block) -> Vec<ir::Block>) -> Vec<Entry> {
    let (mut seen, mut blocks, mut stack) =
        (SecondaryMap::<_, bool>::new(), Vec::new(), vec![(entry, successors(entry))]);
    while let Some((block, next)) = stack.last_mut() {
        match next.pop() {
            Some(next) if !std::mem::replace(&mut seen[next], true) => stack.push((next, successors(next))),
            Some(_) => {}
            None => {
                blocks.push(*block);
                stack.pop();
            }
        }
    }
    blocks.reverse();
    let (mut numbers, mut predecessors) = (SecondaryMap::<_, usize>::new(), vec![Vec::new(); blocks.len()]);
    blocks.iter().enumerate().for_each(|(number, &block)| numbers[block] = number);
    for (number, &block) in blocks.iter().enumerate() {
        successors(block).into_iter().for_each(|next| predecessors[numbers[next]].push(number));
    }

    // The start of the innermost loop around each block, or around the loop that it starts. Inner loops come first.
    let (mut parents, mut visited) = (vec![None; blocks.len()], vec![usize::MAX; blocks.len()]);
    let starts_loop = |start: usize| predecessors[start].iter().any(|&latch| latch >= start);
    for start in (0..blocks.len()).rev() {
        let mut pending = predecessors[start].clone();
        while let Some(inside) = pending.pop() {
            if inside > start && std::mem::replace(&mut visited[inside], start) != start {
                pending.extend(predecessors[inside].iter().chain(&parents[inside]));
                parents[inside].get_or_insert(start);
            }
        }
    }

    let (mut children, mut pending) = (vec![Vec::new(); blocks.len()], Vec::new());
    for (number, parent) in parents.iter().enumerate().rev() {
        parent.map_or(&mut pending, |parent| &mut children[parent]).push(Entry::Block(blocks[number]));
    }
    let mut order = Vec::new();
    while let Some(entry) = pending.pop() {
        order.push(entry);
        if let Entry::Block(block) = entry
            && starts_loop(numbers[block])
        {
            pending.push(Entry::EndOf(block));
            pending.append(&mut children[numbers[block]]);
        }
    }
    order
}
