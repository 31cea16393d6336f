//! A recipe says how a bare network sits on a robot. Spinal has a YAML form of it, and reads four others into it.

mod gym;
mod metadata;
mod numbers;
mod rl_sar;
mod term;
mod unitree;
mod write;

use std::collections::HashSet;

use indexmap::IndexMap;
pub(crate) use metadata::{has_recipe, joint_gains, joint_names};
pub(crate) use numbers::{Limits, Numbers};
use serde::{Deserialize, Serialize};
pub(crate) use term::{History, Source, Term};

use crate::bundle::{self, Files, Metadata, yaml};
use crate::error::{Context, Result, bail, ensure, error};
use crate::limits;

const VERSION: u64 = 1;
/// What nearly all walking policies are trained for.
const USUAL_FREQUENCY: f64 = 50.0;

/// Its fields are the keys of the YAML form, and are kept for good. `docs/recipes.md` has their meanings.
#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub(crate) struct Recipe {
    spinal_recipe: u64,
    /// Once it is read, by its name among the files.
    pub model: String,
    pub frequency: Option<f64>,
    pub joints: Joints,
    pub policy_joints: Option<Vec<Joint>>,
    pub default_pose: Option<Numbers>,
    pub kp: Option<Numbers>,
    pub kd: Option<Numbers>,
    pub command_limits: Option<Limits>,
    pub observations: Vec<Term>,
    #[serde(default)]
    pub history_start: HistoryStart,
    #[serde(default)]
    pub history_order: HistoryOrder,
    #[serde(default)]
    pub action: Action,
    pub motion: Option<Motion>,
    /// The model's inputs, by the outputs that feed them at the next tick.
    #[serde(default)]
    pub feedback: IndexMap<String, String>,
}

/// The robot's joints, in its order.
#[derive(Clone, Debug, Deserialize, Serialize, PartialEq)]
#[serde(untagged, expecting = "the joints must be a list of names, or their number")]
pub(crate) enum Joints {
    Count(usize),
    Names(Vec<String>),
}

/// One of the robot's joints.
#[derive(Clone, Debug, Deserialize, Serialize, PartialEq)]
#[serde(untagged, expecting = "a joint must be a name, or a position from 0")]
pub(crate) enum Joint {
    Position(usize),
    Name(String),
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub(crate) enum HistoryStart {
    #[default]
    First,
    Zeros,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub(crate) enum HistoryOrder {
    #[default]
    Term,
    Frame,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub(crate) struct Action {
    pub output: Option<String>,
    pub joints: Option<Vec<Joint>>,
    pub clip: Option<Limits>,
    pub scale: Option<Numbers>,
    pub offset: Option<Numbers>,
    pub target_clip: Option<Limits>,
    #[serde(default)]
    pub velocity_joints: Vec<Joint>,
}

#[derive(Clone, Debug, Deserialize, Serialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub(crate) struct Motion {
    pub anchor_body: String,
    pub anchor_index: usize,
}

/// A form of YAML that holds a recipe.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Dialect {
    Spinal,
    Unitree,
    Gym,
    RlSar,
}

/// A recipe, with the file that it came from and the folder that holds all its files.
pub(crate) struct Sourced {
    pub recipe: Recipe,
    pub file: String,
    pub root: String,
}

impl Dialect {
    /// By keys that only it has, so that a damaged file is recognised too.
    pub fn of(data: &[u8]) -> Option<Self> {
        let marks = [
            (Self::Spinal, &["spinal_recipe"][..]),
            (Self::Unitree, &["joint_ids_map"]),
            (Self::Gym, &["policy_path", "default_angles"]),
            (Self::RlSar, &["model_name", "num_observations"]),
            (Self::RlSar, &["model_name", "observations_history"]),
        ];
        let keys = yaml::all_keys(data);
        marks.into_iter().find(|(_, marks)| marks.iter().all(|&mark| keys.contains(mark))).map(|(dialect, _)| dialect)
    }

    /// Reads the file `name`. Other dialects spread over several folders, which `files` is then let into.
    pub fn read(self, files: &mut Files, name: &str) -> Result<Sourced> {
        let (data, folder) = (files.read(name, limits::DESCRIPTION_BYTES)?, bundle::join(name, ".."));
        let read = match self {
            Self::Spinal => Recipe::parse(&data, &folder),
            Self::Unitree => unitree::read(&data, files, &folder),
            Self::Gym => gym::read(&data, files, &folder),
            Self::RlSar => rl_sar::read(&data, files, &folder),
        };
        let (recipe, root) = read.at(files.describe(name))?;
        files.allow(&root);
        Ok(Sourced { recipe, file: name.into(), root })
    }
}

impl Sourced {
    pub fn from_metadata(metadata: &Metadata, model: &str) -> Result<Self> {
        let recipe = metadata::read(metadata, model).at("its metadata")?;
        Ok(Self { recipe, file: model.into(), root: bundle::join(model, "..") })
    }
}

impl Recipe {
    pub fn new(model: String, joints: Joints) -> Self {
        Self { spinal_recipe: VERSION, model, joints, ..Self::default() }
    }

