//! Single writes and reads that involve a GPU, and the caller's streams and events, on either kind of instance.
//!
//! An instance on a GPU queues them. One on the CPU has nothing to queue them on, so it blocks.

use std::sync::Arc;

use super::queue::Destination;
use super::{Orderings, UNORDERED};
use crate::backend::cuda::{Courier, DriverError, Gpu, Ordering, Remote};
use crate::error::{Error, Status};
use crate::instance::ports::Side;
use crate::instance::{CudaSync, Instance};
use crate::tensor::{Memory, Sink, Source, Tensor};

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
        match self.pipeline.gpu() {
            Some(gpu) => Ok(Some(gpu.clone())),
            None if memory == Memory::Pinned => Ok(None),
            None => Gpu::of(memory).map_err(|error| self.refuse_setup(&error)),
        }
    }

    /// Makes the instance's courier one for this GPU. It also keeps the GPU open from one call to the next.
    fn hire_courier(&mut self, gpu: &Arc<Gpu>) -> Result<(), Status> {
        if !self.courier.as_ref().is_some_and(|courier| Arc::ptr_eq(&courier.gpu, gpu)) {
            let ports = self.pipeline.inputs().iter().chain(self.pipeline.outputs());
            let courier = Courier::new(gpu.clone(), ports.map(|port| port.byte_count()).max().unwrap_or(0));
            self.courier = Some(courier.map_err(|cause| self.refuse_setup(&cause.into()))?);
        }
        Ok(())
    }

    /// Blocks until the producer is done, then does `work` on the host, and then tells the consumer.
    pub(in crate::instance) fn in_order<T>(
        &mut self,
        gpu: Option<Arc<Gpu>>,
        [producer, consumer]: Orderings,
        work: impl FnOnce(&mut Self) -> T,
    ) -> Result<T, Status> {
        if [producer, consumer] == UNORDERED {
            return Ok(work(self));
        }
        let gpu = gpu.map_or_else(Gpu::any, Ok).map_err(|error| self.refuse_setup(&error))?;
        self.hire_courier(&gpu)?;
        gpu.await_producer(producer).map_err(|cause| self.refuse_order(cause))?;
        let result = work(self);
        gpu.signal(consumer).map_err(|cause| self.refuse_order(cause))?;
        Ok(result)
    }

    fn refuse_order(&mut self, cause: DriverError) -> Status {
        cause.explain_ordering(&mut self.message)
    }

    /// Writes an input, or queues the write. Returns whether it was queued.
    pub(in crate::instance) fn write_across(
        &mut self,
        input: usize,
        tensor: &Tensor<'_>,
        convert: bool,
        producer: CudaSync,
    ) -> Result<bool, Status> {
        let (pipeline, orderings) = (self.pipeline.clone(), [producer.0, Ordering::default()]);
        let port = Side::Input.target(Side::Input.port(&pipeline, input, &mut self.message)?);
        let (source, gpu) = (Source::new(tensor, port, convert, &mut self.message)?, self.gpu_for(tensor.memory())?);
        let remote = gpu.as_ref().map_or(Ok(None), |gpu| Remote::find(gpu, &source, port, &mut self.message))?;
        match (remote, &gpu) {
            (Some(remote), _) if self.is_on_gpu() => return self.queue_write(input, remote, orderings).map(|()| true),
            (Some(remote), Some(gpu)) => {
                self.hire_courier(gpu)?;
                let carried = self.in_order(Some(gpu.clone()), orderings, |this| {
                    // SAFETY: the tensor is borrowed for this call, and was found on the courier's GPU.
                    this.courier
                        .iter()
                        .try_for_each(|courier| unsafe { courier.load(&remote, this.executor.write(input)) })
                });
                carried?.map_err(|cause| self.fail_on(cause))?;
            }
            // No queued work can be writing ordinary host memory.
            _ if self.is_on_gpu() => source.load(self.executor.write(input)),
            _ => self.in_order(gpu, orderings, |this| source.load(this.executor.write(input)))?,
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
        let remote = gpu.as_ref().map_or(Ok(None), |gpu| Remote::find(gpu, &sink, port, &mut self.message))?;
        if self.is_on_gpu() {
            return self
                .queue_read(output, remote.map_or(Destination::Host(sink), Destination::Remote), orderings)
                .map(|()| None);
        }
        gpu.iter().try_for_each(|gpu| self.hire_courier(gpu))?;
        let result = self.in_order(gpu, orderings, |this| {
            let Some((remote, courier)) =
                remote.as_ref().zip(this.courier.as_ref()).filter(|_| this.state.progress.is_ready)
            else {
                return this.read_into(output, &sink);
            };
            // SAFETY: passed on from the caller; and the tensor was found on the courier's GPU.
            let carried = unsafe { courier.store(remote, &this.state.outputs[this.output_packing.range(output)]) };
            carried.map_err(|cause| this.fail_on(cause))
        });
        result.map(Some)
    }
}
