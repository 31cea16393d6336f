//! What the benchmarks share: interleaved timing, and the things that they time.
#![allow(dead_code, reason = "each benchmark uses a part")]

#[path = "../../tests/common/mod.rs"]
pub mod common;
#[cfg(target_arch = "x86_64")]
pub mod hide_avx512;
pub mod onnx_runtime;
pub mod openvino;

use std::path::{Path, PathBuf};
use std::time::Instant;

use spinal::{Engine, Instance, LoadOptions, Mapping, Pipeline, Tensor, Trace};

/// Each contender's median time for one call, in microseconds.
///
/// They take turns, so that a noisy moment hits all alike. A turn first repeats the call untimed, since the
/// others have evicted its data, and then times enough calls for the clock's own cost to vanish.
pub fn race<const N: usize>(mut contenders: [&mut dyn FnMut(); N]) -> [f64; N] {
    let time = |call: &mut dyn FnMut(), count: usize| {
        let start = Instant::now();
        (0..count).for_each(|_| call());
        start.elapsed().as_secs_f64() * 1e6 / count as f64
    };
    let fastest = contenders.each_mut().map(|call| (0..20).map(|_| time(call, 1)).fold(f64::MAX, f64::min));
    // Slow calls take fewer turns, and leave nothing in the caches after their first.
    let round: f64 = fastest.iter().sum();
    let (turns, repeats) = (((2e6 / round) as usize).clamp(12, 400), if round > 2e4 { 1 } else { 6 });
    let mut samples = [(); N].map(|()| Vec::new());
    for _ in 0..turns {
        for ((call, fastest), samples) in contenders.iter_mut().zip(fastest).zip(&mut samples) {
            let count = (20.0 / fastest).ceil() as usize;
            time(call, count.max(repeats));
            samples.extend((0..3).map(|_| time(call, count)));
        }
    }
    samples.map(median)
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

pub fn geometric_mean(ratios: &[f64]) -> f64 {
    ratios.iter().product::<f64>().powf((ratios.len() as f64).recip())
}

/// Whether the command line selects a case. With no names, it selects all.
pub fn is_selected(name: &str) -> bool {
    let mut filters = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).peekable();
    filters.peek().is_none() || filters.any(|filter| name.contains(&filter))
}

pub fn files_ending_in(folder: &Path, end: &str) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.to_string_lossy().ends_with(end)).collect()
}

/// A native instance with the default guards. Its ports are bound to tensors, which hold the first inputs of the trace
/// beside it, or zeros if none fits.
pub fn bound_instance(path: &Path) -> Instance {
    bound_instance_with(LoadOptions::new(), path)
}

pub fn bound_instance_with(options: LoadOptions, path: &Path) -> Instance {
    let pipeline: Pipeline = options.engine(Engine::Native).load(path).unwrap();
    let trace = Trace::load(&pipeline, path.join("trace.safetensors")).ok();
    let mut instance = Instance::new(&pipeline).unwrap();
    // SAFETY: each buffer has its port's size and is never freed, and only ticks use it.
    unsafe {
        let tensor = |data: Vec<u8>, port: &spinal::Port| {
            Tensor::from_raw(data.leak().as_mut_ptr(), port.dtype, &port.shape).unwrap()
        };
        for (index, port) in pipeline.inputs().iter().enumerate() {
            let first = trace.as_ref().and_then(|trace| trace.input(index, 0));
            let data = first.map_or_else(|| vec![0; port.byte_count()], <[u8]>::to_vec);
            instance.bind_input(0, index, &tensor(data, port), &Mapping::default()).unwrap();
        }
        for (index, port) in pipeline.outputs().iter().enumerate() {
            instance.bind_output(0, index, &tensor(vec![0; port.byte_count()], port), &Mapping::default()).unwrap();
        }
    }
    instance
}
