//! Operators that change the length of a spatial axis by other means than a sliding window.

use super::{Padding, Window, concat, fits};
use crate::error::{Result, ensure};
use crate::graph::Value;
use crate::limits;

impl Value {
    /// Gives an axis `len` positions, each read where `source` says. Between two positions it interpolates linearly.
    pub fn resample(&self, axis: usize, len: usize, source: impl Fn(usize) -> f64) -> Result<Self> {
        let last = self.resized_axis(axis, len)? - 1;
        let places: Vec<f64> = (0..len).map(|position| source(position).clamp(0.0, last as f64)).collect();
        let below = self.take_known(axis, places.iter().map(|&place| place as usize))?;
        let fractions: Vec<f64> = places.iter().map(|place| place.fract()).collect();
        if fractions.iter().all(|&fraction| fraction == 0.0) {
            return Ok(below);
        }
        ensure!(self.dtype.is_float(), Unsupported, "integers cannot be interpolated; convert them to floats first");
        let above = self.take_known(axis, places.iter().map(|place| place.ceil() as usize))?;
        let shape = [vec![len], vec![1; self.rank() - axis - 1]].concat();
        // As a weighted sum, and with no weight of zero, an infinity stays one. A whole place has itself above it.
        let shares: Vec<f64> = fractions.iter().map(|&fraction| if fraction == 0.0 { 0.5 } else { fraction }).collect();
        below.in_wide_type(|below| {
            let shares = self.graph.literal(below.dtype, &shape, &shares)?;
            above.widened()?.mul(&shares)?.add(&below.mul(&shares.scalar(1)?.sub(&shares)?)?)
        })
    }

    /// Covers an axis with `len` stretches, which overlap if they must, and folds each into one position.
    pub fn pool_to(&self, axis: usize, len: usize, fold: impl Fn(&Self, &[usize]) -> Result<Self>) -> Result<Self> {
        let size = self.resized_axis(axis, len)?;
        if size.is_multiple_of(len) {
            return fold(&self.windows(axis, size / len, size / len, 1)?, &[self.rank()])?.squeeze(&[self.rank()]);
        }
        let stretch = |nth: usize| {
            let start = nth * size / len;
            fold(&self.narrow(axis, start, ((nth + 1) * size).div_ceil(len) - start)?, &[axis])
        };
        concat(&(0..len).map(stretch).collect::<Result<Vec<_>>>()?, axis)
    }

    /// The transpose of [`Self::convolve`], with `[channels, features / groups, ..]` as weights. `extra` lengthens
    /// each axis at its end.
    pub fn convolve_transposed(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        windows: &[Window],
        extra: &[usize],
        groups: usize,
    ) -> Result<Self> {
        fits!(
            self.rank() == windows.len() + 2 && weight.rank() == self.rank() && groups > 0,
            "{self} cannot be convolved with {weight} in {groups} groups"
        );
        // It is a plain convolution, with mirrored weights, of the input spread out by zeros.
        let (zero, mut spread, mut mirrored) = (self.scalar(0)?, self.clone(), weight.clone());
        for ((window, &extra), axis) in windows.iter().zip(extra).zip(2..) {
            let (gap, margin) = (window.step as i64 - 1, window.reach() as i64 - 1);
            let mut shape = spread.shape().to_vec();
            shape[axis] *= window.step;
            spread = spread.unsqueeze(axis + 1)?.pad(axis + 1, 0, gap, Padding::Constant(&zero))?.reshape(&shape)?;
            let (before, after) = (margin - window.before as i64, margin - window.after as i64 + extra as i64 - gap);
            spread = spread.pad_then_crop(axis, before, after, Padding::Constant(&zero))?;
            mirrored = mirrored.flip(axis)?;
        }
        let (channels, features, taps) = (weight.shape()[0] / groups, weight.shape()[1], &weight.shape()[2..]);
        let grouped = mirrored.reshape(&[&[groups, channels, features], taps].concat())?.swap_axes(1, 2)?;
        let plain: Vec<Window> = windows.iter().map(|&own| Window { step: 1, before: 0, after: 0, ..own }).collect();
        spread.convolve(&grouped.reshape(&[&[groups * features, channels], taps].concat())?, bias, &plain, groups)
    }

    /// The present length of an axis that is to get another.
    fn resized_axis(&self, axis: usize, len: usize) -> Result<usize> {
        let size = self.shape().get(axis).copied().unwrap_or(0);
        fits!(size > 0 && len > 0, "axis {axis} of {self} cannot be resized to {len}");
        ensure!(len <= limits::OPERATIONS, LimitExceeded, "an axis is resized to {len} positions; use a smaller size");
        Ok(size)
    }
}
