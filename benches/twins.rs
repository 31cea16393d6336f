//! The median tick of each PT2 bundle of the corpus, beside that of the same pipeline exported as ONNX.
//!
//! `cargo bench --bench twins [NAME...]`

mod support;

use support::common;

fn main() {
    let Some(corpus) = common::corpus() else { return };
    println!("| Pipeline | PT2, µs | ONNX, µs | Ratio |\n|---|--:|--:|--:|");
    for folder in common::folders(&corpus.join("bundles")) {
        let name = folder.file_name().unwrap().to_string_lossy();
        let Some((twin, _)) = name.split_once("_pt2").filter(|_| support::is_selected(&name)) else { continue };
        // Where an instance's memory lands moves its time by a few percent, so several pairs race.
        let race = |_| {
            let [mut pt2, mut onnx] = [&folder, &folder.with_file_name(twin)].map(|path| support::bound_instance(path));
            support::race([&mut || pt2.step().unwrap(), &mut || onnx.step().unwrap()])
        };
        let mut races: Vec<[f64; 2]> = (0..5).map(race).collect();
        races.sort_by(|first, second| (first[0] / first[1]).total_cmp(&(second[0] / second[1])));
        let [pt2, onnx] = races[races.len() / 2];
        println!("| `{name}` | {pt2:.2} | {onnx:.2} | {:.2} |", pt2 / onnx);
    }
}
