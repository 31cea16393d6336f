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
        // Which pages the weights land on moves a tick's time, so many pairs race, loaded in both orders.
        let (mut pt2, mut onnx) = (Vec::new(), Vec::new());
        let mut sides = [(folder.clone(), &mut pt2), (folder.with_file_name(twin), &mut onnx)];
        for _ in 0..20 {
            let [mut first, mut second] = sides.each_ref().map(|(path, _)| support::bound_instance(path));
            let times = support::race([&mut || first.step().unwrap(), &mut || second.step().unwrap()]);
            sides.iter_mut().zip(times).for_each(|((_, all), time)| all.push(time));
            sides.reverse();
        }
        let [pt2, onnx] = [pt2, onnx].map(support::median);
        println!("| `{name}` | {pt2:.2} | {onnx:.2} | {:.2} |", pt2 / onnx);
    }
}
