//! The instance's side of work on a GPU: submitting it, waiting for it, and finishing each operation on the host.

use std::time::{Duration, Instant};

use bytemuck::Zeroable;

use super::ring::{Job, PendingOperation};
use super::{Executor, Host, Latest, Orderings, Refusal, UNORDERED};
use crate::backend::cuda::Remote;
use crate::backend::cuda::records::Exchange;
use crate::error::{Status, require};
use crate::instance::bindings::Held;
use crate::instance::executor::Executor::Cuda;
use crate::instance::fault::Cause;
use crate::instance::{Instance, Operation};
use crate::tensor::Sink;
use crate::tensor::dlpack::Managed;

/// Where a read goes.
#[allow(clippy::large_enum_variant, reason = "a read must not allocate")]
pub(super) enum Destination {
    Remote(Remote),
    Host(Sink<'static>),
}

impl Instance {
    pub(in crate::instance) fn is_on_gpu(&self) -> bool {
        matches!(self.executor, Cuda(_))
    }

    fn pending(&self) -> impl Iterator<Item = &PendingOperation> {
        let pending = if let Cuda(cuda) = &self.executor { Some(&cuda.ring.pending) } else { None };
        pending.into_iter().flatten()
    }

    /// Finishes the first `count` pending, if they are complete by the deadline.
    fn finish_pending(&mut self, count: usize, deadline: Option<Instant>) -> bool {
        let Cuda(cuda) = &mut self.executor else { return true };
        let is_complete = count == 0 || cuda.is_complete(count, deadline);
        if is_complete {
            (0..count).for_each(|_| self.finish_first());
        }
        is_complete
    }

    /// Waits for all that is in flight.
    #[inline]
    pub(in crate::instance) fn drain(&mut self) {
        if self.is_on_gpu() {
            self.finish_pending(self.pending().count(), None);
        }
    }

    /// Finishes the pending that are complete.
    pub(in crate::instance) fn poll(&mut self) {
        while self.pending().next().is_some() && self.finish_pending(1, Some(Instant::now())) {}
    }

    /// Waits for the device and takes the state back from it, so that the host may read and change all of it.
    pub(crate) fn settle(&mut self) {
        self.drain();
        if let Cuda(cuda) = &mut self.executor {
            cuda.hand_back(&mut self.state);
        }
    }

    /// Waits for the device, and brings the host's outputs up to date.
    #[inline]
    pub(crate) fn fetch_outputs(&mut self) -> Result<(), Status> {
        self.drain();
        let Cuda(cuda) = &mut self.executor else { return Ok(()) };
        cuda.fetch_outputs(&mut self.state);
        self.require_device()
    }

    /// Fails if the instance's device has.
    pub(in crate::instance) fn require_device(&mut self) -> Result<(), Status> {
        if !matches!(&self.executor, Cuda(cuda) if cuda.loss.is_some()) {
            return Ok(());
        }
        self.drain();
        if let Cuda(cuda) = &mut self.executor {
            cuda.lost();
        }
        Err(self.lose_device())
    }

    /// Refuses another operation while all that can be kept are unfinished.
    pub(in crate::instance) fn require_room(&mut self) -> Result<(), Status> {
        let is_full =
            |this: &Self| matches!(&this.executor, Cuda(cuda) if cuda.ring.is_full() || this.operations.is_full());
        if is_full(self) {
            self.poll();
            require!(!is_full(self), self.message, Busy, "too many operations are unfinished; wait for the oldest");
        }
        Ok(())
    }

    pub(in crate::instance) fn await_operation(&mut self, operation: Operation, timeout: Duration) {
        let position = self.pending().position(|pending| pending.operation == Some(operation));
        if let Some(position) = position {
            // Even a century may fit in a deadline, and waiting without one leaves the method to the driver.
            let is_endless = timeout > Duration::from_secs(1 << 30);
            self.finish_pending(position + 1, (!is_endless).then(|| Instant::now() + timeout));
        }
    }

    /// The id of the operation that was just accepted: still in flight if `is_queued`, and else complete.
    pub(in crate::instance) fn name_operation(&mut self, is_queued: bool) -> Operation {
        let (true, Cuda(cuda)) = (is_queued, &mut self.executor) else { return self.operations.complete(Ok(())) };
        let operation = self.operations.begin();
        cuda.ring.pending.back_mut().into_iter().for_each(|pending| pending.operation = Some(operation));
        operation
    }

    /// How many given tensors the device may still be reading.
    pub(in crate::instance) fn pending_given_tensors(&self) -> usize {
        self.pending().filter(|pending| matches!(pending.job, Job::Write(Some(_)))).count()
    }

    /// Has a tensor deleted once the write that was just submitted is complete.
    pub(in crate::instance) fn retire_after(&mut self, write: Operation, tensor: Managed) {
        let latest = if let Cuda(cuda) = &mut self.executor { cuda.ring.pending.back_mut() } else { None };
        match latest.filter(|pending| pending.operation == Some(write)) {
            Some(pending) => pending.job = Job::Write(Some(tensor)),
            None => self.events.retire(tensor),
        }
    }

