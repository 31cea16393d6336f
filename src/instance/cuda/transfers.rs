//! Single writes and reads that involve a GPU, and the caller's streams and events, on either kind of instance.
//!
//! An instance on a GPU queues them. One on the CPU has nothing to queue them on, so it blocks.

use std::sync::Arc;

use super::queue::Destination;
use super::{Orderings, UNORDERED};
use crate::backend::cuda::{Gpu, Remote, StagingBuffer};
use crate::backend::{Accelerator, StreamOrder};
use crate::error::{Error, Status};
use crate::instance::ports::Side;
use crate::instance::{CudaSync, Instance};
use crate::tensor::{Memory, Sink, Source, Tensor};

/// What single writes and reads pass through between a GPU and an instance on the CPU, from the first that needs it.
#[derive(Default)]
pub(in crate::instance) struct Staging(Option<StagingBuffer>);

impl Instance {
    /// Whether handing over this tensor is more than a copy on the host.
    #[inline]
    pub(in crate::instance) fn involves_gpu(&self, tensor: &Tensor<'_>, orderings: Orderings) -> bool {
        self.is_on_gpu() || !matches!(tensor.memory(), Memory::Host | Memory::Pinned) || orderings != UNORDERED
    }

    fn refuse_setup(&mut self, error: &Error) -> Status {
        self.message.fail(error.status(), format_args!("{error}"))
    }

    /// The GPU that checks a tensor and carries it, if it needs one.
    fn gpu_for(&mut self, memory: Memory) -> Result<Option<Arc<Gpu>>, Status> {
        match self.pipeline.accelerator() {
            Some(gpu) => Ok(Some(Gpu::behind(gpu))),
            None if memory == Memory::Pinned => Ok(None),
            None => Gpu::of(memory).map_err(|error| self.refuse_setup(&error)),
        }
    }

    /// Makes the instance's staging buffer one for this GPU. It also keeps the GPU open from one call to the next.
    fn prepare_staging(&mut self, gpu: &Arc<Gpu>) -> Result<(), Status> {
        if !self.staging.0.as_ref().is_some_and(|staging| Arc::ptr_eq(&staging.gpu, gpu)) {
            let ports = self.pipeline.inputs().iter().chain(self.pipeline.outputs());
            let staging = StagingBuffer::new(gpu.clone(), ports.map(|port| port.byte_count()).max().unwrap_or(0));
            self.staging.0 = Some(staging.map_err(|cause| self.refuse_setup(&cause.into()))?);
        }
        Ok(())
    }

    /// Blocks until the producer is done, then does `work` on the host, and then tells the consumer.
    pub(in crate::instance) fn in_order<T>(
        &mut self,
        gpu: Option<Arc<dyn Accelerator>>,
        [producer, consumer]: Orderings,
        work: impl FnOnce(&mut Self) -> T,
    ) -> Result<T, Status> {
        if [producer, consumer] == UNORDERED {
            return Ok(work(self));
        }
        let gpu = gpu.map(Gpu::behind).map_or_else(Gpu::any, Ok).map_err(|error| self.refuse_setup(&error))?;
        self.prepare_staging(&gpu)?;
        gpu.wait_for(producer, &mut self.message)?;
        let result = work(self);
        gpu.signal(consumer).map_err(|cause| cause.explain_ordering(&mut self.message))?;
        Ok(result)
    }

    /// Writes an input, or queues the write. Returns whether it was queued.
    pub(in crate::instance) fn write_across(
        &mut self,
        input: usize,
        tensor: &Tensor<'_>,
        convert: bool,
        producer: CudaSync,
    ) -> Result<bool, Status> {
        let (pipeline, orderings) = (self.pipeline.clone(), [producer.0, StreamOrder::default()]);
        let port = Side::Input.target(Side::Input.port(&pipeline, input, &mut self.message)?);
        let (source, gpu) = (Source::new(tensor, port, convert, &mut self.message)?, self.gpu_for(tensor.memory())?);
        let remote =
            gpu.as_ref().map_or(Ok(None), |gpu| Remote::find(gpu, &source.footprint(), port, &mut self.message))?;
        match (remote, &gpu) {
            (Some(remote), _) if self.is_on_gpu() => return self.queue_write(input, remote, orderings).map(|()| true),
            (Some(remote), Some(gpu)) => {
                self.prepare_staging(gpu)?;
                let carried = self.in_order(Some(gpu.clone()), orderings, |this| {
                    // SAFETY: the tensor is borrowed for this call, and was found on the staging buffer's GPU.
                    this.staging
                        .0
                        .iter()
                        .try_for_each(|staging| unsafe { staging.load(&remote, this.executor.write(input)) })
                });
                carried?.map_err(|cause| self.fail_on(cause.into()))?;
            }
            // No queued work can be writing ordinary host memory.
            _ if self.is_on_gpu() => source.load(self.executor.write(input)),
            _ => self.in_order(gpu.map(|gpu| gpu as _), orderings, |this| source.load(this.executor.write(input)))?,
        }
        Ok(false)
    }

    /// Reads an output, or queues the read. Returns the result, unless it was queued.
    ///
    /// # Safety
    /// The tensor's data stays valid and unused until the read is complete.
    pub(in crate::instance) unsafe fn read_across(
        &mut self,
        output: usize,
        tensor: &Tensor<'_>,
        convert: bool,
        orderings: Orderings,
    ) -> Result<Option<Result<(), Status>>, Status> {
        let pipeline = self.pipeline.clone();
        let port = Side::Output.target(Side::Output.port(&pipeline, output, &mut self.message)?);
        // SAFETY: passed on from the caller.
        let sink = unsafe { Sink::detach(tensor, port, &[], convert, &mut self.message) }?;
        let gpu = self.gpu_for(tensor.memory())?;
        self.give_safe_values_if_faulted();
        let remote =
            gpu.as_ref().map_or(Ok(None), |gpu| Remote::find(gpu, &sink.footprint(), port, &mut self.message))?;
        if self.is_on_gpu() {
            return self
                .queue_read(output, remote.map_or(Destination::Host(sink), Destination::Remote), orderings)
                .map(|()| None);
        }
        if let Some(gpu) = &gpu {
            self.prepare_staging(gpu)?;
        }
        let result = self.in_order(gpu.map(|gpu| gpu as _), orderings, |this| {
            let Some((remote, staging)) =
                remote.as_ref().zip(this.staging.0.as_ref()).filter(|_| this.output(output).is_some())
            else {
                return this.read_into(output, &sink);
            };
            // SAFETY: passed on from the caller; and the tensor was found on the staging buffer's GPU.
            let carried = unsafe { staging.store(remote, &this.state.outputs[this.output_packing.range(output)]) };
            carried.map_err(|cause| this.fail_on(cause.into()))
        });
        result.map(Some)
    }
}
