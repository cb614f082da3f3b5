//! A context's one hook: its counters, its journal if it records, and the files that it owes.

use std::sync::Arc;

use taskweft_scheduler::sync::Mutex;

use super::counters::{Counter, Totals};
use super::journal::Journal;
use crate::base::error::Result;
use crate::layers::observe::{Output, Recording};

pub(crate) struct Observer {
    pub(crate) totals: Totals,
    pub journal: Option<Arc<Journal>>,
    outputs: Mutex<Vec<Output>>,
}

impl Observer {
    pub(crate) fn new(journal: Option<Journal>, outputs: Vec<Output>) -> Self {
        Self {
            totals: Totals::default(),
            journal: journal.map(Arc::new),
            outputs: Mutex::new(outputs),
        }
    }

    pub fn count(&self, counter: Counter, amount: usize) {
        self.totals.add(counter, amount);
    }

    /// Runs a compiler, counting and timing it.
    pub fn compiling<T>(&self, name: &str, compile: impl FnOnce() -> T) -> T {
        let _span = tracing::debug_span!("compile", source = name).entered();
        self.count(Counter::Compiles, 1);
        let Some(journal) = &self.journal else {
            return compile();
        };
        let start = journal.now();
        let outcome = compile();
        journal.compiled(name, start);
        outcome
    }

    /// Writes every file that is owed, once, and gives the first failure.
    pub fn write_files(&self) -> Result<()> {
        let outputs = std::mem::take(&mut *self.outputs.lock());
        let Some(journal) = self.journal.as_ref().filter(|_| !outputs.is_empty()) else {
            return Ok(());
        };
        let recording = Recording(journal.snapshot());
        if let Some(notice) = recording.0.truncation() {
            tracing::warn!("{notice}");
        }
        let mut outcome = Ok(());
        for output in outputs {
            if let Err(error) = output.write(&recording) {
                tracing::warn!(%error, "a recording was not saved");
                outcome = outcome.and(Err(error));
            }
        }
        outcome
    }
}
