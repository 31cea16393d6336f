//! A robot's inputs, and where each input of a policy comes from.

use serde::Deserialize;
use serde_json::Value;

use super::Feed;
use crate::bundle::{Axis, Port, Role};
use crate::error::{Context, Result, bail, ensure, error};
use crate::recipe::Numbers;
use crate::robot::{self, RobotFile};
use crate::tensor::DType;

/// The input that every robot has.
pub(crate) const JOINT_POSITIONS: usize = 0;

const AXES: &[&str] = &["x", "y", "z"];
const QUATERNION: &[&str] = &["w", "x", "y", "z"];
const COMMAND: &[&str] = &["lin_vel_x", "lin_vel_y", "ang_vel_z"];

/// Each input's name and kind, as a recipe has them, and its components. Those with none have the joints.
const INPUTS: [(Role, &str, &str, &[&str]); 9] = [
    (Role::JointPosition, "joint_pos", "state/joint/position", &[]),
    (Role::JointVelocity, "joint_vel", "state/joint/velocity", &[]),
    (Role::JointEffort, "joint_effort", "state/joint/effort", &[]),
    (Role::Rotation, "base_rotation", "state/body/rotation", QUATERNION),
    (Role::AngularVelocity, "base_angular_velocity", "state/body/angular_velocity", AXES),
    (Role::LinearVelocity, "base_linear_velocity", "state/body/linear_velocity", AXES),
    (Role::LinearAcceleration, "base_linear_acceleration", "state/body/linear_acceleration", AXES),
    (Role::Position, "base_position", "state/body/position", AXES),
    (Role::Twist, "velocity_command", "command/body/velocity", COMMAND),
];

/// The role of the robot's input that has this name, and whether it is a command.
pub(crate) fn robot_port(name: &str) -> Option<(Role, bool)> {
    INPUTS.iter().find(|input| input.1 == name).map(|input| (input.0, input.0 == Role::Twist))
}

/// Where a policy's input comes from.
pub(crate) enum Source {
    /// For each element, one of the robot's inputs of float32, and a place in it.
    Elements(Vec<(usize, usize)>),
    /// An input of the robot's, as it is.
    Whole(usize),
    Constant(Vec<u8>),
}

impl Source {
    pub(super) fn inputs(&self) -> Vec<usize> {
        match self {
            Self::Elements(elements) => elements.iter().map(|element| element.0).collect(),
            Self::Whole(input) => vec![*input],
            Self::Constant(_) => Vec::new(),
        }
    }
}

pub(super) fn vector_port(name: &str, kind: &str, dtype: DType, names: &[impl AsRef<str>]) -> Port {
    let mut port = Port { kind: Some(kind.into()), ..Port::unlabelled(name, dtype, &[names.len()]) };
    port.axes[0].names = names.iter().map(|name| name.as_ref().into()).collect();
    port
}

/// The robot's joint for each element of a port. `unnamed` are those of a port that has no names.
pub(super) fn joints_of(port: &Port, joints: &[String], unnamed: Option<&[String]>) -> Result<Vec<usize>> {
    let (count, unnamed) = (port.element_count(), unnamed.unwrap_or(joints));
    let names = match port.element_names() {
        Some(names) => names,
        None if count == unnamed.len() => unnamed,
        None => bail!(
            InvalidFile,
            "it has {count} elements and no name for each, so it cannot take the {} joints in order; list its own \
             under the mode's `joints`",
            unnamed.len()
        ),
    };
    names.iter().map(|name| robot::find("joint", name, joints)).collect()
}

/// The robot's inputs so far. Each is added when something first needs it.
pub(super) struct Inputs<'a> {
    file: &'a RobotFile,
    pub ports: Vec<Port>,
    pub feeds: Vec<Feed>,
}

