//! Pipelines
//!
//! A pipeline is loaded, compiled and immutable. Any number of threads may use it at once.

use std::ffi::{CString, c_char, c_void};

use super::boundary::{
    Growable, array, borrow, c_string, create, free, growable, known_flags, path, produce, required, setup, text,
};
use super::errors::spinal_status;
use super::tensors::{dtype_code, spinal_dtype, spinal_mapping, take_mapping};
use crate::error::{Error, Message, Result, Status, bail, error};
use crate::instance::{ActiveGuards, Side};
use crate::{Device, Engine, LoadOptions, Pipeline, Port, Role, Tolerance, WeightType};

/// What runs the networks.
pub type spinal_engine = i32;
/// Spinal itself, and ONNX Runtime for what it cannot run.
pub const SPINAL_ENGINE_AUTO: spinal_engine = 0;
/// Spinal alone. A pipeline that would not be real-time is refused.
pub const SPINAL_ENGINE_NATIVE: spinal_engine = 1;
/// ONNX Runtime.
pub const SPINAL_ENGINE_ORT: spinal_engine = 2;

/// Where a pipeline runs. One that is absent gives SPINAL_NO_DEVICE, never a fallback.
pub type spinal_device = i32;
pub const SPINAL_DEVICE_CPU: spinal_device = 0;
pub const SPINAL_DEVICE_CUDA: spinal_device = 1;

/// How the weights that files hold as float32 are kept.
pub type spinal_weights = i32;
pub const SPINAL_WEIGHTS_F32: spinal_weights = 0;
/// Rounded to 16-bit integers, with a scale for each output column. A tick still computes in float32.
pub const SPINAL_WEIGHTS_INT16: spinal_weights = 1;

/// A load flag: use an ONNX Runtime that may upload telemetry, though ORT_DISABLE_TELEMETRY=1 is not set.
pub const SPINAL_LOAD_ACCEPT_ORT_TELEMETRY: u32 = 1;
/// A load flag: let a description or a model name files outside its folder.
pub const SPINAL_LOAD_ALLOW_OUTSIDE_PATHS: u32 = 2;
/// A load flag: use no SIMD instructions.
pub const SPINAL_LOAD_PORTABLE: u32 = 4;
/// A load flag: give a model the recipe that its config or its metadata holds.
pub const SPINAL_LOAD_RECIPE: u32 = 8;

/// The shape of a model's input, where its file leaves that open.
#[repr(C)]
pub struct spinal_input_shape {
    pub input: *const c_char,
    pub shape: *const i64,
    pub ndim: usize,
}

/// An output that becomes an input's value at the next tick.
#[repr(C)]
pub struct spinal_feedback {
    pub output: *const c_char,
    pub input: *const c_char,
}

/// How to load. Wherever they are taken, null means the defaults, which are all zero.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct spinal_load_options {
    pub struct_size: usize,
    /// The length of a bare model's symbolic batch axis; 0 means 1.
    pub batch: usize,
    pub engine: spinal_engine,
    pub device: spinal_device,
    /// Which CUDA device.
    pub device_index: u32,
    /// Any of SPINAL_LOAD_*.
    pub flags: u32,
    /// The path of libonnxruntime, or null to look for it.
    pub ort_library: *const c_char,
    /// The state of a bare model, which has no description to wire it.
    pub feedback: *const spinal_feedback,
    pub feedback_count: usize,
    /// How often the loops of one Warp operation may turn before its tick fails; 0 means the default.
    pub loop_budget: u64,
    /// For a recipe that names no joints: the robot's, in its order.
    pub joint_names: *const *const c_char,
    pub joint_name_count: usize,
    /// For a TorchScript model, or one with symbolic axes.
    pub shapes: *const spinal_input_shape,
    pub shape_count: usize,
    /// Where the models' random numbers start.
    pub seed: u64,
    /// The threads that share each instance's large steps, with the one that ticks; 0 means 1.
    pub threads: usize,
    /// The other threads, the workers, are each pinned to the next of these CPUs, if there are any.
    pub worker_cpus: *const u32,
    pub worker_cpu_count: usize,
    /// The workers' SCHED_FIFO priority, or 0. Give them the loop's, since it waits for them.
    pub worker_priority: i32,
    pub weights: spinal_weights,
    /// The most bytes of working memory that an instance may have; 0 means 1 GiB.
    pub arena_limit: usize,
    /// A robot's file, or any other YAML file, whose `guards` section the pipeline's instances start with; or null.
    pub guards: *const c_char,
}

