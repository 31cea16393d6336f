//! Transposed convolution, as a plain one.

use super::{Padding, fits};
use crate::error::Result;
use crate::graph::{Value, Window};

impl Value {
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
            self.rank() == windows.len() + 2
                && weight.rank() == self.rank()
                && groups > 0
                && windows
                    .iter()
                    .zip(&weight.shape()[2..])
                    .all(|(window, &taps)| window.taps == taps && window.step > 0),
            "{self} cannot be convolved with {weight} in {groups} groups"
        );
        let is_dense = windows.iter().all(|window| window.dilation == 1 && window.taps > 0);
        if is_dense && windows.len() <= 2 && weight.is_constant() && self.widened()?.suits_layers() {
            return self.convolve_by_phase(weight, bias, windows, extra, groups);
        }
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

    /// Of every `step` results, each takes its own share of the taps. Those phases are computed as if they were more
    /// features, and then interleaved, so that no time goes into the zeros between the inputs.
    fn convolve_by_phase(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        windows: &[Window],
        extra: &[usize],
        groups: usize,
    ) -> Result<Self> {
        let (channels, features, spatial) = (weight.shape()[0] / groups, weight.shape()[1], windows.len());
        let (mut padded, mut split, mut plain, mut kept) =
            (weight.clone(), vec![groups, channels, features], vec![], vec![]);
        for ((window, &extra), axis) in windows.iter().zip(extra).zip(2..) {
            let (&Window { step, before, after, .. }, len) = (window, self.shape()[axis]);
            let (taps, whole) = (window.taps.div_ceil(step), (len - 1) * step + window.taps + extra);
            fits!(before + after < whole, "the padding leaves nothing of axis {axis} of {self}");
            let zero = weight.scalar(0)?;
            padded = padded.pad(axis, 0, (taps * step - window.taps) as i64, Padding::Constant(&zero))?;
            split.extend([taps, step]);
            let (skipped, places) = ((before / step).min(taps - 1).min(len - 1), (whole - after).div_ceil(step));
            plain.push(Window { taps, before: taps - 1 - skipped, after: places.saturating_sub(len), ..Window::POINT });
            kept.push((before - skipped * step, whole - before - after));
        }
        let (tap_axes, phase_axes) = ((3..split.len()).step_by(2), (4..split.len()).step_by(2));
        let mirrored = tap_axes.clone().try_fold(padded.reshape(&split)?, |weight, axis| weight.flip(axis))?;
        let by_phase =
            mirrored.permute(&[0].into_iter().chain(phase_axes).chain([2, 1]).chain(tap_axes).collect::<Vec<_>>())?;
        let (outputs, inputs) = by_phase.shape().split_at(spatial + 2);
        let weight = by_phase.reshape(&[&[outputs.iter().product()], inputs].concat())?;
        let for_each_phase = |bias: &Self| {
            bias.reshape(&[vec![groups], vec![1; spatial], vec![features]].concat())?.broadcast_to(outputs)?.flatten()
        };
        let phases = self.convolve(&weight, bias.map(for_each_phase).transpose()?.as_ref(), &plain, groups)?;

        // From batch, group, phases, feature and places; to batch, each place with its phase, group and feature.
        let (batch, places) = (self.shape()[0], &phases.shape()[2..]);
        let pairs = (0..spatial).flat_map(|axis| [spatial + 3 + axis, 2 + axis]);
        let order: Vec<usize> = [0].into_iter().chain(pairs).chain([1, spatial + 2]).collect();
        let lengths = places.iter().zip(windows).map(|(places, window)| places * window.step);
        let shape: Vec<usize> = [batch].into_iter().chain(lengths).chain([groups * features]).collect();
        let whole = phases.reshape(&[&[batch], outputs, places].concat())?.permute(&order)?.reshape(&shape)?;
        kept.iter().zip(1..).try_fold(whole, |it, (&(start, len), axis)| it.narrow(axis, start, len))?.channels_first()
    }
}
