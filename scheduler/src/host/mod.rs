//! The host half: admission control, the dependency tracker and the worker pool.

mod current;
mod execute;
mod ledger;
pub(crate) mod node;
mod pool;
mod scheduler;
mod track;

pub use current::Parent;
pub use execute::Run;
pub use ledger::{Admission, Permit, Refusal};
pub use node::{Draft, Handle, Job, Ticketed};
pub use scheduler::{Options, Scheduler};
pub use track::{Link, Mode, Slot, Tracked};