/// One file of a pipeline's folder, in memory.
#[repr(C)]
pub struct spinal_file {
    pub name: *const c_char,
    pub data: *const c_void,
    pub size: usize,
}

/// A pipeline as a whole.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct spinal_pipeline_info {
    pub struct_size: usize,
    pub input_count: usize,
    pub output_count: usize,
    /// The rate in Hz that the description gives, or 0.
    pub frequency: f64,
    /// What loading warned of. The texts last as long as the pipeline's handle.
    pub warnings: *const *const c_char,
    pub warning_count: u32,
    /// 1 if a tick never allocates, locks or enters the kernel, except to wake or await its workers; else 0.
    pub is_real_time: u32,
    /// The names of a robot's modes. Any other pipeline has none.
    pub modes: *const *const c_char,
    pub mode_count: usize,
    /// 64 hexadecimal digits that identify the models, their ports and their wiring, however they were compiled. The
    /// text lasts as long as the pipeline's handle.
    pub fingerprint: *const c_char,
}

/// What a port holds, whichever dialect its kind is written in. Velocities and accelerations are in the body's own
/// frame; positions and rotations in the world's. More may be added: treat those as SPINAL_ROLE_OTHER.
pub type spinal_role = i32;
pub const SPINAL_ROLE_OTHER: spinal_role = 0;
pub const SPINAL_ROLE_JOINT_POSITION: spinal_role = 1;
pub const SPINAL_ROLE_JOINT_VELOCITY: spinal_role = 2;
pub const SPINAL_ROLE_JOINT_EFFORT: spinal_role = 3;
pub const SPINAL_ROLE_KP: spinal_role = 4;
pub const SPINAL_ROLE_KD: spinal_role = 5;
pub const SPINAL_ROLE_POSITION: spinal_role = 6;
pub const SPINAL_ROLE_ROTATION: spinal_role = 7;
pub const SPINAL_ROLE_LINEAR_VELOCITY: spinal_role = 8;
pub const SPINAL_ROLE_ANGULAR_VELOCITY: spinal_role = 9;
pub const SPINAL_ROLE_LINEAR_ACCELERATION: spinal_role = 10;
/// A position and a rotation.
pub const SPINAL_ROLE_POSE: spinal_role = 11;
/// A linear and an angular velocity.
pub const SPINAL_ROLE_TWIST: spinal_role = 12;
pub const SPINAL_ROLE_IMAGE: spinal_role = 13;
/// A robot's output that is 1 for its present mode, and 0 for the others.
pub const SPINAL_ROLE_MODE: spinal_role = 14;
/// A robot's input that one of its feeds gives. In a loop, give it no writer and no binding.
pub const SPINAL_ROLE_FED: spinal_role = 15;

pub(super) fn role_code(role: Role) -> spinal_role {
    match role {
        Role::Other => SPINAL_ROLE_OTHER,
        Role::JointPosition => SPINAL_ROLE_JOINT_POSITION,
        Role::JointVelocity => SPINAL_ROLE_JOINT_VELOCITY,
        Role::JointEffort => SPINAL_ROLE_JOINT_EFFORT,
        Role::Kp => SPINAL_ROLE_KP,
        Role::Kd => SPINAL_ROLE_KD,
        Role::Position => SPINAL_ROLE_POSITION,
        Role::Rotation => SPINAL_ROLE_ROTATION,
        Role::LinearVelocity => SPINAL_ROLE_LINEAR_VELOCITY,
        Role::AngularVelocity => SPINAL_ROLE_ANGULAR_VELOCITY,
        Role::LinearAcceleration => SPINAL_ROLE_LINEAR_ACCELERATION,
        Role::Pose => SPINAL_ROLE_POSE,
        Role::Twist => SPINAL_ROLE_TWIST,
        Role::Image => SPINAL_ROLE_IMAGE,
        Role::Mode => SPINAL_ROLE_MODE,
        Role::Fed => SPINAL_ROLE_FED,
    }
}

