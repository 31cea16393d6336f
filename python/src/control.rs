//! The loop. Its thread runs no Python code, and touches no Python object.

use std::path::PathBuf;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use spinal::{Clock, LoopOptions, Request, Status};

use crate::arguments::{PortKey, Seconds, choice, items};
use crate::boundary::{self, Failure, Result, SLICE, detached, watch};
use crate::guards::Guards;
use crate::instance::Instance;
use crate::mailboxes::{Reader, Writer};
use crate::pipeline::Pipeline;
use crate::recording::{Channel, record_options};
use crate::records::{self, Object};

/// Takes an instance over, and ticks it at a fixed period and latency, on a thread that never needs the GIL.
///
/// Data goes in through writers and comes out through readers. Any thread may call any method. Durations are in
/// seconds, and moments in nanoseconds on the loop's clock: that of `time.monotonic_ns`, or with `clock="manual"` one
/// that starts at 0 and moves in `advance`.
///
/// `period` replaces the pipeline's own. `latency` is the time from sampling the inputs to releasing the outputs; by
/// default they leave when they are ready. `lead` is how long the loop warms the caches before each tick. Ticks fall on
/// `epoch_ns` plus whole periods, or with `triggered` on each `trigger`. `priority` is one of SCHED_FIFO, and `cpus`
/// pins the thread. If the system refuses those or `lock_memory`, that is a warning, unless `require_real_time`.
#[pyclass(frozen, weakref, module = "spinal")]
pub struct Loop {
    pub pipeline: spinal::Pipeline,
    /// Each call holds it for reading, and none for long. A feed is shared with the loop that it feeds.
    place: RwLock<Option<Arc<spinal::Loop>>>,
}

/// Names a request to a loop, for `Loop.wait`.
#[pyclass(frozen, module = "spinal")]
pub struct Ticket(spinal::Ticket);

fn closed() -> Failure {
    Failure::invalid("the loop is closed")
}

/// Words the bare status of a request.
fn refusal(status: Status) -> Failure {
    let text = match status {
        Status::Busy => "too many requests are waiting; let the loop run",
        Status::Expired => "so many requests have followed this one that its answer is no longer kept",
        Status::InvalidArgument => "the ticket is not this loop's",
        Status::Faulted => "a fault stands that came after the request, needs a reset, or must be cleared first",
        Status::NotAllowed => "that mode cannot follow the present one; ask first for one that its `from` lists",
        Status::Unbound => "that mode needs an input that has no value; commit it first",
        Status::Stale => "that mode needs an input that is too old; commit it first",
        _ => return Failure::new(status, status.to_string()),
    };
    Failure::new(status, text)
}

impl From<Arc<spinal::Loop>> for Loop {
    fn from(control: Arc<spinal::Loop>) -> Self {
        Self { pipeline: control.pipeline().clone(), place: RwLock::new(Some(control)) }
    }
}

impl Loop {
    /// Call it without the GIL.
    pub fn using<T>(&self, work: impl FnOnce(&Arc<spinal::Loop>) -> Result<T>) -> Result<T> {
        work(self.place.read().unwrap_or_else(PoisonError::into_inner).as_ref().ok_or_else(closed)?)
    }

    /// Also collects what the ticks have logged.
    pub fn with<T: Send>(&self, py: Python<'_>, work: impl FnOnce(&spinal::Loop) -> Result<T> + Send) -> PyResult<T> {
        detached(py, || {
            self.using(|control| {
                let result = work(control);
                control.collect();
                result
            })
        })
    }

    /// It takes no lock that a set-up call might hold, so a trip waits for nothing.
    fn request(&self, py: Python<'_>, request: Request) -> PyResult<Ticket> {
        detached(py, || self.using(|control| control.request(request).map(Ticket).map_err(refusal)))
    }

    /// Stops the loop, and lends its place once no other call is using it.
    fn end<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut Option<Arc<spinal::Loop>>) -> Result<T> + Send,
    ) -> PyResult<T> {
        detached(py, || {
            // One that is closed has stopped already.
            let _ = self.using(|control| Ok(control.stop()));
            work(&mut self.place.write().unwrap_or_else(PoisonError::into_inner))
        })
    }
}

