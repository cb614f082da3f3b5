//! The one trait that every place implements.
//!
//! The runtime keeps these rules, and `SAFETY` comments cite them.
//!
//! - **D1.** One thread at a time enqueues on a device, but not always the same thread. Others call
//!   `load`, `finish`, `is_complete` and the adoption methods meanwhile, and drop handles.
//! - **D2.** An operation is zero or more `wait` and `allocate` calls, zero or more copies or
//!   launches, and one `record`, all on one stream. `flush` follows before anyone relies on it.
//! - **D3.** `finish` is called once on each recorded event, in its stream's order. The event and the
//!   operation's buffers and programs stay alive until it returns.
//! - **D4.** Host memory given to `copy_in` is complete at the call and unchanged until `finish`. Host
//!   memory given to `copy_out` is untouched from the start of the operation until `finish` returns.
//! - **D5.** A buffer is freed only after `finish` has returned for every operation that used it.
//! - **D6.** No copy or allocation is empty.

use std::any::Any;
use std::ffi::c_void;
use std::fmt::Debug;
use std::sync::Arc;

use crate::{Buffer, Code, Event, Fault, FaultKind, Program, Result, Stream};

/// A family of devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Kind {
    Cpu,
    Cuda,
    Hip,
    OpenCl,
}

impl Kind {
    /// Every kind, in the order of listing.
    pub const ALL: [Self; 4] = [Self::Cpu, Self::Cuda, Self::Hip, Self::OpenCl];

    /// The part of a place's name before the colon.
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Cuda => "cuda",
            Self::Hip => "hip",
            Self::OpenCl => "opencl",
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
    /// What compilers target: `cpu`, `sm_80`, `gfx942`, or `opencl`.
    pub target: String,
    /// Devices of one kind and one domain may wait for each other's events and use `copy_peer`.
    pub domain: usize,
}

/// Rows of host memory. On a device they are packed with no gaps.
#[derive(Clone, Copy, Debug)]
pub struct HostRegion {
    /// The first byte.
    pub address: *mut u8,
    /// The bytes of one row.
    pub row_bytes: usize,
    /// The number of rows.
    pub rows: usize,
    /// The bytes from the start of one row to the start of the next.
    pub pitch: usize,
}

// SAFETY: a region is only an address. D4 governs the memory behind it.
unsafe impl Send for HostRegion {}
// SAFETY: as for `Send`.
unsafe impl Sync for HostRegion {}

impl HostRegion {
    /// Its size on a device.
    pub fn bytes(&self) -> usize {
        self.row_bytes * self.rows
    }
}

/// One device, with in-order streams. See the module's rules.
///
/// Raw handles are the driver's own: `CUstream`, `CUevent` and `CUdeviceptr`; their HIP twins;
/// `cl_command_queue`, `cl_event` and `cl_mem`. On `cpu`, a raw buffer is an address, and there are
/// no raw streams or events to adopt.
pub trait Device: Any + Send + Sync + Debug {
    /// What it is.
    fn info(&self) -> &DeviceInfo;

    /// A new stream.
    fn create_stream(&self) -> Result<Stream>;

    /// New memory, which reads as zeros for all that `stream` runs from here on.
    fn allocate(&self, stream: &Stream, bytes: usize) -> Result<Buffer>;

    /// Frees the last clone of a buffer (D5). Dropping it frees it too, but loses the error.
    fn free(&self, buffer: Buffer) -> Result<()>;

    /// A view of `buffer` from `offset` bytes on, which keeps it alive. Its alignment is what the
    /// offset leaves. Only `cuda` and `hip` have views.
    fn offset_buffer(&self, _buffer: &Buffer, _offset: usize) -> Result<Buffer> {
        let message = "this device cannot view a buffer at an offset";
        Err(Fault::new(FaultKind::Invalid, message))
    }

    /// Enqueues a copy from the host to the start of a buffer.
    ///
    /// # Safety
    /// D4 holds, the buffer is large enough, and no other operation on it can overlap this one.
    unsafe fn copy_in(&self, stream: &Stream, from: HostRegion, to: &Buffer) -> Result<()>;

    /// Enqueues a copy from the start of a buffer to the host. The bytes are there once `finish`
    /// returns.
    ///
    /// # Safety
    /// D4 holds, the buffer is large enough, and no write to it can overlap this operation.
    unsafe fn copy_out(&self, stream: &Stream, from: &Buffer, to: HostRegion) -> Result<()>;

    /// Enqueues a copy from a buffer of any device of this domain to a buffer of this device.
    ///
    /// # Safety
    /// Both buffers are large enough, and no conflicting operation can overlap this one.
    unsafe fn copy_peer(
        &self,
        stream: &Stream,
        from: &Buffer,
        to: &Buffer,
        bytes: usize,
    ) -> Result<()>;

    /// Loads a kernel. This may take as long as a compile.
    fn load(&self, code: Code<'_>) -> Result<Arc<dyn Program>>;

    /// Runs `enqueue` with the raw stream, and with the device current on this thread. On `cpu`, the
    /// stream's own thread runs it later, with a null stream.
    fn enqueue_raw(
        &self,
        stream: &Stream,
        enqueue: Box<dyn FnOnce(*mut c_void) -> Result<()> + Send>,
    ) -> Result<()>;

    /// The raw handle of a buffer.
    fn raw_buffer(&self, buffer: &Buffer) -> Result<*mut c_void>;

    /// Makes the stream's later work wait for an event of this domain. A failure behind the event
    /// that leaves the device usable does not spread through the wait.
    fn wait(&self, stream: &Stream, event: &Event) -> Result<()>;

    /// Ends an operation with an event that covers all that the stream was given.
    fn record(&self, stream: &Stream) -> Result<Event>;

    /// Makes sure that the stream starts what it was given.
    fn flush(&self, stream: &Stream) -> Result<()>;

    /// Whether `finish` would return at once. It does not stand in for `finish`.
    fn is_complete(&self, event: &Event) -> bool;

    /// Blocks, without spinning, until the event's operation is over, and gives its outcome. Even
    /// after an error, the operation touches no host memory any more.
    fn finish(&self, event: &Event) -> Result<()>;

    /// Blocks until the stream is idle. It stands in for `record` and `finish` when `record` failed.
    fn synchronize(&self, stream: &Stream) -> Result<()>;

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

    /// Uses a caller's event, which is never destroyed or reused, for `wait` alone.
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
}
