//! The loop
//!
//! A loop owns an instance, and ticks it at a fixed period and latency. Any thread may call it. Its real-time calls
//! leave no message. Times are nanoseconds on CLOCK_MONOTONIC, or on the caller's clock.

use std::ffi::{CString, c_char, c_void};
use std::sync::{Arc, Mutex, PoisonError};

use super::boundary::{
    Growable, Handle, array, borrow, c_string, create, duration, free, growable, known_flags, offer, present, setup,
    silent, timeout,
};
use super::errors::spinal_status;
use super::guards::spinal_guards;
use super::instance::spinal_instance;
use crate::error::{Message, Result, Status, ensure};
use crate::{Callbacks, Clock, Distribution, Inputs, Loop, LoopOptions, Outputs, Reading, Request, Setting, Ticket};

/// What comes with a tick's outputs.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct spinal_reading {
    pub struct_size: usize,
    /// SPINAL_OK for fresh outputs of a good tick. With any other status, what outputs there are hold, or are the safe
    /// values. From a clear or a resume to the next release it is SPINAL_PAUSED, or in a triggered loop
    /// SPINAL_NOT_READY, as it is at the start.
    pub status: spinal_status,
    /// For a sample, 1 if its time is after the chunk's last row, which then holds.
    pub is_past_end: u32,
    /// How many good ticks have been released.
    pub sequence: u64,
    /// The number of the last good tick.
    pub tick: u64,
    /// When its inputs were latched.
    pub latch_time_ns: i64,
    /// When its outputs were released.
    pub release_time_ns: i64,
    /// The mode that a robot's outputs are of, as its place among those of spinal_pipeline_info; or -1.
    pub mode: i64,
}

impl From<&Reading> for spinal_reading {
    fn from(reading: &Reading) -> Self {
        Self {
            struct_size: size_of::<Self>(),
            status: Status::code(reading.status),
            is_past_end: reading.is_past_end.into(),
            sequence: reading.sequence,
            tick: reading.tick,
            latch_time_ns: reading.latch_time,
            release_time_ns: reading.release_time,
            mode: reading.mode.map_or(-1, |mode| mode as i64),
        }
    }
}

/// Runs in the loop's thread just before the latch, to fill the tensors of the instance's binding set 0. It returns
/// SPINAL_OK if they hold new data: until they first do the loop waits, and they age from then on.
pub type spinal_latch_callback =
    Option<unsafe extern "C" fn(user_data: *mut c_void, tick: u64, time_ns: i64) -> spinal_status>;

/// Runs in the loop's thread at each release, once there are outputs or a fault, and the tensors of binding set 0 hold
/// them. A request that changes the status, such as a trip or a pause, releases at once.
pub type spinal_release_callback = Option<unsafe extern "C" fn(user_data: *mut c_void, reading: *const spinal_reading)>;

/// A loop flag: latch at `epoch_ns` plus whole periods, and never before it.
pub const SPINAL_LOOP_EPOCH: u32 = 1;
/// A loop flag: tick on each spinal_loop_trigger, and not by the clock.
pub const SPINAL_LOOP_TRIGGERED: u32 = 2;
/// A loop flag: use the caller's clock, which starts at 0 and moves only in spinal_loop_advance.
pub const SPINAL_LOOP_MANUAL_CLOCK: u32 = 4;
/// A loop flag: lock the whole process's memory, present and future, into RAM. It stays locked after the loop.
pub const SPINAL_LOOP_LOCK_MEMORY: u32 = 8;
/// A loop flag: fail to start, and not only warn, if the priority, the CPUs or locked memory are refused.
pub const SPINAL_LOOP_REQUIRE_REAL_TIME: u32 = 16;

/// How a loop keeps time. Null means the defaults.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct spinal_loop_options {
    pub struct_size: usize,
    /// From one latch to the next; 0 means the pipeline's own period.
    pub period_ns: i64,
    /// From the latch to the release of the outputs, at most the period; 0 means as soon as they are ready.
    pub latency_ns: i64,
    /// How long before each latch the loop wakes to warm the caches. The default, -1, means 2 ms, or a tenth of the
    /// period if that is less.
    pub lead_ns: i64,
    pub epoch_ns: i64,
    /// Any of SPINAL_LOOP_*.
    pub flags: u32,
    /// A SCHED_FIFO priority from 1 to 99, or 0 to leave the thread's alone.
    pub priority: i32,
    /// The CPUs to keep the thread on, if any.
    pub cpus: *const u32,
    pub cpu_count: usize,
    /// Either callback may be null. They may make real-time calls, and spinal_loop_stop.
    pub on_latch: spinal_latch_callback,
    pub on_release: spinal_release_callback,
    pub user_data: *mut c_void,
}

