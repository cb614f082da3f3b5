//! Kernels, and what they see of a launch.

mod bound;
mod call;
mod definition;

pub(crate) use bound::Bound;
pub use call::Call;
pub(crate) use call::RustKernel;
pub use definition::Kernel;
pub(crate) use definition::{Definition, Implementation};
