//! Recordings: what is in them, and their replay.

use std::path::{Path, PathBuf};

use spinal::Values::All;
use spinal::{
    Action, Cause, Entry, Instance, LoadOptions, Pipeline, RecordOptions, RecordedEvent, RecordedTick, Recording,
    Replay, Request, Result, Status, Tolerance, Trace, Verification,
};
use tempfile::TempDir;

use crate::common::{data, folders, python, succeed};
use crate::control::Rig;
use crate::probe::*;

pub fn entries(path: &Path) -> (Vec<RecordedTick>, Vec<RecordedEvent>, Vec<String>) {
    let (mut recording, mut ticks, mut events) = (Recording::open(path).unwrap(), Vec::new(), Vec::new());
    for entry in recording.by_ref() {
        match entry.unwrap() {
            Entry::Tick(tick) => ticks.push(tick),
            Entry::Event(event) => events.push(event),
            _ => unreachable!(),
        }
    }
    (ticks, events, recording.notes())
}

pub fn replay(path: &Path) -> Result<Verification> {
    plain().verify(Some(path), Tolerance::default())
}

/// Records 100 ticks that start from some state, and meet every kind of guard and intervention.
pub fn eventful() -> (TempDir, PathBuf) {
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

/// Copies a recording through the `mcap` crate, with a chunk for each record. `edit` gets each message, and says whether
/// to keep it.
pub fn rewrite(path: &Path, mut edit: impl FnMut(&mut mcap::Message<'_>) -> bool) {
    let bytes = std::fs::read(path).unwrap();
    let mut writer =
        mcap::WriteOptions::new().compression_threads(0).create(std::fs::File::create(path).unwrap()).unwrap();
    let mut metadata = mcap::Summary::read(&bytes)
        .unwrap()
        .unwrap()
        .metadata_indexes
        .into_iter()
        .map(|index| mcap::read::metadata(&bytes, &index).unwrap());
    writer.write_metadata(&metadata.next().unwrap()).unwrap();
    for mut message in mcap::MessageStream::new(&bytes).unwrap().map(Result::unwrap) {
        if edit(&mut message) {
            writer.write(&message).unwrap();
        }
        if message.channel.topic == "/spinal/replay" {
            writer.flush().unwrap();
        }
    }
    metadata.for_each(|metadata| writer.write_metadata(&metadata).unwrap());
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
    let folder = TempDir::new().unwrap();
    let (path, mut robot) = (folder.path().join("run.mcap"), instance(&plain()));
    robot.record(&path, &RecordOptions::new()).unwrap();
    target(&mut robot, [0.0; 3]);
    robot.stop_recording().unwrap();
    // Without its topics, a tick's record must hold every value itself.
    let (ticks, ..) = entries(&path);
    let floats =
        |ports: &[Vec<f64>]| Vec::from_iter(ports.concat().into_iter().flat_map(|value| (value as f32).to_le_bytes()));
    let mut ports = [floats(&ticks[0].inputs[..2]), vec![0; 8], floats(&ticks[0].outputs)].concat();
    *ports.iter_mut().nth_back(3).unwrap() ^= 1;
    rewrite(&path, |message| {
        let is_record = message.channel.topic == "/spinal/replay";
        if is_record && message.sequence == 1 {
            let mut record = BASE64_STANDARD.decode(&message.data[11..message.data.len() - 2]).unwrap();
            record.truncate(record.len() - 4);
            record[32 + 56..][..ports.len()].copy_from_slice(&ports);
            record.extend(crc32fast::hash(&record).to_le_bytes());
            message.data = format!(r#"{{"record":"{}"}}"#, BASE64_STANDARD.encode(record)).into_bytes().into();
        }
        is_record
    });
    let mismatch = replay(&path).unwrap().mismatch.unwrap();
    assert_eq!((mismatch.tick, mismatch.port.as_str(), mismatch.element), (0, "probe/chunk", 11));
    assert!(plain().verify(Some(&path), Tolerance { rtol: Some(1e-6), atol: None }).unwrap().passed());
}

#[test]
fn a_topic_that_was_edited_fails_its_records_checksum() {
    let (_folder, path) = eventful();
    rewrite(&path, |message| {
        if message.channel.topic == "/inputs/probe/position" && message.sequence == 3 {
            message.data = br#"{"hip":1.0,"knee":1.0,"ankle":1.0}"#.into();
        }
        true
    });
    assert_says(replay(&path).unwrap_err(), "the checksum of record 3 is wrong");
    let (ticks, _, notes) = entries(&path);
    assert_eq!((ticks.len(), notes), (99, vec!["1 records are missing".into()]));
}

#[test]
fn a_gap_is_crossed_from_the_next_snapshot() {
    let (_folder, path) = eventful();
    rewrite(&path, |message| !(4..7).contains(&message.sequence));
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
    assert!(report.passed() && (30..ticks).contains(&report.ticks), "{report:?}");
    assert_says(report.notes.join(" "), "records are missing");
}

#[test]
fn records_that_are_lost_at_the_end_are_noted_and_a_fault_is_not_among_them() {
    let folder = TempDir::new().unwrap();
    let (path, mut robot) = (folder.path().join("run.mcap"), instance(&plain()));
    // The writer's thread may make room at any moment, so there are a few tries.
    let ends_in_losses = (0..50).any(|_| {
        robot.reset();
        robot.record(&path, &RecordOptions::new().queue_bytes(4000)).unwrap();
        while robot.recording().unwrap().dropped < 10 {
            tick(&mut robot, [0.1; 3]).unwrap();
        }
        robot.trip();
        (0..10).for_each(|_| _ = robot.step());
        let counts = robot.stop_recording().unwrap();
        let (_, events, _) = entries(&path);
        assert!(events.iter().any(|event| event.cause == Some(Cause::Tripped)));
        let lost = events.iter().filter(|event| event.name == "lost");
        assert_eq!(
            lost.map(|event| event.text.split(' ').next().unwrap().parse::<u64>().unwrap()).sum::<u64>(),
            counts.dropped
        );
        replay(&path).unwrap().notes.join(" ").contains("lost at the end")
    });
    assert!(ends_in_losses);
}

#[test]
fn a_recording_tells_what_happened() {
    let (_folder, path) = eventful();
    let recording = Recording::open(&path).unwrap();
    assert_eq!((recording.inputs(), recording.outputs()), (plain().inputs(), plain().outputs()));
    assert!(recording.metadata()["pipeline"].ends_with("probe.yaml") && !recording.metadata()["simd"].is_empty());
    let age = humantime::parse_rfc3339(&recording.metadata()["wall_time"]).unwrap().elapsed().unwrap();
    assert!(age.as_secs() < 3600 && recording.frequency() == Some(50.0));

    let (ticks, events, notes) = entries(&path);
    assert_eq!((ticks.len(), notes.len(), ticks[0].number), (100, 0, 1));
    assert!(ticks[5].inputs[POSITION][0].is_nan() && !ticks[0].is_stepped && ticks[99].is_stepped);
    assert_eq!(ticks.iter().map(|tick| tick.missed_deadlines).sum::<u32>(), 3);
    // In the 60 ms without a new position, it keeps the time of the last.
    assert_eq!((ticks[41].time_ns, &ticks[41].measured_ns[..]), (820_000_000, &[Some(780_000_000), None, None][..]));
    let (non_finite, causes): (Vec<_>, Vec<_>) = events
        .iter()
        .filter_map(|event| Some((event.name, event.cause?, event.tick)))
        .partition(|event| event.1 == Cause::NonFiniteInput);
    assert_eq!(
        Vec::from_iter(non_finite.iter().map(|event| (event.0, event.2))),
        [32, 61, 74, 87].map(|tick| ("skip", tick))
    );
    assert_eq!(
        causes,
        [("skip", Cause::Deadline, 33), ("fault", Cause::StaleInput, 42), ("fault", Cause::Tripped, 64)]
    );
    assert_says(&events.iter().find(|event| event.name == "fault").unwrap().text, "'probe/position' is older");
}

#[test]
fn verify_notes_other_labels_and_another_processor() {
    let folder = TempDir::new().unwrap();
    let (path, mut robot) = (folder.path().join("run.mcap"), instance(&plain()));
    robot.record(&path, &RecordOptions::new()).unwrap();
    target(&mut robot, [0.5; 3]);
    robot.stop_recording().unwrap();
    let [yaml, model] = ["yaml", "onnx"].map(|kind| std::fs::read(data(&format!("probe/plain/probe.{kind}"))).unwrap());
    let yaml =
        String::from_utf8(yaml).unwrap().replace("knee", "elbow").replace("{name: gain,", "{name: gain, kind: kp,");
    let other =
        LoadOptions::new().portable(true).load_from_memory(&[("probe.yaml", yaml.as_bytes()), ("probe.onnx", &model)]);
    let notes = other.unwrap().verify(Some(&path), Tolerance::default()).unwrap().notes.join("\n");
    assert_says(&notes, "'probe/position' was recorded with the elements [hip, knee, ankle], not [hip, elbow, ankle]");
    assert_says(&notes, "the kind none, not 'kp'");
    assert_eq!(notes.contains("recorded with simd"), Recording::open(&path).unwrap().metadata()["simd"] != "portable");
}

#[test]
fn a_replay_of_the_recorded_pipeline_is_the_run_again() {
    let (folder, path) = eventful();
    let (again, mut replayed) =
        (folder.path().join("again.mcap"), Replay::new(&plain(), Recording::open(&path).unwrap()).unwrap());
    replayed.record(&again).unwrap();
    for tick in replayed.by_ref().map(Result::unwrap) {
        assert_eq!((tick.status, &tick.outputs), (tick.recorded.status, &tick.recorded.outputs), "{tick:?}");
    }
    assert_eq!(replayed.finish().unwrap(), [""; 0]);
    let [(ticks, events, _), (new_ticks, new_events, _)] = [&path, &again].map(|path| entries(path));
    assert_eq!(format!("{ticks:?}"), format!("{new_ticks:?}"));
    let outline =
        |events: &[RecordedEvent]| Vec::from_iter(events.iter().map(|event| (event.name, event.tick, event.cause)));
    assert_eq!(outline(&events), outline(&new_events));
    assert_eq!(replay(&again).unwrap().ticks, 100);
}

#[test]
fn another_pipeline_meets_the_recorded_guards_and_events() {
    let (_folder, path) = eventful();
    let mut replayed = Replay::new(&doubled(), Recording::open(&path).unwrap()).unwrap();
    let ticks = Vec::from_iter(replayed.by_ref().map(Result::unwrap));
    assert!(ticks.len() == 100 && ticks.iter().all(|tick| tick.status == tick.recorded.status));
    assert!(
        ticks[23..90].iter().all(|tick| tick.outputs[TARGET][0] <= 0.9)
            && ticks[10].outputs != ticks[10].recorded.outputs
    );
    assert_says(replayed.finish().unwrap().join(" "), "went on from its own");
    let unguarded = Replay::new(&doubled(), Recording::open(&path).unwrap()).unwrap().with_own_guards();
    assert_eq!(unguarded.map(Result::unwrap).nth(5).unwrap().status, Err(Status::NonFinite));
}

#[test]
fn a_replay_takes_up_the_state_after_a_gap_but_no_fault_of_guards_that_it_replaces() {
    let folder = TempDir::new().unwrap();
    let (path, mut robot) =
        (folder.path().join("run.mcap"), guarded(|guards| guards.limits(TARGET, All(-2.0), All(2.0), Action::Latch)));
    robot.record(&path, &RecordOptions::new().snapshot_interval(10)).unwrap();
    (0..50).for_each(|count| _ = tick(&mut robot, [if count == 35 { 3.0 } else { 1.0 }; 3]));
    robot.stop_recording().unwrap();
    let start = || Replay::new(&plain(), Recording::open(&path).unwrap()).unwrap();
    let last = start().with_own_guards().last().unwrap().unwrap();
    assert_eq!((last.recorded.status, last.status, last.outputs[TOTAL][0]), (Err(Status::Faulted), Ok(()), 51.0));

    rewrite(&path, |message| !(4..7).contains(&message.sequence));
    let mut replayed = start();
    let ticks = Vec::from_iter(replayed.by_ref().map(Result::unwrap));
    let differing = ticks.iter().filter(|tick| tick.outputs != tick.recorded.outputs).map(|tick| tick.recorded.number);
    assert_eq!(Vec::from_iter(differing), [6, 7, 8, 9]);
    assert_says(replayed.finish().unwrap().join(" "), "ran from another state");
}

/// Every type, Warp's memory and every kind of recipe go through a file, and their taps change nothing.
#[test]
fn every_pipeline_replays_with_all_its_taps() {
    let folder = TempDir::new().unwrap();
    let named = ["mixed_types", "quadruped", "recurrent_pt2", "warp_robot"].map(data);
    for (number, source) in named.into_iter().chain(folders(&data("deployments"))).enumerate() {
        let options = LoadOptions::new().recipe(source.ends_with("metadata"));
        let pipeline = options.load(&source).unwrap();
        let (trace, path) =
            (Trace::load(&pipeline, source.join("trace.safetensors")).unwrap(), folder.path().join(number.to_string()));
        let mut robot = Instance::new(&pipeline).unwrap();
        for tick in 0..12 {
            if tick == 3 {
                robot.record(&path, &RecordOptions::new()).unwrap();
            }
            trace.feed(tick, &mut robot).and_then(|()| robot.step()).unwrap();
        }
        drop(robot);
        assert_eq!(pipeline.verify(Some(&path), Tolerance::default()).unwrap().ticks, 9);

        let refusal = options.clone().tap("?").load(&source).unwrap_err().to_string();
        let names = Vec::from_iter(refusal.split_once("use one of ").unwrap().1.split(", "));
        let tapped: Pipeline = names.iter().fold(options, |options, name| options.tap(*name)).load(&source).unwrap();
        assert_eq!((tapped.taps().len(), tapped.fingerprint()), (names.len(), pipeline.fingerprint()));
        for tick in Replay::new(&tapped, Recording::open(&path).unwrap()).unwrap().map(Result::unwrap) {
            let mut pairs = tick.outputs.concat().into_iter().zip(tick.recorded.outputs.concat());
            assert!(pairs.all(|(new, old)| (new - old).abs() < 1e-4) && tick.status.is_ok(), "{source:?}");
            for (tap, values) in tapped.taps().iter().zip(&tick.taps) {
                let input = pipeline.inputs().iter().position(|port| port.name == tap.name);
                assert!(
                    values.len() == tap.element_count()
                        && input.is_none_or(|input| *values == tick.recorded.inputs[input])
                );
            }
        }
    }
}

#[test]
fn a_file_that_is_cut_short_or_damaged_never_passes_wrongly() {
    let (_folder, path) = eventful();
    rewrite(&path, |_| true);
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
        // The other readers must not panic either.
        if let Ok(recording) = Recording::open(&path) {
            let repaired = path.with_extension("repaired");
            recording.repair(&repaired, |_| ()).unwrap();
            assert_eq!(Recording::open(&repaired).unwrap().count(), recording.count());
            std::fs::remove_file(repaired).unwrap();
        }
    }

    // A damaged chunk is a gap, and zeros at the end are what a loss of power leaves.
    let chunks = mcap::Summary::read(&whole).unwrap().unwrap().chunk_indexes;
    let mut bytes = [&whole[..chunks[60].chunk_start_offset as usize + 100], &[0; 5000]].concat();
    bytes[chunks[4].chunk_start_offset as usize + 100] ^= 1;
    let report = attempt(&bytes).unwrap();
    assert!(report.passed() && report.ticks > 35, "{report:?}");
    assert_says(report.notes.join(" "), "2 of the file's chunks are damaged");

    // Whatever becomes of a chunk's own length, those after it are found.
    for filling in [0, 1, 0xff] {
        let mut bytes = whole.clone();
        bytes[chunks[4].chunk_start_offset as usize..][..40].fill(filling);
        let report = attempt(&bytes).unwrap();
        assert!(report.passed() && report.ticks > 90 && !report.notes.join(" ").contains("cut short"), "{report:?}");
    }
}

#[test]
fn pythons_mcap_reads_a_recording() {
    let Some(mut python) = python() else { return };
    let (_folder, path) = eventful();
    let script = "
import collections, json, sys
from mcap.reader import make_reader
def check(value, schema):
    kind = {dict: 'object', list: 'array', str: 'string', int: 'number', float: 'number', type(None): 'null'}[type(value)]
    assert kind in schema['type'], (value, schema)
    for key in value if kind == 'object' else ():
        check(value[key], schema['properties'][key])
    for item in value if kind == 'array' else ():
        check(item, schema['items'])
topics = collections.defaultdict(list)
reader = make_reader(open(sys.argv[1], 'rb'), validate_crcs=True)
for schema, channel, message in reader.iter_messages(log_time_order=False):
    value = json.loads(message.data)
    assert (schema.encoding, channel.message_encoding) == ('jsonschema', 'json')
    check(value, json.loads(schema.data))
    topics[channel.topic].append((message.log_time, value, message.publish_time))
print(len(topics['/timing']), topics['/timing'][30][0], topics['/timing'][30][1]['compute_us'])
print(topics['/inputs/probe/position'][0][1], len(topics['/outputs/probe/chunk'][0][1]['values']))
print(topics['/inputs/probe/position'][5][1]['hip'], topics['/inputs/probe/position'][41][2])
print(*(event['event'] for _, event, _ in topics['/events'] if event['event'] != 'snapshot'))
print(*(event['cause'] for _, event, _ in topics['/events'] if event['event'] == 'fault'))";
    let printed = succeed(python.args(["-c", script]).arg(path));
    let expected = [
        "100 600000000 9000.0",
        "{'hip': 0.0, 'knee': 0.0, 'ankle': 0.0} 12",
        "None 780000000",
        "start guards skip skip fault clear reset skip fault trip clear swap skip skip restore",
        "stale_input tripped",
    ];
    assert_eq!(printed.lines().collect::<Vec<_>>(), expected);
}
