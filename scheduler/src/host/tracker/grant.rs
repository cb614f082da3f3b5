//! Grants a job its accesses, and releases them.

use super::state::DependencyState;
use crate::host::access::RawAccess;
use crate::host::node::{JobRef, Node, Nodes};
use crate::unwind::contain;

/// Returns the node if its job is ready. Otherwise the tracker keeps it, and [`release`] gives it back
/// to be tried again.
#[inline]
pub(crate) fn acquire(mut node: Node) -> Option<Node> {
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
    // SAFETY: each access was found granted, or was waited for.
    unsafe { node.set_ready() };
    Some(node)
}

/// The jobs that the tracker keeps for this access's datum, in order of their tickets.
///
/// # Safety
/// T3 holds for the access.
pub(crate) unsafe fn parked_on(access: RawAccess) -> Vec<(u64, JobRef)> {
    // SAFETY: the caller's promise.
    unsafe { DependencyState::of(access) }.completions.parked()
}

/// Releases a ready job's accesses, unless it has already, and gives back the nodes that waited for them.
#[inline]
pub(crate) fn release(node: &Node, unblocked: &mut Nodes) {
    let accesses = node.take_accesses();
    for &access in accesses.iter().filter(|access| access.is_tracked()) {
        // SAFETY: T3 until the increment, and T4 after it.
        let state = || unsafe { DependencyState::of(access) };
        if state().completions.increment() && state().completions.unblock(unblocked) {
            // SAFETY: the last handle is gone, and this was the last access.
            contain(|| unsafe { (state().submissions.destroy)(access.datum()) });
        }
    }
}
