//! Times each step of the plan with events. Here every step is a graph of its own.

use std::ffi::CString;

use super::{Executor, Host, ticks};
use crate::backend::Markers;
use crate::backend::cuda::{Call, Event, Queue, Sequence};
use crate::error::{Error, Result, bail};
use crate::instance::fault::Cause;

pub(super) struct StepTimer {
    edges: [Sequence; 2],
    /// Each step, with its name for NVTX.
    steps: Vec<(Sequence, CString)>,
    /// One before the first step, and one after each.
    events: Vec<Event>,
}

impl StepTimer {
    fn new(executor: &Executor) -> Call<Self> {
        let (machine, program) = (&executor.machine, &executor.machine.program);
        let [before, after] = ticks::edges(&executor.device, machine).map(|edge| Sequence::new(machine, &edge));
        let steps = program.work.iter().zip(&program.labels).map(|(work, label)| {
            Ok((
                Sequence::new(machine, work)?,
                CString::new(format!("{}: {}", label.node, label.name)).unwrap_or_default(),
            ))
        });
        Ok(Self {
            edges: [before?, after?],
            steps: steps.collect::<Call<_>>()?,
            events: (0..=program.work.len()).map(|_| Event::new(&program.gpu.context, true)).collect::<Call<_>>()?,
        })
    }

    fn launch(&self, executor: &mut Executor, queue: &Queue<'_>, markers: Option<&dyn Markers>) -> Call<()> {
        // SAFETY: the sequences are this machine's, and the executor keeps them until its work is complete.
        let mut launch = |sequence| unsafe { executor.machine.launch(queue, sequence, &mut executor.failure) };
        launch(&self.edges[0])?;
        queue.record(&self.events[0])?;
        for ((sequence, name), end) in self.steps.iter().zip(&self.events[1..]) {
            markers.inspect(|markers| markers.begin(name));
            let launched = launch(sequence);
            markers.inspect(|markers| markers.end());
            launched?;
            queue.record(end)?;
        }
        launch(&self.edges[1])
    }
}

impl Executor {
    /// Dry-runs a tick. `stamps` holds its start in nanoseconds, and receives the end of each step after that.
    pub(in crate::instance) fn profile(
        &mut self,
        host: Host<'_>,
        stamps: &mut [i64],
        markers: Option<&dyn Markers>,
    ) -> Result<()> {
        let timer = self.timer.take().map_or_else(|| StepTimer::new(self), Ok)?;
        let mut failure = std::mem::take(&mut self.failure);
        let report = self.dry_run(host, |this, queue| timer.launch(this, queue, markers));
        std::mem::swap(&mut failure, &mut self.failure);
        self.with_queue(|_, queue| {
            timer.events.windows(2).zip(1..).try_for_each(|(pair, step)| {
                queue
                    .time_between(&pair[0], &pair[1])
                    .map(|time| stamps[step] = stamps[step - 1] + time.as_nanos() as i64)
            })
        });
        self.timer = Some(timer);
        self.loss.map_or(Ok(()), |loss| Err(Error::from(loss)))?;
        if let Some(report) = report.filter(|report| report.cause == Cause::FailedTick as u32) {
            self.machine.explain(&report.failure, &mut failure);
            bail!(TickFailed, "{}", failure.as_str());
        }
        Ok(())
    }
}
