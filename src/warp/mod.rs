//! Reads a Warp segment: LEAPP's archive, and Warp's capture inside it. Nothing outside knows the capture's format.

mod archive;
mod bindings;
mod capture;
mod launch;
mod mesh;
mod operation;
mod reader;
mod records;
mod regions;
mod sparse;

#[cfg(test)]
pub(crate) mod tests;

use bytes::Bytes;

use self::capture::Capture;
pub(crate) use self::launch::{Launch, Module};
pub(crate) use self::mesh::{DESCRIPTOR_BYTES, Descriptor};
pub(crate) use self::operation::*;
pub(crate) use self::sparse::{Array, Blocks, Sparse, SparseTask, Topology};
use crate::error::{Context, Result};
use crate::ptx::MeshMemory;
use crate::tensor::DType;

/// Says what a number is when it is the id of an object that lived in the process that made the capture.
pub(crate) const HANDLE: &str = "the id of an object that is not in the export. If that is a mesh, declare the id as \
    wp.handle, not as wp.uint64, and export again; an array of ids must be a field of a struct. No export can hold a BVH, \
    a hash grid or a volume: pass their data as arrays";

/// Recorded operations, and the memory that they work on.
#[derive(Debug, Default)]
pub(crate) struct Segment {
    /// The size of the one block that holds every region. It starts at a multiple of 64, and persists between ticks.
    pub memory_bytes: usize,
    /// Offsets and first contents. The rest starts as zero.
    pub initial: Vec<(usize, Bytes)>,
    /// Where each region starts, ascending.
    pub region_starts: Vec<usize>,
    pub meshes: MeshMemory,
    pub descriptors: Vec<Descriptor>,
    /// Each offset that holds the id of a mesh at first, and that id.
    pub mesh_ids: Vec<(usize, u64)>,
    /// By the operator's input position, without the archive.
    pub inputs: Vec<Option<Binding>>,
    /// By the operator's output position. `None` for one that is masked.
    pub outputs: Vec<Option<Binding>>,
    /// Every range that these name lies inside the block.
    pub operations: Vec<Operation>,
    pub warnings: Vec<String>,
    /// The capture's format number, and the Warp version if the format stores it.
    pub format: u32,
    pub warp_version: Option<String>,
}

/// A packed tensor in a segment's memory.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Binding {
    pub offset: usize,
    pub dtype: DType,
    pub shape: Vec<usize>,
}

/// One launch, as users see it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct KernelSummary {
    pub name: String,
    pub module: String,
    pub threads: u64,
    pub block_dim: u32,
}

impl Segment {
    pub fn parse(archive: &Bytes, runtime_metadata: &str) -> Result<Self> {
        let files = archive::unpack(archive).at("the Warp segment's archive")?;
        let capture = Capture::parse(&files).at("the Warp segment's capture")?;
        let (inputs, outputs) =
            bindings::parse(runtime_metadata, &capture).at("the Warp segment's runtime_metadata")?;
        let Capture { regions, operations, format, warp_version, meshes, mesh_ids, .. } = capture;
        let mut segment = Self {
            memory_bytes: regions.bytes,
            initial: regions.initial.clone(),
            region_starts: regions.starts.clone(),
            meshes: MeshMemory(meshes.memory.into()),
            descriptors: meshes.listed,
            mesh_ids,
            inputs,
            outputs,
            operations,
            warnings: Vec::new(),
            format,
            warp_version,
        };
        segment.warnings = segment.find_warnings(&regions);
        Ok(segment)
    }

    /// The 8 bytes at an offset, if they were exported.
    pub fn initial_word(&self, offset: usize) -> Option<u64> {
        let (start, bytes) = self.initial.iter().rfind(|(start, _)| *start <= offset)?;
        Some(u64::from_le_bytes(*bytes.get(offset - start..)?.first_chunk()?))
    }

    /// The launches in recorded order, those inside `if` and `while` included.
    pub fn kernels(&self) -> Vec<KernelSummary> {
        let summarise = |operation: &Operation| match operation {
            Operation::Launch(launch) => Some(KernelSummary {
                name: launch.name.clone(),
                module: launch.module.name.clone(),
                threads: launch.threads,
                block_dim: launch.block_dim,
            }),
            _ => None,
        };
        flatten(&self.operations).into_iter().filter_map(summarise).collect()
    }

    fn find_warnings(&self, regions: &regions::Regions) -> Vec<String> {
        const REMEDY: &str = "check that the launches ran on traced arrays while LEAPP captured";
        let mut written: Vec<usize> = flatten(&self.operations).into_iter().flat_map(Operation::destinations).collect();
        if written.is_empty() {
            return vec![format!("the Warp segment records no work, so it computes nothing; {REMEDY}")];
        }
        // An output may also be an input that is passed on.
        written.extend(self.inputs.iter().flatten().map(|input| input.offset));
        let written: std::collections::HashSet<usize> =
            written.into_iter().map(|offset| regions.start_of(offset)).collect();
        let unwritten = |(_, output): &(usize, &Option<Binding>)| {
            output.as_ref().is_some_and(|output| !written.contains(&output.offset))
        };
        let warn = |(position, _)| {
            format!("the Warp segment never writes its output {position}, which stays constant; {REMEDY}")
        };
        self.outputs.iter().enumerate().filter(unwritten).map(warn).collect()
    }
}
