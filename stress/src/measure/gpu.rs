//! The raw side on CUDA and HIP: two streams, and pinned memory of the driver's.

use std::ptr::null_mut;
use std::slice;

use taskweft::compile::{Compiler, Language};
use taskweft::device::Driver;
use taskweft::{Place, Source};

use super::calls::*;
use super::raw::{Objects, Release, call};
use super::side::{ENTRY, STRIDE, Side, TEXT};
use crate::common::{Failure, Outcome};
use crate::kernels::cuda_text;
use crate::vendor::gpu_library;

const _: () = assert!(CU_STREAM_NON_BLOCKING == hipStreamNonBlocking);
const _: () = assert!(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL == hipStreamCaptureModeThreadLocal);

pub(super) struct RawGpu {
    api: Gpu,
    kernels: Raw,
    copies: Raw,
    function: Raw,
    graph: Raw,
    /// On the device, and then on the host.
    counter: [Raw; 2],
    payload: [Raw; 2],
    words: usize,
    objects: Objects,
}

/// With the compiler that the place would use, which suits its driver.
fn compile(place: &Place, is_hip: bool) -> Outcome<Vec<u8>> {
    let chosen = place.info().compiler(&Compiler::new())?;
    let compiler = match (chosen.as_ref().and_then(|chosen| chosen.path()), is_hip) {
        (Some(path), false) => Compiler::new().nvrtc_library(path),
        _ => Compiler::new(),
    };
    let language = if is_hip {
        Language::Hip
    } else {
        Language::Cuda
    };
    let source = Source::new(cuda_text(TEXT));
    let compiled = compiler.compile(language, &source, place.info().target())?;
    Ok(compiled.bytes().to_vec())
}

impl RawGpu {
    /// The place's device stays current on this thread. The place outlives the result.
    pub fn open(place: &Place, words: usize) -> Outcome<Self> {
        let is_hip = place.info().driver() == Driver::Hip;
        let library = || gpu_library(place.info().driver()).map_err(Failure::input);
        let (api, image) = (Gpu::new(library()?, is_hip.into()), compile(place, is_hip)?);
        let mut objects = Objects::default();
        // SAFETY: each call gets locals, or objects made before it. `drop` waits for the streams.
        unsafe {
            if is_hip {
                let index = (place.name().rsplit(':').next()).and_then(|index| index.parse().ok());
                call!(Hip::new(library()?, 0), hipSetDevice(index.unwrap_or(0)))?;
            } else {
                call!(
                    Cuda::new(library()?, 0),
                    cuCtxSetCurrent(place.raw_context())
                )?;
            }
            let mut make = |release: Release, make: &dyn Fn(&mut Raw) -> Outcome| {
                let mut object = null_mut();
                make(&mut object).map(|()| objects.keep(object, release))
            };
            let mut stream = || {
                make(api.cuStreamDestroy_v2, &|stream| {
                    call!(api, cuStreamCreate(stream, CU_STREAM_NON_BLOCKING))
                })
            };
            let (kernels, copies) = (stream()?, stream()?);
            let flags = if is_hip { hipHostMallocCoherent } else { 0 };
            let mut pair = |bytes: usize| -> Outcome<[Raw; 2]> {
                Ok([
                    make(api.cuMemFree_v2, &|at| call!(api, cuMemAlloc_v2(at, bytes)))?,
                    make(api.cuMemFreeHost, &|at| {
                        call!(api, cuMemHostAlloc(at, bytes, flags))
                    })?,
                ])
            };
            let (counter, payload) = (pair(8)?, pair(4 * words)?);
            let module = make(api.cuModuleUnload, &|module| {
                let (image, none) = (image.as_ptr(), null_mut());
                call!(api, cuModuleLoadDataEx(module, image, 0, none, none))
            })?;
            let function = make(None, &|function| {
                call!(api, cuModuleGetFunction(function, module, ENTRY.as_ptr()))
            })?;
            counter[1].cast::<u64>().write(0);
            (0..words).for_each(|word| payload[1].cast::<u32>().add(word).write(word as u32));
            call!(
                api,
                cuMemcpyHtoDAsync_v2(counter[0], counter[1], 8, kernels)
            )?;
            Ok(Self {
                api,
                kernels,
                copies,
                function,
                graph: null_mut(),
                counter,
                payload,
                words,
                objects,
            })
        }
    }

