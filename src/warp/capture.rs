//! Warp's `.wrp` capture: its header, its sections and its metadata. All that differs between formats is here.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::archive::Files;
use super::mesh::{self, Meshes};
use super::reader::{DAMAGED, Reader};
use super::records::Records;
use super::regions::Regions;
use super::{Module, Operation};
use crate::error::{Context, Result, bail, ensure, error};
use crate::ptx::MESH_BASE;

const SUPPORTED: &str = "Spinal reads formats 15 to 20, of Warp 1.16 to 1.20";

/// From this format on, the metadata names Warp's version, and says more about each module.
const NAMES_WARP_VERSION: u32 = 18;

const METADATA_SECTION: u32 = 1;
const MEMORY_SECTION: u32 = 2;
const OPERATIONS_SECTION: u32 = 3;

pub(super) struct Capture {
    pub format: u32,
    pub warp_version: Option<String>,
    pub regions: Regions,
    /// The region that each name stands for.
    pub bindings: HashMap<String, u32>,
    pub operations: Vec<Operation>,
    pub meshes: Meshes,
    pub mesh_ids: Vec<(usize, u64)>,
}

/// A module's PTX, or why it cannot run. That matters only if one of its kernels is launched.
pub(super) type Modules = HashMap<String, Result<Arc<Module>>>;

/// The forward and backward entry of each kernel, by its module's hash and its key.
pub(super) type Entries = HashMap<(String, String), [String; 2]>;

impl Capture {
    pub fn parse(files: &Files) -> Result<Self> {
        let file = files.get("segment.wrp").ok_or_else(|| error!(InvalidFile, "segment.wrp is missing; {DAMAGED}"))?;
        let mut header = Reader(file.clone());
        ensure!(header.take(4_u64)? == "WRP1", InvalidFile, "it does not start with 'WRP1'; {DAMAGED}");
        let format = header.u32()?;
        let sections = Sections::parse(header, Reader(file.clone()));
        if !matches!(format, 15 | 16 | 18..=20) {
            return Err(unknown_format(format, sections.and_then(|sections| sections.get(METADATA_SECTION))));
        }
        let sections = sections.at("section table")?;

        let metadata = Metadata::parse(sections.get(METADATA_SECTION)?, format, files).at("metadata")?;
        let read = |left_out: &HashSet<u32>| {
            let regions =
                sections.get(MEMORY_SECTION).map_or_else(|_| Ok(Regions::default()), |it| Regions::parse(it, left_out));
            regions.at("memory")
        };
        let operations = |regions: &Regions, meshes: &HashMap<u64, usize>| {
            let mut stream = sections.get(OPERATIONS_SECTION)?;
            Records { regions, modules: &metadata.modules, entries: &metadata.entries, meshes }.parse(
                stream.u32()?,
                stream,
                0,
            )
        };
        let mut regions = read(&HashSet::new())?;
        if !metadata.meshes.is_empty() {
            // The arrays that only meshes use cannot change, so instances need no copies. A first reading finds them.
            operations(&regions, &metadata.meshes.iter().map(|mesh| (mesh.id, 0)).collect())?;
            let is_own = |id: &u32| !regions.is_used(*id) && !metadata.bindings.values().any(|bound| bound == id);
            regions = read(&metadata.meshes.iter().flat_map(|mesh| mesh.regions.clone()).filter(is_own).collect())?;
        }
        let meshes = Meshes::build(&metadata.meshes, &regions)?;
        let found = meshes.find_ids(&metadata.locations, &regions)?;
        let mesh_ids = Vec::from_iter(found.into_iter().map(|(at, it)| (at, MESH_BASE + it as u64)));
        regions.set_words(mesh_ids.iter().copied());
        let operations = operations(&regions, &meshes.descriptors)?;
        let Metadata { warp_version, bindings, .. } = metadata;
        Ok(Self { format, warp_version, regions, bindings, operations, meshes, mesh_ids })
    }
}

