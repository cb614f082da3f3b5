//! What a source includes is found, and is part of its key.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use taskweft_compilers::compile::CompileErrorKind::Rejected;
use taskweft_compilers::compile::*;
use taskweft_places::testing::or_skip;
use taskweft_places::{Kind, open};

use crate::support::*;

fn write(folder: &Path, name: &str, text: impl AsRef<[u8]>) {
    let path = folder.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

/// A source in `own`, with the include folders `first` and `second`.
fn placed(mut request: Request, root: &Path) -> Request {
    request.folder = Some(root.join("own"));
    request.include_folders = vec![root.join("first"), root.join("second")];
    request
}

/// A key needs only a file in the compiler's place.
fn key(root: &Path, request: &Request) -> Key {
    let library = root.join("toolkit/lib/compiler.so");
    if !library.exists() {
        write(root, "toolkit/lib/compiler.so", "");
    }
    let compiler = Compiler::new(Settings {
        nvrtc_library: Some(library.clone()),
        hiprtc_library: Some(library.clone()),
        iree_library: Some(library),
        ..uncached()
    });
    compiler.prepare(request.clone(), None).unwrap().key()
}

#[test]
fn the_key_follows_each_file_that_may_be_read_and_no_other() {
    let source = "#include \"a.h\"\n#include <vendor.h>\n#include <stdint.h>\n#include NAMED\n\
                  #if __has_include(<optional.h>) || HAS(\"wrapped.h\")\n#endif\n";
    for request in [cuda(source), hip(source)] {
        let root = folder();
        let root = root.path();
        write(
            root,
            "second/a.h",
            "#include \"deep/b.h\"\n#define NAMED \"named.h\"",
        );
        write(
            root,
            "second/deep/b.h",
            "#include \"c.h\"\n#include \"../deep/b.h\"",
        );
        write(root, "toolkit/include/hip/marker", "");
        write(root, "toolkit/include/vendor.h", "#include <inner.h>");
        let mut request = placed(request, root);
        let by_option = format!("-I {}", root.join("by option").display());
        request.options = vec![by_option, "-include".into(), "ahead.h".into()];
        write(root, "by option/unused.h", "");
        let mut keys = vec![key(root, &request)];
        for file in [
            "second/deep/c.h",
            "second/named.h",
            "second/optional.h",
            "second/wrapped.h",
            "second/ahead.h",
            "second/inner.h",
            "second/limits.h",
            "toolkit/include/inner.h",
            "by option/a.h",
            "first/a.h",
            "own/a.h",
        ] {
            // The sizes are equal, and the dates may be.
            for text in ["1", "2"] {
                write(root, file, text);
                let changed = key(root, &request);
                assert!(!keys.contains(&changed), "{file} for {}", request.target);
                keys.push(changed);
            }
        }
        write(root, "first/unrelated.h", "");
        write(root, "own/a.h", "2");
        assert_eq!(Some(&key(root, &request)), keys.last());
        request.include_folders.reverse();
        assert!(!keys.contains(&key(root, &request)));
    }
}

#[test]
fn folders_mean_nothing_to_a_source_with_no_includes() {
    let root = folder();
    let moved = placed(cuda(FILL), root.path());
    assert_eq!(key(root.path(), &cuda(FILL)), key(root.path(), &moved));
}

#[test]
fn a_file_that_an_option_of_iree_names_is_in_the_key() {
    let root = folder();
    let option = format!("--library={}", root.path().join("patterns.mlir").display());
    let request = with_option(mlir(MATMUL, "cpu"), &option);
    let [one, two, again] = ["1", "2", "1"].map(|text| {
        write(root.path(), "patterns.mlir", text);
        key(root.path(), &request)
    });
    assert!(one != two && one == again);
}

#[test]
fn a_pipe_or_a_loop_of_links_does_not_hold_up_the_key() {
    let root = folder();
    let root = root.path();
    write(root, "own/a.h", "#include \"again/a.h\"");
    symlink(".", root.join("own/again")).unwrap();
    let looped = placed(cuda("#include \"a.h\""), root);
    assert_eq!(key(root, &looped), key(root, &looped));
    let made = Command::new("mkfifo").arg(root.join("own/pipe.h")).status();
    assert!(made.unwrap().success());
    let piped = placed(cuda("#include \"pipe.h\""), root);
    assert_ne!(key(root, &piped), key(root, &piped));
}

const MARKED: &str = "extern \"C\" __global__ void MARK() {}\n";

/// Compiles a source that names its kernel by the macro `MARK`, and says whether it was cached.
#[track_caller]
fn gives(compiler: &Compiler, request: &Request, mark: &str) -> bool {
    let artifact = compiler.compile(request).unwrap();
    assert!(contains(&artifact.bytes, mark), "no {mark}");
    artifact.cached
}

#[test]
fn an_edit_or_a_new_header_gives_new_code() {
    let source = format!("#include \"mark.h\"\n{MARKED}");
    for request in [cuda(&source), hip(&source)] {
        if installed(request.language).is_none() {
            continue;
        }
        let parent = folder();
        let root = &parent.path().join(OsStr::from_bytes(b"caf\xe9 \"noir\""));
        let (compiler, request) = (Compiler::new(cached_in(root)), placed(request, root));
        for (file, mark) in [
            ("second/mark.h", "original"),
            ("second/mark.h", "modified"),
            ("own/mark.h", "shadowing"),
        ] {
            write(root, file, format!("#define MARK {mark}"));
            assert!(!gives(&compiler, &request, mark));
            assert!(gives(&compiler, &request, mark));
        }
    }
}

#[test]
fn an_include_that_only_the_compiler_can_follow_is_not_cached() {
    if installed(Language::Cuda).is_none() {
        return;
    }
    let root = folder();
    let source = format!("#define QUOTE(x) #x\n#include QUOTE(mark.h)\n{MARKED}");
    let request = placed(cuda(&source), root.path());
    let compiler = Compiler::new(cached_in(root.path())).remembering();
    for mark in ["original", "modified"] {
        write(root.path(), "first/mark.h", format!("#define MARK {mark}"));
        let artifact = compiler.compile(&request).unwrap();
        assert!(contains(&artifact.bytes, mark) && !artifact.cached);
        assert!(artifact.warnings[0].contains("`#include QUOTE`"));
    }
}

const STANDARD: &str = "assert.h cassert cfloat climits cmath cstddef cstdint cstdio cstdlib cstring \
                        float.h limits.h math.h stdbool.h stddef.h stdint.h stdio.h stdlib.h string.h";

fn including(headers: &str) -> String {
    let lines = headers.split_whitespace();
    lines.map(|name| format!("#include <{name}>\n")).collect()
}

#[test]
fn the_c_library_has_its_types_and_limits() {
    let body = r#"
        struct Pair { char a; double b; };
        static_assert(sizeof(std::uint_least16_t) == 2, "");
        static_assert(sizeof(intptr_t) == sizeof(void*) && int8_t(-1) < 0, "");
        static_assert(UINT32_MAX == uint32_t(-1) && INT64_MAX == int64_t(UINT64_MAX >> 1), "");
        static_assert(INT_MIN + INT_MAX == -1 && SIZE_MAX == size_t(-1) && UINT64_C(1) << 40 > 0, "");
        static_assert(1 + FLT_EPSILON > 1 && 1 + FLT_EPSILON / 2 == 1 && DBL_MAX > FLT_MAX, "");
        extern "C" __global__ void mix(float* x, std::size_t n) {
            assert(n > offsetof(Pair, b));
            x[0] = std::isnan(x[1]) ? INFINITY : std::sqrt(x[1]) * M_PI;
        }"#;
    for (mut request, own) in [
        (cuda(""), "cuda.h cuda_runtime.h"),
        (hip(""), "hip/hip_runtime.h hip/hip_fp16.h"),
    ] {
        if let Some(compiler) = installed(request.language) {
            request.source = (including(own) + &including(STANDARD) + body).into();
            assert_eq!(compiler.compile(&request).unwrap().warnings, [""; 0]);
        }
    }
}

#[test]
fn nvidia_s_headers_are_found_by_each_nvrtc() {
    let headers = "stdint.h cuda_fp16.h cuda_bf16.h cooperative_groups.h cuda/std/cstdint limits.h";
    let source = including(headers)
        + r#"extern "C" __global__ void negate(__half* x, __nv_bfloat16* y, uint64_t n) {
            auto i = cooperative_groups::this_thread_block().thread_rank();
            if (i < n && n < INT_MAX) y[i] = __float2bfloat16(__half2float(__hneg(x[i])));
        }"#;
    let older = nvrtc_12().map(|library| {
        Compiler::new(Settings {
            nvrtc_library: Some(library),
            ..uncached()
        })
    });
    for compiler in installed(Language::Cuda).into_iter().chain(older) {
        let artifact = compiler.compile(&cuda(&source)).unwrap();
        assert!(contains(&artifact.bytes, "negate"));
        assert_eq!(artifact.warnings, [""; 0]);
    }
}

