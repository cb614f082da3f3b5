//! Opens places, and describes tasks for them.

mod adopt;
mod builder;
mod call;
mod open;
mod parameter;
mod place;
mod residence;
mod simulation;

pub use adopt::RawLaunch;
pub(crate) use builder::{Cut, SubmitLoop};
pub use builder::{DeviceTaskBuilder, Extent};
pub use call::Tensor;
pub use open::{PlaceBuilder, Survey, survey};
pub use parameter::Parameter;
pub use place::Place;
pub use simulation::{DriverCall, Fault, Simulation};
