//! A recording's files: moving aside, rotation and the black box; and recording in a running loop, with channels.

use std::fs;
use std::path::{Path, PathBuf};

use spinal::{Cause, Instance, Loop, LoopOptions, RecordOptions, Recording, Request, Status};
use tempfile::TempDir;

use crate::allocations::assert_none_during;
use crate::control::Rig;
use crate::probe::*;
use crate::recording::{entries, replay};

fn names(folder: &TempDir) -> Vec<String> {
    let mut names =
        Vec::from_iter(folder.path().read_dir().unwrap().map(|it| it.unwrap().file_name().into_string().unwrap()));
    names.sort_by_key(|name| (name.split('.').nth(1).and_then(|it| it.parse().ok()).unwrap_or(u64::MAX), name.clone()));
    names
}

/// Oldest first.
fn files(folder: &TempDir) -> Vec<PathBuf> {
    names(folder).iter().map(|name| folder.path().join(name)).collect()
}

fn tick_numbers(path: &Path) -> Vec<u64> {
    entries(path).0.iter().map(|tick| tick.number).collect()
}

/// With values that do not compress away.
fn walk(robot: &mut Instance, ticks: usize) {
    let mut random = fastrand::Rng::with_seed(1);
    (0..ticks).for_each(|_| tick(robot, [(); 3].map(|()| random.f32())).unwrap());
}

fn record(path: &Path, options: RecordOptions, ticks: usize) {
    let mut robot = instance(&plain());
    robot.record(path, &options.blocking(true)).unwrap();
    walk(&mut robot, ticks);
    assert_eq!(robot.stop_recording().unwrap().dropped, 0);
}

#[test]
fn an_earlier_file_is_moved_aside_whatever_it_holds() {
    let folder = TempDir::new().unwrap();
    let (path, link) = (folder.path().join("run.mcap"), folder.path().join("link"));
    fs::write(&path, "notes").unwrap();
    fs::write(folder.path().join("run.7.mcap"), "more notes").unwrap();
    std::os::unix::fs::symlink(&path, &link).unwrap();
    record(&path, RecordOptions::new(), 1);
    record(&link, RecordOptions::new(), 2);
    assert_eq!(names(&folder), ["run.7.mcap", "run.8.mcap", "run.9.mcap", "link", "run.mcap"]);
    let files = files(&folder);
    assert_eq!([0, 1].map(|at| fs::read_to_string(&files[at]).unwrap()), ["more notes", "notes"]);
    assert_eq!([2, 3, 4].map(|at| tick_numbers(&files[at]).len()), [1, 2, 2]);

    // Options that are refused touch nothing.
    for (options, text) in [
        (RecordOptions::new().max_file_bytes(100), "a file needs"),
        (RecordOptions::new().max_file_bytes(1 << 20).max_total_bytes(1 << 20), "does not hold two files"),
        (RecordOptions::new().black_box(ms(0)), "more than 0 seconds"),
    ] {
        assert_says(instance(&plain()).record(&path, &options).unwrap_err(), text);
    }
    let black_box = RecordOptions::new().black_box(ms(1));
    assert_says(instance(&plain()).record(folder.path().join("absent/run"), &black_box).unwrap_err(), "cannot create");
    assert_says(instance(&plain()).record(folder.path(), &black_box).unwrap_err(), "no plain file");
    assert_eq!(names(&folder).len(), 5);
}

#[test]
fn rotation_loses_no_tick_and_each_file_replays() {
    let folder = TempDir::new().unwrap();
    record(&folder.path().join("run.mcap"), RecordOptions::new().max_file_bytes(100_000).queue_bytes(4000), 1500);
    let files = files(&folder);
    assert!(files.len() > 3 && files.iter().all(|file| file.metadata().unwrap().len() <= 100_000));
    let reports = Vec::from_iter(files.iter().map(|file| replay(file).unwrap()));
    assert!(reports.iter().all(|report| report.passed() && report.notes.is_empty()), "{reports:?}");
    assert_eq!(Vec::from_iter(files.iter().flat_map(|file| tick_numbers(file))), Vec::from_iter(0..1500));
}

