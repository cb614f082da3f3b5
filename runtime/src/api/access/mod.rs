//! The typed accesses.

mod halo;
mod input;
mod lists;
mod modes;
mod reduce;
mod untyped;

pub use halo::Halo;
pub use lists::{IntoIter, List};
pub use modes::{FrozenRead, Read, Write};
pub use reduce::{Reduce, Reduction};
pub use untyped::Untyped;
