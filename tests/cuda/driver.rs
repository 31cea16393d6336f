//! The tests' own use of the driver: what a caller's CUDA code would do, and the simulated driver's controls.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_void};
use std::io::Write;
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use bytemuck::Pod;
use libloading::Library;
use spinal::dlpack::{DLDevice, DLTensor};
use spinal::{CudaSync, Element, Tensor};

pub type Handle = *mut c_void;

/// Where `scripts/gpu-check` keeps the programs that it built, if it is running these tests.
pub fn prebuilt() -> Option<PathBuf> {
    std::env::var_os("SPINAL_GPU_CHECK").map(PathBuf::from)
}

/// Where cargo builds the libraries.
pub fn libraries() -> PathBuf {
    prebuilt().unwrap_or_else(|| std::env::current_exe().unwrap().parent().unwrap().into())
}

/// Spinal then finds the simulated library too, by the name that it gives itself.
pub static LIBRARY: LazyLock<Library> = LazyLock::new(|| {
    let path = prebuilt().map_or_else(|| libraries().join("libsimulated_cuda.so"), |_| "libcuda.so.1".into());
    // SAFETY: it is a CUDA driver.
    unsafe { Library::new(path) }.unwrap()
});

/// Calls a function of the driver. Each argument must have the type that the function takes.
macro_rules! call {
    ($name:ident($($argument:expr),*) -> $result:ty) => {{
        // SAFETY: the caller passes what the function takes.
        unsafe {
            let function: unsafe extern "C" fn($(call!(@any $argument)),*) -> $result =
                *$crate::driver::LIBRARY.get(stringify!($name)).unwrap();
            function($($argument),*)
        }
    }};
    ($name:ident($($argument:expr),*)) => {
        assert_eq!(call!($name($($argument),*) -> i32), 0, stringify!($name))
    };
    (@any $argument:expr) => { _ };
}
pub(crate) use call;

/// One test's turn with the driver, with device 0's context current. The test must leak nothing.
pub struct Cuda {
    pub is_simulated: bool,
    _turn: MutexGuard<'static, ()>,
}

pub fn start() -> Cuda {
    static TURN: Mutex<()> = Mutex::new(());
    let (turn, mut context) = (TURN.lock().unwrap_or_else(PoisonError::into_inner), null_mut::<c_void>());
    call!(cuInit(0));
    call!(cuDevicePrimaryCtxRetain(&raw mut context, 0));
    call!(cuCtxPushCurrent_v2(context));
    // SAFETY: the symbol is not used.
    Cuda { is_simulated: unsafe { LIBRARY.get::<Handle>("simulated_seed") }.is_ok(), _turn: turn }
}

/// Runs something on a thread that has no context yet.
pub fn with_context(work: impl FnOnce()) {
    let mut context = null_mut::<c_void>();
    call!(cuDevicePrimaryCtxRetain(&raw mut context, 0));
    call!(cuCtxPushCurrent_v2(context));
    work();
    call!(cuCtxPopCurrent_v2(&raw mut context));
    call!(cuDevicePrimaryCtxRelease_v2(0));
}

/// For a test that uses a [`Gate`].
pub fn with_gates() -> Option<Cuda> {
    let (cuda, mut version) = (start(), 0);
    call!(cuDriverGetVersion(&raw mut version));
    if version >= 11070 { Some(cuda) } else { crate::common::skip("its gates need a driver for CUDA 11.7") }
}

/// For a test that misuses the driver, or looks inside it.
pub fn simulated() -> Option<Cuda> {
    let cuda = Some(start()).filter(|cuda| cuda.is_simulated);
    if cuda.is_none() {
        let line = format!("SKIPPED {}: it needs the simulated driver\n", std::thread::current().name().unwrap());
        std::io::stderr().write_all(line.as_bytes()).unwrap();
    }
    cuda
}

