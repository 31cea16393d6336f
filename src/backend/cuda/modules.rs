//! The modules that a program has the driver compile: ours, and those of its Warp kernels.

use std::collections::HashMap;
use std::ffi::CStr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cudarc::driver::sys::CUresult;

use super::driver::{Context, Function, Module};
use crate::error::{Context as _, Result, ensure, error};
use crate::warp::Launch;

/// One of our own kernels, in a module of the same name. The build script compresses its PTX to a tenth.
pub(super) struct Source {
    name: &'static str,
    deflated: &'static [u8],
}

macro_rules! sources {
    ($($constant:ident = $name:literal),*) => {$(
        pub(super) static $constant: Source =
            Source { name: $name, deflated: include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".ptx.z")) };
    )*};
}
sources!(
    ARRAYS = "arrays",
    CONDITION = "condition",
    EXCHANGE = "exchange",
    INTERPRET = "interpret",
    SPARSE = "sparse",
    TILES = "tiles"
);

impl Source {
    pub fn load(&self, context: &Arc<Context>) -> Result<Function> {
        let ptx = std::io::read_to_string(flate2::read::DeflateDecoder::new(self.deflated)).expect("the build made it");
        Ok(Module::load(context, &ptx).at(format_args!("module 'spinal.{}'", self.name))?.function(self.name)?)
    }
}

/// Has the driver compile each distinct module once, and keeps the time that took.
pub(super) struct Modules<'a> {
    context: &'a Arc<Context>,
    ours: HashMap<&'static str, Function>,
    /// By their PTX. There are few, and comparing stops at the first difference, where hashing would read it all.
    loaded: Vec<(&'a [u8], Arc<Module>)>,
    /// The most dynamic shared memory that a launch of each entry has asked for.
    shared_bytes: HashMap<&'a str, u32>,
    pub times: Vec<(String, Duration)>,
}

impl<'a> Modules<'a> {
    pub fn new(context: &'a Arc<Context>) -> Self {
        Self { context, ours: HashMap::new(), loaded: Vec::new(), shared_bytes: HashMap::new(), times: Vec::new() }
    }

    pub fn ours(&mut self, source: &'static Source) -> Result<Function> {
        if !self.ours.contains_key(source.name) {
            let start = Instant::now();
            self.ours.insert(source.name, source.load(self.context)?);
            self.times.push((format!("spinal.{}", source.name), start.elapsed()));
        }
        Ok(self.ours[source.name].clone())
    }

    fn function(&mut self, module: &str, ptx: &'a [u8], entry: &str) -> Result<Function> {
        if let Some((_, loaded)) = self.loaded.iter().find(|(known, _)| *known == ptx) {
            return Ok(loaded.function(entry)?);
        }
        let start = Instant::now();
        let loaded = Module::load(self.context, &text_of(ptx)).at(format_args!("module '{module}'"))?;
        // A driver that loads lazily finishes the job here.
        let function = loaded.function(entry)?;
        self.times.push((module.into(), start.elapsed()));
        self.loaded.push((ptx, loaded));
        Ok(function)
    }

    pub fn kernel(&mut self, launch: &'a Launch) -> Result<Function> {
        // The driver reads as many arguments as the kernel has parameters, however many it is given.
        let ptx = &launch.module.ptx[..];
        let text = text_of(ptx);
        crate::ptx::refuse_textures(&text, &launch.entry)?;
        let wanted = parameter_sizes(&text, &launch.entry).ok_or_else(|| {
            error!(InvalidFile, "the PTX has no entry '{}'; export the pipeline again", launch.entry.escape_debug())
        })?;
        let given: Vec<usize> = kernel_arguments(launch, 0, |id| id).iter().map(Vec::len).collect();
        ensure!(
            wanted == given,
            InvalidFile,
            "it takes arguments of {wanted:?} bytes, but is given {given:?}; export the pipeline again"
        );

        let function = self.function(&launch.module.name, ptx, &launch.entry)?;
        let allowed = self.shared_bytes.entry(&launch.entry).or_default();
        *allowed = launch.shared_bytes.max(*allowed);
        if *allowed > 0 {
            function.allow_shared_bytes(*allowed).map_err(|cause| {
                if !cause.is(CUresult::CUDA_ERROR_INVALID_VALUE) {
                    return cause.into();
                }
                error!(
                    LimitExceeded,
                    "this GPU cannot give it {} bytes of shared memory ({cause}); use smaller tiles",
                    launch.shared_bytes
                )
            })?;
        }
        Ok(function)
    }
}

/// A launch's arguments as the driver takes them, for a segment whose memory starts at `base`.
pub(super) fn kernel_arguments(launch: &Launch, base: u64, mesh: impl Fn(u64) -> u64) -> Vec<Vec<u8>> {
    let mut arguments = launch.arguments(base, mesh);
    // A struct with no members takes a byte in C++, and none in Python.
    arguments.iter_mut().filter(|bytes| bytes.is_empty()).for_each(|bytes| bytes.push(0));
    arguments
}

/// PTX up to the NUL that it may end in.
fn text_of(ptx: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(CStr::from_bytes_until_nul(ptx).map_or(ptx, CStr::to_bytes))
}

/// The bytes of each parameter of an entry, which is declared like `.param .align 8 .b8 name[56]`.
fn parameter_sizes(ptx: &str, entry: &str) -> Option<Vec<usize>> {
    let after_name = ptx
        .split(".entry")
        .skip(1)
        .find_map(|rest| rest.trim_start().strip_prefix(entry)?.trim_start().strip_prefix('('))?;
    let size = |declaration: &str| {
        let bits =
            declaration.split_whitespace().find_map(|word| word.strip_prefix('.')?.get(1..)?.parse::<usize>().ok())?;
        let count = declaration.split(['[', ']']).nth(1).map_or(Ok(1), |count| count.trim().parse::<usize>());
        count.ok()?.checked_mul(bits / 8)
    };
    after_name.split_once(')')?.0.split(',').filter(|declaration| !declaration.trim().is_empty()).map(size).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_are_sized_from_their_declarations() {
        let ptx = ".visible .entry add_more(.param .u64 a) {}\n.visible .entry add(\n.param .align 8 .b8 a[56],\n\
                   .param .f32 b,\n.param .u64 .ptr .align 1 c\n) {}\n.entry none() {}";
        assert_eq!(parameter_sizes(ptx, "add"), Some(vec![56, 4, 8]));
        assert_eq!(parameter_sizes(ptx, "none"), Some(vec![]));
        assert_eq!(parameter_sizes(ptx, "ad"), None);
    }
}
