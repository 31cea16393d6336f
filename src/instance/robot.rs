//! A robot's tick: the present mode's policy, and a cross-fade to what the mode wants from what last left.

use std::fmt;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::cpu;
use super::fault::Breach;
use super::guards::{ActiveGuards, Settings};
use super::pace::Pace;
use super::state::State;
use crate::backend::Machine;
use crate::error::{Result, bail};
use crate::pipeline::{Goal, JOINT_POSITIONS, Mode, OUTPUTS, Policy, Quantity, Robot, Source};
use crate::telemetry::touched;
use crate::tensor::DType;

/// Snapshots hold it as it is.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Progress {
    mode: u64,
    /// The good ticks in this mode, and their time.
    ticks: u64,
    elapsed_ns: i64,
    /// The time since the cross-fade began. It begins again whenever the outputs come back.
    faded_ns: i64,
}

/// The first two have every quantity of every joint.
#[derive(Clone)]
struct Values {
    wanted: Box<[f32]>,
    origin: Box<[f32]>,
    /// The policy's drives as it last gave them, which serve until it runs again.
    actions: Box<[f32]>,
}

pub(super) struct Executor {
    /// It has the robot's ports and applies its guards, but computes nothing.
    pub ports: cpu::Executor,
    robot: Arc<Robot>,
    /// By mode.
    policies: Vec<Option<cpu::Executor>>,
    progress: Progress,
    values: Values,
    /// Those of the tick in progress.
    next: Values,
}

fn float(bytes: &[u8], element: usize) -> f32 {
    DType::F32.get(bytes, element) as f32
}

impl Executor {
    pub fn new(robot: &Arc<Robot>, ports: cpu::Executor) -> Result<Self> {
        let executor = |Policy { part, .. }: &Policy| match part.pipeline.machine()? {
            Machine::Cpu(machine) => Ok(cpu::Executor::new(&part.pipeline, machine)),
            Machine::Cuda(_) => bail!(Internal, "a robot's policy is on a GPU"),
        };
        let policies = robot.modes.iter().map(|mode| mode.policy.as_ref().map(executor).transpose());
        let actions = |policy: &Policy| {
            policy.drives.iter().map(|drive| policy.part.pipeline.outputs()[drive.output].element_count()).sum()
        };
        let (all, actions) = (OUTPUTS.len() * robot.joints.len(), robot.policies().map(actions).max().unwrap_or(0));
        let values = Values { wanted: touched(all), origin: touched(all), actions: touched(actions) };
        Ok(Self {
            ports,
            robot: Arc::clone(robot),
            policies: policies.collect::<Result<_>>()?,
            progress: Progress { mode: robot.start as u64, ..Progress::zeroed() },
            next: values.clone(),
            values,
        })
    }

    pub fn mode(&self) -> usize {
        self.progress.mode as usize
    }

    /// The robot's taps are those of its policies, one mode after another.
    pub fn tap(&self, tap: usize, mode: usize) -> Option<&[u8]> {
        let earlier = self.robot.modes[..mode].iter().flat_map(|mode| &mode.policy);
        let own = tap.checked_sub(earlier.map(|policy| policy.part.pipeline.taps().len()).sum())?;
        let (pipeline, executor) =
            (&self.robot.modes[mode].policy.as_ref()?.part.pipeline, self.policies[mode].as_ref()?);
        (own < pipeline.taps().len()).then(|| executor.tap(pipeline, own))
    }

    /// Starts a mode from its beginning.
    pub fn enter(&mut self, mode: usize) {
        self.progress = Progress { mode: mode as u64, ..Progress::zeroed() };
        if let Some(policy) = &mut self.policies[mode] {
            policy.reset();
        }
    }

    pub fn reset(&mut self) {
        self.ports.reset();
        self.enter(self.robot.start);
    }

    /// Whether the present mode has a policy that runs at this tick.
    fn is_due(&self) -> bool {
        self.robot.modes[self.mode()]
            .policy
            .as_ref()
            .is_some_and(|policy| self.progress.ticks.is_multiple_of(policy.every))
    }