// SAFETY: the ABI test pins its layout, and finds no padding. Its fields are numbers and nullable pointers.
unsafe impl Growable for spinal_loop_options {
    const NAME: &'static str = "spinal_loop_options";

    fn defaults() -> Self {
        // SAFETY: as above.
        Self { lead_ns: -1, ..unsafe { std::mem::zeroed() } }
    }
}

/// Whether a real-time setting took effect.
pub type spinal_setting = i32;
/// It was not asked for, or the loop has not started.
pub const SPINAL_SETTING_NOT_ASKED: spinal_setting = 0;
pub const SPINAL_SETTING_APPLIED: spinal_setting = 1;
pub const SPINAL_SETTING_REFUSED: spinal_setting = 2;

/// What became of a loop's real-time settings.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct spinal_real_time_info {
    pub struct_size: usize,
    /// What was refused, and what permission is missing; or "". The text lasts as long as the loop.
    pub explanation: *const c_char,
    pub priority: spinal_setting,
    pub affinity: spinal_setting,
    pub locked_memory: spinal_setting,
    /// How many of them were refused.
    pub refused_count: u32,
}

/// Something that a loop does between two ticks.
pub type spinal_request = i32;
/// Stop ticking. The outputs hold, with SPINAL_PAUSED.
pub const SPINAL_REQUEST_PAUSE: spinal_request = 1;
/// Tick again, and blend in from what last left.
pub const SPINAL_REQUEST_RESUME: spinal_request = 2;
/// As spinal_instance_reset, except that the outputs hold until the next good tick.
pub const SPINAL_REQUEST_RESET: spinal_request = 3;
/// As spinal_instance_clear. Like a reset, it ends no fault that came after it was asked for.
pub const SPINAL_REQUEST_CLEAR: spinal_request = 4;
/// As spinal_instance_trip. It holds for every read from then on, and wakes the loop to release the safe values.
pub const SPINAL_REQUEST_TRIP: spinal_request = 5;

/// Names a request.
pub type spinal_ticket = u64;

/// How a time was distributed. The percentiles are rounded up, by 1.6% at most.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct spinal_distribution {
    pub count: u64,
    pub mean_ns: i64,
    pub p50_ns: i64,
    pub p90_ns: i64,
    pub p99_ns: i64,
    pub p999_ns: i64,
    pub max_ns: i64,
}

impl From<Distribution> for spinal_distribution {
    fn from(Distribution { count, mean, p50, p90, p99, p999, max, .. }: Distribution) -> Self {
        let [mean_ns, p50_ns, p90_ns, p99_ns, p999_ns, max_ns] =
            [mean, p50, p90, p99, p999, max].map(|time| time.as_nanos() as i64);
        Self { count, mean_ns, p50_ns, p90_ns, p99_ns, p999_ns, max_ns }
    }
}

/// A loop's figures since it was created.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct spinal_statistics {
    pub struct_size: usize,
    /// The ticks that were attempted.
    pub ticks: u64,
    /// Those of them that committed nothing.
    pub failed_ticks: u64,
    /// Those that ended after their release time or, with no latency, after their period.
    pub missed_deadlines: u64,
    /// The periods, or triggers, that got no tick because of an overrun.
    pub skipped_periods: u64,
    /// How often an input was older than its maximum age at a latch.
    pub stale_inputs: u64,
    /// How many values the guards have clamped.
    pub clamps: u64,
    /// The time spent busy before latches and releases: warming, and waiting for the exact moment.
    pub warming_ns: i64,
    /// From when the thread should have woken for a tick to when it did.
    pub wake_delay: spinal_distribution,
    /// From the latch to the commit.
    pub compute: spinal_distribution,
    /// From when the outputs should have left to when they did.
    pub release_error: spinal_distribution,
    /// As in spinal_recording_info, at the last tick.
    pub written_records: u64,
    pub dropped_records: u64,
    pub recording_has_failed: u64,
}

growable!(spinal_reading, spinal_real_time_info, spinal_statistics);

/// A control loop.
pub struct spinal_loop {
    /// A feed is shared with the loop that it feeds.
    pub(super) control: Arc<Loop>,
    /// Each distinct explanation that was handed out.
    explanations: Mutex<Vec<CString>>,
}

