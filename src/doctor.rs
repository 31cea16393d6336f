//! What this machine offers Spinal, and what each thing that it lacks costs.

use std::fs;
use std::path::Path;

use serde::Serialize;

use crate::backend::cpu::Isa;
use crate::backend::ort;
use crate::backend::{self, Survey};
use crate::scheduling::{self, Setting};

/// A usual priority for a control loop: above interrupt threads, below the kernel's own watchdogs.
const PRIORITY: i32 = 80;
/// Enough for a controller with its libraries and stacks.
const LOCKED_BYTES: usize = 256 << 20;

/// Examines this machine, and returns the JSON of `spinal doctor`.
///
/// It looks for ONNX Runtime as loading does, first at `ort_library`. It starts NVIDIA's driver if there is one, and
/// raises the calling thread's priority for a moment.
///
/// ```
/// # use spinal::*;
/// assert!(doctor(None).contains(r#""name": "preemption""#));
/// ```
pub fn doctor(ort_library: Option<&Path>) -> String {
    let checks = [simd(), onnx_runtime(ort_library), cuda(), priority(), locked_memory(), preemption()];
    format!("{:#}", serde_json::json!({ "version": env!("CARGO_PKG_VERSION"), "checks": checks }))
}

#[derive(Default, Serialize)]
struct Check {
    name: &'static str,
    ok: bool,
    found: String,
    /// The file that was found, or that says so.
    path: Option<String>,
    details: Vec<String>,
    cost: Option<&'static str>,
    remedy: Option<String>,
}

impl Check {
    fn present(name: &'static str, found: impl Into<String>) -> Self {
        Self { name, ok: true, found: found.into(), ..Self::default() }
    }

    fn missing(name: &'static str, found: impl Into<String>, cost: &'static str, remedy: impl Into<String>) -> Self {
        Self { name, found: found.into(), cost: Some(cost), remedy: Some(remedy.into()), ..Self::default() }
    }

    /// From a message that ends in its remedy, as all of Spinal's do.
    fn refused(name: &'static str, message: &str, cost: &'static str) -> Self {
        let (cause, remedy) = message.rsplit_once("; ").unwrap_or((message, "check its installation"));
        Self::missing(name, cause, cost, remedy)
    }

    fn at(self, path: impl AsRef<Path>) -> Self {
        Self { path: Some(path.as_ref().display().to_string()), ..self }
    }
}

fn simd() -> Check {
    let isa = Isa::detect(usize::MAX);
    let found = format!("{} on {}", isa.name(), std::env::consts::ARCH);
    if isa != Isa::PORTABLE {
        return Check::present("simd", found);
    }
    let remedy = "use a processor with AVX2 and FMA, or with NEON; in a virtual machine, pass the host's features on";
    Check::missing("simd", found, "networks run without vector instructions, several times slower", remedy)
}

fn onnx_runtime(library: Option<&Path>) -> Check {
    let cost = "a model with an operator that Spinal does not lower is refused; all others run";
    let found = ort::Settings { library: library.map(Into::into), ..Default::default() }.find();
    match found.and_then(|library| Ok((library.providers()?, library))) {
        Err(error) => Check::refused("onnx_runtime", &error.to_string(), cost),
        Ok((providers, library)) => {
            let mut details = vec![format!("providers: {}", providers.join(", "))];
            if !providers.iter().any(|provider| provider.starts_with("CUDA")) {
                details.push("on a GPU its share of a tick goes through the CPU; onnxruntime-gpu avoids that".into());
            }
            if library.uploads_telemetry() {
                details.push("this version uploads telemetry: start your program with ORT_DISABLE_TELEMETRY=1".into());
            }
            Check { details, ..Check::present("onnx_runtime", &library.version).at(&library.path) }
        }
    }
}

