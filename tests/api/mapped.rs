//! Slices in the robot's own order and type, with no `unsafe`.
#![forbid(unsafe_code)]

use std::sync::mpsc;

use spinal::{Callbacks, Clock, Inputs, Loop, LoopOptions, MappedPort, Mapping, Outputs, Pipeline, Sampling, Status};

use crate::allocations::assert_none_during;
use crate::probe::*;

const MEASURED: [f64; 4] = [3.0, f64::NAN, 1.0, 2.0];

fn joints() -> Mapping {
    Mapping::new().names(["ankle", "head", "hip", "knee"]).convert(true)
}

fn ports(pipeline: &Pipeline) -> [MappedPort; 3] {
    let output = |name| joints().output(pipeline, name).unwrap();
    [joints().input(pipeline, "position").unwrap(), output("target"), output("chunk")]
}

fn manual() -> LoopOptions {
    LoopOptions::new().clock(Clock::Manual)
}

#[test]
fn an_instance_reorders_and_converts_without_allocating() {
    let pipeline = plain();
    let (mut robot, [position, target, chunk]) = (instance(&pipeline), ports(&pipeline));
    let (mut targets, mut rows) = ([-1.0f64; 4], [-1i16; 16]);
    assert_none_during(|| {
        assert_eq!(robot.read_mapped(&target, &mut targets), Err(Status::NotReady));
        robot.write_mapped(&position, &MEASURED).and_then(|()| robot.step()).unwrap();
        robot.read_mapped(&target, &mut targets).and_then(|()| robot.read_mapped(&chunk, &mut rows)).unwrap();
    });
    assert_eq!(read(&mut robot, TARGET), [1.0, 2.0, 3.0]);
    assert_eq!(targets, [3.0, -1.0, 1.0, 2.0]);
    assert_eq!(rows, [3, -1, 1, 2, 4, -1, 2, 3, 5, -1, 3, 4, 6, -1, 4, 5]);
}

#[test]
fn a_misfit_is_refused_with_its_cause_and_writes_nothing() {
    let pipeline = plain();
    let (mut robot, [position, target, _]) = (instance(&pipeline), ports(&pipeline));
    let [foreign, ..] = ports(&doubled());
    let exact = joints().convert(false).input(&pipeline, "position").unwrap();
    for (port, values, status, words) in [
        (&position, &MEASURED[..3], Status::TensorMismatch, "mapped to 4 values, not 3"),
        (&exact, &MEASURED, Status::TensorMismatch, "is float32, but the values are float64"),
        (&target, &MEASURED, Status::InvalidArgument, "is an output; pass an input"),
        (&foreign, &MEASURED, Status::InvalidArgument, "another pipeline"),
    ] {
        assert_eq!(assert_none_during(|| robot.write_mapped(port, values)), Err(status));
        assert_says(robot.message(), words);
    }
    assert_eq!(robot.step(), Err(Status::Unbound));
    assert_says(Mapping::new().names(["hip"]).input(&pipeline, "position").unwrap_err(), r#"["knee", "ankle"]"#);
    assert_says(joints().output(&pipeline, "position").unwrap_err(), "there is no output 'position'");
}

#[test]
fn a_loops_writer_and_reader_take_them() {
    let control = Loop::new(instance(&plain()), &manual()).unwrap();
    let [position, target, chunk] = ports(control.pipeline());
    let (mut writer, mut reader) = (control.writer(&[position.index()]).unwrap(), control.reader().unwrap());
    let (mut targets, mut row) = ([0f32; 4], [0f64; 4]);
    assert_none_during(|| writer.write_mapped(&position, &MEASURED).and_then(|()| writer.commit(None))).unwrap();
    assert_eq!(reader.get_row_mapped(&chunk, &mut row), Err(Status::NotReady));
    control.advance(ms(10)).unwrap();
    assert_none_during(|| {
        reader.sample(chunk.index(), None, &Sampling::new()).unwrap();
        reader.get_mapped(&target, &mut targets).and_then(|()| reader.get_row_mapped(&chunk, &mut row)).unwrap();
    });
    assert_eq!((targets, row), ([3.0, 0.0, 1.0, 2.0], [4.0, 0.0, 2.0, 3.0]));
    assert_eq!(reader.get_row_mapped(&target, &mut row), Err(Status::InvalidArgument));

    let mut other = control.writer(&[GAIN]).unwrap();
    assert_eq!(other.write_mapped(&position, &MEASURED), Err(Status::InvalidArgument));
    assert_says(other.message(), "not this writer's");
}

#[test]
fn callbacks_keep_them_across_a_swap() {
    struct Driver([MappedPort; 3], mpsc::Sender<[f64; 4]>);
    impl Callbacks for Driver {
        fn latch(&mut self, inputs: &mut Inputs<'_>) -> bool {
            inputs.write_mapped(&self.0[0], &MEASURED).is_ok()
        }

        fn release(&mut self, outputs: &mut Outputs<'_>) {
            let mut targets = [0.0; 4];
            outputs.read_mapped(&self.0[1], &mut targets).unwrap();
            self.1.send(targets).unwrap();
        }
    }
    let (pipeline, (sender, released)) = (plain(), mpsc::channel());
    let control = Loop::with_callbacks(instance(&pipeline), &manual(), Driver(ports(&pipeline), sender)).unwrap();
    control.advance(ms(20)).unwrap();
    control.swap(instance(&doubled())).unwrap();
    control.advance(ms(20)).unwrap();
    assert_eq!(released.try_iter().collect::<Vec<_>>(), [[3.0, 0.0, 1.0, 2.0], [6.0, 0.0, 2.0, 4.0]]);
}
