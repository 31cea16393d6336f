//! What a port's kind means. A robot, the ROS node, the plugin and the rig all connect ports by this.

use super::Port;

/// What a port holds, whichever dialect its kind is written in. Velocities and accelerations are in the body's own
/// frame; positions and rotations in the world's.
///
/// ```
/// # use spinal::*;
/// let pipeline = Pipeline::load("tests/data/quadruped")?;
/// let gyroscope = pipeline.inputs().iter().find(|port| port.role() == Role::AngularVelocity);
/// assert_eq!(gyroscope.unwrap().short_name, "base_angular_velocity");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Role {
    Other,
    JointPosition,
    JointVelocity,
    JointEffort,
    Kp,
    Kd,
    Position,
    Rotation,
    LinearVelocity,
    AngularVelocity,
    LinearAcceleration,
    /// A position and a rotation.
    Pose,
    /// A linear and an angular velocity.
    Twist,
    Image,
    /// A robot's output that is 1 for its present mode, and 0 for the others.
    Mode,
    /// A robot's input that one of its feeds gives.
    Fed,
}

impl Role {
    pub(crate) const ALL: [Self; 16] = {
        use Role::*;
        [
            Other,
            JointPosition,
            JointVelocity,
            JointEffort,
            Kp,
            Kd,
            Position,
            Rotation,
            LinearVelocity,
            AngularVelocity,
            LinearAcceleration,
            Pose,
            Twist,
            Image,
            Mode,
            Fed,
        ]
    };

    /// The place of the component that has this name, in ROS's order: x, y, z for a vector, and then w for a rotation.
    /// A twist has its linear part first, and a pose its position.
    pub fn component(self, name: &str) -> Option<usize> {
        let (prefix, letter) = name.split_at_checked(name.len().checked_sub(1)?)?;
        let axis = "xyzw".find(letter)?;
        let is = |prefixes: &[&str]| prefixes.contains(&prefix);
        match self {
            Self::Rotation if is(&["", "_", "q", "q_"]) => Some(axis),
            Self::Pose if is(&["q", "q_"]) => Some(3 + axis),
            _ if letter == "w" => None,
            Self::Pose if is(&["", "p", "p_", "pos_"]) => Some(axis),
            Self::Twist if is(&["v", "v_", "lin_", "lin_vel_", "linear_", "linear."]) => Some(axis),
            Self::Twist if is(&["w", "w_", "ang_", "ang_vel_", "angular_", "angular."]) => Some(3 + axis),
            _ if self.is_vector() && (is(&["", "a", "v", "w"]) || prefix.ends_with('_')) => Some(axis),
            _ => None,
        }
    }

    pub(crate) fn is_vector(self) -> bool {
        matches!(self, Self::Position | Self::LinearVelocity | Self::AngularVelocity | Self::LinearAcceleration)
    }

    pub(crate) fn is_of_joints(self) -> bool {
        matches!(self, Self::JointPosition | Self::JointVelocity | Self::JointEffort | Self::Kp | Self::Kd)
    }
}

impl Port {
    /// Newer descriptions leave out a kind's direction, and mark a setpoint instead.
    pub(crate) fn kind_without_direction(&self) -> &str {
        let kind = self.kind.as_deref().unwrap_or_default();
        ["state/", "target/", "command/"].iter().find_map(|direction| kind.strip_prefix(direction)).unwrap_or(kind)
    }

    /// What it holds.
    pub fn role(&self) -> Role {
        let kind = self.kind_without_direction();
        let role = match kind {
            "joint/position" => Role::JointPosition,
            "joint/velocity" => Role::JointVelocity,
            "joint/effort" | "joint/torques" => Role::JointEffort,
            "kp" => Role::Kp,
            "kd" => Role::Kd,
            "body/position" | "frame/position" => Role::Position,
            "body/rotation" | "frame/orientation" => Role::Rotation,
            "body/linear_velocity" | "frame/linear_velocity" => Role::LinearVelocity,
            "body/angular_velocity" | "frame/angular_velocity" => Role::AngularVelocity,
            "body/linear_acceleration" | "frame/linear_acceleration" => Role::LinearAcceleration,
            "body/pose" | "frame/pose" => Role::Pose,
            "body/velocity" | "frame/twist" | "velocity_command" => Role::Twist,
            "spinal/mode" => Role::Mode,
            "spinal/fed" => Role::Fed,
            _ if kind.split('/').next() == Some("image") => Role::Image,
            _ => Role::Other,
        };
        let is_in_usual_frame = match (role, self.frame.as_deref()) {
            (Role::Position | Role::Rotation | Role::Pose, frame) => {
                [frame, self.reference_frame.as_deref()].iter().flatten().all(|&frame| frame == "global")
            }
            (_, frame) => frame.is_none_or(|frame| frame == "self" || Some(frame) == self.body()),
        };
        if kind.starts_with("frame/") && !is_in_usual_frame { Role::Other } else { role }
    }

    /// Whether it says what should be, and not what is.
    pub fn is_command(&self) -> bool {
        let kind = self.kind.as_deref().unwrap_or_default();
        let is_always = matches!(kind, "velocity_command" | "body/velocity");
        self.is_setpoint || is_always || kind.starts_with("command/") || kind.starts_with("target/")
    }

    /// The one body that a `frame/` kind names. With none, a port is about the robot's base.
    pub fn body(&self) -> Option<&str> {
        let (_, others) = self.axes.split_last().filter(|_| self.kind_without_direction().starts_with("frame/"))?;
        others.iter().rev().find_map(|axis| if let [body] = &axis.names[..] { Some(body.as_str()) } else { None })
    }

    /// The name of each element, if one axis holds them all.
    pub fn element_names(&self) -> Option<&[String]> {
        let count = self.element_count();
        let mut axes = self.axes.iter().zip(&self.shape).rev();
        axes.find(|(axis, len)| axis.names.len() == count && **len == count).map(|(axis, _)| &axis.names[..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::DType;

    #[test]
    fn components_are_known_by_their_usual_names() {
        let places = |role: Role, names: &str| Vec::from_iter(names.split(' ').map(|name| role.component(name)));
        assert_eq!(places(Role::Rotation, "w qx q_y z"), [3, 0, 1, 2].map(Some));
        assert_eq!(places(Role::Twist, "lin_vel_x vy linear.z wx ang_y angular_z"), [0, 1, 2, 3, 4, 5].map(Some));
        assert_eq!(places(Role::Pose, "x pz qx qw"), [0, 2, 3, 6].map(Some));
        assert_eq!(places(Role::AngularVelocity, "x wy gyro_z"), [0, 1, 2].map(Some));
        assert_eq!(places(Role::Twist, "x vw  é"), [None; 4]);
    }

    #[test]
    fn a_velocity_in_the_worlds_frame_is_not_the_gyroscopes() {
        let mut port = Port::unlabelled("spin", DType::F32, &[1, 3]);
        (port.kind, port.axes[0].names) = (Some("frame/angular_velocity".into()), vec!["torso".into()]);
        for (frame, role) in
            [("self", Role::AngularVelocity), ("torso", Role::AngularVelocity), ("global", Role::Other)]
        {
            port.frame = Some(frame.into());
            assert_eq!((port.role(), port.body(), port.is_command()), (role, Some("torso"), false));
        }
    }
}
