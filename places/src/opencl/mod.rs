//! The `opencl:N` device. N counts the available devices of all platforms, in the loader's order.
//!
//! The devices of one platform share a context and form one domain. A command that fails while it
//! runs loses that whole context.

mod api;
mod event;
mod memory;
mod object;
mod platform;
mod program;
mod queue;
mod status;

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

use api::*;
use event::Recorded;
use memory::{Direction, Memory};
use object::{Object, property};
use platform::{Context, Id, platforms};
use program::Kernel;
use queue::QueueStream;

use crate::{
    Buffer, Code, Device, DeviceInfo, Event, Fault, FaultKind, HostRegion, Program, Result, Stream,
};

pub(crate) fn list() -> Result<Vec<DeviceInfo>> {
    let devices = platforms()?.iter().flat_map(|platform| &platform.devices);
    Ok(devices.map(|(_, info)| info.clone()).collect())
}

pub(crate) fn open(index: usize) -> Result<Arc<dyn Device>> {
    for platform in platforms()? {
        if let Some((id, info)) = (platform.devices.iter()).find(|(_, info)| info.index == index) {
            return Ok(Arc::new(OpenClDevice {
                context: platform.context()?,
                id: *id,
                info: info.clone(),
            }));
        }
    }
    let count = list()?.len();
    let message = format!("there is no opencl:{index}: the OpenCL drivers list {count} device(s)");
    Err(Fault::new(FaultKind::Missing, message))
}

/// The stream, if it is this device's and the context still works.
fn stream_of<'a>(context: &Context, device: Id, stream: &'a Stream) -> Result<&'a QueueStream> {
    context.check()?;
    let stream: &QueueStream = stream.get()?;
    context.require_own("a stream", stream.queue.context.raw())?;
    if stream.device != device {
        return Err(invalid("a stream of another OpenCL device"));
    }
    Ok(stream)
}

fn invalid(message: &str) -> Fault {
    Fault::new(FaultKind::Invalid, message)
}

struct OpenClDevice {
    context: Arc<Context>,
    id: Id,
    info: DeviceInfo,
}

impl fmt::Debug for OpenClDevice {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.info.fmt(formatter)
    }
}

impl OpenClDevice {
    fn stream<'a>(&self, stream: &'a Stream) -> Result<&'a QueueStream> {
        stream_of(&self.context, self.id, stream)
    }

    fn wrap_queue(&self, queue: Object) -> Stream {
        let stream = QueueStream::new(queue, self.context.clone(), self.id);
        Stream::new(Arc::new(stream))
    }

    fn admit_raw(&self, what: &str, raw: Raw) -> Result<()> {
        if raw.is_null() {
            return Err(invalid(&format!("cannot adopt a null {what}")));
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
        // SAFETY: the device is one of the context's. With no properties the queue is in order.
        let queue = unsafe {
            Object::create(
                "clCreateCommandQueue",
                api.clReleaseCommandQueue,
                |status| (api.clCreateCommandQueue)(self.context.raw(), self.id.0, 0, status),
            )
        };
        Ok(self.wrap_queue(queue?))
    }

    fn allocate(&self, stream: &Stream, bytes: usize) -> Result<Buffer> {
        let memory = Memory::allocate(self.stream(stream)?, bytes)?;
        Ok(Buffer::new(Arc::new(memory)))
    }

    fn free(&self, buffer: Buffer) -> Result<()> {
        drop(buffer);
        self.context.check()
    }

    unsafe fn copy_in(&self, stream: &Stream, from: HostRegion, to: &Buffer) -> Result<()> {
        // SAFETY: the same contract.
        unsafe { memory::transfer(self.stream(stream)?, to, from, Direction::ToDevice) }
    }

    unsafe fn copy_out(&self, stream: &Stream, from: &Buffer, to: HostRegion) -> Result<()> {
        // SAFETY: the same contract.
        unsafe { memory::transfer(self.stream(stream)?, from, to, Direction::ToHost) }
    }

    unsafe fn copy_peer(
        &self,
        stream: &Stream,
        from: &Buffer,
        to: &Buffer,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: the same contract.
        unsafe { memory::copy(self.stream(stream)?, from, to, bytes) }
    }

    fn load(&self, code: Code<'_>) -> Result<Arc<dyn Program>> {
        self.context.check()?;
        let Code::OpenCl {
            source,
            entry,
            options,
        } = code
        else {
            return Err(invalid("an OpenCL device loads only OpenCL C"));
        };
        let kernel = Kernel::build(&self.context, self.id, source, entry, options)?;
        Ok(Arc::new(kernel))
    }

    fn enqueue_raw(
        &self,
        stream: &Stream,
        enqueue: Box<dyn FnOnce(*mut c_void) -> Result<()> + Send>,
    ) -> Result<()> {
        self.stream(stream)?.enqueue_raw(enqueue)
    }

    fn raw_buffer(&self, buffer: &Buffer) -> Result<*mut c_void> {
        Memory::raw_in(&self.context, buffer)
    }

    fn wait(&self, stream: &Stream, event: &Event) -> Result<()> {
        self.stream(stream)?.wait(event)
    }

    fn record(&self, stream: &Stream) -> Result<Event> {
        Ok(Event::new(Arc::new(self.stream(stream)?.record()?)))
    }

    fn flush(&self, stream: &Stream) -> Result<()> {
        self.stream(stream)?.flush()
    }

    fn is_complete(&self, event: &Event) -> bool {
        event.get().map_or(true, Recorded::is_complete)
    }

    fn finish(&self, event: &Event) -> Result<()> {
        event.get::<Recorded>()?.finish()
    }

    fn synchronize(&self, stream: &Stream) -> Result<()> {
        // It waits even in a lost context, where commands may still hold host memory.
        stream.get::<QueueStream>()?.synchronize()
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
        Ok(self.wrap_queue(unsafe { Object::retain(raw, retain, release) }?))
    }

    unsafe fn adopt_event(&self, raw: *mut c_void) -> Result<Event> {
        self.admit_raw("event", raw)?;
        // SAFETY: our caller vouches for the event.
        let recorded = unsafe { Recorded::adopt(&self.context, raw) }?;
        Ok(Event::new(Arc::new(recorded)))
    }

    unsafe fn adopt_buffer(&self, raw: *mut c_void, bytes: usize) -> Result<Buffer> {
        self.admit_raw("buffer", raw)?;
        // SAFETY: our caller vouches for the buffer.
        let memory = unsafe { Memory::adopt(&self.context, raw, bytes) }?;
        Ok(Buffer::new(Arc::new(memory)))
    }
}
