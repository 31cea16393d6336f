//! The calls on a loop that allocate: new ends, new guards and new instances, and tidying up after them.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use super::requests::{Command, Handover, QUEUE_LENGTH, Ticket};
use super::ticker::Phase;
use super::{Loop, Reader, Writer, lock};
use crate::error::{Context, Result, bail, ensure, error};
use crate::instance::{ActiveGuards, Guards, Instance, Side, ensure_same_ports};
use crate::telemetry::Collector;

/// What set-up calls share. The loop's thread never looks at it.
pub(super) struct Setup {
    /// Parcels that were sent. Once ours is the only reference, a handover holds what the loop gave in exchange.
    handovers: Vec<(Ticket, Arc<Mutex<Handover>>, Purpose)>,
    /// The guards last asked for.
    guards: Arc<ActiveGuards>,
    collectors: Vec<Weak<Collector>>,
    is_bound: Vec<bool>,
    /// The lease of each input's writer, and of each reader's place.
    writers: Vec<Weak<()>>,
    readers: Vec<Weak<()>>,
}

#[derive(PartialEq)]
enum Purpose {
    Swap,
    Other,
}

impl Setup {
    pub fn new(instance: &Instance) -> Self {
        let inputs = instance.pipeline().inputs().len();
        Self {
            handovers: Vec::new(),
            guards: Arc::clone(instance.armed()),
            collectors: vec![Arc::downgrade(&instance.collector())],
            is_bound: (0..inputs).map(|input| instance.is_bound(input)).collect(),
            writers: (0..inputs).map(|_| Weak::new()).collect(),
            readers: Vec::new(),
        }
    }

    fn tidy(&mut self) {
        self.handovers.retain(|(_, handover, purpose)| *purpose == Purpose::Swap || Arc::strong_count(handover) > 1);
        self.collectors.retain(|collector| collector.strong_count() > 0);
    }
}

impl Loop {
    /// Sends a handover, or hands it back if the queue is full.
    fn post(&self, setup: &mut Setup, handover: Handover) -> Result<Ticket, Handover> {
        setup.tidy();
        let purpose = if let Handover::Instance(..) = handover { Purpose::Swap } else { Purpose::Other };
        let handover = Arc::new(Mutex::new(handover));
        let Ok(ticket) = self.send(Command::Handover(Arc::clone(&handover))) else { return Err(open(handover)) };
        setup.handovers.push((ticket, handover, purpose));
        Ok(ticket)
    }

    /// A loop that is not running would let new ends fill its queue, so their maker serves it.
    fn serve_if_idle(&self) {
        if let Ok(mut ticker) = self.engine.ticker.try_lock()
            && matches!(ticker.phase, Phase::Idle)
        {
            ticker.serve_requests();
        }
    }

    /// Creates the writer of some inputs. An input has one writer at a time.
    pub fn writer(&self, inputs: &[usize]) -> Result<Writer> {
        ensure!(!inputs.is_empty(), InvalidArgument, "a writer needs at least one input");
        let mut setup = lock(&self.setup);
        for (place, &input) in inputs.iter().enumerate() {
            let name = &Side::Input.find(self.pipeline(), input)?.name;
            ensure!(!inputs[..place].contains(&input), InvalidArgument, "input '{name}' is listed twice");
            ensure!(
                !setup.is_bound[input],
                InvalidArgument,
                "input '{name}' is bound on the instance, so it can have no writer"
            );
            ensure!(setup.writers[input].strong_count() == 0, Busy, "input '{name}' has a writer already");
        }
        let lease = Arc::new(());
        inputs.iter().for_each(|&input| setup.writers[input] = Arc::downgrade(&lease));
        let (writer, inbox) = Writer::new(&self.shared, inputs, lease);
        self.post(&mut setup, Handover::Writer(Some(inbox))).map_err(busy)?;
        drop(setup);
        self.serve_if_idle();
        Ok(writer)
    }

