//! Guards and faults
//!
//! A spinal_guards is a full set of settings, which an instance or a loop copies. New settings skip a tick whose
//! inputs, outputs or feedback are not finite, and guard nothing else. Ages and deadlines are judged only in a loop.
//! Limits and blends shape what leaves, never the feedback.

use std::ffi::c_char;
use std::sync::atomic::Ordering;

use super::boundary::{
    Exclusive, Growable, Handle, array, borrow, create, duration, free, growable, handle, present, setup, silent, text,
    texts,
};
use super::errors::spinal_status;
use super::instance::spinal_instance;
use super::pipeline::spinal_pipeline;
use crate::error::{Message, Result, bail};
use crate::{Action, Cause, Fault, Guards, Instance, Values};

/// What a guard does about a breach.
pub type spinal_action = i32;
/// The guard does not look.
pub const SPINAL_ACTION_OFF: spinal_action = 0;
/// The tick goes on with the nearest value that is allowed: the limit, or else the last good value.
pub const SPINAL_ACTION_CLAMP: spinal_action = 1;
/// The tick commits nothing, and the outputs hold. The next tick is tried as usual.
pub const SPINAL_ACTION_SKIP: spinal_action = 2;
/// The tick commits nothing, and the outputs take their safe values, or hold, until the fault is cleared.
pub const SPINAL_ACTION_LATCH: spinal_action = 3;

/// Why a fault latched.
pub type spinal_cause = i32;
/// No fault stands.
pub const SPINAL_CAUSE_NONE: spinal_cause = 0;
pub const SPINAL_CAUSE_NON_FINITE_INPUT: spinal_cause = 1;
pub const SPINAL_CAUSE_NON_FINITE_OUTPUT: spinal_cause = 2;
pub const SPINAL_CAUSE_NON_FINITE_STATE: spinal_cause = 3;
pub const SPINAL_CAUSE_LIMIT: spinal_cause = 4;
pub const SPINAL_CAUSE_RATE: spinal_cause = 5;
pub const SPINAL_CAUSE_STALE_INPUT: spinal_cause = 6;
pub const SPINAL_CAUSE_STALE_OUTPUT: spinal_cause = 7;
pub const SPINAL_CAUSE_DEADLINE: spinal_cause = 8;
pub const SPINAL_CAUSE_TRIPPED: spinal_cause = 9;
pub const SPINAL_CAUSE_FAILED_TICK: spinal_cause = 10;
/// The GPU or its driver failed.
pub const SPINAL_CAUSE_DEVICE_FAULT: spinal_cause = 12;
pub const SPINAL_CAUSE_INPUT_LIMIT: spinal_cause = 13;
/// The fault's value is the length.
pub const SPINAL_CAUSE_NOT_UNIT_LENGTH: spinal_cause = 14;
/// The fault's value is the angle in radians.
pub const SPINAL_CAUSE_TILT: spinal_cause = 15;
/// A defect in Spinal cut a tick short.
pub const SPINAL_CAUSE_PANIC: spinal_cause = 16;

/// Numbers for a port's elements; they are copied. With `names`, there is one for each of the robot's names, matched
/// as in a spinal_mapping. Without, there is one for all, one for each place along the last axis, or one for each.
#[repr(C)]
pub struct spinal_values {
    pub values: *const f64,
    pub count: usize,
    pub names: *const *const c_char,
}

/// A latched fault.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct spinal_fault {
    pub struct_size: usize,
    pub cause: spinal_cause,
    /// 1 if only a reset or a restore ends the fault, as when a Warp segment's own memory may have changed.
    pub needs_reset: u32,
    /// The number of the tick, counted from 0.
    pub tick: u64,
    /// The index of the input, output or feedback value that the cause is about, or -1.
    pub port: i64,
    /// The element within it, counted row by row in the port's order, or -1.
    pub element: i64,
    /// That element's value.
    pub value: f64,
}

growable!(spinal_fault);

