//! The untyped core: a context's state, data, accesses, groups, and the job that runs every task.

pub(crate) mod access;
pub(crate) mod compile;
pub(crate) mod costs;
pub(crate) mod data;
pub(crate) mod deadlock;
pub(crate) mod device;
pub(crate) mod engine;
pub(crate) mod group;
mod group_count;
pub(crate) mod kernel;
pub(crate) mod membership;
pub(crate) mod place;
mod seat;
pub(crate) mod shared;
pub(crate) mod task;
pub(crate) mod wait;
