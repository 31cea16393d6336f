//! Packed elements of a type that is known only at run time.

use super::{DType, Scalar, with_scalar};

impl DType {
    /// Element `index` of packed bytes.
    pub(crate) fn get(self, bytes: &[u8], index: usize) -> f64 {
        with_scalar!(self, T => T::read(&bytes[index * size_of::<T>()..][..size_of::<T>()]).to_f64())
    }

    /// Sets element `index` of packed bytes to the nearest value of this type.
    pub(crate) fn put(self, bytes: &mut [u8], index: usize, value: f64) {
        let value = if self.is_float() { value } else { value.round() };
        let element = &mut bytes[index * self.size()..][..self.size()];
        with_scalar!(self, T => element.copy_from_slice(bytemuck::bytes_of(&T::from_f64(value))));
    }

    /// The value of this type that is nearest to `bound` without passing it: not above it if `is_upper`, else not
    /// below.
    pub(crate) fn round_inwards(self, bound: f64, is_upper: bool) -> f64 {
        if !self.is_float() {
            return if is_upper { bound.floor() } else { bound.ceil() };
        }
        let mut bytes = [0; 8];
        self.put(&mut bytes, 0, bound);
        let nearest = self.get(&bytes, 0);
        if nearest == bound || (nearest < bound) == is_upper {
            return nearest;
        }
        // Floats of one sign are ordered as their bits are.
        let step = if nearest.is_sign_negative() == is_upper { 1 } else { -1 };
        self.get(&u64::from_le_bytes(bytes).wrapping_add_signed(step).to_le_bytes(), 0)
    }

    /// Whether no element is NaN or infinite.
    #[inline(always)]
    pub(crate) fn all_finite(self, bytes: &[u8]) -> bool {
        // Adding one to a full exponent carries into the sign bit. With no early exit, this vectorises.
        macro_rules! check {
            ($bits:ty, $exponent:expr, $one:expr) => {{
                let words = bytes.as_chunks().0.iter().map(|&word| <$bits>::from_ne_bytes(word));
                words.fold(0, |carries, word| carries | (word & $exponent).wrapping_add($one)).leading_zeros() > 0
            }};
        }
        match self {
            Self::F32 => check!(u32, 0xff << 23, 1 << 23),
            Self::F64 => check!(u64, 0x7ff << 52, 1 << 52),
            Self::F16 => check!(u16, 0x1f << 10, 1 << 10),
            Self::BF16 => check!(u16, 0xff << 7, 1 << 7),
            _ => true,
        }
    }

    /// The indices of the elements that are NaN or infinite.
    pub(crate) fn non_finite(self, bytes: &[u8]) -> impl Iterator<Item = usize> {
        (0..bytes.len() / self.size()).filter(move |&index| !self.get(bytes, index).is_finite())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FLOATS: [DType; 4] = [DType::F16, DType::BF16, DType::F32, DType::F64];

    #[test]
    fn every_non_finite_value_is_seen_at_every_position() {
        for dtype in FLOATS {
            for position in 0..37 {
                let mut bytes = vec![0; 37 * dtype.size()];
                dtype.put(&mut bytes, position, dtype.round_inwards(-f64::MAX, false));
                assert!(dtype.all_finite(&bytes), "{dtype}");
                for value in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
                    dtype.put(&mut bytes, position, value);
                    assert!(!dtype.all_finite(&bytes), "{dtype} {value}");
                    assert_eq!(dtype.non_finite(&bytes).collect::<Vec<_>>(), [position]);
                }
            }
        }
    }

    #[test]
    fn bounds_round_inwards() {
        for dtype in FLOATS {
            for bound in [0.1, -0.1, 0.0, 1e-60, -1e-60, 2.5, 1e300, -1e300, f64::INFINITY] {
                assert!(dtype.round_inwards(bound, true) <= bound, "{dtype} {bound}");
                assert!(dtype.round_inwards(bound, false) >= bound, "{dtype} {bound}");
            }
        }
        assert_eq!(DType::F32.round_inwards(0.1, true), f64::from(0.1f32.next_down()));
        assert_eq!(DType::I32.round_inwards(-2.5, false), -2.0);
    }
}
