//! The robot's own element order and number type, and how they meet a port's.

use std::collections::HashMap;

use super::ports::Side;
use crate::backend::{Input, Output};
use crate::bundle::Port;
use crate::error::{Context, Message, Result, bail, ensure};
use crate::pipeline::Pipeline;
use crate::tensor::{Order, Sink, Source, Tensor};

/// How the caller's data differs from its port. By default it does not.
///
/// It serves a bound tensor, or makes a [`MappedPort`](crate::MappedPort) for slices.
///
/// ```
/// # use spinal::*;
/// let pipeline = Pipeline::load("tests/data/probe/plain")?;
/// let joints = Mapping::new().names(["head", "ankle", "knee", "hip"]);
/// let target = &pipeline.outputs()[pipeline.find_output("target")?];
/// assert_eq!(joints.driven(target)?, [false, true, true, true]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Mapping {
    names: Option<Vec<String>>,
    pub(super) convert: bool,
}

impl Mapping {
    /// The tensor has the port's type and order.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names the tensor's elements along the port's named axis. There may be more of them than the port has:
    /// the others are neither read nor written. In a quaternion, `w` and `qw` are the same component.
    pub fn names(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { names: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Lets the tensor's type differ from the port's. Values convert as in C.
    pub fn convert(self, convert: bool) -> Self {
        Self { convert, ..self }
    }

    /// For each name, whether the port has that element.
    pub fn driven(&self, port: &Port) -> Result<Vec<bool>> {
        let Some(names) = &self.names else { bail!(InvalidArgument, "the mapping has no names") };
        let mut driven = vec![false; names.len()];
        for order in orders(port, names).at(format_args!("port '{}'", port.name))? {
            order.positions.iter().for_each(|&position| driven[position] = true);
        }
        Ok(driven)
    }

    pub(super) fn orders(&self, side: Side, port: &Port) -> Result<Vec<Order>> {
        let orders = self.names.as_ref().map_or(Ok(Vec::new()), |names| orders(port, names));
        orders.at(format_args!("{} '{}'", side.name(), port.name))
    }

    /// # Safety
    /// The tensor's data is valid, and not being written, whenever the source is used.
    pub(crate) unsafe fn source(&self, pipeline: &Pipeline, port: &Port, tensor: &Tensor<'_>) -> Result<Input> {
        let (orders, target) = (self.orders(Side::Input, port)?, Side::Input.target(port));
        // SAFETY: passed on from the caller.
        let view =
            Message::capture(|message| unsafe { Source::detach(tensor, target, &orders, self.convert, message) })?;
        Input::new(view, target, pipeline.accelerator())
    }

    /// # Safety
    /// The tensor's data is valid, and not in use elsewhere, whenever the sink is used.
    pub(crate) unsafe fn sink(&self, pipeline: &Pipeline, port: &Port, tensor: &Tensor<'_>) -> Result<Output> {
        let (orders, target) = (self.orders(Side::Output, port)?, Side::Output.target(port));
        // SAFETY: passed on from the caller.
        let view = Message::capture(|message| unsafe { Sink::detach(tensor, target, &orders, self.convert, message) })?;
        Output::new(view, target, pipeline.accelerator())
    }
}

/// Matches the caller's names with each axis of the port that they cover. At least one must be covered.
pub(crate) fn orders(port: &Port, names: &[impl AsRef<str>]) -> Result<Vec<Order>> {
    let positions = positions_of(names).at("the names given")?;
    let named = port.axes.iter().enumerate().filter(|(_, axis)| !axis.names.is_empty());
    let mut matches: Vec<_> =
        named.map(|(axis, labels)| (axis, &labels.names, find(&labels.names, &positions))).collect();
    let is_whole = |found: &[Option<usize>]| found.iter().all(Option::is_some);

    // An axis that is matched in part holds a mistake, even if another is matched whole. Failing any match, the
    // last named axis is the one that was meant.
    if matches.iter().any(|(.., found)| found.iter().any(Option::is_some)) {
        matches.retain(|(.., found)| found.iter().any(Option::is_some));
    }
    ensure!(
        !matches.is_empty(),
        NotFound,
        "the description names none of its elements; pass it in the port's own order"
    );
    let order = |(axis, labels, found): (usize, &Vec<String>, Vec<Option<usize>>)| {
        let length = port.shape[axis];
        ensure!(
            labels.len() == length,
            InvalidFile,
            "the description gives {} names to an axis of {length} elements; correct it, or do without names",
            labels.len()
        );
        positions_of(labels).at("the description's names")?;
        let missing: Vec<_> = labels.iter().zip(&found).filter(|pair| pair.1.is_none()).map(|pair| pair.0).collect();
        ensure!(is_whole(&found), NotFound, "the names given lack {missing:?}; every element of the port needs one");
        Ok(Order { axis, length: names.len(), positions: found.into_iter().flatten().collect() })
    };
    matches.into_iter().rev().map(order).collect()
}

fn positions_of(names: &[impl AsRef<str>]) -> Result<HashMap<&str, usize>> {
    let mut positions = HashMap::new();
    let mut repeated: Vec<&str> = Vec::new();
    for (position, name) in names.iter().map(AsRef::as_ref).enumerate() {
        if positions.insert(name, position).is_some() {
            repeated.push(name);
        }
    }
    if positions.contains_key("w") && positions.contains_key("qw") {
        repeated.extend(["w", "qw"]);
    }
    ensure!(repeated.is_empty(), InvalidArgument, "{repeated:?} are repeated; each element needs a name of its own");
    Ok(positions)
}

/// The caller's position of each label.
fn find(labels: &[String], positions: &HashMap<&str, usize>) -> Vec<Option<usize>> {
    const SPELLINGS: [[&str; 2]; 4] = [["w", "qw"], ["x", "qx"], ["y", "qy"], ["z", "qz"]];
    let has = |name: &str| labels.iter().any(|label| label == name);
    let is_quaternion = has("w") || has("qw");
    // A pose has both x and qx: the caller's spelling of w tells which of them belongs to the quaternion.
    let preferred = usize::from(positions.contains_key("qw"));
    let position = |label: &String| {
        match SPELLINGS.iter().find(|pair| is_quaternion && pair.contains(&label.as_str())) {
            Some(pair) if !(has(pair[0]) && has(pair[1])) => {
                positions.get(pair[preferred]).or_else(|| positions.get(pair[1 - preferred]))
            }
            _ => positions.get(label.as_str()),
        }
        .copied()
    };
    labels.iter().map(position).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Axis, DType, Status};

    fn port(axes: &[(usize, &str)]) -> Port {
        let axis = |&(_, names): &(usize, &str)| Axis {
            names: names.split_whitespace().map(String::from).collect(),
            ..Axis::default()
        };
        Port {
            frame: None,
            reference_frame: None,
            name: "node/port".into(),
            short_name: "port".into(),
            dtype: DType::F32,
            shape: axes.iter().map(|axis| axis.0).collect(),
            kind: None,
            is_setpoint: false,
            axes: axes.iter().map(axis).collect(),
        }
    }

    fn positions(port: &Port, names: &str) -> Result<Vec<usize>> {
        Ok(orders(port, &names.split(' ').collect::<Vec<_>>())?.remove(0).positions)
    }

    #[test]
    fn quaternions_match_in_either_spelling() {
        assert_eq!(positions(&port(&[(4, "qx qy qz qw")]), "w x y z").unwrap(), [1, 2, 3, 0]);
        assert_eq!(positions(&port(&[(4, "w x y z")]), "qx qy qz qw").unwrap(), [3, 0, 1, 2]);
        assert_eq!(positions(&port(&[(4, "w x y z")]), "x y z qw qx qy qz").unwrap(), [3, 4, 5, 6]);
    }

    #[test]
    fn a_position_is_never_taken_for_a_quaternion() {
        assert_eq!(positions(&port(&[(3, "x y z")]), "qx qy qz qw").unwrap_err().status(), Status::NotFound);
        assert_eq!(positions(&port(&[(7, "x y z qx qy qz qw")]), "x y z w").unwrap_err().status(), Status::NotFound);
    }

    #[test]
    fn the_names_choose_the_axis() {
        let feet = port(&[(2, "left right"), (3, "x y z")]);
        assert_eq!(
            orders(&feet, &["right", "head", "left"]).unwrap(),
            [Order { axis: 0, length: 3, positions: vec![2, 0] }]
        );
    }

    #[test]
    fn errors_list_the_names() {
        let legs = port(&[(1, ""), (3, "hip knee ankle")]);
        assert!(positions(&legs, "knee toe").unwrap_err().to_string().contains(r#"["hip", "ankle"]"#));
        assert!(positions(&legs, "hip knee ankle knee").unwrap_err().to_string().contains(r#"["knee"] are repeated"#));
        assert!(positions(&port(&[(3, "a b")]), "a b c").unwrap_err().to_string().contains("2 names to an axis of 3"));
        assert!(positions(&port(&[(3, "")]), "a b c").unwrap_err().to_string().contains("names none"));
    }
}
