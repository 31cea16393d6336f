//! Blends, limits and rates, applied to one output on its way out. `kernels/shaping.cuh` does the same on a GPU,
//! number for number.

use crate::instance::fault::{Breach, Cause};
use crate::instance::guards::{Action, OutputGuards, Real};
use crate::instance::interlock::{Interlock, Origin, Safety};
use crate::instance::pace::{Pace, Playback};
use crate::instance::ports::Rows;
use crate::instance::state::OutputState;
use crate::tensor::DType;

/// One output at one tick. A plain output counts as a chunk of one row.
pub(super) struct Shaping<'a> {
    pub guards: &'a OutputGuards,
    pub dtype: DType,
    pub rows: Option<Rows>,
    pub interlock: &'a Interlock,
    pub port: OutputState,
    pub pace: Pace,
    pub computed: &'a [u8],
    /// What last left, and what its rounding left over.
    pub last: (&'a [u8], &'a [f32]),
    /// The input that the blend starts from, if it has one.
    pub measured: Option<(DType, &'a [u8])>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Shaped {
    pub clamps: u64,
    /// Whether the output is on its way back from safe values, and has not arrived.
    pub is_behind: bool,
}

fn clamp(value: f64, centre: f64, reach: f64) -> f64 {
    if centre.is_finite() { value.max(centre - reach).min(centre + reach) } else { value }
}

