//! Modules and launches. The PTX is rewritten a little, and then runs through Spinal's compiler for the CPU.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;

use cudarc::driver::sys::CUresult::{self, *};

use crate::driver::{Driver, Handle, Outcome, require};
use crate::graphs::Node;
use crate::memory;
use crate::ptx::{self, Compiler, Kernel, ParsedKernel};

pub const COMPUTE_CAPABILITY: [i32; 2] = [9, 0];
const DEFAULT_SHARED_BYTES: u32 = 48 << 10;
pub const MOST_SHARED_BYTES: u32 = 227 << 10;
/// A kernel that loops for longer is stopped, as a display's watchdog would stop it.
const LOOP_BUDGET: u64 = 1 << 31;

/// A conditional handle is the address of its value.
const SET_CONDITIONAL: &str = ".func cudaGraphSetConditional(.param .b64 handle, .param .b32 value) {
    .reg .b64 %at; .reg .b32 %value;
    ld.param.b64 %at, [handle]; ld.param.b32 %value, [value]; st.global.b32 [%at], %value; ret;
}";

/// What has been parsed and compiled, for the life of the process.
#[derive(Default)]
pub struct Kernels {
    modules: HashMap<String, Arc<Text>>,
    programs: HashMap<(usize, String), Arc<ParsedKernel>>,
    /// By program, block and dynamic shared memory.
    compiled: HashMap<(usize, [u32; 3], u32), Kernel>,
    scratch: Vec<u128>,
}

type Text = ptx::Module;

pub struct Module {
    pub device: usize,
    text: Arc<Text>,
}

pub struct Function {
    pub module: Handle,
    pub program: Arc<ParsedKernel>,
    pub allowed_shared_bytes: u32,
}

pub struct Launch {
    module: Handle,
    program: Arc<ParsedKernel>,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub arguments: Vec<u8>,
}

/// The number after a directive: `.version 8.3` gives 83, and `.target sm_75` gives 75.
fn stated(text: &str, directive: &str) -> Option<i32> {
    let line = text.lines().find_map(|line| line.trim().strip_prefix(directive))?;
    line.split_whitespace().next()?.matches(char::is_numeric).collect::<String>().parse().ok()
}

/// Makes a kernel read its block's index and its grid from `words`, so that one compilation serves every grid.
///
/// A seventh word is mixed into each thread's index, which changes the order in which threads run between barriers.
/// That would break up warps, so it is left out where they matter.
fn rewrite(text: &str, words: u64) -> String {
    const REGISTERS: [&str; 6] = ["%ctaid.x;", "%ctaid.y;", "%ctaid.z;", "%nctaid.x;", "%nctaid.y;", "%nctaid.z;"];
    let uses_warps = ["shfl.", "vote.", "match.", "redux.", "activemask", "bar.warp", "%lane", "%warpid"];
    let shuffles_threads = !uses_warps.iter().any(|word| text.contains(word));
    let as_load = |line: &str| {
        let ["mov.u32", to, from] = line.split_whitespace().collect::<Vec<_>>()[..] else { return None };
        if from == "%tid.x;" && shuffles_threads {
            let mix = format!("{{ .reg .b32 %mix; ld.global.u32 %mix, [{}]; xor.b32 {to} {to} %mix; }}", words + 24);
            return Some(format!("{line} {mix}\n"));
        }
        let nth = REGISTERS.iter().position(|&register| register == from)?;
        Some(format!("ld.global.u32 {to} [{}];\n", words + 4 * nth as u64))
    };
    let rewrite_line = |line: &str| as_load(line).unwrap_or_else(|| format!("{line}\n"));
    text.lines()
        .map(rewrite_line)
        .chain(text.contains("cudaGraphSetConditional").then(|| SET_CONDITIONAL.into()))
        .collect()
}

