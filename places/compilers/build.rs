//! Builds the program that hosts compilers in a child process, for the library to embed.

use std::error::Error;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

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
        println!(
            "cargo::warning=the compiler helper did not link, so this build can be checked but not compile kernels"
        );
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
    rustc.args(library_flags(&env::var("CARGO_ENCODED_RUSTFLAGS")?));
    if env::var("CARGO_CFG_TARGET_ENV")? == "musl" {
        // A static program cannot load a library.
        rustc.arg("-Ctarget-feature=-crt-static");
    }
    let output = rustc.output()?;
    Ok((!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into()))
}

/// Those that say where the target's libraries are. No others carry over: a sanitizer has no use here.
fn library_flags(encoded: &str) -> Vec<&str> {
    let (mut words, mut flags) = (encoded.split('\x1f'), Vec::new());
    while let Some(word) = words.next() {
        if ["--sysroot", "-L"].contains(&word) {
            flags.extend([word].into_iter().chain(words.next()));
        } else if word.starts_with("--sysroot=") || word.starts_with("-L") {
            flags.push(word);
        }
    }
    flags
}
