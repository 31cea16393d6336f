//! What an instance tells its recorder.

use std::path::Path;
use std::sync::Arc;

use log::Level;

use super::{Access, ActiveGuards, Cause, Fault, Instance, Pace, Packing, Verdict};
use crate::bundle::Port;
use crate::error::{Error, Result, Status, ensure, error};
use crate::pipeline::Pipeline;
use crate::telemetry::record::{Change, Kind, Note, Overruns, Tick, Timing, UNKNOWN_AGE};
use crate::telemetry::{
    Channel, Contents, RecordOptions, Recorder, RecorderHandle, RecordingStatistics, Stamp, monotonic_ns, touched,
};

pub(crate) struct ActiveRecording {
    recorder: Recorder,
    snapshot_interval: u64,
    /// 0 asks for a snapshot before the next tick.
    ticks_to_snapshot: u64,
    /// Whether a record has been lost since the last snapshot.
    has_gap: bool,
    has_started: bool,
    has_warned: bool,
    /// The tick in progress, its mode, and its inputs as they were sampled.
    tick: Tick,
    mode: Option<usize>,
    pace: Pace,
    inputs: Box<[u8]>,
    ages_ns: Box<[i64]>,
}

impl ActiveRecording {
    /// `state_bytes` are those of the guards' settings and a snapshot.
    pub fn start(path: &Path, options: &RecordOptions, pipeline: &Pipeline, state_bytes: usize) -> Result<Box<Self>> {
        let (inputs, ages_ns) = (touched(Packing::of(pipeline.inputs()).bytes), touched(pipeline.inputs().len()));
        let ports = inputs.len() + Packing::of(pipeline.outputs()).bytes;
        let least = 2 * (state_bytes + size_of::<(Change, Tick, Pace)>() + ports);
        let signals = |folder, ports: &[Port]| ports.iter().map(|port| port.signal(folder)).collect();
        let contents = Contents {
            metadata: pipeline.recorded_facts(),
            inputs: signals("inputs", pipeline.inputs()),
            outputs: signals("outputs", pipeline.outputs()),
            modes: pipeline.modes().into(),
        };
        Ok(Box::new(Self {
            recorder: Recorder::start(path, options, least, contents)?,
            snapshot_interval: options.snapshot_interval,
            ticks_to_snapshot: 0,
            has_gap: false,
            has_started: false,
            has_warned: false,
            tick: Tick::default(),
            mode: None,
            pace: Pace::default(),
            inputs,
            ages_ns,
        }))
    }

    pub fn handle(&self) -> &Arc<RecorderHandle> {
        self.recorder.handle()
    }
}

pub(crate) fn not_recording() -> Error {
    error!(InvalidArgument, "it is not recording; start a recording first")
}

impl Instance {
    /// Records every tick and event to an MCAP file, which a thread of its own writes. Ticks never wait for it.
    /// A file that has this name already is moved aside: `run.mcap` becomes `run.1.mcap`, or the next number.
    pub fn record(&mut self, path: impl AsRef<Path>, options: &RecordOptions) -> Result<()> {
        ensure!(self.recorder().is_none(), Busy, "the instance is recording already; stop that first");
        self.synchronize(Access::Submit);
        let state_bytes = self.guards.json.len() + self.snapshot_size();
        self.recording = Some(ActiveRecording::start(path.as_ref(), options, &self.pipeline, state_bytes)?);
        Ok(())
    }

    /// Adds a channel of the caller's own to the recording, with a name for each of its elements.
    pub fn channel(&self, name: &str, elements: &[impl AsRef<str>]) -> Result<Channel> {
        self.recorder().ok_or_else(not_recording)?.channel(name, elements)
    }

    /// How the recording is going, if there is one. Real-time.
    pub fn recording(&self) -> Option<RecordingStatistics> {
        self.recorder().map(|recorder| recorder.statistics())
    }

