//! Finds and opens devices of every kind.

use std::sync::Arc;

use crate::{Device, DeviceInfo, Kind, Result, Simulation, cpu, gpu, opencl};

/// Opens a device. Each call gives a device of its own, with its own streams and memory.
pub fn open(kind: Kind, index: usize) -> Result<Arc<dyn Device>> {
    match kind {
        Kind::Cpu => cpu::open(index, Simulation::default()),
        Kind::Cuda | Kind::Hip => gpu::open(kind, index),
        Kind::OpenCl => opencl::open(index),
    }
}

/// Opens `cpu:index` with a memory size, delays and faults of the caller's choice.
pub fn open_simulated(index: usize, simulation: Simulation) -> Result<Arc<dyn Device>> {
    cpu::open(index, simulation)
}

/// The devices of one kind. If there is none, a `Missing` fault says what was looked for.
pub fn list(kind: Kind) -> Result<Vec<DeviceInfo>> {
    match kind {
        Kind::Cpu => Ok(cpu::list()),
        Kind::Cuda | Kind::Hip => gpu::list(kind),
        Kind::OpenCl => opencl::list(),
    }
}
