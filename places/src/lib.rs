//! Executes commands on devices: memory, streams, events and kernel compilers.
//!
//! This crate is internal to `taskweft` and has no stable API. It knows no task graph and never
//! calls up into the runtime.

mod device;
mod error;
mod handle;
mod program;

pub use device::{Device, DeviceInfo, HostRegion, Kind};
pub use error::{Fault, FaultKind, Result};
pub use handle::{Buffer, Event, Stream};
pub use program::{
    Argument, Code, Dimensions, Element, HostBuffer, HostKernel, Launch, Program, Scalar,
};
