//! A loop that ticks an instance at a fixed period and latency.

mod ages;
mod callbacks;
mod clock;
mod feeds;
mod frame;
mod lifecycle;
mod mailbox;
mod options;
mod pacing;
mod queue;
mod reader;
mod recording;
mod release;
mod requests;
mod running;
mod sampling;
mod setup;
mod shared;
mod statistics;
mod ticker;
mod trips;
mod waiting;
mod wakeup;
mod warming;
mod writer;

use std::fmt;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

pub use self::callbacks::{Callbacks, Inputs, Outputs};
pub use self::clock::Clock;
use self::frame::Frame;
pub use self::frame::Reading;
pub use self::options::LoopOptions;
use self::options::Schedule;
use self::queue::{Answer, Queue};
pub use self::reader::Reader;
use self::requests::{Command, QUEUE_LENGTH, Sent};
pub use self::requests::{Request, Ticket};
use self::running::Engine;
pub use self::sampling::Sampling;
use self::setup::Setup;
use self::shared::{NOT_TRIGGERED, Shared};
pub use self::statistics::Statistics;
use self::ticker::Ticker;
pub use self::writer::Writer;
use crate::error::{Context, Message, Result, Status, bail};
use crate::instance::{Instance, ensure_fed};
use crate::pipeline::{MOST_FEEDS, Pipeline};
use crate::scheduling::RealTimeOptions;
use crate::threads::Thread;

/// Marks a trip's ticket, whose other bits are the trip's number.
const TRIP_TICKET: u64 = 1 << 63;

/// Owns an instance, and ticks it at a fixed period and latency. Every method may be called from any thread.
///
/// Data moves through [`Writer`]s and [`Reader`]s, or through [`Callbacks`] and the instance's binding set 0.
/// Times are nanoseconds on the loop's [`Clock`]. Calls that are marked real-time never allocate or wait.
///
/// ```
/// # use std::time::Duration;
/// # use spinal::*;
/// let pipeline = Pipeline::load("tests/data/tiny")?;
/// let options = LoopOptions::new().period(Duration::from_millis(2));
/// let control = Loop::new(Instance::new(&pipeline)?, &options)?;
/// let (mut writer, mut reader) = (control.writer(&[0])?, control.reader()?);
/// writer.write(0, &[0.1f32, 0.2, 0.3, 0.4])?;
/// writer.commit(None)?;
///
/// control.start()?;
/// while reader.wait(Duration::from_secs(10))?.sequence < 3 {}
/// control.stop();
/// assert!(control.statistics().ticks >= 3);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Loop {
    shared: Arc<Shared>,
    engine: Arc<Engine>,
    requests: Arc<Queue<Sent, QUEUE_LENGTH>>,
    real_time: RealTimeOptions,
    setup: Mutex<Setup>,
    thread: Mutex<Option<Thread<()>>>,
    /// Real-time calls and callbacks reach them, so there is no lock.
    feeds: [OnceLock<Arc<Loop>>; MOST_FEEDS],
}

