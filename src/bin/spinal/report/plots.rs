//! Which plots a recording gets, and how a tick gives each line its value.

use indexmap::IndexMap;
use serde::Serialize;
use spinal::{Port, RecordedTick, Recording, Role};

use super::attitude::Attitude;
use super::rows::Range;
use super::text;
use crate::recordings::element_name;

/// A port with more elements than this, or one that would pass the limit on series, gets one plot of their extremes.
const MAX_ELEMENTS: usize = 256;
const MAX_SERIES: usize = 600;
/// As many as the page has colours.
const LINES_IN_A_PLOT: usize = 8;

/// The page gives these their headings and their order.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
enum Section {
    Lanes,
    Base,
    Positions,
    Velocities,
    Efforts,
    Gains,
    Timing,
    Channels,
    Inputs,
    Outputs,
}

#[derive(Serialize)]
pub struct Plot {
    section: Section,
    title: String,
    lines: Vec<Line>,
}

#[derive(Serialize)]
struct Line {
    name: String,
    series: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Input,
    Output,
    Channel,
}

impl Side {
    /// A port's values at a tick, or none.
    fn values(self, tick: &RecordedTick, port: usize) -> &[f64] {
        let ports = match self {
            Self::Input => &tick.inputs,
            Self::Output => &tick.outputs,
            Self::Channel => &tick.channels,
        };
        ports.get(port).map_or(&[], Vec::as_slice)
    }
}

type Source = Box<dyn FnMut(&RecordedTick) -> Option<f64>>;

#[derive(Default)]
pub struct Plots {
    plots: IndexMap<(Section, String), Vec<Line>>,
    sources: Vec<Source>,
    /// The series of the base's tilt, unless the order of its components is unknown.
    pub tilt: Option<usize>,
    /// What had to be assumed.
    pub notes: Vec<String>,
}

