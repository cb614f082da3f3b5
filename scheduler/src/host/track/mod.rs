//! The dependency tracker: one track per datum.
//!
//! Accesses to a datum form runs of compatible ones. Each access takes a ticket, which is the number
//! of accesses before its run, and is due when that many have finished. Submitters write only the
//! track's first cache line and workers only its second, and a track names no finished job.
//!
//! - **T1.** A job takes all its tickets while it holds all its tracks' locks, so tickets agree with
//!   one order of jobs, and waiting cannot form a cycle.
//! - **T2.** No access starts before its ticket is due. So when the count reaches a ticket, exactly
//!   the accesses before that run have finished.
//! - **T3.** A track lives while it has a handle or an unfinished access.
//! - **T4.** The count and the lowest awaited ticket share one word. Only the access that makes them
//!   equal takes waiters out, and until then those waiters keep the track alive. Any other access
//!   never touches the track after its increment.

mod handle;
mod link;
mod progress;
mod ticket;
mod turn;

pub use handle::{Slot, Tracked};
pub use link::{Link, Mode};
pub(crate) use ticket::take_tickets;
pub(crate) use turn::{return_turns, take_turns};

/// The order of the accesses to one datum.
#[repr(C)]
pub(crate) struct Track {
    intake: ticket::Intake,
    progress: progress::Progress,
}

// SAFETY: the cells of `intake` are used only under its lock (T1), or by the last handle.
unsafe impl Sync for Track {}
// SAFETY: nothing in a track belongs to a thread.
unsafe impl Send for Track {}
