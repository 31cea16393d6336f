//! Gathering and scattering. Indices that are known at load become plain copies.

use super::{broadcast_shapes, concat, fits, stack};
use crate::error::{Result, bail};
use crate::graph::{Binary, Comparison, Graph, Indexing, Op, Run, Runs, Value};
use crate::limits;
use crate::tensor::{Bool, DType, Scalar};

/// Known indices become a copy only up to this many runs, each of which is stored.
const MOST_LISTED_RUNS: usize = 4096;

impl Graph {
    /// The i64 positions 0 to `len`, along the first of `rank` axes.
    pub fn positions(&self, len: usize, rank: usize) -> Result<Value> {
        let mut shape = vec![1; rank.max(1)];
        shape[0] = len;
        self.filled(DType::I64, &shape, 1)?.scan(Binary::Add, 0)?.plus(-1.0)
    }
}

impl Value {
    /// Indexes `tuples.shape[-1]` axes, from `axis` on, with each tuple. The tuples' other axes take their place.
    pub fn gather(&self, axis: usize, tuples: &Self) -> Result<Self> {
        let (indexing, shape) = self.indexing(axis, tuples)?;
        let (data, tuples) = (self.source()?, tuples.cast(DType::I64)?);
        let listed = |starts: &mut dyn Iterator<Item = usize>| {
            let mut runs = Runs::default();
            for start in starts {
                runs.push(Run::contiguous(data.advanced(start as isize), indexing.run)).ok()?;
                (runs.len() <= MOST_LISTED_RUNS).then_some(())?;
            }
            Some(runs.finish())
        };
        let op = match known_starts(&indexing, &tuples)?.and_then(|mut starts| listed(&mut starts)) {
            Some(runs) => Op::Copy(runs),
            None => Op::Gather { indexing, data, indices: tuples.source()? },
        };
        self.graph.push(op, self.dtype, &shape)
    }

    /// Writes `updates` where [`Self::gather`] would read, in order, or combines them with what is there.
    pub fn scatter(&self, axis: usize, tuples: &Self, updates: &Self, combine: Option<Binary>) -> Result<Self> {
        fits!(updates.dtype == self.dtype, "{updates} cannot be scattered into {self}");
        if combine.is_some() && self.widened()?.dtype != self.dtype {
            return self.in_wide_type(|wide| wide.scatter(axis, tuples, &updates.widened()?, combine));
        }
        let (indexing, shape) = self.indexing(axis, tuples)?;
        if shape.contains(&0) {
            return Ok(self.clone());
        }
        let (data, updates, tuples) =
            (self.source()?, updates.broadcast_to(&shape)?.source()?, tuples.cast(DType::I64)?);
        let op = match known_starts(&indexing, &tuples)? {
            Some(starts) if combine.is_none() => {
                // A later update of the same place replaces an earlier one.
                let mut writes = std::collections::BTreeMap::<usize, usize>::new();
                writes.extend(starts.zip(0..));
                let (mut runs, mut end) = (Runs::default(), 0);
                for (start, update) in writes {
                    runs.push(Run::contiguous(data.advanced(end as isize), start - end))?;
                    runs.push(Run::contiguous(updates.advanced((update * indexing.run) as isize), indexing.run))?;
                    end = start + indexing.run;
                }
                runs.push(Run::contiguous(data.advanced(end as isize), self.len() - end))?;
                Op::Copy(runs.finish())
            }
            _ => Op::Scatter { indexing, data, indices: tuples.source()?, updates, combine },
        };
        self.graph.push(op, self.dtype, self.shape())
    }

    /// Replaces an axis by the positions that `indices` holds.
    pub fn take(&self, axis: usize, indices: &Self) -> Result<Self> {
        let len = self.shape().get(axis).map_or(0, |&len| len as i64);
        if indices.len() == 1
            && let Some(&[index]) = indices.as_index()?.constant::<i64>()?.as_deref()
            && (-len..len).contains(&index)
        {
            let shape = [&self.shape()[..axis], indices.shape(), &self.shape()[axis + 1..]].concat();
            return self.narrow(axis, index.rem_euclid(len) as usize, 1)?.reshape(&shape);
        }
        match self.unusual_order().filter(|_| indices.rank() == 1 && len > 0) {
            Some(order) => self.in_order(&order, |x, places| x.take(places[axis], indices)),
            None => self.gather(axis, &indices.unsqueeze(indices.rank())?),
        }
    }

    /// [`Self::take`] of positions that lie within the axis.
    pub fn take_known(&self, axis: usize, positions: impl ExactSizeIterator<Item = usize>) -> Result<Self> {
        limits::check_table(positions.len() * size_of::<i64>())?;
        let positions: Vec<u64> = positions.map(|position| position as u64).collect();
        self.take(axis, &self.graph.literal(DType::I64, &[positions.len()], &positions)?)
    }

    /// From `start` towards `end` in steps, all three being constants of one type. Integers are counted exactly.
    pub fn range(start: &Self, end: &Self, step: &Self) -> Result<Self> {
        fn known<T: Scalar>(bound: &Value) -> Result<T> {
            match bound.constant()?.as_deref() {
                Some(&[number]) => Ok(number),
                Some(_) => bail!(InvalidFile, "{bound} cannot be a bound of a range; export the model again"),
                None => bail!(Unsupported, "its bounds are not known at load, so neither is its result's shape"),
            }
        }
        fits!(known::<f64>(step)? != 0.0, "a range has a step of zero");
        let count = if start.dtype.is_float() {
            let count = ((known::<f64>(end)? - known::<f64>(start)?) / known::<f64>(step)?).ceil();
            fits!(count.is_finite(), "the range never ends");
            count as i128
        } else {
            let [start, end, step] = [known::<i64>(start)?, known(end)?, known(step)?].map(i128::from);
            (end - start + step - step.signum()) / step
        };
        let positions = start.graph.positions(super::length(count.clamp(0, i64::MAX.into()) as i64)?, 1)?;
        let step = step.reshape(&[])?.widened()?;
        start.reshape(&[])?.in_wide_type(|start| positions.cast(start.dtype)?.mul(&step)?.add(start))
    }

