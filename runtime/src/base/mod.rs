//! What every layer stands on: errors, numbers, threads, limits and the event log. It knows no task's data.

pub(crate) mod admission_queue;
pub(crate) mod claim;
pub(crate) mod element;
pub(crate) mod error;
pub(crate) mod file;
pub(crate) mod holders;
pub(crate) mod label;
pub(crate) mod log;
pub(crate) mod memory;
pub(crate) mod memory_budget;
pub(crate) mod pinning;
pub(crate) mod promise;
pub(crate) mod report;
pub(crate) mod scalar;
pub(crate) mod semaphore;
pub(crate) mod threads;
pub(crate) mod throttle;
pub(crate) mod timer;