/// A port flag: it says what should be, and not what is.
pub const SPINAL_PORT_COMMAND: u32 = 1;
/// A port flag: the guards that the pipeline was loaded with say how old this input may be.
pub const SPINAL_PORT_HAS_MAX_AGE: u32 = 2;
/// A port flag: they give this output safe values.
pub const SPINAL_PORT_HAS_SAFE_VALUES: u32 = 4;

/// An input or an output. Its pointers last as long as the pipeline's handle.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct spinal_port_info {
    pub struct_size: usize,
    /// "node/port", or the tensor's own name for a bare model.
    pub name: *const c_char,
    /// The name within its node.
    pub short_name: *const c_char,
    /// What it means, such as "state/joint/position", or null.
    pub kind: *const c_char,
    pub shape: *const i64,
    pub ndim: i32,
    pub dtype: spinal_dtype,
    pub element_count: usize,
    pub byte_count: usize,
    /// 1 if the description marks it as a setpoint; else 0.
    pub is_setpoint: u32,
    /// The axis whose rows are successive instants, or -1.
    pub temporal_axis: i32,
    pub role: spinal_role,
    /// Any of SPINAL_PORT_*.
    pub flags: u32,
    /// The one body that a "frame/" kind names, or null for the robot's base.
    pub body: *const c_char,
    /// A name for each element, in order, if one axis holds them all; else null.
    pub element_names: *const *const c_char,
}

/// One axis of a port. Its pointers last as long as the pipeline's handle.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct spinal_axis_info {
    pub struct_size: usize,
    /// What it runs over, or null.
    pub kind: *const c_char,
    /// Its elements' names. There may be none or, in a faulty description, the wrong number.
    pub names: *const *const c_char,
    pub name_count: usize,
    /// The time between the rows of a temporal axis, or 0.
    pub period_ns: i64,
}

/// A float matches when |got - want| <= atol + rtol * |want|.
#[repr(C)]
pub struct spinal_tolerance {
    pub rtol: f64,
    pub atol: f64,
}

growable!(spinal_load_options, spinal_pipeline_info, spinal_port_info, spinal_axis_info);

/// A loaded pipeline.
pub struct spinal_pipeline {
    pub(super) pipeline: Pipeline,
    info: spinal_pipeline_info,
    inputs: Vec<Labels>,
    outputs: Vec<Labels>,
    _storage: Storage,
}

type Labels = (spinal_port_info, Vec<spinal_axis_info>);

/// Owns what the infos point to.
#[derive(Default)]
struct Storage {
    texts: Vec<CString>,
    lists: Vec<Vec<*const c_char>>,
    shapes: Vec<Vec<i64>>,
}

impl Storage {
    fn text(&mut self, text: Option<&String>) -> *const c_char {
        let Some(text) = text else { return std::ptr::null() };
        self.texts.push(c_string(text));
        self.texts[self.texts.len() - 1].as_ptr()
    }

    fn list(&mut self, texts: &[String]) -> *const *const c_char {
        let list: Vec<_> = texts.iter().map(|text| self.text(Some(text))).collect();
        let pointer = if list.is_empty() { std::ptr::null() } else { list.as_ptr() };
        self.lists.push(list);
        pointer
    }

