//! Mutual exclusion within an epoch of commuting accesses.
//!
//! A job takes all its commute locks or none, and only once all its accesses are granted, so a holder
//! never waits for the tracker. A free lock with a queue always has one job on its way to try it:
//! whoever frees the lock, or finds it free and leaves without it, passes it on.

use smallvec::SmallVec;

use super::completions::Waiters;
use super::state::DependencyState;
use crate::host::access::{Mode, RawAccess};
use crate::host::node::{Node, Nodes};

fn commuting(accesses: &[RawAccess]) -> impl Iterator<Item = RawAccess> {
    accesses
        .iter()
        .copied()
        .filter(|access| access.mode() == Mode::Commute)
}

fn pass_on(waiters: &mut Waiters, unblocked: &mut Nodes) {
    unblocked.extend(waiters.for_commute_lock.pop_first().map(|((), node)| node));
}

/// Returns the node if its job now holds its commute locks. Otherwise it waits for a busy one.
pub(super) fn lock_all(node: Node, unblocked: &mut Nodes) -> Option<Node> {
    let mut accesses: SmallVec<[RawAccess; 4]> = commuting(node.accesses()).collect();
    accesses.sort_unstable_by_key(|access| access.address());
    let mut guards: SmallVec<[_; 4]> = accesses
        .iter()
        // SAFETY: T3. Once queued, the job cannot run before it has taken each of these mutexes again.
        .map(|&access| unsafe { DependencyState::of(access) })
        .map(|state| state.completions.waiters.lock())
        .collect();
    let busy = guards
        .iter_mut()
        .position(|guard| guard.get_or_insert_default().commute_locked);
    for waiters in guards.iter_mut().map(|guard| guard.get_or_insert_default()) {
        if busy.is_none() {
            waiters.commute_locked = true;
        } else if !waiters.commute_locked {
            pass_on(waiters, unblocked);
        }
    }
    let Some(busy) = busy else { return Some(node) };
    guards[busy]
        .get_or_insert_default()
        .for_commute_lock
        .push((), node);
    None
}

/// # Safety
/// The accesses are unreleased, and their job holds its commute locks.
pub(super) unsafe fn unlock_all(accesses: &[RawAccess], unblocked: &mut Nodes) {
    for access in commuting(accesses) {
        // SAFETY: T3.
        let mut guard = unsafe { DependencyState::of(access) }
            .completions
            .waiters
            .lock();
        let waiters = guard.get_or_insert_default();
        waiters.commute_locked = false;
        pass_on(waiters, unblocked);
    }
}
