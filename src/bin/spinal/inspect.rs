//! `spinal inspect`.

use serde_json::Value;

use crate::loading::Loading;
use crate::output::{Output, Table, plain};
use crate::recordings::is_recording;
use crate::{Failure, Result, summary};

/// Show a pipeline's ports, labels, observation, wiring, Warp segments and memory, and whether its tick is real-time
///
/// A description whose models are missing is shown too, as far as it goes. Given an MCAP recording, it sums up the run:
/// its length, faults, missed deadlines and the range of each port.
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    loading: Loading,
}

pub fn main(arguments: &Arguments, output: Output) -> Result {
    let path = &arguments.loading.path;
    if is_recording(path) || path.extension().is_some_and(|extension| extension == "mcap") {
        return summary::main(path, output);
    }
    let json = arguments.loading.options().inspect(path)?;
    let report: Value = serde_json::from_str(&json).map_err(Failure::input)?;
    output.print(&report, || {
        let sections = [
            summary(&report),
            modes(&report["robot"]),
            feeds(&report["robot"]),
            ports("INPUT", &report["inputs"]),
            ports("OUTPUT", &report["outputs"]),
            names(&report),
            observation(&report),
            table(
                ["NODE", "FORMAT", "MODEL"],
                list(&report["nodes"]).map(|node| cells(node, ["name", "format", "model"])),
            ),
            metadata(&report),
            wiring(&report),
            segments(&report["segments"]),
            unhashed(&report),
        ];
        sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
    })
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(", "),
        Value::Number(number) => number.as_f64().unwrap_or_default().to_string(),
        other => other.to_string(),
    }
}

fn cells<const N: usize>(object: &Value, keys: [&str; N]) -> [String; N] {
    keys.map(|key| text(&object[key]))
}

/// Empty if there are no rows.
fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::default();
    table.row(header);
    let mut rows = rows.peekable();
    if rows.peek().is_none() { String::new() } else { rows.fold(&mut table, |table, row| table.row(row)).render() }
}

fn size(bytes: &Value) -> String {
    match bytes.as_f64().unwrap_or_default() {
        bytes @ ..1024.0 => format!("{bytes} B"),
        bytes @ ..1_048_576.0 => format!("{:.1} KiB", bytes / 1024.0),
        bytes => format!("{:.1} MiB", bytes / 1_048_576.0),
    }
}

fn summary(report: &Value) -> String {
    let [rate, missing, causes, steps, device, simd] =
        cells(report, ["frequency_hz", "missing_files", "fallback_operators", "steps", "device", "simd"]);
    let mut table = Table::default();
    table.row(["Rate", &if rate.is_empty() { "not given".into() } else { format!("{rate} Hz") }]);
    if let Some(file) = report["recipe"].as_str() {
        table.row(["Recipe", &format!("from {file}")]);
    }
    let Some(is_real_time) = report["real_time"].as_bool() else {
        return table.row(["Missing", &format!("{missing}; only the description is shown")]).render();
    };
    let [engine] = cells(report, ["fallback_device"]);
    let place = match engine.as_str() {
        _ if device == "cpu" => "",
        "cpu" => " on the CPU, through pinned memory",
        _ => " with its CUDA provider",
    };
    let real_time = match (is_real_time, causes.as_str()) {
        (true, _) => "yes".into(),
        _ if engine.is_empty() => "no: a GPU's driver promises no bound".into(),
        (false, "") => format!("no: it runs in ONNX Runtime{place}"),
        (false, causes) => format!("no: ONNX Runtime runs {causes}{place}"),
    };
    let [weights, arena, feedback] =
        ["weights_bytes", "arena_bytes", "feedback_bytes"].map(|key| size(&report["memory"][key]));
    table.row(["Real-time", &real_time]);
    table.row([
        "Tick",
        &format!("{steps} steps on {device}{}", if simd.is_empty() { simd } else { format!(", {simd}") }),
    ]);
    table.row([
        "Memory",
        &format!("{weights} of shared weights; {arena} for each instance, with {feedback} of feedback"),
    ]);
    table.render()
}

fn modes(robot: &Value) -> String {
    let row = |mode: &Value| {
        let [name, kind, policy, from, then, seconds, held] =
            cells(mode, ["name", "kind", "policy", "from", "then", "seconds", "held_joints"]);
        let notes = [
            (robot["start"] == name, "start".into()),
            (robot["on_fault"] == name, "on_fault".into()),
            (mode["every"].as_u64() > Some(1), format!("runs every {} ticks", mode["every"])),
            (!then.is_empty(), format!("then {then} after {seconds} s")),
            (then.is_empty() && !seconds.is_empty(), format!("takes {seconds} s")),
            (!held.is_empty(), format!("holds {held}")),
        ];
        let notes = Vec::from_iter(notes.into_iter().filter(|note| note.0).map(|note| note.1));
        [name, if policy.is_empty() { kind } else { policy }, from, notes.join("; ")]
    };
    table(["MODE", "IS", "FROM", "NOTES"], list(&robot["modes"]).map(row))
}

