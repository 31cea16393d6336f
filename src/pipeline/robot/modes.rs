//! Checks a robot's modes against each other and their policies, and works out what each wants of every joint.

use std::collections::HashSet;

use super::inputs::Inputs;
use super::parts::{Home, checked_rate};
use super::{Goal, JOINT_POSITIONS, Mode, OUTPUTS, Part, Policy, Quantity, Robot, outputs};
use crate::bundle::Port;
use crate::error::{Context, Result, bail, ensure};
use crate::robot::{self, PerJoint, RobotFile, nanoseconds};
use crate::sorting;

const USUAL_RATE: f64 = 50.0;
const USUAL_FADE: f64 = 0.2;
const USUAL_RAMP: f64 = 2.0;
const MOST_MODES: usize = 256;
pub(crate) const MOST_FEEDS: usize = 8;

/// The robot, its inputs and its rate.
pub(super) fn resolve(file: &RobotFile, home: &Home, warnings: &mut Vec<String>) -> Result<(Robot, Vec<Port>, f64)> {
    let (names, mut seen) = (Vec::from_iter(file.modes.keys().cloned()), HashSet::new());
    ensure!(!file.joints.is_empty(), InvalidFile, "`joints` is empty; list the robot's");
    if let Some(joint) = file.joints.iter().find(|joint| !seen.insert(*joint)) {
        bail!(InvalidFile, "`joints` has '{joint}' twice; list each once");
    }
    let feeds = file.feeds.iter().flatten();
    let is_within = names.len() <= MOST_MODES && feeds.clone().count() <= MOST_FEEDS;
    ensure!(is_within, LimitExceeded, "a robot has at most {MOST_MODES} modes and {MOST_FEEDS} feeds; remove some");
    let start = robot::find("mode", &file.start, &names).at("start")?;
    let on_fault = robot::find("mode", &file.on_fault, &names).at("on_fault")?;
    ensure!(
        file.modes[on_fault].damping.is_some(),
        InvalidFile,
        "on_fault: mode '{}' has no `damping`; nothing is computed while a fault stands, so name one that has",
        file.on_fault
    );

    let policy = |(name, mode): (&String, &robot::Mode)| {
        check_keys(mode).at(format_args!("mode '{name}'"))?;
        mode.policy.as_ref().map(|path| home.policy(name, path)).transpose()
    };
    let parts = file.modes.iter().map(policy).collect::<Result<Vec<_>>>()?;
    let rates =
        file.modes.values().zip(&parts).filter_map(|(mode, part)| mode.rate.or(part.as_ref()?.pipeline.frequency()));
    let rate = checked_rate(file.rate.or(rates.reduce(f64::max)).unwrap_or(USUAL_RATE))?;
    let inputs = Inputs::new(file, feeds.map(|(name, feed)| home.feed(name, feed)).collect::<Result<_>>()?)?;

    let mut resolver = Resolver { file, names: &names, rate, inputs, warnings };
    let resolve = |((name, mode), part)| resolver.mode(mode, part).at(format_args!("mode '{name}'"));
    let mut modes = file.modes.iter().zip(parts).map(resolve).collect::<Result<Vec<_>>>()?;
    let Inputs { ports, feeds, .. } = resolver.inputs;
    if let Some(feed) = feeds.iter().find(|feed| feed.links.is_empty()) {
        bail!(InvalidFile, "feed '{}' feeds nothing; name one of its outputs under a mode's `inputs`", feed.name);
    }
    modes[on_fault].is_allowed_from.fill(true);
    spread_needs(&mut modes, ports.len());

    let count = file.joints.len();
    let is_used = |quantity: Quantity| {
        let mut goals = modes.iter().flat_map(|mode| &mode.goals[quantity.of(0, count)..][..count]);
        !matches!(quantity, Quantity::Velocity | Quantity::Effort) || goals.any(|goal| *goal != Goal::Fixed(0.0))
    };
    let quantities = OUTPUTS.iter().map(|output| output.0).filter(|&quantity| is_used(quantity)).collect();
    let (joints, holding_gains) = (file.joints.clone(), Vec::new());
    let mut robot = Robot { joints, mode_names: names, modes, start, on_fault, quantities, holding_gains, feeds };
    robot.holding_gains = holding_gains_of(&robot, file, warnings)?;
    Ok((robot, ports, rate))
}

fn check_keys(mode: &robot::Mode) -> Result<()> {
    let (is_damping, is_pose, is_policy) = (mode.damping.is_some(), mode.pose.is_some(), mode.policy.is_some());
    let count = [is_damping, is_pose, is_policy].into_iter().filter(|&is| is).count();
    ensure!(count == 1, InvalidFile, "it needs exactly one of `damping`, `pose` and `policy`");
    let idle = [
        ("kp", mode.kp.is_some() && is_damping),
        ("kd", mode.kd.is_some() && is_damping),
        ("rate", mode.rate.is_some() && !is_policy),
        ("joints", mode.joints.is_some() && !is_policy),
        ("inputs", mode.inputs.is_some() && !is_policy),
        ("seconds", mode.seconds.is_some() && !is_pose && mode.then.is_none()),
    ];
    match idle.iter().find(|key| key.1) {
        Some((key, _)) => bail!(InvalidFile, "`{key}` would have no effect here; remove it"),
        None => Ok(()),
    }
}

