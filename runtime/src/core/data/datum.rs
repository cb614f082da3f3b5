//! The untyped state behind a [`Data`](crate::Data).
//!
//! A part is a datum of its own that shares its whole's memory. Poison, flags and replicas all live on
//! the whole, by rectangle, so the whole and any number of parts agree about them.
//!
//! - **V1.** A datum's view is written before `UNBOUND` is cleared, and never again.
//! - **V2.** A task uses the view only while it has its access, with the commute lock if it commutes, and
//!   only after it found no flag set or dealt with those that were.

use std::any::Any;
use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::num::NonZero;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use taskweft_places::Shape;
use taskweft_scheduler::Tracked;
use taskweft_scheduler::sync::{AtomicU32, Mutex, Ordering};

use super::poison::{Poison, PoisonMap};
use super::reorder::ReorderBuffer;
use crate::base::element::ElementType;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::log::{DataName, DefaultName};
use crate::base::memory::HostMemory;
use crate::base::semaphore::Semaphore;
use crate::core::engine::Residency;
use crate::core::shared::Shared;
use taskweft_scheduler::Rect;

pub(crate) type DatumRef = Tracked<Datum>;

/// Reasons why a task cannot simply use the host's memory.
pub(crate) mod flag {
    /// The view is not set, because the host memory may not exist yet.
    pub const UNBOUND: u32 = 1;
    /// Some of the contents are failed or unwritten.
    pub const POISONED: u32 = 1 << 1;
    /// The device engine has replicas or unfinished operations.
    pub const ON_DEVICE: u32 = 1 << 2;
    pub const FROZEN: u32 = 1 << 3;
    /// The contents were taken, or their scope has ended.
    pub const GONE: u32 = 1 << 4;
    /// All flags but `UNBOUND` are those of its whole.
    pub const PART: u32 = 1 << 5;
}

/// A key that no other reduction has. Lower keys are for reads and built-in reductions.
pub(crate) fn new_key() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(16);
    NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed)
}

/// How the view is made from the address of the first element.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    Value,
    Slice,
    Matrix,
    Volume,
}

impl Form {
    /// How many axes of its rectangles are in use.
    pub fn axes(self) -> usize {
        match self {
            Self::Value | Self::Slice => 1,
            Self::Matrix => 2,
            Self::Volume => 3,
        }
    }
}

/// Where a part lies in its whole.
pub(crate) struct Part {
    /// The datum that owns the memory, whatever the part was made from.
    pub whole: DatumRef,
    /// Its number in a split of the whole.
    pub index: Option<usize>,
    pub room: Option<Room>,
}

/// Marks a block of a loop over places, whose replicas outlast it.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    /// What a new replica should cover, in the whole's elements: the block with the loop's widest halo.
    pub rect: Rect,
    /// The loop has a halo, if only an empty one, so its kernel takes blocks at any element of a replica.
    pub has_halo: bool,
}

/// What a task needs on the way to its body comes first, beside the track's count.
#[repr(C)]
pub(crate) struct Datum {
    flags: AtomicU32,
    form: Form,
    /// A `*mut T`, thin or wide.
    view: UnsafeCell<MaybeUninit<*mut [u8]>>,
    pub shared: Arc<Shared>,
    /// Submitters read this, so it lies past the line that workers write.
    pub part: Option<Box<Part>>,
    pub element: ElementType,
    pub shape: Shape,
    len: usize,
    /// In the whole's elements. A value or a slice is one row.
    pub rect: Rect,
    /// Where a whole's contents are, once a place has used them.
    pub(super) residency: OnceLock<Arc<Residency>>,
    /// Made for its first commuter.
    commute_lock: OnceLock<Arc<Semaphore>>,
    pub(crate) cold: Mutex<Cold>,
}

#[derive(Default)]
pub(crate) struct Cold {
    /// `None` in a part, and once gone.
    pub(crate) memory: Option<HostMemory>,
    /// What the view of a matrix or a volume points to.
    planes: Vec<Planes>,
    poison: PoisonMap,
    pub partials: Option<Box<Partials>>,
    /// Made for the first ordered reduction.
    pub reorder: Option<Arc<ReorderBuffer>>,
    /// Made when the log first needs it.
    name: Option<Arc<DataName>>,
}

