//! The ways that data reaches an instance and leaves it: bind, write, read and give.

use std::ptr::NonNull;
use std::time::Duration;

use super::bindings::{BindingSet, Bindings};
use super::ports::{Side, ensure_fed};
use super::{Access, CudaSync, Instance, MappedPort, Mapping, Operation};
use crate::backend::{Output, StreamOrder};
use crate::error::{Message, Result, Status, bail, require};
use crate::telemetry::RETIRED_TENSORS;
use crate::tensor::dlpack::{DLManagedTensorVersioned, Managed};
use crate::tensor::{DType, Element, Sink, Source, Target, Tensor};

impl Instance {
    fn binding_set(&mut self, set: usize) -> Result<&mut BindingSet> {
        // A tick in flight may be using what is about to be replaced.
        self.synchronize(Access::Submit);
        Ok(self.bindings.set_mut(Message::capture(|message| Bindings::check(set, message))?))
    }

    /// Has every tick on binding set `set` read an input from a tensor. [`Instance::step`] uses set 0.
    ///
    /// # Safety
    /// The tensor's data stays valid until it is replaced or unbound, and is not written while a tick is in flight.
    pub unsafe fn bind_input(
        &mut self,
        set: usize,
        input: usize,
        tensor: &Tensor<'_>,
        mapping: &Mapping,
    ) -> Result<()> {
        // SAFETY: passed on from the caller.
        let source = unsafe { mapping.source(&self.pipeline, Side::Input.find(&self.pipeline, input)?, tensor) }?;
        self.binding_set(set)?.inputs[input] = Some(source.into());
        Ok(())
    }

    /// Has every tick on binding set `set` write an output to a tensor. It may overlap a bound input.
    ///
    /// # Safety
    /// The tensor's data stays valid until it is replaced or unbound, and is not used while a tick is in flight.
    pub unsafe fn bind_output(
        &mut self,
        set: usize,
        output: usize,
        tensor: &Tensor<'_>,
        mapping: &Mapping,
    ) -> Result<()> {
        // SAFETY: passed on from the caller.
        let sink = unsafe { mapping.sink(&self.pipeline, Side::Output.find(&self.pipeline, output)?, tensor) }?;
        self.binding_set(set)?.outputs[output] = Some(sink.into());
        Ok(())
    }

    /// [`Instance::bind_input`] or [`Instance::bind_output`], for the port that is called `node/port`, or `port` if
    /// only one has that name.
    ///
    /// # Safety
    /// As for those.
    pub unsafe fn bind_named(&mut self, set: usize, name: &str, tensor: &Tensor<'_>, mapping: &Mapping) -> Result<()> {
        match (self.pipeline.find_input(name), self.pipeline.find_output(name)) {
            // SAFETY: passed on from the caller.
            (Ok(input), Err(_)) => unsafe { self.bind_input(set, input, tensor, mapping) },
            // SAFETY: likewise.
            (Err(_), Ok(output)) => unsafe { self.bind_output(set, output, tensor, mapping) },
            (Ok(_), Ok(_)) => bail!(NotFound, "both an input and an output are called '{name}'; bind it by its index"),
            (Err(no_input), Err(no_output)) => bail!(NotFound, "{no_input}; and {no_output}"),
        }
    }

    /// Fails with [`Status::Unbound`], and names them, if any inputs are neither bound in a set nor written.
    pub fn check_inputs(&self, set: usize) -> Result<()> {
        let bound = &self.bindings.set(Message::capture(|message| Bindings::check(set, message))?).inputs;
        let is_fed = |input: usize| bound[input].is_some() || self.is_written(input);
        ensure_fed(&self.pipeline, is_fed, "bind a tensor to each, or write it")
    }

    /// Has every tick on binding set `set` write its status, 0 for success, to a tensor of one `int32`.
    ///
    /// # Safety
    /// As for [`Instance::bind_output`].
    pub unsafe fn bind_status(&mut self, set: usize, tensor: &Tensor<'_>) -> Result<()> {
        let word = Target { role: "output", name: "status", dtype: DType::I32, shape: &[] };
        // SAFETY: passed on from the caller.
        let sink = Message::capture(|message| unsafe { Sink::detach(tensor, word, &[], false, message) })?;
        let sink = Output::new(sink, word, self.pipeline.accelerator())?;
        self.binding_set(set)?.status = Some(sink.into());
        Ok(())
    }

    /// Forgets an input's tensor.
    pub fn unbind_input(&mut self, set: usize, input: usize) -> Result<()> {
        Side::Input.find(&self.pipeline, input)?;
        self.binding_set(set)?.inputs[input] = None;
        Ok(())
    }

