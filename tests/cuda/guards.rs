//! Guards, faults and state on the device must do exactly what they do on the CPU, in queued ticks too.

use std::time::Duration;

use fastrand::Rng;
use spinal::Values::All;
use spinal::{Action, CudaSync, Guards, RecordOptions, Status};

use crate::{driver, *};

fn random_guards(pipeline: &Pipeline, random: &mut Rng) -> Guards {
    let mut guards = Guards::new(pipeline);
    let mut action = || [Action::Off, Action::Clamp, Action::Clamp, Action::Skip, Action::Latch][random.usize(..5)];
    guards.non_finite_input(POSITION, action()).unwrap().non_finite_state(action());
    guards.failed_tick(if action() == Action::Latch { Action::Latch } else { Action::Skip }).unwrap();
    for output in [TARGET, CHUNK] {
        guards.non_finite_output(output, action()).unwrap().limits(output, All(-2.0), All(4.5), action()).unwrap();
        guards
            .rate_limit(output, All(130.0), action())
            .unwrap()
            .safe_values(output, (action() != Action::Off).then_some(All(0.25)))
            .unwrap();
        let (duration, pose) =
            (if action() == Action::Clamp { 70 } else { 0 }, (action() == Action::Clamp).then_some(All(0.5)));
        guards.blend(output, Duration::from_millis(duration), pose).unwrap();
    }
    guards
}

/// Does the same things for the same seed, and writes down all that a caller can see.
fn history(pipeline: &Pipeline, seed: u64) -> Vec<String> {
    let (mut instance, mut random, mut seen) = (probe(pipeline), Rng::with_seed(seed), Vec::new());
    let mut snapshot = vec![0; instance.snapshot_size()];
    instance.save(&mut snapshot).unwrap();
    for _ in 0..40 {
        match random.u8(..14) {
            0 | 1 => instance.set_guards(&random_guards(pipeline, &mut random)).unwrap(),
            2..6 => instance.clear().unwrap(),
            6 => instance.trip(),
            7 => instance.reset(),
            8 => instance.save(&mut snapshot).unwrap(),
            9 => instance.restore(&snapshot).unwrap(),
            _ => instance.warm(),
        }
        let mut operations = Vec::new();
        for _ in 0..random.usize(1..4) {
            let mut value = || {
                [f32::NAN, f32::NEG_INFINITY, 3e38, 6.0]
                    .get(random.usize(..60))
                    .copied()
                    .unwrap_or_else(|| random.f32())
            };
            let position = [value(), value(), value()];
            if random.u8(..6) > 0 {
                instance.write(POSITION, &position).unwrap();
            }
            instance.write(INDEX, &[if random.u8(..20) == 0 { 7i64 } else { -1 }]).unwrap();
            operations.push(instance.submit(0, CudaSync::NONE, CudaSync::NONE).unwrap());
        }
        let last =
            instance.wait(operations[operations.len() - 1], Duration::MAX).map_err(|_| instance.message().to_owned());
        let results = Vec::from_iter(operations.into_iter().map(|operation| instance.wait(operation, Duration::ZERO)));
        let (mut target, mut total, mut chunk) = ([0f32; 3], [0f32; 3], [0f32; 12]);
        let read = instance
            .read(TARGET, &mut target)
            .and(instance.read(TOTAL, &mut total))
            .and(instance.read(CHUNK, &mut chunk));
        seen.push(format!("{results:?} {last:?} {:?} {read:?} {target:?} {total:?} {chunk:?}", instance.fault()));
    }
    seen
}

#[test]
fn random_histories_match_the_cpu_bit_for_bit() {
    let cuda = driver::start();
    let (pipelines, mut all) = (BOTH.map(|device| load("probe/plain", device)), String::new());
    for seed in 0..40 {
        cuda.seed(seed);
        let [on_gpu, on_cpu] = pipelines.each_ref().map(|pipeline| history(pipeline, seed));
        on_gpu.iter().zip(&on_cpu).for_each(|(got, want)| assert_eq!(got, want, "seed {seed}"));
        all.extend(on_cpu);
    }
    let causes = ["NonFiniteInput", "NonFiniteOutput", "NonFiniteState", "Limit", "Rate", "Tripped", "FailedTick"];
    assert_says(all, &[&causes[..], &["Unbound", "NotReady", "Ok(())"]].concat());
}

