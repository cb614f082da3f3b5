//! Places: devices that run kernels on in-order streams.
//!
//! ```
//! use taskweft::{Context, Kernel};
//!
//! let ctx = Context::new()?;
//! let place = ctx.place("cpu:0")?;
//! let scale = Kernel::new("scale").rust(|call| {
//!     let factor: f32 = call.scalar(0)?;
//!     call.write::<f32>(0)?.iter_mut().for_each(|x| *x *= factor);
//!     Ok(())
//! });
//!
//! let x = ctx.data(vec![1.0f32, 2.0]);
//! ctx.task(x.write()).on(&place).arg(3.0f32).launch(&scale);
//! assert_eq!(x.to_vec()?, [3.0, 6.0]);
//! # Ok::<(), taskweft::Error>(())
//! ```

mod adopt;
mod builder;
mod engine;
mod hold;
mod job;
mod open;
mod place;
mod port;
mod repeat;
mod residence;
mod send;
mod simulation;
mod trace;
mod watch;
mod work;

pub use adopt::RawLaunch;
pub use builder::{DeviceTaskBuilder, Extent};
pub(crate) use engine::{Engine, Errand};
pub(crate) use hold::release_holds;
pub use open::{PlaceBuilder, Survey, survey};
pub use place::{Driver, Place, PlaceInfo};
pub(crate) use port::Port;
pub(crate) use repeat::RepeatLaunch;
pub use simulation::{DriverCall, Fault, Simulation};
pub use trace::{Operation, OperationKind, Trace};
pub(crate) use work::Bound;
