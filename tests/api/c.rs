//! Real C programs against the real libraries.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use spinal::{Instance, LoadOptions, Pipeline, Tensor, Trace};

use crate::common::{corpus, data, root, skip, succeed};
use crate::probe::{assert_says, spoil_tiny_trace};

/// Cargo's LD_LIBRARY_PATH may lead to a library from an earlier build, so the path in a program must come before it.
const OWN_PATH_FIRST: &str = "-Wl,--disable-new-dtags";

/// Cargo builds the libraries beside the test programs.
pub fn libraries() -> PathBuf {
    std::env::current_exe().unwrap().parent().unwrap().into()
}

pub fn scratch(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("c").join(name);
    std::fs::create_dir_all(&folder).unwrap();
    folder
}

pub fn compiler(name: &str) -> Command {
    compiler_with_header(name, &root().join("include"))
}

fn compiler_with_header(name: &str, include: &Path) -> Command {
    let mut command = Command::new(name);
    command.args(["-Wall", "-Wextra", "-Werror", "-g", "-I"]).arg(include);
    command
}

/// Builds a program against the shared library, which is left out if the program only opens it.
pub fn build(source: &Path) -> PathBuf {
    build_with_header(source, &root().join("include"))
}

pub fn build_with_header(source: &Path, include: &Path) -> PathBuf {
    let program = scratch(source.file_stem().unwrap().to_str().unwrap()).join("program");
    let links = [OWN_PATH_FIRST, "-Wl,--as-needed", "-lspinal", "-lm", "-ldl", "-pthread", "-rdynamic"];
    let folder = libraries().display().to_string();
    succeed(
        compiler_with_header("cc", include)
            .arg(source)
            .arg("-o")
            .arg(&program)
            .args([format!("-L{folder}"), format!("-Wl,-rpath,{folder}")])
            .args(links),
    );
    program
}

fn program(name: &str) -> PathBuf {
    build(&root().join(format!("tests/c/{name}.c")))
}

fn tool(name: &str) -> Option<Command> {
    match Command::new(name).arg("--version").output() {
        Ok(_) => Some(Command::new(name)),
        Err(_) => skip(&format!("{name} is not installed; run scripts/test")),
    }
}

/// The program, under Valgrind if `SPINAL_VALGRIND` is set.
pub fn checked(program: &Path) -> Command {
    if std::env::var_os("SPINAL_VALGRIND").is_none() {
        return Command::new(program);
    }
    let mut command = Command::new("valgrind");
    command.args(["--quiet", "--error-exitcode=99", "--leak-check=full", "--fair-sched=yes"]).arg(program);
    command
}

#[test]
fn the_header_keeps_its_promises() {
    let folder = scratch("contract");
    spoil_tiny_trace(&folder.join("wrong.safetensors"));
    succeed(checked(&program("contract")).arg(data("")).arg(folder));
}

#[test]
fn c_gets_the_fingerprint_and_the_json_that_rust_does() {
    let (options, path) = (LoadOptions::new().portable(true), data("quadruped"));
    let fingerprint = options.load(&path).unwrap().fingerprint().map(|byte| format!("{byte:02x}")).concat();
    let printed = succeed(checked(&program("inspection")).arg(&path));
    assert_eq!(printed, format!("{fingerprint}\n{}", options.inspect(&path).unwrap()));
}

#[test]
fn a_hundred_thousand_ticks_allocate_nothing_and_make_no_system_call() {
    let program = program("ticks");
    for (name, ticks) in [("warp_robot", "100000"), ("quadruped", "100")] {
        if succeed(Command::new(&program).arg(data(name)).arg(ticks)).trim() != "no system call" {
            skip::<()>("this kernel refuses seccomp's strict mode, so only allocations were checked");
        }
    }
}

#[test]
fn a_fresh_threads_failing_tick_allocates_nothing_under_dlopen() {
    let program = program("plugin");
    assert!(!succeed(Command::new("readelf").arg("-d").arg(&program)).contains("libspinal"));
    succeed(Command::new(program).arg(libraries().join("libspinal.so")).arg(data("probe/plain")));
}

#[test]
fn a_second_thread_is_told_that_the_instance_is_busy() {
    succeed(Command::new(program("threads")).arg(data("probe/plain")));
}

#[test]
fn the_loop_works_from_c_and_its_thread_allocates_nothing() {
    succeed(Command::new(program("loop")).args([
        data("probe/plain"),
        data("probe/doubled"),
        scratch("loop").join("loop.mcap"),
    ]));
}

