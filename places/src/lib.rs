//! Executes commands on devices: memory, streams, events and kernel compilers.
//!
//! This crate is internal to `taskweft` and has no stable API. It knows no task graph and never
//! calls up into the runtime.

pub mod compile;
mod cpu;
mod device;
mod error;
pub mod gpu;
mod handle;
mod host_memory;
pub mod mlir;
mod opencl;
mod program;
mod registry;
pub mod testing;

pub use cpu::{Call, FaultHook, Simulation};
pub use device::{Device, DeviceInfo, HostRegion, Kind};
pub use error::{Fault, FaultKind, Result};
pub use handle::{Buffer, Event, Stream};
pub use host_memory::available_memory;
pub use program::{
    Argument, Code, Dimensions, Element, HostBuffer, HostKernel, Launch, Program, Scalar,
};
pub use registry::{list, open, open_simulated};
