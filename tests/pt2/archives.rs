//! Archives that are unusual, foreign or damaged.

use serde_json::{Value, json};
use spinal::{Error, Instance, Pipeline, Status, Tensor};

use crate::archive::Archive;
use crate::common::{self, assert_refused};
use crate::programs::{assert_reproduces, fixtures, native};

const GRAPH: &str = "models/model.json";
const WEIGHTS: &str = "data/weights/model_weights_config.json";
const ONNX: &str = "export_with=\"onnx\"";

impl Archive {
    fn fixture(name: &str) -> Self {
        Self::read(&common::data(&format!("pt2/{name}.pt2")))
    }

    fn of(paths: &[&str]) -> Self {
        Self(paths.iter().map(|&path| (path.into(), b"\x80\x02.".into())).collect())
    }

    fn edit(mut self, path: &str, change: impl FnOnce(&mut Value)) -> Self {
        let mut json = serde_json::from_slice(self.file(path)).unwrap();
        change(&mut json);
        *self.file(path) = json.to_string().into();
        self
    }

    /// Changes the first node whose target holds `operator`.
    fn edit_node(self, operator: &str, change: impl FnOnce(&mut Value)) -> Self {
        self.edit(GRAPH, |json| {
            let mut nodes = json["graph_module"]["graph"]["nodes"].as_array_mut().unwrap().iter_mut();
            change(nodes.find(|node| node["target"].as_str().unwrap().contains(operator)).unwrap());
        })
    }

    fn load(&self) -> Result<Pipeline, Error> {
        load(&self.bytes())
    }
}

fn load(archive: &[u8]) -> Result<Pipeline, Error> {
    native().load_from_memory(&[("policy.pt2", archive)])
}

