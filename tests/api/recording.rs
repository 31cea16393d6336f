//! Recordings: what is in them, and their replay.

use std::path::{Path, PathBuf};

use spinal::Values::All;
use spinal::{Action, Instance, RecordOptions, Request, Result, Status, Tolerance, Verification};
use tempfile::TempDir;

use crate::common::{python, succeed};
use crate::control::Rig;
use crate::probe::*;

fn replay(path: &Path) -> Result<Verification> {
    plain().verify(Some(path), Tolerance::default())
}

/// Records 100 ticks that start from some state, and meet every kind of guard and intervention.
fn eventful() -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("run.mcap");
    let mut robot =
        guarded(|guards| guards.blend(TARGET, ms(130), Some(All(0.1)))?.non_finite_input(POSITION, Action::Clamp));
    tick(&mut robot, [0.7; 3]).unwrap();
    let saved = snapshot(&mut robot);
    robot.record(&path, &RecordOptions::new().snapshot_interval(10)).unwrap();
    assert_eq!(robot.record(&path, &RecordOptions::new()).unwrap_err().status(), Status::Busy);
    let mut rig = Rig::of(robot);
    let stricter = guards(|guards| {
        guards.rate_limit(TARGET, All(3.3), Action::Clamp)?.limits(
            TARGET,
            All(f64::NEG_INFINITY),
            All(0.9),
            Action::Clamp,
        )?;
        guards
            .max_misses(1, Action::Skip)
            .max_input_age(POSITION, ms(30), Action::Latch)?
            .safe_values(TARGET, Some(All(0.0)))
    });
    for count in 0..95 {
        match count {
            20 => drop(rig.control.set_guards(&stricter).unwrap()),
            30 | 33 => rig.compute_takes(if count == 30 { 9 } else { 0 }),
            40 => drop(rig.wait(60)),
            45 | 65 => rig.ask(Request::Clear),
            50 => rig.ask(Request::Reset),
            60 => rig.ask(Request::Trip),
            70 => drop(rig.control.swap(Instance::new(&plain()).unwrap()).unwrap()),
            _ => {}
        }
        let _ = rig.period(if count % 13 == 5 { f32::NAN } else { (count as f32).sin() });
    }
    let mut robot = rig.control.into_instance();
    robot.restore(&saved).unwrap();
    (0..2).for_each(|_| tick(&mut robot, [0.3; 3]).unwrap());
    assert_eq!(robot.stop_recording().unwrap().dropped, 0);
    (folder, path)
}

/// Copies a recording through the `mcap` crate, with chunks. `edit` gets each exact record, and says whether to keep
/// it.
fn rewrite(path: &Path, mut edit: impl FnMut(u32, &mut Vec<u8>) -> bool) {
    let bytes = std::fs::read(path).unwrap();
    let mut writer = mcap::Writer::new(std::fs::File::create(path).unwrap()).unwrap();
    for index in mcap::Summary::read(&bytes).unwrap().unwrap().metadata_indexes {
        writer.write_metadata(&mcap::read::metadata(&bytes, &index).unwrap()).unwrap();
    }
    for mut message in mcap::MessageStream::new(&bytes).unwrap().map(Result::unwrap) {
        if message.channel.topic == "/spinal/replay" && edit(message.sequence, message.data.to_mut()) {
            writer.write(&message).unwrap();
        }
    }
}

#[test]
fn a_recording_replays_bit_for_bit() {
    let (_folder, path) = eventful();
    let report = replay(&path).unwrap();
    assert!(report.passed() && report.notes.is_empty(), "{report:?}");
    assert_eq!((report.ticks, report.max_error), (100, 0.0));
    assert_says(doubled().verify(Some(&path), Tolerance::default()).unwrap_err(), "another pipeline");
}

