//! The calls and constants of `cl_khr_command_buffer` that the back end uses. `tests/tests/abi` compares them with
//! Khronos's headers.

#![allow(missing_docs, non_snake_case)] // The standard's names.

use std::ffi::CStr;

use super::api::Raw;
use crate::declarations::{constants, signatures};
use crate::exit::Call;

constants! {
    CL_DEVICE_EXTENSIONS: u32 = 0x1030;
    CL_DEVICE_EXTENSIONS_WITH_VERSION: u32 = 0x1060;
    CL_NAME_VERSION_MAX_NAME_SIZE: usize = 64;
    CL_DEVICE_COMMAND_BUFFER_CAPABILITIES_KHR: u32 = 0x12A9;
    CL_COMMAND_BUFFER_CAPABILITY_SIMULTANEOUS_USE_KHR: u64 = 4;
    CL_COMMAND_BUFFER_FLAGS_KHR: u64 = 0x1293;
    CL_COMMAND_BUFFER_SIMULTANEOUS_USE_KHR: u64 = 1;
}

macro_rules! calls {
    ($($name:ident($($argument:ident: $parameter:ty),*) -> $result:ty;)*) => {
        /// A platform's entry points, which an exit of the process waits for and then holds back.
        #[derive(Clone, Copy)]
        pub struct Calls {
            $($name: unsafe extern "system" fn($($parameter),*) -> $result,)*
        }

        impl Calls {
            signatures!($($name($($parameter),*) -> $result;)*);

            /// # Safety
            /// `find` gives null, or the platform's function of that name.
            pub(super) unsafe fn resolve(find: impl Fn(&CStr) -> Raw) -> Option<Self> {
                Some(Self {$($name: {
                    type Function = unsafe extern "system" fn($($parameter),*) -> $result;
                    let name = CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()).ok()?;
                    // SAFETY: the caller's promise, and the type is that of the header.
                    unsafe { std::mem::transmute::<Raw, Option<Function>>(find(name)) }?
                },)*})
            }

            $(
                #[allow(clippy::too_many_arguments)]
                pub(super) unsafe fn $name(&self, $($argument: $parameter),*) -> $result {
                    let _call = Call::start();
                    // SAFETY: the same contract.
                    unsafe { (self.$name)($($argument),*) }
                }
            )*
        }
    };
}

calls! {
    clCreateCommandBufferKHR(count: u32, queues: *const Raw, properties: *const u64, status: *mut i32) -> Raw;
    clCommandNDRangeKernelKHR(
        buffer: Raw, queue: Raw, properties: *const u64, kernel: Raw,
        axes: u32, offset: *const usize, items: *const usize, group: *const usize,
        wait_count: u32, waits: *const u32, point: *mut u32, handle: *mut Raw
    ) -> i32;
    clFinalizeCommandBufferKHR(buffer: Raw) -> i32;
    clEnqueueCommandBufferKHR(
        count: u32, queues: *mut Raw, buffer: Raw, wait_count: u32, waits: *const Raw, event: *mut Raw
    ) -> i32;
    clReleaseCommandBufferKHR(buffer: Raw) -> i32;
}
