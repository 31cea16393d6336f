//! Numbers for joints: one for all, a list in their order, or a map by name.

use std::fmt;

use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, Deserializer, IntoDeserializer, MapAccess, SeqAccess, Visitor};

use crate::error::{Result, bail, ensure};
use crate::recipe::Numbers;

/// In a map, the key of the joints that it does not name.
const OTHERS: &str = "others";

#[derive(Clone, Debug)]
pub(crate) enum PerJoint {
    InOrder(Vec<f64>),
    Named(IndexMap<String, f64>),
}

impl PerJoint {
    /// The number of each of these joints, where there is one.
    pub fn spread(&self, joints: &[String]) -> Result<Vec<Option<f64>>> {
        let numbers: Vec<_> = match self {
            Self::InOrder(one) if one.len() == 1 => vec![Some(one[0]); joints.len()],
            Self::InOrder(each) if each.len() == joints.len() => each.iter().copied().map(Some).collect(),
            Self::InOrder(each) => bail!(
                InvalidFile,
                "it has {} entries for {} joints; give one for each, one for all, or a map by name",
                each.len(),
                joints.len()
            ),
            Self::Named(named) => {
                for name in named.keys().filter(|name| *name != OTHERS) {
                    super::find("joint", name, joints)?;
                }
                joints.iter().map(|joint| named.get(joint).or(named.get(OTHERS)).copied()).collect()
            }
        };
        ensure!(!numbers.iter().flatten().any(|number| number.is_nan()), InvalidFile, "it holds NaN; give numbers");
        Ok(numbers)
    }
}

impl<'de> Deserialize<'de> for PerJoint {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(PerJointVisitor)
    }
}

struct PerJointVisitor;

fn in_order<'de, D: Deserializer<'de>>(numbers: D) -> Result<PerJoint, D::Error> {
    Numbers::deserialize(numbers).map(|numbers| PerJoint::InOrder(numbers.0))
}

impl<'de> Visitor<'de> for PerJointVisitor {
    type Value = PerJoint;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number, a list of numbers, or a map from names to numbers")
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<PerJoint, E> {
        Ok(PerJoint::InOrder(vec![number]))
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<PerJoint, E> {
        self.visit_f64(number as f64)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<PerJoint, E> {
        self.visit_f64(number as f64)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<PerJoint, E> {
        in_order(text.into_deserializer())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<PerJoint, A::Error> {
        in_order(SeqAccessDeserializer::new(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<PerJoint, A::Error> {
        let single = |(name, numbers): (String, Numbers)| match numbers.0[..] {
            [number] => Ok((name, number)),
            _ => Err(de::Error::custom(format_args!("'{name}' takes one number"))),
        };
        let named = IndexMap::<String, Numbers>::deserialize(MapAccessDeserializer::new(entries))?;
        named.into_iter().map(single).collect::<Result<_, _>>().map(PerJoint::Named)
    }
}