    fn labels(&mut self, port: &Port, flags: u32) -> Labels {
        self.shapes.push(port.shape.iter().map(|&length| length as i64).collect());
        let info = spinal_port_info {
            struct_size: 0,
            name: self.text(Some(&port.name)),
            short_name: self.text(Some(&port.short_name)),
            kind: self.text(port.kind.as_ref()),
            shape: self.shapes[self.shapes.len() - 1].as_ptr(),
            ndim: port.shape.len() as i32,
            dtype: dtype_code(port.dtype),
            element_count: port.element_count(),
            byte_count: port.byte_count(),
            is_setpoint: port.is_setpoint.into(),
            temporal_axis: port.axes.iter().position(|axis| axis.is_temporal).map_or(-1, |axis| axis as i32),
            role: role_code(port.role()),
            flags: flags | if port.is_command() { SPINAL_PORT_COMMAND } else { 0 },
            body: self.text(port.body().map(String::from).as_ref()),
            element_names: self.list(port.element_names().unwrap_or_default()),
        };
        let axes = port.axes.iter().map(|axis| spinal_axis_info {
            struct_size: 0,
            kind: self.text(axis.kind.as_ref()),
            names: self.list(&axis.names),
            name_count: axis.names.len(),
            period_ns: axis.period.map_or(0, |seconds| (seconds * 1e9).round() as i64),
        });
        (info, axes.collect())
    }
}

impl spinal_pipeline {
    pub(super) fn new(pipeline: Pipeline) -> Self {
        let mut storage = Storage::default();
        let info = spinal_pipeline_info {
            struct_size: 0,
            input_count: pipeline.inputs().len(),
            output_count: pipeline.outputs().len(),
            frequency: pipeline.frequency().unwrap_or(0.0),
            warnings: storage.list(pipeline.warnings()),
            warning_count: pipeline.warnings().len() as u32,
            is_real_time: pipeline.is_real_time().into(),
            modes: storage.list(pipeline.modes()),
            mode_count: pipeline.modes().len(),
            fingerprint: storage.text(Some(&pipeline.fingerprint_text())),
        };
        let guards = ActiveGuards::defaults(&pipeline);
        let ages = guards.settings.inputs.iter().map(|input| u32::from(input.is_age_given) * SPINAL_PORT_HAS_MAX_AGE);
        let inputs = pipeline.inputs().iter().zip(ages).map(|(port, flags)| storage.labels(port, flags)).collect();
        let safe = guards.has_safe_values.iter().map(|&has| u32::from(has) * SPINAL_PORT_HAS_SAFE_VALUES);
        let outputs = pipeline.outputs().iter().zip(safe).map(|(port, flags)| storage.labels(port, flags)).collect();
        Self { pipeline, info, inputs, outputs, _storage: storage }
    }

    fn labels(&self, side: Side, index: usize) -> Result<&Labels> {
        side.find(&self.pipeline, index)?;
        Ok(if side == Side::Input { &self.inputs[index] } else { &self.outputs[index] })
    }

    fn axis(&self, side: Side, index: usize, axis: usize) -> Result<spinal_axis_info> {
        let axes = &self.labels(side, index)?.1;
        axes.get(axis)
            .copied()
            .ok_or_else(|| error!(InvalidArgument, "there is no axis {axis}: the port has {}", axes.len()))
    }
}

