//! Turns source into code for a target, and loads compiled MLIR and WGSL on a device.
//!
//! This crate is internal to `taskweft` and has no stable API.

#![cfg_attr(not(feature = "drivers"), allow(dead_code))]

mod artifact;
mod blob;
pub mod caller;
pub mod compile;
pub mod function;
#[cfg(not(feature = "drivers"))]
mod left_out;
#[cfg(feature = "drivers")]
pub mod mlir;
#[cfg(feature = "drivers")]
mod os;
pub mod parameters;
pub mod plan;
pub mod wgsl;

pub use blob::Blob;
#[cfg(not(feature = "drivers"))]
pub use left_out::mlir;