impl From<Arc<Loop>> for spinal_loop {
    fn from(control: Arc<Loop>) -> Self {
        Self { control, explanations: Mutex::default() }
    }
}

struct Host(spinal_latch_callback, spinal_release_callback, *mut c_void);

// SAFETY: the header says that the callbacks run in the loop's thread.
unsafe impl Send for Host {}

impl Callbacks for Host {
    fn latch(&mut self, inputs: &mut Inputs<'_>) -> bool {
        // SAFETY: the host gave this callback for this data.
        self.0.is_none_or(|on_latch| unsafe { on_latch(self.2, inputs.tick(), inputs.time()) } == 0)
    }

    fn release(&mut self, outputs: &mut Outputs<'_>) {
        if let Some(on_release) = self.1 {
            // SAFETY: the host gave this callback for this data.
            unsafe { on_release(self.2, &outputs.reading().into()) };
        }
    }
}

unsafe fn take_options(given: &spinal_loop_options) -> Result<LoopOptions> {
    let flags = Message::capture(|message| known_flags(given.flags, 2 * SPINAL_LOOP_REQUIRE_REAL_TIME - 1, message))?;
    let mut options = LoopOptions::new()
        .latency(duration(given.latency_ns, "latency_ns")?)
        .triggered(flags & SPINAL_LOOP_TRIGGERED != 0)
        .clock(if flags & SPINAL_LOOP_MANUAL_CLOCK != 0 { Clock::Manual } else { Clock::Monotonic })
        .cpus(array(given.cpus, given.cpu_count, "cpus")?.iter().map(|&cpu| cpu as usize))
        .lock_memory(flags & SPINAL_LOOP_LOCK_MEMORY != 0)
        .require_real_time(flags & SPINAL_LOOP_REQUIRE_REAL_TIME != 0);
    if given.period_ns != 0 {
        options = options.period(duration(given.period_ns, "period_ns")?);
    }
    if given.lead_ns != -1 {
        options = options.lead(duration(given.lead_ns, "lead_ns")?);
    }
    if flags & SPINAL_LOOP_EPOCH != 0 || given.epoch_ns != 0 {
        options = options.epoch(given.epoch_ns);
    }
    Ok(if given.priority != 0 { options.priority(given.priority) } else { options })
}

