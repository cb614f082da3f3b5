//! Tests across Taskweft's crates.
