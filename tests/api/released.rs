//! What a release stored keeps opening, and its programs keep running. See `tests/released`.

use std::path::PathBuf;
use std::process::Command;

use spinal::Values::All;
use spinal::{Instance, Pipeline, Tensor, Tolerance, Trace};

use crate::c::build_with_header;
use crate::common::{data, folders, root, succeed};
use crate::probe::*;

const PIPELINES: [&str; 5] = ["mixed_types", "quadruped", "recurrent_pt2", "warp_gridworld_tuned", "warp_height_scan"];

fn releases() -> Vec<PathBuf> {
    folders(&root().join("tests/released"))
}

/// Runs some ticks of a trace, and returns all their outputs.
fn outputs(instance: &mut Instance, trace: &Trace, ticks: std::ops::Range<usize>) -> Vec<f64> {
    let mut all = Vec::new();
    for tick in ticks {
        trace.feed(tick, instance).and_then(|()| instance.step()).unwrap();
        for (output, port) in instance.pipeline().clone().outputs().iter().enumerate() {
            let mut values = vec![0.0; port.element_count()];
            instance.read_tensor(output, &mut Tensor::new_mut(&mut values, &port.shape).unwrap(), true).unwrap();
            all.extend(values);
        }
    }
    all
}

#[test]
fn released_snapshots_restore_and_recordings_replay() {
    for (release, name) in releases().iter().flat_map(|release| PIPELINES.map(|name| (release, name))) {
        let (pipeline, stored) = (Pipeline::load(data(name)).unwrap(), release.join("files").join(name));
        let trace = Trace::load(&pipeline, data(name).join("trace.safetensors")).unwrap();
        let [mut restored, mut fresh] = [(); 2].map(|()| Instance::new(&pipeline).unwrap());
        restored.restore(&std::fs::read(stored.with_extension("snapshot")).unwrap()).unwrap();
        outputs(&mut fresh, &trace, 0..10);
        let [got, want] = [&mut restored, &mut fresh].map(|instance| outputs(instance, &trace, 10..trace.ticks()));
        assert!(!got.is_empty() && got.iter().zip(want).all(|(got, want)| (got - want).abs() <= 2e-3), "{name}");

        let tolerance = Tolerance { rtol: Some(2e-3), atol: Some(2e-3) };
        let report = pipeline.verify(Some(&stored.with_extension("mcap")), tolerance).unwrap();
        assert!(report.passed() && report.ticks > 0, "{name}: {report:?}");
    }
}

#[test]
fn format_1_goes_on_with_its_blends_and_replays_its_guards() {
    let files = root().join("tests/released/8bcf414/files");
    let mut robot = guarded(|guards| guards.blend(TARGET, ms(80), Some(All(0.0)))?.blend(CHUNK, ms(80), None));
    robot.restore(&std::fs::read(files.join("probe.snapshot")).unwrap()).unwrap();
    // What that release gave.
    assert_eq!(target(&mut robot, [4.0; 3]), [2.0; 3]);
    assert_eq!(read::<12>(&mut robot, CHUNK).into_iter().step_by(3).collect::<Vec<_>>(), [0.0, 1.625, 3.5, 5.625]);

    let report = plain().verify(Some(&files.join("probe.mcap")), Tolerance::default()).unwrap();
    assert!(report.passed() && report.ticks == 30 && report.max_error < 1e-5, "{report:?}");
}

#[test]
fn released_examples_run_with_their_own_header() {
    for release in releases() {
        for (example, pipeline, count, expected) in [
            ("minimal", "tiny", "", "action: "),
            ("controller", "warp_robot", "50", "50 ticks"),
            ("policy_loop", "quadruped", "200", "head: kp 0; FL_hip: kp 25"),
        ] {
            let program = build_with_header(&release.join(format!("examples-c/{example}.c")), &release.join("include"));
            // On a busy machine the loop's last read may rightly be stale, so there are a few tries.
            let run = || succeed(Command::new(&program).arg(data(pipeline)).arg(count));
            assert!((0..10).any(|_| run().contains(expected)), "{example}");
        }
    }
}