    /// One index tensor per axis, broadcast together and stacked into tuples.
    pub fn index_tuples(indices: &[Self]) -> Result<Self> {
        let shape = indices.iter().try_fold(Vec::new(), |shape, index| broadcast_shapes(&shape, index.shape()))?;
        let spread = indices.iter().map(|index| index.as_index()?.broadcast_to(&shape));
        stack(&spread.collect::<Result<Vec<_>>>()?, shape.len())
    }

    /// The tuples that name each element's own position, except that along `axis` the element gives it.
    pub fn tuples_along(&self, axis: usize) -> Result<Self> {
        let coordinate = |other: usize| match other == axis {
            true => Ok(self.clone()),
            false => self.graph.positions(self.shape()[other], self.rank() - other),
        };
        Self::index_tuples(&(0..self.rank()).map(coordinate).collect::<Result<Vec<_>>>()?)
    }

    /// These tuples, each preceded by its own position along the first `batch_axes` axes.
    pub fn tuples_in_batches(&self, batch_axes: usize) -> Result<Self> {
        fits!(batch_axes < self.rank(), "{self} has fewer than {batch_axes} batch axes");
        let last = self.rank() - 1;
        let column = [&self.shape()[..last], &[1]].concat();
        let coordinate = |axis: usize| self.graph.positions(column[axis], self.rank() - axis)?.broadcast_to(&column);
        concat(&(0..batch_axes).map(coordinate).chain([self.as_index()]).collect::<Result<Vec<_>>>()?, last)
    }

    /// The positions of a constant's non-zero elements, as `[count, rank]`.
    pub fn nonzero(&self) -> Result<Self> {
        let Some(elements) = self.constant::<Bool>()? else {
            bail!(Unsupported, "the size of its result depends on the inputs");
        };
        limits::check_table(elements.len() * (self.rank() + 1) * size_of::<u64>())?;
        let found: Vec<usize> = (0..elements.len()).filter(|&flat| elements[flat].0 != 0).collect();
        let position = |flat: usize, axis: usize| {
            (flat / self.shape()[axis + 1..].iter().product::<usize>() % self.shape()[axis]) as u64
        };
        let positions: Vec<u64> =
            found.iter().flat_map(|&flat| (0..self.rank()).map(move |axis| position(flat, axis))).collect();
        self.graph.literal(DType::I64, &[found.len(), self.rank()], &positions)
    }

    /// Zeros each matrix below (`upper`) or above its diagonal, which lies `shift` columns to the right.
    pub fn triangle(&self, upper: bool, shift: &Self) -> Result<Self> {
        let rows = self.graph.positions(self.shape()[self.axis(-2)?], 2)?;
        let ahead = self.graph.positions(self.shape()[self.rank() - 1], 1)?.sub(&rows)?;
        let shift = shift.as_index()?.reshape(&[])?;
        let (low, high) = if upper { (&shift, &ahead) } else { (&ahead, &shift) };
        low.compare(Comparison::LessOrEqual, high)?.select(self, &self.scalar(0)?)
    }

    fn as_index(&self) -> Result<Self> {
        fits!(!self.dtype.is_float() && self.dtype != DType::Bool, "{self} cannot be an index");
        self.cast(DType::I64)
    }

    /// How `tuples` index this from `axis` on, and the shape of what they name.
    fn indexing(&self, axis: usize, tuples: &Self) -> Result<(Indexing, Vec<usize>)> {
        tuples.as_index()?;
        let (&width, counts) = tuples.shape().split_last().unwrap_or((&0, &[]));
        fits!(width > 0 && axis + width <= self.rank(), "{tuples} cannot index {self} from axis {axis}");
        let (outer, rest) = self.shape().split_at(axis);
        let (axes, run) = rest.split_at(width);
        let shape = [outer, counts, run].concat();
        fits!(limits::element_count(&shape)? == 0 || self.len() > 0, "{self} has no elements to index");
        let [outer, count, run] = [outer, counts, run].map(|lengths| lengths.iter().product());
        Ok((Indexing { outer, axes: axes.to_vec(), count, run }, shape))
    }
}

/// Where each indexed run starts in the data, if the tuples are known at load.
fn known_starts(indexing: &Indexing, tuples: &Value) -> Result<Option<impl Iterator<Item = usize> + use<>>> {
    let Some(indices) = tuples.constant::<i64>()? else { return Ok(None) };
    let mut starts = Vec::with_capacity(indexing.count);
    for tuple in indices.chunks(indexing.axes.len()) {
        let mut flat = 0;
        for (&index, &len) in tuple.iter().zip(&indexing.axes) {
            fits!((-(len as i64)..len as i64).contains(&index), "index {index} is outside an axis of length {len}");
            flat = flat * len + index.rem_euclid(len as i64) as usize;
        }
        starts.push(flat * indexing.run);
    }
    let block = indexing.axes.iter().product::<usize>() * indexing.run;
    let all = 0..indexing.outer * starts.len();
    Ok(Some(all.map(move |nth| nth / starts.len() * block + starts[nth % starts.len()])))
}
