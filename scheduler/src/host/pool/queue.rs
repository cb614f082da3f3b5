//! The pool's queues. Models have stand-ins, because they cannot see inside crossbeam.

use crossbeam_deque::Steal;
#[cfg(not(any(loom, shuttle)))]
pub(crate) use crossbeam_deque::{Injector, Stealer, Worker as Local};

#[cfg(any(loom, shuttle))]
pub(crate) use super::queue_model::{Injector, Local, Stealer};

pub(super) fn steal_retrying<T>(mut attempt: impl FnMut() -> Steal<T>) -> Option<T> {
    loop {
        match attempt() {
            Steal::Retry => std::hint::spin_loop(),
            outcome => return outcome.success(),
        }
    }
}
