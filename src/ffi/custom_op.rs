//! `com.nvidia.warp::WrpRunner` as a custom operator of ONNX Runtime. It is no part of `spinal.h`.
//!
//! Every call goes through the function table that the host hands over, so no second ONNX Runtime is loaded.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::Mutex;

use ort::sys::{
    ONNXTensorElementDataType, OrtApi, OrtApiBase, OrtCustomOp, OrtCustomOpInputOutputCharacteristic, OrtErrorCode,
    OrtKernelContext, OrtKernelInfo, OrtMemType, OrtSessionOptions, OrtStatusPtr, OrtValue,
};

use super::boundary::c_string;
use crate::error::{Result, bail, catch_panic, ensure, error};
use crate::pipeline::LoneSegment;
use crate::tensor::DType;

/// That of ONNX Runtime 1.17. Later ones serve it too.
const API_VERSION: u32 = 17;

/// Calls a function of the host's table, and returns its failure.
macro_rules! call {
    ($host:expr, $function:ident($($argument:expr),*)) => {
        $host.check(($host.0.$function)($($argument),*))?
    };
}

/// Calls one whose last parameter receives a number or a pointer, and gives that.
macro_rules! get {
    ($host:expr, $function:ident($($argument:expr),*)) => {{
        let mut result = std::mem::zeroed();
        call!($host, $function($($argument,)* &mut result));
        result
    }};
}