    fn parse(data: &[u8], folder: &str) -> Result<(Self, String)> {
        #[derive(Deserialize)]
        struct Versioned {
            spinal_recipe: u64,
        }
        let version = yaml::parse::<Versioned>(data)?.spinal_recipe;
        ensure!(
            version == VERSION,
            Unsupported,
            "the recipe has format {version}, and this Spinal reads {VERSION}; upgrade it"
        );
        let recipe: Self = yaml::parse(data)?;
        Ok((Self { model: bundle::join(folder, &recipe.model), ..recipe }, folder.into()))
    }

    /// Gives the joints names, if they have none.
    pub fn name_joints(&mut self, names: &[String]) -> Result<()> {
        match &self.joints {
            _ if names.is_empty() => {}
            Joints::Names(own) => ensure!(
                own == names,
                InvalidArgument,
                "it names its joints otherwise ({}); leave out the option `joint_names`, and bind them by name",
                own.join(", ")
            ),
            &Joints::Count(count) => {
                let given = names.len();
                ensure!(
                    given == count,
                    InvalidArgument,
                    "the option `joint_names` has {given} names, but the robot has {count} joints; name each, in the robot's order"
                );
                self.joints = Joints::Names(names.to_vec());
            }
        }
        Ok(())
    }

    /// The rate, and a warning if it had to be assumed.
    pub fn rate(&self) -> Result<(f64, Option<String>)> {
        match self.frequency {
            Some(hertz) if hertz.is_normal() && hertz > 0.0 => Ok((hertz, None)),
            Some(hertz) => bail!(InvalidFile, "its rate comes to {hertz} Hz; give a positive period or frequency"),
            None => {
                let warning = format!(
                    "no rate is given, so {USUAL_FREQUENCY} Hz is assumed; set `frequency` in a recipe from `spinal init`"
                );
                Ok((USUAL_FREQUENCY, Some(warning)))
            }
        }
    }

    /// Checks what no later step would.
    pub fn check(&self) -> Result<()> {
        check_joint_count(self.joints.len())?;
        let mut seen = HashSet::new();
        if let Some(name) = self.joints.names().iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
            bail!(InvalidFile, "two joints are called '{name}'; give each its own name");
        }
        let count = self.observations.len();
        ensure!(
            (1..=limits::RECIPE_ITEMS).contains(&count),
            InvalidFile,
            "it has {count} observations; list 1 to {}",
            limits::RECIPE_ITEMS
        );
        Ok(())
    }

    /// The positions in the robot's order of some joints, or else of the policy's.
    pub fn positions(&self, joints: Option<&[Joint]>) -> Result<Vec<usize>> {
        let Some(joints) = joints.or(self.policy_joints.as_deref()) else {
            return Ok((0..self.joints.len()).collect());
        };
        let (mut positions, count) = (Vec::new(), self.joints.len());
        for joint in joints {
            let position =
                match joint {
                    Joint::Position(position) if *position < count => *position,
                    Joint::Position(position) => {
                        bail!(InvalidFile, "there is no joint {position}; the robot has {count}, counted from 0")
                    }
                    Joint::Name(name) => self.joints.names().iter().position(|own| own == name).ok_or_else(|| {
                        error!(InvalidFile, "there is no joint '{name}'; use a name that `joints` lists")
                    })?,
                };
            ensure!(!positions.contains(&position), InvalidFile, "joint {position} is listed twice; list each once");
            positions.push(position);
        }
        Ok(positions)
    }

    /// In the robot's order.
    pub fn pose(&self) -> Result<Vec<f64>> {
        Numbers::spread(self.default_pose.as_ref(), 0.0, self.joints.len()).at("default_pose")
    }
}

impl Default for Joints {
    fn default() -> Self {
        Self::Count(0)
    }
}

impl Joints {
    pub fn len(&self) -> usize {
        match self {
            Self::Count(count) => *count,
            Self::Names(names) => names.len(),
        }
    }

    /// None if they are only counted.
    pub fn names(&self) -> &[String] {
        if let Self::Names(names) = self { names } else { &[] }
    }
}

fn check_joint_count(count: usize) -> Result<()> {
    let most = limits::RECIPE_ITEMS;
    ensure!((1..=most).contains(&count), InvalidFile, "the robot would have {count} joints; give it 1 to {most}");
    Ok(())
}

fn joints_at(positions: &[usize]) -> Vec<Joint> {
    positions.iter().copied().map(Joint::Position).collect()
}

/// Numbers in the policy's order, put in the robot's. A motor that the policy lacks gets zero.
fn in_robot_order(key: &str, numbers: &Numbers, motors: &[usize], count: usize) -> Result<Numbers> {
    check_joint_count(count)?;
    let mut ordered = vec![0.0; count];
    for (&motor, number) in motors.iter().zip(Numbers::spread(Some(numbers), 0.0, motors.len()).at(key)?) {
        ensure!(motor < count, InvalidFile, "there is no motor {motor}; the robot has {count}, counted from 0");
        ordered[motor] = number;
    }
    Ok(Numbers(ordered))
}

/// How many motors it takes to have all of these.
fn motor_count(motors: &[usize]) -> usize {
    motors.iter().max().map_or(0, |last| last.saturating_add(1))
}
