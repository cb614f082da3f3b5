//! The lines in which the dialects of C differ.

use taskweft_places::Kind;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Dialect {
    Host,
    CudaAndHip,
    OpenCl,
}

impl Dialect {
    /// wgpu runs no C, but accepts the kernels that the other GPUs do.
    pub fn of(kind: Kind) -> Self {
        match kind {
            Kind::Cpu => Self::Host,
            Kind::Cuda | Kind::Hip | Kind::Wgpu => Self::CudaAndHip,
            Kind::OpenCl => Self::OpenCl,
        }
    }
}

const HOST: &str = "\
typedef long long i64;
typedef unsigned long long u64;
#define FUNCTION static inline
#define CONSTANT static const
#define GLOBAL
#define LOCAL
#define MATH_f32(name) __builtin_##name##f
#define MATH_f64(name) __builtin_##name
#define LARGER(T) max_##T
#define ONES_32 __builtin_popcount
#define ONES_64 __builtin_popcountll
#define LEADING_32 __builtin_clz
#define LEADING_64 __builtin_clzll
";

const CUDA_AND_HIP: &str = "\
typedef long long i64;
typedef unsigned long long u64;
#define FUNCTION static __device__ inline
#define CONSTANT static __device__ const
#define GLOBAL
#define LOCAL
#define MATH_f32(name) name##f
#define MATH_f64(name) name
#define LARGER(T) max_##T
#define ONES_32 __popc
#define ONES_64 __popcll
#define LEADING_32 __clz
#define LEADING_64 __clzll
";

/// Oclgrind cannot run what LLVM makes of our own `abs`, and that of PoCL 7 is wrong for the least integer.
/// Oclgrind also ignores `-w`, and would print that there are warnings.
const OPENCL: &str = "\
#ifdef __clang__
#pragma clang diagnostic ignored \"-Weverything\"
#endif
#if defined(__EMBEDDED_PROFILE__) && !defined(cles_khr_int64)
#error WGSL needs 64-bit integers (cles_khr_int64), which this place lacks
#endif
typedef long i64;
typedef unsigned long u64;
#define FUNCTION static inline
#define CONSTANT __constant
#define GLOBAL __global
#define LOCAL __local
#define MATH_f32(name) name
#define MATH_f64(name) name
#define LARGER(T) max
#define ONES_32 popcount
#define ONES_64 popcount
#define LEADING_32 clz
#define LEADING_64 clz
";

/// What a text needs that an OpenCL device may lack.
#[derive(Default)]
pub(super) struct Needs {
    pub f64: bool,
    pub wide_atomics: bool,
}

pub(super) fn prelude(dialect: Dialect, needs: &Needs) -> String {
    let mut text = String::new();
    for (is_needed, what, extension) in [
        (needs.f64, "f64", "fp64"),
        (needs.wide_atomics, "64-bit atomics", "int64_base_atomics"),
        (
            needs.wide_atomics,
            "64-bit atomics",
            "int64_extended_atomics",
        ),
    ] {
        if is_needed && dialect == Dialect::OpenCl {
            text += &format!(
                "#ifndef cl_khr_{extension}\n\
                 #error the kernel needs {what} (cl_khr_{extension}), which this place lacks\n\
                 #endif\n\
                 #pragma OPENCL EXTENSION cl_khr_{extension} : enable\n"
            );
        }
    }
    text += if needs.f64 { "#define USES_F64\n" } else { "" };
    text += match dialect {
        Dialect::Host => HOST,
        Dialect::CudaAndHip => CUDA_AND_HIP,
        Dialect::OpenCl => OPENCL,
    };
    text + include_str!("prelude.h")
}
