//! An access whose type and mode are chosen at run time.

use std::fmt;

use taskweft_scheduler::RawAccess;

use super::modes::{FrozenRead, Read, Write};
use crate::core::access::{
    Access, AccessMode, Declare, DeviceAccess, Lender, Side, Sink, UntypedAccess,
};

/// A kernel's access with its type erased, so that one `Vec` can hold any mixture of element types and modes.
/// A closure gets `()` for it.
///
/// ```
/// use taskweft::{Kernel, access::Untyped};
///
/// # let ctx = taskweft::Context::new()?;
/// let widen = Kernel::new("widen").rust(|call| Ok(call.write(1)?[0] = f64::from(call.read::<u8>(0)?[0])));
/// let (x, y) = (ctx.value(7u8), ctx.value(0f64));
/// let accesses: Vec<Untyped> = vec![x.read().into(), y.write().into()];
/// ctx.task(accesses).on(&ctx.place("cpu:0")?).launch(&widen);
/// assert_eq!(y.get()?, 7.0);
/// # Ok::<(), taskweft::Error>(())
/// ```
#[must_use = "an access does nothing until a task names it"]
pub struct Untyped {
    access: UntypedAccess,
}

impl Untyped {
    fn is_frozen(&self) -> bool {
        self.access.1.is_frozen()
    }
}

impl<T: ?Sized> From<Read<T>> for Untyped
where
    Read<T>: DeviceAccess,
{
    fn from(read: Read<T>) -> Self {
        Self {
            access: UntypedAccess(read.0.datum, AccessMode::READ),
        }
    }
}

impl<T: ?Sized> From<Write<T>> for Untyped
where
    Write<T>: DeviceAccess,
{
    fn from(write: Write<T>) -> Self {
        Self {
            access: UntypedAccess(write.data.datum, write.how),
        }
    }
}

impl<T: ?Sized> From<FrozenRead<T>> for Untyped
where
    FrozenRead<T>: DeviceAccess,
{
    fn from(read: FrozenRead<T>) -> Self {
        Self {
            access: UntypedAccess(read.0.0.datum.clone(), AccessMode::FROZEN),
        }
    }
}

/// As for a [`FrozenRead`], only a device's task declares frozen data, and nothing else keeps it alive.
impl Declare for Untyped {
    type Kept = Option<Self>;

    fn count(&self, side: Side) -> usize {
        (side.on_device || !self.is_frozen()).into()
    }

    fn declare(&self, sink: &mut Sink<impl FnMut(RawAccess)>) {
        if sink.on_device || !self.is_frozen() {
            self.access.declare(sink);
        }
    }

    fn keep(self) -> Option<Self> {
        self.is_frozen().then_some(self)
    }
}

impl Access for Untyped {
    type Ref<'a> = ();

    unsafe fn lend<'a>(frozen: &'a mut Option<Self>, lender: &mut Lender<'a>) {
        if frozen.is_none() {
            // SAFETY: the caller's promise.
            unsafe { lender.next() };
        }
    }
}

impl DeviceAccess for Untyped {}

impl fmt::Debug for Untyped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Untyped").finish_non_exhaustive()
    }
}
