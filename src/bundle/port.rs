//! A port and its labels.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::error::{Result, ensure};
use crate::telemetry::Signal;
use crate::tensor::DType;

/// A tensor that enters or leaves a pipeline, or one of its nodes.
///
/// ```
/// # use spinal::*;
/// let pipeline = Pipeline::load("tests/data/quadruped")?;
/// let port = &pipeline.inputs()[0];
/// assert_eq!(port.name, "observe/joint_pos");
/// assert_eq!((port.dtype, port.element_count()), (DType::F32, 12));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Port {
    /// `node/port`, or the tensor's own name for a bare model.
    pub name: String,
    /// The name within its node.
    pub short_name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// The length of each axis. A scalar has none.
    pub shape: Vec<usize>,
    /// What it means, such as `state/joint/position` or `kp`. An open set.
    pub kind: Option<String>,
    /// Whether the description marks it as a setpoint.
    pub is_setpoint: bool,
    /// The labels of each axis, as many as `shape` has.
    pub axes: Vec<Axis>,
    /// The frame in whose axes its values are written, if the description says: a name, `self` or `global`.
    pub frame: Option<String>,
    /// The frame that its values are relative to, if the description says.
    pub reference_frame: Option<String>,
}

/// The labels of one axis of a [`Port`].
///
/// ```
/// # use spinal::*;
/// let pipeline = Pipeline::load("tests/data/quadruped")?;
/// let rotation = &pipeline.inputs()[pipeline.find_input("base_rotation")?];
/// assert_eq!(rotation.axes[1].names, ["qx", "qy", "qz", "qw"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Axis {
    /// What the axis runs over, where the description says so.
    pub kind: Option<String>,
    /// Its elements' names, or none. Some descriptions give the wrong number: those cannot be bound by name.
    pub names: Vec<String>,
    /// Whether its rows are successive instants, as in a chunk of actions.
    pub is_temporal: bool,
    /// The time between those rows, in seconds.
    pub period: Option<f64>,
}

impl Port {
    /// A bare model's tensor, which has no labels.
    pub(crate) fn unlabelled(name: &str, dtype: DType, shape: &[usize]) -> Self {
        let axes = vec![Axis::default(); shape.len()];
        Self {
            name: name.into(),
            short_name: name.into(),
            dtype,
            shape: shape.to_vec(),
            kind: None,
            is_setpoint: false,
            axes,
            frame: None,
            reference_frame: None,
        }
    }

    /// The number of its elements.
    pub fn element_count(&self) -> usize {
        self.shape.iter().product()
    }

    /// The bytes that its elements take, packed.
    pub fn byte_count(&self) -> usize {
        self.element_count() * self.dtype.size()
    }

    /// Its topic in a recording.
    pub(crate) fn signal(&self, folder: &str) -> Signal {
        let count = self.element_count();
        let is_distinct = |names: &[String]| names.iter().collect::<HashSet<_>>().len() == count;
        let names = self.axes.iter().map(|axis| &axis.names).find(|names| names.len() == count && is_distinct(names));
        let topic = format!("/{folder}/{}", self.name);
        Signal::new(topic, self.dtype, count, names.cloned().unwrap_or_default())
    }

    /// As `spinal inspect` shows it, and as recordings store it.
    pub(crate) fn to_json(&self) -> Value {
        let axes = self.axes.iter().map(|axis| {
            let period_ms = axis.period.map(|seconds| seconds * 1e3);
            json!({"kind": axis.kind, "names": axis.names, "temporal": axis.is_temporal, "period_ms": period_ms})
        });
        json!({
            "name": self.name,
            "short_name": self.short_name,
            "dtype": self.dtype.name(),
            "shape": self.shape,
            "kind": self.kind,
            "is_setpoint": self.is_setpoint,
            "frame": self.frame,
            "reference_frame": self.reference_frame,
            "axes": Value::from_iter(axes),
        })
    }

    pub(crate) fn from_json(json: &Value) -> Option<Self> {
        let text = |value: &Value| value.as_str().map(String::from);
        let axis = |axis: &Value| {
            Some(Axis {
                kind: text(&axis["kind"]),
                names: axis["names"].as_array()?.iter().map(text).collect::<Option<_>>()?,
                is_temporal: axis["temporal"] == true,
                period: axis["period_ms"].as_f64().map(|milliseconds| milliseconds / 1e3),
            })
        };
        let port = Self {
            name: text(&json["name"])?,
            short_name: text(&json["short_name"])?,
            dtype: DType::from_name(json["dtype"].as_str()?)?,
            shape: json["shape"].as_array()?.iter().map(|len| Some(len.as_u64()? as usize)).collect::<Option<_>>()?,
            kind: text(&json["kind"]),
            is_setpoint: json["is_setpoint"] == true,
            axes: json["axes"].as_array()?.iter().map(axis).collect::<Option<_>>()?,
            frame: text(&json["frame"]),
            reference_frame: text(&json["reference_frame"]),
        };
        (port.axes.len() == port.shape.len() && crate::limits::element_count(&port.shape).is_ok()).then_some(port)
    }

    /// Checks that this output's bytes can be another pipeline's input as they are.
    pub(crate) fn ensure_fits(&self, input: &Self) -> Result<()> {
        let describe = |port: &Self| format!("'{}' is {} {:?}", port.name, port.dtype, port.shape);
        let is_alike = self.dtype == input.dtype && same_elements(&self.shape, &input.shape);
        ensure!(
            is_alike,
            TensorMismatch,
            "output {}, but input {}; export them alike",
            describe(self),
            describe(input)
        );
        ensure!(
            self.element_names().zip(input.element_names()).is_none_or(|(ours, theirs)| ours == theirs),
            TensorMismatch,
            "output '{}' and input '{}' name their elements differently; export them in the same order",
            self.name,
            input.name
        );
        Ok(())
    }
}

/// Whether two shapes differ only by axes of length 1.
pub(crate) fn same_elements(first: &[usize], second: &[usize]) -> bool {
    first.iter().filter(|&&len| len != 1).eq(second.iter().filter(|&&len| len != 1))
}
