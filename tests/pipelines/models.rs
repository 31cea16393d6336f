//! Bare models: their habits, options, arithmetic and failures.

use spinal::{Action, Guards, Instance, LoadOptions, Pipeline, Status};

use crate::{allocations, assert_refused, assert_verifies, common, habits, native};

fn load(options: LoadOptions, name: &str) -> Option<Result<Pipeline, spinal::Error>> {
    Some(options.load(habits()?.join(format!("{name}.onnx"))))
}

fn start(options: LoadOptions, name: &str) -> Option<Instance> {
    Some(Instance::new(&load(options, name)?.unwrap()).unwrap())
}

fn read<const N: usize>(instance: &mut Instance, output: usize) -> [f32; N] {
    let mut values = [0.0; N];
    instance.read(output, &mut values).unwrap();
    values
}

#[test]
fn real_files_habits_load() {
    let Some(folder) = habits() else { return };
    for model in common::folders(&folder.join("native")) {
        assert_verifies(&native(), &model);
    }
    let ports = |name: &str| {
        let pipeline = Pipeline::load(folder.join("native").join(name)).unwrap();
        pipeline.inputs().iter().chain(pipeline.outputs()).map(|port| port.name.clone()).collect::<Vec<_>>()
    };
    assert_eq!(ports("output_twice"), ["x", "y"]);
    assert_eq!(ports("weights_as_inputs"), ["x", "y"]);
    assert_eq!(ports("odd_names"), ["onnx::Gemm_0", "/actor/out.1"]);
}

#[test]
fn external_weights_load_from_memory_and_must_be_whole() {
    let Some(folder) = habits() else { return };
    let [model, weights] =
        ["model.onnx", "w.bin"].map(|name| std::fs::read(folder.join("native/external_weights").join(name)).unwrap());
    let mut instance =
        Instance::new(&native().load_from_memory(&[("m.onnx", &model), ("w.bin", &weights)]).unwrap()).unwrap();
    instance.write(0, &[1.0f32, 10.0]).unwrap();
    instance.step().unwrap();
    assert_eq!(read(&mut instance, 0), [31.0, 42.0]);

    assert_refused(native().load_from_memory(&[("m.onnx", &model)]), Status::Io, &["m.onnx", "w.bin"]);
    let cut = native().load_from_memory(&[("m.onnx", &model), ("w.bin", &weights[..9])]);
    assert_refused(cut, Status::InvalidFile, &["w.bin", "copy it again"]);
}

#[test]
fn what_is_not_understood_is_refused_by_name() {
    for (name, status, words) in [
        ("unknown_operator", Status::Unsupported, &["unknown_operator.onnx", "local::Levitate", "`auto`"][..]),
        ("unknown_attribute", Status::Unsupported, &["Relu", "ceiling"]),
        ("varying_output", Status::Unsupported, &["NonZero", "depends on the inputs"]),
        ("varying_input", Status::Unsupported, &["'x'", "'steps'", "fixed shapes"]),
        ("recursive", Status::LimitExceeded, &["call themselves"]),
        ("vast_tick", Status::LimitExceeded, &["1025 MiB of working memory", "--arena-limit"]),
        ("long_recurrence", Status::LimitExceeded, &["500000"]),
    ] {
        let Some(result) = load(native(), name) else { return };
        assert_refused(result, status, words);
    }
}

#[test]
fn a_file_past_its_limit_is_refused_unread() {
    for (name, bytes, limit) in [("model.onnx", 2 << 30, "2048 MiB"), ("robot.yaml", 4 << 20, "4 MiB")] {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(name);
        std::fs::File::create(&path).unwrap().set_len(bytes + 1).unwrap();
        assert_refused(native().load(path), Status::LimitExceeded, &[name, limit]);
    }
}

#[test]
fn the_batch_is_one_unless_an_option_sets_it() {
    for (options, batch) in [(native(), 1), (native().batch(3), 3)] {
        let Some(pipeline) = load(options, "accumulate") else { return };
        let pipeline = pipeline.unwrap();
        assert_eq!(pipeline.inputs()[0].shape, [batch, 2]);
        assert_eq!(pipeline.outputs()[0].shape, [1, batch, 2]);
    }
    assert_refused(load(native().batch(3), "scale").unwrap(), Status::InvalidArgument, &["batch", "fixed"]);
}

#[test]
fn feedback_by_option_accumulates_until_reset() {
    let Some(mut instance) = start(native().feedback("h_out", "h_in"), "accumulate") else { return };
    assert_eq!(instance.pipeline().inputs().len(), 1);
    instance.write(0, &[1.0f32, 2.0]).unwrap();
    (0..3).for_each(|_| instance.step().unwrap());
    assert_eq!(read(&mut instance, 0), [3.0, 6.0]);
    instance.reset();
    instance.step().unwrap();
    assert_eq!(read(&mut instance, 0), [1.0, 2.0]);

    assert_refused(load(native().feedback("h", "h_in"), "accumulate").unwrap(), Status::NotFound, &["'h'", "h_out"]);
    assert_refused(
        load(native().feedback("y", "i"), "lookup").unwrap(),
        Status::InvalidArgument,
        &["float32", "int64"],
    );
}

