//! What the tracker keeps for data that share memory: a whole and its views.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::overlaps::{Overlaps, Right};
use crate::rect::Rect;
use crate::sync::Mutex;

/// A whole and its views.
pub(super) struct Family {
    /// Families are locked in this order. Unlike an address, it is the same in each run of a model.
    pub number: u64,
    pub roll: Mutex<Roll>,
}

impl Default for Family {
    fn default() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self {
            number: NEXT.fetch_add(1, Ordering::Relaxed),
            roll: Mutex::default(),
        }
    }
}

/// The members of a family.
#[derive(Default)]
pub(super) struct Roll {
    pub overlaps: Overlaps<NonNull<Member>>,
    pub members: usize,
    pub next_id: u64,
}

// SAFETY: a member is followed only under its family's lock (T5).
unsafe impl Send for Roll {}

/// One datum's place in a family.
pub(super) struct Member {
    pub family: Arc<Family>,
    /// Its rectangle, and its id in the family.
    pub range: (Rect, u64),
    pub slot: NonNull<()>,
    /// Adds a share in the slot's memory.
    pub retain: unsafe fn(NonNull<()>),
    /// Whoever holds one waits for no other lock (T7).
    pub standing: Mutex<Standing>,
}

/// What the other members' look-ups see of one.
#[derive(Clone, Copy)]
pub(super) struct Standing {
    /// The number of its accesses.
    pub issued: u64,
    /// The number of them up to the last that is no read.
    pub written: u64,
    pub right: Right,
    /// What the job that holds the family's lock needs of it, once that job has come to it.
    pub named: Right,
}

impl Standing {
    /// Counts an access, which makes so many.
    pub fn issue(&mut self, issued: u64, needed: Right) {
        (self.issued, self.named) = (issued, Right::None);
        if needed == Right::Write {
            self.written = issued;
        }
    }

    /// How many of its accesses one that needs this right must follow.
    pub fn target(&self, needed: Right) -> u64 {
        match needed {
            Right::Write => self.issued,
            _ => self.written,
        }
    }
}

impl Member {
    /// The whole is its family's first.
    pub fn is_whole(&self) -> bool {
        self.range.1 == 0
    }
}
