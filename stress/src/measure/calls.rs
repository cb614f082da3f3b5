//! The CUDA and HIP calls and constants that `weft measure` uses, from libraries opened at run time.
//!
//! `tests/tests/abi` includes this file, and compares its lists with the vendors' headers.

#![allow(non_snake_case)] // The vendors' names.

use std::ffi::{c_char, c_void};

use libloading::Library;

use crate::vendor::{constants, signatures};

/// Any handle, or an address on a device.
pub type Raw = *mut c_void;

/// Each call has one name for each vendor of its table. One that a library lacks is `None`.
macro_rules! tables {
    ($($(#[$attribute:meta])* $table:ident {
        $($name:ident $(| $other:ident)? ($($parameter:ty),*) -> $result:ty;)*
    })*) => {$(
        $(#[$attribute])*
        pub struct $table {
            $(pub $name: Option<unsafe extern "system" fn($($parameter),*) -> $result>,)*
        }

        $(#[$attribute])*
        impl $table {
            signatures!($($name $(| $other)? ($($parameter),*) -> $result;)*);

            /// `vendor` says which of a call's names to use. The library is never unloaded.
            pub fn new(library: Library, vendor: usize) -> Self {
                let library = &*Box::leak(Box::new(library));
                Self {$($name: {
                    let name = [stringify!($name) $(, stringify!($other))?][vendor];
                    // SAFETY: the type is that of the vendor's header.
                    unsafe { library.get(name.as_bytes()) }.ok().map(|call| *call)
                },)*}
            }
        }
    )*};
}

tables! {
    Gpu {
        cuStreamCreate | hipStreamCreateWithFlags (*mut Raw, u32) -> i32;
        cuStreamDestroy_v2 | hipStreamDestroy (Raw) -> i32;
        cuStreamSynchronize | hipStreamSynchronize (Raw) -> i32;
        cuMemAlloc_v2 | hipMalloc (*mut Raw, usize) -> i32;
        cuMemFree_v2 | hipFree (Raw) -> i32;
        cuMemHostAlloc | hipHostMalloc (*mut Raw, usize, u32) -> i32;
        cuMemFreeHost | hipHostFree (Raw) -> i32;
        cuMemcpyHtoDAsync_v2 | hipMemcpyHtoDAsync (Raw, Raw, usize, Raw) -> i32;
        cuMemcpyDtoHAsync_v2 | hipMemcpyDtoHAsync (Raw, Raw, usize, Raw) -> i32;
        cuModuleLoadDataEx | hipModuleLoadDataEx (*mut Raw, *const u8, u32, Raw, Raw) -> i32;
        cuModuleUnload | hipModuleUnload (Raw) -> i32;
        cuModuleGetFunction | hipModuleGetFunction (*mut Raw, Raw, *const c_char) -> i32;
        cuLaunchKernel | hipModuleLaunchKernel
            (Raw, u32, u32, u32, u32, u32, u32, u32, Raw, *mut Raw, *mut Raw) -> i32;
        cuStreamBeginCapture_v2 | hipStreamBeginCapture (Raw, i32) -> i32;
        cuStreamEndCapture | hipStreamEndCapture (Raw, *mut Raw) -> i32;
        cuGraphInstantiateWithFlags | hipGraphInstantiateWithFlags (*mut Raw, Raw, u64) -> i32;
        cuGraphLaunch | hipGraphLaunch (Raw, Raw) -> i32;
        cuGraphDestroy | hipGraphDestroy (Raw) -> i32;
        cuGraphExecDestroy | hipGraphExecDestroy (Raw) -> i32;
    }

    Cuda {
        cuCtxSetCurrent(Raw) -> i32;
    }

    Hip {
        hipSetDevice(i32) -> i32;
    }

    #[allow(dead_code)] // Without the feature `cholesky`.
    Cublas {
        cublasCreate_v2(*mut Raw) -> i32;
        cublasDestroy_v2(Raw) -> i32;
        cublasSetStream_v2(Raw, Raw) -> i32;
        cublasDtrsm_v2(
            Raw, i32, i32, i32, i32, i32, i32, *const f64, *const f64, i32, *mut f64, i32
        ) -> i32;
        cublasDsyrk_v2(
            Raw, i32, i32, i32, i32, *const f64, *const f64, i32, *const f64, *mut f64, i32
        ) -> i32;
        cublasDgemm_v2(
            Raw, i32, i32, i32, i32, i32, *const f64, *const f64, i32, *const f64, i32, *const f64,
            *mut f64, i32
        ) -> i32;
    }

    #[allow(dead_code)] // As above.
    Cusolver {
        cusolverDnCreate(*mut Raw) -> i32;
        cusolverDnDestroy(Raw) -> i32;
        cusolverDnSetStream(Raw, Raw) -> i32;
        cusolverDnDpotrf_bufferSize(Raw, i32, i32, *mut f64, i32, *mut i32) -> i32;
        cusolverDnDpotrf(Raw, i32, i32, *mut f64, i32, *mut f64, i32, *mut i32) -> i32;
    }
}

constants! {
    CU_STREAM_NON_BLOCKING: u32 = 1;
    CU_STREAM_CAPTURE_MODE_THREAD_LOCAL: i32 = 1;
    hipStreamNonBlocking: u32 = 1;
    hipStreamCaptureModeThreadLocal: i32 = 1;
    hipHostMallocCoherent: u32 = 0x4000_0000;
    CUBLAS_FILL_MODE_LOWER: i32 = 0;
    CUBLAS_DIAG_NON_UNIT: i32 = 0;
    CUBLAS_SIDE_RIGHT: i32 = 1;
    CUBLAS_OP_N: i32 = 0;
    CUBLAS_OP_T: i32 = 1;
}
