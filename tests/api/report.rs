//! What `spinal report` puts on its page. `tests/sdk/test_report.py` looks at the page in a browser.
#![cfg(feature = "cli")]

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use spinal::{Instance, LoopOptions, Pipeline, RecordOptions, Request};
use tempfile::TempDir;

use crate::command::{json, spinal};
use crate::common::data;
use crate::control::Rig;
use crate::probe::*;

/// The one run on a page.
struct Page {
    head: Value,
    planes: Vec<u8>,
}

impl Page {
    /// Reports on `run.mcap`.
    fn of(folder: &TempDir, flags: &str) -> Self {
        let printed = json(0, &format!("report TEMP/run.mcap --output TEMP/page.html {flags}"), folder.path());
        let page = std::fs::read_to_string(folder.path().join("page.html")).unwrap();
        assert_eq!(printed["bytes"], page.len());
        let block = page.split_once("class=\"run\">").unwrap().1.split_once('<').unwrap().0;
        let mut bytes = Vec::new();
        flate2::read::ZlibDecoder::new(&BASE64_STANDARD.decode(block).unwrap()[..]).read_to_end(&mut bytes).unwrap();
        let (head, planes) = bytes.split_at(bytes.iter().position(|&byte| byte == b'\n').unwrap());
        Self { head: serde_json::from_slice(head).unwrap(), planes: planes[1..].to_vec() }
    }

    fn list(&self, key: &str) -> &[Value] {
        self.head[key].as_array().unwrap()
    }

    fn times_ms(&self) -> Vec<i64> {
        self.list("rows").iter().map(|row| row[0].as_i64().unwrap() / 1_000_000).collect()
    }

    /// A line's lowest value in each row, to two decimals, if it is finite.
    #[track_caller]
    fn line(&self, section: &str, title: &str, name: &str) -> Vec<Option<f32>> {
        let plot = self.list("plots").iter().find(|plot| plot["section"] == section && plot["title"] == title);
        let line = plot.and_then(|plot| plot["lines"].as_array()?.iter().find(|line| line["name"] == name));
        let series = line.unwrap_or_else(|| panic!("no such line in {}", self.head["plots"]))["series"].as_u64();
        let rows = self.list("rows").len();
        let planes = &self.planes[7 * rows * series.unwrap() as usize..];
        let low = |row: usize| f32::from_be_bytes([planes[row], planes[rows + row], planes[2 * rows + row], 0]);
        (0..rows).map(low).map(|value| value.is_finite().then_some((value * 100.0).round() / 100.0)).collect()
    }
}

fn recording(mut instance: Instance) -> (TempDir, Instance) {
    let folder = TempDir::new().unwrap();
    instance.record(folder.path().join("run.mcap"), &RecordOptions::new()).unwrap();
    (folder, instance)
}

/// One tick, with these inputs and zeros for the rest.
fn one_tick(pipeline: &Pipeline, inputs: &[(&str, &[f32])]) -> Page {
    let (folder, mut robot) = recording(Instance::new(pipeline).unwrap());
    for (index, port) in pipeline.inputs().iter().enumerate() {
        let given = inputs.iter().find(|input| input.0 == port.short_name);
        robot.write(index, given.map_or(&vec![0.0; port.element_count()][..], |input| input.1)).unwrap();
    }
    robot.step().unwrap();
    robot.stop_recording().unwrap();
    Page::of(&folder, "")
}

#[test]
fn joints_are_matched_by_name_and_a_chunk_shows_its_ends() {
    let chunk = "{name: chunk, kind: target/joint/position,";
    let inputs: [(_, &[f32]); 3] = [("goal", &[0.5, -0.5]), ("slope", &[1.0]), ("joints", &[1.0, 2.0, 3.0])];
    let page = one_tick(&relay_with("{name: chunk,", chunk), &inputs);
    let knee = ["measured", "target", "chunk, first row", "chunk, last row"];
    assert_eq!(knee.map(|name| page.line("positions", "knee", name)[0].unwrap()), [1.0, -0.5, -0.5, 6.5]);
    assert_eq!(["measured", "target"].map(|name| page.line("positions", "hip", name)[0].unwrap()), [3.0, 0.5]);
    assert_eq!(page.line("positions", "neck", "measured"), [Some(2.0)]);
    assert_eq!(page.line("outputs", "seen_joints", "2"), [Some(3.0)]);
    assert_eq!(page.line("inputs", "pose, elements 8 to 13", "1/qw"), [Some(0.0)]);
}

