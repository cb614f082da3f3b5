//! Builds the program that hosts compilers in a child process, for the library to embed.

use std::error::Error;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

/// The starts of the user's flags that say where the target's libraries and linker are. The others do not
/// carry over: a sanitizer has no use here.
const TOOLCHAIN_FLAGS: [&str; 3] = ["--sysroot", "-L", "-Clinker"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src/compile/helper");
    if env::var_os("CARGO_FEATURE_DRIVERS").is_none() {
        return Ok(());
    }
    let folder = env::var("OUT_DIR")?;
    let file = |name: &str| Path::new(&folder).join(name);
    // MinGW would give a name with no extension one of its own.
    let problem = build("link", &file("helper.bin"))?;
    // `cargo check` must pass with no linker for the target, and a build script cannot tell it from a build.
    if problem.is_some() {
        if let Some(errors) = build("metadata", &file("helper.rmeta"))? {
            eprintln!("{errors}");
            return Err("the compiler helper did not build".into());
        }
        fs::write(file("helper.bin"), [])?;
        // No such file is ever made, so each later build tries again.
        println!("cargo::rerun-if-changed={}", file("linked").display());
    }
    Ok(fs::write(file("link-errors"), problem.unwrap_or_default())?)
}

/// Gives the errors, if it fails.
fn build(kind: &str, output: &Path) -> Result<Option<String>, Box<dyn Error>> {
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc
        .args(["src/compile/helper/main.rs", "--edition=2024"])
        .args(["--crate-name=taskweft_helper", "--cap-lints=allow"])
        .args(["-Cpanic=abort", "-Cstrip=symbols", "--target"])
        .arg(env::var("TARGET")?)
        .args(["--emit", kind, "-o"])
        .arg(output);
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    rustc.args(toolchain_flags(&env::var("CARGO_ENCODED_RUSTFLAGS")?));
    if env::var("CARGO_CFG_TARGET_ENV")? == "musl" {
        // A static program cannot load a library.
        rustc.arg("-Ctarget-feature=-crt-static");
    }
    let output = rustc.output()?;
    Ok((!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into()))
}

fn toolchain_flags(encoded: &str) -> Vec<String> {
    let (mut words, mut flags) = (encoded.split('\x1f'), Vec::new());
    while let Some(word) = words.next() {
        flags.push(match word {
            "--sysroot" => format!("{word}={}", words.next().unwrap_or_default()),
            "-C" | "-L" => format!("{word}{}", words.next().unwrap_or_default()),
            _ => word.into(),
        });
    }
    flags.retain(|flag| TOOLCHAIN_FLAGS.iter().any(|start| flag.starts_with(start)));
    flags.retain(|flag| !flag.starts_with("-Clinker-plugin-lto"));
    flags
}
