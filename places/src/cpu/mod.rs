//! The `cpu:N` device: its streams are threads, and its memory is its own.

mod command;
mod event;
mod memory;
mod panics;
mod program;
mod simulation;
mod stream;
mod sync;

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use command::{Command, Work};
use event::Completion;
use memory::Block;
use program::HostProgram;
use simulation::Health;
pub use simulation::{Call, FaultHook, Simulation};
use stream::ThreadStream;

use crate::host_memory::total_memory;
use crate::{
    Buffer, Code, Device, DeviceInfo, Event, Fault, FaultKind, HostRegion, Kind, Program, Result,
    Stream,
};

const DEVICE_COUNT: usize = 64;

/// Only `cpu:0` is listed: the others are the same processor again.
pub(crate) fn list() -> Vec<DeviceInfo> {
    vec![describe(0, &Simulation::default())]
}

pub(crate) fn open(index: usize, simulation: Simulation) -> Result<Arc<dyn Device>> {
    if index >= DEVICE_COUNT {
        let last = DEVICE_COUNT - 1;
        let message = format!("there is no cpu:{index}, only cpu:0 to cpu:{last}");
        return Err(Fault::new(FaultKind::Missing, message));
    }
    Ok(Arc::new(CpuDevice(Arc::new(Shared {
        info: describe(index, &simulation),
        health: Health::new(format!("cpu:{index}"), simulation),
        used_bytes: AtomicUsize::new(0),
        streams_made: AtomicU64::new(0),
    }))))
}

fn describe(index: usize, simulation: &Simulation) -> DeviceInfo {
    DeviceInfo {
        kind: Kind::Cpu,
        index,
        description: format!("host threads ({})", std::env::consts::ARCH),
        memory: simulation.memory.unwrap_or_else(total_memory),
        target: "cpu".to_owned(),
        domain: if simulation.own_domain { index + 1 } else { 0 },
    }
}

/// What a device's streams, buffers and programs know of it.
#[derive(Debug)]
struct Shared {
    info: DeviceInfo,
    health: Health,
    used_bytes: AtomicUsize,
    streams_made: AtomicU64,
}

impl Shared {
    /// The stream, if the call may go ahead on it.
    fn admit<'a>(&self, call: Call, stream: &'a Stream) -> Result<&'a ThreadStream> {
        self.health.admit(call)?;
        self.own_stream(stream)
    }

    fn own_stream<'a>(&self, stream: &'a Stream) -> Result<&'a ThreadStream> {
        let stream: &ThreadStream = stream.get()?;
        if !ptr::eq(&*stream.device, self) {
            return Err(self.invalid("a stream of another device"));
        }
        Ok(stream)
    }

    fn check_buffer(&self, buffer: &Buffer, bytes: usize) -> Result<()> {
        if !ptr::eq(&*Block::holding(buffer, bytes)?.device, self) {
            return Err(self.invalid("a buffer of another device"));
        }
        Ok(())
    }

    fn invalid(&self, cause: &str) -> Fault {
        Fault::new(FaultKind::Invalid, format!("{}: {cause}", self.health.name))
    }
}

#[derive(Debug)]
struct CpuDevice(Arc<Shared>);

impl Device for CpuDevice {
    fn info(&self) -> &DeviceInfo {
        &self.0.info
    }

    fn create_stream(&self) -> Result<Stream> {
        self.0.health.admit(Call::CreateStream)?;
        let ordinal = self.0.streams_made.fetch_add(1, Ordering::Relaxed);
        let stream = ThreadStream::new(self.0.clone(), ordinal);
        Ok(Stream::new(Arc::new(stream)))
    }

    fn allocate(&self, stream: &Stream, bytes: usize) -> Result<Buffer> {
        self.0.admit(Call::Allocate, stream)?;
        Ok(Buffer::new(Arc::new(Block::allocate(&self.0, bytes)?)))
    }

    fn free(&self, buffer: Buffer) -> Result<()> {
        let outcome = self.0.health.admit(Call::Free);
        drop(buffer);
        outcome
    }

    unsafe fn copy_in(&self, stream: &Stream, from: HostRegion, to: &Buffer) -> Result<()> {
        let stream = self.0.admit(Call::CopyIn, stream)?;
        self.0.check_buffer(to, from.bytes())?;
        stream.push(Command::Work(Work::CopyIn(from, to.clone())))
    }

