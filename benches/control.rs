//! The loop beside its peers: compute at 50 Hz against ONNX Runtime, and the release at 1 kHz against cyclictest.
//! The contenders take turns of a second each.
//!
//! `cargo bench --bench control [compute] [release] [feed] [hour]`

mod support;

use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use spinal::{Clock, Instance, Loop, LoopOptions, Pipeline, Role, Setting};
use support::{common, median, onnx_runtime};

const TURNS: u32 = 10;
const TURN: Duration = Duration::from_secs(1);
const PRIORITY: i32 = 80;

fn main() {
    if support::is_selected("compute")
        && let (Some(corpus), Some(library)) = (common::corpus(), common::ort_library())
    {
        compute(&corpus.join("policies/agile-g1"), &library);
    }
    if support::is_selected("release") {
        release();
    }
    if support::is_selected("feed") {
        feed();
    }
    if support::is_selected("hour") {
        hour();
    }
}

fn microseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}

fn take_turn(control: &Loop) {
    control.start().unwrap();
    sleep(TURN);
    control.stop();
}

/// A turn of calls at a fixed period, each after a sleep and then `lead` of repeats. Returns their times.
fn paced(period: Duration, lead: Duration, mut call: impl FnMut()) -> Vec<f64> {
    let start = Instant::now();
    let timed = |beat: u32| {
        let due = start + beat * period;
        sleep((due - lead).saturating_duration_since(Instant::now()));
        while Instant::now() < due {
            call();
        }
        let begun = Instant::now();
        call();
        microseconds(begun.elapsed())
    };
    (1..=TURN.div_duration_f64(period) as u32).map(timed).collect()
}

fn compute(folder: &Path, library: &Path) {
    let (period, lead) = (Duration::from_millis(20), Duration::from_millis(2));
    let environment = onnx_runtime::start(library);
    let mut peer = onnx_runtime::Model::load(&environment, &support::files_ending_in(folder, ".onnx")[0]);
    let mut instance = support::bound_instance(folder);
    let options = LoopOptions::new().period(period);
    let [cold, warm] = [options.clone().lead(Duration::ZERO), options]
        .map(|it| Loop::new(support::bound_instance(folder), &it).unwrap());

    let (mut peer_cold, mut peer_warm, mut back_to_back) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..TURNS {
        take_turn(&cold);
        peer_cold.extend(paced(period, Duration::ZERO, || peer.run()));
        take_turn(&warm);
        peer_warm.extend(paced(period, lead, || peer.run()));
        back_to_back.extend(support::race([&mut || instance.step().unwrap()]));
    }
    let [ours_cold, ours_warm] = [&cold, &warm].map(|control| microseconds(control.statistics().compute.p50));
    let (theirs_cold, theirs_warm) = (median(peer_cold), median(peer_warm));

    println!("| `agile-g1`, median | Spinal, µs | ONNX Runtime, µs | Times faster |\n|---|--:|--:|--:|");
    for (name, ours, theirs) in [
        ("At 50 Hz, neither warmed", ours_cold, theirs_cold),
        ("At 50 Hz, both warmed for 2 ms", ours_warm, theirs_warm),
        ("At 50 Hz, each as it comes: Spinal warmed", ours_warm, theirs_cold),
    ] {
        println!("| {name} | {ours:.1} | {theirs:.1} | {:.1} |", theirs / ours);
    }
    let share = 100.0 * warm.statistics().warming.div_duration_f64(TURNS * TURN);
    println!(
        "\nIn the loop a tick takes {:.2} times its back-to-back time. Warming takes {share:.1}% of a CPU.\n",
        ours_warm / median(back_to_back)
    );
}

/// A turn of cyclictest's wake-up delays, at the loop's priority and with the system left as it is.
fn cyclictest() -> Vec<f64> {
    let flags = [format!("--priority={PRIORITY}"), format!("--loops={}", TURN.as_millis())];
    let samples = common::succeed(
        Command::new("cyclictest").args(["--interval=1000", "--nsecs", "--verbose", "--default-system"]).args(flags),
    );
    let delay = |line: &str| match line.split(':').map(|field| field.trim().parse::<f64>()).collect::<Vec<_>>()[..] {
        [Ok(_), Ok(_), Ok(nanoseconds)] => Some(nanoseconds / 1e3),
        _ => None,
    };
    samples.lines().filter_map(delay).collect()
}

