//! Convolution and pooling over any number of spatial axes, as products and reductions of windows.

use super::{Padding, fits};
use crate::error::Result;
use crate::graph::{Binary, Value};

/// How a window moves along one spatial axis.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Window {
    pub taps: usize,
    pub step: usize,
    pub dilation: usize,
    pub before: usize,
    pub after: usize,
}

impl Window {
    /// The positions from its first tap to its last.
    pub fn reach(&self) -> usize {
        self.taps.saturating_sub(1) * self.dilation + 1
    }

    /// The further padding that lets a last, partial window start inside an axis of `len`.
    fn overhang(&self, len: usize) -> usize {
        let spare = (self.before + len + self.after) as i64 - self.reach() as i64;
        let extra = (-spare).rem_euclid(self.step.max(1) as i64);
        if spare + extra < (self.before + len) as i64 { extra as usize } else { 0 }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Pool {
    Max,
    Sum,
    Average { counts_padding: bool },
    Norm(f64),
}

impl Value {
    /// Convolves `[batch, channels, ..]` with `[features, channels / groups, ..]`.
    pub fn convolve(&self, weight: &Self, bias: Option<&Self>, windows: &[Window], groups: usize) -> Result<Self> {
        let spatial = windows.len();
        fits!(
            self.rank() == spatial + 2
                && weight.rank() == spatial + 2
                && groups > 0
                && self.shape()[1] == weight.shape()[1] * groups
                && weight.shape()[0].is_multiple_of(groups)
                && windows.iter().zip(&weight.shape()[2..]).all(|(window, &taps)| window.taps == taps),
            "{self} cannot be convolved with {weight} in {groups} groups"
        );
        self.in_wide_type(|x| {
            let patches = x.patches(windows, &x.scalar(0)?)?;
            let (batch, features) = (x.shape()[0], weight.shape()[0]);
            let shape = [&[batch, features], &patches.shape()[2..2 + spatial]].concat();
            let (places, depth): (usize, usize) = (shape[2..].iter().product(), weight.shape()[1..].iter().product());
            let weight = weight.widened()?.reshape(&[groups, features / groups, depth])?;
            let bias = bias.map(|bias| bias.reshape(&[groups, features / groups, 1])).transpose()?;

            // Axes: batch, group, channel; then the places; then the taps.
            let grouped =
                patches.reshape(&[&[batch, groups, x.shape()[1] / groups], &patches.shape()[2..]].concat())?;
            let (place_axes, tap_axes) = (3..3 + spatial, 3 + spatial..3 + 2 * spatial);
            // SIMD lanes run along the product's columns, so the longer of places and features goes there.
            let product = if places >= (features / groups).min(16) {
                let order: Vec<usize> = (0..3).chain(tap_axes).chain(place_axes).collect();
                let columns = grouped.permute(&order)?.reshape(&[batch, groups, depth, places])?;
                weight.matmul(&columns)?.add_optional(bias.as_ref())?
            } else {
                let order: Vec<usize> = (0..2).chain(place_axes).chain([2]).chain(tap_axes).collect();
                let rows = grouped.permute(&order)?.reshape(&[batch, groups, places, depth])?;
                rows.linear(&weight, bias.map(|bias| bias.transposed()).transpose()?.as_ref())?.transposed()?
            };
            product.reshape(&shape)
        })
    }

    /// Pools the last axes. `round_up` keeps a last window that hangs over the end.
    pub fn pool(&self, pool: Pool, windows: &[Window], round_up: bool) -> Result<Self> {
        fits!(windows.len() <= self.rank(), "{self} has fewer than {} axes to pool", windows.len());
        let lengths = &self.shape()[self.rank() - windows.len()..];
        let extend = |(window, &len): (&Window, &usize)| Window {
            after: window.after + if round_up { window.overhang(len) } else { 0 },
            ..*window
        };
        let extended: Vec<Window> = windows.iter().zip(lengths).map(extend).collect();
        let taps: Vec<usize> = (self.rank()..self.rank() + windows.len()).collect();
        self.in_wide_type(|x| {
            let zero = x.scalar(0)?;
            let pooled = match pool {
                Pool::Max => x.patches(&extended, &x.identity_of(Binary::Max)?)?.reduce(Binary::Max, &taps)?,
                Pool::Sum => x.patches(&extended, &zero)?.sum(&taps)?,
                Pool::Norm(p) => x.patches(&extended, &zero)?.norm(p, &taps)?,
                Pool::Average { counts_padding } => {
                    // The divisor is the same pooling of ones. The overhang never counts.
                    let ones = x.graph.filled(x.dtype, &[&vec![1; x.rank() - windows.len()], lengths].concat(), 1)?;
                    let overhangs = extended.iter().zip(windows);
                    let overhangs: Vec<Window> = overhangs
                        .map(|(all, own)| Window { before: 0, after: all.after - own.after, ..*own })
                        .collect();
                    let counted = ones.padded(windows, &x.scalar(u8::from(counts_padding))?)?;
                    x.patches(&extended, &zero)?.sum(&taps)?.div(&counted.patches(&overhangs, &zero)?.sum(&taps)?)?
                }
            };
            pooled.squeeze(&taps)
        })
    }

    fn padded(&self, windows: &[Window], fill: &Self) -> Result<Self> {
        windows.iter().zip(self.rank() - windows.len()..).try_fold(self.clone(), |padded, (window, axis)| {
            padded.pad(axis, window.before as i64, window.after as i64, Padding::Constant(fill))
        })
    }

    /// A view whose last axes are replaced by the windows' places, followed by their taps.
    pub fn patches(&self, windows: &[Window], fill: &Self) -> Result<Self> {
        windows
            .iter()
            .zip(self.rank() - windows.len()..)
            .try_fold(self.padded(windows, fill)?, |view, (window, axis)| {
                view.windows(axis, window.taps, window.step, window.dilation)
            })
    }
}
