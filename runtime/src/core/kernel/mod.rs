//! Kernels, and what they see of a launch.

mod call;
mod definition;
mod resolved;

pub use call::Call;
pub(crate) use call::PlacedKernel;
pub use definition::Kernel;
pub(crate) use definition::{Definition, Implementation};
pub(crate) use resolved::{Code, Loaded, LoadedList, Reservation, Resolved};
