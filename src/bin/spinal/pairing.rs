//! Pairs the ports of two runs, and their elements, by name.

use std::collections::{HashMap, HashSet};

use spinal::Port;

use crate::loading::not_negative;
use crate::recordings::element_name;

/// When two values agree, as for a trace.
#[derive(clap::Args, Clone, Copy)]
pub struct Tolerance {
    /// The relative tolerance
    #[arg(long, value_name = "X", default_value_t = 1e-4, value_parser = not_negative)]
    rtol: f64,
    /// The absolute tolerance
    #[arg(long, value_name = "X", default_value_t = 1e-4, value_parser = not_negative)]
    atol: f64,
}

impl Tolerance {
    pub fn admits(self, port: &Port, a: f64, b: f64) -> bool {
        let is_close = port.dtype.is_float() && a.is_finite() && (a - b).abs() <= self.atol + self.rtol * a.abs();
        is_close || a == b || (a.is_nan() && b.is_nan())
    }
}

/// A port that both runs have.
pub struct Pair {
    /// As the first run has it.
    pub port: Port,
    ports: [usize; 2],
    elements: Vec<[usize; 2]>,
}

impl Pair {
    /// Each shared element, by its place in the first run, with its two values. A tick may have none.
    pub fn values<'a>(&'a self, a: &'a [Vec<f64>], b: &'a [Vec<f64>]) -> impl Iterator<Item = (usize, f64, f64)> + 'a {
        let (a, b) = (&a[self.ports[0]], &b[self.ports[1]]);
        self.elements.iter().filter_map(move |&[ours, theirs]| Some((ours, *a.get(ours)?, *b.get(theirs)?)))
    }
}

/// Also returns notes on what has no partner.
pub fn pair(a: &[Port], b: &[Port]) -> (Vec<Pair>, Vec<String>) {
    let (mut pairs, mut alone) = (Vec::new(), Vec::new());
    for (ours, port) in a.iter().enumerate() {
        let only = |ports: &[Port], is_it: &dyn Fn(&Port) -> bool| {
            let mut matches = (0..ports.len()).filter(|&at| is_it(&ports[at]));
            matches.next().filter(|_| matches.next().is_none())
        };
        let in_both = |is_it: &dyn Fn(&Port) -> bool| only(a, is_it).and(only(b, is_it));
        let meaning = |port: &Port| (port.kind.clone(), port.is_setpoint, port.body().map(String::from));
        let theirs = in_both(&|other| other.name == port.name)
            .or_else(|| in_both(&|other| other.short_name == port.short_name))
            .or_else(|| in_both(&|other| port.kind.is_some() && meaning(other) == meaning(port)));
        match theirs.map(|theirs| (theirs, elements(port, &b[theirs]))).filter(|it| !it.1.is_empty()) {
            Some((theirs, elements)) => pairs.push(Pair { port: port.clone(), ports: [ours, theirs], elements }),
            None => alone.push(port.name.clone()),
        }
    }
    let is_paired = |at: usize| pairs.iter().any(|pair| pair.ports[1] == at);
    let others = Vec::from_iter((0..b.len()).filter(|&at| !is_paired(at) && !alone.contains(&b[at].name)));
    alone.extend(others.into_iter().map(|at| b[at].name.clone()));
    let mut notes =
        Vec::from_iter(alone.iter().map(|port| format!("'{port}' is not alike in both, and was not compared")));
    for pair in &pairs {
        let names = [&pair.port, &b[pair.ports[1]]].into_iter().enumerate().flat_map(|(run, port)| {
            let shared: HashSet<_> = pair.elements.iter().map(|both| both[run]).collect();
            (0..port.element_count()).filter(move |at| !shared.contains(at)).map(|at| element_name(port, at))
        });
        let names = Vec::from_iter(names).join(", ");
        notes.extend(
            (!names.is_empty()).then(|| format!("these elements of '{}' are not in both: {names}", pair.port.name)),
        );
    }
    (pairs, notes)
}

/// By name where both have names, and else in order.
fn elements(a: &Port, b: &Port) -> Vec<[usize; 2]> {
    let has_names = |port: &Port| port.axes.iter().any(|axis| !axis.names.is_empty());
    if !(has_names(a) && has_names(b)) || a.axes == b.axes {
        let count = if a.element_count() == b.element_count() { a.element_count() } else { 0 };
        return (0..count).map(|element| [element; 2]).collect();
    }
    // A component may be spelt in several ways, as `w` and `qw`.
    let key = |port: &Port, element| {
        let name = element_name(port, element);
        a.role().component(&name).ok_or(name)
    };
    let theirs: HashMap<_, _> = (0..b.element_count()).map(|element| (key(b, element), element)).collect();
    (0..a.element_count()).filter_map(|ours| Some([ours, *theirs.get(&key(a, ours))?])).collect()
}
