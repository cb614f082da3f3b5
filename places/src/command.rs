//! What a stream can be told.

use std::any::Any;
use std::ffi::c_void;

use crate::error::{Result, invalid};
use crate::handle::{Buffer, Event, RawBuffer, Stream};
use crate::launch::Launch;
use crate::list::{CommandList, GraphLaunch};

/// Rows of host memory.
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
    /// The bytes of all its rows.
    pub fn bytes(&self) -> usize {
        self.row_bytes * self.rows
    }
}

/// Where rows lie in a buffer. Their number and length are those of the copy.
#[derive(Clone, Copy, Debug)]
pub struct Rows {
    /// The buffer.
    pub buffer: RawBuffer,
    /// The bytes before the first row.
    pub offset: usize,
    /// The bytes from the start of one row to the start of the next.
    pub pitch: usize,
}

impl Rows {
    /// Rows of this length from the start of a buffer, with no gaps.
    pub fn packed(buffer: RawBuffer, row_bytes: usize) -> Self {
        Self {
            buffer,
            offset: 0,
            pitch: row_bytes,
        }
    }
}

/// What a fill repeats.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Pattern {
    U8(u8),
    U16(u16),
    U32(u32),
}

impl Pattern {
    /// Its first four bytes in memory.
    pub(crate) fn word(self) -> [u8; 4] {
        match self {
            Self::U8(value) => [value; 4],
            Self::U16(value) => (u32::from(value) * 0x1_0001).to_ne_bytes(),
            Self::U32(value) => value.to_ne_bytes(),
        }
    }
}

/// The work of one operation.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum Command<'a> {
    /// Only the order matters.
    Nothing,
    /// Calls a program.
    Launch(&'a dyn Program, Launch<'a>),
    /// Copies from the host.
    Upload { from: HostRegion, to: Rows },
    /// Copies to the host.
    Download { from: Rows, to: HostRegion },
    /// Copies to a buffer of this device. `peer` is the buffer that `from` lies in, if that belongs to
    /// another device of the domain.
    Copy {
        from: Rows,
        peer: Option<&'a Buffer>,
        to: Rows,
        row_bytes: usize,
        rows: usize,
    },
    /// Repeats a value over a range, whose address and size are multiples of its own size.
    Fill {
        buffer: RawBuffer,
        offset: usize,
        bytes: usize,
        value: Pattern,
    },
}

/// What an operation starts after, besides the earlier ones of its stream.
#[derive(Clone, Debug)]
pub enum Wait {
    /// An operation of another stream of the domain, by its number. It may be long over.
    Operation(Stream, u64),
    /// A caller's event.
    Event(Event),
}

/// One step of a stream's timeline.
///
/// Where an event is a driver call of its own, the back end records one only for a *signal*. If it must
/// later wait for, or learn of, an operation that has none, it takes the next signal, or signals the
/// stream's tail then. The engine sets signals so that only short work lies between.
#[derive(Clone, Copy)]
pub struct Operation<'a> {
    /// Where it runs.
    pub stream: &'a Stream,
    /// One more than the stream's last.
    pub number: u64,
    /// What it starts after. Unlike the command, this need not outlive the submission.
    pub waits: &'a [Wait],
    /// What it does.
    pub command: Command<'a>,
    /// The operation before it needs a signal, ahead of these waits, unless it has one.
    pub signal_before: bool,
    /// It needs a signal.
    pub signal: bool,
    /// Asks for timestamps around the command, where the device has a clock. See [`Report::Ran`].
    ///
    /// [`Report::Ran`]: crate::Report::Ran
    pub timed: bool,
}

/// Code for a device. Any number of threads may launch it at once.
///
/// A back end knows what it has loaded by its type. Any other program is made of commands, or of the
/// caller's own driver calls, and is asked to expand.
pub trait Program: Any + Send + Sync {
    /// Gives one call's commands to the encoder, with the device current on this thread. On `cpu` this
    /// is the stream's own thread, when the operation's turn has come, and each command runs at once.
    ///
    /// # Safety
    /// The arguments suit the program, and no operation that conflicts with them can overlap this one.
    unsafe fn expand(&self, _launch: Launch<'_>, _encoder: &mut dyn Encoder) -> Result<()> {
        Err(invalid("a kernel of another driver"))
    }

    /// Whether it expands into the steps of a [`CommandList`]. It answers for each
    /// of those itself, so a step that fails does not fail the operation.
    fn is_list(&self) -> bool {
        false
    }
}

/// One call of a list.
#[derive(Clone, Copy)]
pub struct BoundList<'a> {
    /// Its steps.
    pub list: &'a CommandList,
    /// The program of each.
    pub program: &'a dyn Fn(usize) -> Option<&'a dyn Program>,
    /// Its buffers and scalars.
    pub call: Launch<'a>,
}

/// Looks at bytes that have come from a device. It is short, and runs no user code.
pub type ReadBack = Box<dyn FnOnce(&[u8]) -> Result<()> + Send>;

/// The operation that a back end is putting together.
pub trait Encoder {
    /// Adds a command, which is no upload or download, and need not outlive this call.
    ///
    /// # Safety
    /// As for [`Device::submit`](crate::Device::submit). The program and the buffers outlive the
    /// operation.
    unsafe fn encode(&mut self, command: Command<'_>) -> Result<()>;

    /// The driver's stream, behind the operation's waits, or null on `cpu`. What the program enqueues on
    /// it before it returns is part of the operation.
    fn raw_stream(&mut self) -> Result<*mut c_void>;

    /// Brings at most [`SMALL_COPY`](crate::SMALL_COPY) bytes to the host, behind the commands so far.
    /// Unless the operation fails, `read` sees them before `completed` passes it, and its error is the
    /// operation's. Only CUDA and HIP have this.
    ///
    /// # Safety
    /// As for `encode`. The bytes lie in a buffer, and there are some.
    unsafe fn read_back(&mut self, _from: RawBuffer, _bytes: usize, _read: ReadBack) -> Result<()> {
        let message = "a program cannot read this device's memory";
        Err(invalid(message))
    }

    /// Says that a list's next step follows. If this fails, so does that step.
    fn begin_step(&mut self) -> Result<()> {
        Ok(())
    }

    /// Adds all of a list as one of the driver's graphs, if it can. If this fails, any of it may run.
    ///
    /// # Safety
    /// As for `encode`, for each step. The list is used on this device alone, always with the same
    /// programs, and is dropped before those.
    unsafe fn encode_graph(&mut self, _list: BoundList<'_>) -> Result<GraphLaunch> {
        Ok(GraphLaunch::Absent)
    }
}