impl Cuda {
    pub fn seed(&self, seed: u64) {
        if self.is_simulated {
            call!(simulated_seed(seed) -> ());
        }
    }

    /// The calls since the last time, but for those that set and restore the context and the capture mode.
    pub fn take_calls(&self) -> BTreeMap<String, u64> {
        extern "C" fn note(calls: *mut BTreeMap<String, u64>, name: *const c_char, count: u64) {
            // SAFETY: the driver passes the map back, with a C string.
            unsafe { (*calls).insert(CStr::from_ptr(name).to_str().unwrap().into(), count) };
        }
        let mut calls = BTreeMap::<String, u64>::new();
        call!(simulated_take_calls(note as extern "C" fn(_, _, _), &raw mut calls) -> ());
        calls.retain(|name, _| !name.starts_with("cuCtxP") && !name.starts_with("cuThreadExchange"));
        calls
    }

    pub fn live_objects(&self) -> usize {
        call!(simulated_live_objects() -> usize)
    }

    pub fn stray_writes(&self) -> usize {
        call!(simulated_stray_writes() -> usize)
    }

    /// Lets go of the context and takes it again, which on the simulated driver ends a fault.
    pub fn restart(&self) {
        call!(cuDevicePrimaryCtxRelease_v2(0));
        call!(cuDevicePrimaryCtxRetain(&mut null_mut::<c_void>(), 0));
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        call!(cuCtxPopCurrent_v2(&mut null_mut::<c_void>()) -> i32);
        call!(cuDevicePrimaryCtxRelease_v2(0) -> i32);
        if self.is_simulated {
            self.seed(0);
            call!(simulated_version(0) -> ());
            call!(simulated_withdraw() -> bool);
            call!(simulated_concurrent_managed_access(true) -> ());
            let faults = (self.live_objects(), self.stray_writes());
            assert!(faults == (0, 0) || std::thread::panicking(), "leaks and stray writes: {faults:?}");
        }
    }
}

/// The numbers are DLPack's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Memory {
    Host = 1,
    Device = 2,
    Pinned = 3,
    Managed = 13,
}

pub const MEMORIES: [Memory; 4] = [Memory::Device, Memory::Pinned, Memory::Managed, Memory::Host];

/// A caller's allocation.
pub struct Buffer {
    pub address: u64,
    bytes: usize,
    memory: Memory,
    host: Vec<u8>,
}

impl Buffer {
    pub fn new<T: Pod>(memory: Memory, values: &[T]) -> Self {
        let (bytes, mut address) = (size_of_val(values), 0u64);
        let mut host = vec![0; if memory == Memory::Host { bytes } else { 0 }];
        match memory {
            Memory::Host => address = host.as_mut_ptr() as u64,
            Memory::Device => call!(cuMemAlloc_v2(&raw mut address, bytes)),
            Memory::Pinned => call!(cuMemHostAlloc(&raw mut address, bytes, 0)),
            Memory::Managed => call!(cuMemAllocManaged(&raw mut address, bytes, 1)),
        }
        let buffer = Self { address, bytes, memory, host };
        buffer.set(values);
        buffer
    }

    /// Like [`Buffer::get`], it waits for no other stream.
    pub fn set<T: Pod>(&self, values: &[T]) {
        assert_eq!(size_of_val(values), self.bytes);
        if let Memory::Host | Memory::Pinned = self.memory {
            // SAFETY: the buffer has that size.
            return unsafe { (self.address as *mut u8).copy_from(values.as_ptr().cast(), self.bytes) };
        }
        let stream = Stream::new();
        call!(cuMemcpyHtoDAsync_v2(self.address, values.as_ptr(), self.bytes, stream.0));
        stream.synchronize();
    }

