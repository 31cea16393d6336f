//! Kernels that misbehave, and the memory that a segment keeps.

use std::sync::Mutex;

use spinal::{Action, Element, Guards, Instance, LoadOptions, Pipeline, Status};

use crate::allocations::assert_none_during;
use crate::common;

/// An instance of `warp_hazards`.
struct Robot(Instance);

fn pipeline() -> Pipeline {
    LoadOptions::new().loop_budget(10_000).load(common::data("warp_hazards")).unwrap()
}

impl Robot {
    fn new(pipeline: &Pipeline) -> Self {
        let mut robot = Self(Instance::new(pipeline).unwrap());
        robot.calm();
        robot
    }

    fn calm(&mut self) {
        self.write("index", &[1]);
        self.write("position", &[2.5_f32]);
        self.write("operands", &[7, 2]);
        self.write("limits", &[6_f32, 3.0]);
    }

    fn allow_non_finite(&mut self, port: &str) {
        let mut guards = Guards::new(self.0.pipeline());
        guards.non_finite_input(self.0.pipeline().find_input(port).unwrap(), Action::Off).unwrap();
        self.0.set_guards(&guards).unwrap();
    }

    fn write<T: Element>(&mut self, port: &str, values: &[T]) {
        self.0.write(self.0.pipeline().find_input(port).unwrap(), values).unwrap();
    }

    fn step(&mut self) -> Result<(), Status> {
        assert_none_during(|| self.0.step())
    }

    fn read<T: Element + Default, const N: usize>(&mut self, port: &str) -> [T; N] {
        let mut values = [T::default(); N];
        self.0.read(self.0.pipeline().find_output(port).unwrap(), &mut values).unwrap();
        values
    }

    /// Ticks, and returns the count that the segment keeps.
    fn count(&mut self) -> i32 {
        self.step().unwrap();
        self.read::<i32, 1>("ticks")[0]
    }

    /// The input fails the tick and faults the instance, which a reset makes as good as new.
    #[track_caller]
    fn assert_fails<T: Element>(&mut self, port: &str, values: &[T], words: [&str; 2]) {
        self.write(port, values);
        assert_eq!(self.step(), Err(Status::TickFailed));
        assert!(words.iter().all(|word| self.0.message().contains(word)), "{}", self.0.message());
        self.calm();
        assert_eq!(self.step(), Err(Status::Faulted));
        self.0.reset();
        self.calm();
        assert_eq!((self.count(), self.read("found")), (1, [20.0_f32, 30.0, 0.75, 0.75]));
    }
}

#[test]
fn a_wild_index_fails_the_tick() {
    let mut robot = Robot::new(&pipeline());
    for index in [1_000_000_000, -1_000_000_000, i32::MAX, i32::MIN] {
        robot.assert_fails("index", &[index], ["kernel 'look_up'", "outside its memory"]);
    }
    robot.assert_fails("position", &[1e30_f32], ["kernel 'look_up'", "outside its memory"]);
}

#[test]
fn an_endless_loop_fails_the_tick() {
    let mut robot = Robot::new(&pipeline());
    robot.allow_non_finite("limits");
    robot.assert_fails("limits", &[f32::INFINITY, 3.0], ["kernel 'halve'", "loop budget"]);
    robot.assert_fails("limits", &[6.0, f32::INFINITY], ["'while' around kernel 'settle'", "loop budget"]);
}

#[test]
fn minus_one_is_the_last_element_and_nan_the_first() {
    let mut robot = Robot::new(&pipeline());
    robot.allow_non_finite("position");
    robot.write("index", &[-1]);
    robot.write("position", &[f32::NAN]);
    robot.step().unwrap();
    assert_eq!(robot.read::<f32, 4>("found")[..2], [40.0, 10.0]);
}

#[test]
fn no_division_raises_a_signal() {
    let mut robot = Robot::new(&pipeline());
    for (operands, quotient) in [([7, 0], -1), ([i32::MIN, -1], i32::MIN)] {
        robot.write("operands", &operands);
        robot.step().unwrap();
        assert_eq!(robot.read::<i32, 2>("results")[0], quotient);
    }
}

#[test]
fn a_segments_memory_belongs_to_its_instance() {
    let pipeline = pipeline();
    let (mut first, mut second) = (Robot::new(&pipeline), Robot::new(&pipeline));
    drop(pipeline);
    assert_eq!([first.count(), first.count(), second.count()], [1, 2, 1]);

    let mut snapshot = vec![0; first.0.snapshot_size()];
    first.0.save(&mut snapshot).unwrap();
    first.0.warm();
    assert_eq!([first.count(), first.count()], [3, 4]);
    second.0.restore(&snapshot).unwrap();
    first.0.reset();
    first.calm();
    assert_eq!([first.count(), second.count()], [1, 3]);
}

#[test]
fn printf_goes_to_the_log() {
    struct Lines(Mutex<Vec<String>>);
    impl log::Log for Lines {
        fn enabled(&self, _: &log::Metadata) -> bool {
            true
        }
        fn log(&self, record: &log::Record) {
            self.0.lock().unwrap().push(record.args().to_string());
        }
        fn flush(&self) {}
    }
    static LINES: Lines = Lines(Mutex::new(Vec::new()));
    log::set_logger(&LINES).unwrap();
    log::set_max_level(log::LevelFilter::Info);

    let mut robot = Robot::new(&pipeline());
    robot.write("limits", &[-1.5_f32, 0.0]);
    robot.step().unwrap();
    robot.0.collect();
    let lines = LINES.0.lock().unwrap();
    for wanted in ["limit -1.50 of 2 is negative", "-1.5 1e-06"] {
        assert!(lines.iter().any(|line| line.ends_with(wanted)), "{lines:?}");
    }
}

#[test]
fn an_unknown_instruction_is_refused_with_its_kernel_and_line() {
    let mut model = std::fs::read(common::data("warp_hazards").join("warp.onnx")).unwrap();
    let at = model.windows(8).position(|text| text == b"\tdiv.s32").unwrap();
    model[at..][..4].copy_from_slice(b"\ttxq");
    let start = model.windows(28).position(|text| text == b"//\n// Generated by NVIDIA NV").unwrap();
    let line = model[start..at].split(|&byte| byte == b'\n').count();

    let error = LoadOptions::new().load_from_memory(&[("warp.onnx", &model)]).unwrap_err();
    assert_eq!(error.status(), Status::Unsupported);
    for words in ["kernel 'divide'", &format!("PTX line {line} `txq.s32")] {
        assert!(error.to_string().contains(words), "{error}");
    }
}
