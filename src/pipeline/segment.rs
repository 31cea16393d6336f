//! One Warp segment by itself, for a host that runs the rest of the model.

use std::sync::Arc;

use bytes::Bytes;

use super::load::evaluate;
use crate::backend::cpu::{Isa, Machine, Program, SegmentCompiler};
use crate::error::{Message, Result, bail, ensure, error};
use crate::graph::{Dataflow, Graph, Value};
use crate::plan::Plan;
use crate::tensor::DType;
use crate::warp::{Binding, Segment};

/// A compiled segment with its memory, which lasts from one run to the next.
pub(crate) struct LoneSegment {
    inputs: Vec<Option<Binding>>,
    outputs: Vec<Option<Binding>>,
    program: Arc<Program>,
    machine: Machine,
    /// Why a run stopped after it may have changed the memory.
    fault: Option<String>,
}

/// A packed tensor's type and bytes.
pub(crate) type Elements<'a> = (DType, &'a [u8]);

impl LoneSegment {
    pub fn new(archive: &[u8], runtime_metadata: &str) -> Result<Self> {
        crate::stack::on_large_stack(|| Self::compile(archive, runtime_metadata))
    }

    fn compile(archive: &[u8], runtime_metadata: &str) -> Result<Self> {
        let segment = Segment::parse(&Bytes::copy_from_slice(archive), runtime_metadata)?;
        segment.warnings.iter().for_each(|warning| log::warn!("{warning}"));
        let (graph, inputs, outputs) = (Graph::new(evaluate, 0), segment.inputs.clone(), segment.outputs.clone());
        let declare = |input: &Option<Binding>| match input {
            Some(input) => graph.input(input.dtype, &input.shape),
            None => graph.input(DType::U8, &[0]),
        };
        let values = inputs.iter().map(declare).collect::<Result<Vec<_>>>()?;
        let results = graph.segment(segment, &values)?;
        let ports = Dataflow {
            inputs: values.iter().map(Value::node).collect(),
            outputs: results.iter().flatten().map(Value::span).collect::<Result<_>>()?,
            ..Dataflow::default()
        };
        let plan = Plan::new(graph.finish(ports)?, Default::default())?;
        let program =
            Arc::new(Program::compile(plan, Isa::detect(0), Default::default(), &mut SegmentCompiler::new(None))?);
        let machine = Machine::new(program.clone(), &|_, _, _| bail!(Internal, "a segment holds a foreign call"))?;
        Ok(Self { inputs, outputs, program, machine, fault: None })
    }

    /// Runs it once. Returns each output's shape and elements, which are absent if the output is masked.
    pub fn run(&mut self, inputs: &[Elements]) -> Result<impl Iterator<Item = Option<(&[usize], Elements<'_>)>>> {
        if let Some(fault) = &self.fault {
            bail!(Faulted, "an earlier run left its memory half written ({fault}); create a new session");
        }
        ensure!(
            inputs.len() == self.inputs.len(),
            InvalidFile,
            "the segment describes {} inputs but is given {}; export the pipeline again",
            self.inputs.len(),
            inputs.len()
        );
        let layout = &self.program.layout;
        for (position, (&(dtype, bytes), recorded)) in inputs.iter().zip(&self.inputs).enumerate() {
            let (Some(recorded), place) = (recorded, layout.inputs[position].clone()) else { continue };
            ensure!(
                dtype == recorded.dtype && bytes.len() == place.len(),
                TensorMismatch,
                "input {position} holds {} of {dtype}, but the segment was recorded with {} {:?}; pass that",
                bytes.len() / dtype.size(),
                recorded.dtype,
                recorded.shape
            );
            self.machine.memory_mut()[place].copy_from_slice(bytes);
        }

        let mut message = Message::default();
        if let Err(failure) = self.machine.run(&mut |line| log::info!("{line}"), &mut message) {
            self.fault = failure.segments_changed.then(|| message.as_str().into());
            return Err(error!(TickFailed, "{}", message.as_str()));
        }
        let (memory, mut places) = (self.machine.memory(), layout.outputs.iter());
        Ok(self.outputs.iter().map(move |output| {
            let output = output.as_ref()?;
            Some((&output.shape[..], (output.dtype, &memory[places.next()?.clone()])))
        }))
    }
}
