//! Counts that one thread keeps and any thread reads. Neither ever waits for the other.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// Each power of two is split into 2^6 buckets, so a percentile is at most 1.6% too high.
const PRECISION: u32 = 6;
/// Times up to 2^40 ns, or 18 minutes, are told apart.
const OCTAVES: usize = 40;
const BUCKETS: usize = (OCTAVES + 1 - PRECISION as usize) << PRECISION;

/// A number with one writer, which therefore needs no locked instruction.
#[derive(Debug, Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    pub fn add(&self, count: u64) {
        self.set(self.get().saturating_add(count));
    }
}

/// How a time was distributed. The percentiles are rounded up, by 1.6% at most.
///
/// ```
/// # use std::time::Duration;
/// # use spinal::*;
/// # let pipeline = Pipeline::load("tests/data/tiny")?;
/// # let mut robot = Instance::new(&pipeline)?;
/// # robot.write(0, &[0f32; 4])?;
/// # let control = Loop::new(robot, &LoopOptions::new().period(Duration::from_millis(10)).clock(Clock::Manual))?;
/// control.inject_compute(Duration::from_millis(2))?;
/// control.advance(Duration::from_millis(100))?;
/// let compute = control.statistics().compute;
/// assert_eq!((compute.count, compute.max), (10, Duration::from_millis(2)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Distribution {
    pub count: u64,
    pub mean: Duration,
    pub p50: Duration,
    pub p90: Duration,
    pub p99: Duration,
    pub p999: Duration,
    pub max: Duration,
    /// Entry `k` counts the times from 2^k ns up to twice that. The first includes zero.
    pub octaves: [u64; OCTAVES],
}

/// Log-linear buckets of nanoseconds, with one writer.
pub(crate) struct Histogram {
    buckets: Box<[Counter]>,
    sum: Counter,
    max: Counter,
}

impl Default for Histogram {
    fn default() -> Self {
        let buckets: Box<[Counter]> = (0..BUCKETS).map(|_| Counter::default()).collect();
        // Zeroed memory may not be mapped yet.
        buckets.iter().for_each(|bucket| bucket.set(0));
        Self { buckets, sum: Counter::default(), max: Counter::default() }
    }
}

impl Histogram {
    pub fn record(&self, nanoseconds: i64) {
        let time = nanoseconds.max(0) as u64;
        self.max.set(self.max.get().max(time));
        self.sum.add(time);
        let shift = (time | 1).ilog2().saturating_sub(PRECISION);
        self.buckets[((u64::from(shift) << PRECISION) + (time >> shift)).min(BUCKETS as u64 - 1) as usize].add(1);
    }

    /// Times that are recorded meanwhile may count in some of the figures only.
    pub fn distribution(&self) -> Distribution {
        let buckets = || self.buckets.iter().enumerate().map(|(index, count)| (highest_in(index), count.get()));
        let mut octaves = [0; OCTAVES];
        buckets().for_each(|(highest, count)| octaves[(highest | 1).ilog2() as usize] += count);
        let (count, max): (u64, u64) = (octaves.iter().sum(), self.max.get());
        let percentile = |per_mille: u64| {
            let (rank, mut seen) = ((count * per_mille).div_ceil(1000), 0);
            let reached = buckets().find(|&(_, count)| {
                seen += count;
                seen >= rank
            });
            Duration::from_nanos(reached.map_or(max, |(highest, _)| highest.min(max)))
        };
        Distribution {
            count,
            mean: Duration::from_nanos(self.sum.get() / count.max(1)),
            p50: percentile(500),
            p90: percentile(900),
            p99: percentile(990),
            p999: percentile(999),
            max: Duration::from_nanos(max),
            octaves,
        }
    }
}

fn highest_in(bucket: usize) -> u64 {
    let shift = (bucket >> PRECISION).saturating_sub(1);
    (((bucket - (shift << PRECISION)) as u64 + 1) << shift) - 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_never_low_and_barely_high() {
        let mut random = fastrand::Rng::with_seed(1);
        for scale in [3, 200, 70_000, 5_000_000_000] {
            let histogram = Histogram::default();
            let mut times: Vec<i64> = (0..1000).map(|_| random.i64(0..scale)).collect();
            times.iter().for_each(|&time| histogram.record(time));
            times.sort_unstable();
            let found = histogram.distribution();
            for (got, exact) in [(found.p50, times[499]), (found.p90, times[899]), (found.p99, times[989])] {
                assert!((exact..=exact + exact / 64).contains(&(got.as_nanos() as i64)), "{got:?} for {exact}");
            }
            assert_eq!((found.count, found.max.as_nanos() as i64), (1000, times[999]));
        }
    }

    #[test]
    fn extremes_are_counted() {
        let histogram = Histogram::default();
        assert_eq!(histogram.distribution().p99, Duration::ZERO);
        [-5, i64::MAX].into_iter().for_each(|time| histogram.record(time));
        let octaves = histogram.distribution().octaves;
        assert_eq!((octaves[0], octaves[OCTAVES - 1]), (1, 1));
    }
}
