//! Bounds on a value's bits, read as an unsigned number.
//!
//! An access whose address has a range inside a window is not checked again, so memory safety rests on each
//! operation here giving a range that holds every possible result.

/// The numbers from `low` to `high`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Range {
    pub low: u64,
    pub high: u64,
}

/// The largest number of this width.
pub(super) fn ones(bits: u32) -> u64 {
    u64::MAX >> (64 - bits)
}

/// The number that `value` stands for in two's complement of this width.
pub(super) fn signed(value: u64, bits: u32) -> i64 {
    (value << (64 - bits)) as i64 >> (64 - bits)
}

impl Range {
    pub fn exactly(value: u64) -> Self {
        Self { low: value, high: value }
    }

    pub fn up_to(high: u64) -> Self {
        Self { low: 0, high }
    }

    pub fn any(bits: u32) -> Self {
        Self::up_to(ones(bits))
    }

    pub fn constant(self) -> Option<u64> {
        (self.low == self.high).then_some(self.low)
    }

    pub fn union(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    /// The low `bits` of the numbers from `low` to `high`.
    fn wrapped(low: u128, high: u128, bits: u32) -> Self {
        if low >> bits != high >> bits {
            return Self::any(bits);
        }
        Self { low: low as u64 & ones(bits), high: high as u64 & ones(bits) }
    }

    pub fn truncate(self, bits: u32) -> Self {
        Self::wrapped(self.low.into(), self.high.into(), bits)
    }

    pub fn is_natural(self, bits: u32) -> bool {
        signed(self.high, bits) >= 0
    }

    /// The least and greatest value, read as signed.
    pub fn signed_bounds(self, bits: u32) -> (i64, i64) {
        match (signed(self.low, bits), signed(self.high, bits)) {
            (low, high) if low <= high => (low, high),
            _ => (signed(1 << (bits - 1), bits), (ones(bits) >> 1) as i64),
        }
    }

    fn from_signed((low, high): (i64, i64), bits: u32) -> Self {
        if (low < 0) != (high < 0) {
            return Self::any(bits);
        }
        Self { low: low as u64 & ones(bits), high: high as u64 & ones(bits) }
    }

    pub fn sign_extend(self, from: u32, to: u32) -> Self {
        Self::from_signed(self.signed_bounds(from), to)
    }

    pub fn add(self, other: Self, bits: u32) -> Self {
        Self::wrapped(
            u128::from(self.low) + u128::from(other.low),
            u128::from(self.high) + u128::from(other.high),
            bits,
        )
    }

    pub fn sub(self, other: Self, bits: u32) -> Self {
        let difference = |a: u64, b: u64| (1 << bits) + u128::from(a) - u128::from(b);
        Self::wrapped(difference(self.low, other.high), difference(self.high, other.low), bits)
    }

    pub fn mul(self, other: Self, bits: u32) -> Self {
        Self::wrapped(
            u128::from(self.low) * u128::from(other.low),
            u128::from(self.high) * u128::from(other.high),
            bits,
        )
    }

    /// The unsigned quotient by a divisor that is not zero.
    pub fn div(self, divisor: Self) -> Self {
        Self { low: self.low / divisor.high.max(1), high: self.high / divisor.low.max(1) }
    }

    /// The unsigned remainder by a divisor that is not zero.
    pub fn rem(self, divisor: Self) -> Self {
        match (self.constant(), divisor.constant()) {
            (Some(a), Some(b @ 1..)) => Self::exactly(a % b),
            _ => Self::up_to(self.high.min(divisor.high.saturating_sub(1))),
        }
    }

    /// `amount` is less than `bits`.
    pub fn shift_right(self, amount: u32, is_signed: bool, bits: u32) -> Self {
        if is_signed {
            let (low, high) = self.signed_bounds(bits);
            return Self::from_signed((low >> amount, high >> amount), bits);
        }
        Self { low: self.low >> amount, high: self.high >> amount }
    }

    /// The lesser of two values, or the greater.
    pub fn extreme(self, other: Self, greatest: bool, is_signed: bool, bits: u32) -> Self {
        if is_signed {
            let (a, b) = (self.signed_bounds(bits), other.signed_bounds(bits));
            let choose = if greatest { i64::max } else { i64::min };
            return Self::from_signed((choose(a.0, b.0), choose(a.1, b.1)), bits);
        }
        let choose = if greatest { u64::max } else { u64::min };
        Self { low: choose(self.low, other.low), high: choose(self.high, other.high) }
    }

    /// The bits that may be set.
    pub fn possible_bits(self) -> u64 {
        self.constant().unwrap_or_else(|| u64::MAX >> self.high.leading_zeros())
    }

    pub fn and(self, other: Self) -> Self {
        let possible = self.possible_bits() & other.possible_bits();
        match (self.constant(), other.constant()) {
            (Some(_), Some(_)) => Self::exactly(possible),
            _ => Self::up_to(possible.min(self.high).min(other.high)),
        }
    }

    pub fn or(self, other: Self) -> Self {
        let possible = self.possible_bits() | other.possible_bits();
        match (self.constant(), other.constant()) {
            (Some(_), Some(_)) => Self::exactly(possible),
            _ => Self { low: self.low.max(other.low), high: possible },
        }
    }

    pub fn xor(self, other: Self) -> Self {
        match (self.constant(), other.constant()) {
            (Some(a), Some(b)) => Self::exactly(a ^ b),
            _ => Self::up_to(self.possible_bits() | other.possible_bits()),
        }
    }

    /// Whether the value is less than the other, if the ranges decide it.
    pub fn less(self, other: Self, is_signed: bool, bits: u32) -> Option<bool> {
        let bounds = |range: Self| match is_signed {
            true => <[i64; 2]>::from(range.signed_bounds(bits)).map(i128::from),
            false => [range.low, range.high].map(i128::from),
        };
        let ([low, high], [other_low, other_high]) = (bounds(self), bounds(other));
        (high < other_low || low >= other_high).then_some(high < other_low)
    }

    /// Whether the value equals the other, if the ranges decide it.
    pub fn equal(self, other: Self) -> Option<bool> {
        let disjoint = self.high < other.low || other.high < self.low;
        (disjoint || (self == other && self.constant().is_some())).then_some(!disjoint)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A value and a range around it, often near zero, the sign bit or the top.
    fn sample(random: &mut fastrand::Rng, bits: u32) -> (u64, Range) {
        let mut number = || {
            let near = [0, 0, 1 << (bits - 1), 1 << random.u32(..bits)][random.usize(..4)];
            let spread = random.i64(..) >> random.u32(..64).max(random.u32(..64));
            (spread as u64).wrapping_add(near) & ones(bits)
        };
        let mut numbers = [number(), number(), number()];
        numbers.sort_unstable();
        let [low, value, high] = numbers;
        match random.u8(..4) {
            0 => (value, Range::exactly(value)),
            1 => ([low, high][random.usize(..2)], Range { low, high }),
            _ => (value, Range { low, high }),
        }
    }

    #[test]
    fn every_result_lies_in_its_range() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100_000 {
            let bits = 8 << random.u32(..4);
            let ((a, x), (b, y)) = (sample(&mut random, bits), sample(&mut random, bits));
            let amount = random.u32(..bits);
            let mut cases = vec![
                ("add", a.wrapping_add(b) & ones(bits), x.add(y, bits)),
                ("sub", a.wrapping_sub(b) & ones(bits), x.sub(y, bits)),
                ("mul", a.wrapping_mul(b) & ones(bits), x.mul(y, bits)),
                ("and", a & b, x.and(y)),
                ("or", a | b, x.or(y)),
                ("xor", a ^ b, x.xor(y)),
                ("shr", a >> amount, x.shift_right(amount, false, bits)),
                ("sar", (signed(a, bits) >> amount) as u64 & ones(bits), x.shift_right(amount, true, bits)),
                ("min", a.min(b), x.extreme(y, false, false, bits)),
                ("max", a.max(b), x.extreme(y, true, false, bits)),
                ("smin", signed(a, bits).min(signed(b, bits)) as u64 & ones(bits), x.extreme(y, false, true, bits)),
                ("smax", signed(a, bits).max(signed(b, bits)) as u64 & ones(bits), x.extreme(y, true, true, bits)),
                ("truncate", a & 0xff, x.truncate(8)),
                ("extend", signed(a, bits) as u64, x.sign_extend(bits, 64)),
            ];
            if let Some(quotient) = a.checked_div(b) {
                cases.extend([("div", quotient, x.div(y)), ("rem", a % b, x.rem(y))]);
            }
            for (name, result, range) in cases {
                assert!(
                    (range.low..=range.high).contains(&result),
                    "{name} of {a} in {x:?} and {b} in {y:?}: {range:?}"
                );
            }
            assert_ne!(x.less(y, false, bits), Some(a >= b));
            assert_ne!(x.less(y, true, bits), Some(signed(a, bits) >= signed(b, bits)));
            assert_ne!(x.equal(y), Some(a != b));
        }
    }
}
