//! The `cpu:N` device: its streams are threads, and its memory is its own.

mod executor;
mod memory;
#[cfg(all(test, shuttle))]
mod models;
mod queue;
mod simulation;
mod stream;
mod sync;
mod timeline;
mod worker;

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::task::Waker;
use std::time::Instant;

use smallvec::SmallVec;

use executor::HostProgram;
pub use simulation::{Call, FaultHook, Simulation};
use simulation::{Health, Verdict};
use stream::CpuStream;

use crate::command::{Operation, Program};
use crate::device::{Device, DeviceInfo, DriverInfo, Kind, Progress, Report};
use crate::error::{Fault, FaultKind, Result, invalid};
use crate::handle::{Buffer, Event, Stream};
use crate::host_memory::total_memory;
use crate::launch::Code;

const DEVICE_COUNT: usize = 64;

/// Only `cpu:0` is listed: the others are the same processor again.
pub(crate) fn list() -> Vec<DeviceInfo> {
    vec![describe(0, &Simulation::default())]
}

pub(crate) fn open(
    index: usize,
    simulation: Simulation,
    stack_bytes: Option<usize>,
) -> Result<Arc<dyn Device>> {
    if index >= DEVICE_COUNT {
        let last = DEVICE_COUNT - 1;
        let message = format!("there is no cpu:{index}, only cpu:0 to cpu:{last}");
        return Err(Fault::new(FaultKind::Missing, message));
    }
    Ok(Arc::new(CpuDevice(Arc::new(DeviceState {
        info: describe(index, &simulation),
        health: Health::new(format!("cpu:{index}"), simulation),
        stack_bytes,
        opened: Instant::now(),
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
        driver: DriverInfo {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            ..DriverInfo::default()
        },
        domain: if simulation.own_domain { index + 1 } else { 0 },
        stages_copies: false,
        offset_alignment: None,
        concurrency: std::thread::available_parallelism().ok().map(usize::from),
    }
}

/// What a device's streams and buffers know of it.
#[derive(Debug)]
struct DeviceState {
    info: DeviceInfo,
    health: Health,
    stack_bytes: Option<usize>,
    /// The zero of its clock.
    opened: Instant,
    used_bytes: AtomicUsize,
    streams_made: AtomicU64,
}

impl DeviceState {
    fn invalid(&self, cause: &str) -> Fault {
        invalid(format!("{}: {cause}", self.health.name))
    }
}

#[derive(Debug)]
struct CpuDevice(Arc<DeviceState>);

impl CpuDevice {
    fn own<'a>(&self, stream: &'a Stream) -> Result<&'a CpuStream> {
        let stream: &CpuStream = stream.get()?;
        if !Arc::ptr_eq(&stream.device, &self.0) {
            return Err(self.0.invalid("a stream of another device"));
        }
        Ok(stream)
    }

    /// Asks the hook about a whole batch. It may block, so no lock is held.
    #[cold]
    fn simulate(&self, batch: &[Operation<'_>], streams: &[&CpuStream]) -> Vec<Verdict> {
        let health = &self.0.health;
        let admit = |operation| health.admit_operation(operation);
        let mut verdicts: Vec<_> = batch.iter().map(admit).collect();
        for (index, &stream) in streams.iter().enumerate() {
            if !(streams[index + 1..].iter()).any(|&later| ptr::eq(later, stream)) {
                verdicts[index].add(health.admit(Call::Flush));
            }
        }
        verdicts
    }
}

impl Device for CpuDevice {
    fn info(&self) -> &DeviceInfo {
        &self.0.info
    }

    fn create_stream(&self) -> Result<Stream> {
        self.0.health.admit(Call::CreateStream)?;
        let ordinal = self.0.streams_made.fetch_add(1, Ordering::Relaxed);
        let stream = CpuStream::new(self.0.clone(), ordinal);
        Ok(Stream::new(Arc::new(stream)))
    }

    fn allocate(&self, bytes: usize, align: usize) -> Result<Buffer> {
        self.0.health.admit(Call::Allocate)?;
        memory::allocate(&self.0, bytes, align)
    }

    fn free(&self, buffer: Buffer) -> Result<()> {
        let outcome = self.0.health.admit(Call::Free);
        drop(buffer);
        outcome
    }

    fn load(&self, code: Code<'_>) -> Result<Arc<dyn Program>> {
        self.0.health.admit(Call::Load)?;
        let Code::Host(kernel) = code else {
            return Err(self.0.invalid("it loads only host kernels"));
        };
        Ok(Arc::new(HostProgram(kernel)))
    }

    unsafe fn submit(&self, batch: &[Operation<'_>]) -> Result<()> {
        let mut streams = SmallVec::<[&CpuStream; 32]>::new();
        for operation in batch {
            streams.push(self.own(operation.stream)?);
        }
        let streams = streams.as_slice();
        let verdicts = match self.0.health.simulation.faults {
            Some(_) => self.simulate(batch, streams),
            None => Vec::new(),
        };
        let mut threadless = Vec::new();
        for (first, &stream) in streams.iter().enumerate() {
            if (streams[..first].iter().rev()).any(|&earlier| ptr::eq(earlier, stream)) {
                continue;
            }
            let indices = (first..batch.len()).filter(|&index| ptr::eq(streams[index], stream));
            let operations = (indices.clone()).map(|index| (&batch[index], verdicts.get(index)));
            // SAFETY: the same contract.
            if let Err(fault) = unsafe { stream.enqueue(operations) } {
                threadless.extend(indices.map(|index| (index, fault.clone())));
            }
        }
        // In the batch's order, each of these waits only for what is under way (D2).
        threadless.sort_unstable_by_key(|(index, _)| *index);
        for (index, fault) in threadless {
            streams[index].fail_without_thread(&batch[index], fault);
        }
        self.0.health.check()
    }

    fn completed(&self, stream: &Stream, reports: &mut Vec<(u64, Report)>) -> Progress {
        let stream = stream.get::<CpuStream>();
        Progress {
            completed: stream.map_or(0, |stream| stream.completed(reports)),
            must_land: false,
        }
    }

    fn wait(&self, stream: &Stream, number: u64) {
        if let Ok(stream) = stream.get::<CpuStream>() {
            stream.timeline.wait(number);
        }
    }

    fn notify(&self, stream: &Stream, number: u64, waker: &Waker) -> bool {
        let stream = stream.get::<CpuStream>();
        (stream.map(|stream| stream.timeline.notify(number, waker))).is_ok()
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

    unsafe fn adopt_buffer(&self, raw: *mut c_void, _bytes: usize) -> Result<Buffer> {
        self.0.health.check()?;
        if raw.is_null() {
            return Err(self.0.invalid("cannot adopt a null buffer"));
        }
        Ok(memory::adopt(&self.0, raw))
    }

    fn record(&self, _adopted: &Stream) -> Result<Event> {
        Err(self.0.invalid("it has no raw streams to record"))
    }

    fn make_wait(&self, _adopted: &Stream, _stream: &Stream, _number: u64) -> Result<()> {
        Err(self.0.invalid("it has no raw streams to order"))
    }
}
