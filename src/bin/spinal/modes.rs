//! What a run of a robot adds: requests for modes, and inputs for its feeds.

use std::time::Duration;

use serde_json::{Value, json};
use spinal::{Loop, Mapping, Pipeline, Reader, Status, Tensor, Ticket, Writer};

use crate::inputs::{Otherwise, Source};
use crate::loading::not_negative;
use crate::output::Table;
use crate::{Failure, Result};

/// The mode to ask for, and when.
#[derive(Clone)]
pub struct Switch {
    seconds: f64,
    mode: String,
}

impl Switch {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let (seconds, mode) = text.split_once(':').ok_or("use SECONDS:MODE, such as 1.5:walk")?;
        Ok(Self { seconds: not_negative(seconds.trim())?, mode: mode.trim().into() })
    }

    pub fn check(&self, pipeline: &Pipeline) -> Result {
        let known = match pipeline.modes() {
            modes if modes.contains(&self.mode) => return Ok(()),
            [] => "only a robot's file has any".into(),
            modes => format!("the modes are: {}", modes.join(", ")),
        };
        Err(Failure::input(format!("--switch: there is no mode '{}'; {known}", self.mode)))
    }
}

struct FeedInputs {
    source: Source,
    buffers: Vec<Vec<u8>>,
    writer: Writer,
}

impl FeedInputs {
    fn new(feed: &Loop) -> Result<Self> {
        let ports = feed.pipeline().inputs();
        let mut buffers = Vec::from_iter(ports.iter().map(|port| vec![0; port.byte_count()]));
        let mut writer = feed.writer(&Vec::from_iter(0..ports.len()))?;
        for (input, (port, bytes)) in ports.iter().zip(&mut buffers).enumerate() {
            // SAFETY: the buffer has its port's size, never moves, and is kept with the writer.
            unsafe {
                writer.bind(input, &Tensor::from_raw(bytes.as_mut_ptr(), port.dtype, &port.shape)?, &Mapping::new())
            }?;
        }
        Ok(Self { source: Source::usual(feed.pipeline(), Otherwise::Zeros, true), buffers, writer })
    }

    fn commit(&mut self) -> Result {
        for (input, bytes) in self.buffers.iter_mut().enumerate() {
            bytes.copy_from_slice(self.source.input(input, self.writer.latched() as usize));
        }
        self.writer.commit(None).map(drop).map_err(|_| Failure::outcome(self.writer.message()))
    }
}

/// Stands in for the program around a robot's loop.
pub struct Operator {
    /// In order of time.
    switches: Vec<Switch>,
    /// For each that has been asked for, its ticket, and the first tick in the new mode.
    requests: Vec<(Option<Ticket>, Result<u64, Status>)>,
    feeds: Vec<FeedInputs>,
    reader: Reader,
}

impl Operator {
    pub fn new(control: &Loop, switches: &[Switch]) -> Result<Self> {
        let mut switches = switches.to_vec();
        switches.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        let feeds = control.feeds().map(|feed| FeedInputs::new(feed)).collect::<Result<_>>()?;
        Ok(Self { switches, requests: Vec::new(), feeds, reader: control.reader()? })
    }

    /// Does what is due so far into the run.
    pub fn act(&mut self, control: &Loop, elapsed: Duration) -> Result {
        self.feeds.iter_mut().try_for_each(FeedInputs::commit)?;
        for (ticket, outcome) in self.requests.iter_mut().filter(|it| it.1 == Err(Status::Timeout)) {
            *outcome = ticket.map_or(*outcome, |ticket| control.acknowledged(ticket));
        }
        let is_due = |switch: &&Switch| switch.seconds <= elapsed.as_secs_f64();
        for switch in self.switches[self.requests.len()..].iter().take_while(is_due) {
            let ticket = control.request_mode(&switch.mode);
            self.requests.push((ticket.ok(), ticket.and(Err(Status::Timeout))));
        }
        Ok(())
    }

    pub fn finish(mut self, control: &Loop) -> Result<Modes> {
        self.act(control, Duration::ZERO)?;
        let outcomes = self.requests.iter().map(|it| it.1).chain(std::iter::repeat(Err(Status::Timeout)));
        let last = self.reader.read().mode.map(|mode| control.pipeline().modes()[mode].clone());
        Ok(Modes { switches: self.switches.into_iter().zip(outcomes).collect(), last })
    }
}

/// What became of a robot's modes.
pub struct Modes {
    switches: Vec<(Switch, Result<u64, Status>)>,
    last: Option<String>,
}

fn refusal(status: Status) -> String {
    if status == Status::Timeout { "the run ended first".into() } else { status.to_string() }
}

impl Modes {
    pub fn add_to_json(&self, json: &mut Value) {
        let switch = |(Switch { seconds, mode }, outcome): &(Switch, Result<u64, Status>)| json!({ "seconds": seconds, "mode": mode, "tick": outcome.ok(), "refusal": outcome.err().map(refusal) });
        json["mode"] = json!(self.last);
        json["switches"] = self.switches.iter().map(switch).collect();
    }

    pub fn add_to_table(&self, table: &mut Table) {
        for (Switch { seconds, mode }, outcome) in &self.switches {
            let outcome = outcome.map_or_else(refusal, |tick| format!("from tick {tick}"));
            table.row([format!("switch at {seconds} s"), format!("{mode}: {outcome}")]);
        }
        if let Some(mode) = &self.last {
            table.row(["last mode", mode]);
        }
    }

    /// Fails if a switch did not happen.
    pub fn outcome(&self) -> Result {
        self.switches.iter().try_for_each(|(Switch { seconds, mode }, outcome)| {
            let failure = |why| Failure::outcome(format!("no switch to '{mode}' at {seconds} s: {}", refusal(why)));
            outcome.map(drop).map_err(failure)
        })
    }
}
