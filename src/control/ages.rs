//! How old a loop's inputs are. An input is as old as its last new value that the guards accepted.

use super::statistics::Counters;
use crate::error::Status;
use crate::instance::{Action, Breach, Cause, Guard, Instance};

#[derive(Clone, Copy)]
struct Times {
    /// When the last accepted value was measured or, failing one, the first.
    accepted: i64,
    /// When a value that has not been judged yet was.
    new: Option<i64>,
    /// When the latest value was, accepted or not.
    latest: i64,
    /// Whether it was written before the loop began, and never since: a setting, and no measurement.
    is_preset: bool,
}

/// For each input that has arrived.
pub(super) struct InputAges(Vec<Option<Times>>);

impl InputAges {
    pub fn new(inputs: usize) -> Self {
        Self(vec![None; inputs])
    }

    pub fn preset(&mut self, input: usize, now: i64) {
        self.0[input] = Some(Times { accepted: now, new: Some(now), latest: now, is_preset: true });
    }

    pub fn note(&mut self, input: usize, measured: i64) {
        let accepted = self.0[input].map_or(measured, |times| times.accepted);
        self.0[input] = Some(Times { accepted, new: Some(measured), latest: measured, is_preset: false });
    }

    pub fn have_all_arrived(&self, instance: &Instance) -> bool {
        self.0.iter().enumerate().all(|(input, times)| times.is_some() || !instance.needs_input(input))
    }

    /// When the value that an input holds was measured, if it is a measurement.
    pub fn measured(&self, input: usize) -> Option<i64> {
        self.0[input].filter(|times| !times.is_preset).map(|times| times.latest)
    }

    /// When the oldest of the inputs that were last judged was measured.
    pub fn oldest(&self) -> Option<i64> {
        self.0.iter().flatten().filter(|times| !times.is_preset).map(|times| times.accepted).min()
    }

    /// Whether a tick could go by an input now. A bound one is filled only at the latch, so it may be yet to arrive.
    pub fn check(&self, instance: &Instance, input: usize, now: i64) -> Result<(), Status> {
        let Some(times) = self.0[input] else { return instance.is_bound(input).then_some(()).ok_or(Status::Unbound) };
        let age = now.saturating_sub(times.new.unwrap_or(times.accepted));
        match instance.guards().settings.inputs[input].max_age_ns {
            Some(Guard { bound, action }) if age > bound && action != Action::Clamp => Err(Status::Stale),
            _ => Ok(()),
        }
    }

    /// Counts the stale inputs among those just sampled, and returns the gravest breach.
    pub fn judge(&mut self, instance: &mut Instance, now: i64, counters: &Counters) -> Result<(), Breach> {
        let mut gravest = None;
        for (input, times) in self.0.iter_mut().enumerate() {
            let (Some(times), guard) = (times, instance.guards().settings.inputs[input].max_age_ns) else { continue };
            // A bound tensor may lie on a GPU, and is fetched from there only for a guard.
            if let Some(measured) = times.new.take()
                && ((guard.is_none() && instance.is_bound(input)) || instance.breach_of(input).is_none())
            {
                times.accepted = measured;
            }
            if let Some(Guard { bound, action }) = guard
                && now.saturating_sub(times.accepted) > bound
                && instance.needs_input(input)
            {
                counters.stale_inputs.add(1);
                if action != Action::Clamp {
                    Breach::new(Cause::StaleInput, action).port(input).keep_gravest(&mut gravest);
                }
            }
        }
        if gravest.is_some() {
            // The tick will not come as far as the other guards, and a skip must hide no fault.
            let breaches = (0..self.0.len()).filter_map(|input| instance.breach_of(input));
            breaches.for_each(|breach| breach.keep_gravest(&mut gravest));
        }
        gravest.map_or(Ok(()), Err)
    }
}