pub(super) unsafe fn take_options(options: *const spinal_load_options) -> Result<LoadOptions> {
    let given = spinal_load_options::read(options)?;
    let known =
        SPINAL_LOAD_ACCEPT_ORT_TELEMETRY | SPINAL_LOAD_ALLOW_OUTSIDE_PATHS | SPINAL_LOAD_PORTABLE | SPINAL_LOAD_RECIPE;
    let flags = Message::capture(|message| known_flags(given.flags, known, message))?;
    let mut options = LoadOptions::new()
        .engine(match given.engine {
            SPINAL_ENGINE_AUTO => Engine::Auto,
            SPINAL_ENGINE_NATIVE => Engine::Native,
            SPINAL_ENGINE_ORT => Engine::Ort,
            other => bail!(InvalidArgument, "{other} is not a spinal_engine"),
        })
        .device(match given.device {
            SPINAL_DEVICE_CPU => Device::Cpu,
            SPINAL_DEVICE_CUDA => Device::Cuda(given.device_index),
            other => bail!(InvalidArgument, "{other} is not a spinal_device"),
        })
        .accept_ort_telemetry(flags & SPINAL_LOAD_ACCEPT_ORT_TELEMETRY != 0)
        .allow_outside_paths(flags & SPINAL_LOAD_ALLOW_OUTSIDE_PATHS != 0)
        .portable(flags & SPINAL_LOAD_PORTABLE != 0)
        .recipe(flags & SPINAL_LOAD_RECIPE != 0)
        .seed(given.seed)
        .threads(given.threads.max(1))
        .worker_cpus(array(given.worker_cpus, given.worker_cpu_count, "worker_cpus")?.iter().map(|&cpu| cpu as usize))
        .weights(match given.weights {
            SPINAL_WEIGHTS_F32 => WeightType::F32,
            SPINAL_WEIGHTS_INT16 => WeightType::Int16,
            other => bail!(InvalidArgument, "{other} is not a spinal_weights"),
        });
    if given.worker_priority != 0 {
        options = options.worker_priority(given.worker_priority);
    }
    if given.arena_limit != 0 {
        options = options.arena_limit(given.arena_limit);
    }
    if given.batch != 0 {
        options = options.batch(given.batch);
    }
    if given.loop_budget != 0 {
        options = options.loop_budget(given.loop_budget);
    }
    if !given.guards.is_null() {
        options = options.guards(path(given.guards, "guards")?);
    }
    if !given.ort_library.is_null() {
        options = options.ort_library(path(given.ort_library, "ort_library")?);
    }
    for pair in array(given.feedback, given.feedback_count, "feedback")? {
        options = options.feedback(text(pair.output, "feedback.output")?, text(pair.input, "feedback.input")?);
    }
    for given in array(given.shapes, given.shape_count, "shapes")? {
        let length =
            |&len: &i64| usize::try_from(len).map_err(|_| error!(InvalidArgument, "{len} in shapes is no length"));
        let shape = array(given.shape, given.ndim, "shapes.shape")?.iter().map(length).collect::<Result<Vec<_>>>()?;
        options = options.shape(text(given.input, "shapes.input")?, &shape);
    }
    let names = array(given.joint_names, given.joint_name_count, "joint_names")?.iter();
    Ok(options.joint_names(names.map(|&name| text(name, "joint_names")).collect::<Result<Vec<_>>>()?))
}

/// Fills in the defaults. Real-time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_load_options_init(options: *mut spinal_load_options, size: usize) -> spinal_status {
    Growable::init(options, size)
}

/// Loads a policy's folder, its description, recipe or config, a bare model, or a robot's file. The caller frees the
/// pipeline. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_pipeline_load(
    path: *const c_char,
    options: *const spinal_load_options,
    pipeline: *mut *mut spinal_pipeline,
) -> spinal_status {
    setup(|| {
        create(pipeline, "pipeline", || {
            take_options(options)?.load(self::path(path, "path")?).map(spinal_pipeline::new)
        })
    })
}

/// Loads a folder's files from memory, with no file system. They are not needed after the call. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_pipeline_load_from_memory(
    files: *const spinal_file,
    file_count: usize,
    options: *const spinal_load_options,
    pipeline: *mut *mut spinal_pipeline,
) -> spinal_status {
    setup(|| {
        let file = |file: &spinal_file| {
            Ok((text(file.name, "file.name")?, array(file.data.cast::<u8>(), file.size, "file.data")?))
        };
        let files = array(files, file_count, "files")?.iter().map(file).collect::<Result<Vec<_>>>()?;
        create(pipeline, "pipeline", || take_options(options)?.load_from_memory(&files).map(spinal_pipeline::new))
    })
}

/// Frees the handle. Its instances keep the weights and code alive for themselves. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_pipeline_free(pipeline: *mut spinal_pipeline) {
    free(pipeline);
}

/// Prepares the struct for a getter. Real-time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_pipeline_info_init(info: *mut spinal_pipeline_info, size: usize) -> spinal_status {
    Growable::init(info, size)
}

/// Prepares the struct for a getter. Real-time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_port_info_init(info: *mut spinal_port_info, size: usize) -> spinal_status {
    Growable::init(info, size)
}

