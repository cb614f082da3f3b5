//! Grants a job its accesses, and releases them.

use super::commute;
use super::state::DependencyState;
use crate::host::access::RawAccess;
use crate::host::node::{Node, Nodes};
use crate::unwind::contain;

/// Returns the node if its job is ready. Otherwise the tracker keeps it, and a later call gives it back
/// through `unblocked`, to be tried again.
#[inline]
pub(crate) fn acquire(mut node: Node, unblocked: &mut Nodes) -> Option<Node> {
    if node.is_ready() {
        return Some(node);
    }
    // SAFETY: T3, since a job that is not ready has released nothing.
    let completions = |access| unsafe { &DependencyState::of(access).completions };
    let blocks = |access: RawAccess| {
        access.is_tracked() && !completions(access).has_reached(access.number())
    };
    while let Some(access) = node.next_blocking(blocks) {
        node = completions(access).wait(access.number(), node).err()?;
    }
    if node.commutes() {
        node = commute::lock_all(node, unblocked)?;
    }
    // SAFETY: each access was found granted, or was waited for, and the commute locks are taken.
    unsafe { node.set_ready() };
    Some(node)
}

/// Releases a ready job's accesses, unless it has already, and gives back the nodes that waited for them.
#[inline]
pub(crate) fn release(node: &Node, unblocked: &mut Nodes) {
    let accesses = node.take_accesses();
    if node.commutes() {
        // SAFETY: they are released only below, and a ready job holds its commute locks.
        unsafe { commute::unlock_all(accesses, unblocked) };
    }
    for &access in accesses.iter().filter(|access| access.is_tracked()) {
        // SAFETY: T3 until the increment, and T4 after it.
        let state = || unsafe { DependencyState::of(access) };
        if state().completions.increment() && state().completions.unblock(unblocked) {
            // SAFETY: the last handle is gone, and this was the last access.
            contain(|| unsafe { (state().submissions.destroy)(access.datum()) });
        }
    }
}
