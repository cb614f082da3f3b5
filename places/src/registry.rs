//! Finds and opens devices of every kind.

use std::any::Any;
use std::sync::Arc;

use crate::cpu::{self, Simulation};
use crate::device::{Device, DeviceInfo, Kind};
use crate::error::{Result, invalid};
use crate::exit::Call;
#[cfg(feature = "drivers")]
use crate::{gpu, opencl};

/// Opens a device. Each call gives a device of its own, with its own streams and memory. The threads
/// of a `cpu` device get stacks of this size, or else the default.
pub fn open(kind: Kind, index: usize, stack_bytes: Option<usize>) -> Result<Arc<dyn Device>> {
    let _call = (kind != Kind::Cpu).then(Call::start);
    match kind {
        Kind::Cpu => cpu::open(index, Simulation::default(), stack_bytes),
        #[cfg(feature = "drivers")]
        Kind::Cuda | Kind::Hip => {
            if kind == Kind::Hip && !gpu::hip_is_expected() {
                make_way_for_opencl();
            }
            gpu::open(kind, index)
        }
        #[cfg(feature = "drivers")]
        Kind::OpenCl => opencl::open(index),
        #[cfg(feature = "wgpu")]
        Kind::Wgpu => crate::webgpu::open(index),
        #[cfg(not(feature = "wgpu"))]
        _ => Err(crate::left_out::missing(kind)),
    }
}

/// Makes a device of a caller's `wgpu::Device` and `wgpu::Queue`. The index is only its name.
#[cfg_attr(not(feature = "wgpu"), allow(unused_variables))]
pub fn adopt(
    kind: Kind,
    index: usize,
    device: &dyn Any,
    queue: &dyn Any,
) -> Result<Arc<dyn Device>> {
    match kind {
        #[cfg(feature = "wgpu")]
        Kind::Wgpu => crate::webgpu::adopt(device, queue, index),
        #[cfg(not(feature = "wgpu"))]
        Kind::Wgpu => Err(crate::left_out::missing(kind)),
        _ => Err(invalid("only a wgpu place can adopt a device")),
    }
}

/// Opens `cpu:index` with a memory size, delays and faults of the caller's choice.
pub fn open_simulated(
    index: usize,
    simulation: Simulation,
    stack_bytes: Option<usize>,
) -> Result<Arc<dyn Device>> {
    cpu::open(index, simulation, stack_bytes)
}

/// The devices of one kind. If there is none, a `Missing` fault says what was looked for.
pub fn list(kind: Kind) -> Result<Vec<DeviceInfo>> {
    let _call = (kind != Kind::Cpu).then(Call::start);
    match kind {
        Kind::Cpu => Ok(cpu::list()),
        #[cfg(feature = "drivers")]
        Kind::Cuda | Kind::Hip => {
            if kind == Kind::Hip {
                make_way_for_opencl();
            }
            gpu::list(kind)
        }
        #[cfg(feature = "drivers")]
        Kind::OpenCl => opencl::list(),
        #[cfg(feature = "wgpu")]
        Kind::Wgpu => crate::webgpu::list(),
        #[cfg(not(feature = "wgpu"))]
        _ => Err(crate::left_out::missing(kind)),
    }
}

/// A process has one `libstdc++`: the first that any library loads. HIP usually takes the system's, which
/// may be too old for an OpenCL driver that brings its own. A newer one serves both.
#[cfg(feature = "drivers")]
fn make_way_for_opencl() {
    if !gpu::hip_brings_cpp_library() {
        // Whoever asks for OpenCL gets the same answer again.
        let _ = opencl::list();
    }
}