    fn launch_on(&self, mut buffer: Raw, mut marks: u32, mut rounds: u32) -> Outcome {
        let (function, stream) = (self.function, self.kernels);
        let mut arguments: [Raw; 3] = [
            (&raw mut buffer).cast(),
            (&raw mut marks).cast(),
            (&raw mut rounds).cast(),
        ];
        let arguments = arguments.as_mut_ptr();
        // SAFETY: these are the kernel's parameters, and the buffer has those marks.
        unsafe {
            call!(
                self.api,
                cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, arguments, null_mut())
            )
        }
    }
}

impl Side for RawGpu {
    fn launch(&mut self, rounds: u32) -> Outcome {
        self.launch_on(self.counter[0], 1, rounds)
    }

    fn record(&mut self, launches: usize) -> Outcome<Result<(), String>> {
        let (api, stream, mut graph) = (&self.api, self.kernels, null_mut());
        if api.cuGraphInstantiateWithFlags.is_none() {
            return Ok(Err("the driver is too old to instantiate a graph".into()));
        }
        // SAFETY: the capture ends on its own thread, and each object is kept once it is made.
        unsafe {
            let mode = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
            call!(api, cuStreamBeginCapture_v2(stream, mode))?;
            let captured = (0..launches).try_for_each(|_| self.launch_on(self.counter[0], 1, 0));
            call!(api, cuStreamEndCapture(stream, &mut graph))?;
            self.objects.keep(graph, api.cuGraphDestroy);
            captured?;
            call!(api, cuGraphInstantiateWithFlags(&mut self.graph, graph, 0))?;
            self.objects.keep(self.graph, api.cuGraphExecDestroy);
        }
        Ok(Ok(()))
    }

    fn replay(&mut self) -> Outcome {
        // SAFETY: the driver checks for a graph that was never made.
        unsafe { call!(self.api, cuGraphLaunch(self.graph, self.kernels)) }
    }

    fn upload(&mut self) -> Outcome {
        let ([device, host], bytes) = (self.payload, 4 * self.words);
        // SAFETY: both have that size.
        unsafe {
            call!(
                self.api,
                cuMemcpyHtoDAsync_v2(device, host, bytes, self.copies)
            )
        }
    }

    fn mark(&mut self) -> Outcome {
        self.launch_on(self.payload[0], self.words.div_ceil(STRIDE) as u32, 0)
    }

    fn download(&mut self) -> Outcome {
        let ([device, host], bytes) = (self.payload, 4 * self.words);
        // SAFETY: both have that size.
        unsafe {
            call!(
                self.api,
                cuMemcpyDtoHAsync_v2(host, device, bytes, self.copies)
            )
        }
    }

    fn finish(&mut self) -> Outcome {
        // SAFETY: the streams are alive.
        let wait = |stream| unsafe { call!(self.api, cuStreamSynchronize(stream)) };
        wait(self.kernels).and(wait(self.copies))
    }

    fn counter(&mut self) -> Outcome<u32> {
        let [device, host] = self.counter;
        // SAFETY: both have two words, and the host's are read once the copy is over.
        unsafe {
            call!(
                self.api,
                cuMemcpyDtoHAsync_v2(host, device, 8, self.kernels)
            )?;
            self.finish().map(|()| host.cast::<u32>().read())
        }
    }

    fn payload(&mut self) -> Outcome<Vec<u32>> {
        self.finish()?;
        // SAFETY: `open` wrote these words, and no copy is running.
        Ok(unsafe { slice::from_raw_parts(self.payload[1].cast(), self.words) }.to_vec())
    }
}

impl Drop for RawGpu {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}
