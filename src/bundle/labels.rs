//! A port's type, shape and labels, from either way of writing them.

use serde_json::Value;

use super::yaml::{self, is_set};
use super::{Axis, Port};
use crate::error::{Result, bail, ensure, error};
use crate::limits;
use crate::tensor::DType;

const TEMPORAL_MARK: &str = "__temporal_axis__";

pub(super) fn read_port(node: &str, port: &yaml::Port, warnings: &mut Vec<String>) -> Result<Port> {
    let name = format!("{node}/{}", port.name);
    if let Some(other) = port.r#type.as_deref().filter(|&r#type| !r#type.eq_ignore_ascii_case("tensor")) {
        bail!(Unsupported, "its type is '{other}', and only tensors are supported");
    }
    let dtype_name = port.dtype.as_deref().unwrap_or("float32");
    let Some(dtype) = DType::from_name(dtype_name.trim_start_matches("torch.")) else {
        bail!(Unsupported, "its dtype is '{dtype_name}'; use one of {}", DType::ALL.map(DType::name).join(", "));
    };
    let mut axes = match &port.axes {
        Some(axes) => axes.iter().enumerate().map(read_axis).collect::<Result<_>>()?,
        None => read_element_names(&port.element_names, port.temporal_period_ms.as_ref())?,
    };
    let shape = read_shape(&port.shape)?;

    // Labels belong to the last axes.
    if axes.len() > shape.len() {
        warnings.push(format!("'{name}' has labels for {} axes, but the shape {shape:?}", axes.len()));
        axes.drain(..axes.len() - shape.len());
    }
    axes.splice(..0, vec![Axis::default(); shape.len() - axes.len()]);
    for (position, (axis, &len)) in axes.iter().zip(&shape).enumerate() {
        if !axis.names.is_empty() && axis.names.len() != len {
            let count = axis.names.len();
            warnings.push(format!(
                "'{name}' has {count} names for the {len} elements of axis {position}, so it cannot be bound by name"
            ));
        }
    }
    let is_setpoint = is_set(&port.is_setpoint);
    let ((frame, reference_frame), kind) = (read_frames(&port.spatial), port.kind.clone());
    Ok(Port { name, short_name: port.name.clone(), dtype, shape, kind, is_setpoint, axes, frame, reference_frame })
}

fn read_shape(written: &Value) -> Result<Vec<usize>> {
    let shape: Result<Vec<usize>, _> = match written {
        Value::String(json) => serde_json::from_str(json),
        list => serde_json::from_value(list.clone()),
    };
    let shape = shape
        .map_err(|_| error!(InvalidFile, "its shape is {written}; give a list of fixed sizes, such as [1, 12]"))?;
    limits::element_count(&shape)?;
    Ok(shape)
}

fn read_axis((position, axis): (usize, &Option<yaml::Axis>)) -> Result<Axis> {
    let Some(axis) = axis else { return Ok(Axis::default()) };
    ensure!(
        !is_set(&axis.variable),
        Unsupported,
        "axis {position} is `variable`; export the pipeline with a fixed size"
    );
    let is_temporal = axis.period_ms.is_some() || matches!(axis.kind.as_deref(), Some("time" | "temporal"));
    Ok(Axis {
        kind: axis.kind.clone(),
        names: read_names(&axis.names)?,
        is_temporal,
        period: seconds(axis.period_ms.as_ref())?,
    })
}

fn read_element_names(written: &Value, period_ms: Option<&Value>) -> Result<Vec<Axis>> {
    let is_temporal =
        |entry: &Value| entry == TEMPORAL_MARK || entry.as_array().is_some_and(|list| list == &[TEMPORAL_MARK]);
    let read = |entry: &Value| match is_temporal(entry) {
        true => Ok(Axis { is_temporal: true, period: seconds(period_ms)?, ..Axis::default() }),
        false => Ok(Axis { names: read_names(entry)?, ..Axis::default() }),
    };
    match written {
        Value::Null => Ok(Vec::new()),
        Value::Array(entries) if entries.iter().any(|entry| entry.is_array() || is_temporal(entry)) => {
            entries.iter().map(read).collect()
        }
        Value::Array(entries) if entries.iter().all(Value::is_null) => Ok(Vec::new()),
        flat => Ok(vec![read(flat)?]),
    }
}

fn read_names(written: &Value) -> Result<Vec<String>> {
    let name = |entry: &Value| match entry {
        Value::String(name) => Ok(name.clone()),
        Value::Null => Ok(String::new()),
        Value::Bool(_) | Value::Number(_) => Ok(entry.to_string()),
        _ => Err(error!(InvalidFile, "{entry} cannot be an element's name; give one list of names for each axis")),
    };
    match written {
        Value::Null => Ok(Vec::new()),
        Value::Array(entries) => entries.iter().map(name).collect(),
        single => Ok(vec![name(single)?]),
    }
}

fn seconds(period_ms: Option<&Value>) -> Result<Option<f64>> {
    period_ms.map(|period| Ok(yaml::positive(period, "a temporal axis's period")? / 1000.0)).transpose()
}

/// The frame in whose axes a value is written, and the one that it is relative to. LEAPP writes null for the world's.
fn read_frames(spatial: &Value) -> (Option<String>, Option<String>) {
    let named = |frame: &Value| frame.as_str().unwrap_or("global").to_owned();
    let reference = spatial.get("reference").map(named);
    let frame = match spatial.get("expressed_in") {
        None => reference.clone().or(spatial.as_str().map(String::from)),
        Some(axes) if axes["selector"] == "reference" => Some(named(&spatial["reference"])),
        Some(axes) => Some(named(axes.get("frame").or(axes.get("selector")).unwrap_or(axes))),
    };
    (frame, reference)
}
