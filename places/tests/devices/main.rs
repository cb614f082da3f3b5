//! The device trait's contract, on `cpu` and on `opencl`.

mod allocations;
mod contract;
mod cpu;
mod opencl;
mod rig;
