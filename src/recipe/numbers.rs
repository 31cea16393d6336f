//! Numbers as people write them: one for all elements, or one for each.

use std::fmt;

use serde::de::{self, Deserializer, SeqAccess, Visitor};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};

use crate::error::{Result, bail, ensure};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Numbers(pub Vec<f64>);

/// `[low, high]`, or a list of such pairs.
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(try_from = "Numbers")]
pub(crate) struct Limits(pub Vec<[f64; 2]>);

impl Numbers {
    /// One finite number for each of `len` elements.
    pub fn spread(numbers: Option<&Self>, default: f64, len: usize) -> Result<Vec<f64>> {
        let numbers = spread(numbers.map_or(&[default], |numbers| &numbers.0[..]), len)?;
        if let Some(number) = numbers.iter().find(|&&number| !(number as f32).is_finite()) {
            bail!(InvalidFile, "it holds {number:e}; give numbers that are finite as float32");
        }
        Ok(numbers)
    }
}

impl Limits {
    pub const NONE: [f64; 2] = [f64::NEG_INFINITY, f64::INFINITY];

    /// One pair for each of `len` elements.
    pub fn spread(limits: Option<&Self>, len: usize) -> Result<Vec<[f64; 2]>> {
        let limits = spread(limits.map_or(&[Self::NONE], |limits| &limits.0[..]), len)?;
        for &[low, high] in &limits {
            let is_range = low <= high && low < f64::INFINITY && high > f64::NEG_INFINITY;
            ensure!(is_range, InvalidFile, "[{low}, {high}] is no range; give the lower limit first");
        }
        Ok(limits)
    }
}

fn spread<T: Copy>(given: &[T], len: usize) -> Result<Vec<T>> {
    match given {
        &[one] => Ok(vec![one; len]),
        each if each.len() == len => Ok(each.to_vec()),
        each => {
            bail!(InvalidFile, "it has {} entries for {len} elements; give one for each, or one for all", each.len())
        }
    }
}

impl From<f64> for Numbers {
    fn from(number: f64) -> Self {
        Self(vec![number])
    }
}

impl TryFrom<Numbers> for Limits {
    type Error = &'static str;

    fn try_from(numbers: Numbers) -> Result<Self, Self::Error> {
        match numbers.0.as_chunks() {
            (pairs @ [_, ..], []) => Ok(Self(pairs.to_vec())),
            _ => Err("limits must be [low, high], or a list of such pairs"),
        }
    }
}

impl<'de> Deserialize<'de> for Numbers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NumbersVisitor)
    }
}

struct NumbersVisitor;

impl<'de> Visitor<'de> for NumbersVisitor {
    type Value = Numbers;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number, or a list of numbers")
    }

    fn visit_f64<E>(self, number: f64) -> Result<Numbers, E> {
        Ok(number.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Numbers, E> {
        Ok((number as f64).into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Numbers, E> {
        Ok((number as f64).into())
    }

    /// A quoted number, or YAML's `.inf`.
    fn visit_str<E: de::Error>(self, text: &str) -> Result<Numbers, E> {
        let number = text.trim().to_lowercase().replace(".inf", "inf").parse::<f64>();
        number.map(Numbers::from).map_err(|_| E::invalid_value(de::Unexpected::Str(text), &self))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Numbers, A::Error> {
        let mut numbers = Vec::new();
        while let Some(Numbers(item)) = items.next_element()? {
            numbers.extend(item);
        }
        Ok(Numbers(numbers))
    }
}

/// JSON has no infinity, so it goes by YAML's word.
fn written(number: f64) -> Value {
    if number.is_infinite() { json!(if number < 0.0 { "-.inf" } else { ".inf" }) } else { json!(number) }
}

/// A list whose entries are all the same is written as one.
fn shortened<S: Serializer>(entries: Vec<Value>, serializer: S) -> Result<S::Ok, S::Error> {
    match &entries[..] {
        [first, rest @ ..] if rest.iter().all(|entry| entry == first) => first.serialize(serializer),
        _ => entries.serialize(serializer),
    }
}

impl Serialize for Numbers {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        shortened(self.0.iter().copied().map(written).collect(), serializer)
    }
}

impl Serialize for Limits {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        shortened(self.0.iter().map(|pair| json!(pair.map(written))).collect(), serializer)
    }
}
