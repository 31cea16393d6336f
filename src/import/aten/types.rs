//! The type of an operator's first result, by torch's rules.

use super::{Call, Item, Operator};
use crate::error::{Result, bail};
use crate::sorting;
use crate::tensor::DType;

#[derive(Clone, Copy)]
enum Rule {
    /// That of the first argument.
    Same,
    /// That which the arguments at these positions are promoted to.
    Promoted(&'static [usize]),
    /// The same, and float32 in place of an integer or a boolean.
    Float(&'static [usize]),
    /// That of the first argument, and int64 in place of a narrower integer or a boolean.
    Total,
    Always(DType),
    /// That of the first argument if it is a tensor, as in `new_zeros`, and else float32.
    Created,
}

/// Each rule, after the operators that follow it. An operator with several names goes by its first.
const RULES: &[(&str, Rule)] = &[
    (
        "add sub rsub mul floor_divide remainder fmod pow maximum minimum fmax fmin heaviside bitwise_and bitwise_or \
         bitwise_xor bitwise_left_shift bitwise_right_shift outer",
        Rule::Promoted(&[0, 1]),
    ),
    ("clamp addcmul addcdiv arange", Rule::Promoted(&[0, 1, 2])),
    ("where", Rule::Promoted(&[1, 2])),
    ("cat stack hstack vstack dstack column_stack", Rule::Promoted(&[0])),
    ("einsum", Rule::Promoted(&[1])),
    (
        "sqrt rsqrt reciprocal exp exp2 expm1 log log2 log10 log1p logit erf erfc sin cos tan asin acos atan sinh cosh \
         tanh asinh acosh atanh sinc deg2rad rad2deg sigmoid logsumexp",
        Rule::Float(&[0]),
    ),
    ("div atan2 hypot copysign logaddexp xlogy", Rule::Float(&[0, 1])),
    ("sum prod cumsum cumprod trace", Rule::Total),
    (
        "logical_and logical_or logical_xor logical_not eq ne lt gt le ge isclose isnan isfinite isinf isposinf \
         isneginf signbit any all",
        Rule::Always(DType::Bool),
    ),
    (
        "argmax argmin argsort count_nonzero one_hot nonzero nonzero_numpy bucketize searchsorted sym_size sym_numel \
         randint randperm multinomial",
        Rule::Always(DType::I64),
    ),
    ("float_power", Rule::Always(DType::F64)),
    ("linspace", Rule::Always(DType::F32)),
    ("zeros ones eye clone rand randn normal", Rule::Created),
];

impl Operator {
    pub fn result_type(self, call: &Call) -> Result<DType> {
        if let Some(Item::Type(dtype)) = call.peek("dtype") {
            return Ok(*dtype);
        }
        let (tensor_type, is_tensor) =
            (|key| call.promoted(&[key]), |key| matches!(call.peek(key), Some(Item::Tensor(_))));
        let listed = RULES.iter().find(|(names, _)| names.split(' ').any(|name| name == self.name));
        let rule = match self.name {
            _ if self.in_place => Rule::Same,
            "to" if is_tensor(1) => return tensor_type(1),
            "div" if call.peek("rounding_mode").is_some() => Rule::Promoted(&[0, 1]),
            "max" | "min" if is_tensor(1) => Rule::Promoted(&[0, 1]),
            "full" if !is_tensor(0) => Rule::Promoted(&[1]),
            "any" | "all" if tensor_type(0)? == DType::U8 => Rule::Same,
            "bucketize" | "searchsorted" if call.flag("out_int32", false)? => Rule::Always(DType::I32),
            _ => listed.map_or(Rule::Same, |(_, rule)| *rule),
        };
        Ok(match rule {
            Rule::Created if !is_tensor(0) => DType::F32,
            Rule::Same | Rule::Created => tensor_type(0)?,
            Rule::Promoted(keys) => call.promoted(keys)?,
            Rule::Float(keys) => Some(call.promoted(keys)?).filter(|dtype| dtype.is_float()).unwrap_or(DType::F32),
            Rule::Total => Some(tensor_type(0)?).filter(|dtype| dtype.is_float()).unwrap_or(DType::I64),
            Rule::Always(dtype) => dtype,
        })
    }
}

/// How much say an operand has in the promoted type, among those of its kind: booleans, integers or floats.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Number,
    Scalar,
    Tensor,
}

impl Call<'_> {
    /// The type that torch promotes the arguments at some positions to. Those that are absent have no say.
    pub fn promoted(&self, positions: &[usize]) -> Result<DType> {
        let items = positions.iter().filter_map(|&position| self.peek(position)).flat_map(Item::items);
        let mut operands: Vec<(Standing, DType)> = items.filter_map(standing).collect();
        sorting::sort_by_key(&mut operands, |(standing, _)| *standing);
        let kind = |dtype: DType| (dtype.is_float(), dtype != DType::Bool);
        let peers = operands.chunk_by(|first, second| first.0 == second.0);
        let peers = peers.filter_map(|peers| peers.iter().map(|operand| operand.1).reduce(wider));
        match peers.reduce(|weak, strong| if kind(weak) <= kind(strong) { strong } else { weak }) {
            Some(dtype) => Ok(dtype),
            None => bail!(Unsupported, "this form of its arguments is not supported"),
        }
    }
}

/// A Python float that decides a type makes it float32.
fn standing(item: &Item) -> Option<(Standing, DType)> {
    Some(match item {
        Item::Tensor(value) => (if value.rank() == 0 { Standing::Scalar } else { Standing::Tensor }, value.dtype),
        Item::Number(value) if !value.dtype.is_float() => (Standing::Number, value.dtype),
        Item::Number(_) | Item::Float(_) => (Standing::Number, DType::F32),
        Item::Int(_) => (Standing::Number, DType::I64),
        Item::Bool(_) => (Standing::Number, DType::Bool),
        _ => return None,
    })
}

fn wider(first: DType, second: DType) -> DType {
    let order = |dtype: &DType| (dtype.is_float(), *dtype != DType::Bool, dtype.size());
    match (first, second) {
        (DType::U8, DType::I8) | (DType::I8, DType::U8) => DType::I16,
        (DType::F16, DType::BF16) | (DType::BF16, DType::F16) => DType::F32,
        _ => std::cmp::max_by_key(first, second, order),
    }
}

/// An element type by its number in torch's `ScalarType`.
pub(crate) fn element_type(code: i64) -> Result<DType> {
    Ok(match code {
        0 => DType::U8,
        1 => DType::I8,
        2 => DType::I16,
        3 => DType::I32,
        4 => DType::I64,
        5 => DType::F16,
        6 => DType::F32,
        7 => DType::F64,
        11 => DType::Bool,
        15 => DType::BF16,
        8..=10 => bail!(Unsupported, "complex numbers are not supported"),
        other => bail!(Unsupported, "torch's element type {other} is not supported"),
    })
}
