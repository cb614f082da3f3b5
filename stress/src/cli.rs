//! The command line: one variant and one match arm for each subcommand.

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::common::{Outcome, Output};

/// Stress tests, benchmarks and conformance checks for the Taskweft runtime.
#[derive(Parser)]
#[command(name = "weft", version)]
#[command(
    after_help = "Exit status: 0 verified, 1 a wrong result, a failed task or a hang, \
                        2 bad input or a missing device or compiler."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON object instead of a table
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    pictures: crate::pictures::Flags,
}

/// Each variant takes its help from the doc comment of its arguments.
#[derive(Subcommand)]
enum Command {
    Bench(crate::bench::Args),
    Call(crate::call::Args),
    #[cfg(feature = "cholesky")]
    Cholesky(crate::cholesky::Args),
    Conform(crate::conform::Args),
    Compile(crate::compile::Args),
    Devices(crate::devices::Args),
    Hardware(crate::hardware::Args),
    Measure(crate::measure::Args),
    Race(crate::race::Args),
    Replay(crate::replay::Args),
}

fn run(command: &Command, output: Output) -> Outcome {
    match command {
        Command::Bench(args) => crate::bench::run(args),
        Command::Call(args) => crate::call::run(args, output),
        #[cfg(feature = "cholesky")]
        Command::Cholesky(args) => crate::cholesky::run(args, output),
        Command::Conform(args) => crate::conform::run(args, output),
        Command::Compile(args) => crate::compile::run(args, output),
        Command::Devices(args) => crate::devices::run(args, output),
        Command::Hardware(args) => crate::hardware::run(args, output),
        Command::Measure(args) => crate::measure::run(args, output),
        Command::Race(args) => crate::race::run(args, output),
        Command::Replay(args) => crate::replay::run(args, output),
    }
}

/// Runs the process's command line. Every context is closed by the time that it returns.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    // SAFETY: no other thread has started yet.
    match unsafe {
        cli.pictures
            .around(|| run(&cli.command, Output::new(cli.json)))
    } {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => ExitCode::from(failure.announce()),
    }
}