#[test]
fn states_that_trade_places_do_not_overwrite_each_other() {
    let Some(mut instance) = start(native().feedback("c", "a").feedback("d", "b"), "swap") else { return };
    let seen = [1.0f32, 10.0, 100.0].map(|x| {
        instance.write(0, &[x]).unwrap();
        instance.step().unwrap();
        [0, 1].map(|output| read::<1>(&mut instance, output)[0])
    });
    assert_eq!(seen, [[1.0, 0.0], [10.0, 1.0], [101.0, 10.0]]);
}

#[test]
fn a_bad_index_or_divisor_fails_the_tick_without_allocating() {
    let Some(mut instance) = start(native(), "lookup") else { return };
    let mut tick = |index: i64, divisor: i64| {
        instance.write(0, &[index]).unwrap();
        instance.write(1, &[divisor]).unwrap();
        let result = allocations::assert_none_during(|| instance.step());
        (result, read::<1>(&mut instance, 0)[0], instance.message().to_owned())
    };
    assert_eq!(tick(-1, 1).1, 30.0);
    for (index, divisor, cause) in
        [(3, 1, "Gather 'y': index 3"), (i64::MIN, -1, "length 3"), (0, 0, "divided by zero")]
    {
        let (result, held, message) = tick(index, divisor);
        assert_eq!((result, held), (Err(Status::TickFailed), 30.0));
        assert!(message.contains(cause), "{message}");
    }
    assert_eq!(tick(1, 1).1, 20.0);
}

#[test]
fn a_slice_may_move_with_an_input_but_not_shrink() {
    let Some(mut instance) = start(native(), "moving_slice") else { return };
    instance.write(0, &[0.0f32, 1.0, 2.0, 3.0, 4.0]).unwrap();
    for (first, want) in
        [(0i64, Some([0.0, 1.0])), (3, Some([3.0, 4.0])), (-3, Some([2.0, 3.0])), (4, None), (-2, None), (-6, None)]
    {
        instance.write(1, &[first]).unwrap();
        assert_eq!(instance.step().ok().map(|()| read(&mut instance, 0)), want, "from {first}");
    }
}

#[test]
fn denormals_count_as_zero_and_the_callers_mode_returns() {
    let Some(mut instance) = start(native(), "scale") else { return };
    instance.write(0, &[1e-40f32]).unwrap();
    instance.step().unwrap();
    assert_eq!(read(&mut instance, 0), [0.0]);
    assert!(std::hint::black_box(1e-40f32) * 1e30 > 0.0);
}

#[test]
fn activations_are_right_for_every_magnitude() {
    fn sigmoid(x: f64) -> f64 {
        1.0 / (1.0 + (-x).exp())
    }
    // Each with the absolute error that it may have, beside a relative one of a few roundings.
    type Exact = fn(f64) -> f64;
    let exact: [(Exact, f64); 9] = [
        (f64::exp, 2e-38),
        (|x| if x > 0.0 { x } else { x.exp_m1() }, 0.0),
        (sigmoid, 2e-38),
        (|x| if x < -1e3 { 0.0 } else { x * sigmoid(x) }, 2e-36),
        (f64::tanh, 0.0),
        (libm::erf, 3e-7),
        (|x| if x < -1e3 { 0.0 } else { x * libm::erfc(-x / 2f64.sqrt()) / 2.0 }, 5e-7),
        (|x| if x > 100.0 { x } else { x.exp().ln_1p() }, 3e-38),
        (|x| if x < 0.0 { 0.0 } else { x }, 0.0),
    ];
    let magnitudes =
        (0..4090).map(|step| if step < 2000 { step as f32 * 0.055 } else { 1.076f64.powi(step - 2900) as f32 });
    let magnitudes = magnitudes.chain([88.72, 88.73, 1e38, f32::MAX, f32::INFINITY, f32::NAN]);
    let inputs: Vec<f32> = magnitudes.flat_map(|x| [x, -x]).collect();

    for portable in [false, true] {
        let Some(mut instance) = start(native().portable(portable), "activations") else { return };
        let mut guards = Guards::new(instance.pipeline());
        guards.non_finite_input(0, Action::Off).unwrap();
        (0..exact.len()).try_for_each(|output| guards.non_finite_output(output, Action::Off).map(|_| ())).unwrap();
        instance.set_guards(&guards).unwrap();
        for inputs in inputs.chunks(256) {
            instance.write(0, inputs).unwrap();
            instance.step().unwrap();
            for (output, (exact, slack)) in exact.iter().enumerate() {
                for (&x, got) in inputs.iter().zip(read::<256>(&mut instance, output)) {
                    let want = exact(x.into()) as f32;
                    let is_close =
                        f64::from((got - want).abs()) <= slack + 5e-7 * f64::from(want.abs()) && want.is_finite();
                    let name = &instance.pipeline().outputs()[output].name;
                    assert!(
                        got == want || is_close || got.is_nan() && want.is_nan(),
                        "{name}({x:e}) = {got:e}, not {want:e}"
                    );
                }
            }
        }
    }
}
