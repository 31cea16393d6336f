//! Unitree's `params/deploy.yaml`, which lies beside `exported/policy.onnx`.

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;

use super::{Action, History, HistoryOrder, Joint, Joints, Limits, Numbers, Recipe, Source, Term};
use crate::bundle::{self, Files, yaml};
use crate::error::{Context, Result, bail, ensure, error};

/// `stiffness` and `damping` are in the robot's order, and all else is in the policy's.
#[derive(Deserialize)]
struct Config {
    joint_ids_map: Vec<usize>,
    step_dt: Option<f64>,
    stiffness: Numbers,
    damping: Numbers,
    default_joint_pos: Numbers,
    #[serde(default)]
    commands: Value,
    actions: IndexMap<String, ActionTerm>,
    /// Terms and switches; or, for a model with several inputs, a group of those for each.
    observations: IndexMap<String, Value>,
}

#[derive(Deserialize)]
struct ActionTerm {
    clip: Option<Limits>,
    scale: Option<Numbers>,
    offset: Option<Numbers>,
    joint_ids: JointIds,
}

#[derive(Deserialize)]
struct ObservationTerm {
    params: Option<Params>,
    clip: Option<Limits>,
    scale: Option<Numbers>,
    history_length: Option<usize>,
}

#[derive(Default, Deserialize)]
struct Params {
    asset_cfg: Option<Asset>,
    period: Option<f64>,
}

#[derive(Deserialize)]
struct Asset {
    joint_ids: JointIds,
}

/// Positions among the policy's joints; or a Python slice, whose bounds may be null.
type JointIds = Option<Vec<Option<usize>>>;

const TERM_KEYS: [&str; 4] = ["params", "clip", "scale", "history_length"];

pub(super) fn read(data: &[u8], files: &Files, folder: &str) -> Result<(Recipe, String)> {
    let config: Config = yaml::parse(data)?;
    let (motors, root) = (&config.joint_ids_map, bundle::join(folder, ".."));
    let count = config.stiffness.0.len().max(super::motor_count(motors));
    // People also copy the two files into one folder.
    let (usual, beside) = (bundle::join(&root, "exported/policy.onnx"), bundle::join(folder, "policy.onnx"));
    let (model, root) =
        if !files.exists(&usual) && files.exists(&beside) { (beside, folder.into()) } else { (usual, root) };

    let mut recipe = Recipe {
        frequency: config.step_dt.map(f64::recip),
        policy_joints: Some(super::joints_at(motors)),
        default_pose: Some(super::in_robot_order("default_joint_pos", &config.default_joint_pos, motors, count)?),
        kp: Some(config.stiffness.clone()),
        kd: Some(config.damping.clone()),
        command_limits: config.command_limits().at("commands")?,
        action: config.action().at("actions")?,
        ..Recipe::new(model, Joints::Count(count))
    };
    let is_group = |entry: &Value| {
        entry.as_object().is_some_and(|keys| !keys.is_empty() && !TERM_KEYS.iter().any(|&key| keys.contains_key(key)))
    };
    if config.observations.values().any(is_group) {
        for (input, group) in &config.observations {
            config.add_terms(&mut recipe, group.as_object().into_iter().flatten(), Some(input))?;
        }
    } else {
        config.add_terms(&mut recipe, &config.observations, None)?;
    }
    Ok((recipe, root))
}

