//! Starting, driving and ending a loop.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use super::lifecycle::EarlierStop;
use super::ticker::{Phase, Ticker};
use super::{Clock, Loop, Shared, lock};
use crate::error::{Result, ensure, error};
use crate::instance::{Instance, nanoseconds};
use crate::scheduling::{RealTimeOptions, RealTimeReport, give_way};
use crate::threads::Thread;

/// What the thread that drives the loop uses.
pub(super) struct Engine {
    ticker: Mutex<Ticker>,
    report: Mutex<RealTimeReport>,
    /// The process that last started the loop. A forked child has none of its threads.
    process: AtomicU32,
}

impl Engine {
    pub fn new(ticker: Ticker) -> Self {
        Self { ticker: Mutex::new(ticker), report: Mutex::default(), process: std::process::id().into() }
    }

    /// Applies the real-time settings, says how that went, and runs unless that is a failure.
    fn drive(&self, claim: Claim, options: &RealTimeOptions, announce: impl FnOnce(Result<Vec<String>>)) {
        let (report, _earlier) = options.apply();
        let refusals: Vec<String> = report.refusals().into_iter().map(String::from).collect();
        *lock(&self.report) = report;
        if options.is_required && !refusals.is_empty() {
            drop(claim);
            return announce(Err(error!(PermissionDenied, "{}", refusals.join("; "))));
        }
        let mut ticker = lock(&self.ticker);
        let may_run = claim.0.lifecycle.attach();
        announce(Ok(refusals));
        if may_run {
            ticker.run();
        }
    }
}

/// The right to drive the loop, until this is dropped.
struct Claim(Arc<Shared>);

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.lifecycle.end();
    }
}

fn warn_of(refusals: Vec<String>) {
    refusals.iter().for_each(|refusal| log::warn!("{refusal}"));
}

impl Loop {
    /// Also returns whether a stop came first.
    fn claim(&self, earlier: EarlierStop) -> Result<(Claim, bool)> {
        let was_stopped = self.shared.lifecycle.claim(earlier).ok_or_else(running)?;
        Ok((Claim(Arc::clone(&self.shared)), was_stopped))
    }

    /// Whether this is a forked child of the process in which the loop runs.
    fn runs_in_parent(&self) -> bool {
        !self.shared.lifecycle.is_idle() && self.engine.process.load(Ordering::Relaxed) != std::process::id()
    }

    pub(crate) fn ensure_own_process(&self) -> Result<()> {
        ensure!(!self.runs_in_parent(), Busy, "the loop runs in the parent process; in a child it can only be freed");
        self.engine.process.store(std::process::id(), Ordering::Relaxed);
        Ok(())
    }

    /// Starts ticking on a thread of its own. On the caller's clock there is nothing to start.
    pub fn start(&self) -> Result<()> {
        if self.shared.time.clock == Clock::Manual {
            return Ok(());
        }
        self.ensure_own_process()?;
        // Another start may hold the lock while it waits for this very thread.
        if self.shared.lifecycle.is_driven_by_this_thread() {
            return Err(running());
        }
        let mut thread = lock(&self.thread);
        let (claim, _) = self.claim(EarlierStop::Forget)?;
        join(thread.take());
        self.start_feeds()?;
        // A channel, like `thread::current`, would leave an allocation in a C program's thread for leak checkers to
        // find.
        let started = Arc::new(OnceLock::new());
        let (theirs, engine, options) = (Arc::clone(&started), Arc::clone(&self.engine), self.real_time.clone());
        let (name, gives_way) = (if self.is_feed() { "spinal-feed" } else { "spinal-loop" }, self.is_feed());
        let drive = move || {
            if gives_way {
                give_way();
            }
            engine.drive(claim, &options, move |outcome| drop(theirs.set(outcome)));
        };
        *thread = Some(Thread::spawn(name, drive).inspect_err(|_| self.stop_feeds())?);
        let outcome = started.wait().clone();
        drop(thread);
        outcome.map(warn_of).inspect_err(|_| self.stop_feeds())
    }

    /// Ticks on this thread until [`Loop::stop`], and then restores the thread's priority and CPUs.
    /// It returns at once if a stop came first, while the loop was not running.
    pub fn run(&self) -> Result<()> {
        let is_real = self.shared.time.clock != Clock::Manual;
        ensure!(is_real, InvalidArgument, "on the caller's clock, advance the loop instead");
        self.ensure_own_process()?;
        let mut result = Ok(());
        let (claim, _) = self.claim(EarlierStop::Obey)?;
        self.start_feeds()?;
        self.engine.drive(claim, &self.real_time, |outcome| result = outcome.map(warn_of));
        self.stop_feeds();
        result
    }

