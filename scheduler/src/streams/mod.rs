//! Orders operations on in-order streams with the fewest waits.

mod choice;
mod dispatcher;
mod map;
mod stamp;

pub use dispatcher::{Board, Dispatcher, Order, Wire};
pub use map::SyncMap;
pub use stamp::{Stamp, Stamps};
