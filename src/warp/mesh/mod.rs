//! Meshes. A capture holds only their vertices and triangles, so their trees and descriptors are built here, as Warp's
//! kernels expect to find them.

mod tree;
mod winding;

use std::collections::{HashMap, HashSet};

use bytemuck::Pod;

use self::tree::{Point, Tree};
use super::reader::{DAMAGED, Reader};
use super::regions::Regions;
use crate::error::{Context, Result, ensure, error};
use crate::ptx::{GLOBAL_BASE, MAX_MESH_BYTES, MESH_BASE};

/// Where the fields of a mesh's descriptor lie.
mod field {
    pub const VERTICES: usize = 0;
    pub const VELOCITIES: usize = 56;
    pub const INDICES: usize = 112;
    pub const TRIANGLE_BOUNDS: usize = 168;
    pub const WINDING: usize = 184;
    pub const COUNTS: usize = 192;
    pub const NODES: usize = 200;
    pub const PARENTS: usize = 216;
    pub const ORDER: usize = 232;
    pub const TREE_SIZES: usize = 240;
    pub const ROOT: usize = 256;
    pub const ITEM_BOUNDS: usize = 264;
    pub const ITEM_SIZES: usize = 288;
    pub const EDGE_LENGTH: usize = 320;

    /// Every field that is an address.
    pub const POINTERS: [usize; 13] = [
        VERTICES,
        VELOCITIES,
        INDICES,
        TRIANGLE_BOUNDS,
        TRIANGLE_BOUNDS + 8,
        WINDING,
        NODES,
        NODES + 8,
        PARENTS,
        ORDER,
        ROOT,
        ITEM_BOUNDS,
        ITEM_BOUNDS + 8,
    ];
}

pub(crate) const DESCRIPTOR_BYTES: usize = 328;

/// What a kernel is given of a mesh, with the addresses of kernels on the CPU.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Descriptor {
    /// Its own address.
    pub id: u64,
    bytes: [u8; DESCRIPTOR_BYTES],
}

impl Descriptor {
    /// Its bytes, for a segment whose memory and whose meshes start at these addresses.
    pub fn relocated(mut self, memory: u64, meshes: u64) -> [u8; DESCRIPTOR_BYTES] {
        for at in field::POINTERS {
            let word = self.bytes[at..].first_chunk_mut().expect("it is a field");
            let address = match u64::from_le_bytes(*word) {
                0 => 0,
                address @ GLOBAL_BASE.. => memory + (address - GLOBAL_BASE),
                address => meshes + (address - MESH_BASE),
            };
            *word = address.to_le_bytes();
        }
        self.bytes
    }
}

/// A mesh as a capture's metadata has it.
pub(super) struct Record {
    vertices: usize,
    triangles: usize,
    has_winding_numbers: bool,
    /// Those of the vertices, the indices and any velocities.
    pub regions: Vec<u32>,
    pub id: u64,
}

/// Slots of a region that may hold the ids of meshes.
pub(super) struct Location {
    region: u32,
    offset: u64,
    stride: u64,
    count: u64,
}

impl Record {
    pub fn parse(reader: &mut Reader) -> Result<Self> {
        let ([vertices, triangles], [has_winding_numbers, ..]) =
            (reader.several(Reader::natural)?, reader.several::<_, 4>(Reader::u8)?);
        let [points, indices, velocities] = reader.several(Reader::u32)?;
        let regions = [points, indices].into_iter().chain((velocities != 0).then_some(velocities)).collect();
        Ok(Self { vertices, triangles, has_winding_numbers: has_winding_numbers != 0, regions, id: reader.u64()? })
    }
}

impl Location {
    pub fn parse(reader: &mut Reader, has_count: bool) -> Result<Self> {
        let (region, [offset, stride]) = (reader.u32()?, reader.several(Reader::u64)?);
        let count = if has_count { reader.u64()? } else { 0 };
        Ok(Self {
            region,
            offset,
            stride,
            count: if stride == 0 {
                1
            } else if count == 0 {
                u64::MAX
            } else {
                count
            },
        })
    }
}

/// All the meshes of a segment, in memory that no kernel can write. Kernels see it at [`MESH_BASE`].
#[derive(Default)]
pub(super) struct Meshes {
    pub memory: Vec<u8>,
    /// Where each one's descriptor lies, by the id that it had when it was captured.
    pub descriptors: HashMap<u64, usize>,
    pub listed: Vec<Descriptor>,
}

impl Meshes {
    /// The arrays of a mesh that are not among the segment's regions go into this memory too.
    pub fn build(records: &[Record], regions: &Regions) -> Result<Self> {
        let mut meshes = Self::default();
        for (number, record) in records.iter().enumerate() {
            let descriptor = meshes.add(record, regions).at(format_args!("mesh {number}"))?;
            meshes.descriptors.insert(record.id, descriptor);
        }
        Ok(meshes)
    }

    fn store<T: Pod>(&mut self, values: &[T]) -> u64 {
        let start = self.memory.len().next_multiple_of(64);
        self.memory.resize(start, 0);
        self.memory.extend_from_slice(bytemuck::cast_slice(values));
        MESH_BASE + start as u64
    }

