//! Priority, affinity and locked memory for the loop's thread and its workers.

use std::io;

use crate::error::{Result, bail, ensure};

/// CUDA's driver reserves many gigabytes of addresses, and all of them count against the limit.
pub(crate) const TO_LOCK_MEMORY: &str =
    "it needs CAP_IPC_LOCK, or a higher memlock limit (ulimit -l), which must be unlimited once CUDA is loaded";

/// Whether one real-time setting took effect.
///
/// ```
/// # use std::time::Duration;
/// # use spinal::*;
/// # let pipeline = Pipeline::load("tests/data/tiny")?;
/// # let mut robot = Instance::new(&pipeline)?;
/// # robot.write(0, &[0f32; 4])?;
/// let control = Loop::new(robot, &LoopOptions::new().period(Duration::from_millis(10)).priority(80))?;
/// control.start()?;
/// match control.real_time().priority {
///     Setting::Refused(why) => assert!(why.contains("rtprio")),
///     other => assert_eq!(other, Setting::Applied),
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Setting {
    /// It was not asked for, or the loop has not started.
    #[default]
    NotAsked,
    /// It is in effect.
    Applied,
    /// The system refused it. The text says why, and what permission is missing.
    Refused(String),
}

/// What became of a loop's real-time settings.
///
/// ```
/// # use std::time::Duration;
/// # use spinal::*;
/// # let pipeline = Pipeline::load("tests/data/tiny")?;
/// # let mut robot = Instance::new(&pipeline)?;
/// # robot.write(0, &[0f32; 4])?;
/// let control = Loop::new(robot, &LoopOptions::new().period(Duration::from_millis(10)).cpus([0]))?;
/// control.start()?;
/// let report = control.real_time();
/// assert_ne!(report.affinity, Setting::NotAsked);
/// assert_eq!(report.priority, Setting::NotAsked);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct RealTimeReport {
    pub priority: Setting,
    pub affinity: Setting,
    pub locked_memory: Setting,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct RealTimeOptions {
    pub priority: Option<i32>,
    pub cpus: Vec<usize>,
    pub locks_memory: bool,
    pub is_required: bool,
}

/// The thread's earlier settings. Dropping this, on the same thread, restores them.
pub(crate) struct Earlier {
    scheduling: Option<(i32, libc::sched_param)>,
    cpus: Option<libc::cpu_set_t>,
    timer_slack: i32,
}

impl RealTimeOptions {
    pub fn check(&self) -> Result<()> {
        if let Some(priority) = self.priority {
            ensure!((1..=99).contains(&priority), InvalidArgument, "the priority is {priority}, not 1 to 99");
        }
        if let Some(cpu) = self.cpus.iter().find(|&&cpu| cpu >= libc::CPU_SETSIZE as usize) {
            bail!(InvalidArgument, "there is no CPU {cpu}");
        }
        Ok(())
    }

    /// Applies the settings to the calling thread.
    pub fn apply(&self) -> (RealTimeReport, Earlier) {
        // SAFETY: these calls take only numbers. Slack would let the kernel add 50 µs to every sleep.
        let timer_slack = unsafe {
            let slack = libc::prctl(libc::PR_GET_TIMERSLACK);
            libc::prctl(libc::PR_SET_TIMERSLACK, 1 as libc::c_ulong);
            slack
        };
        let mut earlier = Earlier { scheduling: None, cpus: None, timer_slack };
        let outcome = |result: Result<(), String>| result.map_or_else(Setting::Refused, |()| Setting::Applied);
        let mut report = RealTimeReport::default();
        if !self.cpus.is_empty() {
            report.affinity = outcome(pin(&self.cpus).map(|cpus| earlier.cpus = Some(cpus)).map_err(|cause| {
                format!(
                    "CPUs {:?} were refused: {cause}; name CPUs that are online and in the process's cpuset",
                    self.cpus
                )
            }));
        }
        if self.locks_memory {
            // SAFETY: the call takes only flags.
            let locked = checked(unsafe { libc::mlockall(libc::MCL_CURRENT | libc::MCL_FUTURE) });
            report.locked_memory =
                outcome(locked.map_err(|cause| format!("locking memory was refused: {cause}; {TO_LOCK_MEMORY}")));
        }
        if let Some(priority) = self.priority {
            report.priority = outcome(raise(priority).map(|old| earlier.scheduling = Some(old)).map_err(|cause| {
                format!(
                    "SCHED_FIFO priority {priority} was refused: {cause}; it needs CAP_SYS_NICE, or an rtprio limit \
                     (ulimit -r) of at least {priority}"
                )
            }));
        }
        (report, earlier)
    }
}

