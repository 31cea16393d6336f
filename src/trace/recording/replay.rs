//! Runs any pipeline on a recording's inputs.

use std::fmt;
use std::path::Path;

use super::entry::{RecordedTick, values};
use super::feeding::Feed;
use super::records::{Record, TickParts};
use super::{Recording, verify};
use crate::bundle::Port;
use crate::error::{Context, Result, Status};
use crate::float_mode::StandardMode;
use crate::instance::{ActiveGuards, Instance, Pace, Packing, Side, ensure_same_labels};
use crate::pipeline::Pipeline;
use crate::telemetry::record::{Kind, Tick};
use crate::telemetry::{Channel, RecordOptions};

/// A pipeline on a recording's inputs: an iterator over the ticks that it then makes.
///
/// The pipeline that was recorded starts from the recorded state, and any other from its first. Either has the recorded
/// guards if they fit its ports, and meets the recorded trips, clears, resets and modes.
///
/// ```
/// use spinal::{LoadOptions, Recording, Replay};
///
/// let pipeline = LoadOptions::new().tap("observe").load("tests/data/quadruped")?;
/// let recording = Recording::open("tests/released/8bcf414/files/quadruped.mcap")?;
/// let first = Replay::new(&pipeline, recording)?.next().unwrap()?;
/// assert!((first.outputs[0][0] - first.recorded.outputs[0][0]).abs() < 1e-4);
/// assert_eq!(first.taps.len(), pipeline.taps().len());
/// # Ok::<(), spinal::Error>(())
/// ```
pub struct Replay {
    recording: Recording,
    instance: Instance,
    /// For each input. Where the recording does not have all, only the pipeline that made it can be fed.
    feeds: Result<Vec<Feed>>,
    packings: [Packing; 2],
    takes_guards: bool,
    have_same_ports: bool,
    /// Whether the last record with a state was of this very pipeline.
    is_own: bool,
    /// Whether the last record was a good tick, after which a snapshot tells nothing new.
    is_in_step: bool,
    mode: Option<usize>,
    /// At the start and after a gap, until a record with a state comes.
    needs_state: bool,
    /// For the recording's channels, and then for the taps.
    channels: Vec<Option<Channel>>,
    notes: Vec<String>,
}

/// What a pipeline made of a recorded tick's inputs.
///
/// ```
/// # use spinal::{Pipeline, Recording, Replay};
/// let recording = Recording::open("tests/released/8bcf414/files/quadruped.mcap")?;
/// for tick in Replay::new(&Pipeline::load("tests/data/quadruped")?, recording)? {
///     let tick = tick?;
///     assert_eq!(tick.status, tick.recorded.status);
/// }
/// # Ok::<(), spinal::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ReplayedTick {
    /// The tick as it was.
    pub recorded: RecordedTick,
    /// How it ended this time.
    pub status: Result<(), Status>,
    /// Why, if it failed.
    pub message: String,
    /// Each of the pipeline's outputs. They are empty if none left.
    pub outputs: Vec<Vec<f64>>,
    /// Each of [its taps](Pipeline::taps). One is empty if it was not computed.
    pub taps: Vec<Vec<f64>>,
}

impl Replay {
    /// Inputs are matched by name, or else by kind; and their elements by name, or else in order.
    pub fn new(pipeline: &Pipeline, recording: Recording) -> Result<Self> {
        let feeds: Result<Vec<_>> =
            pipeline.inputs().iter().map(|input| Feed::find(input, recording.inputs())).collect();
        let description = &recording.records.description;
        if description.has_labels {
            feeds.as_ref().map_err(Clone::clone).at(recording.path.display())?;
        }
        let mut notes = verify::differences(pipeline, description);
        for (input, feed) in pipeline.inputs().iter().zip(feeds.iter().flatten()) {
            let source = &recording.inputs()[feed.recorded];
            if source.short_name != input.short_name {
                notes.push(format!("input '{}' takes the recorded '{}'", input.name, source.name));
            }
        }
        let have_same_ports = ensure_same_labels(Side::Input, pipeline.inputs(), recording.inputs())
            .and(ensure_same_labels(Side::Output, pipeline.outputs(), recording.outputs()));
        Ok(Self {
            instance: Instance::new(pipeline)?,
            packings: [pipeline.inputs(), pipeline.outputs()].map(Packing::of),
            takes_guards: true,
            have_same_ports: have_same_ports.is_ok(),
            is_own: false,
            is_in_step: false,
            mode: None,
            needs_state: true,
            channels: Vec::new(),
            recording,
            feeds,
            notes,
        })
    }

