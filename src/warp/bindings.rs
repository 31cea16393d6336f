//! `runtime_metadata`: which region each of the operator's inputs and outputs is.

use serde::Deserialize;

use super::Binding;
use super::capture::Capture;
use super::reader::DAMAGED;
use crate::error::{Context, Result, ensure, error};
use crate::tensor::DType;

#[derive(Deserialize)]
struct Metadata {
    inputs: Vec<Port>,
    outputs: Vec<Port>,
}

#[derive(Deserialize)]
struct Port {
    param_name: Option<String>,
    dtype: String,
    shape: Vec<usize>,
    /// False for an output that nothing reads.
    mask: Option<bool>,
}

type Bindings = Vec<Option<Binding>>;

/// The inputs and the outputs, by position.
pub(super) fn parse(json: &str, capture: &Capture) -> Result<(Bindings, Bindings)> {
    let metadata: Metadata = serde_json::from_str(json).map_err(|cause| error!(InvalidFile, "{cause}; {DAMAGED}"))?;
    let bind_all = |side: &str, ports: Vec<Port>| -> Result<Bindings> {
        let bind = |(position, port)| bind(port, capture).at(format_args!("{side} {position}"));
        ports.into_iter().enumerate().map(bind).collect()
    };
    Ok((bind_all("input", metadata.inputs)?, bind_all("output", metadata.outputs)?))
}

fn bind(port: Port, capture: &Capture) -> Result<Option<Binding>> {
    if port.mask == Some(false) {
        return Ok(None);
    }
    let unknown = || error!(Unsupported, "the element type {:?} is not supported", port.dtype);
    let dtype = DType::from_name(&port.dtype).ok_or_else(unknown)?;
    let bytes = port.shape.iter().fold(dtype.size(), |bytes, &extent| bytes.saturating_mul(extent));
    if bytes == 0 {
        return Ok(Some(Binding { offset: 0, dtype, shape: port.shape }));
    }
    let name = port.param_name.unwrap_or_default();
    let missing = || error!(InvalidFile, "the capture binds nothing to {name:?}; {DAMAGED}");
    let region = capture.regions.get(*capture.bindings.get(&name).ok_or_else(missing)?)?;
    ensure!(
        region.len() == bytes,
        InvalidFile,
        "it has {bytes} bytes, but the capture's {name:?} has {}; export it with a whole array there, not a view of one",
        region.len()
    );
    Ok(Some(Binding { offset: region.start, dtype, shape: port.shape }))
}