    /// Stops after the tick in progress. When it returns, no callback is running or will run, until the loop is started
    /// again. The thread that drives the loop cannot wait for itself, so there the tick is still to be finished.
    /// The outputs then go stale at their maximum age.
    pub fn stop(&self) {
        let lifecycle = &self.shared.lifecycle;
        let is_driver = lifecycle.is_driven_by_this_thread();
        if !is_driver && self.runs_in_parent() {
            return;
        }
        lifecycle.stop(&self.shared.wakeup);
        // While the lock is held nothing starts, so an idle loop's thread is one that is ending.
        if !is_driver && let Ok(mut thread) = self.thread.try_lock() {
            join(thread.take_if(|_| lifecycle.is_idle()));
            // With the lock held, these are not the feeds of a later start.
            if lifecycle.is_idle() {
                self.stop_feeds();
            }
        }
    }

    /// What became of the real-time settings when the loop last started.
    pub fn real_time(&self) -> RealTimeReport {
        lock(&self.engine.report).clone()
    }

    /// Moves the caller's clock on, running on this thread all that falls due on the way. After a stop, it starts the
    /// loop again.
    ///
    /// A latch at the very end of the step is left for the next call, so that the inputs of that moment can be written
    /// first. A step of zero runs it.
    pub fn advance(&self, step: Duration) -> Result<()> {
        self.ensure_manual()?;
        let target = || self.now() + nanoseconds(step);
        ensure!(target() < i64::MAX / 3, InvalidArgument, "the clock cannot run for a century");
        let (_claim, was_stopped) = self.claim(EarlierStop::Forget)?;
        let mut ticker = lock(&self.engine.ticker);
        if self.shared.lifecycle.attach() {
            ticker.advance_to(target(), was_stopped, &|latch| {
                self.feeds().for_each(|feed| feed.catch_up_to(latch, true))
            });
        } else {
            ticker.is_started = false;
            self.shared.time.advance_to(target());
        }
        self.feeds().for_each(|feed| feed.catch_up_to(self.now(), false));
        Ok(())
    }

    /// Has every tick from now on take this long on the caller's clock.
    pub fn inject_compute(&self, time: Duration) -> Result<()> {
        self.ensure_manual()?;
        self.shared.injected_ns.store(nanoseconds(time), Ordering::Relaxed);
        Ok(())
    }

    fn ensure_manual(&self) -> Result<()> {
        ensure!(self.shared.time.clock == Clock::Manual, InvalidArgument, "the loop is not on the caller's clock");
        Ok(())
    }

    /// Serves the requests on this thread if no other drives the loop. It runs no callback.
    pub(super) fn serve_if_idle(&self) {
        if let Ok(mut ticker) = self.engine.ticker.try_lock()
            && matches!(ticker.phase, Phase::Idle)
        {
            ticker.serve_requests();
        }
    }

    /// Stops the loop, and hands back the instance that it last ran, with the loop's guards and any fault.
    pub fn into_instance(self) -> Instance {
        let (engine, has_guards) = (Arc::clone(&self.engine), lock(&self.setup).has_guards);
        drop(self);
        let engine = Arc::into_inner(engine).expect("the loop's thread has ended");
        let mut instance = engine.ticker.into_inner().unwrap_or_else(PoisonError::into_inner).instance;
        instance.leave_loop(has_guards);
        instance
    }
}

fn running() -> crate::Error {
    error!(Busy, "the loop is running already")
}

fn join(thread: Option<Thread<()>>) {
    if let Some(Err(error)) = thread.filter(|thread| !thread.is_in_parent()).map(Thread::join) {
        log::error!("{error}");
    }
}

impl Drop for Loop {
    fn drop(&mut self) {
        self.stop();
        if self.runs_in_parent() || self.shared.lifecycle.is_driven_by_this_thread() {
            return;
        }
        join(lock(&self.thread).take());
        let mut ticker = lock(&self.engine.ticker);
        ticker.guarded(|ticker| {
            // On the caller's clock a tick may still be waiting for its time. Readers never get it.
            if matches!(ticker.phase, Phase::Idle) {
                ticker.end();
            }
            ticker.shut_down();
        });
    }
}
