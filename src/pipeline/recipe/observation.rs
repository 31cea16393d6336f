//! Joins the terms into one frame, keeps its history, and lays out each of the model's inputs.

use indexmap::IndexMap;
use serde::Serialize;

use super::sources::Sources;
use super::{Steps, limits, numbers};
use crate::error::{Context, Result, ensure};
use crate::graph::{Value, ops};
use crate::import::Importer;
use crate::recipe::{HistoryOrder, HistoryStart, Limits, Recipe, Term};
use crate::sorting;
use crate::tensor::DType;

pub(super) struct Observation {
    /// By the model's input that the terms name, if they do.
    pub inputs: IndexMap<Option<String>, Value>,
    pub shares: Vec<Share>,
    /// Each term as it is at this tick, after its offset, clip and scale.
    pub terms: Vec<Value>,
}

/// The elements that one term fills. These are fields of `inspect`'s JSON.
#[derive(Serialize)]
pub(in crate::pipeline) struct Share {
    pub term: String,
    pub source: String,
    pub into: Option<String>,
    pub size: usize,
    /// How many ticks old each of its values is.
    pub ages: Vec<usize>,
    /// Where each of them starts in the model's input.
    pub starts: Vec<usize>,
}

/// The terms of one tick end to end, and what is done to each element. One pass then serves them all.
#[derive(Default)]
struct Frame {
    parts: Vec<Value>,
    shifts: Vec<f64>,
    clips_before: Vec<[f64; 2]>,
    scales: Vec<f64>,
    clips_after: Vec<[f64; 2]>,
}

impl Observation {
    pub fn new(importer: &Importer, recipe: &Recipe, sources: &mut Sources) -> Result<Self> {
        let (mut frame, mut shares) = (Frame::default(), Vec::new());
        for term in &recipe.observations {
            importer.graph.begin_operator(term.name.clone());
            shares.push(frame.add(term, sources).at(format_args!("the term '{}'", term.name))?);
        }
        importer.graph.begin_operator("terms".into());
        let depth = shares.iter().flat_map(|share| &share.ages).max().map_or(1, |oldest| oldest + 1);
        let newest = frame.finish()?;
        let frames = with_history(importer, &newest, depth, recipe.history_start)?;

        // Each value that is fed: its term, and which of the term's ages it has.
        let mut values: Vec<(usize, usize)> = shares
            .iter()
            .enumerate()
            .flat_map(|(term, share)| (0..share.ages.len()).map(move |nth| (term, nth)))
            .collect();
        if recipe.history_order == HistoryOrder::Frame {
            let is_even = |share: &Share| {
                shares.iter().all(|other| other.into != share.into || other.ages.len() == share.ages.len())
            };
            ensure!(
                shares.iter().all(is_even),
                InvalidFile,
                "a history that is laid out frame by frame needs one length for all terms; give them that"
            );
            sorting::sort_by_key(&mut values, |&(_, nth)| nth);
        }
        let columns: Vec<usize> =
            shares.iter().scan(0, |end, share| Some(std::mem::replace(end, *end + share.size))).collect();
        let mut parts: IndexMap<Option<String>, (usize, Vec<Value>)> = IndexMap::new();
        for (term, nth) in values {
            let share = &mut shares[term];
            let (len, parts) = parts.entry(share.into.clone()).or_default();
            share.starts.push(std::mem::replace(len, *len + share.size));
            parts.push(frames.at(0, depth - 1 - share.ages[nth])?.narrow(0, columns[term], share.size)?);
        }
        let inputs = parts.into_iter().map(|(input, (_, parts))| Ok((input, ops::concat(&parts, 0)?)));
        let terms = shares.iter().zip(columns).map(|(share, column)| newest.narrow(0, column, share.size));
        Ok(Self { inputs: inputs.collect::<Result<_>>()?, terms: terms.collect::<Result<_>>()?, shares })
    }

    /// Each term's part of an input, for a message.
    pub fn describe(&self, into: &Option<String>) -> String {
        let part = |share: &Share| match share.ages.len() {
            1 => format!("{} {}", share.term, share.size),
            count => format!("{} {} x {count}", share.term, share.size),
        };
        self.shares.iter().filter(|share| share.into == *into).map(part).collect::<Vec<_>>().join(", ")
    }
}

impl Frame {
    fn add(&mut self, term: &Term, sources: &mut Sources) -> Result<Share> {
        let (value, rest) = sources.read(term)?;
        let size = value.len();
        crate::limits::check_table((self.scales.len() + size) * 64)?;
        let (offsets, rest) = (numbers("offset", &term.offset, 0.0, size)?, rest.unwrap_or_else(|| vec![0.0; size]));
        self.shifts.extend(offsets.iter().zip(rest).map(|(offset, rest)| -offset - rest));
        self.scales.extend(numbers("scale", &term.scale, 1.0, size)?);
        let (clips, none) = (limits("clip", &term.clip, size)?, vec![Limits::NONE; size]);
        let (before, after) = if term.scale_first || term.scale.is_none() { (none, clips) } else { (clips, none) };
        self.clips_before.extend(before);
        self.clips_after.extend(after);
        self.parts.push(value);
        let (source, ages) = (term.source()?.name(), term.ages()?);
        Ok(Share { term: term.name.clone(), source, into: term.into.clone(), size, ages, starts: Vec::new() })
    }

    fn finish(self) -> Result<Value> {
        let shifted = ops::concat(&self.parts, 0)?.shifted(&self.shifts)?;
        shifted.clipped(&self.clips_before)?.scaled(&self.scales)?.clipped(&self.clips_after)
    }
}

/// The last `depth` frames as rows, oldest first.
fn with_history(importer: &Importer, frame: &Value, depth: usize, start: HistoryStart) -> Result<Value> {
    let (graph, frame) = (importer.graph, frame.unsqueeze(0)?);
    if depth == 1 {
        return Ok(frame);
    }
    graph.begin_operator("history".into());
    let past = graph.input(DType::F32, &[depth - 1, frame.len()])?;
    let mut frames = ops::concat(&[past.clone(), frame], 0)?;
    if start == HistoryStart::First {
        // The first tick reads every row from the newest, and all later ticks each from its own.
        let rows = graph.input(DType::I64, &[depth])?;
        importer.keep_state(
            "history rows",
            &rows,
            &graph.positions(depth, 1)?,
            &graph.filled(DType::I64, &[depth], depth as u64 - 1)?,
        )?;
        frames = frames.take(0, &rows)?;
    }
    importer.keep_state(
        "history",
        &past,
        &frames.narrow(0, 1, depth - 1)?,
        &graph.filled(DType::F32, past.shape(), 0)?,
    )?;
    Ok(frames)
}
