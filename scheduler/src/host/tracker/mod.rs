//! The dependency tracker, which keeps one dependency state per datum.
//!
//! The accesses to a datum form epochs of compatible ones. Each access takes a ticket, which is the
//! number of accesses before its epoch, and is granted when that many are released. Submitters write
//! only the state's first cache line and workers only its second, and it names no finished job.
//!
//! - **T1.** A job takes all its tickets while it holds all its data's ticket locks, so tickets agree
//!   with one order of jobs, and waiting cannot form a cycle.
//! - **T2.** No access starts before it is granted. So when the count reaches a ticket, exactly the
//!   accesses before that epoch are released.
//! - **T3.** A datum lives while it has a handle or an unreleased access.
//! - **T4.** The count and the lowest awaited ticket share one word. Only the access that makes them
//!   equal takes waiters out, and until then those waiters keep the datum alive. Any other access
//!   never touches the datum after its increment.

mod completions;
mod grant;
mod handle;
mod order;
mod state;

pub(super) use grant::{acquire, parked_on, release};
pub use handle::{Slot, Tracked};
pub(super) use order::{Findings, take_tickets};
