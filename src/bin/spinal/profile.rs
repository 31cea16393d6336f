//! `spinal profile`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use spinal::{Profile, StepProfile};

use crate::Result;
use crate::inputs::{Bound, Otherwise, TraceFlag};
use crate::loading::Loading;
use crate::output::{Output, Table, progress};

const DEFAULT_TICKS: u64 = 2_000;
/// Without `--ticks`, a slow pipeline stops after this long.
const DEFAULT_TIME: Duration = Duration::from_secs(5);

/// Show where a tick's time goes, step by step
///
/// The inputs are the trace's, or else seeded random ones. A step's share is of the whole tick, whatever is filtered
/// out.
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    loading: Loading,
    /// How many ticks to time [default: 2000, or as many as 5 s allow]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    ticks: Option<u64>,
    /// Show only steps of these kinds
    #[arg(long, value_name = "KIND,...", value_delimiter = ',', value_parser = ["kernel", "copy", "fill", "network"])]
    kind: Vec<String>,
    /// Write the first ticks as a trace that Perfetto opens
    #[arg(long, value_name = "FILE")]
    timeline: Option<PathBuf>,
    /// On a GPU, put an NVTX range around each step, for Nsight Systems
    #[arg(long)]
    nvtx: bool,
    #[command(flatten)]
    trace: TraceFlag,
}

pub fn main(arguments: &Arguments, output: Output) -> Result {
    let pipeline = arguments.loading.load()?;
    let mut bound = Bound::new(&pipeline, arguments.trace.source(&pipeline, &arguments.loading, Otherwise::Random)?)?;
    let mut profile = Profile::new(&pipeline);
    if arguments.nvtx {
        profile.emit_nvtx()?;
    }
    let (ticks, start) = (arguments.ticks.unwrap_or(DEFAULT_TICKS), Instant::now());
    for tick in progress(ticks).wrap_iter(0..ticks) {
        // The real tick moves the state on, and leaves its inputs for the profile.
        bound.buffers.fill(tick as usize);
        bound.step()?;
        bound.instance.profile(&mut profile)?;
        bound.instance.collect();
        if arguments.ticks.is_none() && start.elapsed() > DEFAULT_TIME {
            break;
        }
    }
    arguments.timeline.iter().try_for_each(|path| profile.save_timeline(path))?;

    let mut steps = profile.steps();
    let total_us = steps.iter().map(|step| step.mean * 1e6).sum::<f64>();
    steps.retain(|step| arguments.kind.is_empty() || arguments.kind.iter().any(|kind| kind == step.kind.name()));
    let describe = |it: &StepProfile| {
        let (kind, mean_us) = (it.kind.name(), it.mean * 1e6);
        json!({ "name": it.name, "node": it.node, "kind": kind, "mean_us": mean_us, "share": it.share })
    };
    let described: Value = steps.iter().map(describe).collect();
    let json = json!({ "ticks": profile.ticks(), "total_us": total_us, "steps": described });
    output.print(&json, || {
        let mut table = Table::default();
        table.row(["share", "mean µs", "kind", "node", "step"]);
        for step in &steps {
            let (share, mean) = (format!("{:.1}%", 100.0 * step.share), format!("{:.3}", step.mean * 1e6));
            table.row([&share, &mean, step.kind.name(), &step.node, &step.name]);
        }
        format!("{total_us:.3} µs in steps, the mean of {} ticks\n\n{}", profile.ticks(), table.render())
    })
}