    /// Forgets an output's tensor.
    pub fn unbind_output(&mut self, set: usize, output: usize) -> Result<()> {
        Side::Output.find(&self.pipeline, output)?;
        self.binding_set(set)?.outputs[output] = None;
        Ok(())
    }

    /// Forgets the status word's tensor.
    pub fn unbind_status(&mut self, set: usize) -> Result<()> {
        self.binding_set(set)?.status = None;
        Ok(())
    }

    /// Copies an input's values in, packed and in the port's order. Real-time.
    ///
    /// They serve every tick until they are replaced. If the input is bound too, they serve the next tick only.
    pub fn write<T: Element>(&mut self, input: usize, values: &[T]) -> Result<(), Status> {
        let port = Side::Input.port(&self.pipeline, input, &mut self.message)?;
        Source::of_slice(values, Side::Input.target(port), &mut self.message)?.load(self.executor.write(input));
        Ok(())
    }

    /// [`Instance::write`] from values in the caller's own order and type. Real-time.
    pub fn write_mapped<T: Element>(&mut self, input: &MappedPort, values: &[T]) -> Result<(), Status> {
        let positions = input.fit((&self.pipeline, Side::Input), values, &mut self.message)?;
        positions.load(values, self.executor.write(input.index()));
        Ok(())
    }

    /// [`Instance::write`] from any tensor. With `convert`, its type may differ from the port's. Real-time.
    pub fn write_tensor(&mut self, input: usize, tensor: &Tensor<'_>, convert: bool) -> Result<(), Status> {
        if self.involves_gpu(tensor, Default::default()) {
            self.synchronize(Access::Submit);
            self.write_across(input, tensor, convert, CudaSync::NONE)?;
            self.synchronize(Access::Submit);
            return self.require_device();
        }
        let port = Side::Input.port(&self.pipeline, input, &mut self.message)?;
        Source::new(tensor, Side::Input.target(port), convert, &mut self.message)?.load(self.executor.write(input));
        Ok(())
    }

    /// [`Instance::write`] from the port's own bytes.
    pub(crate) fn write_bytes(&mut self, input: usize, bytes: &[u8]) {
        self.bytes_to_write(input).copy_from_slice(bytes);
    }

    /// An input's own bytes. It counts as written from now on.
    pub(crate) fn bytes_to_write(&mut self, input: usize) -> &mut [u8] {
        self.executor.write(input)
    }

    /// Copies an output's values out, as they last left: new, held or safe. Real-time.
    pub fn read<T: Element>(&mut self, output: usize, values: &mut [T]) -> Result<(), Status> {
        let port = Side::Output.port(&self.pipeline, output, &mut self.message)?;
        let sink = Sink::of_slice(values, Side::Output.target(port), &mut self.message)?;
        self.read_into(output, &sink)
    }

    /// [`Instance::read`] into values in the caller's own order and type. Those that the port lacks stay. Real-time.
    pub fn read_mapped<T: Element>(&mut self, output: &MappedPort, values: &mut [T]) -> Result<(), Status> {
        let positions = output.fit((&self.pipeline, Side::Output), values, &mut self.message)?;
        positions.store(self.fetch_output(output.index())?, values);
        Ok(())
    }

    /// [`Instance::read`] into any tensor. With `convert`, its type may differ from the port's. Real-time.
    pub fn read_tensor(&mut self, output: usize, tensor: &mut Tensor<'_>, convert: bool) -> Result<(), Status> {
        if self.involves_gpu(tensor, Default::default()) {
            self.synchronize(Access::Submit);
            // SAFETY: the tensor is borrowed until the read has been waited for.
            let result = unsafe { self.read_across(output, tensor, convert, Default::default()) }?;
            self.synchronize(Access::Submit);
            return result.unwrap_or_else(|| self.require_device().and_then(|()| self.require_output(output)));
        }
        let port = Side::Output.port(&self.pipeline, output, &mut self.message)?;
        let sink = Sink::new(tensor, Side::Output.target(port), convert, &mut self.message)?;
        self.read_into(output, &sink)
    }

    pub(super) fn require_output(&mut self, output: usize) -> Result<(), Status> {
        require!(
            self.output(output).is_some(),
            self.message,
            NotReady,
            "there are no outputs until a tick has succeeded"
        );
        Ok(())
    }

    pub(super) fn read_into(&mut self, output: usize, sink: &Sink<'_>) -> Result<(), Status> {
        self.fetch_output(output).map(|bytes| sink.store(bytes))
    }

