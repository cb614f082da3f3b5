//! The steps of an MLIR compile, which are the same for IREE's library and its program.
//!
//! IREE first prints the source in its regular form. We add an entry point for each public function
//! to that text, and compile the result.

use std::fs;

use super::sandbox::Sandbox;
use super::{Artifact, CompileError, CompileErrorKind, Request, cpu_options};
use crate::artifact::part;
use crate::mlir::add_entry_points;

const TUNING_SPEC: &str = "--iree-codegen-tuning-spec-path";
const DUMP_PHASES: &str = "--dump-compilation-phases-to";
const DUMP_BINARIES: &str = "--iree-hal-dump-executable-binaries-to";

/// Flags that would redirect our outputs, or bring in a file that the cache key does not cover.
const RESERVED: [&str; 7] = [
    "-o",
    "--compile-to",
    "--compile-from",
    "--output-format",
    TUNING_SPEC,
    DUMP_PHASES,
    DUMP_BINARIES,
];

const DEFAULTS: [&str; 3] = [
    "--iree-input-demote-f64-to-f32=false",
    // Debugging data would only point into our temporary files.
    "--iree-vm-bytecode-module-strip-source-map=true",
    "--iree-hal-executable-debug-level=1",
];

/// Flags that serve plans, and that IREE takes only in a process of its own.
const PLAN_FLAGS: [&str; 2] = [
    // A plan has no memory for constants, so they go inside its kernels.
    "--iree-flow-inline-constants-max-byte-length=4194304",
    // A device loads a binary once for each kernel in it.
    "--iree-hal-link-executables=false",
];

fn flag_name(flag: &str) -> &str {
    let name = flag.split('=').next().unwrap_or(flag);
    name.trim_start_matches('-')
}

/// Our flags, but for those that the request gives a value of its own, and then the request's.
fn merge_flags(request: &Request, target: &[String]) -> Result<Vec<String>, CompileError> {
    let given = |flag: &str| (request.options.iter()).any(|o| flag_name(o) == flag_name(flag));
    if let Some(flag) = RESERVED.into_iter().find(|flag| given(flag)) {
        let message = match flag {
            TUNING_SPEC => format!("give a tuning spec by its contents, not by {flag}"),
            _ => format!("the option {flag} is reserved"),
        };
        return Err(CompileError::new(CompileErrorKind::Unsupported, message));
    }
    let ours = target.iter().cloned().chain(DEFAULTS.map(String::from));
    let ours = ours.filter(|flag| !given(flag));
    Ok(ours.chain(request.options.iter().cloned()).collect())
}

/// With `keep_plan`, the artifact also holds what it takes to launch the dispatches ourselves.
pub(super) fn compile(
    sandbox: &mut Sandbox,
    request: &Request,
    target: &[String],
    keep_plan: bool,
) -> Result<Artifact, CompileError> {
    let mut flags = merge_flags(request, target)?;
    if let Some(spec) = &request.tuning_spec {
        let path = sandbox.write("tuning-spec.mlir", spec.as_bytes())?;
        flags.push(format!("{TUNING_SPEC}={path}"));
    }
    let source = sandbox.write(request.language.source_file(), request.text())?;
    let until_input = [&flags[..], &["--compile-to=input".into()]].concat();
    let (regular, early_log) = sandbox.compile(&source, &until_input)?;
    let (module, signatures) = add_entry_points(&String::from_utf8_lossy(&regular));
    let module = sandbox.write("module.mlir", module.as_bytes())?;

    if keep_plan && sandbox.is_isolated() {
        flags.splice(0..0, PLAN_FLAGS.map(String::from));
    }
    if keep_plan {
        flags.extend([
            format!("{DUMP_PHASES}={}", sandbox.path("phases")),
            format!("{DUMP_BINARIES}={}", sandbox.path("binaries")),
        ]);
    }
    let compiled = match keep_plan {
        true => sandbox.compile(&module, &flags),
        false => cpu_options::compile(sandbox, request, &module, &flags),
    };
    let (bytes, log) = compiled.map_err(|error| {
        // These diagnostics point into our text. Those of the source point at the user's lines.
        let again = (error.kind == CompileErrorKind::Rejected)
            .then(|| sandbox.compile(&source, &flags).err());
        again.flatten().unwrap_or(error)
    })?;

    let banner = sandbox.call(&["--version".into()])?;
    let version = banner.split_once("compiler version ");
    let version = version.and_then(|(_, rest)| rest.split_whitespace().next());
    let mut artifact = Artifact {
        bytes: bytes.into(),
        warnings: vec![early_log, log],
        ..Artifact::default()
    };
    artifact.parts.extend([
        (part::TARGET.into(), request.target.clone().into()),
        (part::VERSION.into(), version.unwrap_or("unknown").into()),
        (part::SIGNATURES.into(), signatures.into()),
    ]);
    if keep_plan {
        collect_plan(sandbox, &mut artifact)?;
    }
    Ok(artifact)
}

fn collect_plan(sandbox: &Sandbox, artifact: &mut Artifact) -> Result<(), CompileError> {
    let names = |folder: &str| {
        let files = fs::read_dir(sandbox.path(folder)).into_iter().flatten();
        files.filter_map(|file| file.ok()?.file_name().into_string().ok())
    };
    if let Some(name) = names("phases").find(|name| name.ends_with(".executable-targets.mlir")) {
        let plan = sandbox.read(&format!("phases/{name}"))?;
        artifact.parts.insert(part::PLAN.into(), plan.into());
    }
    for name in names("binaries") {
        let binary = sandbox.read(&format!("binaries/{name}"))?;
        (artifact.parts).insert(format!("{}{name}", part::BINARY), binary.into());
    }
    Ok(())
}