    unsafe fn copy_out(&self, stream: &Stream, from: &Buffer, to: HostRegion) -> Result<()> {
        let stream = self.0.admit(Call::CopyOut, stream)?;
        self.0.check_buffer(from, to.bytes())?;
        stream.push(Command::Work(Work::CopyOut(from.clone(), to)))
    }

    unsafe fn copy_peer(
        &self,
        stream: &Stream,
        from: &Buffer,
        to: &Buffer,
        bytes: usize,
    ) -> Result<()> {
        let stream = self.0.admit(Call::CopyPeer, stream)?;
        self.0.check_buffer(to, bytes)?;
        if Block::holding(from, bytes)?.device.info.domain != self.0.info.domain {
            return Err(self.0.invalid("a buffer of another domain"));
        }
        let (from, to) = (from.clone(), to.clone());
        stream.push(Command::Work(Work::CopyPeer { from, to, bytes }))
    }

    fn load(&self, code: Code<'_>) -> Result<Arc<dyn Program>> {
        self.0.health.admit(Call::Load)?;
        let Code::Host(kernel) = code else {
            return Err(self.0.invalid("it loads only host kernels"));
        };
        let device = self.0.clone();
        Ok(Arc::new(HostProgram { device, kernel }))
    }

    fn enqueue_raw(
        &self,
        stream: &Stream,
        enqueue: Box<dyn FnOnce(*mut c_void) -> Result<()> + Send>,
    ) -> Result<()> {
        let stream = self.0.admit(Call::Launch, stream)?;
        stream.push(Command::Work(Work::Raw(enqueue)))
    }

    fn raw_buffer(&self, buffer: &Buffer) -> Result<*mut c_void> {
        Ok(buffer.get::<Block>()?.address.cast())
    }

    fn wait(&self, stream: &Stream, event: &Event) -> Result<()> {
        // A lost stream still keeps its order, because other devices may be ordered through it.
        let admitted = match self.0.health.admit(Call::Wait) {
            Err(fault) if fault.kind != FaultKind::Lost => return Err(fault),
            admitted => admitted,
        };
        let stream = self.0.own_stream(stream)?;
        let completion: &Completion = event.get()?;
        if completion.domain != self.0.info.domain {
            return Err(self.0.invalid("an event of another domain"));
        }
        if !completion.is_complete() {
            stream.push(Command::Wait(event.clone()))?;
        }
        admitted
    }

    fn record(&self, stream: &Stream) -> Result<Event> {
        Ok(Event::new(self.0.admit(Call::Record, stream)?.record()))
    }

    fn flush(&self, stream: &Stream) -> Result<()> {
        self.0.admit(Call::Flush, stream).map(drop)
    }

    fn is_complete(&self, event: &Event) -> bool {
        event.get().map_or(true, Completion::is_complete)
    }

    fn finish(&self, event: &Event) -> Result<()> {
        let injected = self.0.health.admit(Call::Finish);
        let outcome = event.get::<Completion>()?.wait().clone();
        injected.and_then(|()| self.0.health.check()).and(outcome)
    }

    fn synchronize(&self, stream: &Stream) -> Result<()> {
        let outcome = self.0.own_stream(stream)?.record().wait().clone();
        self.0.health.check().and(outcome)
    }

    fn raw_context(&self) -> *mut c_void {
        ptr::null_mut()
    }

    unsafe fn adopt_stream(&self, _raw: *mut c_void) -> Result<Stream> {
        Err(self.0.invalid("it has no raw streams to adopt"))
    }

    unsafe fn adopt_event(&self, _raw: *mut c_void) -> Result<Event> {
        Err(self.0.invalid("it has no raw events to adopt"))
    }

    unsafe fn adopt_buffer(&self, raw: *mut c_void, bytes: usize) -> Result<Buffer> {
        self.0.health.check()?;
        if raw.is_null() {
            return Err(self.0.invalid("cannot adopt a null buffer"));
        }
        let block = Block::adopt(&self.0, raw.cast(), bytes);
        Ok(Buffer::new(Arc::new(block)))
    }
}
