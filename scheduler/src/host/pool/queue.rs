//! The pool's queues. Models use `queue_model.rs`, because they cannot see inside crossbeam.

pub(crate) use crossbeam_deque::{Injector, Stealer, Worker as Local};