pub(super) unsafe fn on(r#loop: *const spinal_loop, call: impl FnOnce(&Loop) -> Result<()>) -> spinal_status {
    setup(|| call(&borrow(r#loop, "loop")?.control))
}

pub(super) unsafe fn real_time(
    r#loop: *const spinal_loop,
    call: impl FnOnce(&Loop, &mut Message) -> Result<(), Status>,
) -> spinal_status {
    silent(|message| call(&present(r#loop, "loop", message)?.as_ref().control, message))
}

/// Fills in the defaults. Real-time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_loop_options_init(options: *mut spinal_loop_options, size: usize) -> spinal_status {
    Growable::init(options, size)
}

/// Creates a loop, which does nothing until it is started, run or advanced. On success it owns the instance, whose
/// handle must not be used or freed again. The caller frees the loop. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_loop_create(
    instance: *mut spinal_instance,
    options: *const spinal_loop_options,
    r#loop: *mut *mut spinal_loop,
) -> spinal_status {
    setup(|| {
        create(r#loop, "loop", || {
            let given = spinal_loop_options::read(options)?;
            let (options, host) =
                (take_options(&given)?, Box::new(Host(given.on_latch, given.on_release, given.user_data)));
            let control = spinal_instance::with_place(instance, |place| Loop::from_place(place, &options, host))?;
            free(instance);
            Ok(Arc::new(control).into())
        })
    })
}

/// Stops the loop, and frees it with its instances. No other call on it may be in progress. Its readers and writers
/// stay valid, and are freed on their own. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_loop_free(r#loop: *mut spinal_loop) {
    free(r#loop);
}

/// Frees the loop as spinal_loop_free does, but hands back the instance that it last ran. The caller frees that.
/// Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_loop_finish(
    r#loop: *mut spinal_loop,
    instance: *mut *mut spinal_instance,
) -> spinal_status {
    setup(|| {
        create(instance, "instance", || {
            let control = &borrow(r#loop, "loop")?.control;
            control.ensure_own_process()?;
            ensure!(Arc::strong_count(control) == 1, Busy, "it is a feed; first free the loop that it feeds");
            Ok(Arc::into_inner(Box::from_raw(r#loop).control).expect("the only reference").into_instance().into())
        })
    })
}

/// Gives SPINAL_UNBOUND, and names them, if any inputs are neither bound, written nor committed by a writer. Until they
/// are, the loop does not tick. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_loop_check_inputs(r#loop: *const spinal_loop) -> spinal_status {
    on(r#loop, Loop::check_inputs)
}

/// Starts ticking on a thread of its own. On the caller's clock there is nothing to start. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_loop_start(r#loop: *mut spinal_loop) -> spinal_status {
    on(r#loop, Loop::start)
}

/// Ticks on this thread until spinal_loop_stop, and then restores the thread's priority and CPUs. It returns at once if
/// a stop came first, while the loop was not running. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_loop_run(r#loop: *mut spinal_loop) -> spinal_status {
    on(r#loop, Loop::run)
}

/// Stops after the tick in progress. When it returns no callback is running or will run, until the loop is started
/// again; but called from a callback, it cannot wait for that tick. The outputs then go stale at their maximum age.
/// Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_loop_stop(r#loop: *mut spinal_loop) -> spinal_status {
    on(r#loop, |it| {
        it.stop();
        Ok(())
    })
}

/// Prepares the struct for a getter. Real-time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_real_time_info_init(info: *mut spinal_real_time_info, size: usize) -> spinal_status {
    Growable::init(info, size)
}

/// Says what became of the real-time settings when the loop last started. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_loop_get_real_time(
    r#loop: *const spinal_loop,
    info: *mut spinal_real_time_info,
) -> spinal_status {
    setup(|| {
        let handle = borrow(r#loop, "loop")?;
        let report = handle.control.real_time();
        let [priority, affinity, locked_memory] =
            [&report.priority, &report.affinity, &report.locked_memory].map(|setting| match setting {
                Setting::NotAsked => SPINAL_SETTING_NOT_ASKED,
                Setting::Applied => SPINAL_SETTING_APPLIED,
                Setting::Refused(_) => SPINAL_SETTING_REFUSED,
            });
        let (refusals, mut kept) =
            (report.refusals(), handle.explanations.lock().unwrap_or_else(PoisonError::into_inner));
        let text = c_string(&refusals.join("; "));
        let place = kept.iter().position(|earlier| *earlier == text).unwrap_or_else(|| {
            kept.push(text);
            kept.len() - 1
        });
        let (explanation, refused_count) = (kept[place].as_ptr(), refusals.len() as u32);
        spinal_real_time_info { struct_size: 0, explanation, priority, affinity, locked_memory, refused_count }
            .write(info)
    })
}

/// The time on the loop's clock. Real-time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_loop_now(r#loop: *const spinal_loop, time_ns: *mut i64) -> spinal_status {
    real_time(r#loop, |it, message| present(time_ns, "time_ns", message).map(|out| out.write(it.now())))
}

/// Moves the caller's clock on, running on this thread all that falls due on the way. A latch at the very end of the
/// step is left for the next call, so that the inputs of that moment can be written first; a step of 0 runs it. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_loop_advance(r#loop: *mut spinal_loop, step_ns: i64) -> spinal_status {
    on(r#loop, |it| it.advance(duration(step_ns, "step_ns")?))
}

/// Has every tick from now on take this long on the caller's clock. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_loop_inject_compute(r#loop: *mut spinal_loop, time_ns: i64) -> spinal_status {
    on(r#loop, |it| it.inject_compute(duration(time_ns, "time_ns")?))
}

/// Starts a tick of a triggered loop. Triggers that come during a tick merge into one. Real-time, but for the system
/// call that wakes the loop.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_loop_trigger(r#loop: *mut spinal_loop) -> spinal_status {
    real_time(r#loop, |it, _| it.trigger())
}

/// Asks for something to be done before the next tick. SPINAL_BUSY means that 64 requests wait; a trip never gets it,
/// and is safe in a signal handler. `ticket` may be null. Real-time, but for the system call that wakes the loop for a
/// trip, or a triggered loop for any request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_loop_request(
    r#loop: *mut spinal_loop,
    request: spinal_request,
    ticket: *mut spinal_ticket,
) -> spinal_status {
    real_time(r#loop, |it, _| {
        let request = match request {
            SPINAL_REQUEST_PAUSE => Request::Pause,
            SPINAL_REQUEST_RESUME => Request::Resume,
            SPINAL_REQUEST_RESET => Request::Reset,
            SPINAL_REQUEST_CLEAR => Request::Clear,
            SPINAL_REQUEST_TRIP => Request::Trip,
            _ => return Err(Status::InvalidArgument),
        };
        it.request(request).map(|sent| offer(ticket, sent.0))
    })
}

/// Asks for the guard settings to be replaced by a copy of these. `ticket` may be null. Set-up, and never waits for
/// the loop.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_loop_set_guards(
    r#loop: *mut spinal_loop,
    guards: *const spinal_guards,
    ticket: *mut spinal_ticket,
) -> spinal_status {
    on(r#loop, |it| spinal_guards::with(guards, |(guards, _)| it.set_guards(guards)).map(|sent| offer(ticket, sent.0)))
}

/// Asks for another instance with the same ports, of the same kinds, to take over with no tick missed. On success the
/// loop owns it, and its handle must not be used or freed again. The inputs, the bindings, the last outputs and any
/// fault stay with the loop. So do the guards and the recorder, unless the new instance was given its own; and even
/// then an output keeps its safe values, if it has no others. `ticket` may be null. Set-up, and never waits for the
/// loop.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_loop_swap(
    r#loop: *mut spinal_loop,
    instance: *mut spinal_instance,
    ticket: *mut spinal_ticket,
) -> spinal_status {
    on(r#loop, |it| {
        offer(ticket, spinal_instance::with_place(instance, |place| it.swap_from(place))?.0);
        free(instance);
        Ok(())
    })
}

