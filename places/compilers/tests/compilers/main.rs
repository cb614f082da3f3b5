//! Tests with the real compilers. Each is skipped where its compiler is not installed.

// They use shell scripts, signals and links.
#![cfg(unix)]

mod cache;
mod finding;
mod includes;
mod isolation;
#[cfg(feature = "iree-runtime")]
mod mlir;
mod parameters;
mod sources;
mod support;
mod tuning;