// SAFETY: V1 makes the view read-only once shared, and the contents are `Send + Sync`.
unsafe impl Send for Datum {}
// SAFETY: as for `Send`.
unsafe impl Sync for Datum {}

impl Datum {
    #[inline]
    pub(crate) fn new(
        shared: &Arc<Shared>,
        form: Form,
        element: ElementType,
        shape: &[usize],
        rect: Rect,
    ) -> Self {
        Self {
            flags: AtomicU32::new(flag::UNBOUND),
            form,
            view: UnsafeCell::new(MaybeUninit::uninit()),
            part: None,
            shared: shared.clone(),
            element,
            shape: shape.into(),
            len: shape.iter().product(),
            rect,
            residency: OnceLock::new(),
            commute_lock: OnceLock::new(),
            cold: Mutex::default(),
        }
    }

    /// A flat array for a task to fill, which takes memory only where it is used.
    pub(crate) fn lazy(
        shared: &Arc<Shared>,
        element: ElementType,
        shape: &[usize],
    ) -> Result<Self> {
        let len = count(shape).ok_or_else(|| too_large(shape))?;
        let mut datum = Self::new(shared, Form::Slice, element, shape, Rect::whole(&[len]));
        datum.cold.get_mut().memory = Some(HostMemory::lazy_elements(element, len)?);
        Ok(datum)
    }

    /// A part of `parent`, which may be one itself. `rect` and `room` count from the parent's first element.
    /// `rect` lies within the parent and has a cell for each element of `shape`, and for a matrix or a
    /// volume the same extents. If it is empty, the result is data of its own, and no part.
    pub(crate) fn view_of(
        parent: &DatumRef,
        shape: &[usize],
        rect: Rect,
        room: Option<Room>,
    ) -> DatumRef {
        Self::part_of(parent, shape, rect, room, None)
    }

    /// [`Datum::view_of`], with the part's number in a split.
    pub(crate) fn part_of(
        parent: &DatumRef,
        shape: &[usize],
        rect: Rect,
        room: Option<Room>,
        index: Option<usize>,
    ) -> DatumRef {
        let whole = parent.part.as_ref().map_or(parent, |part| &part.whole);
        let rect = parent.rect.place(rect);
        let mut datum = Self::new(&whole.shared, whole.form, whole.element, shape, rect);
        assert!(
            datum.len == rect.cells() && (rect.is_empty() || parent.rect.contains(rect)),
            "a view of {shape:?} at {rect:?} does not fit its parent"
        );
        if rect.is_empty() {
            // Nothing orders it against its whole, so it must share nothing with it.
            let aligned = NonZero::new(whole.element.align()).expect("no alignment is zero");
            let nowhere = NonNull::dangling().with_addr(aligned);
            datum.cold.get_mut().memory = Some(HostMemory::Borrowed(nowhere));
            return DatumRef::new(&whole.shared.scheduler, datum);
        }
        datum.set_flag(flag::PART, true);
        datum.part = Some(Box::new(Part {
            whole: whole.clone(),
            index: index.filter(|_| parent.part.is_none()),
            room: room.map(|room| Room {
                rect: parent.rect.place(room.rect),
                ..room
            }),
        }));
        whole.view_with(whole.rect, rect, datum)
    }

    #[inline]
    pub(crate) fn room(&self) -> Option<Room> {
        self.part.as_ref()?.room
    }

    pub(crate) fn form(&self) -> Form {
        self.form
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.len() * self.element.size()
    }

    /// The datum that owns the memory: this one, unless it is a part.
    #[inline]
    pub fn whole(&self) -> &Self {
        self.part.as_ref().map_or(self, |part| &part.whole)
    }

    /// The elements from the start of one row to the start of the next. Without columns it is zero, so
    /// that no row's address leaves the memory.
    pub fn stride(&self) -> usize {
        let whole = self.whole();
        match whole.shape[..] {
            [.., cols] if matches!(self.form, Form::Matrix | Form::Volume) => cols,
            _ => whole.len(),
        }
    }