impl<'a> Inputs<'a> {
    pub fn new(file: &'a RobotFile, feeds: Vec<Feed>) -> Result<Self> {
        let mut inputs = Self { file, ports: Vec::new(), feeds };
        let guards = file.guards.clone().unwrap_or_default();
        let watches_base = guards.max_tilt.is_some() || guards.unit_length.is_some();
        for (role, name, ..) in INPUTS {
            let is_guarded = guards.inputs.as_ref().is_some_and(|rules| rules.contains_key(name));
            let is_basic = matches!(role, Role::JointPosition | Role::JointVelocity);
            if is_basic || is_guarded || (role == Role::Rotation && watches_base) {
                inputs.usual(role, None)?;
            }
        }
        Ok(inputs)
    }

    fn add(&mut self, port: Port) -> Result<usize> {
        let Some(place) = self.ports.iter().position(|own| own.name == port.name) else {
            self.ports.push(port);
            return Ok(self.ports.len() - 1);
        };
        let is_same = self.ports[place] == port;
        ensure!(
            is_same,
            InvalidFile,
            "the robot's input '{}' has another type, shape or labels; rename one",
            port.name
        );
        Ok(place)
    }

    /// One of the usual inputs; or its like, for another body than the base.
    fn usual(&mut self, role: Role, body: Option<&str>) -> Result<usize> {
        let Some(&(_, name, kind, components)) = INPUTS.iter().find(|input| input.0 == role) else {
            bail!(Internal, "no input is a {role:?}")
        };
        if components.is_empty() {
            return self.add(vector_port(name, kind, DType::F32, &self.file.joints));
        }
        let Some(body) = body.filter(|&body| Some(body) != self.file.base.as_deref()) else {
            return self.add(vector_port(name, kind, DType::F32, components));
        };
        let kind = kind.replace("state/body/", "frame/").replace("rotation", "orientation");
        let mut port = vector_port(&name.replace("base", body), &kind, DType::F32, components);
        port.shape.insert(0, 1);
        port.axes.insert(0, Axis { names: vec![body.into()], ..Axis::default() });
        self.add(port)
    }

    /// An input that the caller gives as the policy takes it.
    fn passed_on(&mut self, port: &Port) -> Result<Source> {
        let name = &port.short_name;
        let is_free = robot_port(name).is_none();
        let name = if is_free { name.clone() } else { format!("policy_{name}") };
        self.add(Port { name: name.clone(), short_name: name, ..port.clone() }).map(Source::Whole)
    }

    /// `given` is what the mode's `inputs` says of it.
    pub fn source(&mut self, port: &Port, given: Option<&Value>, unnamed: Option<&[String]>) -> Result<Source> {
        match given {
            Some(Value::String(word)) if word == "caller" => return self.passed_on(port),
            Some(Value::String(name)) => {
                let advice = "give `caller`, numbers, or FEED/OUTPUT";
                return self.fed(port, name)?.ok_or_else(|| error!(InvalidFile, "no feed gives '{name}'; {advice}"));
            }
            Some(numbers) => return constant(port, numbers),
            None => {}
        }
        if let Some(source) = self.fed(port, &port.short_name)? {
            return Ok(source);
        }
        match (port.role(), port.is_command()) {
            (role @ (Role::JointPosition | Role::JointVelocity | Role::JointEffort), false) => {
                let input = self.usual(role, None)?;
                let joints = joints_of(port, &self.file.joints, unnamed)?;
                Ok(Source::Elements(joints.into_iter().map(|joint| (input, joint)).collect()))
            }
            (Role::Twist, true) => {
                let usual = |&component: &usize| [0, 1, 5].iter().position(|&own| own == component);
                let places = components(port).ok().and_then(|all| all.iter().map(usual).collect::<Option<Vec<_>>>());
                let Some(places) = places else { return self.passed_on(port) };
                let input = self.usual(Role::Twist, None)?;
                Ok(Source::Elements(places.into_iter().map(|place| (input, place)).collect()))
            }
            (Role::Image, _) | (_, true) => self.passed_on(port),
            (role, false) if role.is_vector() || matches!(role, Role::Rotation | Role::Pose | Role::Twist) => {
                let element = |component| self.of_body(port, component);
                components(port)?.into_iter().map(element).collect::<Result<_>>().map(Source::Elements)
            }
            _ => bail!(
                InvalidFile,
                "nothing feeds it, since {}; under the mode's `inputs`, give it `caller`, numbers or a feed's output",
                port.kind
                    .as_ref()
                    .map_or("it has no kind".into(), |kind| format!("a robot has no sensor of kind '{kind}'"))
            ),
        }
    }

