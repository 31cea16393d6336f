//! Reads a trace: a safetensors file with one tensor for each external port, and a leading axis of ticks.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};

use safetensors::tensor::{SafeTensors, TensorInfo};

use crate::bundle::{Port, refuse_lfs_pointer};
use crate::error::{Context, Result, Status, bail, ensure, error, require};
use crate::instance::{Instance, Side};
use crate::pipeline::Pipeline;
use crate::sorting;
use crate::tensor::DType;

/// The metadata key of a trace's format. A file without it has format 1.
const VERSION_KEY: &str = "spinal_trace_version";

/// A pipeline's inputs at successive ticks, and the outputs that they should give.
///
/// ```
/// # use spinal::*;
/// # let pipeline = Pipeline::load("tests/data/tiny")?;
/// # let mut robot = Instance::new(&pipeline)?;
/// let trace = Trace::load(&pipeline, "tests/data/tiny/trace.safetensors")?;
/// for tick in 0..trace.ticks() {
///     trace.feed(tick, &mut robot)?;
///     assert_eq!(robot.step(), Ok(()));
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Trace {
    path: PathBuf,
    bytes: Vec<u8>,
    ticks: usize,
    inputs: Vec<Range<usize>>,
    outputs: Vec<Option<Range<usize>>>,
    notes: Vec<String>,
}

impl Trace {
    /// Where a pipeline's own trace would be: `trace.safetensors` beside it.
    pub fn default_path(pipeline: &Pipeline) -> Result<PathBuf> {
        let folder = pipeline
            .folder()
            .ok_or_else(|| error!(InvalidArgument, "a pipeline from memory has no trace beside it; name one"))?;
        Ok(folder.join("trace.safetensors"))
    }

    /// Reads a trace and checks it against a pipeline's ports. It must hold every input.
    pub fn load(pipeline: &Pipeline, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let read = || {
            let unreadable = |cause| error!(Io, "cannot read the trace: {cause}; name a file that holds one");
            ensure!(path.metadata().map_err(unreadable)?.is_file(), Io, "a trace must be a plain file");
            Self::parse(pipeline, path, std::fs::read(path).map_err(unreadable)?)
        };
        read().at(path.display())
    }

    pub(crate) fn parse(pipeline: &Pipeline, path: &Path, bytes: Vec<u8>) -> Result<Self> {
        refuse_lfs_pointer(&bytes)?;
        ensure!(!bytes.starts_with(mcap::MAGIC), InvalidFile, "this is a recording, and no trace; use `spinal replay`");
        let (header_bytes, metadata) = SafeTensors::read_metadata(&bytes)
            .map_err(|cause| error!(InvalidFile, "not a whole safetensors file ({cause}); save the trace again"))?;
        if let Some(version) = metadata.metadata().as_ref().and_then(|keys| keys.get(VERSION_KEY)) {
            ensure!(
                version == "1",
                Unsupported,
                "the trace has format {version:?}, and this Spinal reads 1; upgrade it"
            );
        }
        let data_start = size_of::<u64>() + header_bytes;
        let tensors = metadata.tensors();
        let mut unused = Vec::from_iter(tensors.keys());
        sorting::sort(&mut unused);
        let mut ticks = None;
        let mut locate = |side: Side, port: &Port| {
            let is_unique =
                side.ports(pipeline).iter().filter(|other| other.short_name == port.short_name).count() == 1;
            let short = || tensors.get_key_value(&port.short_name).filter(|_| is_unique);
            let Some((key, info)) = tensors.get_key_value(&port.name).or_else(short) else { return Ok(None) };
            unused.retain(|&other| other != key);
            let rows = rows_of(info, port).at(format_args!("tensor '{key}'"))?;
            let expected = *ticks.get_or_insert(rows);
            ensure!(rows == expected, InvalidFile, "tensor '{key}' has {rows} ticks, and those before it {expected}");
            Ok(Some(data_start + info.data_offsets.0..data_start + info.data_offsets.1))
        };

        let input = |port: &Port| {
            let missing =
                || error!(InvalidFile, "the trace lacks input '{}'; save a tensor under that name", port.name);
            locate(Side::Input, port)?.ok_or_else(missing)
        };
        let inputs = pipeline.inputs().iter().map(input).collect::<Result<_>>()?;
        let outputs: Vec<_> =
            pipeline.outputs().iter().map(|port| locate(Side::Output, port)).collect::<Result<_>>()?;
        let Some(ticks @ 1..) = ticks else { bail!(InvalidFile, "the trace holds no tick of this pipeline") };

        let unchecked = pipeline.outputs().iter().zip(&outputs).filter(|(_, range)| range.is_none());
        let notes = (unchecked
            .map(|(port, _)| format!("output '{}' is not in the trace, and was not checked", port.name)))
        .chain(unused.iter().map(|key| format!("the trace's tensor '{key}' belongs to no port, and was ignored")))
        .collect();
        Ok(Self { path: path.to_owned(), bytes, ticks, inputs, outputs, notes })
    }

    /// How many ticks it holds: at least one.
    pub fn ticks(&self) -> usize {
        self.ticks
    }

    /// An input's packed bytes at a tick, if there is such an input. Past its end, the trace starts again.
    pub fn input(&self, input: usize, tick: usize) -> Option<&[u8]> {
        self.inputs.get(input).map(|range| self.row(range, tick))
    }

    /// Writes every input of a tick to an instance, or none if its inputs have other sizes. Real-time.
    pub fn feed(&self, tick: usize, instance: &mut Instance) -> Result<(), Status> {
        let rows = self.inputs.iter().map(|range| self.row(range, tick));
        let fits = rows.clone().map(<[u8]>::len).eq(instance.pipeline().inputs().iter().map(Port::byte_count));
        require!(fits, instance.message, TensorMismatch, "the trace is for other inputs; load it for this pipeline");
        rows.enumerate().for_each(|(input, row)| instance.write_bytes(input, row));
        Ok(())
    }

    pub(super) fn output(&self, output: usize, tick: usize) -> Option<&[u8]> {
        self.outputs[output].as_ref().map(|range| self.row(range, tick))
    }

    pub(super) fn ensure_outputs(&self) -> Result<()> {
        ensure!(
            self.outputs.iter().flatten().any(|range| !range.is_empty()),
            InvalidFile,
            "{}: the trace holds none of the pipeline's outputs, so there is nothing to check; save them too",
            self.path.display()
        );
        Ok(())
    }

    pub(super) fn notes(&self) -> &[String] {
        &self.notes
    }

    fn row(&self, range: &Range<usize>, tick: usize) -> &[u8] {
        let size = range.len() / self.ticks;
        &self.bytes[range.start + tick % self.ticks * size..][..size]
    }
}

impl fmt::Debug for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trace").field("path", &self.path).field("ticks", &self.ticks).finish_non_exhaustive()
    }
}

/// Checks that a tensor is a stack of a port's values, and counts them.
fn rows_of(info: &TensorInfo, port: &Port) -> Result<usize> {
    ensure!(
        DType::from_safetensors(info.dtype) == Some(port.dtype),
        InvalidFile,
        "it is {:?}, but the port is {}; save it as that",
        info.dtype,
        port.dtype
    );
    let long = |shape: &[usize]| shape.iter().copied().filter(|&length| length != 1).collect::<Vec<_>>();
    match info.shape.split_first() {
        Some((&ticks, row)) if long(row) == long(&port.shape) => Ok(ticks),
        _ => bail!(
            InvalidFile,
            "it has shape {:?}, but must have an axis of ticks and then {:?}",
            info.shape,
            port.shape
        ),
    }
}