    /// Creates a reader. There may be any number. On a loop that is running, it has outputs from the next period on.
    pub fn reader(&self) -> Result<Reader> {
        let mut setup = lock(&self.setup);
        let place = setup.readers.iter().position(|lease| lease.strong_count() == 0).unwrap_or(setup.readers.len());
        let (lease, length) = (Arc::new(()), setup.readers.len().max(place + 1));
        setup.readers.resize(length, Weak::new());
        setup.readers[place] = Arc::downgrade(&lease);
        let (reader, outbox) = Reader::new(&self.shared, lease);
        self.post(&mut setup, Handover::Reader(place, Some(outbox), (0..length).map(|_| None).collect()))
            .map_err(busy)?;
        drop(setup);
        self.serve_if_idle();
        Ok(reader)
    }

    /// Asks for the guard settings to be replaced before the next tick.
    pub fn set_guards(&self, guards: &Guards) -> Result<Ticket> {
        let guards = guards.arm_for_loop(self.pipeline(), self.shared.schedule.period)?;
        let mut setup = lock(&self.setup);
        let ticket = self.post(&mut setup, Handover::Guards(Arc::clone(&guards))).map_err(busy)?;
        setup.guards = guards;
        Ok(ticket)
    }

    /// Asks for another instance with the same ports to take over, with no tick missed. [`Loop::reclaim`] hands back
    /// the old one.
    ///
    /// The inputs, the bindings, the last outputs and any fault stay with the loop. So do the guards and the recorder,
    /// unless the new instance was given its own.
    pub fn swap(&self, instance: Instance) -> Result<Ticket> {
        self.swap_from(&mut Some(instance))
    }

    /// [`Loop::swap`], which leaves the instance with the caller if it fails.
    pub(crate) fn swap_from(&self, place: &mut Option<Instance>) -> Result<Ticket> {
        let Some(instance) = place.as_ref() else { bail!(InvalidArgument, "there is no instance to swap in") };
        ensure_same_ports(self.pipeline(), instance.pipeline()).at("the instance's ports are not the loop's")?;
        ensure!(
            !instance.has_bindings(),
            InvalidArgument,
            "the loop's bindings stay in force; unbind the new instance's set 0"
        );
        let mut setup = lock(&self.setup);
        let guards = Arc::clone(if instance.armed().is_custom { instance.armed() } else { &setup.guards });
        setup.collectors.push(Arc::downgrade(&instance.collector()));
        let mut instance = Box::new(place.take().expect("it was there above"));
        let cost = instance.time_warming();
        let ticket =
            self.post(&mut setup, Handover::Instance(instance, Arc::clone(&guards), cost)).map_err(|handover| {
                *place = into_instance(handover);
                busy(())
            })?;
        setup.guards = guards;
        Ok(ticket)
    }

    /// Hands back the instance that a swap replaced. It fails with [`Status::Timeout`](crate::Status::Timeout) until
    /// the swap has happened. An instance that nobody reclaims is dropped with the loop.
    pub fn reclaim(&self, ticket: Ticket) -> Result<Instance> {
        let handovers = &mut lock(&self.setup).handovers;
        let place = handovers.iter().position(|(sent, _, purpose)| *sent == ticket && *purpose == Purpose::Swap);
        let Some(place) = place else { bail!(InvalidArgument, "the ticket is not a swap's, or was used already") };
        ensure!(Arc::strong_count(&handovers[place].1) == 1, Timeout, "the swap has not happened yet");
        into_instance(open(handovers.remove(place).1)).ok_or_else(|| error!(Internal, "a swap held no instance"))
    }

    /// Delivers the ticks' log lines, and frees what the loop has finished with, on this thread.
    pub fn collect(&self) {
        let collectors: Vec<_> = {
            let mut setup = lock(&self.setup);
            setup.tidy();
            setup.collectors.iter().filter_map(Weak::upgrade).collect()
        };
        collectors.iter().for_each(|collector| collector.collect());
    }
}

/// Opens a handover that the loop no longer refers to.
fn open(handover: Arc<Mutex<Handover>>) -> Handover {
    Arc::into_inner(handover).expect("the only reference").into_inner().unwrap_or_else(PoisonError::into_inner)
}

fn into_instance(handover: Handover) -> Option<Instance> {
    if let Handover::Instance(instance, ..) = handover { Some(*instance) } else { None }
}

fn busy<T>(_: T) -> crate::Error {
    error!(Busy, "{QUEUE_LENGTH} requests are waiting; let the loop run")
}
