//! Compiles CUDA C, HIP and MLIR, in a child process and through a disk cache. Every call blocks.

#[cfg(feature = "drivers")]
mod cache;
#[cfg(feature = "drivers")]
mod child;
#[cfg(feature = "drivers")]
mod compiler;
#[cfg(feature = "drivers")]
pub mod entry;
mod error;
#[cfg(feature = "drivers")]
mod find;
#[cfg(feature = "drivers")]
mod helper;
#[cfg(feature = "drivers")]
mod iree;
#[cfg(not(feature = "drivers"))]
mod left_out;
#[cfg(feature = "drivers")]
mod reproducer;
mod request;
#[cfg(feature = "drivers")]
mod sandbox;
#[cfg(feature = "drivers")]
mod target;
#[cfg(feature = "drivers")]
mod tool;

pub use crate::artifact::Artifact;
pub use error::{CompileError, CompileErrorKind};
pub use request::{Language, Request, Settings};
#[cfg(not(feature = "drivers"))]
pub use {crate::left_out::Reproducer, left_out::Compiler};
#[cfg(feature = "drivers")]
pub use {compiler::Compiler, reproducer::Reproducer};
