//! Profiling

use std::ffi::{CString, c_char};

use super::boundary::{Growable, Handle, borrow, c_string, create, free, growable, path, produce, setup};
use super::errors::spinal_status;
use super::instance::spinal_instance;
use crate::error::{ensure, error};
use crate::{Profile, StepKind, StepProfile};

/// Kinds of step, as bits that may be combined.
pub type spinal_step_kind = u32;
/// A Warp kernel, or another of Warp's computations.
pub const SPINAL_STEP_KERNEL: spinal_step_kind = 1;
pub const SPINAL_STEP_COPY: spinal_step_kind = 2;
pub const SPINAL_STEP_FILL: spinal_step_kind = 4;
/// An operator of a network.
pub const SPINAL_STEP_NETWORK: spinal_step_kind = 8;

/// One step's part of a tick. Its texts last as long as the profile.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct spinal_step_info {
    pub struct_size: usize,
    pub node: *const c_char,
    /// Its operator, or its Warp kernel.
    pub name: *const c_char,
    pub mean_ns: f64,
    /// Its share of all steps' time, from 0 to 1.
    pub share: f64,
    pub kind: spinal_step_kind,
    /// Its place among the steps of every kind, the slowest being 0.
    pub rank: u32,
}

growable!(spinal_step_info);

/// The times of a pipeline's steps. Any number of threads may read it.
pub struct spinal_profile {
    profile: Profile,
    steps: Vec<(spinal_step_info, [CString; 2])>,
}

fn describe((rank, step): (usize, StepProfile)) -> (spinal_step_info, [CString; 2]) {
    let kind = match step.kind {
        StepKind::Kernel => SPINAL_STEP_KERNEL,
        StepKind::Copy => SPINAL_STEP_COPY,
        StepKind::Fill => SPINAL_STEP_FILL,
        StepKind::Network => SPINAL_STEP_NETWORK,
    };
    let texts = [c_string(&step.node), c_string(&step.name)];
    let (node, name, rank) = (texts[0].as_ptr(), texts[1].as_ptr(), rank as u32);
    (spinal_step_info { struct_size: 0, node, name, mean_ns: step.mean * 1e9, share: step.share, kind, rank }, texts)
}

/// Times `ticks` ticks step by step, on scratch state and the inputs last latched or written, and keeps the steps whose
/// kind is among `kinds`; 0 keeps all. Ordinary ticks pay nothing for this. The caller frees the profile. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_instance_profile(
    instance: *mut spinal_instance,
    ticks: u64,
    kinds: spinal_step_kind,
    profile: *mut *mut spinal_profile,
) -> spinal_status {
    spinal_instance::setup(instance, |it| {
        ensure!(ticks > 0, InvalidArgument, "a profile needs at least one tick");
        ensure!(kinds < 2 * SPINAL_STEP_NETWORK, InvalidArgument, "{kinds:#x} is not a set of spinal_step_kind");
        create(profile, "profile", || {
            let mut profile = Profile::new(it.pipeline());
            (0..ticks).try_for_each(|_| it.profile(&mut profile))?;
            let steps = profile.steps().into_iter().enumerate().map(describe);
            Ok(spinal_profile { steps: steps.filter(|step| kinds == 0 || kinds & step.0.kind != 0).collect(), profile })
        })
    })
}

/// Frees a profile. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_profile_free(profile: *mut spinal_profile) {
    free(profile);
}

/// How many steps a profile kept. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_profile_count_steps(
    profile: *const spinal_profile,
    count: *mut usize,
) -> spinal_status {
    setup(|| produce(count, "count", || Ok(borrow(profile, "profile")?.steps.len())))
}

/// Prepares the struct for a getter. Real-time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_step_info_init(info: *mut spinal_step_info, size: usize) -> spinal_status {
    Growable::init(info, size)
}

/// Describes one of the steps that were kept, the slowest first. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_profile_get_step(
    profile: *const spinal_profile,
    step: usize,
    info: *mut spinal_step_info,
) -> spinal_status {
    setup(|| {
        let steps = &borrow(profile, "profile")?.steps;
        steps
            .get(step)
            .ok_or_else(|| error!(InvalidArgument, "there is no step {step}: the profile has {}", steps.len()))?
            .0
            .write(info)
    })
}

/// Writes the first ticks, with steps of every kind, as a trace that Perfetto opens. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_profile_save_timeline(
    profile: *const spinal_profile,
    path: *const c_char,
) -> spinal_status {
    setup(|| borrow(profile, "profile")?.profile.save_timeline(self::path(path, "path")?))
}
