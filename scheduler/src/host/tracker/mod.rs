//! The dependency tracker, which keeps one dependency state per datum.
//!
//! The accesses to a datum form epochs of compatible ones. Each access takes a ticket, which is the
//! number of accesses before its epoch, and is granted when that many are released. Submitters write
//! only the state's first cache line and workers only its second, and it names no finished job.
//!
//! A whole and its views are the members of a family. Each has its own tickets, and an access that must
//! follow those to another member has a join put ahead of it.
//!
//! - **T1.** A job takes all its tickets while it holds all its data's ticket locks, and its joins while it
//!   holds their families' locks too. So tickets and joins agree with one order of jobs, and waiting
//!   cannot form a cycle.
//! - **T2.** No access starts before it is granted. So when the count reaches a ticket, exactly the
//!   accesses before that epoch are released.
//! - **T3.** A datum lives while it has a handle or an unreleased access.
//! - **T4.** The count and the lowest awaited ticket share one word. Only the access that makes them
//!   equal takes waiters out, and until then those waiters keep the datum alive: a join by a share
//!   in its memory. Any other access never touches the datum after its increment.
//! - **T5.** A datum enters or leaves a family under its ticket lock, or when nobody else can name it. It
//!   leaves under the family's lock, before its handles' share goes. So whoever holds that lock may use
//!   every member, and its datum's count.
//! - **T6.** A join waits for the end of an epoch, which no later access enters: the look-up took away the
//!   right that this would need, so such an access gets a join of its own while the first one lasts.
//! - **T7.** A job whose members all have the rights that it needs locks no family. It holds all their
//!   standings at once instead, and a look-up reads a standing and takes its right away in one step. So the
//!   job either comes before the look-up's job at every member, or finds a right gone and waits for the family.

mod completions;
mod family;
mod grant;
mod handle;
mod join;
mod member;
mod order;
mod state;

pub(super) use completions::Parked;
pub(super) use grant::{acquire, parked_on, release};
pub use handle::{Slot, Tracked};
pub(super) use join::Join;
pub(super) use order::{Findings, take_tickets};
