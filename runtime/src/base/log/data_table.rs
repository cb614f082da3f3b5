//! Gives each datum an identity and a name that outlast it, and describes a task's accesses.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Weak};

use taskweft_scheduler::sync::Mutex;
use taskweft_scheduler::{Link, Mode, Slot};

use crate::core::access::data_accesses;
use crate::core::data::{Datum, DatumRef};

/// What is remembered of a datum. It holds none of the contents.
pub(crate) struct DataName {
    pub number: u64,
    pub name: Mutex<Option<String>>,
    /// A part's whole, and its index in its partition.
    part_of: Option<(Arc<Self>, usize)>,
}

impl fmt::Display for DataName {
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
pub(crate) struct AccessRecord {
    pub datum: Arc<DataName>,
    /// Equal within an epoch of accesses that may overlap, and higher for later epochs.
    pub ticket: u64,
    /// It takes turns with the rest of its epoch.
    pub exclusive_in_epoch: bool,
    pub verb: &'static str,
}

/// The data that tasks have named, by address. The weak share keeps an address from being reused.
#[derive(Default)]
pub(crate) struct DataTable {
    known: HashMap<usize, (Weak<Slot<Datum>>, Arc<DataName>)>,
    numbered: u64,
    /// The size at which dropped data is next swept out.
    sweep_at: usize,
}

impl DataTable {
    /// # Safety
    /// The link is to a `Datum`, and the caller holds a handle to it.
    unsafe fn identify(&mut self, link: Link) -> Arc<DataName> {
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
        let identity = Arc::new(DataName {
            number: self.numbered,
            name: Mutex::default(),
            part_of,
        });
        let entry = (Arc::downgrade(&slot), identity.clone());
        self.known.insert(link.address(), entry);
        identity
    }

    pub fn of_handle(&mut self, handle: &DatumRef) -> Arc<DataName> {
        // SAFETY: this is a handle to a `Datum`.
        unsafe { self.identify(handle.link(Mode::Untracked, 0, 0)) }
    }

    /// # Safety
    /// The links are a task's, with their tickets, and the caller holds a handle to each datum.
    pub unsafe fn accesses(&mut self, links: &[Link]) -> Arc<[AccessRecord]> {
        let tracked = |link: &&Link| !matches!(link.mode(), Mode::Untracked | Mode::Foreign);
        let access = |link: &Link| {
            // SAFETY: the caller's promise.
            let access = unsafe { data_accesses(std::slice::from_ref(link)) }.next();
            let verb = match (access, link.mode()) {
                (None, _) => "uses part of",
                (Some(access), _) if !access.writes() => "reads",
                (_, Mode::Turn) => "commutes on",
                (_, Mode::Shared) => "reduces into",
                (Some(access), _) if access.needs() => "writes",
                _ => "overwrites",
            };
            AccessRecord {
                // SAFETY: the caller's promise.
                datum: unsafe { self.identify(*link) },
                ticket: link.number(),
                exclusive_in_epoch: link.mode() == Mode::Turn,
                verb,
            }
        };
        links.iter().filter(tracked).map(access).collect()
    }
}
