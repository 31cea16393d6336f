//! `spinal bench`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::inputs::{Bound, Otherwise, TraceFlag};
use crate::loading::{Loading, positive};
use crate::output::{Output, Table, microseconds, milliseconds, progress, show};
use crate::run::Pacing;
use crate::{Failure, Result, cold};

const DEFAULT_TICKS: u64 = 10_000;
/// Without `--ticks`, a slow pipeline or a low rate stops after this long.
const DEFAULT_TIME: Duration = Duration::from_secs(5);

/// Time whole ticks through the public API, or with --cold the start of a fresh process
///
/// The inputs are the trace's, or else seeded random ones. A tick includes its copies from and to bound tensors, its
/// default guards, and one reading of the clock.
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pub loading: Loading,
    /// How many ticks to time [default: 10000, or as many as 5 s allow]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=100_000_000))]
    ticks: Option<u64>,
    /// Time the compute in the real loop at this rate, and compare it with ticks back to back
    #[arg(long, value_name = "HZ", value_parser = positive)]
    rate: Option<f64>,
    #[command(flatten)]
    pub trace: TraceFlag,
    /// Start fresh processes, and report the median and MAD of each phase up to the first tick
    #[arg(long, conflicts_with_all = ["ticks", "rate"])]
    cold: bool,
    /// How many processes to start
    #[arg(long, value_name = "N", default_value_t = 15, requires = "cold")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=10_000))]
    pub runs: u64,
    /// The JSON of an earlier `--cold` run on the same work, to compare with
    #[arg(long, value_name = "FILE", requires = "cold")]
    pub baseline: Option<PathBuf>,
    #[command(flatten)]
    pacing: Pacing,
}

pub fn main(arguments: &Arguments, output: Output, started: cold::Start) -> Result {
    if arguments.rate.is_none() && arguments.pacing != Pacing::default() {
        return Err(Failure::input("the loop's options need --rate"));
    }
    if arguments.cold {
        return cold::main(arguments, output, started);
    }
    let start = Instant::now();
    let pipeline = arguments.loading.load()?;
    let load = start.elapsed();
    let source = arguments.trace.source(&pipeline, &arguments.loading, Otherwise::Random)?;
    let mut times = back_to_back(
        &mut Bound::new(&pipeline, source.clone())?,
        arguments.ticks.filter(|_| arguments.rate.is_none()),
    )?;
    let first = times[0];
    times.sort_unstable();
    let [p50, p99, max] = [50, 99, 100].map(|percent| times[(times.len() * percent).div_ceil(100) - 1]);

    let mut json = json!({
        "ticks": times.len(),
        "inputs": source.name(),
        "p50_us": microseconds(p50),
        "p99_us": microseconds(p99),
        "max_us": microseconds(max),
        "first_tick_us": microseconds(first),
        "load_ms": milliseconds(load),
    });
    let mut table = Table::default();
    table.row(["ticks", "inputs", "p50", "p99", "max", "first tick", "load"]);
    table
        .row([times.len().to_string(), source.name().into()].into_iter().chain([p50, p99, max, first, load].map(show)));
    let Some(rate) = arguments.rate else { return output.print(&json, || table.render()) };

    let periods = arguments.ticks.unwrap_or(((rate * DEFAULT_TIME.as_secs_f64()) as u64).clamp(1, DEFAULT_TICKS));
    let run = arguments.pacing.run(Bound::new(&pipeline, source)?, rate, periods, &[])?;
    run.outcome()?;
    let (compute, figures) = (run.statistics.compute, run.json());
    json["back_to_back_p50_us"] = microseconds(p50).into();
    json["rate_hz"] = rate.into();
    ["p50_us", "p99_us", "max_us"].into_iter().for_each(|key| json[key] = figures["compute"][key].clone());
    figures.as_object().into_iter().flatten().for_each(|(key, value)| json[key] = value.clone());
    output.print(&json, || {
        let (ratio, table, run) = (compute.p50.div_duration_f64(p50), table.render(), run.text());
        format!("back to back\n{table}\nat {rate} Hz, where the median compute is {ratio:.2} times that\n{run}")
    })
}

/// Each tick's time, in order.
fn back_to_back(bound: &mut Bound, ticks: Option<u64>) -> Result<Vec<Duration>> {
    let most = ticks.unwrap_or(DEFAULT_TICKS) as usize;
    let mut times = Vec::with_capacity(most);
    let (bar, begun) = (progress(most as u64), Instant::now());
    let mut shown = begun;
    for tick in 0..most {
        bound.buffers.fill(tick);
        let start = Instant::now();
        bound.step()?;
        times.push(start.elapsed());
        if start - shown > Duration::from_millis(200) {
            shown = start;
            bar.set_position(tick as u64);
            if ticks.is_none() && start - begun > DEFAULT_TIME {
                break;
            }
        }
    }
    Ok(times)
}
