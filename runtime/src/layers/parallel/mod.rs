//! Parallel loops: one task whose indices are shared among workers or places.

mod chunks;
mod crew;
mod cutter;
mod host;
mod items;
mod range;
mod spread;
mod strips;
mod tree;

pub use items::LoopAccess;
pub use range::LoopRange;
pub use spread::Spread;
