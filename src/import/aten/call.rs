//! One node's arguments, as its lowering sees them.

use std::cell::Cell;
use std::fmt::Display;

use crate::error::{Error, Result, bail, error};
use crate::graph::ops::{self, fits};
use crate::graph::{Graph, Value};
use crate::tensor::{Bool, DType, Scalar};

/// They choose a result's type, which is in [`Call::dtype`], or something that Spinal does not keep, such as its device.
const PLACEMENT: [&str; 11] = [
    "dtype",
    "layout",
    "device",
    "pin_memory",
    "memory_format",
    "non_blocking",
    "cudnn_enable",
    "cudnn_enabled",
    "out",
    "generator",
    "requires_grad",
];

pub(crate) enum Item<'a> {
    None,
    Tensor(Value),
    /// A Python number that the program computes, such as a length or `tensor.item()`.
    Number(Value),
    Int(i64),
    Float(f64),
    Bool(bool),
    Text(&'a str),
    Type(DType),
    List(Vec<Item<'a>>),
    Opaque,
}

/// How torch has a tensor in its storage.
pub(crate) struct Layout {
    pub shape: Vec<usize>,
    pub strides: Vec<usize>,
    pub offset: usize,
}

/// Finds an argument: by name, or by position where overloads name it differently.
pub(crate) trait Key: Copy + Display {
    fn matches(self, position: usize, name: &str) -> bool;
}

impl Key for &str {
    fn matches(self, _: usize, name: &str) -> bool {
        self == name
    }
}

impl Key for usize {
    fn matches(self, position: usize, _: &str) -> bool {
        self == position
    }
}

/// It notes what the lowering asks for. An argument that was never asked for could change the result, so the node
/// is then refused. That lets one lowering serve all the overloads of an operator.
pub(crate) struct Call<'a> {
    pub graph: &'a Graph,
    /// The first result's type. Results are converted to their types afterwards, so they may be left wide.
    pub dtype: DType,
    /// That of the first argument. In a program with symbolic lengths, it is the one that was traced.
    pub input_layout: Option<Layout>,
    pub arguments: Vec<(&'a str, Item<'a>, Cell<bool>)>,
}

impl<'a> Call<'a> {
    pub fn check_all_understood(&self) -> Result<()> {
        let mut unread = self.arguments.iter().filter(|(_, item, seen)| !seen.get() && !matches!(item, Item::None));
        match unread.find(|(name, ..)| !PLACEMENT.contains(name)) {
            Some((name, ..)) => bail!(Unsupported, "its argument '{name}' is not supported"),
            None => Ok(()),
        }
    }

