//! `spinal run`, and the loop that `spinal bench --rate` shares with it.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};
use spinal::{
    Action, Callbacks, Distribution, Guards, Inputs, Instance, Loop, LoopOptions, RealTimeReport, RecordOptions, Role,
    Setting, Statistics, Tensor,
};

use crate::inputs::{Bound, Buffers, Otherwise, TraceFlag};
use crate::loading::{Loading, not_negative, positive};
use crate::modes::{Modes, Operator, Switch};
use crate::output::{Output, Table, distribution_json, microseconds, progress, show};
use crate::{Failure, Result};

/// For a pipeline that gives no frequency.
const DEFAULT_RATE: f64 = 50.0;
/// A table shows this many of an output's values.
const SHOWN_VALUES: usize = 8;

/// Tick at a fixed rate, and report the last outputs, missed deadlines and latency
///
/// The inputs are the trace's, or else zeros. Ctrl-C ends the run early, with its report.
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    loading: Loading,
    /// Ticks per second [default: the pipeline's frequency, or else 50]
    #[arg(long, value_name = "HZ", value_parser = positive)]
    rate: Option<f64>,
    /// How long to run
    #[arg(long, value_name = "S", default_value_t = 2.0, value_parser = positive)]
    seconds: f64,
    /// Ask a robot for a mode at a time; may be repeated
    #[arg(long, value_name = "SECONDS:MODE", value_parser = Switch::parse)]
    switch: Vec<Switch>,
    #[command(flatten)]
    trace: TraceFlag,
    #[command(flatten)]
    pacing: Pacing,
    #[command(flatten)]
    recording: RecordFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Recording")]
struct RecordFlags {
    /// Write an MCAP recording; an earlier file is moved aside
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Write it only at a fault, with this many seconds before
    #[arg(long, value_name = "S", value_parser = positive, requires = "record")]
    black_box: Option<f64>,
    /// Go on in a new file at this size
    #[arg(long, value_name = "MIB", value_parser = positive, requires = "record")]
    max_file_mib: Option<f64>,
    /// Delete the oldest files to stay within this size
    #[arg(long, value_name = "MIB", value_parser = positive, requires = "record")]
    max_total_mib: Option<f64>,
}

impl RecordFlags {
    fn options(&self) -> RecordOptions {
        let (mut options, bytes) = (RecordOptions::new(), |mebibytes: f64| (mebibytes * f64::from(1 << 20)) as u64);
        if let Some(seconds) = self.black_box {
            options = options.black_box(Duration::from_secs_f64(seconds));
        }
        if let Some(size) = self.max_file_mib {
            options = options.max_file_bytes(bytes(size));
        }
        if let Some(size) = self.max_total_mib {
            options = options.max_total_bytes(bytes(size));
        }
        options
    }
}

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "The loop")]
pub struct Pacing {
    /// Release the outputs this long after the latch [default: as soon as they are ready]
    #[arg(long, value_name = "US", value_parser = not_negative)]
    latency_us: Option<f64>,
    /// Wake this long before each tick to warm the caches [default: 2000, or a tenth of the period if less]
    #[arg(long, value_name = "US", value_parser = not_negative)]
    lead_us: Option<f64>,
    /// Run under SCHED_FIFO at this priority, 1 to 99; so do the workers of --threads
    #[arg(long, value_name = "N")]
    priority: Option<i32>,
    /// Keep the loop's thread on these CPUs
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    cpu: Vec<usize>,
    /// Lock the process's memory into RAM
    #[arg(long)]
    lock_memory: bool,
    /// Fail, and not only warn, if one of those three is refused
    #[arg(long)]
    require_real_time: bool,
}

/// What a run of the loop came to.
pub struct LoopRun {
    pub instance: Instance,
    pub statistics: Statistics,
    pub elapsed: Duration,
    real_time: RealTimeReport,
    modes: Modes,
}

/// Set by the last tick, or by Ctrl-C.
static IS_OVER: AtomicBool = AtomicBool::new(false);

/// Fills the buffers before each tick, for so many periods.
struct Feeder {
    buffers: Buffers,
    period_ns: f64,
    periods: u64,
    first_latch: Option<i64>,
}

impl Callbacks for Feeder {
    fn latch(&mut self, inputs: &mut Inputs<'_>) -> bool {
        self.buffers.fill(inputs.tick() as usize);
        let elapsed = inputs.time() - *self.first_latch.get_or_insert(inputs.time());
        if ((elapsed as f64 / self.period_ns) as u64).max(inputs.tick()) + 1 >= self.periods {
            inputs.stop();
            IS_OVER.store(true, Ordering::Relaxed);
        }
        true
    }
}

extern "C" fn interrupt(_: i32) {
    IS_OVER.store(true, Ordering::Relaxed);
}

