//! Describes and submits tasks.

mod builder;
mod prepared;

pub use builder::TaskBuilder;
pub use prepared::Prepared;
