//! One typed, statically shaped dataflow graph for the whole pipeline.
//!
//! Importers build it through [`Value`], a strided view of a node. Views cost nothing until an operation needs
//! adjacent elements. The operators of every file format are written once, on `Value`, in [`ops`].

mod dataflow;
mod node;
pub(crate) mod ops;
mod runs;
mod value;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
pub(crate) use dataflow::{Dataflow, Span, State};
pub(crate) use node::*;
pub(crate) use runs::{Run, RunIndex, Runs};
pub(crate) use value::{Value, View};

use crate::error::{Context, Result, ensure};
use crate::limits;
use crate::tensor::{DType, Scalar, with_scalar};
use crate::warp::Segment;

/// Computes the one output of a dataflow that has no inputs.
pub(crate) type Evaluator = fn(Dataflow) -> Result<Bytes>;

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
    evaluate: Evaluator,
    run_count: usize,
    foldable_bytes: usize,
}

impl Graph {
    pub fn new(evaluate: Evaluator) -> Self {
        Self(Rc::new(RefCell::new(Builder {
            nodes: Vec::new(),
            is_constant: Vec::new(),
            copies: HashMap::new(),
            origin: Arc::default(),
            evaluate,
            run_count: 0,
            foldable_bytes: limits::FOLDED_BYTES,
        })))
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
        self.0.borrow_mut().foldable_bytes += 2 * wanted;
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

    /// Keeps what `ports` needs, with every constant computed. `ports` holds no nodes yet.
    pub fn finish(self, ports: Dataflow) -> Result<Dataflow> {
        let mut seen = vec![false; self.0.borrow().nodes.len()];
        let mut pending: Vec<NodeId> = ports.results().map(|result| result.start.node).collect();
        let mut constants = Vec::new();
        while let Some(id) = pending.pop() {
            if std::mem::replace(&mut seen[id.index()], true) {
            } else if self.is_constant(id) {
                constants.push(id);
            } else {
                pending.extend(self.0.borrow().nodes[id.index()].op.reads());
            }
        }
        // Earliest first, so that later ones build on the results.
        constants.sort_unstable();
        constants.into_iter().try_for_each(|id| self.fold(id).map(drop))?;
        Ok(ports.with_needed_nodes(&self.0.borrow().nodes))
    }

    fn push(&self, op: Op, dtype: DType, shape: &[usize]) -> Result<Value> {
        let len = limits::element_count(shape)?;
        let op = if len == 0 && !matches!(op, Op::Input) { Op::Constant(Bytes::new()) } else { op };
        let builder = &mut *self.0.borrow_mut();
        ensure!(
            builder.nodes.len() < limits::OPERATIONS,
            LimitExceeded,
            "the pipeline lowers to over {} operations; shorten its sequences, or use the engine `ort`",
            limits::OPERATIONS
        );
        if let Op::Copy(runs) = &op {
            builder.run_count += runs.len();
            runs::check_run_count(builder.run_count)?;
        }
        let is_constant = !matches!(op, Op::Input | Op::Segment(..) | Op::Foreign(..))
            && op.reads().iter().all(|read| builder.is_constant[read.index()]);
        let id = NodeId(builder.nodes.len() as u32);
        builder.is_constant.push(is_constant);
        builder.nodes.push(Node { op, dtype, len, origin: builder.origin.clone() });
        Ok(Value::new(self.clone(), dtype, View::packed(Source::start_of(id), shape)))
    }

    fn is_constant(&self, id: NodeId) -> bool {
        self.0.borrow().is_constant[id.index()]
    }

    /// The bytes of a node that is known at load.
    fn fold(&self, id: NodeId) -> Result<Bytes> {
        let builder = &mut *self.0.borrow_mut();
        let node = &builder.nodes[id.index()];
        if let Op::Constant(data) = &node.op {
            return Ok(data.clone());
        }
        ensure!(
            node.byte_count() <= builder.foldable_bytes,
            LimitExceeded,
            "the constants that the model computes take over {} MiB more than its files; store them as weights",
            limits::FOLDED_BYTES >> 20
        );
        builder.foldable_bytes -= node.byte_count();
        let outputs = vec![Span { start: Source::start_of(id), len: node.len }];
        let flow = Dataflow { outputs, ..Dataflow::default() }.with_needed_nodes(&builder.nodes);
        let data = (builder.evaluate)(flow).at("computing a constant")?;
        builder.nodes[id.index()].op = Op::Constant(data.clone());
        Ok(data)
    }
}
