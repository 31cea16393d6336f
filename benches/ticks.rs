//! The median tick beside ONNX Runtime's, and beside the floor: one SIMD pass over the weights' bytes.
//!
//! `cargo bench --bench ticks [NAME...]`

mod support;

use std::hint::black_box;
use std::path::Path;

use pulp::Simd;
use spinal::{LoadOptions, WeightType};
use support::{common, onnx_runtime};

fn main() {
    let Some(library) = common::ort_library() else { return };
    let environment = onnx_runtime::start(&library);
    let mut folders = ["tiny", "warp_robot", "quadruped"].map(common::data).to_vec();
    let mut policies = Vec::new();
    if let Some(corpus) = common::corpus() {
        policies = common::folders(&corpus.join("policies"));
        folders.extend(["recurrent", "chunking", "mixed_types"].map(|name| corpus.join("bundles").join(name)));
        folders.extend(policies.clone());
    }

    println!(
        "| Pipeline | Spinal, µs | ONNX Runtime, µs | Times faster | Floor, µs | Times the floor | int16, µs | Times faster |\n\
         |---|--:|--:|--:|--:|--:|--:|--:|"
    );
    let (mut speedups, mut narrow_speedups) = (Vec::new(), Vec::new());
    for folder in folders {
        let name = folder.file_name().unwrap().to_string_lossy().into_owned();
        if !support::is_selected(&name) {
            continue;
        }
        let mut instance = support::bound_instance(&folder);
        let mut narrow = support::bound_instance_with(LoadOptions::new().weights(WeightType::Int16), &folder);
        let mut models = support::files_ending_in(&folder, ".onnx");
        // ONNX Runtime cannot run a Warp segment, so it is spared that model.
        models.retain(|model| !std::fs::read(model).unwrap().windows(9).any(|bytes| bytes == b"WrpRunner"));
        let mut models: Vec<_> = models.iter().map(|model| onnx_runtime::Model::load(&environment, model)).collect();
        let floor = Floor::new(&folder);

        let [spinal, peer, floor, narrow] = support::race([
            &mut || instance.step().unwrap(),
            &mut || models.iter_mut().for_each(onnx_runtime::Model::run),
            &mut || floor.pass(),
            &mut || narrow.step().unwrap(),
        ]);
        let (speedup, narrow_speedup, over_floor) = (peer / spinal, peer / narrow, spinal / floor);
        println!(
            "| `{name}` | {spinal:.2} | {peer:.2} | {speedup:.1} | {floor:.2} | {over_floor:.2} | {narrow:.2} | {narrow_speedup:.1} |"
        );
        if policies.contains(&folder) {
            speedups.push(speedup);
            narrow_speedups.push(narrow_speedup);
        }
    }
    if !speedups.is_empty() {
        let [wide, narrow] = [&speedups, &narrow_speedups].map(|ratios| support::geometric_mean(ratios));
        println!(
            "\nGeometric mean over {} policies: {wide:.2} times faster, and {narrow:.2} with int16",
            speedups.len()
        );
    }
}

/// As many bytes as a pipeline's weights, on huge pages as those are.
struct Floor {
    pages: memmap2::MmapMut,
    start: usize,
    bytes: usize,
    arch: pulp::Arch,
}

impl Floor {
    fn new(folder: &Path) -> Self {
        const HUGE_PAGE: usize = 2 << 20;
        let report: serde_json::Value = serde_json::from_str(&LoadOptions::new().inspect(folder).unwrap()).unwrap();
        let files = [".onnx", ".onnx.data"].into_iter().flat_map(|end| support::files_ending_in(folder, end));
        // Packing pads the weights, and the files hold more than weights: the smaller is the stricter floor.
        let stored: u64 = files.map(|file| file.metadata().unwrap().len()).sum();
        let bytes = report["memory"]["weights_bytes"].as_u64().unwrap().min(stored) as usize / 64 * 64;
        let mut pages = memmap2::MmapMut::map_anon(bytes + 2 * HUGE_PAGE).unwrap();
        let _ = pages.advise(memmap2::Advice::HugePage);
        pages.fill(1);
        Self { start: pages.as_ptr().align_offset(HUGE_PAGE), pages, bytes, arch: pulp::Arch::new() }
    }

    fn pass(&self) {
        black_box(self.arch.dispatch(Sum(bytemuck::cast_slice(black_box(&self.pages[self.start..][..self.bytes])))));
    }
}

struct Sum<'a>(&'a [f32]);

impl pulp::WithSimd for Sum<'_> {
    type Output = f32;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> f32 {
        let mut sums = [simd.splat_f32s(0.0); 8];
        for vectors in S::as_simd_f32s(self.0).0.as_chunks::<8>().0 {
            for (sum, &vector) in sums.iter_mut().zip(vectors) {
                *sum = simd.add_f32s(*sum, vector);
            }
        }
        let mut total = 0.0;
        for sum in sums {
            total += simd.reduce_sum_f32s(sum);
        }
        total
    }
}
