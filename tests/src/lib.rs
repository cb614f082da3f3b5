//! Tests across Taskweft's crates.

pub mod double;
mod executor;
mod gate;
pub mod heap;
#[cfg(doctest)]
mod manual;
pub mod planned;
#[cfg(target_os = "linux")]
pub mod stall;
mod watchdog;

pub use executor::{block_on, poll_once};
pub use gate::{Gate, Latch};
pub use watchdog::{alone, eventually, is_alone, linger, run_alone, watchdog};
