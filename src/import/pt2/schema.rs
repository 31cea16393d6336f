//! The parts of an exported program's JSON that decide what it computes.

use std::collections::HashMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::error::{Result, bail, ensure};
use crate::import::aten::Layout;
use crate::tensor::DType;

#[derive(Deserialize)]
pub(super) struct ExportedProgram {
    pub graph_module: Module,
    /// The lengths that each symbol was traced for.
    pub range_constraints: HashMap<String, Range>,
    pub schema_version: Version,
}

#[derive(Deserialize)]
pub(super) struct Version {
    pub major: u32,
}

#[derive(Deserialize)]
pub(super) struct Range {
    pub min_val: Option<i128>,
    pub max_val: Option<i128>,
}

#[derive(Deserialize)]
pub(super) struct Module {
    pub graph: Body,
    pub signature: Signature,
}

#[derive(Deserialize)]
pub(super) struct Body {
    pub inputs: Vec<Argument>,
    pub outputs: Vec<Argument>,
    pub nodes: Vec<Node>,
    pub tensor_values: HashMap<String, TensorMeta>,
}

#[derive(Deserialize)]
pub(super) struct Node {
    pub target: String,
    /// In the order of the operator's schema. Those left at their defaults are absent.
    pub inputs: Vec<NamedArgument>,
    pub outputs: Vec<Argument>,
}

#[derive(Deserialize)]
pub(super) struct NamedArgument {
    pub name: String,
    pub arg: Argument,
}

#[derive(Deserialize)]
pub(super) struct Named {
    pub name: String,
}

#[derive(Deserialize)]
pub(super) struct Subgraph {
    pub graph: Body,
}

/// An operator's argument or result. The symbolic ones hold a `Name` or a literal.
#[derive(Deserialize)]
pub(super) enum Argument {
    #[serde(rename = "as_none")]
    None(IgnoredAny),
    #[serde(rename = "as_tensor")]
    Tensor(Named),
    #[serde(rename = "as_tensors")]
    Tensors(Vec<Named>),
    #[serde(rename = "as_name")]
    Name(String),
    #[serde(rename = "as_int")]
    Int(i64),
    #[serde(rename = "as_ints")]
    Ints(Vec<i64>),
    #[serde(rename = "as_float")]
    Float(Float),
    #[serde(rename = "as_floats")]
    Floats(Vec<Float>),
    #[serde(rename = "as_bool")]
    Bool(bool),
    #[serde(rename = "as_string")]
    Text(String),
    #[serde(rename = "as_sym_int")]
    SymbolicInt(Box<Self>),
    #[serde(rename = "as_sym_float")]
    SymbolicFloat(Box<Self>),
    #[serde(rename = "as_sym_bool")]
    SymbolicBool(Box<Self>),
    #[serde(rename = "as_optional_tensor")]
    Optional(Box<Self>),
    #[serde(rename = "as_optional_tensors", alias = "as_sym_ints", alias = "as_sym_floats", alias = "as_sym_bools")]
    List(Vec<Self>),
    #[serde(rename = "as_graph")]
    Graph(Box<Subgraph>),
    /// What no lowering reads. Types and layouts are among it, since each result's own are recorded.
    #[serde(rename = "as_scalar_type", alias = "as_memory_format", alias = "as_layout", alias = "as_device")]
    #[serde(alias = "as_strings", alias = "as_bools", alias = "as_custom_obj", alias = "as_operator")]
    #[serde(alias = "as_complex", alias = "as_nested_tensors", alias = "as_int_lists", alias = "as_float_lists")]
    #[serde(alias = "as_string_to_argument")]
    Opaque(IgnoredAny),
}

impl Argument {
    /// One entry for each value that it holds: its name, unless it is a literal.
    pub fn names(&self) -> Vec<Option<&str>> {
        match self {
            Self::Tensor(Named { name }) | Self::Name(name) => vec![Some(name)],
            Self::Tensors(tensors) => tensors.iter().map(|tensor| Some(tensor.name.as_str())).collect(),
            Self::SymbolicInt(own) | Self::SymbolicFloat(own) | Self::SymbolicBool(own) | Self::Optional(own) => {
                own.names()
            }
            Self::List(items) => items.iter().flat_map(Self::names).collect(),
            _ => vec![None],
        }
    }

    pub fn name(&self) -> Option<&str> {
        *self.names().first()?
    }
}

/// JSON has no infinity or NaN, so torch spells them out.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "serde_json::Value")]
pub(super) struct Float(pub f64);

impl TryFrom<serde_json::Value> for Float {
    type Error = &'static str;

    fn try_from(json: serde_json::Value) -> Result<Self, Self::Error> {
        json.as_f64().or_else(|| json.as_str()?.parse().ok()).map(Self).ok_or("expected a number")
    }
}

#[derive(Deserialize)]
pub(super) struct TensorMeta {
    dtype: u32,
    layout: u32,
    device: Device,
    pub sizes: Vec<Size>,
    pub strides: Vec<Size>,
    pub storage_offset: Size,
}

