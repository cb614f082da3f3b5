//! Recovers the order between tasks from their tickets.
//!
//! The accesses to a datum that share a ticket form an epoch, and every task of an epoch follows every task
//! of the epoch before it.

use std::collections::HashMap;
use std::sync::Arc;

use crate::base::log::{AccessRecord, DataName};

pub(super) struct Epoch<'a> {
    pub datum: &'a DataName,
    pub tasks: Vec<usize>,
    /// The epoch before it on the same datum.
    pub previous: Option<usize>,
}

pub(super) struct Epochs<'a> {
    pub all: Vec<Epoch<'a>>,
    /// By task, the epoch of each of its accesses.
    pub of_task: Vec<Vec<usize>>,
}

impl<'a> Epochs<'a> {
    /// Tasks are known by their position here.
    pub fn of(tasks: impl Iterator<Item = &'a [AccessRecord]>) -> Self {
        let (mut all, mut of_task) = (Vec::<Epoch<'a>>::new(), Vec::new());
        let mut found = HashMap::new();
        for (task, accesses) in tasks.enumerate() {
            let epochs = accesses.iter().map(|access| {
                let key = (Arc::as_ptr(&access.datum), access.ticket);
                let epoch = *found.entry(key).or_insert_with(|| {
                    all.push(Epoch {
                        datum: &access.datum,
                        tasks: Vec::new(),
                        previous: None,
                    });
                    all.len() - 1
                });
                all[epoch].tasks.push(task);
                epoch
            });
            of_task.push(epochs.collect());
        }
        let mut sorted: Vec<_> = found.into_iter().collect();
        sorted.sort_unstable();
        for pair in sorted.windows(2) {
            if let [((datum, _), earlier), ((same, _), later)] = *pair
                && datum == same
            {
                all[later].previous = Some(earlier);
            }
        }
        Self { all, of_task }
    }

    /// The epochs that a task follows directly.
    pub fn before(&self, task: usize) -> impl Iterator<Item = usize> {
        self.of_task[task]
            .iter()
            .filter_map(|&epoch| self.all[epoch].previous)
    }
}
