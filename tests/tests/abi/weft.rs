//! Has a C++ compiler compare the calls that `weft measure` makes itself, and all those of OpenCL,
//! with the vendors' headers.

use std::path::Path;

use taskweft_places::opencl::{api as opencl, extension};

use crate::headers::run;
use crate::paths;

#[allow(dead_code)]
#[path = "../../../stress/src/measure/calls.rs"]
mod calls;

/// An argument converts only to the C types that are passed as its Rust type is.
const PRELUDE: &str = r#"
#include <type_traits>
template <class T> constexpr char kind =
    std::is_same_v<T, double*> ? 'w' : std::is_same_v<T, const double*> ? 'r' : sizeof(T) == 4 ? '4' : '8';
template <char K> struct Argument {
    template <class T, std::enable_if_t<std::is_scalar_v<T> && kind<T> == K, int> = 0> operator T() const;
};
"#;

type Calls = &'static [(&'static [&'static str], &'static [&'static str])];

fn kind(rust: &str) -> char {
    match &*rust.replace(' ', "") {
        "*mutf64" => 'w',
        "*constf64" => 'r',
        "i32" | "u32" => '4',
        _ => '8',
    }
}

/// Checks a vendor's name for each call, and the constants that start with `prefix`.
fn program(includes: &str, tables: &[(Calls, usize)], prefix: &str) -> String {
    let mut source = format!("{includes}\n{PRELUDE}");
    for &(calls, vendor) in tables {
        for (names, types) in calls {
            let argument = |rust: &&str| format!("Argument<'{}'>()", kind(rust));
            let arguments: Vec<String> = types[1..].iter().map(argument).collect();
            let call = format!("{}({})", names[vendor], arguments.join(", "));
            source += &format!(
                "static_assert(kind<decltype({call})> == '{}');\n",
                kind(types[0])
            );
        }
    }
    for (name, value) in (calls::CONSTANTS.iter())
        .chain(opencl::CONSTANTS)
        .filter(|(name, _)| name.starts_with(prefix))
    {
        source += &format!("static_assert({name} == {value});\n");
    }
    source + "int main() {}\n"
}

fn check(name: &str, folders: &[impl AsRef<Path>], source: &str) {
    for folder in folders {
        if let Err(said) = run(name, folder.as_ref(), source) {
            panic!("{}:\n{said}", folder.as_ref().display());
        }
    }
}

#[test]
fn the_drivers_calls_match_their_headers() {
    let tables = [(calls::Gpu::CALLS, 0), (calls::Cuda::CALLS, 0)];
    let source = program("#include <cuda.h>", &tables, "CU_");
    check("weft-cuda", &paths("TASKWEFT_ABI_CUDA_INCLUDES"), &source);

    let includes = "#define __HIP_PLATFORM_AMD__\n#include <hip/hip_runtime_api.h>";
    let source = program(
        includes,
        &[(calls::Gpu::CALLS, 1), (calls::Hip::CALLS, 0)],
        "hip",
    );
    check("weft-hip", &paths("TASKWEFT_ABI_HIP_INCLUDES"), &source);

    let includes = "#define CL_TARGET_OPENCL_VERSION 120\n#include <CL/cl.h>";
    let source = program(includes, &[(opencl::Api::CALLS, 0)], "CL_");
    check("opencl", &["/usr/include"], &source);
}

#[test]
fn the_back_ends_command_buffers_match_an_old_header_and_a_new_one() {
    let mut includes = "#define CL_TARGET_OPENCL_VERSION 300\n#define CL_ENABLE_BETA_EXTENSIONS\n\
                        #include <CL/cl_ext.h>\n"
        .to_owned();
    for (name, value) in extension::CONSTANTS {
        includes += &format!("static_assert({name} == {value});\n");
    }
    let source = program(&includes, &[(extension::Calls::CALLS, 0)], "CL_MEM_");
    let current = paths("TASKWEFT_TOOLS")[0].join("pocl/include");
    check(
        "command-buffers",
        &["/usr/include".into(), current],
        &source,
    );
}

#[test]
fn the_libraries_calls_match_their_headers_and_a_wrong_one_does_not() {
    let includes = "#include <cublas_v2.h>\n#include <cusolverDn.h>";
    let folders = paths("TASKWEFT_ABI_CUBLAS_INCLUDES");
    let tables = [(calls::Cublas::CALLS, 0), (calls::Cusolver::CALLS, 0)];
    check(
        "weft-cublas",
        &folders,
        &program(includes, &tables, "CUBLAS_"),
    );

    let swapped: Calls = &[(
        &["cusolverDnDpotrf_bufferSize"],
        &["i32", "Raw", "i32", "*mut f64", "i32", "i32", "*mut i32"],
    )];
    let source = program(includes, &[(swapped, 0)], "CUBLAS_");
    let said = run("weft-wrong", &folders[0], &source).unwrap_err();
    assert!(said.contains("cusolverDnDpotrf_bufferSize"), "{said}");
}