#[derive(Deserialize, PartialEq)]
struct Device {
    r#type: String,
    index: Option<i64>,
}

#[derive(Deserialize)]
pub(super) enum Size {
    #[serde(rename = "as_int")]
    Fixed(usize),
    #[serde(rename = "as_expr")]
    Symbolic { expr_str: String, hint: Option<Box<Self>> },
}

impl Size {
    pub fn fixed(&self) -> Option<usize> {
        if let Self::Fixed(len) = self { Some(*len) } else { None }
    }

    /// Its value when the program was traced.
    pub fn traced(&self) -> Option<usize> {
        match self {
            Self::Fixed(len) => Some(*len),
            Self::Symbolic { hint, .. } => hint.as_ref()?.fixed(),
        }
    }

    /// Its name, if it is one symbol and no formula: SymPy writes `Symbol('s0', integer=True)`.
    pub fn symbol(&self) -> Option<&str> {
        let Self::Symbolic { expr_str, .. } = self else { return None };
        expr_str.strip_prefix("Symbol('")?.split('\'').next()
    }
}

impl TensorMeta {
    const STRIDED_LAYOUT: u32 = 7;

    pub fn dtype(&self) -> Result<DType> {
        ensure!(self.layout == Self::STRIDED_LAYOUT, Unsupported, "sparse tensors are not supported");
        Ok(match self.dtype {
            1 => DType::U8,
            2 => DType::I8,
            3 => DType::I16,
            4 => DType::I32,
            5 => DType::I64,
            6 => DType::F16,
            7 => DType::F32,
            8 => DType::F64,
            12 => DType::Bool,
            13 => DType::BF16,
            28 => DType::U16,
            34 => DType::U32,
            35 => DType::U64,
            9..=11 => bail!(Unsupported, "complex numbers are not supported"),
            29..=33 => bail!(Unsupported, "8-bit floats are not supported"),
            other => bail!(Unsupported, "torch's element type {other} is not supported"),
        })
    }

    pub fn admits(&self, shape: &[usize]) -> bool {
        self.sizes.len() == shape.len()
            && self.sizes.iter().zip(shape).all(|(size, &len)| size.fixed().is_none_or(|fixed| fixed == len))
    }

    pub fn traced_layout(&self) -> Option<Layout> {
        let traced = |sizes: &[Size]| sizes.iter().map(Size::traced).collect::<Option<Vec<_>>>();
        let layout = Layout {
            shape: traced(&self.sizes)?,
            strides: traced(&self.strides)?,
            offset: self.storage_offset.traced()?,
        };
        Some(layout).filter(|layout| layout.shape.len() == layout.strides.len())
    }

    /// Whether both hold the same elements in the same arrangement. Torch's `reshape`, `contiguous` and `to`
    /// return a view exactly then.
    pub fn lies_like(&self, other: &Self) -> bool {
        self.dtype == other.dtype && self.device == other.device && self.stretches() == other.stretches()
    }

    /// The fewest axes, as length and stride, that visit the same elements in the same order.
    fn stretches(&self) -> Option<Vec<(usize, usize)>> {
        let mut axes: Vec<(usize, usize)> = Vec::new();
        for (len, stride) in self.sizes.iter().zip(&self.strides) {
            match (len.traced()?, stride.traced()?, axes.last_mut()) {
                (1, ..) => {}
                (len, stride, Some(outer)) if Some(outer.1) == stride.checked_mul(len) => {
                    *outer = (outer.0.checked_mul(len)?, stride);
                }
                (len, stride, _) => axes.push((len, stride)),
            }
        }
        Some(axes)
    }
}

#[derive(Deserialize)]
pub(super) struct Signature {
    pub input_specs: Vec<InputSpec>,
    pub output_specs: Vec<OutputSpec>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum InputSpec {
    UserInput {
        arg: Argument,
    },
    #[serde(alias = "buffer", alias = "tensor_constant")]
    Parameter {
        arg: Named,
        #[serde(alias = "buffer_name", alias = "tensor_constant_name")]
        parameter_name: String,
    },
    /// A Python value that the program was specialised for.
    ConstantInput(IgnoredAny),
    #[serde(alias = "token")]
    CustomObj(IgnoredAny),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum OutputSpec {
    UserOutput {
        arg: Argument,
    },
    #[serde(alias = "parameter_mutation")]
    BufferMutation {
        arg: Named,
        #[serde(alias = "parameter_name")]
        buffer_name: String,
    },
    UserInputMutation(IgnoredAny),
    #[serde(alias = "gradient_to_parameter", alias = "gradient_to_user_input", alias = "token")]
    LossOutput(IgnoredAny),
}

/// Where the weights, or the constants, are stored.
#[derive(Deserialize)]
pub(super) struct Payloads {
    pub config: HashMap<String, Payload>,
}

#[derive(Deserialize)]
pub(super) struct Payload {
    pub path_name: String,
    pub use_pickle: bool,
    pub tensor_meta: Option<TensorMeta>,
}
