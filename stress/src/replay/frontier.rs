//! Hands tasks to submitters once their prerequisites are submitted.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::{Condvar, Mutex, PoisonError};

pub struct Frontier {
    dependents: Vec<Vec<usize>>,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    /// The first in the file goes first.
    ready: BinaryHeap<Reverse<usize>>,
    /// For each task, the prerequisites that are not submitted yet.
    blockers: Vec<usize>,
    remaining: usize,
}

impl Frontier {
    pub fn new(prerequisites: &[Vec<usize>]) -> Self {
        let mut dependents = vec![Vec::new(); prerequisites.len()];
        for (task, before) in prerequisites.iter().enumerate() {
            before.iter().for_each(|&each| dependents[each].push(task));
        }
        let free = (0..prerequisites.len()).filter(|&task| prerequisites[task].is_empty());
        let state = State {
            ready: free.map(Reverse).collect(),
            blockers: prerequisites.iter().map(Vec::len).collect(),
            remaining: prerequisites.len(),
        };
        Self {
            dependents,
            state: Mutex::new(state),
            changed: Condvar::new(),
        }
    }

    /// Submits tasks, beside any other thread that does, until none is left.
    pub fn drain(&self, submit: impl Fn(usize)) {
        let mut submitted = None;
        while let Some(task) = self.next(submitted) {
            submit(task);
            submitted = Some(task);
        }
    }

    fn next(&self, submitted: Option<usize>) -> Option<usize> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        for &dependent in submitted.iter().flat_map(|&task| &self.dependents[task]) {
            state.blockers[dependent] -= 1;
            if state.blockers[dependent] == 0 {
                state.ready.push(Reverse(dependent));
            }
        }
        let idle = |state: &mut State| state.ready.is_empty() && state.remaining > 0;
        let mut state =
            (self.changed.wait_while(state, idle)).unwrap_or_else(PoisonError::into_inner);
        let task = state.ready.pop().map(|Reverse(task)| task);
        state.remaining -= usize::from(task.is_some());
        // Each thread that wakes passes the word on.
        if !idle(&mut state) {
            self.changed.notify_one();
        }
        task
    }
}
