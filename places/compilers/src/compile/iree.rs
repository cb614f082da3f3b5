//! The steps of an MLIR compile, which are the same for IREE's library and its program.
//!
//! IREE prints the source in MLIR's generic form, for us to read its signatures. It lowers the source to
//! `linalg`, and prints that. We add guards and entry points, and it compiles the result.

use std::fs;

use super::sandbox::Sandbox;
use super::{Artifact, CompileError, CompileErrorKind, Request, cpu_options};
use crate::artifact::{family, part};
use crate::mlir::{Module, Prepared, Source, add_plan, prepare, refusals, untested_version};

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

/// Our guards are assertions, which IREE strips when it optimises.
const KEEP_ASSERTIONS: &str = "--iree-opt-strip-assertions=false";
/// Our entry points call plain functions. A build of IREE with no Torch dialect lacks the flag.
const PLAIN_TORCH: &str = "--iree-torch-emit-async-entry-points=false";

const GENERIC: &str = "--mlir-print-op-generic";
const LOCATIONS: &str = "--mlir-print-debuginfo";

/// A stretch of IREE's phases that changes nothing.
const ONLY_PARSE: [&str; 3] = [
    "--compile-from=input",
    "--compile-to=abi",
    "--iree-native-bindings-support=false",
];

/// A device loads a binary once for each kernel in it. IREE takes this only in a process of its own.
const SEPARATE_BINARIES: &str = "--iree-hal-link-executables=false";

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
    let theirs = request.options.iter().filter(|flag| !is_ignored(flag));
    Ok((ours.chain(theirs.cloned()).chain([KEEP_ASSERTIONS.into()])).collect())
}

/// Whether a user's flag would undo one of ours, or change the text that we read.
fn is_ignored(flag: &str) -> bool {
    let name = flag_name(flag);
    [KEEP_ASSERTIONS, PLAIN_TORCH, GENERIC, LOCATIONS]
        .map(flag_name)
        .contains(&name)
        || name.starts_with("mlir-elide-")
        || name == "emit-mlir-bytecode"
}

fn with(flags: &[String], more: &[&str]) -> Vec<String> {
    let more = more.iter().map(|&flag| flag.into());
    flags.iter().cloned().chain(more).collect()
}

fn rejected(message: String) -> CompileError {
    CompileError::new(CompileErrorKind::Rejected, message)
}

fn parse(printed: &[u8]) -> Result<Module<'_>, CompileError> {
    let text = str::from_utf8(printed).map_err(|error| error.to_string());
    (text.and_then(Module::parse))
        .map_err(|why| rejected(format!("IREE's output cannot be read: {why}")))
}

/// Gives the path of the module to compile, and adds IREE's warnings.
fn lower(
    sandbox: &mut Sandbox,
    request: &Request,
    flags: &[String],
    warnings: &mut Vec<String>,
) -> Result<(String, Prepared), CompileError> {
    let file = request.language.source_file();
    let mut path = sandbox.write(file, request.text())?;
    // A model's text is large, so each form is dropped before the next is read.
    let source = {
        let (printed, _) =
            sandbox.compile(&path, &with(&with(&[], &ONLY_PARSE), &[GENERIC, LOCATIONS]))?;
        let mut module = parse(&printed)?;
        let source = Source::read(&mut module, request.text(), file).map_err(rejected)?;
        if source.is_rewritten {
            path = sandbox.print("values.mlir", &module)?;
        }
        source
    };
    let mut flags = with(flags, &["--compile-to=input", GENERIC, LOCATIONS]);
    flags.extend(source.is_torch.then(|| PLAIN_TORCH.into()));
    let (printed, log) = sandbox.compile(&path, &flags)?;
    warnings.push(log);
    let mut module = parse(&printed)?;
    let prepared = prepare(&mut module, &source).map_err(rejected)?;
    Ok((sandbox.print("module.mlir", &module)?, prepared))
}

/// Refuses a strict request for code that is not fully guarded.
pub(super) fn check_strict(request: &Request, unguarded: &str) -> Result<(), CompileError> {
    if request.strict && !unguarded.is_empty() {
        let message = format!("it is not fully guarded, and the source is strict:\n{unguarded}");
        return Err(rejected(message));
    }
    Ok(())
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
    let banner = sandbox.call(&["--version".into()])?;
    let version = banner.split_once("compiler version ");
    let version = version.and_then(|(_, rest)| rest.split_whitespace().next());
    let version = version.unwrap_or("unknown");
    let untested = untested_version(version);
    let mut artifact = build(sandbox, request, flags, keep_plan).map_err(|mut error| {
        error
            .message
            .extend(untested.iter().flat_map(|note| ["; ", note]));
        error
    })?;
    artifact.warnings.extend(untested);
    artifact.parts.insert(part::VERSION.into(), version.into());
    if let Some(kind) = family(&request.target) {
        artifact.warnings.extend(refusals(&artifact, kind));
    }
    Ok(artifact)
}

fn build(
    sandbox: &mut Sandbox,
    request: &Request,
    mut flags: Vec<String>,
    keep_plan: bool,
) -> Result<Artifact, CompileError> {
    let mut artifact = Artifact::default();
    let warnings = &mut artifact.warnings;
    let is_ours = |flag: &str| [KEEP_ASSERTIONS, PLAIN_TORCH].contains(&flag);
    let ignored = request
        .options
        .iter()
        .filter(|flag| is_ignored(flag) && !is_ours(flag));
    warnings.extend(ignored.map(|flag| format!("the option {flag} had no effect")));
    let (mut path, prepared) = lower(sandbox, request, &flags, warnings)?;
    let unguarded = prepared.unguarded.join("\n");
    check_strict(request, &unguarded)?;
    warnings.extend(
        prepared
            .unguarded
            .iter()
            .map(|line| format!("not guarded: {line}")),
    );
    if let (false, Some(import)) = (keep_plan, prepared.imports.first()) {
        let reason = format!("it needs @{import}, which is external");
        warnings.push(format!("`cpu` places will refuse the module: {reason}"));
    }
    artifact.parts.extend([
        (part::SIGNATURES.into(), prepared.signatures.into()),
        (part::PARAMETERS.into(), prepared.parameters.into()),
        (part::UNGUARDED.into(), unguarded.into()),
    ]);

    if keep_plan {
        if sandbox.is_isolated() {
            flags.insert(0, SEPARATE_BINARIES.into());
        }
        let until_plan = with(
            &flags,
            &["--compile-to=executable-targets", GENERIC, LOCATIONS],
        );
        let (plan, log) = sandbox.compile(&path, &until_plan)?;
        artifact.warnings.push(log);
        path = sandbox.write("plan.mlir", &plan)?;
        flags.extend([
            "--compile-from=executable-targets".into(),
            format!("{DUMP_BINARIES}={}", sandbox.path("binaries")),
        ]);
    }
    let (bytes, log) = match keep_plan {
        true => sandbox.compile(&path, &flags),
        false => cpu_options::compile(sandbox, request, &path, &flags),
    }?;
    artifact.bytes = bytes.into();
    artifact.warnings.push(log);
    if keep_plan {
        let plan = sandbox.read("plan.mlir")?;
        add_plan(&mut artifact, parse(&plan)?);
    }
    let binaries = fs::read_dir(sandbox.path("binaries")).into_iter().flatten();
    for name in binaries.filter_map(|file| file.ok()?.file_name().into_string().ok()) {
        let binary = sandbox.read(&format!("binaries/{name}"))?;
        (artifact.parts).insert(format!("{}{name}", part::BINARY), binary.into());
    }
    Ok(artifact)
}
