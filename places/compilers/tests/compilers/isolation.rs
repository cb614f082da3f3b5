//! Crashes, hangs and memory blow-ups of the real compilers end one compile, and leave nothing behind.

use std::path::PathBuf;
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
