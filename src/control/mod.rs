//! A loop that ticks an instance at a fixed period and latency.

mod callbacks;
mod clock;
mod frame;
mod mailbox;
mod options;
mod pacing;
mod queue;
mod reader;
mod real_time;
mod requests;
mod setup;
mod statistics;
mod ticker;
mod writer;

use std::os::unix::thread::JoinHandleExt;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

pub use self::callbacks::{Callbacks, Inputs, Outputs};
pub use self::clock::Clock;
use self::clock::{Bell, Time};
pub use self::frame::Reading;
pub use self::options::LoopOptions;
pub(crate) use self::options::Schedule;
use self::queue::{Answer, Queue};
pub use self::reader::{Reader, Sampling};
use self::real_time::RealTimeOptions;
pub use self::real_time::{RealTimeReport, Setting};
pub(crate) use self::real_time::{try_locking, try_priority};
use self::requests::{Command, QUEUE_LENGTH};
pub use self::requests::{Request, Ticket};
use self::setup::Setup;
use self::statistics::Counters;
pub use self::statistics::Statistics;
use self::ticker::Ticker;
pub use self::writer::Writer;
use crate::error::{Result, Status, ensure, error};
use crate::instance::{Instance, nanoseconds};
use crate::pipeline::Pipeline;

const NOT_TRIGGERED: i64 = i64::MIN;

/// What the loop's thread, its handle, its readers and its writers all see.
struct Shared {
    /// The first instance's. Every later one has the same ports.
    pipeline: Pipeline,
    schedule: Schedule,
    time: Time,
    counters: Counters,
    bell: Bell,
    stops: AtomicBool,
    /// When the trigger that waits was given.
    trigger_time: AtomicI64,
    /// The triggers that found another waiting.
    merged_triggers: AtomicU64,
    injected_ns: AtomicI64,
}

/// The ticker, and the right to drive it.
struct Engine {
    ticker: Mutex<Ticker>,
    is_running: AtomicBool,
    report: Mutex<RealTimeReport>,
}

/// Owns an instance, and ticks it at a fixed period and latency. Every method may be called from any thread.
///
/// Data moves through [`Writer`]s and [`Reader`]s, or through [`Callbacks`] and the instance's binding set 0.
/// Times are nanoseconds on the loop's [`Clock`]. Calls that are marked real-time never allocate or wait.
pub struct Loop {
    shared: Arc<Shared>,
    engine: Arc<Engine>,
    requests: Arc<Queue<Command, QUEUE_LENGTH>>,
    real_time: RealTimeOptions,
    setup: Mutex<Setup>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

/// A panic in a callback leaves the data behind these locks whole.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Proof that the holder alone drives the ticker.
struct Running(Arc<Engine>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.is_running.store(false, Ordering::Release);
    }
}

impl Running {
    /// Applies the real-time settings, says how that went, and runs unless that is a failure.
    fn drive(self, real_time: &RealTimeOptions, announce: impl FnOnce(Result<Vec<String>>)) {
        let (report, _earlier) = real_time.apply();
        let refusals: Vec<String> = report.refusals().into_iter().map(String::from).collect();
        *lock(&self.0.report) = report;
        if real_time.is_required && !refusals.is_empty() {
            drop(self);
            return announce(Err(error!(PermissionDenied, "{}", refusals.join("; "))));
        }
        let mut ticker = lock(&self.0.ticker);
        announce(Ok(refusals));
        ticker.run();
        ticker.shared.stops.store(false, Ordering::Relaxed);
    }
}

fn warn_of(refusals: Vec<String>) {
    refusals.iter().for_each(|refusal| log::warn!("{refusal}"));
}

impl Loop {
    /// Creates a loop, which does nothing until it is started, run or advanced.
    pub fn new(instance: Instance, options: &LoopOptions) -> Result<Self> {
        Self::with_callbacks(instance, options, ())
    }

    /// [`Loop::new`], with code to run around each tick.
    pub fn with_callbacks(
        instance: Instance,
        options: &LoopOptions,
        callbacks: impl Callbacks + 'static,
    ) -> Result<Self> {
        let schedule = options.schedule(instance.pipeline())?;
        Ok(Self::assemble(instance, options, schedule, Box::new(callbacks)))
    }

    pub(crate) fn assemble(
        mut instance: Instance,
        options: &LoopOptions,
        schedule: Schedule,
        callbacks: Box<dyn Callbacks>,
    ) -> Self {
        instance.settle();
        let shared = Arc::new(Shared {
            pipeline: instance.pipeline().clone(),
            schedule,
            time: Time::new(options.clock),
            counters: Counters::default(),
            bell: Bell::default(),
            stops: AtomicBool::new(false),
            trigger_time: AtomicI64::new(NOT_TRIGGERED),
            merged_triggers: AtomicU64::new(0),
            injected_ns: AtomicI64::new(0),
        });
        let (requests, server) = queue::queue();
        let setup = Mutex::new(Setup::new(&instance));
        let ticker = Mutex::new(Ticker::new(Arc::clone(&shared), instance, callbacks, server));
        let engine = Arc::new(Engine { ticker, is_running: AtomicBool::new(false), report: Mutex::default() });
        Self { shared, engine, requests, real_time: options.real_time.clone(), setup, thread: Mutex::default() }
    }

    /// The pipeline that it was created with.
    pub fn pipeline(&self) -> &Pipeline {
        &self.shared.pipeline
    }

    /// The time on its clock. Real-time.
    pub fn now(&self) -> i64 {
        self.shared.time.now()
    }

    fn claim(&self) -> Result<Running> {
        ensure!(!self.engine.is_running.swap(true, Ordering::Acquire), Busy, "the loop is running already");
        Ok(Running(Arc::clone(&self.engine)))
    }

