//! Reading images at places that a tick computes.

use super::{Filter, fits};
use crate::error::Result;
use crate::graph::{Binary, Comparison, Unary, Value};
use crate::tensor::DType;

/// What lies outside an image.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outside {
    Zeros,
    Border,
    Reflection,
}

#[derive(Clone, Copy)]
pub(crate) struct GridSampling {
    /// Without one, the nearest position is read.
    pub filter: Option<Filter>,
    pub outside: Outside,
    /// Whether −1 and 1 are the centres of the outermost pixels, and not their outer edges.
    pub aligns_corners: bool,
}

/// One position along an axis, for each place of the grid.
struct Tap {
    index: Value,
    weight: Value,
    is_inside: Value,
}

impl GridSampling {
    /// Reads `[batch, channels, ..]` at `[batch, .., coordinates]`. The first coordinate is along the last axis.
    pub fn apply(&self, images: &Value, grid: &Value) -> Result<Value> {
        fits!(
            (3..=5).contains(&images.rank())
                && images.len() > 0
                && grid.dtype.is_float()
                && grid.rank() == images.rank()
                && [grid.shape()[0], grid.shape()[grid.rank() - 1]] == [images.shape()[0], images.rank() - 2],
            "{images} cannot be sampled at {grid}"
        );
        let (pixels, last) = (images.widened()?.channels_last()?, grid.rank() - 1);
        fits!(pixels.dtype.is_float(), "the integers of {images} cannot be interpolated");
        let coordinate = |axis: usize| grid.at(last, last - 1 - axis)?.cast(pixels.dtype);
        let taps = (1..last).map(|axis| self.taps(&coordinate(axis)?, pixels.shape()[axis]));
        let members = images.graph.positions(images.shape()[0], last)?;
        let sampled = self.interpolate(&pixels, &[members], &taps.collect::<Result<Vec<_>>>()?)?;
        sampled.channels_first()?.cast(images.dtype)
    }

    /// The weighted sum over the `remaining` axes, with the `chosen` positions along those before.
    fn interpolate(&self, pixels: &Value, chosen: &[Value], remaining: &[Vec<Tap>]) -> Result<Value> {
        let Some((taps, remaining)) = remaining.split_first() else {
            return pixels.gather(0, &Value::index_tuples(chosen)?);
        };
        let term = |tap: &Tap| {
            let mut read = self.interpolate(pixels, &[chosen, std::slice::from_ref(&tap.index)].concat(), remaining)?;
            let for_channels = |value: &Value| value.unsqueeze(value.rank());
            if self.outside == Outside::Zeros {
                read = for_channels(&tap.is_inside)?.select(&read, &read.scalar(0)?)?;
            }
            read.mul(&for_channels(&tap.weight)?)
        };
        taps[1..].iter().try_fold(term(&taps[0])?, |sum, tap| sum.add(&term(tap)?))
    }

    fn taps(&self, coordinate: &Value, len: usize) -> Result<Vec<Tap>> {
        let last = len as f64 - 1.0;
        let (edge, span) = if self.aligns_corners { (0.0, last) } else { (-0.5, len as f64) };
        let place = coordinate.plus(1.0)?.times(span / 2.0)?.plus(edge)?;
        let reflected = |place: &Value| {
            if self.outside != Outside::Reflection || span == 0.0 {
                return Ok(place.clone());
            }
            let phase = place.plus(-edge)?.binary(Binary::Mod, &place.scalar(2.0 * span)?)?;
            phase.plus(-span)?.unary(Unary::Abs)?.times(-1.0)?.plus(span + edge)
        };
        let tap = |position: Value, weight: Value| {
            let clamped = position.clamp(0.0, last)?;
            Ok(Tap {
                index: clamped.cast(DType::I64)?,
                weight,
                is_inside: clamped.compare(Comparison::Equal, &position)?,
            })
        };
        let Some(filter) = self.filter else {
            // The weight is 1, unless the place is no number.
            let weight = place.is_nan()?.select(&place, &place.scalar(1)?)?;
            return Ok(vec![tap(reflected(&place)?.unary(Unary::Round)?, weight)?]);
        };
        let below = place.unary(Unary::Floor)?;
        let fraction = place.sub(&below)?;
        let weighted = |step: i64| {
            let distance = fraction.plus(-step as f64)?.unary(Unary::Abs)?;
            let [constant, higher @ ..] = filter.polynomial(!(0..2).contains(&step));
            let sum =
                higher.iter().rev().try_fold(place.scalar(0)?, |sum, &factor| sum.plus(factor)?.mul(&distance))?;
            tap(reflected(&below.plus(step as f64)?)?, sum.plus(constant)?)
        };
        (1 - filter.radius()..=filter.radius()).map(weighted).collect()
    }
}
