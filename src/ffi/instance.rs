//! Instances
//!
//! An instance is one robot's state. One thread at a time may use it; a second gets SPINAL_BUSY, with no message.
//! Only spinal_instance_trip may come from any thread at any time.

use std::ffi::{c_char, c_void};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use super::boundary::{Exclusive, Handle, borrow, create, free, present, setup, text};
use super::errors::spinal_status;
use super::pipeline::spinal_pipeline;
use super::tensors::{converts, read_tensor, spinal_mapping, take_mapping, take_tensor};
use crate::Instance;
use crate::error::{Message, Panic, Status, require};
use crate::tensor::dlpack::DLTensor;

/// How many sets of bindings an instance has. A tick names one, so double buffering costs nothing.
pub const SPINAL_BINDING_SETS: u32 = 8;
const _: () = assert!(SPINAL_BINDING_SETS as usize == crate::BINDING_SETS);

/// One robot's state, bindings and guards.
pub struct spinal_instance {
    instance: Exclusive<Instance>,
    pub(super) is_tripped: Arc<AtomicBool>,
}

impl From<Instance> for spinal_instance {
    fn from(instance: Instance) -> Self {
        Self { is_tripped: Arc::clone(&instance.is_tripped), instance: Exclusive::new(instance) }
    }
}

impl Handle for spinal_instance {
    type Object = Instance;
    const NAME: &'static str = "instance";

    fn exclusive(&self) -> &Exclusive<Instance> {
        &self.instance
    }

    fn message(instance: &mut Instance) -> &mut Message {
        &mut instance.message
    }

    #[inline]
    fn prepare(instance: &mut Instance) {
        instance.notice_trip();
    }

    fn after_panic(instance: &mut Instance, panic: &Panic) -> Status {
        instance.latch_panic(panic)
    }
}

/// Creates an instance in the pipeline's initial state, and touches all of its memory. The caller frees it. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_instance_create(
    pipeline: *const spinal_pipeline,
    instance: *mut *mut spinal_instance,
) -> spinal_status {
    setup(|| create(instance, "instance", || Ok(Instance::new(&borrow(pipeline, "pipeline")?.pipeline)?.into())))
}

/// Waits for its work, collects, closes its recording, and frees it. No other thread may be using it. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_instance_free(instance: *mut spinal_instance) {
    free(instance);
}

/// Explains the last call on this instance that failed. The text is the instance's, and changes when another fails.
/// Real-time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_instance_last_error(instance: *const spinal_instance) -> *const c_char {
    Handle::last_error(instance)
}

/// Has every tick on binding set `set` read an input from a tensor. Keep the data alive until it is replaced or unbound
/// and the operations that use it are complete; keep it unchanged while a tick is in flight. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_instance_bind_input(
    instance: *mut spinal_instance,
    set: u32,
    input: usize,
    tensor: *const DLTensor,
    mapping: *const spinal_mapping,
) -> spinal_status {
    spinal_instance::setup(instance, |it| {
        it.bind_input(set as usize, input, &read_tensor(tensor)?, &take_mapping(mapping)?)
    })
}

/// Has every tick on binding set `set` write an output to a tensor: new, held or safe. It is untouched until there are
/// such values, and may overlap a bound input. Keep the data alive as for an input. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_instance_bind_output(
    instance: *mut spinal_instance,
    set: u32,
    output: usize,
    tensor: *const DLTensor,
    mapping: *const spinal_mapping,
) -> spinal_status {
    spinal_instance::setup(instance, |it| {
        it.bind_output(set as usize, output, &read_tensor(tensor)?, &take_mapping(mapping)?)
    })
}

/// As spinal_instance_bind_input or spinal_instance_bind_output, for the port that is called "node/port", or "port" if
/// only one has that name. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_instance_bind_named(
    instance: *mut spinal_instance,
    set: u32,
    name: *const c_char,
    tensor: *const DLTensor,
    mapping: *const spinal_mapping,
) -> spinal_status {
    spinal_instance::setup(instance, |it| {
        it.bind_named(set as usize, text(name, "name")?, &read_tensor(tensor)?, &take_mapping(mapping)?)
    })
}

/// Gives SPINAL_UNBOUND, and names them, if any inputs are neither bound in binding set `set` nor written. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_instance_check_inputs(instance: *mut spinal_instance, set: u32) -> spinal_status {
    spinal_instance::setup(instance, |it| it.check_inputs(set as usize))
}

/// Has every tick on binding set `set` write its spinal_status to a tensor of one int32, where a consumer on the GPU
/// can see it. Keep the data alive as for an input. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_instance_bind_status(
    instance: *mut spinal_instance,
    set: u32,
    tensor: *const DLTensor,
) -> spinal_status {
    spinal_instance::setup(instance, |it| it.bind_status(set as usize, &read_tensor(tensor)?))
}

/// Forgets an input's tensor. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_instance_unbind_input(
    instance: *mut spinal_instance,
    set: u32,
    input: usize,
) -> spinal_status {
    spinal_instance::setup(instance, |it| it.unbind_input(set as usize, input))
}

