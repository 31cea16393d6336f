//! The threads that help one machine with its large steps.
//!
//! Each thread has a share of a step's tasks, and then takes what is left of the others'. So a tick never waits for a
//! worker to wake: only for a task that a worker has begun.

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, mpsc};

use crossbeam::utils::CachePadded;

use super::pass::share;
use crate::error::{Result, bail, catch_panic, ensure};
use crate::float_mode::{FloatMode, SavedMode};
use crate::limits;
use crate::scheduling::RealTimeOptions;
use crate::sync::{futex_wait, futex_wake};
use crate::threads::Thread;

/// How often a thread looks before it sleeps: for a few hundred microseconds. It may be in another's way.
const SPINS: u32 = 10_000;

/// The threads of each instance.
#[derive(Clone, Debug)]
pub(crate) struct Threads {
    /// With the one that ticks.
    pub count: usize,
    /// The workers take these in turn, one each.
    pub cpus: Vec<usize>,
    pub priority: Option<i32>,
}

impl Default for Threads {
    fn default() -> Self {
        Self { count: 1, cpus: Vec::new(), priority: None }
    }
}

impl Threads {
    pub fn check(&self) -> Result<()> {
        let (count, most) = (self.count, limits::THREADS);
        ensure!((1..=most).contains(&count), InvalidArgument, "{count} threads were asked for; use 1 to {most}");
        ensure!(
            count > 1 || self.cpus.is_empty() && self.priority.is_none(),
            InvalidArgument,
            "with one thread there are no workers to pin or to give a priority; pass --threads (the option `threads`)"
        );
        RealTimeOptions { priority: self.priority, cpus: self.cpus.clone(), ..Default::default() }.check()
    }
}

/// Given a thread's number and a task's, it says whether the task succeeded.
type Work<'a> = dyn Fn(usize, usize) -> bool + Sync + 'a;

struct Shared {
    /// Written only while no task is open, and read only by a thread that holds one.
    job: UnsafeCell<(*const Work<'static>, FloatMode)>,
    /// For each thread: the next task of its share in the low half, and the share's end in the high half.
    shares: Box<[CachePadded<AtomicU64>]>,
    unfinished: CachePadded<AtomicU32>,
    /// Counts the jobs. Workers sleep on it.
    jobs: CachePadded<AtomicU32>,
    sleepers: AtomicU32,
    is_awaited: AtomicBool,
    is_ticking: AtomicBool,
    is_closed: AtomicBool,
    has_failed: AtomicBool,
    has_panicked: AtomicBool,
}

// SAFETY: `job` is guarded as it describes, and the work behind it is `Sync`.
unsafe impl Sync for Shared {}
// SAFETY: likewise.
unsafe impl Send for Shared {}

pub(super) struct Workers {
    shared: Arc<Shared>,
    threads: Vec<Thread<()>>,
}

impl Workers {
    pub fn start(options: &Threads) -> Result<Self> {
        let shared = Shared {
            job: UnsafeCell::new((&|_, _| true, FloatMode::Ieee)),
            shares: (0..options.count).map(|_| Default::default()).collect(),
            unfinished: Default::default(),
            jobs: Default::default(),
            sleepers: 0.into(),
            is_awaited: false.into(),
            is_ticking: false.into(),
            is_closed: false.into(),
            has_failed: false.into(),
            has_panicked: false.into(),
        };
        let mut workers = Self { shared: Arc::new(shared), threads: Vec::new() };
        let mut cpus = options.cpus.iter().copied().cycle();
        for number in 1..options.count {
            let cpus = cpus.next().into_iter().collect();
            let settings = RealTimeOptions { priority: options.priority, cpus, ..Default::default() };
            let (shared, (report, reported)) = (workers.shared.clone(), mpsc::channel());
            workers.threads.push(Thread::spawn("spinal-worker", move || {
                let (outcome, _earlier) = settings.apply();
                let _ = report.send(outcome.refusals().join("; "));
                drop(report);
                shared.serve(number);
            })?);
            if let Some(refusal) = reported.recv().ok().filter(|refusal| !refusal.is_empty()) {
                bail!(PermissionDenied, "a worker thread cannot be set up: {refusal}");
            }
        }
        Ok(workers)
    }

