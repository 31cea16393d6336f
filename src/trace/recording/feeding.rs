//! Finds a pipeline's inputs among those of another pipeline's recording.

use crate::bundle::{Port, Role};
use crate::error::{Context, Result, bail, ensure};
use crate::instance::orders;

/// Where one input's values come from.
pub(super) struct Feed {
    pub recorded: usize,
    /// For each of its elements, the recorded one; unless they are in the same order.
    pub elements: Option<Vec<usize>>,
}

impl Feed {
    /// An input is found by its name, by its name within its node, or else by what it holds.
    pub fn find(input: &Port, recorded: &[Port]) -> Result<Self> {
        let holds_the_same = |port: &Port| match input.role() {
            Role::Other | Role::Fed | Role::Image => input.kind.is_some() && port.kind == input.kind,
            role => (port.role(), port.is_command(), port.body()) == (role, input.is_command(), input.body()),
        };
        let tests: [&dyn Fn(&Port) -> bool; 3] =
            [&|port| port.name == input.name, &|port| port.short_name == input.short_name, &holds_the_same];
        let only_match = |test: &&dyn Fn(&Port) -> bool| {
            let mut matches = (0..recorded.len()).filter(|&at| test(&recorded[at]));
            matches.next().filter(|_| matches.next().is_none())
        };
        let Some(at) = tests.iter().find_map(only_match) else {
            let names: Vec<_> = recorded.iter().map(|port| port.name.as_str()).collect();
            bail!(
                NotFound,
                "no one recorded input has the name or the kind of '{}'; the recording has {}",
                input.name,
                names.join(", ")
            );
        };
        let elements = elements(input, &recorded[at])
            .at(format_args!("input '{}', from the recorded '{}'", input.name, recorded[at].name))?;
        Ok(Self { recorded: at, elements })
    }
}

fn elements(input: &Port, recorded: &Port) -> Result<Option<Vec<usize>>> {
    let (wanted, found, role) = (input.element_count(), recorded.element_count(), input.role());
    if let Some((ours, theirs)) = input.element_names().zip(recorded.element_names()).filter(|it| it.0 != it.1) {
        let by_component = |name: &String| {
            role.component(name).and_then(|own| theirs.iter().position(|name| role.component(name) == Some(own)))
        };
        if let Some(positions) = ours.iter().map(by_component).collect() {
            return Ok(Some(positions));
        }
        if let Some(order) = orders(input, theirs)?.into_iter().find(|order| order.positions.len() == wanted) {
            return Ok(Some(order.positions));
        }
    }
    ensure!(wanted == found, TensorMismatch, "it takes {wanted} elements, and that has {found}");
    Ok(None)
}
