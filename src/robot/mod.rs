//! A robot's file as it is written: its joints, modes, feeds and guards. Nothing here is checked against a policy.

mod guards;
mod per_joint;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;

pub(crate) use self::guards::{Bound, GuardSection, InputRules, NamedGuards, OutputRules};
pub(crate) use self::per_joint::PerJoint;
use crate::bundle::yaml;
use crate::error::{Result, ensure, error};

const VERSION: u64 = 1;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RobotFile {
    #[serde(default, rename = "version")]
    _version: Option<u64>,
    pub joints: Vec<String>,
    pub start: String,
    pub on_fault: String,
    pub modes: IndexMap<String, Mode>,
    pub rate: Option<f64>,
    pub fade: Option<f64>,
    /// The body that a `frame/` port means the base by.
    pub base: Option<String>,
    /// For the joints that a mode gives no gains.
    pub kp: Option<PerJoint>,
    pub kd: Option<PerJoint>,
    pub feeds: Option<IndexMap<String, Feed>>,
    pub guards: Option<GuardSection>,
}

/// It has one of `damping`, `pose` and `policy`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Mode {
    pub damping: Option<PerJoint>,
    pub pose: Option<PerJoint>,
    pub policy: Option<String>,
    pub kp: Option<PerJoint>,
    pub kd: Option<PerJoint>,
    pub seconds: Option<f64>,
    pub fade: Option<f64>,
    pub from: Option<Names>,
    pub then: Option<String>,
    pub rate: Option<f64>,
    /// Names the joints of a policy that has no names.
    pub joints: Option<Vec<String>>,
    /// Where a policy's inputs come from, by name: `caller`, a feed's output, or numbers.
    pub inputs: Option<IndexMap<String, Value>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`from` must be a mode's name, or a list of them")]
pub(crate) enum Names {
    One(String),
    Several(Vec<String>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Feed {
    pub pipeline: String,
    pub rate: Option<f64>,
    pub latency: Option<f64>,
    pub max_age: Option<f64>,
    /// A bare model's outputs, each with the input that it becomes.
    pub feedback: Option<IndexMap<String, String>>,
    pub cuda_device: Option<u32>,
    pub threads: Option<usize>,
    pub priority: Option<i32>,
    pub cpus: Option<Vec<usize>>,
    pub guards: Option<GuardSection>,
}

impl Names {
    pub fn all(&self) -> &[String] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Several(names) => names,
        }
    }
}

impl RobotFile {
    /// Whether a file is meant to be one, even if it is damaged.
    pub fn is_one(data: &[u8]) -> bool {
        let keys = yaml::all_keys(data);
        let has = |key: &&str| keys.contains(*key);
        ["modes", "on_fault"].iter().any(has)
            && ["modes", "on_fault", "start", "joints"].into_iter().filter(has).count() > 2
    }

    pub fn parse(data: &[u8]) -> Result<Self> {
        check_version(data)?;
        yaml::parse(data)
    }
}

/// It comes first, since a newer file's keys would be refused with a worse message.
fn check_version(data: &[u8]) -> Result<()> {
    #[derive(Deserialize)]
    struct Versioned {
        version: Option<u64>,
    }
    let version = yaml::parse::<Versioned>(data)?.version.unwrap_or(VERSION);
    ensure!(version == VERSION, Unsupported, "it has version {version}, and this Spinal reads {VERSION}; upgrade it");
    Ok(())
}

/// A time that a file gives in seconds.
pub(crate) fn nanoseconds(key: &str, seconds: f64) -> Result<i64> {
    let is_time = (0.0..=1e6).contains(&seconds);
    is_time
        .then(|| (seconds * 1e9).round() as i64)
        .ok_or_else(|| error!(InvalidFile, "`{key}` is {seconds}; give a time in seconds, from 0 to a million"))
}

/// The place of a name among those that a file has.
pub(crate) fn find(what: &str, name: &str, names: &[String]) -> Result<usize> {
    let unknown = || error!(InvalidFile, "the robot has no {what} '{name}'; its {what}s are: {}", names.join(", "));
    names.iter().position(|known| known == name).ok_or_else(unknown)
}
