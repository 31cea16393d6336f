//! Operators that only move data. Most are views, and the rest one copy.

use super::fits;
use super::layout::inverse;
use crate::error::Result;
use crate::graph::value::is_large_copy;
use crate::graph::{Op, RunIndex, Runs, Value, View};
use crate::limits;

/// What [`Value::pad`] adds.
#[derive(Clone, Copy)]
pub(crate) enum Padding<'a> {
    Constant(&'a Value),
    Edge,
    Reflect,
    Wrap,
}

pub(crate) fn broadcast_shapes(first: &[usize], second: &[usize]) -> Result<Vec<usize>> {
    let (long, short) = if first.len() >= second.len() { (first, second) } else { (second, first) };
    let mut shape = long.to_vec();
    for (result, &len) in shape.iter_mut().rev().zip(short.iter().rev()) {
        fits!(*result == len || *result == 1 || len == 1, "the shapes {first:?} and {second:?} do not broadcast");
        if *result == 1 {
            *result = len;
        }
    }
    Ok(shape)
}

pub(crate) fn concat(parts: &[Value], axis: usize) -> Result<Value> {
    fits!(parts.first().is_some_and(|first| axis < first.rank()), "there is no axis {axis} to concatenate along");
    let first = &parts[0];
    let mut shape = first.shape().to_vec();
    for part in &parts[1..] {
        let agrees = |other: usize| other == axis || part.shape()[other] == shape[other];
        fits!(
            part.dtype == first.dtype && part.rank() == first.rank() && (0..part.rank()).all(agrees),
            "{first} and {part} cannot be concatenated along axis {axis}"
        );
        shape[axis] += part.shape()[axis];
    }
    let len = limits::element_count(&shape)?;

    let parts: Vec<&Value> = parts.iter().filter(|part| part.len() > 0).collect();
    if let [only] = parts[..] {
        return Ok(only.clone());
    }
    let rows: usize = shape[..axis].iter().product();
    let runs: usize = parts.iter().map(|part| rows.max(part.view.run_count())).sum();
    if is_large_copy(len, runs.checked_div(parts.len()).unwrap_or(0)) {
        return concat_pieces(&parts, axis, &shape);
    }
    let part_runs = parts.iter().map(|part| part.view.runs()).collect::<Result<Vec<_>>>()?;
    let indices: Vec<RunIndex> = part_runs.iter().map(|runs| RunIndex::new(runs)).collect();
    let mut runs = Runs::default();
    for row in 0..rows as u32 {
        for (part, index) in parts.iter().zip(&indices) {
            let width = (part.len() / rows) as u32;
            index.read(row * width, 1, width, &mut runs)?;
        }
    }
    first.graph.push(Op::Copy(runs.finish()), first.dtype, &shape)
}

/// Joins large tensors, in the order in which the largest that a tick computes lies in memory.
fn concat_pieces(parts: &[&Value], axis: usize, shape: &[usize]) -> Result<Value> {
    let leader = parts.iter().max_by_key(|part| (!part.is_constant(), part.len())).unwrap_or(&parts[0]);
    let order = leader.unusual_order().unwrap_or_else(|| (0..shape.len()).collect());
    let (shape, places): (Vec<usize>, _) = (order.iter().map(|&axis| shape[axis]).collect(), inverse(&order));
    let (mut pieces, mut start) = (Vec::new(), 0);
    for part in parts {
        pieces.push(part.permute(&order)?.view.piece(&shape, start));
        start += part.shape()[axis] * shape[places[axis] + 1..].iter().product::<usize>();
    }
    leader.graph.push(Op::Rearrange(pieces), leader.dtype, &shape)?.permute(&places)
}

/// Joins tensors of one shape along a new axis.
pub(crate) fn stack(parts: &[Value], axis: usize) -> Result<Value> {
    concat(&parts.iter().map(|part| part.unsqueeze(axis)).collect::<Result<Vec<_>>>()?, axis)
}

