//! Loads a robot as a pipeline: modes over one set of ports. Guards, loops and recordings then serve it like any other.

mod inputs;
mod modes;
mod outputs;
mod parts;

use std::sync::Arc;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub(crate) use self::inputs::{JOINT_POSITIONS, Source, robot_port};
pub(crate) use self::modes::MOST_FEEDS;
pub(crate) use self::outputs::{Drive, OUTPUTS, Quantity};
pub(crate) use self::parts::{Feed, Part};
use super::recipe::unnamed_joint;
use super::report::Outline;
use super::{Device, LoadOptions, Loaded, Pipeline};
use crate::backend::{CompileOptions, Compiled};
use crate::bundle::{Files, Port};
use crate::error::{Context, Result, ensure};
use crate::limits;
use crate::plan::{Layout, Plan};
use crate::robot::{NamedGuards, RobotFile};

pub(crate) struct Robot {
    pub joints: Vec<String>,
    pub mode_names: Vec<String>,
    pub modes: Vec<Mode>,
    pub start: usize,
    pub on_fault: usize,
    /// What each output holds, but for the last, which is the mode.
    pub quantities: Vec<Quantity>,
    /// The kp and kd with which a limp joint is held, when a mode does not drive it.
    pub holding_gains: Vec<[f32; 2]>,
    pub feeds: Vec<Feed>,
}

pub(crate) struct Mode {
    /// For each mode, whether it may lead here.
    pub is_allowed_from: Vec<bool>,
    /// The mode that follows by itself, and when.
    pub then: Option<(usize, i64)>,
    pub fade_ns: i64,
    /// How long the position targets take, which in a ramp is longer than the fade.
    pub ramp_ns: Option<i64>,
    /// For each of the robot's inputs, whether this mode needs it, or one that follows by itself.
    pub needs: Vec<bool>,
    /// For each quantity, and then each joint.
    pub goals: Vec<Goal>,
    pub policy: Option<Policy>,
}

/// What a mode wants of one quantity of one joint.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Goal {
    Fixed(f32),
    /// The joint's position, for a target that has no stiffness behind it.
    Measured,
    /// As it was at the switch.
    Held,
    /// An element of one of the policy's drives.
    Driven {
        drive: usize,
        element: usize,
    },
}

pub(crate) struct Policy {
    pub part: Part,
    /// It runs at every so many of the robot's ticks.
    pub every: u64,
    pub sources: Vec<Source>,
    pub drives: Vec<Drive>,
}

pub(super) fn load(options: &LoadOptions, files: &Files, name: &str, warnings: Vec<String>) -> Result<Pipeline> {
    let (data, place) = (files.read(name, limits::DESCRIPTION_BYTES)?, files.describe(name));
    let file = RobotFile::parse(&data).at(&place)?;
    let mut loaded = assemble(options, &file, &parts::Home { options, files, name }, warnings).at(&place)?;
    (loaded.name, loaded.folder) = (place.clone(), files.folder().map(Into::into));
    loaded.guards = Some(NamedGuards { place, joints: file.joints, section: file.guards.unwrap_or_default() });
    Ok(Pipeline(Arc::new(loaded)))
}

fn assemble(options: &LoadOptions, file: &RobotFile, home: &parts::Home, mut warnings: Vec<String>) -> Result<Loaded> {
    ensure!(
        options.device == Device::Cpu,
        Unsupported,
        "a robot's policies run on the CPU; leave the device out, and give a feed `cuda_device` if it needs a GPU"
    );
    ensure!(
        options.feedback.is_empty() && options.shapes.is_empty() && options.joint_names.is_empty(),
        InvalidArgument,
        "the options `feedback`, `shapes` and `joint_names` are for one policy; put them in its recipe"
    );
    let earlier = warnings.len();
    let (robot, inputs, frequency) = modes::resolve(file, home, &mut warnings)?;
    warnings[earlier..].iter().for_each(|warning| log::warn!("{}: {warning}", home.files.describe(home.name)));
    for part in robot.parts() {
        warnings.extend(part.pipeline.warnings().iter().map(|warning| format!("{}: {warning}", part.place)));
    }

    let outputs = outputs::ports(&robot);
    let (ort, threads) = (&options.ort, &Default::default());
    let compiling = CompileOptions { accelerator: None, loop_budget: None, portable: options.portable, ort, threads };
    let (taps, tap_names) = taps(&robot, file);
    Ok(Loaded {
        name: String::new(),
        taps,
        weights: options.plan.weights,
        precisions: outputs.iter().map(|port| port.dtype).collect(),
        constant_gains: vec![None; outputs.len()],
        frequency: Some(frequency),
        folder: None,
        phases: robot.parts().flat_map(|part| part.pipeline.load_phases()).cloned().collect(),
        fingerprint: fingerprint(&robot, &inputs, &outputs),
        outline: Outline { tap_names, ..Outline::default() },
        compiled: Compiled::new(plan_of_ports(&inputs, &outputs), compiling, &mut warnings)?,
        guards: None,
        robot: Some(Arc::new(robot)),
        warnings,
        inputs,
        outputs,
    })
}

