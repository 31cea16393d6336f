//! The configs of unitree_rl_gym, under `deploy/deploy_mujoco` and `deploy/deploy_real`. Its code fixes the terms.

use serde::Deserialize;

use super::{Action, Joints, Limits, Numbers, Recipe, Source, Term};
use crate::bundle::{self, Files, yaml};
use crate::error::{Context, Result, ensure};

#[derive(Deserialize)]
struct Config {
    policy_path: String,
    num_actions: usize,
    num_obs: Option<usize>,
    kps: Numbers,
    kds: Numbers,
    default_angles: Numbers,
    ang_vel_scale: Numbers,
    dof_pos_scale: Numbers,
    dof_vel_scale: Numbers,
    cmd_scale: Numbers,
    action_scale: Numbers,
    simulation_dt: Option<f64>,
    control_decimation: Option<f64>,
    // The rest is for a real robot, whose other joints are held.
    control_dt: Option<f64>,
    max_cmd: Option<Numbers>,
    leg_joint2motor_idx: Option<Vec<usize>>,
    #[serde(default)]
    arm_waist_joint2motor_idx: Vec<usize>,
    arm_waist_kps: Option<Numbers>,
    arm_waist_kds: Option<Numbers>,
    arm_waist_target: Option<Numbers>,
}

const ROOT_MARK: &str = "{LEGGED_GYM_ROOT_DIR}/";
const GAIT_SECONDS: f64 = 0.8;

pub(super) fn read(data: &[u8], files: &Files, folder: &str) -> Result<(Recipe, String)> {
    let config: Config = yaml::parse(data)?;
    super::check_joint_count(config.num_actions)?;
    let legs = config.leg_joint2motor_idx.clone().unwrap_or_else(|| (0..config.num_actions).collect());
    let (held, (model, root)) = (&config.arm_waist_joint2motor_idx, config.model(files, folder));
    let motors = [&legs[..], held].concat();
    let count = super::motor_count(&motors);
    let by_motor = |key: &str, of_legs: &Numbers, of_held: &Option<Numbers>| {
        ensure!(held.is_empty() || of_held.is_some(), InvalidFile, "the arms and the waist lack their {key}; add them");
        let numbers = [
            Numbers::spread(Some(of_legs), 0.0, legs.len()).at(key)?,
            Numbers::spread(of_held.as_ref(), 0.0, held.len()).at(key)?,
        ];
        super::in_robot_order(key, &Numbers(numbers.concat()), &motors, count).map(Some)
    };

    let period =
        config.control_dt.or(config.simulation_dt.zip(config.control_decimation).map(|(step, count)| step * count));
    let scaled = |source: Source, scale: Option<&Numbers>| Term {
        scale: scale.cloned(),
        ..Term::new(&source.name(), Some(source))
    };
    let mut observations = vec![
        scaled(Source::BaseAngularVelocity, Some(&config.ang_vel_scale)),
        scaled(Source::ProjectedGravity, None),
        scaled(Source::VelocityCommand, Some(&config.cmd_scale)),
        scaled(Source::JointPosRel, Some(&config.dof_pos_scale)),
        scaled(Source::JointVel, Some(&config.dof_vel_scale)),
        scaled(Source::LastAction, None),
    ];
    // A policy that was trained without the gait's clock has two elements less.
    if config.num_obs != Some(9 + 3 * legs.len()) {
        let start = period.or(Some(super::USUAL_FREQUENCY.recip()));
        observations.push(Term { period: Some(GAIT_SECONDS), start, ..scaled(Source::Phase, None) });
    }
    let recipe = Recipe {
        frequency: period.map(f64::recip),
        policy_joints: config.leg_joint2motor_idx.as_deref().map(super::joints_at),
        default_pose: by_motor("default angles", &config.default_angles, &config.arm_waist_target)?,
        kp: by_motor("kps", &config.kps, &config.arm_waist_kps)?,
        kd: by_motor("kds", &config.kds, &config.arm_waist_kds)?,
        // A stick reaches no further than this.
        command_limits: config.max_cmd.as_ref().map(|most| Limits(most.0.iter().map(|&most| [-most, most]).collect())),
        observations,
        action: Action { scale: Some(config.action_scale.clone()), ..Action::default() },
        ..Recipe::new(model, Joints::Count(count))
    };
    Ok((recipe, root))
}

impl Config {
    /// The model, and the folder that its path starts from.
    fn model(&self, files: &Files, folder: &str) -> (String, String) {
        let path = self.policy_path.replace('\\', "/");
        let (relative, name) =
            (path.strip_prefix(ROOT_MARK).unwrap_or(&path), path.rsplit('/').next().unwrap_or_default());
        let from = |root: String| (bundle::join(&root, relative), root);
        let usual = from(bundle::join(folder, "../../.."));
        let nearby = bundle::ancestors(folder).filter(|_| !relative.starts_with('/')).map(from);
        let mut places = [usual.clone()].into_iter().chain(nearby).chain([(bundle::join(folder, name), folder.into())]);
        places.find(|(model, _)| files.exists(model)).unwrap_or(usual)
    }
}