#[derive(Clone, Copy)]
struct Host(&'static OrtApi);

impl Host {
    unsafe fn check(self, status: OrtStatusPtr) -> Result<()> {
        if status.0.is_null() {
            return Ok(());
        }
        let message = CStr::from_ptr((self.0.GetErrorMessage)(status.0)).to_string_lossy().into_owned();
        (self.0.ReleaseStatus)(status.0);
        bail!(InvalidArgument, "{message}")
    }

    /// Guards a call from the host, and turns its failure into the host's status.
    unsafe fn answer(self, work: impl FnOnce() -> Result<()>) -> OrtStatusPtr {
        match catch_panic(work).unwrap_or_else(|panic| Err(panic.into())) {
            Ok(()) => OrtStatusPtr(null_mut()),
            Err(error) => (self.0.CreateStatus)(OrtErrorCode::ORT_FAIL, c_string(&format!("Spinal: {error}")).as_ptr()),
        }
    }

    /// A tensor's type and memory.
    unsafe fn tensor(self, value: *const OrtValue) -> Result<(DType, *mut [u8])> {
        ensure!(!value.is_null(), InvalidFile, "one of its tensors is left out; export the pipeline again");
        let description = get!(self, GetTensorTypeAndShape(value));
        // The code is read as a plain number, since a newer host has more types than the enum.
        let (mut code, mut count): (c_int, usize) = (0, 0);
        let read = self
            .check((self.0.GetTensorElementType)(description, (&raw mut code).cast()))
            .and_then(|()| self.check((self.0.GetTensorShapeElementCount)(description, &mut count)));
        (self.0.ReleaseTensorTypeAndShapeInfo)(description);
        let Some(dtype) = read.map(|()| DType::from_onnx(code.into()))? else {
            bail!(Unsupported, "ONNX's element type {code} cannot enter a Warp segment; cast it in the model");
        };
        let data =
            if count == 0 { std::ptr::dangling_mut() } else { get!(self, GetTensorMutableData(value.cast_mut())) };
        Ok((dtype, std::ptr::slice_from_raw_parts_mut(data.cast(), count * dtype.size())))
    }

    unsafe fn text_attribute(self, info: *const OrtKernelInfo, name: &CStr) -> Result<String> {
        let mut size = get!(self, KernelInfoGetAttribute_string(info, name.as_ptr(), null_mut()));
        let mut text = vec![0u8; size];
        call!(self, KernelInfoGetAttribute_string(info, name.as_ptr(), text.as_mut_ptr().cast(), &mut size));
        Ok(String::from_utf8_lossy(&text).trim_end_matches('\0').into())
    }
}

/// One node of one session.
struct Kernel {
    host: Host,
    runtime_metadata: String,
    /// Absent until the archive is known. Threads that share a session take turns, since the segment keeps memory.
    segment: Mutex<Option<LoneSegment>>,
}

impl Kernel {
    unsafe fn new(host: Host, info: *const OrtKernelInfo) -> Result<Self> {
        let runtime_metadata = host.text_attribute(info, c"runtime_metadata")?;
        let (last, mut is_constant) = (get!(host, KernelInfo_GetInputCount(info)).saturating_sub(1), 0);
        let archive = get!(host, KernelInfoGetConstantInput_tensor(info, last, &mut is_constant));
        // Compiling now reports a bad segment when the session is made, and keeps the first run short.
        let segment = (is_constant != 0).then(|| LoneSegment::new(&*host.tensor(archive)?.1, &runtime_metadata));
        Ok(Self { host, segment: segment.transpose()?.into(), runtime_metadata })
    }

    unsafe fn compute(&self, context: *mut OrtKernelContext) -> Result<()> {
        let (host, mut inputs) = (self.host, Vec::new());
        for position in 0..get!(host, KernelContext_GetInputCount(context)) {
            let (dtype, bytes) = host.tensor(get!(host, KernelContext_GetInput(context, position)))?;
            inputs.push((dtype, &*bytes));
        }
        let Some((_, archive)) = inputs.pop() else {
            bail!(InvalidFile, "it has no archive; export the pipeline again")
        };
        let mut segment = self.segment.lock().map_err(|_| error!(Faulted, "it met a defect; create a new session"))?;
        let segment = match &mut *segment {
            Some(segment) => segment,
            absent => absent.insert(LoneSegment::new(archive, &self.runtime_metadata)?),
        };

        let mut results = segment.run(&inputs)?;
        for position in 0..get!(host, KernelContext_GetOutputCount(context)) {
            let Some(result) = results.next() else {
                bail!(InvalidFile, "the segment has no output {position}; export the pipeline again");
            };
            // A masked output is declared as empty.
            let shape: Vec<i64> = result.map_or(vec![0], |(shape, _)| shape.iter().map(|&len| len as i64).collect());
            let output = get!(host, KernelContext_GetOutput(context, position, shape.as_ptr(), shape.len()));
            let Some((_, (dtype, bytes))) = result.filter(|_| !output.is_null()) else { continue };
            let (declared, place) = host.tensor(output)?;
            ensure!(
                declared == dtype && place.len() == bytes.len(),
                InvalidFile,
                "its output {position} is declared as {declared}, but was recorded as {dtype}; export the pipeline again"
            );
            (*place).copy_from_slice(bytes);
        }
        Ok(())
    }
}

unsafe extern "system" fn create(
    _: *const OrtCustomOp,
    api: *const OrtApi,
    info: *const OrtKernelInfo,
    kernel: *mut *mut c_void,
) -> OrtStatusPtr {
    let host = Host(&*api);
    host.answer(|| Kernel::new(host, info).map(|made| kernel.write(Box::into_raw(Box::new(made)).cast())))
}

unsafe extern "system" fn compute(kernel: *mut c_void, context: *mut OrtKernelContext) -> OrtStatusPtr {
    let kernel = &*kernel.cast::<Kernel>();
    kernel.host.answer(|| kernel.compute(context))
}

unsafe extern "system" fn destroy(kernel: *mut c_void) {
    super::boundary::free(kernel.cast::<Kernel>());
}

/// A function for the operator's table that always gives one value.
macro_rules! constant {
    ($($index:ty)? => $type:ty = $value:expr) => {{
        extern "system" fn get(_: *const OrtCustomOp $(, _: $index)?) -> $type {
            $value
        }
        Some(get)
    }};
}

/// It runs on the CPU, with any number of inputs and outputs, each of any type.
static OPERATOR: OrtCustomOp = {
    use ONNXTensorElementDataType::ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED as ANY;
    use OrtCustomOpInputOutputCharacteristic::INPUT_OUTPUT_VARIADIC as VARIADIC;
    OrtCustomOp {
        version: API_VERSION,
        GetName: constant!(=> *const c_char = c"WrpRunner".as_ptr()),
        GetExecutionProviderType: constant!(=> *const c_char = null()),
        GetStartVersion: constant!(=> c_int = 1),
        GetEndVersion: constant!(=> c_int = 1),
        GetInputTypeCount: constant!(=> usize = 1),
        GetInputType: constant!(usize => ONNXTensorElementDataType = ANY),
        GetInputCharacteristic: constant!(usize => OrtCustomOpInputOutputCharacteristic = VARIADIC),
        GetInputMemoryType: constant!(usize => OrtMemType = OrtMemType::OrtMemTypeDefault),
        GetVariadicInputMinArity: constant!(=> c_int = 1),
        GetVariadicInputHomogeneity: constant!(=> c_int = 0),
        GetOutputTypeCount: constant!(=> usize = 1),
        GetOutputType: constant!(usize => ONNXTensorElementDataType = ANY),
        GetOutputCharacteristic: constant!(usize => OrtCustomOpInputOutputCharacteristic = VARIADIC),
        GetVariadicOutputMinArity: constant!(=> c_int = 1),
        GetVariadicOutputHomogeneity: constant!(=> c_int = 0),
        InferOutputShapeFn: None,
        CreateKernel: None,
        KernelCompute: None,
        CreateKernelV2: Some(create),
        KernelComputeV2: Some(compute),
        KernelDestroy: Some(destroy),
    }
};

/// What ONNX Runtime calls in a library of custom operators.
#[unsafe(no_mangle)]
unsafe extern "system" fn RegisterCustomOps(options: *mut OrtSessionOptions, base: *const OrtApiBase) -> OrtStatusPtr {
    let Some(api) = ((*base).GetApi)(API_VERSION).as_ref() else {
        // An older host's table is shorter, but starts with the same function.
        let create_status = (*((*base).GetApi)(1)).CreateStatus;
        return create_status(OrtErrorCode::ORT_FAIL, c"Spinal needs ONNX Runtime 1.17 or later; upgrade it".as_ptr());
    };
    let host = Host(api);
    host.answer(|| {
        ensure!(!options.is_null(), InvalidArgument, "`options` is null");
        // Never released: it must outlive every session, and the host does not say when they end.
        let domain = get!(host, CreateCustomOpDomain(c"com.nvidia.warp".as_ptr()));
        call!(host, CustomOpDomain_Add(domain, &OPERATOR));
        call!(host, AddCustomOpDomain(options, domain));
        Ok(())
    })
}