    fn of_body(&mut self, port: &Port, component: usize) -> Result<(usize, usize)> {
        let (role, component) = match (port.role(), component) {
            (Role::Pose, 0..3) => (Role::Position, component),
            (Role::Pose, _) => (Role::Rotation, component - 3),
            (Role::Twist, 0..3) => (Role::LinearVelocity, component),
            (Role::Twist, _) => (Role::AngularVelocity, component - 3),
            other => other,
        };
        // The robot's quaternions have w first.
        Ok((self.usual(role, port.body())?, if role == Role::Rotation { (component + 1) % 4 } else { component }))
    }

    /// The feed's output that is called `FEED/OUTPUT` or `OUTPUT`, if there is one.
    fn fed(&mut self, port: &Port, name: &str) -> Result<Option<Source>> {
        let find = |(place, feed): (usize, &Feed)| {
            let own = name.strip_prefix(&feed.name).and_then(|rest| rest.strip_prefix('/')).unwrap_or(name);
            Some((place, feed.part.pipeline.find_output(own).ok()?))
        };
        let (place, output) = match self.feeds.iter().enumerate().filter_map(find).collect::<Vec<_>>()[..] {
            [] => return Ok(None),
            [only] => only,
            _ => {
                bail!(InvalidFile, "several feeds give '{name}'; choose one under the mode's `inputs`, as FEED/OUTPUT")
            }
        };
        let (feed, given) = (&self.feeds[place].name, &self.feeds[place].part.pipeline.outputs()[output]);
        given.ensure_fits(port).at(format_args!("feed '{feed}'"))?;
        let (name, kind) = (format!("{feed}/{}", given.name), Some("spinal/fed".into()));
        let input = self.add(Port { name, kind, is_setpoint: false, ..given.clone() })?;
        if !self.feeds[place].links.contains(&(output, input)) {
            self.feeds[place].links.push((output, input));
        }
        Ok(Some(Source::Whole(input)))
    }
}

/// Which component each element is. An order is never guessed where several are in use.
fn components(port: &Port) -> Result<Vec<usize>> {
    let (role, remedy) = (port.role(), "export it with names, or give it `caller` under the mode's `inputs`");
    let component = |name: &String| {
        role.component(name).ok_or_else(|| error!(InvalidFile, "'{name}' is no component that Spinal knows; {remedy}"))
    };
    match (port.element_names(), port.element_count()) {
        (Some(names), _) => names.iter().map(component).collect(),
        (None, 3) if role.is_vector() => Ok(vec![0, 1, 2]),
        (None, 3) if role == Role::Twist && port.is_command() => Ok(vec![0, 1, 5]),
        _ => bail!(InvalidFile, "its elements lack a name each; {remedy}"),
    }
}

fn constant(port: &Port, given: &Value) -> Result<Source> {
    let numbers = Numbers::deserialize(given).map_err(|cause| error!(InvalidFile, "{cause}, or `caller`"))?;
    let mut bytes = vec![0; port.byte_count()];
    for (element, number) in Numbers::spread(Some(&numbers), 0.0, port.element_count())?.into_iter().enumerate() {
        port.dtype.put(&mut bytes, element, number);
    }
    Ok(Source::Constant(bytes))
}
