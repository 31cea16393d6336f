//! `spinal compare`.

use std::cmp::Ordering;
use std::path::PathBuf;

use serde_json::{Value, json};
use spinal::{Entry, Port, RecordedTick, Recording};

use crate::output::{Output, Table};
use crate::pairing::{Pair, Tolerance, pair};
use crate::recordings::{add_notes, element_name, exact, progress_of, status_name};
use crate::{Failure, Result};

const SHOWN_DIFFERENCES: usize = 12;
/// In the JSON; and in one port, where values are sought at other places.
const MOST_DIFFERENCES: usize = 256;

/// Find the first tick and the elements at which two recordings part
///
/// Ticks are paired by number, and ports and elements by name. Two floats agree when |a - b| <= atol + rtol * |a|. The
/// exit code is 0 if all that the runs share agrees.
#[derive(clap::Args)]
pub struct Arguments {
    /// A recording, such as a good run's
    a: PathBuf,
    /// Another
    b: PathBuf,
    #[command(flatten)]
    tolerance: Tolerance,
}

/// Causes come before their effects.
const SIDES: [&str; 3] = ["inputs", "channels", "outputs"];

fn sides(tick: &RecordedTick) -> [&[Vec<f64>]; 3] {
    [&tick.inputs, &tick.channels, &tick.outputs]
}

struct Difference<'a> {
    side: usize,
    port: &'a Port,
    element: usize,
    values: [f64; 2],
    /// The element that has, in A, this one's value in B; if the port has the same values in another order.
    moved_from: Option<usize>,
}

impl Difference<'_> {
    /// Inputs come first; among them what has merely moved, and then what differs most.
    fn rank(&self, other: &Self) -> Ordering {
        let (group, size) =
            (|it: &Self| (it.side, it.moved_from.is_none()), |it: &Self| (it.values[0] - it.values[1]).abs());
        group(self).cmp(&group(other)).then(size(other).total_cmp(&size(self)))
    }

    fn hint(&self, tolerance: Tolerance) -> Option<String> {
        let is_negated = tolerance.admits(self.port, self.values[0], -self.values[1]);
        let moved = self.moved_from.map(|element| format!("B has A's {} here", element_name(self.port, element)));
        moved.or(is_negated.then(|| "the sign differs".into()))
    }

    fn json(&self, tolerance: Tolerance) -> Value {
        json!({
            "side": SIDES[self.side],
            "port": self.port.name,
            "element": element_name(self.port, self.element),
            "a": self.values[0],
            "b": self.values[1],
            "hint": self.hint(tolerance),
        })
    }
}

/// Marks the differences of one port if they are the same values in another order.
fn find_moves(differences: &mut [Difference<'_>], tolerance: Tolerance) {
    let mut unused: Vec<_> = differences.iter().map(|it| (it.element, it.values[0])).collect();
    let source = |it: &Difference<'_>| {
        let place = unused.iter().position(|&(_, a)| tolerance.admits(it.port, a, it.values[1]))?;
        Some(unused.remove(place).0)
    };
    if differences.len() <= MOST_DIFFERENCES
        && let Some(sources) = differences.iter().map(source).collect::<Option<Vec<_>>>()
    {
        differences.iter_mut().zip(sources).for_each(|(it, source)| it.moved_from = Some(source));
    }
}

struct Comparison<'a> {
    pairs: &'a [Vec<Pair>],
    tolerance: Tolerance,
    ticks: u64,
    values: u64,
    max_difference: f64,
    /// At the tick where the runs part: its number, what it differs in as a whole, and its elements.
    parting: Option<u64>,
    states: Vec<(&'static str, [String; 2])>,
    differences: Vec<Difference<'a>>,
}

impl Comparison<'_> {
    fn add(&mut self, ticks: [&RecordedTick; 2], modes: [&[String]; 2]) {
        self.ticks += 1;
        for (side, pairs) in self.pairs.iter().enumerate() {
            for pair in pairs {
                let first = self.differences.len();
                for (element, a, b) in pair.values(sides(ticks[0])[side], sides(ticks[1])[side]) {
                    self.values += 1;
                    if (a - b).is_finite() {
                        self.max_difference = self.max_difference.max((a - b).abs());
                    }
                    if !self.tolerance.admits(&pair.port, a, b) {
                        self.differences.push(Difference {
                            side,
                            port: &pair.port,
                            element,
                            values: [a, b],
                            moved_from: None,
                        });
                    }
                }
                find_moves(&mut self.differences[first..], self.tolerance);
            }
        }
        if ticks[0].status != ticks[1].status {
            self.states.push(("status", ticks.map(|tick| status_name(tick.status))));
        }
        if let [Some(a), Some(b)] = [0, 1].map(|run| ticks[run].mode.map(|mode| &modes[run][mode]))
            && a != b
        {
            self.states.push(("mode", [a.clone(), b.clone()]));
        }
        if !(self.differences.is_empty() && self.states.is_empty()) {
            self.parting = Some(ticks[0].number);
            self.differences.sort_by(Difference::rank);
        }
    }

    fn difference_table(&self) -> String {
        let mut table = Table::default();
        table.row(["PORT", "ELEMENT", "A", "B", ""]);
        for it in self.differences.iter().take(SHOWN_DIFFERENCES) {
            let ([a, b], port) =
                (it.values.map(|value| exact(it.port, value)), format!("{}/{}", SIDES[it.side], it.port.name));
            table.row([port, element_name(it.port, it.element), a, b, it.hint(self.tolerance).unwrap_or_default()]);
        }
        for (what, [a, b]) in &self.states {
            table.row([*what, "", a, b]);
        }
        match self.differences.len().saturating_sub(SHOWN_DIFFERENCES) {
            0 => table.render(),
            more => format!("{}and {more} more", table.render()),
        }
    }
}

