//! Where compilers are looked for, and what is said when they are not there.

use std::fs;

use taskweft_compilers::compile::CompileErrorKind::*;
use taskweft_compilers::compile::*;

use crate::support::*;

#[test]
fn a_wrong_path_is_named_with_how_to_install() {
    let folder = folder();
    let junk = folder.path().join("junk.so");
    fs::write(&junk, "not a library").unwrap();
    let compiler = Compiler::new(Settings {
        iree_library: Some(folder.path().join("absent.so")),
        nvrtc_library: Some(junk),
        ..uncached()
    });
    let error = fails(&compiler, &mlir(MATMUL, "cpu"), Missing, "absent.so");
    assert!(error.message.contains("pip install iree-base-compiler"));
    let error = fails(&compiler, &cuda(FILL), Missing, "junk.so does not load");
    assert!(error.message.contains("pip install nvidia-cuda-nvrtc"));
}

#[test]
fn a_python_environment_is_searched() {
    if as_child().is_some() {
        let compiler = Compiler::new(uncached());
        let found = "python3.12/site-packages/iree/compiler/_mlir_libs/libIREECompiler";
        fails(&compiler, &mlir(MATMUL, "cpu"), Missing, found);
        return;
    }
    let folder = folder();
    let package = folder
        .path()
        .join("lib/python3.12/site-packages/iree/compiler/_mlir_libs");
    fs::create_dir_all(&package).unwrap();
    let name = format!("libIREECompiler{}", std::env::consts::DLL_SUFFIX);
    fs::write(package.join(name), "").unwrap();
    let mut child = child(folder.path());
    for variable in [
        "TASKWEFT_IREE_LIBRARY",
        "TASKWEFT_IREE_COMPILE",
        "PYTHONPATH",
    ] {
        child.env_remove(variable);
    }
    child.env("VIRTUAL_ENV", folder.path());
    assert!(child.status().unwrap().success());
}
