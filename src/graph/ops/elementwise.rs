//! Elementwise operators, with broadcasting.

use super::layout::{SMALL, inverse};
use super::{broadcast_shapes, fits};
use crate::error::Result;
use crate::graph::{Binary, Comparison, Function, Op, Operand, Spread, Unary, Value, View};
use crate::sorting;
use crate::tensor::{DType, Scalar};

macro_rules! shorthands {
    ($($name:ident $op:ident),*) => {$(
        pub fn $name(&self, other: &Self) -> Result<Self> {
            self.binary(Binary::$op, other)
        }
    )*};
}

impl Value {
    shorthands!(add Add, sub Sub, mul Mul, div Div, min Min, max Max);

    pub fn cast(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype {
            return Ok(self.clone());
        }
        if let Some(unrounded) = self.unrounded() {
            return unrounded.cast(dtype);
        }
        let cast = map(Function::Cast, dtype, &[self])?;
        let builder = &mut *self.graph.0.borrow_mut();
        if let Op::Map(_, operands) = &builder.nodes[cast.node().index()].op
            && builder.keeps_float32
            && matches!((self.dtype, dtype), (DType::F32, DType::F16 | DType::BF16))
        {
            let source = operands[0].source;
            builder.unrounded.insert(cast.node(), source);
            builder.precision[source.node.index()] = builder.precision[cast.node().index()];
        }
        Ok(cast)
    }

    /// The float32 that this was rounded from, where that is kept.
    fn unrounded(&self) -> Option<Self> {
        let start = self.graph.0.borrow().unrounded.get(&self.node())?.advanced(self.view.start.offset as isize);
        Some(Self::new(self.graph.clone(), DType::F32, View { start, ..self.view.clone() }))
    }

    /// The value in the type that backends compute with for its own: f32, f64, i64 or u64.
    pub fn widened(&self) -> Result<Self> {
        self.cast(match self.dtype {
            DType::F16 | DType::BF16 | DType::F32 => DType::F32,
            DType::F64 | DType::U64 => self.dtype,
            _ => DType::I64,
        })
    }

    /// Computes in the wide type and rounds once, at the end.
    pub fn in_wide_type(&self, compute: impl FnOnce(&Self) -> Result<Self>) -> Result<Self> {
        compute(&self.widened()?)?.cast(self.dtype)
    }

    pub fn unary(&self, op: Unary) -> Result<Self> {
        match op {
            _ if self.dtype.is_float() => {}
            Unary::Neg | Unary::Abs | Unary::Sign | Unary::Relu => {}
            Unary::Floor | Unary::Ceil | Unary::Round | Unary::Trunc => return Ok(self.clone()),
            _ => return self.cast(DType::F64)?.unary(op)?.cast(self.dtype),
        }
        self.in_wide_type(|wide| map(Function::Unary(op), wide.dtype, &[wide]))
    }

    pub fn binary(&self, op: Binary, other: &Self) -> Result<Self> {
        let on_bits = matches!(op, Binary::And | Binary::Or | Binary::Xor | Binary::ShiftLeft | Binary::ShiftRight);
        let allowed = if self.dtype.is_float() { !on_bits } else { op != Binary::Atan2 };
        fits!(self.dtype == other.dtype && allowed, "{op:?} cannot combine {self} and {other}");
        match op {
            Binary::Mul if other.is_sigmoid_of(self)? => return self.unary(Unary::Silu),
            Binary::Mul if self.is_sigmoid_of(other)? => return other.unary(Unary::Silu),
            Binary::Pow if other.len() == 1 && other.rank() <= self.rank() => match other.constant::<f64>()?.as_deref()
            {
                Some([1.0]) => return Ok(self.clone()),
                Some([2.0]) => return self.mul(self),
                Some([3.0]) => return self.in_wide_type(|x| x.mul(x)?.mul(x)),
                _ => {}
            },
            _ => {}
        }
        self.in_wide_type(|wide| {
            let other = other.widened()?;
            map(Function::Binary(op), wide.dtype, &[wide, &other])?.note_binary(op, wide, &other)
        })
    }

    pub fn compare(&self, op: Comparison, other: &Self) -> Result<Self> {
        fits!(self.dtype == other.dtype, "{self} and {other} cannot be compared");
        map(Function::Compare(op), DType::Bool, &[&self.widened()?, &other.widened()?])
    }

    pub fn less(&self, other: &Self) -> Result<Self> {
        self.compare(Comparison::Less, other)
    }

