//! Tasks: describing, submitting, running and waiting for them.

mod assist;
mod builder;
mod chore;
mod handle;
mod host;
mod life;
mod prepared;
mod submit;

pub(crate) use assist::assist;
pub use builder::TaskBuilder;
pub(crate) use chore::{Untyped, background, chore};
pub use handle::Task;
pub(crate) use life::Life;
pub use prepared::Prepared;
pub(crate) use submit::{Room, Submission};
