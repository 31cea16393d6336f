//! The operators against ONNX's own tests, and against ONNX Runtime.

use std::collections::BTreeSet;

use spinal::{Status, Trace};

use crate::{assert_verifies, common, generate, native, replay};

/// No form of any test may give a wrong value, or be called invalid. The manual states how many pass.
#[test]
fn onnx_node_tests_give_no_wrong_value() {
    let Some(folder) = generate("node_tests", &[]) else { return };
    let tests = common::folders(&folder);
    let (mut passed, mut wrong) = (BTreeSet::new(), Vec::new());
    for test in &tests {
        let forms = common::folders(test);
        for form in &forms {
            let outcome = match native().load(form) {
                // A standard operator must not pass for a leftover of another framework.
                Err(error)
                    if error.status() == Status::Unsupported && !error.to_string().contains("no operator of ONNX") =>
                {
                    continue;
                }
                Err(error) => Err(error.to_string()),
                // With no values to compare, reading the trace still checks every type and shape.
                Ok(pipeline) if pipeline.outputs().iter().all(|port| port.element_count() == 0) => {
                    Trace::load(&pipeline, form.join("trace.safetensors")).map(drop).map_err(|error| error.to_string())
                }
                Ok(pipeline) => replay(&pipeline),
            };
            match outcome {
                // With no inputs left, it only shows that constants fold.
                Ok(()) if form.ends_with("00") && forms.len() > 1 => {}
                Ok(()) => drop(passed.insert(test)),
                Err(cause) => wrong.push(format!("{}: {cause}", form.strip_prefix(&folder).unwrap().display())),
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    let claim = format!("{} of the {}", passed.len(), tests.len());
    assert!(include_str!("../../docs/onnx.md").contains(&claim), "docs/onnx.md should say \"{claim}\"");
}

#[test]
fn random_graphs_agree_with_onnx_runtime() {
    let count = std::env::var("SPINAL_RANDOM_GRAPHS").unwrap_or("300".into());
    let Some(folder) = generate("random_graphs", &[&count]) else { return };
    let graphs = common::folders(&folder);
    assert!(graphs.len() * 10 > count.parse::<usize>().unwrap() * 9);
    for graph in graphs {
        assert_verifies(&native(), &graph);
        assert_verifies(&native().portable(true), &graph);
    }
}

#[test]
fn long_sums_large_integers_and_infinities_keep_their_values() {
    let Some(folder) = generate("numerics", &[]) else { return };
    let check = |model: &std::path::PathBuf| {
        let outcome = native().load(model).map_err(|error| error.to_string()).and_then(|pipeline| replay(&pipeline));
        outcome.err().map(|cause| format!("{}: {cause}", model.display()))
    };
    let wrong: Vec<String> = common::folders(&folder).iter().filter_map(check).collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