impl Plots {
    pub fn new(recording: &Recording) -> Self {
        let mut plots = Self::default();
        plots.add_lanes();
        plots.add_base(recording.inputs());
        plots.add_timing(recording.inputs());

        let sides = [(Side::Input, recording.inputs()), (Side::Output, recording.outputs())];
        let ports = sides.iter().flat_map(|&(side, ports)| (0..ports.len()).map(move |index| (side, ports, index)));
        let joints = |(side, ports, index): (Side, &'_ [Port], usize)| Joints::of(&ports[index], side);
        let named: Vec<_> = ports.clone().filter_map(joints).filter_map(|joints| joints.names).collect();
        let guessed = ports.clone().filter(|&place| joints(place).is_some()).map(|(_, ports, index)| &ports[index]);
        let guessed: Vec<_> = guessed.filter(|port| port.kind.is_none()).map(|port| &port.short_name[..]).collect();
        if !guessed.is_empty() {
            plots.notes.push(format!("these ports have no kind, and are known by their names: {}", guessed.join(", ")));
        }
        let mut others = Vec::new();
        for place @ (side, ports, index) in ports {
            match joints(place) {
                Some(joints) => plots.add_joints(side, index, &ports[index], &joints, &named),
                None if ports[index].role() == Role::Mode => {}
                None => others.push(place),
            }
        }
        (0..recording.channels().len()).for_each(|index| plots.add_port(Side::Channel, recording.channels(), index));
        // The small ones first, since they are the ones that are read element by element.
        others.sort_by_key(|&(_, ports, index)| ports[index].element_count() > LINES_IN_A_PLOT);
        others.into_iter().for_each(|(side, ports, index)| plots.add_port(side, ports, index));
        plots
    }

    /// A value for each series.
    pub fn sample(&mut self, tick: &RecordedTick) -> Vec<Range> {
        self.sources.iter_mut().map(|source| Range::of(source(tick))).collect()
    }

    pub fn finish(self) -> Vec<Plot> {
        self.plots.into_iter().map(|((section, title), lines)| Plot { section, title: text(&title), lines }).collect()
    }

    fn add(
        &mut self,
        section: Section,
        title: &str,
        name: &str,
        source: impl FnMut(&RecordedTick) -> Option<f64> + 'static,
    ) {
        let line = Line { name: text(name), series: self.sources.len() };
        self.plots.entry((section, title.into())).or_default().push(line);
        self.sources.push(Box::new(source));
    }

    fn add_lanes(&mut self) {
        self.add(Section::Lanes, "", "mode", |tick| tick.mode.map(|mode| mode as f64));
        self.add(Section::Lanes, "", "status", |tick| tick.status.err().map(|status| f64::from(status as i32)));
        self.add(Section::Lanes, "", "late", |tick| {
            (tick.missed_deadlines > 0 || tick.skipped_periods > 0).then_some(1.0)
        });
    }

    fn add_base(&mut self, inputs: &[Port]) {
        let readings = inputs.iter().map(Attitude::of).enumerate();
        let mut bodies: Vec<_> = readings.filter(|(_, readings)| !readings.is_empty()).collect();
        bodies.sort_by_key(|&(index, _)| inputs[index].body().is_some());
        for (rank, (index, readings)) in bodies.into_iter().enumerate() {
            let name = if rank == 0 { String::new() } else { format!(" of {}", inputs[index].short_name) };
            if readings.len() > 1 {
                let port = &inputs[index].name;
                self.notes.push(format!("'{port}' does not name its components, so its tilt is shown for both orders"));
            } else if rank == 0 {
                self.tilt = Some(self.sources.len());
            }
            for (attitude, assumption) in readings {
                for (place, angle) in ["tilt", "forward", "rightward"].into_iter().enumerate() {
                    let source = move |tick: &_| Some(attitude.angles(Side::Input.values(tick, index))?[place]);
                    let title = format!("Tilt{name}{assumption}, in degrees");
                    self.add(Section::Base, &title, angle, source);
                }
            }
        }
    }

    fn add_timing(&mut self, inputs: &[Port]) {
        let ms = |time_ns: i64| time_ns as f64 / 1e6;
        let in_loop = move |tick: &RecordedTick, time_ns| (!tick.is_stepped).then_some(ms(time_ns));
        self.add(Section::Timing, "A tick, in ms", "compute", move |tick| Some(ms(tick.compute_ns)));
        self.add(Section::Timing, "A tick, in ms", "wake-up delay", move |tick| in_loop(tick, tick.wake_delay_ns));
        self.add(Section::Timing, "A tick, in ms", "release error", move |tick| in_loop(tick, tick.release_error_ns));

        let mut last = None;
        self.add(Section::Timing, "Between ticks, in ms", "measured", move |tick| {
            let (number, time_ns, was_stepped) = last.replace((tick.number, tick.time_ns, tick.is_stepped))?;
            let is_next = tick.number.wrapping_sub(number) == 1 && tick.is_stepped == was_stepped;
            is_next.then_some(ms(tick.time_ns.saturating_sub(time_ns)))
        });
        self.add(Section::Timing, "Between ticks, in ms", "period", move |tick| {
            (tick.period_ns > 0).then_some(ms(tick.period_ns))
        });

        // A command may be written once and stand for an hour, which would flatten the sensors' lines.
        for (index, port) in inputs.iter().enumerate().filter(|(_, port)| !port.is_command()) {
            self.add(Section::Timing, "Age of the sensors, in ms", &port.short_name, move |tick| {
                Some(ms(tick.time_ns.saturating_sub((*tick.measured_ns.get(index)?)?)))
            });
        }
    }

    fn add_joints(&mut self, side: Side, index: usize, port: &Port, joints: &Joints, named: &[Vec<String>]) {
        // A port that names no joints takes the robot's in order.
        let names = joints.names.as_ref().or_else(|| named.iter().find(|names| names.len() == joints.count));
        let rows = match joints.rows {
            1 => vec![(0, "")],
            rows => vec![(0, ", first row"), (rows - 1, ", last row")],
        };
        for joint in 0..joints.count {
            let title = names.map_or_else(|| format!("joint {joint}"), |names| names[joint].clone());
            let lines = self.plots.get(&(joints.section, title.clone()));
            let is_taken = lines.is_some_and(|lines| lines.iter().any(|line| line.name.starts_with(joints.line)));
            let name = if is_taken { &port.short_name } else { joints.line };
            for &(row, suffix) in &rows {
                let element = joint * joints.joint_stride + row * joints.row_stride;
                let source = move |tick: &_| side.values(tick, index).get(element).copied();
                self.add(joints.section, &title, &format!("{name}{suffix}"), source);
            }
        }
    }

    fn add_port(&mut self, side: Side, ports: &[Port], index: usize) {
        let (port, count) = (&ports[index], ports[index].element_count());
        let section = match side {
            Side::Input => Section::Inputs,
            Side::Output => Section::Outputs,
            Side::Channel => Section::Channels,
        };
        // Short names let the runs of two pipelines share their plots.
        let is_unique = ports.iter().filter(|other| other.short_name == port.short_name).count() == 1;
        let name = if is_unique && side != Side::Channel { &port.short_name } else { &port.name };

        if count > MAX_ELEMENTS || (count > LINES_IN_A_PLOT && self.sources.len() + count > MAX_SERIES) {
            let title = format!("{name}, over its {count} elements");
            let finite = move |tick: &RecordedTick, pick: fn(f64, f64) -> f64| {
                side.values(tick, index).iter().copied().filter(|value| value.is_finite()).reduce(pick)
            };
            self.add(section, &title, "lowest", move |tick| finite(tick, f64::min));
            self.add(section, &title, "highest", move |tick| finite(tick, f64::max));
            // Any NaN shows in the mean.
            return self.add(section, &title, "mean", move |tick| {
                side.values(tick, index).iter().map(|value| value / count as f64).reduce(|sum, value| sum + value)
            });
        }
        for element in 0..count {
            let first = element - element % LINES_IN_A_PLOT;
            let title = match count > LINES_IN_A_PLOT {
                true => format!("{name}, elements {first} to {}", (first + LINES_IN_A_PLOT).min(count) - 1),
                false => name.clone(),
            };
            let source = move |tick: &_| side.values(tick, index).get(element).copied();
            self.add(section, &title, &element_name(port, element), source);
        }
    }
}

fn stride(port: &Port, axis: usize) -> usize {
    port.shape[axis + 1..].iter().product()
}

/// A port that has a value for each joint, or a chunk of rows that have.
struct Joints {
    section: Section,
    line: &'static str,
    names: Option<Vec<String>>,
    count: usize,
    joint_stride: usize,
    rows: usize,
    row_stride: usize,
}

impl Joints {
    fn of(port: &Port, side: Side) -> Option<Self> {
        let role = if port.kind.is_some() { port.role() } else { role_by_name(&port.short_name) };
        let line = match (side, port.is_command()) {
            (Side::Output, _) => "target",
            (_, true) => "command",
            (_, false) => "measured",
        };
        let (section, line) = match role {
            Role::JointPosition => (Section::Positions, line),
            Role::JointVelocity => (Section::Velocities, line),
            Role::JointEffort => (Section::Efforts, line),
            Role::Kp => (Section::Gains, "kp"),
            Role::Kd => (Section::Gains, "kd"),
            _ => return None,
        };
        let time_axis = port.axes.iter().position(|axis| axis.is_temporal);
        let (rows, row_stride) = time_axis.map_or((1, 0), |axis| (port.shape[axis], stride(port, axis)));
        let others = (0..port.shape.len()).filter(|&axis| Some(axis) != time_axis);
        let joint_axis = others.max_by_key(|&axis| port.shape[axis])?;
        let count = port.shape[joint_axis];
        // A batch of robots is not one robot's joints.
        (count * rows == port.element_count() && (1..=1024).contains(&count) && rows > 0).then(|| Self {
            section,
            line,
            names: Some(port.axes[joint_axis].names.clone()).filter(|names| names.len() == count),
            count,
            joint_stride: stride(port, joint_axis),
            rows,
            row_stride,
        })
    }
}

/// A bare model has no kinds, and format 1 recorded none.
fn role_by_name(name: &str) -> Role {
    match name.trim_start_matches("robot_") {
        "joint_pos" | "joint_positions" | "joint_targets" | "joint_pos_targets" | "dof_pos" => Role::JointPosition,
        "joint_vel" | "joint_velocities" | "joint_velocity_targets" | "dof_vel" => Role::JointVelocity,
        "joint_effort" | "joint_effort_targets" => Role::JointEffort,
        "kp" => Role::Kp,
        "kd" => Role::Kd,
        _ => Role::Other,
    }
}
