//! Tests with the real compilers. Each is skipped where its compiler is not installed.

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
