//! A checked description, whichever dialect it was written in.

use std::collections::HashMap;
use std::path::Path;

use bytes::Bytes;
use safetensors::SafeTensors;
use sha2::Digest;

use super::wiring::Wiring;
use super::{Feed, Files, Port, PortId, labels, paths, same_elements, yaml};
use crate::error::{Context, Result, bail, ensure, error};
use crate::limits;
use crate::tensor::DType;

pub(crate) struct Description {
    pub nodes: Vec<Node>,
    pub wiring: Wiring,
    pub frequency: Option<f64>,
    /// The file that holds them.
    pub initial_values: Option<String>,
    pub warnings: Vec<String>,
}

pub(crate) struct Node {
    pub name: String,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub model: Option<String>,
    pub format: Format,
    sha256: Option<String>,
    md5: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Format {
    Onnx,
    Pt2,
    TorchScript,
    /// One that is not run, by name.
    Other(String),
}

impl Format {
    pub fn of_file(name: &str) -> Option<Self> {
        Some(match Path::new(name).extension()?.to_str()?.to_lowercase().as_str() {
            "onnx" => Self::Onnx,
            "pt2" => Self::Pt2,
            "pt" | "pth" | "jit" => Self::TorchScript,
            "engine" | "plan" | "trt" => Self::Other("TensorRT".into()),
            "pte" => Self::Other("ExecuTorch".into()),
            _ => return None,
        })
    }

    fn of_node(backend: Option<&str>, model: Option<&str>) -> Self {
        let by_file = model.and_then(Self::of_file);
        match backend.map(str::to_lowercase).as_deref() {
            Some("onnx" | "onnx-dynamo" | "onnx-torchscript") => Self::Onnx,
            Some("pt2" | "exported-program" | "torchscript2") => Self::Pt2,
            Some("jit" | "jit-script" | "jit-trace") => Self::TorchScript,
            // Such as `triton`, which names a server and not a format.
            other => by_file.unwrap_or_else(|| Self::Other(other.unwrap_or("unknown").into())),
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Onnx => "ONNX",
            Self::Pt2 => "PT2",
            Self::TorchScript => "TorchScript",
            Self::Other(name) => name,
        }
    }

    /// Which of a folder's models is taken: the lowest.
    pub fn preference(&self) -> u8 {
        match self {
            Self::Onnx | Self::Pt2 => 0,
            Self::TorchScript => 1,
            Self::Other(_) => 2,
        }
    }
}

impl Description {
    pub fn read(files: &Files, name: &str) -> Result<Self> {
        Self::parse(files, &files.read(name, limits::DESCRIPTION_BYTES)?).at(files.describe(name))
    }

    fn parse(files: &Files, data: &[u8]) -> Result<Self> {
        let (models, pipeline, semantic) = match yaml::parse(data)? {
            Some(yaml::Document { models: Some(models), pipeline: Some(pipeline), semantic }) => {
                (models, pipeline, semantic)
            }
            Some(yaml::Document { models: Some(_), .. }) => {
                bail!(InvalidFile, "it has no `pipeline` section; if it was cut off, copy or export it again")
            }
            None => bail!(InvalidFile, "it is empty; copy or export it again"),
            _ => bail!(
                InvalidFile,
                "it is not a LEAPP description, which has `models` and `pipeline`, nor a recipe or a config that Spinal \
                 reads; give one of those, or run `spinal init` on the model"
            ),
        };
        let mut warnings = Vec::new();
        let nodes = models.into_iter().map(|(name, node)| Node::new(name, node, files, &mut warnings));
        let nodes = nodes.collect::<Result<Vec<_>>>()?;
        let wiring = Wiring::new(&nodes, &pipeline, &mut warnings)?;
        let frequency = match (pipeline.configs.and_then(|configs| configs.frequency), semantic["scene"].get("dt")) {
            (Some(frequency), _) => Some(yaml::positive(&frequency, "pipeline.configs.frequency")?),
            (None, Some(period)) if !period.is_null() => Some(yaml::positive(period, "semantic.scene.dt")?.recip()),
            (None, _) => None,
        };
        let initial_values = pipeline.initial_values.filter(|name| !name.is_empty()).map(|name| relocated(name, files));
        Ok(Self { nodes, wiring, frequency, initial_values, warnings })
    }