    /// Keeps the guards that the pipeline was loaded with, in place of the recorded ones.
    pub fn with_own_guards(self) -> Self {
        Self { takes_guards: false, ..self }
    }

    /// Records the replay, with the old times and channels. The taps become channels too.
    pub fn record(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.instance.record(path, &RecordOptions::new().blocking(true))?;
        let taps = self.instance.pipeline().taps();
        let is_replaced = |port: &Port| taps.iter().any(|tap| tap.name == port.name);
        let ports = self.recording.channels().iter().map(|port| (!is_replaced(port)).then_some(port));
        for port in ports.chain(taps.iter().map(Some)) {
            let made = port.map(|port| self.instance.channel(&port.name, &element_names(port)).at(&port.name));
            let note = |error: &_| self.notes.push(format!("a tap is not recorded: {error}"));
            self.channels.push(made.and_then(|made| made.inspect_err(note).ok()));
        }
        Ok(())
    }

    /// The recording that it reads.
    pub fn recording(&self) -> &Recording {
        &self.recording
    }

    /// Closes any file that it records to, and returns all that is worth knowing about the replay so far.
    pub fn finish(mut self) -> Result<Vec<String>> {
        if self.instance.recording().is_some() {
            self.instance.stop_recording()?;
        }
        Ok([self.notes, self.recording.notes()].concat())
    }

    fn note(&mut self, note: &str) {
        if self.notes.iter().all(|known| known != note) {
            self.notes.push(note.into());
        }
    }

    fn read_tick(&mut self) -> Result<Option<ReplayedTick>> {
        let _mode = StandardMode::enter();
        while let Some(record) = self.recording.records.next()? {
            self.instance.set_time(Some(record.header.time_ns));
            self.needs_state |= record.lost > 0;
            match record.kind {
                Kind::Tick => return self.tick(&record).map(Some),
                kind if kind.has_state() => self.change(&record)?,
                _ => {}
            }
        }
        Ok(None)
    }

    /// Under other guards, the recorded states hold faults that this run need not have.
    fn follows_states(&self) -> bool {
        self.is_own && self.takes_guards
    }

    fn change(&mut self, record: &Record) -> Result<()> {
        let (change, guards, snapshot) = record.change()?;
        let pipeline = self.instance.pipeline().clone();
        let (needs_state, was_in_step) = (std::mem::take(&mut self.needs_state), std::mem::take(&mut self.is_in_step));
        self.is_own = change.fingerprint == pipeline.fingerprint();
        // A recipe with other scales has the same fingerprint, and routine snapshots must not undo what it does.
        if record.kind == Kind::Snapshot && !needs_state && (was_in_step || !self.follows_states()) {
            return Ok(());
        }
        let guards_fit = self.takes_guards && (self.is_own || self.have_same_ports);
        let guards = guards_fit.then(|| ActiveGuards::from_json(guards, &pipeline)).transpose()?;
        let takes_state = self.follows_states() || (self.is_own && (needs_state || record.kind == Kind::Restore));
        if takes_state && self.instance.replay_change(record.kind, guards.clone(), Some(snapshot)).is_ok() {
            return Ok(());
        }

        self.instance.set_ticks(change.tick);
        if (needs_state && change.tick > 0) || record.kind == Kind::Restore {
            self.note("the recorded state is another pipeline's, so this one went on from its own");
        }
        if needs_state || record.kind.shows_guards() {
            self.instance.replay_change(record.kind, guards, None)?;
        }
        match record.kind {
            Kind::Start => self.instance.start(),
            Kind::Trip => self.instance.trip(),
            Kind::Reset => self.instance.restart(true),
            Kind::Clear => drop(self.instance.clear()),
            _ => {}
        }
        let mode = record.header.mode().and_then(|mode| self.recording.modes().get(mode));
        if (needs_state || record.kind == Kind::Mode)
            && let Some(mode) = pipeline.modes().iter().position(|own| Some(own) == mode)
        {
            self.instance.enter_mode(mode);
            self.instance.record_change(Kind::Mode);
        }
        Ok(())
    }