impl Value {
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        fits!(limits::element_count(shape)? == self.len(), "{self} cannot be reshaped to {shape:?}");
        match self.reshaped_view(shape) {
            Some(view) => Ok(self.with_view(view)),
            None => Ok(self.with_view(View::packed(self.source()?, shape))),
        }
    }

    /// Reshapes, working out the length that is given as -1.
    pub fn reshape_inferring(&self, shape: &[i64]) -> Result<Self> {
        let known = shape.iter().map(|&len| if len == -1 { Ok(1) } else { super::length(len) });
        let mut lengths = known.collect::<Result<Vec<_>>>()?;
        if let Some(open) = shape.iter().position(|&len| len == -1) {
            lengths[open] = self.len().checked_div(limits::element_count(&lengths)?).unwrap_or(0);
        }
        self.reshape(&lengths)
    }

    /// The view with that shape, if each new axis lies within one evenly spaced stretch of the old.
    pub(super) fn reshaped_view(&self, shape: &[usize]) -> Option<View> {
        let mut view = View::packed(self.view.start, shape);
        if self.len() == 0 {
            return Some(view);
        }
        let mut stretches = self.view.merged_axes();
        let (mut left, mut step) = (1, 1);
        for (&len, stride) in shape.iter().zip(&mut view.strides).rev() {
            if left == 1 && len > 1 {
                (left, step) = stretches.pop()?;
            }
            if !left.is_multiple_of(len) {
                return None;
            }
            *stride = step;
            (left, step) = (left / len, step * len as isize);
        }
        Some(view)
    }

    pub fn flatten(&self) -> Result<Self> {
        self.reshape(&[self.len()])
    }

    pub fn unsqueeze(&self, axis: usize) -> Result<Self> {
        fits!(axis <= self.rank(), "{self} cannot gain an axis at {axis}");
        self.reshape(&[&self.shape()[..axis], &[1], &self.shape()[axis..]].concat())
    }

    /// Drops axes of length 1.
    pub fn squeeze(&self, axes: &[usize]) -> Result<Self> {
        let kept = (0..self.rank()).filter(|axis| !axes.contains(axis));
        self.reshape(&kept.map(|axis| self.shape()[axis]).collect::<Vec<_>>())
    }

    /// Axis `i` of the result is axis `order[i]` of this.
    pub fn permute(&self, order: &[usize]) -> Result<Self> {
        fits!(
            order.len() == self.rank() && (0..self.rank()).all(|axis| order.contains(&axis)),
            "{order:?} is not an order of the axes of {self}"
        );
        let shape = order.iter().map(|&axis| self.view.shape[axis]).collect();
        let strides = order.iter().map(|&axis| self.view.strides[axis]).collect();
        Ok(self.with_view(View { start: self.view.start, shape, strides }))
    }

    pub fn swap_axes(&self, first: i64, second: i64) -> Result<Self> {
        let mut order: Vec<usize> = (0..self.rank()).collect();
        order.swap(self.axis(first)?, self.axis(second)?);
        self.permute(&order)
    }

    /// Swaps the last two axes.
    pub fn transposed(&self) -> Result<Self> {
        self.swap_axes(-2, -1)
    }

    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        limits::element_count(shape)?;
        fits!(broadcast_shapes(self.shape(), shape)? == shape, "{self} does not broadcast to {shape:?}");
        let mut strides = vec![0; shape.len() - self.rank()];
        strides
            .extend(self.shape().iter().zip(&self.view.strides).map(|(&len, &step)| if len == 1 { 0 } else { step }));
        Ok(self.with_view(View { start: self.view.start, shape: shape.to_vec(), strides }))
    }

    /// `len` positions along an axis, from `start`, `step` apart.
    pub fn strided(&self, axis: usize, start: usize, len: usize, step: isize) -> Result<Self> {
        fits!(axis < self.rank(), "{self} has no axis {axis}");
        let last = start as i128 + (len as i128 - 1) * step as i128;
        let within = |position| (0..self.shape()[axis] as i128).contains(&position);
        fits!(
            len == 0 || within(start as i128) && within(last),
            "positions {start} to {last} are outside axis {axis} of {self}"
        );
        let mut view = self.view.clone();
        view.shape[axis] = len;
        if len > 0 {
            view.start = view.start.advanced(start as isize * view.strides[axis]);
        }
        if len > 1 {
            view.strides[axis] *= step;
        }
        Ok(self.with_view(view))
    }

    pub fn narrow(&self, axis: usize, start: usize, len: usize) -> Result<Self> {
        self.strided(axis, start, len, 1)
    }

    /// One position along an axis, without that axis.
    pub fn at(&self, axis: usize, position: usize) -> Result<Self> {
        self.narrow(axis, position, 1)?.squeeze(&[axis])
    }

    /// A slice as Python has it: negative bounds count from the end, and bounds are clamped.
    pub fn slice(&self, axis: usize, start: i64, end: i64, step: i64) -> Result<Self> {
        fits!(axis < self.rank() && step != 0, "{self} cannot be sliced along axis {axis} in steps of {step}");
        let size = self.shape()[axis] as i64;
        let (low, high) = if step > 0 { (0, size) } else { (-1, size - 1) };
        let [start, end] = [start, end].map(|bound| (if bound < 0 { bound + size } else { bound }).clamp(low, high));
        let len = ((end - start) * step.signum()).max(0).unsigned_abs().div_ceil(step.unsigned_abs());
        self.strided(axis, start.max(0) as usize, len as usize, step as isize)
    }

    pub fn flip(&self, axis: usize) -> Result<Self> {
        self.slice(axis, -1, i64::MIN, -1)
    }

    pub fn split(&self, axis: usize, lengths: &[usize]) -> Result<Vec<Self>> {
        fits!(
            self.shape().get(axis) == Some(&lengths.iter().sum()),
            "axis {axis} of {self} cannot be split into {lengths:?}"
        );
        let starts = lengths.iter().scan(0, |end, len| Some(std::mem::replace(end, *end + len)));
        starts.zip(lengths).map(|(start, &len)| self.narrow(axis, start, len)).collect()
    }

    /// Replaces an axis by the places where a window fits, and appends an axis over the window's taps.
    pub fn windows(&self, axis: usize, taps: usize, step: usize, dilation: usize) -> Result<Self> {
        fits!(axis < self.rank() && taps > 0 && step > 0 && dilation > 0, "a window has no size or no step");
        let reach = (taps - 1) * dilation + 1;
        fits!(reach <= self.shape()[axis], "a window of {reach} does not fit axis {axis} of {self}");
        let mut view = self.strided(axis, 0, (self.shape()[axis] - reach) / step + 1, step as isize)?.view;
        view.shape.push(taps);
        view.strides.push(self.view.strides[axis] * dilation as isize);
        limits::element_count(&view.shape)?;
        Ok(self.with_view(view))
    }

    /// The elements whose positions on two axes are equal, along the first of them.
    pub fn diagonal(&self, kept: usize, dropped: usize) -> Result<Self> {
        fits!(
            kept != dropped && kept.max(dropped) < self.rank(),
            "{self} has no diagonal in axes {kept} and {dropped}"
        );
        let mut view = self.view.clone();
        view.shape[kept] = view.shape[kept].min(view.shape[dropped]);
        view.strides[kept] += view.strides[dropped];
        view.shape.remove(dropped);
        view.strides.remove(dropped);
        Ok(self.with_view(view))
    }

    /// Repeats the whole tensor along each axis.
    pub fn tile(&self, repeats: &[usize]) -> Result<Self> {
        fits!(repeats.len() == self.rank(), "{self} cannot be repeated {repeats:?} times");
        let mut tiled = self.clone();
        for (axis, &count) in repeats.iter().enumerate() {
            tiled = tiled.repeat_axis(axis, axis, count)?;
        }
        Ok(tiled)
    }

    /// Repeats each position of an axis.
    pub fn repeat_each(&self, axis: usize, count: usize) -> Result<Self> {
        fits!(axis < self.rank(), "{self} has no axis {axis}");
        self.repeat_axis(axis, axis + 1, count)
    }

    fn repeat_axis(&self, axis: usize, new_axis: usize, count: usize) -> Result<Self> {
        let (mut spread, mut merged) = (self.shape().to_vec(), self.shape().to_vec());
        spread.insert(new_axis, count);
        merged[axis] *= count;
        self.unsqueeze(new_axis)?.broadcast_to(&spread)?.reshape(&merged)
    }

    /// [`Self::pad`], where a negative amount may also take away what the other end has added.
    pub fn pad_then_crop(&self, axis: usize, before: i64, after: i64, padding: Padding) -> Result<Self> {
        self.pad(axis, before.max(0), after.max(0), padding)?.pad(axis, before.min(0), after.min(0), padding)
    }

    /// Adds positions at both ends of an axis. A negative amount takes them away.
    pub fn pad(&self, axis: usize, before: i64, after: i64, padding: Padding) -> Result<Self> {
        fits!(axis < self.rank(), "{self} has no axis {axis}");
        let end = (self.shape()[axis] as i64).saturating_add(after.min(0)).max(0);
        let kept = self.slice(axis, before.min(0).saturating_neg(), end, 1)?;
        let [before, after] = [super::length(before.max(0))?, super::length(after.max(0))?];
        if before + after == 0 {
            return Ok(kept);
        }
        let size = kept.shape()[axis] as i64;
        let resized = |len| [&kept.shape()[..axis], &[len], &kept.shape()[axis + 1..]].concat();
        limits::element_count(&resized(before + size as usize + after))?;
        let side = |first: i64, len: usize| {
            let position = |outside: i64| match padding {
                Padding::Wrap => outside.rem_euclid(size),
                Padding::Reflect if size > 1 => size - 1 - (outside.rem_euclid(2 * size - 2) - (size - 1)).abs(),
                _ => outside.clamp(0, size - 1),
            };
            if let Padding::Constant(fill) = padding {
                return fill.reshape(&[])?.broadcast_to(&resized(len));
            }
            fits!(size > 0, "an empty axis has no edge to pad from");
            kept.take_known(axis, (0..len).map(|nth| position(first + nth as i64) as usize))
        };
        concat(&[side(-(before as i64), before)?, kept.clone(), side(size, after)?], axis)
    }
}
