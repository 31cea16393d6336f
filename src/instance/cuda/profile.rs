//! Times each step of the plan with events. Here every step is a graph of its own.

use std::ffi::CString;

use super::{Executor, Host, ticks};
use crate::backend::cuda::{Call, Event, Nvtx, Queue, Script};
use crate::error::{Error, Result, bail};
use crate::instance::fault::Cause;

pub(super) struct Stopwatch {
    edges: [Script; 2],
    /// Each step, with its name for NVTX.
    steps: Vec<(Script, CString)>,
    /// One before the first step, and one after each.
    events: Vec<Event>,
}

impl Stopwatch {
    fn new(executor: &Executor) -> Call<Self> {
        let (machine, program) = (&executor.machine, &executor.machine.program);
        let [before, after] = ticks::edges(&executor.ledger, machine).map(|edge| Script::capture(machine, &edge));
        let steps = program.work.iter().zip(&program.labels).map(|(work, label)| {
            Ok((
                Script::capture(machine, work)?,
                CString::new(format!("{}: {}", label.node, label.name)).unwrap_or_default(),
            ))
        });
        Ok(Self {
            edges: [before?, after?],
            steps: steps.collect::<Call<_>>()?,
            events: (0..=program.work.len()).map(|_| Event::new(&program.gpu.context, true)).collect::<Call<_>>()?,
        })
    }

    fn play(&self, executor: &mut Executor, queue: &Queue<'_>, nvtx: Option<&Nvtx>) -> Call<()> {
        // SAFETY: the scripts are this machine's, and the executor keeps them until its work is complete.
        let mut play = |script| unsafe { executor.machine.play(queue, script, &mut executor.failure) };
        play(&self.edges[0])?;
        queue.record(&self.events[0])?;
        for ((script, name), end) in self.steps.iter().zip(&self.events[1..]) {
            match nvtx {
                Some(nvtx) => nvtx.range(name, || play(script)),
                None => play(script),
            }?;
            queue.record(end)?;
        }
        play(&self.edges[1])
    }
}

impl Executor {
    /// Rehearses a tick. `stamps` holds its start in nanoseconds, and receives the end of each step after that.
    pub(in crate::instance) fn profile(
        &mut self,
        host: Host<'_>,
        stamps: &mut [i64],
        nvtx: Option<&Nvtx>,
    ) -> Result<()> {
        let stopwatch = self.stopwatch.take().map_or_else(|| Stopwatch::new(self), Ok)?;
        let mut failure = std::mem::take(&mut self.failure);
        let report = self.rehearse(host, |this, queue| stopwatch.play(this, queue, nvtx));
        std::mem::swap(&mut failure, &mut self.failure);
        self.with_queue(|_, queue| {
            stopwatch.events.windows(2).zip(1..).try_for_each(|(pair, step)| {
                queue
                    .time_between(&pair[0], &pair[1])
                    .map(|time| stamps[step] = stamps[step - 1] + time.as_nanos() as i64)
            })
        });
        self.stopwatch = Some(stopwatch);
        self.loss.map_or(Ok(()), |loss| Err(Error::from(loss)))?;
        if let Some(report) = report.filter(|report| report.cause == Cause::FailedTick as u32) {
            self.machine.explain(&report.trouble, &mut failure);
            bail!(TickFailed, "{}", failure.as_str());
        }
        Ok(())
    }
}
