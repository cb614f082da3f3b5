//! The device trait's contract, on `cpu` and on `opencl`.

mod contract;
mod cpu;
mod opencl;
mod rig;