    fn add(&mut self, record: &Record, regions: &Regions) -> Result<usize> {
        /// What a triangle takes at most, with its share of the tree.
        const TRIANGLE_BYTES: usize = 400;
        let Record { vertices, triangles, .. } = *record;
        ensure!(
            self.memory.len()
                + 24 * vertices
                + triangles * if record.has_winding_numbers { TRIANGLE_BYTES } else { 128 }
                <= MAX_MESH_BYTES,
            LimitExceeded,
            "the segment's meshes would take over {} MiB; use fewer triangles",
            MAX_MESH_BYTES >> 20
        );
        let mut descriptor = [0; DESCRIPTOR_BYTES];
        let mut set = |at: usize, bytes: &[u8]| descriptor[at..][..bytes.len()].copy_from_slice(bytes);
        let mut contents = Vec::new();
        let arrays =
            [(field::VERTICES, vertices, 12), (field::INDICES, 3 * triangles, 4), (field::VELOCITIES, vertices, 12)];
        for (&region, (at, len, stride)) in record.regions.iter().zip(arrays) {
            let stored = regions.stored(region).and_then(|bytes| bytes.get(..len * stride));
            let stored = stored
                .ok_or_else(|| error!(InvalidFile, "region {region} does not hold its {len} elements; {DAMAGED}"))?;
            let address =
                regions.placed(region).map_or_else(|| self.store(stored), |range| GLOBAL_BASE + range.start as u64);
            // An array is its data, its gradient, four extents, four strides and its rank.
            set(at, &address.to_le_bytes());
            set(at + 16, bytemuck::cast_slice(&[len as u32, 0, 0, 0, stride as u32, 0, 0, 0, 1]));
            contents.push(stored);
        }

        let corners = corners(&bytemuck::pod_collect_to_vec(contents[0]), &bytemuck::pod_collect_to_vec(contents[1]))?;
        let tree = Tree::new(&corners);
        let item_bounds = [&tree.item_lowers, &tree.item_uppers].map(|bounds| self.store(bounds));
        set(field::TRIANGLE_BOUNDS, bytemuck::cast_slice(&item_bounds));
        set(field::ITEM_BOUNDS, bytemuck::cast_slice(&item_bounds));
        if record.has_winding_numbers {
            set(field::WINDING, &self.store(&winding::expansions(&tree, &corners)).to_le_bytes());
        }
        set(field::COUNTS, bytemuck::cast_slice(&[vertices as u32, triangles as u32]));
        set(field::NODES, bytemuck::cast_slice(&tree.halves().map(|halves| self.store(&halves))));
        set(field::PARENTS, &self.store(&tree.nodes.iter().map(|node| node.parent).collect::<Vec<_>>()).to_le_bytes());
        set(field::ORDER, &self.store(&tree.order).to_le_bytes());
        let nodes = tree.nodes.len() as u32;
        set(field::TREE_SIZES, bytemuck::cast_slice(&[tree.depth, nodes, nodes, nodes.div_ceil(2)]));
        set(field::ROOT, &self.store(&[0u32]).to_le_bytes());
        set(field::ITEM_SIZES, bytemuck::cast_slice(&[triangles as u32, tree::LEAF_SIZE as u32]));
        let length = |a: Point, b: Point| (0..3).map(|axis| f64::from(a[axis] - b[axis]).powi(2)).sum::<f64>().sqrt();
        let edges: f64 = corners.iter().map(|&[a, b, c]| length(a, b) + length(b, c) + length(c, a)).sum();
        set(field::EDGE_LENGTH, &((edges / (3 * triangles.max(1)) as f64) as f32).to_le_bytes());
        let id = self.store(&descriptor);
        self.listed.push(Descriptor { id, bytes: descriptor });
        Ok((id - MESH_BASE) as usize)
    }

    /// Where the regions hold ids of these meshes: each place in the segment's memory, and that mesh's descriptor.
    pub fn find_ids(&self, locations: &[Location], regions: &Regions) -> Result<Vec<(usize, usize)>> {
        let (mut found, mut seen, mut slots) = (Vec::new(), HashSet::new(), 0);
        for &Location { region, offset, stride, count } in locations {
            let (Some(stored), Some(range)) = (regions.stored(region), regions.placed(region)) else { continue };
            let places =
                (offset as usize..stored.len().saturating_sub(7)).step_by(stride.max(1) as usize).take(count as usize);
            slots += places.len();
            ensure!(slots <= crate::limits::ELEMENTS, InvalidFile, "it lists too many places for ids; {DAMAGED}");
            for at in places {
                let descriptor = self.descriptors.get(&bytemuck::pod_read_unaligned(&stored[at..at + 8]));
                found.extend(descriptor.filter(|_| seen.insert(range.start + at)).map(|&it| (range.start + at, it)));
            }
        }
        Ok(found)
    }
}

fn corners(vertices: &[Point], indices: &[[i32; 3]]) -> Result<Vec<[Point; 3]>> {
    let corner = |triangle: usize, index: i32| {
        let count = vertices.len();
        let vertex = vertices.get(index as usize).ok_or_else(|| {
            error!(
                InvalidFile,
                "triangle {triangle} names vertex {index}, and there are {count}; repair the mesh and export again"
            )
        })?;
        let is_finite = vertex.iter().all(|coordinate| coordinate.is_finite());
        ensure!(is_finite, InvalidFile, "vertex {index} is at {vertex:?}; repair the mesh and export again");
        Ok(*vertex)
    };
    indices
        .iter()
        .enumerate()
        .map(|(nth, &[a, b, c])| Ok([corner(nth, a)?, corner(nth, b)?, corner(nth, c)?]))
        .collect()
}