#[test]
fn a_channel_that_is_written_without_ticks_keeps_to_the_limits() {
    let (folder, mut robot, mut random) = (TempDir::new().unwrap(), instance(&plain()), fastrand::Rng::with_seed(1));
    robot.record(folder.path().join("run.mcap"), &RecordOptions::new().max_total_bytes(200_000)).unwrap();
    let mut channel = robot.channel("noise", &["x"]).unwrap();
    (0..15_000).for_each(|_| channel.write(&[random.f64()], None).unwrap());
    robot.stop_recording().unwrap();
    let sizes = Vec::from_iter(files(&folder).iter().map(|file| file.metadata().unwrap().len()));
    assert!(sizes.len() > 1 && sizes.iter().sum::<u64>() <= 200_000, "{sizes:?}");
}

#[test]
fn the_total_counts_earlier_runs_and_spares_what_is_no_recording() {
    let folder = TempDir::new().unwrap();
    let (path, options) = (folder.path().join("run.mcap"), RecordOptions::new().max_total_bytes(200_000));
    fs::write(folder.path().join("run.1.mcap"), "notes").unwrap();
    record(&path, RecordOptions::new(), 1500);
    let crash = fs::read(&path).unwrap();
    record(&path, options, 1);
    assert!(crash.len() > 200_000 && fs::read(folder.path().join("run.2.mcap")).unwrap() == crash);

    // The queue holds the whole run, so files fill up before any snapshot that is asked for arrives.
    record(&path, options, 1500);
    let sizes = Vec::from_iter(files(&folder).iter().map(|file| file.metadata().unwrap().len()));
    assert!(sizes[0] == 5 && sizes.iter().all(|&size| size <= 64 << 10), "{sizes:?}");
    assert!((120_000..=200_000).contains(&sizes.iter().sum::<u64>()), "{sizes:?}");
    assert_eq!(tick_numbers(&path).last(), Some(&1499));
}

#[test]
fn a_black_box_writes_the_seconds_around_each_fault() {
    let folder = TempDir::new().unwrap();
    let (path, mut robot) = (folder.path().join("fall.mcap"), instance(&plain()));
    robot.record(&path, &RecordOptions::new().black_box(ms(2000)).blocking(true).queue_bytes(4000)).unwrap();
    let mut height = robot.channel("height", &["metres"]).unwrap();
    for _ in 0..2 {
        walk(&mut robot, 400);
        height.write(&[0.2], None).unwrap();
        robot.trip();
        (0..70).for_each(|_| _ = robot.step());
        robot.clear().unwrap();
    }
    walk(&mut robot, 400);
    robot.stop_recording().unwrap();

    assert_eq!(names(&folder), ["fall.1.mcap", "fall.mcap"]);
    for (file, fault) in files(&folder).iter().zip([400, 870]) {
        let ((ticks, events, _), report) = (entries(file), replay(file).unwrap());
        assert!((100..150).contains(&(fault - ticks[0].number)) && ticks[ticks.len() - 1].number == fault + 49);
        assert!(report.passed() && report.notes.is_empty() && report.ticks == ticks.len() as u64, "{report:?}");
        assert_eq!((events[0].cause, events[0].tick), (Some(Cause::Tripped), fault));
        assert_eq!(ticks.iter().find(|tick| !tick.channels[0].is_empty()).unwrap().number, fault);
    }
    record(&path, RecordOptions::new().black_box(ms(2000)), 10);
    assert_eq!(names(&folder).len(), 2);
}

#[test]
fn ticks_reach_the_file_without_a_stop() {
    let folder = TempDir::new().unwrap();
    let (path, mut robot) = (folder.path().join("run.mcap"), instance(&plain()));
    robot.record(&path, &RecordOptions::new()).unwrap();
    walk(&mut robot, 5);
    while robot.recording().unwrap().written < 6 {
        std::thread::sleep(ms(10));
    }
    let report = replay(&path).unwrap();
    assert!(report.passed() && report.ticks == 5);
    assert_says(report.notes.join(" "), "cut short");
}

