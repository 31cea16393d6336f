//! What an instance tells its recorder.

use std::fs::File;
use std::io::BufWriter;
use std::path::Path;

use log::Level;

use super::{Access, Cause, Instance, Pace, Packing, Verdict};
use crate::bundle::Port;
use crate::error::{Result, Status, ensure, error};
use crate::telemetry::record::{Change, Kind, Tick, Timing};
use crate::telemetry::{Recorder, RecordingStatistics, Signal, monotonic_ns, touched};

const MOST_QUEUE_BYTES: usize = 1 << 30;

/// How to record.
#[derive(Clone, Copy, Debug)]
pub struct RecordOptions {
    queue_bytes: Option<usize>,
    snapshot_interval: u64,
}

impl Default for RecordOptions {
    fn default() -> Self {
        Self { queue_bytes: None, snapshot_interval: 1000 }
    }
}

impl RecordOptions {
    /// A queue of 8 MiB, or more for large ports, and a snapshot every 1,000 ticks.
    pub fn new() -> Self {
        Self::default()
    }

    /// The size of the queue to the file. While it is full, records are dropped.
    pub fn queue_bytes(self, bytes: usize) -> Self {
        Self { queue_bytes: Some(bytes), ..self }
    }

    /// The ticks from one snapshot to the next. One also follows every drop.
    pub fn snapshot_interval(self, ticks: u64) -> Self {
        Self { snapshot_interval: ticks, ..self }
    }
}

pub(super) struct Recording {
    recorder: Recorder,
    snapshot_interval: u64,
    /// 0 asks for a snapshot before the next tick.
    ticks_to_snapshot: u64,
    /// Whether a record has been lost since the last snapshot.
    has_gap: bool,
    has_started: bool,
    has_warned: bool,
    /// The tick in progress, and its inputs as they were sampled.
    tick: Tick,
    pace: Pace,
    inputs: Box<[u8]>,
    /// The loop's time. Without a loop, the monotonic clock is read.
    time_ns: Option<i64>,
}

impl Instance {
    /// Records every tick and intervention to an MCAP file, which a thread of its own writes. Ticks never wait for it.
    pub fn record(&mut self, path: impl AsRef<Path>, options: &RecordOptions) -> Result<()> {
        ensure!(self.recording.is_none(), Busy, "the instance is recording already; stop that first");
        ensure!(options.snapshot_interval > 0, InvalidArgument, "the snapshot interval must be at least 1 tick");
        self.synchronize(Access::Submit);
        let inputs = touched(Packing::of(self.pipeline.inputs()).bytes);
        let least = 2 * (self.change_bytes() + size_of::<(Tick, Pace)>() + inputs.len() + self.output_packing.bytes);
        let queue_bytes = options.queue_bytes.unwrap_or((8 * least).clamp(8 << 20, MOST_QUEUE_BYTES));
        ensure!(
            (least..=MOST_QUEUE_BYTES).contains(&queue_bytes),
            InvalidArgument,
            "the recorder's queue needs {least} to {MOST_QUEUE_BYTES} bytes for this pipeline, not {queue_bytes}"
        );
        let name = path.as_ref().display().to_string();
        let file = File::create(path).map_err(|cause| error!(Io, "{name}: cannot create the recording: {cause}"))?;
        let signals = |folder: &str, ports: &[Port]| ports.iter().map(|port| signal(folder, port)).collect();
        let (input_signals, output_signals) =
            (signals("inputs", self.pipeline.inputs()), signals("outputs", self.pipeline.outputs()));
        let file = Box::new(BufWriter::with_capacity(1 << 16, file));
        self.recording = Some(Box::new(Recording {
            recorder: Recorder::start(name, file, queue_bytes, input_signals, output_signals)?,
            snapshot_interval: options.snapshot_interval,
            ticks_to_snapshot: 0,
            has_gap: false,
            has_started: false,
            has_warned: false,
            tick: Tick::default(),
            pace: Pace::default(),
            inputs,
            time_ns: None,
        }));
        Ok(())
    }

    /// How the recording is going, if there is one. Real-time.
    pub fn recording(&self) -> Option<RecordingStatistics> {
        self.recording.as_ref().map(|recording| recording.recorder.statistics())
    }

    /// Writes what is queued, and closes the file. Dropping the instance does so too.
    pub fn stop_recording(&mut self) -> Result<RecordingStatistics> {
        self.recording.take().ok_or_else(|| error!(InvalidArgument, "the instance is not recording"))?.recorder.finish()
    }

    /// Sets the time of the records that follow.
    pub(crate) fn set_time(&mut self, time_ns: Option<i64>) {
        if let Some(recording) = &mut self.recording {
            recording.time_ns = time_ns;
        }
    }

    fn change_bytes(&self) -> usize {
        size_of::<Change>() + self.guards.json.len() + self.snapshot_size()
    }

