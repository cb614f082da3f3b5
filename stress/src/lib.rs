//! The weft command: stress tests, benchmarks and conformance checks for Taskweft.
//!
//! Only the command is public. This library is its inside, and may change at any time.

mod bench;
mod call;
#[cfg(feature = "cholesky")]
pub mod cholesky;
pub mod cli;
pub mod common;
mod compile;
mod conform;
mod devices;
mod hardware;
pub mod kernels;
pub mod matrix_market;
mod measure;
mod pictures;
mod race;
mod replay;
mod text_input;
mod vendor;
pub mod workflow;