/// A mode also needs the inputs of those that follow it by themselves.
fn spread_needs(modes: &mut [Mode], inputs: usize) {
    for mode in &mut *modes {
        mode.needs = vec![false; inputs];
        let sources = mode.policy.iter().flat_map(|policy| &policy.sources);
        for input in sources.flat_map(|source| source.inputs()).chain([JOINT_POSITIONS]) {
            mode.needs[input] = true;
        }
    }
    for first in 0..modes.len() {
        let chain = std::iter::successors(Some(first), |&mode| Some(modes[mode].then?.0)).take(modes.len());
        let needs = (0..inputs).map(|input| chain.clone().any(|mode| modes[mode].needs[input])).collect();
        modes[first].needs = needs;
    }
}

/// The numbers under a key, for each joint that has one.
fn numbers(key: &str, given: &Option<PerJoint>, joints: &[String]) -> Result<Vec<Option<Goal>>> {
    let Some(given) = given else { return Ok(vec![None; joints.len()]) };
    let numbers = given.spread(joints).at(key)?;
    for &number in numbers.iter().flatten() {
        let is_possible = (number as f32).is_finite() && (number >= 0.0 || key == "pose");
        ensure!(is_possible, InvalidFile, "{key}: it holds {number}; give finite numbers, and no negative gain");
    }
    Ok(numbers.into_iter().map(|number| Some(Goal::Fixed(number? as f32))).collect())
}

/// The file's gains; else those of the first pose, and else the constant ones of the first policy, that has some.
fn holding_gains_of(robot: &Robot, file: &RobotFile, warnings: &mut Vec<String>) -> Result<Vec<[f32; 2]>> {
    let (count, damping) = (robot.joints.len(), robot.safe_damping());
    let own = [numbers("kp", &file.kp, &robot.joints)?, numbers("kd", &file.kd, &robot.joints)?];
    let known = |mode: &Mode, goal: Option<Goal>| match goal? {
        Goal::Fixed(gain) => Some(gain),
        Goal::Driven { drive, element } => {
            let policy = mode.policy.as_ref()?;
            Some(policy.part.pipeline.0.constant_gains[policy.drives[drive].output].as_ref()?[element])
        }
        Goal::Measured | Goal::Held => None,
    };
    let mut modes = Vec::from_iter(&robot.modes);
    sorting::sort_by_key(&mut modes, |mode| mode.policy.is_some());
    let mut limp = Vec::new();
    let gains = Vec::from_iter((0..count).map(|joint| {
        let goals =
            |mode: &Mode| [Quantity::Kp, Quantity::Kd].map(|gain| known(mode, Some(mode.goals[gain.of(joint, count)])));
        let found = modes.iter().map(|mode| goals(mode)).find(|[kp, kd]| kp.is_some_and(|kp| kp > 0.0) && kd.is_some());
        let [kp, kd] = [0, 1].map(|gain| known(modes[0], own[gain][joint]).or(found.and_then(|found| found[gain])));
        if kp.is_none() && modes.iter().any(|mode| mode.goals[Quantity::Kp.of(joint, count)] == Goal::Held) {
            limp.push(robot.joints[joint].as_str());
        }
        [kp.unwrap_or(0.0), kd.unwrap_or(damping[joint] as f32)]
    }));
    if !limp.is_empty() {
        let joints = limp.join(", ");
        warnings.push(format!(
            "nothing gives gains to hold these joints with, so they are only damped: {joints}; add `kp` and `kd`"
        ));
    }
    Ok(gains)
}

struct Resolver<'a> {
    file: &'a RobotFile,
    names: &'a [String],
    rate: f64,
    inputs: Inputs<'a>,
    warnings: &'a mut Vec<String>,
}