impl Driver {
    /// The newest PTX of each release, from the release notes of NVIDIA's PTX ISA.
    fn newest_ptx(&self) -> i32 {
        const RELEASES: [(i32, i32); 11] = [
            (11040, 74),
            (11080, 78),
            (12000, 80),
            (12020, 82),
            (12030, 83),
            (12040, 84),
            (12050, 85),
            (12080, 87),
            (12090, 88),
            (13000, 90),
            (13040, 94),
        ];
        RELEASES.iter().rfind(|(release, _)| *release <= self.version).map_or(70, |(_, ptx)| *ptx)
    }

    /// A failure comes with the compiler's log.
    pub fn load_module(&mut self, device: usize, text: &str) -> Result<Handle, (CUresult, String)> {
        let (Some(version), Some(target)) = (stated(text, ".version"), stated(text, ".target")) else {
            return Err((CUDA_ERROR_INVALID_IMAGE, "it is not PTX".into()));
        };
        if version > self.newest_ptx() {
            return Err((
                CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
                format!("Unsupported .version {}.{}", version / 10, version % 10),
            ));
        }
        let complaint = match () {
            () if target > 10 * COMPUTE_CAPABILITY[0] + COMPUTE_CAPABILITY[1] => {
                "SM version specified by .target is higher than the device's"
            }
            () if version < 83 && text.contains("used_bytes_mask") => {
                "Feature 'used_bytes_mask' requires PTX ISA .version 8.3 or later"
            }
            () if version < 78 && target >= 90 => "PTX .version does not support .target sm_90",
            () if !self.has_conditionals() && text.contains("cudaGraphSetConditional") => {
                "Unresolved extern function 'cudaGraphSetConditional'"
            }

            () => "",
        };
        if !complaint.is_empty() {
            return Err((CUDA_ERROR_INVALID_PTX, complaint.into()));
        }
        if !self.kernels.modules.contains_key(text) {
            let rewritten = rewrite(text, self.memory.base);
            if rewritten.contains("ctaid.") {
                return Err((CUDA_ERROR_INVALID_PTX, "the simulated driver takes %ctaid only in a mov.u32".into()));
            }
            let parsed =
                Text::parse(rewritten.as_bytes()).map_err(|error| (CUDA_ERROR_INVALID_PTX, error.to_string()))?;
            self.kernels.modules.insert(text.into(), Arc::new(parsed));
        }
        let handle = self.new_handle();
        self.modules.insert(handle, Module { device, text: self.kernels.modules[text].clone() });
        Ok(handle)
    }

    pub fn find_function(&mut self, module: Handle, name: &str) -> Outcome<Handle> {
        let text = &self.modules.get(&module).ok_or(CUDA_ERROR_INVALID_HANDLE)?.text;
        let key = (Arc::as_ptr(text) as usize, name.to_owned());
        if !self.kernels.programs.contains_key(&key) {
            let program = text.program(name).map_err(|error| complain(&error, CUDA_ERROR_NOT_FOUND))?;
            self.kernels.programs.insert(key.clone(), Arc::new(program));
        }
        let program = self.kernels.programs[&key].clone();
        let is_it = |(_, function): &(&Handle, &Function)| {
            function.module == module && Arc::ptr_eq(&function.program, &program)
        };
        let handle = self.functions.iter().find(is_it).map(|(&handle, _)| handle).unwrap_or_else(|| self.new_handle());
        self.functions.entry(handle).or_insert(Function {
            module,
            program,
            allowed_shared_bytes: DEFAULT_SHARED_BYTES,
        });
        Ok(handle)
    }

    /// A launch with room for its arguments.
    pub fn prepare_launch(
        &self,
        function: Handle,
        grid: [u32; 3],
        block: [u32; 3],
        shared_bytes: u32,
    ) -> Outcome<Launch> {
        let Function { module, program, allowed_shared_bytes } =
            self.functions.get(&function).ok_or(CUDA_ERROR_INVALID_HANDLE)?;
        require(self.modules[module].device == self.healthy()?, CUDA_ERROR_INVALID_HANDLE)?;
        let threads: u64 = block.into_iter().map(u64::from).product();
        let grid_fits =
            grid.into_iter().zip([i32::MAX as u32, 65535, 65535]).all(|(extent, most)| (1..=most).contains(&extent));
        require(
            grid_fits && (1..=1024).contains(&threads) && shared_bytes <= *allowed_shared_bytes,
            CUDA_ERROR_INVALID_VALUE,
        )?;
        Ok(Launch {
            module: *module,
            program: program.clone(),
            grid,
            block,
            shared_bytes,
            arguments: vec![0; program.parameter_bytes()],
        })
    }

