//! Axes with strides: how layers, weights and large copies say where their elements lie.

/// `len` positions, `stride` elements apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Axis {
    pub len: usize,
    pub stride: usize,
}

impl Axis {
    /// An axis that adds nothing.
    pub const ONE: Self = Self { len: 1, stride: 0 };

    pub fn new(len: usize, stride: usize) -> Self {
        Self { len, stride: if len > 1 { stride } else { 0 } }
    }

    /// The number of positions of nested axes.
    pub fn count(axes: &[Self]) -> usize {
        axes.iter().map(|axis| axis.len).product()
    }

    /// The elements from the first position of nested axes to the last, both included.
    pub fn reach(axes: &[Self]) -> usize {
        1 + axes.iter().map(|axis| (axis.len - 1) * axis.stride).sum::<usize>()
    }

    /// Where each position of nested axes lies, from the `first` on. The last axis runs fastest.
    pub fn offsets([outer, middle, inner]: [Self; 3], first: usize) -> impl Iterator<Item = usize> {
        let mut at = [first / inner.len / middle.len, first / inner.len % middle.len, first % inner.len];
        (first..outer.len * middle.len * inner.len).map(move |_| {
            let offset = at[0] * outer.stride + at[1] * middle.stride + at[2] * inner.stride;
            at = match at {
                [a, b, c] if c + 1 < inner.len => [a, b, c + 1],
                [a, b, _] if b + 1 < middle.len => [a, b + 1, 0],
                [a, ..] => [a + 1, 0, 0],
            };
            offset
        })
    }
}

/// An axis of a copy, with its stride on both sides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CopyAxis {
    pub len: usize,
    pub from: isize,
    pub to: usize,
}

/// A box of elements that a large copy moves.
#[derive(Clone, Debug)]
pub(crate) struct Piece<At> {
    pub from: At,
    /// Where its first element goes, in elements of the result.
    pub to: usize,
    /// As few as there can be, and none is empty.
    pub axes: Vec<CopyAxis>,
}

impl<At> Piece<At> {
    pub fn new(from: At, to: usize, given: impl IntoIterator<Item = CopyAxis>) -> Self {
        let mut axes: Vec<CopyAxis> = Vec::new();
        for axis in given.into_iter().filter(|axis| axis.len != 1) {
            match axes.last_mut() {
                Some(outer) if outer.from == axis.from * axis.len as isize && outer.to == axis.to * axis.len => {
                    *outer = CopyAxis { len: outer.len * axis.len, ..axis };
                }
                _ => axes.push(axis),
            }
        }
        Self { from, to, axes }
    }

    pub fn len(&self) -> usize {
        self.axes.iter().map(|axis| axis.len).product()
    }
}
