//! The OpenCL 1.2 calls and constants, from a loader opened at run time.
//!
//! The back end, `weft`'s own calls and the tests share this table. `tests/tests/abi` compares it with `CL/cl.h`.

#![allow(missing_docs)] // The standard's names.

use std::ffi::{c_char, c_void};
use std::sync::{Mutex, OnceLock};

use libloading::Library;

use crate::declarations::{constants, signatures};
use crate::error::{Fault, FaultKind, Result};
use crate::exit::Call;
use crate::locking::lock;

/// Any OpenCL object.
pub type Raw = *mut c_void;
/// A `clRetain*` or `clRelease*` call.
pub(super) type CountCall = unsafe extern "system" fn(Raw) -> i32;
/// A `clGet*Info` call on one object.
pub(super) type InfoCall = unsafe extern "system" fn(Raw, u32, usize, Raw, *mut usize) -> i32;
/// Is told an event, its status, and the data given to `clSetEventCallback`.
pub type EventCallback = unsafe extern "system" fn(Raw, i32, Raw);

constants! {
    CL_DEVICE_TYPE_CPU: u64 = 2;
    CL_DEVICE_TYPE_GPU: u64 = 4;
    CL_DEVICE_TYPE_ALL: u64 = 0xFFFF_FFFF;
    CL_PLATFORM_VERSION: u32 = 0x0901;
    CL_PLATFORM_NAME: u32 = 0x0902;
    CL_BUFFER_CREATE_TYPE_REGION: u32 = 0x1220;
    CL_DEVICE_TYPE: u32 = 0x1000;
    CL_DEVICE_VENDOR_ID: u32 = 0x1001;
    CL_DEVICE_MAX_WORK_ITEM_SIZES: u32 = 0x1005;
    CL_DEVICE_MEM_BASE_ADDR_ALIGN: u32 = 0x1019;
    CL_DEVICE_GLOBAL_MEM_SIZE: u32 = 0x101F;
    CL_DEVICE_LOCAL_MEM_SIZE: u32 = 0x1023;
    CL_DEVICE_AVAILABLE: u32 = 0x1027;
    CL_DEVICE_COMPILER_AVAILABLE: u32 = 0x1028;
    CL_DEVICE_NAME: u32 = 0x102B;
    CL_DRIVER_VERSION: u32 = 0x102D;
    CL_DEVICE_VERSION: u32 = 0x102F;
    CL_DEVICE_OPENCL_C_VERSION: u32 = 0x103D;
    CL_CONTEXT_PLATFORM: isize = 0x1084;
    CL_QUEUE_CONTEXT: u32 = 0x1090;
    CL_QUEUE_DEVICE: u32 = 0x1091;
    CL_QUEUE_PROPERTIES: u32 = 0x1093;
    CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE: u64 = 1;
    CL_QUEUE_PROFILING_ENABLE: u64 = 2;
    CL_MEM_READ_WRITE: u64 = 1;
    CL_MEM_ALLOC_HOST_PTR: u64 = 16;
    CL_MAP_READ: u64 = 1;
    CL_MAP_WRITE: u64 = 2;
    CL_MEM_SIZE: u32 = 0x1102;
    CL_MEM_CONTEXT: u32 = 0x1106;
    CL_PROGRAM_NUM_DEVICES: u32 = 0x1162;
    CL_PROGRAM_BINARY_SIZES: u32 = 0x1165;
    CL_PROGRAM_BINARIES: u32 = 0x1166;
    CL_PROGRAM_KERNEL_NAMES: u32 = 0x1168;
    CL_PROGRAM_BUILD_LOG: u32 = 0x1183;
    CL_KERNEL_NUM_ARGS: u32 = 0x1191;
    CL_KERNEL_ARG_ADDRESS_QUALIFIER: u32 = 0x1196;
    CL_KERNEL_ARG_TYPE_NAME: u32 = 0x1198;
    CL_KERNEL_ARG_ADDRESS_GLOBAL: u32 = 0x119B;
    CL_KERNEL_ARG_ADDRESS_LOCAL: u32 = 0x119C;
    CL_KERNEL_ARG_ADDRESS_CONSTANT: u32 = 0x119D;
    CL_KERNEL_ARG_ADDRESS_PRIVATE: u32 = 0x119E;
    CL_KERNEL_WORK_GROUP_SIZE: u32 = 0x11B0;
    CL_KERNEL_COMPILE_WORK_GROUP_SIZE: u32 = 0x11B1;
    CL_KERNEL_LOCAL_MEM_SIZE: u32 = 0x11B2;
    CL_EVENT_COMMAND_QUEUE: u32 = 0x11D0;
    CL_EVENT_COMMAND_EXECUTION_STATUS: u32 = 0x11D3;
    CL_EVENT_CONTEXT: u32 = 0x11D4;
    CL_PROFILING_COMMAND_START: u32 = 0x1282;
    CL_PROFILING_COMMAND_END: u32 = 0x1283;
    // An execution status. Those of pending commands are higher, and those of failed ones lower.
    CL_COMPLETE: i32 = 0;
    CL_BLOCKING: u32 = 1;
    CL_NON_BLOCKING: u32 = 0;
}

