//! Crashes, hangs and memory blow-ups end one compile, and leave nothing behind.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use taskweft_compilers::compile::CompileErrorKind::*;
use taskweft_compilers::compile::*;

use crate::support::*;

fn iree_crash() -> Request {
    with_option(mlir(MATMUL, "sm_80"), "--iree-cuda-target=h100")
}

fn assert_repeats(error: &CompileError) {
    let folder = folder();
    let reproducer = error.reproducer.as_ref().unwrap();
    let script = reproducer
        .write_to(&folder.path().join("it's here"))
        .unwrap();
    let run = Command::new("sh")
        .arg(script)
        .env("TMPDIR", folder.path())
        .output();
    assert_eq!(run.unwrap().status.code(), None, "it did not crash again");
}

#[test]
fn a_crash_of_iree_is_an_error() {
    let program = by_program().map(Compiler::new);
    for compiler in installed(Language::Mlir).into_iter().chain(program) {
        assert_repeats(&fails(&compiler, &iree_crash(), Crashed, "SIGSEGV"));
        compiler.compile(&mlir(MATMUL, "sm_80")).unwrap();
    }
}

#[test]
fn crashes_of_hiprtc_are_errors() {
    let Some(compiler) = installed(Language::Hip) else {
        return;
    };
    let unknown_chip = request(Language::Hip, FILL, "gfx9999");
    assert_repeats(&fails(&compiler, &unknown_chip, Crashed, "hiprtc crashed"));
    let calls_a_kernel = r#"
        extern "C" __global__ void inner(int* x) { *x = 1; }
        extern "C" __device__ void disguised(int* x) asm("inner");
        extern "C" __global__ void outer(int* x) { disguised(x); }"#;
    fails(
        &compiler,
        &with_option(hip(calls_a_kernel), "-O0"),
        Crashed,
        "hiprtc crashed",
    );
    compiler.compile(&hip(FILL)).unwrap();
}

/// A source that doubles in size forty times as it is preprocessed.
fn macro_bomb() -> String {
    let nested = format!("{}1{}", "TWICE(".repeat(40), ")".repeat(40));
    format!("#define TWICE(x) x + x\nint n = {nested};")
}

#[test]
fn a_blow_up_meets_the_memory_limit() {
    for request in [cuda as fn(&str) -> Request, hip] {
        if installed(request("").language).is_some() {
            let compiler = Compiler::new(Settings {
                memory_limit: Some(300 << 20),
                time_limit: Duration::from_secs(60),
                ..uncached()
            });
            fails(&compiler, &request(&macro_bomb()), OutOfMemory, "300 MiB");
            compiler.compile(&request(FILL)).unwrap();
        }
    }
}

#[test]
fn a_hang_meets_the_time_limit() {
    if installed(Language::Hip).is_some() {
        let compiler = Compiler::new(Settings {
            time_limit: Duration::from_millis(1500),
            ..uncached()
        });
        let endless =
            hip("constexpr int spin() { while (true) {} return 0; } constexpr int n = spin();");
        let endless = with_option(endless, "-fconstexpr-steps=2000000000");
        fails(&compiler, &endless, TimedOut, "1.5s");
    }
}

/// Stands in for a compiler that hangs, with a child of its own and a temporary file.
fn hanging_compiler(folder: &Path) -> Settings {
    let path = folder.join("iree-compile");
    let script = "cd \"$(dirname \"$0\")\"; touch \"$TMPDIR/litter\"; echo working >&2\n\
                  sleep 100 & echo $$ $! > ids.new; mv ids.new ids; wait";
    write_script(&path, script);
    Settings {
        iree_compile: Some(path),
        ..uncached()
    }
}

fn assert_all_ended(folder: &Path) {
    for id in fs::read_to_string(folder.join("ids"))
        .unwrap()
        .split_whitespace()
    {
        let state = || fs::read_to_string(format!("/proc/{id}/stat"));
        eventually(|| state().map_or(true, |state| state.contains(") Z ")));
    }
}

#[test]
fn a_time_out_ends_the_compilers_children_too() {
    let folder = folder();
    let compiler = Compiler::new(Settings {
        time_limit: Duration::from_secs(2),
        ..hanging_compiler(folder.path())
    });
    fails(&compiler, &mlir(MATMUL, "cpu"), TimedOut, "working");
    assert_all_ended(folder.path());
}

#[test]
fn nothing_outlives_a_killed_application() {
    if let Some(folder) = as_child() {
        let _ = Compiler::new(hanging_compiler(&folder)).compile(&mlir(MATMUL, "cpu"));
        return;
    }
    let (folder, temporary) = (folder(), folder());
    let mut child = child(folder.path())
        .env("TMPDIR", temporary.path())
        .spawn()
        .unwrap();
    eventually(|| folder.path().join("ids").exists());
    assert_eq!(files(temporary.path()).len(), 1);
    child.kill().unwrap();
    child.wait().unwrap();
    assert_all_ended(folder.path());
    assert_eq!(files(temporary.path()), Vec::<PathBuf>::new());
}

#[test]
fn temporary_files_go_after_any_outcome() {
    let (Some(compiler), Some(_)) = (installed(Language::Mlir), installed(Language::Hip)) else {
        return;
    };
    if as_child().is_some() {
        compiler.compile(&mlir(MATMUL, "cpu")).unwrap();
        fails(&compiler, &mlir("nonsense", "cpu"), Rejected, "nonsense");
        fails(&compiler, &iree_crash(), Crashed, "IREE");
        fails(
            &compiler,
            &hip("#pragma clang __debug crash"),
            Crashed,
            "hiprtc",
        );
        return;
    }
    let folder = folder();
    let mut child = child(folder.path());
    child
        .env("TMPDIR", folder.path())
        .current_dir(folder.path());
    assert!(child.status().unwrap().success());
    assert_eq!(files(folder.path()), Vec::<PathBuf>::new());
}
