//! The host half: admission control, the dependency tracker and the worker pool.
//!
//! A job gets a permit from [`admission`], takes a ticket for each access in [`tracker`], and lives in
//! a [`node`]. [`submit`] takes it that far, and [`execute`] passes the node between the tracker and
//! the [`pool`] until the job has finished.

mod access;
mod admission;
mod current;
mod deadlock;
mod execute;
pub(crate) mod node;
pub(crate) mod pool;
mod scheduler;
mod submit;
mod tracker;
mod wait_group;

pub use access::{Mode, RawAccess};
pub use admission::{Admission, Permit, Refusal};
pub use current::Parent;
pub use deadlock::{Deadlock, Found, HeldUp, Holdings, OpenWait, Resource};
pub use node::{Draft, Handle, Job, JobContext, Options, Recycled, RecycledArc};
pub use pool::{Enter, Lend, join, worker_index};
pub use scheduler::{Scheduler, WorkerSettings};
pub use submit::Ticketed;
pub use tracker::{Slot, Tracked};