    /// Queues work, and words a refusal.
    fn queue(
        &mut self,
        work: impl FnOnce(&mut Executor, Host<'_>, &crate::instance::Bindings) -> Result<(), Refusal>,
    ) -> Result<(), Status> {
        let Cuda(cuda) = &mut self.executor else { unreachable!("only an instance on a GPU queues work") };
        let (whose, cause, outcome) =
            match work(cuda, Host { guards: &self.guards.settings, state: &self.state }, &self.bindings) {
                Ok(()) => return Ok(()),
                Err(Refusal::Lost) => return self.require_device(),
                Err(Refusal::Producer(cause)) => ("producer", cause, "nothing was submitted"),
                Err(Refusal::Consumer(cause)) => ("consumer", cause, "the work was done and waited for"),
            };
        self.drain();
        let text = format_args!(
            "the {whose}'s stream or event cannot be used, and {outcome}: {cause}; \
             pass live ones of the device's primary context"
        );
        Err(self.message.fail(Status::InvalidArgument, text))
    }

    pub(in crate::instance) fn queue_tick(&mut self, set: usize, orderings: Orderings) -> Result<(), Status> {
        self.queue(|cuda, host, bindings| cuda.submit(host, set, bindings.set(set), orderings))
    }

    /// A tick as one launch and one wait.
    pub(in crate::instance) fn step_on_gpu(&mut self, set: usize) -> Result<(), Status> {
        self.drain();
        if let Err(status) = self.queue_tick(set, UNORDERED) {
            // What the host can still reach gets the safe values.
            return self.deliver(set, Err(status));
        }
        self.drain();
        self.require_device().and(self.last_result)
    }

    pub(super) fn queue_write(&mut self, input: usize, tensor: Remote, orderings: Orderings) -> Result<(), Status> {
        self.queue(|cuda, host, _| {
            cuda.enqueue(host, orderings, |cuda, queue, _| {
                let job = Exchange { packed: cuda.device.input_address(input).into(), ..tensor.job };
                // SAFETY: the device state has room for the port, and the tensor outlives the operation by contract.
                unsafe { cuda.gpu().exchange(queue, &job) }?;
                (cuda.held[input], cuda.inputs[input].1) = (Held::Fresh, Latest::Device);
                Ok(Job::Write(None))
            })
        })
    }

    pub(super) fn queue_read(
        &mut self,
        output: usize,
        destination: Destination,
        orderings: Orderings,
    ) -> Result<(), Status> {
        let port = &self.pipeline.outputs()[output];
        let (dtype, len) = (port.dtype as u32, port.element_count() as u32);
        self.queue(|cuda, host, _| {
            cuda.enqueue(host, orderings, |cuda, queue, slot| {
                let (mut job, sink) = match destination {
                    Destination::Remote(tensor) => (tensor.job, None),
                    Destination::Host(sink) => {
                        let staged = cuda.ring.output_address(slot, cuda.device.outputs.range(output).start);
                        let mut job = Exchange { dtype, len, writes_tensor: 1, ..Exchange::zeroed() };
                        (job.tensor.data, job.tensor.dtype) = (staged.into(), dtype);
                        (job, Some(sink))
                    }
                };
                (job.packed, job.gate) =
                    (cuda.device.output_address(output).into(), cuda.device.readiness_address().into());
                // SAFETY: as in `queue_write`; and the slot has room for every output.
                unsafe { cuda.gpu().exchange(queue, &job) }?;
                Ok(Job::Read { output, sink })
            })
        })
    }

    /// Does the host's part of the first operation, which is complete.
    fn finish_first(&mut self) {
        let Cuda(cuda) = &mut self.executor else { return };
        let Some(PendingOperation { job, operation, slot }) = cuda.ring.pending.pop_front() else { return };
        let is_lost = cuda.lost().is_some();
        let result = match job {
            Job::Tick { set, period_ns, breach: imposed, reports_outputs } => {
                cuda.outputs_are_stale |= !reports_outputs;
                let committed = match cuda.absorb(Some(slot), reports_outputs, &mut self.state) {
                    _ if self.state.progress.fault.is_some() && !is_lost => Err(None),
                    Err(breach) if breach.cause == Cause::UnboundInput => Err(imposed),
                    committed => committed.map_err(Some),
                };
                cuda.segments_changed &= committed.is_err();
                let (gpu, result) = (cuda.gpu().clone(), committed.map_err(|breach| self.refuse(breach)));
                self.advance(result, period_ns);
                // The device has written the tensors that it can reach.
                let outputs = self.outputs();
                let delivered = self
                    .bindings
                    .set(set)
                    .deliver(&self.output_packing, outputs, result, |sink| is_lost || gpu.transfer(sink).is_none());
                delivered.map_err(|cause| self.fail_on(cause)).and(result)
            }
            Job::Write(given) => {
                given.into_iter().for_each(|tensor| self.events.retire(tensor));
                if is_lost { Err(self.lose_device()) } else { Ok(()) }
            }
            _ if is_lost => Err(self.lose_device()),
            Job::Read { output, sink } => {
                if let Some(sink) = sink.filter(|_| self.state.progress.is_ready) {
                    sink.store(cuda.ring.outputs(slot, self.output_packing.range(output)));
                }
                self.require_outputs()
            }
            Job::Part => Ok(()),
        };
        operation.into_iter().for_each(|operation| self.operations.finish(operation, result));
    }
}