#[test]
fn tensors_saved_from_a_gpu_load() {
    for name in ["weights", "recurrent", "inplace"] {
        let mut archive = Archive::fixture(name);
        for (_, data) in archive.0.iter_mut().filter(|file| file.0.ends_with(".json")) {
            let text = String::from_utf8_lossy(data);
            *data = text.replace(r#""type": "cpu", "index": null"#, r#""type": "cuda", "index": 0"#).into();
        }
        assert!(String::from_utf8_lossy(archive.file(GRAPH)).contains("cuda"));
        assert_reproduces(&archive.load().unwrap(), &common::data(&format!("pt2/{name}.safetensors")));
    }
}

#[test]
fn other_runtimes_models_are_refused_with_the_export_that_works() {
    for (file, backend, format) in [("a.engine", "trt", "TensorRT"), ("a.pte", "executorch", "ExecuTorch")] {
        let description = format!(
            "models: {{walk: {{inputs: [], outputs: [{{name: y, shape: [1]}}], \
             parameters: {{model_path: {file}, backend: {backend}}}}}}}\npipeline: {{outputs: {{walk: [y]}}}}"
        );
        let result = native().load_from_memory(&[("a.yaml", description.as_bytes()), (file, b"model")]);
        assert_refused(result, Status::Unsupported, &["node 'walk'", format, ONNX, "export_with=\"pt2\""]);
    }
    assert_refused(load(b"\x1c\0\0\0ET12"), Status::Unsupported, &["policy.pt2", "ExecuTorch", ONNX]);
}

#[test]
fn an_archive_is_read_by_what_it_holds_whatever_its_ending() {
    let renamed = std::fs::read(common::data("torchscript/scripted_walker.pt")).unwrap();
    assert_reproduces(&load(&renamed).unwrap(), &common::data("torchscript/scripted_walker.safetensors"));
}

#[test]
fn pickles_are_refused() {
    for (paths, cause) in [
        (&["serialized_exported_program.json", "serialized_state_dict.pt"][..], "torch 2.8 or older"),
        (&[GRAPH, "data/weights/model.pt"], "torch 2.8 or older"),
        (&["data.pkl"], "checkpoint"),
        (&["data/aotinductor/model/model.so"], "AOTInductor"),
    ] {
        assert_refused(Archive::of(paths).load(), Status::Unsupported, &["policy.pt2", cause, ONNX]);
    }
    let subclass = Archive::fixture("weights").edit(WEIGHTS, |json| json["config"]["part"]["use_pickle"] = true.into());
    assert_refused(subclass.load(), Status::Unsupported, &["'part'", "pickle", ONNX]);
}

#[test]
fn what_is_not_understood_is_refused_by_name() {
    let archive = || Archive::fixture("activations");
    let random = archive().edit_node("relu", |node| node["target"] = "torch.ops.aten.poisson.default".into());
    assert_refused(random.load(), Status::Unsupported, &["aten.poisson 'relu'", ONNX]);
    let borrowed = archive().edit_node("relu", |node| node["target"] = "torch.ops.mine.relu.default".into());
    assert_refused(borrowed.load(), Status::Unsupported, &["mine.relu", ONNX]);
    let extended = archive().edit_node("relu", |node| {
        node["inputs"].as_array_mut().unwrap().push(json!({"name": "ceiling", "arg": {"as_int": 1}}));
    });
    assert_refused(extended.load(), Status::Unsupported, &["'ceiling'", ONNX]);
    let training = archive().edit_node("dropout", |node| node["inputs"][2]["arg"]["as_bool"] = true.into());
    assert_refused(training.load(), Status::Unsupported, &["aten.dropout", "eval()"]);
    let varying = Archive::fixture("assignments").edit_node("index_put", |node| {
        node["inputs"].as_array_mut().unwrap().push(json!({"name": "accumulate", "arg": {"as_bool": true}}));
    });
    assert_refused(varying.load(), Status::Unsupported, &["depends on the inputs", ONNX]);
    let newer = archive().edit(GRAPH, |json| json["schema_version"]["major"] = 9.into());
    assert_refused(newer.load(), Status::Unsupported, &["version is 9", ONNX]);
}

#[test]
fn damaged_weights_are_noticed() {
    let mut archive = Archive::fixture("weights");
    let (mut bytes, weights) = (archive.bytes(), archive.file("data/weights/weight_0"));
    let at = bytes.windows(weights.len()).position(|window| window == &weights[..]).unwrap();
    bytes[at] ^= 1;
    assert_refused(load(&bytes), Status::InvalidFile, &["weight_0", "damaged"]);
    assert_refused(load(&bytes[..bytes.len() / 2]), Status::InvalidFile, &["cut off"]);

    // Torch saves a tensor that holds no data as an empty file.
    weights.clear();
    assert_refused(archive.load(), Status::InvalidFile, &["the weights", "reaches past"]);
}

#[test]
fn expansion_and_nesting_are_bounded() {
    let mut bytes = std::fs::read(common::data("pt2/state.pt2")).unwrap();
    // The directory's entry for the graph has its expanded size 22 bytes before its name.
    let name = bytes.windows(GRAPH.len()).rposition(|window| window == GRAPH.as_bytes()).unwrap() - "archive/".len();
    bytes[name - 22..name - 18].copy_from_slice(&(1u32 << 30).to_le_bytes());
    assert_refused(load(&bytes), Status::LimitExceeded, &[GRAPH, "64 MiB"]);

    let mut nested = Archive::fixture("state");
    *nested.file(GRAPH) =
        [r#"{"graph_module": {"graph": {"inputs": ["#, &r#"{"as_sym_int": "#.repeat(100_000)].concat().into();
    assert_refused(nested.load(), Status::InvalidFile, &["recursion limit"]);
}

/// Changes one number, name or list somewhere in a JSON value.
fn mutate(json: &mut Value, random: &mut fastrand::Rng) {
    const NUMBERS: [i64; 12] = [-5, -2, -1, 0, 0, 1, 2, 3, 7, 1 << 31, i64::MAX, i64::MIN];
    match json {
        Value::Array(items) if !items.is_empty() => match (random.u8(..12), random.usize(..items.len())) {
            (0, at) => drop(items.remove(at)),
            (1, at) => items.push(items[at].clone()),
            (_, at) => mutate(&mut items[at], random),
        },
        Value::Object(fields) => {
            let mut telling: Vec<_> =
                fields.iter_mut().filter(|field| !["kind", "metadata"].contains(&&field.0[..])).collect();
            if let Some(at) = random.choice(0..telling.len()) {
                mutate(telling[at].1, random);
            }
        }
        Value::Bool(flag) => *flag = !*flag,
        Value::String(name) => *name = random.choice(["x", "v", "s", "cube", "index", "mask"]).unwrap().into(),
        _ => *json = random.choice(NUMBERS).into(),
    }
}

/// The checksums stop bit flips early, so this damages the graph itself, one operator at a time.
#[test]
fn no_change_to_a_graph_panics() {
    let rounds = std::env::var("SPINAL_DAMAGE_ROUNDS").map_or(10, |rounds| rounds.parse().unwrap());
    let mut panics = Vec::new();
    for path in fixtures() {
        let whole = Archive::read(&path);
        for seed in 0..rounds {
            let archive = whole.clone().edit(GRAPH, |json| {
                let (mut random, graph) = (fastrand::Rng::with_seed(seed), &mut json["graph_module"]["graph"]);
                let node = random.usize(..graph["nodes"].as_array().unwrap().len());
                match random.u8(..8) {
                    0 => mutate(graph, &mut random),
                    _ => mutate(&mut graph["nodes"][node]["inputs"], &mut random),
                }
            });
            let outcome = std::panic::catch_unwind(|| archive.load().map(|pipeline| tick(&pipeline)));
            panics.extend(outcome.is_err().then(|| format!("{} with seed {seed}", path.display())));
        }
    }
    assert_eq!(panics, [""; 0]);
}

fn tick(pipeline: &Pipeline) {
    let mut instance = Instance::new(pipeline).unwrap();
    for (index, port) in pipeline.inputs().iter().enumerate() {
        instance
            .write_tensor(index, &Tensor::new(&vec![1u8; port.element_count()], &port.shape).unwrap(), true)
            .unwrap();
    }
    assert_ne!(instance.step(), Err(Status::Internal));
}
