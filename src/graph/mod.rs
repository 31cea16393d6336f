//! One typed, statically shaped dataflow graph for the whole pipeline.
//!
//! Importers build it through [`Value`], a strided view of a node. Views cost nothing until an operation needs
//! adjacent elements. The operators of every file format are written once, on `Value`, in [`ops`].

mod dataflow;
mod folding;
mod layer;
mod memory;
mod node;
pub(crate) mod ops;
mod runs;
mod strides;
mod value;
mod weights;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
pub(crate) use dataflow::{Dataflow, Span, State};
pub(crate) use folding::Evaluator;
pub(crate) use layer::*;
pub(crate) use node::*;
pub(crate) use runs::{Run, RunIndex, Runs};
pub(crate) use strides::{Axis, CopyAxis, Piece};
pub(crate) use value::{Value, View};
pub(crate) use weights::Weights;

use crate::error::{Error, Result, ensure};
use crate::limits;
use crate::tensor::{DType, Scalar, with_scalar};
use crate::warp::Segment;

/// A graph under construction. Clones share it.
#[derive(Clone)]
pub(crate) struct Graph(Rc<RefCell<Builder>>);

struct Builder {
    nodes: Vec<Node>,
    /// Per node: whether it is known at load. Such a node is only computed when something asks for it.
    is_constant: Vec<bool>,
    /// The copies that were made of views, so that a view is copied once however often it is used.
    copies: HashMap<View, NodeId>,
    origin: Arc<Origin>,
    folder: folding::Folder,
    run_count: usize,
    generator: ops::random::Generator,
    /// Per node: the coarsest float that a tick computes with on the way to it, if one has 16 bits.
    precision: Vec<Option<DType>>,
    /// While it is set, an operator that reads a 16-bit result gets the float32 that it was rounded from.
    keeps_float32: bool,
    /// That float32, by the node that rounds it; and the float32 of quantised integers, by their node.
    unrounded: HashMap<NodeId, Source>,
    recurrences: Vec<memory::Recurrence>,
    layers: Layers,
    stages: ops::Stages,
    dequantized: HashMap<NodeId, weights::Dequantized>,
}

impl Graph {
    /// `seed` starts its random numbers.
    pub fn new(evaluate: Evaluator, seed: u64) -> Self {
        Self(Rc::new(RefCell::new(Builder {
            nodes: Vec::new(),
            is_constant: Vec::new(),
            copies: HashMap::new(),
            origin: Arc::default(),
            folder: folding::Folder::new(evaluate),
            run_count: 0,
            generator: ops::random::Generator::new(seed),
            precision: Vec::new(),
            keeps_float32: false,
            unrounded: HashMap::new(),
            recurrences: Vec::new(),
            layers: Layers::None,
            stages: HashMap::new(),
            dequantized: HashMap::new(),
        })))
    }

    pub fn keeping(self, layers: Layers) -> Self {
        self.0.borrow_mut().layers = layers;
        self
    }

    fn keeps(&self, layers: Layers) -> bool {
        self.0.borrow().layers >= layers
    }

    /// An empty graph, for a trial whose result is thrown away.
    pub fn scratch(&self) -> Self {
        Self::new(self.0.borrow().folder.evaluate, 0)
    }

    /// Lowers an operator whose 16-bit results are rounded only where they are stored or moved, and not between one
    /// computation and the next.
    pub fn keeping_float32<T>(&self, lower: impl FnOnce() -> T) -> T {
        self.0.borrow_mut().keeps_float32 = true;
        let lowered = lower();
        self.0.borrow_mut().keeps_float32 = false;
        lowered
    }

    /// Names the pipeline's node that what follows belongs to.
    pub fn begin_node(&self, name: &str) {
        self.0.borrow_mut().origin = Arc::new(Origin { node: name.into(), operator: String::new() });
    }

    /// Names the operator that what follows is lowered from.
    pub fn begin_operator(&self, operator: String) {
        let origin = &mut self.0.borrow_mut().origin;
        *origin = Arc::new(Origin { node: origin.node.clone(), operator });
    }

    pub fn input(&self, dtype: DType, shape: &[usize]) -> Result<Value> {
        self.push(Op::Input, dtype, shape)
    }

    /// A constant from its packed, little-endian elements.
    pub fn constant(&self, dtype: DType, shape: &[usize], data: Bytes) -> Result<Value> {
        let wanted = limits::element_count(shape)? * dtype.size();
        ensure!(
            data.len() == wanted,
            InvalidFile,
            "{dtype} {shape:?} takes {wanted} bytes, but {} are stored; export the model again",
            data.len()
        );
        self.0.borrow_mut().folder.allow_for(wanted);
        self.push(Op::Constant(data), dtype, shape)
    }

    /// A constant from numbers of any type, which are converted.
    pub fn literal<S: Scalar>(&self, dtype: DType, shape: &[usize], elements: &[S]) -> Result<Value> {
        let data = with_scalar!(dtype, T => {
            bytemuck::cast_slice(&elements.iter().map(|element| element.cast()).collect::<Vec<T>>()).to_vec()
        });
        self.constant(dtype, shape, data.into())
    }

    pub fn filled(&self, dtype: DType, shape: &[usize], element: impl Scalar) -> Result<Value> {
        self.literal(dtype, &[], &[element])?.broadcast_to(shape)
    }

