//! Blends and limits, applied to one output on its way out.

use crate::instance::fault::{Breach, Cause};
use crate::instance::guards::{Action, OutputGuards, Real};
use crate::instance::ports::Rows;
use crate::tensor::DType;

/// One output at one tick.
pub(super) struct Shaping<'a> {
    pub guards: &'a OutputGuards,
    pub dtype: DType,
    pub rows: Option<Rows>,
    /// The values that last left, if any have.
    pub last: Option<&'a [u8]>,
    /// The values that had last left when the blend began.
    pub origin: Option<&'a [u8]>,
    pub period_ns: i64,
    /// From the start of the blend to the end of this tick.
    pub elapsed_ns: i64,
}

impl Shaping<'_> {
    /// Shapes the values in place, and returns how many were clamped.
    pub fn apply(&self, values: &mut [u8]) -> Result<u64, Breach> {
        let mut clamps = 0;
        for element in 0..values.len() / self.dtype.size() {
            let computed = self.dtype.get(values, element);
            let wanted = self.blend(element, computed);
            let limited = self.limit(element, wanted, values)?;
            clamps += u64::from(limited.to_bits() != wanted.to_bits());
            // A value that stays is not rewritten, since a double cannot hold every 64-bit integer.
            if limited.to_bits() != computed.to_bits() {
                self.dtype.put(values, element, limited);
            }
        }
        Ok(clamps)
    }

    fn period(&self) -> f64 {
        self.period_ns as f64 / 1e9
    }

    /// The element's row in its chunk, and the seconds between rows. A plain output is one row.
    fn row(&self, element: usize) -> (usize, f64) {
        self.rows.map_or((0, self.period()), |rows| {
            (element / rows.stride % rows.count, rows.period.unwrap_or(self.period()))
        })
    }

    /// The same element in the row of an earlier chunk that applies just before this tick's first.
    fn before(&self, earlier: &[u8], element: usize) -> f64 {
        let Some(rows) = self.rows else { return self.dtype.get(earlier, element) };
        let (row, row_period) = self.row(element);
        let current = ((self.period() / row_period - 1e-6) as usize).min(rows.count - 1);
        self.dtype.get(earlier, element - row * rows.stride + current * rows.stride)
    }

    fn pose(&self, element: usize) -> Option<f64> {
        Some(self.guards.blend.as_ref()?.pose.as_ref()?[element].0)
    }

    fn blend(&self, element: usize, value: f64) -> f64 {
        let Some(blend) = &self.guards.blend else { return value };
        let (row, row_period) = self.row(element);
        let weight = (self.elapsed_ns as f64 + row as f64 * row_period * 1e9) / blend.duration_ns as f64;
        if weight >= 1.0 {
            return value;
        }
        let start = self.pose(element).or_else(|| Some(self.before(self.origin?, element)));
        start.filter(|start| start.is_finite()).map_or(value, |start| start + weight * (value - start))
    }

    /// `values` holds the rows of this chunk that are already shaped.
    fn limit(&self, element: usize, wanted: f64, values: &[u8]) -> Result<f64, Breach> {
        let confine = |value: f64, [low, high]: [f64; 2], cause, action| match action {
            _ if low <= value && value <= high => Ok(value),
            // NaN, on a port that lets it through, has no nearest value.
            Action::Clamp if !value.is_nan() => Ok(value.max(low).min(high)),
            _ => Err(Breach::new(cause, action).element(element, value)),
        };
        let limits =
            self.guards.limits.as_ref().map(|limits| (limits.bound[element].map(|Real(bound)| bound), limits.action));
        let mut value = limits.map_or(Ok(wanted), |(bounds, action)| confine(wanted, bounds, Cause::Limit, action))?;

        let Some(rate) = &self.guards.change_per_second else { return Ok(value) };
        let (previous, seconds) = match (self.row(element), self.rows) {
            ((1.., row_period), Some(rows)) => (Some(self.dtype.get(values, element - rows.stride)), row_period),
            ((_, row_period), _) => {
                let last = self.last.map(|last| self.before(last, element));
                (last.or_else(|| self.pose(element)), row_period.min(self.period()))
            }
        };
        let Real(per_second) = rate.bound[element];
        if let Some(previous) = previous.filter(|previous| previous.is_finite() && per_second.is_finite()) {
            let reach = per_second * seconds;
            value = confine(value, [previous - reach, previous + reach], Cause::Rate, rate.action)?;
        }
        // The previous value may lie outside limits that are newer than it is. The limits win.
        Ok(limits.map_or(value, |([low, high], _)| value.max(low).min(high)))
    }
}