pub(super) const LOADERS: &[&str] = if cfg!(windows) {
    &["OpenCL.dll"]
} else if cfg!(target_os = "macos") {
    &["/System/Library/Frameworks/OpenCL.framework/OpenCL"]
} else {
    &["libOpenCL.so.1", "libOpenCL.so"]
};

/// Held during each call of [`Api::serialised`].
static TURN: Mutex<()> = Mutex::new(());

/// An entry point that calls the loader's while it holds `$guard`. Each step names one parameter.
macro_rules! guarded {
    ($guard:expr, $name:ident($($named:tt)*) [$next:ty $(, $rest:ty)*] -> $result:ty) => {
        guarded!($guard, $name($($named)* (argument: $next)) [$($rest),*] -> $result)
    };
    ($guard:expr, $name:ident($(($argument:ident: $type:ty))*) [] -> $result:ty) => {{
        unsafe extern "system" fn call($($argument: $type),*) -> $result {
            let api = Api::direct().expect("only a loader that is open has its calls guarded");
            let _guard = $guard;
            // SAFETY: the same contract.
            unsafe { (api.$name)($($argument),*) }
        }
        call
    }};
}

macro_rules! calls {
    ($($name:ident($($parameter:ty),*) -> $result:ty;)*) => {
        /// The loader's entry points, under their own names.
        #[allow(non_snake_case)]
        pub struct Api {
            $(pub $name: unsafe extern "system" fn($($parameter),*) -> $result,)*
        }

        impl Api {
            signatures!($($name($($parameter),*) -> $result;)*);

            fn resolve(library: Library) -> std::result::Result<Self, libloading::Error> {
                let api = Self {
                    // SAFETY: the types are those of `CL/cl.h`, and the library stays open.
                    $($name: *unsafe { library.get(concat!(stringify!($name), "\0").as_bytes()) }?,)*
                };
                // Drivers keep threads running in it.
                std::mem::forget(library);
                Ok(api)
            }

            const AWAITED_BY_EXIT: Self = Self {
                $($name: guarded!(Call::start(), $name() [$($parameter),*] -> $result),)*
            };

            const SERIALISED: Self = Self {
                $($name: guarded!((Call::start(), lock(&TURN)), $name() [$($parameter),*] -> $result),)*
            };
        }
    };
}