    /// Records an intervention that has just been made, with the state that it left.
    pub(crate) fn record_change(&mut self, kind: Kind) {
        let Some(mut recording) = self.recording.take() else { return };
        let time_ns = recording.time_ns.unwrap_or_else(monotonic_ns);
        let change = Change {
            tick: self.state.ticks,
            fingerprint: self.pipeline.fingerprint(),
            guards_bytes: self.guards.json.len() as u64,
        };
        // The first record waits until now, when it is known whose clock the times are on.
        let kinds: &[Kind] = match (std::mem::replace(&mut recording.has_started, true), kind) {
            (true, _) => &[kind],
            (false, Kind::Start | Kind::Snapshot) => &[Kind::Start],
            (false, _) => &[Kind::Start, kind],
        };
        for &kind in kinds {
            let is_queued = recording.recorder.push(kind, time_ns, self.change_bytes(), |put| {
                put(bytemuck::bytes_of(&change));
                put(&self.guards.json);
                self.save_in_parts(put);
            });
            (recording.ticks_to_snapshot, recording.has_gap) = (recording.snapshot_interval, !is_queued);
        }
        self.recording = Some(recording);
    }

    /// Notes the sampled inputs, before any guard has touched them.
    pub(super) fn record_inputs(&mut self) {
        let is_due = |recording: &Recording| {
            (recording.ticks_to_snapshot == 0 || recording.has_gap) && recording.recorder.has_room(self.change_bytes())
        };
        if self.recording.as_deref().is_some_and(is_due) {
            self.record_change(Kind::Snapshot);
        }
        let Some(recording) = &mut self.recording else { return };
        let mut start = 0;
        for bytes in (0..self.pipeline.inputs().len()).map(|input| self.executor.input(input)) {
            recording.inputs[start..][..bytes.len()].copy_from_slice(bytes);
            start += bytes.len();
        }
    }

    pub(super) fn record_verdict(&mut self, verdict: Verdict, pace: &Pace, result: Result<(), Status>) {
        let Some(recording) = &mut self.recording else { return };
        let status = Status::code(result);
        recording.tick = Tick {
            number: self.state.ticks.wrapping_sub(1),
            period_ns: pace.period_ns,
            status,
            has_outputs: 1,
            ..Tick::default()
        };
        recording.pace = *pace;
        if let Verdict::Refused(breach) = verdict
            && matches!(breach.cause, Cause::UnboundInput | Cause::StaleInput | Cause::StaleOutput | Cause::Deadline)
        {
            recording.tick.imposed_cause = breach.cause as i32;
            recording.tick.imposed_port = breach.port.map_or(-1, |port| port as i32);
            recording.tick.imposed_latches = breach.latches.into();
        }
    }

    pub(super) fn record_withheld(&mut self) {
        if let Some(recording) = &mut self.recording {
            recording.tick.has_outputs = 0;
        }
    }

    /// Queues the last tick, once its outputs have been released or withheld.
    pub(crate) fn record_tick(&mut self, latch_ns: i64, timing: Timing) {
        // After a gap, ticks must not take the room of the snapshot that makes them replayable.
        let yields =
            self.recording.as_deref().is_some_and(|it| it.has_gap && it.recorder.could_hold(self.change_bytes()));
        let Some(recording) = &mut self.recording else { return };
        let (state, guards) = (&self.state, &self.guards);
        let is_safe = |output: usize| state.interlock.fault.is_some() && guards.has_safe_values[output];
        let are_ready = (0..state.ports.len()).all(|output| is_safe(output) || state.ports[output].is_ready != 0);
        let tick = Tick { timing, has_outputs: recording.tick.has_outputs & u16::from(are_ready), ..recording.tick };
        let parts = [bytemuck::bytes_of(&tick), &recording.inputs, &state.outputs, bytemuck::bytes_of(&recording.pace)];
        let is_queued = if yields {
            recording.recorder.skip()
        } else {
            recording.recorder.push(Kind::Tick, latch_ns, parts.iter().map(|part| part.len()).sum(), |put| {
                parts[..2].iter().for_each(|part| put(part));
                for (output, range) in self.output_packing.ranges.iter().enumerate() {
                    put(&(if is_safe(output) { &guards.safe_values } else { &state.outputs })[range.clone()]);
                }
                put(parts[3]);
            })
        };
        recording.ticks_to_snapshot = recording.ticks_to_snapshot.saturating_sub(1);
        recording.has_gap |= !is_queued;

        let has_failed = recording.recorder.statistics().has_failed;
        if (has_failed || !is_queued) && !std::mem::replace(&mut recording.has_warned, true) {
            let cause = if has_failed { "its file cannot be written" } else { "its queue is full" };
            self.events.log(Level::Warn, format_args!("tick {}: the recorder is losing records: {cause}", tick.number));
        }
    }
}

fn signal(folder: &str, port: &Port) -> Signal {
    let count = port.element_count();
    let is_distinct = |names: &[String]| names.iter().collect::<std::collections::HashSet<_>>().len() == count;
    let names = port.axes.iter().map(|axis| &axis.names).find(|names| names.len() == count && is_distinct(names));
    Signal {
        topic: format!("/{folder}/{}", port.name),
        dtype: port.dtype,
        count,
        names: names.cloned().unwrap_or_default(),
    }
}
