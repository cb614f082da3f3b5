//! Compiles C, CUDA C, HIP and MLIR in a child process, and OpenCL C in its driver, all through one cache.
//! WGSL becomes one of those first. Every call blocks.

#[cfg(feature = "drivers")]
mod aliases;
#[cfg(feature = "drivers")]
mod cache;
#[cfg(feature = "drivers")]
mod child;
#[cfg(feature = "drivers")]
pub mod compiled_file;
#[cfg(feature = "drivers")]
mod compiler;
#[cfg(feature = "drivers")]
mod cpu_options;
#[cfg(feature = "drivers")]
mod directives;
#[cfg(feature = "drivers")]
pub mod entry;
mod error;
#[cfg(feature = "drivers")]
mod find;
#[cfg(feature = "drivers")]
mod headers;
#[cfg(feature = "drivers")]
mod helper;
#[cfg(feature = "drivers")]
mod inputs;
#[cfg(feature = "drivers")]
mod iree;
#[cfg(feature = "drivers")]
mod job;
#[cfg(feature = "drivers")]
mod large_file;
#[cfg(not(feature = "drivers"))]
mod left_out;
#[cfg(feature = "drivers")]
mod opencl;
#[cfg(feature = "drivers")]
mod options;
#[cfg(feature = "drivers")]
mod processor;
#[cfg(feature = "drivers")]
mod recent;
#[cfg(feature = "drivers")]
mod reproducer;
mod request;
#[cfg(feature = "drivers")]
mod rtc;
#[cfg(feature = "drivers")]
mod sandbox;
#[cfg(feature = "wgpu")]
mod shader;
#[cfg(feature = "drivers")]
mod target;
#[cfg(feature = "drivers")]
mod tool;
#[cfg(feature = "drivers")]
mod version;
#[cfg(feature = "drivers")]
mod wgsl;

pub use crate::artifact::{Artifact, Key};
pub use error::{CompileError, CompileErrorKind};
pub use request::{Choice, Language, Request, Settings, StandIn};
#[cfg(feature = "wgpu")]
pub use shader::load_shader;
#[cfg(not(feature = "drivers"))]
pub use {
    crate::left_out::{LargeFile, Reproducer},
    left_out::{Compiler, Job, compiled_file},
};
#[cfg(feature = "drivers")]
pub use {compiler::Compiler, job::Job, large_file::LargeFile, reproducer::Reproducer};