    /// The bytes from the whole's first element to this datum's.
    pub fn offset(&self) -> usize {
        if self.len() == 0 {
            0
        } else {
            self.whole().rect.offset_of(self.rect) * self.element.size()
        }
    }

    #[inline]
    pub fn flags(&self) -> u32 {
        self.flags.load(Ordering::Acquire)
    }

    /// Whether no flag stands between a host task and the contents (V2).
    #[inline]
    pub fn is_plain(&self) -> bool {
        let flags = self.flags();
        flags == 0 || (flags == flag::PART && self.whole().flags() & !flag::UNBOUND == 0)
    }

    pub fn set_flag(&self, flag: u32, on: bool) {
        if (self.flags() & flag != 0) == on {
        } else if on {
            self.flags.fetch_or(flag, Ordering::AcqRel);
        } else {
            self.flags.fetch_and(!flag, Ordering::AcqRel);
        }
    }

    /// Keeps the commuters of one epoch apart.
    pub fn commute_lock(&self) -> Arc<Semaphore> {
        self.commute_lock.get_or_init(|| Semaphore::new(1)).clone()
    }

    /// Its identity in the log.
    pub fn name(&self) -> Arc<DataName> {
        let part = self.part.as_ref().map(|part| match part.index {
            Some(index) => DefaultName::Part(part.whole.name(), index),
            None => DefaultName::View(part.whole.name(), self.rect, self.form.axes()),
        });
        let whole = || DefaultName::Whole(self.shared.log.next_data_number());
        let name = &mut self.cold.lock().name;
        name.get_or_insert_with(|| DataName::new(part.unwrap_or_else(whole)))
            .clone()
    }

    /// The whole's host memory.
    pub fn memory(&self) -> Result<HostMemory> {
        self.whole().cold.lock().memory.clone().ok_or_else(gone)
    }

    /// Sets the view, allocating the host memory if need be.
    pub fn bind(&self) -> Result<()> {
        if self.flags() & flag::UNBOUND == 0 {
            return Ok(());
        }
        let first = self.memory()?.address()?.wrapping_add(self.offset());
        let mut cold = self.cold.lock();
        if self.flags() & flag::UNBOUND != 0 {
            // SAFETY: V1; the lock keeps other binders out.
            cold.planes = unsafe { self.write_view(first) };
            self.set_flag(flag::UNBOUND, false);
        }
        Ok(())
    }

    /// Gives a new whole its memory. If that is yet to be allocated, the contents are unwritten.
    #[inline]
    pub(crate) fn set_memory(&mut self, memory: HostMemory) {
        if !matches!(memory, HostMemory::Lazy(_)) {
            let first = memory.address().expect("memory that exists has an address");
            // SAFETY: V1, since the datum is not shared yet.
            self.cold.get_mut().planes = unsafe { self.write_view(first) };
            self.flags = AtomicU32::new(0);
        } else if self.len() > 0 {
            self.set_poison(Some(Poison::Unwritten));
        }
        self.cold.get_mut().memory = Some(memory);
    }

    /// Returns what the view points to, if that is not the first element.
    ///
    /// # Safety
    /// The datum is unbound, and no other thread is binding it (V1).
    #[inline]
    unsafe fn write_view(&self, first: *mut u8) -> Vec<Planes> {
        let mut planes = Vec::new();
        let view = match self.form {
            Form::Value | Form::Slice => std::ptr::slice_from_raw_parts_mut(first, self.len()),
            Form::Matrix | Form::Volume => {
                let (rows, stride) = (self.shape.len() - 2, self.stride());
                let top = Grid {
                    first,
                    rows: self.shape[rows],
                    cols: self.shape[rows + 1],
                    stride,
                };
                planes = vec![Planes {
                    top,
                    count: self.shape[..rows].iter().product(),
                    stride: self.whole().shape[rows] * stride,
                }];
                std::ptr::slice_from_raw_parts_mut(planes.as_mut_ptr().cast(), 0)
            }
        };
        // SAFETY: the caller's promise. A thin view takes the front of the cell.
        unsafe {
            match self.form {
                Form::Value => self.view.get().cast::<*mut u8>().write(first),
                _ => self.view.get().write(MaybeUninit::new(view)),
            }
        }
        planes
    }