/// Its policies' taps, each under its mode and with the names of its joints; and the names of all that there could be.
fn taps(robot: &Robot, file: &RobotFile) -> (Vec<Port>, Vec<String>) {
    let (mut taps, mut names) = (Vec::new(), Vec::new());
    for ((name, given), mode) in file.modes.iter().zip(&robot.modes) {
        let Some(policy) = mode.policy.as_ref().map(|policy| &policy.part.pipeline.0) else { continue };
        let joints = given.joints.as_ref().unwrap_or(&file.joints);
        for mut tap in policy.taps.iter().cloned() {
            tap.name = format!("{name}/{}", tap.name);
            for element in tap.axes.iter_mut().flat_map(|axis| &mut axis.names) {
                if let Some(place) = (0..joints.len()).find(|&place| *element == unnamed_joint(place)) {
                    element.clone_from(&joints[place]);
                }
            }
            taps.push(tap);
        }
        names.extend(policy.outline.tap_names.iter().map(|tap| format!("{name}/{tap}")));
    }
    (taps, names)
}

/// The robot's own machine has no steps: it only holds the ports, where the guards look for them.
fn plan_of_ports(inputs: &[Port], outputs: &[Port]) -> Plan {
    let mut bytes = 0usize;
    let [inputs, outputs] = [inputs, outputs].map(|ports| {
        Vec::from_iter(ports.iter().map(|port| {
            let start = bytes;
            bytes += port.byte_count().next_multiple_of(64);
            start..start + port.byte_count()
        }))
    });
    let layout = Layout { inputs, outputs, bytes, ..Layout::default() };
    Plan { layout, arena_limit: limits::LARGEST_ARENA_BYTES, ..Plan::default() }
}

/// Snapshots and recordings store it, so what goes into it never changes.
fn fingerprint(robot: &Robot, inputs: &[Port], outputs: &[Port]) -> [u8; 32] {
    let mut hash = Sha256::new();
    for (name, mode) in robot.mode_names.iter().zip(&robot.modes) {
        hash.update(format!("{name}\n"));
        if let Some(policy) = &mode.policy {
            hash.update(policy.part.pipeline.fingerprint());
        }
    }
    hash.update(robot.joints.join("\n"));
    super::load::fingerprint(hash, inputs, outputs, &Default::default())
}

impl Robot {
    pub fn policies(&self) -> impl Iterator<Item = &Policy> {
        self.modes.iter().filter_map(|mode| mode.policy.as_ref())
    }

    /// Every pipeline that it holds.
    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        self.policies().map(|policy| &policy.part).chain(self.feeds.iter().map(|feed| &feed.part))
    }

    /// The damping of each joint while a fault stands.
    pub fn safe_damping(&self) -> Vec<f64> {
        let goals = &self.modes[self.on_fault].goals[Quantity::Kd.of(0, self.joints.len())..][..self.joints.len()];
        goals.iter().map(|goal| if let Goal::Fixed(kd) = *goal { kd.into() } else { 0.0 }).collect()
    }

    /// Its part of what `spinal inspect` shows.
    pub(super) fn describe(&self, inputs: &[Port]) -> Value {
        let seconds = |nanoseconds: i64| nanoseconds as f64 / 1e9;
        let mode = |(name, mode): (&String, &Mode)| {
            let from = self.mode_names.iter().zip(&mode.is_allowed_from).filter(|it| *it.1 && it.0 != name);
            let needs = inputs.iter().zip(&mode.needs).filter(|it| *it.1);
            let held = self.joints.iter().zip(&mode.goals).filter(|it| *it.1 == Goal::Held);
            json!({
                "name": name,
                "kind": if mode.policy.is_some() { "policy" } else if mode.ramp_ns.is_some() { "pose" } else { "damping" },
                "policy": mode.policy.as_ref().map(|policy| &policy.part.path),
                "every": mode.policy.as_ref().map(|policy| policy.every),
                "from": Vec::from_iter(from.map(|it| it.0)),
                "then": mode.then.map(|then| &self.mode_names[then.0]),
                "seconds": mode.then.map(|then| then.1).or(mode.ramp_ns).map(seconds),
                "fade": seconds(mode.fade_ns),
                "inputs": Vec::from_iter(needs.map(|it| &it.0.name)),
                "held_joints": Vec::from_iter(held.map(|it| it.0)),
            })
        };
        let feed = |feed: &Feed| {
            json!({
                "name": feed.name,
                "pipeline": feed.part.path,
                "frequency_hz": 1e9 / feed.period_ns as f64,
                "max_age": seconds(feed.max_age_ns),
                "inputs": Vec::from_iter(feed.part.pipeline.inputs().iter().map(|port| &port.name)),
                "feeds": Vec::from_iter(feed.links.iter().map(|link| &inputs[link.1].name)),
            })
        };
        json!({
            "joints": self.joints,
            "start": self.mode_names[self.start],
            "on_fault": self.mode_names[self.on_fault],
            "modes": Value::from_iter(self.mode_names.iter().zip(&self.modes).map(mode)),
            "feeds": Value::from_iter(self.feeds.iter().map(feed)),
        })
    }
}
