//! What the command feeds a pipeline, through tensors that are bound as a controller's would be.

use std::path::PathBuf;
use std::sync::Arc;

use half::{bf16, f16};
use spinal::{DType, Instance, Mapping, Pipeline, Port, Role, Tensor, Trace};

use crate::loading::Loading;
use crate::{Failure, Result};

/// Random inputs repeat after this many ticks.
const RANDOM_TICKS: usize = 16;

#[derive(clap::Args)]
pub struct TraceFlag {
    /// A trace whose inputs to feed, over and over [default: trace.safetensors beside the pipeline, if it is there]
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

/// What to feed when there is no trace.
#[derive(Clone, Copy, PartialEq)]
pub enum Otherwise {
    Zeros,
    Random,
}

#[derive(Clone)]
pub enum Source {
    Trace(Arc<Trace>),
    /// For each tick, each input's bytes.
    Made(Otherwise, Arc<[Vec<Vec<u8>>]>),
}

impl TraceFlag {
    pub fn source(&self, pipeline: &Pipeline, loading: &Loading, otherwise: Otherwise) -> Result<Source> {
        match &self.trace {
            Some(path) => Ok(Source::Trace(Trace::load(pipeline, path)?.into())),
            None => Ok(Source::usual(pipeline, otherwise, loading.has_guards(pipeline))),
        }
    }
}

fn put(dtype: DType, element: &mut [u8], value: f32) {
    match dtype {
        DType::F16 => element.copy_from_slice(&f16::from_f32(value).to_ne_bytes()),
        DType::BF16 => element.copy_from_slice(&bf16::from_f32(value).to_ne_bytes()),
        DType::F32 => element.copy_from_slice(&value.to_ne_bytes()),
        DType::F64 => element.copy_from_slice(&f64::from(value).to_ne_bytes()),
        _ => {}
    }
}

/// Floats from -1 to 1, and any bytes for an image. Other integers are 0, since they may be indices.
fn random_values(port: &Port, random: &mut fastrand::Rng) -> Vec<u8> {
    let mut bytes = vec![0; port.byte_count()];
    for element in bytes.chunks_exact_mut(port.dtype.size()) {
        put(port.dtype, element, 2.0 * random.f32() - 1.0);
        match port.dtype {
            DType::Bool => element[0] = random.bool().into(),
            DType::U8 => element[0] = random.u8(..),
            _ => {}
        }
    }
    bytes
}

/// No rotation at all, for a port that holds one and names its components.
fn upright(port: &Port) -> Option<Vec<u8>> {
    let w = [(Role::Rotation, 3), (Role::Pose, 6)].into_iter().find(|it| it.0 == port.role())?.1;
    let element = port.element_names()?.iter().position(|name| port.role().component(name) == Some(w))?;
    let mut bytes = vec![0; port.byte_count()];
    put(port.dtype, bytes.chunks_exact_mut(port.dtype.size()).nth(element)?, 1.0);
    Some(bytes)
}

impl Source {
    /// The trace beside a pipeline, or else made-up values.
    pub fn usual(pipeline: &Pipeline, otherwise: Otherwise, is_upright: bool) -> Self {
        // A trace that merely lies beside the pipeline may be another model's, or for another batch.
        match Trace::default_path(pipeline).ok().filter(|path| path.exists()).map(|path| Trace::load(pipeline, path)) {
            Some(Ok(trace)) => return Self::Trace(trace.into()),
            Some(Err(error)) => log::warn!("not using {error}"),
            None => {}
        }
        let mut random = fastrand::Rng::with_seed(0);
        let mut make = |port: &Port| match (upright(port).filter(|_| is_upright), otherwise) {
            (Some(bytes), _) => bytes,
            (None, Otherwise::Zeros) => vec![0; port.byte_count()],
            (None, Otherwise::Random) => random_values(port, &mut random),
        };
        let ticks = if otherwise == Otherwise::Random { RANDOM_TICKS } else { 1 };
        Self::Made(otherwise, (0..ticks).map(|_| pipeline.inputs().iter().map(&mut make).collect()).collect())
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Trace(_) => "trace",
            Self::Made(Otherwise::Zeros, _) => "zeros",
            Self::Made(Otherwise::Random, _) => "random",
        }
    }

    pub fn input(&self, input: usize, tick: usize) -> &[u8] {
        match self {
            Self::Trace(trace) => trace.input(input, tick).expect("the trace was loaded for this pipeline"),
            Self::Made(_, ticks) => &ticks[tick % ticks.len()][input],
        }
    }
}

/// A buffer for every port, bound to an instance.
pub struct Buffers {
    source: Source,
    inputs: Vec<Vec<u8>>,
    _outputs: Vec<Vec<u8>>,
}

impl Buffers {
    /// # Safety
    /// The result outlives every tick of the instance.
    pub unsafe fn bind(instance: &mut Instance, source: Source) -> Result<Self> {
        let pipeline = instance.pipeline().clone();
        let buffers = |ports: &[Port]| ports.iter().map(|port| vec![1; port.byte_count()]).collect::<Vec<_>>();
        let (mut inputs, mut outputs) = (buffers(pipeline.inputs()), buffers(pipeline.outputs()));
        // SAFETY: each buffer has its port's size, never moves, and is written only between ticks.
        unsafe {
            let tensor =
                |port: &Port, bytes: &mut Vec<u8>| Tensor::from_raw(bytes.as_mut_ptr(), port.dtype, &port.shape);
            for (input, (port, bytes)) in pipeline.inputs().iter().zip(&mut inputs).enumerate() {
                instance.bind_input(0, input, &tensor(port, bytes)?, &Mapping::new())?;
            }
            for (output, (port, bytes)) in pipeline.outputs().iter().zip(&mut outputs).enumerate() {
                instance.bind_output(0, output, &tensor(port, bytes)?, &Mapping::new())?;
            }
        }
        Ok(Self { source, inputs, _outputs: outputs })
    }

    pub fn fill(&mut self, tick: usize) {
        for (input, bytes) in self.inputs.iter_mut().enumerate() {
            bytes.clear();
            bytes.extend_from_slice(self.source.input(input, tick));
        }
    }
}

/// An instance with its buffers.
pub struct Bound {
    pub instance: Instance,
    pub buffers: Buffers,
}

impl Bound {
    pub fn new(pipeline: &Pipeline, source: Source) -> Result<Self> {
        let mut instance = Instance::new(pipeline)?;
        // SAFETY: the two are kept together.
        let buffers = unsafe { Buffers::bind(&mut instance, source) }?;
        Ok(Self { instance, buffers })
    }

    #[inline]
    pub fn step(&mut self) -> Result {
        self.instance.step().map_err(|_| Failure::outcome(self.instance.message()))
    }
}
