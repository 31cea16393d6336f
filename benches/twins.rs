//! What a format or a recipe costs: each beside the same network as bare ONNX.
//!
//! `cargo bench --bench twins [NAME...]`

mod support;

use std::path::{Path, PathBuf};

use spinal::{Instance, LoadOptions};
use support::common;

fn main() {
    let Some(corpus) = common::corpus() else { return };
    let name = |path: &Path| path.file_name().unwrap().to_string_lossy().into_owned();
    let twin_of = |folder: PathBuf| {
        let own = name(&folder);
        let (twin, _) = own.split_once("_pt2").or(own.split_once("_jit"))?;
        Some([folder.clone(), folder.with_file_name(twin)])
    };
    let bundles = common::folders(&corpus.join("bundles")).into_iter().filter_map(twin_of);
    let scripted = ["pt", "onnx"].map(|end| common::data("torchscript/scripted_twin").with_extension(end));
    println!("| Pipeline | Tick, µs | As ONNX, µs | Ratio |\n|---|--:|--:|--:|");
    for pair in bundles.chain([scripted]).filter(|pair| support::is_selected(&name(&pair[0]))) {
        let [own, onnx] = compare(|side| support::bound_instance(&pair[side]));
        println!("| `{}` | {own:.2} | {onnx:.2} | {:.2} |", name(&pair[0]), own / onnx);
    }

    println!("\n| Deployment | With its recipe, µs | Bare, µs | Added, µs |\n|---|--:|--:|--:|");
    let options = LoadOptions::new().recipe(true);
    for folder in common::folders(&corpus.join("deployments")).iter().filter(|path| support::is_selected(&name(path))) {
        let report: serde_json::Value = serde_json::from_str(&options.inspect(folder).unwrap()).unwrap();
        let model = folder.join(report["nodes"][0]["model"].as_str().unwrap());
        let [whole, bare] = compare(|side| match side {
            0 => support::bound_instance_with(options.clone(), folder),
            _ => support::bound_instance(&model),
        });
        println!("| `{}` | {whole:.2} | {bare:.2} | {:.2} |", name(folder), whole - bare);
    }
}

/// Which pages the weights land on moves a tick's time, so many pairs race, loaded in both orders.
fn compare(load: impl Fn(usize) -> Instance) -> [f64; 2] {
    let (mut times, mut order) = ([Vec::new(), Vec::new()], [0, 1]);
    for _ in 0..20 {
        let [mut first, mut second] = order.map(&load);
        let medians = support::race([&mut || first.step().unwrap(), &mut || second.step().unwrap()]);
        order.into_iter().zip(medians).for_each(|(side, median)| times[side].push(median));
        order.reverse();
    }
    times.map(support::median)
}