    /// Writes what is queued, and closes the file. Dropping the instance does so too.
    pub fn stop_recording(&mut self) -> Result<RecordingStatistics> {
        let recording = self.recording.take().filter(|recording| !recording.handle().is_closed());
        recording.ok_or_else(not_recording)?.handle().finish()
    }

    /// One that a loop has closed may be here still.
    pub(crate) fn recorder(&self) -> Option<&Arc<RecorderHandle>> {
        self.recording.as_deref().map(ActiveRecording::handle).filter(|recorder| !recorder.is_closed())
    }

    /// Call it only between ticks.
    pub(crate) fn exchange_recording(&mut self, recording: &mut Option<Box<ActiveRecording>>) {
        std::mem::swap(&mut self.recording, recording);
    }

    /// Sets the time of the records that follow. Without one, the monotonic clock is read.
    pub(crate) fn set_time(&mut self, time_ns: Option<i64>) {
        self.time_ns = time_ns;
    }

    fn stamp(&self) -> Stamp {
        Stamp { time_ns: self.time_ns.unwrap_or_else(monotonic_ns), mode: self.mode() }
    }

    fn change_bytes(&self) -> usize {
        size_of::<Change>() + self.guards.json.len() + self.snapshot_size()
    }

    /// Records an intervention that has just been made, with the state that it left.
    pub(crate) fn record_change(&mut self, kind: Kind) {
        let Some(mut recording) = self.recording.take() else { return };
        let (stamp, is_first) = (self.stamp(), !std::mem::replace(&mut recording.has_started, true));
        let change = Change {
            tick: self.state.ticks,
            fingerprint: self.pipeline.fingerprint(),
            guards_bytes: self.guards.json.len() as u64,
        };
        // The first record waits until now, when it is known whose clock the times are on.
        let kinds: &[Kind] = match kind {
            _ if !is_first => &[kind],
            Kind::Start | Kind::Snapshot => &[Kind::Start],
            _ => &[Kind::Start, kind],
        };
        for &kind in kinds {
            let is_queued = recording.recorder.push(kind, stamp, self.change_bytes(), |put| {
                put(bytemuck::bytes_of(&change));
                put(&self.guards.json);
                self.save_in_parts(put);
            });
            (recording.ticks_to_snapshot, recording.has_gap) = (recording.snapshot_interval, !is_queued);
        }
        self.recording = Some(recording);
        if is_first {
            self.record_standing_fault();
        }
    }

    fn record_standing_fault(&mut self) {
        if let Some(fault) = self.fault() {
            let message = self.message.clone();
            self.explain(fault, Status::Faulted);
            self.record_refusal(Kind::Fault, fault);
            self.message = message;
        }
    }

    /// Records a fault, or the first of a run of skipped ticks, with the instance's message.
    pub(super) fn record_refusal(&mut self, kind: Kind, Fault { tick, cause, .. }: Fault) {
        let Some(mut recording) = self.recording.take_if(|recording| recording.has_started) else { return };
        let note = Note { tick, cause: cause as i32, name_bytes: cause.name().len() as u32 };
        let parts = [bytemuck::bytes_of(&note), cause.name().as_bytes(), self.message.as_str().as_bytes()];
        let bytes = parts.iter().map(|part| part.len()).sum();
        recording.has_gap |= !recording.recorder.push(kind, self.stamp(), bytes, |put| parts.into_iter().for_each(put));
        self.recording = Some(recording);
    }

    /// Takes on the guards and the state that another recording holds, and records that as the event which it was.
    pub(crate) fn replay_change(
        &mut self,
        kind: Kind,
        guards: Option<Arc<ActiveGuards>>,
        snapshot: Option<&[u8]>,
    ) -> Result<()> {
        let (recording, was_faulted) = (self.recording.take(), self.fault().is_some());
        if let Some(mut guards) = guards {
            self.exchange_guards(&mut guards, true);
        }
        let restored = snapshot.map_or(Ok(()), |snapshot| self.restore(snapshot));
        self.recording = recording;
        restored.map_err(|status| Error::new(status, self.message()))?;
        if !was_faulted {
            self.record_standing_fault();
        }
        self.record_change(kind);
        Ok(())
    }

