//! What a term can observe: the robot's sensors, the command, the last action, the clock and the model's motion.

use std::f64::consts::{FRAC_PI_2, TAU};

use indexmap::IndexMap;

use super::network::Network;
use super::{Steps, limits, rotation, vector_port};
use crate::bundle::Port;
use crate::error::{Result, bail, ensure, error};
use crate::graph::{Binary, Unary, Value, ops};
use crate::import::Importer;
use crate::recipe::{Recipe, Source, Term};
use crate::sorting;
use crate::tensor::DType;

const AXES: &[&str] = &["x", "y", "z"];
const QUATERNION: &[&str] = &["w", "x", "y", "z"];
/// Each port's name, kind and elements, in the order that they keep. Those with no elements have the joints.
const PORTS: [(&str, &str, &[&str]); 7] = [
    ("joint_pos", "state/joint/position", &[]),
    ("joint_vel", "state/joint/velocity", &[]),
    ("base_rotation", "state/body/rotation", QUATERNION),
    ("base_angular_velocity", "state/body/angular_velocity", AXES),
    ("base_linear_velocity", "state/body/linear_velocity", AXES),
    ("velocity_command", "command/body/velocity", &["lin_vel_x", "lin_vel_y", "ang_vel_z"]),
    ("anchor_rotation", "frame/orientation", QUATERNION),
];
/// Every recipe has the first of those, whatever it observes, so that guards can watch them.
const SENSORS: usize = 4;

pub(super) struct Sources<'a> {
    importer: &'a Importer<'a>,
    recipe: &'a Recipe,
    frequency: f64,
    last_action: &'a Value,
    /// The motion's frame at this tick, counted from 0.
    pub time: Option<Value>,
    /// The motion's joint positions and velocities at that frame, and its bodies' rotations.
    frame: Vec<Value>,
    ports: IndexMap<String, (Port, Value)>,
}

impl<'a> Sources<'a> {
    pub fn new(
        importer: &'a Importer<'a>,
        recipe: &'a Recipe,
        network: &Network,
        frequency: f64,
        last_action: &'a Value,
    ) -> Result<Self> {
        let (time, frame, ports) = Default::default();
        let mut sources = Self { importer, recipe, frequency, last_action, time, frame, ports };
        PORTS[..SENSORS].iter().try_for_each(|(name, ..)| sources.port(name).map(drop))?;
        if recipe.motion.is_some() {
            let time = importer.graph.input(DType::I64, &[])?;
            importer.keep_state("motion time", &time, &time.plus(1.0)?, &time.scalar(0)?)?;
            (sources.frame, sources.time) = (network.motion(&time)?, Some(time));
        }
        Ok(sources)
    }

    /// A model looks its motion up in a table of frames.
    pub fn motion_frames(&self) -> Option<usize> {
        self.importer.graph.table_rows(self.frame.first()?)
    }

    /// The caller's own ports come last.
    pub fn ports(self) -> Vec<(Port, Value)> {
        let mut ports: Vec<_> = self.ports.into_values().collect();
        sorting::sort_by_key(&mut ports, |(port, _)| {
            PORTS.iter().position(|own| own.0 == port.name).unwrap_or(PORTS.len())
        });
        ports
    }

    /// A term's vector before its offset, and what its source subtracts by itself.
    pub fn read(&mut self, term: &Term) -> Result<(Value, Option<Vec<f64>>)> {
        let (source, graph, recipe) = (term.source()?, self.importer.graph, self.recipe);
        term.check_keys(source)?;
        let size = || {
            term.size.filter(|&size| size > 0).ok_or_else(|| error!(InvalidFile, "it needs a `size` above 0; add one"))
        };
        let value = match source {
            Source::BaseAngularVelocity => self.port("base_angular_velocity")?,
            Source::BaseLinearVelocity => self.port("base_linear_velocity")?,
            Source::ProjectedGravity => rotation::gravity(&self.port("base_rotation")?)?,
            Source::VelocityCommand => {
                self.port("velocity_command")?.clipped(&limits("command_limits", &recipe.command_limits, 3)?)?
            }
            Source::JointPos | Source::JointPosRel | Source::JointVel => {
                let (joints, pose) = (recipe.positions(term.joints.as_deref())?, recipe.pose()?);
                let all = self.port(if source == Source::JointVel { "joint_vel" } else { "joint_pos" })?;
                let rest = (source == Source::JointPosRel).then(|| joints.iter().map(|&joint| pose[joint]).collect());
                return Ok((all.take_known(0, joints.into_iter())?, rest));
            }
            Source::LastAction => self.last_action.clone(),
            Source::Phase => self.phase(term)?,
            Source::Motion => ops::concat(&[self.frame(0)?.flatten()?, self.frame(1)?.flatten()?], 0)?,
            Source::AnchorOrientation => self.anchor_orientation(term)?,
            Source::Zeros => graph.filled(DType::F32, &[size()?], 0)?,
            Source::Input => {
                let is_taken = self.ports.contains_key(&term.name) || PORTS.iter().any(|own| own.0 == term.name);
                ensure!(!is_taken, InvalidFile, "another port has its name; rename it");
                self.add(vector_port(&term.name, term.kind.as_deref(), size()?, &[""; 0]))?
            }
        };
        ensure!(
            value.len() <= crate::limits::OPERATIONS,
            LimitExceeded,
            "it has {} elements; use a description for such an input",
            value.len()
        );
        Ok((value, None))
    }