fn unknown_format(format: u32, metadata: Result<Reader>) -> crate::Error {
    let named = metadata.ok().filter(|_| format >= NAMES_WARP_VERSION).and_then(|mut metadata| {
        metadata.u32().ok()?;
        metadata.string().ok().filter(|version| (1..=40).contains(&version.len()))
    });
    let writer = match (named, format) {
        (Some(version), _) => format!("Warp {version}"),
        (None, ..15) => "a Warp before 1.16".into(),
        (None, 17) => "a development build of Warp 1.19".into(),
        (None, _) => "a Warp after 1.20".into(),
    };
    error!(Unsupported, "it has format {format}, written by {writer}; {SUPPORTED}, so export it with one of those")
}

struct Sections(HashMap<u32, Reader>);

impl Sections {
    fn parse(mut header: Reader, file: Reader) -> Result<Self> {
        let from = |offset: u64| {
            let mut reader = file.clone();
            reader.skip(offset).map(|()| reader)
        };
        let [_flags, count] = header.several(Reader::u32)?;
        let mut table = from(header.u64()?)?;
        let section = |_| {
            let ([kind, _flags], [offset, bytes, _]) = (table.several(Reader::u32)?, table.several(Reader::u64)?);
            Ok((kind, Reader(from(offset)?.take(bytes)?)))
        };
        (0..count).map(section).collect::<Result<_>>().map(Self)
    }

    fn get(&self, kind: u32) -> Result<Reader> {
        self.0.get(&kind).cloned().ok_or_else(|| error!(InvalidFile, "section {kind} is missing; {DAMAGED}"))
    }
}

#[derive(Default)]
struct Metadata {
    warp_version: Option<String>,
    modules: Modules,
    entries: Entries,
    bindings: HashMap<String, u32>,
    meshes: Vec<mesh::Record>,
    locations: Vec<mesh::Location>,
}

impl Metadata {
    fn parse(mut reader: Reader, format: u32, files: &Files) -> Result<Self> {
        let (mut metadata, is_detailed) = (Self::default(), format >= NAMES_WARP_VERSION);
        let stated = reader.u32()?;
        ensure!(stated == format, InvalidFile, "it has format {stated}, but the header has {format}; {DAMAGED}");
        metadata.warp_version = is_detailed.then(|| reader.string()).transpose()?;
        let [_architecture, modules, kernels, bindings, meshes, locations] = reader.several(Reader::u32)?;

        for _ in 0..modules {
            let (hash, name, file) = (reader.string()?, reader.string()?, reader.string()?);
            let _architecture = reader.u32()?;
            if is_detailed {
                // Digests, and how to compile the source again.
                (0..3).try_for_each(|_| reader.string().map(drop))?;
                reader.skip(2 + 16)?;
            }
            metadata.modules.insert(hash, module(name, &file, files));
        }
        for _ in 0..kernels {
            let (key, module, entries) = (reader.string()?, reader.string()?, [reader.string()?, reader.string()?]);
            // Shared memory and the block's size, which each launch states again.
            reader.skip(12)?;
            metadata.entries.insert((module, key), entries);
        }
        for _ in 0..bindings {
            metadata.bindings.insert(reader.string()?, reader.u32()?);
        }
        metadata.meshes = (0..meshes).map(|_| mesh::Record::parse(&mut reader)).collect::<Result<_>>()?;
        metadata.locations =
            (0..locations).map(|_| mesh::Location::parse(&mut reader, is_detailed)).collect::<Result<_>>()?;
        Ok(metadata)
    }
}

fn module(name: String, file: &str, files: &Files) -> Result<Arc<Module>> {
    let stem = file.rsplit_once('.').map_or(file, |(stem, _)| stem);
    match files.get(&format!("segment_modules/{stem}.ptx")) {
        Some(ptx) => Ok(Arc::new(Module { name, ptx: ptx.clone() })),
        None if file.ends_with(".cubin") => bail!(
            Unsupported,
            "module '{name}' holds only a cubin, which is machine code for one GPU; \
             set wp.config.cuda_output = \"ptx\", import leapp before any kernel runs, and export again"
        ),
        None if file.ends_with(".o") => {
            bail!(Unsupported, "module '{name}' holds code for a CPU, not PTX; capture the segment on a CUDA device")
        }
        None => bail!(InvalidFile, "the archive lacks '{file}', the PTX of module '{name}'; {DAMAGED}"),
    }
}
