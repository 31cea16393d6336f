//! How a body leans, from a rotation or from the direction of gravity.

use spinal::{Port, Role};

/// Where a port holds the components of an attitude.
#[derive(Clone, Copy)]
pub enum Attitude {
    /// The places of x, y, z and w.
    Quaternion([usize; 4]),
    /// The places of x, y and z, in the body's frame.
    Gravity([usize; 3]),
}

impl Attitude {
    /// The ways to read an input, each with what it assumes. A quaternion that names no components has two.
    pub fn of(port: &Port) -> Vec<(Self, &'static str)> {
        let (role, count) = (port.role(), port.element_count());
        let is_gravity = |text: &str| text.contains("gravity") && count == 3;
        if port.is_command() {
            Vec::new()
        } else if is_gravity(&port.short_name) || port.kind.as_deref().is_some_and(is_gravity) {
            vec![(Self::Gravity(places(port, Role::Position, 0).unwrap_or([0, 1, 2])), "")]
        } else if role == Role::Rotation || role == Role::Pose || port.kind.is_none() {
            let (role, first) = if count == 7 { (Role::Pose, 3) } else { (Role::Rotation, 0) };
            let guess = |places: [usize; 4]| Self::Quaternion(places.map(|place| first + place));
            match places(port, role, first) {
                Some(places) => vec![(Self::Quaternion(places), "")],
                None if count == first + 4 && (port.kind.is_some() || port.short_name.contains("quat")) => {
                    vec![(guess([1, 2, 3, 0]), " if wxyz"), (guess([0, 1, 2, 3]), " if xyzw")]
                }
                None => Vec::new(),
            }
        } else {
            Vec::new()
        }
    }

    /// The tilt, and the lean forward and to the right, in degrees. Unlike a roll, none of them jumps when the robot
    /// lies on its back. They are NaN if the values have no length.
    pub fn angles(self, values: &[f64]) -> Option<[f64; 3]> {
        let at = |place: usize| values.get(place).copied();
        // The world's vertical in the body's frame, at any length.
        let [x, y, z] = match self {
            Self::Gravity([x, y, z]) => [-at(x)?, -at(y)?, -at(z)?],
            Self::Quaternion([x, y, z, w]) => {
                let [x, y, z, w] = [at(x)?, at(y)?, at(z)?, at(w)?];
                [2.0 * (x * z - w * y), 2.0 * (y * z + w * x), w * w - x * x - y * y + z * z]
            }
        };
        let angles = [x.hypot(y).atan2(z), (-x).atan2(y.hypot(z)), y.atan2(x.hypot(z))];
        Some(if (x * x + y * y + z * z).is_normal() { angles.map(f64::to_degrees) } else { [f64::NAN; 3] })
    }
}

/// The elements that are named as a role's components, from `first` on.
fn places<const N: usize>(port: &Port, role: Role, first: usize) -> Option<[usize; N]> {
    let names = port.element_names()?;
    let find = |component| names.iter().position(|name| role.component(name) == Some(component));
    (first..first + N).map(find).collect::<Option<Vec<_>>>()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rotation_of_any_length_and_its_gravity_lean_alike() {
        let (sin, cos) = 15_f64.to_radians().sin_cos();
        let angles = |attitude: Attitude, values: &[f64]| attitude.angles(values).unwrap().map(f64::round);
        assert_eq!(angles(Attitude::Quaternion([1, 2, 3, 0]), &[cos, 0.0, sin, 0.0]), [30.0, 30.0, 0.0]);
        assert_eq!(angles(Attitude::Quaternion([0, 1, 2, 3]), &[-2.0 * sin, 0.0, 0.0, 2.0 * cos]), [30.0, 0.0, -30.0]);
        assert_eq!(angles(Attitude::Gravity([0, 1, 2]), &[4.9, 0.0, -8.5]), [30.0, 30.0, 0.0]);
        assert!(angles(Attitude::Quaternion([0, 1, 2, 3]), &[0.0; 4])[0].is_nan());
    }
}
