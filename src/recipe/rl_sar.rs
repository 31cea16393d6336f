//! rl_sar's `policy/ROBOT/NAME/config.yaml`, whose keys replace those of `policy/ROBOT/base.yaml`.

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Action, History, HistoryOrder, HistoryStart, Joint, Joints, Limits, Numbers, Recipe, Source, Term};
use crate::bundle::{self, Files, yaml};
use crate::error::{Context, Result, bail, ensure, error};
use crate::limits;

/// The keys of both files. `joint_names` is in the robot's order, and all else in the policy's.
struct Config(Map<String, Value>);

pub(super) fn read(data: &[u8], files: &mut Files, folder: &str) -> Result<(Recipe, String)> {
    let (mut keys, mut root) = (Map::new(), folder.to_owned());
    if let Some(robot) = bundle::ancestors(folder).find(|above| files.exists(&bundle::join(above, "base.yaml"))) {
        let base = bundle::join(&robot, "base.yaml");
        files.allow(&robot);
        files.follow_link(&base);
        keys = section(&files.read(&base, limits::DESCRIPTION_BYTES)?).at(files.describe(&base))?;
        let project = bundle::join(&robot, "../..");
        root =
            if files.is_same(&bundle::join(&project, "policy"), &bundle::join(&robot, "..")) { project } else { robot };
    }
    keys.extend(section(data)?);
    Ok((Config(keys).recipe(folder)?, root))
}

/// A file has one key, which repeats its folder.
fn section(data: &[u8]) -> Result<Map<String, Value>> {
    let mut sections: IndexMap<String, Map<String, Value>> = yaml::parse(data)?;
    ensure!(
        sections.len() == 1,
        InvalidFile,
        "it has {} keys at its top; keep the one for this folder",
        sections.len()
    );
    Ok(sections.pop().unwrap_or_default().1)
}

impl Config {
    fn get<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Result<Option<T>> {
        let read = |value| {
            Option::deserialize(value).map_err(|cause| error!(InvalidFile, "{key}: {cause}; correct the YAML there"))
        };
        self.0.get(key).map_or(Ok(None), read)
    }

    fn need<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Result<T> {
        self.get(key)?.ok_or_else(|| {
            error!(InvalidFile, "neither it nor a base.yaml above it has `{key}`; add that, or copy base.yaml too")
        })
    }

    fn recipe(&self, folder: &str) -> Result<Recipe> {
        let (pose, names): (Numbers, Option<Vec<String>>) = (self.need("default_dof_pos")?, self.get("joint_names")?);
        let motors: Vec<usize> = self.get("joint_mapping")?.unwrap_or_else(|| (0..pose.0.len()).collect());
        let joints = names.map_or(Joints::Count(super::motor_count(&motors)), Joints::Names);
        let by_motor = |key| super::in_robot_order(key, &self.need(key)?, &motors, joints.len()).map(Some);
        let wheels: Vec<usize> = self.get("wheel_indices")?.unwrap_or_default();
        ensure!(
            wheels.iter().all(|&wheel| wheel < motors.len()),
            InvalidFile,
            "wheel_indices names a joint that the policy lacks; correct it"
        );

        let bound = |key| Result::<_>::Ok(self.get::<Numbers>(key)?.filter(|bounds| !bounds.0.is_empty()));
        let clip = match (bound("clip_actions_lower")?, bound("clip_actions_upper")?) {
            (Some(lower), Some(upper)) if lower.0.len() == upper.0.len() => {
                Some(Limits(lower.0.into_iter().zip(upper.0).map(<[f64; 2]>::from).collect()))
            }
            (None, None) => None,
            _ => bail!(
                InvalidFile,
                "clip_actions_lower and clip_actions_upper differ in length; give both for each joint"
            ),
        };
        let names: Vec<String> = self.need("observations")?;
        Ok(Recipe {
            frequency: self
                .get::<f64>("dt")?
                .zip(self.get::<f64>("decimation")?)
                .map(|(step, count)| (step * count).recip()),
            policy_joints: Some(super::joints_at(&motors)),
            default_pose: by_motor("default_dof_pos")?,
            kp: by_motor("rl_kp")?,
            kd: by_motor("rl_kd")?,
            observations: names.iter().map(|name| self.term(name, motors.len(), &wheels)).collect::<Result<_>>()?,
            history_start: HistoryStart::Zeros,
            history_order: match self.get("observations_history_priority")? {
                None | Some("time") => HistoryOrder::Frame,
                Some("term") => HistoryOrder::Term,
                Some(other) => bail!(InvalidFile, "observations_history_priority is '{other}'; use time or term"),
            },
            action: Action {
                clip,
                scale: Some(self.need("action_scale")?),
                velocity_joints: wheels.iter().map(|&wheel| Joint::Position(motors[wheel])).collect(),
                ..Action::default()
            },
            ..Recipe::new(bundle::join(folder, self.need("model_name")?), joints.clone())
        })
    }

    fn term(&self, name: &str, joint_count: usize, wheels: &[usize]) -> Result<Term> {
        let scaled =
            |source, key| Result::<_>::Ok(Term { scale: Some(self.need(key)?), ..Term::new(name, Some(source)) });
        let term = match name {
            "ang_vel" | "ang_vel_body" => scaled(Source::BaseAngularVelocity, "ang_vel_scale")?,
            "commands" => scaled(Source::VelocityCommand, "commands_scale")?,
            "dof_vel" => scaled(Source::JointVel, "dof_vel_scale")?,
            "dof_pos" => {
                // A wheel's angle is not observed.
                let mut scale =
                    Numbers::spread(Some(&self.need("dof_pos_scale")?), 1.0, joint_count).at("dof_pos_scale")?;
                wheels.iter().for_each(|&wheel| scale[wheel] = 0.0);
                Term { scale: Some(Numbers(scale)), ..Term::new(name, Some(Source::JointPosRel)) }
            }
            // rl_sar never measures it.
            "lin_vel" => Term { size: Some(3), ..Term::new(name, Some(Source::Zeros)) },
            "gravity_vec" => Term::new(name, Some(Source::ProjectedGravity)),
            "actions" => Term::new(name, Some(Source::LastAction)),
            _ => Term::new(name, None),
        };
        Ok(Term {
            clip: self.get::<f64>("clip_obs")?.map(|most| Limits(vec![[-most, most]])),
            scale_first: term.scale.is_some(),
            history: self.get::<Vec<usize>>("observations_history")?.filter(|ages| !ages.is_empty()).map(History::Ages),
            ..term
        })
    }
}
