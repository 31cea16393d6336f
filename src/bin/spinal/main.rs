//! The `spinal` command.

mod bench;
mod cold;
mod compare;
mod doctor;
mod export;
mod init;
mod inputs;
mod inspect;
mod loading;
mod modes;
mod output;
mod pairing;
mod profile;
mod recordings;
mod repair;
mod replay;
mod report;
mod run;
mod summary;
mod verify;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use spinal::Status;

use crate::output::{Output, plain};

/// Runs LEAPP robot pipelines, Warp segments included, in a fixed-latency control loop.
#[derive(Parser)]
#[command(name = "spinal", version, after_help = EXIT_CODES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Print JSON instead of a table
    #[arg(long, global = true, display_order = 100)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    Inspect(inspect::Arguments),
    Init(init::Arguments),
    Verify(verify::Arguments),
    Run(run::Arguments),
    Bench(bench::Arguments),
    Profile(profile::Arguments),
    Report(report::Arguments),
    Compare(compare::Arguments),
    Replay(replay::Arguments),
    Export(export::Arguments),
    Repair(repair::Arguments),
    Doctor(doctor::Arguments),
}

const EXIT_CODES: &str = "Exit codes:
  0   success
  1   a mismatch, or a failed tick
  2   bad input or usage
  77  the device that was asked for is absent";

/// Why the command ends with an exit code other than 0.
#[derive(Debug)]
struct Failure {
    code: u8,
    message: String,
}

type Result<T = (), E = Failure> = std::result::Result<T, E>;

impl Failure {
    /// A mismatch, or a failed tick.
    fn outcome(message: impl ToString) -> Self {
        Self { code: 1, message: message.to_string() }
    }

    /// Bad input or usage.
    fn input(message: impl ToString) -> Self {
        Self { code: 2, message: message.to_string() }
    }
}

impl From<spinal::Error> for Failure {
    fn from(error: spinal::Error) -> Self {
        match error.status() {
            Status::NoDevice => Self { code: 77, message: error.to_string() },
            Status::TickFailed | Status::DeviceFault => Self::outcome(error),
            _ => Self::input(error),
        }
    }
}

fn main() -> ExitCode {
    let started = cold::Start::now();
    // SAFETY: no other thread exists yet. ONNX Runtime reads this when it starts.
    unsafe { std::env::set_var("ORT_DISABLE_TELEMETRY", "1") };
    let arguments = Arguments::parse();
    output::log_to_stderr();
    let output = Output { json: arguments.json };
    let result = match arguments.command {
        Command::Inspect(arguments) => inspect::main(&arguments, output),
        Command::Init(arguments) => init::main(&arguments, output),
        Command::Verify(arguments) => verify::main(&arguments, output),
        Command::Run(arguments) => run::main(&arguments, output),
        Command::Bench(arguments) => bench::main(&arguments, output, started),
        Command::Profile(arguments) => profile::main(&arguments, output),
        Command::Report(arguments) => report::main(&arguments, output),
        Command::Compare(arguments) => compare::main(&arguments, output),
        Command::Replay(arguments) => replay::main(&arguments, output),
        Command::Export(arguments) => export::main(&arguments, output),
        Command::Repair(arguments) => repair::main(&arguments, output),
        Command::Doctor(arguments) => doctor::main(&arguments, output),
    };
    result.map_or_else(
        |failure| {
            output::complain("error", &plain(&failure.message));
            failure.code.into()
        },
        |()| ExitCode::SUCCESS,
    )
}
