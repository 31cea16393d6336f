//! Meshes on a GPU. Instances share their trees, but each has its own descriptors, which may point into its arena.
//!
//! A kernel knows a mesh by the address of its descriptor. A snapshot holds the id that the CPU would use instead, so
//! that any instance can restore it.

use super::records::IN_WEIGHTS;
use super::work::Weights;
use crate::warp::{DESCRIPTOR_BYTES, Descriptor, Segment};

/// A descriptor is followed by its own address, from where that is copied into the segment's memory.
const STRIDE: usize = (DESCRIPTOR_BYTES + size_of::<u64>()).next_multiple_of(64);

struct Mesh {
    descriptor: Descriptor,
    /// Where its segment's memory starts in the arena, and its segment's meshes in the weights.
    memory: usize,
    trees: usize,
}

#[derive(Default)]
pub(super) struct Meshes {
    /// Where the descriptors lie in the arena.
    pub start: usize,
    all: Vec<Mesh>,
    /// Each place in the arena that holds an id at first: that id, and where its segment's memory starts.
    places: Vec<(usize, u64, usize)>,
}

impl Meshes {
    /// Adds those of a segment whose memory starts there in the arena.
    pub fn add(&mut self, segment: &Segment, memory: usize, weights: &mut Weights<'_>) {
        let trees = (weights.add(&segment.meshes.0) & !IN_WEIGHTS) as usize;
        self.all.extend(segment.descriptors.iter().map(|&descriptor| Mesh { descriptor, memory, trees }));
        self.places.extend(segment.mesh_ids.iter().map(|&(at, id)| (memory + at, id, memory)));
    }

    pub fn bytes(&self) -> usize {
        self.all.len() * STRIDE
    }

    /// Where in the arena a mesh of a segment has its descriptor.
    pub fn descriptor(&self, memory: usize, id: u64) -> Option<usize> {
        let nth = self.all.iter().position(|mesh| (mesh.memory, mesh.descriptor.id) == (memory, id))?;
        Some(self.start + nth * STRIDE)
    }

    /// What an arena holds from `start` on.
    pub fn descriptors(&self, arena: u64, weights: u64) -> Vec<u8> {
        let mut bytes = Vec::new();
        for mesh in &self.all {
            let start = bytes.len();
            bytes.extend(mesh.descriptor.relocated(arena + mesh.memory as u64, weights + mesh.trees as u64));
            bytes.extend((arena + (self.start + start) as u64).to_le_bytes());
            bytes.resize(start + STRIDE, 0);
        }
        bytes
    }

    /// The copies of 8 bytes within the arena, each as where to and from, that give the segments their first ids.
    pub fn first_ids(&self) -> impl Iterator<Item = (usize, usize)> {
        self.places.iter().filter_map(|&(at, id, memory)| Some((at, self.descriptor(memory, id)? + DESCRIPTOR_BYTES)))
    }

    /// Turns the addresses in a copy of the arena from `start` on into ids.
    pub fn export_ids(&self, arena: u64, start: usize, piece: &mut [u8]) {
        self.replace(start, piece, |_, address| {
            let offset = address.checked_sub(arena + self.start as u64)? as usize;
            self.all.get(offset / STRIDE).filter(|_| offset.is_multiple_of(STRIDE)).map(|mesh| mesh.descriptor.id)
        });
    }

    /// The reverse.
    pub fn import_ids(&self, arena: u64, start: usize, piece: &mut [u8]) {
        self.replace(start, piece, |memory, id| Some(arena + self.descriptor(memory, id)? as u64));
    }

    fn replace(&self, start: usize, piece: &mut [u8], new: impl Fn(usize, u64) -> Option<u64>) {
        for &(at, _, memory) in &self.places {
            if let Some(word) = at.checked_sub(start).and_then(|at| piece.get_mut(at..)?.first_chunk_mut()) {
                *word = new(memory, u64::from_le_bytes(*word)).map_or(*word, u64::to_le_bytes);
            }
        }
    }
}
