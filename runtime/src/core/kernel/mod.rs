//! Kernels, and what they see of a launch.

mod bound;
mod call;
mod definition;
mod programs;

pub(crate) use bound::Bound;
pub use call::Call;
pub(crate) use definition::Implementation;
pub use definition::Kernel;
pub(crate) use programs::{Loaded, Programs};
