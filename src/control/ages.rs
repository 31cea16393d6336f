//! How old a loop's inputs are. An input is as old as its last new value that the guards accepted.

use super::statistics::Counters;
use crate::instance::{Action, Breach, Cause, Guard, Instance};

#[derive(Clone, Copy)]
struct Times {
    /// When the last accepted value was measured or, failing one, the first.
    accepted: i64,
    /// When a value that has not been judged yet was.
    new: Option<i64>,
}

/// For each input that has arrived.
pub(super) struct InputAges(Vec<Option<Times>>);

impl InputAges {
    pub fn new(inputs: usize) -> Self {
        Self(vec![None; inputs])
    }

    pub fn note(&mut self, input: usize, measured: i64) {
        self.0[input].get_or_insert(Times { accepted: measured, new: None }).new = Some(measured);
    }

    pub fn have_all_arrived(&self) -> bool {
        self.0.iter().all(Option::is_some)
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
