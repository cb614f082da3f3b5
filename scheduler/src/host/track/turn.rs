//! Mutual exclusion within a run of commuting accesses.
//!
//! A job takes all its turns or none, and only once all its tickets are due, so a holder never waits
//! for the tracker. A free turn with a queue always has one job on its way to try it: whoever frees
//! the turn, or finds it free and leaves without it, passes it on.

use smallvec::SmallVec;

use super::progress::Waiters;
use super::{Link, Mode};
use crate::host::node::{Node, Nodes};
use crate::sync::MutexGuard;

/// True if the job now holds its turns. Otherwise a track owns the node.
///
/// # Safety
/// The caller owns the node, whose accesses are unfinished.
pub(crate) unsafe fn take_turns(node: Node, retry: &mut Nodes) -> bool {
    // SAFETY: N1. They are no argument, because a queued node may be freed before this returns.
    let links = unsafe { node.links() };
    let mut turns: SmallVec<[Link; 4]> = links
        .iter()
        .copied()
        .filter(|link| link.mode() == Mode::Turn)
        .collect();
    turns.sort_unstable_by_key(|link| link.address());
    let mut guards: SmallVec<[MutexGuard<'_, Option<Box<Waiters>>>; 4]> = turns
        .iter()
        // SAFETY: T3. Once queued, the job cannot run before it has taken each of these locks again.
        .map(|link| unsafe { link.track() }.progress.waiters.lock())
        .collect();
    let busy = guards
        .iter_mut()
        .position(|guard| guard.get_or_insert_default().turn_taken);
    for (index, guard) in guards.iter_mut().enumerate() {
        let waiters = guard.get_or_insert_default();
        match busy {
            None => waiters.turn_taken = true,
            Some(busy) if busy == index => waiters.turn_queue.push_back(node),
            Some(_) if !waiters.turn_taken => retry.extend(waiters.turn_queue.pop_front()),
            Some(_) => {}
        }
    }
    busy.is_none()
}

/// Frees a job's turns, before its accesses finish.
///
/// # Safety
/// The links are unfinished accesses, and their job holds its turns.
pub(crate) unsafe fn return_turns(links: &[Link], retry: &mut Nodes) {
    for link in links.iter().filter(|link| link.mode() == Mode::Turn) {
        // SAFETY: T3.
        let mut guard = unsafe { link.track() }.progress.waiters.lock();
        let waiters = guard.get_or_insert_default();
        waiters.turn_taken = false;
        retry.extend(waiters.turn_queue.pop_front());
    }
}
