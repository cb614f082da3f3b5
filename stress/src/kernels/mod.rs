//! Small integer kernels that run on every place.
//!
//! Each has a Rust implementation and one C text for OpenCL, CUDA and HIP. The driver double has a
//! host kernel for each, in `tests/double/weft_kernels.rs`.

pub mod bench;
mod dialect;
mod family;
pub mod race;
pub mod replay;

pub use dialect::portable;
