//! Turns a Cranelift function into machine code, and owns that code.

use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_codegen::{Context, ir};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Module, default_libcall_names};

use super::Frame;
use crate::error::{Error, Result, ensure, error};

/// The most stack that a kernel may take. Its variables are in the arena; this holds only spilled registers.
const MAX_STACK_BYTES: u32 = 64 << 10;

pub(in crate::ptx) type Entry = unsafe extern "C" fn(*mut Frame<'_>) -> u32;

/// Generates code for this processor.
pub(in crate::ptx) struct Jit {
    isa: OwnedTargetIsa,
    context: Context,
}

/// A compiled function, which is freed when this is dropped.
pub(in crate::ptx) struct Code {
    module: Option<JITModule>,
    pub entry: Entry,
}

// SAFETY: the module is only touched by `drop`, and the code it holds never changes.
unsafe impl Sync for Code {}

impl Drop for Code {
    fn drop(&mut self) {
        if let Some(module) = self.module.take() {
            // SAFETY: the code only runs while `self` is borrowed.
            unsafe { module.free_memory() };
        }
    }
}

fn failed(cause: impl std::fmt::Debug) -> Error {
    error!(Internal, "Cranelift could not compile it: {cause:?}")
}

impl Jit {
    /// The optimiser also reorders: it puts off each computation until its result is needed.
    pub fn new(optimizes: bool) -> Result<Self> {
        let mut flags = settings::builder();
        let verifies = if cfg!(debug_assertions) { "true" } else { "false" };
        // Probes make a large frame meet the stack's guard page, and not step over it.
        let choices = [
            ("opt_level", if optimizes { "speed" } else { "none" }),
            ("enable_verifier", verifies),
            ("unwind_info", "false"),
            ("enable_probestack", "true"),
            ("probestack_strategy", "inline"),
        ];
        choices.into_iter().try_for_each(|(name, value)| flags.set(name, value)).map_err(failed)?;
        let isa =
            cranelift_native::builder().map_err(|why| error!(Unsupported, "kernels cannot be compiled here: {why}"))?;
        let isa = isa.finish(settings::Flags::new(flags)).map_err(failed)?;
        Ok(Self { isa, context: Context::new() })
    }

    pub fn compile(&mut self, function: ir::Function) -> Result<Code> {
        let mut builder = JITBuilder::with_isa(self.isa.clone(), default_libcall_names());
        builder.symbols(missing_instructions());
        let mut module = JITModule::new(builder);
        let id = module.declare_anonymous_function(&function.signature).map_err(failed)?;
        self.context.clear();
        self.context.func = function;
        module.define_function(id, &mut self.context).map_err(failed)?;
        let finalized = module.finalize_definitions().map(|()| module.get_finalized_function(id));
        let address = match finalized {
            Ok(address) => address,
            Err(cause) => {
                // SAFETY: none of the code has run, or ever will.
                unsafe { module.free_memory() };
                return Err(error!(
                    Unsupported,
                    "the system refuses to run generated code ({cause}); allow executable memory"
                ));
            }
        };
        // SAFETY: the function has the signature of `Entry`.
        let code = Code { module: Some(module), entry: unsafe { std::mem::transmute::<*const u8, Entry>(address) } };

        let frame = self.context.compiled_code().and_then(|code| code.buffer.frame_layout());
        let stack_bytes = frame.map_or(0, |frame| frame.frame_to_fp_offset);
        ensure!(
            stack_bytes <= MAX_STACK_BYTES,
            LimitExceeded,
            "it needs {stack_bytes} bytes of stack, and the limit is {MAX_STACK_BYTES}; split the kernel"
        );
        Ok(code)
    }
}

/// What Cranelift calls where an old processor lacks an instruction.
fn missing_instructions() -> [(&'static str, *const u8); 10] {
    macro_rules! function {
        ($name:literal, $function:ident($($argument:ident),+): $float:ty) => {{
            extern "C" fn call($($argument: $float),+) -> $float {
                libm::$function($($argument),+)
            }
            ($name, call as *const u8)
        }};
    }
    [
        function!("fmaf", fmaf(a, b, c): f32),
        function!("fma", fma(a, b, c): f64),
        function!("floorf", floorf(a): f32),
        function!("floor", floor(a): f64),
        function!("ceilf", ceilf(a): f32),
        function!("ceil", ceil(a): f64),
        function!("truncf", truncf(a): f32),
        function!("trunc", trunc(a): f64),
        function!("nearbyintf", rintf(a): f32),
        function!("nearbyint", rint(a): f64),
    ]
}
