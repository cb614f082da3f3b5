//! The work-stealing pool.
//!
//! A submitter pushes on its shard's injector. A worker moves a batch from an injector to its local
//! FIFO queue, and pushes what it unblocks or spawns on its local LIFO queue, but for a long series
//! of children. All of these can be stolen from, so a long job hides nothing. Within a job,
//! [`join`] offers halves to idle workers.

mod bits;
pub(crate) mod halves;
pub(crate) mod injectors;
mod join;
pub(crate) mod pacing;
mod priority;
pub(crate) mod queue;
#[cfg(any(loom, shuttle))]
mod queue_model;
mod shared;
mod sleep;
mod worker;

pub(super) use join::without_joins;
pub use join::{Enter, Lend, join};
pub(super) use shared::Pool;
pub use shared::worker_index;
pub(super) use worker::{Runner, work};