    /// `chosen` where this condition holds, and `otherwise` elsewhere.
    pub fn select(&self, chosen: &Self, otherwise: &Self) -> Result<Self> {
        fits!(
            self.dtype == DType::Bool && chosen.dtype == otherwise.dtype,
            "{self} cannot choose between {chosen} and {otherwise}"
        );
        map(Function::Select, chosen.dtype, &[self, chosen, otherwise])
    }

    pub fn equals(&self, number: impl Scalar) -> Result<Self> {
        self.compare(Comparison::Equal, &self.scalar(number)?)
    }

    /// True where the element is zero or false.
    pub fn not(&self) -> Result<Self> {
        self.equals(0)
    }

    pub fn invert_bits(&self) -> Result<Self> {
        if self.dtype == DType::Bool { self.not() } else { self.binary(Binary::Xor, &self.scalar(-1)?) }
    }

    pub fn is_nan(&self) -> Result<Self> {
        self.compare(Comparison::NotEqual, self)
    }

    pub fn is_finite(&self) -> Result<Self> {
        self.unary(Unary::Abs)?.less(&self.scalar(f64::INFINITY)?)
    }

    pub fn times(&self, factor: f64) -> Result<Self> {
        if factor == 1.0 { Ok(self.clone()) } else { self.in_wide_type(|x| x.mul(&x.scalar(factor)?)) }
    }

    pub fn plus(&self, term: f64) -> Result<Self> {
        self.in_wide_type(|x| x.add(&x.scalar(term)?))
    }

    pub fn reciprocal(&self) -> Result<Self> {
        self.scalar(1)?.div(self)
    }

    pub fn clamp(&self, low: f64, high: f64) -> Result<Self> {
        self.max(&self.scalar(low)?)?.min(&self.scalar(high)?)
    }

    fn is_sigmoid_of(&self, other: &Self) -> Result<bool> {
        let order = self.memory_order();
        if self.shape() != other.shape() || !self.permute(&order)?.is_packed() || self.view.start.offset != 0 {
            return Ok(false);
        }
        let argument = self.inspect(|op| match op {
            Op::Map(Function::Unary(Unary::Sigmoid), operands) => Some(operands[0].source),
            _ => None,
        });
        Ok(argument.is_some() && argument == Some(other.permute(&order)?.source()?))
    }
}

fn map(function: Function, dtype: DType, arguments: &[&Value]) -> Result<Value> {
    let shape = arguments.iter().try_fold(Vec::new(), |shape, argument| broadcast_shapes(&shape, argument.shape()))?;
    let mut arguments = arguments.iter().map(|argument| argument.broadcast_to(&shape)).collect::<Result<Vec<_>>>()?;

    // Along an axis that every argument repeats, one position is enough.
    for axis in (0..shape.len()).filter(|&axis| shape[axis] > 1) {
        if arguments.iter().all(|argument| argument.view.strides[axis] == 0) {
            arguments = arguments.iter().map(|argument| argument.narrow(axis, 0, 1)).collect::<Result<_>>()?;
        }
    }
    // Compute in the order in which the first whole argument lies in memory, so that a transpose stays a view.
    let is_whole = |it: &&Value| it.shape().iter().zip(&it.view.strides).all(|(&len, &stride)| len == 1 || stride != 0);
    let computed = || arguments.iter().filter(is_whole).filter(|argument| !argument.is_constant());
    let leader = computed().next().unwrap_or(&arguments[0]);
    let mut order = leader.memory_order();
    if computed().any(Value::is_packed) || leader.len() <= SMALL && !leader.permute(&order)?.is_packed() {
        sorting::sort(&mut order);
    }
    let arguments = arguments.iter().map(|argument| argument.permute(&order)).collect::<Result<Vec<_>>>()?;
    let operands = arguments.iter().map(operand).collect::<Result<_>>()?;
    let result = arguments[0].graph.push(Op::Map(function, operands), dtype, arguments[0].shape())?;
    result.permute(&inverse(&order))?.broadcast_to(&shape)
}

fn operand(argument: &Value) -> Result<Operand> {
    let is_large = argument.len() > SMALL;
    let argument = if is_large { argument.compacted()? } else { argument.clone() };
    let cycle = |period: usize, repeat: usize| Spread::Cycle { repeat: repeat as u32, period: period as u32 };
    let spread = match argument.view.merged_axes()[..] {
        [(2.., 0)] => Spread::Scalar,
        [(_, 0), (period, 1)] if is_large => cycle(period, 1),
        [(period, 1), (repeat, 0)] | [(_, 0), (period, 1), (repeat, 0)] if is_large => cycle(period, repeat),
        _ => return Ok(Operand { source: argument.source()?, spread: Spread::Elements }),
    };
    Ok(Operand { source: argument.view.start, spread })
}
