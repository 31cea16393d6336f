//! Activations and normalisations.

use super::fits;
use crate::error::Result;
use crate::graph::{Binary, LayerKind, Softmax, Standardization, Unary, Value};
use crate::tensor::DType;

impl Value {
    /// `scale × (x if x > 0, else alpha × (exp(x × input_scale) − 1))`: ELU, SELU and CELU.
    pub fn elu(&self, alpha: f64, scale: f64, input_scale: f64) -> Result<Self> {
        if alpha == 1.0 && input_scale == 1.0 {
            return self.unary(Unary::Elu)?.times(scale);
        }
        self.in_wide_type(|x| {
            let negative = x.min(&x.scalar(0)?)?.times(input_scale)?.unary(Unary::Expm1)?.times(alpha)?;
            x.unary(Unary::Relu)?.add(&negative)?.times(scale)
        })
    }

    /// `x` where it is positive, else `slope × x`.
    pub fn leaky_relu(&self, slope: &Self) -> Result<Self> {
        let zero = self.scalar(0)?;
        self.min(&zero)?.mul(slope)?.add(&self.max(&zero)?)
    }

    pub fn hard_sigmoid(&self, slope: f64, offset: f64) -> Result<Self> {
        self.in_wide_type(|x| x.times(slope)?.plus(offset)?.clamp(0.0, 1.0))
    }

    pub fn hard_swish(&self) -> Result<Self> {
        self.unary(Unary::HardSwish)
    }

    pub fn softsign(&self) -> Result<Self> {
        self.in_wide_type(|x| x.div(&x.unary(Unary::Abs)?.plus(1.0)?))
    }

    pub fn mish(&self) -> Result<Self> {
        self.unary(Unary::Mish)
    }

    /// GELU's approximation by tanh, written with the sigmoid that equals `(1 + tanh(u)) / 2`.
    pub fn gelu_tanh(&self) -> Result<Self> {
        let scale = 2.0 * std::f64::consts::FRAC_2_PI.sqrt();
        self.in_wide_type(|x| x.mul(x)?.times(0.044715 * scale)?.plus(scale)?.mul(x)?.unary(Unary::Sigmoid)?.mul(x))
    }

    pub fn softmax(&self, axes: &[usize]) -> Result<Self> {
        self.in_wide_type(|x| {
            if x.ends_in(axes) {
                return x.softmax_layer(axes, false);
            }
            let powers = x.sub(&x.reduce(Binary::Max, axes)?)?.unary(Unary::Exp)?;
            powers.mul(&powers.sum(axes)?.reciprocal()?)
        })
    }

    /// [`Self::softmax`], with zeros in place of NaN where every element is minus infinity.
    pub fn softmax_or_zeros(&self, axes: &[usize]) -> Result<Self> {
        self.in_wide_type(|x| {
            if x.ends_in(axes) {
                return x.softmax_layer(axes, true);
            }
            // The floors only change such a row: in any other, the largest element's power is 1.
            let lowest = x.scalar(if x.dtype == DType::F64 { f64::MIN } else { f32::MIN.into() })?;
            let powers = x.sub(&x.reduce(Binary::Max, axes)?.max(&lowest)?)?.unary(Unary::Exp)?;
            powers.mul(&powers.sum(axes)?.max(&x.scalar(0.5)?)?.reciprocal()?)
        })
    }

    /// Whether a layer may treat these axes as its rows.
    fn ends_in(&self, axes: &[usize]) -> bool {
        self.suits_layers()
            && !axes.is_empty()
            && axes.iter().copied().eq(self.rank().saturating_sub(axes.len())..self.rank())
    }

    fn softmax_layer(&self, axes: &[usize], zeroes_hidden_rows: bool) -> Result<Self> {
        let len = self.shape()[axes[0]..].iter().product();
        let kind = LayerKind::Softmax(Softmax { rows: self.len() / len, len, zeroes_hidden_rows });
        let weights = self.packed()?.layer(kind, &[], self.shape())?;
        Ok(if axes.len() == 1 { weights.note_softmax(self, zeroes_hidden_rows) } else { weights })
    }

    pub fn log_softmax(&self, axes: &[usize]) -> Result<Self> {
        self.in_wide_type(|x| {
            let shifted = x.sub(&x.reduce(Binary::Max, axes)?)?;
            shifted.sub(&shifted.unary(Unary::Exp)?.sum(axes)?.unary(Unary::Log)?)
        })
    }

    pub fn log_sum_exp(&self, axes: &[usize]) -> Result<Self> {
        let x = if self.dtype.is_float() { self.widened()? } else { self.cast(DType::F64)? };
        // An infinite maximum would be subtracted from itself.
        let peak = x.reduce(Binary::Max, axes)?;
        let shift = peak.is_finite()?.select(&peak, &x.scalar(0)?)?;
        x.sub(&shift)?.unary(Unary::Exp)?.sum(axes)?.unary(Unary::Log)?.add(&shift)?.cast(self.dtype)
    }

