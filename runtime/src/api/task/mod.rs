//! Describes and submits tasks.

mod builder;
mod flatten;
mod prepared;

pub use builder::TaskBuilder;
pub use prepared::Prepared;
