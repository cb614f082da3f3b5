//! What the calling thread is to a scheduler: a numbered submitter, and perhaps part of a job.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ptr::NonNull;
use std::sync::{Mutex, PoisonError};

use super::node::{Header, JobContext, JobRef, Node, WaitGroup};
use crate::sync::{MODELLED, local};
use crate::wait::replace_inside_task;

local! {
    static PARENT: Cell<Option<Parent>> = Cell::new(None);
}

/// The numbers that were ever given out, and those of them that are free again.
static NUMBERS: Mutex<(usize, BTreeSet<usize>)> = Mutex::new((0, BTreeSet::new()));

struct ThreadNumber(usize);

impl ThreadNumber {
    fn take() -> Self {
        let (given, free) = &mut *NUMBERS.lock().unwrap_or_else(PoisonError::into_inner);
        Self(
            free.pop_first()
                .unwrap_or_else(|| std::mem::replace(given, *given + 1)),
        )
    }
}

impl Drop for ThreadNumber {
    fn drop(&mut self) {
        let (_, free) = &mut *NUMBERS.lock().unwrap_or_else(PoisonError::into_inner);
        free.insert(self.0);
    }
}

/// The least number that no other living submitter has. It picks the thread's shard.
#[inline]
pub(super) fn thread_number() -> usize {
    thread_local!(static NUMBER: ThreadNumber = ThreadNumber::take());
    match MODELLED {
        // A model must repeat exactly, so there all threads share one shard: the harder case.
        true => 0,
        false => NUMBER.try_with(|number| number.0).unwrap_or(0),
    }
}

/// Calls `code` with the wait group of the running job, which its children join.
#[inline]
pub(super) fn with_wait_group<T>(code: impl FnOnce(&WaitGroup) -> T) -> Option<T> {
    let parent = PARENT.with(Cell::get)?;
    // SAFETY: N4, since the job does not finish while it is entered.
    Some(code(unsafe { parent.node.as_ref().wait_group() }))
}

/// The index of the worker that took the running job from a queue, if this thread is it.
#[inline]
pub(super) fn worker() -> Option<usize> {
    PARENT.with(Cell::get)?.worker.map(|index| index as usize)
}

/// Notes that the running job waits for another, and returns it.
pub(super) fn watch_running() -> Option<JobRef> {
    let parent = PARENT.with(Cell::get)?;
    if parent.is_owner {
        // SAFETY: N3, since the job does not finish while it is entered.
        unsafe { parent.node.as_ref() }.watch();
    }
    // SAFETY: as above.
    Some(unsafe { JobRef::new(parent.node) })
}

/// Lets another thread act as part of a job: what it submits meanwhile are the job's children.
#[derive(Clone, Copy, Debug)]
pub struct Parent {
    node: NonNull<Header>,
    /// Whether this is the thread that polls the job (N1).
    is_owner: bool,
    worker: Option<u16>,
}

// SAFETY: only `enter` makes use of the pointer, and another thread than the owner's reads only what is
// atomic or constant.
unsafe impl Send for Parent {}
// SAFETY: as for `Send`.
unsafe impl Sync for Parent {}

impl Parent {
    #[inline]
    pub(super) fn of(node: &Node, worker: Option<usize>) -> Self {
        Self {
            node: node.as_raw(),
            is_owner: true,
            worker: worker.and_then(|index| index.try_into().ok()),
        }
    }

    /// The job that this thread is part of, for other threads to enter.
    #[inline]
    pub(super) fn running() -> Option<Self> {
        let node = PARENT.with(Cell::get)?.node;
        Some(Self {
            node,
            is_owner: false,
            worker: None,
        })
    }

    /// Runs `code` as part of the job.
    ///
    /// # Safety
    /// The job does not finish before this returns.
    #[inline]
    pub unsafe fn enter<T>(self, code: impl FnOnce() -> T) -> T {
        struct Restore(bool, Option<Parent>);
        impl Drop for Restore {
            #[inline]
            fn drop(&mut self) {
                replace_inside_task(self.0);
                PARENT.with(|parent| parent.set(self.1));
            }
        }
        let _restore = Restore(
            replace_inside_task(true),
            PARENT.with(|parent| parent.replace(Some(self))),
        );
        code()
    }
}

impl JobContext<'_> {
    /// Lets other threads submit children of this job.
    pub fn parent(&self) -> Parent {
        Parent {
            is_owner: false,
            ..Parent::of(self.node, None)
        }
    }

    /// Lets the search for deadlocks see that it waits for a resource, or what those threads await.
    pub fn watch(&self) {
        // SAFETY: the owner holds a reference (N3).
        unsafe { self.node.as_raw().as_ref() }.watch();
    }
}