    fn port(&mut self, name: &str) -> Result<Value> {
        if let Some((_, value)) = self.ports.get(name) {
            return Ok(value.clone());
        }
        let Some(&(_, kind, elements)) = PORTS.iter().find(|own| own.0 == name) else {
            bail!(Internal, "there is no port '{name}'")
        };
        let mut port = match elements {
            [] => vector_port(name, Some(kind), self.recipe.joints.len(), self.recipe.joints.names()),
            _ => vector_port(name, Some(kind), elements.len(), elements),
        };
        // As in LEAPP, a `frame/` kind names its body on an axis of its own.
        if let Some(motion) = self.recipe.motion.as_ref().filter(|_| kind.starts_with("frame/")) {
            port.shape.insert(0, 1);
            port.axes.insert(
                0,
                crate::Axis {
                    kind: Some("element".into()),
                    names: vec![motion.anchor_body.clone()],
                    ..Default::default()
                },
            );
        }
        self.add(port)
    }

    fn add(&mut self, port: Port) -> Result<Value> {
        let value = self.importer.graph.input(port.dtype, &port.shape)?;
        self.ports.insert(port.name.clone(), (port, value.clone()));
        Ok(value)
    }

    /// The sine and the cosine of a clock. It counts turns in a double and drops the whole ones, so it never drifts.
    fn phase(&self, term: &Term) -> Result<Value> {
        let Some(period) = term.period.filter(|period| period.is_normal() && *period > 0.0) else {
            bail!(InvalidFile, "it needs a `period` above 0, in seconds; add one");
        };
        let (graph, start) = (self.importer.graph, (term.start.unwrap_or(0.0) / period).rem_euclid(1.0));
        ensure!(
            start.is_finite(),
            InvalidFile,
            "its `start` is not finite; give the time of the first tick, in seconds"
        );
        let turns = graph.input(DType::F64, &[])?;
        let next = turns.plus((self.frequency * period).recip())?.binary(Binary::Rem, &turns.scalar(1)?)?;
        self.importer.keep_state(&term.name, &turns, &next, &turns.scalar(start)?)?;
        turns.cast(DType::F32)?.mul(&super::vector(graph, &[TAU; 2])?)?.shifted(&[0.0, FRAC_PI_2])?.unary(Unary::Sin)
    }

    fn frame(&self, part: usize) -> Result<Value> {
        let absent = || error!(InvalidFile, "it needs a model that holds a motion, and the key `motion`; add that");
        self.frame.get(part).ok_or_else(absent)?.cast(DType::F32)
    }

    /// The motion's anchor as the robot's sees it, once the motion is turned to where the robot faced at first.
    fn anchor_orientation(&mut self, term: &Term) -> Result<Value> {
        let bodies = self.frame(2)?.reshape_inferring(&[-1, 4])?;
        let (Some(motion), Some(time)) = (&self.recipe.motion, self.time.clone()) else {
            bail!(Internal, "a motion has no time")
        };
        let wanted = rotation::matrix(&bodies.at(0, motion.anchor_index)?)?;
        let actual = rotation::matrix(&self.port("anchor_rotation")?)?;

        let kept = self.importer.graph.input(DType::F32, &[])?;
        let yaw = time.not()?.select(&rotation::yaw_between(&wanted, &actual)?, &kept)?;
        self.importer.keep_state(&term.name, &kept, &yaw, &kept.scalar(0)?)?;
        actual.transposed()?.matmul(&rotation::about_vertical(&yaw)?.matmul(&wanted.narrow(1, 0, 2)?)?)?.flatten()
    }
}
