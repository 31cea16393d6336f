//! Where an input holds the components of a rotation.

use serde::{Deserialize, Serialize};

use crate::bundle::Port;
use crate::error::{Result, bail, ensure};

/// Quaternions, or directions of gravity, along one axis of a port.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rotation {
    /// The axis's length, and the elements from one place on it to the next.
    pub length: usize,
    pub stride: usize,
    /// The places of x, y, z and, in a quaternion, w.
    pub components: Vec<usize>,
}

impl Rotation {
    /// Goes by the port's names. Without any, the last axis holds a direction, or a quaternion in the given order.
    pub fn find(port: &Port, order: Option<&str>) -> Result<Self> {
        ensure!(port.dtype.is_float(), InvalidArgument, "{} cannot hold a rotation", port.dtype);
        let along = |axis: usize, components| Self {
            length: port.shape[axis],
            stride: port.shape[axis + 1..].iter().product(),
            components,
        };
        // A pose has both x and qx, and the quaternion is the latter.
        let spellings: [&[&str]; 3] = [&["qx", "qy", "qz", "qw"], &["x", "y", "z", "w"], &["x", "y", "z"]];
        for spelling in spellings {
            for (axis, labels) in port.axes.iter().enumerate() {
                let place = |name: &&str| labels.names.iter().position(|label| label == name);
                let is_whole = labels.names.len() == port.shape[axis] && (spelling.len() == 4 || port.shape[axis] == 3);
                if let Some(components) = spelling.iter().map(place).collect::<Option<_>>().filter(|_| is_whole) {
                    return Ok(along(axis, components));
                }
            }
        }
        let components = match (port.shape.last(), order) {
            (Some(3), _) => vec![0, 1, 2],
            (Some(4), Some("xyzw")) => vec![0, 1, 2, 3],
            (Some(4), Some("wxyz")) => vec![1, 2, 3, 0],
            (Some(4), _) => bail!(
                InvalidArgument,
                "the description does not name its components; give their order, \"wxyz\" or \"xyzw\""
            ),
            _ => bail!(
                TensorMismatch,
                "shape {:?} holds neither a quaternion nor a direction; choose an input \
                 whose last axis has 4 or 3 elements",
                port.shape
            ),
        };
        Ok(along(port.shape.len() - 1, components))
    }

    pub fn fits(&self, port: &Port) -> bool {
        let span = self.length.checked_mul(self.stride);
        span.is_some_and(|span| port.element_count().is_multiple_of(span))
            && (3..=4).contains(&self.components.len())
            && self.components.iter().all(|&place| place < self.length)
    }

    /// For each rotation among `count` elements, the element at the start of its axis.
    pub fn starts(&self, count: usize) -> impl Iterator<Item = usize> {
        (0..count / self.length).map(|nth| nth / self.stride * self.stride * self.length + nth % self.stride)
    }
}
