//! Small integer kernels that run on every place.
//!
//! Each has an implementation in Rust, so that `cpu` places need no C compiler, and one in WGSL. One C text
//! serves OpenCL, CUDA and HIP, where a task has more buffers than WGSL binds or a peer launches the same text.

pub mod bench;
mod dialect;
pub mod race;
pub mod replay;
mod slots;
mod variants;

pub use dialect::{cuda_text, opencl_text, portable};