fn feeds(robot: &Value) -> String {
    let row = |feed| cells(feed, ["name", "pipeline", "frequency_hz", "max_age", "inputs", "feeds"]);
    table(["FEED", "PIPELINE", "HZ", "MAX AGE", "TAKES", "GIVES"], list(&robot["feeds"]).map(row))
}

fn ports(side: &str, ports: &Value) -> String {
    let row = |port: &Value| {
        let [name, dtype, shape, kind] = cells(port, ["name", "dtype", "shape", "kind"]);
        [name, dtype, format!("[{shape}]"), if port["is_setpoint"] == true { kind + " (setpoint)" } else { kind }]
    };
    if list(ports).all(|port| port["frame"].is_null()) {
        return table([side, "TYPE", "SHAPE", "KIND"], list(ports).map(row));
    }
    let with_frame = |port: &Value| {
        let ([name, dtype, shape, kind], [frame, reference]) = (row(port), cells(port, ["frame", "reference_frame"]));
        let is_plain = reference.is_empty() || reference == frame;
        [name, dtype, shape, kind, if is_plain { frame } else { format!("{frame}, relative to {reference}") }]
    };
    table([side, "TYPE", "SHAPE", "KIND", "FRAME"], list(ports).map(with_frame))
}

/// Each labelled axis. A list of names that was shown already is only referred to.
fn names(report: &Value) -> String {
    let mut rows: Vec<[String; 3]> = Vec::new();
    for port in list(&report["inputs"]).chain(list(&report["outputs"])) {
        for (position, axis) in list(&port["axes"]).enumerate() {
            let [names, period] = cells(axis, ["names", "period_ms"]);
            let label = match rows.iter().find(|row| row[2] == names && names.len() > 40) {
                _ if !period.is_empty() => format!("time, a row every {period} ms"),
                _ if axis["temporal"] == true => "time".into(),
                _ if names.is_empty() => continue,
                Some(earlier) => format!("as {}", earlier[0]),
                None => names,
            };
            rows.push([text(&port["name"]), position.to_string(), label]);
        }
    }
    table(["PORT", "AXIS", "ELEMENTS"], rows.into_iter())
}

fn wiring(report: &Value) -> String {
    let rows = [("data_flow", "same tick"), ("feedback", "next tick")].into_iter().flat_map(|(key, when)| {
        list(&report[key]).map(move |connection| [text(&connection["from"]), text(&connection["to"]), when.into()])
    });
    table(["FROM", "TO", "WHEN"], rows)
}

fn segments(segments: &Value) -> String {
    let show = |segment: &Value| {
        let [node, format, operations] =
            cells(segment, ["node", "capture_format", "operations"]).map(|text| plain(&text));
        let kernels = list(&segment["kernels"]).map(|kernel| cells(kernel, ["name", "module", "threads", "block_dim"]));
        let (kernels, memory) =
            (table(["KERNEL", "MODULE", "THREADS", "BLOCK"], kernels), size(&segment["memory_bytes"]));
        format!("Warp segment in '{node}': {operations} operations, {memory}, capture format {format}\n{kernels}")
    };
    list(segments).map(show).collect::<Vec<_>>().join("\n")
}

/// Which term fills which elements of the model's input.
fn observation(report: &Value) -> String {
    let row = |share: &Value| {
        let [term, source, into, size, ages] = cells(share, ["term", "source", "into", "size", "ages"]);
        let mut ranges: Vec<(u64, u64)> = Vec::new();
        for start in list(&share["starts"]).filter_map(Value::as_u64) {
            let first = ranges.pop_if(|last| last.1 == start).map_or(start, |last| last.0);
            ranges.push((first, start + share["size"].as_u64().unwrap_or_default()));
        }
        let ranges: Vec<String> = ranges.iter().map(|(start, end)| format!("{start}:{end}")).collect();
        [term, source, size, ages, format!("{into}[{}]", ranges.join(", "))]
    };
    table(["TERM", "SOURCE", "SIZE", "AGES", "ELEMENTS"], list(&report["observation"]).map(row))
}

fn metadata(report: &Value) -> String {
    let rows = list(&report["nodes"]).flat_map(|node| {
        let entries = node["metadata"].as_object().into_iter().flatten();
        entries.map(|(key, value)| [text(&node["name"]), key.clone(), text(value)])
    });
    table(["NODE", "METADATA", "VALUE"], rows)
}

fn unhashed(report: &Value) -> String {
    let note = |file| {
        format!(
            "No hash covers {}, so one from another export would load; `spinal verify` would tell.\n",
            plain(&text(file))
        )
    };
    list(&report["unhashed_files"]).map(note).collect()
}
