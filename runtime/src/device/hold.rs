//! Holds a place: its tasks are planned but not sent.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use taskweft_scheduler::inside_task;

use super::Place;
use crate::shared::Shared;
use crate::{Error, Result};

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

impl Place {
    /// Plans this place's tasks but sends none, so that a test sees a schedule that no completion has
    /// changed. The limit on tasks in flight is lifted meanwhile.
    ///
    /// It lasts until [`Place::release`], or until a later wait or submission on this context would
    /// block. A task cannot hold a place.
    pub fn hold(&self) -> Result<()> {
        if inside_task() {
            return Err(Error::invalid("a task cannot hold a place"));
        }
        let shared = &self.0.shared;
        let mut holding = holding();
        shared.engine.hold(self.0.index)?;
        if holding.iter().all(|(id, _)| *id != shared.id()) {
            holding.push((shared.id(), Arc::downgrade(shared)));
        }
        COUNT.store(holding.len(), Ordering::Release);
        Ok(())
    }

    /// Sends what was held.
    pub fn release(&self) {
        self.0.shared.engine.release(Some(self.0.index));
    }
}