#[test]
fn a_header_that_only_nvidia_s_include_can_be_shadowed() {
    if installed(Language::Cuda).is_none() {
        return;
    }
    let root = folder();
    let request = placed(cuda("#include <cooperative_groups.h>\n"), root.path());
    let compiler = Compiler::new(cached_in(root.path()));
    assert!(!compiler.compile(&request).unwrap().cached);
    write(root.path(), "first/unrelated.h", "");
    assert!(compiler.cached(&request).is_some());
    write(root.path(), "first/nv/target", "#error shadowed");
    fails(&compiler, &request, Rejected, "shadowed");
}

#[test]
fn a_file_as_people_save_it_compiles_or_is_explained() {
    let saved = [b"\xef\xbb\xbf// Stra\xdfe\r\n", FILL.as_bytes()].concat();
    let wide = FILL.encode_utf16().flat_map(u16::to_le_bytes);
    let wide: Vec<u8> = [0xff, 0xfe].into_iter().chain(wide).collect();
    for mut request in [cuda(""), hip("")] {
        if let Some(compiler) = installed(request.language) {
            request.source = saved.clone().into();
            assert!(contains(&compiler.compile(&request).unwrap().bytes, "fill"));
            request.source = wide.clone().into();
            fails(&compiler, &request, Rejected, "UTF-16");
        }
    }
    for request in [cuda("#include \"wide.h\""), hip("#include \"wide.h\"")] {
        if let Some(compiler) = installed(request.language) {
            let root = folder();
            write(root.path(), "own/wide.h", &wide);
            fails(&compiler, &placed(request, root.path()), Rejected, "UTF-16");
        }
    }
}

