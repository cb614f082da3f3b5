//! One in-order OpenCL queue, used as a program without Taskweft would use it.

use std::ffi::{CString, c_char, c_void};
use std::ptr::{null, null_mut};

use libloading::Library;
use taskweft::BoxError;

type Raw = *mut c_void;
type Sizes = *const usize;

const CONTEXT_DEVICES: u32 = 0x1081;
const COPY_HOST_MEMORY: u64 = 1 << 5;

macro_rules! api {
    ($($name:ident($($parameter:ty),*) -> $result:ty;)*) => {
        #[allow(non_snake_case)]
        struct Api {
            $($name: unsafe extern "C" fn($($parameter),*) -> $result,)*
            _library: Library,
        }

        impl Api {
            fn load() -> Result<Self, BoxError> {
                // SAFETY: the runtime has loaded this library already, and these are its signatures.
                unsafe {
                    let library = Library::new("libOpenCL.so.1")?;
                    Ok(Self { $($name: *library.get(stringify!($name).as_bytes())?,)* _library: library })
                }
            }
        }
    };
}

api! {
    clGetContextInfo(Raw, u32, usize, *mut Raw, *mut usize) -> i32;
    clCreateCommandQueue(Raw, Raw, u64, *mut i32) -> Raw;
    clCreateBuffer(Raw, u64, usize, *const u64, *mut i32) -> Raw;
    clCreateProgramWithSource(Raw, u32, *const *const c_char, Sizes, *mut i32) -> Raw;
    clBuildProgram(Raw, u32, *const Raw, *const c_char, Raw, Raw) -> i32;
    clCreateKernel(Raw, *const c_char, *mut i32) -> Raw;
    clSetKernelArg(Raw, u32, usize, *const c_void) -> i32;
    clEnqueueNDRangeKernel(Raw, Raw, u32, Sizes, Sizes, Sizes, u32, Raw, Raw) -> i32;
    clEnqueueReadBuffer(Raw, Raw, u32, usize, usize, *mut u64, u32, Raw, Raw) -> i32;
    clFinish(Raw) -> i32;
}

/// A queue, a kernel and one-element buffers of zeros, which live as long as the process.
pub struct Queue {
    api: Api,
    queue: Raw,
    kernel: Raw,
    buffers: Vec<Raw>,
}

impl Queue {
    /// On the context's first device.
    pub fn new(context: Raw, source: &str, entry: &str, buffers: usize) -> Result<Self, BoxError> {
        let (api, source, entry) = (Api::load()?, CString::new(source)?, CString::new(entry)?);
        let mut devices: [Raw; 64] = [null_mut(); 64];
        // SAFETY: every pointer is to a live local of the stated size. A failed call gives a null
        // handle, which the next call refuses.
        unsafe {
            (api.clGetContextInfo)(
                context,
                CONTEXT_DEVICES,
                size_of_val(&devices),
                devices.as_mut_ptr(),
                null_mut(),
            );
            let program =
                (api.clCreateProgramWithSource)(context, 1, &source.as_ptr(), null(), null_mut());
            assert_eq!(
                (api.clBuildProgram)(program, 1, devices.as_ptr(), null(), null_mut(), null_mut()),
                0
            );
            let buffer = |_| (api.clCreateBuffer)(context, COPY_HOST_MEMORY, 8, &0, null_mut());
            Ok(Self {
                queue: (api.clCreateCommandQueue)(context, devices[0], 0, null_mut()),
                kernel: (api.clCreateKernel)(program, entry.as_ptr(), null_mut()),
                buffers: (0..buffers).map(buffer).collect(),
                api,
            })
        }
    }

    pub fn launch(&self, buffers: [usize; 4], seed: u64) {
        let Self {
            api, queue, kernel, ..
        } = self;
        // SAFETY: these are the kernel's five parameters, and it runs as one work item.
        let status = unsafe {
            for (index, buffer) in (0..).zip(buffers) {
                (api.clSetKernelArg)(
                    *kernel,
                    index,
                    size_of::<Raw>(),
                    (&raw const self.buffers[buffer]).cast(),
                );
            }
            (api.clSetKernelArg)(*kernel, 4, 8, (&raw const seed).cast());
            (api.clEnqueueNDRangeKernel)(
                *queue,
                *kernel,
                1,
                null(),
                &1,
                null(),
                0,
                null_mut(),
                null_mut(),
            )
        };
        assert_eq!(status, 0);
    }

    pub fn finish(&self) {
        // SAFETY: the queue is alive.
        assert_eq!(unsafe { (self.api.clFinish)(self.queue) }, 0);
    }

    pub fn read(&self, buffer: usize) -> u64 {
        let mut value: u64 = 0;
        // SAFETY: the read blocks, and fills a local of its size.
        let status = unsafe {
            (self.api.clEnqueueReadBuffer)(
                self.queue,
                self.buffers[buffer],
                1,
                0,
                8,
                &mut value,
                0,
                null_mut(),
                null_mut(),
            )
        };
        assert_eq!(status, 0);
        value
    }
}
