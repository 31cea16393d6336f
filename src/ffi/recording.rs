//! Recording and profiling

use std::ffi::{CString, c_char};

use super::boundary::{Growable, Handle, borrow, c_string, create, free, growable, path, produce, setup};
use super::errors::spinal_status;
use super::instance::spinal_instance;
use crate::error::{ensure, error};
use crate::{Profile, RecordOptions, RecordingStatistics, StepKind, StepProfile};

/// How to record. Null means the defaults, which are all zero.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct spinal_record_options {
    pub struct_size: usize,
    /// The size of the queue to the file; 0 means 8 MiB, or more for large ports. While it is full, records are
    /// dropped.
    pub queue_bytes: usize,
    /// The ticks from one snapshot to the next; 0 means 1,000. One also follows every drop.
    pub snapshot_interval: u64,
}

/// How a recording is going. A record is one tick, intervention or snapshot.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct spinal_recording_info {
    pub struct_size: usize,
    /// The records that have reached the file.
    pub written: u64,
    /// The records that were lost, to a full queue or to a file that failed.
    pub dropped: u64,
    /// 1 if there is a recording; else 0.
    pub is_recording: u32,
    /// 1 if the file has failed, as on a full disk. Nothing is written after that.
    pub has_failed: u32,
}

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

growable!(spinal_record_options, spinal_recording_info, spinal_step_info);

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

/// Fills in the defaults. Real-time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_record_options_init(options: *mut spinal_record_options, size: usize) -> spinal_status {
    Growable::init(options, size)
}

/// Records every tick and intervention to an MCAP file, and starts a thread that writes it. Ticks never wait for the
/// disk. The recording goes on in a loop that takes the instance. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_instance_record(
    instance: *mut spinal_instance,
    path: *const c_char,
    options: *const spinal_record_options,
) -> spinal_status {
    spinal_instance::setup(instance, |it| {
        let (given, mut options) = (spinal_record_options::read(options)?, RecordOptions::new());
        if given.queue_bytes != 0 {
            options = options.queue_bytes(given.queue_bytes);
        }
        if given.snapshot_interval != 0 {
            options = options.snapshot_interval(given.snapshot_interval);
        }
        it.record(self::path(path, "path")?, &options)
    })
}

/// Prepares the struct for a getter. Real-time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_recording_info_init(info: *mut spinal_recording_info, size: usize) -> spinal_status {
    Growable::init(info, size)
}

/// Says how the recording is going. Real-time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_instance_get_recording(
    instance: *mut spinal_instance,
    info: *mut spinal_recording_info,
) -> spinal_status {
    spinal_instance::real_time(instance, |it| {
        let RecordingStatistics { written, dropped, has_failed } = it.recording().unwrap_or_default();
        let (is_recording, has_failed) = (it.recording().is_some().into(), has_failed.into());
        spinal_recording_info { struct_size: 0, written, dropped, is_recording, has_failed }.give(info, &mut it.message)
    })
}

/// Writes what is queued, and closes the file. SPINAL_IO_ERROR means that the file failed on the way. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_instance_stop_recording(instance: *mut spinal_instance) -> spinal_status {
    spinal_instance::setup(instance, |it| it.stop_recording().map(drop))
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
