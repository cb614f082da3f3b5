//! The untyped list of accesses under the typed one.

use std::sync::Arc;

use taskweft_scheduler::{Mode, RawAccess};

use super::declare::{Lender, Sink};
use super::epochs::{RangeUse, Sharing};
use crate::base::error::Error;
use crate::base::log::AccessRecord;
use crate::core::data::{Datum, DatumRef, DeviceUse};
use taskweft_scheduler::RectMap;

/// The task relies on the contents, so it is skipped if they are failed.
const NEEDS: u8 = 1;
const WRITES: u8 = 1 << 1;
/// A task that never started poisons nothing.
const INTACT: u8 = 1 << 2;
/// The access only keeps the order for the tasks of a replay, which do more than read.
const COVERS_WRITES: u8 = 1 << 3;
/// The internal task runs even if the contents cannot be fetched to the host.
const FORCED: u8 = 1 << 4;
/// Even an internal task that started poisons nothing.
const HARMLESS: u8 = 1 << 5;

/// One way to use a datum.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AccessMode {
    mode: Mode,
    tag: u8,
}

impl AccessMode {
    pub const READ: Self = Self {
        mode: Mode::Shared,
        tag: NEEDS,
    };
    pub const WRITE: Self = Self {
        mode: Mode::Exclusive,
        tag: NEEDS | WRITES,
    };
    pub const OVERWRITE: Self = Self {
        mode: Mode::Exclusive,
        tag: WRITES,
    };
    pub const COMMUTE: Self = Self {
        mode: Mode::Commute,
        tag: NEEDS | WRITES,
    };
    pub const REDUCE: Self = Self {
        mode: Mode::Shared,
        tag: NEEDS | WRITES,
    };
    pub const FROZEN: Self = Self {
        mode: Mode::Untracked,
        tag: NEEDS,
    };
    pub const LOOK: Self = Self {
        mode: Mode::Shared,
        tag: 0,
    };
    pub const FREEZE: Self = Self {
        mode: Mode::Exclusive,
        tag: NEEDS,
    };
    pub const TAKE: Self = Self {
        mode: Mode::Exclusive,
        tag: NEEDS | WRITES | INTACT | HARMLESS,
    };
    pub const SALVAGE: Self = Self {
        mode: Mode::Exclusive,
        tag: WRITES | INTACT | HARMLESS,
    };
    pub const END_LOAN: Self = Self {
        mode: Mode::Exclusive,
        tag: WRITES | INTACT | HARMLESS | FORCED,
    };

    pub fn intact(self) -> Self {
        Self {
            tag: self.tag | INTACT,
            ..self
        }
    }

    pub fn exclusive(self) -> Self {
        Self {
            mode: Mode::Exclusive,
            ..self
        }
    }

    pub fn commuting(self) -> Self {
        Self {
            mode: Mode::Commute,
            ..self
        }
    }

    #[inline]
    pub fn is_frozen(self) -> bool {
        self.mode == Mode::Untracked
    }

    #[inline]
    pub fn declare(self, datum: &DatumRef, key: u64, sink: &mut Sink<impl FnMut(RawAccess)>) {
        let mode = match self.mode {
            Mode::Commute if sink.in_order => Mode::Exclusive,
            mode => mode,
        };
        (sink.push)(datum.access(mode, key, self.tag));
    }
}

/// An access of a replay, which stands for those of its tasks and does nothing to the datum.
pub(crate) fn covering_access(datum: &DatumRef, mode: Mode, key: u64) -> RawAccess {
    let reads = mode == Mode::Shared && key == 0;
    datum.access(mode, key, if reads { 0 } else { COVERS_WRITES })
}

/// One of a task's accesses to a datum of its own context.
#[derive(Clone, Copy)]
pub(crate) struct DataAccess<'a> {
    pub datum: &'a Datum,
    tag: u8,
}

impl<'a> From<DataAccess<'a>> for DeviceUse<'a> {
    #[inline]
    fn from(access: DataAccess<'a>) -> Self {
        Self {
            datum: access.datum,
            needs: access.needs(),
            fetches: access.fetches(),
            writes: access.writes(),
            insists: access.insists(),
            reducing: None,
            is_unaligned: false,
            is_hidden: false,
        }
    }
}

impl DataAccess<'_> {
    pub fn needs(self) -> bool {
        self.tag & NEEDS != 0
    }

    pub fn writes(self) -> bool {
        self.tag & WRITES != 0
    }

    /// Whether the old contents must be brought along. An overwrite that may be called off keeps them.
    pub fn fetches(self) -> bool {
        self.tag & (NEEDS | INTACT) != 0
    }

    pub fn insists(self) -> bool {
        self.tag & FORCED != 0
    }

    /// Whether success makes the contents good, whatever they were.
    pub fn clears_poison(self) -> bool {
        self.tag & (NEEDS | WRITES | HARMLESS) == WRITES
    }

    /// Whether the task's failure poisons the contents.
    pub fn poisons(self, started: bool) -> bool {
        self.tag & (WRITES | HARMLESS) == WRITES && (started || self.tag & INTACT == 0)
    }
}

