//! Tasks: their description, admission, job and handle.

mod handle;
mod helper;
mod host;
mod internal;
mod permit;
mod spec;
mod state;

pub use handle::Task;
pub(crate) use helper::spawn_helper;
pub(crate) use internal::{spawn_future, submit_internal};
pub(crate) use permit::TaskPermit;
pub(crate) use spec::TaskSpec;
pub(crate) use state::TaskState;