    /// Runs every task, on this thread too, which is number 0. Returns whether all succeeded.
    pub fn share(&mut self, tasks: usize, mode: FloatMode, work: &Work<'_>) -> bool {
        let shared = &*self.shared;
        // SAFETY: no task is open, and this function returns only when none is again: `work` outlives its uses.
        unsafe { *shared.job.get() = (std::mem::transmute::<&Work<'_>, &Work<'static>>(work), mode) };
        shared.unfinished.store(tasks as u32, Relaxed);
        shared.is_ticking.store(true, Relaxed);
        for (number, own) in shared.shares.iter().enumerate() {
            let tasks = share(tasks, shared.shares.len(), number);
            own.store((tasks.end as u64) << 32 | tasks.start as u64, SeqCst);
        }
        shared.announce();
        shared.take_tasks(0);
        shared.await_tasks();
        assert!(!shared.has_panicked.swap(false, Relaxed), "a task of a step panicked");
        !shared.has_failed.swap(false, Relaxed)
    }

    pub fn threads(&self) -> usize {
        self.shared.shares.len()
    }

    /// The tick is over, so the workers go to sleep.
    pub fn rest(&self) {
        self.shared.is_ticking.store(false, Relaxed);
    }
}

impl Shared {
    fn announce(&self) {
        self.jobs.fetch_add(1, SeqCst);
        if self.sleepers.load(SeqCst) > 0 {
            futex_wake(&self.jobs);
        }
    }

    fn serve(&self, number: usize) {
        loop {
            let seen = self.jobs.load(SeqCst);
            if self.is_closed.load(SeqCst) {
                return;
            }
            self.take_tasks(number);
            spin_while(|| self.jobs.load(Relaxed) == seen && self.is_ticking.load(Relaxed));
            if self.jobs.load(Relaxed) == seen {
                self.sleepers.fetch_add(1, SeqCst);
                futex_wait(&self.jobs, seen, None);
                self.sleepers.fetch_sub(1, SeqCst);
            }
        }
    }

    fn take_tasks(&self, number: usize) {
        let (saved_mode, mut done) = (SavedMode::new(), 0);
        for share in self.shares[number..].iter().chain(&self.shares[..number]) {
            let claim = |open: u64| (u64::from(open as u32) < open >> 32).then_some(open + 1);
            while let Ok(open) = share.fetch_update(Acquire, Relaxed, claim) {
                // SAFETY: this thread holds a task, which keeps the job and its work alive.
                let (work, mode) = unsafe { (&*(*self.job.get()).0, (*self.job.get()).1) };
                if done == 0 {
                    saved_mode.switch_to(mode);
                }
                match catch_panic(|| work(number, open as u32 as usize)) {
                    Ok(true) => {}
                    Ok(false) => self.has_failed.store(true, Relaxed),
                    Err(_) => self.has_panicked.store(true, Relaxed),
                }
                done += 1;
            }
        }
        if done > 0 && self.unfinished.fetch_sub(done, SeqCst) == done && self.is_awaited.load(SeqCst) {
            futex_wake(&self.unfinished);
        }
    }

    fn await_tasks(&self) {
        spin_while(|| self.unfinished.load(Relaxed) > 0);
        while let left @ 1.. = self.unfinished.load(SeqCst) {
            // The worker may need this very CPU to finish.
            self.is_awaited.store(true, SeqCst);
            futex_wait(&self.unfinished, left, None);
            self.is_awaited.store(false, Relaxed);
        }
    }
}

fn spin_while(holds: impl Fn() -> bool) {
    (0..SPINS).take_while(|_| holds()).for_each(|_| std::hint::spin_loop());
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.shared.is_closed.store(true, SeqCst);
        self.shared.announce();
        // In a forked child they do not exist, and the thread that ticks has done all their work.
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_and_failures_end_with_their_job() {
        let mut workers = Workers::start(&Threads { count: 4, ..Threads::default() }).unwrap();
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..2000 {
            let runs: Vec<AtomicU32> = (0..random.usize(1..40)).map(|_| 0.into()).collect();
            let failing = random.usize(0..80);
            let succeeded = workers.share(runs.len(), FloatMode::Ieee, &|_, task| {
                runs[task].fetch_add(1, Relaxed);
                task != failing
            });
            assert_eq!(succeeded, failing >= runs.len());
            assert!(runs.iter().all(|count| count.load(Relaxed) == 1));
            if random.bool() {
                workers.rest();
            }
        }
        assert!(catch_panic(|| workers.share(8, FloatMode::Ieee, &|_, task| [true; 7][task])).is_err());
        assert!(workers.share(8, FloatMode::Ieee, &|_, _| true));
    }
}
