//! The peer: ONNX Runtime at its best, with one thread, every optimisation, and buffers bound once.

use std::path::Path;
use std::ptr::null;

use ort::AsPointer;
use ort::environment::Environment;
use ort::memory::{Allocator, MemoryInfo};
use ort::session::builder::GraphOptimizationLevel;
use ort::session::{IoBinding, Session};
use ort::value::{DynTensor, Shape};

/// Once for a process, and not in one where Spinal uses ONNX Runtime too.
pub fn start(library: &Path) -> Environment {
    let environment = ort::init_from(library).unwrap().with_telemetry(false).build().unwrap();
    environment.set_log_level(ort::logging::LogLevel::Error);
    environment
}

pub struct Model {
    binding: IoBinding,
    session: Session,
}

impl Model {
    /// Loads a model and runs it once.
    pub fn load(environment: &Environment, path: &Path) -> Self {
        let builder =
            Session::builder(environment).unwrap().with_intra_threads(1).unwrap().with_inter_threads(1).unwrap();
        let session =
            builder.with_optimization_level(GraphOptimizationLevel::All).unwrap().commit_from_file(path).unwrap();
        let (mut binding, mut random) = (session.create_binding().unwrap(), fastrand::Rng::with_seed(0));
        for input in session.inputs() {
            let shape = Shape::new(input.dtype().tensor_shape().unwrap().iter().map(|&len| len.max(1)));
            let mut tensor =
                DynTensor::new(&Allocator::default(), input.dtype().tensor_type().unwrap(), shape).unwrap();
            if let Ok((_, values)) = tensor.try_extract_tensor_mut::<f32>() {
                values.fill_with(|| random.f32() - 0.5);
            }
            binding.bind_input(input.name(), &tensor).unwrap();
        }
        // The first run makes each output's buffer, and the binding keeps it.
        for output in session.outputs() {
            binding.bind_output_to_device(output.name(), &MemoryInfo::default()).unwrap();
        }
        let mut model = Self { binding, session };
        model.run();
        model
    }

    /// Calls the C API itself, so that the peer does not pay for a wrapper.
    pub fn run(&mut self) {
        // SAFETY: the session and its binding are live.
        let status = unsafe { (ort::api().RunWithBinding)(self.session.ptr().cast_mut(), null(), self.binding.ptr()) };
        assert!(status.0.is_null(), "ONNX Runtime failed");
    }
}
