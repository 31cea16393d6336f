//! A recorded launch, with the grid and arguments that Warp's own replay would use.

use std::sync::Arc;

use bytes::Bytes;

use super::reader::{DAMAGED, Reader};
use super::records::Records;
use crate::error::{Context, Result, bail, ensure, error};
use crate::ptx::MESH_BASE;

const DEFAULT_BLOCK_DIM: u32 = 256;
const MAX_GRID_YZ: u64 = 65535;

/// CUDA's limit on all the arguments of a kernel.
const MAX_ARGUMENT_BYTES: usize = 32 << 10;

/// A Warp module. Only its PTX identifies it: modules that differ may share a name and a hash.
#[derive(Debug)]
pub(crate) struct Module {
    pub name: String,
    /// It may end in a NUL.
    pub ptx: Bytes,
}

#[derive(Clone, Debug)]
pub(crate) struct Launch {
    /// The kernel's name in Python, and its entry in the PTX.
    pub name: String,
    pub entry: String,
    pub module: Arc<Module>,
    /// The threads that have work. Never zero.
    pub threads: u64,
    pub grid: [u32; 3],
    pub block_dim: u32,
    pub shared_bytes: u32,
    /// One for each parameter of the entry.
    pub(super) arguments: Vec<Argument>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Argument {
    bytes: Vec<u8>,
    /// Where each pointer lies in `bytes`, and the offset in the segment's memory that it points at.
    pointers: Vec<(usize, usize)>,
    /// Where each mesh lies in `bytes`, and its id.
    meshes: Vec<(usize, u64)>,
}

impl Launch {
    /// Each argument's bytes, for a segment whose memory starts at the address `base`. `mesh` gives the address of
    /// each id's descriptor.
    pub fn arguments(&self, base: u64, mesh: impl Fn(u64) -> u64) -> Vec<Vec<u8>> {
        let relocate = |argument: &Argument| {
            let mut bytes = argument.bytes.clone();
            let pointers = argument.pointers.iter().map(|&(at, offset)| (at, base + offset as u64));
            for (at, address) in pointers.chain(argument.meshes.iter().map(|&(at, id)| (at, mesh(id)))) {
                bytes[at..][..8].copy_from_slice(&address.to_le_bytes());
            }
            bytes
        };
        self.arguments.iter().map(relocate).collect()
    }

    pub(super) fn pointees(&self) -> impl Iterator<Item = usize> {
        self.arguments.iter().flat_map(|argument| &argument.pointers).map(|&(_, offset)| offset)
    }
}

impl Records<'_> {
    /// `None` for a launch of no threads.
    pub(super) fn launch(&self, reader: &mut Reader) -> Result<Option<Launch>> {
        let (shape, rank): ([u32; 4], _) = (reader.several(Reader::u32)?, reader.i32()?);
        let [size, threads] = reader.several(Reader::u64)?;
        let [max_blocks, block_dim, shared_bytes, has_grid_stride] = reader.several(Reader::i32)?;
        let [is_forward, cluster_dim, _, _] = reader.several(Reader::u8)?;
        let [key_bytes, hash_bytes, parameters, _] = reader.several(Reader::u16)?;
        let [relocations, value_bytes] = reader.several(Reader::u32)?;
        let (key, hash) = (reader.text(key_bytes)?, reader.text(hash_bytes)?);

        let mut parse = || {
            ensure!(size == threads, InvalidFile, "it has {size} items for {threads} threads; {DAMAGED}");
            ensure!(cluster_dim <= 1, Unsupported, "clusters of blocks are not supported; leave out cluster_dim");
            let unlisted = || error!(InvalidFile, "the metadata does not list it; {DAMAGED}");
            let module = self.modules.get(&hash).ok_or_else(unlisted)?.clone()?;
            let entries = self.entries.get(&(hash.clone(), key.clone())).ok_or_else(unlisted)?;
            let is_backward = is_forward == 0;
            // A backward kernel takes an adjoint for each parameter.
            let table = Reader(reader.take(16 * (u64::from(parameters) << u8::from(is_backward)))?);
            let (relocations, values) =
                (Reader(reader.take(24 * u64::from(relocations))?), Reader(reader.take(value_bytes)?));
            let mut arguments = vec![bounds(&shape[..rank.clamp(1, 4) as usize], size)];
            arguments.extend(self.arguments(table, relocations, &values)?);

            let block_dim = u32::try_from(block_dim).ok().filter(|&threads| threads > 0).unwrap_or(DEFAULT_BLOCK_DIM);
            let grid =
                grid(threads.div_ceil(block_dim.into()), block_dim, (has_grid_stride != 0).then_some(max_blocks));
            let name = if is_backward { format!("{key} (backward)") } else { key.clone() };
            let entry = entries[usize::from(is_backward)].clone();
            Ok(Launch { name, entry, module, threads, grid, block_dim, shared_bytes: shared_bytes as u32, arguments })
        };
        parse().map(|launch| Some(launch).filter(|_| threads > 0)).at(format_args!("kernel '{key}'"))
    }

