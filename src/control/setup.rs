//! The calls on a loop that allocate: new ends, new guards and new instances, and tidying up after them.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use super::frame::Frame;
use super::mailbox::Receiver;
use super::requests::{Command, Handover, QUEUE_LENGTH, Ticket};
use super::warming::WarmingCost;
use super::{Loop, Reader, Writer, lock};
use crate::bundle::Port;
use crate::error::{Context, Result, bail, ensure, error};
use crate::instance::{ActiveGuards, Guards, Instance, Side, ensure_same_ports};
use crate::pipeline::Pipeline;
use crate::telemetry::{Collector, RecorderHandle};

/// What set-up calls share. The loop's thread never looks at it.
pub(super) struct Setup {
    /// What was sent. Once ours is the only reference, a handover holds what the loop gave in exchange.
    handovers: Vec<(Ticket, Arc<Mutex<Handover>>, Purpose)>,
    /// The guards last asked for, and whether the caller has ever given any.
    pub guards: Arc<ActiveGuards>,
    pub has_guards: bool,
    /// Those that the last instance came with, unless the loop has been given others since.
    own_guards: Option<Arc<ActiveGuards>>,
    /// Each input and then each output, with a kind if some instance has had one.
    kinds: Vec<Port>,
    /// The last instance's pipeline, and the size of its snapshots.
    pub pipeline: Pipeline,
    pub snapshot_bytes: usize,
    /// The recording last asked for.
    pub recorder: Option<Arc<RecorderHandle>>,
    collectors: Vec<Weak<Collector>>,
    is_bound: Vec<bool>,
    /// The lease of each input's writer, and of each reader's place.
    writers: Vec<Weak<()>>,
    readers: Vec<Weak<()>>,
    latest: Receiver<Frame>,
}

enum Purpose {
    /// With the guards that the replaced instance takes along.
    Swap(Option<Arc<ActiveGuards>>),
    Other,
}

fn ports(pipeline: &Pipeline) -> impl Iterator<Item = &Port> {
    pipeline.inputs().iter().chain(pipeline.outputs())
}

impl Setup {
    pub fn new(instance: &Instance, latest: Receiver<Frame>) -> Self {
        let inputs = instance.pipeline().inputs().len();
        Self {
            handovers: Vec::new(),
            guards: Arc::clone(instance.guards()),
            has_guards: instance.own_guards().is_some(),
            own_guards: instance.own_guards(),
            kinds: ports(instance.pipeline()).cloned().collect(),
            pipeline: instance.pipeline().clone(),
            snapshot_bytes: instance.snapshot_size(),
            recorder: instance.recorder().cloned(),
            collectors: vec![Arc::downgrade(&instance.collector())],
            is_bound: (0..inputs).map(|input| instance.is_bound(input)).collect(),
            writers: (0..inputs).map(|_| Weak::new()).collect(),
            readers: Vec::new(),
            latest,
        }
    }

    /// Refuses a pipeline whose ports mean something else, such as torques where the robot expects positions.
    fn ensure_same_kinds(&self, pipeline: &Pipeline) -> Result<()> {
        for (port, known) in ports(pipeline).zip(&self.kinds) {
            let (Some(new), Some(old)) = (&port.kind, &known.kind) else { continue };
            let is_same = new == old || port.kind_without_direction() == old || new == known.kind_without_direction();
            ensure!(
                is_same,
                TensorMismatch,
                "'{}' is of kind '{new}', not '{old}'; give it a loop of its own",
                port.name
            );
        }
        Ok(())
    }

    fn tidy(&mut self) {
        self.handovers
            .retain(|(_, handover, purpose)| matches!(purpose, Purpose::Swap(_)) || Arc::strong_count(handover) > 1);
        self.collectors.retain(|collector| collector.strong_count() > 0);
    }
}