    /// Runs a Warp segment. Outputs that it masks are absent.
    pub fn segment(&self, segment: Segment, inputs: &[Value]) -> Result<Vec<Option<Value>>> {
        ensure!(
            inputs.len() == segment.inputs.len(),
            InvalidFile,
            "the segment describes {} inputs but is given {}; export the pipeline again",
            segment.inputs.len(),
            inputs.len()
        );
        let mut sources = Vec::new();
        for (position, (input, binding)) in inputs.iter().zip(&segment.inputs).enumerate() {
            if let Some(binding) = binding {
                ensure!(
                    input.dtype == binding.dtype && input.len() == binding.shape.iter().product::<usize>(),
                    InvalidFile,
                    "input {position} is {input}, but the segment was recorded with {} {:?}; export the pipeline again",
                    binding.dtype,
                    binding.shape
                );
            }
            sources.push(binding.as_ref().map(|_| input.source()).transpose()?);
        }
        let segment = Arc::new(segment);
        let memory = self.push(Op::Segment(segment.clone(), sources), DType::U8, &[segment.memory_bytes])?;
        let part = |output: &crate::warp::Binding| memory.part(output.offset, output.dtype, &output.shape);
        segment.outputs.iter().map(|output| output.as_ref().map(part).transpose()).collect()
    }

    /// Runs a model in another engine.
    pub fn foreign(&self, call: ForeignCall, inputs: &[Value]) -> Result<Vec<Value>> {
        let (offsets, call) = (call.output_offsets(), Arc::new(call));
        let sources = inputs.iter().map(Value::source).collect::<Result<_>>()?;
        let memory = self.push(Op::Foreign(call.clone(), sources), DType::U8, &offsets[call.outputs.len()..])?;
        call.outputs.iter().zip(offsets).map(|(output, at)| memory.part(at, output.dtype, &output.shape)).collect()
    }

    /// The most rows of any table that a tick looks up on the way to a value.
    pub fn table_rows(&self, value: &Value) -> Option<usize> {
        let outputs = vec![Span { start: Source::start_of(value.node()), len: 0 }];
        let flow = Dataflow { outputs, ..Dataflow::default() }.with_needed_nodes(&self.0.borrow().nodes);
        let rows = |node: &Node| match &node.op {
            Op::Gather { indexing, .. } => indexing.axes.first().copied(),
            _ => None,
        };
        flow.nodes.iter().filter_map(rows).max()
    }

    /// Keeps what `ports` needs, with every constant computed. `ports` holds no nodes yet.
    pub fn finish(self, mut ports: Dataflow) -> Result<Dataflow> {
        self.keep_counter(&mut ports)?;
        // Earliest first, so that later ones build on the results.
        for (id, is_needed) in (0..).map(NodeId).zip(self.needed(&ports)) {
            if is_needed && self.is_constant(id) {
                self.fold(id)?;
            }
        }
        Ok(ports.with_needed_nodes(&self.0.borrow().nodes))
    }

    /// Per node: whether a tick computes or reads it for the results of `ports`.
    fn needed(&self, ports: &Dataflow) -> Vec<bool> {
        let builder = self.0.borrow();
        let mut needed = vec![false; builder.nodes.len()];
        let mut pending: Vec<NodeId> = ports.results().map(|result| result.start.node).collect();
        while let Some(id) = pending.pop() {
            if !std::mem::replace(&mut needed[id.index()], true) && !builder.is_constant[id.index()] {
                pending.extend(builder.nodes[id.index()].op.reads());
            }
        }
        needed
    }

    /// One element of a node, as a scalar.
    fn element_at(&self, at: Source) -> Value {
        let dtype = self.0.borrow().nodes[at.node.index()].dtype;
        Value::new(self.clone(), dtype, View::packed(at, &[]))
    }

    fn push(&self, op: Op, dtype: DType, shape: &[usize]) -> Result<Value> {
        let len = limits::element_count(shape)?;
        let op = if len == 0 && !matches!(op, Op::Input) { Op::Constant(Bytes::new()) } else { op };
        let builder = &mut *self.0.borrow_mut();
        if builder.nodes.len() >= limits::OPERATIONS {
            let most = limits::OPERATIONS;
            return Err(Error::native_limit(format!(
                "the pipeline lowers to over {most} operations; shorten its sequences"
            )));
        }
        if let Op::Copy(runs) = &op {
            builder.run_count += runs.len();
            runs::check_run_count(builder.run_count)?;
        }
        let reads = op.reads();
        let is_constant = !matches!(op, Op::Input | Op::Segment(..) | Op::Foreign(..))
            && reads.iter().all(|read| builder.is_constant[read.index()]);
        let is_rounded = !is_constant && matches!(op, Op::Map(..)) && matches!(dtype, DType::F16 | DType::BF16);
        let inherited = reads.iter().filter_map(|read| builder.precision[read.index()]);
        let precision = inherited.chain(is_rounded.then_some(dtype)).max_by_key(|&dtype| dtype == DType::BF16);
        builder.precision.push(precision);
        let id = NodeId(builder.nodes.len() as u32);
        builder.is_constant.push(is_constant);
        builder.nodes.push(Node { op, dtype, len, origin: builder.origin.clone() });
        Ok(Value::new(self.clone(), dtype, View::packed(Source::start_of(id), shape)))
    }

    fn is_constant(&self, id: NodeId) -> bool {
        self.0.borrow().is_constant[id.index()]
    }
}
