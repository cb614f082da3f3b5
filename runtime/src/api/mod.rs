//! The typed, public face of the core.

pub(crate) mod access;
pub(crate) mod context;
pub(crate) mod data;
pub(crate) mod device;
pub(crate) mod group;
pub(crate) mod join;
pub(crate) mod scope;
pub(crate) mod task;
pub(crate) mod workers;