    /// Notes the sampled inputs, before any guard has touched them.
    pub(super) fn record_inputs(&mut self) {
        if let Some(recording) = &mut self.recording
            && recording.recorder.take_snapshot_request()
        {
            recording.ticks_to_snapshot = 0;
        }
        let is_due = |recording: &ActiveRecording| {
            (recording.ticks_to_snapshot == 0 || recording.has_gap) && recording.recorder.has_room(self.change_bytes())
        };
        if self.recording.as_deref().is_some_and(is_due) {
            self.record_change(Kind::Snapshot);
        }
        let mode = self.mode();
        let Some(recording) = &mut self.recording else { return };
        recording.mode = mode;
        recording.ages_ns.fill(UNKNOWN_AGE);
        let mut start = 0;
        for bytes in (0..self.pipeline.inputs().len()).map(|input| self.executor.input(input)) {
            recording.inputs[start..][..bytes.len()].copy_from_slice(bytes);
            start += bytes.len();
        }
    }

    /// Notes how old each of the sampled inputs is.
    #[inline]
    pub(crate) fn record_ages(&mut self, age_ns: impl Fn(usize) -> Option<i64>) {
        if let Some(recording) = &mut self.recording {
            recording
                .ages_ns
                .iter_mut()
                .enumerate()
                .for_each(|(input, age)| *age = age_ns(input).unwrap_or(UNKNOWN_AGE));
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
    pub(crate) fn record_tick(&mut self, latch_ns: i64, timing: Timing, overruns: Overruns) {
        // After a gap, ticks must not take the room of the snapshot that makes them replayable.
        let yields =
            self.recording.as_deref().is_some_and(|it| it.has_gap && it.recorder.could_hold(self.change_bytes()));
        let Some(recording) = &mut self.recording else { return };
        let (state, guards) = (&self.state, &self.guards);
        let is_safe = |output: usize| state.interlock.fault.is_some() && guards.has_safe_values[output];
        let are_ready = (0..state.ports.len()).all(|output| is_safe(output) || state.ports[output].is_ready != 0);
        let tick = Tick { timing, has_outputs: recording.tick.has_outputs & u16::from(are_ready), ..recording.tick };
        let before = [bytemuck::bytes_of(&tick), &recording.inputs];
        let after = [
            bytemuck::bytes_of(&recording.pace),
            bytemuck::bytes_of(&overruns),
            bytemuck::cast_slice(&recording.ages_ns),
        ];
        let bytes = before.iter().chain(&after).map(|part| part.len()).sum::<usize>() + state.outputs.len();
        let is_queued = if yields {
            recording.recorder.skip()
        } else {
            recording.recorder.push(Kind::Tick, Stamp { time_ns: latch_ns, mode: recording.mode }, bytes, |put| {
                before.iter().for_each(|part| put(part));
                for (output, range) in self.output_packing.ranges.iter().enumerate() {
                    put(&(if is_safe(output) { &guards.safe_values } else { &state.outputs })[range.clone()]);
                }
                after.iter().for_each(|part| put(part));
            })
        };
        recording.ticks_to_snapshot = recording.ticks_to_snapshot.saturating_sub(1);
        recording.has_gap |= !is_queued;

        let has_failed = recording.handle().statistics().has_failed;
        if (has_failed || !is_queued) && !std::mem::replace(&mut recording.has_warned, true) {
            let cause = if has_failed { "its file cannot be written" } else { "its queue is full" };
            self.events.log(Level::Warn, format_args!("tick {}: the recorder is losing records: {cause}", tick.number));
        }
    }
}
