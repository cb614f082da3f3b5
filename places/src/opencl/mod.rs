//! The `opencl:N` device. N counts the available devices of all platforms, in the loader's order.
//!
//! The devices of one platform share a context. A command that fails while it runs loses all of it.

pub mod api;
mod arguments;
mod build;
mod command_buffer;
mod copy;
mod encoder;
mod event;
pub mod extension;
mod graph;
mod index_space;
mod memory;
mod object;
mod platform;
mod program;
mod queue;
mod recorder;
mod ring;
mod signature;
mod status;
#[cfg(test)]
mod tests;

use std::ffi::c_void;
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use api::*;
use build::Built;
use object::{Object, property};
use platform::{Context, Id, Platform, platforms, spins_while_waiting};
use program::Kernel;
use queue::Queue;
use recorder::Recorder;

use crate::command::{Operation, Program, Wait};
use crate::device::{Device, DeviceInfo, Progress, Report};
use crate::error::{Fault, FaultKind, Result, invalid};
use crate::exit;
use crate::handle::{Buffer, Event, Stream};
use crate::launch::Code;

pub(crate) fn list() -> Result<Vec<DeviceInfo>> {
    let devices = platforms()?.iter().flat_map(|platform| &platform.devices);
    Ok(devices.map(|(_, info)| info.clone()).collect())
}

pub(crate) fn open(index: usize) -> Result<Arc<dyn Device>> {
    open_among(platforms()?, index)
}

fn open_among(platforms: &[Platform], index: usize) -> Result<Arc<dyn Device>> {
    for platform in platforms {
        if let Some((id, info)) = (platform.devices.iter()).find(|(_, info)| info.index == index) {
            let context = platform.context()?;
            exit::watch();
            return Ok(Arc::new(OpenClDevice {
                spins: spins_while_waiting(context.api, *id),
                context,
                epoch: OnceLock::new(),
                waker: OnceLock::new(),
                id: *id,
                info: info.clone(),
            }));
        }
    }
    let count = list()?.len();
    let message = format!("there is no opencl:{index}: the OpenCL drivers list {count} device(s)");
    Err(Fault::new(FaultKind::Missing, message))
}

struct OpenClDevice {
    context: Arc<Context>,
    id: Id,
    info: DeviceInfo,
    /// Its driver spins while it waits, so it is polled.
    spins: bool,
    /// The zero of its clock. The driver's own may be too long ago for an `f64`.
    epoch: OnceLock<u64>,
    /// Shared with the callbacks that have yet to come.
    waker: OnceLock<Arc<Waker>>,
}

impl fmt::Debug for OpenClDevice {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.info.fmt(formatter)
    }
}

impl OpenClDevice {
    fn own<'a>(&self, stream: &'a Stream) -> Result<&'a Queue> {
        let queue: &Queue = stream.get()?;
        if !Arc::ptr_eq(&queue.context, &self.context) || queue.device != self.id {
            return Err(invalid("a stream of another OpenCL device"));
        }
        Ok(queue)
    }

    fn queue(&self, object: Object, properties: u64) -> Queue {
        let has_clock = properties & CL_QUEUE_PROFILING_ENABLE != 0;
        Queue::new(object, self.context.clone(), self.id, has_clock)
    }

    fn admit_raw(&self, what: &str, raw: Raw) -> Result<()> {
        if raw.is_null() {
            return Err(invalid(format!("cannot adopt a null {what}")));
        }
        self.context.check()
    }
}