fn cause_code(cause: Cause) -> spinal_cause {
    match cause {
        Cause::NonFiniteInput => SPINAL_CAUSE_NON_FINITE_INPUT,
        Cause::NonFiniteOutput => SPINAL_CAUSE_NON_FINITE_OUTPUT,
        Cause::NonFiniteState => SPINAL_CAUSE_NON_FINITE_STATE,
        Cause::Limit => SPINAL_CAUSE_LIMIT,
        Cause::Rate => SPINAL_CAUSE_RATE,
        Cause::StaleInput => SPINAL_CAUSE_STALE_INPUT,
        Cause::StaleOutput => SPINAL_CAUSE_STALE_OUTPUT,
        Cause::Deadline => SPINAL_CAUSE_DEADLINE,
        Cause::Tripped => SPINAL_CAUSE_TRIPPED,
        Cause::DeviceFault => SPINAL_CAUSE_DEVICE_FAULT,
        Cause::InputLimit => SPINAL_CAUSE_INPUT_LIMIT,
        Cause::NotUnitLength => SPINAL_CAUSE_NOT_UNIT_LENGTH,
        Cause::Tilt => SPINAL_CAUSE_TILT,
        Cause::Panic => SPINAL_CAUSE_PANIC,
        // An unbound input never latches.
        Cause::FailedTick | Cause::UnboundInput => SPINAL_CAUSE_FAILED_TICK,
    }
}

impl From<Option<Fault>> for spinal_fault {
    fn from(fault: Option<Fault>) -> Self {
        let index = |index: Option<usize>| index.map_or(-1, |index| index as i64);
        fault.map_or(Self { cause: SPINAL_CAUSE_NONE, port: -1, element: -1, ..Self::defaults() }, |fault| Self {
            struct_size: 0,
            cause: cause_code(fault.cause),
            needs_reset: fault.needs_reset.into(),
            tick: fault.tick,
            port: index(fault.port),
            element: index(fault.element),
            value: fault.value,
        })
    }
}

/// Guard settings. One thread at a time may use them.
pub struct spinal_guards(Exclusive<(Guards, Message)>);

handle!(spinal_guards, "guards", (Guards, Message), 1);

unsafe fn change(guards: *mut spinal_guards, change: impl FnOnce(&mut Guards) -> Result<&mut Guards>) -> spinal_status {
    spinal_guards::setup(guards, |(guards, _)| change(guards).map(drop))
}

fn take_action(action: spinal_action) -> Result<Action> {
    Ok(match action {
        SPINAL_ACTION_OFF => Action::Off,
        SPINAL_ACTION_CLAMP => Action::Clamp,
        SPINAL_ACTION_SKIP => Action::Skip,
        SPINAL_ACTION_LATCH => Action::Latch,
        other => bail!(InvalidArgument, "{other} is not a spinal_action"),
    })
}

/// `names` is where the result keeps them.
unsafe fn take_values<'a>(values: *const spinal_values, names: &'a mut Vec<&'a str>) -> Result<Option<Values<'a>>> {
    let Some(given) = values.as_ref() else { return Ok(None) };
    Ok(Some(match array(given.values, given.count, "values")? {
        values if !given.names.is_null() => {
            *names = texts(given.names, given.count, "names")?;
            Values::Named(names, values)
        }
        &[value] => Values::All(value),
        values => Values::Each(values),
    }))
}

unsafe fn with_limits<T>(
    lowest: *const spinal_values,
    highest: *const spinal_values,
    call: impl FnOnce(Values<'_>, Values<'_>) -> Result<T>,
) -> Result<T> {
    let (low_names, high_names) = (&mut Vec::new(), &mut Vec::new());
    let lowest = take_values(lowest, low_names)?.unwrap_or(Values::All(f64::NEG_INFINITY));
    call(lowest, take_values(highest, high_names)?.unwrap_or(Values::All(f64::INFINITY)))
}

/// Creates the default settings for a pipeline's ports. The caller frees them. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_guards_create(
    pipeline: *const spinal_pipeline,
    guards: *mut *mut spinal_guards,
) -> spinal_status {
    let defaults = || Ok(Guards::new(&borrow(pipeline, "pipeline")?.pipeline));
    setup(|| {
        create(guards, "guards", || {
            defaults().map(|guards| spinal_guards(Exclusive::new((guards, Message::default()))))
        })
    })
}

