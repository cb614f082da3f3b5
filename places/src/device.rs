//! The one trait that every place implements.
//!
//! A stream is a timeline: its operations are numbered from one, and run in that order. The engine
//! keeps these rules, and `SAFETY` comments cite them.
//!
//! - **D1.** One thread at a time submits to a stream, and one at a time asks how far it has got. Any
//!   other call may come from any thread at any time, as may calls on other streams.
//! - **D2.** An operation is submitted after those that it waits for: in a batch that has returned, or
//!   earlier in its own.
//! - **D3.** All that a command refers to stays alive and unchanged until [`Device::completed`] has
//!   passed its operation, whatever the command's lifetime says: program, arguments, scalars and memory.
//! - **D4.** Host memory that is uploaded is complete at the submission. Host memory that is downloaded
//!   to is untouched from the start of the operation. Both last as D3 says.
//! - **D5.** A buffer is freed only after `completed` has passed every operation that used it.
//! - **D6.** No copy, fill or allocation is empty.
//!
//! A back end keeps these.
//!
//! - **D7.** An operation that fails still takes its number and its waits, because later ones count on
//!   that order. Its failure does not spread to them, unless it loses the device.
//! - **D8.** Every failure is reported, once, by the call of `completed` that passes its operation. Even
//!   a failed operation touches no memory after that, but for registered memory on a device that was
//!   given up while it may still run. A lost device fails and passes all that it has.
//! - **D9.** What is submitted starts, and is in the end passed by `completed`, with no further call but
//!   those to `completed` and `land`.

use std::any::Any;
use std::ffi::c_void;
use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;

use crate::command::{Operation, Program};
use crate::error::{Fault, Result, invalid};
use crate::handle::{Buffer, Event, Stream};
use crate::launch::Code;

/// A family of devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Kind {
    Cpu,
    Cuda,
    Hip,
    OpenCl,
    Wgpu,
}

impl Kind {
    /// Every kind, in the order of listing.
    pub const ALL: [Self; 5] = [Self::Cpu, Self::Cuda, Self::Hip, Self::OpenCl, Self::Wgpu];

    /// The part of a place's name before the colon.
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Cuda => "cuda",
            Self::Hip => "hip",
            Self::OpenCl => "opencl",
            Self::Wgpu => "wgpu",
        }
    }
}

/// What a device says about itself.
#[derive(Clone, Debug)]
pub struct DeviceInfo {
    /// Its family.
    pub kind: Kind,
    /// The part of its name after the colon.
    pub index: usize,
    /// The vendor's name for it.
    pub description: String,
    /// Its memory in bytes.
    pub memory: usize,
    /// What compilers target: `cpu`, `sm_80`, `gfx942`, `opencl` or `wgpu`.
    pub target: String,
    /// What runs it.
    pub driver: DriverInfo,
    /// Devices of one kind and one domain may wait for each other's streams and copy directly.
    pub domain: usize,
    /// Copies of host memory that is not [registered](Device::register) pass through pinned memory, so
    /// the host has to move the bytes too, in [`Device::submit`] and [`Device::land`].
    pub stages_copies: bool,
    /// How many kernels it can run at once, if it has a known limit.
    pub concurrency: Option<usize>,
    /// `None` if a raw buffer is an address. Otherwise the driver tracks each buffer as a whole, so
    /// operations on different parts of one conflict, and an [`Argument::offset`] is a multiple of this.
    ///
    /// [`Argument::offset`]: crate::Argument::offset
    pub offset_alignment: Option<usize>,
}

/// What a driver says about itself.
#[derive(Clone, Debug, Default)]
pub struct DriverInfo {
    /// Its version in the vendor's words, or nothing if it does not tell.
    pub version: String,
    /// The major version of CUDA or HIP that it implements.
    pub major: Option<u32>,
    /// The language and version of its own compiler, if it has one.
    pub compiler: Option<String>,
}

/// Staged copies of at most this size are so short that any thread may move their bytes.
pub const SMALL_COPY: usize = 64 << 10;

/// The pinned memory for a device's larger copies. One that exceeds it is slow if it must wait for other work.
pub const STAGING_BYTES: usize = 128 << 20;

/// How far a stream has got.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// This operation is over, with all before it.
    pub completed: u64,
    /// A later one is a download, larger than [`SMALL_COPY`], with bytes that only need [`Device::land`].
    pub must_land: bool,
}

/// What there is to say about a completed operation. Most have nothing.
#[derive(Clone, Debug)]
pub enum Report {
    /// The driver refused it, or it failed while it ran.
    Failed(Fault),
    /// When its command ran, in seconds on a clock that all the device's streams share.
    Ran(Range<f64>),
}

/// One device, with in-order streams. See the module's rules.
///
/// Raw handles are the driver's own: `CUstream`, `CUevent` and `CUdeviceptr`, their likes in HIP, and
/// `cl_command_queue`, `cl_event` and `cl_mem`. On `cpu`, a raw buffer is an address, and there are no
/// raw streams or events. Nor has `wgpu`, where a buffer to adopt is the address of a `wgpu::Buffer`.
pub trait Device: Any + Send + Sync + Debug {
    /// What it is.
    fn info(&self) -> &DeviceInfo;

