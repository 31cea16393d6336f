//! Our kernels against every trace that there is, and ONNX Runtime between them.

use std::path::{Path, PathBuf};

use spinal::{Engine, Status, WeightType};

use crate::{driver, *};

fn replay(pipeline: &Pipeline) -> Result<(), String> {
    let report = pipeline.verify(None, Default::default()).map_err(|error| error.to_string())?;
    report.mismatch.map(|mismatch| mismatch.to_string()).or(report.failure).map_or(Ok(()), Err)
}

/// Verifies each pipeline that loads on the CPU, and returns how many those were.
fn assert_all_verify(options: &LoadOptions, folders: impl IntoIterator<Item = PathBuf>) -> usize {
    let (mut count, mut wrong, mut open) = (0, Vec::new(), None);
    for folder in folders {
        let has_values = |pipeline: &Pipeline| pipeline.outputs().iter().any(|port| port.element_count() > 0);
        if !options.load(&folder).is_ok_and(|pipeline| has_values(&pipeline)) {
            continue;
        }
        // The last pipeline keeps the device open for the next.
        let loaded = options.clone().device(GPU).load(&folder).map_err(|error| error.to_string());
        wrong.extend(
            loaded
                .and_then(|pipeline| replay(open.insert(pipeline)))
                .map_err(|cause| format!("{}: {cause}", folder.display()))
                .err(),
        );
        count += 1;
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    count
}

fn native() -> LoadOptions {
    LoadOptions::new().engine(Engine::Native)
}

#[test]
fn the_repositorys_pipelines_verify() {
    let cuda = driver::start();
    cuda.seed(11);
    let folders =
        common::folders(Path::new("tests/data")).into_iter().filter(|folder| folder.join("trace.safetensors").exists());
    assert!(assert_all_verify(&native(), folders) >= 11);
}

#[test]
fn the_corpus_verifies() {
    let (Some(corpus), cuda) = (common::corpus(), driver::start()) else { return };
    cuda.seed(7);
    let kinds = |kinds: &[&str]| Vec::from_iter(kinds.iter().flat_map(|kind| common::folders(&corpus.join(kind))));
    let folders = kinds(&["bundles", "policies", "segments"]);
    assert_eq!(assert_all_verify(&native(), folders.clone()), folders.len());
    let folders = kinds(&["deployments"]);
    assert_eq!(assert_all_verify(&native().recipe(true), folders.clone()), folders.len());

    // Some of these are there to be refused, or have no trace.
    let passes = |folder: &PathBuf| native().load(folder).is_ok_and(|pipeline| replay(&pipeline).is_ok());
    assert!(assert_all_verify(&native(), kinds(&["habits"]).into_iter().filter(passes)) > 0);
    for folder in kinds(&["segments-refused"]) {
        let [on_gpu, on_cpu] = BOTH.map(|device| native().device(device).load(&folder).map(drop).unwrap_err());
        assert_eq!(on_gpu.to_string().rsplit(": ").next(), on_cpu.to_string().rsplit(": ").next());
    }
}

#[test]
fn convolutions_attention_and_narrow_weights_agree_with_onnx_runtime() {
    let Some(folder) = generate("pipelines/layers", &[]) else { return };
    let (cuda, folder) = (driver::start(), folder.path().join("cases"));
    cuda.seed(17);
    assert!(assert_all_verify(&native(), common::folders(&folder.join("random"))) > 140);
    assert_eq!(assert_all_verify(&native(), common::folders(&folder.join("narrow"))), 9);
    let int16 = native().weights(WeightType::Int16);
    assert_eq!(assert_all_verify(&int16, [folder.join("narrow/float32")]), 1);

    let bytes = |options: &LoadOptions, name: &str| {
        let report = options.clone().device(GPU).inspect(folder.join("narrow").join(name)).unwrap();
        serde_json::from_str::<serde_json::Value>(&report).unwrap()["memory"]["weights_bytes"].as_f64().unwrap()
    };
    let whole = bytes(&native(), "float32");
    assert!(bytes(&int16, "float32").max(bytes(&native(), "float16")) < 0.55 * whole);
    assert!(bytes(&native(), "int8_qdq_1") < 0.3 * whole);
}

#[test]
fn a_snapshot_with_the_ids_of_meshes_fits_any_instance() {
    let _cuda = driver::start();
    let pipelines = [GPU, GPU, Device::Cpu, GPU].map(|device| load("warp_meshes", device));
    let mut snapshot = None::<Vec<u8>>;
    for (tick, pipeline) in pipelines.iter().enumerate() {
        let trace = spinal::Trace::load(pipeline, "tests/data/warp_meshes/trace.safetensors").unwrap();
        let [mut restored, mut unbroken] = [(); 2].map(|()| Instance::new(pipeline).unwrap());
        snapshot.iter().for_each(|snapshot| restored.restore(snapshot).unwrap());
        trace.feed(tick, &mut restored).and(restored.step()).unwrap();
        (0..=tick).for_each(|tick| trace.feed(tick, &mut unbroken).and(unbroken.step()).unwrap());
        let [got, want] = [&mut restored, &mut unbroken].map(|instance| read::<200>(instance, 0));
        assert!(got.iter().zip(want).all(|(got, want)| (got - want).abs() < 1e-4), "tick {tick}");
        snapshot = Some(common::snapshot(&mut restored));
    }
}

#[test]
fn recipes_verify() {
    let _cuda = driver::start();
    assert_eq!(assert_all_verify(&native().recipe(true), common::folders(&common::data("deployments"))), 8);
}

/// The folder that one of the tests' scripts fills, under `cases`.
fn generate(script: &str, arguments: &[&str]) -> Option<tempfile::TempDir> {
    let folder = tempfile::tempdir().unwrap();
    common::succeed(
        common::python()?.arg(format!("tests/{script}.py")).arg(folder.path().join("cases")).args(arguments),
    );
    Some(folder)
}

#[test]
fn onnx_node_tests_give_the_right_values() {
    let Some(folder) = generate("pipelines/node_tests", &[]) else { return };
    let _cuda = driver::start();
    // The form with the most inputs left leaves the most to the kernels.
    let fullest = |test: PathBuf| common::folders(&test).into_iter().rfind(|form| native().load(form).is_ok());
    let forms = common::folders(&folder.path().join("cases")).into_iter().filter_map(fullest);
    assert!(assert_all_verify(&native(), forms) > 1000);
}

#[test]
fn random_graphs_agree_with_onnx_runtime() {
    let Some(folder) = generate("pipelines/random_graphs", &["100"]) else { return };
    let cuda = driver::start();
    cuda.seed(13);
    assert!(assert_all_verify(&native(), common::folders(&folder.path().join("cases"))) > 80);
}

#[test]
fn steps_of_many_blocks_give_the_cpus_values() {
    let Some(folder) = generate("cuda/large", &[]) else { return };
    let cuda = driver::start();
    cuda.seed(5);
    let [got, want] = BOTH.map(|device| {
        let pipeline =
            native().device(device).feedback("next", "state").load(folder.path().join("cases/large.onnx")).unwrap();
        let (mut instance, mut random) = (Instance::new(&pipeline).unwrap(), fastrand::Rng::with_seed(1));
        let (mut values, mut seen) = (vec![0f32; pipeline.outputs()[0].element_count()], Vec::new());
        for tick in 0..4 {
            let mut x = Vec::from_iter((0..pipeline.inputs()[0].element_count()).map(|_| random.f32() - 0.5));
            x.iter_mut().skip(5000).step_by(900).filter(|_| tick == 2).for_each(|value| *value = f32::NAN);
            instance.write(0, &x).unwrap();
            assert_eq!(instance.step().is_err() && instance.message().contains("[38, 22] is NaN"), tick == 2);
            instance.read(0, &mut values).unwrap();
            seen.extend_from_slice(&values);
        }
        seen
    });
    assert!(got.iter().zip(&want).all(|(got, want)| (got - want).abs() <= 1e-4 + 1e-4 * want.abs()));
}

#[test]
fn onnx_runtime_runs_between_graphs_and_its_failure_fails_the_tick() {
    let (Some(folder), Some(library)) = (generate("pipelines/habits", &[]), common::ort_library()) else { return };
    let (cuda, folder) = (driver::start(), folder.path().join("cases"));
    let auto = LoadOptions::new().ort_library(library);
    cuda.seed(3);
    assert!(assert_all_verify(&auto, common::folders(&folder.join("fallback"))) >= 4);
    let whole = auto.engine(Engine::Ort);
    assert_eq!(
        assert_all_verify(&whole, ["warp_robot", "quadruped"].map(|name| Path::new("tests/data").join(name))),
        2
    );

    let whole = whole.device(GPU);
    let report: serde_json::Value = serde_json::from_str(&whole.inspect("tests/data/tiny").unwrap()).unwrap();
    // The CUDA provider can start only on a real GPU.
    assert_eq!(report["device"], "cuda:0");
    assert!(report["fallback_device"] == "cpu" || !cuda.is_simulated && report["fallback_device"] == "cuda:0");
    let mut instance = Instance::new(&whole.load(folder.join("lookup.onnx")).unwrap()).unwrap();
    (0..2).for_each(|input| instance.write(input, &[7i64]).unwrap());
    assert_eq!(instance.step(), Err(Status::TickFailed));
    assert_says(instance.message(), &["Gather"]);
    (0..2).for_each(|input| instance.write(input, &[1i64]).unwrap());
    assert_eq!(instance.step(), Ok(()));
}
