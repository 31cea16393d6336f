//! Seeded damage to real files. Each copy must load or be refused, and tick or fail: never crash, hang or swell.

use std::path::{Path, PathBuf};

use spinal::{Action, Guards, Instance, Status, Tensor};

use crate::{common, native};

/// A bundle's files, with its hashes removed so that damage gets past them.
fn read_bundle(folder: &Path) -> Vec<(String, Vec<u8>)> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = paths
        .map(|path| (path.file_name().unwrap().to_str().unwrap().to_owned(), std::fs::read(path).unwrap()))
        .collect();
    files.retain(|(name, _)| !["trace.safetensors", "LICENSE"].contains(&name.as_str()));
    files.sort();
    for (_, data) in files.iter_mut().filter(|(name, _)| name.ends_with(".yaml")) {
        *data = String::from_utf8_lossy(data).replace("sum:", "sum_before:").into_bytes();
    }
    files
}

fn damage(data: &mut Vec<u8>, random: &mut fastrand::Rng) {
    if random.u8(..8) == 0 {
        return data.truncate(random.usize(..data.len()));
    }
    for _ in 0..random.usize(1..4) {
        // Most of a model is weights; its structure is where the bytes are small.
        let looks_structural = |&at: &usize| data[at..].iter().take(12).all(|&byte| byte < 128);
        let candidates: Vec<usize> = (0..100).map(|_| random.usize(..data.len())).collect();
        let at = candidates.iter().copied().find(looks_structural).unwrap_or(candidates[0]);
        data[at] ^= 1 << random.u8(..8);
    }
}

fn load_and_tick(files: &[(String, Vec<u8>)]) {
    let files: Vec<(&str, &[u8])> = files.iter().map(|(name, data)| (name.as_str(), data.as_slice())).collect();
    let pipeline = match native().loop_budget(100_000).load_from_memory(&files) {
        Ok(pipeline) => pipeline,
        Err(error) => return assert_ne!(error.status(), Status::Internal, "{error}"),
    };
    let mut instance = Instance::new(&pipeline).unwrap();
    for (index, port) in pipeline.inputs().iter().enumerate() {
        let zeros = vec![0u8; port.element_count()];
        instance.write_tensor(index, &Tensor::new(&zeros, &port.shape).unwrap(), true).unwrap();
    }
    instance.set_guards(Guards::new(&pipeline).non_finite_state(Action::Off)).unwrap();
    // A tick either gives finite outputs, or gives none and says why.
    let result = instance.step();
    assert!(matches!(result, Ok(()) | Err(Status::NonFinite | Status::TickFailed)), "{}", instance.message());
    assert_eq!(result.is_ok(), instance.message().is_empty());
    for (index, port) in pipeline.outputs().iter().enumerate() {
        let mut values = vec![0f64; port.element_count()];
        let read = instance.read_tensor(index, &mut Tensor::new_mut(&mut values, &port.shape).unwrap(), true);
        assert_eq!(read, result.map_err(|_| Status::NotReady));
        assert!(values.iter().all(|value| value.is_finite()), "{}", port.name);
    }
}

fn assert_survives(folders: Vec<PathBuf>, default_rounds: u64) {
    let rounds = std::env::var("SPINAL_DAMAGE_ROUNDS").map_or(default_rounds, |rounds| rounds.parse().unwrap());
    for folder in folders {
        let whole = read_bundle(&folder);
        for seed in 0..rounds {
            let (mut files, mut random) = (whole.clone(), fastrand::Rng::with_seed(seed));
            let target = random.usize(..files.len());
            damage(&mut files[target].1, &mut random);
            let outcome = std::panic::catch_unwind(|| load_and_tick(&files));
            assert!(outcome.is_ok(), "{} with seed {seed}", folder.join(&files[target].0).display());
        }
    }
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    assert!(peak.trim_end_matches("kB").trim().parse::<u64>().unwrap() < 1_000_000, "the peak was {peak}");
}

fn assert_trace_survives(folder: &Path, rounds: u64) {
    let temp = tempfile::NamedTempFile::new().unwrap();
    let (pipeline, whole) = (native().load(folder).unwrap(), std::fs::read(folder.join("trace.safetensors")).unwrap());
    for seed in 0..rounds {
        let mut trace = whole.clone();
        damage(&mut trace, &mut fastrand::Rng::with_seed(seed));
        std::fs::write(&temp, trace).unwrap();
        if let Err(error) = pipeline.verify(Some(temp.path()), Default::default()) {
            assert_ne!(error.status(), Status::Internal, "{} with seed {seed}: {error}", folder.display());
        }
    }
}

#[test]
fn the_repositorys_pipelines_survive_damage() {
    assert_survives(["tiny", "warp_robot", "quadruped"].map(common::data).into(), 200);
}

#[test]
fn traces_survive_damage() {
    for name in ["tiny", "warp_robot", "quadruped"] {
        assert_trace_survives(&common::data(name), 200);
    }
}

#[test]
fn the_corpus_survives_damage() {
    let Some(corpus) = common::corpus() else { return };
    assert_survives(["bundles", "policies"].iter().flat_map(|part| common::folders(&corpus.join(part))).collect(), 12);
}

#[test]
fn the_corpus_traces_survive_damage() {
    let Some(corpus) = common::corpus() else { return };
    for folder in ["bundles", "policies"].iter().flat_map(|part| common::folders(&corpus.join(part))) {
        assert_trace_survives(&folder, 12);
    }
}
