//! Each segment's time beside Warp's own replay of the same kernels on the CPU.
//!
//! `cargo bench --bench warp [-- NAME... FOLDER...]`. A folder is a case that the corpus can make but does not hold.

mod support;

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Instant;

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

/// Those of the corpus's `segments` that are timed whole, by the start of their names.
const WHOLE: [&str; 3] = ["speed_", "mesh_height_scan", "mesh_depth_camera"];
const WHOLE_TURNS: usize = 25;

const TURNS: usize = 200;
const TICKS_PER_TURN: usize = 20;

fn main() {
    let (Some(corpus), Some(mut python)) = (common::corpus(), common::python()) else { return };
    let script = common::root().join("benches/warp_replay.py");
    let mut peer = python.arg(script).arg(&corpus).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut requests = peer.stdin.take().unwrap();
    let mut answers = BufReader::new(peer.stdout.take().unwrap()).lines();
    let mut ask = |request: &str| -> f64 {
        writeln!(requests, "{request}").unwrap();
        answers.next().expect("Warp's side failed").unwrap().parse().unwrap()
    };

    println!("| Pipeline | Kernels | Spinal, µs | Warp, µs | Times Warp's |\n|---|---|--:|--:|--:|");
    for (bundle, kernels) in SEGMENTS.into_iter().filter(|(bundle, _)| support::is_selected(bundle)) {
        let mut instance = support::bound_instance(&corpus.join("bundles").join(bundle));
        // They take turns, so that a noisy moment hits both alike.
        let turn = |_| {
            let theirs = ask(&format!("{bundle} {}", kernels.join(" ")));
            (time_kernels(&mut instance, kernels), theirs)
        };
        let (ours, theirs) = (0..TURNS).map(turn).unzip();
        let [ours, theirs] = [ours, theirs].map(support::median);
        println!("| `{bundle}` | `{}` | {ours:.2} | {theirs:.2} | {:.2} |", kernels.join("`, `"), ours / theirs);
    }

    println!("\n| Case | Spinal, µs | Warp, µs | Times Warp's |\n|---|--:|--:|--:|");
    let name_of = |folder: &PathBuf| folder.file_name().unwrap().to_string_lossy().into_owned();
    let mut folders = common::folders(&corpus.join("segments"));
    folders.retain(|it| WHOLE.iter().any(|start| name_of(it).starts_with(start)) && support::is_selected(&name_of(it)));
    folders.extend(std::env::args().skip(1).map(PathBuf::from).filter(|folder| folder.is_dir()));
    for folder in folders {
        let (name, mut instance) = (name_of(&folder), support::bound_instance(&folder));
        let turn = |_| (time_ticks(&mut instance), ask(&format!("{name} {}", folder.display())));
        let (ours, theirs) = (0..WHOLE_TURNS).map(turn).unzip();
        let [ours, theirs] = [ours, theirs].map(support::median);
        println!("| `{name}` | {ours:.1} | {theirs:.1} | {:.2} |", ours / theirs);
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

/// The microseconds of a warm tick, with its copies and guards.
fn time_ticks(instance: &mut Instance) -> f64 {
    let mut time = |count: u32| {
        let start = Instant::now();
        (0..count).for_each(|_| instance.step().unwrap());
        start.elapsed().as_secs_f64() * 1e6 / f64::from(count)
    };
    let count = (2000.0 / time(1)).ceil() as u32;
    time(count)
}
