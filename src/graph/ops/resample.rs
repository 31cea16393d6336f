//! Resizing: operators that change the length of a spatial axis by other means than a sliding window.

use super::{concat, fits};
use crate::error::{Result, ensure};
use crate::graph::{LayerKind, Resampling, Value};
use crate::limits;

/// The weight of a position, by its distance from the place that is read.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Filter {
    Linear,
    /// Keys' cubic, with its slope at a distance of 1.
    Cubic(f64),
}

impl Filter {
    pub(super) fn radius(self) -> i64 {
        if let Self::Linear = self { 1 } else { 2 }
    }

    /// Its coefficients from the constant one up: for distances up to 1, or for those beyond.
    pub(super) fn polynomial(self, is_far: bool) -> [f64; 4] {
        match self {
            Self::Linear => [1.0, -1.0, 0.0, 0.0],
            Self::Cubic(a) if is_far => [-4.0 * a, 8.0 * a, -5.0 * a, a],
            Self::Cubic(a) => [1.0, 0.0, -(a + 3.0), a + 2.0],
        }
    }

    fn weight(self, distance: f64) -> f64 {
        let value = self.polynomial(distance > 1.0).iter().rev().fold(0.0, |sum, factor| sum * distance + factor);
        if distance < self.radius() as f64 && distance != 1.0 { value } else { 0.0 }
    }
}

/// How an axis is read between its positions.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Interpolation {
    pub filter: Filter,
    /// How many times wider the filter is made, against aliasing: at least 1.
    pub widening: f64,
    /// Whether positions past the ends are left out, and not taken from the nearest end.
    pub excludes_outside: bool,
}

impl Interpolation {
    /// The positions that a place is read from, with their weights. None is zero, so an infinity stays one.
    fn taps(self, place: f64, size: usize) -> Vec<(usize, f64)> {
        let (reach, last) = (self.filter.radius() as f64 * self.widening, size as i64 - 1);
        let place = place.clamp(-reach, last as f64 + reach);
        let mut taps: Vec<(usize, f64)> = Vec::new();
        for position in (place - reach).ceil() as i64..=(place + reach).floor() as i64 {
            let (weight, inside) =
                (self.filter.weight((position as f64 - place).abs() / self.widening), position.clamp(0, last));
            match taps.last_mut() {
                _ if weight == 0.0 || self.excludes_outside && inside != position => {}
                Some(tap) if tap.0 == inside as usize => tap.1 += weight,
                _ => taps.push((inside as usize, weight)),
            }
        }
        let total: f64 = taps.iter().map(|tap| tap.1).sum();
        if taps.is_empty() {
            return vec![((place as i64).clamp(0, last) as usize, 1.0)];
        }
        taps.into_iter().map(|(position, weight)| (position, weight / total)).collect()
    }
}

impl Value {
    /// Gives an axis `len` positions, each read where `source` says.
    pub fn resample(&self, axis: usize, len: usize, how: Interpolation, source: impl Fn(usize) -> f64) -> Result<Self> {
        let size = self.resized_axis(axis, len)?;
        limits::check_table((len as f64 * how.widening * 64.0) as usize)?;
        let taps: Vec<_> = (0..len).map(|position| how.taps(source(position), size)).collect();
        if taps.iter().all(|taps| taps.len() == 1) {
            return self.take_known(axis, taps.iter().map(|taps| taps[0].0));
        }
        ensure!(self.dtype.is_float(), Unsupported, "integers cannot be interpolated; convert them to floats first");
        self.in_wide_type(|x| match x.suits_layers() {
            true => x.in_order(&x.memory_order(), |x, places| x.resampling_layer(places[axis], &taps)),
            false => x.sum_taps(axis, &taps),
        })
    }

    fn resampling_layer(&self, axis: usize, taps: &[Vec<(usize, f64)>]) -> Result<Self> {
        let mut shape = self.shape().to_vec();
        let len = std::mem::replace(&mut shape[axis], taps.len());
        let (outer, inner) = (shape[..axis].iter().product(), shape[axis + 1..].iter().product());
        let taps = taps.iter().map(|taps| taps.iter().map(|&(at, weight)| (at, weight as f32)).collect()).collect();
        self.packed()?.layer(LayerKind::Resampling(Resampling { outer, len, inner, taps }), &[], &shape)
    }

    fn sum_taps(&self, axis: usize, taps: &[Vec<(usize, f64)>]) -> Result<Self> {
        let most = taps.iter().map(Vec::len).max().unwrap_or(1);
        let shape = [vec![taps.len()], vec![1; self.rank() - axis - 1]].concat();
        let term = |nth: usize| {
            // A position with fewer taps shares out its last one.
            let tap = |own: &Vec<(usize, f64)>| match own.len() - 1 {
                last if nth < last => own[nth],
                last => (own[last].0, own[last].1 / (most - last) as f64),
            };
            let (positions, weights): (Vec<usize>, Vec<f64>) = taps.iter().map(tap).unzip();
            self.take_known(axis, positions.into_iter())?.mul(&self.graph.literal(self.dtype, &shape, &weights)?)
        };
        (1..most).try_fold(term(0)?, |sum, nth| sum.add(&term(nth)?))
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

    /// The present length of an axis that is to get another.
    fn resized_axis(&self, axis: usize, len: usize) -> Result<usize> {
        let size = self.shape().get(axis).copied().unwrap_or(0);
        fits!(size > 0 && len > 0, "axis {axis} of {self} cannot be resized to {len}");
        ensure!(len <= limits::OPERATIONS, LimitExceeded, "an axis is resized to {len} positions; use a smaller size");
        Ok(size)
    }
}
