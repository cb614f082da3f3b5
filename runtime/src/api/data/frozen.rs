//! Read-only data, whose readers take no ticket.

use std::fmt;
use std::ops::Deref;

use super::handle::Data;
use super::retrieve::start_and_wait;
use crate::base::error::{Error, Result};
use crate::base::memory::HostMemory;
use crate::core::access::AccessMode;
use crate::core::data::flag;
use crate::core::task::{Task, submit_internal};

/// Data that will never change again. Any thread may read it at any time, through `Deref`.
///
/// A host task can simply capture a clone. For a kernel, name [`Frozen::read`] as an access: it orders
/// nothing, and the contents are copied to each place once.
///
/// ```
/// # let ctx = taskweft::Context::new()?;
/// let weights = ctx.data(vec![1, 2, 3]).freeze()?;
/// assert_eq!(weights[0], 1);
/// assert_eq!(ctx.task(weights.read()).run(|w| w.iter().sum::<i32>()).wait()?, 6);
/// # Ok::<(), taskweft::Error>(())
/// ```
pub struct Frozen<T: ?Sized>(pub(crate) Data<T>);

impl<T: ?Sized + Send + Sync + 'static> Data<T> {
    /// Makes the contents read-only for good, after the tasks submitted so far. Later tasks that write
    /// them are refused. Parts and borrowed data cannot be frozen.
    #[track_caller]
    pub fn freeze(&self) -> Result<Frozen<T>> {
        start_and_wait(|| self.freeze_async())
    }

    /// [`Data::freeze`] without blocking. It takes its place in the order now.
    #[track_caller]
    pub fn freeze_async(&self) -> Task<Frozen<T>> {
        let data = self.clone();
        submit_internal("freeze", &self.datum, AccessMode::FREEZE, move |datum| {
            if datum.part.is_some() || matches!(datum.memory()?, HostMemory::Borrowed(_)) {
                return Err(Error::invalid("a part or borrowed data cannot be frozen"));
            }
            datum.set_flag(flag::FROZEN, true);
            Ok(Frozen(data))
        })
    }
}

impl<T: ?Sized> Frozen<T> {
    /// The extents, as [`Data::shape`] gives them.
    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }
}

impl<T: ?Sized> Deref for Frozen<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: freezing bound the datum and left the host's contents valid, and from then on
        // `Datum::check` refuses whatever would write or take them.
        unsafe { &*self.0.datum.view::<T>() }
    }
}

impl<T: ?Sized> Clone for Frozen<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: ?Sized> fmt::Debug for Frozen<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Frozen").field(&self.0).finish()
    }
}
