//! The `Device` trait, over the other modules.

use std::ptr;
use std::sync::Arc;

use super::abi::c_void;
use super::context::{Context, Handle, bound_call};
use super::event::{EventPool, GpuEvent};
use super::invalid;
use super::memory::GpuBuffer;
use super::peer::Peers;
use super::pinned::PinnedPool;
use super::probe::Probe;
use super::program::GpuProgram;
use super::staging::Direction;
use super::stream::GpuStream;
use crate::{Buffer, Code, Device, DeviceInfo, Event, HostRegion, Program, Result, Stream};

#[derive(Debug)]
pub(super) struct GpuDevice {
    info: DeviceInfo,
    context: Arc<Context>,
    events: Arc<EventPool>,
    pinned: Arc<PinnedPool>,
    peers: Peers,
}

impl GpuDevice {
    pub fn open(probe: Probe) -> Result<Self> {
        let info = probe.info()?;
        let context = Arc::new(Context::open(probe)?);
        Ok(Self {
            info,
            events: EventPool::new(&context),
            pinned: PinnedPool::new(&context),
            peers: Peers::default(),
            context,
        })
    }

    fn own<'a>(&self, buffer: &'a Buffer) -> Result<&'a GpuBuffer> {
        let buffer: &GpuBuffer = buffer.get()?;
        self.context.expect_own("a buffer", buffer.context())?;
        Ok(buffer)
    }

    /// # Safety
    /// As for `copy_in` or `copy_out`.
    unsafe fn stage(
        &self,
        stream: &Stream,
        direction: Direction,
        region: HostRegion,
        buffer: &Buffer,
    ) -> Result<()> {
        let address = self.own(buffer)?.address(region.bytes())?;
        let (stream, binding) = GpuStream::enter(&self.context, stream)?;
        // SAFETY: the caller's promise.
        unsafe {
            stream
                .staging
                .copy(&binding, stream.raw(), direction, region, address)
        }
    }
}

impl Device for GpuDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn create_stream(&self) -> Result<Stream> {
        let stream = GpuStream::create(&self.context, &self.pinned)?;
        Ok(Stream::new(Arc::new(stream)))
    }

    fn allocate(&self, stream: &Stream, bytes: usize) -> Result<Buffer> {
        let (stream, binding) = GpuStream::enter(&self.context, stream)?;
        Ok(Buffer::new(Arc::new(GpuBuffer::allocate(
            &binding, stream, bytes,
        )?)))
    }

    fn free(&self, buffer: Buffer) -> Result<()> {
        self.own(&buffer)?.free()
    }

    fn offset_buffer(&self, buffer: &Buffer, offset: usize) -> Result<Buffer> {
        Ok(Buffer::new(Arc::new(self.own(buffer)?.view(offset)?)))
    }

    unsafe fn copy_in(&self, stream: &Stream, from: HostRegion, to: &Buffer) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.stage(stream, Direction::Upload, from, to) }
    }

    unsafe fn copy_out(&self, stream: &Stream, from: &Buffer, to: HostRegion) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.stage(stream, Direction::Download, to, from) }
    }

    unsafe fn copy_peer(
        &self,
        stream: &Stream,
        from: &Buffer,
        to: &Buffer,
        bytes: usize,
    ) -> Result<()> {
        let (stream, binding) = GpuStream::enter(&self.context, stream)?;
        let from: &GpuBuffer = from.get()?;
        self.context.expect_peer("a buffer", from.context())?;
        let from = (from.context(), from.address(bytes)?);
        let to = self.own(to)?.address(bytes)?;
        // SAFETY: the ranges and the stream were checked just above.
        unsafe { self.peers.copy(&binding, stream.raw(), from, to, bytes) }
    }

    fn load(&self, code: Code<'_>) -> Result<Arc<dyn Program>> {
        let Code::Binary { image, entry } = code else {
            let kind = self.info.kind.prefix();
            return Err(invalid(format!(
                "a {kind} device runs compiled modules only"
            )));
        };
        Ok(Arc::new(GpuProgram::load(&self.context, image, entry)?))
    }

    fn enqueue_raw(
        &self,
        stream: &Stream,
        enqueue: Box<dyn FnOnce(*mut c_void) -> Result<()> + Send>,
    ) -> Result<()> {
        let (stream, mut binding) = GpuStream::enter(&self.context, stream)?;
        binding.always_restore();
        enqueue(stream.raw())
    }

    fn raw_buffer(&self, buffer: &Buffer) -> Result<*mut c_void> {
        Ok(ptr::with_exposed_provenance_mut(
            self.own(buffer)?.address(0)?,
        ))
    }

    fn wait(&self, stream: &Stream, event: &Event) -> Result<()> {
        let (stream, binding) = GpuStream::enter(&self.context, stream)?;
        let (event, owner) = event.get::<GpuEvent>()?.parts();
        self.context.expect_peer("an event", owner)?;
        // SAFETY: both are alive, and the event is recorded. It may be of another device.
        unsafe { bound_call!(&binding, stream_wait(stream.raw(), event, 0)) }
    }

    fn record(&self, stream: &Stream) -> Result<Event> {
        let event = GpuEvent::Recorded(self.events.record(stream)?);
        Ok(Event::new(Arc::new(event)))
    }

    fn flush(&self, _stream: &Stream) -> Result<()> {
        // Both drivers start work unasked, or at the latest when `finish` waits for it.
        Ok(())
    }

    fn is_complete(&self, event: &Event) -> bool {
        event.get().map_or(true, GpuEvent::is_complete)
    }

    fn finish(&self, event: &Event) -> Result<()> {
        match event.get()? {
            GpuEvent::Recorded(event) => event.finish(),
            GpuEvent::Adopted(..) => Err(invalid("only a stream can wait for an adopted event")),
        }
    }

    fn synchronize(&self, stream: &Stream) -> Result<()> {
        stream.get::<GpuStream>()?.synchronize()
    }

    fn raw_context(&self) -> *mut c_void {
        self.context.raw.0
    }

    unsafe fn adopt_stream(&self, raw: *mut c_void) -> Result<Stream> {
        let stream = GpuStream::adopt(&self.context, &self.pinned, raw)?;
        Ok(Stream::new(Arc::new(stream)))
    }

    unsafe fn adopt_event(&self, raw: *mut c_void) -> Result<Event> {
        if raw.is_null() {
            return Err(invalid("a null event cannot be adopted"));
        }
        let event = GpuEvent::Adopted(Arc::clone(&self.context), Handle(raw));
        Ok(Event::new(Arc::new(event)))
    }

    unsafe fn adopt_buffer(&self, raw: *mut c_void, bytes: usize) -> Result<Buffer> {
        if raw.is_null() && bytes > 0 {
            return Err(invalid("a null buffer cannot be adopted"));
        }
        let buffer = GpuBuffer::adopt(&self.context, raw.expose_provenance(), bytes);
        Ok(Buffer::new(Arc::new(buffer)))
    }
}
