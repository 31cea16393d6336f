//! The other peer: OpenVINO on one thread, in float32, with its buffers bound once.

use std::ffi::{CStr, CString, c_char, c_void};
use std::path::Path;
use std::ptr::null_mut;

use libloading::Library;

use super::common;

type Handle = *mut c_void;

pub struct OpenVino {
    library: Library,
    core: Handle,
}

/// Calls a function of the C API, which must succeed.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr => $type:ty),*)) => {
        // SAFETY: these are the function's parameters, and every handle comes from this library and is never freed.
        unsafe {
            let function = $library.get::<unsafe extern "C" fn($($type),*) -> i32>(stringify!($name)).unwrap();
            assert_eq!(function($($argument),*), 0, stringify!($name));
        }
    };
}

impl OpenVino {
    /// From its Python package, or a skip.
    pub fn start() -> Option<Self> {
        let find = "import importlib.util as u, pathlib; \
            print(next(pathlib.Path(u.find_spec('openvino').origin).parent.glob('libs/libopenvino_c.so*')))";
        let path = common::succeed(common::python()?.args(["-c", find]));
        // SAFETY: it is OpenVINO's library.
        let (library, mut core) = (unsafe { Library::new(path.trim()) }.unwrap(), null_mut());
        call!(library, ov_core_create(&mut core => *mut Handle));
        Some(Self { library, core })
    }

    /// Loads a model whose inputs are float32, and returns what runs it.
    pub fn load(&self, path: &Path) -> impl FnMut() {
        type Compile = unsafe extern "C" fn(Handle, *const c_char, *const c_char, usize, *mut Handle, ...) -> i32;
        let path = CString::new(path.to_str().unwrap()).unwrap();
        let (mut model, mut request, mut inputs) = (null_mut(), null_mut(), 0);
        // Left alone, it computes in bfloat16 where the processor can.
        let [a, b, c, d, e, f] =
            [c"INFERENCE_NUM_THREADS", c"1", c"INFERENCE_PRECISION_HINT", c"f32", c"ENABLE_CPU_PINNING", c"NO"]
                .map(CStr::as_ptr);
        // SAFETY: the count is that of the texts that follow.
        unsafe {
            let compile = self.library.get::<Compile>("ov_core_compile_model_from_file").unwrap();
            let mut attempt = |count| {
                // Its generator of fused code lacks some operators, such as Mish.
                let [g, h] = [c"SNIPPETS_MODE", c"DISABLE"].map(CStr::as_ptr);
                compile(self.core, path.as_ptr(), c"CPU".as_ptr(), count, &mut model, a, b, c, d, e, f, g, h) == 0
            };
            assert!(attempt(6) || attempt(8), "OpenVINO cannot compile {path:?}");
        }
        call!(self.library, ov_compiled_model_create_infer_request(model => Handle, &mut request => *mut Handle));
        call!(self.library, ov_compiled_model_inputs_size(model => Handle, &mut inputs => *mut usize));
        let mut random = fastrand::Rng::with_seed(0);
        for index in 0..inputs {
            let (mut tensor, mut data, mut len) = (null_mut(), null_mut(), 0);
            call!(self.library, ov_infer_request_get_input_tensor_by_index(request => Handle, index => usize, &mut tensor => *mut Handle));
            call!(self.library, ov_tensor_data(tensor => Handle, &mut data => *mut Handle));
            call!(self.library, ov_tensor_get_byte_size(tensor => Handle, &mut len => *mut usize));
            // SAFETY: the tensor has that many bytes.
            unsafe { std::slice::from_raw_parts_mut(data.cast::<f32>(), len / 4) }.fill_with(|| random.f32() - 0.5);
        }
        // SAFETY: that is the function's type.
        let infer =
            unsafe { self.library.get::<unsafe extern "C" fn(Handle) -> i32>("ov_infer_request_infer") }.unwrap();
        // SAFETY: the request is live.
        move || assert_eq!(unsafe { infer(request) }, 0)
    }
}