#[pymethods]
impl Loop {
    #[new]
    #[pyo3(signature = (
        instance, *, period=None, latency=None, lead=None, epoch_ns=None, triggered=false, clock="monotonic",
        priority=None, cpus=None, lock_memory=false, require_real_time=false
    ))]
    #[allow(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn new(
        py: Python<'_>,
        instance: &Instance,
        period: Option<Seconds>,
        latency: Option<Seconds>,
        lead: Option<Seconds>,
        epoch_ns: Option<i64>,
        triggered: bool,
        clock: &str,
        priority: Option<i32>,
        cpus: Option<Vec<usize>>,
        lock_memory: bool,
        require_real_time: bool,
    ) -> PyResult<Self> {
        let mut options = LoopOptions::new()
            .latency(latency.unwrap_or_default().0)
            .triggered(triggered)
            .clock(choice("clock", clock, &[("monotonic", Clock::Monotonic), ("manual", Clock::Manual)])?)
            .cpus(cpus.unwrap_or_default())
            .lock_memory(lock_memory)
            .require_real_time(require_real_time);
        if let Some(period) = period {
            options = options.period(period.0);
        }
        if let Some(lead) = lead {
            options = options.lead(lead.0);
        }
        if let Some(epoch_ns) = epoch_ns {
            options = options.epoch(epoch_ns);
        }
        if let Some(priority) = priority {
            options = options.priority(priority);
        }
        detached(py, || {
            let control = instance.hand_over(|place| spinal::Loop::from_place(place, &options, Box::new(())))?;
            if instance.take_trip() {
                control.request(Request::Trip).map_err(refusal)?;
            }
            Ok(Arc::new(control).into())
        })
    }

    /// The pipeline that it was created with.
    #[getter]
    fn pipeline(&self) -> Pipeline {
        Pipeline(self.pipeline.clone())
    }

    /// Creates the only writer of some inputs, or of all. The loop ticks once every input has been committed.
    #[pyo3(signature = (inputs=None))]
    fn writer(this: Bound<'_, Self>, inputs: Option<Vec<PortKey>>) -> PyResult<Writer> {
        let pipeline = &this.get().pipeline;
        let inputs: Vec<usize> = match inputs {
            Some(inputs) => inputs.iter().map(|input| Ok(input.input(pipeline)?.0)).collect::<Result<_>>()?,
            None => (0..pipeline.inputs().len()).collect(),
        };
        let writer = this.get().with(this.py(), |control| Ok(control.writer(&inputs)?))?;
        Ok(Writer::new(writer, this.unbind()))
    }

    /// Creates a reader. There may be any number.
    fn reader(this: Bound<'_, Self>) -> PyResult<Reader> {
        let reader = this.get().with(this.py(), |control| Ok(control.reader()?))?;
        Ok(Reader::new(reader, this.unbind()))
    }

    /// Raises `Error`, and names them, if any inputs have no value yet. Until they have, the loop does not tick.
    fn check_inputs(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, |control| Ok(control.check_inputs()?))
    }

    /// Starts ticking on a thread of its own. On the manual clock there is nothing to start.
    fn start(this: &Bound<'_, Self>) -> PyResult<()> {
        watch(this, "watch_loop")?;
        this.get().with(this.py(), |control| Ok(control.start()?))
    }

    /// Stops after the tick in progress. The outputs then go stale at their maximum age.
    fn stop(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, |control| Ok(control.stop()))
    }

    /// Moves the manual clock on, and runs on this thread all that falls due.
    ///
    /// A tick at the very end is left for the next call, so that the inputs of that moment can be committed first.
    /// A duration of 0 runs it.
    fn advance(&self, py: Python<'_>, duration: Seconds) -> PyResult<()> {
        // It goes in parts, so that Ctrl-C is seen. They grow for as long as they are quick.
        let (mut left, mut part) = (duration.0, SLICE);
        loop {
            let (start, step) = (Instant::now(), left.min(part));
            self.with(py, |control| Ok(control.advance(step)?))?;
            left -= step;
            if left == Duration::ZERO {
                return Ok(());
            }
            if start.elapsed() < SLICE {
                part = part.saturating_mul(2);
            }
            py.check_signals()?;
        }
    }

    /// The time on its clock, in nanoseconds.
    fn now_ns(&self, py: Python<'_>) -> PyResult<i64> {
        detached(py, || self.using(|control| Ok(control.now())))
    }

    /// Starts a tick of a triggered loop. Triggers that come during a tick merge into one.
    fn trigger(&self, py: Python<'_>) -> PyResult<()> {
        let periodic = |_| Failure::invalid("the loop ticks by its clock; create it with triggered=True");
        detached(py, || self.using(|control| control.trigger().map_err(periodic)))
    }

    /// Asks it to stop ticking. The outputs hold, with the status PAUSED.
    fn pause(&self, py: Python<'_>) -> PyResult<Ticket> {
        self.request(py, Request::Pause)
    }

    /// Asks it to tick again, and to blend in from what last left.
    fn resume(&self, py: Python<'_>) -> PyResult<Ticket> {
        self.request(py, Request::Resume)
    }

    /// Asks for `Instance.reset`. The outputs hold until the next good tick.
    fn reset(&self, py: Python<'_>) -> PyResult<Ticket> {
        self.request(py, Request::Reset)
    }

    /// Asks for `Instance.clear`. Like a reset, it ends no fault that came after it was asked for.
    fn clear(&self, py: Python<'_>) -> PyResult<Ticket> {
        self.request(py, Request::Clear)
    }

    /// The emergency stop. Once it returns, every read gives FAULTED and the safe values.
    fn trip(&self, py: Python<'_>) -> PyResult<Ticket> {
        self.request(py, Request::Trip)
    }

    /// Asks a robot for a mode. `wait` tells whether it was granted.
    fn request_mode(&self, py: Python<'_>, name: &str) -> PyResult<Ticket> {
        let explain = |status| match status {
            Status::NotFound => {
                Failure::new(status, format!("there is no mode '{name}'; the modes are {:?}", self.pipeline.modes()))
            }
            _ => refusal(status),
        };
        self.with(py, |control| control.request_mode(name).map(Ticket).map_err(explain))
    }

    /// Asks for the guard settings to be replaced before the next tick.
    fn set_guards(&self, guards: &Bound<'_, Guards>) -> PyResult<Ticket> {
        let settings = guards.borrow().settings.clone();
        self.with(guards.py(), |control| Ok(Ticket(control.set_guards(&settings)?)))
    }

    /// Asks for another instance with the same ports to take over, with no tick missed. `reclaim` returns the old one.
    fn swap(&self, py: Python<'_>, instance: &Instance) -> PyResult<Ticket> {
        self.with(py, |control| instance.hand_over(|place| control.swap_from(place)).map(Ticket))
    }

    /// Waits for a swap, and returns the instance that it replaced.
    #[pyo3(signature = (ticket, timeout=None))]
    fn reclaim(&self, py: Python<'_>, ticket: &Ticket, timeout: Option<Seconds>) -> PyResult<Instance> {
        boundary::wait(py, timeout.map(|timeout| timeout.0), "the swap", |slice| {
            self.using(|control| {
                // Reclaiming says what is wrong, and works even once the ticket's answer has expired.
                let _ = control.wait(ticket.0, slice);
                Ok(control.reclaim(ticket.0)?.into())
            })
        })
    }

    /// Waits for a request, and returns the number of the first tick that it affects. A refusal raises `Error`.
    #[pyo3(signature = (ticket, timeout=None))]
    fn wait(&self, py: Python<'_>, ticket: &Ticket, timeout: Option<Seconds>) -> PyResult<u64> {
        boundary::wait(py, timeout.map(|timeout| timeout.0), "the loop to serve the request", |slice| {
            self.using(|control| {
                let answer = control.wait(ticket.0, slice).map_err(refusal);
                control.collect();
                answer
            })
        })
    }

    /// Has each good tick of a slow loop give some of this one's inputs. Neither may be running.
    ///
    /// `links` maps its outputs to this one's inputs. By default, each goes to the input of the same short name.
    #[pyo3(signature = (slow, links=None))]
    fn add_feed(&self, py: Python<'_>, slow: &Self, links: Option<Object<'_>>) -> PyResult<()> {
        let link = |(from, to): (PortKey, PortKey)| Ok((from.output(&slow.pipeline)?.0, to.input(&self.pipeline)?.0));
        let links = links.as_ref().map(items).transpose()?.unwrap_or_default();
        let links = links.into_iter().map(link).collect::<Result<Vec<_>>>()?;
        let slow = detached(py, || slow.using(|slow| Ok(Arc::clone(slow))))?;
        self.with(py, |control| Ok(control.add_feed(slow, &links)?))
    }

    /// The slow loops that feed it: first those of a robot's file, in its order. Give their inputs writers.
    #[getter]
    fn feeds(&self, py: Python<'_>) -> PyResult<Vec<Self>> {
        self.with(py, |control| Ok(control.feeds().map(|feed| Arc::clone(feed).into()).collect()))
    }

    /// Starts a recording from the next tick on, as `Instance.record` does.
    #[pyo3(signature = (path, **options))]
    fn record(this: &Bound<'_, Self>, path: PathBuf, options: Option<&Bound<'_, PyDict>>) -> PyResult<Ticket> {
        let options = record_options(options)?;
        watch(this, "watch_recorder")?;
        this.get().with(this.py(), |control| Ok(Ticket(control.record(path, &options)?)))
    }

    /// Adds a channel of the caller's own to the recording, with a name for each of its elements.
    fn channel(&self, py: Python<'_>, name: &str, elements: Vec<String>) -> PyResult<Channel> {
        self.with(py, |control| Ok(control.channel(name, &elements)?.into()))
    }

    /// Writes what is queued, and closes the file. The loop ticks on.
    fn stop_recording<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        records::recording_statistics(py, self.with(py, |control| Ok(control.stop_recording()?))?)
    }

    /// Its figures so far.
    fn statistics<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        records::statistics(py, &self.with(py, |control| Ok(control.statistics()))?)
    }

    /// What became of the real-time settings when it last started.
    #[getter]
    fn real_time<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        records::real_time(py, &self.with(py, |control| Ok(control.real_time()))?)
    }

    /// Logs what its ticks have had to say. While it runs, a thread of the package does so ten times a second.
    fn collect(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, |_| Ok(()))
    }

    /// Closes the loop, and returns the instance that it last ran, with the loop's guards and any fault.
    fn take_instance(&self, py: Python<'_>) -> PyResult<Instance> {
        self.end(py, |place| match Arc::try_unwrap(place.take().ok_or_else(closed)?) {
            Ok(control) => Ok(control.into_instance().into()),
            Err(feed) => {
                *place = Some(feed);
                Err(Failure::new(Status::Busy, "a feed keeps its instance; close the loop that it feeds first"))
            }
        })
    }

    /// Stops it for good, and ends any recording. Its readers find the outputs stale, and its methods raise `Error`.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.end(py, |place| Ok(drop(place.take())))
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        self.close(_exception.py())
    }
}