    /// A mode's policy, with the robot's inputs handed on to it.
    fn fed_policy(&mut self, mode: usize) -> Option<&mut cpu::Executor> {
        let (policy, executor) = (self.robot.modes[mode].policy.as_ref()?, self.policies[mode].as_mut()?);
        for (input, (source, port)) in policy.sources.iter().zip(policy.part.pipeline.inputs()).enumerate() {
            let bytes = executor.write(input);
            match source {
                Source::Whole(own) => bytes.copy_from_slice(self.ports.input(*own)),
                Source::Constant(constant) => bytes.copy_from_slice(constant),
                Source::Elements(elements) => {
                    for (element, &(own, place)) in elements.iter().enumerate() {
                        port.dtype.put(bytes, element, DType::F32.get(self.ports.input(own), place));
                    }
                }
            }
        }
        Some(executor)
    }

    #[inline(never)]
    pub fn compute(
        &mut self,
        guards: &ActiveGuards,
        state: &mut State,
        log: &mut dyn FnMut(fmt::Arguments<'_>),
    ) -> Result<(), Breach> {
        self.ports.compute(guards, state, log)?;
        let Some(policy) = self.is_due().then(|| self.fed_policy(self.mode())).flatten() else { return Ok(()) };
        let result = policy.run(&guards.settings, log);
        let (segments_changed, failure) = (policy.segments_changed, result.is_err().then(|| policy.failure.clone()));
        self.ports.segments_changed = segments_changed;
        if let Some(failure) = failure {
            self.ports.failure = failure;
        }
        result
    }

    #[inline(never)]
    pub fn commit(&mut self, guards: &ActiveGuards, state: &mut State, pace: &Pace) -> Result<(), Breach> {
        let (mode, is_due) = (self.mode(), self.is_due());
        let is_finite = match self.policies[mode].as_ref().filter(|_| is_due) {
            // The robot has no feedback of its own for the breach to name.
            Some(policy) => {
                policy.check_feedback(&guards.settings).map_err(|breach| Breach { port: None, ..breach })?
            }
            None => true,
        };
        let faded_ns = self.stage(state, pace);
        self.ports.commit(guards, state, pace)?;

        if let Some(policy) = self.policies[mode].as_mut().filter(|_| is_due) {
            policy.commit_feedback(is_finite, state);
        }
        std::mem::swap(&mut self.values, &mut self.next);
        let Progress { ticks, elapsed_ns, .. } = self.progress;
        let elapsed_ns = elapsed_ns.saturating_add(pace.period_ns);
        self.progress = Progress { ticks: ticks.wrapping_add(1), elapsed_ns, faded_ns, ..self.progress };
        let Mode { then, ramp_ns, .. } = self.robot.modes[mode];
        // Switching now, and not at the next tick, lets a loop warm the next policy.
        if let Some((next, after_ns)) = then
            && (if ramp_ns.is_some() { faded_ns } else { elapsed_ns }).saturating_add(pace.period_ns / 2) >= after_ns
        {
            self.enter(next);
        }
        Ok(())
    }

    /// Writes the robot's outputs and `next`, and returns how far the cross-fade has then come.
    #[inline(never)]
    fn stage(&mut self, state: &State, pace: &Pace) -> i64 {
        let is_new = self.progress.ticks == 0 || state.interlock.next_blend.is_some();
        self.take_actions();
        self.next.wanted.copy_from_slice(&self.values.wanted);
        self.next.origin.copy_from_slice(&self.values.origin);
        if is_new {
            self.begin_fade(state);
        }
        self.find_wanted(pace);

        let (robot, faded_ns) =
            (&*self.robot, if is_new { 0 } else { self.progress.faded_ns }.saturating_add(pace.period_ns));
        let (mode, joints) = (self.progress.mode as usize, robot.joints.len());
        let Mode { fade_ns, ramp_ns, .. } = robot.modes[mode];
        for (output, &quantity) in robot.quantities.iter().enumerate() {
            let duration_ns = ramp_ns.filter(|_| quantity == Quantity::Position).unwrap_or(fade_ns);
            let (left, bytes) = (1.0 - faded_ns as f64 / duration_ns as f64, self.ports.output_mut(output));
            for joint in 0..joints {
                let at = quantity.of(joint, joints);
                let [origin, wanted] = [self.next.origin[at], self.next.wanted[at]].map(f64::from);
                let is_fading = left > 0.0 && origin.is_finite();
                DType::F32.put(bytes, joint, if is_fading { wanted + (origin - wanted) * left } else { wanted });
            }
        }
        let flags = self.ports.output_mut(robot.quantities.len());
        flags.fill(0);
        flags[mode] = 1;
        faded_ns
    }

    fn take_actions(&mut self) {
        let policy = self.robot.modes[self.mode()].policy.as_ref().zip(self.policies[self.mode()].as_ref());
        self.next.actions.copy_from_slice(&self.values.actions);
        let Some((policy, executor)) = policy.filter(|_| self.is_due()) else { return };
        for drive in &policy.drives {
            let (port, bytes) = (&policy.part.pipeline.outputs()[drive.output], executor.output(drive.output));
            for (element, action) in self.next.actions[drive.start..][..port.element_count()].iter_mut().enumerate() {
                *action = port.dtype.get(bytes, element) as f32;
            }
        }
    }

    /// Starts from what last left; where nothing has, the origin is NaN, and there is no fade. A limp joint's last
    /// target says nothing about where it is, so that starts from its position.
    fn begin_fade(&mut self, state: &State) {
        let (robot, Values { wanted, origin, .. }) = (&*self.robot, &mut self.next);
        let joints = robot.joints.len();
        origin.fill(f32::NAN);
        for (output, quantity) in robot.quantities.iter().enumerate().filter(|it| state.ports[it.0].has_left != 0) {
            for joint in 0..joints {
                origin[quantity.of(joint, joints)] = float(&state.outputs, output * joints + joint);
            }
        }
        for joint in 0..joints {
            let [position, kp, kd] = [Quantity::Position, Quantity::Kp, Quantity::Kd].map(|it| it.of(joint, joints));
            if !(origin[kp] > 0.0 && origin[position].is_finite()) {
                origin[position] = float(self.ports.input(JOINT_POSITIONS), joint);
            }
            // These stand for a joint that the mode holds.
            wanted[position] = origin[position];
            if !(wanted[kp] > 0.0 && (wanted[kp] + wanted[kd]).is_finite()) {
                [wanted[kp], wanted[kd]] = robot.holding_gains[joint];
            }
        }
    }

    fn find_wanted(&mut self, pace: &Pace) {
        let (mode, Values { wanted, actions, .. }) = (&self.robot.modes[self.progress.mode as usize], &mut self.next);
        for (at, (wanted, goal)) in wanted.iter_mut().zip(&mode.goals).enumerate() {
            match (*goal, &mode.policy) {
                (Goal::Fixed(value), _) => *wanted = value,
                (Goal::Measured, _) => *wanted = float(self.ports.input(JOINT_POSITIONS), at),
                (Goal::Driven { drive, element }, Some(policy)) => {
                    let (drive, ticks) = (&policy.drives[drive], (self.progress.ticks % policy.every) as i64);
                    let row = drive.row_ns.map_or(ticks, |row_ns| ticks.saturating_mul(pace.period_ns) / row_ns);
                    *wanted = actions[drive.start + element + (row as usize).min(drive.rows - 1) * drive.stride];
                }
                _ => {}
            }
        }
    }

    /// Brings the coming tick into the caches, or with `is_all` every mode's.
    pub fn warm(&mut self, guards: &Settings, state: &mut State, is_all: bool) {
        for mode in 0..self.policies.len() {
            if (is_all || (mode == self.mode() && self.is_due()))
                && let Some(policy) = self.fed_policy(mode)
            {
                policy.run_dry();
            }
        }
        self.stage(state, &Pace::stepped(1, 1));
        self.ports.warm(guards, state);
    }

    pub fn limit_loops(&mut self, most_turns: u64) {
        self.policies.iter_mut().flatten().for_each(|policy| policy.limit_loops(most_turns));
    }

    pub fn saved_bytes(&self) -> usize {
        let mut bytes = 0;
        self.save(&mut |part| bytes += part.len());
        bytes
    }

    pub fn save(&self, put: &mut impl FnMut(&[u8])) {
        let Values { wanted, origin, actions } = &self.values;
        put(bytemuck::bytes_of(&self.progress));
        [wanted, origin, actions].into_iter().for_each(|part| put(bytemuck::cast_slice(part)));
        self.policies.iter().flatten().for_each(|policy| policy.save(put));
    }

    pub fn restore(&mut self, fill: &mut impl FnMut(&mut [u8])) {
        let Values { wanted, origin, actions } = &mut self.values;
        fill(bytemuck::bytes_of_mut(&mut self.progress));
        [wanted, origin, actions].into_iter().for_each(|part| fill(bytemuck::cast_slice_mut(part)));
        self.policies.iter_mut().flatten().for_each(|policy| policy.restore(fill));
        self.ports.restore(fill);
        if self.mode() >= self.policies.len() {
            self.enter(self.robot.on_fault);
        }
    }
}
