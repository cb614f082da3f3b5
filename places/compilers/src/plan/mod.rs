//! Plans: what the host does for an MLIR function on a CUDA or HIP stream.
//!
//! A plan is a small program of arithmetic, branches and commands. A [`Run`] interprets it for one call,
//! and gives the commands in [`Stage`]s. Most calls have one. Another begins where the host must read what
//! the device has computed. Plans allocate nothing: a stage says what [`Memory`] it needs.

pub(crate) mod code;
pub(crate) mod memory;
pub(crate) mod numbers;
mod residents;
mod run;
mod scratch;
mod stage;

pub use code::Plan;
pub use memory::Memory;
pub use residents::Residents;
pub use run::Run;
pub use stage::{MemoryUse, Stage};
