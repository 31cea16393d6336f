//! The guards that a pipeline starts with: a robot's own, and those of a file's `guards` section.

use std::time::Duration;

use super::{Action, Guards, Values};
use crate::bundle::{Port, Role};
use crate::error::{Context, Result, bail, ensure, error};
use crate::instance::ports::Side;
use crate::pipeline::{OUTPUTS, Pipeline, Quantity, Robot, robot_port};
use crate::robot::{Bound, GuardSection, InputRules, NamedGuards, OutputRules, PerJoint, nanoseconds};

impl Guards {
    /// Loading calls this too, so that a mistake in the section is refused there.
    pub(crate) fn from_file(pipeline: &Pipeline) -> Result<Self> {
        let mut guards = Self::plain(pipeline);
        if let Some(robot) = pipeline.robot() {
            guards.add_robots_own(robot)?;
        }
        if let Some(NamedGuards { place, joints, section }) = pipeline.guard_section() {
            Applier { guards: &mut guards, pipeline, joints }.apply(section).at("guards").at(place)?;
            let has_period = guards.settings.period_ns.is_some();
            ensure!(
                has_period || !guards.settings.outputs.iter().any(|output| output.needs_past()),
                InvalidFile,
                "{place}: guards: rates and blends need a period; add a frequency to the description, or a rate to the recipe"
            );
        }
        Ok(guards)
    }

    /// A robot's safe values are its `on_fault` mode, so that even a reader of a hung loop gets that.
    fn add_robots_own(&mut self, robot: &Robot) -> Result<()> {
        for (output, quantity) in robot.quantities.iter().enumerate() {
            match quantity {
                Quantity::Position => continue,
                Quantity::Kd => self.safe_values(output, Some(Values::Each(&robot.safe_damping()))),
                _ => self.safe_values(output, Some(Values::All(0.0))),
            }?;
        }
        let mode = Vec::from_iter((0..robot.modes.len()).map(|mode| f64::from(mode == robot.on_fault)));
        self.safe_values(robot.quantities.len(), Some(Values::Each(&mode)))?;
        for feed in &robot.feeds {
            let action = if feed.max_age_ns > 0 { Action::Latch } else { Action::Off };
            for &(_, input) in &feed.links {
                self.max_input_age(input, Duration::from_nanos(feed.max_age_ns as u64), action)?;
            }
        }
        Ok(())
    }
}

fn action(word: Option<&String>, usual: Action) -> Result<Action> {
    Ok(match word.map(String::as_str) {
        None => usual,
        Some("off") => Action::Off,
        Some("clamp") => Action::Clamp,
        Some("skip") => Action::Skip,
        Some("latch") => Action::Latch,
        Some(other) => bail!(InvalidFile, "'{other}' is no action; choose off, clamp, skip or latch"),
    })
}

fn bound(given: &Bound, usual: Action) -> Result<(f64, Action)> {
    match given {
        Bound::Usual(limit) => Ok((*limit, usual)),
        Bound::Acting { limit, action: word } => Ok((*limit, action(Some(word), usual)?)),
    }
}

fn duration(key: &str, seconds: f64) -> Result<Duration> {
    nanoseconds(key, seconds).map(|time| Duration::from_nanos(time as u64))
}

/// An age of 0 is no limit.
fn age(key: &str, given: &Bound) -> Result<(Duration, Action)> {
    let (seconds, action) = bound(given, Action::Latch).at(key)?;
    Ok((duration(key, seconds)?, if seconds == 0.0 { Action::Off } else { action }))
}

struct Applier<'a> {
    guards: &'a mut Guards,
    pipeline: &'a Pipeline,
    joints: &'a [String],
}