fn cuda() -> Check {
    let cost = "the device `cuda` and CUDA tensors are refused; every pipeline still runs on the CPU";
    match backend::survey() {
        Err(error) => Check::refused("cuda", &error.to_string(), cost),
        Ok(Survey { path, devices, .. }) if devices.is_empty() => {
            Check::missing("cuda", "a driver, but no GPU", cost, "check nvidia-smi and CUDA_VISIBLE_DEVICES").at(path)
        }
        Ok(Survey { driver, path, devices }) => Check { details: devices, ..Check::present("cuda", driver).at(path) },
    }
}

fn priority() -> Check {
    match scheduling::try_priority(PRIORITY) {
        Setting::Refused(message) => {
            Check::refused("priority", &message, "any busy process can delay a tick by milliseconds")
        }
        _ => Check::present("priority", format!("SCHED_FIFO at priority {PRIORITY} is allowed")),
    }
}

fn locked_memory() -> Check {
    let mebibytes = LOCKED_BYTES >> 20;
    match scheduling::try_locking(LOCKED_BYTES) {
        Ok(()) => Check::present("locked_memory", format!("locking {mebibytes} MiB is allowed")),
        Err(cause) => Check::missing(
            "locked_memory",
            format!("locking {mebibytes} MiB was refused: {cause}"),
            "when memory is short, a tick can stall on a page fault",
            scheduling::TO_LOCK_MEMORY,
        ),
    }
}

fn preemption() -> Check {
    const VERSION: &str = "/proc/sys/kernel/version";
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let model = match read("/sys/kernel/realtime").trim() {
        "1" => "PREEMPT_RT".into(),
        _ => preemption_model(&read(VERSION), &read("/sys/kernel/debug/sched/preempt"), &read("/proc/cmdline")),
    };
    let cost = "the kernel's own work can delay a tick, at worst by milliseconds";
    match model.as_str() {
        "PREEMPT_RT" => Check::present("preemption", model),
        _ => {
            let partly = model.starts_with("PREEMPT_DYNAMIC") && !model.ends_with("full");
            let first_step = if partly { "; booting this one with preempt=full goes part of the way" } else { "" };
            let remedy = format!("install a PREEMPT_RT kernel, such as Debian's linux-image-rt{first_step}");
            Check::missing("preemption", model, cost, remedy)
        }
    }
    .at(VERSION)
}

/// From the kernel's version text, and for one that chooses at boot, from its list of modes or its command line.
fn preemption_model(version: &str, modes: &str, command_line: &str) -> String {
    let chosen = modes.split_whitespace().find_map(|mode| mode.strip_prefix('(')?.strip_suffix(')'));
    let asked = command_line.split_whitespace().filter_map(|word| word.strip_prefix("preempt=")).next_back();
    match version.split_whitespace().find(|word| word.starts_with("PREEMPT")) {
        _ if version.is_empty() => "unknown".into(),
        _ if version.contains("PREEMPT RT") => "PREEMPT_RT".into(),
        Some("PREEMPT_DYNAMIC") => format!("PREEMPT_DYNAMIC, mode {}", chosen.or(asked).unwrap_or("unknown")),
        Some(model) => model.into(),
        None => "none, or voluntary".into(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_kind_of_kernel_is_named() {
        let dynamic = "#1 SMP PREEMPT_DYNAMIC Debian 6.1.0";
        for (version, modes, command_line, model) in [
            ("#1 SMP PREEMPT_RT Debian 6.1.0", "", "", "PREEMPT_RT"),
            ("#1 SMP PREEMPT RT Mon Aug 3", "", "", "PREEMPT_RT"),
            ("#1 SMP PREEMPT Tue Aug 1", "", "", "PREEMPT"),
            ("#1 SMP Tue Aug 1", "", "preempt=full", "none, or voluntary"),
            (dynamic, "none (voluntary) full\n", "preempt=full", "PREEMPT_DYNAMIC, mode voluntary"),
            (dynamic, "", "ro preempt=full quiet\n", "PREEMPT_DYNAMIC, mode full"),
            (dynamic, "", "ro", "PREEMPT_DYNAMIC, mode unknown"),
            ("", "", "", "unknown"),
        ] {
            assert_eq!(super::preemption_model(version, modes, command_line), model);
        }
    }
}