#[test]
fn one_changed_bit_is_a_mismatch() {
    use base64::prelude::*;
    let (_folder, path) = eventful();
    rewrite(&path, |sequence, message| {
        if sequence == 3 {
            let mut record = BASE64_STANDARD.decode(&message[11..message.len() - 2]).unwrap();
            record.truncate(record.len() - 4);
            // The last output's last element comes just before the tick's pace.
            *record.iter_mut().nth_back(32 + 3).unwrap() ^= 1;
            record.extend(crc32fast::hash(&record).to_le_bytes());
            *message = format!(r#"{{"record":"{}"}}"#, BASE64_STANDARD.encode(record)).into();
        }
        true
    });
    let mismatch = replay(&path).unwrap().mismatch.unwrap();
    assert_eq!((mismatch.tick, mismatch.port.as_str(), mismatch.element), (3, "probe/chunk", 11));
    assert!(plain().verify(Some(&path), Tolerance { rtol: Some(1e-6), atol: None }).unwrap().passed());
}

#[test]
fn a_gap_is_crossed_from_the_next_snapshot() {
    let (_folder, path) = eventful();
    rewrite(&path, |sequence, _| !(4..7).contains(&sequence));
    let report = replay(&path).unwrap();
    assert!(report.passed() && report.ticks == 93, "{report:?}");
    assert_says(report.notes.join(" "), "3 records are missing");
}

#[test]
fn a_full_queue_drops_records_and_the_rest_replays() {
    let folder = TempDir::new().unwrap();
    let (path, mut robot) = (folder.path().join("run.mcap"), instance(&plain()));
    assert_says(robot.record(&path, &RecordOptions::new().queue_bytes(10)).unwrap_err(), "queue needs");
    robot.record(&path, &RecordOptions::new().queue_bytes(4000)).unwrap();
    let mut ticks = 0;
    while robot.recording().is_some_and(|it| it.dropped == 0 || it.written < 100) {
        tick(&mut robot, [0.1; 3]).unwrap();
        ticks += 1;
    }
    robot.stop_recording().unwrap();
    let report = replay(&path).unwrap();
    assert!(report.passed() && (30..ticks).contains(&report.ticks) && report.notes.len() == 1, "{report:?}");
}

#[test]
fn a_file_that_is_cut_short_or_damaged_never_passes_wrongly() {
    let (_folder, path) = eventful();
    let (pipeline, whole) = (plain(), std::fs::read(&path).unwrap());
    let attempt = |bytes: &[u8]| {
        std::fs::write(&path, bytes).unwrap();
        pipeline.verify(Some(&path), Tolerance::default())
    };
    let report = attempt(&whole[..whole.len() / 2]).unwrap();
    assert!(report.passed() && (30..70).contains(&report.ticks), "{report:?}");
    assert_says(report.notes.join(" "), "cut short");

    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..40 {
        let mut bytes = whole[..random.usize(1..16_000)].to_vec();
        assert!(attempt(&bytes).ok().is_none_or(|report| report.passed() && report.ticks > 0));
        let place = random.usize(..bytes.len());
        bytes[place] ^= 1 << random.u8(..8);
        assert!(attempt(&bytes).ok().is_none_or(|report| report.passed() && report.max_error == 0.0));
    }
}

#[test]
fn pythons_mcap_reads_a_recording() {
    let Some(mut python) = python() else { return };
    let (_folder, path) = eventful();
    let script = "
import collections, json, sys
from mcap.reader import make_reader
topics = collections.defaultdict(list)
reader = make_reader(open(sys.argv[1], 'rb'), validate_crcs=True)
for schema, channel, message in reader.iter_messages(log_time_order=False):
    value = json.loads(message.data)
    assert (schema.encoding, channel.message_encoding) == ('jsonschema', 'json')
    assert value.keys() <= json.loads(schema.data)['properties'].keys()
    topics[channel.topic].append((message.log_time, value))
print(len(topics['/timing']), topics['/timing'][30][0], topics['/timing'][30][1]['compute_us'])
print(topics['/inputs/probe/position'][0][1], len(topics['/outputs/probe/chunk'][0][1]['values']))
print(*(event['event'] for _, event in topics['/events'] if event['event'] != 'snapshot'))";
    let printed = succeed(python.args(["-c", script]).arg(path));
    let expected = [
        "100 600000000 9000.0",
        "{'hip': 0.0, 'knee': 0.0, 'ankle': 0.0} 12",
        "start guards clear reset trip clear swap restore",
    ];
    assert_eq!(printed.lines().collect::<Vec<_>>(), expected);
}
