//! What the engine hands to the thread that talks to a driver.

use std::ffi::c_void;
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;
use taskweft_places::{Buffer, Event, HostRegion, Program, Stream};
use taskweft_scheduler::Stamp;
use taskweft_scheduler::sync::Mutex;

use super::port::Port;
use crate::base::error::{Error, Result};
use crate::base::label::Label;
use crate::base::promise::PromiseGuard;
use crate::base::report::Reports;
use crate::core::data::HostMemory;
use crate::core::kernel::Bound;

/// One operation on a stream, as data and tasks remember it.
pub(crate) struct Op {
    pub stamp: Stamp,
    /// Set when it retires: it is over, and so are the operations that made its inputs. It holds no
    /// user value.
    pub outcome: OnceLock<Result<()>>,
    /// The failure of the user's own code, whole. The task takes it out before it ends.
    pub raised: Mutex<Option<Error>>,
}

impl Op {
    pub fn failure(&self) -> Option<&Error> {
        self.outcome.get()?.as_ref().err()
    }
}

/// An operation's event, once it is recorded. It stays empty if the stream was synchronised instead.
pub(crate) type EventSlot = Arc<OnceLock<Event>>;

/// Device memory that is counted against the budget when it is planned, and allocated by the first
/// operation that uses it.
pub(crate) struct Block {
    pub bytes: usize,
    pub buffer: Mutex<Option<Buffer>>,
    /// The caller's memory, which is outside the budget and the pool.
    pub adopted: bool,
}

/// A datum's bytes within its whole's host memory.
#[derive(Clone)]
pub(crate) struct HostSide {
    pub memory: HostMemory,
    pub offset: usize,
    pub row_bytes: usize,
    pub rows: usize,
    pub pitch: usize,
}

impl HostSide {
    pub fn bytes(&self) -> usize {
        self.row_bytes * self.rows
    }

    pub fn region(&self) -> Result<HostRegion> {
        let address = self.memory.address()?.wrapping_add(self.offset);
        Ok(HostRegion {
            address,
            row_bytes: self.row_bytes,
            rows: self.rows,
            pitch: self.pitch,
        })
    }
}

pub(crate) type RawBody = Box<dyn FnOnce(*mut c_void, &Bound) -> Result<()> + Send>;

pub(crate) enum Code {
    Program(Arc<dyn Program>),
    /// It catches its own panics.
    Raw(RawBody),
    /// Only the order matters.
    Nothing,
}

/// A caller's stream that is to wait for an operation, and who to tell when it does.
pub(crate) struct Follower {
    pub stream: Stream,
    pub told: PromiseGuard<Option<Result<()>>>,
}

pub(crate) struct Launch {
    pub code: Code,
    pub bound: Bound,
    pub blocks: SmallVec<[Option<Arc<Block>>; 4]>,
    pub follower: Option<Follower>,
}

pub(crate) enum Work {
    Launch(Box<Launch>),
    CopyIn(HostSide, Arc<Block>),
    CopyOut(Arc<Block>, HostSide),
    CopyPeer(Arc<Block>, Arc<Block>),
}

pub(crate) enum Command {
    Run {
        port: Arc<Port>,
        op: Arc<Op>,
        /// The task, if this is its launch.
        label: Option<Arc<Label>>,
        event: EventSlot,
        /// The events of the order's waits, and then any of the caller's.
        waits: SmallVec<[EventSlot; 2]>,
        work: Work,
    },
    /// A failure here belongs to no task.
    Free(Arc<Port>, Arc<Block>, Arc<Reports>),
}
