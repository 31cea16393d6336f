//! `spinal verify`.

use std::path::PathBuf;

use serde_json::json;
use spinal::{Tolerance, WeightType};

use crate::loading::{Loading, WeightName, not_negative};
use crate::output::{Output, Table, spinner};
use crate::recordings::add_notes;
use crate::{Failure, Result};

/// Replay a trace or a recording, and compare the outputs
///
/// A float matches when |got - want| <= atol + rtol * |want|; integers and booleans match exactly. A recording from
/// `spinal run --record` must match bit for bit, unless a tolerance is given.
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    loading: Loading,
    /// A safetensors trace or an MCAP recording [default: trace.safetensors beside the pipeline]
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// The relative tolerance [default: 1e-4; 2e-3 for float16; 5e-3 with --weights int16]
    #[arg(long, value_name = "X", value_parser = not_negative)]
    rtol: Option<f64>,
    /// The absolute tolerance [default: 1e-4; 2e-3 for float16; 5e-3 with --weights int16]
    #[arg(long, value_name = "X", value_parser = not_negative)]
    atol: Option<f64>,
}

pub fn main(arguments: &Arguments, output: Output) -> Result {
    let tolerance = Tolerance { rtol: arguments.rtol, atol: arguments.atol };
    let (pipeline, spinner) = (arguments.loading.load()?, spinner("replaying"));
    let report = pipeline.verify(arguments.trace.as_deref(), tolerance)?;
    drop(spinner);
    // What narrow weights cost is how far they leave the trace, beside how far wide ones do.
    let mut f32_error = None;
    if arguments.loading.weights == WeightName::Int16 {
        let wide = arguments.loading.options().weights(WeightType::F32).load(&arguments.loading.path)?;
        f32_error = Some(wide.verify(arguments.trace.as_deref(), tolerance)?.max_error);
    }
    let mismatch = report.mismatch.as_ref();
    let json = json!({
        "passed": report.passed(),
        "ticks": report.ticks,
        "values": report.values,
        "max_error": report.max_error,
        "max_error_with_f32": f32_error,
        "mismatch": mismatch.map(|it| {
            json!({ "tick": it.tick, "port": it.port, "element": it.element, "got": it.got, "want": it.want })
        }),
        "failure": report.failure,
        "notes": report.notes,
    });
    output.print(&json, || {
        let mut table = Table::default();
        table.row(["result", if report.passed() { "passed" } else { "FAILED" }]);
        table.row(["compared", &format!("{} values in {} ticks", report.values, report.ticks)]);
        table.row(["largest error", &format!("{:.2e}", report.max_error)]);
        if let Some(error) = f32_error {
            table.row(["with f32 weights", &format!("{error:.2e}")]);
        }
        add_notes(&mut table, &report.notes);
        table.render()
    })?;
    mismatch
        .map(|mismatch| format!("mismatch at {mismatch}"))
        .or(report.failure)
        .map_or(Ok(()), |problem| Err(Failure::outcome(problem)))
}
