//! Convolution and pooling: layers for images and sequences, and otherwise products and reductions of windows.

use super::{Padding, fits};
use crate::error::Result;
use crate::graph::{Binary, Convolution, LayerKind, Layers, Pooling, Value, Window, Windowed};
use crate::limits;

/// A layer's lanes are features or channels. With fewer than these, lanes that run along the places do better.
const FEWEST_FEATURES: usize = 4;
/// Even so, windows are copied out only up to this many elements.
const MOST_COPIED: usize = 1 << 23;
/// From this many channels on, a window is read faster when they are adjacent.
const MANY_CHANNELS: usize = 8;
/// Unless the whole input has at most this many elements, which the first-level cache holds.
const CACHED: usize = 8192;

impl Window {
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
            if let Some(sums) = x.convolution_layer(&weight.widened()?, windows, groups)? {
                let shape = [vec![weight.shape()[0]], vec![1; spatial]].concat();
                return sums.add_optional(bias.map(|bias| bias.reshape(&shape)).transpose()?.as_ref());
            }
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

    /// The convolution without its bias, unless it is better lowered.
    fn convolution_layer(&self, weight: &Self, windows: &[Window], groups: usize) -> Result<Option<Self>> {
        let suits =
            self.suits(Layers::Convolutions) && weight.is_constant() && weight.dtype == self.dtype && weight.len() > 0;
        let Some(places) = self.places(windows).filter(|_| suits) else { return Ok(None) };
        let (channels, features) = (weight.shape()[1], weight.shape()[0] / groups);
        let count = limits::element_count(&places)?;
        let is_depthwise = channels == 1 && features == 1;
        let lanes = if is_depthwise { groups } else { features };
        if count == 1 && !is_depthwise || lanes < FEWEST_FEATURES && count * (weight.len() / features) <= MOST_COPIED {
            return Ok(None);
        }

        let mut pixels = self.channels_last()?.forwards()?;
        if is_depthwise || channels >= MANY_CHANNELS && self.len() > CACHED {
            pixels = pixels.with_adjacent_rows()?;
        }
        let is_pointwise = windows.iter().all(|it| (it.taps, it.step, it.before, it.after) == (1, 1, 0, 0));
        if is_pointwise && groups == 1 {
            return pixels.linear(&weight.reshape(&[features, channels])?, None)?.channels_first().map(Some);
        }
        let input = pixels.windowed(windows)?;
        let taps = input.windows.map(|window| window.taps);
        let weights =
            weight.reshape(&[groups, features, channels, taps[0], taps[1]])?.permute(&[0, 3, 4, 2, 1])?.weights()?;
        let kind = LayerKind::Convolution(Convolution { input, weights }.into());
        pixels.layer(kind, &[], &[&places[..], &[groups * features]].concat())?.channels_first().map(Some)
    }

    /// The batch and the places of one or two windows over `[batch, channels, ..]`, if they fit.
    fn places(&self, windows: &[Window]) -> Option<Vec<usize>> {
        let places = windows.iter().zip(self.shape().get(2..)?).map(|(window, &len)| {
            let moves = window.taps > 0 && window.step > 0 && window.dilation > 0;
            (moves && window.reach() <= window.before + len + window.after).then(|| window.places(len))
        });
        let suits = (1..=2).contains(&windows.len()) && self.rank() == windows.len() + 2;
        [suits.then(|| self.shape()[0])].into_iter().chain(places).collect()
    }

    /// This `[batch, .., channels]` under its windows. A sequence is an image of one row.
    fn windowed(&self, windows: &[Window]) -> Result<Windowed> {
        let (image, windows) = match *windows {
            [down, across] => (self.clone(), [down, across]),
            _ => (self.unsqueeze(1)?, [Window::POINT, windows[0]]),
        };
        let [batch, rows, columns, channels] = image.axes();
        let padded = |len: usize, window: Window| window.before + len + window.after;
        limits::element_count(&[
            batch.len,
            padded(rows.len, windows[0]),
            padded(columns.len, windows[1]),
            channels.len,
        ])?;
        Ok(Windowed { batch, rows, columns, channels, windows })
    }

    /// The largest element of each window along the last axes, or with `Add` their sum.
    fn fold_windows(&self, op: Binary, windows: &[Window]) -> Result<Self> {
        if let Some(places) = self.places(windows).filter(|_| self.suits_layers())
            && self.shape()[1] >= FEWEST_FEATURES
            && self.view.strides[1] == 1
        {
            let pixels = self.channels_last()?.forwards()?;
            let pooling = Pooling { input: pixels.windowed(windows)?, takes_largest: op == Binary::Max };
            let shape = [&places[..], &self.shape()[1..2]].concat();
            return pixels.layer(LayerKind::Pooling(pooling.into()), &[], &shape)?.channels_first();
        }
        let taps: Vec<usize> = (self.rank()..self.rank() + windows.len()).collect();
        self.patches(windows, &self.identity_of(op)?)?.reduce(op, &taps)?.squeeze(&taps)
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
            match pool {
                Pool::Max => x.fold_windows(Binary::Max, &extended),
                Pool::Sum => x.fold_windows(Binary::Add, &extended),
                Pool::Norm(p) => x.patches(&extended, &x.scalar(0)?)?.norm(p, &taps)?.squeeze(&taps),
                Pool::Average { counts_padding } => {
                    // The divisor is the same pooling of ones. The overhang never counts.
                    let ones = x.graph.filled(x.dtype, &[&vec![1; x.rank() - windows.len()], lengths].concat(), 1)?;
                    let overhangs = extended.iter().zip(windows);
                    let overhangs: Vec<Window> = overhangs
                        .map(|(all, own)| Window { before: 0, after: all.after - own.after, ..*own })
                        .collect();
                    let counted = ones.padded(windows, &x.scalar(u8::from(counts_padding))?)?;
                    x.fold_windows(Binary::Add, &extended)?.div(&counted.fold_windows(Binary::Add, &overhangs)?)
                }
            }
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
