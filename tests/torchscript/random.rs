//! Random numbers: their distributions, and that they replay.

use spinal::{Instance, Pipeline};

use crate::{common, fixture, native, tick};

fn noisy(seed: u64) -> Pipeline {
    native().shape("x", &[3, 4]).seed(seed).load(fixture("scripted_noisy")).unwrap()
}

#[test]
fn each_operator_has_its_mean_and_deviation() {
    let pipeline = noisy(0);
    let mut instance = Instance::new(&pipeline).unwrap();
    let ticks: Vec<_> = (0..2000).map(|_| tick(&mut instance)).collect();
    let flat = |width: f64| width / 12f64.sqrt();
    for (name, mean, deviation) in [
        ("randn", 0.0, 1.0),
        ("rand", 0.5, flat(1.0)),
        ("randint", 0.0, 2f64.sqrt()),
        ("normal", 5.0, 2.0),
        ("normal_", 1.0, 0.5),
        ("uniform_", 1.0, flat(4.0)),
        ("exponential_", 0.5, 0.5),
        ("bernoulli", 0.25, 0.1875f64.sqrt()),
        ("multinomial", 1.25, 0.1875f64.sqrt()),
        ("randperm", 5.5, flat(143f64.sqrt())),
    ] {
        let output = pipeline.find_output(name).unwrap();
        // Along time for one element, and along the elements too.
        for elements in [1, 12] {
            let drawn =
                ticks.iter().flat_map(|tick| &tick[output][..elements]).map(|&x| (f64::from(x) - mean) / deviation);
            let count = (ticks.len() * elements) as f64;
            let [first, second] = [1, 2].map(|power| drawn.clone().map(|x| x.powi(power)).sum::<f64>() / count);
            assert!(
                first.abs() < 4.0 / count.sqrt() && (second - 1.0).abs() < 10.0 / count.sqrt(),
                "{name}: {first} {second}"
            );
        }
    }
}

#[test]
fn the_seed_and_the_counter_decide_the_numbers() {
    let [mut robot, mut twin, mut other] = [1, 1, 2].map(|seed| Instance::new(&noisy(seed)).unwrap());
    let (first, second) = (tick(&mut robot), tick(&mut robot));
    assert!(first[1] != second[1] && first[1] != tick(&mut other)[1] && first == tick(&mut twin));

    other.restore(&common::snapshot(&mut robot)).unwrap();
    assert_eq!(tick(&mut other), tick(&mut robot));
    robot.reset();
    assert_eq!(tick(&mut robot), first);
}

#[test]
fn a_recording_replays_under_any_seed() {
    let (file, mut robot) = (tempfile::NamedTempFile::new().unwrap(), Instance::new(&noisy(7)).unwrap());
    tick(&mut robot);
    robot.record(file.path(), &Default::default()).unwrap();
    (0..5).for_each(|_| drop(tick(&mut robot)));
    drop(robot);
    let report = noisy(0).verify(Some(file.path()), Default::default()).unwrap();
    assert!(report.passed() && report.ticks == 5, "{report:?}");
}
