//! Recorded graphs: the order of many tasks is inferred once, and they are replayed as one submission.

mod bind;
mod blocks;
mod child;
mod control;
mod covers;
mod edges;
mod handle;
mod launcher;
mod node;
mod partition;
mod passes;
mod plan;
mod planner;
mod record;
mod repeat;
mod replay;
mod runners;
mod stretch;
mod substitution;

pub use bind::Bindings;
pub(crate) use blocks::Blocks;
pub use handle::Graph;
pub(crate) use node::{HostJob, RepeatJob};
pub use record::GraphBuilder;
pub use repeat::RepeatAccess;
pub(crate) use repeat::for_tuples;
pub(crate) use replay::submit_replay;
