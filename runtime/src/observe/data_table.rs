//! Gives each datum an identity and a name that outlast it, and describes a task's accesses.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Weak};

use taskweft_scheduler::sync::Mutex;
use taskweft_scheduler::{Link, Mode, Slot};

use super::history::clipped;
use crate::Data;
use crate::access::claims;
use crate::data::{Datum, Handle};

/// What is remembered of a datum. It holds none of the contents.
pub(super) struct Identity {
    pub number: u64,
    name: Mutex<Option<String>>,
    /// A part's whole, and its index in its partition.
    part_of: Option<(Arc<Self>, usize)>,
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name.lock().clone();
        match (name, &self.part_of) {
            (Some(name), _) => f.write_str(&name),
            (None, Some((whole, index))) => write!(f, "{whole}[{index}]"),
            (None, None) => write!(f, "data {}", self.number),
        }
    }
}

/// One tracked access of one task.
pub(super) struct Touch {
    pub datum: Arc<Identity>,
    /// Equal within a run of accesses that may overlap, and higher for later runs.
    pub ticket: u64,
    /// It takes turns with the rest of its run.
    pub exclusive_in_run: bool,
    pub verb: &'static str,
}

/// The data that tasks have named, by address. The weak share keeps an address from being reused.
#[derive(Default)]
pub(super) struct DataTable {
    known: HashMap<usize, (Weak<Slot<Datum>>, Arc<Identity>)>,
    numbered: u64,
    /// The size at which dropped data is next swept out.
    sweep_at: usize,
}

impl DataTable {
    /// # Safety
    /// The link is to a `Datum`, and the caller holds a handle to it.
    unsafe fn identify(&mut self, link: Link) -> Arc<Identity> {
        if let Some((_, identity)) = self.known.get(&link.address()) {
            return identity.clone();
        }
        if self.known.len() >= self.sweep_at {
            self.known.retain(|_, (slot, _)| slot.strong_count() > 0);
            self.sweep_at = 2 * self.known.len() + 64;
        }
        // SAFETY: the caller's promise. By that handle this share is not the last, so it drops nothing.
        let slot = unsafe { link.share::<Datum>() };
        let part_of = (slot.part.as_ref()).map(|part| (self.of_handle(&part.whole), part.index));
        self.numbered += u64::from(part_of.is_none());
        let identity = Arc::new(Identity {
            number: self.numbered,
            name: Mutex::default(),
            part_of,
        });
        let entry = (Arc::downgrade(&slot), identity.clone());
        self.known.insert(link.address(), entry);
        identity
    }

    pub fn of_handle(&mut self, handle: &Handle) -> Arc<Identity> {
        // SAFETY: this is a handle to a `Datum`.
        unsafe { self.identify(handle.link(Mode::Untracked, 0, 0)) }
    }

    /// # Safety
    /// The links are a task's, with their tickets, and the caller holds a handle to each datum.
    pub unsafe fn touches(&mut self, links: &[Link]) -> Arc<[Touch]> {
        let tracked = |link: &&Link| !matches!(link.mode(), Mode::Untracked | Mode::Foreign);
        let touch = |link: &Link| {
            // SAFETY: the caller's promise.
            let claim = unsafe { claims(std::slice::from_ref(link)) }.next();
            let verb = match (claim, link.mode()) {
                (None, _) => "uses part of",
                (Some(claim), _) if !claim.writes() => "reads",
                (_, Mode::Turn) => "commutes on",
                (_, Mode::Shared) => "reduces into",
                (Some(claim), _) if claim.needs() => "writes",
                _ => "overwrites",
            };
            Touch {
                // SAFETY: the caller's promise.
                datum: unsafe { self.identify(*link) },
                ticket: link.number(),
                exclusive_in_run: link.mode() == Mode::Turn,
                verb,
            }
        };
        links.iter().filter(tracked).map(touch).collect()
    }
}

impl<T: ?Sized> Data<T> {
    /// Names the data in graphs and dumps. Its parts are then called `name[0]`, `name[1]` and so on.
    /// It does nothing unless the context [records](crate::ContextBuilder::record).
    #[must_use]
    pub fn named(self, name: impl AsRef<str>) -> Self {
        if let Some(journal) = &self.datum.shared.observer.journal {
            let name = clipped(name.as_ref()).into_owned();
            *journal.identify(&self.datum).name.lock() = Some(name);
        }
        self
    }
}
