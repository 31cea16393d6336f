//! The driver's state, and what every call goes through: counting, injected errors and contexts.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use cudarc::driver::sys::CUresult::{self, *};
use cudarc::driver::sys::CUstreamCaptureMode;

use crate::graphs::{Graph, Node};
use crate::kernels::{Function, Kernels, Module};
use crate::memory::Memory;
use crate::streams::{Event, Stream};

pub type Outcome<T = ()> = Result<T, CUresult>;
/// Names an object. No number is used twice.
pub type Handle = usize;

pub const DEVICES: usize = 2;
pub const NEWEST_VERSION: i32 = 13040;

/// A device's primary context. There is no other kind.
#[derive(Default)]
pub struct Context {
    pub references: usize,
    /// What a kernel did wrong. Every later call repeats it.
    pub fault: Option<CUresult>,
}

pub struct Driver {
    pub is_initialised: bool,
    pub version: i32,
    pub contexts: [Context; DEVICES],
    pub memory: Memory,
    pub kernels: Kernels,
    /// In order, so that a seed gives one interleaving.
    pub streams: BTreeMap<Handle, Stream>,
    pub events: HashMap<Handle, Event>,
    pub modules: HashMap<Handle, Module>,
    pub functions: HashMap<Handle, Function>,
    pub graphs: HashMap<Handle, Graph>,
    pub executables: HashMap<Handle, (usize, Vec<Node>)>,
    /// `None` runs nothing before it must.
    pub random: Option<fastrand::Rng>,
    pub calls: BTreeMap<&'static str, u64>,
    /// How many calls still succeed before one fails, and with what.
    pub injection: Option<(u64, CUresult)>,
    pub launches: u64,
    /// That of the stream on which a graph was last launched.
    pub graph_priority: i32,
    /// While it is set, no kernel or copy runs.
    pub is_stalled: bool,
    pub shares_managed_memory: bool,
    last_handle: Handle,
}

thread_local! {
    /// The devices whose contexts this thread has pushed.
    pub static STACK: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
    pub static MODE: Cell<CUstreamCaptureMode> = const { Cell::new(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL) };
}

static DRIVER: LazyLock<Mutex<Driver>> = LazyLock::new(|| {
    let setting = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect("the setting is a number"));
    let memory = Memory::new();
    let mut driver = Driver {
        is_initialised: false,
        version: setting("SIMULATED_CUDA_VERSION").map_or(NEWEST_VERSION, |version| version as i32),
        contexts: Default::default(),
        kernels: Kernels::default(),
        memory,
        streams: (0..DEVICES).map(|device| (Driver::default_stream(device), Stream::new(device, true, 0))).collect(),
        events: HashMap::new(),
        modules: HashMap::new(),
        functions: HashMap::new(),
        graphs: HashMap::new(),
        executables: HashMap::new(),
        random: None,
        calls: BTreeMap::new(),
        injection: None,
        launches: 0,
        graph_priority: 0,
        is_stalled: false,
        shares_managed_memory: true,
        last_handle: 0x1000,
    };
    driver.seed(setting("SIMULATED_CUDA_SEED").unwrap_or(0));
    Mutex::new(driver)
});

pub fn lock() -> MutexGuard<'static, Driver> {
    DRIVER.lock().unwrap_or_else(PoisonError::into_inner)
}

/// How a call takes an injected error.
#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    /// It does nothing.
    Fails,
    /// It does its work and then reports the error, as a release or a wait does when earlier work has failed.
    Reports,
    /// It cannot fail, and leaves the error to the next call.
    Passes,
}

/// Runs a call. A wait that only the host can end yields `NOT_READY` from `body`, and is tried again if it `blocks`.
pub fn call(
    name: &'static str,
    effect: Effect,
    blocks: bool,
    mut body: impl FnMut(&mut Driver) -> Outcome,
) -> CUresult {
    let mut driver = lock();
    *driver.calls.entry(name).or_default() += 1;
    let counts = effect != Effect::Passes;
    let injected = driver.injection.take_if(|(calls, _)| counts && *calls == 0).map(|(_, code)| code);
    driver.injection.iter_mut().for_each(|(calls, _)| *calls -= u64::from(counts));
    if let (Some(code), Effect::Fails) = (injected, effect) {
        return code;
    }
    if !driver.is_initialised && !["cuInit", "cuDriverGetVersion"].contains(&name) {
        return CUDA_ERROR_NOT_INITIALIZED;
    }
    loop {
        match body(&mut driver) {
            Err(CUDA_ERROR_NOT_READY) if blocks => {
                drop(driver);
                std::thread::sleep(std::time::Duration::from_micros(200));
                driver = lock();
            }
            outcome => return injected.or(outcome.err()).unwrap_or(CUDA_SUCCESS),
        }
    }
}

pub fn require(condition: bool, otherwise: CUresult) -> Outcome {
    if condition { Ok(()) } else { Err(otherwise) }
}

impl Driver {
    pub fn seed(&mut self, seed: u64) {
        self.random = (seed != 0).then(|| fastrand::Rng::with_seed(seed));
    }

    pub fn new_handle(&mut self) -> Handle {
        self.last_handle += 16;
        self.last_handle
    }

    pub fn context_handle(device: usize) -> Handle {
        0x100 + 16 * device
    }

    pub fn default_stream(device: usize) -> Handle {
        0x200 + 16 * device
    }

    pub fn device(ordinal: i32) -> Outcome<usize> {
        usize::try_from(ordinal).ok().filter(|&device| device < DEVICES).ok_or(CUDA_ERROR_INVALID_DEVICE)
    }

    /// The device of a context that is retained.
    pub fn device_of(&self, context: Handle) -> Outcome<usize> {
        let is_it = |&device: &usize| Self::context_handle(device) == context && self.contexts[device].references > 0;
        (0..DEVICES).find(is_it).ok_or(CUDA_ERROR_INVALID_CONTEXT)
    }

    /// The device of this thread's context, whether or not it has faulted.
    pub fn current(&self) -> Outcome<usize> {
        let device = STACK.with_borrow(|stack| stack.last().copied()).ok_or(CUDA_ERROR_INVALID_CONTEXT)?;
        require(self.contexts[device].references > 0, CUDA_ERROR_CONTEXT_IS_DESTROYED).map(|()| device)
    }

    /// The device of this thread's context, which has not faulted.
    pub fn healthy(&self) -> Outcome<usize> {
        let device = self.current()?;
        self.contexts[device].fault.map_or(Ok(device), Err)
    }

    pub fn release_context(&mut self, device: usize) -> Outcome {
        let context = &mut self.contexts[device];
        context.references = context.references.checked_sub(1).ok_or(CUDA_ERROR_INVALID_CONTEXT)?;
        // The real driver would free what is left in it. Here that stays, and counts as leaked.
        context.fault = context.fault.filter(|_| context.references > 0);
        Ok(())
    }

    /// How many objects have been made and not released.
    pub fn live_objects(&self) -> usize {
        let streams = self.streams.values().filter(|stream| !stream.is_destroyed).count() - DEVICES;
        let references: usize = self.contexts.iter().map(|context| context.references).sum();
        let graphs = self.graphs.len() + self.executables.len();
        references + self.memory.allocations.len() + streams + self.events.len() + self.modules.len() + graphs
    }
}
