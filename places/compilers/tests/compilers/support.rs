//! Requests, compilers with caches of their own, and this test program as another process.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::{env, fs, thread};

use taskweft_compilers::compile::*;
use taskweft_places::testing::{or_skip, skip};
use tempfile::TempDir;

pub const MATMUL: &str = include_str!("kernels/matmul.mlir");
pub const FILL: &str = r#"extern "C" __global__ void fill(float* x) { x[threadIdx.x] = 1; }"#;

pub fn request(language: Language, source: &str, target: &str) -> Request {
    Request::new(language, source, "my kernel", target)
}

pub fn cuda(source: &str) -> Request {
    request(Language::Cuda, source, "sm_80")
}

pub fn hip(source: &str) -> Request {
    request(Language::Hip, source, "gfx942")
}

pub fn mlir(source: &str, target: &str) -> Request {
    request(Language::Mlir, source, target)
}

pub fn with_option(mut request: Request, option: &str) -> Request {
    request.options.push(option.into());
    request
}

pub fn uncached() -> Settings {
    Settings {
        cache_folder: None,
        ..Settings::default()
    }
}

pub fn cached_in(folder: &Path) -> Settings {
    Settings {
        cache_folder: Some(folder.into()),
        ..Settings::default()
    }
}

/// A compiler with no cache, or `None` after a skip if the one for this language is not installed.
pub fn installed(language: Language) -> Option<Compiler> {
    let probe = match language {
        Language::Cuda => cuda(""),
        Language::Hip => hip(""),
        _ => mlir("", "cpu"),
    };
    let compiler = Compiler::new(uncached());
    // This option is refused after the search, and before the compiler starts.
    match compiler.compile(&with_option(probe, "\0")) {
        Err(error) if error.kind == CompileErrorKind::Missing => skip(error),
        _ if language == Language::Hip && !*HIPRTC_KNOWS_TARGET => {
            skip("this hiprtc cannot compile for gfx942; ROCm 6 or later can");
        }
        _ => return Some(compiler),
    }
    None
}

static HIPRTC_KNOWS_TARGET: LazyLock<bool> =
    LazyLock::new(|| Compiler::new(uncached()).compile(&hip(FILL)).is_ok());

/// Settings that use the `iree-compile` program, or `None` after a skip.
pub fn by_program() -> Option<Settings> {
    let path = env::var_os("TASKWEFT_IREE_COMPILE").ok_or("TASKWEFT_IREE_COMPILE is not set");
    Some(Settings {
        iree_compile: Some(or_skip(path)?.into()),
        ..uncached()
    })
}

pub fn folder() -> TempDir {
    tempfile::tempdir().unwrap()
}

pub fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    entries.map(|entry| entry.unwrap().path()).collect()
}

pub fn write_script(path: &Path, body: &str) {
    fs::write(path, format!("#!/bin/sh\n{body}\n")).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

/// Where a test runs as its own child: the folder that its parent gave it.
pub fn as_child() -> Option<PathBuf> {
    env::var_os("TASKWEFT_TEST_CHILD").map(PathBuf::from)
}

/// Runs the current test again in another process.
pub fn child(folder: &Path) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
    command.env("TASKWEFT_TEST_CHILD", folder);
    command.stdout(Stdio::null());
    command
}

#[track_caller]
pub fn fails(
    compiler: &Compiler,
    request: &Request,
    kind: CompileErrorKind,
    text: &str,
) -> CompileError {
    let error = compiler.compile(request).map(drop).unwrap_err();
    assert_eq!(error.kind, kind, "{error}");
    assert!(error.to_string().contains(text), "no {text:?} in {error}");
    error
}

pub fn contains(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|w| w == text.as_bytes())
}

/// A real NVRTC 12 with its headers, or `None` after a skip.
pub fn nvrtc_12() -> Option<PathBuf> {
    let path = env::var_os("TASKWEFT_TEST_NVRTC_12").ok_or("TASKWEFT_TEST_NVRTC_12 is not set");
    or_skip(path).map(PathBuf::from)
}