impl Applier<'_> {
    fn apply(&mut self, section: &GuardSection) -> Result<()> {
        for (key, given, of_commands) in
            [("max_input_age", &section.max_input_age, false), ("max_command_age", &section.max_command_age, true)]
        {
            let Some((age, action)) = given.as_ref().map(|given| age(key, given)).transpose()? else { continue };
            for input in self.find_all(Side::Input, |port| port.is_command() == of_commands && port.role() != Role::Fed)
            {
                self.guards.max_input_age(input, age, action)?;
            }
        }
        if let Some(given) = &section.max_tilt {
            let (radians, action) = bound(given, Action::Latch).at("max_tilt")?;
            for input in self.base_rotations().at("max_tilt")? {
                self.guards.max_tilt(input, radians, None, action).at("max_tilt")?;
            }
        }
        if let Some(given) = &section.unit_length {
            let (tolerance, action) = bound(given, Action::Skip).at("unit_length")?;
            for input in self.base_rotations().at("unit_length")? {
                self.guards.unit_length(input, tolerance, action).at("unit_length")?;
            }
        }
        if let Some(given) = &section.max_output_age {
            let (age, action) = age("max_output_age", given)?;
            self.guards.max_output_age(age, action);
        }
        if let Some(given) = &section.max_misses {
            let (count, action) = bound(given, Action::Latch).at("max_misses")?;
            ensure!(f64::from(count as u32) == count, InvalidFile, "`max_misses` is {count}; give a count");
            self.guards.max_misses(count as u32, action);
        }
        self.guards.non_finite_state(action(section.non_finite_state.as_ref(), Action::Skip).at("non_finite_state")?);
        self.guards.failed_tick(action(section.failed_tick.as_ref(), Action::Skip).at("failed_tick")?)?;
        for (name, rules) in section.inputs.iter().flatten() {
            self.find(Side::Input, name)?.into_iter().try_for_each(|input| self.input(input, rules)).at(name)?;
        }
        for (name, rules) in section.outputs.iter().flatten() {
            self.find(Side::Output, name)?.into_iter().try_for_each(|output| self.output(output, rules)).at(name)?;
        }
        Ok(())
    }

    fn find_all(&self, side: Side, is_wanted: impl Fn(&Port) -> bool) -> Vec<usize> {
        side.ports(self.pipeline).iter().enumerate().filter(|(_, port)| is_wanted(port)).map(|it| it.0).collect()
    }

    /// Those of other bodies serve only where there is none of the base's.
    fn base_rotations(&self) -> Result<Vec<usize>> {
        let is_rotation = |port: &Port| matches!(port.role(), Role::Rotation | Role::Pose) && !port.is_command();
        let found = [true, false].map(|must_be_base| {
            self.find_all(Side::Input, |port| is_rotation(port) && (port.body().is_none() || !must_be_base))
        });
        let none = || error!(InvalidFile, "no input is of a kind that is a rotation; name one under `inputs`");
        found.into_iter().find(|inputs| !inputs.is_empty()).ok_or_else(none)
    }

    /// A name that a robot's port has means every port of that role, so that one section fits many pipelines.
    fn find(&self, side: Side, name: &str) -> Result<Vec<usize>> {
        let (own, usual) = match side {
            Side::Input => (self.pipeline.find_input(name), robot_port(name)),
            Side::Output => {
                (self.pipeline.find_output(name), OUTPUTS.iter().find(|it| it.2 == name).map(|it| (it.1, true)))
            }
        };
        let is_labelled = side.ports(self.pipeline).iter().any(|port| port.role().is_of_joints());
        match (own, usual) {
            (Ok(port), _) => Ok(vec![port]),
            (Err(_), Some((role, is_command))) if is_labelled => Ok(self.find_all(side, |port| {
                port.role() == role && (side == Side::Output || port.is_command() == is_command)
            })),
            (Err(error), _) => Err(error),
        }
    }

    /// A number for each of the port's elements. `absent` stands in where a map names none.
    fn values(&self, port: &Port, key: &str, given: &PerJoint, absent: Option<f64>) -> Result<Vec<f64>> {
        let own = port.axes.iter().rev().map(|axis| &axis.names[..]).find(|names| !names.is_empty());
        let names = Some(self.joints).filter(|joints| !joints.is_empty() && port.role().is_of_joints()).or(own);
        let spread = match (given, names) {
            (PerJoint::InOrder(one), _) if one.len() == 1 => Values::All(one[0]).spread(port),
            (PerJoint::InOrder(each), None) => Values::Each(each).spread(port),
            (PerJoint::Named(_), None) => {
                Err(error!(InvalidFile, "its elements have no names; give a list, or add `joints`"))
            }
            (_, Some(names)) => {
                let is_needed = |name: &String| own.is_none_or(|own| own.contains(name));
                let complete = |(name, number): (&String, Option<f64>)| {
                    let missing = || error!(InvalidFile, "it lacks '{name}'; add that, or `others`");
                    number.or(absent).or((!is_needed(name)).then_some(0.0)).ok_or_else(missing)
                };
                let numbers =
                    names.iter().zip(given.spread(names).at(key)?).map(complete).collect::<Result<Vec<_>>>().at(key)?;
                let names = Vec::from_iter(names.iter().map(String::as_str));
                if own.is_some() {
                    Values::Named(&names, &numbers).spread(port)
                } else {
                    Values::Each(&numbers).spread(port)
                }
            }
        };
        Ok(spread.at(key)?.into_iter().map(|real| real.0).collect())
    }

    fn limits(
        &self,
        port: &Port,
        lowest: &Option<PerJoint>,
        highest: &Option<PerJoint>,
    ) -> Result<Option<[Vec<f64>; 2]>> {
        let side = |key, given: &Option<PerJoint>, open: f64| {
            self.values(port, key, given.as_ref().unwrap_or(&PerJoint::InOrder(vec![open])), Some(open))
        };
        let both = || Ok([side("lowest", lowest, f64::NEG_INFINITY)?, side("highest", highest, f64::INFINITY)?]);
        (lowest.is_some() || highest.is_some()).then(both).transpose()
    }

    fn input(&mut self, input: usize, rules: &InputRules) -> Result<()> {
        if let Some([lowest, highest]) = self.limits(&self.pipeline.inputs()[input], &rules.lowest, &rules.highest)? {
            let action = action(rules.action.as_ref(), Action::Skip)?;
            self.guards.input_limits(input, Values::Each(&lowest), Values::Each(&highest), action)?;
        }
        if let Some(given) = &rules.max_age {
            let (age, action) = age("max_age", given)?;
            self.guards.max_input_age(input, age, action)?;
        }
        if let Some(given) = &rules.max_tilt {
            let (radians, action) = bound(given, Action::Latch)?;
            self.guards.max_tilt(input, radians, None, action)?;
        }
        self.guards.non_finite_input(input, action(rules.non_finite.as_ref(), Action::Skip)?).map(drop)
    }

    fn output(&mut self, output: usize, rules: &OutputRules) -> Result<()> {
        let port = &self.pipeline.outputs()[output];
        ensure!(port.role() != Role::Mode, InvalidFile, "the mode takes no guards; remove them");
        if let Some([lowest, highest]) = self.limits(port, &rules.lowest, &rules.highest)? {
            let action = action(rules.action.as_ref(), Action::Clamp)?;
            self.guards.limits(output, Values::Each(&lowest), Values::Each(&highest), action)?;
        }
        if let Some(given) = &rules.max_rate {
            let rates = self.values(port, "max_rate", given, Some(f64::INFINITY))?;
            self.guards.rate_limit(output, Values::Each(&rates), action(rules.rate_action.as_ref(), Action::Clamp)?)?;
        }
        if let Some(given) = &rules.safe {
            let safe = self.values(port, "safe", given, None)?;
            self.guards.safe_values(output, Some(Values::Each(&safe)))?;
        }
        ensure!(
            rules.blend.is_some() || rules.blend_from.is_none(),
            InvalidFile,
            "`blend_from` needs `blend`; add that"
        );
        if let Some(time) = rules.blend.map(|seconds| duration("blend", seconds)).transpose()? {
            let pose =
                rules.blend_from.as_ref().map(|given| self.values(port, "blend_from", given, None)).transpose()?;
            let measured =
                self.find_all(Side::Input, |input| input.role() == Role::JointPosition && !input.is_command());
            match measured.first().filter(|_| pose.is_none() && port.role() == Role::JointPosition) {
                Some(&input) => self.guards.blend_from_input(output, time, input),
                None => self.guards.blend(output, time, pose.as_deref().map(Values::Each)),
            }?;
        }
        self.guards.non_finite_output(output, action(rules.non_finite.as_ref(), Action::Skip)?).map(drop)
    }
}