    /// Says that the calling thread serves this device alone until it ends, so that what each call would
    /// set on the thread and then restore may stay set.
    fn bind_thread(&self) {}

    /// A new stream.
    fn create_stream(&self) -> Result<Stream>;

    /// A new stream that is meant for copies, which kernels should not hold up.
    fn create_copy_stream(&self) -> Result<Stream> {
        self.create_stream()
    }

    /// New memory with unspecified contents, which any stream may use at once. It waits for no operation.
    /// `align` is a power of two. A driver that hides addresses, as OpenCL does, gives the alignment of
    /// its own kernels' largest type instead.
    fn allocate(&self, bytes: usize, align: usize) -> Result<Buffer>;

    /// Frees the last clone of a buffer (D5). Dropping it frees it too, but loses the error.
    fn free(&self, buffer: Buffer) -> Result<()>;

    /// Builds a source with the driver's own compiler. The result loads as a [`Code::Binary`] on any
    /// device with the same description and driver.
    fn compile(&self, _source: &[u8], _options: &[String]) -> Result<Vec<u8>> {
        Err(invalid("this driver has no compiler"))
    }

    /// Page-locks host memory, so that the devices of this driver copy any part of it with no staging.
    ///
    /// # Safety
    /// The memory is writable, and is not freed before [`Device::unregister`] has succeeded.
    unsafe fn register(&self, _address: *mut u8, _bytes: usize) -> Result<()> {
        Ok(())
    }

    /// Undoes `register`, and may wait for all of the device's work. After a failure the driver may still
    /// use the memory.
    ///
    /// # Safety
    /// `completed` has passed every operation that used the memory, and none is being submitted.
    unsafe fn unregister(&self, _address: *mut u8) -> Result<()> {
        Ok(())
    }

    /// Whether it has graphs whose independent steps may run at once. See [`Encoder::encode_graph`].
    ///
    /// [`Encoder::encode_graph`]: crate::Encoder::encode_graph
    fn overlaps_in_graphs(&self) -> bool {
        false
    }

    /// Loads a kernel. This may take as long as a compile.
    fn load(&self, code: Code<'_>) -> Result<Arc<dyn Program>>;

    /// Starts a batch of operations, on any of this device's streams, without waiting for the device.
    /// Only a staged copy above [`SMALL_COPY`] may wait a bounded time, for its stream's earlier copies.
    /// It fails only to say that the device is lost, and the operations count even then (D7, D8).
    ///
    /// # Safety
    /// D1 to D6 hold, each launch's arguments suit its program, each range lies in its buffer, and no
    /// two operations that conflict can overlap.
    unsafe fn submit(&self, batch: &[Operation<'_>]) -> Result<()>;

    /// How far the stream has got, without blocking. It adds the reports of the operations that it
    /// passes for the first time, each with its number.
    fn completed(&self, stream: &Stream, reports: &mut Vec<(u64, Report)>) -> Progress;

    /// Moves the finished parts of downloads from staging to their host memory. See [`Progress::must_land`].
    fn land(&self, _stream: &Stream) {}

    /// Blocks in the driver, without spinning, until the device is past a submitted operation or is
    /// lost. Only `completed` tells the outcome.
    fn wait(&self, stream: &Stream, number: u64);

    /// Wakes `waker` once `completed` would pass a submitted operation, which may be at once. It is
    /// always the same waker for one device, and runs no user code. A later call for the stream may
    /// replace this one. False if the driver cannot do this, so that the caller must keep asking.
    fn notify(&self, _stream: &Stream, _number: u64, _waker: &Waker) -> bool {
        false
    }

    /// The raw context (`CUcontext`, `cl_context`), or null where there is none.
    fn raw_context(&self) -> *mut c_void;

    /// The `cl_device_id`, or null where devices are numbers.
    fn raw_device(&self) -> *mut c_void {
        std::ptr::null_mut()
    }

    /// Uses a caller's stream, which is never destroyed.
    ///
    /// # Safety
    /// `raw` is an in-order stream of this device and context, and outlives the handle.
    unsafe fn adopt_stream(&self, raw: *mut c_void) -> Result<Stream>;

    /// Uses a caller's event, which is never destroyed or reused.
    ///
    /// # Safety
    /// `raw` is a recorded event of this domain, and outlives the handle.
    unsafe fn adopt_event(&self, raw: *mut c_void) -> Result<Event>;

    /// Uses a caller's memory, which is never freed.
    ///
    /// # Safety
    /// `raw` is initialised memory of this device and context, of at least `bytes` bytes, and
    /// outlives the handle.
    unsafe fn adopt_buffer(&self, raw: *mut c_void, bytes: usize) -> Result<Buffer>;

    /// An event behind all that an adopted stream, which takes no operations, has been given so far.
    fn record(&self, adopted: &Stream) -> Result<Event>;

    /// Makes all that such a stream is given from now on wait for a submitted operation of `stream`.
    fn make_wait(&self, adopted: &Stream, stream: &Stream, number: u64) -> Result<()>;
}
