//! A job's one allocation: header, output, job and accesses.
//!
//! - **N1.** Until its job ends, a node has one owner, whose proof is the one [`Node`] value. The
//!   submitter, the queues, the tracker and the polling thread pass it along. While the job is
//!   suspended there is none, and the first wake makes it anew. Only the owner touches the job and
//!   the cursor.
//! - **N2.** The owner writes the output before it publishes it. If a handle exists at that moment
//!   the output belongs to the handle, and otherwise to the owner.
//! - **N3.** The owner, the handle and each waker hold one reference. The last frees the memory,
//!   which by then holds no job and no output.
//! - **N4.** A node is counted by its wait group until after its job has ended, and a wait group
//!   that counts a node is not freed.

mod draft;
mod handle;
mod inspect;
mod job;
mod join_waker;
mod raw;
mod recycle;
mod recycled;
mod recycled_arc;
mod state;
mod waker;

pub use draft::{Draft, Options};
pub use handle::Handle;
pub(crate) use inspect::{JobRef, Pause};
pub(crate) use job::attend;
pub use job::{Job, JobContext};
pub(crate) use raw::{Header, Node, Nodes, Polled, Schedule, WaitGroup};
pub use recycled::Recycled;
pub use recycled_arc::RecycledArc;
