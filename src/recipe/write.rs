//! Writes a recipe as YAML, with a comment on each key.

use serde_json::{Value, json};

use super::{Joint, Recipe, Term};

const WIDTH: usize = 116;

/// Each key's comment, and an example to show if the recipe lacks the key.
const KEYS: [(&str, &str, Option<&str>); 15] = [
    ("spinal_recipe", "How a network sits on a robot. `spinal inspect` checks this file against the model.", None),
    ("model", "", None),
    ("frequency", "Ticks per second.", Some("50")),
    ("joints", "The robot's joints, in its own order: their names, or only their number.", None),
    ("policy_joints", "The same joints, or some of them, in the policy's order.", Some("[0, 1, 2]")),
    ("default_pose", "These three are in the robot's order. One number stands for all joints.", Some("0")),
    ("kp", "", Some("40")),
    ("kd", "", Some("1")),
    (
        "command_limits",
        "The velocity command (x, y, yaw) is clamped to these.",
        Some("[[-1, 1], [-0.5, 0.5], [-1, 1]]"),
    ),
    (
        "observations",
        "The model's input, term by term: clip(source - offset) * scale, for the last `history` ticks, oldest first.\n\
         A term's source is its name, unless it has a `source`:\n  \
         base_angular_velocity, base_linear_velocity, projected_gravity, velocity_command: 3 elements each\n  \
         joint_pos, joint_pos_rel, joint_vel, last_action: one element for each of the policy's joints\n  \
         phase, with a `period` in seconds: 2 elements\n  \
         zeros, or input (a port that you feed), with a `size`\n\
         For example: - {name: joint_vel, scale: 0.05, clip: [-100, 100], history: 5}",
        None,
    ),
    ("history_start", "What fills the history at the first tick: first (the first values) or zeros.", None),
    ("history_order", "How the history is laid out: term (term by term) or frame (tick by tick).", None),
    (
        "action",
        "A joint's target is clip(output) * scale + offset, within target_clip. The offset is the default pose unless given.",
        Some("{scale: 0.25}"),
    ),
    ("motion", "The model holds a motion. This body is compared with its row of `body_quat_w`.", None),
    ("feedback", "Each of these outputs of the model is one of its inputs at the next tick.", None),
];

impl Recipe {
    /// `model` is the model's path from the folder that the text will be saved in.
    pub fn to_yaml(&self, model: &str) -> String {
        let mut recipe = Self { model: model.into(), ..self.clone() };
        recipe.tidy();
        let (recipe, mut text) = (json!(recipe), String::new());
        let has_history = self.observations.iter().any(|term| term.ages().is_ok_and(|ages| ages != [0]));
        for (key, comment, example) in KEYS.into_iter().filter(|(key, ..)| has_history || !key.starts_with("history")) {
            let entry = match (&recipe[key], example) {
                (value, None) if is_absent(value) => continue,
                (value, Some(example)) if is_absent(value) => format!("# {key}: {example}\n"),
                (Value::Array(terms), _) if key == "observations" => {
                    let line = |(term, written): (&Term, &Value)| {
                        let note = if term.source().is_err() { "  # Not known: give it a `source`.\n" } else { "" };
                        format!("{note}  - {}\n", wrapped(&flow(written), 4, 6))
                    };
                    format!("{key}:\n{}", self.observations.iter().zip(terms).map(line).collect::<String>())
                }
                (Value::Object(entries), _) => {
                    let given = entries.iter().filter(|(_, value)| !is_absent(value));
                    let line = |(key, value): (&String, _)| {
                        format!("  {}: {}\n", word(key), wrapped(&flow(value), key.len() + 4, 4))
                    };
                    format!("{key}:\n{}", given.map(line).collect::<String>())
                }
                (value, _) => format!("{key}: {}\n", wrapped(&flow(value), key.len() + 2, 2)),
            };
            if !comment.is_empty() {
                text += &format!("\n# {}\n", comment.replace('\n', "\n# "));
            }
            text += &entry;
        }
        text.trim_start().into()
    }

    /// Names the joints that it can, and drops what a default says too.
    fn tidy(&mut self) {
        if self.positions(None).is_ok_and(|positions| positions.into_iter().eq(0..self.joints.len())) {
            self.policy_joints = None;
        }
        for term in &mut self.observations {
            term.source.take_if(|source| source.name() == term.name);
            term.scale.take_if(|scale| scale.0.iter().all(|&factor| factor == 1.0));
            term.history.take_if(|history| matches!(history, super::History::Length(..=1)));
        }
        let lists = self
            .observations
            .iter_mut()
            .map(|term| &mut term.joints)
            .chain([&mut self.policy_joints, &mut self.action.joints]);
        for joint in lists.flatten().flatten().chain(&mut self.action.velocity_joints) {
            if let Joint::Position(position) = joint
                && let Some(name) = self.joints.names().get(*position).filter(|name| !name.is_empty())
            {
                *joint = Joint::Name(name.clone());
            }
        }
    }
}

fn is_absent(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(entries) => entries.values().all(is_absent),
        _ => false,
    }
}

/// In YAML's flow style, cut wherever a line may end.
fn flow(value: &Value) -> Vec<String> {
    let (brackets, items): (_, Vec<Vec<String>>) = match value {
        Value::Array(items) => (['[', ']'], items.iter().map(flow).collect()),
        Value::Object(entries) => {
            let entry = |(key, value): (&String, _)| {
                let mut parts = flow(value);
                parts[0].insert_str(0, &format!("{}: ", word(key)));
                parts
            };
            (['{', '}'], entries.iter().filter(|(_, value)| !is_absent(value)).map(entry).collect())
        }
        Value::String(text) => return vec![word(text)],
        other => return vec![other.to_string().trim_end_matches(".0").into()],
    };
    let mut parts: Vec<String> = items.concat();
    if parts.is_empty() {
        parts.push(String::new());
    }
    let last = parts.len() - 1;
    parts[0].insert(0, brackets[0]);
    parts[last].push(brackets[1]);
    parts
}

fn wrapped(parts: &[String], mut column: usize, indent: usize) -> String {
    let mut text = String::new();
    for (nth, part) in parts.iter().enumerate() {
        if nth > 0 && column + part.len() > WIDTH {
            text += &format!(",\n{:indent$}", "");
            column = indent;
        } else if nth > 0 {
            text += ", ";
        }
        text += part;
        column += part.len() + 2;
    }
    text
}

/// Text, quoted unless YAML is sure to read it as the same text.
fn word(text: &str) -> String {
    const RESERVED: [&str; 12] =
        ["y", "n", "yes", "no", "on", "off", "true", "false", "null", "inf", "infinity", "nan"];
    let is_plain = text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-./".contains(letter))
        && !RESERVED.contains(&text.to_lowercase().as_str());
    if is_plain || text.trim_start_matches('-') == ".inf" { text.into() } else { json!(text).to_string() }
}