    #[inline]
    fn fetch_output(&mut self, output: usize) -> Result<&[u8], Status> {
        self.fetch_outputs()?;
        self.require_output(output)?;
        Ok(&self.state.outputs[self.output_packing.range(output)])
    }

    /// Submits a tick on binding set `set`. Success means only that it was accepted: [`Instance::wait`] has the result.
    /// On the CPU it is complete on return. Real-time.
    pub fn submit(&mut self, set: usize, producer: CudaSync, consumer: CudaSync) -> Result<Operation, Status> {
        Bindings::check(set, &mut self.message)?;
        self.require_room()?;
        let orderings = [producer.0, consumer.0];
        if self.is_on_gpu() && self.recording.is_none() {
            self.queue_tick(set, &self.usual_pace(), orderings)?;
            return Ok(self.name_operation(true));
        }
        let is_ordered = orderings != [StreamOrder::default(); 2];
        let gpu = is_ordered.then(|| self.pipeline.accelerator().or(self.bindings.set(set).accelerator())).flatten();
        let result = self.in_order(gpu, orderings, |this| this.step_set(set))?;
        Ok(self.operations.complete(result))
    }

    /// Submits [`Instance::write_tensor`].
    ///
    /// # Safety
    /// The tensor's data stays valid and unchanged until the operation is complete.
    pub unsafe fn submit_write(
        &mut self,
        input: usize,
        tensor: &Tensor<'_>,
        convert: bool,
        producer: CudaSync,
    ) -> Result<Operation, Status> {
        self.require_room()?;
        let is_queued = match self.involves_gpu(tensor, [producer.0, StreamOrder::default()]) {
            true => self.write_across(input, tensor, convert, producer)?,
            false => self.write_tensor(input, tensor, convert).map(|()| false)?,
        };
        Ok(self.name_operation(is_queued))
    }

    /// Submits [`Instance::read_tensor`]. `producer` names work that still uses the tensor.
    ///
    /// # Safety
    /// The tensor's data stays valid and unused until the operation is complete.
    pub unsafe fn submit_read(
        &mut self,
        output: usize,
        tensor: &mut Tensor<'_>,
        convert: bool,
        producer: CudaSync,
        consumer: CudaSync,
    ) -> Result<Operation, Status> {
        self.require_room()?;
        let orderings = [producer.0, consumer.0];
        let result = match self.involves_gpu(tensor, orderings) {
            // SAFETY: passed on from the caller.
            true => unsafe { self.read_across(output, tensor, convert, orderings) }?,
            false => Some(self.read_tensor(output, tensor, convert)),
        };
        match result {
            None => Ok(self.name_operation(true)),
            Some(result @ (Ok(()) | Err(Status::NotReady))) => Ok(self.operations.complete(result)),
            Some(Err(status)) => Err(status),
        }
    }

    /// Submits a write from a tensor that Spinal then owns. Its deleter runs once, after its last use, in
    /// [`Instance::collect`] or when the instance is dropped. On failure the caller still owns it. Real-time.
    ///
    /// # Safety
    /// The tensor is valid, is the caller's to give, and stays unchanged until its deleter runs.
    pub unsafe fn give(
        &mut self,
        input: usize,
        managed: NonNull<DLManagedTensorVersioned>,
        convert: bool,
        producer: CudaSync,
    ) -> Result<Operation, Status> {
        // SAFETY: every version of DLPack starts with its version.
        let major = unsafe { (*managed.as_ptr()).version.major };
        require!(major == 1, self.message, Unsupported, "the tensor follows DLPack {major}.x, and Spinal takes 1.x");
        let has_room = self.events.room_to_retire() > self.pending_given_tensors();
        require!(has_room, self.message, Busy, "{RETIRED_TENSORS} given tensors await a collect call");
        // SAFETY: the caller promises a valid tensor, and it lives until it is collected.
        unsafe {
            let tensor = Tensor::describe(&managed.as_ref().dl_tensor, &mut self.message)?;
            let operation = self.submit_write(input, &tensor, convert, producer)?;
            self.retire_after(operation, Managed::adopt(managed));
            Ok(operation)
        }
    }

    /// The result of an operation, or [`Status::Timeout`] if it is still running after `timeout`. Zero polls.
    pub fn wait(&mut self, operation: Operation, timeout: Duration) -> Result<(), Status> {
        self.await_operation(operation, timeout);
        match self.operations.result(operation, &mut self.message) {
            // The driver's own message is worth more than the operation's number.
            Err(Status::DeviceFault) => self.require_device().and(Err(Status::DeviceFault)),
            result => result,
        }
    }
}
