//! A task's number among the contributors to an ordered reduction.

use std::sync::Arc;
use std::task::{Poll, Waker};

use crate::base::error::Result;
use crate::core::data::{Contribution, DatumRef, ReorderBuffer};

/// How many reducers of a datum, for each worker, may have started and not yet been combined.
const WINDOW_PER_WORKER: usize = 4;

/// Part of each access to an ordered reduction. Without a number the access is exclusive, which keeps
/// the order just as well.
pub struct Ordinal {
    pub(crate) datum: DatumRef,
    number: Option<Numbered>,
}

#[derive(Clone)]
pub(crate) struct Numbered(Arc<ReorderBuffer>, u64);

impl Numbered {
    pub fn poll_window(&self, waker: &Waker) -> Poll<()> {
        self.0.poll_window(self.1, waker)
    }
}

impl Ordinal {
    pub(crate) fn new(datum: &DatumRef) -> Self {
        Self {
            datum: datum.clone(),
            number: None,
        }
    }

    pub(crate) fn has_number(&self) -> bool {
        self.number.is_some()
    }

    /// The caller sees to O1.
    pub(crate) fn take_number(&mut self) -> Numbered {
        let window = WINDOW_PER_WORKER * self.datum.shared.workers;
        let buffer = (self.datum.cold.lock().reorder)
            .get_or_insert_with(|| Arc::new(ReorderBuffer::new(window)))
            .clone();
        let number = buffer.issue();
        self.number.insert(Numbered(buffer, number)).clone()
    }

    /// Gives up the number, if it has one.
    pub(crate) fn finish(&mut self, contribution: Option<Contribution>) -> Result<()> {
        (self.number.take()).map_or(Ok(()), |Numbered(buffer, number)| {
            buffer.finish(number, contribution)
        })
    }
}

/// A task that fails or is skipped contributes nothing, and lets the later ones through.
impl Drop for Ordinal {
    fn drop(&mut self) {
        if let Err(error) = self.finish(None) {
            // It is a later task's contribution that failed, and that task has ended.
            self.datum.shared.reports.add(error.clone());
            self.datum.whole().add_failure(self.datum.rect, error);
        }
    }
}