impl Config {
    fn add_terms<'a>(
        &self,
        recipe: &mut Recipe,
        entries: impl IntoIterator<Item = (&'a String, &'a Value)>,
        input: Option<&String>,
    ) -> Result<()> {
        let mut scale_first = false;
        for (name, entry) in entries {
            match name.as_str() {
                "scale_first" => scale_first = yaml::is_set(entry),
                "use_gym_history" if yaml::is_set(entry) => recipe.history_order = HistoryOrder::Frame,
                "use_gym_history" => {}
                _ => {
                    let term = self.term(name, entry).at(format_args!("the term '{name}'"))?;
                    recipe.observations.push(Term { scale_first, into: input.cloned(), ..term });
                }
            }
        }
        Ok(())
    }

    fn term(&self, name: &str, entry: &Value) -> Result<Term> {
        let source = match name {
            "base_ang_vel" => Some(Source::BaseAngularVelocity),
            "base_lin_vel" => Some(Source::BaseLinearVelocity),
            "projected_gravity" => Some(Source::ProjectedGravity),
            "velocity_commands" => Some(Source::VelocityCommand),
            "joint_pos" => Some(Source::JointPos),
            "joint_pos_rel" => Some(Source::JointPosRel),
            "joint_vel_rel" => Some(Source::JointVel),
            "last_action" => Some(Source::LastAction),
            "gait_phase" => Some(Source::Phase),
            _ => None,
        };
        let ObservationTerm { params, clip, scale, history_length } = typed(entry)?;
        let Params { asset_cfg, period } = params.unwrap_or_default();
        let mut term = Term { clip, scale, history: history_length.map(History::Length), ..Term::new(name, source) };
        match source {
            Some(Source::JointPos | Source::JointPosRel | Source::JointVel) => {
                term.joints = self.joints(asset_cfg.and_then(|asset| asset.joint_ids).as_deref())?;
            }
            // Unitree's reset advances it once, and its first tick again.
            Some(Source::Phase) => {
                (term.period, term.start) = (period, Some(2.0 * self.step_dt.unwrap_or(super::USUAL_FREQUENCY.recip())))
            }
            _ => {}
        }
        Ok(term)
    }

    /// The robot's joints that `ids` picks, unless that is all of the policy's.
    fn joints(&self, ids: Option<&[Option<usize>]>) -> Result<Option<Vec<Joint>>> {
        let count = self.joint_ids_map.len();
        let ids: Vec<usize> = match ids {
            None | Some([] | [None, None, None]) => return Ok(None),
            Some(&[start, end, step]) if [start, end, step].contains(&None) => {
                (start.unwrap_or(0)..end.unwrap_or(count).min(count)).step_by(step.unwrap_or(1).max(1)).collect()
            }
            Some(ids) => ids.iter().map(|id| id.unwrap_or(count)).collect(),
        };
        ensure!(
            ids.iter().all(|&id| id < count),
            InvalidFile,
            "joint_ids has an entry that is not from 0 to {}; correct it",
            count - 1
        );
        Ok(Some(ids.iter().map(|&id| Joint::Position(self.joint_ids_map[id])).collect()))
    }

    fn command_limits(&self) -> Result<Option<Limits>> {
        let ranges = &self.commands["base_velocity"]["ranges"];
        let range = |axis| Ok(Limits::spread(typed::<Option<Limits>>(&ranges[axis]).at(axis)?.as_ref(), 1)?[0]);
        let limits = ["lin_vel_x", "lin_vel_y", "ang_vel_z"].into_iter().map(range).collect::<Result<_>>()?;
        Ok(ranges.is_object().then_some(Limits(limits)))
    }

    /// The terms take the model's output one after another.
    fn action(&self) -> Result<Action> {
        let (mut joints, mut velocity_joints, mut scale, mut offset, mut clip) =
            <(Vec<_>, Vec<_>, Vec<_>, Vec<_>, Vec<_>)>::default();
        for (name, term) in &self.actions {
            let own = self
                .joints(term.joint_ids.as_deref())
                .at(name)?
                .unwrap_or_else(|| super::joints_at(&self.joint_ids_map));
            match name.as_str() {
                "JointPositionAction" => {}
                "JointVelocityAction" => velocity_joints.clone_from(&own),
                _ => bail!(
                    Unsupported,
                    "Spinal does not know the term '{name}'; use JointPositionAction or JointVelocityAction"
                ),
            }
            scale.extend(Numbers::spread(term.scale.as_ref(), 1.0, own.len()).at(format_args!("{name}.scale"))?);
            offset.extend(Numbers::spread(term.offset.as_ref(), 0.0, own.len()).at(format_args!("{name}.offset"))?);
            clip.extend(Limits::spread(term.clip.as_ref(), own.len()).at(format_args!("{name}.clip"))?);
            joints.extend(own);
        }
        Ok(Action {
            joints: Some(joints).filter(|joints| *joints != super::joints_at(&self.joint_ids_map)),
            scale: Some(Numbers(scale)),
            offset: Some(Numbers(offset)),
            target_clip: clip.iter().any(|&pair| pair != Limits::NONE).then_some(Limits(clip)),
            velocity_joints,
            ..Action::default()
        })
    }
}

fn typed<'a, T: Deserialize<'a>>(entry: &'a Value) -> Result<T> {
    T::deserialize(entry).map_err(|cause| error!(InvalidFile, "{cause}; correct the YAML there"))
}
