//! What people's files hold: the corpus's `habits`.

use std::path::PathBuf;

use spinal::{Action, Guards, Instance, LoadOptions, Status, Tolerance, Trace, Values};

use crate::{allocations, assert_refused, assert_verifies, assert_warns, common, inspect, native};

fn habit(name: &str) -> Option<PathBuf> {
    Some(common::corpus()?.join("habits").join(name))
}

#[test]
fn unusual_models_run_natively() {
    let names = "torchscript_history torchscript_lstm torchscript_mlp torchscript_traced sampling_normal \
                 sampling_multinomial ort_fused counted_loop fp16_float_ports lp_norm_zero bicubic_depth int8_static \
                 int8_dynamic";
    for name in names.split(' ') {
        let Some(folder) = habit(name) else { return };
        allocations::assert_none_in_ticks(&assert_verifies(&native(), &folder), &folder.join("trace.safetensors"));
    }
}

#[test]
fn squares_past_float16s_range_do_not_spoil_a_normalisation() {
    let Some(folder) = habit("fp16_overflow") else { return };
    let tolerance = Tolerance { atol: Some(2e-2), ..Tolerance::default() };
    assert!(native().load(folder).unwrap().verify(None, tolerance).unwrap().passed());
}

#[test]
fn what_would_drop_a_robot_is_warned_of() {
    for (name, words) in [
        ("bad_gains", "all zero"),
        ("crossed_names", "order"),
        ("unpaired_state", "--feedback"),
        ("frozen_state", "constant"),
    ] {
        let Some(folder) = habit(name) else { return };
        assert_warns(&native().load(folder).unwrap(), &[words]);
    }
}

#[test]
fn external_weights_are_said_to_have_no_hash() {
    let Some(folder) = habit("stale_external_weights") else { return };
    assert_eq!(inspect(&native(), &folder)["unhashed_files"], serde_json::json!(["policy.onnx.data"]));
    assert!(!native().load(folder).unwrap().verify(None, Tolerance::default()).unwrap().passed());
}

#[test]
fn joint_names_in_the_metadata_label_a_bare_model() {
    let Some(folder) = habit("metadata_names") else { return };
    let pipeline = assert_verifies(&native(), &folder);
    let action = &pipeline.outputs()[0];
    assert_eq!(action.axes.last().unwrap().names.len(), action.element_count());
}

#[test]
fn an_operator_that_no_runtime_has_is_not_sent_to_onnx_runtime() {
    let Some(folder) = habit("leftover_operator") else { return };
    for options in [native(), LoadOptions::new()] {
        assert!(!options.load(&folder).unwrap_err().to_string().contains("`auto`"));
        assert_refused(options.load(&folder), Status::Unsupported, &["convert the model again"]);
    }
}

#[test]
fn guards_stop_the_ticks_whose_inputs_are_implausible() {
    type SetUp = fn(&mut Guards, usize);
    let cases: [(&str, SetUp); 2] = [
        ("quaternion_not_unit", |guards, input| _ = guards.unit_length(input, 0.1, Action::Skip).unwrap()),
        ("huge_finite_input", |guards, input| {
            _ = guards.input_limits(input, Values::All(-1e3), Values::All(1e3), Action::Skip).unwrap()
        }),
    ];
    for (name, set_up) in cases {
        let Some(folder) = habit(name) else { return };
        let pipeline = assert_verifies(&native(), &folder);
        let (mut instance, mut guards) = (Instance::new(&pipeline).unwrap(), Guards::new(&pipeline));
        let is_guarded = |port: &spinal::Port| name == "huge_finite_input" || port.element_count() == 4;
        (0..pipeline.inputs().len())
            .filter(|&nth| is_guarded(&pipeline.inputs()[nth]))
            .for_each(|nth| set_up(&mut guards, nth));
        instance.set_guards(&guards).unwrap();
        let trace = Trace::load(&pipeline, folder.join("trace.safetensors")).unwrap();
        let stopped = (0..trace.ticks()).filter(|&tick| {
            trace.feed(tick, &mut instance).unwrap();
            instance.step().is_err()
        });
        assert!((1..trace.ticks()).contains(&stopped.count()), "{name}");
    }
}
