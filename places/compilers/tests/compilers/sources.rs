//! Good and bad sources in each language, with no GPU.

use taskweft_compilers::compile::CompileErrorKind::*;
use taskweft_compilers::compile::*;

use crate::support::*;

fn both_ways(language: Language) -> Vec<Compiler> {
    let in_process = Compiler::new(Settings {
        in_process: true,
        ..uncached()
    });
    installed(language).map_or(Vec::new(), |isolated| vec![isolated, in_process])
}

#[test]
fn cuda_c_gives_a_cubin_or_ptx() {
    for compiler in both_ways(Language::Cuda) {
        let cubin = compiler.compile(&cuda(FILL)).unwrap();
        assert!(cubin.bytes.starts_with(b"\x7fELF") && contains(&cubin.bytes, "fill"));
        assert_eq!((cubin.cached, cubin.warnings), (false, vec![]));
        let ptx = compiler.compile(&request(Language::Cuda, FILL, "compute_80"));
        assert!(contains(&ptx.unwrap().bytes, ".entry fill"));
        fails(&compiler, &cuda("\n\nint x = y;"), Rejected, "my kernel(3)");
        fails(
            &compiler,
            &with_option(cuda(FILL), "--bad"),
            Rejected,
            "--bad",
        );
        fails(&compiler, &cuda("int x;\0"), Rejected, "NUL");
    }
}

#[test]
fn hip_gives_a_code_object() {
    for compiler in both_ways(Language::Hip) {
        let noisy = format!("#warning take care\n{FILL}");
        let artifact = compiler.compile(&hip(&noisy)).unwrap();
        assert!(artifact.bytes.starts_with(b"\x7fELF") && contains(&artifact.bytes, "gfx942"));
        let warning = &artifact.warnings[0];
        assert!(
            warning.starts_with("my kernel:1:2: warning: take care"),
            "{warning}"
        );
        fails(&compiler, &hip("\n\nint x = y;"), Rejected, "my kernel:3:9");
    }
}

#[test]
fn mlir_compiles_for_each_family() {
    let Some(compiler) = installed(Language::Mlir) else {
        return;
    };
    for (target, mark) in [
        ("cpu", "\x7fELF"),
        ("sm_80", ".target sm_80"),
        ("gfx942", "amd-amdhsa"),
    ] {
        let artifact = compiler.compile(&mlir(MATMUL, target)).unwrap();
        assert!(contains(&artifact.bytes, mark), "{target}");
        assert_eq!(artifact.warnings, [""; 0]);
    }
    let newer = compiler.compile(&mlir(MATMUL, "sm_90")).unwrap();
    assert!(contains(&newer.bytes, ".target sm_80") && newer.warnings[0].contains("sm_90"));
}

#[test]
fn invalid_mlir_gives_line_and_column() {
    let unparsable = "func.func @f() {\n  return %nothing : f32\n}";
    // This one parses, and fails in a later phase.
    let unlowerable = "// A comment.\n\n\
        func.func @f(%s: f32) -> tensor<8xf32> {\n\
        %t = tensor.splat %s : tensor<8xf32>\n\
        return %t : tensor<8xf32>\n}";
    let program = by_program().map(Compiler::new);
    for compiler in both_ways(Language::Mlir).into_iter().chain(program) {
        fails(
            &compiler,
            &mlir(unparsable, "cpu"),
            Rejected,
            "my kernel:2:10: ",
        );
        fails(
            &compiler,
            &mlir(unlowerable, "cpu"),
            Rejected,
            "my kernel:4:6: ",
        );
        fails(
            &compiler,
            &with_option(mlir(MATMUL, "cpu"), "--bad"),
            Rejected,
            "bad",
        );
    }
}

#[test]
fn a_target_must_suit_the_language() {
    let compiler = Compiler::new(uncached());
    fails(
        &compiler,
        &request(Language::Cuda, FILL, "gfx942"),
        Unsupported,
        "such as sm_80",
    );
    fails(
        &compiler,
        &request(Language::Hip, FILL, "cpu"),
        Unsupported,
        "such as gfx942",
    );
    fails(
        &compiler,
        &mlir(MATMUL, "opencl"),
        Unsupported,
        "\"opencl\"",
    );
    fails(
        &compiler,
        &mlir(MATMUL, "gfx942 -o x"),
        Unsupported,
        "gfx942 -o x",
    );
}

#[test]
#[cfg(not(feature = "iree-runtime"))]
fn running_mlir_on_the_cpu_names_its_feature() {
    let Some(compiler) = installed(Language::Mlir) else {
        return;
    };
    let artifact = compiler.compile(&mlir(MATMUL, "cpu")).unwrap();
    let device = taskweft_places::open(taskweft_places::Kind::Cpu, 0, None).unwrap();
    let fault = taskweft_compilers::mlir::load(&device, &artifact, "matmul", &Default::default())
        .unwrap_err();
    assert!(fault.message.contains("`iree` feature"), "{fault}");
}
