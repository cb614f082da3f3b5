//! The end of one operation on a `cpu` stream.

use super::sync::{OnceLock, thread};
use crate::Result;

/// How often a thread gives way before it sleeps. Short operations end meanwhile, which spares both
/// sides a trip through the futex.
pub(super) const YIELDS_BEFORE_SLEEP: usize = 8;

/// What an [`Event`](crate::Event) of a `cpu` device holds.
pub(super) struct Completion {
    pub domain: usize,
    /// Setting it makes a system call only if somebody sleeps on it.
    outcome: OnceLock<Result<()>>,
}

impl Completion {
    pub fn new(domain: usize) -> Self {
        Self {
            domain,
            outcome: OnceLock::new(),
        }
    }

    pub fn complete(&self, outcome: Result<()>) {
        self.outcome.get_or_init(|| outcome);
    }

    pub fn is_complete(&self) -> bool {
        self.outcome.get().is_some()
    }

    pub fn wait(&self) -> &Result<()> {
        for _ in 0..YIELDS_BEFORE_SLEEP {
            if self.is_complete() {
                break;
            }
            thread::yield_now();
        }
        self.outcome.wait()
    }
}