/// Prepares the struct for a getter. Real-time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_axis_info_init(info: *mut spinal_axis_info, size: usize) -> spinal_status {
    Growable::init(info, size)
}

/// Describes the pipeline. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_pipeline_get_info(
    pipeline: *const spinal_pipeline,
    info: *mut spinal_pipeline_info,
) -> spinal_status {
    setup(|| borrow(pipeline, "pipeline")?.info.write(info))
}

/// Finds an input's index by "node/port", or by "port" alone if that is unique. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_pipeline_find_input(
    pipeline: *const spinal_pipeline,
    name: *const c_char,
    input: *mut usize,
) -> spinal_status {
    setup(|| produce(input, "input", || borrow(pipeline, "pipeline")?.pipeline.find_input(text(name, "name")?)))
}

/// Finds an output's index in the same way. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_pipeline_find_output(
    pipeline: *const spinal_pipeline,
    name: *const c_char,
    output: *mut usize,
) -> spinal_status {
    setup(|| produce(output, "output", || borrow(pipeline, "pipeline")?.pipeline.find_output(text(name, "name")?)))
}

/// Describes an input. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_pipeline_get_input(
    pipeline: *const spinal_pipeline,
    input: usize,
    info: *mut spinal_port_info,
) -> spinal_status {
    setup(|| borrow(pipeline, "pipeline")?.labels(Side::Input, input)?.0.write(info))
}

/// Describes an output. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_pipeline_get_output(
    pipeline: *const spinal_pipeline,
    output: usize,
    info: *mut spinal_port_info,
) -> spinal_status {
    setup(|| borrow(pipeline, "pipeline")?.labels(Side::Output, output)?.0.write(info))
}

/// Describes one axis of an input. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_pipeline_get_input_axis(
    pipeline: *const spinal_pipeline,
    input: usize,
    axis: usize,
    info: *mut spinal_axis_info,
) -> spinal_status {
    setup(|| borrow(pipeline, "pipeline")?.axis(Side::Input, input, axis)?.write(info))
}

/// Describes one axis of an output. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_pipeline_get_output_axis(
    pipeline: *const spinal_pipeline,
    output: usize,
    axis: usize,
    info: *mut spinal_axis_info,
) -> spinal_status {
    setup(|| borrow(pipeline, "pipeline")?.axis(Side::Output, output, axis)?.write(info))
}

/// Says which of the robot's elements an output drives: for each of the mapping's names, `driven` gets 1 or 0. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_pipeline_find_driven(
    pipeline: *const spinal_pipeline,
    output: usize,
    mapping: *const spinal_mapping,
    driven: *mut u8,
) -> spinal_status {
    setup(|| {
        let driven = required(driven, "driven")?;
        let found =
            take_mapping(mapping)?.driven(Side::Output.find(&borrow(pipeline, "pipeline")?.pipeline, output)?)?;
        found.into_iter().enumerate().for_each(|(name, is_driven)| driven.add(name).write(is_driven.into()));
        Ok(())
    })
}

/// Replays a trace or a recording on an instance of its own, as a self-test before motors are enabled. A null `trace`
/// is trace.safetensors beside the pipeline. A null `tolerance` is 1e-4 (2e-3 for float16), or none for a recording.
/// SPINAL_TRACE_MISMATCH comes with the tick, port, element and both values. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_pipeline_verify(
    pipeline: *const spinal_pipeline,
    trace: *const c_char,
    tolerance: *const spinal_tolerance,
) -> spinal_status {
    setup(|| {
        let trace = (!trace.is_null()).then(|| path(trace, "trace")).transpose()?;
        let tolerance = tolerance.as_ref().map(|given| Tolerance { rtol: Some(given.rtol), atol: Some(given.atol) });
        let report = borrow(pipeline, "pipeline")?.pipeline.verify(trace, tolerance.unwrap_or_default())?;
        report.notes.iter().for_each(|note| log::warn!("{note}"));
        let problem = report.mismatch.map(|mismatch| mismatch.to_string()).or(report.failure);
        problem.map_or(Ok(()), |problem| Err(Error::new(Status::TraceMismatch, problem)))
    })
}
