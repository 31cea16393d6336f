//! A port and its labels.

use crate::error::{Result, ensure};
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
