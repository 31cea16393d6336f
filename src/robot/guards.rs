//! The `guards` section, which serves a robot and a single pipeline alike. Times are in seconds.

use indexmap::IndexMap;
use serde::Deserialize;

use super::PerJoint;
use crate::bundle::yaml;
use crate::error::{Result, error};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct GuardSection {
    pub max_tilt: Option<Bound>,
    pub unit_length: Option<Bound>,
    pub max_input_age: Option<Bound>,
    pub max_command_age: Option<Bound>,
    pub max_output_age: Option<Bound>,
    pub max_misses: Option<Bound>,
    pub non_finite_state: Option<String>,
    pub failed_tick: Option<String>,
    pub inputs: Option<IndexMap<String, InputRules>>,
    pub outputs: Option<IndexMap<String, OutputRules>>,
}

/// A number, with the guard's usual action or another.
#[derive(Clone, Debug, Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "this guard takes a number without quotes, or {limit: NUMBER, action: ACTION}"
)]
pub(crate) enum Bound {
    Usual(f64),
    Acting { limit: f64, action: String },
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct InputRules {
    pub lowest: Option<PerJoint>,
    pub highest: Option<PerJoint>,
    pub action: Option<String>,
    pub max_age: Option<Bound>,
    pub max_tilt: Option<Bound>,
    pub non_finite: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct OutputRules {
    pub lowest: Option<PerJoint>,
    pub highest: Option<PerJoint>,
    pub action: Option<String>,
    pub max_rate: Option<PerJoint>,
    pub rate_action: Option<String>,
    pub blend: Option<f64>,
    /// A pose. Without one, position targets start from the measured positions.
    pub blend_from: Option<PerJoint>,
    pub safe: Option<PerJoint>,
    pub non_finite: Option<String>,
}

/// A section, with the joints that its numbers are for, if its file lists them.
#[derive(Clone, Debug, Default)]
pub(crate) struct NamedGuards {
    /// How messages name its file.
    pub place: String,
    pub joints: Vec<String>,
    pub section: GuardSection,
}

impl NamedGuards {
    /// Reads a robot's file, or any other with a `guards` section, and passes over the rest of it.
    pub fn parse(data: &[u8], place: String) -> Result<Self> {
        #[derive(Deserialize)]
        struct File {
            joints: Option<Vec<String>>,
            guards: Option<GuardSection>,
        }
        super::check_version(data)?;
        let File { joints, guards } = yaml::parse(data)?;
        let section = guards.ok_or_else(|| error!(InvalidFile, "it has no `guards` section; add one"))?;
        Ok(Self { place, joints: joints.unwrap_or_default(), section })
    }
}