impl Loop {
    /// Sends a handover, or hands it back if the queue is full.
    pub(super) fn post(&self, setup: &mut Setup, handover: Handover) -> Result<Ticket, Handover> {
        setup.tidy();
        let purpose = if let Handover::Instance(..) = handover {
            Purpose::Swap(setup.own_guards.clone())
        } else {
            Purpose::Other
        };
        let handover = Arc::new(Mutex::new(handover));
        let Ok(ticket) = self.send(Command::Handover(Arc::clone(&handover))) else { return Err(open(handover)) };
        setup.handovers.push((ticket, handover, purpose));
        Ok(ticket)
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

    /// Creates a reader. There may be any number.
    pub fn reader(&self) -> Result<Reader> {
        let mut setup = lock(&self.setup);
        let place = setup.readers.iter().position(|lease| lease.strong_count() == 0).unwrap_or(setup.readers.len());
        let (lease, length) = (Arc::new(()), setup.readers.len().max(place + 1));
        setup.readers.resize(length, Weak::new());
        setup.readers[place] = Arc::downgrade(&lease);
        setup.latest.receive();
        let (reader, outbox) = setup.latest.with(|latest| Reader::new(&self.shared, latest, lease));
        self.post(&mut setup, Handover::Reader(place, Some(outbox), (0..length).map(|_| None).collect()))
            .map_err(busy)?;
        drop(setup);
        self.serve_if_idle();
        Ok(reader)
    }

    /// Asks for the guard settings to be replaced before the next tick.
    pub fn set_guards(&self, guards: &Guards) -> Result<Ticket> {
        let guards = guards.activate_for_loop(self.pipeline(), self.shared.schedule.period)?;
        let mut setup = lock(&self.setup);
        let ticket = self.post(&mut setup, Handover::Guards(Arc::clone(&guards))).map_err(busy)?;
        (setup.guards, setup.own_guards, setup.has_guards) = (guards, None, true);
        drop(setup);
        self.serve_if_idle();
        Ok(ticket)
    }

    /// Asks for another instance with the same ports, of the same kinds, to take over, with no tick missed.
    /// [`Loop::reclaim`] hands back the old one.
    ///
    /// The inputs, the bindings, the last outputs and any fault stay with the loop. So do the guards and the recorder,
    /// unless the new instance was given its own; and even then an output keeps its safe values, if it has no others.
    pub fn swap(&self, instance: Instance) -> Result<Ticket> {
        self.swap_from(&mut Some(instance))
    }

    /// [`Loop::swap`], which leaves the instance with the caller if it fails. It serves the C and Python bindings,
    /// and is no part of the API.
    #[doc(hidden)]
    pub fn swap_from(&self, place: &mut Option<Instance>) -> Result<Ticket> {
        let Some(instance) = place.as_ref() else { bail!(InvalidArgument, "there is no instance to swap in") };
        ensure_same_ports(self.pipeline(), instance.pipeline()).at("the instance's ports are not the loop's")?;
        ensure!(
            !instance.has_bindings(),
            InvalidArgument,
            "the loop's bindings stay in force; unbind the new instance's set 0"
        );
        let mut setup = lock(&self.setup);
        let (pipeline, own) = (instance.pipeline().clone(), instance.own_guards());
        setup.ensure_same_kinds(&pipeline).at("the instance's ports are not the loop's")?;
        let merge = |own: &Arc<ActiveGuards>| own.keeping_safe_values(&setup.guards, &pipeline);
        let guards = own.as_ref().map_or_else(|| Arc::clone(&setup.guards), merge);
        setup.collectors.push(Arc::downgrade(&instance.collector()));
        let (snapshot_bytes, recorder) = (instance.snapshot_size(), instance.recorder().cloned());
        let mut instance = Box::new(place.take().expect("it was there above"));
        let cost = WarmingCost::measure(&mut instance);
        let ticket = self.post(&mut setup, Handover::Instance(instance, Arc::clone(&guards), cost)).map_err(|it| {
            *place = into_instance(it);
            busy(())
        })?;
        setup.has_guards |= own.is_some();
        (setup.guards, setup.own_guards) = (guards, own);
        for (known, port) in setup.kinds.iter_mut().zip(ports(&pipeline)).filter(|(known, _)| known.kind.is_none()) {
            known.kind.clone_from(&port.kind);
        }
        let loop_rate = self.shared.schedule.period.map(|period| 1e9 / period as f64);
        (setup.snapshot_bytes, setup.recorder) = (snapshot_bytes, recorder.or(setup.recorder.take()));
        let earlier = std::mem::replace(&mut setup.pipeline, pipeline.clone());
        drop(setup);
        if let (Some(new), Some(old)) = (pipeline.frequency(), earlier.frequency().or(loop_rate))
            && (new - old).abs() > 1e-6 * old
        {
            log::warn!("the new instance was exported for {new} Hz, not {old} Hz, and a swap does not change the rate");
        }
        Ok(ticket)
    }

    /// Hands back the instance that a swap replaced. It fails with [`Status::Timeout`](crate::Status::Timeout) until
    /// the swap has happened. The loop's guards and its fault do not come along. An instance that nobody reclaims is
    /// dropped with the loop.
    pub fn reclaim(&self, ticket: Ticket) -> Result<Instance> {
        let mut setup = lock(&self.setup);
        let is_it = |(sent, _, purpose): &(Ticket, _, Purpose)| *sent == ticket && matches!(purpose, Purpose::Swap(_));
        let Some(place) = setup.handovers.iter().position(is_it) else {
            bail!(InvalidArgument, "the ticket is not a swap's, or was used already");
        };
        ensure!(Arc::strong_count(&setup.handovers[place].1) == 1, Timeout, "the swap has not happened yet");
        let (_, handover, purpose) = setup.handovers.remove(place);
        drop(setup);
        let (Some(mut instance), Purpose::Swap(own_guards)) = (into_instance(open(handover)), purpose) else {
            bail!(Internal, "a swap held no instance");
        };
        instance.retire(own_guards);
        Ok(instance)
    }

    /// Delivers the ticks' log lines, and frees what the loop has finished with, on this thread.
    pub fn collect(&self) {
        let collectors: Vec<_> = {
            let mut setup = lock(&self.setup);
            setup.tidy();
            setup.collectors.iter().filter_map(Weak::upgrade).collect()
        };
        collectors.iter().for_each(|collector| collector.collect());
        self.feeds().for_each(|feed| feed.collect());
    }
}

/// Opens a handover that the loop no longer refers to.
fn open(handover: Arc<Mutex<Handover>>) -> Handover {
    Arc::into_inner(handover).expect("the only reference").into_inner().unwrap_or_else(PoisonError::into_inner)
}

fn into_instance(handover: Handover) -> Option<Instance> {
    if let Handover::Instance(instance, ..) = handover { Some(*instance) } else { None }
}

pub(super) fn busy<T>(_: T) -> crate::Error {
    error!(Busy, "{QUEUE_LENGTH} requests are waiting; let the loop run")
}