impl Pacing {
    fn options(&self, period: Duration) -> LoopOptions {
        let time = |microseconds: f64| Duration::from_secs_f64(microseconds / 1e6);
        let mut options = LoopOptions::new().period(period).latency(time(self.latency_us.unwrap_or(0.0)));
        options = self.lead_us.map(time).into_iter().fold(options, LoopOptions::lead);
        options = self.priority.into_iter().fold(options, LoopOptions::priority);
        options.cpus(self.cpu.clone()).lock_memory(self.lock_memory).require_real_time(self.require_real_time)
    }

    /// Runs a loop for so many periods, showing its progress.
    pub fn run(
        &self,
        Bound { mut instance, buffers }: Bound,
        rate: f64,
        periods: u64,
        switches: &[Switch],
    ) -> Result<LoopRun> {
        let feeder = Feeder { buffers, period_ns: 1e9 / rate, periods, first_latch: None };
        let period = Duration::from_secs_f64(1.0 / rate);
        // No robot follows these outputs, and those of an overloaded loop are still worth showing.
        instance.set_guards(Guards::new(instance.pipeline()).max_output_age(Duration::ZERO, Action::Off))?;
        let pipeline = instance.pipeline().clone();
        for input in (0..pipeline.inputs().len()).filter(|&input| pipeline.inputs()[input].role() == Role::Fed) {
            instance.unbind_input(0, input)?;
        }
        let control = Loop::with_callbacks(instance, &self.options(period), feeder)?;
        let mut operator = Operator::new(&control, switches)?;
        operator.act(&control, Duration::ZERO)?;
        for signal in [libc::SIGINT, libc::SIGTERM] {
            // SAFETY: the handler only stores to an atomic.
            unsafe { libc::signal(signal, interrupt as extern "C" fn(i32) as libc::sighandler_t) };
        }
        control.start()?;
        let (bar, start, mut pause) = (progress(periods), Instant::now(), Duration::from_millis(50));
        if !pipeline.modes().is_empty() {
            pause = pause.min(period / 2);
        }
        while !IS_OVER.load(Ordering::Relaxed) {
            std::thread::sleep(pause);
            operator.act(&control, start.elapsed())?;
            bar.suspend(|| control.collect());
            if !bar.is_hidden() {
                let now = control.statistics();
                bar.set_position(now.ticks + now.skipped_periods);
                bar.set_message(format!(
                    "{} ticks, {} missed, compute {}",
                    now.ticks,
                    now.missed_deadlines,
                    show(now.compute.p50)
                ));
            }
        }
        drop(bar);
        control.stop();
        control.collect();
        let (statistics, real_time) = (control.statistics(), control.real_time());
        let elapsed = period.mul_f64((statistics.ticks + statistics.skipped_periods).max(1) as f64);
        let modes = operator.finish(&control)?;
        Ok(LoopRun { instance: control.into_instance(), statistics, elapsed, real_time, modes })
    }
}

impl LoopRun {
    /// The share of one CPU that warming and spinning took.
    pub fn warming_share(&self) -> f64 {
        self.statistics.warming.div_duration_f64(self.elapsed)
    }

