//! Recording

use std::ffi::c_char;
use std::time::Duration;

use super::boundary::{
    Exclusive, Growable, Handle, array, create, free, growable, handle, offer, path, present, setup, text,
};
use super::control::{on, spinal_loop, spinal_ticket};
use super::errors::spinal_status;
use super::instance::spinal_instance;
use super::mailboxes::SPINAL_NOW;
use crate::error::{Result, ensure};
use crate::{Channel, RecordOptions, RecordingStatistics};

/// How to record. Null means the defaults, which are all zero.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct spinal_record_options {
    pub struct_size: usize,
    /// The size of the queue to the file; 0 means 8 MiB, or more for large ports. While it is full, records are
    /// dropped.
    pub queue_bytes: usize,
    /// The most ticks from one snapshot to the next; 0 means 1,000. One also follows every drop.
    pub snapshot_interval: u64,
    /// Before the file grows past this size it is moved aside, and a new one begins. 0 means an eighth of the total, or
    /// with no total any size.
    pub max_file_bytes: u64,
    /// The oldest files that were moved aside, those of earlier runs too, are deleted so that all stay within this
    /// size. 0 deletes none.
    pub max_total_bytes: u64,
    /// Unless it is 0, this much of the past is kept in memory, and a file is written only at a fault.
    pub black_box_ns: i64,
    /// 0 or SPINAL_RECORD_BLOCKING.
    pub flags: u64,
}

/// A recording flag, for simulations: a tick waits while the queue is full, so that nothing is dropped.
pub const SPINAL_RECORD_BLOCKING: u64 = 1;

unsafe fn take_options(options: *const spinal_record_options) -> Result<RecordOptions> {
    let given = spinal_record_options::read(options)?;
    let unknown = given.flags & !SPINAL_RECORD_BLOCKING;
    ensure!(unknown == 0, InvalidArgument, "the flags {unknown:#x} mean nothing here");
    ensure!(given.black_box_ns >= 0, InvalidArgument, "black_box_ns must not be negative");
    let mut options = RecordOptions::new().blocking(given.flags != 0);
    let mut set = |value: u64, apply: fn(RecordOptions, u64) -> RecordOptions| {
        if value != 0 {
            options = apply(options, value);
        }
    };
    set(given.queue_bytes as u64, |options, bytes| options.queue_bytes(bytes as usize));
    set(given.snapshot_interval, RecordOptions::snapshot_interval);
    set(given.max_file_bytes, RecordOptions::max_file_bytes);
    set(given.max_total_bytes, RecordOptions::max_total_bytes);
    set(given.black_box_ns as u64, |options, past| options.black_box(Duration::from_nanos(past)));
    Ok(options)
}

/// Values of the caller's own in a recording. One thread at a time may use it; a second gets SPINAL_BUSY.
pub struct spinal_channel(Exclusive<Channel>);

handle!(spinal_channel, "channel", Channel, message);

/// How a recording is going. A record is one tick, event or snapshot.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct spinal_recording_info {
    pub struct_size: usize,
    /// The records that have reached a file.
    pub written: u64,
    /// The records that were lost, to a full queue or to a file that failed.
    pub dropped: u64,
    /// 1 if there is a recording; else 0.
    pub is_recording: u32,
    /// 1 if the file has failed, as on a full disk. Nothing is written after that.
    pub has_failed: u32,
}

impl From<RecordingStatistics> for spinal_recording_info {
    fn from(RecordingStatistics { written, dropped, has_failed }: RecordingStatistics) -> Self {
        Self { struct_size: 0, written, dropped, is_recording: 0, has_failed: has_failed.into() }
    }
}

growable!(spinal_record_options, spinal_recording_info);

/// Fills in the defaults. Real-time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_record_options_init(options: *mut spinal_record_options, size: usize) -> spinal_status {
    Growable::init(options, size)
}

/// Records every tick and event to an MCAP file, and starts a thread that writes it. Ticks never wait for the disk. An
/// earlier file is moved aside: run.mcap becomes run.1.mcap, or the next number. The recording goes on in a loop that
/// takes the instance. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_instance_record(
    instance: *mut spinal_instance,
    path: *const c_char,
    options: *const spinal_record_options,
) -> spinal_status {
    spinal_instance::setup(instance, |it| it.record(self::path(path, "path")?, &take_options(options)?))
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
        let is_recording = it.recording().is_some().into();
        spinal_recording_info { is_recording, ..it.recording().unwrap_or_default().into() }.give(info, &mut it.message)
    })
}

/// Writes what is queued, and closes the file. SPINAL_IO_ERROR means that the file failed on the way. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_instance_stop_recording(instance: *mut spinal_instance) -> spinal_status {
    spinal_instance::setup(instance, |it| it.stop_recording().map(drop))
}

/// As spinal_instance_record, from a loop's next tick on. `ticket` may be null. Set-up, and never waits for the loop.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_loop_record(
    r#loop: *mut spinal_loop,
    path: *const c_char,
    options: *const spinal_record_options,
    ticket: *mut spinal_ticket,
) -> spinal_status {
    on(r#loop, |it| it.record(self::path(path, "path")?, &take_options(options)?).map(|sent| offer(ticket, sent.0)))
}

/// As spinal_instance_stop_recording, while the loop ticks on. `info`, which may be null, gets the last counts. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_loop_stop_recording(
    r#loop: *mut spinal_loop,
    info: *mut spinal_recording_info,
) -> spinal_status {
    on(r#loop, |it| {
        let counts = spinal_recording_info::from(it.stop_recording()?);
        if info.is_null() { Ok(()) } else { counts.write(info) }
    })
}

/// Adds a channel to the recording of an instance or of a loop; the other of the two is null. Each element has a name.
/// The caller frees the channel. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_channel_create(
    instance: *mut spinal_instance,
    r#loop: *mut spinal_loop,
    name: *const c_char,
    elements: *const *const c_char,
    element_count: usize,
    channel: *mut *mut spinal_channel,
) -> spinal_status {
    let make = || {
        ensure!(
            instance.is_null() != r#loop.is_null(),
            InvalidArgument,
            "give an instance or a loop, and null for the other"
        );
        let elements = array(elements, element_count, "elements")?.iter().map(|&element| text(element, "an element"));
        let (name, elements) = (text(name, "name")?, elements.collect::<Result<Vec<_>>>()?);
        match r#loop.as_ref() {
            Some(it) => it.control.channel(name, &elements),
            None => spinal_instance::with(instance, |it| it.channel(name, &elements)),
        }
    };
    setup(|| create(channel, "channel", || Ok(spinal_channel(Exclusive::new(make()?)))))
}

/// Frees a channel, before or after its recording ends. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_channel_free(channel: *mut spinal_channel) {
    free(channel);
}

/// Records one value for each element. They go with the next tick; `time_ns` is on the ticks' clock, or SPINAL_NOW for
/// that tick's time. SPINAL_TENSOR_MISMATCH means another count, SPINAL_BUSY that the values were dropped, and
/// SPINAL_EXPIRED that the recording has ended. Real-time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_channel_write(
    channel: *mut spinal_channel,
    values: *const f64,
    count: usize,
    time_ns: i64,
) -> spinal_status {
    spinal_channel::real_time(channel, |it| {
        let values = present(values.cast_mut(), "values", &mut it.message)?;
        it.write(std::slice::from_raw_parts(values.as_ptr(), count), Some(time_ns).filter(|&time| time != SPINAL_NOW))
    })
}