    pub fn get<T: Pod>(&self) -> Vec<T> {
        let mut values = vec![T::zeroed(); self.bytes / size_of::<T>()];
        if let Memory::Host | Memory::Pinned = self.memory {
            // SAFETY: the buffer has that size.
            unsafe { values.as_mut_ptr().cast::<u8>().copy_from(self.address as *const u8, size_of_val(&values[..])) };
            return values;
        }
        let stream = Stream::new();
        call!(cuMemcpyDtoHAsync_v2(values.as_mut_ptr(), self.address, size_of_val(&values[..]), stream.0));
        stream.synchronize();
        values
    }

    /// The shape must outlive the descriptor.
    pub fn descriptor<T: Element>(&self, shape: &[i64]) -> DLTensor {
        DLTensor {
            data: self.address as Handle,
            device: DLDevice { device_type: self.memory as i32, device_id: 0 },
            ndim: shape.len() as i32,
            dtype: T::DTYPE.into(),
            shape: shape.as_ptr().cast_mut(),
            strides: null_mut(),
            byte_offset: 0,
        }
    }

    pub fn tensor<T: Element>(&self, shape: &[i64]) -> Tensor<'static> {
        tensor(self.descriptor::<T>(shape))
    }
}

pub fn tensor(descriptor: DLTensor) -> Tensor<'static> {
    // SAFETY: each test keeps its buffers for as long as it means to.
    unsafe { Tensor::from_dlpack(&descriptor) }.unwrap()
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // A context that has faulted says so here too.
        match self.memory {
            Memory::Host => self.host.clear(),
            Memory::Pinned => _ = call!(cuMemFreeHost(self.address) -> i32),
            Memory::Device | Memory::Managed => _ = call!(cuMemFree_v2(self.address) -> i32),
        }
    }
}

pub struct Stream(pub Handle);

impl Stream {
    pub const DEFAULT: Self = Self(null_mut());

    pub fn new() -> Self {
        let mut stream = null_mut();
        call!(cuStreamCreate(&raw mut stream, 1));
        Self(stream)
    }

    /// Stands for a caller's kernel.
    pub fn copy(&self, to: &Buffer, from: &Buffer) {
        match (to.memory, from.memory) {
            (Memory::Pinned, _) => call!(cuMemcpyDtoHAsync_v2(to.address, from.address, to.bytes, self.0)),
            _ => call!(cuMemcpyDtoDAsync_v2(to.address, from.address, to.bytes, self.0)),
        }
    }

    pub fn synchronize(&self) {
        call!(cuStreamSynchronize(self.0));
    }

    pub fn sync(&self) -> CudaSync {
        // SAFETY: each test keeps its streams while it uses them.
        unsafe { CudaSync::NONE.stream(self.0) }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if !self.0.is_null() {
            call!(cuStreamDestroy_v2(self.0) -> i32);
        }
    }
}

pub struct Event(pub Handle);

impl Event {
    pub fn new() -> Self {
        let mut event = null_mut();
        call!(cuEventCreate(&raw mut event, 2));
        Self(event)
    }

    pub fn record(&self, stream: &Stream) -> CudaSync {
        call!(cuEventRecord(self.0, stream.0));
        self.sync()
    }

    pub fn sync(&self) -> CudaSync {
        // SAFETY: each test keeps its events while it uses them.
        unsafe { CudaSync::NONE.event(self.0) }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        call!(cuEventDestroy_v2(self.0) -> i32);
    }
}

/// A stream that, once it is closed, does nothing more until the host opens it. In between a test must not allocate,
/// free or copy: a real driver may wait for the gate in any of those.
pub struct Gate {
    pub stream: Stream,
    word: Buffer,
}

impl Gate {
    pub fn new() -> Self {
        Self { stream: Stream::new(), word: Buffer::new(Memory::Pinned, &[0u32]) }
    }

    pub fn close(&self) {
        call!(cuStreamWaitValue32_v2(self.stream.0, self.word.address, 1, 0));
    }

    pub fn open(&self) {
        self.word.set(&[1u32]);
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.open();
        call!(cuStreamSynchronize(self.stream.0) -> i32);
    }
}