#[test]
fn the_emergency_stop_and_the_loops_thread_keep_their_promises() {
    let program = program("safety");
    let run = |part: &str| succeed(Command::new(&program).arg(part).arg(data("probe")).arg(scratch("safety")));
    for part in ["signals", "instance", "writes", "fork", "floats", "warnings", "calls"] {
        assert_eq!(run(part), "", "{part}");
    }
    if run("seccomp").trim() != "no system call" {
        skip::<()>("this kernel refuses seccomp filters, so the loop's system calls were not checked");
    }
}

#[test]
fn c_gets_the_values_that_were_verified() {
    let (program, inputs) = (program("replay"), scratch("replay").join("inputs"));
    let policies = corpus()
        .into_iter()
        .flat_map(|corpus| ["playground-go1", "unitree-rl-lab-g1"].map(|name| corpus.join("policies").join(name)));
    for folder in ["warp_robot", "tiny", "quadruped"].map(data).into_iter().chain(policies) {
        let pipeline = Pipeline::load(&folder).unwrap();
        assert!(pipeline.verify(None, Default::default()).unwrap().passed());
        let trace = Trace::load(&pipeline, folder.join("trace.safetensors")).unwrap();
        let mut instance = Instance::new(&pipeline).unwrap();
        let (mut fed, mut expected) = (Vec::new(), Vec::new());
        for tick in 0..trace.ticks() {
            (0..pipeline.inputs().len()).for_each(|input| fed.extend_from_slice(trace.input(input, tick).unwrap()));
            trace.feed(tick, &mut instance).unwrap();
            instance.step().unwrap();
            for (output, port) in pipeline.outputs().iter().enumerate() {
                let mut values = vec![0f32; port.element_count()];
                instance.read_tensor(output, &mut Tensor::new_mut(&mut values, &port.shape).unwrap(), false).unwrap();
                expected.extend_from_slice(bytemuck::cast_slice::<_, u8>(&values));
            }
        }
        std::fs::write(&inputs, fed).unwrap();
        let output = Command::new(&program).arg(&folder).stdin(File::open(&inputs).unwrap()).output().unwrap();
        assert!(output.status.success() && output.stdout == expected, "{}", folder.display());
    }
}

#[test]
fn the_examples_build_with_cmake_and_run() {
    let (Some(mut configure), Some(mut make)) = (tool("cmake"), tool("cmake")) else { return };
    let folder = scratch("examples");
    let libraries = format!("-DSPINAL_LIBRARY_DIR={}", libraries().display());
    // Debugging information would make the static links several times slower.
    succeed(
        configure
            .arg("-S")
            .arg(root().join("examples-c"))
            .arg("-B")
            .arg(&folder)
            .args([&libraries, &format!("-DCMAKE_EXE_LINKER_FLAGS=-Wl,-S {OWN_PATH_FIRST}")]),
    );
    succeed(make.arg("--build").arg(&folder).arg("--parallel=2"));
    for (example, pipeline, count, expected) in [
        ("minimal", "tiny", "", "action: "),
        ("controller", "warp_robot", "50", "50 ticks"),
        ("policy_loop", "quadruped", "40", " of 40 updates"),
        ("robot", "robot.yaml", "40", "FL_hip: kp "),
    ] {
        let run = |mut command: Command| assert_says(succeed(command.arg(data(pipeline)).arg(count)), expected);
        run(Command::new(folder.join(format!("{example}_static"))));
        run(checked(&folder.join(example)));
    }
    // On a busy machine the last read may rightly be stale, so there are a few tries.
    let gains = || succeed(Command::new(folder.join("policy_loop")).arg(data("quadruped")).arg("200"));
    assert!((0..10).any(|_| gains().contains("head: kp 0; FL_hip: kp 25")));
    let walks = || succeed(Command::new(folder.join("robot")).arg(data("robot.yaml")).arg("800"));
    assert!((0..10).any(|_| walks().contains("FL_hip: kp 25,")));
    assert!(std::fs::read_to_string(root().join("examples-c/robot.c")).unwrap().lines().count() < 60);
    let failure = Command::new(folder.join("minimal")).arg(data("warp_robot")).output().unwrap();
    assert_eq!(failure.status.code(), Some(1));
    assert_says(String::from_utf8_lossy(&failure.stderr), "takes shape [6], but the tensor has [4]");
}
