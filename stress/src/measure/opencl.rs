//! The raw side on OpenCL: two queues, and a mapped buffer, which is how drivers offer pinned memory.

use std::ptr::{null, null_mut};
use std::slice;

use taskweft::Place;

use super::raw::{Objects, check};
use super::side::{ENTRY, STRIDE, Side, TEXT};
use crate::common::{Failure, Outcome};
use crate::kernels::opencl_text;
use crate::vendor::opencl::*;

const NONE: Raw = null_mut();

pub(super) struct RawOpenCl {
    api: &'static Api,
    kernels: Raw,
    copies: Raw,
    kernel: Raw,
    counter: Raw,
    payload: Raw,
    /// A buffer, and where it is mapped.
    host: [Raw; 2],
    words: usize,
    _objects: Objects,
}

/// Makes a call that returns a status, giving `Outcome`. It needs an `unsafe` block.
macro_rules! call {
    ($api:expr, $name:ident($($argument:expr),*)) => {
        check(stringify!($name), Some(($api.$name)($($argument),*)))
    };
}

/// As `call`, for one that returns an object and takes the place for its status last.
macro_rules! make {
    ($api:expr, $name:ident($($argument:expr),*)) => {{
        let mut status = 0;
        let made = ($api.$name)($($argument,)* &mut status);
        check(stringify!($name), Some(status)).map(|()| made)
    }};
}

impl RawOpenCl {
    /// The place outlives the result.
    pub fn open(place: &Place, words: usize) -> Outcome<Self> {
        let api = Api::direct().map_err(Failure::input)?;
        let (context, device, text) = (place.raw_context(), place.raw_device(), opencl_text(TEXT));
        let (mut objects, bytes) = (Objects::default(), 4 * words);
        // SAFETY: each call gets locals, or objects made before it. `drop` waits for the queues.
        unsafe {
            let mut queue = || {
                let queue = make!(api, clCreateCommandQueue(context, device, 0));
                queue.map(|queue| objects.keep(queue, Some(api.clReleaseCommandQueue)))
            };
            let (kernels, copies) = (queue()?, queue()?);
            let mut buffer = |flags: u64, bytes: usize| {
                let buffer = make!(
                    api,
                    clCreateBuffer(context, CL_MEM_READ_WRITE | flags, bytes, NONE)
                );
                buffer.map(|buffer| objects.keep(buffer, Some(api.clReleaseMemObject)))
            };
            let (counter, payload) = (buffer(0, 8)?, buffer(0, bytes)?);
            let host = buffer(CL_MEM_ALLOC_HOST_PTR, bytes)?;
            let program = make!(
                api,
                clCreateProgramWithSource(context, 1, &text.as_ptr().cast(), &text.len())
            )?;
            objects.keep(program, Some(api.clReleaseProgram));
            call!(api, clBuildProgram(program, 1, &device, null(), NONE, NONE))?;
            let kernel = make!(api, clCreateKernel(program, ENTRY.as_ptr()))?;
            objects.keep(kernel, Some(api.clReleaseKernel));
            let zeros = &mut [0u32; 2];
            let zeros = zeros.as_mut_ptr().cast();
            call!(
                api,
                clEnqueueWriteBuffer(
                    kernels,
                    counter,
                    CL_BLOCKING,
                    0,
                    8,
                    zeros,
                    0,
                    null(),
                    null_mut()
                )
            )?;
            let flags = CL_MAP_READ | CL_MAP_WRITE;
            let mapped = make!(
                api,
                clEnqueueMapBuffer(
                    copies,
                    host,
                    CL_BLOCKING,
                    flags,
                    0,
                    bytes,
                    0,
                    null(),
                    null_mut()
                )
            )?;
            (0..words).for_each(|word| mapped.cast::<u32>().add(word).write(word as u32));
            Ok(Self {
                api,
                kernels,
                copies,
                kernel,
                counter,
                payload,
                host: [host, mapped],
                words,
                _objects: objects,
            })
        }
    }

    fn launch_on(&self, buffer: Raw, marks: u32, rounds: u32) -> Outcome {
        let (api, queue, kernel) = (self.api, self.kernels, self.kernel);
        // SAFETY: these are the kernel's parameters, and the buffer has those marks.
        unsafe {
            call!(
                api,
                clSetKernelArg(kernel, 0, size_of::<Raw>(), (&raw const buffer).cast())
            )?;
            call!(api, clSetKernelArg(kernel, 1, 4, (&raw const marks).cast()))?;
            call!(
                api,
                clSetKernelArg(kernel, 2, 4, (&raw const rounds).cast())
            )?;
            call!(
                api,
                clEnqueueNDRangeKernel(queue, kernel, 1, null(), &1, &1, 0, null(), null_mut())
            )
        }
    }
}

impl Side for RawOpenCl {
    fn launch(&mut self, rounds: u32) -> Outcome {
        self.launch_on(self.counter, 1, rounds)
    }

    fn record(&mut self, _: usize) -> Outcome<Result<(), String>> {
        Ok(Err("on OpenCL the raw side is a plain queue".into()))
    }

    fn replay(&mut self) -> Outcome {
        Err(Failure::wrong("nothing was recorded"))
    }

    fn upload(&mut self) -> Outcome {
        let (queue, buffer, host, bytes) =
            (self.copies, self.payload, self.host[1], 4 * self.words);
        // SAFETY: both have that size.
        unsafe {
            call!(
                self.api,
                clEnqueueWriteBuffer(queue, buffer, 0, 0, bytes, host, 0, null(), null_mut())
            )
        }
    }

    fn mark(&mut self) -> Outcome {
        self.launch_on(self.payload, self.words.div_ceil(STRIDE) as u32, 0)
    }

    fn download(&mut self) -> Outcome {
        let (queue, buffer, host, bytes) =
            (self.copies, self.payload, self.host[1], 4 * self.words);
        // SAFETY: both have that size.
        unsafe {
            call!(
                self.api,
                clEnqueueReadBuffer(queue, buffer, 0, 0, bytes, host, 0, null(), null_mut())
            )
        }
    }

    fn finish(&mut self) -> Outcome {
        let api = self.api;
        // SAFETY: the queues are alive.
        unsafe {
            // Or the copies might not start before the kernels are over.
            let flushed = call!(api, clFlush(self.copies));
            (flushed.and(call!(api, clFinish(self.kernels)))).and(call!(api, clFinish(self.copies)))
        }
    }

    fn counter(&mut self) -> Outcome<u32> {
        let (queue, buffer, mut count) = (self.kernels, self.counter, 0u32);
        let host = (&raw mut count).cast();
        // SAFETY: both have a word, and the call blocks.
        unsafe {
            call!(
                self.api,
                clEnqueueReadBuffer(
                    queue,
                    buffer,
                    CL_BLOCKING,
                    0,
                    4,
                    host,
                    0,
                    null(),
                    null_mut()
                )
            )
        }?;
        Ok(count)
    }

    fn payload(&mut self) -> Outcome<Vec<u32>> {
        self.finish()?;
        // SAFETY: `open` wrote these words, and no copy is running.
        Ok(unsafe { slice::from_raw_parts(self.host[1].cast(), self.words) }.to_vec())
    }
}

impl Drop for RawOpenCl {
    fn drop(&mut self) {
        let [buffer, mapped] = self.host;
        // SAFETY: `open` mapped it, and the queue has every copy that uses it.
        let _ = unsafe {
            call!(
                self.api,
                clEnqueueUnmapMemObject(self.copies, buffer, mapped, 0, null(), null_mut())
            )
        };
        let _ = self.finish();
    }
}
