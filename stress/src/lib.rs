//! The weft command: stress tests, benchmarks and conformance checks for Taskweft.

pub mod matrix_market;
mod text_input;
pub mod workflow;