/// # Safety
/// The accesses are those of a task of this crate, and last for `'a`.
pub(crate) unsafe fn data_accesses<'a>(
    raw_accesses: &'a [RawAccess],
) -> impl Iterator<Item = DataAccess<'a>> + Clone {
    let own = raw_accesses
        .iter()
        .filter(|access| access.mode() != Mode::Foreign);
    own.map(|access| DataAccess {
        // SAFETY: T3, by the caller's promise.
        datum: unsafe { access.slot::<Datum>() },
        tag: access.tag(),
    })
}

/// Whether it contributes to a reduction, beside other tasks.
pub(crate) fn is_reducing(access: RawAccess) -> bool {
    access.mode() == Mode::Shared && access.tag() & WRITES != 0
}

/// Reducers may overlap, so the tracker sees nothing wrong in a task that reduces one datum twice.
pub(crate) fn repeats_a_writer(raw_accesses: &[RawAccess]) -> bool {
    raw_accesses
        .iter()
        .any(|access| access.mode() == Mode::Untracked && access.tag() & WRITES != 0)
}

/// Why a task whose accesses the tracker found irregular cannot run, if it cannot.
///
/// # Safety
/// As for [`data_accesses`].
#[cold]
pub(crate) unsafe fn refusal(raw_accesses: &[RawAccess]) -> Option<Error> {
    if raw_accesses
        .iter()
        .any(|access| access.mode() == Mode::Foreign)
    {
        return Some(Error::invalid("it names data of another context"));
    }
    // SAFETY: the caller's promise.
    let mut accesses: Vec<(usize, DataAccess<'_>)> =
        unsafe { data_accesses(raw_accesses) }.enumerate().collect();
    if !accesses.iter().any(|(_, access)| access.writes()) {
        return None;
    }
    let whole = |access: &DataAccess<'_>| std::ptr::from_ref(access.datum.whole()).addr();
    accesses.sort_by_key(|(_, access)| whole(access));
    accesses
        .chunk_by_mut(|(_, a), (_, b)| whole(a) == whole(b))
        .filter(|same_whole| same_whole.len() > 1)
        .find_map(clash)
        .map(|(first, second)| {
            let (first, second) = (first.min(second), first.max(second));
            Error::invalid(format!(
                "it names the same data twice (accesses {first} and {second}), which only readers may"
            ))
        })
}

/// The numbers of a writer and another access that share a datum or a cell of this one whole.
fn clash(accesses: &mut [(usize, DataAccess<'_>)]) -> Option<(usize, usize)> {
    accesses.sort_by_key(|(_, access)| (std::ptr::from_ref(access.datum), !access.writes()));
    let mut rects = RectMap::default();
    for same_datum in accesses.chunk_by(|(_, a), (_, b)| std::ptr::eq(a.datum, b.datum)) {
        let (first, access) = same_datum[0];
        if let Some(&(second, _)) = same_datum.get(1).filter(|_| access.writes()) {
            return Some((first, second));
        }
        if !access.datum.rect.is_empty() {
            rects.insert(access.datum.rect, first as u64, ());
        }
    }
    let mut writers = accesses.iter().filter(|(_, access)| access.writes());
    writers.find_map(|&(writer, access)| {
        let mut others = rects.overlapping(access.datum.rect);
        Some((
            writer,
            others.find(|key| key.id != writer as u64)?.id as usize,
        ))
    })
}

impl<'a> Lender<'a> {
    /// The datum of the next access.
    ///
    /// # Safety
    /// There is one, and the task's accesses last for `'a`.
    #[inline]
    pub(crate) unsafe fn next(&mut self) -> &'a Datum {
        // SAFETY: the caller's promise, and T3.
        unsafe { self.0.next().unwrap_unchecked().slot::<Datum>() }
    }
}

/// The tracked accesses, as the log keeps them.
///
/// # Safety
/// As for [`data_accesses`], and the accesses have their tickets.
pub(crate) unsafe fn access_records(raw_accesses: &[RawAccess], turn: u64) -> Arc<[AccessRecord]> {
    let tracked = |access: &&RawAccess| !matches!(access.mode(), Mode::Untracked | Mode::Foreign);
    let record = |access: &RawAccess| {
        let writes = access.tag() & (WRITES | COVERS_WRITES) != 0;
        let verb = match (access.mode(), access.tag()) {
            _ if !writes => "reads",
            (Mode::Commute, _) => "commutes on",
            (Mode::Shared, _) => "reduces into",
            (_, tag) if tag & (NEEDS | COVERS_WRITES) != 0 => "writes",
            _ => "overwrites",
        };
        // SAFETY: T3, by the caller's promise.
        let datum = unsafe { access.slot::<Datum>() };
        AccessRecord {
            datum: datum.name(),
            rect: datum.rect,
            turn,
            ticket: (writes || access.mode() != Mode::Shared).then(|| access.number()),
            exclusive_in_epoch: access.mode() == Mode::Commute,
            verb,
        }
    };
    raw_accesses.iter().filter(tracked).map(record).collect()
}

impl From<&AccessRecord> for RangeUse {
    fn from(access: &AccessRecord) -> Self {
        let datum = Arc::as_ptr(&access.datum).addr();
        Self {
            whole: std::ptr::from_ref(access.datum.whole()).addr(),
            rect: access.rect,
            sharing: (access.ticket).map_or(Sharing::Readers, |own| Sharing::Keyed(datum, own)),
        }
    }
}