/// Hands back the instance that a swap replaced, or gives SPINAL_TIMEOUT until the swap has happened. The loop's guards
/// and its fault do not come along. The caller frees it. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_loop_reclaim(
    r#loop: *mut spinal_loop,
    ticket: spinal_ticket,
    instance: *mut *mut spinal_instance,
) -> spinal_status {
    on(r#loop, |it| create(instance, "instance", || Ok(it.reclaim(Ticket(ticket))?.into())))
}

/// Gives the number of the first tick that a request affects; `tick` may be null. SPINAL_TIMEOUT means not yet,
/// SPINAL_EXPIRED that 64 requests have followed it, and SPINAL_FAULTED that a clear or a reset left a fault standing:
/// a later one, or one that needs a reset. A mode may be refused with other statuses too. Real-time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_loop_acknowledged(
    r#loop: *const spinal_loop,
    ticket: spinal_ticket,
    tick: *mut u64,
) -> spinal_status {
    real_time(r#loop, |it, _| it.acknowledged(Ticket(ticket)).map(|number| offer(tick, number)))
}

/// As spinal_loop_acknowledged, but it first waits for the request. The timeout is in real time, and a negative one is
/// for ever. If no thread drives the loop, this one serves the request; but on the caller's clock, a tick that is under
/// way must first be advanced to its release. It blocks, and allocates nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_loop_wait(
    r#loop: *mut spinal_loop,
    ticket: spinal_ticket,
    timeout_ns: i64,
    tick: *mut u64,
) -> spinal_status {
    real_time(r#loop, |it, _| it.wait(Ticket(ticket), timeout(timeout_ns)).map(|number| offer(tick, number)))
}

/// Prepares the struct for a getter. Real-time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_statistics_init(statistics: *mut spinal_statistics, size: usize) -> spinal_status {
    Growable::init(statistics, size)
}

/// Reads the loop's figures without disturbing it. Real-time, at some tens of microseconds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_loop_get_statistics(
    r#loop: *const spinal_loop,
    statistics: *mut spinal_statistics,
) -> spinal_status {
    real_time(r#loop, |it, message| {
        let found = it.statistics();
        let converted = spinal_statistics {
            struct_size: 0,
            ticks: found.ticks,
            failed_ticks: found.failed_ticks,
            missed_deadlines: found.missed_deadlines,
            skipped_periods: found.skipped_periods,
            stale_inputs: found.stale_inputs,
            clamps: found.clamps,
            warming_ns: found.warming.as_nanos() as i64,
            wake_delay: found.wake_delay.into(),
            compute: found.compute.into(),
            release_error: found.release_error.into(),
            written_records: found.recording.written,
            dropped_records: found.recording.dropped,
            recording_has_failed: found.recording.has_failed.into(),
        };
        converted.give(statistics, message)
    })
}

/// Delivers the ticks' log lines, and frees what the loop has finished with, on this thread. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_loop_collect(r#loop: *mut spinal_loop) -> spinal_status {
    on(r#loop, |it| {
        it.collect();
        Ok(())
    })
}
