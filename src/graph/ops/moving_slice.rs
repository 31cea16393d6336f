//! Slices whose start depends on the inputs, but whose length does not, such as `buffer[i : i + 3]`.

use crate::error::Result;
use crate::graph::{Binary, Function, Op, Operand, RunIndex, Runs, Source, Value};
use crate::tensor::DType;

/// How far back a bound is followed. Exporters leave a handful of steps between an index and its slice.
const MOST_STEPS: usize = 64;

impl Value {
    /// `len` positions along an axis, `step` apart, from a start that is only known in the tick and may count
    /// from the end. Where Python would cut the slice short, the tick fails.
    pub fn moving_slice(&self, axis: usize, start: &Self, end: &Self, len: usize, step: i64) -> Result<Self> {
        let (start, end) = (start.cast(DType::I64)?.reshape(&[])?, end.cast(DType::I64)?.reshape(&[])?);
        let (zero, size) = (start.scalar(0)?, start.scalar(self.shape()[axis] as u64)?);
        let positions = self.graph.positions(len, 1)?.mul(&start.scalar(step)?)?.add(&start)?;
        // Bounds on either side of zero count from different ends; `size` is out of range, and so fails.
        let same_side = start.less(&zero)?.binary(Binary::Xor, &end.less(&zero)?)?.not()?;
        self.take(axis, &same_side.select(&positions, &size)?)
    }

    /// This integer, if it is the same in every tick, even where its neighbours are not.
    pub fn fixed_index(&self) -> Result<Option<i64>> {
        let (root, constant) = self.as_sum()?;
        Ok(root.is_none().then_some(constant))
    }

    /// By how much this integer always exceeds another, if the graph shows that.
    pub fn distance_from(&self, other: &Self) -> Result<Option<i64>> {
        let ((own_root, own), (other_root, other)) = (self.as_sum()?, other.as_sum()?);
        Ok(own.checked_sub(other).filter(|_| own_root == other_root))
    }

    /// The first element as an earlier element, if any, plus a constant.
    fn as_sum(&self) -> Result<(Option<Source>, i64)> {
        let (mut at, mut constant) = (self.view.start, 0i64);
        for _ in 0..MOST_STEPS {
            let element = self.graph.element_at(at);
            if let Some(known) = element.constant::<i64>()? {
                return Ok((None, constant.wrapping_add(known[0])));
            }
            let own = |operand: &Operand| {
                self.graph.element_at(operand.source.advanced(operand.spread.index(at.offset as usize) as isize))
            };
            at = match element.inspect(Op::clone) {
                Op::Copy(runs) => {
                    let mut source = Runs::default();
                    RunIndex::new(&runs).read(at.offset, 1, 1, &mut source)?;
                    source.finish()[0].from
                }
                Op::Map(Function::Cast, operands) if is_index(&element) && is_index(&own(&operands[0])) => {
                    own(&operands[0]).view.start
                }
                Op::Map(Function::Binary(op @ (Binary::Add | Binary::Sub)), operands) => {
                    let (left, right) = (own(&operands[0]), own(&operands[1]));
                    let (rest, term) = match (left.constant::<i64>()?, right.constant::<i64>()?) {
                        (_, Some(term)) if op == Binary::Sub => (left, term[0].wrapping_neg()),
                        (_, Some(term)) => (left, term[0]),
                        (Some(term), _) if op == Binary::Add => (right, term[0]),
                        _ => break,
                    };
                    constant = constant.wrapping_add(term);
                    rest.view.start
                }
                _ => break,
            };
        }
        Ok((Some(at), constant))
    }
}

fn is_index(value: &Value) -> bool {
    matches!(value.dtype, DType::I32 | DType::I64)
}