    pub fn input(&self, id: PortId) -> &Port {
        &self.nodes[id.node].inputs[id.port]
    }

    pub fn output(&self, id: PortId) -> &Port {
        &self.nodes[id.node].outputs[id.port]
    }

    /// Every input of every node, with what feeds it.
    pub fn feeds(&self) -> impl Iterator<Item = (PortId, Feed)> {
        let by_node = self.wiring.feeds.iter().enumerate();
        by_node
            .flat_map(|(node, feeds)| feeds.iter().enumerate().map(move |(port, &feed)| (PortId { node, port }, feed)))
    }

    /// The first value of each input that has one.
    pub fn read_initial_values(&self, files: &Files) -> Result<HashMap<PortId, Bytes>> {
        let Some(name) = &self.initial_values else { return Ok(HashMap::new()) };
        let data = files.read(name, limits::FILE_BYTES)?;
        let inputs: HashMap<&str, PortId> = self.feeds().map(|(id, _)| (self.input(id).name.as_str(), id)).collect();
        let read = || {
            let tensors = SafeTensors::deserialize(&data).map_err(|cause| {
                error!(InvalidFile, "not a whole safetensors file ({cause}); copy or export it again")
            })?;
            let mut values = HashMap::new();
            for (key, tensor) in tensors.iter() {
                let Some(&id) = inputs.get(key) else {
                    bail!(
                        InvalidFile,
                        "'{key}' is no node's input; use the file that was exported with the description"
                    );
                };
                let port = self.input(id);
                ensure!(
                    DType::from_safetensors(tensor.dtype()) == Some(port.dtype)
                        && same_elements(tensor.shape(), &port.shape),
                    InvalidFile,
                    "'{key}' is {} {:?}, but its port is {} {:?}; use the file that was exported with the description",
                    tensor.dtype(),
                    tensor.shape(),
                    port.dtype,
                    port.shape
                );
                values.insert(id, Bytes::copy_from_slice(tensor.data()));
            }
            Ok(values)
        };
        read().at(files.describe(name))
    }
}

impl Node {
    fn new(name: String, node: yaml::Node, files: &Files, warnings: &mut Vec<String>) -> Result<Self> {
        let mut ports = |side: &str, ports: Option<Vec<yaml::Port>>| {
            let read = |port: &yaml::Port| {
                labels::read_port(&name, port, warnings).at(format_args!("{side} '{name}/{}'", port.name))
            };
            ports.iter().flatten().map(read).collect::<Result<Vec<_>>>()
        };
        let (inputs, outputs) = (ports("input", node.inputs)?, ports("output", node.outputs)?);
        let yaml::Parameters { model_path, backend, md5sum, sha256sum } = node.parameters.unwrap_or_default();
        let format = Format::of_node(backend.as_deref(), model_path.as_deref());
        let [model, md5, sha256] =
            [model_path, md5sum, sha256sum].map(|text| text.filter(|text| !text.trim().is_empty()));
        Ok(Self { name, inputs, outputs, model: model.map(|model| relocated(model, files)), format, sha256, md5 })
    }

    pub fn has_hash(&self) -> bool {
        self.sha256.is_some() || self.md5.is_some()
    }

    /// Checks the model against the stronger of the hashes that the description gives.
    pub fn check_hash(&self, model: &[u8], sha256: &[u8; 32]) -> Result<()> {
        let (key, wanted, found) = match (&self.sha256, &self.md5) {
            (Some(wanted), _) => ("sha256sum", wanted, sha256.to_vec()),
            (None, Some(wanted)) => ("md5sum", wanted, md5::Md5::digest(model).to_vec()),
            (None, None) => return Ok(()),
        };
        let found: String = found.iter().map(|byte| format!("{byte:02x}")).collect();
        ensure!(
            found.eq_ignore_ascii_case(wanted.trim()),
            InvalidFile,
            "its {key} is {found}, but the description says {wanted}; it is cut off, changed or from another export, \
             so copy the whole folder again"
        );
        Ok(())
    }
}

/// An export may name its files by their place on the machine that wrote it. They are now beside the description.
fn relocated(path: String, files: &Files) -> String {
    let path = paths::normalize(&path);
    match path.rsplit_once('/') {
        Some((folder, name)) if files.exists(name) && (folder.starts_with('/') || !files.exists(&path)) => name.into(),
        _ => path,
    }
}
