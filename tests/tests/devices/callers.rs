//! A program that calls the driver itself. Handles are words, so that closures can carry them.

use std::ffi::c_void;
use std::ptr::{null, null_mut, with_exposed_provenance_mut as raw};

use taskweft::device::PlaceBuilder;
use taskweft_places::opencl::api::*;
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

fn address<T>(place: &mut T) -> usize {
    std::ptr::from_mut(place).expose_provenance()
}

/// Calls a function whose parameters are all words or narrower integers.
macro_rules! cuda {
    (@word $argument:expr) => { usize };
    ($name:expr $(, $argument:expr)*) => {{
        type Function = unsafe extern "C" fn($(cuda!(@word $argument)),*) -> i32;
        // SAFETY: the arguments are those of the vendor's header, and the handles are live.
        let status = unsafe { double::attached().get::<Function>($name.as_bytes()).unwrap()($($argument),*) };
        assert_eq!(status, 0, "{}", $name);
    }};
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

fn api() -> &'static Api {
    Api::direct().unwrap()
}

macro_rules! opencl {
    ($name:ident($($argument:expr),*)) => {
        // SAFETY: the handles are live, and each pointer is to as many bytes as its call uses.
        unsafe { (api().$name)($($argument),*) }
    };
}

type Release = unsafe extern "system" fn(Raw) -> i32;

pub struct OpenCl {
    context: usize,
    device: usize,
    made: Vec<(Release, usize)>,
}

impl OpenCl {
    fn keep(&mut self, made: Raw, release: Release) -> usize {
        assert!(!made.is_null());
        self.made.push((release, made.expose_provenance()));
        made.expose_provenance()
    }
}

struct UserEvent(usize);

impl Drop for UserEvent {
    fn drop(&mut self) {
        assert_eq!(opencl!(clSetUserEventStatus(raw(self.0), CL_COMPLETE)), 0);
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
        let queue = opencl!(clCreateCommandQueue(
            raw(self.context),
            raw(self.device),
            0,
            &mut 0
        ));
        self.keep(queue, api().clReleaseCommandQueue)
    }

    fn buffer(&mut self) -> usize {
        let (context, flags) = (raw(self.context), CL_MEM_READ_WRITE);
        let buffer = opencl!(clCreateBuffer(context, flags, BYTES, null_mut(), &mut 0));
        self.keep(buffer, api().clReleaseMemObject)
    }

    fn record(&mut self, stream: usize) -> usize {
        let (queue, mut event) = (raw(stream), null_mut());
        let status = opencl!(clEnqueueMarkerWithWaitList(queue, 0, null(), &mut event));
        assert_eq!((status, opencl!(clFlush(queue))), (0, 0));
        self.keep(event, api().clReleaseEvent)
    }

    fn block(&mut self, stream: usize) -> Box<dyn Send> {
        let (queue, event) = (
            raw(stream),
            opencl!(clCreateUserEvent(raw(self.context), &mut 0)),
        );
        let status = opencl!(clEnqueueMarkerWithWaitList(queue, 1, &event, null_mut()));
        assert_eq!(status, 0);
        Box::new(UserEvent(self.keep(event, api().clReleaseEvent)))
    }

    fn fill(stream: usize, buffer: usize, byte: u8) {
        let (queue, buffer, byte) = (raw(stream), raw(buffer), (&raw const byte).cast());
        let status = opencl!(clEnqueueFillBuffer(
            queue,
            buffer,
            byte,
            1,
            0,
            BYTES,
            0,
            null(),
            null_mut()
        ));
        assert_eq!(status, 0);
    }

    fn copy(stream: usize, from: usize, to: usize) {
        let [queue, from, to] = [stream, from, to].map(raw);
        let status = opencl!(clEnqueueCopyBuffer(
            queue,
            from,
            to,
            0,
            0,
            BYTES,
            0,
            null(),
            null_mut()
        ));
        assert_eq!(status, 0);
    }

    fn read(stream: usize, buffer: usize) -> u32 {
        let mut first = 0u32;
        let (queue, buffer, host) = (raw(stream), raw(buffer), (&raw mut first).cast());
        let status = opencl!(clEnqueueReadBuffer(
            queue,
            buffer,
            CL_BLOCKING,
            0,
            4,
            host,
            0,
            null(),
            null_mut()
        ));
        assert_eq!(status, 0);
        first
    }

    fn finish(self) {
        for (release, handle) in self.made.into_iter().rev() {
            // SAFETY: each was made here, with this call to release it.
            assert_eq!(unsafe { release(raw(handle)) }, 0);
        }
    }
}