impl Shaping<'_> {
    /// Writes the values that leave, and their carry. At a blend's first tick it also writes where that starts.
    pub fn apply(&self, values: &mut [u8], carry: &mut [f32], origin: &mut [u8]) -> Result<Shaped, Breach> {
        let mut shaped = Shaped::default();
        let is_returning = self.interlock.safety != Safety::Normal && self.guards.safe_values.is_some();
        for element in 0..carry.len() {
            let computed = self.dtype.get(self.computed, element);
            if self.interlock.next_blend.is_some() {
                self.dtype.put(origin, element, self.start(element).unwrap_or(computed));
            }
            let (wanted, is_blending) = self.blend(element, origin);
            let limited = self.limit(element, wanted, is_blending.then(|| self.dtype.get(origin, element)))?;
            let mut value = limited;
            if let Some(rate) = &self.guards.change_per_second {
                let action = if is_returning { Action::Clamp } else { rate.action };
                let Real(per_second) = rate.bound[element];
                if per_second.is_finite() {
                    self.judge_rate(element, limited, per_second, action, origin)?;
                    value = self.within_limits(element, self.slow(element, limited, per_second, (values, carry)));
                }
            }
            shaped.clamps += u64::from(value.to_bits() != wanted.to_bits());
            shaped.is_behind |= is_returning && (is_blending || value != limited);

            // A value that stays is not converted, since a double cannot hold every 64-bit integer.
            let bytes = element * self.dtype.size()..(element + 1) * self.dtype.size();
            match value.to_bits() == computed.to_bits() {
                true => values[bytes.clone()].copy_from_slice(&self.computed[bytes]),
                false => self.dtype.put(values, element, value),
            }
            let rest = (value - self.dtype.get(values, element)) as f32;
            carry[element] = if rest.is_finite() { rest } else { 0.0 };
        }
        Ok(shaped)
    }

    fn row(&self, element: usize) -> usize {
        self.rows.map_or(0, |rows| element / rows.stride % rows.count)
    }

    /// The same element in the row before, if there is one.
    fn above(&self, element: usize) -> Option<usize> {
        self.rows.filter(|_| self.row(element) > 0).map(|rows| element - rows.stride)
    }

    /// The time between rows, where the description gives one.
    fn timed_row_ns(&self) -> Option<f64> {
        self.rows?.period_ns
    }

    fn row_ns(&self) -> f64 {
        self.timed_row_ns().unwrap_or(self.pace.period_ns as f64)
    }

    /// How far the last chunk has played, `later_ns` into this one.
    fn played_ns(&self, later_ns: f64) -> f64 {
        let elapsed_ns = self.pace.elapsed_ns as f64;
        match self.pace.playback() {
            Playback::Stepped if self.interlock.is_playing => self.interlock.played_ns as f64 + elapsed_ns,
            Playback::Stepped => self.interlock.played_ns as f64,
            Playback::Playing => elapsed_ns + later_ns,
            Playback::Stopped => elapsed_ns,
        }
    }

    /// The last chunk's row that the consumer is on just before then.
    fn last_row(&self, later_ns: f64) -> usize {
        let margin = match (self.timed_row_ns(), self.pace.playback()) {
            (None, _) => 0.5,
            (_, Playback::Stopped) => 0.0,
            _ => 1e-6,
        };
        let row = (self.played_ns(later_ns) / self.row_ns() - margin) as usize;
        self.rows.map_or(0, |rows| row.min(rows.count - 1))
    }

    /// What last left for an element, in one row or else in the last. NaN if nothing has.
    fn last(&self, element: usize, row: usize) -> f64 {
        let moved = |rows: Rows| element - self.row(element) * rows.stride + row.min(rows.count - 1) * rows.stride;
        let (element, (values, carry)) = (self.rows.map_or(element, moved), self.last);
        if self.port.has_left != 0 { self.dtype.get(values, element) + f64::from(carry[element]) } else { f64::NAN }
    }

    /// Where the robot is at a blend's first tick, if a measurement or a new pose says so.
    fn position(&self, element: usize) -> Option<f64> {
        let origin = self.interlock.next_blend?;
        let measured = self.guards.measured().zip(self.measured).filter(|_| origin >= Origin::Measured);
        let measured = measured.map(|(source, (dtype, values))| dtype.get(values, source.elements[element]));
        let pose = self.guards.pose().filter(|_| self.port.has_new_pose != 0 || self.port.has_left == 0);
        measured.filter(|value| value.is_finite()).or(pose.map(|pose| pose[element].0))
    }

    /// Where the blend that starts at this tick does.
    fn start(&self, element: usize) -> Option<f64> {
        let pose = self.guards.pose().filter(|_| self.interlock.next_blend == Some(Origin::Pose));
        let last = self.last(element, self.last_row(self.pace.delay_ns as f64));
        self.position(element).or(pose.map(|pose| pose[element].0)).or(Some(last).filter(|last| last.is_finite()))
    }

    /// The element as the blend has it, and whether that is still under way.
    fn blend(&self, element: usize, origin: &[u8]) -> (f64, bool) {
        let (duration_ns, blended_ns) = match self.interlock.next_blend {
            Some(_) => (self.guards.blend_ns(self.port.has_left != 0), 0),
            None => (self.port.blend_ns, self.interlock.blended_ns),
        };
        let (value, start) = (self.dtype.get(self.computed, element), self.dtype.get(origin, element));
        let elapsed_ns = blended_ns as f64 + self.pace.period_ns as f64 + self.row(element) as f64 * self.row_ns();
        match elapsed_ns < duration_ns as f64 && start.is_finite() {
            true => (start + elapsed_ns / duration_ns as f64 * (value - start), true),
            false => (value, false),
        }
    }

    fn within_limits(&self, element: usize, value: f64) -> f64 {
        let bounds = self.guards.limits.as_ref().map(|limits| limits.bound[element]);
        bounds.map_or(value, |[Real(low), Real(high)]| value.max(low).min(high))
    }

    /// A blend that starts outside the limits is clamped whatever their action, since the policy is not at fault.
    fn limit(&self, element: usize, value: f64, blend_start: Option<f64>) -> Result<f64, Breach> {
        let Some(limits) = &self.guards.limits else { return Ok(value) };
        let [Real(low), Real(high)] = limits.bound[element];
        let is_within = |value: f64| low <= value && value <= high;
        let clamps = limits.action == Action::Clamp || blend_start.is_some_and(|start| !is_within(start));
        match is_within(value) {
            true => Ok(value),
            // NaN, on a port that lets it through, has no nearest value.
            false if clamps && !value.is_nan() => Ok(self.within_limits(element, value)),
            false => Err(Breach::new(Cause::Limit, limits.action).element(element, value)),
        }
    }

    /// What the rate runs from: a row of the last chunk, unless the robot is known to be elsewhere.
    fn before(&self, element: usize, row: usize) -> f64 {
        self.position(element).unwrap_or_else(|| self.last(element, row))
    }

    /// Judges what the policy asks for. What [`Shaping::slow`] does at the seam of two chunks is no breach.
    fn judge_rate(&self, element: usize, value: f64, rate: f64, action: Action, origin: &[u8]) -> Result<(), Breach> {
        if action == Action::Clamp && !value.is_nan() {
            return Ok(());
        }
        let (previous, span_ns) = match self.above(element) {
            Some(above) => (self.within_limits(above, self.blend(above, origin).0), self.row_ns()),
            None => (self.before(element, self.last_row(0.0)), self.row_ns().min(self.pace.period_ns as f64)),
        };
        // A jump that the limits force is not the policy's.
        let previous = if previous.is_finite() { self.within_limits(element, previous) } else { previous };
        match !value.is_nan() && clamp(value, previous, rate * (span_ns / 1e9)) == value {
            true => Ok(()),
            false => Err(Breach::new(Cause::Rate, action).element(element, value)),
        }
    }

    /// The nearest value that the rate allows. `shaped` holds the earlier rows of this chunk.
    fn slow(&self, element: usize, value: f64, rate: f64, shaped: (&[u8], &[f32])) -> f64 {
        let (row_ns, row) = (self.row_ns(), self.row(element));
        let step = rate * (row_ns / 1e9);
        let is_playing = match self.pace.playback() {
            Playback::Stepped => self.interlock.is_playing,
            playback => playback == Playback::Playing,
        };
        let (previous, span_ns) = match self.above(element) {
            Some(above) => (self.dtype.get(shaped.0, above) + f64::from(shaped.1[above]), row_ns),
            None => {
                let (last_row, mut span_ns) = (self.last_row(0.0), row_ns.min(self.pace.period_ns as f64));
                if is_playing && self.timed_row_ns().is_some() {
                    // A row that is cut short has not earned a whole step.
                    span_ns = span_ns.min(self.played_ns(0.0) - last_row as f64 * row_ns);
                }
                (self.before(element, last_row), span_ns)
            }
        };
        let follow = |value: f64| clamp(value, previous, rate * (span_ns / 1e9));
        let (start_ns, delay_ns) = (row as f64 * row_ns, self.pace.delay_ns as f64);
        if self.timed_row_ns().is_none() || self.pace.playback() == Playback::Stepped || start_ns >= delay_ns + row_ns {
            return follow(value);
        }
        // A consumer may change chunks at any row up to the release, so those rows stay near the last chunk's. If the
        // two bounds disagree, as under a new rate, the one that a consumer meets comes last.
        let first = self.last_row(start_ns);
        let rows = [first + 1, first, self.last_row(delay_ns.clamp(start_ns, start_ns + row_ns))];
        let join = |value| rows.iter().fold(value, |value, &row| clamp(value, self.before(element, row), step));
        if start_ns <= delay_ns { join(follow(value)) } else { follow(join(value)) }
    }
}
