//! Orders opaque jobs: the dependency tracker, the worker pool, the limits and the device engine.
//!
//! This crate is internal to `taskweft` and has no stable API. It knows places only by their trait.
//!
//! A job is admitted, takes a ticket on each datum that it names, and is polled once all its accesses
//! are granted. Device jobs then plan their work on the [`device::Engine`].

pub mod device;
mod host;
mod idle;
mod overlaps;
mod rect;
mod rect_map;
mod signal;
pub mod sync;
mod unwind;
mod wait;
mod wait_queue;

#[cfg(all(test, not(any(loom, shuttle))))]
mod counts;
#[cfg(all(test, loom))]
mod models;

pub use host::{
    Admission, Deadlock, Draft, Enter, Found, Handle, HeldUp, Holdings, Job, JobContext, Lend,
    Mode, OpenWait, Options, Parent, Permit, RawAccess, Recycled, RecycledArc, Refusal, Resource,
    Scheduler, Slot, Ticketed, Tracked, WorkerSettings, join, worker_index,
};
pub use idle::{Awaited, Idling, wake_up_time};
pub use overlaps::{MOST_CROSSED, Overlaps, Progress, Right};
pub use rect::Rect;
pub use rect_map::{RectKey, RectMap};
pub use signal::Signal;
pub use unwind::{contain, discard};
pub use wait::{Unfinished, WaitHook, block_for, block_on, inside_task, mark_runtime_thread};
pub use wait_queue::WaitQueue;