impl RealTimeReport {
    pub(crate) fn refusals(&self) -> Vec<&str> {
        let settings = [&self.priority, &self.affinity, &self.locked_memory].into_iter();
        settings
            .filter_map(|setting| if let Setting::Refused(text) = setting { Some(text.as_str()) } else { None })
            .collect()
    }
}

/// Puts the calling thread behind ordinary ones, whatever it inherited from its creator.
pub(crate) fn give_way() {
    // SAFETY: the parameter outlives the call. On Linux, both calls are about the calling thread.
    unsafe {
        libc::sched_setscheduler(0, libc::SCHED_OTHER, &libc::sched_param { sched_priority: 0 });
        libc::nice(10);
    }
}

/// Whether the calling thread may have a SCHED_FIFO priority. It does not keep it.
pub(crate) fn try_priority(priority: i32) -> Setting {
    RealTimeOptions { priority: Some(priority), ..RealTimeOptions::default() }.apply().0.priority
}

/// Whether the process may lock that much more memory. None is touched, or stays locked.
pub(crate) fn try_locking(bytes: usize) -> io::Result<()> {
    let pages = memmap2::MmapMut::map_anon(bytes)?;
    // SAFETY: the range is this function's own mapping, and unmapping it unlocks it.
    checked(unsafe { libc::mlock2(pages.as_ptr().cast(), bytes, libc::MLOCK_ONFAULT) })
}

fn checked(result: i32) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Returns the earlier CPUs.
fn pin(cpus: &[usize]) -> io::Result<libc::cpu_set_t> {
    // SAFETY: a set is plain bits, the CPUs were checked to fit in it, and each call gets its true size.
    unsafe {
        let [mut earlier, mut wanted, mut granted]: [libc::cpu_set_t; 3] = std::mem::zeroed();
        cpus.iter().for_each(|&cpu| libc::CPU_SET(cpu, &mut wanted));
        checked(libc::sched_getaffinity(0, size_of_val(&earlier), &mut earlier))?;
        checked(libc::sched_setaffinity(0, size_of_val(&wanted), &wanted))?;
        // The kernel quietly leaves out CPUs that it does not allow, as long as one remains.
        checked(libc::sched_getaffinity(0, size_of_val(&granted), &mut granted))?;
        if !libc::CPU_EQUAL(&wanted, &granted) {
            libc::sched_setaffinity(0, size_of_val(&earlier), &earlier);
            return Err(io::Error::other("not all of them are available"));
        }
        Ok(earlier)
    }
}

/// Returns the earlier policy and priority.
fn raise(priority: i32) -> io::Result<(i32, libc::sched_param)> {
    let mut earlier = libc::sched_param { sched_priority: 0 };
    // SAFETY: the parameters outlive the calls.
    unsafe {
        let policy = libc::sched_getscheduler(0);
        checked(policy.min(libc::sched_getparam(0, &mut earlier)))?;
        checked(libc::sched_setscheduler(0, libc::SCHED_FIFO, &libc::sched_param { sched_priority: priority }))?;
        Ok((policy, earlier))
    }
}

impl Drop for Earlier {
    fn drop(&mut self) {
        // SAFETY: the parameters outlive the calls, and are what the system itself reported.
        unsafe {
            if let Some((policy, parameter)) = &self.scheduling {
                libc::sched_setscheduler(0, *policy, parameter);
            }
            if let Some(cpus) = &self.cpus {
                libc::sched_setaffinity(0, size_of_val(cpus), cpus);
            }
            libc::prctl(libc::PR_SET_TIMERSLACK, self.timer_slack.max(0) as libc::c_ulong);
        }
    }
}
