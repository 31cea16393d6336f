//! Model files into the graph. Nothing after this module knows a file format.

mod onnx;
mod pt2;

use std::cell::RefCell;

use bytes::Bytes;

use crate::bundle::{Files, Format};
use crate::error::{Error, Result, bail, error};
use crate::graph::{Graph, Signature, State, Value};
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
    /// What models keep from one tick to the next by themselves, and no description wires.
    pub states: RefCell<Vec<State>>,
}

impl Importer<'_> {
    /// Feeds `next` to `current`, which is an input of the graph, starting from the constant `initial`.
    fn keep_state(&self, name: &str, current: &Value, next: &Value, initial: &Value) -> Result<()> {
        let (next, initial) = (next.span()?, initial.constant_bytes()?);
        self.states.borrow_mut().push(State { name: name.into(), current: current.node(), next, initial });
        Ok(())
    }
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

    /// Whether its author chose its outputs' names. If not, a description's ports take them in order.
    fn names_its_outputs(&self) -> bool {
        true
    }

    /// Adds the model to the graph, given a value for each of its inputs. Returns its outputs with their names.
    fn import(&self, importer: &Importer, inputs: &[Value]) -> Result<Vec<(String, Value)>>;
}

/// Parses `data`, which is the file `name` among `files`.
pub(crate) fn parse(format: &Format, data: Bytes, name: &str, files: &Files) -> Result<Box<dyn Model>> {
    match format {
        Format::Onnx => Ok(Box::new(onnx::OnnxModel::parse(data, name, files)?)),
        Format::Pt2 => Ok(Box::new(pt2::Pt2Model::parse(data)?)),
        Format::Other(name) => Err(refusal(name)),
    }
}

/// The error for a kind of model that only its own runtime can run.
fn refusal(format: &str) -> Error {
    error!(
        Unsupported,
        "{format} models are not supported; export the torch module again with export_with=\"onnx\" or \
         export_with=\"pt2\""
    )
}

/// Adds a Warp segment, from its operator's inputs. The last of them is the archive.
fn warp_segment(graph: &Graph, arguments: &[Value], runtime_metadata: &str) -> Result<Vec<Value>> {
    let archive = arguments
        .split_last()
        .map(|(archive, inputs)| Result::<_>::Ok((archive.constant_bytes()?, inputs)))
        .transpose()?;
    let Some((Some(archive), inputs)) = archive else {
        bail!(InvalidFile, "its last input is not a constant archive; export the pipeline again");
    };
    let outputs = graph.segment(crate::warp::Segment::parse(&archive, runtime_metadata)?, inputs)?;
    // A masked output is declared as empty.
    outputs.into_iter().map(|output| output.map_or_else(|| graph.filled(crate::DType::F32, &[0], 0), Ok)).collect()
}