impl Resolver<'_> {
    fn mode(&mut self, given: &robot::Mode, part: Option<Part>) -> Result<Mode> {
        let joints = &self.file.joints;
        let mut is_allowed_from = vec![given.from.is_none(); self.names.len()];
        for name in given.from.iter().flat_map(|names| names.all()) {
            is_allowed_from[robot::find("mode", name, self.names).at("from")?] = true;
        }
        let seconds = given.seconds.or(given.pose.as_ref().map(|_| USUAL_RAMP));
        let mut lasts_ns = seconds.map(|seconds| nanoseconds("seconds", seconds)).transpose()?;
        let ramp_ns = lasts_ns.filter(|_| given.pose.is_some());
        let fade_ns = nanoseconds("fade", given.fade.or(self.file.fade).unwrap_or(USUAL_FADE))?;

        let (mut goals, mut policy) = (numbers("pose", &given.pose, joints)?, None);
        goals.resize(OUTPUTS.len() * joints.len(), None);
        if let Some(part) = part {
            let (drives, driven) = outputs::drives(&part.pipeline, joints, given.joints.as_deref())?;
            let targets = [Quantity::Position, Quantity::Velocity, Quantity::Effort];
            ensure!(
                targets
                    .iter()
                    .any(|target| driven[target.of(0, joints.len())..][..joints.len()].iter().any(Option::is_some)),
                InvalidFile,
                "none of its outputs is of a kind such as target/joint/position; give it a recipe, with `spinal init`"
            );
            let every = self.every(given, &part)?;
            let motion = part.pipeline.0.outline.motion_frames;
            let period_ns = (1e9 / self.rate).round() as i64;
            lasts_ns = lasts_ns.or(motion.map(|frames| (frames as i64 * period_ns).saturating_mul(every as i64)));
            (goals, policy) = (driven, Some(Policy { sources: self.sources(given, &part)?, part, every, drives }));
        }
        let then = match (&given.then, lasts_ns) {
            (None, _) => None,
            (Some(next), Some(after_ns)) => Some((robot::find("mode", next, self.names).at("then")?, after_ns)),
            (Some(_), None) => bail!(InvalidFile, "it has `then`, but holds no motion that ends; add `seconds`"),
        };
        let (goals, fade_ns) = (self.completed(given, goals)?, fade_ns.min(ramp_ns.unwrap_or(i64::MAX)));
        Ok(Mode { is_allowed_from, then, fade_ns, ramp_ns, needs: Vec::new(), goals, policy })
    }

    fn every(&mut self, given: &robot::Mode, part: &Part) -> Result<u64> {
        let Some(own) = given.rate.or(part.pipeline.frequency()) else {
            if self.file.rate.is_none() {
                self.warnings
                    .push(format!("{} states no rate, so it runs at {} Hz; add `rate`", part.place, self.rate));
            }
            return Ok(1);
        };
        let ratio = self.rate / checked_rate(own)?;
        ensure!(
            (ratio / ratio.round() - 1.0).abs() < 0.01,
            InvalidFile,
            "it runs at {own} Hz and the robot at {} Hz; give the robot a `rate` that is a multiple of every policy's",
            self.rate
        );
        Ok(ratio.round() as u64)
    }

    fn sources(&mut self, given: &robot::Mode, part: &Part) -> Result<Vec<super::Source>> {
        let mut chosen = vec![None; part.pipeline.inputs().len()];
        for (name, value) in given.inputs.iter().flatten() {
            chosen[part.pipeline.find_input(name).at("inputs")?] = Some(value);
        }
        let source = |(port, chosen): (&Port, _)| {
            self.inputs.source(port, chosen, given.joints.as_deref()).at(format_args!("input '{}'", port.name))
        };
        part.pipeline.inputs().iter().zip(chosen).map(source).collect()
    }

    /// Adds gains to the targets that a mode has, and says what becomes of the joints that have none.
    fn completed(&self, given: &robot::Mode, goals: Vec<Option<Goal>>) -> Result<Vec<Goal>> {
        let (joints, zero) = (&self.file.joints, Goal::Fixed(0.0));
        let damping = numbers("damping", &given.damping, joints)?;
        let own = [numbers("kp", &given.kp, joints)?, numbers("kd", &given.kd, joints)?];
        let usual = [numbers("kp", &self.file.kp, joints)?, numbers("kd", &self.file.kd, joints)?];
        let mut complete = vec![zero; goals.len()];
        for (joint, name) in joints.iter().enumerate() {
            let [position, kp, kd, velocity, effort] = OUTPUTS.map(|output| goals[output.0.of(joint, joints.len())]);
            let (kp, kd) = (own[0][joint].or(kp), own[1][joint].or(kd));
            let [position, kp, kd] = match (position, velocity, effort) {
                _ if given.damping.is_some() => [Some(Goal::Measured), Some(zero), damping[joint]],
                (Some(_), ..) => [position, kp.or(usual[0][joint]), kd.or(usual[1][joint])],
                (_, Some(_), _) => [Some(Goal::Measured), Some(zero), kd.or(usual[1][joint])],
                (_, _, Some(_)) => [Some(Goal::Measured), Some(zero), kd.or(Some(zero))],
                _ => [None, kp, kd].map(|goal| goal.or(Some(Goal::Held))),
            };
            let (Some(position), Some(kp), Some(kd)) = (position, kp, kd) else {
                let key = if given.damping.is_some() {
                    "damping"
                } else if kp.is_none() {
                    "kp"
                } else {
                    "kd"
                };
                bail!(InvalidFile, "joint '{name}' has no `{key}`; add one to the mode");
            };
            for (output, goal) in
                OUTPUTS.iter().zip([position, kp, kd, velocity.unwrap_or(zero), effort.unwrap_or(zero)])
            {
                complete[output.0.of(joint, joints.len())] = goal;
            }
        }
        Ok(complete)
    }
}
