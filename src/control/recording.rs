//! Starting and stopping a recording while the loop runs.

use std::path::Path;
use std::sync::Arc;

use super::requests::{Handover, Ticket};
use super::setup::busy;
use super::{Loop, lock};
use crate::error::{Result, ensure};
use crate::instance::{ActiveRecording, not_recording};
use crate::telemetry::{Channel, RecordOptions, RecordingStatistics};

impl Loop {
    /// Starts a recording from the next tick on, as [`Instance::record`](crate::Instance::record) does.
    pub fn record(&self, path: impl AsRef<Path>, options: &RecordOptions) -> Result<Ticket> {
        self.ensure_own_process()?;
        let mut setup = lock(&self.setup);
        ensure!(setup.recorder.is_none(), Busy, "the loop is recording already; stop that first");
        let state_bytes = setup.guards.json.len() + setup.snapshot_bytes;
        let recording = ActiveRecording::start(path.as_ref(), options, &setup.pipeline, state_bytes)?;
        let recorder = Arc::clone(recording.handle());
        let ticket = self.post(&mut setup, Handover::Recording(Some(recording))).map_err(busy)?;
        setup.recorder = Some(recorder);
        drop(setup);
        self.serve_if_idle();
        Ok(ticket)
    }

    /// Adds a channel of the caller's own to the recording, with a name for each of its elements.
    pub fn channel(&self, name: &str, elements: &[impl AsRef<str>]) -> Result<Channel> {
        lock(&self.setup).recorder.as_ref().ok_or_else(not_recording)?.channel(name, elements)
    }

    /// Writes what is queued, and closes the file. It waits for the disk, but not for the loop, which ticks on.
    pub fn stop_recording(&self) -> Result<RecordingStatistics> {
        let mut setup = lock(&self.setup);
        let recorder = setup.recorder.take().ok_or_else(not_recording)?;
        recorder.close();
        // This only frees its memory, so it does no harm if the loop is too busy for it.
        drop(self.post(&mut setup, Handover::Recording(None)));
        // A slow disk must not hold up other calls.
        drop(setup);
        recorder.finish()
    }
}