/// Forgets an output's tensor. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_instance_unbind_output(
    instance: *mut spinal_instance,
    set: u32,
    output: usize,
) -> spinal_status {
    spinal_instance::setup(instance, |it| it.unbind_output(set as usize, output))
}

/// Forgets the status word's tensor. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_instance_unbind_status(instance: *mut spinal_instance, set: u32) -> spinal_status {
    spinal_instance::setup(instance, |it| it.unbind_status(set as usize))
}

/// Copies an input in; the tensor is free again on return. The values serve every tick until they are replaced or, if
/// the input is bound too, the next tick only. `flags` is 0 or SPINAL_CONVERT. Real-time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_instance_write(
    instance: *mut spinal_instance,
    input: usize,
    tensor: *const DLTensor,
    flags: u32,
) -> spinal_status {
    spinal_instance::real_time(instance, |it| {
        let (tensor, convert) = (take_tensor(tensor, &mut it.message)?, converts(flags, &mut it.message)?);
        it.write_tensor(input, &tensor, convert)
    })
}

/// Copies an output out, as it last left: new, held or safe. Until it has values it gives SPINAL_NOT_READY.
/// `flags` is 0 or SPINAL_CONVERT. Real-time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_instance_read(
    instance: *mut spinal_instance,
    output: usize,
    tensor: *const DLTensor,
    flags: u32,
) -> spinal_status {
    spinal_instance::real_time(instance, |it| {
        let (mut tensor, convert) = (take_tensor(tensor, &mut it.message)?, converts(flags, &mut it.message)?);
        it.read_tensor(output, &mut tensor, convert)
    })
}

/// Runs one tick on binding set 0. One that fails commits nothing: feedback is unchanged, and all outputs hold or take
/// their safe values. Real-time, if the pipeline is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_instance_step(instance: *mut spinal_instance) -> spinal_status {
    spinal_instance::real_time(instance, Instance::step)
}

/// Runs one tick on another binding set. Real-time, if the pipeline is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_instance_step_set(instance: *mut spinal_instance, set: u32) -> spinal_status {
    spinal_instance::real_time(instance, |it| it.step_set(set as usize))
}

/// As spinal_instance_step_set, for a host whose period varies. Rates and blends go by the time since the last step,
/// but by no more than the period of spinal_guards_set_period, so that a gap lets nothing jump. Real-time, if the
/// pipeline is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_instance_step_elapsed(
    instance: *mut spinal_instance,
    set: u32,
    elapsed_ns: i64,
) -> spinal_status {
    spinal_instance::real_time(instance, |it| {
        require!(elapsed_ns >= 0, it.message, InvalidArgument, "`elapsed_ns` is negative: {elapsed_ns}");
        it.step_elapsed(set as usize, Duration::from_nanos(elapsed_ns as u64))
    })
}

/// Repeats the tick on scratch state, so that the next real one finds its code and weights in the caches. Call it over
/// and over in the last moments before a tick that follows a sleep. Real-time, if the pipeline is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_instance_warm(instance: *mut spinal_instance) -> spinal_status {
    spinal_instance::real_time(instance, |it| {
        it.warm();
        Ok(())
    })
}

/// Returns to the initial state, and ends any fault. Bindings, written inputs and guards stay. Real-time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_instance_reset(instance: *mut spinal_instance) -> spinal_status {
    spinal_instance::real_time(instance, |it| {
        it.reset();
        Ok(())
    })
}

/// The bytes that a snapshot takes. They are the same for every instance of a pipeline. Real-time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_instance_snapshot_size(
    instance: *mut spinal_instance,
    size: *mut usize,
) -> spinal_status {
    spinal_instance::real_time(instance, |it| {
        present(size, "size", &mut it.message)?.write(it.snapshot_size());
        Ok(())
    })
}

/// Saves the whole state to the caller's buffer: feedback, the segments' memory, the last outputs, the blends' progress
/// and any fault. Real-time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_instance_save(
    instance: *mut spinal_instance,
    snapshot: *mut c_void,
    size: usize,
) -> spinal_status {
    spinal_instance::real_time(instance, |it| {
        let start = present(snapshot.cast::<u8>(), "snapshot", &mut it.message)?;
        it.save(std::slice::from_raw_parts_mut(start.as_ptr(), size.min(it.snapshot_size())))
    })
}

/// Returns to a saved state, its fault included. Like a reset, it ends an earlier trip. A snapshot that is
/// damaged, or from another pipeline, changes nothing. Real-time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_instance_restore(
    instance: *mut spinal_instance,
    snapshot: *const c_void,
    size: usize,
) -> spinal_status {
    spinal_instance::real_time(instance, |it| {
        let start = present(snapshot.cast::<u8>(), "snapshot", &mut it.message)?;
        it.restore(std::slice::from_raw_parts(start.as_ptr(), size.min(it.snapshot_size())))
    })
}

/// Delivers the ticks' log lines and runs the deleters of given tensors, on this thread. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_instance_collect(instance: *mut spinal_instance) -> spinal_status {
    // The instance is free again before any callback runs, so a slow one keeps no tick waiting.
    setup(|| spinal_instance::with(instance, |it| Ok(it.polled_collector())).map(|collector| collector.collect()))
}
