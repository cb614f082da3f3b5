//! A cold compile of an MLIR module beside a warm start from the disk cache, each in a new process.
//!
//! `cargo bench -p taskweft --bench compile`. It needs IREE's compiler and Linux. With `--features iree`
//! it also times a new context up to its kernel being loaded on `cpu:0`.

use std::path::Path;
use std::process::{self, Command};
use std::time::Instant;
use std::{env, fs};

use taskweft::compile::{Compiler, Language};
use taskweft::{BoxError, Context, Kernel, Source};

const MODULE: &str = include_str!("../examples/layers.mlir");
const WARM_STARTS: usize = 5;

/// Prints the seconds that one start takes, and whether it used a compiler.
fn start(target: &str) -> Result<(), BoxError> {
    let begun = Instant::now();
    let seconds = if target.contains(':') {
        let ctx = Context::new()?;
        ctx.place(target)?
            .load(&Kernel::new("matmul").mlir(MODULE))
            .wait()?;
        begun.elapsed().as_secs_f64()
    } else {
        Compiler::new().compile(Language::Mlir, &Source::new(MODULE), target)?;
        begun.elapsed().as_secs_f64()
    };
    let loaded = fs::read_to_string("/proc/self/maps")?.contains("libIREECompiler");
    // The ninth field after the command's name counts the page faults of child processes.
    let status = fs::read_to_string("/proc/self/stat")?;
    let fields = status.rsplit(')').next().unwrap_or_default();
    let had_children = fields.split_whitespace().nth(8) != Some("0");
    println!("{seconds} {}", loaded || had_children);
    Ok(())
}

/// The milliseconds of a start in a new process, and whether it used a compiler.
fn measure(target: &str, cache: &Path) -> Result<(f64, bool), BoxError> {
    let mut command = Command::new(env::current_exe()?);
    let output = command
        .args(["--start", target])
        .env("TASKWEFT_CACHE", cache)
        .output()?;
    let printed = String::from_utf8(output.stdout)?;
    let Some((seconds, compiled)) = printed.trim().split_once(' ') else {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    };
    Ok((seconds.parse::<f64>()? * 1e3, compiled.parse()?))
}

fn compare(target: &str, cache: &Path) -> Result<(), BoxError> {
    let (cold, compiled) = measure(target, cache)?;
    if !compiled {
        return Err("the cold start showed no sign of a compiler".into());
    }
    let mut warm = [0.0; WARM_STARTS];
    for time in &mut warm {
        let (milliseconds, false) = measure(target, cache)? else {
            return Err("a warm start used a compiler".into());
        };
        *time = milliseconds;
    }
    warm.sort_by(f64::total_cmp);
    let warm = warm[WARM_STARTS / 2];
    println!("{target:<8}{cold:>10.0}{warm:>10.2}{:>8.0}", cold / warm);
    Ok(())
}

fn main() -> Result<(), BoxError> {
    if let [_, flag, target] = &env::args().collect::<Vec<String>>()[..]
        && flag == "--start"
    {
        return start(target);
    }
    println!(
        "{:<8}{:>10}{:>10}{:>8}",
        "target", "cold ms", "warm ms", "ratio"
    );
    let place = cfg!(feature = "iree").then_some("cpu:0");
    for target in ["cpu", "sm_80", "gfx942"].into_iter().chain(place) {
        let cache = env::temp_dir().join(format!("taskweft-bench-{}", process::id()));
        fs::create_dir(&cache)?;
        let outcome = compare(target, &cache);
        fs::remove_dir_all(&cache)?;
        outcome?;
    }
    println!("No warm start loaded a compiler or started a process. The goal is a ratio of 50.");
    Ok(())
}
