//! `spinal doctor`.

use std::path::PathBuf;

use serde_json::Value;

use crate::output::{Output, Table};
use crate::{Failure, Result};

/// Show what this machine offers, and what each missing thing costs
///
/// It checks the SIMD level, ONNX Runtime, NVIDIA's driver, real-time permissions and the kernel's preemption model.
/// Spinal runs without any of them, so the exit code is 0 whatever is found.
#[derive(clap::Args)]
pub struct Arguments {
    /// ONNX Runtime's library [default: SPINAL_ORT_LIBRARY, then beside spinal, then the system's]
    #[arg(long, value_name = "FILE")]
    ort_library: Option<PathBuf>,
}

pub fn main(arguments: &Arguments, output: Output) -> Result {
    let report = spinal::doctor(arguments.ort_library.as_deref());
    let report: Value = serde_json::from_str(&report).map_err(Failure::input)?;
    output.print(&report, || {
        let mut table = Table::default();
        for check in report["checks"].as_array().into_iter().flatten() {
            let text = |key: &str| check[key].as_str().unwrap_or_default();
            table.row([title(text("name")), if check["ok"] == true { "ok" } else { "missing" }, text("found")]);
            let labelled = [("where", &check["path"]), ("cost", &check["cost"]), ("remedy", &check["remedy"])];
            let details = check["details"].as_array().into_iter().flatten().map(|detail| ("", detail));
            for (label, line) in
                labelled.into_iter().chain(details).filter_map(|(label, line)| Some((label, line.as_str()?)))
            {
                table.row(["", label, line]);
            }
        }
        table.render()
    })
}

fn title(name: &str) -> &str {
    match name {
        "simd" => "SIMD",
        "onnx_runtime" => "ONNX Runtime",
        "cuda" => "CUDA",
        "priority" => "Real-time priority",
        "locked_memory" => "Locked memory",
        "preemption" => "Preemption",
        other => other,
    }
}
