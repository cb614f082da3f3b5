//! The body of a device task: it finds its place and its program, and has the engine plan it.

mod accumulator;
mod block;
mod choice;
mod host_call;
mod launch;
mod load;
mod or_host;
mod reduction_kernel;
mod repeat;
mod resident;
mod results;
mod running;
mod stages;
mod step;
mod stretch;
mod stretch_run;

pub(crate) use block::{Block, BlockAccess};
pub(crate) use launch::{Action, DeviceBody, LaunchSpec, Residence};
pub(crate) use repeat::{ParameterUse, RepeatLaunch};
pub(crate) use results::Returns;
pub(crate) use running::Follower;
pub(crate) use stretch::{Recorded, Stretch};
pub(crate) use stretch_run::StretchRun;
