//! Orders opaque jobs: the dependency tracker, the worker pool, the limits and the sync map.
//!
//! This crate is internal to `taskweft` and has no stable API. It knows no driver.
//!
//! A job is admitted by the ledger, takes a ticket on the track of each datum that it names, and is
//! polled once all its tickets are due. Device jobs then plan their work on a [`Dispatcher`].

mod current;
mod execute;
mod ledger;
mod node;
mod pool;
mod scheduler;
mod signal;
mod streams;
pub mod sync;
mod track;
mod unwind;
mod wait;

#[cfg(all(test, loom))]
mod models;

pub use current::{Parent, inside_task, mark_runtime_thread};
pub use execute::Run;
pub use ledger::{Admission, Permit, Refusal};
pub use node::{Draft, Handle, Job, Ticketed};
pub use scheduler::{Options, Scheduler};
pub use signal::Signal;
pub use streams::{Board, Dispatcher, Order, Stamp, Stamps, SyncMap, Wire};
pub use track::{Link, Mode, Slot, Tracked};
pub use unwind::{contain, discard};
pub use wait::{Unfinished, block_on};
