//! Model files into the graph. Nothing after this module knows a file format.

mod onnx;

use bytes::Bytes;

use crate::bundle::{Files, Format};
use crate::error::{Result, bail};
use crate::graph::{Graph, Signature, Value};
use crate::tensor::DType;

/// What runs a pipeline's models.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Engine {
    /// Spinal's own primitives, and ONNX Runtime for a model that they cannot run.
    #[default]
    Auto,
    /// Only Spinal's own primitives: a pipeline that would not be real-time is refused.
    Native,
    /// ONNX Runtime for everything in an ONNX model but its Warp segments.
    Ort,
}

/// Finds the outputs of an ONNX model that another engine will run, given its inputs.
pub(crate) type Probe<'a> = &'a dyn Fn(&[u8], &[Signature]) -> Result<Vec<Signature>>;

pub(crate) struct Importer<'a> {
    pub graph: &'a Graph,
    pub engine: Engine,
    pub probe: Probe<'a>,
}

/// An input as a model declares it.
pub(crate) struct DeclaredInput {
    pub name: String,
    pub dtype: DType,
    /// Absent if even the number of axes is unknown.
    pub shape: Option<Vec<Length>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Length {
    Fixed(usize),
    /// By name, which may be empty.
    Symbolic(String),
}

/// A parsed model file.
pub(crate) trait Model {
    fn inputs(&self) -> Result<Vec<DeclaredInput>>;

    /// The contents of the other files that it was read from, such as external weights.
    fn companions(&self) -> &[Bytes];

    /// Adds the model to the graph, given a value for each of its inputs. Returns its outputs with their names.
    fn import(&self, importer: &Importer, inputs: &[Value]) -> Result<Vec<(String, Value)>>;
}

/// Parses `data`, which is the file `name` among `files`.
pub(crate) fn parse(format: &Format, data: Bytes, name: &str, files: &Files) -> Result<Box<dyn Model>> {
    match format {
        Format::Onnx => Ok(Box::new(onnx::OnnxModel::parse(data, name, files)?)),
        other => bail!(Unsupported, "{} models are not supported; export with export_with=\"onnx\"", other.name()),
    }
}

/// Adds a Warp segment, from its operator's inputs. The last of them is the archive.
fn warp_segment(graph: &Graph, arguments: &[Value], runtime_metadata: &str) -> Result<Vec<Option<Value>>> {
    let archive = arguments
        .split_last()
        .map(|(archive, inputs)| Result::<_>::Ok((archive.constant_bytes()?, inputs)))
        .transpose()?;
    let Some((Some(archive), inputs)) = archive else {
        bail!(InvalidFile, "its last input is not a constant archive; export the pipeline again");
    };
    graph.segment(crate::warp::Segment::parse(&archive, runtime_metadata)?, inputs)
}
