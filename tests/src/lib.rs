//! Tests across Taskweft's crates.

pub mod double;
