//! Device tasks through the public API: on simulated places, on OpenCL, and on the driver double.

mod adoption;
mod alignment;
mod arguments;
mod budget;
mod callers;
// These drivers leak, and have threads that a sanitizer cannot see into.
#[cfg(not(sanitized))]
mod command_buffers;
mod copies;
mod cost_model;
mod faults;
mod in_flight;
mod memory;
mod or_host;
mod overlap;
mod paths;
mod placement;
mod pool;
mod portable;
mod ranges;
mod read_back;
mod reductions;
mod salvage;
mod skipped;
mod sources;
mod stacks;
// A sanitized build recycles no memory.
#[cfg(not(sanitized))]
mod steady;
mod stepping;
mod support;
#[cfg(target_os = "linux")]
mod threads;
