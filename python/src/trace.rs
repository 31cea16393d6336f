//! Writes the file of a trace, whose ticks `spinal._traces` has gathered.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use spinal::Status;

use crate::arguments::choice;
use crate::boundary::{Failure, Result, detached};

const TYPES: [(&str, Dtype); 13] = [
    ("bool", Dtype::BOOL),
    ("int8", Dtype::I8),
    ("int16", Dtype::I16),
    ("int32", Dtype::I32),
    ("int64", Dtype::I64),
    ("uint8", Dtype::U8),
    ("uint16", Dtype::U16),
    ("uint32", Dtype::U32),
    ("uint64", Dtype::U64),
    ("float16", Dtype::F16),
    ("bfloat16", Dtype::BF16),
    ("float32", Dtype::F32),
    ("float64", Dtype::F64),
];

/// Saves tensors, each given as its name, type, shape and bytes.
#[pyfunction]
pub fn write_trace(
    py: Python<'_>,
    path: PathBuf,
    tensors: Vec<(String, String, Vec<usize>, PyBackedBytes)>,
) -> PyResult<()> {
    detached(py, || {
        let views = tensors.iter().map(|(name, dtype, shape, bytes)| {
            let view = TensorView::new(choice("element type", dtype, &TYPES)?, shape.clone(), bytes);
            Ok((name, view.map_err(|cause| Failure::invalid(format!("tensor '{name}': {cause}")))?))
        });
        let version = [("spinal_trace_version".into(), "1".into())];
        let file = safetensors::serialize(views.collect::<Result<Vec<_>>>()?, Some(version.into()));
        let file = file.map_err(|cause| Failure::invalid(format!("cannot make the trace: {cause}")))?;
        std::fs::write(&path, file)
            .map_err(|cause| Failure::new(Status::Io, format!("cannot write {}: {cause}", path.display())))
    })
}