#[test]
fn headers_may_start_with_a_byte_order_mark() {
    let source = format!("#include \"deep/a.h\"\n#include <once.h>\n{MARKED}");
    let parent = folder();
    for (request, name) in [
        (cuda(&source), &b"plain"[..]),
        (cuda(&source), b"caf\xe9 \"noir\""),
        (hip(&source), b"hip"),
    ] {
        if installed(request.language).is_none() {
            continue;
        }
        let root = &parent.path().join(OsStr::from_bytes(name));
        let (compiler, request) = (Compiler::new(cached_in(root)), placed(request, root));
        let marked = |file, text: &str| write(root, file, format!("\u{feff}{text}\r\n"));
        marked("first/once.h", "#pragma once\r\nstruct Once {};");
        marked(
            "first/deep/a.h",
            "#include \"../once.h\"\r\n#include \"b.h\"",
        );
        write(root, "first/deep/b.h", "#include \"c.h\"");
        for mark in ["original", "modified"] {
            marked("first/deep/c.h", &format!("#define MARK {mark}"));
            assert!(!gives(&compiler, &request, mark));
        }
        marked("first/deep/c.h", "\r\n#error second line");
        let error = fails(&compiler, &request, Rejected, "second line");
        let says = |place| error.diagnostics.contains(place);
        assert!(says("deep/c.h(2)") || says("deep/c.h:2:"), "{error}");
    }
}

