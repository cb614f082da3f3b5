//! The `weft` command.

fn main() -> std::process::ExitCode {
    taskweft_stress::cli::main()
}