    /// The p-norm over axes, each left with a length of 1.
    pub fn norm(&self, p: f64, axes: &[usize]) -> Result<Self> {
        self.in_wide_type(|x| {
            let (magnitude, power) = (x.unary(Unary::Abs)?, |x: &Self, p: f64| x.binary(Binary::Pow, &x.scalar(p)?));
            match p {
                0.0 => x.not()?.not()?.cast(x.dtype)?.sum(axes),
                2.0 => x.mul(x)?.sum(axes)?.unary(Unary::Sqrt),
                f64::INFINITY => magnitude.reduce(Binary::Max, axes),
                f64::NEG_INFINITY => magnitude.reduce(Binary::Min, axes),
                _ => power(&power(&magnitude, p)?.sum(axes)?, 1.0 / p),
            }
        })
    }

    /// `1 / sqrt(mean(x²) + epsilon)` over axes.
    pub fn inverse_rms(&self, axes: &[usize], epsilon: f64) -> Result<Self> {
        self.mul(self)?.mean(axes)?.plus(epsilon)?.unary(Unary::Sqrt)?.reciprocal()
    }

    /// Zero mean and unit variance over axes, in the wide type; then the mean and the inverse deviation.
    pub fn standardized(&self, axes: &[usize], epsilon: f64) -> Result<[Self; 3]> {
        let x = self.widened()?;
        let mean = x.mean(axes)?;
        let centred = x.sub(&mean)?;
        let inverse = centred.inverse_rms(axes, epsilon)?;
        let standardized = match axes {
            _ if !x.ends_in(axes) => centred.mul(&inverse)?,
            [2, ..] if x.has_channels_last()? => x.standardized_groups(x.shape()[1], epsilon)?,
            _ => x.standardization_layer(mean.len(), 1, 1, epsilon)?,
        };
        Ok([standardized, mean, inverse])
    }

    fn has_channels_last(&self) -> Result<bool> {
        Ok(self.suits_layers() && !self.is_packed() && self.channels_last()?.is_packed())
    }

    fn standardization_layer(&self, outer: usize, positions: usize, groups: usize, epsilon: f64) -> Result<Self> {
        let (run, epsilon) = (self.len() / (outer * positions * groups), epsilon as f32);
        let kind = LayerKind::Standardization(Standardization { outer, positions, groups, run, epsilon });
        self.packed()?.layer(kind, &[], self.shape())
    }

    /// Standardises each group of channels of `[batch, channels, ..]`, in the wide type.
    pub fn standardized_groups(&self, groups: usize, epsilon: f64) -> Result<Self> {
        fits!(
            self.rank() >= 2 && groups > 0 && self.shape()[1].is_multiple_of(groups),
            "the channels of {self} do not divide into {groups} groups"
        );
        if self.widened()?.has_channels_last()? {
            let (pixels, positions) = (self.widened()?.channels_last()?, self.shape()[2..].iter().product());
            return pixels.standardization_layer(self.shape()[0], positions, groups, epsilon)?.channels_first();
        }
        let grouped = self.reshape(&[self.shape()[0], groups, self.shape()[1..].iter().product::<usize>() / groups])?;
        grouped.standardized(&[2], epsilon)?[0].reshape(self.shape())
    }

    /// `x × scale + bias`, in this value's type.
    pub fn affine(&self, scale: Option<&Self>, bias: Option<&Self>) -> Result<Self> {
        scale.map_or_else(|| Ok(self.clone()), |scale| self.mul(&scale.cast(self.dtype)?))?.add_optional(bias)
    }

    /// [`Self::affine`] with one scale and bias for each channel of `[batch, channels, ..]`.
    pub fn channel_affine(&self, scale: Option<&Self>, bias: Option<&Self>) -> Result<Self> {
        let [scale, bias] = [scale, bias].map(|value| value.map(|value| self.along_channels(value)).transpose());
        self.affine(scale?.as_ref(), bias?.as_ref())
    }

    /// Subtracts each channel's mean and divides by its deviation, in the wide type.
    pub fn standardized_by(&self, mean: &Self, variance: &Self, epsilon: f64) -> Result<Self> {
        let x = self.widened()?;
        let inverse = x.along_channels(variance)?.plus(epsilon)?.unary(Unary::Sqrt)?.reciprocal()?;
        x.sub(&x.along_channels(mean)?)?.mul(&inverse)
    }

    /// A vector in this value's type, shaped to broadcast along its axis 1.
    pub fn along_channels(&self, vector: &Self) -> Result<Self> {
        let mut shape = vec![1; self.rank().max(2) - 1];
        shape[0] = vector.len();
        vector.cast(self.dtype)?.reshape(&shape)
    }
}