#[test]
fn a_marked_header_never_stands_in_for_another_of_its_name() {
    let Some(compiler) = installed(Language::Cuda) else {
        return;
    };
    let root = folder();
    write(root.path(), "first/mark.h", "#define MARK nearer");
    write(root.path(), "second/mark.h", "\u{feff}#define MARK further");
    let mut request = placed(cuda(&format!("#include <mark.h>\n{MARKED}")), root.path());
    gives(&compiler, &request, "nearer");
    request.include_folders.reverse();
    let cause = "second/mark.h starts with a byte order mark";
    fails(&compiler, &request, Rejected, cause);

    // NVIDIA's header includes a file of this name too.
    write(root.path(), "own/cuda_fp16.hpp", "\u{feff}");
    let source = "#include <cuda_fp16.h>\n#include \"cuda_fp16.hpp\"";
    let cause = "own/cuda_fp16.hpp starts with a byte order mark";
    fails(
        &compiler,
        &placed(cuda(source), root.path()),
        Rejected,
        cause,
    );
}

#[test]
fn a_folder_s_name_stays_text() {
    let Some(compiler) = installed(Language::Cuda) else {
        return;
    };
    let (root, name) = (folder(), "a,b -DMARK=option ");
    let header = "#ifndef MARK\n#define MARK header\n#endif";
    write(&root.path().join(name), "mark.h", header);
    let mut request = cuda(&format!("#include <mark.h>\n{MARKED}"));
    request.include_folders.push(root.path().join(name));
    gives(&compiler, &request, "header");
}

#[test]
fn options_from_the_environment_are_in_the_key_with_their_headers() {
    let variable = "HIPRTC_COMPILE_OPTIONS_APPEND";
    if let Some(root) = as_child() {
        let key = key(&root, &hip("#include <a.h>"));
        return fs::write(root.join("key"), key).unwrap();
    }
    let root = folder();
    let root = root.path();
    let keys = [(1, "1"), (2, "1"), (2, "2"), (1, "1")].map(|(number, header)| {
        write(root, "more/a.h", header);
        let options = format!("-DN={number} -I{}", root.join("more").display());
        assert!(
            child(root)
                .env(variable, options)
                .status()
                .unwrap()
                .success()
        );
        fs::read(root.join("key")).unwrap()
    });
    assert!(keys[0] != keys[1] && keys[1] != keys[2] && keys[0] == keys[3]);
}

#[test]
fn diagnostics_and_reproducers_survive_the_folders() {
    let Some(compiler) = installed(Language::Cuda) else {
        return;
    };
    let parent = folder();
    let root = &parent.path().join("two words");
    write(root, "own/a.h", "#include <stdint.h>");
    let request = placed(cuda("#include \"a.h\"\nuint8_t x = unknown;"), root);
    let error = fails(&compiler, &request, Rejected, "\nmy kernel(2)");
    assert!(!error.diagnostics.contains("two"), "{error}");
    let script = error.reproducer.unwrap().write_to(&root.join("again"));
    let said = Command::new("sh")
        .arg(script.unwrap())
        .output()
        .unwrap()
        .stderr;
    assert!(contains(&said, "\"unknown\" is undefined") && !contains(&said, "\"uint8_t\""));
}

#[test]
fn opencl_loaded_with_no_image_finds_the_same_headers() {
    let Some(device) = or_skip(open(Kind::OpenCl, 0, None)) else {
        return;
    };
    let root = folder();
    write(root.path(), "first/mark.h", "#define MARK named");
    let source = "#include <mark.h>\nkernel void MARK(global int* x) {}";
    let request = placed(request(Language::OpenCl, source, "opencl"), root.path());
    let job = Compiler::new(uncached()).prepare(request, Some(device.clone()));
    job.unwrap().load_source(&*device, "named").unwrap();
}
