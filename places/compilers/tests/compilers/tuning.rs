//! Tuning specs change the output, by every route, and for their own compile only.

use std::thread;

use taskweft_compilers::compile::CompileErrorKind::*;
use taskweft_compilers::compile::*;

use crate::support::*;

fn tuned(request: Request) -> Request {
    Request {
        tuning_spec: Some(include_str!("kernels/tuning_spec.mlir").into()),
        ..request
    }
}

/// The compiled bytes, without the random part of the temporary folder that they mention.
fn output(compiler: &Compiler, request: &Request) -> Vec<u8> {
    let mut bytes = compiler.compile(request).unwrap().bytes.to_vec();
    for end in 0..bytes.len() {
        if bytes[..end].ends_with(b"taskweft-compile-") {
            bytes[end..][..6].fill(0);
        }
    }
    bytes
}

#[test]
fn a_spec_has_one_effect_by_every_route_and_does_not_leak() {
    let (Some(library), Some(program)) = (installed(Language::Mlir), by_program()) else {
        return;
    };
    // A zip's checksums would cover the temporary folder's name.
    let plain = with_option(mlir(MATMUL, "gfx942"), "--iree-vm-emit-polyglot-zip=false");
    let tuned = tuned(plain.clone());
    let (without, with) = (output(&library, &plain), output(&library, &tuned));
    assert!(without != with);

    let program = Compiler::new(program);
    assert!(output(&program, &tuned) == with);
    assert!(output(&program, &plain) == without);

    let in_process = Compiler::new(Settings {
        in_process: true,
        ..uncached()
    });
    assert!(output(&in_process, &tuned) == with);
    assert!(output(&in_process, &plain) == without);
    thread::scope(|scope| {
        for (request, expected) in [(&tuned, &with), (&plain, &without)].repeat(2) {
            scope.spawn(|| assert!(output(&in_process, request) == *expected));
        }
    });
}

#[test]
fn an_ignored_spec_is_reported() {
    for request in [mlir(MATMUL, "sm_80"), cuda(FILL)] {
        if let Some(compiler) = installed(request.language) {
            let warnings = compiler.compile(&tuned(request)).unwrap().warnings;
            assert!(
                warnings[0].contains("tuning spec has no effect"),
                "{warnings:?}"
            );
        }
    }
}

#[test]
fn a_bad_spec_is_an_error() {
    let Some(compiler) = installed(Language::Mlir) else {
        return;
    };
    for target in ["cpu", "gfx942"] {
        let mut request = mlir(MATMUL, target);
        request.tuning_spec = Some("\nnonsense".into());
        fails(&compiler, &request, Rejected, "tuning-spec.mlir:2:1");
    }
    let by_path = with_option(
        mlir(MATMUL, "cpu"),
        "--iree-codegen-tuning-spec-path=spec.mlir",
    );
    fails(&compiler, &by_path, Unsupported, "by its contents");
}
