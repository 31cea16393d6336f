//! `spinal replay`.

use std::path::PathBuf;

use serde_json::{Value, json};
use spinal::{Port, Recording, Replay, ReplayedTick};

use crate::loading::Loading;
use crate::output::{Output, Table};
use crate::pairing::{Pair, Tolerance, pair};
use crate::recordings::{add_notes, element_name, progress_of, rounded};
use crate::{Failure, Result};

/// A table shows this many elements of a tap.
const SHOWN_ELEMENTS: usize = 64;

/// Run any pipeline on a recording's inputs, and show how its outputs differ and what is inside it
///
/// Inputs are matched by name or else by kind, and their elements by name. The robot in the recording does not react to
/// the new outputs.
#[derive(clap::Args)]
pub struct Arguments {
    /// The MCAP recording
    #[arg(long, value_name = "FILE")]
    trace: PathBuf,
    /// Show an inner value: NODE/PORT, observation/TERM of a recipe, or all of a NODE's; may be repeated
    #[arg(long, value_name = "NODE/PORT")]
    tap: Vec<String>,
    /// End at this tick, and show the taps as they are then
    #[arg(long, value_name = "TICK")]
    at: Option<u64>,
    /// Record the replay, with the taps as channels
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    #[command(flatten)]
    tolerance: Tolerance,
    #[command(flatten)]
    loading: Loading,
}

/// How an output compares with the recorded one.
struct Departure {
    pair: Pair,
    max_difference: f64,
    /// The tick and the element at which it first differed.
    first: Option<(u64, usize)>,
}

impl Departure {
    fn add(&mut self, tick: &ReplayedTick, tolerance: Tolerance) {
        for (element, new, old) in self.pair.values(&tick.outputs, &tick.recorded.outputs) {
            self.max_difference = self.max_difference.max((new - old).abs());
            if !tolerance.admits(&self.pair.port, old, new) {
                self.first.get_or_insert((tick.recorded.number, element));
            }
        }
    }

    fn first_element(&self) -> Option<String> {
        self.first.map(|(_, element)| element_name(&self.pair.port, element))
    }
}

struct Tap<'a> {
    port: &'a Port,
    /// The last tick that computed it.
    tick: Option<u64>,
    /// Each element's last value, lowest and highest.
    elements: Vec<[f64; 3]>,
}

impl Tap<'_> {
    fn add(&mut self, tick: u64, values: &[f64]) {
        if !values.is_empty() {
            self.tick = Some(tick);
            self.elements.resize(values.len(), [f64::NAN; 3]);
            self.elements
                .iter_mut()
                .zip(values)
                .for_each(|(it, &value)| *it = [value, it[1].min(value), it[2].max(value)]);
        }
    }

    fn json(&self) -> Value {
        let column = |column: usize| Value::from_iter(self.elements.iter().map(|element| element[column]));
        let names = Value::from_iter((0..self.elements.len()).map(|element| element_name(self.port, element)));
        json!({ "name": self.port.name, "tick": self.tick, "elements": names, "values": column(0), "min": column(1), "max": column(2) })
    }

    fn table(&self) -> String {
        let mut table = Table::default();
        let Some(tick) = self.tick else { return table.row([&self.port.name, "was never computed"]).render() };
        table.row([&self.port.name, &format!("AT TICK {tick}"), "LOWEST", "HIGHEST"]);
        for (element, values) in self.elements.iter().enumerate().take(SHOWN_ELEMENTS) {
            table.row([element_name(self.port, element)].into_iter().chain(values.map(rounded)));
        }
        match self.elements.len().saturating_sub(SHOWN_ELEMENTS) {
            0 => table.render(),
            more => format!("{}and {more} more, which --json shows\n", table.render()),
        }
    }
}

pub fn main(arguments: &Arguments, output: Output) -> Result {
    let recording = Recording::open(&arguments.trace)?;
    let options = arguments.tap.iter().fold(arguments.loading.options(), |options, tap| options.tap(tap));
    let pipeline = options.load(&arguments.loading.path)?;
    let (pairs, unpaired) = pair(pipeline.outputs(), recording.outputs());
    let mut departures =
        Vec::from_iter(pairs.into_iter().map(|pair| Departure { pair, max_difference: 0.0, first: None }));
    let mut taps = Vec::from_iter(pipeline.taps().iter().map(|port| Tap { port, tick: None, elements: Vec::new() }));
    let mut replay = Replay::new(&pipeline, recording)?;
    if arguments.loading.guards.is_some() {
        replay = replay.with_own_guards();
    }
    if let Some(path) = &arguments.record {
        replay.record(path)?;
    }

    let (show, mut ticks, mut failed_ticks, mut first_failure, mut last) =
        (progress_of("replaying"), 0u64, 0u64, None, None);
    while (last.is_none() || last != arguments.at)
        && let Some(tick) = replay.next().transpose()?
    {
        (ticks, last) = (ticks + 1, Some(tick.recorded.number));
        if tick.status.is_err() {
            failed_ticks += 1;
            first_failure = first_failure.or_else(|| tick.recorded.status.is_ok().then(|| tick.message.clone()));
        }
        departures.iter_mut().for_each(|it| it.add(&tick, arguments.tolerance));
        taps.iter_mut().zip(&tick.taps).for_each(|(tap, values)| tap.add(tick.recorded.number, values));
        show(replay.recording().progress());
    }
    drop(show);
    let notes = [replay.finish()?, unpaired].concat();
    match (last, arguments.at) {
        (None, _) => return Err(Failure::input(format!("{} holds no tick", arguments.trace.display()))),
        (Some(last), Some(at)) if last != at => {
            return Err(Failure::input(format!("the recording has no tick {at}; `spinal inspect` shows which it has")));
        }
        _ => {}
    }

    let departure = |it: &Departure| {
        let (name, first_tick) = (&it.pair.port.name, it.first.map(|first| first.0));
        json!({ "name": name, "max_difference": it.max_difference, "first_tick": first_tick, "element": it.first_element() })
    };
    let json = json!({
        "ticks": ticks,
        "failed_ticks": failed_ticks,
        "failure": first_failure,
        "outputs": Value::from_iter(departures.iter().map(departure)),
        "taps": Value::from_iter(taps.iter().map(Tap::json)),
        "notes": notes,
    });
    output.print(&json, || {
        let (mut overview, mut outputs) = (Table::default(), Table::default());
        overview.row(["replayed", &format!("{ticks} ticks, of which {failed_ticks} failed")]);
        add_notes(&mut overview, &notes);
        outputs.row(["OUTPUT", "LARGEST DIFFERENCE", "FROM THE RECORDED"]);
        for it in &departures {
            let first = it
                .first
                .zip(it.first_element())
                .map(|((tick, _), element)| format!("differs from tick {tick}, first at {element}"));
            outputs.row([
                it.pair.port.name.clone(),
                format!("{:.2e}", it.max_difference),
                first.unwrap_or("agrees".into()),
            ]);
        }
        let outputs = (!departures.is_empty()).then(|| outputs.render());
        Vec::from_iter([overview.render()].into_iter().chain(outputs).chain(taps.iter().map(Tap::table))).join("\n")
    })?;
    first_failure
        .map_or(Ok(()), |message| Err(Failure::outcome(format!("a tick failed that had succeeded: {message}"))))
}