    pub fn item(&self, key: impl Key) -> Option<&Item<'a>> {
        let (_, (_, item, seen)) = self.arguments.iter().enumerate().find(|(at, given)| key.matches(*at, given.0))?;
        seen.set(true);
        Some(item).filter(|item| !matches!(item, Item::None))
    }

    /// Looks at an argument without counting it as understood.
    pub fn peek(&self, key: impl Key) -> Option<&Item<'a>> {
        let (_, (_, item, _)) = self.arguments.iter().enumerate().find(|(at, given)| key.matches(*at, given.0))?;
        Some(item).filter(|item| !matches!(item, Item::None))
    }

    pub fn has(&self, key: impl Key) -> bool {
        self.item(key).is_some()
    }

    /// Accepts arguments that cannot change the result of inference.
    pub fn ignore(&self, names: &[&str]) {
        names.iter().for_each(|&name| _ = self.item(name));
    }

    pub fn optional(&self, key: impl Key) -> Result<Option<&Value>> {
        self.item(key).map(|item| item.tensor().ok_or_else(|| other_form(key))).transpose()
    }

    pub fn tensor(&self, key: impl Key) -> Result<&Value> {
        required(self.optional(key)?, key)
    }

    pub fn input(&self) -> Result<&Value> {
        self.tensor(0)
    }

    /// A list's items, or a single item as a list of one.
    pub fn list(&self, key: impl Key) -> Option<&[Item<'a>]> {
        self.item(key).map(Item::items)
    }

    pub fn tensors(&self, key: impl Key) -> Result<Vec<Value>> {
        let items = required(self.list(key), key)?;
        items.iter().map(|item| item.tensor().cloned().ok_or_else(|| other_form(key))).collect()
    }

    /// A tensor or a Python number, in a given type.
    pub fn value(&self, key: impl Key, dtype: DType) -> Result<Value> {
        match required(self.item(key), key)? {
            Item::Tensor(value) | Item::Number(value) => value.cast(dtype),
            Item::Int(number) => self.graph.literal(dtype, &[], &[*number]),
            Item::Float(number) => self.graph.literal(dtype, &[], &[*number]),
            Item::Bool(flag) => self.graph.literal(dtype, &[], &[u8::from(*flag)]),
            _ => Err(other_form(key)),
        }
    }

    /// A tensor or a Python number, promoted to the result's type and then widened to compute with.
    pub fn operand(&self, key: impl Key) -> Result<Value> {
        match (self.item(key), self.dtype) {
            (Some(Item::Tensor(x)), dtype) if x.rank() > 0 => self.value(key, dtype)?.widened(),
            // A Python number is never rounded to 16 bits, nor is the scalar that a trace holds in its place.
            (_, DType::F16 | DType::BF16) => self.value(key, DType::F32),
            (_, dtype) => self.value(key, dtype)?.widened(),
        }
    }

    pub fn optional_operand(&self, key: impl Key) -> Result<Option<Value>> {
        self.has(key).then(|| self.operand(key)).transpose()
    }

    /// The first two arguments in the type that torch promotes them to, for results of another type.
    pub fn promoted_pair(&self) -> Result<(Value, Value)> {
        let are_numbers = [0, 1].iter().all(|&key| self.item(key).is_some_and(|item| item.tensor().is_none()));
        // Python's own floats are doubles.
        let dtype =
            Some(self.promoted(&[0, 1])?).filter(|dtype| !(are_numbers && dtype.is_float())).unwrap_or(DType::F64);
        Ok((self.value(0, dtype)?, self.value(1, dtype)?))
    }

    /// The argument `indices`, if it holds one mask and no other index, shaped to broadcast to the first argument.
    pub fn lone_mask(&self) -> Result<Option<Value>> {
        let items = required(self.list("indices"), "indices")?;
        let mut given = items.iter().enumerate().filter(|(_, item)| !matches!(item, Item::None));
        let (Some((first, Item::Tensor(mask))), None) = (given.next(), given.next()) else { return Ok(None) };
        match self.input()?.rank().checked_sub(first + mask.rank()).filter(|_| is_mask(mask)) {
            Some(after) => {
                mask.cast(DType::Bool)?.reshape(&[&vec![1; first], mask.shape(), &vec![1; after]].concat()).map(Some)
            }
            None => Ok(None),
        }
    }

    /// Numbers that must be known at load.
    pub fn numbers<T: Scalar>(&self, key: impl Key) -> Result<Option<Vec<T>>> {
        let Some(items) = self.list(key) else { return Ok(None) };
        let mut numbers = Vec::new();
        for item in items {
            match item {
                Item::Int(number) => numbers.push(number.cast()),
                Item::Float(number) => numbers.push(number.cast()),
                Item::Bool(flag) => numbers.push(u8::from(*flag).cast()),
                Item::Tensor(value) | Item::Number(value) => match value.constant::<T>()? {
                    Some(known) => numbers.extend(known),
                    None => bail!(Unsupported, "its argument '{key}' is not known at load"),
                },
                _ => return Err(other_form(key)),
            }
        }
        Ok(Some(numbers))
    }

    pub fn number<T: Scalar>(&self, key: impl Key) -> Result<Option<T>> {
        match self.numbers(key)?.as_deref() {
            None => Ok(None),
            Some(&[number]) => Ok(Some(number)),
            Some(_) => Err(other_form(key)),
        }
    }

    pub fn int(&self, key: impl Key, default: i64) -> Result<i64> {
        Ok(self.number(key)?.unwrap_or(default))
    }

    pub fn float(&self, key: impl Key, default: f64) -> Result<f64> {
        Ok(self.number(key)?.unwrap_or(default))
    }

    pub fn flag(&self, key: impl Key, default: bool) -> Result<bool> {
        Ok(self.number::<Bool>(key)?.map_or(default, |flag| flag.0 != 0))
    }

    pub fn ints(&self, key: impl Key) -> Result<Vec<i64>> {
        required(self.numbers(key)?, key)
    }

    pub fn length(&self, key: impl Key) -> Result<usize> {
        ops::length(required(self.number(key)?, key)?)
    }

    pub fn lengths(&self, key: impl Key) -> Result<Vec<usize>> {
        self.ints(key)?.into_iter().map(ops::length).collect()
    }

    /// One length for each of `count` axes. A single one stands for all, and an empty list for none.
    pub fn per_axis(&self, key: impl Key, count: usize) -> Result<Option<Vec<usize>>> {
        match &if self.has(key) { self.lengths(key)? } else { Vec::new() }[..] {
            [] => Ok(None),
            &[len] => Ok(Some(vec![len; count])),
            lengths => {
                fits!(lengths.len() == count, "its argument '{key}' is not for {count} axes");
                Ok(Some(lengths.to_vec()))
            }
        }
    }

    pub fn text(&self, key: impl Key, default: &'a str) -> Result<&'a str> {
        match self.item(key) {
            None => Ok(default),
            Some(Item::Text(text)) => Ok(text),
            Some(_) => Err(other_form(key)),
        }
    }

    /// An axis of the first argument. Torch lets a scalar have the axis 0.
    pub fn axis(&self, key: impl Key, default: i64) -> Result<usize> {
        ops::resolve_axis(self.int(key, default)?, self.input()?.rank().max(1))
    }

    /// Axes of the first argument, of which a scalar has none.
    pub fn axes(&self, key: impl Key) -> Result<Option<Vec<usize>>> {
        let (Some(axes), rank) = (self.numbers(key)?, self.input()?.rank()) else { return Ok(None) };
        axes.into_iter().filter(|_| rank > 0).map(|axis| ops::resolve_axis(axis, rank).map(Some)).collect()
    }
}

impl Item<'_> {
    pub fn tensor(&self) -> Option<&Value> {
        if let Self::Tensor(value) = self { Some(value) } else { None }
    }

    /// A list's items, or a single item as a list of one.
    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { std::slice::from_ref(self) }
    }
}

/// Whether an index chooses by truth, and not by position.
pub(super) fn is_mask(index: &Value) -> bool {
    matches!(index.dtype, DType::Bool | DType::U8)
}

fn other_form(key: impl Key) -> Error {
    error!(Unsupported, "this form of its argument '{key}' is not supported")
}

pub(super) fn required<T>(argument: Option<T>, key: impl Key) -> Result<T> {
    argument.ok_or_else(|| error!(Unsupported, "it is not supported without its argument '{key}'"))
}
