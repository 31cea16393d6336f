//! Turns the model's action into targets and gains for all the robot's joints.

use super::{Steps, limits, numbers, vector, vector_port};
use crate::bundle::Port;
use crate::error::{Context, Result, ensure};
use crate::graph::{Graph, Value, ops};
use crate::import::Importer;
use crate::pipeline::checks;
use crate::recipe::Recipe;
use crate::tensor::DType;

type Output = (Port, Value);

pub(super) struct Action<'a> {
    recipe: &'a Recipe,
    /// The joint that each element drives.
    pub joints: Vec<usize>,
    /// Those whose element is a velocity.
    wheels: Vec<usize>,
    /// The action of the tick before, clipped but not scaled.
    pub last: Value,
}

impl<'a> Action<'a> {
    pub fn new(graph: &Graph, recipe: &'a Recipe) -> Result<Self> {
        let joints = recipe.positions(recipe.action.joints.as_deref()).at("its joints")?;
        let wheels = recipe.positions(Some(&recipe.action.velocity_joints)).at("velocity_joints")?;
        ensure!(
            wheels.iter().all(|wheel| joints.contains(wheel)),
            InvalidFile,
            "velocity_joints has a joint that the action does not drive; remove it"
        );
        Ok(Self { recipe, last: graph.input(DType::F32, &[joints.len()])?, joints, wheels })
    }

    /// The pipeline's outputs, and warnings of its gains.
    pub fn outputs(&self, importer: &Importer, raw: &Value) -> Result<(Vec<Output>, Vec<String>)> {
        let (graph, recipe, len) = (importer.graph, self.recipe, self.joints.len());
        let (action, pose, count) = (&recipe.action, recipe.pose()?, recipe.joints.len());
        ensure!(
            raw.len() == len,
            InvalidFile,
            "it drives {len} joints, but the model gives {} elements; use the config that was made for this model, or \
             correct the joints",
            raw.len()
        );
        graph.begin_operator("targets".into());
        let raw = raw.clone().clipped(&limits("clip", &action.clip, len)?)?;
        importer.keep_state("last action", &self.last, &raw, &graph.filled(DType::F32, &[len], 0)?)?;
        let offsets = match action.offset {
            Some(_) => numbers("offset", &action.offset, 0.0, len)?,
            None => {
                self.joints.iter().map(|joint| if self.wheels.contains(joint) { 0.0 } else { pose[*joint] }).collect()
            }
        };
        let targets = raw.scaled(&numbers("scale", &action.scale, 1.0, len)?)?.shifted(&offsets)?;
        let targets = targets.clipped(&limits("target_clip", &action.target_clip, len)?)?;

        // A joint that gets no target of one kind keeps its rest: the default pose, or no velocity.
        let in_robot_order = |rest: &[f64], of_wheels: bool| {
            let element = |joint: usize| {
                self.joints.iter().position(|&own| own == joint).filter(|_| self.wheels.contains(&joint) == of_wheels)
            };
            let both = ops::concat(&[targets.clone(), vector(graph, rest)?], 0)?;
            both.take_known(0, (0..count).map(|joint| element(joint).unwrap_or(len + joint)))
        };
        let port = |name, kind| vector_port(name, Some(kind), count, recipe.joints.names());
        let mut outputs = vec![(port("joint_targets", "target/joint/position"), in_robot_order(&pose, false)?)];
        let mut warnings = Vec::new();
        for (name, gains) in [("kp", &recipe.kp), ("kd", &recipe.kd)].into_iter().filter(|(_, gains)| gains.is_some()) {
            let (gains, port) = (numbers(name, gains, 0.0, count)?, port(name, name));
            // A wheel needs no stiffness, and a joint that is not driven may be a motor that the robot lacks.
            let may_be_zero = |joint| !self.joints.contains(&joint) || name == "kp" && self.wheels.contains(&joint);
            warnings.extend(checks::weak_gains(name, recipe.joints.names(), &gains, may_be_zero));
            outputs.push((port, vector(graph, &gains)?));
        }
        if !self.wheels.is_empty() {
            outputs.push((
                port("joint_velocity_targets", "target/joint/velocity"),
                in_robot_order(&vec![0.0; count], true)?,
            ));
        }
        Ok((outputs, warnings))
    }
}