    /// Starts ticking on a thread of its own. On the caller's clock there is nothing to start.
    pub fn start(&self) -> Result<()> {
        if self.shared.time.clock == Clock::Manual {
            return Ok(());
        }
        let (running, real_time) = (self.claim()?, self.real_time.clone());
        // An earlier thread may have stopped itself.
        self.stop();
        self.shared.stops.store(false, Ordering::Relaxed);
        // A channel, like `thread::current`, would leave an allocation in a C program's thread for leak checkers to
        // find.
        let started = Arc::new(OnceLock::new());
        let theirs = Arc::clone(&started);
        let drive = move || running.drive(&real_time, move |outcome| drop(theirs.set(outcome)));
        let thread = thread::Builder::new().name("spinal-loop".into()).spawn(drive);
        *lock(&self.thread) =
            Some(thread.map_err(|cause| error!(LimitExceeded, "cannot start the loop's thread: {cause}"))?);
        started.wait().clone().map(warn_of)
    }

    /// Ticks on this thread until [`Loop::stop`], and then restores the thread's priority and CPUs.
    /// It returns at once if a stop came first, while the loop was not running.
    pub fn run(&self) -> Result<()> {
        ensure!(
            self.shared.time.clock != Clock::Manual,
            InvalidArgument,
            "on the caller's clock, advance the loop instead"
        );
        let mut result = Ok(());
        self.claim()?.drive(&self.real_time, |outcome| result = outcome.map(warn_of));
        result
    }

    /// Stops after the tick in progress, and waits for the loop's own thread unless it is the caller.
    /// The outputs then go stale. The loop can be started again.
    pub fn stop(&self) {
        self.shared.stops.store(true, Ordering::Relaxed);
        self.shared.bell.ring();
        // SAFETY: the call takes nothing.
        let caller = unsafe { libc::pthread_self() };
        let thread = lock(&self.thread).take_if(|thread| thread.as_pthread_t() != caller);
        if thread.is_some_and(|thread| thread.join().is_err()) {
            log::error!("the loop's thread panicked");
        }
    }

    /// What became of the real-time settings when the loop last started.
    pub fn real_time(&self) -> RealTimeReport {
        lock(&self.engine.report).clone()
    }

    /// Moves the caller's clock on, running on this thread all that falls due on the way.
    ///
    /// A latch at the very end of the step is left for the next call, so that the inputs of that moment can be written
    /// first. A step of zero runs it.
    pub fn advance(&self, step: Duration) -> Result<()> {
        self.ensure_manual()?;
        let _running = self.claim()?;
        let target = self.now() + nanoseconds(step);
        ensure!(target < i64::MAX / 3, InvalidArgument, "the clock cannot run for a century");
        lock(&self.engine.ticker).advance_to(target);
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

    /// Starts a tick of a triggered loop. Triggers that come during a tick merge into one. Real-time, but for the
    /// system call that wakes the loop. [`Status::InvalidArgument`] means that the loop is not a triggered one.
    pub fn trigger(&self) -> Result<(), Status> {
        if !self.shared.schedule.is_triggered {
            return Err(Status::InvalidArgument);
        }
        // Release: the tick sees the inputs that were committed before this.
        if self.shared.trigger_time.swap(self.now(), Ordering::Release) != NOT_TRIGGERED {
            self.shared.merged_triggers.fetch_add(1, Ordering::Relaxed);
        }
        self.wake();
        Ok(())
    }

    /// Asks for something to be done before the next tick. Real-time. [`Status::Busy`] means that 64 requests wait.
    pub fn request(&self, request: Request) -> Result<Ticket, Status> {
        self.send(Command::Request(request))
    }

    fn send(&self, command: Command) -> Result<Ticket, Status> {
        let ticket = self.requests.push(command).map_err(|_| Status::Busy)?;
        // A periodic loop looks at every period. A triggered one might sleep for ever.
        if self.shared.schedule.is_triggered {
            self.wake();
        }
        Ok(Ticket(ticket))
    }

    fn wake(&self) {
        if self.shared.time.clock == Clock::Monotonic {
            self.shared.bell.ring();
        }
    }

    /// The number of the first tick that a request affects. Real-time.
    ///
    /// [`Status::Timeout`] means not yet, [`Status::Expired`] that 64 requests have followed it, and
    /// [`Status::Faulted`] that a clear met a fault which only a reset ends.
    pub fn acknowledged(&self, ticket: Ticket) -> Result<u64, Status> {
        match self.requests.answer(ticket.0) {
            Answer::Given(answer) if answer & 1 == 1 => Ok(answer >> 1),
            Answer::Given(_) => Err(Status::Faulted),
            Answer::Pending => Err(Status::Timeout),
            Answer::Expired => Err(Status::Expired),
            Answer::Unknown => Err(Status::InvalidArgument),
        }
    }

    /// Its figures so far. Real-time, at some tens of microseconds.
    pub fn statistics(&self) -> Statistics {
        self.shared.counters.read()
    }

    /// Stops the loop, and hands back the instance that it last ran.
    pub fn into_instance(self) -> Instance {
        let engine = Arc::clone(&self.engine);
        drop(self);
        let engine = Arc::into_inner(engine).expect("the loop's thread has ended");
        let mut ticker = engine.ticker.into_inner().unwrap_or_else(PoisonError::into_inner);
        ticker.instance.set_time(None);
        ticker.instance
    }
}

impl Drop for Loop {
    fn drop(&mut self) {
        self.stop();
        // On the caller's clock a tick may still be waiting for its time.
        if let Ok(mut ticker) = self.engine.ticker.try_lock() {
            ticker.abandon();
        }
    }
}
