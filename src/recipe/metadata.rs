//! What mjlab and BeyondMimic write into an ONNX model's metadata. Lists are parted by commas, and nest by semicolons.

use super::{Action, History, HistoryOrder, Joints, Limits, Motion, Numbers, Recipe, Source, Term};
use crate::bundle::Metadata;
use crate::error::{Context, Result, ensure, error};

pub(crate) fn has_recipe(metadata: &Metadata) -> bool {
    metadata.contains_key("observation_names") && metadata.contains_key("joint_names")
}

/// In the order of the model's actions; none if it gives none.
pub(crate) fn joint_names(metadata: &Metadata) -> Vec<String> {
    let names = ["joint_names", "dof_names"].into_iter().find_map(|key| list(metadata, key));
    names.unwrap_or_default().into_iter().map(String::from).collect()
}

/// Its kp and kd, as far as it has them.
pub(crate) fn joint_gains(metadata: &Metadata) -> [Option<Numbers>; 2] {
    [["joint_stiffness", "kp"], ["joint_damping", "kd"]]
        .map(|keys| keys.into_iter().find_map(|key| numbers(metadata, key).ok()))
}

pub(super) fn read(metadata: &Metadata, model: &str) -> Result<Recipe> {
    let commands = list(metadata, "command_names").unwrap_or_default();
    let motion = commands.contains(&"motion").then(|| motion(metadata)).transpose()?;
    let command = match commands[..] {
        ["motion"] => Some(Source::Motion),
        ["twist" | "base_velocity"] => Some(Source::VelocityCommand),
        _ => None,
    };
    let term = |name: &&str| {
        let source = match *name {
            "base_lin_vel" => Some(Source::BaseLinearVelocity),
            "base_ang_vel" => Some(Source::BaseAngularVelocity),
            "projected_gravity" => Some(Source::ProjectedGravity),
            "joint_pos" => Some(Source::JointPosRel),
            "joint_vel" => Some(Source::JointVel),
            "actions" => Some(Source::LastAction),
            "command" => command,
            "motion_anchor_ori_b" => Some(Source::AnchorOrientation),
            _ => None,
        };
        Term::new(name, source)
    };
    let mut observations: Vec<Term> = required(metadata, "observation_names")?.iter().map(term).collect();

    let (count, mut history_order) = (observations.len(), HistoryOrder::Term);
    for (term, scale) in observations.iter_mut().zip(for_each_term(metadata, "observation_terms_scale", count)?) {
        term.scale = Some(scale);
    }
    for (term, clip) in observations.iter_mut().zip(for_each_term(metadata, "observation_terms_clip", count)?) {
        let limits = Limits::try_from(clip).map_err(|cause| error!(InvalidFile, "observation_terms_clip: {cause}"))?;
        term.clip = Some(limits).filter(|limits| limits.0 != [Limits::NONE]);
    }
    for key in ["observation_history_lengths", "observation_terms_history_length"] {
        for (term, length) in observations.iter_mut().zip(for_each_term(metadata, key, count)?) {
            term.history = Some(length.0[0] as usize).filter(|&length| length > 1).map(History::Length);
        }
    }
    // Terms that keep their axis of time are joined frame by frame.
    let flattened = for_each_term(metadata, "observation_terms_flatten_history_dim", count)?;
    if observations.iter().zip(flattened).any(|(term, is_flat)| term.history.is_some() && is_flat.0 == [0.0]) {
        history_order = HistoryOrder::Frame;
    }

    Ok(Recipe {
        default_pose: Some(numbers(metadata, "default_joint_pos")?),
        kp: Some(numbers(metadata, "joint_stiffness")?),
        kd: Some(numbers(metadata, "joint_damping")?),
        observations,
        history_order,
        action: Action { scale: Some(numbers(metadata, "action_scale")?), ..Action::default() },
        motion,
        ..Recipe::new(model.into(), Joints::Names(joint_names(metadata)))
    })
}

fn motion(metadata: &Metadata) -> Result<Motion> {
    let anchor_body = required(metadata, "anchor_body_name")?.concat();
    let position = required(metadata, "body_names")?.iter().position(|&body| body == anchor_body);
    let absent = || error!(InvalidFile, "body_names lacks the anchor '{anchor_body}'; export the model again");
    Ok(Motion { anchor_index: position.ok_or_else(absent)?, anchor_body })
}

/// Some exporters write their lists as JSON.
fn list<'a>(metadata: &'a Metadata, key: &str) -> Option<Vec<&'a str>> {
    let text = metadata.get(key)?.trim().trim_matches(['[', ']']);
    Some(text.split_terminator(',').map(|item| item.trim().trim_matches(['"', '\''])).collect())
}

fn required<'a>(metadata: &'a Metadata, key: &str) -> Result<Vec<&'a str>> {
    list(metadata, key)
        .ok_or_else(|| error!(InvalidFile, "it lacks `{key}`; export the model again, or write a recipe"))
}

fn numbers(metadata: &Metadata, key: &str) -> Result<Numbers> {
    required(metadata, key)?.into_iter().map(number).collect::<Result<_>>().map(Numbers).at(key)
}

/// Empty if the key is absent.
fn for_each_term(metadata: &Metadata, key: &str, count: usize) -> Result<Vec<Numbers>> {
    let Some(entries) = list(metadata, key) else { return Ok(Vec::new()) };
    ensure!(
        entries.len() == count,
        InvalidFile,
        "{key} has {} entries for {count} terms; export the model again",
        entries.len()
    );
    entries.iter().map(|entry| entry.split(';').map(number).collect::<Result<_>>().map(Numbers).at(key)).collect()
}

fn number(text: &str) -> Result<f64> {
    match text.trim() {
        "True" | "False" => Ok(u8::from(text.trim() == "True").into()),
        text => text.parse().map_err(|_| error!(InvalidFile, "'{text}' is no number; export the model again")),
    }
}