    fn settings(&self) -> [(&'static str, Option<&str>); 3] {
        let RealTimeReport { priority, affinity, locked_memory, .. } = &self.real_time;
        [("priority", priority), ("affinity", affinity), ("locked_memory", locked_memory)].map(|(name, setting)| {
            match setting {
                Setting::NotAsked => (name, None),
                Setting::Applied => (name, Some("applied")),
                Setting::Refused(why) => (name, Some(why.as_str())),
            }
        })
    }

    pub fn json(&self) -> Value {
        let it = &self.statistics;
        json!({
            "ticks": it.ticks,
            "failed_ticks": it.failed_ticks,
            "missed_deadlines": it.missed_deadlines,
            "skipped_periods": it.skipped_periods,
            "warming_cpu_share": self.warming_share(),
            "wake_delay": distribution_json(&it.wake_delay),
            "compute": distribution_json(&it.compute),
            "release_error": distribution_json(&it.release_error),
            "real_time": Map::from_iter(self.settings().map(|(name, outcome)| (name.to_owned(), outcome.into()))),
        })
    }

    pub fn text(&self) -> String {
        let it = &self.statistics;
        let mut counts = Table::default();
        counts.row(["ticks", &format!("{} in {}, of which {} failed", it.ticks, show(self.elapsed), it.failed_ticks)]);
        counts
            .row(["missed deadlines", &format!("{}, and {} periods skipped", it.missed_deadlines, it.skipped_periods)]);
        counts.row(["warming", &format!("{:.1}% of a CPU", 100.0 * self.warming_share())]);
        for (name, outcome) in self.settings() {
            outcome.map(|outcome| counts.row([&name.replace('_', " "), outcome]));
        }
        self.modes.add_to_table(&mut counts);
        let mut times = Table::default();
        times.row(["", "p50", "p90", "p99", "max"]);
        for (name, it) in
            [("wake-up delay", it.wake_delay), ("compute", it.compute), ("release error", it.release_error)]
        {
            times.row([name.to_owned()].into_iter().chain([it.p50, it.p90, it.p99, it.max].map(show)));
        }
        format!("{}\n{}", counts.render(), times.render())
    }

    /// Fails if a tick or a switch did.
    pub fn outcome(&self) -> Result {
        match self.statistics.failed_ticks {
            0 => self.modes.outcome(),
            count => Err(Failure::outcome(format!("{count} ticks failed; the last: {}", self.instance.message()))),
        }
    }
}

pub fn main(arguments: &Arguments, output: Output) -> Result {
    let mut options = arguments.loading.options();
    if let Some(priority) = arguments.pacing.priority.filter(|_| arguments.loading.threads > 1) {
        options = options.worker_priority(priority);
    }
    let pipeline = options.load(&arguments.loading.path)?;
    arguments.switch.iter().try_for_each(|switch| switch.check(&pipeline))?;
    let source = arguments.trace.source(&pipeline, &arguments.loading, Otherwise::Zeros)?;
    let (inputs, rate) = (source.name(), arguments.rate.or(pipeline.frequency()).unwrap_or(DEFAULT_RATE));
    let mut bound = Bound::new(&pipeline, source)?;
    if let Some(path) = &arguments.recording.record {
        bound.instance.record(path, &arguments.recording.options())?;
    }
    let mut run =
        arguments.pacing.run(bound, rate, (arguments.seconds * rate).round().max(1.0) as u64, &arguments.switch)?;
    let recording = arguments.recording.record.as_ref().map(|_| run.instance.stop_recording()).transpose();
    let recorded = recording.as_ref().ok().copied().flatten();
    let outcome = run.outcome();
    let (outputs, histogram) = (last_outputs(&mut run.instance)?, histogram(&run.statistics.compute));

    let mut json = run.json();
    run.modes.add_to_json(&mut json);
    json["rate_hz"] = rate.into();
    json["inputs"] = inputs.into();
    let bucket = |&(below, count): &(Duration, u64)| json!({ "below_us": microseconds(below), "count": count });
    json["histogram"] = histogram.iter().map(bucket).collect();
    json["outputs"] = outputs.iter().map(|(name, values)| (name.clone(), json!(values))).collect::<Map<_, _>>().into();
    json["recording"] = json!(recorded.map(|it| json!({ "written": it.written, "dropped": it.dropped })));
    output.print(&json, || {
        let mut values = Table::default();
        values.row(["output", "last values"]);
        for (name, all) in &outputs {
            let shown: Vec<_> = all.iter().take(SHOWN_VALUES).map(|value| format!("{:?}", *value as f32)).collect();
            let rest = if all.len() > SHOWN_VALUES {
                format!(", and {} more", all.len() - SHOWN_VALUES)
            } else {
                String::new()
            };
            values.row([name, &format!("[{}{rest}]", shown.join(", "))]);
        }
        let mut bars = Table::default();
        bars.row(["compute under", "ticks", ""]);
        let most = histogram.iter().map(|bucket| bucket.1).max().unwrap_or(1);
        for &(below, count) in &histogram {
            bars.row([show(below), count.to_string(), "#".repeat((40 * count).div_ceil(most) as usize)]);
        }
        let recorded = recorded.map(|it| format!("\nrecorded {} records, and dropped {}", it.written, it.dropped));
        let (values, figures, bars) = (values.render(), run.text(), bars.render());
        format!("{rate} Hz, inputs: {inputs}\n\n{values}\n{figures}\n{bars}{}", recorded.unwrap_or_default())
    })?;
    outcome?;
    Ok(recording.map(drop)?)
}

/// There are none if no tick has succeeded.
fn last_outputs(instance: &mut Instance) -> Result<Vec<(String, Vec<f64>)>> {
    let mut outputs = Vec::new();
    for (output, port) in instance.pipeline().clone().outputs().iter().enumerate() {
        let mut values = vec![0.0; port.element_count()];
        if instance.read_tensor(output, &mut Tensor::new_mut(&mut values, &port.shape)?, true).is_ok() {
            outputs.push((port.name.clone(), values));
        }
    }
    Ok(outputs)
}

/// Each octave's upper end and count, from the first that is used to the last.
fn histogram(times: &Distribution) -> Vec<(Duration, u64)> {
    let used = times.octaves.iter().rposition(|&count| count > 0).map_or(0, |last| last + 1);
    let buckets =
        times.octaves[..used].iter().enumerate().map(|(octave, &count)| (Duration::from_nanos(2 << octave), count));
    buckets.skip_while(|bucket| bucket.1 == 0).collect()
}
