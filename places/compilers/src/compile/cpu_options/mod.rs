//! The options that make IREE's code for `cpu` fast. They give way to the user's.

use super::sandbox::Sandbox;
use super::{CompileError, CompileErrorKind, Request};

const KERNELS: &str = include_str!("kernels.mlir");

/// Compiles a module, and gives the output and the diagnostics.
///
/// IREE fails on some modules with these options that it compiles without them.
pub(super) fn compile(
    sandbox: &mut Sandbox,
    request: &Request,
    module: &str,
    flags: &[String],
) -> Result<(Vec<u8>, String), CompileError> {
    use CompileErrorKind::{Crashed, Rejected};

    let ours = options(sandbox, request)?;
    match sandbox.compile(module, &[&ours, flags].concat()) {
        Err(error) if !ours.is_empty() && matches!(error.kind, Rejected | Crashed) => {
            let (bytes, log) = sandbox.compile(module, flags)?;
            let mut lines = error.diagnostics.lines();
            let cause = lines.find_map(|line| Some(line.split_once("error: ")?.1));
            let warning = format!(
                "the code may be slow, as it compiles only without the default options for speed: {:.200}\n{log}",
                cause.unwrap_or(&error.message)
            );
            Ok((bytes, warning.trim_end().into()))
        }
        outcome => outcome,
    }
}

fn options(sandbox: &mut Sandbox, request: &Request) -> Result<Vec<String>, CompileError> {
    let is_interpreted = request.options.iter().any(|own| own.ends_with("=vmvx"));
    // A tuning spec matches operations as IREE leaves them by itself.
    if is_interpreted || request.tuning_spec.is_some() {
        return Ok(Vec::new());
    }
    let is_free = |topic: &str| {
        let mut names = request
            .options
            .iter()
            .filter_map(|own| own.split('=').next());
        !names.any(|name| name.contains(topic))
    };
    let mut options = vec![
        ("data-tiling", "--iree-opt-experimental-early-data-tiling"),
        ("enable-ukernels", "--iree-llvmcpu-enable-ukernels=all"),
        ("im2col", "--iree-global-opt-use-im2col-for-convs"),
    ];
    // Dynamic extents otherwise mask every store. IREE takes this only in a process of its own.
    if sandbox.is_isolated() {
        options.push(("pproc", "--iree-llvmcpu-vector-pproc-strategy=peel"));
    }
    let options = options.into_iter().filter(|(topic, _)| is_free(topic));
    let mut options: Vec<String> = options.map(|(_, option)| option.into()).collect();

    // These choose another processor, or work on the operations that our kernels replace.
    let topics = [
        "llvmcpu-target",
        "preprocessing",
        "data-tiling",
        "contraction",
    ];
    if let Some(lanes) = lanes().filter(|_| topics.into_iter().all(is_free)) {
        let spec = KERNELS.replace("$LANES", &lanes.to_string());
        let path = sandbox.write("kernels.mlir", spec.as_bytes())?;
        options.push(format!(
            "--iree-preprocessing-transform-spec-filename={path}"
        ));
    }
    Ok(options)
}

/// How many `f32` two vector registers hold, if our kernels suit this processor.
fn lanes() -> Option<usize> {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        return Some(if is_x86_feature_detected!("avx512f") {
            32
        } else {
            16
        });
    }
    None
}
