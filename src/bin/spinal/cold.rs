//! `spinal bench --cold`: from the start of a process to its first tick, phase by phase.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::bench::Arguments;
use crate::inputs::{Bound, Otherwise};
use crate::output::{Output, Table, milliseconds, progress};
use crate::{Failure, Result};

const FORMAT_VERSION: u32 = 1;
/// Tells a process that it is one of the samples, and when it was started.
const SPAWNED_AT: &str = "SPINAL_COLD_SPAWNED_AT";

/// A reading of CLOCK_MONOTONIC, which, unlike an `Instant`, another process can be told.
#[derive(Clone, Copy)]
pub struct Start(u64);

impl Start {
    pub fn now() -> Self {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` is valid for the write.
        unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
        Self(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
    }

    fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// One process's figures, in milliseconds.
#[derive(Serialize, Deserialize)]
struct Sample {
    work: Value,
    phases: IndexMap<String, f64>,
}

#[derive(Serialize, Deserialize)]
struct Report {
    format_version: u32,
    /// What was loaded, and how.
    work: Value,
    runs: u64,
    phases: Vec<Phase>,
}

#[derive(Serialize, Deserialize)]
struct Phase {
    name: String,
    median_ms: f64,
    mad_ms: f64,
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    baseline: Option<Comparison>,
}

#[derive(Serialize)]
struct Comparison {
    median_ms: f64,
    difference_ms: f64,
    verdict: &'static str,
}

pub fn main(arguments: &Arguments, output: Output, started: Start) -> Result {
    if let Some(spawned) = std::env::var(SPAWNED_AT).ok().and_then(|time| time.parse().ok()) {
        return Output { json: true }.print(&json!(measure(arguments, Start(spawned), started)?), String::new);
    }
    // Loading here first reports bad input once, and fills the page cache for every sample alike.
    let work = work(arguments, &arguments.loading.load()?);
    let baseline = arguments.baseline.as_deref().map(|path| read_baseline(path, &work)).transpose()?;
    let bar = progress(arguments.runs);
    let samples = bar.wrap_iter(0..arguments.runs).map(|_| sample(arguments)).collect::<Result<Vec<_>>>()?;
    drop(bar);
    if samples.iter().any(|sample| sample.work != work) {
        return Err(Failure::input("the pipeline's files changed while they were being timed"));
    }

    let summarise = |name: &String| {
        let times: Vec<f64> = samples.iter().map(|sample| sample.phases.get(name).copied().unwrap_or(0.0)).collect();
        let median_ms = median(times.clone());
        let mad_ms = median(times.iter().map(|time| (time - median_ms).abs()).collect());
        let earlier = baseline.iter().flat_map(|report| &report.phases).find(|phase| phase.name == *name);
        let phase = Phase { name: name.clone(), median_ms, mad_ms, baseline: None };
        Phase { baseline: earlier.map(|earlier| phase.compare(earlier)), ..phase }
    };
    let phases = samples[0].phases.keys().map(summarise).collect();
    let report = Report { format_version: FORMAT_VERSION, work, runs: arguments.runs, phases };
    output.print(&json!(report), || {
        let mut table = Table::default();
        table.row(
            ["phase", "median ms", "MAD ms"]
                .into_iter()
                .chain(baseline.iter().flat_map(|_| ["baseline", "change", ""])),
        );
        for phase in &report.phases {
            let compared = phase.baseline.iter();
            let compared = compared.flat_map(|it| {
                [format!("{:.3}", it.median_ms), format!("{:+.3}", it.difference_ms), it.verdict.into()]
            });
            table.row(
                [phase.name.clone(), format!("{:.3}", phase.median_ms), format!("{:.3}", phase.mad_ms)]
                    .into_iter()
                    .chain(compared),
            );
        }
        format!("{} fresh processes\n\n{}", report.runs, table.render())
    })
}

fn work(arguments: &Arguments, pipeline: &spinal::Pipeline) -> Value {
    let mut work = arguments.loading.work();
    work["fingerprint"] = pipeline.fingerprint().iter().map(|byte| format!("{byte:02x}")).collect::<String>().into();
    work
}

/// A GPU's driver keeps what it has compiled, as loading here has just made it do. A second process does without that.
fn sample(arguments: &Arguments) -> Result<Sample> {
    let mut sample = spawn(&[])?;
    if arguments.loading.device != spinal::Device::Cpu {
        let uncached = spawn(&[("CUDA_CACHE_DISABLE", "1")])?.phases.into_iter();
        let compiling =
            uncached.filter(|(name, _)| name.starts_with("compile ") || ["driver", "total"].contains(&&name[..]));
        sample.phases.extend(compiling.map(|(name, time)| (format!("{name} (cache cold)"), time)));
    }
    Ok(sample)
}

/// Starts this same command again, with these variables set.
fn spawn(variables: &[(&str, &str)]) -> Result<Sample> {
    let unstarted = |cause| Failure::input(format!("cannot start a fresh process: {cause}"));
    let mut command = Command::new(std::env::current_exe().map_err(unstarted)?);
    command.args(std::env::args_os().skip(1)).envs(variables.iter().copied());
    let child = command.env(SPAWNED_AT, Start::now().0.to_string()).output().map_err(unstarted)?;
    serde_json::from_slice(&child.stdout).map_err(|_| Failure {
        code: child.status.code().and_then(|code| code.try_into().ok()).filter(|&code| code != 0).unwrap_or(1),
        message: format!("a fresh process failed: {}", String::from_utf8_lossy(&child.stderr).trim()),
    })
}

fn measure(arguments: &Arguments, spawned: Start, started: Start) -> Result<Sample> {
    let pipeline = arguments.loading.load()?;
    let loaded = Start::now().since(spawned);
    // A controller has its inputs at hand, so reading the trace does not count.
    let source = arguments.trace.source(&pipeline, &arguments.loading, Otherwise::Random)?;
    let start = Instant::now();
    let mut bound = Bound::new(&pipeline, source)?;
    let instance = start.elapsed();
    bound.buffers.fill(0);
    let start = Instant::now();
    bound.step()?;
    let first_tick = start.elapsed();

    let loading = pipeline.load_phases().iter().map(|(name, time)| (name.as_str(), *time));
    let rest = [("instance", instance), ("first tick", first_tick), ("total", loaded + instance + first_tick)];
    let mut phases = IndexMap::<String, f64>::new();
    for (name, time) in [("process start", started.since(spawned))].into_iter().chain(loading).chain(rest) {
        *phases.entry(name.into()).or_default() += milliseconds(time);
    }
    Ok(Sample { work: work(arguments, &pipeline), phases })
}

fn read_baseline(path: &Path, work: &Value) -> Result<Report> {
    let refuse = |why: String| {
        Failure::input(format!("{}: {why}; make a baseline with `spinal bench --cold --json`", path.display()))
    };
    let file = std::fs::File::open(path).map_err(|cause| refuse(cause.to_string()))?;
    let report: Report =
        serde_json::from_reader(std::io::BufReader::new(file)).map_err(|cause| refuse(cause.to_string()))?;
    if report.format_version != FORMAT_VERSION {
        return Err(refuse(format!("it has format {}, not {FORMAT_VERSION}", report.format_version)));
    }
    match work.as_object().into_iter().flatten().find(|(key, value)| report.work[key] != **value) {
        Some((key, value)) => {
            Err(refuse(format!("it timed different work: its {key} is {}, not {value}", report.work[key])))
        }
        None => Ok(report),
    }
}

impl Phase {
    fn compare(&self, earlier: &Self) -> Comparison {
        let difference_ms = self.median_ms - earlier.median_ms;
        let noise = (0.01 * earlier.median_ms).max(2.0 * self.mad_ms.max(earlier.mad_ms));
        let verdict = match difference_ms {
            _ if difference_ms.abs() <= noise => "inconclusive",
            ..0.0 => "faster",
            _ => "slower",
        };
        Comparison { median_ms: earlier.median_ms, difference_ms, verdict }
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_within_the_noise_is_inconclusive() {
        let phase = |median_ms, mad_ms| Phase { name: String::new(), median_ms, mad_ms, baseline: None };
        let verdict = |now: Phase, earlier: Phase| now.compare(&earlier).verdict;
        assert_eq!(verdict(phase(100.9, 0.0), phase(100.0, 0.0)), "inconclusive");
        assert_eq!(verdict(phase(101.1, 0.0), phase(100.0, 0.0)), "slower");
        assert_eq!(verdict(phase(91.0, 5.0), phase(100.0, 0.0)), "inconclusive");
        assert_eq!(verdict(phase(91.0, 0.0), phase(100.0, 5.0)), "inconclusive");
        assert_eq!(verdict(phase(89.0, 5.0), phase(100.0, 5.0)), "faster");
        assert_eq!((median(vec![3.0, 1.0, 9.0]), median(vec![4.0, 1.0, 2.0, 9.0])), (3.0, 3.0));
    }
}
