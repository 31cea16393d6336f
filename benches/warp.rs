//! Each segment's time beside Warp's own replay of the same kernels on the CPU.
//!
//! `cargo bench --bench warp [NAME...]`

mod support;

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use spinal::{Instance, Profile};
use support::common;

/// Each segment, as its bundle and its kernels. `warp_replay.py` knows it by both.
const SEGMENTS: [(&str, &[&str]); 6] = [
    ("warp_robot", &["scale_and_clip"]),
    ("warp_height_scan", &["scan_heights", "body_frame"]),
    ("warp_arm", &["reach"]),
    ("warp_arm", &["limit_torque"]),
    ("warp_gridworld", &["walk", "one_hot_by_clearing", "look_around"]),
    ("warp_gridworld_tuned", &["walk", "one_hot_by_moving", "look_around"]),
];

const TURNS: usize = 200;
const TICKS_PER_TURN: usize = 20;

fn main() {
    let (Some(corpus), Some(mut python)) = (common::corpus(), common::python()) else { return };
    let script = common::root().join("benches/warp_replay.py");
    let mut peer = python.arg(script).arg(&corpus).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut requests = peer.stdin.take().unwrap();
    let mut answers = BufReader::new(peer.stdout.take().unwrap()).lines();

    println!("| Pipeline | Kernels | Spinal, µs | Warp, µs | Times Warp's |\n|---|---|--:|--:|--:|");
    for (bundle, kernels) in SEGMENTS.into_iter().filter(|(bundle, _)| support::is_selected(bundle)) {
        let mut instance = support::bound_instance(&corpus.join("bundles").join(bundle));
        // They take turns, so that a noisy moment hits both alike.
        let turn = |_| {
            writeln!(requests, "{bundle} {}", kernels.join(" ")).unwrap();
            let theirs: f64 = answers.next().expect("Warp's side failed").unwrap().parse().unwrap();
            (time_kernels(&mut instance, kernels), theirs)
        };
        let (ours, theirs) = (0..TURNS).map(turn).unzip();
        let [ours, theirs] = [ours, theirs].map(support::median);
        println!("| `{bundle}` | `{}` | {ours:.2} | {theirs:.2} | {:.2} |", kernels.join("`, `"), ours / theirs);
    }
    drop(requests);
    peer.wait().unwrap();
}

/// The microseconds that these kernels take in a warm tick.
fn time_kernels(instance: &mut Instance, kernels: &[&str]) -> f64 {
    let mut profile = Profile::new(instance.pipeline());
    (0..TICKS_PER_TURN).for_each(|_| instance.step().unwrap());
    (0..TICKS_PER_TURN).for_each(|_| instance.profile(&mut profile).unwrap());
    let steps = profile.steps();
    assert!(kernels.iter().all(|&kernel| steps.iter().any(|step| step.name == kernel)));
    steps.iter().filter(|step| kernels.contains(&step.name.as_str())).map(|step| step.mean * 1e6).sum()
}