    /// # Safety
    /// The datum is bound, and belongs to a `Data<T>`.
    #[inline]
    pub unsafe fn view<T: ?Sized>(&self) -> *mut T {
        // SAFETY: V1. `T` is sized or ends in a slice, so its pointer is laid out as `bind` wrote it.
        unsafe { self.view.get().cast::<*mut T>().read() }
    }

    /// The first poison on any of this datum's contents.
    pub fn poison(&self) -> Option<Poison> {
        let whole = self.whole();
        (whole.flags() & flag::POISONED != 0).then(|| whole.cold.lock().poison.find(self.rect))?
    }

    /// Gives this datum's contents another poison, or none once they are written. It may drop a user's
    /// error.
    pub fn set_poison(&self, poison: Option<Poison>) {
        let written = poison.is_none();
        self.replace_poison(poison, written);
    }

    /// Takes away the failures. What was never written stays so.
    pub(crate) fn clear_failures(&self) {
        self.replace_poison(None, false);
    }

    fn replace_poison(&self, poison: Option<Poison>, written: bool) {
        let whole = self.whole();
        if poison.is_none() && whole.flags() & flag::POISONED == 0 {
            return;
        }
        let mut cold = whole.cold.lock();
        let displaced = cold.poison.clear(self.rect, written);
        if let Some(poison) = poison {
            cold.poison.add(self.rect, poison);
        }
        whole.set_flag(flag::POISONED, !cold.poison.is_empty());
        drop(cold);
        taskweft_scheduler::discard(displaced);
    }

    /// Poisons a rectangle of this whole. It drops nothing, so the engine's lock may be held.
    pub fn add_failure(&self, rect: Rect, error: Error) {
        let mut cold = self.cold.lock();
        cold.poison.add(rect, Poison::Failed(error));
        self.set_flag(flag::POISONED, true);
    }
}

/// The number of elements, if no order of multiplying the extents overflows.
pub(crate) fn count(shape: &[usize]) -> Option<usize> {
    shape.iter().try_fold(1usize, |product, &extent| {
        product.checked_mul(extent.max(1))
    })?;
    Some(shape.iter().product())
}

pub(crate) fn too_large(shape: &[usize]) -> Error {
    Error::new(
        ErrorKind::OutOfMemory,
        format!("the shape {shape:?} is too large for any memory"),
    )
}

pub(crate) fn gone() -> Error {
    Error::invalid(
        "its data is gone: the contents were taken out, or the scope that lent them has ended",
    )
}

impl Datum {
    /// Whether a task may touch this datum at all, and in this way.
    #[inline]
    pub fn check(&self, needs: bool, writes: bool) -> Result<()> {
        match self.whole().flags() & (flag::GONE | flag::FROZEN | flag::POISONED) {
            0 => Ok(()),
            flags => self.check_flagged(flags, needs, writes),
        }
    }

    fn check_flagged(&self, flags: u32, needs: bool, writes: bool) -> Result<()> {
        if flags & flag::GONE != 0 {
            return Err(gone());
        }
        if writes && flags & flag::FROZEN != 0 {
            return Err(Error::invalid("it writes frozen data"));
        }
        match needs.then(|| self.poison()).flatten() {
            Some(Poison::Failed(cause)) => Err(Error::skipped(&cause)),
            Some(Poison::Unwritten) => Err(Error::invalid(
                "it needs the contents of data that was made from a shape and never written; use overwrite() first",
            )),
            None => Ok(()),
        }
    }
}

/// What a matrix's view points to.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Grid {
    pub first: *mut u8,
    pub rows: usize,
    pub cols: usize,
    pub stride: usize,
}

// SAFETY: it is only an address and sizes.
unsafe impl Send for Grid {}

// SAFETY: as for `Send`.
unsafe impl Sync for Grid {}

/// What a volume's view points to. A matrix is its first plane.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Planes {
    pub top: Grid,
    pub count: usize,
    pub stride: usize,
}

/// It exists while a datum has a combiner, and holds the `Box<T>` that was left for it.
#[derive(Default)]
pub(crate) struct Partials(pub Option<Box<dyn Any + Send>>);