#[test]
fn tilt_comes_from_a_rotation_in_either_order_or_from_gravity() {
    let (sin, cos) = 15_f32.to_radians().sin_cos();
    let tilt = |page: Page| ["tilt", "forward"].map(|name| page.line("base", "Tilt, in degrees", name)[0].unwrap());
    let xyzw = Pipeline::load(data("quadruped")).unwrap();
    assert_eq!(tilt(one_tick(&xyzw, &[("base_rotation", &[0.0, sin, 0.0, cos])])), [30.0; 2]);
    let wxyz = Pipeline::load(data("robot.yaml")).unwrap();
    assert_eq!(tilt(one_tick(&wxyz, &[("base_rotation", &[cos, 0.0, sin, 0.0])])), [30.0; 2]);
    assert_eq!(tilt(one_tick(&relay(), &[("gravity", &[1.0, 0.0, -1.0])])), [45.0; 2]);
}

#[test]
fn a_fast_simulation_is_shown_in_its_own_time() {
    let (folder, mut robot) = recording(Instance::new(&relay_with("frequency: 50", "frequency: 0.01")).unwrap());
    for (input, port) in relay().inputs().iter().enumerate() {
        robot.write(input, &vec![0f32; port.element_count()]).unwrap();
    }
    (0..3).for_each(|_| robot.step().unwrap());
    robot.stop_recording().unwrap();
    assert_eq!(Page::of(&folder, "").times_ms(), [0, 100_000, 200_000]);
    assert_eq!(Page::of(&folder, "--time clock").head["time"], "clock");
}

#[test]
fn a_channel_may_come_late_and_a_part_may_be_chosen() {
    let (folder, mut robot) = recording(instance(&plain()));
    (0..2).for_each(|_| tick(&mut robot, [0.5; 3]).unwrap());
    let mut battery = robot.channel("battery", &["volts"]).unwrap();
    battery.write(&[48.5], None).unwrap();
    (0..2).for_each(|_| tick(&mut robot, [0.5; 3]).unwrap());
    robot.stop_recording().unwrap();

    let page = Page::of(&folder, "--time ticks");
    assert_eq!(page.times_ms(), [0, 20, 40, 60]);
    assert_eq!(page.line("channels", "battery", "volts"), [None, None, Some(48.5), None]);
    assert_eq!(Page::of(&folder, "--time ticks --from 0.02 --to 0.04").times_ms(), [20, 40]);
}

#[test]
fn a_loops_pauses_misses_and_faults_lie_on_one_axis() {
    let (folder, robot) = recording(instance(&plain()));
    let mut rig = Rig::new(robot, LoopOptions::new().latency(ms(5)));
    for count in 0..20 {
        match count {
            3 | 4 => rig.control.inject_compute(ms(if count == 3 { 9 } else { 0 })).unwrap(),
            6 => rig.ask(Request::Pause),
            16 => rig.ask(Request::Resume),
            18 => rig.ask(Request::Trip),
            _ => {}
        }
        let _ = rig.period(0.5);
    }
    rig.control.into_instance().stop_recording().unwrap();

    let page = Page::of(&folder, "");
    let totals = &page.head["totals"];
    assert_eq!(
        (&page.head["time"], &totals["missed_deadlines"], &totals["faults"]),
        (&json!("clock"), &json!(1), &json!(1))
    );
    assert_eq!(page.line("lanes", "", "late").iter().flatten().count(), 1);
    let gaps = page.list("rows").iter().zip(page.times_ms()).filter(|(row, _)| row[5] == 1);
    assert_eq!(gaps.map(|(_, time)| time).collect::<Vec<_>>(), [320]);
    let time_of = |name: &str| &page.list("events").iter().find(|event| event["name"] == name).unwrap()["time_ns"];
    assert_eq!(["pause", "resume", "fault"].map(time_of), [120_000_000, 320_000_000, 360_000_000]);
}

#[test]
fn mistakes_are_explained_and_no_recording_is_written_over() {
    let (folder, mut robot) = recording(instance(&plain()));
    tick(&mut robot, [0.5; 3]).unwrap();
    robot.stop_recording().unwrap();
    let temp = folder.path();
    std::fs::copy(temp.join("run.mcap"), temp.join("other")).unwrap();
    for (line, text) in [
        ("TEMP/run.mcap --output TEMP/run.mcap", "recording"),
        ("TEMP/run.mcap --output TEMP/other", "recording"),
        ("TEMP/run.mcap --output TEMP/absent/page.html", "absent/page.html"),
        ("TEMP/run.mcap --output TEMP/page.html --overlay TEMP/absent", "absent"),
        ("TEMP/run.mcap --output TEMP/page.html --from 5", "no ticks between --from and --to"),
        ("DATA/robot.yaml --output TEMP/page.html", "robot.yaml"),
    ] {
        assert_says(spinal(2, &format!("report {line}"), temp).1, text);
    }
    assert_eq!(std::fs::read(temp.join("run.mcap")).unwrap(), std::fs::read(temp.join("other")).unwrap());
    assert_eq!(std::fs::read_dir(temp).unwrap().count(), 2);
}
