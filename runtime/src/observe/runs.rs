//! Recovers the order between tasks from their tickets.
//!
//! The accesses to a datum that share a ticket form a run, and every task of a run follows every task
//! of the run before it.

use std::collections::HashMap;
use std::sync::Arc;

use super::data_table::{Identity, Touch};

pub(super) struct Run<'a> {
    pub datum: &'a Identity,
    pub tasks: Vec<usize>,
    /// The run before it on the same datum.
    pub previous: Option<usize>,
}

pub(super) struct Runs<'a> {
    pub all: Vec<Run<'a>>,
    /// By task, the run of each of its accesses.
    pub of_task: Vec<Vec<usize>>,
}

impl<'a> Runs<'a> {
    /// Tasks are known by their position here.
    pub fn of(tasks: impl Iterator<Item = &'a [Touch]>) -> Self {
        let (mut all, mut of_task) = (Vec::<Run<'a>>::new(), Vec::new());
        let mut found = HashMap::new();
        for (task, touches) in tasks.enumerate() {
            let runs = touches.iter().map(|touch| {
                let key = (Arc::as_ptr(&touch.datum), touch.ticket);
                let run = *found.entry(key).or_insert_with(|| {
                    all.push(Run {
                        datum: &touch.datum,
                        tasks: Vec::new(),
                        previous: None,
                    });
                    all.len() - 1
                });
                all[run].tasks.push(task);
                run
            });
            of_task.push(runs.collect());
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

    /// The runs that a task follows directly.
    pub fn before(&self, task: usize) -> impl Iterator<Item = usize> {
        self.of_task[task]
            .iter()
            .filter_map(|&run| self.all[run].previous)
    }
}
