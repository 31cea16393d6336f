//! Model files into the graph. Nothing after this module knows a file format.

mod archive;
mod aten;
mod onnx;
mod pt2;
mod torchscript;

use std::cell::RefCell;

use archive::Archive;
use bytes::Bytes;
pub(crate) use onnx::metadata;

use crate::bundle::{Files, Format, Metadata};
use crate::error::{Error, Result, bail, error};
use crate::graph::{Graph, Signature, State, Value};
use crate::tensor::DType;

/// What runs a pipeline's models.
///
/// ```
/// # use spinal::*;
/// let pipeline = LoadOptions::new().engine(Engine::Native).load("tests/data/quadruped")?;
/// assert!(pipeline.is_real_time());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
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
    pub fn keep_state(&self, name: &str, current: &Value, next: &Value, initial: &Value) -> Result<()> {
        let (next, initial) = (next.span()?, initial.constant_bytes()?);
        self.states.borrow_mut().push(State { name: name.into(), current: current.node(), next, initial });
        Ok(())
    }
}

/// An input as a model declares it.
pub(crate) struct DeclaredInput {
    pub name: String,
    /// Absent if the model takes any.
    pub dtype: Option<DType>,
    /// Absent if even the number of axes is unknown.
    pub shape: Option<Vec<Length>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Length {
    Fixed(usize),
    /// By name, which may be empty.
    Symbolic(String),
}

impl Length {
    /// Whether it is a symbol that other axes can share.
    pub fn is_named(&self) -> bool {
        matches!(self, Self::Symbolic(symbol) if !symbol.is_empty())
    }
}

impl std::fmt::Display for Length {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Fixed(len) => len.fmt(f),
            Self::Symbolic(symbol) => if self.is_named() { symbol } else { "?" }.fmt(f),
        }
    }
}

/// Given the names of all a model's outputs, the positions of those that are wanted.
pub(crate) type Choice<'a> = &'a dyn Fn(&[&str]) -> Result<Vec<usize>>;

/// A parsed model file.
pub(crate) trait Model {
    fn inputs(&self) -> Result<Vec<DeclaredInput>>;

    /// [`Self::inputs`], with the types and shapes that the file only implies.
    fn inferred_inputs(&self, _: &Graph) -> Result<Vec<DeclaredInput>> {
        self.inputs()
    }

    /// The other files that it was read from, such as external weights, by name.
    fn companions(&self) -> &[(String, Bytes)] {
        &[]
    }

    fn metadata(&self) -> Metadata {
        Metadata::default()
    }

    /// Whether its author chose its outputs' names. If not, a description's ports take them in order.
    fn names_its_outputs(&self) -> bool {
        true
    }

    /// Adds the model to the graph, given a value for each of its inputs. Returns the chosen outputs with their names.
    /// What only the others need may be of any kind.
    fn import(&self, importer: &Importer, inputs: &[Value], choose: Choice) -> Result<Vec<(String, Value)>>;
}

/// Parses `data`, which is the file `name` among `files`.
pub(crate) fn parse(format: &Format, data: Bytes, name: &str, files: &Files) -> Result<Box<dyn Model>> {
    match format {
        Format::Onnx => Ok(Box::new(onnx::OnnxModel::parse(data, name, files)?)),
        Format::Other(name) => Err(refusal(name)),
        _ if data.get(4..6) == Some(b"ET") => Err(refusal("ExecuTorch")),
        // People give both kinds of archive either ending.
        Format::Pt2 | Format::TorchScript => match Archive::open(data)? {
            archive if archive.has("constants.pkl") => Ok(Box::new(torchscript::ScriptModel::parse(archive)?)),
            archive => Ok(Box::new(pt2::Pt2Model::parse(archive)?)),
        },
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
