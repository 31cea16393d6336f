//! What feeds each input, and the order in which the nodes run.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::{Node, Port, same_elements, yaml};
use crate::error::{Context, Result, bail, ensure, error};
use crate::sorting;

/// A node's input or output, by position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PortId {
    pub node: usize,
    pub port: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Feed {
    /// It keeps its initial value.
    Nothing,
    External,
    /// An output of the same tick.
    Forward(PortId),
    /// An output of the tick before.
    Feedback(PortId),
}

pub(crate) struct Wiring {
    /// By node, then by input.
    pub feeds: Vec<Vec<Feed>>,
    pub inputs: Vec<PortId>,
    pub outputs: Vec<PortId>,
    /// The nodes' outputs that the caller reads, or that feed an input.
    pub used: HashSet<PortId>,
    /// The nodes, each after those that feed it forward.
    pub order: Vec<usize>,
}

/// The inputs, or the outputs, of all nodes, by their full names.
struct Directory<'a> {
    side: &'static str,
    ports: HashMap<&'a str, (PortId, &'a Port)>,
}

impl<'a> Directory<'a> {
    fn new(side: &'static str, nodes: &'a [Node], of: fn(&Node) -> &[Port]) -> Result<Self> {
        let mut ports = HashMap::new();
        for (node, declared) in nodes.iter().enumerate() {
            for (position, port) in of(declared).iter().enumerate() {
                let earlier = ports.insert(port.name.as_str(), (PortId { node, port: position }, port));
                ensure!(earlier.is_none(), InvalidFile, "two {side}s are called '{}'; rename one", port.name);
            }
        }
        Ok(Self { side, ports })
    }

    fn find(&self, name: &str) -> Result<(PortId, &'a Port)> {
        self.ports.get(name).copied().ok_or_else(|| {
            let mut known = Vec::from_iter(self.ports.keys().copied());
            sorting::sort(&mut known);
            error!(InvalidFile, "no node has an {} '{name}'; use one of {}", self.side, known.join(", "))
        })
    }

    /// The ports that a map from nodes to their port names lists, once each.
    fn listed(&self, lists: &yaml::Lists) -> Result<Vec<PortId>> {
        let found = pairs(lists).map(|(node, port)| Ok(self.find(&format!("{node}/{port}"))?.0));
        let (mut ids, mut seen) = (found.collect::<Result<Vec<_>>>()?, HashSet::new());
        ids.retain(|&id| seen.insert(id));
        Ok(ids)
    }
}

fn pairs(lists: &yaml::Lists) -> impl Iterator<Item = (&String, &String)> {
    lists.iter().flatten().flat_map(|(key, values)| values.iter().flatten().map(move |value| (key, value)))
}

impl Wiring {
    pub(super) fn new(nodes: &[Node], pipeline: &yaml::Pipeline, warnings: &mut Vec<String>) -> Result<Self> {
        let all_inputs = Directory::new("input", nodes, |node| &node.inputs)?;
        let all_outputs = Directory::new("output", nodes, |node| &node.outputs)?;
        let inputs = all_inputs.listed(&pipeline.inputs).at("pipeline.inputs")?;
        let outputs = all_outputs.listed(&pipeline.outputs).at("pipeline.outputs")?;
        ensure!(!outputs.is_empty(), InvalidFile, "pipeline.outputs lists no port; list those that the robot reads");

        let mut feeds: Vec<Vec<Feed>> = nodes.iter().map(|node| vec![Feed::Nothing; node.inputs.len()]).collect();
        inputs.iter().for_each(|id| feeds[id.node][id.port] = Feed::External);
        let mut used: HashSet<PortId> = outputs.iter().copied().collect();
        let mut connect = |source: &str, target: &str, feed: fn(PortId) -> Feed| {
            let ((from, output), (to, input)) = (all_outputs.find(source)?, all_inputs.find(target)?);
            ensure!(
                output.dtype == input.dtype && same_elements(&output.shape, &input.shape),
                InvalidFile,
                "'{source}' is {} {:?}, but '{target}' is {} {:?}; connect ports of one type and shape",
                output.dtype,
                output.shape,
                input.dtype,
                input.shape
            );
            let earlier = std::mem::replace(&mut feeds[to.node][to.port], feed(from));
            ensure!(
                earlier == Feed::Nothing || earlier == feed(from),
                InvalidFile,
                "'{target}' is fed twice; keep it in one place among pipeline.inputs and the flows"
            );
            used.insert(from);
            Ok(())
        };
        for (key, flow, feed) in [
            ("pipeline.data_flow", &pipeline.data_flow, Feed::Forward as fn(PortId) -> Feed),
            ("pipeline.feedback_flow", &pipeline.feedback_flow, Feed::Feedback),
            ("pipeline.feedback_connections", &pipeline.feedback_connections, Feed::Feedback),
        ] {
            pairs(flow).try_for_each(|(source, target)| connect(source, target, feed)).at(key)?;
        }

        for (position, node) in nodes.iter().enumerate() {
            for (input, _) in node.inputs.iter().zip(&feeds[position]).filter(|(_, feed)| **feed == Feed::Nothing) {
                warnings.push(format!(
                    "nothing feeds '{}' and pipeline.inputs does not list it, so it never changes; is feedback missing?",
                    input.name
                ));
            }
            for (port, output) in node.outputs.iter().enumerate() {
                if !used.contains(&PortId { node: position, port }) {
                    warnings.push(format!("'{}' feeds nothing and pipeline.outputs does not list it", output.name));
                }
            }
        }
        Ok(Self { order: run_order(nodes, &feeds)?, feeds, inputs, outputs, used })
    }
}

/// Keeps the written order wherever the wiring allows.
fn run_order(nodes: &[Node], feeds: &[Vec<Feed>]) -> Result<Vec<usize>> {
    let (mut waiting, mut readers) = (vec![0; nodes.len()], vec![Vec::new(); nodes.len()]);
    for (node, feeds) in feeds.iter().enumerate() {
        for feed in feeds {
            if let Feed::Forward(source) = feed {
                waiting[node] += 1;
                readers[source.node].push(node);
            }
        }
    }
    let mut ready = BTreeSet::new();
    ready.extend((0..nodes.len()).filter(|&node| waiting[node] == 0));
    let mut order = Vec::new();
    while let Some(node) = ready.pop_first() {
        order.push(node);
        for &reader in &readers[node] {
            waiting[reader] -= 1;
            if waiting[reader] == 0 {
                ready.insert(reader);
            }
        }
    }
    if order.len() < nodes.len() {
        let stuck: Vec<&str> =
            nodes.iter().zip(waiting).filter(|(_, waits)| *waits > 0).map(|(node, _)| &node.name[..]).collect();
        bail!(
            InvalidFile,
            "pipeline.data_flow has a cycle among {}; move one connection to feedback_flow",
            stuck.join(", ")
        );
    }
    Ok(order)
}
