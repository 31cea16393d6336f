//! A device that is in use. Pipelines and bindings share it, and the last of them releases it.

use std::any::Any;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use bytemuck::Zeroable;

use super::driver::{Call, Context, Function, Queue, Shape, Stream};
use super::modules::EXCHANGE;
use super::nvtx::Nvtx;
use super::records::{BLOCK_THREADS, Exchange};
use super::tensor::CudaTensor;
use crate::backend::{Accelerator, DeviceTensor, Markers, StreamOrder};
use crate::error::{self, Message, Result, Status};
use crate::tensor::{Footprint, Memory, Target};

pub(crate) struct Gpu {
    pub context: Arc<Context>,
    /// For work that its caller waits for. Nothing on it waits for another stream, so threads may share it.
    pub stream: Stream,
    exchange: Function,
}

static OPEN: Mutex<Vec<(u32, Weak<Gpu>)>> = Mutex::new(Vec::new());

impl Gpu {
    pub fn open(ordinal: u32) -> Result<Arc<Self>> {
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        open.retain(|(_, gpu)| gpu.strong_count() > 0);
        if let Some(gpu) = open.iter().find(|(number, _)| *number == ordinal).and_then(|(_, gpu)| gpu.upgrade()) {
            return Ok(gpu);
        }
        let gpu = Arc::new(error::Context::at(Self::start(ordinal), format_args!("cuda:{ordinal}"))?);
        open.push((ordinal, Arc::downgrade(&gpu)));
        Ok(gpu)
    }

    /// The device that memory claims to belong to. With no GPU about, pinned and managed memory can only be the host's.
    pub fn of(memory: Memory) -> Result<Option<Arc<Self>>> {
        match memory {
            Memory::Host => Ok(None),
            Memory::Device(ordinal) => Self::open(ordinal as u32).map(Some),
            Memory::Pinned | Memory::Managed => match Self::any() {
                Err(error) if error.status() == Status::NoDevice => Ok(None),
                opened => opened.map(Some),
            },
        }
    }

    /// A device that is in use already, or else the first.
    pub fn any() -> Result<Arc<Self>> {
        let open = OPEN.lock().unwrap_or_else(PoisonError::into_inner).iter().find_map(|(_, gpu)| gpu.upgrade());
        open.map_or_else(|| Self::open(0), Ok)
    }

    /// The GPU behind the core's view of one.
    pub fn behind(accelerator: Arc<dyn Accelerator>) -> Arc<Self> {
        (accelerator as Arc<dyn Any + Send + Sync>).downcast().expect("CUDA's are the only accelerators")
    }

    fn start(ordinal: u32) -> Result<Self> {
        let context = Context::retain(ordinal)?;
        let exchange = EXCHANGE.load(&context)?;
        let gpu = Self { stream: Stream::new(&context)?, exchange, context };
        // The driver may block in a kernel's first launch, so that one copies nothing.
        let queue = gpu.stream.enter()?;
        // SAFETY: it touches no memory.
        unsafe { gpu.exchange(&queue, &Exchange::zeroed()) }.and(queue.synchronize())?;
        drop(queue);
        Ok(gpu)
    }

    pub fn ordinal(&self) -> u32 {
        self.context.ordinal
    }

    /// Tells a consumer that work on the host is complete. Only its event needs telling.
    pub fn signal(&self, consumer: StreamOrder) -> Call<()> {
        self.stream.enter()?.signal(consumer)
    }

    /// The most blocks that are worth launching: more would only queue.
    pub(super) fn most_blocks(&self) -> u32 {
        4 * self.context.multiprocessors().max(1)
    }

    /// The blocks for a step of independent items. One block does a few rounds sooner than another node starts.
    pub fn blocks_for(&self, items: usize) -> u32 {
        const ROUNDS: usize = 8;
        match items.div_ceil(BLOCK_THREADS as usize) {
            ..=ROUNDS => 1,
            blocks => blocks.min(self.most_blocks() as usize) as u32,
        }
    }

    /// Queues a copy between a tensor and a port's packed bytes.
    ///
    /// # Safety
    /// All that the job points at is valid until the copy is complete.
    pub unsafe fn exchange(&self, queue: &Queue<'_>, job: &Exchange) -> Call<()> {
        let blocks = job.len.div_ceil(BLOCK_THREADS).clamp(1, self.most_blocks());
        // SAFETY: the job is the kernel's one parameter; the rest is passed on from the caller.
        unsafe { queue.launch(&self.exchange, our_shape(blocks), &[argument(job)]) }
    }
}

impl Accelerator for Gpu {
    fn attach(self: Arc<Self>, tensor: &Footprint<'_>, port: Target<'_>) -> Result<Option<Box<dyn DeviceTensor>>> {
        Ok(CudaTensor::new(self, tensor, port)?.map(|tensor| Box::new(tensor) as _))
    }

    fn wait_for(&self, producer: StreamOrder, message: &mut Message) -> Result<(), Status> {
        let waited = self.stream.enter().and_then(|queue| queue.await_producer(producer));
        waited.map_err(|cause| cause.explain_ordering(message))
    }

    fn markers(&self) -> Result<Box<dyn Markers>> {
        Ok(Box::new(Nvtx::open()?))
    }
}

/// The shape of a launch of our own kernels.
pub(super) fn our_shape(blocks: u32) -> Shape {
    Shape { grid: [blocks, 1, 1], block: BLOCK_THREADS, shared_bytes: 0 }
}

pub(super) fn argument(value: &impl bytemuck::Pod) -> *const u8 {
    bytemuck::bytes_of(value).as_ptr()
}
