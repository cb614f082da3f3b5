//! The `wgpu:N` device, on Vulkan, Metal or DX12.
//!
//! wgpu gives a device one queue, which is in order and has its barriers put in for it. So a stream is
//! only a count, every wait is kept by D2 alone, and a batch is one submission.

mod adapters;
mod context;
mod copy;
mod encoder;
mod gated;
mod groups;
mod kernel;
mod memory;
mod recorder;
mod sender;
mod timeline;

use std::any::Any;
use std::ffi::c_void;
use std::fmt;
use std::sync::{Arc, Mutex};

pub(crate) use adapters::list;
use context::Context;
use gated::Gated;
use kernel::Kernel;
use sender::Sender;
use timeline::Timeline;

use crate::command::{Operation, Program};
use crate::device::{Device, DeviceInfo, Progress, Report};
use crate::error::{Result, invalid};
use crate::exit::Call;
use crate::handle::{Buffer, Event, Stream};
use crate::launch::Code;
use crate::locking::lock;

pub(crate) fn open(index: usize) -> Result<Arc<dyn Device>> {
    let (device, queue) = adapters::request_device(index)?;
    wrap(device, queue, index)
}

pub(crate) fn adopt(device: &dyn Any, queue: &dyn Any, index: usize) -> Result<Arc<dyn Device>> {
    let other = || invalid("only a `wgpu::Device` and a `wgpu::Queue` of wgpu 31 can be adopted");
    let both = device
        .downcast_ref()
        .cloned()
        .zip(queue.downcast_ref().cloned());
    let (device, queue) = both.ok_or_else(other)?;
    wrap(device, queue, index)
}

fn wrap(device: wgpu::Device, queue: wgpu::Queue, index: usize) -> Result<Arc<dyn Device>> {
    let context = Context::new(device, queue)?;
    Ok(Arc::new(WgpuDevice {
        info: adapters::describe(index, &context.device.adapter_info(), &context.limits),
        sender: Gated::new(Mutex::new(Sender::new(&context)?)),
        context,
    }))
}

struct WgpuDevice {
    context: Arc<Context>,
    info: DeviceInfo,
    sender: Gated<Mutex<Sender>>,
}

impl fmt::Debug for WgpuDevice {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.info.fmt(formatter)
    }
}

fn no_streams<T>() -> Result<T> {
    Err(invalid(
        "wgpu has no streams or events: a task follows all that its device's queue was given before",
    ))
}

impl Device for WgpuDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn create_stream(&self) -> Result<Stream> {
        self.context.check()?;
        Ok(Stream::new(Arc::<Timeline>::default()))
    }

    fn allocate(&self, bytes: usize, _align: usize) -> Result<Buffer> {
        memory::allocate(&self.context, bytes)
    }

    fn free(&self, buffer: Buffer) -> Result<()> {
        drop(buffer);
        self.context.check()
    }

    fn load(&self, code: Code<'_>) -> Result<Arc<dyn Program>> {
        match code {
            Code::Shader(module) => Ok(Arc::new(Kernel::new(&self.context, module)?)),
            _ => Err(invalid("a wgpu device loads only WGSL")),
        }
    }

    unsafe fn submit(&self, batch: &[Operation<'_>]) -> Result<()> {
        let _call = Call::start();
        // SAFETY: the same contract.
        unsafe { lock(&self.sender).submit(batch) };
        self.context.check()
    }

    fn completed(&self, stream: &Stream, reports: &mut Vec<(u64, Report)>) -> Progress {
        let _call = Call::start();
        let timeline = stream.get::<Timeline>();
        Progress {
            completed: timeline.map_or(0, |own| own.completed(&self.context, reports)),
            must_land: false,
        }
    }

    fn wait(&self, stream: &Stream, number: u64) {
        if let Ok(timeline) = stream.get::<Timeline>() {
            timeline.wait(&self.context, number);
        }
    }

    fn raw_context(&self) -> *mut c_void {
        std::ptr::null_mut()
    }

    unsafe fn adopt_stream(&self, _: *mut c_void) -> Result<Stream> {
        no_streams()
    }

    unsafe fn adopt_event(&self, _: *mut c_void) -> Result<Event> {
        no_streams()
    }

    unsafe fn adopt_buffer(&self, raw: *mut c_void, bytes: usize) -> Result<Buffer> {
        // SAFETY: our caller vouches that it is a buffer.
        let buffer = unsafe { raw.cast::<wgpu::Buffer>().as_ref() };
        let buffer = buffer.ok_or_else(|| invalid("cannot adopt a null buffer"))?;
        memory::adopt(&self.context, buffer, bytes)
    }

    fn record(&self, _: &Stream) -> Result<Event> {
        no_streams()
    }

    fn make_wait(&self, _: &Stream, _: &Stream, _: u64) -> Result<()> {
        no_streams()
    }
}