    fn tick(&mut self, record: &Record) -> Result<ReplayedTick> {
        if self.needs_state {
            self.note(
                "some ticks come before the next snapshot, at the start or after a gap, and ran from another state",
            );
        }
        let (pipeline, description) = (self.instance.pipeline().clone(), &self.recording.records.description);
        let recorded = RecordedTick::new(record, description, &self.recording.packings)?;
        let parts = match (description.has_labels, self.is_own) {
            (true, _) => record.tick(&self.recording.packings[0], &self.recording.packings[1])?,
            (false, true) => record.tick(&self.packings[0], &self.packings[1])?,
            (false, false) => TickParts::bare(record.split::<Tick>()?.0),
        };
        // A robot resets a policy when it switches to it, so a policy on its own is reset at every switch.
        if std::mem::replace(&mut self.mode, recorded.mode).is_some_and(|last| Some(last) != recorded.mode)
            && pipeline.modes().is_empty()
        {
            self.instance.restart(false);
        }
        self.feed(&recorded, &parts)?;

        let feeds = self.feeds.as_deref().unwrap_or_default();
        let source = |input: usize| feeds.get(input).map(|feed| feed.recorded);
        let mut tick = parts.tick;
        if !self.is_own {
            let input = feeds.iter().position(|feed| feed.recorded as i32 == tick.imposed_port);
            tick.imposed_port = input.map_or(-1, |input| input as i32);
        }
        if !self.follows_states() && tick.status != 0 {
            // This run's tick may succeed, and nothing then holds its outputs back.
            tick.has_outputs = 1;
        }
        let pace = parts.pace.unwrap_or(Pace::stepped(tick.period_ns, tick.period_ns));
        self.instance.set_ticks(tick.number);
        let mode = self.instance.mode();
        let (status, was_computed) = verify::repeat(&mut self.instance, &tick, &pace);
        let message = if status.is_ok() { String::new() } else { self.instance.message().into() };
        self.is_in_step = recorded.status.is_ok() && tick.has_outputs != 0;

        let tap = |(tap, port)| self.instance.tap(tap, mode).filter(|_| was_computed).map(|bytes| values(port, bytes));
        let taps: Vec<_> = pipeline.taps().iter().enumerate().map(|it| tap(it).unwrap_or_default()).collect();
        for (channel, values) in self.channels.iter_mut().zip(recorded.channels.iter().chain(&taps)) {
            if let Some(channel) = channel.as_mut().filter(|_| !values.is_empty()) {
                // It blocks, and so fails only when the file has, which `finish` reports.
                let _ = channel.write(values, None);
            }
        }
        self.instance.record_ages(|input| parts.age_ns(source(input)?));
        self.instance.record_tick(recorded.time_ns, tick.timing, parts.overruns);

        let has_left = self.instance.fetch_outputs().is_ok() && tick.has_outputs != 0;
        let output =
            |(output, port)| self.instance.output(output).filter(|_| has_left).map(|bytes| values(port, bytes));
        let outputs = pipeline.outputs().iter().enumerate().map(|it| output(it).unwrap_or_default()).collect();
        Ok(ReplayedTick { recorded, status, message, outputs, taps })
    }

    fn feed(&mut self, recorded: &RecordedTick, parts: &TickParts<'_>) -> Result<()> {
        let (pipeline, has_labels) = (self.instance.pipeline().clone(), self.recording.records.description.has_labels);
        for (input, port) in pipeline.inputs().iter().enumerate() {
            if self.is_own && !has_labels {
                self.instance.write_bytes(input, &parts.inputs[self.packings[0].range(input)]);
                continue;
            }
            let Feed { recorded: source, elements } = &self.feeds.as_ref().map_err(Clone::clone)?[input];
            if has_labels && elements.is_none() && self.recording.inputs()[*source].dtype == port.dtype {
                self.instance.write_bytes(input, &parts.inputs[self.recording.packings[0].range(*source)]);
                continue;
            }
            let mut bytes = vec![0; port.byte_count()];
            for element in 0..port.element_count() {
                let value = recorded.inputs[*source].get(elements.as_ref().map_or(element, |order| order[element]));
                port.dtype.put(&mut bytes, element, value.copied().unwrap_or(f64::NAN));
            }
            self.instance.write_bytes(input, &bytes);
        }
        Ok(())
    }
}

/// A channel needs a name for each element, and no two alike.
fn element_names(port: &Port) -> Vec<String> {
    let names = port.signal("").names;
    if names.is_empty() { (0..port.element_count()).map(|element| element.to_string()).collect() } else { names }
}

impl Iterator for Replay {
    type Item = Result<ReplayedTick>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.recording.has_ended {
            return None;
        }
        let tick = self.read_tick().at(self.recording.path.display());
        self.recording.has_ended = !matches!(tick, Ok(Some(_)));
        tick.transpose()
    }
}

impl fmt::Debug for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replay").field("recording", &self.recording).finish_non_exhaustive()
    }
}
