//! Foreign calls between a tick's graphs: on the GPU if their engine can, else on the host through pinned memory.

use std::ffi::c_void;
use std::ops::Range;

use super::driver::{Call, PinnedMemory, Queue};
use super::{DeviceMemory, Gpu, Stream};
use crate::backend::cpu::ForeignRunner;
use crate::error::Result;
use crate::graph::Signature;
use crate::plan::{ALIGNMENT, Foreign};

/// The memory that a call is bound to. It outlives the runner, and nothing else uses it during a run.
#[derive(Clone, Copy)]
pub(crate) enum Residence {
    Host(*mut u8),
    /// The runner queues its work on this stream.
    Device {
        arena: u64,
        ordinal: u32,
        stream: *mut c_void,
    },
}

pub(crate) type BindForeign<'a> = &'a dyn Fn(usize, &Foreign, Residence) -> Result<Box<dyn ForeignRunner>>;

pub(super) struct Runner {
    // Declared first, so that it is dropped before its memory.
    runner: Box<dyn ForeignRunner>,
    staging: Option<Staging>,
}

struct Staging {
    memory: PinnedMemory,
    /// Each tensor's address on the device, and its place here.
    inputs: Vec<(u64, Range<usize>)>,
    outputs: Vec<(u64, Range<usize>)>,
}

impl Runner {
    pub fn on_device(
        gpu: &Gpu,
        stream: &Stream,
        arena: &DeviceMemory,
        index: usize,
        call: &Foreign,
        bind: BindForeign,
    ) -> Result<Self> {
        let residence = Residence::Device { arena: arena.at(0), ordinal: gpu.ordinal(), stream: stream.handle() };
        Ok(Self { runner: bind(index, call, residence)?, staging: None })
    }

    pub fn on_host(gpu: &Gpu, arena: &DeviceMemory, index: usize, call: &Foreign, bind: BindForeign) -> Result<Self> {
        let mut bytes = 0;
        let mut stage = |tensors: &[Signature], offsets: &[usize]| -> Vec<(u64, Range<usize>)> {
            let place = |(tensor, &offset): (&Signature, &usize)| {
                let start = bytes;
                bytes += tensor.byte_count().next_multiple_of(ALIGNMENT);
                (arena.at(offset), start..start + tensor.byte_count())
            };
            tensors.iter().zip(offsets).map(place).collect()
        };
        let (inputs, outputs) = (stage(&call.call.inputs, &call.inputs), stage(&call.call.outputs, &call.outputs));
        let memory = PinnedMemory::new(&gpu.context, bytes)?;
        let starts = |places: &[(u64, Range<usize>)]| places.iter().map(|(_, range)| range.start).collect();
        let staged = Foreign { call: call.call.clone(), inputs: starts(&inputs), outputs: starts(&outputs) };
        let runner = bind(index, &staged, Residence::Host(memory.at(0) as *mut u8))?;
        Ok(Self { runner, staging: Some(Staging { memory, inputs, outputs }) })
    }

    /// The inner result is the engine's.
    pub fn run(&mut self, queue: &Queue<'_>) -> Call<Result<()>> {
        let Some(Staging { memory, inputs, outputs }) = &mut self.staging else {
            // An engine may read the inputs of operators that it keeps on the host as soon as it is called.
            return queue.synchronize().map(|()| self.runner.run());
        };
        for (address, range) in inputs {
            // SAFETY: the machine owns both ends, and the host touches neither until the stream is idle.
            unsafe { queue.download(memory.part_mut(range.clone()), *address) }?;
        }
        queue.synchronize()?;
        let result = self.runner.run();
        for (address, range) in outputs {
            // SAFETY: as above; the next run waits for the stream before it writes these again.
            unsafe { queue.upload(*address, memory.part(range.clone())) }?;
        }
        Ok(result)
    }
}