/// Frees the settings. Copies that are in force stay so. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_guards_free(guards: *mut spinal_guards) {
    free(guards);
}

/// What to do when an input holds NaN or infinity. SPINAL_ACTION_OFF suits a range sensor. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_guards_set_non_finite_input(
    guards: *mut spinal_guards,
    input: usize,
    action: spinal_action,
) -> spinal_status {
    change(guards, |guards| guards.non_finite_input(input, take_action(action)?))
}

/// Keeps an input between `lowest` and `highest`. Null, or an infinity, leaves that side open. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_guards_set_input_limits(
    guards: *mut spinal_guards,
    input: usize,
    lowest: *const spinal_values,
    highest: *const spinal_values,
    action: spinal_action,
) -> spinal_status {
    change(guards, |guards| {
        with_limits(lowest, highest, |lowest, highest| {
            guards.input_limits(input, lowest, highest, take_action(action)?)
        })
    })
}

/// Keeps the length of an input's quaternion, or of its direction of gravity, within `tolerance` of 1.
/// SPINAL_ACTION_CLAMP normalises it, and replaces one of no length with the last good one. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_guards_set_unit_length(
    guards: *mut spinal_guards,
    input: usize,
    tolerance: f64,
    action: spinal_action,
) -> spinal_status {
    change(guards, |guards| guards.unit_length(input, tolerance, take_action(action)?))
}

/// Limits the angle between the body's z axis and the vertical. The input is the body's rotation as a quaternion, or
/// the direction of gravity in its frame. `order` is "wxyz" or "xyzw" for a quaternion whose components have no names,
/// and else may be null. SPINAL_ACTION_CLAMP goes on with the last good rotation. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_guards_set_max_tilt(
    guards: *mut spinal_guards,
    input: usize,
    radians: f64,
    order: *const c_char,
    action: spinal_action,
) -> spinal_status {
    change(guards, |guards| {
        let order = if order.is_null() { None } else { Some(text(order, "order")?) };
        guards.max_tilt(input, radians, order, take_action(action)?)
    })
}

/// What to do when an output holds NaN or infinity. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_guards_set_non_finite_output(
    guards: *mut spinal_guards,
    output: usize,
    action: spinal_action,
) -> spinal_status {
    change(guards, |guards| guards.non_finite_output(output, take_action(action)?))
}

/// What to do when feedback would become NaN or infinite. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_guards_set_non_finite_state(
    guards: *mut spinal_guards,
    action: spinal_action,
) -> spinal_status {
    change(guards, |guards| Ok(guards.non_finite_state(take_action(action)?)))
}

/// Whether a computation that fails, as on an index out of range, skips the tick or latches. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_guards_set_failed_tick(
    guards: *mut spinal_guards,
    action: spinal_action,
) -> spinal_status {
    change(guards, |guards| guards.failed_tick(take_action(action)?))
}

/// Keeps an output between `lowest` and `highest`. Null, or an infinity, leaves that side open. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_guards_set_limits(
    guards: *mut spinal_guards,
    output: usize,
    lowest: *const spinal_values,
    highest: *const spinal_values,
    action: spinal_action,
) -> spinal_status {
    change(guards, |guards| {
        with_limits(lowest, highest, |lowest, highest| guards.limits(output, lowest, highest, take_action(action)?))
    })
}

/// Limits how far an output moves in a second, from the values that last left. In a chunk, it holds from row to row.
/// Null is no limit. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_guards_set_rate_limit(
    guards: *mut spinal_guards,
    output: usize,
    per_second: *const spinal_values,
    action: spinal_action,
) -> spinal_status {
    change(guards, |guards| {
        guards.rate_limit(
            output,
            take_values(per_second, &mut Vec::new())?.unwrap_or(Values::All(f64::INFINITY)),
            take_action(action)?,
        )
    })
}

/// Blends an output in linearly at every return to SPINAL_OK. A start, clear or reset blends from `pose`; a resume, a
/// swap and the end of staleness, like a null pose, from the values that last left. A pose that is given while the
/// outputs are not SPINAL_OK says where the robot is: the next blend and the rate start from it. A duration of 0 is no
/// blend. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_guards_set_blend(
    guards: *mut spinal_guards,
    output: usize,
    duration_ns: i64,
    pose: *const spinal_values,
) -> spinal_status {
    change(guards, |guards| {
        guards.blend(output, duration(duration_ns, "duration_ns")?, take_values(pose, &mut Vec::new())?)
    })
}

