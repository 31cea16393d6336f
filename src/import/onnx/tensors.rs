//! Stored tensors: their types, their several encodings, and weights in other files.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::proto;
use crate::bundle::Files;
use crate::error::{Context, Result, bail, error};
use crate::graph::{Graph, Value, ops};
use crate::limits;
use crate::tensor::DType;

pub(super) fn dtype(code: i64) -> Result<DType> {
    DType::from_onnx(code).ok_or_else(|| {
        let name = match code {
            8 => "string",
            14 | 15 => "complex",
            17..=20 | 24 => "8-bit float",
            21..=23 | 25 | 26 => "sub-byte",
            _ => "unknown",
        };
        error!(Unsupported, "{name} elements (ONNX type {code}) are not supported")
    })
}

pub(super) fn constant(graph: &Graph, tensor: &proto::Tensor) -> Result<Value> {
    let dtype = dtype(tensor.data_type.into())?;
    let shape = tensor.dims.iter().map(|&len| ops::length(len)).collect::<Result<Vec<_>>>()?;
    match (&tensor.raw, dtype) {
        (Some(raw), _) => graph.constant(dtype, &shape, raw.clone()),
        (_, DType::F32) => graph.constant(dtype, &shape, Bytes::copy_from_slice(bytemuck::cast_slice(&tensor.floats))),
        (_, DType::F64) => graph.literal(dtype, &shape, &tensor.doubles),
        (_, DType::I64) => graph.literal(dtype, &shape, &tensor.int64s),
        (_, DType::U32 | DType::U64) => graph.literal(dtype, &shape, &tensor.uint64s),
        (_, DType::F16 | DType::BF16) => {
            graph.constant(dtype, &shape, tensor.int32s.iter().flat_map(|&bits| (bits as u16).to_le_bytes()).collect())
        }
        _ => graph.literal(dtype, &shape, &tensor.int32s),
    }
}

/// Reads the files that a model keeps its weights in, and points its tensors at their bytes.
pub(super) struct ExternalWeights<'a> {
    pub files: &'a Files,
    /// The model's folder within the bundle, with its last slash.
    pub folder: &'a str,
    pub read: BTreeMap<String, Bytes>,
}

impl ExternalWeights<'_> {
    pub fn resolve_graph(&mut self, graph: &mut proto::Graph) -> Result<()> {
        graph.initializers.iter_mut().try_for_each(|tensor| self.resolve(tensor))?;
        self.resolve_nodes(&mut graph.nodes)
    }

    pub fn resolve_nodes(&mut self, nodes: &mut [proto::Node]) -> Result<()> {
        for attribute in nodes.iter_mut().flat_map(|node| &mut node.attributes) {
            attribute.tensor.iter_mut().try_for_each(|tensor| self.resolve(tensor))?;
            attribute.graph.iter_mut().try_for_each(|graph| self.resolve_graph(graph))?;
        }
        Ok(())
    }

    fn resolve(&mut self, tensor: &mut proto::Tensor) -> Result<()> {
        let entries = std::mem::take(&mut tensor.external);
        if std::mem::take(&mut tensor.is_external) {
            tensor.raw = Some(self.bytes(tensor, &entries).at(format_args!("the weights '{}'", tensor.name))?);
        }
        Ok(())
    }

    fn bytes(&mut self, tensor: &proto::Tensor, entries: &[proto::Entry]) -> Result<Bytes> {
        let entry = |key: &str| entries.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str());
        let number = |key: &str| {
            let invalid = |_| error!(InvalidFile, "their {key} is not a number; export the model again");
            entry(key).map(|text| text.parse::<usize>().map_err(invalid)).transpose()
        };
        let Some(location) = entry("location") else {
            bail!(InvalidFile, "they are external, but name no file; export the model again");
        };
        let name = format!("{}{location}", self.folder);
        if !self.read.contains_key(&name) {
            self.read.insert(name.clone(), self.files.read(&name, limits::FILE_BYTES)?);
        }
        let (data, start) = (&self.read[&name], number("offset")?.unwrap_or(0));
        let whole = || {
            let size = DType::from_onnx(tensor.data_type.into())?.size();
            tensor.dims.iter().try_fold(size, |bytes, &len| bytes.checked_mul(len.try_into().ok()?))
        };
        let len = number("length")?.or_else(whole).unwrap_or(data.len().saturating_sub(start));
        match start.checked_add(len) {
            Some(end) if end <= data.len() => Ok(data.slice(start..end)),
            _ => bail!(InvalidFile, "{} ends before they do; copy it again", self.files.describe(&name)),
        }
    }
}