impl Device for OpenClDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn create_stream(&self) -> Result<Stream> {
        self.context.check()?;
        let api = self.context.api;
        let properties = CL_QUEUE_PROFILING_ENABLE;
        // SAFETY: the device is one of the context's.
        let queue = unsafe {
            Object::create(
                "clCreateCommandQueue",
                api.clReleaseCommandQueue,
                |status| {
                    (api.clCreateCommandQueue)(self.context.raw(), self.id.0, properties, status)
                },
            )
        };
        Ok(Stream::new(Arc::new(self.queue(queue?, properties))))
    }

    fn allocate(&self, bytes: usize, _align: usize) -> Result<Buffer> {
        self.context.check()?;
        memory::allocate(&self.context, bytes)
    }

    fn free(&self, buffer: Buffer) -> Result<()> {
        drop(buffer);
        self.context.check()
    }

    fn compile(&self, source: &[u8], options: &[String]) -> Result<Vec<u8>> {
        self.context.check()?;
        Built::from_source(&self.context, self.id, source, options)?.image(self.context.api)
    }

    fn load(&self, code: Code<'_>) -> Result<Arc<dyn Program>> {
        let (context, id) = (&self.context, self.id);
        context.check()?;
        let (program, entry) = match code {
            Code::OpenCl {
                source,
                entry,
                options,
            } => (Built::from_source(context, id, source, options)?, entry),
            Code::Binary { image, entry } => (Built::from_image(context, id, image)?, entry),
            _ => return Err(invalid("an OpenCL device loads only OpenCL C")),
        };
        Ok(Arc::new(Kernel::new(context, id, program, entry)?))
    }

    unsafe fn submit(&self, batch: &[Operation<'_>]) -> Result<()> {
        for operation in batch {
            // SAFETY: the same contract.
            unsafe { encoder::submit(self.own(operation.stream)?, operation) };
        }
        for operation in batch {
            self.own(operation.stream)?.flush_through(operation.number);
        }
        self.context.check()
    }

    fn completed(&self, stream: &Stream, reports: &mut Vec<(u64, Report)>) -> Progress {
        let queue = stream.get::<Queue>();
        Progress {
            completed: queue.map_or(0, |queue| queue.completed(&self.epoch, reports)),
            must_land: false,
        }
    }

    fn wait(&self, stream: &Stream, number: u64) {
        if let Ok(queue) = stream.get::<Queue>() {
            queue.wait(number, self.spins);
        }
    }

    fn notify(&self, stream: &Stream, number: u64, waker: &Waker) -> bool {
        let waker = self.waker.get_or_init(|| Arc::new(waker.clone()));
        !self.spins && (stream.get::<Queue>()).is_ok_and(|queue| queue.notify(number, waker))
    }

    fn raw_context(&self) -> *mut c_void {
        self.context.raw()
    }

    fn raw_device(&self) -> *mut c_void {
        self.id.0
    }

    unsafe fn adopt_stream(&self, raw: *mut c_void) -> Result<Stream> {
        self.admit_raw("queue", raw)?;
        let api = self.context.api;
        let query = api.clGetCommandQueueInfo;
        // SAFETY: our caller vouches for the queue, and these are the properties' types.
        let (owner, device, properties): (Raw, Raw, u64) = unsafe {
            (
                property(query, raw, CL_QUEUE_CONTEXT)?,
                property(query, raw, CL_QUEUE_DEVICE)?,
                property(query, raw, CL_QUEUE_PROPERTIES)?,
            )
        };
        self.context.require_own("a queue", owner)?;
        if device != self.id.0 {
            return Err(invalid("a queue of another OpenCL device"));
        }
        if properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE != 0 {
            return Err(invalid("cannot adopt an out-of-order queue"));
        }
        let (retain, release) = (api.clRetainCommandQueue, api.clReleaseCommandQueue);
        // SAFETY: our caller vouches for the queue.
        let queue = self.queue(unsafe { Object::retain(raw, retain, release) }?, properties);
        // Its owner may enqueue between any two operations.
        queue.set_foreign_through(u64::MAX);
        Ok(Stream::new(Arc::new(queue)))
    }

    unsafe fn adopt_event(&self, raw: *mut c_void) -> Result<Event> {
        self.admit_raw("event", raw)?;
        // SAFETY: our caller vouches for the event.
        unsafe { event::adopt(&self.context, raw) }
    }

    unsafe fn adopt_buffer(&self, raw: *mut c_void, bytes: usize) -> Result<Buffer> {
        self.admit_raw("buffer", raw)?;
        // SAFETY: our caller vouches for the buffer.
        unsafe { memory::adopt(&self.context, raw, bytes) }
    }

    fn record(&self, adopted: &Stream) -> Result<Event> {
        self.context.check()?;
        let marker = Recorder::new(self.own(adopted)?, false).into_marker()?;
        Ok(event::wrap(&self.context, marker))
    }

    fn make_wait(&self, adopted: &Stream, stream: &Stream, number: u64) -> Result<()> {
        self.context.check()?;
        let mut recorder = Recorder::new(self.own(adopted)?, false);
        recorder.wait_for(&Wait::Operation(stream.clone(), number))?;
        // A wait has to ride on a command, and the caller's next one will not carry it.
        recorder.into_marker().map(drop)
    }
}