#[test]
fn a_loop_starts_and_stops_recording_between_any_two_moments() {
    let folder = TempDir::new().unwrap();
    let (path, mut rig) = (folder.path().join("run.mcap"), Rig::of(instance(&plain())));
    assert_says(rig.control.stop_recording().unwrap_err(), "not recording");
    assert_says(rig.control.channel("early", &["x"]).unwrap_err(), "not recording");
    rig.period(1.0).0.unwrap();
    // A tick is under way, and is recorded whole or not at all.
    rig.wait(2).0.unwrap();
    let ticket = rig.control.record(&path, &RecordOptions::new()).unwrap();
    assert_eq!(rig.control.record(&path, &RecordOptions::new()).unwrap_err().status(), Status::Busy);
    let mut channel = rig.control.channel("torque", &["hip"]).unwrap();
    assert_none_during(|| (0..5).for_each(|count| _ = (channel.write(&[count.into()], None), rig.period(2.0))));
    assert_eq!((rig.control.acknowledged(ticket), rig.control.stop_recording().unwrap().dropped), (Ok(2), 0));
    assert_eq!(channel.write(&[0.0], None), Err(Status::Expired));

    rig.control.record(&path, &RecordOptions::new()).unwrap();
    rig.control.swap(Instance::new(&doubled()).unwrap()).unwrap();
    assert_none_during(|| (0..3).for_each(|_| _ = rig.period(3.0)));
    rig.ask(Request::Trip);
    rig.period(3.0).0.unwrap_err();
    // A recording that begins under a fault tells of it, and goes on in the instance that comes back.
    rig.control.stop_recording().unwrap();
    rig.control.record(&path, &RecordOptions::new()).unwrap();
    rig.period(3.0).0.unwrap_err();
    rig.control.into_instance().stop_recording().unwrap();

    let files = files(&folder);
    assert_eq!(
        Vec::from_iter(files.iter().map(|file| tick_numbers(file))),
        [vec![2, 3, 4, 5], vec![7, 8, 9], vec![11]]
    );
    assert_eq!((replay(&files[0]).unwrap().ticks, entries(&files[0]).0[0].time_ns), (4, 40_000_000));
    assert_eq!(entries(&files[2]).1[1].cause, Some(Cause::Tripped));
    assert_says(&Recording::open(&files[2]).unwrap().metadata()["pipeline"], "doubled");
}

#[test]
fn recordings_come_and_go_while_a_loop_runs_on_its_own_thread() {
    let (folder, mut robot) = (TempDir::new().unwrap(), instance(&plain()));
    robot.write(POSITION, &[0.5f32; 3]).unwrap();
    let control = Loop::new(robot, &LoopOptions::new().period(ms(1))).unwrap();
    control.start().unwrap();
    for _ in 0..10 {
        control
            .wait(control.record(folder.path().join("run.mcap"), &RecordOptions::new()).unwrap(), ms(60_000))
            .unwrap();
        let (mut channel, enough) = (control.channel("count", &["n"]).unwrap(), control.statistics().ticks + 3);
        while control.statistics().ticks < enough {
            channel.write(&[1.0], Some(control.now())).unwrap();
            std::thread::sleep(ms(1));
        }
        control.stop_recording().unwrap();
    }
    for report in files(&folder).iter().map(|file| replay(file).unwrap()) {
        assert!(report.passed() && report.notes.is_empty(), "{report:?}");
    }
}

#[test]
fn a_channels_values_go_with_the_next_tick() {
    let folder = TempDir::new().unwrap();
    let (path, mut robot) = (folder.path().join("run.mcap"), instance(&plain()));
    robot.record(&path, &RecordOptions::new().snapshot_interval(2)).unwrap();
    walk(&mut robot, 2);
    let mut battery = robot.channel("battery", &["volts", "amperes"]).unwrap();
    for (name, elements, text) in
        [("battery", &["x"][..], "already"), ("", &["x"], "a name"), ("a", &[], "1 to"), ("a", &["x", "x"], "repeated")]
    {
        assert_says(robot.channel(name, elements).unwrap_err(), text);
    }
    assert_eq!(battery.write(&[1.0], None), Err(Status::TensorMismatch));
    for values in [&[[48.0, 1.0], [0.1 + 0.2, 2.0]][..], &[], &[[47.0, f64::INFINITY]]] {
        values.iter().for_each(|values| battery.write(values, None).unwrap());
        walk(&mut robot, 1);
    }
    drop(battery);
    robot.stop_recording().unwrap();
    let values = Vec::from_iter(entries(&path).0.iter().map(|tick| tick.channels[0].clone()));
    assert_eq!(format!("{values:?}"), "[[], [], [0.30000000000000004, 2.0], [], [47.0, NaN]]");
    assert!(replay(&path).unwrap().passed());
}