    fn arguments(&self, mut table: Reader, mut relocations: Reader, values: &Reader) -> Result<Vec<Argument>> {
        let (mut arguments, mut total_bytes) = (Vec::new(), 0);
        while !table.0.is_empty() {
            let ([_index, count], [offset, bytes, _alignment]) =
                (table.several(Reader::u16)?, table.several(Reader::u32)?);
            total_bytes += bytes as usize;
            ensure!(
                total_bytes <= MAX_ARGUMENT_BYTES,
                InvalidFile,
                "no GPU takes {total_bytes} bytes of arguments; {DAMAGED}"
            );
            let mut value = values.clone();
            value.skip(offset.into())?;
            let mut argument = Argument { bytes: value.take(bytes)?.into(), ..Argument::default() };
            for _ in 0..count {
                self.relocate(&mut argument, &mut relocations).at(format_args!("argument {}", arguments.len() + 1))?;
            }
            arguments.push(argument);
        }
        Ok(arguments)
    }

    /// Replaces one pointer of the process that made the capture.
    fn relocate(&self, argument: &mut Argument, reader: &mut Reader) -> Result<()> {
        const POINTER: u8 = 1;
        const HANDLE: u8 = 2;
        const NULL: u8 = 3;
        let ([at, region], offset, kind) = (reader.several(Reader::u32)?, reader.u64()?, reader.u8()?);
        reader.skip(7)?;
        let outside = || error!(InvalidFile, "a pointer lies outside it; {DAMAGED}");
        argument.bytes.get_mut(at as usize..at as usize + 8).ok_or_else(outside)?.fill(0);
        match (kind, offset) {
            (POINTER, _) => argument.pointers.push((at as usize, self.regions.locate(region, offset, 0)?)),
            (NULL, _) | (HANDLE, 0) => {}
            (HANDLE, id) => {
                let descriptor = self.meshes.get(&id).ok_or_else(|| error!(Unsupported, "it is {}", super::HANDLE))?;
                argument.meshes.push((at as usize, MESH_BASE + *descriptor as u64));
            }
            _ => bail!(InvalidFile, "a relocation has kind {kind}; {DAMAGED}"),
        }
        Ok(())
    }
}

/// A kernel's first argument, which is not stored: its shape, its size, and the threads that share one coordinate.
fn bounds(shape: &[u32], size: u64) -> Argument {
    let coordinates = shape.iter().fold(1_u64, |product, &extent| product.saturating_mul(extent.into()));
    let mut bytes: Vec<u8> = shape.iter().flat_map(|extent| extent.to_le_bytes()).collect();
    bytes.resize(bytes.len().next_multiple_of(8), 0);
    bytes.extend(size.to_le_bytes());
    bytes.extend(size.checked_div(coordinates).unwrap_or(1).max(1).to_le_bytes());
    Argument { bytes, ..Argument::default() }
}

/// A kernel with a grid-stride loop has a `max_blocks`, and a grid in one dimension. Any other needs all its blocks.
pub(super) fn grid(blocks: u64, block_dim: u32, max_blocks: Option<i32>) -> [u32; 3] {
    let extents = match max_blocks {
        Some(limit) => [blocks.min(if limit > 0 { limit } else { i32::MAX } as u64), 1, 1],
        None => {
            let x = blocks.min(((1 << 24) / block_dim).into()).max(1);
            let y = blocks.div_ceil(x).clamp(1, MAX_GRID_YZ);
            [x, y, blocks.div_ceil(x).div_ceil(y).min(MAX_GRID_YZ)]
        }
    };
    extents.map(|extent| extent as u32)
}
