//! What a task lends to its MLIR function on a `cpu` place: the idle workers, and word of its cancellation.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use taskweft_compilers::caller::Caller;
use taskweft_scheduler::{JobContext, join};

use crate::base::error::Error;
use crate::core::group::GroupState;
use crate::core::shared::Shared;
use crate::core::task::{TaskState, lend_running_task, may_stop_midway};

/// The terms of a task's calls.
pub(super) struct HostCall {
    shared: Arc<Shared>,
    /// The group whose cancellation stops a call.
    group: Option<Arc<GroupState>>,
}

impl HostCall {
    pub fn new(state: &TaskState, job: &JobContext<'_>) -> Self {
        Self {
            shared: state.shared().share(),
            group: state.group().filter(|_| may_stop_midway(job)).cloned(),
        }
    }

    /// Makes a call, on a thread that has entered the task. Also gives the cancellation that stopped it.
    pub fn make<T>(&self, call: impl FnOnce(&dyn Caller) -> T) -> (T, Option<Error>) {
        self.shared.host_calls.fetch_add(1, Relaxed);
        let under_way = UnderWay {
            terms: self,
            cancellation: Cell::new(None),
        };
        (call(&under_way), under_way.cancellation.take())
    }
}

struct UnderWay<'a> {
    terms: &'a HostCall,
    cancellation: Cell<Option<Error>>,
}

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.terms.shared.host_calls.fetch_sub(1, Relaxed);
    }
}

impl Caller for UnderWay<'_> {
    fn is_cancelled(&self) -> bool {
        let why = (self.terms.group.as_ref()).and_then(|group| group.check().err());
        why.map(|why| self.cancellation.set(Some(why))).is_some()
    }

    /// Each call's own thread takes the core of one worker.
    fn threads(&self) -> usize {
        let shared = &self.terms.shared;
        shared.workers / shared.host_calls.load(Relaxed)
    }

    fn spread(&self, threads: usize, work: &(dyn Fn() + Sync)) {
        (self.terms.shared.scheduler).as_guest(|| fork(threads, work));
    }
}

fn fork(threads: usize, work: &(dyn Fn() + Sync)) {
    if threads < 2 {
        return work();
    }
    let half = threads / 2;
    join(
        lend_running_task,
        || fork(threads - half, work),
        || fork(half, work),
    );
}
