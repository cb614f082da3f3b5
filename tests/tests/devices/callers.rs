//! A program that calls the driver itself. Handles are words, so that closures can carry them.

use std::ffi::c_void;
use std::sync::LazyLock;

use libloading::Library;
use taskweft::device::PlaceBuilder;
use taskweft_tests::{Gate, Latch, double};

/// Every buffer is four `u32`s.
pub const BYTES: usize = 16;

pub trait Caller: Sized + 'static {
    const PLACE: &'static str;

    fn start(builder: &mut PlaceBuilder<'_>) -> Self;
    fn stream(&mut self) -> usize;
    fn buffer(&mut self) -> usize;
    fn record(&mut self, stream: usize) -> usize;
    /// Stops the stream until the result is dropped.
    fn block(&mut self, stream: usize) -> Box<dyn Send>;
    fn fill(stream: usize, buffer: usize, byte: u8);
    fn copy(stream: usize, from: usize, to: usize);
    /// The buffer's first element, once the stream has got there.
    fn read(stream: usize, buffer: usize) -> u32;
    /// Destroys what it made. The driver would object if the runtime had done so.
    fn finish(self);
}

/// Calls a function whose parameters are all words or narrower integers.
macro_rules! call {
    ($library:expr, $name:expr, $result:ty $(, $argument:expr)*) => {{
        type Function = unsafe extern "C" fn($(call!(@word $argument)),*) -> $result;
        // SAFETY: the arguments are those of the vendor's header, and the handles are live.
        unsafe { $library.get::<Function>($name.as_bytes()).unwrap()($($argument),*) }
    }};
    (@word $argument:expr) => { usize };
}

fn address<T>(place: &mut T) -> usize {
    std::ptr::from_mut(place).expose_provenance()
}

macro_rules! cuda {
    ($name:expr $(, $argument:expr)*) => {
        assert_eq!(call!(double::attached(), $name, i32 $(, $argument)*), 0, "{}", $name)
    };
}

