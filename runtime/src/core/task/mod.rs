//! Tasks: their description, admission, job and handle.

mod body;
mod closure;
mod current;
mod handle;
mod helper;
mod internal;
mod job;
mod numbering;
mod options;
mod permit;
mod poison;
mod spec;
mod state;

pub(crate) use body::{Body, BodyKind};
pub(crate) use current::{TaskContext, lend_running_task};
pub use handle::Task;
pub(crate) use handle::deliver;
pub(crate) use helper::spawn_helper;
pub(crate) use internal::{
    spawn_future, spawn_shared_future, submit_internal, submit_internal_body,
};
pub(crate) use options::TaskOptions;
pub(crate) use permit::TaskPermit;
pub(crate) use poison::{clear_poison, may_stop_midway, poison_accesses};
pub(crate) use spec::TaskSpec;
pub(crate) use state::TaskState;
