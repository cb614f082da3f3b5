//! The commands of one queue that `completed` has yet to pass, oldest first.

use std::collections::VecDeque;

use super::object::Object;
use crate::error::Fault;

/// One command.
pub(super) struct Entry {
    /// `None` only in a lost context, where nothing is enqueued any more.
    pub event: Option<Object>,
    pub role: Role,
    /// Whether the event has a callback.
    pub is_watched: bool,
}

/// What a command is to its operation.
#[derive(Clone, Copy)]
pub(super) struct Role {
    pub number: u64,
    /// It is the first of a timed operation.
    pub starts_clock: bool,
    /// It is the last, so its event stands for the operation.
    pub is_last: bool,
    /// It is the last of a timed operation that did not fail in the submission.
    pub stops_clock: bool,
}

#[derive(Default)]
pub(super) struct Ring {
    pub entries: VecDeque<Entry>,
    /// The operations that failed in the submission.
    pub refusals: VecDeque<(u64, Fault)>,
}

impl Ring {
    /// The newest command that an operation's end waits for, unless `completed` has passed them all.
    pub fn last_through(&mut self, number: u64) -> Option<&mut Entry> {
        let end = (self.entries).partition_point(|entry| entry.role.number <= number);
        (self.entries.range_mut(..end)).rfind(|entry| entry.event.is_some())
    }
}
