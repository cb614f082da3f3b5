//! Device tasks through the public API: on simulated places, on OpenCL, and on the driver double.

mod adoption;
mod callers;
mod copies;
mod faults;
mod memory;
mod model;
mod placement;
mod stacks;
mod support;
