//! Small or irregular data movement, as a list of strided runs. Chains of such copies merge into one.

use super::Source;
use crate::error::{Error, Result};
use crate::limits;

/// `len` elements, `stride` apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Run {
    pub from: Source,
    pub stride: i32,
    pub len: u32,
}

impl Run {
    pub fn contiguous(from: Source, len: usize) -> Self {
        Self { from, stride: 1, len: len as u32 }
    }

    /// The `len` elements that follow its first `skip`.
    pub fn part(self, skip: u32, len: u32) -> Self {
        Self { from: self.from.advanced(skip as isize * self.stride as isize), len, ..self }
    }
}

/// Collects runs, joining each to the one before where it can.
#[derive(Default)]
pub(crate) struct Runs(Vec<Run>);

impl Runs {
    pub fn push(&mut self, mut run: Run) -> Result<()> {
        match run.len {
            0 => return Ok(()),
            1 => run.stride = 1,
            _ => {}
        }
        if let Some(last) = self.0.last_mut().filter(|last| last.from.node == run.from.node) {
            let gap = i64::from(run.from.offset) - i64::from(last.from.offset);
            let stride = if last.len == 1 { gap } else { last.stride.into() };
            if gap == stride * i64::from(last.len) && (run.len == 1 || i64::from(run.stride) == stride) {
                *last = Run { from: last.from, stride: stride as i32, len: last.len + run.len };
                return Ok(());
            }
        }
        check_run_count(self.0.len() + 1)?;
        self.0.push(run);
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn finish(self) -> Vec<Run> {
        self.0
    }
}

pub(super) fn check_run_count(count: usize) -> Result<()> {
    if count > limits::COPY_RUNS {
        let most = limits::COPY_RUNS;
        return Err(Error::native_limit(format!(
            "the model rearranges its data in over {most} pieces; use smaller tensors"
        )));
    }
    Ok(())
}

/// A copy's runs, addressable by position in its result.
pub(crate) struct RunIndex<'a> {
    runs: &'a [Run],
    starts: Vec<u32>,
}

impl<'a> RunIndex<'a> {
    pub fn new(runs: &'a [Run]) -> Self {
        let starts = runs.iter().scan(0, |end, run| Some(std::mem::replace(end, *end + run.len))).collect();
        Self { runs, starts }
    }

    /// Appends the runs that yield `len` elements of the copy's result, `stride` apart from `first`.
    pub fn read(&self, first: u32, stride: i32, mut len: u32, into: &mut Runs) -> Result<()> {
        let mut position = first;
        while len > 0 {
            let index = self.starts.partition_point(|&start| start <= position) - 1;
            let (run, skip) = (self.runs[index], position - self.starts[index]);
            let within = match stride {
                0 => len,
                1.. => (run.len - 1 - skip) / stride.unsigned_abs() + 1,
                _ => skip / stride.unsigned_abs() + 1,
            };
            let taken = within.min(len);
            // The product only overflows when a single element is taken, which has no stride.
            into.push(Run { stride: run.stride.wrapping_mul(stride), ..run.part(skip, taken) })?;
            position = position.wrapping_add_signed(stride.wrapping_mul(taken as i32));
            len -= taken;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::NodeId;

    fn elements(runs: &[Run]) -> Vec<Source> {
        runs.iter().flat_map(|run| (0..run.len).map(|skip| run.part(skip, 1).from)).collect()
    }

    #[test]
    fn joining_and_reading_keep_every_element() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut draw = || Run {
                from: Source { node: NodeId(random.u32(..2)), offset: random.u32(10..16) },
                stride: random.i32(-2..3),
                len: random.u32(1..4),
            };
            let given: Vec<Run> = (0..6).map(|_| draw()).collect();
            let mut joined = Runs::default();
            given.iter().for_each(|&run| joined.push(run).unwrap());
            let (joined, all) = (joined.finish(), elements(&given));
            assert_eq!(elements(&joined), all);

            let (first, stride) = (random.i32(0..all.len() as i32), random.i32(-3..4));
            let want: Vec<Source> = (0..5).map_while(|i| all.get((first + i * stride) as usize).copied()).collect();
            let mut read = Runs::default();
            RunIndex::new(&joined).read(first as u32, stride, want.len() as u32, &mut read).unwrap();
            assert_eq!(elements(&read.finish()), want);
        }
    }

    #[test]
    fn neighbouring_runs_become_one() {
        let at = |offset| Source { node: NodeId(0), offset };
        let mut runs = Runs::default();
        [9, 6, 3].into_iter().for_each(|offset| runs.push(Run::contiguous(at(offset), 1)).unwrap());
        assert_eq!(runs.finish(), [Run { from: at(9), stride: -3, len: 3 }]);
    }
}
