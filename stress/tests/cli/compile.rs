use std::fs;

use taskweft::compile::{Compiler, Language};
use taskweft::{ErrorKind, Source};
use taskweft_places::testing::{has_c_compiler, skip};

use crate::{assert_refused, report, weft};

#[test]
fn a_source_compiles_from_anywhere_with_its_includes_and_options() {
    let probe = Source::new("").option("\0");
    let error = Compiler::new()
        .compile(Language::Cuda, &probe, "sm_80")
        .unwrap_err();
    if error.kind() == ErrorKind::Unavailable {
        return skip(error);
    }
    let root = tempfile::tempdir().unwrap();
    let source = b"// \xe9t\xe9\n#include \"own.h\"\n#include <far.h>\n\
                   static_assert(OWN + FAR + GIVEN == 6 && __cplusplus == 201402, \"sum\");";
    for (name, text) in [
        ("kernels/sum.cu", &source[..]),
        ("kernels/own.h", b"#define OWN 1"),
        ("headers/far.h", b"#define FAR 2"),
        ("own.h", b"#error this one is only in the working folder"),
    ] {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let compile = |folder: &str, words: &str| {
        let mut command = weft(&format!("compile {words} -D GIVEN=3 --option --std=c++14"));
        command.current_dir(root.path().join(folder));
        command.env("TASKWEFT_CACHE", root.path());
        command
    };
    assert_refused(&mut compile("", "kernels/sum.cu"), "far.h");
    assert_eq!(
        report(&mut compile("", "kernels/sum.cu -I headers"))["cached"],
        false
    );
    let from_its_folder = format!("sum.cu --include {}/headers", root.path().display());
    assert_eq!(
        report(&mut compile("kernels", &from_its_folder))["cached"],
        true
    );
    fs::write(root.path().join("headers/far.h"), "#define FAR 3").unwrap();
    assert_refused(
        &mut compile("", "kernels/sum.cu -Iheaders"),
        "kernels/sum.cu(4)",
    );
}

#[test]
fn wgsl_compiles_for_the_host_with_its_overrides() {
    let root = tempfile::tempdir().unwrap();
    let source =
        "// A group of any size.\noverride n: u32; @compute @workgroup_size(n) fn idle() {}";
    fs::write(root.path().join("idle.wgsl"), source).unwrap();
    let compile = |words: &str| {
        let mut command = weft(&format!("compile idle.wgsl {words}"));
        command
            .current_dir(&root)
            .env("TASKWEFT_CACHE", root.path());
        command
    };
    assert_refused(&mut compile(""), "idle.wgsl:2:");
    assert_refused(
        compile("-D n=8").env("TASKWEFT_CC", "/no/cc"),
        "C compiler is not at /no/cc",
    );
    if !has_c_compiler() {
        return;
    }
    for was_cached in [false, true] {
        let report = report(&mut compile("-D n=8"));
        assert_eq!(report["target"], "cpu");
        assert_eq!(report["cached"], was_cached);
    }
}