calls! {
    clGetPlatformIDs(u32, *mut Raw, *mut u32) -> i32;
    clGetPlatformInfo(Raw, u32, usize, Raw, *mut usize) -> i32;
    clGetExtensionFunctionAddressForPlatform(Raw, *const c_char) -> Raw;
    clGetDeviceIDs(Raw, u64, u32, *mut Raw, *mut u32) -> i32;
    clGetDeviceInfo(Raw, u32, usize, Raw, *mut usize) -> i32;
    clCreateContext(*const isize, u32, *const Raw, Raw, Raw, *mut i32) -> Raw;
    clReleaseContext(Raw) -> i32;
    clCreateCommandQueue(Raw, Raw, u64, *mut i32) -> Raw;
    clGetCommandQueueInfo(Raw, u32, usize, Raw, *mut usize) -> i32;
    clRetainCommandQueue(Raw) -> i32;
    clReleaseCommandQueue(Raw) -> i32;
    clFlush(Raw) -> i32;
    clFinish(Raw) -> i32;
    clCreateBuffer(Raw, u64, usize, Raw, *mut i32) -> Raw;
    clCreateSubBuffer(Raw, u64, u32, Raw, *mut i32) -> Raw;
    clGetMemObjectInfo(Raw, u32, usize, Raw, *mut usize) -> i32;
    clRetainMemObject(Raw) -> i32;
    clReleaseMemObject(Raw) -> i32;
    clCreateProgramWithSource(Raw, u32, *const *const c_char, *const usize, *mut i32) -> Raw;
    clCreateProgramWithBinary(
        Raw, u32, *const Raw, *const usize, *const *const u8, *mut i32, *mut i32
    ) -> Raw;
    clGetProgramInfo(Raw, u32, usize, Raw, *mut usize) -> i32;
    clBuildProgram(Raw, u32, *const Raw, *const c_char, Raw, Raw) -> i32;
    clGetProgramBuildInfo(Raw, Raw, u32, usize, Raw, *mut usize) -> i32;
    clReleaseProgram(Raw) -> i32;
    clCreateKernel(Raw, *const c_char, *mut i32) -> Raw;
    clGetKernelInfo(Raw, u32, usize, Raw, *mut usize) -> i32;
    clGetKernelArgInfo(Raw, u32, u32, usize, Raw, *mut usize) -> i32;
    clGetKernelWorkGroupInfo(Raw, Raw, u32, usize, Raw, *mut usize) -> i32;
    clSetKernelArg(Raw, u32, usize, *const c_void) -> i32;
    clReleaseKernel(Raw) -> i32;
    clCreateUserEvent(Raw, *mut i32) -> Raw;
    clSetUserEventStatus(Raw, i32) -> i32;
    clGetEventInfo(Raw, u32, usize, Raw, *mut usize) -> i32;
    clGetEventProfilingInfo(Raw, u32, usize, Raw, *mut usize) -> i32;
    clSetEventCallback(Raw, i32, EventCallback, Raw) -> i32;
    clWaitForEvents(u32, *const Raw) -> i32;
    clRetainEvent(Raw) -> i32;
    clReleaseEvent(Raw) -> i32;
    clEnqueueMarkerWithWaitList(Raw, u32, *const Raw, *mut Raw) -> i32;
    clEnqueueMapBuffer(Raw, Raw, u32, u64, usize, usize, u32, *const Raw, *mut Raw, *mut i32) -> Raw;
    clEnqueueUnmapMemObject(Raw, Raw, Raw, u32, *const Raw, *mut Raw) -> i32;
    clEnqueueFillBuffer(Raw, Raw, *const c_void, usize, usize, usize, u32, *const Raw, *mut Raw) -> i32;
    clEnqueueCopyBuffer(Raw, Raw, Raw, usize, usize, usize, u32, *const Raw, *mut Raw) -> i32;
    clEnqueueCopyBufferRect(
        Raw, Raw, Raw, *const usize, *const usize, *const usize, usize, usize, usize, usize,
        u32, *const Raw, *mut Raw
    ) -> i32;
    clEnqueueReadBuffer(Raw, Raw, u32, usize, usize, Raw, u32, *const Raw, *mut Raw) -> i32;
    clEnqueueWriteBuffer(Raw, Raw, u32, usize, usize, Raw, u32, *const Raw, *mut Raw) -> i32;
    clEnqueueReadBufferRect(
        Raw, Raw, u32, *const usize, *const usize, *const usize, usize, usize, usize, usize, Raw,
        u32, *const Raw, *mut Raw
    ) -> i32;
    clEnqueueWriteBufferRect(
        Raw, Raw, u32, *const usize, *const usize, *const usize, usize, usize, usize, usize, Raw,
        u32, *const Raw, *mut Raw
    ) -> i32;
    clEnqueueNDRangeKernel(
        Raw, Raw, u32, *const usize, *const usize, *const usize, u32, *const Raw, *mut Raw
    ) -> i32;
}

impl Api {
    /// The process's loader, as any program calls it.
    #[inline]
    pub fn direct() -> Result<&'static Self> {
        static API: OnceLock<Result<Api>> = OnceLock::new();
        API.get_or_init(|| Self::load(LOADERS))
            .as_ref()
            .map_err(Fault::clone)
    }

    /// The back end's calls, which an exit of the process waits for and then holds back.
    pub(super) fn get() -> Result<&'static Self> {
        Self::direct().map(|_| &Self::AWAITED_BY_EXIT)
    }

    /// The same, one at a time, for a driver that is not thread-safe.
    pub(super) fn serialised() -> Result<&'static Self> {
        Self::direct().map(|_| &Self::SERIALISED)
    }

    pub(super) fn load(names: &[&str]) -> Result<Self> {
        let mut attempts = Vec::new();
        for &name in names {
            // SAFETY: a library of this name is the system's OpenCL loader, which is sound to open.
            match unsafe { Library::new(name) }.and_then(Self::resolve) {
                Ok(api) => return Ok(api),
                Err(error) => attempts.push(format!("{name} ({error})")),
            }
        }
        let message = format!("no OpenCL 1.2 loader: looked for {}", attempts.join(", "));
        Err(Fault::new(FaultKind::Missing, message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_loader_is_named() {
        let fault = Api::load(&["libNoSuchLoader.so.1"]).err().unwrap();
        assert_eq!(fault.kind, FaultKind::Missing);
        assert!(fault.message.contains("libNoSuchLoader.so.1"), "{fault}");
    }
}
