//! The body of a device task: it finds its place and its program, and has the engine plan it.

mod launch;
mod load;
mod repeat;
mod running;

pub(crate) use launch::{Action, DeviceBody, LaunchSpec, Residence};
pub(crate) use repeat::RepeatLaunch;
pub(crate) use running::Follower;
