//! A whole's memory on the host: an address, and whatever keeps it alive.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::any::Any;
use std::cell::UnsafeCell;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::Waker;

use taskweft_places::Kind;
use taskweft_scheduler::RecycledArc;

use crate::base::element::ElementType;
use crate::base::error::{Error, ErrorKind, Result};

/// Memory that we allocate starts on a cache line, which also suits vector code.
const ALIGN: usize = 64;

/// The system may grant more than the machine has, and then kill the process that fills it.
fn may_fit(bytes: usize) -> bool {
    const SURELY_FITS: usize = 64 << 20;
    bytes <= SURELY_FITS || bytes <= taskweft_places::total_memory()
}

fn out_of_memory(bytes: usize) -> Error {
    Error::new(
        ErrorKind::OutOfMemory,
        format!("cannot allocate {bytes} bytes on the host"),
    )
}

/// `Vec::with_capacity`, for a length that comes from a shape.
pub(crate) fn try_vec<T>(capacity: usize) -> Result<Vec<T>> {
    let (mut vec, bytes) = (Vec::new(), capacity.saturating_mul(size_of::<T>()));
    match may_fit(bytes) && vec.try_reserve_exact(capacity).is_ok() {
        true => Ok(vec),
        false => Err(out_of_memory(bytes)),
    }
}

#[derive(Clone)]
pub(crate) enum HostMemory {
    Owned(NonNull<u8>, RecycledArc<dyn Any + Send + Sync>),
    /// Valid until its scope ends the loan.
    Borrowed(NonNull<u8>),
    Lazy(Arc<Lazy>),
    /// One of the others, not borrowed, whose elements are `Pod`.
    Pinnable(Arc<Pinnable>),
}

// SAFETY: the contents are `Send + Sync`, and the tracker orders the accesses to them.
unsafe impl Send for HostMemory {}
// SAFETY: as for `Send`.
unsafe impl Sync for HostMemory {}

/// One value. A small one is in a recycled block, whose cache lines no neighbour shares.
struct Value<T>(UnsafeCell<T>);

// SAFETY: the tracker orders the accesses.
unsafe impl<T: Send + Sync> Sync for Value<T> {}

/// Zeros, allocated on first use.
pub(crate) struct Lazy {
    layout: Layout,
    allocation: OnceLock<Allocation>,
}

/// Memory that drivers may page-lock.
pub(crate) struct Pinnable {
    pub memory: HostMemory,
    pub bytes: usize,
    /// The bytes of it that large copies have staged.
    pub staged: AtomicUsize,
    /// A bit for each kind of device that it was pinned for.
    kinds: AtomicU8,
    /// Woken when it drops.
    unpinners: Mutex<Vec<Waker>>,
}

impl Pinnable {
    pub fn new(memory: HostMemory, bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            memory,
            bytes,
            staged: AtomicUsize::new(0),
            kinds: AtomicU8::new(0),
            unpinners: Mutex::default(),
        })
    }

    /// The threads that will unpin it. The lock is held while a driver pins it.
    pub fn unpinners(&self) -> MutexGuard<'_, Vec<Waker>> {
        self.unpinners
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_pinned(&self) -> bool {
        self.kinds.load(Ordering::Acquire) != 0
    }

    pub fn is_pinned_for(&self, kind: Kind) -> bool {
        self.kinds.load(Ordering::Acquire) & 1 << kind as u8 != 0
    }

    pub fn set_pinned_for(&self, kind: Kind) {
        self.kinds.fetch_or(1 << kind as u8, Ordering::Release);
    }
}

impl Drop for Pinnable {
    fn drop(&mut self) {
        self.unpinners().drain(..).for_each(Waker::wake);
    }
}

struct Allocation(NonNull<u8>, Layout);

// SAFETY: plain bytes, whose accesses the tracker orders.
unsafe impl Send for Allocation {}
// SAFETY: as for `Send`.
unsafe impl Sync for Allocation {}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: `address` allocated it with this layout.
        unsafe { dealloc(self.0.as_ptr(), self.1) };
    }
}

impl HostMemory {
    /// Memory that lasts as long as its owner.
    #[inline]
    pub fn owned(address: NonNull<u8>, owner: impl Any + Send + Sync) -> Self {
        Self::Owned(address, RecycledArc::into_any(RecycledArc::new(owner)))
    }

    pub fn of_vec<T: Send + Sync + 'static>(mut vec: Vec<T>) -> Self {
        let address = NonNull::new(vec.as_mut_ptr().cast());
        Self::owned(address.unwrap_or(NonNull::dangling()), vec)
    }

    #[inline]
    pub fn of_value<T: Send + Sync + 'static>(value: T) -> Self {
        let owner = RecycledArc::new(Value(UnsafeCell::new(value)));
        Self::Owned(NonNull::from(&owner.0).cast(), RecycledArc::into_any(owner))
    }

    pub fn lazy<T>(len: usize) -> Option<Self> {
        Self::lazy_bytes(len.checked_mul(size_of::<T>())?, align_of::<T>())
    }

    /// [`lazy`](Self::lazy), for a type that is known only as a value.
    pub fn lazy_elements(element: ElementType, len: usize) -> Result<Self> {
        let bytes = len.saturating_mul(element.size());
        Self::lazy_bytes(bytes, element.align()).ok_or_else(|| out_of_memory(bytes))
    }

    fn lazy_bytes(bytes: usize, align: usize) -> Option<Self> {
        let layout = Layout::from_size_align(bytes.max(1), ALIGN.max(align)).ok()?;
        Some(Self::Lazy(Arc::new(Lazy {
            layout,
            allocation: OnceLock::new(),
        })))
    }

    /// The first byte.
    pub fn address(&self) -> Result<*mut u8> {
        let lazy = match self {
            Self::Owned(address, _) | Self::Borrowed(address) => return Ok(address.as_ptr()),
            Self::Pinnable(pinnable) => return pinnable.memory.address(),
            Self::Lazy(lazy) => lazy,
        };
        if let Some(allocation) = lazy.allocation.get() {
            return Ok(allocation.0.as_ptr());
        }
        let bytes = lazy.layout.size();
        // SAFETY: the layout is not empty.
        let address = may_fit(bytes).then(|| unsafe { alloc_zeroed(lazy.layout) });
        let address = (address.and_then(NonNull::new)).ok_or_else(|| out_of_memory(bytes))?;
        let allocation = Allocation(address, lazy.layout);
        Ok(lazy.allocation.get_or_init(|| allocation).0.as_ptr())
    }

    /// Whether dropping this would free the memory.
    pub fn is_last_holder(&self) -> bool {
        match self {
            Self::Owned(_, owner) => RecycledArc::is_unique(owner),
            Self::Borrowed(_) => false,
            Self::Lazy(lazy) => Arc::strong_count(lazy) == 1,
            Self::Pinnable(pinnable) => Arc::strong_count(pinnable) == 1,
        }
    }

    /// The `Vec` that this was made from, if nothing else holds it.
    pub fn into_vec<T: Send + Sync + 'static>(self) -> Result<Vec<T>, Self> {
        self.into_owner()
    }

    /// The value that this was made from.
    pub fn into_value<T: Send + Sync + 'static>(self) -> Option<T> {
        let value = self.into_owner::<Value<T>>().ok()?;
        Some(value.0.into_inner())
    }

    fn into_owner<T: Send + Sync + 'static>(self) -> Result<T, Self> {
        let Self::Owned(address, owner) = self else {
            return Err(self);
        };
        RecycledArc::try_unwrap(owner).map_err(|owner| Self::Owned(address, owner))
    }
}
