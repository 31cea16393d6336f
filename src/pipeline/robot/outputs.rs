//! A robot's outputs, and which of them a policy drives.

use super::inputs::{joints_of, vector_port};
use super::{Goal, Robot};
use crate::bundle::{Port, Role};
use crate::error::{Context, Result, ensure};
use crate::pipeline::Pipeline;
use crate::tensor::DType;

/// What a joint's drive takes: kp (position - q) + kd (velocity - v) + effort.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Quantity {
    Position,
    Kp,
    Kd,
    Velocity,
    Effort,
}

/// Each quantity's output, named as a recipe's is. Every robot has the first three.
pub(crate) const OUTPUTS: [(Quantity, Role, &str, &str); 5] = [
    (Quantity::Position, Role::JointPosition, "joint_targets", "target/joint/position"),
    (Quantity::Kp, Role::Kp, "kp", "kp"),
    (Quantity::Kd, Role::Kd, "kd", "kd"),
    (Quantity::Velocity, Role::JointVelocity, "joint_velocity_targets", "target/joint/velocity"),
    (Quantity::Effort, Role::JointEffort, "joint_effort_targets", "target/joint/effort"),
];

impl Quantity {
    /// A joint's place in a list that has every quantity of so many joints.
    pub fn of(self, joint: usize, joints: usize) -> usize {
        self as usize * joints + joint
    }
}

/// An output of a policy that goes to the joints. One that is no chunk counts as a chunk of one row.
pub(crate) struct Drive {
    pub output: usize,
    /// Where its elements start among those of all the policy's drives.
    pub start: usize,
    pub rows: usize,
    /// The elements from one row to the next.
    pub stride: usize,
    /// Without it, a row lasts one of the robot's ticks.
    pub row_ns: Option<i64>,
}

pub(super) fn ports(robot: &Robot) -> Vec<Port> {
    let of_joints = robot.quantities.iter().map(|&quantity| {
        let (_, _, name, kind) = OUTPUTS[quantity as usize];
        vector_port(name, kind, DType::F32, &robot.joints)
    });
    of_joints.chain([vector_port("mode", "spinal/mode", DType::U8, &robot.mode_names)]).collect()
}

/// A policy's drives, and for each quantity of each joint the goal that they give, if any.
pub(super) fn drives(
    policy: &Pipeline,
    joints: &[String],
    unnamed: Option<&[String]>,
) -> Result<(Vec<Drive>, Vec<Option<Goal>>)> {
    let (mut drives, mut goals, mut start) = (Vec::new(), vec![None; OUTPUTS.len() * joints.len()], 0);
    for (output, port) in policy.outputs().iter().enumerate() {
        let Some(&(quantity, ..)) = OUTPUTS.iter().find(|own| own.1 == port.role()) else { continue };
        let mut drive = Drive { output, start, rows: 1, stride: port.element_count().max(1), row_ns: None };
        let mut row = port.clone();
        if let Some(axis) = port.axes.iter().position(|axis| axis.is_temporal) {
            (drive.rows, drive.stride) = (row.shape.remove(axis), port.shape[axis + 1..].iter().product());
            drive.row_ns = row.axes.remove(axis).period.map(|seconds| ((seconds * 1e9).round() as i64).max(1));
        }
        ensure!(port.element_count() > 0, InvalidFile, "output '{}' is empty; export it again", port.name);
        let driven = joints_of(&row, joints, unnamed).at(format_args!("output '{}'", port.name))?;
        for (nth, joint) in driven.into_iter().enumerate() {
            let element = nth / drive.stride * drive.stride * drive.rows + nth % drive.stride;
            let earlier =
                goals[quantity.of(joint, joints.len())].replace(Goal::Driven { drive: drives.len(), element });
            ensure!(
                earlier.is_none(),
                InvalidFile,
                "output '{}' is the second of its kind for '{}'; export only one",
                port.name,
                joints[joint]
            );
        }
        drives.push(drive);
        start += port.element_count();
    }
    Ok((drives, goals))
}
