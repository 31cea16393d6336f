//! One term of an observation.

use serde::de::IntoDeserializer;
use serde::de::value::Error as NameError;
use serde::{Deserialize, Serialize};

use super::{Joint, Limits, Numbers};
use crate::error::{Result, ensure, error};
use crate::limits;

#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub(crate) struct Term {
    pub name: String,
    /// Absent if its name is a source's, or if it is not known.
    pub source: Option<Source>,
    pub size: Option<usize>,
    pub kind: Option<String>,
    pub joints: Option<Vec<Joint>>,
    pub period: Option<f64>,
    pub start: Option<f64>,
    pub offset: Option<Numbers>,
    pub clip: Option<Limits>,
    pub scale: Option<Numbers>,
    #[serde(default)]
    pub scale_first: bool,
    pub history: Option<History>,
    pub into: Option<String>,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Source {
    BaseAngularVelocity,
    BaseLinearVelocity,
    ProjectedGravity,
    VelocityCommand,
    JointPos,
    JointPosRel,
    JointVel,
    LastAction,
    Phase,
    Motion,
    AnchorOrientation,
    Zeros,
    Input,
}

#[derive(Clone, Debug, Deserialize, Serialize, PartialEq)]
#[serde(untagged, expecting = "a history must be a number of ticks, or a list of ages")]
pub(crate) enum History {
    /// Oldest first.
    Length(usize),
    /// In ticks, in the order in which they are fed.
    Ages(Vec<usize>),
}

impl Term {
    /// A term of another dialect, which knows its own names: `source` is absent for one that it does not.
    pub fn new(name: &str, source: Option<Source>) -> Self {
        // Such a name must not pass for a source of Spinal's.
        let name = if source.is_none() && Source::named(name).is_some() { format!("{name}?") } else { name.into() };
        Self { name, source, ..Self::default() }
    }

    pub fn source(&self) -> Result<Source> {
        self.source.or_else(|| Source::named(&self.name)).ok_or_else(|| {
            error!(
                Unsupported,
                "Spinal does not know this term; in a recipe, which `spinal init` writes, give it a known `source`, or \
                 `source: input` and a `size` to feed it yourself"
            )
        })
    }

    /// The age of each value that it feeds.
    pub fn ages(&self) -> Result<Vec<usize>> {
        let ages: Vec<usize> = match &self.history {
            Some(History::Ages(ages)) if !ages.is_empty() => ages.clone(),
            Some(History::Length(length @ 1..)) => (0..*length).rev().take(limits::RECIPE_ITEMS + 1).collect(),
            _ => vec![0],
        };
        ensure!(
            ages.len() <= limits::RECIPE_ITEMS && ages.iter().all(|&age| age < limits::RECIPE_ITEMS),
            LimitExceeded,
            "its history is over {} ticks long; shorten it",
            limits::RECIPE_ITEMS
        );
        Ok(ages)
    }

    /// Refuses a key that means nothing to its source, and so was surely meant otherwise.
    pub fn check_keys(&self, source: Source) -> Result<()> {
        use Source::{Input, JointPos, JointPosRel, JointVel, Phase, Zeros};
        let keys = [
            ("size", self.size.is_some(), &[Zeros, Input][..]),
            ("kind", self.kind.is_some(), &[Input]),
            ("joints", self.joints.is_some(), &[JointPos, JointPosRel, JointVel]),
            ("period", self.period.is_some(), &[Phase]),
            ("start", self.start.is_some(), &[Phase]),
        ];
        for (key, is_given, sources) in keys {
            ensure!(!is_given || sources.contains(&source), InvalidFile, "its source takes no `{key}`; remove that");
        }
        Ok(())
    }
}

impl Source {
    fn named(name: &str) -> Option<Self> {
        Self::deserialize(IntoDeserializer::<NameError>::into_deserializer(name)).ok()
    }

    pub fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().into()
    }
}