fn next_tick(recording: &mut Recording) -> Result<Option<RecordedTick>> {
    for entry in recording {
        if let Entry::Tick(tick) = entry? {
            return Ok(Some(tick));
        }
    }
    Ok(None)
}

pub fn main(arguments: &Arguments, output: Output) -> Result {
    let (mut a, mut b) = (Recording::open(&arguments.a)?, Recording::open(&arguments.b)?);
    let sides = [(a.inputs(), b.inputs()), (a.channels(), b.channels()), (a.outputs(), b.outputs())];
    let (pairs, notes): (Vec<_>, Vec<_>) = sides.into_iter().map(|(a, b)| pair(a, b)).unzip();
    if pairs.iter().all(Vec::is_empty) {
        return Err(Failure::input("the runs share no port; compare runs whose ports have the same names or kinds"));
    }
    let (tolerance, states, differences) = (arguments.tolerance, Vec::new(), Vec::new());
    let mut it = Comparison {
        pairs: &pairs,
        tolerance,
        ticks: 0,
        values: 0,
        max_difference: 0.0,
        parting: None,
        states,
        differences,
    };

    let (show, mut unpaired) = (progress_of("comparing"), [0u64; 2]);
    let (mut ours, mut theirs) = (next_tick(&mut a)?, next_tick(&mut b)?);
    while it.parting.is_none() {
        let order = match (&ours, &theirs) {
            (Some(ours), Some(theirs)) if ours.number == theirs.number => {
                it.add([ours, theirs], [a.modes(), b.modes()]);
                Ordering::Equal
            }
            (Some(ours), Some(theirs)) => ours.number.cmp(&theirs.number),
            (Some(_), None) => Ordering::Less,
            (None, Some(_)) => Ordering::Greater,
            (None, None) => break,
        };
        unpaired = [unpaired[0] + u64::from(order.is_lt()), unpaired[1] + u64::from(order.is_gt())];
        if order.is_le() {
            ours = next_tick(&mut a)?;
        }
        if order.is_ge() {
            theirs = next_tick(&mut b)?;
        }
        show(a.progress().min(b.progress()));
    }
    drop(show);
    if it.ticks == 0 {
        return Err(Failure::input("the runs share no tick number; `spinal inspect` shows which ticks each has"));
    }

    let mut notes = notes.concat();
    for ((name, run), count) in [("A", &a), ("B", &b)].into_iter().zip(unpaired) {
        notes.extend((count > 0).then(|| format!("{count} ticks are only in {name}")));
        notes.extend(run.notes().iter().map(|note| format!("{name}: {note}")));
    }
    let state = |what| it.states.iter().find(|state| state.0 == what).map(|(_, [a, b])| json!({ "a": a, "b": b }));
    let json = json!({
        "agree": it.parting.is_none(),
        "ticks": it.ticks,
        "values": it.values,
        "max_difference": it.max_difference,
        "first_tick": it.parting,
        "differences": Value::from_iter(it.differences.iter().take(MOST_DIFFERENCES).map(|it| it.json(tolerance))),
        "status": state("status"),
        "mode": state("mode"),
        "notes": notes,
    });
    output.print(&json, || {
        let mut table = Table::default();
        table.row([
            "result",
            &it.parting.map_or("the runs agree".into(), |tick| format!("the runs part at tick {tick}")),
        ]);
        table.row(["compared", &format!("{} values in {} ticks", it.values, it.ticks)]);
        table.row(["largest difference", &format!("{:.2e}", it.max_difference)]);
        add_notes(&mut table, &notes);
        if it.parting.is_some() { format!("{}\n{}", table.render(), it.difference_table()) } else { table.render() }
    })?;
    it.parting.map_or(Ok(()), |tick| Err(Failure::outcome(format!("the runs part at tick {tick}"))))
}
