//! Builds the program that hosts compilers in a child process, for the library to embed.

use std::env;
use std::error::Error;
use std::path::Path;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src/compile/helper");
    if env::var_os("CARGO_FEATURE_DRIVERS").is_none() {
        return Ok(());
    }
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc
        .args(["src/compile/helper/main.rs", "--edition=2024"])
        .args(["--crate-name=taskweft_helper", "--cap-lints=allow"])
        .args(["-Cpanic=abort", "-Cstrip=symbols", "--target"])
        .arg(env::var("TARGET")?)
        .arg("-o")
        .arg(Path::new(&env::var("OUT_DIR")?).join("helper"));
    // Of the user's settings, only those for linking carry over: a sanitizer has no use here.
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    if env::var("CARGO_CFG_TARGET_ENV")? == "musl" {
        // A static program cannot load a library.
        rustc.arg("-Ctarget-feature=-crt-static");
    }
    let output = rustc.output()?;
    if !output.status.success() {
        eprintln!("{}", String::from_utf8_lossy(&output.stderr));
        return Err("the compiler helper did not build".into());
    }
    Ok(())
}