/// What it made, with the call that destroys each.
pub struct Cuda(Vec<(&'static str, usize)>);

impl Cuda {
    fn make(&mut self, create: &str, argument: usize, destroy: &'static str) -> usize {
        let mut made = 0usize;
        cuda!(create, address(&mut made), argument);
        self.0.push((destroy, made));
        made
    }
}

impl Caller for Cuda {
    const PLACE: &'static str = "cuda:0";

    fn start(builder: &mut PlaceBuilder<'_>) -> Self {
        let mut primary = 0usize;
        cuda!("cuInit", 0);
        cuda!("cuDevicePrimaryCtxRetain", address(&mut primary), 0);
        cuda!("cuCtxSetCurrent", primary);
        assert_eq!(builder.raw_context().unwrap().addr(), primary);
        Self(vec![("cuDevicePrimaryCtxRelease_v2", 0)])
    }

    fn stream(&mut self) -> usize {
        self.make("cuStreamCreate", 1, "cuStreamDestroy_v2")
    }

    fn buffer(&mut self) -> usize {
        self.make("cuMemAlloc_v2", BYTES, "cuMemFree_v2")
    }

    fn record(&mut self, stream: usize) -> usize {
        let event = self.make("cuEventCreate", 3, "cuEventDestroy_v2");
        cuda!("cuEventRecord", event, stream);
        event
    }

    fn block(&mut self, stream: usize) -> Box<dyn Send> {
        extern "C" fn pass(latch: *mut c_void) {
            // SAFETY: it is the box below, and runs once.
            unsafe { Box::from_raw(latch.cast::<Latch>()) }.pass();
        }
        let gate = Gate::new();
        let latch = Box::into_raw(Box::new(gate.latch())).expose_provenance();
        cuda!(
            "cuLaunchHostFunc",
            stream,
            (pass as *const ()).expose_provenance(),
            latch
        );
        Box::new(gate)
    }

    fn fill(stream: usize, buffer: usize, byte: u8) {
        cuda!("cuMemsetD8Async", buffer, byte.into(), BYTES, stream);
    }

    fn copy(stream: usize, from: usize, to: usize) {
        cuda!("cuMemcpyDtoDAsync_v2", to, from, BYTES, stream);
    }

    fn read(stream: usize, buffer: usize) -> u32 {
        cuda!("cuStreamSynchronize", stream);
        // SAFETY: the double's device memory is on the heap.
        unsafe { std::ptr::with_exposed_provenance::<u32>(buffer).read_volatile() }
    }

    fn finish(self) {
        for (destroy, handle) in self.0.into_iter().rev() {
            cuda!(destroy, handle);
        }
    }
}

// SAFETY: the back end has opened this library already.
static LOADER: LazyLock<Library> =
    LazyLock::new(|| unsafe { Library::new("libOpenCL.so.1") }.unwrap());

macro_rules! opencl {
    ($name:expr $(, $argument:expr)*) => {
        assert_eq!(call!(LOADER, $name, i32 $(, $argument)*), 0, "{}", $name)
    };
}

pub struct OpenCl {
    context: usize,
    device: usize,
    made: Vec<(&'static str, usize)>,
}

impl OpenCl {
    fn keep(&mut self, made: usize, release: &'static str) -> usize {
        assert_ne!(made, 0);
        self.made.push((release, made));
        made
    }
}

struct UserEvent(usize);

impl Drop for UserEvent {
    fn drop(&mut self) {
        opencl!("clSetUserEventStatus", self.0, 0);
    }
}

impl Caller for OpenCl {
    const PLACE: &'static str = "opencl:0";

    fn start(builder: &mut PlaceBuilder<'_>) -> Self {
        Self {
            context: builder.raw_context().unwrap().expose_provenance(),
            device: builder.raw_device().unwrap().expose_provenance(),
            made: Vec::new(),
        }
    }

    fn stream(&mut self) -> usize {
        let queue = call!(
            LOADER,
            "clCreateCommandQueue",
            usize,
            self.context,
            self.device,
            0,
            0
        );
        self.keep(queue, "clReleaseCommandQueue")
    }

    fn buffer(&mut self) -> usize {
        let buffer = call!(
            LOADER,
            "clCreateBuffer",
            usize,
            self.context,
            1,
            BYTES,
            0,
            0
        );
        self.keep(buffer, "clReleaseMemObject")
    }

    fn record(&mut self, stream: usize) -> usize {
        let mut event = 0usize;
        opencl!(
            "clEnqueueMarkerWithWaitList",
            stream,
            0,
            0,
            address(&mut event)
        );
        opencl!("clFlush", stream);
        self.keep(event, "clReleaseEvent")
    }

    fn block(&mut self, stream: usize) -> Box<dyn Send> {
        let mut event = call!(LOADER, "clCreateUserEvent", usize, self.context, 0);
        opencl!(
            "clEnqueueBarrierWithWaitList",
            stream,
            1,
            address(&mut event),
            0
        );
        Box::new(UserEvent(self.keep(event, "clReleaseEvent")))
    }

    fn fill(stream: usize, buffer: usize, mut byte: u8) {
        opencl!(
            "clEnqueueFillBuffer",
            stream,
            buffer,
            address(&mut byte),
            1,
            0,
            BYTES,
            0,
            0,
            0
        );
    }

    fn copy(stream: usize, from: usize, to: usize) {
        opencl!(
            "clEnqueueCopyBuffer",
            stream,
            from,
            to,
            0,
            0,
            BYTES,
            0,
            0,
            0
        );
    }

    fn read(stream: usize, buffer: usize) -> u32 {
        let mut first = 0u32;
        opencl!(
            "clEnqueueReadBuffer",
            stream,
            buffer,
            1,
            0,
            4,
            address(&mut first),
            0,
            0,
            0
        );
        first
    }

    fn finish(self) {
        for (release, handle) in self.made.into_iter().rev() {
            opencl!(release, handle);
        }
    }
}