    pub fn compile(&mut self, launch: &Launch) -> Outcome {
        if let Entry::Vacant(place) = self.kernels.compiled.entry(launch.key()) {
            let one_block = ptx::Launch {
                grid: [1; 3],
                block: launch.block,
                dynamic_shared_bytes: launch.shared_bytes,
                memory_base: self.memory.base,
                memory_bytes: memory::BYTES,
                arguments: None,
                meshes: Default::default(),
            };
            let compile = |way| Compiler::new(ptx::Vectors::Baseline).compile(&launch.program, &one_block, way, None);
            let kernel = compile(ptx::Way::Threads).or_else(|_too_large| compile(ptx::Way::Lanes));
            place.insert(kernel.map_err(|error| complain(&error, CUDA_ERROR_LAUNCH_FAILED))?);
        }
        Ok(())
    }

    pub fn run_kernel(&mut self, launch: &Launch) -> Outcome {
        require(self.modules.contains_key(&launch.module), CUDA_ERROR_ILLEGAL_INSTRUCTION)?;
        self.launches += 1;
        self.compile(launch)?;
        let Kernels { compiled, scratch, .. } = &mut self.kernels;
        let (kernel, [x, y, z], mut budget) = (&compiled[&launch.key()], launch.grid.map(u64::from), LOOP_BUDGET);
        scratch.resize(scratch.len().max(kernel.scratch_bytes().div_ceil(16)), 0);
        // Blocks may run in any order, so this is not the obvious one.
        let first = self.random.as_mut().map_or(0, |random| random.u64(..x * y * z));
        let threads = u64::from(launch.block[0]);
        let mix = self.random.as_mut().filter(|_| threads.is_power_of_two()).map_or(0, |random| random.u64(..threads));
        for block in (0..x * y * z).rev().map(|block| (block + first) % (x * y * z)) {
            let words = [block % x, block / x % y, block / x / y, x, y, z, mix].map(|word| word as u32);
            self.memory.contents()[..size_of_val(&words)].copy_from_slice(bytemuck::cast_slice(&words));
            let (memory, scratch) = (self.memory.contents(), bytemuck::cast_slice_mut(scratch));
            let result = kernel.run(&launch.arguments, memory, scratch, &mut budget, &mut |line| println!("{line}"));
            result.map_err(|fault| {
                complain(&format_args!("a kernel {fault}, or the access was misaligned"), CUDA_ERROR_ILLEGAL_ADDRESS)
            })?;
        }
        Ok(())
    }
}

impl Launch {
    fn key(&self) -> (usize, [u32; 3], u32) {
        (Arc::as_ptr(&self.program) as usize, self.block, self.shared_bytes)
    }

    /// # Safety
    /// There is an argument of the right size for each parameter.
    pub unsafe fn with_arguments(mut self, arguments: *mut *mut std::ffi::c_void) -> Node {
        for (nth, place) in self.program.parameters().iter().enumerate() {
            // SAFETY: passed on from the caller.
            let bytes = unsafe { std::slice::from_raw_parts((*arguments.add(nth)).cast(), place.len()) };
            self.arguments[place.clone()].copy_from_slice(bytes);
        }
        Node::Launch(Arc::new(self))
    }
}

/// A code has no room for the reason, which whoever debugs a test wants.
pub fn complain(reason: &dyn std::fmt::Display, code: CUresult) -> CUresult {
    eprintln!("simulated CUDA driver: {reason}");
    code
}