#[test]
fn random_sequences_keep_the_rules_and_match_the_cpu_bit_for_bit() {
    let cuda = driver::start();
    let pipelines = BOTH.map(|device| load("probe/relay", device));
    for seed in model::seeds(150) {
        cuda.seed(seed);
        let [on_gpu, on_cpu] = pipelines.each_ref().map(|pipeline| model::run(pipeline, seed, false).digest);
        assert_eq!(on_gpu, on_cpu, "seed {seed}");
    }
}

fn hazards(device: Device) -> Instance {
    let mut instance =
        Instance::new(&LoadOptions::new().device(device).loop_budget(100_000).load("tests/data/warp_hazards").unwrap())
            .unwrap();
    write(&mut instance, "index", &[1]);
    write(&mut instance, "position", &[2.5f32]);
    write(&mut instance, "operands", &[7, 2]);
    write(&mut instance, "limits", &[6f32, 3.0]);
    instance
}

fn write<T: spinal::Element>(instance: &mut Instance, port: &str, values: &[T]) {
    instance.write(instance.pipeline().find_input(port).unwrap(), values).unwrap();
}

/// Ticks, and returns the count that the segment keeps.
fn count(instance: &mut Instance) -> i32 {
    let mut count = [0];
    instance
        .step()
        .and_then(|()| instance.read(instance.pipeline().find_output("ticks").unwrap(), &mut count))
        .unwrap();
    count[0]
}

#[test]
fn a_refused_input_reaches_no_kernel_and_leaves_no_trace_in_a_segment() {
    let _cuda = driver::start();
    let (mut instance, mut on_cpu) = (hazards(GPU), hazards(Device::Cpu));
    assert_eq!(count(&mut instance), 1);
    // Either of these would end the process's use of the GPU, if a kernel met it.
    write(&mut instance, "index", &[i32::MAX]);
    write(&mut instance, "position", &[f32::INFINITY]);
    assert_eq!((instance.step(), instance.fault()), (Err(Status::NonFinite), None));
    write(&mut instance, "index", &[1]);
    write(&mut instance, "position", &[2.5f32]);
    instance.warm();
    assert_eq!(count(&mut instance), 2);

    let mut snapshot = vec![0; instance.snapshot_size()];
    instance.save(&mut snapshot).and(on_cpu.restore(&snapshot)).unwrap();
    instance.reset();
    assert_eq!([count(&mut instance), count(&mut on_cpu)], [1, 3]);
    on_cpu.save(&mut snapshot).and(instance.restore(&snapshot)).unwrap();
    assert_eq!(count(&mut instance), 4);
}

#[test]
fn a_recorded_loop_ends_at_its_budget() {
    let _cuda = driver::start();
    let mut instance = hazards(GPU);
    let (mut guards, limits) = (Guards::new(instance.pipeline()), instance.pipeline().find_input("limits").unwrap());
    instance.set_guards(guards.non_finite_input(limits, Action::Off).unwrap()).unwrap();
    write(&mut instance, "limits", &[6.0, f32::INFINITY]);
    assert_eq!(instance.step(), Err(Status::TickFailed));
    assert_says(instance.message(), &["'while'", "loop budget", "until it is reset"]);
    write(&mut instance, "limits", &[6f32, 3.0]);
    assert_eq!((instance.step(), instance.clear()), (Err(Status::Faulted), Err(Status::Faulted)));
    instance.reset();
    assert_eq!(count(&mut instance), 1);
}

#[test]
fn a_recording_made_on_the_gpu_replays() {
    let _cuda = driver::start();
    let (folder, pipeline) = (tempfile::tempdir().unwrap(), load("probe/plain", GPU));
    let (path, mut instance) = (folder.path().join("ticks.mcap"), probe(&pipeline));
    instance.record(&path, &RecordOptions::new().snapshot_interval(3)).unwrap();
    for position in [1.0, 2.0, f32::NAN, 4.0, 5.0, 6.0, 7.0] {
        let buffer = driver::Buffer::new(driver::Memory::Device, &[position; 3]);
        instance.write_tensor(POSITION, &buffer.tensor::<f32>(&[3]), false).unwrap();
        assert_eq!(instance.step().is_ok(), position.is_finite());
    }
    instance.stop_recording().unwrap();
    for pipeline in [pipeline, load("probe/plain", Device::Cpu)] {
        let report = pipeline.verify(Some(&path), Default::default()).unwrap();
        assert!(report.passed() && report.ticks == 7, "{report:?}");
    }
}