/// As spinal_guards_set_blend, whose pose is what an input holds at the blend's first tick, such as the joints'
/// positions. Elements are matched by name. It also serves after staleness in which the safe values left. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_guards_set_blend_from_input(
    guards: *mut spinal_guards,
    output: usize,
    duration_ns: i64,
    input: usize,
) -> spinal_status {
    change(guards, |guards| guards.blend_from_input(output, duration(duration_ns, "duration_ns")?, input))
}

/// What an output takes while a fault stands, or a reader finds it stale. With null it holds. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_guards_set_safe_values(
    guards: *mut spinal_guards,
    output: usize,
    values: *const spinal_values,
) -> spinal_status {
    change(guards, |guards| guards.safe_values(output, take_values(values, &mut Vec::new())?))
}

/// The time that one step stands for, in rate limits and blends. The default is the pipeline's own period. A loop that
/// has a period uses that instead. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_guards_set_period(guards: *mut spinal_guards, period_ns: i64) -> spinal_status {
    change(guards, |guards| guards.period(duration(period_ns, "period_ns")?))
}

/// How old an input may be at a tick, counted from its last new value that the other guards accepted.
/// SPINAL_ACTION_CLAMP counts it, and goes on with the old value. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_guards_set_max_input_age(
    guards: *mut spinal_guards,
    input: usize,
    age_ns: i64,
    action: spinal_action,
) -> spinal_status {
    change(guards, |guards| guards.max_input_age(input, duration(age_ns, "age_ns")?, take_action(action)?))
}

/// How long after their latch the outputs become stale. A reader then gets SPINAL_STALE and the safe values; with
/// SPINAL_ACTION_CLAMP, the last values. The default is the latency plus three periods, and SPINAL_ACTION_SKIP. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_guards_set_max_output_age(
    guards: *mut spinal_guards,
    age_ns: i64,
    action: spinal_action,
) -> spinal_status {
    change(guards, |guards| Ok(guards.max_output_age(duration(age_ns, "age_ns")?, take_action(action)?)))
}

/// How many deadlines in a row may be missed. SPINAL_ACTION_CLAMP releases further late outputs at once, as no guard
/// does; the others withhold them. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_guards_set_max_misses(
    guards: *mut spinal_guards,
    count: u32,
    action: spinal_action,
) -> spinal_status {
    change(guards, |guards| Ok(guards.max_misses(count, take_action(action)?)))
}

/// Replaces an instance's settings with a copy of these. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_instance_set_guards(
    instance: *mut spinal_instance,
    guards: *const spinal_guards,
) -> spinal_status {
    spinal_instance::setup(instance, |it| spinal_guards::with(guards, |(guards, _)| it.set_guards(guards)))
}

/// Latches a fault on the caller's behalf: every step and read then delivers the safe values, until a clear or a reset.
/// It is never SPINAL_BUSY, and is safe from any thread and from a signal handler. Real-time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_instance_trip(instance: *mut spinal_instance) -> spinal_status {
    silent(|message| {
        present(instance, "instance", message)?.as_ref().is_tripped.store(true, Ordering::SeqCst);
        Ok(())
    })
}

/// Ends a fault, and starts the blends again. SPINAL_FAULTED means that it needs a reset. Real-time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_instance_clear(instance: *mut spinal_instance) -> spinal_status {
    spinal_instance::real_time(instance, Instance::clear)
}

/// Prepares the struct for a getter. Real-time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_fault_init(fault: *mut spinal_fault, size: usize) -> spinal_status {
    Growable::init(fault, size)
}

/// Describes the fault that stands, if any. Real-time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_instance_get_fault(
    instance: *mut spinal_instance,
    fault: *mut spinal_fault,
) -> spinal_status {
    spinal_instance::real_time(instance, |it| spinal_fault::from(it.fault()).give(fault, &mut it.message))
}
