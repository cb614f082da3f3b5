//! Loads kernels, and plans and sends the operations of device tasks.

mod engine;
mod hold;
mod info;
mod launch;
mod load;
mod port;
mod repeat;
mod send;
mod watch;
mod work;

pub(crate) use engine::{Engine, Errand, Intent};
pub(crate) use hold::{hold, release_holds};
pub use info::{Driver, PlaceInfo};
pub(crate) use launch::{Action, DeviceBody, LaunchSpec};
pub(crate) use port::{COPY_STREAMS, Lane, Port};
pub(crate) use repeat::RepeatLaunch;
pub(crate) use watch::start_watchers;
pub(crate) use work::Follower;
