//! Executes commands on devices: memory, streams, events and kernels.
//!
//! This crate is internal to `taskweft` and has no stable API. It knows no task graph and never
//! calls up into the runtime.

#![cfg_attr(not(feature = "drivers"), allow(dead_code))]

pub mod affinity;
mod command;
mod cpu;
#[cfg(feature = "drivers")]
mod declarations;
mod device;
mod element;
mod error;
pub mod exit;
#[cfg(feature = "drivers")]
pub mod gpu;
mod graphs;
mod handle;
mod host_memory;
mod launch;
#[cfg(not(feature = "wgpu"))]
mod left_out;
mod list;
pub mod locking;
#[cfg(feature = "drivers")]
pub mod opencl;
#[cfg(feature = "drivers")]
mod own_library;
mod panics;
mod polling;
mod registry;
mod scalar;
pub mod testing;
#[cfg(feature = "wgpu")]
mod webgpu;

pub use command::{
    BoundList, Command, Encoder, HostRegion, Operation, Pattern, Program, ReadBack, Rows, Wait,
};
pub use cpu::{Call, FaultHook, Simulation};
pub use device::{
    Device, DeviceInfo, DriverInfo, Kind, Progress, Report, SMALL_COPY, STAGING_BYTES,
};
pub use element::{Element, RustType};
pub use error::{Fault, FaultKind, Result, invalid};
pub use handle::{Buffer, Event, RawBuffer, Stream};
pub use host_memory::{available_memory, total_memory};
pub use launch::{Argument, Code, Dimensions, HostBuffer, HostKernel, Launch, Shape};
pub use list::{CommandList, GraphLaunch, GraphLease, ListBuffer};
pub use registry::{adopt, list, open, open_simulated};
pub use scalar::{Scalar, ScalarValue};