/// A panic in a callback leaves the data behind these locks whole.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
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
        Self::from_place(&mut Some(instance), options, Box::new(callbacks))
    }

    /// [`Loop::with_callbacks`], which leaves the instance with the caller if it fails. It serves the C and
    /// Python bindings, and is no part of the API.
    #[doc(hidden)]
    pub fn from_place(
        place: &mut Option<Instance>,
        options: &LoopOptions,
        callbacks: Box<dyn Callbacks>,
    ) -> Result<Self> {
        let Some(instance) = place.as_ref() else { bail!(InvalidArgument, "the instance belongs to a loop") };
        let pipeline = instance.pipeline().clone();
        let (schedule, slow_loops) = (options.schedule(&pipeline)?, Self::create_feeds(&pipeline, options)?);
        let feeds = pipeline.robot().map_or(&[][..], |robot| &robot.feeds);
        if let Some(link) = feeds.iter().flat_map(|feed| &feed.links).find(|link| instance.is_bound(link.1)) {
            bail!(InvalidArgument, "input '{}' is a feed's to give; unbind it", pipeline.inputs()[link.1].name);
        }
        let control = Self::assemble(place.take().expect("it was there above"), options, schedule, callbacks);
        slow_loops.into_iter().zip(feeds).try_for_each(|(slow, feed)| control.add_feed(slow, &feed.links))?;
        Ok(control)
    }

    fn assemble(instance: Instance, options: &LoopOptions, schedule: Schedule, callbacks: Box<dyn Callbacks>) -> Self {
        let shared = Arc::new(Shared::new(&instance, schedule, options.clock));
        let (requests, server) = queue::queue();
        let (sender, latest) = mailbox::mailbox(|| Frame::new(&shared.pipeline));
        let setup = Mutex::new(Setup::new(&instance, latest));
        let engine = Arc::new(Engine::new(Ticker::new(Arc::clone(&shared), instance, callbacks, server, sender)));
        Self {
            shared,
            engine,
            requests,
            real_time: options.real_time.clone(),
            setup,
            thread: Mutex::default(),
            feeds: Default::default(),
        }
    }

    /// The pipeline that it was created with.
    pub fn pipeline(&self) -> &Pipeline {
        &self.shared.pipeline
    }

    /// The time on its clock. Real-time.
    pub fn now(&self) -> i64 {
        self.shared.time.now()
    }

    /// Fails with [`Status::Unbound`], and names them, if any inputs are neither bound, written nor committed by a
    /// writer. Until they are, the loop does not tick.
    pub fn check_inputs(&self) -> Result<()> {
        let has_value = |input: usize| self.shared.has_value[input].load(Ordering::Relaxed);
        ensure_fed(
            self.pipeline(),
            has_value,
            "give each a writer and commit it, or bind or write it on the instance",
        )?;
        self.feeds().try_for_each(|feed| feed.check_inputs().at("a feed"))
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
        self.shared.wakeup.wake();
        Ok(())
    }

    /// Asks for something to be done before the next tick. Real-time, but for the system call that wakes the loop
    /// for a trip, or a triggered loop for any request. [`Status::Busy`] means that 64 requests wait: a trip never gets
    /// it.
    pub fn request(&self, request: Request) -> Result<Ticket, Status> {
        if matches!(request, Request::Clear | Request::Reset) {
            // A feed that is too busy for this stays stale, which is safe.
            self.feeds().for_each(|feed| _ = feed.request(request));
        }
        if request != Request::Trip {
            return self.send(Command::Request(request));
        }
        let number = self.shared.trips.trip(self.now());
        self.shared.wakeup.wake();
        Ok(Ticket(TRIP_TICKET | number))
    }

    /// Asks a robot for a mode, as [`Instance::request_mode`] does. The ticket tells whether it was granted: it is also
    /// refused, with [`Status::Stale`], if the mode needs an input that is too old. A request for a policy that comes
    /// while the loop warms waits for one tick, so that the policy is warm. Real-time, as [`Loop::request`] is.
    pub fn request_mode(&self, name: &str) -> Result<Ticket, Status> {
        self.send(Command::Mode(self.pipeline().find_mode(name, &mut Message::default())?))
    }

    fn send(&self, command: Command) -> Result<Ticket, Status> {
        let ticket = self.requests.push((command, self.shared.moment())).map_err(|_| Status::Busy)?;
        // A periodic loop looks at every period. A triggered one might sleep for ever.
        if self.shared.schedule.is_triggered {
            self.shared.wakeup.wake();
        }
        Ok(Ticket(ticket))
    }

    /// The number of the first tick that a request affects. Real-time.
    ///
    /// [`Status::Timeout`] means not yet, [`Status::Expired`] that 64 requests have followed it, and
    /// [`Status::Faulted`] that a clear or a reset left a fault standing: a later one, or one that needs a reset.
    pub fn acknowledged(&self, ticket: Ticket) -> Result<u64, Status> {
        let is_trip = ticket.0 & TRIP_TICKET != 0;
        match if is_trip { self.shared.trips.answer(ticket.0 ^ TRIP_TICKET) } else { self.requests.answer(ticket.0) } {
            Answer::Given(answer) => requests::outcome(answer),
            Answer::Pending => Err(Status::Timeout),
            Answer::Expired => Err(Status::Expired),
            Answer::Unknown => Err(Status::InvalidArgument),
        }
    }

    /// [`Loop::acknowledged`], which first waits for the request. The timeout is in real time, whatever the loop's
    /// clock. If no thread drives the loop, this one serves the request; but on the caller's clock, a tick that is
    /// under way must first be advanced to its release.
    pub fn wait(&self, ticket: Ticket, timeout: Duration) -> Result<u64, Status> {
        let answer = self.shared.wait(timeout, || {
            if self.shared.lifecycle.is_idle() && self.acknowledged(ticket) == Err(Status::Timeout) {
                self.serve_if_idle();
            }
            Some(self.acknowledged(ticket)).filter(|&answer| answer != Err(Status::Timeout)).ok_or(i64::MAX)
        });
        answer.unwrap_or(Err(Status::Timeout))
    }

    /// Its figures so far. Real-time, at some tens of microseconds.
    pub fn statistics(&self) -> Statistics {
        self.shared.counters.read()
    }
}

impl fmt::Debug for Loop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loop")
            .field("schedule", &self.shared.schedule)
            .field("clock", &self.shared.time.clock)
            .finish_non_exhaustive()
    }
}