fn release() {
    let options = LoopOptions::new().period(Duration::from_millis(1)).latency(Duration::from_micros(500));
    let control = Loop::new(support::bound_instance(&common::data("warp_robot")), &options.priority(PRIORITY)).unwrap();
    let mut delays = Vec::new();
    for _ in 0..TURNS {
        take_turn(&control);
        if let Setting::Refused(why) = control.real_time().priority {
            return println!("Skipped the comparison with cyclictest: {why}\n");
        }
        delays.extend(cyclictest());
    }
    delays.sort_by(f64::total_cmp);
    let it = control.statistics();
    let ours = |times: spinal::Distribution| [times.p50, times.p99, times.max].map(microseconds);
    println!("| At 1 kHz | Median, µs | 99th percentile, µs | Maximum, µs |\n|---|--:|--:|--:|");
    for (name, [p50, p99, max]) in [
        ("Spinal's release error", ours(it.release_error)),
        ("Spinal's wake-up delay", ours(it.wake_delay)),
        ("cyclictest's wake-up delay", [50, 99, 100].map(|percent| delays[(delays.len() * percent).div_ceil(100) - 1])),
    ] {
        println!("| {name} | {p50:.2} | {p99:.2} | {max:.0} |");
    }
    let share = 100.0 * it.warming.div_duration_f64(TURNS * TURN);
    println!("\n{} ticks, {} missed. Warming and spinning take {share:.1}% of a CPU.\n", it.ticks, it.missed_deadlines);
}

/// A walking robot's loop, with its file changed by `edit`.
fn walking(folder: &Path, options: &LoopOptions, edit: impl Fn(String) -> String) -> Loop {
    let file = std::fs::read_to_string(common::data("robot.yaml")).unwrap().replace("start: damp", "start: walk");
    let file = file.replace("policy: quadruped", &format!("policy: {:?}", common::data("quadruped")));
    std::fs::write(folder.join("robot.yaml"), edit(file)).unwrap();
    let pipeline = Pipeline::load(folder.join("robot.yaml")).unwrap();
    let mut instance = Instance::new(&pipeline).unwrap();
    for (input, port) in pipeline.inputs().iter().enumerate().filter(|it| it.1.role() != Role::Fed) {
        instance.write(input, &Vec::from_iter((0..port.element_count()).map(|at| f32::from(at == 0)))).unwrap();
    }
    Loop::new(instance, options).unwrap()
}

fn feed() -> Option<()> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("feed");
    std::fs::create_dir_all(&folder).unwrap();
    let script = common::root().join("benches/support/depth_encoder.py");
    common::succeed(common::python()?.arg(script).arg(folder.join("encoder.onnx")));
    let options = LoopOptions::new().latency(Duration::from_millis(1)).cpus(vec![0]);
    for (name, options) in [("SCHED_FIFO", options.clone().priority(PRIORITY)), ("Ordinary", options)] {
        println!("{name} priority:\n");
        with_and_without_a_feed(&folder, &options);
    }
    Some(())
}

/// `folder` holds the encoder.
fn with_and_without_a_feed(folder: &Path, options: &LoopOptions) {
    // The feed is not paced by the robot, so over time its ticks fall on every phase of the robot's.
    let fed = |cpu: usize| {
        let eyes = format!("pipeline: encoder.onnx, rate: 10.1, feedback: {{next: hidden}}, max_age: 0, cpus: [{cpu}]");
        walking(folder, options, |file| format!("{file}feeds: {{eyes: {{{eyes}}}}}"))
    };
    let robots =
        [("None", walking(folder, options, |file| file)), ("On another CPU", fed(1)), ("On the same CPU", fed(0))];
    for feed in robots.iter().flat_map(|robot| robot.1.feeds()) {
        let mut camera = feed.writer(&[0]).unwrap();
        camera.write(0, &[0.5f32; 58 * 87]).unwrap();
        camera.commit(None).unwrap();
    }
    for (_, control) in robots.iter().cycle().take(robots.len() * TURNS as usize) {
        control.start().unwrap();
        sleep(3 * TURN);
        control.stop();
    }
    println!("| Feed | Its tick, ms | Ticks | Missed deadlines | Median compute, µs |\n|---|--:|--:|--:|--:|");
    for (name, control) in &robots {
        let slow = control.feeds().map(|feed| format!("{:.1}", microseconds(feed.statistics().compute.p50) / 1e3));
        let (slow, it) = (String::from_iter(slow), control.statistics());
        assert_eq!(it.failed_ticks, 0);
        println!("| {name} | {slow} | {} | {} | {:.1} |", it.ticks, it.missed_deadlines, microseconds(it.compute.p50));
    }
    println!();
}

fn hour() {
    let resident_pages =
        || std::fs::read_to_string("/proc/self/statm").unwrap().split(' ').nth(1).unwrap().parse::<i64>().unwrap();
    let options = LoopOptions::new().period(Duration::from_millis(1)).latency(Duration::from_micros(500));
    let control =
        Loop::new(support::bound_instance(&common::data("warp_robot")), &options.clock(Clock::Manual)).unwrap();
    let mut reader = control.reader().unwrap();
    control.advance(TURN).unwrap();
    let (pages, start) = (resident_pages(), Instant::now());
    control.advance(3599 * TURN).unwrap();
    let (growth, took, reading) = (resident_pages() - pages, start.elapsed(), reader.read());
    let drift = reading.release_time - (reading.tick as i64 * 1_000_000 + 500_000);
    println!(
        "An hour at 1 kHz on the caller's clock: {} ticks in {took:.1?}, {drift} ns of drift, {growth} pages of growth.",
        reading.sequence
    );
}
