//! What a plan becomes on a GPU, before it is tied to an arena.

use std::collections::HashMap;

use bytemuck::Pod;
use bytes::Bytes;

use super::driver::Function;
use super::records::{Address, IN_WEIGHTS, Kind, Step};
use crate::plan::{ALIGNMENT, Place};
use crate::warp;

pub(crate) enum Work {
    /// One step of the interpreter, with its instructions if it is a map. Neighbours of one block share a launch.
    Interpreted {
        records: Vec<Step>,
        blocks: u32,
    },
    /// A step that has a kernel of its own.
    Own {
        kernel: Function,
        step: Box<Step>,
        blocks: u32,
    },
    /// A Warp kernel, and where its segment's memory starts in the arena.
    Launch(Function, warp::Launch, usize),
    If {
        test: Test,
        then: Vec<Work>,
        otherwise: Vec<Work>,
    },
    /// `turns` is how often the loops of a tick may turn.
    While {
        test: Test,
        turns: u64,
        body: Vec<Work>,
    },
    /// The position of one of the program's foreign calls.
    Foreign(usize),
}

/// The kernel that decides a recorded `if` or `while`, and the `i32` in the arena that it reads.
pub(crate) struct Test {
    pub kernel: Function,
    pub condition: usize,
    pub label: u32,
}

impl Work {
    pub fn step(kind: Kind, body: &impl Pod, blocks: u32) -> Self {
        Self::Interpreted { records: vec![Step::new(kind, body)], blocks }
    }
}

/// The block that holds all that instances share: constants, packed matrices and tables.
pub(super) struct Weights<'a> {
    pub bytes: Vec<u8>,
    pub constants: &'a [Bytes],
    stored: HashMap<usize, Address>,
}

impl<'a> Weights<'a> {
    pub fn new(constants: &'a [Bytes]) -> Self {
        Self { bytes: Vec::new(), constants, stored: HashMap::new() }
    }

    pub fn add<T: Pod>(&mut self, values: &[T]) -> Address {
        let start = self.bytes.len().next_multiple_of(ALIGNMENT);
        self.bytes.resize(start, 0);
        self.bytes.extend_from_slice(bytemuck::cast_slice(values));
        start as u64 | IN_WEIGHTS
    }

    pub fn address(&mut self, place: Place) -> Address {
        match place {
            Place::Arena(offset) => offset as u64,
            Place::Constant { index, offset } => {
                let start = self.stored.get(&index).copied().unwrap_or_else(|| self.add(&self.constants[index]));
                self.stored.insert(index, start);
                start + offset as u64
            }
        }
    }
}
