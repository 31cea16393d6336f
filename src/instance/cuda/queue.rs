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
use crate::instance::{Access, Instance, Operation, Pace};
use crate::tensor::Sink;
use crate::tensor::dlpack::Managed;

/// Where a read goes.
#[allow(clippy::large_enum_variant, reason = "a read must not allocate")]
pub(super) enum Destination {
    Remote(Remote),
    Host(Sink<'static>),
}

impl Instance {
    #[inline]
    pub(crate) fn is_on_gpu(&self) -> bool {
        matches!(self.executor, Cuda(_))
    }

    fn pending(&self) -> impl Iterator<Item = &PendingOperation> {
        let pending = if let Cuda(cuda) = &self.executor { Some(&cuda.ring.pending) } else { None };
        pending.into_iter().flatten()
    }

    /// Finishes the first `count` pending operations, if they are complete by the deadline.
    fn finish_pending(&mut self, count: usize, deadline: Option<Instant>) -> bool {
        let Cuda(cuda) = &mut self.executor else { return true };
        let is_complete = count == 0 || cuda.is_complete(count, deadline);
        if is_complete {
            (0..count).for_each(|_| self.finish_first());
        }
        is_complete
    }

    /// Finishes the pending operations that are complete.
    pub(in crate::instance) fn poll(&mut self) {
        while self.pending().next().is_some() && self.finish_pending(1, Some(Instant::now())) {}
    }

    /// The body of [`Instance::synchronize`].
    pub(in crate::instance) fn synchronize_gpu(&mut self, access: Access) {
        let is_overdue = matches!(&self.executor, Cuda(cuda) if cuda.is_overdue());
        let is_idle = self.finish_pending(self.pending().count(), is_overdue.then(Instant::now));
        let Cuda(cuda) = &mut self.executor else { return };
        match access {
            // The host has all of a loop's state but the last good inputs, which it does without.
            Access::Write if !is_idle => (self.state.has_accepted, cuda.host_is_ahead) = (false, true),
            Access::Submit => {}
            Access::Read => cuda.fetch_outputs(&mut self.state),
            Access::Write => cuda.hand_back(&mut self.state),
        }
    }

    /// Fails if the instance's device has.
    pub(in crate::instance) fn require_device(&mut self) -> Result<(), Status> {
        if !matches!(&self.executor, Cuda(cuda) if cuda.loss.is_some()) {
            return Ok(());
        }
        self.synchronize(Access::Submit);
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
        if let Some(pending) = cuda.ring.pending.back_mut() {
            pending.operation = Some(operation);
        }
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
            match work(cuda, Host { guards: &self.guards, state: &self.state }, &self.bindings) {
                Ok(()) => return Ok(()),
                Err(Refusal::Lost) => return self.require_device(),
                Err(Refusal::Producer(cause)) => ("producer", cause, "nothing was submitted"),
                Err(Refusal::Consumer(cause)) => ("consumer", cause, "the work was done and waited for"),
            };
        self.synchronize(Access::Submit);
        let text = format_args!(
            "the {whose}'s stream or event cannot be used, and {outcome}: {cause}; \
             pass live ones of the device's primary context"
        );
        Err(self.message.fail(Status::InvalidArgument, text))
    }

    pub(in crate::instance) fn queue_tick(
        &mut self,
        set: usize,
        pace: &Pace,
        orderings: Orderings,
    ) -> Result<(), Status> {
        self.queue(|cuda, host, bindings| cuda.submit(host, set, bindings.set(set), pace, orderings))
    }

    /// A tick as one launch and one wait.
    pub(in crate::instance) fn step_on_gpu(&mut self, set: usize, pace: &Pace) -> Result<(), Status> {
        self.synchronize(Access::Submit);
        if let Err(status) = self.queue_tick(set, pace, UNORDERED) {
            // What the host can still reach gets the safe values.
            return self.deliver(set, Err(status));
        }
        self.synchronize(Access::Submit);
        if self.has_unnoticed_trip() {
            self.notice_trip();
            let status = self.refuse(None);
            return self.deliver(set, Err(status));
        }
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
                    (cuda.device.output_address(output).into(), cuda.device.readiness_address(output).into());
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
            Job::Tick { set, pace, imposed, reports_outputs } => {
                let committed = match cuda.absorb_commit(slot, &pace, reports_outputs, &mut self.state) {
                    _ if self.state.interlock.fault.is_some() && !is_lost => Err(None),
                    Err(breach) if breach.cause == Cause::UnboundInput => Err(imposed),
                    committed => committed.map_err(Some),
                };
                if committed.is_err() && reports_outputs && !is_lost {
                    let held = cuda.ring.outputs(slot, 0..self.output_packing.bytes);
                    self.state.outputs.copy_from_slice(held);
                }
                let (gpu, result) = (cuda.gpu().clone(), self.count_tick(committed, &pace));
                // The device has done the same to its own state, and written the tensors that it can reach.
                if result.is_ok() {
                    self.release();
                } else if self.fault().is_some() {
                    self.state.take_safe_values(&self.guards, &self.output_packing);
                }
                let is_ours = |sink: &_| is_lost || gpu.transfer(sink).is_none();
                let delivered = self.bindings.set(set).deliver(|output| self.output(output), result, is_ours);
                delivered.map_err(|cause| self.fail_on(cause)).and(result)
            }
            Job::Write(given) => {
                if let Some(tensor) = given {
                    self.events.retire(tensor);
                }
                if is_lost { Err(self.lose_device()) } else { Ok(()) }
            }
            _ if is_lost => Err(self.lose_device()),
            Job::Read { output, sink } => {
                if let Some(sink) = sink.filter(|_| self.state.ports[output].is_ready != 0) {
                    sink.store(cuda.ring.outputs(slot, self.output_packing.range(output)));
                }
                self.require_output(output)
            }
            Job::Part => Ok(()),
        };
        if let Some(operation) = operation {
            self.operations.finish(operation, result);
        }
    }
}
