//! Holds a place: its tasks are planned but not sent.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use crate::base::error::Result;
use crate::core::shared::Shared;

/// The contexts that may have a held place. A task's handle knows only its context's number.
static HOLDING: Mutex<Vec<(u64, Weak<Shared>)>> = Mutex::new(Vec::new());
static COUNT: AtomicUsize = AtomicUsize::new(0);

fn holding() -> MutexGuard<'static, Vec<(u64, Weak<Shared>)>> {
    HOLDING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Called before a wait blocks, since what it waits for may be held.
pub(crate) fn release_holds(context: u64) {
    if COUNT.load(Ordering::Acquire) == 0 {
        return;
    }
    let mut holding = holding();
    let found = holding
        .iter()
        .position(|(id, _)| *id == context)
        .map(|index| holding.swap_remove(index));
    COUNT.store(holding.len(), Ordering::Release);
    drop(holding);
    if let Some(shared) = found.and_then(|(_, shared)| shared.upgrade()) {
        shared.engine.release(None);
    }
}

/// Holds the place of this index until it is released, or a wait would block.
pub(crate) fn hold(shared: &Arc<Shared>, place: usize) -> Result<()> {
    let mut holding = holding();
    shared.engine.hold(place)?;
    if holding.iter().all(|(id, _)| *id != shared.id()) {
        holding.push((shared.id(), Arc::downgrade(shared)));
    }
    COUNT.store(holding.len(), Ordering::Release);
    Ok(())
}
